//! Copies the frames of a live run to its ad hoc queries.
//!
//! The tap has a fixed number of subscriber slots. A query claims a slot with a [`TapPermit`], and reads the slot's
//! queues through [`CaptureSocket`], just as the main run reads the kernel's sockets.
//!
//! A slow query cannot delay capture, because the workers take no lock here and never wait. If a queue is full, the
//! frames are counted as dropped for that query alone.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_queue::ArrayQueue;

use crate::alert::FrameBlock;
use crate::capture::{CaptureSocket, FrameConsumer, SocketCounters};
use crate::packet::Frames;
use crate::runtime::sockets::{ExtraSocket, SocketKind};

/// The maximum number of ad hoc queries that can run at the same time.
pub const MAX_AD_HOC_QUERIES: usize = 4;
/// The number of blocks of frames that a queue holds.
const QUEUE_CAPACITY: usize = 32;

/// The workers' side of the tap.
pub struct PacketTap {
    subscribers: [Arc<TapSubscriber>; MAX_AD_HOC_QUERIES],
}

impl PacketTap {
    pub fn new(workers: usize) -> PacketTap {
        PacketTap { subscribers: std::array::from_fn(|_| Arc::new(TapSubscriber::new(workers))) }
    }

    /// Claims a subscriber slot, or returns `None` if every slot is in use.
    pub fn try_acquire(&self) -> Option<TapPermit> {
        let subscriber = self.subscribers.iter().find(|subscriber| !subscriber.is_claimed.swap(true, SeqCst))?;
        Some(TapPermit { subscriber: subscriber.clone() })
    }

    /// Returns whether any query needs frames that the main run's kernel filter would drop or truncate.
    pub fn needs_unfiltered_capture(&self) -> bool {
        self.subscribers.iter().any(|subscriber| subscriber.needs_unfiltered_capture.load(SeqCst))
    }

    /// Copies a block of frames from `worker` to every query that is receiving.
    pub fn publish(&self, worker: usize, kind: SocketKind, frames: Frames) {
        let count = frames.list.len();
        for queue in self.open_queues(worker, kind).filter(|_| count > 0) {
            queue.frames_arrived.fetch_add(count as u64, SeqCst);
            if queue.blocks.is_full() {
                queue.frames_dropped.fetch_add(count as u64, SeqCst);
            } else {
                let mut block = queue.free_blocks.pop().unwrap_or_default();
                block.copy_from(frames, 0..count);
                // The push succeeds, because this worker is the queue's only producer.
                let _ = queue.blocks.push(block);
            }
        }
    }

    /// Counts frames that the main run has missed as dropped for every query too.
    pub fn record_dropped(&self, worker: usize, frames: u64) {
        for queue in self.open_queues(worker, SocketKind::Packets) {
            queue.frames_dropped.fetch_add(frames, SeqCst);
        }
    }

    fn open_queues(&self, worker: usize, kind: SocketKind) -> impl Iterator<Item = &TapQueue> {
        self.subscribers
            .iter()
            .filter(|subscriber| subscriber.is_open.load(SeqCst))
            .map(move |subscriber| subscriber.queue(worker, kind))
    }
}

/// An ad hoc query's claim on a subscriber slot. Dropping the permit frees the slot.
pub struct TapPermit {
    subscriber: Arc<TapSubscriber>,
}

impl TapPermit {
    /// Makes the main run's supervisor remove the kernel filter at its next tick, until this permit is dropped.
    pub fn request_unfiltered_capture(&self) {
        self.subscriber.needs_unfiltered_capture.store(true, SeqCst);
    }

    /// Starts the flow of frames. Returns two sockets for each worker of the main run, one of each kind.
    pub fn open_sockets(&self) -> Vec<ExtraSocket> {
        // A worker may have published a block just after the slot's previous user cleared the queues.
        self.subscriber.clear();
        self.subscriber.is_open.store(true, SeqCst);
        let mut sockets = Vec::new();
        for worker in 0..self.subscriber.queues.len() {
            for kind in [SocketKind::Packets, SocketKind::FlowExports] {
                let socket = Box::new(TapSocket { subscriber: self.subscriber.clone(), worker, kind });
                sockets.push(ExtraSocket { socket, kind, port: None });
            }
        }
        sockets
    }
}

impl Drop for TapPermit {
    fn drop(&mut self) {
        self.subscriber.is_open.store(false, SeqCst);
        self.subscriber.needs_unfiltered_capture.store(false, SeqCst);
        self.subscriber.clear();
        // This store comes last, because another query may claim the slot immediately after it.
        self.subscriber.is_claimed.store(false, SeqCst);
    }
}

/// The slot for one ad hoc query.
struct TapSubscriber {
    /// Whether a [`TapPermit`] exists for this slot.
    is_claimed: AtomicBool,
    /// Whether the workers should copy frames to this slot.
    is_open: AtomicBool,
    needs_unfiltered_capture: AtomicBool,
    /// The queues from each worker, indexed by [`SocketKind`].
    queues: Vec<[TapQueue; 2]>,
}

impl TapSubscriber {
    fn new(workers: usize) -> TapSubscriber {
        TapSubscriber {
            is_claimed: AtomicBool::new(false),
            is_open: AtomicBool::new(false),
            needs_unfiltered_capture: AtomicBool::new(false),
            queues: (0..workers).map(|_| [TapQueue::new(), TapQueue::new()]).collect(),
        }
    }

    fn queue(&self, worker: usize, kind: SocketKind) -> &TapQueue {
        &self.queues[worker][kind as usize]
    }

    /// Frees every block and resets the counters.
    fn clear(&self) {
        for queue in self.queues.iter().flatten() {
            while queue.blocks.pop().or_else(|| queue.free_blocks.pop()).is_some() {}
            queue.frames_arrived.store(0, SeqCst);
            queue.frames_dropped.store(0, SeqCst);
        }
    }
}

/// Carries one kind of frames from one worker to one query.
struct TapQueue {
    blocks: ArrayQueue<FrameBlock>,
    /// The blocks that the query has read, for the worker to reuse.
    free_blocks: ArrayQueue<FrameBlock>,
    /// The counts since the query last read them.
    frames_arrived: AtomicU64,
    frames_dropped: AtomicU64,
}

impl TapQueue {
    fn new() -> TapQueue {
        TapQueue {
            blocks: ArrayQueue::new(QUEUE_CAPACITY),
            free_blocks: ArrayQueue::new(QUEUE_CAPACITY),
            frames_arrived: AtomicU64::new(0),
            frames_dropped: AtomicU64::new(0),
        }
    }
}

/// The reading end of one [`TapQueue`].
struct TapSocket {
    subscriber: Arc<TapSubscriber>,
    worker: usize,
    kind: SocketKind,
}

impl TapSocket {
    fn queue(&self) -> &TapQueue {
        self.subscriber.queue(self.worker, self.kind)
    }
}

impl CaptureSocket for TapSocket {
    /// A queue has no file descriptor to wait on, so the query's worker polls it.
    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    fn read(&mut self, consume: FrameConsumer) -> bool {
        let Some(mut block) = self.queue().blocks.pop() else { return false };
        block.pass_to(consume);
        let _ = self.queue().free_blocks.push(block);
        true
    }

    fn take_counters(&mut self) -> SocketCounters {
        let queue = self.queue();
        SocketCounters { arrived: queue.frames_arrived.swap(0, SeqCst), dropped: queue.frames_dropped.swap(0, SeqCst) }
    }

    fn fill_ratio(&self) -> f64 {
        self.queue().blocks.len() as f64 / QUEUE_CAPACITY as f64
    }

    fn is_interface_gone(&self) -> bool {
        false
    }

    fn stop_receiving(&mut self) {
        self.subscriber.is_open.store(false, SeqCst);
    }
}
