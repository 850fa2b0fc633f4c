//! Assigns the chunks of a capture to the workers, and passes the [`Handover`] from each chunk to the next.
//!
//! This file holds the synchronisation between the workers. The [parent module](super) describes it step by step.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::TryRecvError;
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use super::handover::{ChunkWorkspace, FinalFrames, Handover};
use super::stream_reader::{StreamChunks, spawn_stream_reader};
use crate::capture::{
    CaptureFormat, CaptureInput, Chunk, ChunkCursor, ChunkSeries, InputWarning, ReadError, RegularFile, SeriesChunk,
};
use crate::exec::Watermark;
use crate::runtime::ingest::PartitioningPolicy;
use crate::runtime::input_clock::{InputClock, TimeExtent};
use crate::runtime::rings::Rings;
use crate::runtime::settings::{Partitioning, Settings};
use crate::runtime::shedding::shed_intervals;
use crate::runtime::state::{OverloadCause, OverloadEvents, RunHandle};
use crate::sql::physical::Plan;
use crate::threads::Unpoisoned;

/// How far reading may run ahead of the slowest worker.
const MAX_READ_AHEAD_BYTES: usize = 32 << 20;
const MAX_READ_AHEAD_CHUNKS: usize = 256;
/// The read-ahead is also at most the memory limit divided by this number, because every window in the chunks that were
/// read ahead stays open until the slowest worker has caught up.
const MEMORY_PER_READ_AHEAD_BYTE: usize = 8;
/// This minimum overrides the three limits above.
const MIN_READ_AHEAD_CHUNKS_PER_WORKER: usize = 2;

/// Where the bytes of the chunks come from.
enum ChunkSource {
    /// Each worker loads its own chunks, at offsets that follow from their indexes.
    Seekable(RegularFile),
    /// The same for each file of a series. The lock lets a worker take a chunk and its index in one step.
    Series(Mutex<Box<dyn ChunkSeries>>),
    /// The `stream` thread reads the chunks. The lock lets a worker take a chunk and its index in one step.
    Stream(Mutex<StreamChunks>),
}

/// The position of a chunk in the input.
struct ChunkPosition {
    index: u64,
    is_last: bool,
    in_series: Option<SeriesChunk>,
}

/// A chunk that a worker has loaded and speculatively parsed, and that is waiting for its turn.
pub struct ClaimedChunk {
    /// The index of the chunk in the input, from 0.
    pub index: u64,
    is_last: bool,
    in_series: Option<SeriesChunk>,
    /// The times of the speculated frames. Computing them in advance keeps that work out of the sequential step.
    speculated_extent: TimeExtent,
}

/// The facts about a chunk that depend on all the chunks before it.
pub struct ResolvedChunk {
    /// The times of the chunk's frames.
    pub extent: TimeExtent,
    /// The input clock before the chunk's first frame.
    pub clock_before: InputClock,
    /// The number of packets in all earlier chunks.
    pub first_packet_number: u64,
    /// The watermark after the chunk's last frame.
    pub watermark: Watermark,
    /// How to distribute the chunk's packets. This is never [`Partitioning::Auto`].
    pub partitioning: Partitioning,
}

/// The input of a run over a file. All workers share one reader.
pub struct ChunkReader<'a> {
    source: ChunkSource,
    settings: &'a Settings,
    handle: &'a RunHandle,
    overload: &'a OverloadEvents,
    /// The read-ahead limit: the maximum number of chunks that have been claimed, but not consumed by every worker.
    pub read_ahead_chunks: u64,
    pub partitioning_policy: PartitioningPolicy,
    /// The index of the next chunk to be claimed.
    next_to_claim: CachePadded<AtomicU64>,
    /// The index of the chunk whose turn it is.
    next_to_resolve: CachePadded<AtomicU64>,
    /// Whether a resolved chunk has ended the input. The turn of any chunk that was claimed after it never comes.
    has_ended: AtomicBool,
    /// The number of chunks that each worker has consumed.
    consumed_chunks: Vec<CachePadded<AtomicU64>>,
    /// Whether a worker has reached the read-ahead limit, and must be woken when a chunk is consumed.
    is_wakeup_requested: AtomicBool,
    handover: Mutex<Handover>,
}

impl<'a> ChunkReader<'a> {
    /// Creates the reader. For a stream this starts the `stream` thread, which wakes the workers through `rings`.
    pub fn new(
        input: CaptureInput,
        cursor: ChunkCursor,
        plan: &Plan,
        settings: &'a Settings,
        handle: &'a RunHandle,
        overload: &'a OverloadEvents,
        rings: &Arc<Rings>,
    ) -> io::Result<ChunkReader<'a>> {
        let source = match input {
            CaptureInput::Seekable(mut file) => {
                file.try_map();
                ChunkSource::Seekable(file)
            }
            CaptureInput::Series(series) => ChunkSource::Series(Mutex::new(series)),
            CaptureInput::Stream(bytes) => {
                ChunkSource::Stream(Mutex::new(spawn_stream_reader(bytes, settings.chunk_bytes, rings.clone())?))
            }
        };
        Ok(ChunkReader {
            source,
            settings,
            handle,
            overload,
            read_ahead_chunks: read_ahead_chunks(settings),
            partitioning_policy: PartitioningPolicy::new(settings.file_partitioning(plan), settings.workers()),
            next_to_claim: CachePadded::default(),
            next_to_resolve: CachePadded::default(),
            has_ended: AtomicBool::new(false),
            consumed_chunks: (0..settings.workers()).map(|_| CachePadded::default()).collect(),
            is_wakeup_requested: AtomicBool::new(false),
            handover: Mutex::new(Handover::new(cursor, plan, settings)),
        })
    }

    /// Returns whether the input is made of regular files, for which no worker ever has to wait.
    pub fn is_seekable(&self) -> bool {
        !matches!(self.source, ChunkSource::Stream(_))
    }

    /// Returns the format of the file as of the latest resolved chunk.
    pub fn format(&self) -> CaptureFormat {
        self.handover.lock().unpoisoned().cursor.format.clone()
    }

    /// Returns the packet time that the resolved chunks have reached, or 0 before the first packet.
    pub fn input_time(&self) -> i64 {
        self.handover.lock().unpoisoned().clock.end_time().max(0)
    }

    /// Loads the next chunk into `workspace`, and parses its frames speculatively.
    ///
    /// Returns `None` if the input has ended, the read-ahead limit has been reached, or a stream has no data yet.
    pub fn claim(&self, workspace: &mut ChunkWorkspace) -> Option<ClaimedChunk> {
        if self.has_ended.load(SeqCst) {
            return None;
        }
        let ChunkWorkspace { chunk, format, .. } = workspace;
        let ChunkPosition { index, is_last, in_series } = match &self.source {
            ChunkSource::Series(series) => self.load_from_series(series, chunk)?,
            ChunkSource::Seekable(file) => self.load_from_file(file, chunk)?,
            ChunkSource::Stream(stream) => self.load_from_stream(stream, chunk)?,
        };
        let mut speculated_extent = TimeExtent::from_frames(chunk.speculate(format, &self.settings.preprocessor));
        let file_and_index = match &self.source {
            ChunkSource::Seekable(file) => Some((file, index)),
            _ => in_series.as_ref().map(|part| (&part.file.file, part.index)),
        };
        if let Some((file, index)) = file_and_index
            && chunk.has_mapping_faulted()
        {
            // The file's mapping has faulted, so some of the bytes may have read as zeros. From now on `load_chunk`
            // uses ordinary reads, which return either the true bytes or an error.
            file.load_chunk(index, self.settings.chunk_bytes, chunk);
            speculated_extent = TimeExtent::from_frames(chunk.speculate(format, &self.settings.preprocessor));
        }
        Some(ClaimedChunk { index, is_last, in_series, speculated_extent })
    }

    fn load_from_file(&self, file: &RegularFile, chunk: &mut Chunk) -> Option<ChunkPosition> {
        let chunk_count = file.chunk_count(self.settings.chunk_bytes);
        let try_claim = |index| (index < chunk_count && self.is_within_read_ahead(index)).then_some(index + 1);
        let index = self.next_to_claim.fetch_update(SeqCst, SeqCst, try_claim).ok()?;
        file.load_chunk(index, self.settings.chunk_bytes, chunk);
        Some(ChunkPosition { index, is_last: index + 1 == chunk_count, in_series: None })
    }

    /// The last chunk of a series is empty. It stands for the end of the last file, or for a file that cannot be opened.
    fn load_from_series(&self, series: &Mutex<Box<dyn ChunkSeries>>, chunk: &mut Chunk) -> Option<ChunkPosition> {
        let mut series = series.lock().unpoisoned();
        if !self.is_within_read_ahead(self.next_to_claim.load(SeqCst)) {
            return None;
        }
        let next = series.next_chunk(self.settings.chunk_bytes);
        let index = self.next_to_claim.fetch_add(1, SeqCst);
        drop(series);
        let Ok(Some(part)) = next else {
            chunk.load(0, |_| (0, next.err()));
            return Some(ChunkPosition { index, is_last: true, in_series: None });
        };
        part.file.file.load_chunk(part.index, self.settings.chunk_bytes, chunk);
        Some(ChunkPosition { index, is_last: false, in_series: Some(part) })
    }

    /// If the claimed chunk is the first of a file in a series, ends the previous file and moves the cursor to the new
    /// file. If the previous file turns out to be damaged, the chunk is replaced with that error.
    fn switch_files(&self, claimed: &ClaimedChunk, handover: &mut Handover, chunk: &mut Chunk) {
        let (ChunkSource::Series(series), Some(SeriesChunk { file, index: 0 })) = (&self.source, &claimed.in_series)
        else {
            return;
        };
        handover.clock.limit = file.next_start_ns;
        let (name, cursor) = (handover.file_name.as_deref().unwrap_or_default(), &handover.cursor);
        let series = series.lock().unpoisoned();
        match InputWarning::report_end_of_file(name, cursor, cursor.end_of_file_error(), series.warnings()) {
            Ok(()) => (handover.cursor, handover.file_name) = (file.first_cursor.clone(), Some(file.name.clone())),
            Err(error) => chunk.load(0, |_| (0, Some(io::Error::other(error)))),
        }
    }

    /// The last chunk of a stream is empty. It stands for the end of the stream, a read error or a stop.
    fn load_from_stream(&self, stream: &Mutex<StreamChunks>, chunk: &mut Chunk) -> Option<ChunkPosition> {
        let stream = stream.lock().unpoisoned();
        if !self.is_within_read_ahead(self.next_to_claim.load(SeqCst)) {
            return None;
        }
        let (bytes, error) = match stream.try_recv() {
            Ok(Ok(bytes)) => (bytes, None),
            Ok(Err(error)) => (Vec::new(), Some(error)),
            Err(TryRecvError::Empty) if !self.handle.is_stop_requested() => return None,
            Err(_) => (Vec::new(), None),
        };
        let index = self.next_to_claim.fetch_add(1, SeqCst);
        drop(stream);

        chunk.load(bytes.len(), |buffer| {
            buffer.copy_from_slice(&bytes);
            (bytes.len(), error)
        });
        Some(ChunkPosition { index, is_last: bytes.is_empty(), in_series: None })
    }

    /// Returns whether the read-ahead limit allows a chunk to be claimed. If it does not, a wake-up is requested.
    fn is_within_read_ahead(&self, chunk_index: u64) -> bool {
        let is_within_limit =
            || self.consumed_chunks.iter().all(|consumed| chunk_index < consumed.load(SeqCst) + self.read_ahead_chunks);
        if is_within_limit() {
            return true;
        }
        // The request is stored before the second check, and `record_consumed` stores its count before it loads the
        // request. So either the second check sees the new count, or the other worker sees the request.
        self.is_wakeup_requested.store(true, SeqCst);
        is_within_limit()
    }

    /// Records how many chunks `worker` has consumed in total. Returns true if the caller must wake the other workers,
    /// because one of them is waiting at the read-ahead limit.
    pub fn record_consumed(&self, worker: usize, total_chunks: u64) -> bool {
        self.consumed_chunks[worker].store(total_chunks, SeqCst);
        // The load avoids a write to a shared cache line in the usual case that no worker is waiting.
        self.is_wakeup_requested.load(SeqCst) && self.is_wakeup_requested.swap(false, SeqCst)
    }

    /// Returns whether every chunk before `claimed` has been resolved, and none of them has ended the input.
    pub fn is_turn_of(&self, claimed: &ClaimedChunk) -> bool {
        self.next_to_resolve.load(SeqCst) == claimed.index
    }

    /// Resolves the chunk whose turn it is, and then passes the turn to the next chunk or ends the input.
    ///
    /// Every later chunk waits for this call, so it avoids work for each frame. Only `--budget`, `--count`,
    /// `--duration`, `--dedup`, flow exports and a sensor's ordinals need such work.
    pub fn resolve(&self, claimed: &ClaimedChunk, workspace: &mut ChunkWorkspace) -> ResolvedChunk {
        let mut handover = self.handover.lock().unpoisoned();
        self.switch_files(claimed, &mut handover, &mut workspace.chunk);
        let clock_before = handover.clock;
        let first_packet_number = handover.packets;

        let FinalFrames { extent, is_at_limit, read_error } =
            handover.finalise_frames(workspace, &claimed.speculated_extent, &self.settings.preprocessor);
        handover.process_frames(workspace, &extent);
        handover.partitioning = self.partitioning_policy.choose(handover.partitioning, first_packet_number);
        for times in shed_intervals(&workspace.chunk.frames, &workspace.shed_spans) {
            self.overload.record(OverloadCause::Budget, times);
        }
        self.overload.end_quiet_episodes(handover.clock.now);

        let is_stopped = is_at_limit || self.handle.is_stop_requested();
        let watermark = if is_stopped || claimed.is_last || read_error.is_some() {
            // An error that lies beyond `--count` or `--duration` is not part of the input.
            let read_error = read_error.filter(|_| !is_at_limit);
            handover.export_reader.finish(&mut workspace.reassembled);
            self.end_input(&mut handover, read_error, is_stopped);
            handover.final_watermark()
        } else {
            self.next_to_resolve.store(claimed.index + 1, SeqCst);
            handover.watermark(&workspace.reassembled)
        };
        ResolvedChunk { extent, clock_before, first_packet_number, watermark, partitioning: handover.partitioning }
    }

    /// Ends the input after the latest chunk. `is_stopped` means that a limit or a stop has ended it early.
    fn end_input(&self, handover: &mut Handover, read_error: Option<ReadError>, is_stopped: bool) {
        if read_error.is_some() {
            self.handle.mark_input_corrupt();
        }
        // An incomplete last record is an error only if the file itself ends there.
        handover.read_error = read_error.or_else(|| handover.cursor.end_of_file_error().filter(|_| !is_stopped));
        self.handle.set_end_of_input(handover.latest_time);
        self.has_ended.store(true, SeqCst);
    }

    /// Returns the final state of the input, after the workers have exited.
    ///
    /// If a mapped file shrank or faulted during the run, that error replaces any corruption that was found, because
    /// the corrupt bytes may never have been in the file.
    pub fn finish(self) -> Handover {
        let mut handover = self.handover.into_inner().unpoisoned();
        if let ChunkSource::Seekable(file) = &self.source
            && let Some(error) = file.mapping_error()
            && !matches!(handover.read_error, Some(ReadError::Io { .. }))
        {
            handover.read_error = Some(handover.cursor.io_error(error));
        }
        if let ChunkSource::Series(series) = self.source {
            handover.read_error = series.into_inner().unpoisoned().finish().or(handover.read_error);
        }
        handover
    }
}

/// Returns the read-ahead limit, in chunks.
fn read_ahead_chunks(settings: &Settings) -> u64 {
    let max_bytes = MAX_READ_AHEAD_BYTES.min(settings.memory_pool.limit() / MEMORY_PER_READ_AHEAD_BYTE);
    let max_chunks = (max_bytes / settings.chunk_bytes).min(MAX_READ_AHEAD_CHUNKS);
    max_chunks.max(MIN_READ_AHEAD_CHUNKS_PER_WORKER * settings.workers()) as u64
}
