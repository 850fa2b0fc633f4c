//! Saves the packets of a key that has been raised. Workers only copy their frames; this thread does all the rest.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;

use super::file::{AlertPcap, PcapDirectory, Slab};
use super::matcher::KeyMatcher;
use crate::alert::event::AlertEvent;
use crate::packet::Frames;
use crate::packet::schema::field;
use crate::sink::WhenFull;
use crate::sql::physical::{KeyLineage, Plan};
use crate::threads::joined;
use crate::types::time::{START, wall_clock};
use crate::types::{Batch, Type};

/// The blocks of frames that may be on their way here.
const MAX_SLABS: usize = 64;
/// The recent packets of all alerts together.
const HISTORY_BYTES: usize = 64 << 20;
/// Beyond this many, the oldest capture is ended early.
const MAX_OPEN: usize = 64;
const LOOK_EVERY: Duration = Duration::from_millis(200);

enum RecorderMessage {
    /// Each alert's name and most packets.
    Plan(Vec<(String, usize, Box<dyn KeyMatcher>)>),
    /// With the number of its chunk, if it is from a file.
    Frames(Slab, Option<u64>),
    Raise {
        alert: String,
        file: String,
        time: i64,
        parts: Vec<u64>,
    },
    End,
}

/// The workers' end.
pub struct RecorderFeed {
    notes: Sender<RecorderMessage>,
    is_wanted: AtomicBool,
    when_full: WhenFull,
    under_way: AtomicUsize,
    spares: ArrayQueue<Slab>,
    /// The frames that came while this thread was behind.
    pub missed: AtomicU64,
}

pub struct RecorderHandle {
    pub feed: Arc<RecorderFeed>,
    pub counts: Arc<[AtomicU64; 2]>,
    thread: Option<JoinHandle<()>>,
}

/// One alert's recent packets, each with its mark.
struct Watch {
    most_packets: usize,
    tracer: Box<dyn KeyMatcher>,
    history: VecDeque<(Slab, Vec<u64>)>,
    bytes: usize,
    open: VecDeque<AlertPcap>,
}

struct PcapRecorder {
    watches: BTreeMap<String, Watch>,
    exhibits: PcapDirectory,
    batch: Batch,
}

impl RecorderFeed {
    pub fn offer(&self, frames: Frames, chunk: Option<u64>) {
        if !self.is_wanted.load(SeqCst) {
            return;
        }
        while self.under_way.load(SeqCst) >= MAX_SLABS {
            if self.when_full == WhenFull::Refuse {
                self.missed.fetch_add(frames.list.len() as u64, SeqCst);
                return;
            }
            thread::sleep(Duration::from_micros(200));
        }
        let mut slab = self.spares.pop().unwrap_or_default();
        slab.copy(frames, 0..frames.list.len());
        self.under_way.fetch_add(1, SeqCst);
        let _ = self.notes.send(RecorderMessage::Frames(slab, chunk));
    }
}

impl RecorderHandle {
    pub fn start(exhibits: PcapDirectory, when_full: WhenFull) -> io::Result<RecorderHandle> {
        let (notes, received) = mpsc::channel();
        let (is_wanted, under_way, missed) = Default::default();
        let feed = Arc::new(RecorderFeed {
            notes,
            is_wanted,
            when_full,
            under_way,
            spares: ArrayQueue::new(MAX_SLABS),
            missed,
        });
        let (counts, own) = (exhibits.counts.clone(), feed.clone());
        let studio = PcapRecorder { watches: BTreeMap::new(), exhibits, batch: Batch::default() };
        let thread = thread::Builder::new().name("recorder".into()).spawn(move || studio.run(&received, &own))?;
        Ok(RecorderHandle { feed, counts, thread: Some(thread) })
    }

    pub fn begin(&self, plan: &Plan, compile_matcher: impl Fn(&[KeyLineage]) -> Box<dyn KeyMatcher>) {
        let watched = plan.outputs.iter().filter_map(|output| {
            let rule = output.life_cycle.as_ref()?;
            Some((output.name.clone(), rule.captured_packets?, compile_matcher(&rule.trails)))
        });
        let watched: Vec<_> = watched.collect();
        self.feed.is_wanted.store(!watched.is_empty(), SeqCst);
        let _ = self.feed.notes.send(RecorderMessage::Plan(watched));
    }

    /// Starts a capture, if the event asks for one.
    pub fn hear(&self, event: &AlertEvent) {
        if let Some(file) = event.fact("capture").filter(|_| event.state() == Some("raised")) {
            let (alert, parts) = (event.name.clone(), event.key_marks.clone());
            let _ = self.feed.notes.send(RecorderMessage::Raise { alert, file: file.into(), time: event.time, parts });
        }
    }

    pub fn finish(&mut self) {
        let _ = self.feed.notes.send(RecorderMessage::End);
        self.thread.take().into_iter().for_each(|thread| joined(thread.join()));
    }
}

impl PcapRecorder {
    fn run(mut self, notes: &Receiver<RecorderMessage>, feed: &RecorderFeed) {
        // A file's chunks come from several workers, and are taken in order so that its captures are always the same.
        let (mut early, mut next_chunk) = (BTreeMap::new(), 0);
        loop {
            match notes.recv_timeout(LOOK_EVERY) {
                Ok(RecorderMessage::Plan(watched)) => self.adopt(watched),
                Ok(RecorderMessage::Frames(slab, chunk)) => {
                    feed.under_way.fetch_sub(1, SeqCst);
                    early.insert(chunk.unwrap_or(next_chunk), slab);
                    while let Some(slab) = early.remove(&next_chunk) {
                        self.take(slab.frames());
                        next_chunk += 1;
                        let _ = feed.spares.push(slab);
                    }
                }
                Ok(RecorderMessage::Raise { alert, file, time, parts }) => self.raise(&alert, file, time, &parts),
                Err(RecvTimeoutError::Timeout) => {}
                Ok(RecorderMessage::End) | Err(RecvTimeoutError::Disconnected) => return self.adopt(Vec::new()),
            }
            // A link that has gone quiet brings no packet to end a capture.
            let now = if feed.when_full == WhenFull::Refuse { wall_clock() } else { START };
            for watch in self.watches.values_mut() {
                let (over, open): (VecDeque<_>, _) = watch.open.drain(..).partition(|exhibit| exhibit.is_over(now));
                over.into_iter().for_each(|exhibit| self.exhibits.save(exhibit));
                watch.open = open;
            }
        }
    }

    /// An alert of the same name keeps its history and its open captures.
    fn adopt(&mut self, watched: Vec<(String, usize, Box<dyn KeyMatcher>)>) {
        let mut earlier = std::mem::take(&mut self.watches);
        for (name, most_packets, tracer) in watched {
            let (history, bytes, open) =
                earlier.remove(&name).map(|old| (old.history, old.bytes, old.open)).unwrap_or_default();
            self.watches.insert(name, Watch { most_packets, tracer, history, bytes, open });
        }
        earlier.into_values().flat_map(|watch| watch.open).for_each(|exhibit| self.exhibits.save(exhibit));
    }

    fn take(&mut self, frames: Frames) {
        let (rows, share) = (Vec::from_iter(0..frames.list.len() as u32), HISTORY_BYTES / self.watches.len().max(1));
        self.batch.reset([Type::Integer; field::PACKET_COLUMNS].into_iter());
        self.batch.len = rows.len();
        for watch in self.watches.values_mut().filter(|_| !rows.is_empty()) {
            for &at in watch.tracer.required_columns() {
                if self.batch.columns[at].len() == 0 {
                    field::read(at, &frames, &rows, &mut self.batch.columns[at]);
                }
            }
            let (counted, marks): (Vec<u32>, Vec<u64>) = watch.tracer.hash_packets(&self.batch).into_iter().unzip();
            let mut slab = Slab::default();
            slab.copy(frames, counted.iter().map(|&row| row as usize));
            watch.open.iter_mut().for_each(|exhibit| exhibit.take(&slab, &marks));
            watch.bytes += slab.bytes();
            watch.history.extend((!marks.is_empty()).then_some((slab, marks)));
            while let Some((oldest, _)) = watch.history.pop_front_if(|_| watch.bytes > share) {
                watch.bytes -= oldest.bytes();
            }
        }
    }

    fn raise(&mut self, alert: &str, file: String, time: i64, parts: &[u64]) {
        let Some(watch) = self.watches.get_mut(alert) else { return };
        let mut exhibit = AlertPcap::new(file, time, watch.tracer.hash_key(parts), watch.most_packets);
        watch.history.iter().for_each(|(slab, marks)| exhibit.take(slab, marks));
        watch.open.push_back(exhibit);
        if watch.open.len() > MAX_OPEN {
            watch.open.pop_front().into_iter().for_each(|oldest| self.exhibits.save(oldest));
        }
    }
}
