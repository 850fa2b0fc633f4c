//! Turns the batches, losses and watermarks that leave a sensor's engine into frames.
//!
//! - Batches are packed into a chunk. When the chunk is full or a window ends, the chunk is compressed and sent as one
//!   or more rows frames.
//! - When the watermark passes a window boundary, an end frame follows the rows and reports the losses.
//! - Between end frames, heartbeats show that the sensor is still running.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::spool::FrameSpool;
use crate::cluster::log::{
    BatchHeader, EndFrame, FrameContent, MAX_CHUNK_BATCHES, MAX_PIECE_BYTES, SensorFrame, entry, rows,
};
use crate::exec::{EdgeLoss, Watermark};
use crate::runtime::{RunContext, Settings, Uplink};
use crate::sql::physical::{Plan, WindowBoundaries};
use crate::types::time::{CLOCK_STEPPED_BACK, END, Interval, START, wall_clock};
use crate::types::{Batch, Loss, Losses, hash};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const FULL_SPOOL_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// If more losses than this are waiting for an end frame, the losses of each edge are merged into a single loss.
const MAX_PENDING_LOSSES: usize = 4096;

/// Takes the place of the sinks on a sensor, and writes frames to the spool.
pub struct FrameEncoder {
    spool: Arc<FrameSpool>,
    run: Arc<RunContext>,
    window_boundaries: WindowBoundaries,
    /// All the fields of the next frame. Only `content` is a placeholder.
    next_frame: SensorFrame,
    /// The uncompressed chunk that is being filled.
    chunk: Vec<u8>,
    /// One header for each batch in `chunk`.
    chunk_batches: Vec<BatchHeader>,
    /// The losses that the next end frame will report, by edge index.
    pending_losses: BTreeMap<usize, Losses>,
    /// The value of [`EndFrame::rows_until`] so far.
    rows_until: i64,
    last_heartbeat_check: Instant,
    packets_at_last_heartbeat_check: u64,
    /// Whether the latest watermark was [`CLOCK_STEPPED_BACK`]. That watermark can arrive several times in a row.
    is_in_clock_step: bool,
}

impl FrameEncoder {
    /// Creates the encoder, and queues a first heartbeat that announces the new incarnation.
    pub fn new(
        plan: &Plan,
        settings: &Settings,
        is_live: bool,
        spool: Arc<FrameSpool>,
        run: Arc<RunContext>,
    ) -> FrameEncoder {
        // Heartbeats depend on the packet counters, so the workers must publish their counters as they run.
        run.metrics.enable_periodic_publishing();
        let flow_timeout_ns = if settings.receives_flows { settings.flow_settings.timeout_ns } else { 0 };
        let next_frame = SensorFrame {
            plan_digest: plan.digest(settings.seed),
            sensor: settings.sensor.clone().unwrap_or_default(),
            incarnation: hash::random_seed(),
            live_since: is_live.then(wall_clock),
            lag_ns: settings.lateness_ns.saturating_add(flow_timeout_ns),
            window_start: START,
            frame_number: 0,
            content: FrameContent::Heartbeat,
        };
        let mut encoder = FrameEncoder {
            spool,
            run,
            window_boundaries: plan.window_boundaries(),
            next_frame,
            chunk: Vec::new(),
            chunk_batches: Vec::new(),
            pending_losses: BTreeMap::new(),
            rows_until: START,
            last_heartbeat_check: Instant::now(),
            packets_at_last_heartbeat_check: 0,
            is_in_clock_step: false,
        };
        encoder.send_frame(FrameContent::Heartbeat);
        encoder
    }

    fn is_live(&self) -> bool {
        self.next_frame.live_since.is_some()
    }

    fn send_frame(&mut self, content: FrameContent) {
        self.spool.push(entry::encode(&SensorFrame { content, ..self.next_frame.clone() }));
        self.next_frame.frame_number += 1;
    }

    /// Returns whether the spool has room for `bytes`.
    ///
    /// A sensor that reads a file waits for room, unless the run fails or is interrupted. A live sensor never waits.
    fn wait_for_room(&self, bytes: usize) -> bool {
        let handle = &self.run.handle;
        while !self.spool.has_room(bytes) && !self.is_live() && !handle.has_failed() && !handle.is_interrupted() {
            std::thread::sleep(FULL_SPOOL_POLL_INTERVAL);
        }
        self.spool.has_room(bytes)
    }

    /// Compresses the current chunk and sends it in pieces. If the spool is full, the rows are recorded as lost.
    fn flush_chunk(&mut self) {
        let mut batches = mem::take(&mut self.chunk_batches);
        if batches.is_empty() {
            return;
        }
        let compressed = entry::compress(&mem::take(&mut self.chunk));
        let row_count: u64 = batches.iter().map(|batch| u64::from(batch.row_count)).sum();

        if !self.wait_for_room(compressed.len()) {
            self.run.metrics.update_cluster(|stats| stats.dropped_rows += row_count);
            for batch in &batches {
                self.record_loss(batch.edge, Loss::unrecoverable(batch.times));
            }
            return;
        }

        self.run.metrics.update_cluster(|stats| stats.rows += row_count);
        for batch in batches.iter().filter(|batch| batch.times.to < END) {
            self.rows_until = self.rows_until.max(batch.times.to);
        }
        let piece_count = compressed.len().div_ceil(MAX_PIECE_BYTES);
        for (index, piece) in compressed.chunks(MAX_PIECE_BYTES).enumerate() {
            let batches = if index + 1 == piece_count { mem::take(&mut batches) } else { Vec::new() };
            self.send_frame(FrameContent::Rows { piece_index: index as u32, body: piece.into(), batches });
        }
    }

    /// Sends the remaining rows, followed by an end frame for the windows that end by `until`.
    fn send_end_frame(&mut self, until: i64, ordinal: i64, observed: Interval) {
        self.flush_chunk();
        let mut losses = Vec::new();
        for (edge_index, edge_losses) in mem::take(&mut self.pending_losses) {
            losses.extend(edge_losses.iter().map(|loss| EdgeLoss { edge_index, loss }));
        }
        self.send_frame(FrameContent::End(EndFrame {
            until,
            ordinal,
            observed,
            last_packet_time: self.run.handle.end_of_input(),
            rows_until: self.rows_until,
            losses,
        }));
        self.next_frame.window_start = until;
    }

    /// Sends the remaining rows and losses without ending any window, and then switches to a new incarnation.
    fn start_new_incarnation(&mut self, observed: Interval) {
        self.send_end_frame(self.next_frame.window_start, START, Interval { to: END, ..observed });
        self.next_frame.incarnation = hash::random_seed();
        self.next_frame.live_since = self.is_live().then(wall_clock);
        self.next_frame.window_start = START;
        self.next_frame.frame_number = 0;
        self.rows_until = START;
    }

    /// Sends a heartbeat, unless other frames are waiting to be sent.
    ///
    /// The aggregators never seal a window while a sensor that reads a file keeps sending. Such a sensor therefore
    /// sends a heartbeat only if it has read packets since the last check, so that a stalled pipe counts as silence.
    fn send_heartbeat_if_active(&mut self) {
        let packets = self.run.metrics.stats().packets.seen;
        let has_read_packets = packets != self.packets_at_last_heartbeat_check;
        self.last_heartbeat_check = Instant::now();
        self.packets_at_last_heartbeat_check = packets;
        if (has_read_packets || self.is_live()) && self.spool.is_empty() {
            self.send_frame(FrameContent::Heartbeat);
        }
    }

    /// Replaces the pending losses of each edge by one loss that spans them all.
    fn merge_pending_losses(&mut self) {
        for edge_losses in self.pending_losses.values_mut() {
            if let Some(merged) = mem::take(edge_losses).iter().reduce(Loss::merge) {
                edge_losses.add(merged);
            }
        }
    }
}

impl Uplink for FrameEncoder {
    fn ship_batch(&mut self, edge: usize, batch: &Batch) {
        rows::pack(batch, &mut self.chunk);
        self.chunk_batches.push(BatchHeader { edge, times: batch.times, row_count: batch.len as u32 });
        if self.chunk.len() >= MAX_PIECE_BYTES || self.chunk_batches.len() == MAX_CHUNK_BATCHES {
            self.flush_chunk();
        }
    }

    fn record_loss(&mut self, edge: usize, loss: Loss) {
        self.pending_losses.entry(edge).or_default().add(loss);
        // A merge leaves one loss for each edge, so the limit grows in a plan that has very many edges.
        let max_losses = MAX_PENDING_LOSSES.max(2 * self.pending_losses.len());
        if self.pending_losses.values().map(Losses::len).sum::<usize>() > max_losses {
            self.merge_pending_losses();
        }
    }

    fn advance_watermark(&mut self, watermark: Watermark) {
        let was_in_clock_step = self.is_in_clock_step;
        self.is_in_clock_step = watermark.time == CLOCK_STEPPED_BACK;

        // After a clock step, an interrupt or a corrupt file, the engine flushes its open windows. The sensor may
        // later send more rows for those windows or for later ones, so the aggregators must not close them.
        let is_input_cut_off = watermark.time == END && self.run.handle.is_input_incomplete();
        if self.is_in_clock_step || is_input_cut_off {
            if !was_in_clock_step {
                self.start_new_incarnation(watermark.observed);
            }
            return;
        }

        // If the spool is full, the end frame is skipped, because the next end frame covers the same windows.
        // The final end frame has no successor, and is always sent.
        let until = self.window_boundaries.floor(watermark.time);
        if until > self.next_frame.window_start && (self.wait_for_room(0) || until == END) {
            self.send_end_frame(until, watermark.ordinal, watermark.observed);
        } else if self.last_heartbeat_check.elapsed() >= HEARTBEAT_INTERVAL {
            self.send_heartbeat_if_active();
        }
    }
}
