//! The state that the workers, the shards and the supervisor share for the whole of a live run.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex, Once};

use crossbeam_queue::{ArrayQueue, SegQueue};
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use tracing::warn;

use super::wall_clock::{ClockStep, WallClock};
use crate::alert::RecorderFeed;
use crate::capture::{CaptureSocket, Deduplicator};
use crate::metrics::StatsRow;
use crate::packet::Frame;
use crate::runtime::input_clock::InputClock;
use crate::runtime::output::LiveOutput;
use crate::runtime::settings::{Partitioning, Settings};
use crate::runtime::shedding::{BudgetShedder, ShedSpan};
use crate::runtime::state::{OverloadCause, RunContext};
use crate::threads::Unpoisoned;
use crate::types::Loss;
use crate::types::time::{END, Interval, SECOND, START};

/// The supervisor's command to the workers. Every command except `Capture` ends the epoch: the workers send all their
/// partial aggregates to the shards, and exit.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum WorkerCommand {
    /// Keep reading the sockets.
    Capture,
    /// Leave the sockets and the windows open, for a reload or a checkpoint.
    Pause,
    /// Read all that the kernel holds, but leave the windows open for the final checkpoint.
    Drain,
    /// Leave the sockets open but close the windows, because the clock has been set back to before them.
    StartOver,
    /// Read all that the kernel holds, and close every window.
    Stop,
}

/// A new socket for an interface that was deleted and created again.
pub struct ReplacementSocket {
    /// The index of the interface among the worker's inputs.
    pub interface: usize,
    pub socket: Box<dyn CaptureSocket>,
}

/// What a shard reports to the workers' shed controllers and to the supervisor.
#[derive(Default)]
pub struct ShardLoad {
    /// The total time for which the shard has worked.
    pub busy_ns: AtomicU64,
    /// Whether messages have been waiting too long in the shard's ring.
    pub is_ring_delayed: AtomicBool,
    /// Whether a stage is working through a backlog, and so would hold up a barrier.
    pub has_lagging_stage: AtomicBool,
}

/// The state that the threads of a live run share, whatever the plan.
pub struct LiveShared<'a> {
    pub settings: &'a Settings,
    pub run: &'a RunContext,
    pub wall_clock: WallClock,

    // The supervisor writes these fields, and the workers read them.
    pub command: AtomicCell<WorkerCommand>,
    /// The queue of new sockets for each worker.
    pub replacement_sockets: Vec<SegQueue<ReplacementSocket>>,
    /// The intervals in which frames were lost before they reached a socket. Worker 0 reports them as losses.
    pub outages: SegQueue<Loss>,
    /// Every outage before this time has been added to `outages`. A window that ends later may not close yet.
    pub link_watermark: AtomicI64,
    /// The times that the capture covers. The interval starts with the capture, or with the last step back of the
    /// clock, and its end is [`END`] until the input ends. Flow records can move its start back.
    pub observed: AtomicCell<Interval>,
    /// The next rows of the `STATS` stream, for worker 0.
    pub stats_rows: ArrayQueue<Vec<StatsRow>>,

    // The other threads write these fields, to report to the supervisor or to each other.
    /// The total number of frames that each worker has seen, for the rebalancer.
    pub frames_seen: Vec<CachePadded<AtomicU64>>,
    pub shard_loads: Vec<CachePadded<ShardLoad>>,
    /// For each interface, whether the device has been deleted, so that its sockets can never receive again.
    pub is_interface_gone: Vec<AtomicBool>,
    /// True from the start of the `checkpoint` thread until it has written the file.
    pub is_writing_checkpoint: AtomicBool,

    // The workers share these fields among themselves.
    /// All workers share one budget, so that a single heavy source can use all of it. A worker takes the lock once for
    /// each block of frames.
    budget_shedder: Option<Mutex<BudgetShedder>>,
    /// One deduplicator for each worker, if steering sends all copies of a packet to the same worker. Otherwise, as
    /// when copies may come through different tunnels, all workers share one. The list is empty without `--dedup`.
    deduplicators: Vec<Mutex<Deduplicator>>,
    /// The number of packets that `--count` still allows.
    packets_remaining: Option<AtomicU64>,
    /// Ensures that the warning about packets merged by a NIC offload is logged only once.
    pub offload_warning: Once,
    /// Receives copies of the frames, for alert pcaps.
    pub recorder_feed: Option<Arc<RecorderFeed>>,
}

impl<'a> LiveShared<'a> {
    /// Creates the shared state. `is_steered` means that our steering program chooses the worker on every interface.
    pub fn new(
        settings: &'a Settings,
        run: &'a RunContext,
        interface_count: usize,
        is_steered: bool,
        recorder_feed: Option<Arc<RecorderFeed>>,
    ) -> LiveShared<'a> {
        let workers = settings.workers();
        let copies_reach_same_worker =
            is_steered && settings.live_partitioning() == Partitioning::Key && !settings.preprocessor.decapsulates;
        let deduplicator_count = if copies_reach_same_worker { workers } else { 1 };
        let wall_clock = WallClock::new();
        let started = wall_clock.now();
        LiveShared {
            settings,
            run,
            wall_clock,
            command: AtomicCell::new(WorkerCommand::Capture),
            replacement_sockets: (0..workers).map(|_| SegQueue::new()).collect(),
            outages: SegQueue::new(),
            link_watermark: AtomicI64::new(START),
            observed: AtomicCell::new(Interval { from: started, to: END }),
            stats_rows: ArrayQueue::new(1),
            frames_seen: (0..workers).map(|_| CachePadded::default()).collect(),
            shard_loads: (0..workers).map(|_| CachePadded::default()).collect(),
            is_interface_gone: (0..interface_count).map(|_| AtomicBool::new(false)).collect(),
            is_writing_checkpoint: AtomicBool::new(false),
            budget_shedder: settings.budget.map(|budget| Mutex::new(BudgetShedder::new(budget))),
            deduplicators: (0..deduplicator_count)
                .filter_map(|_| settings.new_deduplicator())
                .map(Mutex::new)
                .collect(),
            packets_remaining: settings.max_packets.map(AtomicU64::new),
            offload_warning: Once::new(),
            recorder_feed,
        }
    }

    /// Returns the settings of the run's merger.
    pub fn output_settings(&self, takes_checkpoints: bool) -> LiveOutput<'_> {
        LiveOutput {
            clock: Box::new(|| self.wall_clock.monotonic_ns()),
            lateness_ns: self.settings.lateness_ns,
            takes_checkpoints,
        }
    }

    /// Returns the deduplicator that `worker` must use, if deduplication is on.
    pub fn deduplicator(&self, worker: usize) -> Option<&Mutex<Deduplicator>> {
        self.deduplicators.get(worker).or(self.deduplicators.first())
    }

    /// Logs and counts the clock's steps since the last call, and returns the first backward step.
    ///
    /// The times that a forward step skips become an outage.
    pub fn report_clock_steps(&self) -> Option<ClockStep> {
        let steps = self.wall_clock.take_steps();
        for step in &steps {
            let seconds = (step.to - step.from).abs() as f64 / SECOND as f64;
            let direction = if step.is_backward() { "back" } else { "forward" };
            warn!("the clock was stepped {direction} by {seconds:.1} s, so the windows around the step are incomplete");
            self.run.metrics.update(|stats| stats.clock_steps += 1);
            if step.from < step.to {
                self.outages.push(Loss::unrecoverable(Interval { from: step.from, to: step.to + 1 }));
            }
        }
        steps.into_iter().find(ClockStep::is_backward)
    }

    /// Discards every time that was recorded before the clock was set back. Call this between epochs, after the
    /// [`WorkerCommand::StartOver`] barrier.
    pub fn start_over(&self) {
        if let Some((shedder, budget)) = self.budget_shedder.as_ref().zip(self.settings.budget) {
            *shedder.lock().unpoisoned() = BudgetShedder::new(budget);
        }
        self.run.overload.end_quiet_episodes(END);
        self.link_watermark.store(START, SeqCst);
        self.wall_clock.acknowledge_step_back();
        self.observed.store(Interval { from: self.wall_clock.window_time(), to: END });
        self.run.handle.set_end_of_input(END);
        self.outages.push(Loss::unrecoverable(Interval { from: START, to: self.wall_clock.now() + 1 }));
    }

    /// Moves the start of the observed times back to `flow_start`, because the first flows that a run receives began
    /// before the run did.
    ///
    /// This does nothing if the run also has an interface. The flows are then taken to be the smaller part of the
    /// traffic.
    pub fn extend_observed_back_to(&self, flow_start: i64) {
        let has_interfaces = !self.is_interface_gone.is_empty();
        if !has_interfaces {
            let _ = self.observed.fetch_update(|observed| {
                (flow_start < observed.from).then_some(Interval { from: flow_start, ..observed })
            });
        }
    }

    /// Records that the input ends at `time`.
    pub fn end_input(&self, time: i64) {
        self.run.handle.set_end_of_input(time);
        self.observed.store(Interval { to: time, ..self.observed.load() });
    }

    /// Replaces `spans` with the shed factors of `frames`. Each frame's factor is the higher of the budget's factor and
    /// `worker_shed_factor`. `clock` is the input clock before the first frame.
    pub fn assign_shed_factors(
        &self,
        frames: &[Frame],
        clock: InputClock,
        worker_shed_factor: u64,
        spans: &mut Vec<ShedSpan>,
    ) {
        spans.clear();
        match &self.budget_shedder {
            Some(shedder) => shedder.lock().unpoisoned().assign_shed_factors(frames, clock, spans),
            None => spans.push(ShedSpan { end: frames.len(), shed_factor: 1 }),
        }
        // The supervisor ends episodes by the wall clock. The frames may have waited in the kernel, so a report with
        // their times could look old enough to end the episode at once.
        if spans.iter().any(|span| span.shed_factor > 1) {
            self.run.overload.record(OverloadCause::Budget, Interval::at_window_end(self.wall_clock.now()));
        }
        for span in spans {
            span.shed_factor = span.shed_factor.max(worker_shed_factor);
        }
    }

    /// Returns whether the workers have read all the packets that `--count` allows.
    pub fn is_count_reached(&self) -> bool {
        self.packets_remaining.as_ref().is_some_and(|remaining| remaining.load(SeqCst) == 0)
    }

    /// Charges `frames` against `--count`, and returns the frames that fit. Reaching the count stops the run.
    pub fn limit_to_count<'f>(&self, frames: &'f [Frame]) -> &'f [Frame] {
        let Some(remaining) = &self.packets_remaining else { return frames };
        let offered = frames.len() as u64;
        let (Ok(allowed) | Err(allowed)) =
            remaining.fetch_update(SeqCst, SeqCst, |allowed| Some(allowed.saturating_sub(offered)));
        if allowed <= offered {
            self.run.handle.request_stop();
        }
        &frames[..allowed.min(offered) as usize]
    }
}
