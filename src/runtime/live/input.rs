//! One socket of a live worker, with the input clock and the reassembly state that belong to it.
//!
//! On a file, only packets advance the input clock. A live input must also advance while no packets arrive, or its
//! windows would never close. [`WorkerInput::poll`] therefore advances the clock from the wall clock as well, staying
//! far enough behind it that no frame can still be waiting in the kernel.

use std::time::{Duration, Instant};

use tracing::warn;

use super::load_monitor::LoadMonitor;
use super::pipeline::WorkerPipeline;
use super::shared::LiveShared;
use super::wall_clock::ClockReading;
use crate::capture::{BLOCK_TIMEOUT, CaptureSocket, SocketCounters};
use crate::exec::Activity;
use crate::metrics::WorkerCounters;
use crate::packet::{FlowExports, Frames, Source};
use crate::runtime::ingest::{ExportReader, TcpStreams};
use crate::runtime::input_clock::InputClock;
use crate::runtime::sockets::SocketKind;
use crate::types::time::{Interval, START};
use crate::types::{Loss, LossMeter};

/// The kernel makes a frame readable within this time of capturing it.
pub const MAX_DELIVERY_DELAY: Duration = BLOCK_TIMEOUT.saturating_mul(2);
const MAX_DELIVERY_DELAY_NS: i64 = MAX_DELIVERY_DELAY.as_nanos() as i64;

/// Forged source addresses must not be able to fill the log.
const MAX_EXPORTER_WARNINGS: usize = 200;

/// An interface or an extra socket, as one worker sees it.
pub struct WorkerInput {
    /// `None` if this worker has no socket for the input. Its clock then follows the wall clock alone.
    pub socket: Option<Box<dyn CaptureSocket>>,
    kind: SocketKind,
    pub clock: InputClock,
    pub export_reader: ExportReader,
    pub tcp_streams: TcpStreams,
    /// The wall-clock time of the previous poll. Drops that the next poll finds happened after this time.
    last_poll_time: i64,
    /// Measures the kernel's drops.
    loss_meter: LossMeter,
    /// Whether the supervisor has been notified that this socket's interface no longer exists.
    has_reported_orphaned: bool,
    /// The number of warnings about flow exporters that have been logged.
    exporter_warnings: usize,
}

/// The result of one attempt to read a block of frames.
#[derive(Clone, Copy)]
struct BlockRead {
    has_read: bool,
    /// The time of the block's last frame before any filtering, or [`START`] if there was no frame.
    last_frame_time: i64,
}

impl BlockRead {
    const NOTHING: BlockRead = BlockRead { has_read: false, last_frame_time: START };
}

impl WorkerInput {
    pub fn new(socket: Option<Box<dyn CaptureSocket>>, kind: SocketKind, shared: &LiveShared) -> WorkerInput {
        WorkerInput {
            socket,
            kind,
            clock: InputClock::INITIAL,
            last_poll_time: shared.wall_clock.now(),
            export_reader: ExportReader::new(shared.settings),
            tcp_streams: TcpStreams::new(
                shared.settings,
                shared.settings.workers() * shared.is_interface_gone.len().max(1),
            ),
            loss_meter: LossMeter::default(),
            has_reported_orphaned: false,
            exporter_warnings: 0,
        }
    }

    /// Processes the next block of frames, if any, and advances the input clock. Returns whether there was a block.
    pub fn poll(
        &mut self,
        pipeline: &mut WorkerPipeline,
        load_monitor: &mut LoadMonitor,
        counters: &mut WorkerCounters,
    ) -> bool {
        // The wall clock is read before the socket. Otherwise the input clock could pass a frame that arrived between
        // the two reads, and make that frame late.
        let poll_time = pipeline.shared.wall_clock.read();
        let block = self.read_block(poll_time.now, pipeline, load_monitor, counters);
        self.advance_clock(poll_time, block);
        self.export_reader.save_templates_if_due(&pipeline.shared.run.templates, poll_time.now);
        block.has_read
    }

    /// Passes the socket's next block through the pipeline, measures the work, and accounts for the kernel's drops.
    fn read_block(
        &mut self,
        poll_time: i64,
        pipeline: &mut WorkerPipeline,
        load_monitor: &mut LoadMonitor,
        counters: &mut WorkerCounters,
    ) -> BlockRead {
        let Some(socket) = &mut self.socket else { return BlockRead::NOTHING };
        let shared = pipeline.shared;
        let read_started = Instant::now();
        let shed_factor = load_monitor.shed_factor();
        let effort = &mut load_monitor.effort;
        let mut query_ns = 0;
        let mut last_frame_time = START;

        pipeline.outbox.output.profiler.switch_to(Activity::Packets);
        let has_read = socket.read(&mut |list, buffer, interfaces| {
            effort.frames_read += list.len() as u64;
            last_frame_time = list.last().map_or(START, |frame| frame.time);
            if self.kind == SocketKind::Packets {
                pipeline.preprocess(list, buffer, counters);
                pipeline.retime_future_frames(list, self.clock, poll_time);
            }
            let frames = Frames { list: shared.limit_to_count(list), buffer, interfaces };
            shared.run.packet_tap.publish(pipeline.worker, self.kind, frames);
            match self.kind {
                SocketKind::Packets => {
                    if let Some(feed) = &shared.recorder_feed {
                        feed.offer(frames, None);
                    }
                    self.export_reader.process_captured(&frames, self.clock, &mut pipeline.reassembled);
                }
                SocketKind::FlowExports => {
                    self.export_reader.process_exports(&frames, self.clock, &mut pipeline.reassembled);
                    warn_about_new_anomalies(&pipeline.reassembled.exports, &mut self.exporter_warnings);
                    shared.extend_observed_back_to(self.export_reader.earliest_flow_time);
                }
            }
            let query_started = Instant::now();
            pipeline.process(frames, self.kind, &self.tcp_streams, &mut self.clock, shed_factor, counters);
            query_ns += query_started.elapsed().as_nanos() as u64;
        });

        let SocketCounters { arrived, dropped } = socket.take_counters();
        effort.frames_arrived += arrived;
        effort.query_ns += query_ns;
        if has_read {
            effort.reading_ns += read_started.elapsed().as_nanos() as u64 - query_ns;
        }
        let is_minor_loss = self.loss_meter.record(poll_time, dropped, arrived.saturating_sub(dropped));
        // Frames that are dropped after `--count` has been reached were not part of the input.
        if dropped > 0 && !shared.is_count_reached() {
            self.record_drops(dropped, is_minor_loss, poll_time, pipeline, counters);
        }
        self.last_poll_time = poll_time;
        BlockRead { has_read, last_frame_time }
    }

    /// Counts the frames that the kernel has dropped since the previous poll, and marks their times as lost.
    fn record_drops(
        &self,
        dropped: u64,
        is_minor_loss: bool,
        poll_time: i64,
        pipeline: &mut WorkerPipeline,
        counters: &mut WorkerCounters,
    ) {
        let WorkerPipeline { shared, worker, .. } = *pipeline;
        if counters.dropped == 0 {
            warn!("worker {worker} is not keeping up, and the kernel is dropping packets");
        }
        shared.run.packet_tap.record_dropped(worker, dropped);
        counters.seen += dropped;
        counters.dropped += dropped;
        // A lost export may have described flows from as far back as the flow timeout.
        let lookback_ns = match self.kind {
            SocketKind::Packets => 0,
            SocketKind::FlowExports => self.export_reader.flow_lag().duration_ns,
        };
        let from = self.last_poll_time.min(poll_time).saturating_sub(lookback_ns);
        let loss = Loss::measured(Interval { from, to: shared.wall_clock.now() }, is_minor_loss);
        match self.kind {
            SocketKind::Packets => pipeline.low_level.record_loss(loss),
            SocketKind::FlowExports => pipeline.low_level.record_source_loss(Source::Flows, loss),
        }
    }

    /// Advances the input clock to the time before which the socket can deliver no more frames.
    fn advance_clock(&mut self, poll_time: ClockReading, block: BlockRead) {
        // A busy socket is never found empty, and `--filter` may remove all its frames before the clock observes them.
        // The time of the last unfiltered frame keeps the clock moving in that case.
        let read_up_to = if block.has_read { block.last_frame_time.min(poll_time.now) } else { poll_time.now };
        let complete_up_to = read_up_to.saturating_sub(MAX_DELIVERY_DELAY_NS);

        // Just after a step of the wall clock, the kernel may still hold frames with times from before the step.
        let is_step_settled = complete_up_to >= poll_time.last_step_time;
        let is_block_from_before_step = block.last_frame_time > poll_time.now.saturating_add(MAX_DELIVERY_DELAY_NS);
        if is_step_settled && !is_block_from_before_step {
            self.clock.now = self.clock.now.max(complete_up_to);
        }
    }

    /// Resets the input's times after the wall clock has been set back to `now`.
    pub fn start_over(&mut self, now: i64) {
        self.clock = InputClock::INITIAL;
        self.last_poll_time = now;
    }

    /// Returns true the first time that the socket's interface is found to have been deleted.
    pub fn is_newly_orphaned(&mut self) -> bool {
        let is_newly_orphaned =
            !self.has_reported_orphaned && self.socket.as_ref().is_some_and(|socket| socket.is_interface_gone());
        self.has_reported_orphaned |= is_newly_orphaned;
        is_newly_orphaned
    }

    /// Stops new frames from entering the socket. The frames that the socket already holds can still be read.
    pub fn stop_receiving(&mut self) {
        if let Some(socket) = &mut self.socket {
            socket.stop_receiving();
        }
    }

    /// Reads the current socket to its end, and then switches to `socket`.
    pub fn replace_socket(
        &mut self,
        socket: Box<dyn CaptureSocket>,
        pipeline: &mut WorkerPipeline,
        load_monitor: &mut LoadMonitor,
        counters: &mut WorkerCounters,
    ) {
        self.stop_receiving();
        while self.poll(pipeline, load_monitor, counters) {}
        self.socket = Some(socket);
        self.has_reported_orphaned = false;
        // Frames have been waiting in the new socket while the input clock advanced without them, so some may be late.
        let times = Interval { from: self.last_poll_time - MAX_DELIVERY_DELAY_NS, to: self.last_poll_time + 1 };
        pipeline.record_loss(times);
    }
}

/// Logs each kind of problem of each exporter once. A service would otherwise report them only when it stops.
fn warn_about_new_anomalies(exports: &FlowExports, warning_count: &mut usize) {
    for (exporter, anomaly) in &exports.new_anomalies {
        if let Some(explanation) = anomaly.explanation().filter(|_| *warning_count < MAX_EXPORTER_WARNINGS) {
            *warning_count += 1;
            warn!("the exporter {exporter} has {}s {explanation}", anomaly.unit());
        }
    }
}
