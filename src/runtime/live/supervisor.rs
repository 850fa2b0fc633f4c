//! The supervisor of a live run, which watches the links, the clock and the signals, and decides when an epoch ends.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use tracing::info;

use super::interfaces::Interfaces;
use super::rebalancer::Rebalancer;
use super::shared::{LiveShared, WorkerCommand};
use crate::capture::{BLOCK_TIMEOUT, KernelFilter, Steering};
use crate::exec::Destination;
use crate::metrics::{StatsRow, StatsSampler};
use crate::packet::Source;
use crate::runtime::rings::Rings;
use crate::runtime::service::{HeapTrimmer, SystemdNotifier};
use crate::runtime::settings::{Partitioning, Settings};
use crate::sql::physical::Plan;
use crate::types::time::SECOND;

/// The maximum time between two checks of the links. A window cannot close before the check that follows its end, so a
/// run with a short `--lateness` checks more often.
const MAX_LINK_CHECK_PERIOD_NS: i64 = SECOND / 2;

/// With automatic partitioning, no frames are moved away from a worker whose frame rate is below this.
const MIN_FRAMES_PER_SECOND_TO_REBALANCE: f64 = 50_000.0;

/// A reload waits at most this long for a stage's backlog, because the reload may be meant to remove that stage.
const MAX_RELOAD_DELAY: Duration = Duration::from_secs(9);

/// The reason why an epoch ends.
pub enum StopReason {
    /// The queries were reloaded, and this is the new plan.
    Reload(Box<Plan>),
    Checkpoint,
    ClockSetBack,
    /// The run was stopped, reached its `--duration`, or failed.
    End,
}

impl StopReason {
    /// Returns the command that makes the workers end the epoch for this reason.
    pub fn command(&self) -> WorkerCommand {
        match self {
            StopReason::Reload(_) | StopReason::Checkpoint => WorkerCommand::Pause,
            StopReason::ClockSetBack => WorkerCommand::StartOver,
            StopReason::End => WorkerCommand::Stop,
        }
    }
}

/// The state of the supervising thread, which lasts for the whole run.
pub struct Supervisor<'a> {
    shared: &'a LiveShared<'a>,
    interfaces: Interfaces,
    /// The end of `--duration`, as a time since the run started.
    deadline: Option<Duration>,
    /// The time of the last check of the links, on the wall clock and on the monotonic clock.
    last_check_time: i64,
    last_check_instant: Instant,
    rebalancer: Rebalancer,
    heap_trimmer: HeapTrimmer,
    /// Remembers the previous value of each metric, from which the `STATS` stream computes the increases.
    stats_sampler: StatsSampler,
    /// The wall-clock second in which [`Supervisor::run_each_second`] last ran.
    last_second: i64,
    systemd: SystemdNotifier,
    /// Whether the kernel filter has been removed for an ad hoc query.
    is_capture_unfiltered: bool,
    /// Some stage has had a backlog at every tick since this time.
    lagging_since: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    /// Creates the supervisor, and notifies systemd that the service is ready.
    pub fn new(shared: &'a LiveShared<'a>, interfaces: Interfaces) -> Supervisor<'a> {
        let settings = shared.settings;
        let handle = &shared.run.handle;
        let mut supervisor = Supervisor {
            shared,
            interfaces,
            deadline: settings.duration_ns.map(|ns| handle.elapsed() + Duration::from_nanos(ns as u64)),
            last_check_time: shared.wall_clock.now(),
            last_check_instant: Instant::now(),
            rebalancer: Rebalancer::new(settings.workers()),
            heap_trimmer: HeapTrimmer::for_live_run(),
            stats_sampler: StatsSampler::default(),
            last_second: shared.wall_clock.now() / SECOND,
            systemd: SystemdNotifier::new(!handle.is_ad_hoc),
            is_capture_unfiltered: false,
            lagging_since: None,
        };
        if handle.is_ad_hoc {
            // The query reads its parent's metrics, and its first increases must not include the parent's whole past.
            supervisor.sample_metrics();
        }
        supervisor.publish_interface_stats();
        supervisor.systemd.notify_ready("capturing");
        supervisor
    }

    /// Supervises the capture, one tick at a time, until the epoch must end. The caller then commands the workers.
    ///
    /// `checkpoint_due` is the time of the next checkpoint. `reload` returns the new plan, or `None` if it has an
    /// error.
    pub fn supervise(
        &mut self,
        plan: &Plan,
        rings: &Rings,
        checkpoint_due: i64,
        reload: impl Fn() -> Option<Plan>,
    ) -> StopReason {
        let shared = self.shared;
        let run = shared.run;
        let check_period = Duration::from_nanos((shared.settings.lateness_ns / 4).min(MAX_LINK_CHECK_PERIOD_NS) as u64);
        loop {
            let is_ending = self.is_run_ending();
            // The time is read before the steps, so that every step up to `now` is among the reported steps.
            let now = shared.wall_clock.now();
            if let Some(step_back) = shared.report_clock_steps() {
                shared.end_input(step_back.from);
                return StopReason::ClockSetBack;
            }

            if is_ending || self.last_check_instant.elapsed() >= check_period {
                self.check_links(plan, now, is_ending);
            }
            if is_ending {
                shared.end_input(now);
                self.systemd.notify_stopping();
                return StopReason::End;
            }

            // A barrier joins the checkpoint thread, so pausing during a write would make capture wait for the disk.
            if !shared.is_writing_checkpoint.load(SeqCst) {
                let has_lagging_stage = self.has_lagging_stage();
                let has_waited_enough = self.lagging_since.is_some_and(|since| since.elapsed() > MAX_RELOAD_DELAY);
                if (!has_lagging_stage || has_waited_enough)
                    && run.handle.take_reload_request()
                    && let Some(next_plan) = self.begin_reload(plan, &reload)
                {
                    return StopReason::Reload(Box::new(next_plan));
                }
                if now >= checkpoint_due && !has_lagging_stage {
                    return StopReason::Checkpoint;
                }
            }

            if now / SECOND != self.last_second {
                self.last_second = now / SECOND;
                self.run_each_second(plan, rings);
            }
            self.update_filter_for_ad_hoc_queries(plan);
            run.overload.end_quiet_episodes(now);
            // The output thread also has periodic work: overload notices, operators' requests and its metrics.
            rings.wake(Destination::Output);
            self.heap_trimmer.trim_if_shrunk(&shared.settings.memory_pool);
            self.systemd.ping_watchdog(&run.metrics);
            run.wait_for_tick();
        }
    }

    /// Returns whether a stage has a backlog. Capture would be paused while a barrier waits for that stage.
    fn has_lagging_stage(&mut self) -> bool {
        let has_lagging_stage = self.shared.shard_loads.iter().any(|load| load.has_lagging_stage.load(SeqCst));
        self.lagging_since = has_lagging_stage.then(|| self.lagging_since.unwrap_or_else(Instant::now));
        has_lagging_stage
    }

    fn is_run_ending(&self) -> bool {
        let handle = &self.shared.run.handle;
        handle.is_stop_requested()
            || handle.has_failed()
            || self.deadline.is_some_and(|deadline| handle.elapsed() >= deadline)
    }

    /// Queues the outages since the last check, and then advances the link watermark to `now`.
    fn check_links(&mut self, plan: &Plan, now: i64, is_ending: bool) {
        self.interfaces.check_links(self.shared, self.last_check_time);
        self.shared.link_watermark.store(now, SeqCst);
        if !is_ending {
            self.rebalance(plan);
        }
        self.last_check_time = now;
        self.last_check_instant = Instant::now();
        self.publish_interface_stats();
    }

    fn run_each_second(&mut self, plan: &Plan, rings: &Rings) {
        // A parked shard reports nothing to the metrics registry, and would be taken for a stuck thread.
        rings.wake_shards();
        if plan.reads_source(Source::Stats) && self.shared.stats_rows.is_empty() {
            let rows = self.sample_metrics();
            let _ = self.shared.stats_rows.push(rows);
        }
    }

    /// Returns the rows for the `STATS` stream. The increases of the next call are measured from this call.
    fn sample_metrics(&mut self) -> Vec<StatsRow> {
        self.stats_sampler.sample(&self.shared.run.capture_metrics().stats())
    }

    fn publish_interface_stats(&self) {
        let interfaces = self.interfaces.stats();
        let partitioning = self.partitioning_name();
        self.shared.run.metrics.update(|stats| {
            stats.interfaces = interfaces;
            stats.partitioning = partitioning;
        });
    }

    /// Performs the steps of a reload that come before the barrier. Returns the new plan, unless it was refused.
    fn begin_reload(&mut self, plan: &Plan, reload: impl Fn() -> Option<Plan>) -> Option<Plan> {
        self.systemd.notify_reloading();
        let Some(next_plan) = reload() else {
            self.shared.run.metrics.update(|stats| stats.refused_reloads += 1);
            self.systemd.notify_ready("capturing with the old queries, as the new ones were refused");
            return None;
        };
        if !plan.reads_source(Source::Stats) {
            // The sampler's previous values are stale, and the new plan may read `STATS`.
            self.sample_metrics();
        }
        // The new plan must not receive frames that were filtered or truncated for the old plan. The filter is
        // therefore removed, for long enough that the old plan reads all such frames.
        if *self.interfaces.kernel_filter() != self.shared.settings.kernel_filter(&next_plan)
            && self.interfaces.set_kernel_filter(KernelFilter::default())
        {
            thread::sleep(3 * BLOCK_TIMEOUT);
        }
        Some(next_plan)
    }

    /// Configures the kernel for the new plan after the barrier, and reports that the reload has succeeded.
    pub fn finish_reload(&mut self, plan: &Plan) {
        self.install_kernel_filter(plan);
        let reassignments = self.interfaces.steering().reassignments.clone();
        self.interfaces.set_steering(Steering { reassignments, ..Settings::steering(plan) });
        let mut version = 0;
        self.shared.run.metrics.update(|stats| {
            stats.plan_version += 1;
            version = stats.plan_version;
        });
        info!("reloaded the queries, as version {version}");
        self.systemd.notify_ready("capturing");
    }

    /// Removes the kernel filter while an ad hoc query needs complete frames, and restores the filter afterwards.
    fn update_filter_for_ad_hoc_queries(&mut self, plan: &Plan) {
        let needs_unfiltered_capture = self.shared.run.packet_tap.needs_unfiltered_capture();
        if needs_unfiltered_capture != self.is_capture_unfiltered {
            self.is_capture_unfiltered = needs_unfiltered_capture;
            self.install_kernel_filter(plan);
        }
    }

    fn install_kernel_filter(&mut self, plan: &Plan) {
        let filter =
            if self.is_capture_unfiltered { KernelFilter::default() } else { self.shared.settings.kernel_filter(plan) };
        self.interfaces.set_kernel_filter(filter);
    }

    /// Adjusts the kernel's steering to even out the loads that the workers have had since the last check.
    fn rebalance(&mut self, plan: &Plan) {
        let min_frames = match self.shared.settings.live_partitioning() {
            // Reassembly needs all the packets of a flow in one worker. No load reaches this threshold, so any
            // reassignments from an earlier plan are removed.
            _ if plan.needs_reassembly() => f64::INFINITY,
            Partitioning::Auto => MIN_FRAMES_PER_SECOND_TO_REBALANCE * self.last_check_instant.elapsed().as_secs_f64(),
            Partitioning::PartialKey => 0.0,
            Partitioning::Key | Partitioning::RoundRobin => return,
        };
        let frame_totals = self.shared.frames_seen.iter().map(|total| total.load(SeqCst)).collect();
        let reassignments = self.rebalancer.update(frame_totals, min_frames).to_vec();
        self.interfaces.set_steering(Steering { reassignments, ..*self.interfaces.steering() });
    }

    /// Returns the name that `--stats` reports for the partitioning that is in effect.
    fn partitioning_name(&self) -> &'static str {
        if !self.interfaces.are_steered() {
            // The capture backend chooses the worker itself.
            return "source";
        }
        match self.shared.settings.live_partitioning() {
            Partitioning::Auto if self.interfaces.steering().reassignments.is_empty() => Partitioning::Key.name(),
            Partitioning::Auto => Partitioning::PartialKey.name(),
            configured => configured.name(),
        }
    }
}
