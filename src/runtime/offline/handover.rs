//! The state that passes from each chunk of a capture to the next, and the work that needs the frames in file order.

use super::limits::InputLimits;
use crate::capture::{CaptureFormat, Chunk, ChunkCursor, ChunkResolution, Deduplicator, Preprocessor, ReadError};
use crate::exec::Watermark;
use crate::packet::Frames;
use crate::packet::schema::field;
use crate::runtime::ingest::{ExportReader, Reassembled};
use crate::runtime::input_clock::{InputClock, TimeExtent, ordinals_by_time};
use crate::runtime::settings::{Partitioning, Settings};
use crate::runtime::shedding::{BudgetShedder, ShedSpan};
use crate::sql::physical::{Edge, Plan, Role};
use crate::types::time::{END, Interval, START};

/// The input clock has no value until it has observed this many packets.
const PACKETS_TO_START_CLOCK: u64 = 2;

/// The buffers in which one worker reads and resolves a chunk. The worker reuses them for all its chunks.
pub struct ChunkWorkspace {
    pub chunk: Chunk,
    /// The format of the file at the end of the latest chunk that this worker resolved. The worker assumes that the
    /// format is still the same when it speculates on its next chunk.
    pub format: CaptureFormat,
    /// The shed factors of the chunk's frames.
    pub shed_spans: Vec<ShedSpan>,
    /// The messages and flow records that the chunk's frames have completed.
    pub reassembled: Reassembled,
}

impl ChunkWorkspace {
    pub fn new(format: CaptureFormat) -> ChunkWorkspace {
        ChunkWorkspace { chunk: Chunk::default(), format, shed_spans: Vec::new(), reassembled: Reassembled::default() }
    }

    /// Returns the frames of the chunk, which must have been resolved.
    pub fn frames(&self) -> Frames<'_> {
        Frames { list: &self.chunk.frames, buffer: self.chunk.buffer(), interfaces: self.format.interfaces() }
    }
}

/// The result of [`Handover::finalise_frames`].
pub struct FinalFrames {
    /// The times of the frames that remain in the chunk.
    pub extent: TimeExtent,
    /// Whether `--count` or `--duration` ends the input in this chunk.
    pub is_at_limit: bool,
    /// The error that follows the chunk's frames, if any.
    pub read_error: Option<ReadError>,
}

/// The state of the input after the latest resolved chunk.
pub struct Handover {
    /// The position in the file, with the start of the record that continues in the next chunk.
    pub cursor: ChunkCursor,
    /// In a series of files, the name of the file that `cursor` is in.
    pub file_name: Option<String>,
    pub clock: InputClock,
    lateness_ns: i64,
    /// The number of packets so far, after filters, deduplication and limits.
    pub packets: u64,
    /// The lowest ordinal that the next packet can have, if ordinals are based on time. That is the case on a sensor
    /// whose queries read the ordinal, because the aggregator merges the packets of several sensors by it. Otherwise
    /// this is `None`, and a packet's ordinal is its position in the input.
    next_time_ordinal: Option<i64>,
    /// The smaller of the first two packet times, which is the first value of the input clock.
    start_time: i64,
    /// The maximum packet time so far.
    pub latest_time: i64,
    limits: InputLimits,
    pub deduplicator: Option<Deduplicator>,
    pub export_reader: ExportReader,
    /// Enforces `--budget`.
    shedder: Option<BudgetShedder>,
    /// How the packets of the latest chunk were distributed.
    pub partitioning: Partitioning,
    /// The error with which the input ended.
    pub read_error: Option<ReadError>,
}

impl Handover {
    /// Creates the state before the first chunk.
    pub fn new(cursor: ChunkCursor, plan: &Plan, settings: &Settings) -> Handover {
        let is_live = false;
        let mut export_reader = ExportReader::new(settings);
        export_reader.set_plan(plan, settings, is_live);

        let reads_ordinal = |edge: &Edge| edge.columns.iter().any(|expr| expr.columns().contains(&field::ORDINAL));
        let needs_time_ordinals =
            plan.role == Role::Sensor && plan.edges_from(None).any(|(_, edge)| reads_ordinal(edge));
        Handover {
            cursor,
            file_name: None,
            clock: InputClock::INITIAL,
            lateness_ns: settings.lateness_ns,
            packets: 0,
            next_time_ordinal: needs_time_ordinals.then_some(START),
            start_time: END,
            latest_time: 0,
            limits: InputLimits::new(settings),
            deduplicator: settings.new_deduplicator(),
            export_reader,
            shedder: settings.budget.map(BudgetShedder::new),
            partitioning: Partitioning::Key,
            read_error: None,
        }
    }

    /// Determines which frames the chunk has, and moves the cursor past them.
    ///
    /// This confirms or replaces the speculated frames, whose times are `speculated_extent`. It then removes the
    /// duplicates, and the frames that are beyond `--count` or `--duration`.
    pub fn finalise_frames(
        &mut self,
        workspace: &mut ChunkWorkspace,
        speculated_extent: &TimeExtent,
        preprocessor: &Preprocessor,
    ) -> FinalFrames {
        let chunk = &mut workspace.chunk;
        let ChunkResolution { new_frame_count, read_error } = chunk.resolve(&mut self.cursor, preprocessor);
        workspace.format.clone_from(&self.cursor.format);

        // If the guess was right, only the straddling record is new, and the speculated frames follow it.
        let parsed_frame_count = chunk.frames.len();
        let mut extent = TimeExtent::from_frames(&chunk.frames[..new_frame_count]);
        if new_frame_count < parsed_frame_count {
            extent = extent.followed_by(speculated_extent);
        }

        let (frames, buffer) = chunk.frames_and_buffer();
        let is_at_limit = self.limits.apply(frames, buffer, &extent, self.deduplicator.as_mut());
        if chunk.frames.len() < parsed_frame_count {
            extent = TimeExtent::from_frames(&chunk.frames);
        }
        FinalFrames { extent, is_at_limit, read_error }
    }

    /// Fills in the workspace's flow records and shed factors, and advances the input over the chunk's frames.
    /// `extent` is the result of [`Handover::finalise_frames`].
    pub fn process_frames(&mut self, workspace: &mut ChunkWorkspace, extent: &TimeExtent) {
        let ChunkWorkspace { chunk, format, shed_spans, reassembled } = workspace;
        let frames = Frames { list: &chunk.frames, buffer: chunk.buffer(), interfaces: format.interfaces() };

        self.export_reader.process_captured(&frames, self.clock, reassembled);
        if let Some(next_ordinal) = &mut self.next_time_ordinal {
            ordinals_by_time(frames.list, self.lateness_ns, next_ordinal, &mut reassembled.ordinals);
        }
        shed_spans.clear();
        match &mut self.shedder {
            Some(shedder) => shedder.assign_shed_factors(frames.list, self.clock, shed_spans),
            None => shed_spans.push(ShedSpan { end: frames.list.len(), shed_factor: 1 }),
        }

        let packets_until_start = PACKETS_TO_START_CLOCK.saturating_sub(self.packets) as usize;
        for frame in frames.list.iter().take(packets_until_start) {
            self.start_time = self.start_time.min(frame.time);
        }
        self.clock.observe_extent(extent);
        self.packets += frames.list.len() as u64;
        self.latest_time = self.latest_time.max(extent.latest);
    }

    /// Returns the watermark after a chunk that is not the last. `reassembled` belongs to that chunk.
    pub fn watermark(&self, reassembled: &Reassembled) -> Watermark {
        let has_clock_started = self.packets >= PACKETS_TO_START_CLOCK;
        Watermark {
            time: reassembled.flow_lag.delay(self.clock.arrival_watermark(self.lateness_ns)),
            ordinal: self.next_time_ordinal.unwrap_or(self.packets as i64),
            is_last: false,
            observed: if has_clock_started {
                Interval { from: self.observed_from(), to: END }
            } else {
                Interval::ALWAYS
            },
        }
    }

    /// Returns the watermark after the last chunk, which closes every window.
    pub fn final_watermark(&self) -> Watermark {
        Watermark { observed: Interval { from: self.observed_from(), to: self.clock.end_time() }, ..Watermark::FINAL }
    }

    /// Returns the earliest time that the input covers. A flow record can begin before the first packet.
    fn observed_from(&self) -> i64 {
        self.export_reader.earliest_flow_time.min(self.start_time)
    }
}
