//! Passes copies of a live run's frames to the questions that are being asked of it.
//!
//! A question is a live run of its own, to which these queues are sockets. The workers take no lock here and never wait.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_queue::ArrayQueue;

use crate::alert::Slab;
use crate::capture::{CaptureSocket, FrameConsumer, SocketCounters};
use crate::packet::Frames;

pub const MAX_QUESTIONS: usize = 4;
const LANE_SLABS: usize = 32;

/// From one worker to one question, for its packets or for its exports.
struct TapQueue {
    slabs: ArrayQueue<Slab>,
    spares: ArrayQueue<Slab>,
    arrived: AtomicU64,
    dropped: AtomicU64,
}

struct Subscriber {
    is_taken: AtomicBool,
    is_open: AtomicBool,
    /// Its question needs what the kernel would otherwise cut off or turn away.
    needs_all: AtomicBool,
    lanes: Vec<[TapQueue; 2]>,
}

pub struct PacketTap([Arc<Subscriber>; MAX_QUESTIONS]);

/// A question's hold on a seat.
pub struct TapPermit(Arc<Subscriber>);

struct TapSocket {
    seat: Arc<Subscriber>,
    worker: usize,
    is_of_exports: bool,
}

impl PacketTap {
    pub fn new(workers: usize) -> PacketTap {
        let lane = |_| {
            let [slabs, spares] = [0; 2].map(|_| ArrayQueue::new(LANE_SLABS));
            TapQueue { slabs, spares, arrived: AtomicU64::new(0), dropped: AtomicU64::new(0) }
        };
        PacketTap(std::array::from_fn(|_| {
            let (is_taken, is_open, needs_all) = Default::default();
            Arc::new(Subscriber {
                is_taken,
                is_open,
                needs_all,
                lanes: (0..workers).map(|_| [0; 2].map(lane)).collect(),
            })
        }))
    }

    pub fn ticket(&self) -> Option<TapPermit> {
        self.0.iter().find(|seat| !seat.is_taken.swap(true, SeqCst)).cloned().map(TapPermit)
    }

    pub fn needs_all(&self) -> bool {
        self.0.iter().any(|seat| seat.needs_all.load(SeqCst))
    }

    fn lanes(&self, worker: usize, is_of_exports: bool) -> impl Iterator<Item = &TapQueue> {
        self.0
            .iter()
            .filter(|seat| seat.is_open.load(SeqCst))
            .map(move |seat| &seat.lanes[worker][usize::from(is_of_exports)])
    }

    pub fn offer(&self, worker: usize, is_of_exports: bool, frames: Frames) {
        let count = frames.list.len();
        for lane in self.lanes(worker, is_of_exports).filter(|_| count > 0) {
            lane.arrived.fetch_add(count as u64, SeqCst);
            if lane.slabs.is_full() {
                lane.dropped.fetch_add(count as u64, SeqCst);
            } else {
                let mut slab = lane.spares.pop().unwrap_or_default();
                slab.copy(frames, 0..count);
                let _ = lane.slabs.push(slab);
            }
        }
    }

    /// What the run itself has missed, its questions have too.
    pub fn lose(&self, worker: usize, frames: u64) {
        self.lanes(worker, false).for_each(|lane| _ = lane.dropped.fetch_add(frames, SeqCst));
    }
}

impl TapPermit {
    pub fn ask_for_all(&self) {
        self.0.needs_all.store(true, SeqCst);
    }

    /// Each socket comes with whether it is of exports.
    pub fn open(&self) -> crate::runtime::live::OtherSockets {
        self.0.empty();
        self.0.is_open.store(true, SeqCst);
        let socket = |worker, is_of_exports| {
            (
                Box::new(TapSocket { seat: self.0.clone(), worker, is_of_exports }) as Box<dyn CaptureSocket>,
                is_of_exports,
            )
        };
        (0..self.0.lanes.len()).flat_map(|worker| [socket(worker, false), socket(worker, true)]).collect()
    }
}

impl Subscriber {
    fn empty(&self) {
        for lane in self.lanes.iter().flatten() {
            while lane.slabs.pop().or_else(|| lane.spares.pop()).is_some() {}
            [&lane.arrived, &lane.dropped].into_iter().for_each(|count| count.store(0, SeqCst));
        }
    }
}

impl Drop for TapPermit {
    fn drop(&mut self) {
        [&self.0.is_open, &self.0.needs_all].into_iter().for_each(|flag| flag.store(false, SeqCst));
        self.0.empty();
        self.0.is_taken.store(false, SeqCst);
    }
}

impl TapSocket {
    fn lane(&self) -> &TapQueue {
        &self.seat.lanes[self.worker][usize::from(self.is_of_exports)]
    }
}

impl CaptureSocket for TapSocket {
    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    fn read(&mut self, take: FrameConsumer) -> bool {
        let Some(mut slab) = self.lane().slabs.pop() else { return false };
        slab.lend(take);
        let _ = self.lane().spares.push(slab);
        true
    }

    fn take_counts(&mut self) -> SocketCounters {
        SocketCounters { arrived: self.lane().arrived.swap(0, SeqCst), dropped: self.lane().dropped.swap(0, SeqCst) }
    }

    fn fill(&self) -> f64 {
        self.lane().slabs.len() as f64 / LANE_SLABS as f64
    }

    fn is_orphaned(&self) -> bool {
        false
    }

    fn close_intake(&mut self) {
        self.seat.is_open.store(false, SeqCst);
    }
}
