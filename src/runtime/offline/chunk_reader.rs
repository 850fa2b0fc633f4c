//! Hands a capture's chunks to the workers, and passes on from each to the next what only order can tell.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use super::limits::Limits;
use crate::capture::{
    ByteSource, CaptureFormat, CaptureInput, Chunk, ChunkCursor, Deduplicator, ReadError, RegularFile,
};
use crate::exec::Watermark;
use crate::packet::Frames;
use crate::packet::schema::field;
use crate::runtime::ingest::{Chooser, Reassembled, StreamReassembly};
use crate::runtime::input_clock::{Extent, InputClock, ordinals_by_time};
use crate::runtime::rings::Rings;
use crate::runtime::settings::{Partitioning, Settings};
use crate::runtime::shedding::{Run, Shedder, times_pressed};
use crate::runtime::state::{Cause, RunContext};
use crate::sql::physical::{Edge, Plan, Role};
use crate::storage::uninterrupted;
use crate::threads::Unpoisoned;
use crate::types::time::{END, Interval, START};

/// How far the chunks being read may run ahead of the slowest worker.
const LEAD_BYTES: usize = 32 << 20;
/// All the windows of the lead stay open until that worker has caught up.
const MEMORY_PER_LEAD_BYTE: usize = 8;
const MAX_LEAD_CHUNKS: usize = 256;
const READS_AHEAD: usize = 16;

enum Supply {
    Seekable(RegularFile),
    /// What one thread has read, unpacked or merged beside the workers.
    Stream(Mutex<Receiver<io::Result<Vec<u8>>>>),
}

/// What each chunk hands to the next.
pub struct Handover {
    pub cursor: ChunkCursor,
    clock: InputClock,
    shedder: Option<Shedder>,
    packets: u64,
    /// On a sensor that ships packets, the least ordinal that the next can have.
    next_ordinal: Option<i64>,
    pub duplicates: Option<Deduplicator>,
    limits: Limits,
    extractor: StreamReassembly,
    latest: i64,
    /// The lesser of the first two times, which is where the clock starts.
    began: i64,
    pub ending: Option<ReadError>,
    pub partitioning: Partitioning,
}

/// A chunk that a worker has read, and decoded on a guess.
pub struct Claim {
    pub index: u64,
    is_last: bool,
    speculated: Extent,
}

/// A chunk's place in the input.
pub struct Placed {
    pub extent: Extent,
    pub clock_before: InputClock,
    pub first_ordinal: u64,
    pub mark: Watermark,
    pub partitioning: Partitioning,
}

pub struct Reader<'a> {
    source: Supply,
    settings: &'a Settings,
    control: &'a RunContext,
    pub lead: u64,
    pub chooser: Chooser,
    next: CachePadded<AtomicU64>,
    turn: CachePadded<AtomicU64>,
    has_ended: AtomicBool,
    /// How many chunks each worker has had its share of.
    consumed: Vec<CachePadded<AtomicU64>>,
    /// A worker has found the lead used up, and wants to be woken.
    is_held_back: AtomicBool,
    handover: Mutex<Handover>,
}

impl<'a> Reader<'a> {
    pub fn new(
        (input, cursor): (CaptureInput, ChunkCursor),
        settings: &'a Settings,
        control: &'a RunContext,
        rings: &Arc<Rings>,
        plan: &Plan,
    ) -> io::Result<Reader<'a>> {
        let source = match input {
            CaptureInput::Seekable(mut file) => {
                file.map();
                Supply::Seekable(file)
            }
            CaptureInput::Stream(bytes) => {
                Supply::Stream(Mutex::new(read_stream(bytes, settings.chunk_bytes, rings.clone())?))
            }
        };
        let orders_packets =
            |(_, edge): (usize, &Edge)| edge.columns.iter().any(|own| own.columns().contains(&field::ORDINAL));
        let (shedder, mut extractor) = (settings.budget.map(Shedder::new), StreamReassembly::new(settings));
        extractor.adopt(plan, settings, false);
        Ok(Reader {
            source,
            settings,
            control,
            lead: (LEAD_BYTES.min(settings.account.limit() / MEMORY_PER_LEAD_BYTE) / settings.chunk_bytes)
                .min(MAX_LEAD_CHUNKS)
                .max(2 * settings.workers()) as u64,
            chooser: Chooser::new(settings.partitioning_for(plan), settings.workers()),
            next: CachePadded::default(),
            turn: CachePadded::default(),
            has_ended: AtomicBool::new(false),
            consumed: (0..settings.workers()).map(|_| CachePadded::default()).collect(),
            is_held_back: AtomicBool::new(false),
            handover: Mutex::new(Handover {
                cursor,
                clock: InputClock::NEW,
                shedder,
                packets: 0,
                next_ordinal: (plan.tier == Role::Sensor && plan.edges_from(None).any(orders_packets)).then_some(START),
                duplicates: settings.duplicates(),
                limits: Limits::new(settings),
                extractor,
                latest: 0,
                began: END,
                ending: None,
                partitioning: Partitioning::Key,
            }),
        })
    }

    pub fn format(&self) -> CaptureFormat {
        self.handover.lock().unpoisoned().cursor.format.clone()
    }

    /// How far the input has come.
    pub fn time(&self) -> i64 {
        self.handover.lock().unpoisoned().clock.reached().max(0)
    }

    pub fn finish(self) -> Handover {
        let mut handover = self.handover.into_inner().unpoisoned();
        if let Supply::Seekable(file) = &self.source
            && let Some(error) = file.doubt().filter(|_| !matches!(handover.ending, Some(ReadError::Failed { .. })))
        {
            handover.ending = Some(handover.cursor.failure(error));
        }
        handover
    }

    fn is_within_lead(&self, index: u64) -> bool {
        let is_within = || self.consumed.iter().all(|consumed| index < consumed.load(SeqCst) + self.lead);
        is_within() || {
            // Asking first and looking again leaves no moment in which a wake-up could be missed.
            self.is_held_back.store(true, SeqCst);
            is_within()
        }
    }

    /// Notes that a worker has had its share of this many chunks. True if another was waiting for that.
    pub fn note_consumed(&self, worker: usize, chunks: u64) -> bool {
        self.consumed[worker].store(chunks, SeqCst);
        self.is_held_back.load(SeqCst) && self.is_held_back.swap(false, SeqCst)
    }

    /// Reads the next chunk, if there is one to be had now, and decodes it on a guess.
    pub fn claim(&self, chunk: &mut Chunk, format: &CaptureFormat) -> Option<Claim> {
        if self.has_ended.load(SeqCst) {
            return None;
        }
        let (index, is_last) = match &self.source {
            Supply::Seekable(file) => {
                let chunks = file.chunks(self.settings.chunk_bytes);
                let take = |index| (index < chunks && self.is_within_lead(index)).then_some(index + 1);
                let index = self.next.fetch_update(SeqCst, SeqCst, take).ok()?;
                file.load(index, self.settings.chunk_bytes, chunk);
                (index, index + 1 == chunks)
            }
            Supply::Stream(reads) => self.claim_from_stream(reads, chunk)?,
        };
        let mut speculated = Extent::of(chunk.speculate(format, &self.settings.intake));
        if let Supply::Seekable(file) = &self.source
            && chunk.is_in_doubt()
        {
            file.load(index, self.settings.chunk_bytes, chunk);
            speculated = Extent::of(chunk.speculate(format, &self.settings.intake));
        }
        Some(Claim { index, is_last, speculated })
    }

    fn claim_from_stream(
        &self,
        reads: &Mutex<Receiver<io::Result<Vec<u8>>>>,
        chunk: &mut Chunk,
    ) -> Option<(u64, bool)> {
        let reads = reads.lock().unpoisoned();
        if !self.is_within_lead(self.next.load(SeqCst)) {
            return None;
        }
        let (bytes, error) = match reads.try_recv() {
            Ok(Ok(bytes)) => (bytes, None),
            Ok(Err(error)) => (Vec::new(), Some(error)),
            Err(TryRecvError::Empty) if !self.control.handle.is_stop_requested() => return None,
            Err(_) => (Vec::new(), None),
        };
        let index = self.next.fetch_add(1, SeqCst);
        drop(reads);
        chunk.load(bytes.len(), |buffer| {
            buffer.copy_from_slice(&bytes);
            (bytes.len(), error)
        });
        Some((index, bytes.is_empty()))
    }

    pub fn is_turn_of(&self, claim: &Claim) -> bool {
        self.turn.load(SeqCst) == claim.index
    }

    /// Settles a chunk whose turn it is, and hands over to the next. All else waits on this, so it
    /// looks at single frames only for a budget, a limit, `--dedup`, reassembly or flow exports.
    pub fn settle(
        &self,
        claim: &Claim,
        chunk: &mut Chunk,
        format: &mut CaptureFormat,
        runs: &mut Vec<Run>,
        found: &mut Reassembled,
    ) -> Placed {
        let state = &mut *self.handover.lock().unpoisoned();
        let (new_frames, error) = chunk.resolve(&mut state.cursor, &self.settings.intake);
        format.clone_from(&state.cursor.format);
        let mut extent = Extent::of(&chunk.frames[..new_frames]);
        if new_frames < chunk.frames.len() {
            extent = extent.then(&claim.speculated);
        }
        let frames = chunk.frames.len();
        let (list, buffer) = chunk.frames_and_buffer();
        let is_at_limit = state.limits.cut(list, buffer, &extent, state.duplicates.as_mut());
        if chunk.frames.len() < frames {
            extent = Extent::of(&chunk.frames);
        }
        let frames = Frames { list: &chunk.frames, buffer: chunk.buffer(), interfaces: format.interfaces() };
        state.extractor.take(&frames, state.clock, found);
        if let Some(next) = &mut state.next_ordinal {
            ordinals_by_time(&chunk.frames, self.settings.lateness_ns, next, &mut found.ordinals);
        }
        runs.clear();
        match &mut state.shedder {
            Some(shedder) => shedder.weigh(&chunk.frames, state.clock, runs),
            None => runs.push(Run { end: chunk.frames.len(), pressure: 1 }),
        }
        let (clock_before, first_ordinal) = (state.clock, state.packets);
        let opening = chunk.frames.iter().take(2usize.saturating_sub(state.packets as usize));
        state.began = opening.fold(state.began, |began, frame| began.min(frame.time));
        state.partitioning = self.chooser.next(state.partitioning, state.packets);
        state.clock.pass(&extent);
        times_pressed(&chunk.frames, runs).for_each(|times| self.control.overload.note(Cause::Budget, times));
        self.control.overload.pass(state.clock.now);
        state.packets += chunk.frames.len() as u64;
        state.latest = state.latest.max(extent.latest);

        let is_stopped = is_at_limit || self.control.handle.is_stop_requested();
        let from = state.extractor.exported_since.min(state.began);
        let mut mark = Watermark {
            watermark: found.lag.behind(state.clock.horizon(self.settings.lateness_ns)),
            ordinal: state.next_ordinal.unwrap_or(state.packets as i64),
            is_last: false,
            observed: if state.packets < 2 { Interval::ALWAYS } else { Interval { from, to: END } },
        };
        if is_stopped || claim.is_last || error.is_some() {
            if error.is_some() && !is_at_limit {
                self.control.handle.note_damage();
            }
            state.ending = error.filter(|_| !is_at_limit).or_else(|| state.cursor.at_end().filter(|_| !is_stopped));
            self.control.handle.set_end_of_input(state.latest);
            state.extractor.finish(&mut found.mishaps);
            self.has_ended.store(true, SeqCst);
            mark = Watermark { observed: Interval { from, to: state.clock.reached() }, ..Watermark::FINAL };
        } else {
            self.turn.store(claim.index + 1, SeqCst);
        }
        Placed { extent, clock_before, first_ordinal, mark, partitioning: state.partitioning }
    }
}

/// Starts the thread that reads a stream. It is left behind at exit, as it may be waiting on a pipe for ever.
fn read_stream(
    mut bytes: ByteSource,
    chunk_bytes: usize,
    rings: Arc<Rings>,
) -> io::Result<Receiver<io::Result<Vec<u8>>>> {
    let (sender, receiver) = mpsc::sync_channel(READS_AHEAD);
    std::thread::Builder::new().name("stream".into()).spawn(move || {
        let mut buffer = vec![0; chunk_bytes];
        loop {
            let read = uninterrupted(|| bytes.read(&mut buffer)).map(|length| buffer[..length].to_vec());
            let is_last = !read.as_ref().is_ok_and(|bytes| !bytes.is_empty());
            let is_heard = sender.send(read).is_ok();
            rings.wake_shards();
            if is_last || !is_heard {
                return;
            }
        }
    })?;
    Ok(receiver)
}
