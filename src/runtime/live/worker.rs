//! The loop of a `worker-N` thread, which reads its sockets, runs the low level, and sends the results to the shards.
//!
//! While it captures, a worker never waits for another thread to catch up. Data that cannot be passed on is dropped,
//! and the loss is recorded so that the affected rows are marked.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use super::input::{MAX_DELIVERY_DELAY, WorkerInput};
use super::load_monitor::LoadMonitor;
use super::pipeline::WorkerPipeline;
use super::shared::{LiveShared, ReplacementSocket, WorkerCommand};
use crate::capture::{CaptureSocket, wait_readable};
use crate::exec::{Activity, Destination, ExecContext, PacketNeeds, Watermark};
use crate::metrics::{Ticker, WorkerCounters, WorkerLoad, stats_stream};
use crate::packet::Source;
use crate::runtime::rings::Rings;
use crate::runtime::shedding::BufferFills;
use crate::sql::physical::Plan;
use crate::types::time::{CLOCK_STEPPED_BACK, END, Interval, MAX_PACKET_TIME, START};

/// An idle worker wakes this often to advance its watermark.
const HEARTBEAT_PERIOD: Duration = Duration::from_millis(100);
/// The worker of an ad hoc query wakes this often, because the packet tap cannot wake it when frames arrive.
const TAP_POLL_PERIOD: Duration = Duration::from_millis(5);
/// After the clock is set back, a worker checks this often for the supervisor's command.
const COMMAND_POLL_PERIOD: Duration = Duration::from_millis(1);
/// At the end of an epoch, a worker checks this often for room in a full ring.
const FINAL_FLUSH_POLL_PERIOD: Duration = Duration::from_micros(200);
/// A stopping worker reads for at most this long from a socket that never becomes empty.
const MAX_DRAIN_TIME: Duration = Duration::from_secs(1);

/// The part of a worker that lasts for the whole run. The part that lasts for one epoch is [`WorkerPipeline`].
pub struct LiveWorker {
    index: usize,
    /// The interfaces in their configured order, followed by the extra sockets, such as the `--flows` sockets.
    inputs: Vec<WorkerInput>,
    load_monitor: LoadMonitor,
    counters: WorkerCounters,
    metrics_ticker: Ticker,
}

impl LiveWorker {
    pub fn new(index: usize, inputs: Vec<WorkerInput>, shared: &LiveShared) -> LiveWorker {
        LiveWorker {
            index,
            inputs,
            load_monitor: LoadMonitor::new(shared),
            counters: WorkerCounters::default(),
            metrics_ticker: Ticker::new(),
        }
    }

    /// Captures until the supervisor gives another command, and then performs the worker's part of the barrier.
    pub fn run_epoch(&mut self, shared: &LiveShared, plan: &Plan, context: &ExecContext, rings: &Rings) {
        let handle = &shared.run.handle;
        let mut pipeline = self.begin_epoch(shared, plan, context, rings);
        let max_sleep = if handle.is_ad_hoc { TAP_POLL_PERIOD } else { HEARTBEAT_PERIOD };
        while shared.command.load() == WorkerCommand::Capture && !handle.has_failed() {
            if shared.wall_clock.read().is_set_back {
                // Frames with the new times would all be late, so they stay in the kernel until the old windows close.
                handle.wake_supervisor();
                thread::sleep(COMMAND_POLL_PERIOD);
                continue;
            }
            self.accept_replacement_sockets(&mut pipeline);
            self.push_stats_rows(&mut pipeline);
            self.run_round(&mut pipeline, max_sleep);
        }

        let command = shared.command.load();
        if matches!(command, WorkerCommand::Drain | WorkerCommand::Stop) {
            self.accept_replacement_sockets(&mut pipeline);
            self.drain_sockets(&mut pipeline);
        }
        self.set_last_watermark(&mut pipeline, command);
        while !handle.has_failed() && !pipeline.send_remaining() {
            thread::sleep(FINAL_FLUSH_POLL_PERIOD);
        }
        self.publish_epoch_metrics(&mut pipeline);
        for input in &mut self.inputs {
            input.export_reader.save_templates(&shared.run.templates, shared.wall_clock.now());
        }
    }

    /// Configures the inputs for `plan`, and creates the pipeline for a new epoch.
    pub fn begin_epoch<'a>(
        &mut self,
        shared: &'a LiveShared<'a>,
        plan: &'a Plan,
        context: &ExecContext,
        rings: &'a Rings,
    ) -> WorkerPipeline<'a> {
        let is_live = true;
        for input in &mut self.inputs {
            input.export_reader.set_plan(plan, shared.settings, is_live);
        }
        WorkerPipeline::new(shared, plan, context, rings, self.index, &self.counters)
    }

    /// Reads one block from each socket, and sends on what is ready. If there was no work, sleeps until a frame arrives
    /// or `max_sleep` has passed. Returns whether any socket had a block.
    pub fn run_round(&mut self, pipeline: &mut WorkerPipeline, max_sleep: Duration) -> bool {
        let shared = pipeline.shared;
        let round_started = Instant::now();
        let has_read = self.poll_inputs(pipeline);
        shared.frames_seen[self.index].store(self.counters.seen, SeqCst);

        let watermark = self.compute_watermark(pipeline);
        pipeline.low_level.advance(watermark, || shared.run.handle.elapsed_ns());
        let send_started = Instant::now();
        let allowed_sleep = pipeline.send_ready(&mut self.counters);
        self.load_monitor.effort.query_ns += send_started.elapsed().as_nanos() as u64;

        self.load_monitor.update_if_due(shared, || BufferFills {
            capture: capture_fill(&self.inputs),
            outbox: pipeline.outbox.fill(),
        });
        self.counters.load.busy_ns += round_started.elapsed().as_nanos() as u64;
        if self.metrics_ticker.is_due(&shared.run.metrics) {
            self.publish_interim_metrics(pipeline);
        }

        pipeline.outbox.output.profiler.switch_to(Activity::Waiting);
        if !has_read && let Some(allowed_sleep) = allowed_sleep {
            let descriptors = sockets(&self.inputs).flat_map(|socket| socket.descriptors());
            wait_readable(descriptors, allowed_sleep.min(max_sleep));
        }
        has_read
    }

    /// Gives the low level its last watermark of this epoch. The watermark decides which windows `command` closes.
    pub fn set_last_watermark(&mut self, pipeline: &mut WorkerPipeline, command: WorkerCommand) {
        let shared = pipeline.shared;
        let last = match command {
            WorkerCommand::Stop => {
                for input in &mut self.inputs {
                    input.tcp_streams.finish(&mut self.counters.anomalies);
                }
                Watermark::FINAL
            }
            WorkerCommand::StartOver => {
                // The open windows will never receive the rest of their packets.
                let input_clock = self.compute_watermark(pipeline).ordinal;
                pipeline.record_loss(Interval { from: input_clock, to: MAX_PACKET_TIME });
                for input in &mut self.inputs {
                    input.start_over(shared.wall_clock.now());
                }
                // This watermark closes every window except the window that spans the whole input.
                Watermark { time: CLOCK_STEPPED_BACK, ..Watermark::FINAL }
            }
            // The command is still `Capture` only if the run has failed.
            WorkerCommand::Pause | WorkerCommand::Drain | WorkerCommand::Capture => {
                Watermark { is_last: true, ..self.compute_watermark(pipeline) }
            }
        };
        let last = Watermark { observed: shared.observed.load(), ..last };
        pipeline.low_level.advance(last, || shared.run.handle.elapsed_ns());
    }

    /// Adds the counts of the epoch's low level to the worker's counters, and publishes them. Call this exactly once,
    /// at the end of the epoch.
    pub fn publish_epoch_metrics(&mut self, pipeline: &mut WorkerPipeline) {
        let is_last = true;
        pipeline.publish_metrics(&self.counters, is_last);
        self.counters = self.counters.including_low_level(pipeline.plan, &pipeline.low_level);
        pipeline.shared.run.metrics.publish_worker(self.index, self.counters.clone(), is_last);
    }

    /// Returns the time up to which the worker has read every packet of every input.
    pub fn min_input_clock(&self) -> i64 {
        self.inputs.iter().map(|input| input.clock.now).min().unwrap_or(START)
    }

    /// Returns whether this is worker 0, which also handles outages, deleted interfaces and the `STATS` stream.
    fn is_primary(&self) -> bool {
        self.index == 0
    }

    /// Polls every input once. Returns whether any input had a block.
    fn poll_inputs(&mut self, pipeline: &mut WorkerPipeline) -> bool {
        let is_primary = self.is_primary();
        let mut has_read = false;
        for (index, input) in self.inputs.iter_mut().enumerate() {
            if input.poll(pipeline, &mut self.load_monitor, &mut self.counters) {
                has_read = true;
            } else if is_primary && input.is_newly_orphaned() {
                // A socket is orphaned when its interface has been deleted. The interfaces are the first inputs, so
                // `index` is also the index of the interface.
                pipeline.shared.is_interface_gone[index].store(true, SeqCst);
            }
        }
        has_read
    }

    /// Returns the worker's watermark, which is the minimum over its inputs.
    ///
    /// The primary worker also records the outages that the supervisor has found, and limits its watermark to the link
    /// watermark, which is the time of the supervisor's last check of the links. No window can then close before the
    /// outages in that window have been recorded.
    fn compute_watermark(&self, pipeline: &mut WorkerPipeline) -> Watermark {
        let shared = pipeline.shared;
        let mut link_watermark = END;
        if self.is_primary() {
            // The supervisor queues outages and then advances the link watermark, so the watermark must be read first.
            link_watermark = shared.link_watermark.load(SeqCst);
            while let Some(outage) = shared.outages.pop() {
                pipeline.low_level.record_loss(outage);
                // The number of missed frames is unknown, but one drop is enough to mark an ad hoc query's rows.
                shared.run.packet_tap.record_dropped(self.index, 1);
            }
        }
        Watermark::minimum(self.inputs.iter().map(|input| {
            let arrival_watermark = input.clock.arrival_watermark(shared.settings.lateness_ns);
            // The shards subtract their own flow lag, from the watermark of flow records only.
            let is_delayed_here = shared.settings.live_flow_lag_ns(pipeline.plan) == 0;
            let time = if is_delayed_here {
                input.export_reader.flow_lag().delay(arrival_watermark)
            } else {
                arrival_watermark
            };
            Watermark {
                time: time.min(link_watermark),
                // In a live run, a packet's ordinal is its time.
                ordinal: input.clock.now,
                is_last: false,
                observed: shared.observed.load(),
            }
        }))
    }

    /// Pushes the supervisor's latest metrics into the low level, as rows of the `STATS` stream.
    fn push_stats_rows(&mut self, pipeline: &mut WorkerPipeline) {
        let WorkerPipeline { shared, plan, .. } = *pipeline;
        if self.is_primary()
            && let Some(rows) = shared.stats_rows.pop()
            && plan.reads_source(Source::Stats)
        {
            let columns = PacketNeeds::for_source(plan, Source::Stats).columns;
            let time = shared.wall_clock.now().max(self.min_input_clock());
            let arrival_watermark = self.compute_watermark(pipeline).time;
            let sensor = shared.settings.sensor.as_deref();
            let batch = stats_stream::to_batch(&rows, &columns, sensor, time, arrival_watermark);
            // These rows are never shed.
            let shed_factor = 1;
            pipeline.low_level.push(Source::Stats, &batch, shed_factor, &mut pipeline.outbox.output);
        }
    }

    /// Publishes the worker's counters and its load, unless that would mean waiting for a reader's lock.
    fn publish_interim_metrics(&mut self, pipeline: &mut WorkerPipeline) {
        self.counters.load = WorkerLoad {
            busy_ns: self.counters.load.busy_ns,
            shed_factor: self.load_monitor.shed_factor(),
            shard_fill: pipeline.rings.fill(Destination::Shard(self.index)),
            capture_fill: capture_fill(&self.inputs),
        };
        let is_last = false;
        pipeline.shared.run.metrics.publish_worker(
            self.index,
            self.counters.including_low_level(pipeline.plan, &pipeline.low_level),
            is_last,
        );
        pipeline.publish_metrics(&self.counters, is_last);
    }

    /// Switches to the sockets that the supervisor has opened for recreated interfaces.
    fn accept_replacement_sockets(&mut self, pipeline: &mut WorkerPipeline) {
        let queue = &pipeline.shared.replacement_sockets[self.index];
        while let Some(ReplacementSocket { interface, socket }) = queue.pop() {
            self.inputs[interface].replace_socket(socket, pipeline, &mut self.load_monitor, &mut self.counters);
        }
    }

    /// Reads the frames that the kernel had captured when the command to stop arrived.
    fn drain_sockets(&mut self, pipeline: &mut WorkerPipeline) {
        for input in &mut self.inputs {
            input.stop_receiving();
        }
        let drain_started = Instant::now();
        loop {
            // A socket that appears empty may still have a partly filled block, which the kernel delivers later.
            let elapsed = drain_started.elapsed();
            let has_read = self.run_round(pipeline, MAX_DELIVERY_DELAY.saturating_sub(elapsed));
            let time_limit = if has_read { MAX_DRAIN_TIME } else { MAX_DELIVERY_DELAY };
            if elapsed > time_limit {
                return;
            }
        }
    }
}

fn sockets(inputs: &[WorkerInput]) -> impl Iterator<Item = &dyn CaptureSocket> {
    inputs.iter().filter_map(|input| input.socket.as_deref())
}

/// Returns the fill of the fullest capture ring, from 0 to 1.
fn capture_fill(inputs: &[WorkerInput]) -> f64 {
    sockets(inputs).map(|socket| socket.fill_ratio()).fold(0.0, f64::max)
}
