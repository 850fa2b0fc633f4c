//! Hands a capture's chunks to the workers, and passes on from each to the next what only order can tell.

use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam_utils::CachePadded;

use super::budget::{Run, Shedder};
use super::clock::{Clock, Extent};
use super::rings::Rings;
use super::{Control, Settings};
use crate::capture::{Chunk, Cursor, Filter, Format, Input, ReadError, Seekable};
use crate::exec::Mark;
use crate::packet::Frame;

/// How far the chunks being read may run ahead of the slowest worker.
const LEAD_BYTES: usize = 32 << 20;
const MOST_LEAD_CHUNKS: usize = 256;
const PIPE_READS_AHEAD: usize = 16;

enum Source {
    Seekable(Seekable),
    /// What one thread has read, since a worker cannot wait on a pipe.
    Pipe(Mutex<Receiver<io::Result<Vec<u8>>>>),
}

/// What each chunk hands to the next.
struct Handover {
    cursor: Cursor,
    clock: Clock,
    shedder: Option<Shedder>,
    packets: u64,
    /// The time at which `--duration` is up, once there is a first packet to count from.
    deadline: Option<i64>,
    was_past_deadline: bool,
    latest: i64,
    ending: Option<ReadError>,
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
    pub clock_before: Clock,
    pub first_ordinal: u64,
    pub mark: Mark,
}

pub struct Reader<'a> {
    source: Source,
    filter: Option<&'a Filter>,
    settings: &'a Settings,
    control: &'a Control,
    pub lead: u64,
    next: CachePadded<AtomicU64>,
    turn: CachePadded<AtomicU64>,
    has_ended: AtomicBool,
    /// How many chunks each worker has had its share of.
    consumed: Vec<CachePadded<AtomicU64>>,
    /// A worker has found the lead used up, and wants to be woken.
    is_held_back: AtomicBool,
    handover: Mutex<Handover>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Reader<'a> {
    pub fn new(
        (input, cursor): (Input, Cursor),
        filter: Option<&'a Filter>,
        settings: &'a Settings,
        control: &'a Control,
        rings: &Arc<Rings>,
    ) -> io::Result<Reader<'a>> {
        let source = match input {
            Input::Seekable(file) => Source::Seekable(file),
            Input::Pipe(pipe) => Source::Pipe(Mutex::new(read_pipe(pipe, settings.chunk_bytes, rings.clone())?)),
        };
        let shedder = settings.budget.map(Shedder::new);
        Ok(Reader {
            source,
            filter,
            settings,
            control,
            lead: (LEAD_BYTES / settings.chunk_bytes).min(MOST_LEAD_CHUNKS).max(2 * settings.workers()) as u64,
            next: CachePadded::default(),
            turn: CachePadded::default(),
            has_ended: AtomicBool::new(false),
            consumed: (0..settings.workers()).map(|_| CachePadded::default()).collect(),
            is_held_back: AtomicBool::new(false),
            handover: Mutex::new(Handover {
                cursor,
                clock: Clock::NEW,
                shedder,
                packets: 0,
                deadline: None,
                was_past_deadline: false,
                latest: 0,
                ending: None,
            }),
        })
    }

    pub fn format(&self) -> Format {
        lock(&self.handover).cursor.format.clone()
    }

    /// The bytes read so far.
    pub fn offset(&self) -> u64 {
        lock(&self.handover).cursor.offset()
    }

    pub fn finish(self) -> Option<ReadError> {
        lock(&self.handover).ending.take()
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
    pub fn claim(&self, chunk: &mut Chunk, format: &Format) -> Option<Claim> {
        if self.has_ended.load(SeqCst) {
            return None;
        }
        let (index, is_last) = match &self.source {
            Source::Seekable(file) => {
                let chunks = file.chunks(self.settings.chunk_bytes);
                let take = |index| (index < chunks && self.is_within_lead(index)).then_some(index + 1);
                let index = self.next.fetch_update(SeqCst, SeqCst, take).ok()?;
                file.load(index, self.settings.chunk_bytes, chunk);
                (index, index + 1 == chunks)
            }
            Source::Pipe(reads) => self.claim_from_pipe(reads, chunk)?,
        };
        Some(Claim { index, is_last, speculated: Extent::of(chunk.speculate(format, self.filter)) })
    }

    fn claim_from_pipe(&self, reads: &Mutex<Receiver<io::Result<Vec<u8>>>>, chunk: &mut Chunk) -> Option<(u64, bool)> {
        let reads = lock(reads);
        if !self.is_within_lead(self.next.load(SeqCst)) {
            return None;
        }
        let (bytes, error) = match reads.try_recv() {
            Ok(Ok(bytes)) => (bytes, None),
            Ok(Err(error)) => (Vec::new(), Some(error)),
            Err(TryRecvError::Empty) if !self.control.is_stop_requested() => return None,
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
    /// looks at single frames only for a budget or a limit.
    pub fn settle(&self, claim: &Claim, chunk: &mut Chunk, format: &mut Format, runs: &mut Vec<Run>) -> Placed {
        let state = &mut *lock(&self.handover);
        let (new_frames, error) = chunk.resolve(&mut state.cursor, self.filter);
        format.clone_from(&state.cursor.format);
        let mut extent = Extent::of(&chunk.frames[..new_frames]);
        if new_frames < chunk.frames.len() {
            extent = extent.then(&claim.speculated);
        }
        let frames = chunk.frames.len();
        let is_at_limit = self.cut_to_limits(state, &mut chunk.frames, &extent);
        if chunk.frames.len() < frames {
            extent = Extent::of(&chunk.frames);
        }
        runs.clear();
        match &mut state.shedder {
            Some(shedder) => shedder.weigh(&chunk.frames, state.clock, runs),
            None => runs.push(Run { end: chunk.frames.len(), weight: 1 }),
        }
        let (clock_before, first_ordinal) = (state.clock, state.packets);
        state.clock.pass(&extent);
        state.packets += chunk.frames.len() as u64;
        state.latest = state.latest.max(extent.latest);

        let is_stopped = is_at_limit || self.control.is_stop_requested();
        let mut mark = Mark {
            watermark: state.clock.horizon(self.settings.lateness_ns),
            ordinal: state.packets as i64,
            is_last: false,
        };
        if is_stopped || claim.is_last || error.is_some() {
            state.ending = error.filter(|_| !is_at_limit).or_else(|| state.cursor.at_end().filter(|_| !is_stopped));
            self.control.set_end_of_input(state.latest);
            self.has_ended.store(true, SeqCst);
            mark = Mark::FINAL;
        } else {
            self.turn.store(claim.index + 1, SeqCst);
        }
        Placed { extent, clock_before, first_ordinal, mark }
    }

    /// Removes the frames that are beyond `--duration` or `--count`. True if either ends the input.
    fn cut_to_limits(&self, state: &mut Handover, frames: &mut Vec<Frame>, extent: &Extent) -> bool {
        let mut has_ended = false;
        if let Some((duration, first)) = self.settings.duration_ns.zip(frames.first()) {
            let deadline = *state.deadline.get_or_insert(first.time.saturating_add(duration));
            if extent.latest >= deadline || state.was_past_deadline {
                // As with the input clock it takes two in a row, so one wild time does not end the run.
                frames.retain(|frame| {
                    let is_past = frame.time >= deadline;
                    has_ended |= is_past & std::mem::replace(&mut state.was_past_deadline, is_past);
                    !is_past && !has_ended
                });
            }
        }
        let left = self.settings.count.map_or(u64::MAX, |count| count - state.packets);
        frames.truncate(left.try_into().unwrap_or(usize::MAX));
        has_ended || frames.len() as u64 == left
    }
}

/// Starts the thread that reads a pipe. It is left behind at exit, as it may be waiting for ever.
fn read_pipe(mut pipe: File, chunk_bytes: usize, rings: Arc<Rings>) -> io::Result<Receiver<io::Result<Vec<u8>>>> {
    let (sender, receiver) = mpsc::sync_channel(PIPE_READS_AHEAD);
    std::thread::Builder::new().name("pipe".into()).spawn(move || {
        let mut buffer = vec![0; chunk_bytes];
        loop {
            let read = match pipe.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|length| buffer[..length].to_vec()),
            };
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
