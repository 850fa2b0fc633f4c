//! Runs one aggregator process: finds the position in the log, connects to the peers, and starts the worker threads.
//!
//! Timely cannot recover from a failure. If a peer is lost or a worker is stuck, the process therefore exits, and
//! relies on its service manager to start it again.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;
use tracing::{error, info, warn};

use super::exchange::{AFTER_ALL_ENTRIES, BEFORE_ALL_ENTRIES};
use super::leader::{Leader, ReadRange};
use super::log_client::{LogClient, LogSummary};
use super::log_state::LogState;
use super::message::{LEADER, RestoreRequest, WorkerMessage};
use super::peers::PeerNetwork;
use super::settings::AggregatorSettings;
use super::snapshot::{ClusterSnapshot, RecoveryPoint};
use super::worker::AggregatorWorker;
use crate::exec::ExecContext;
use crate::runtime::{OutputMerger, RunContext, Settings, Sinks};
use crate::sql::physical::Plan;
use crate::types::time::{END, START, wall_clock};

const WATCHDOG_INTERVAL: Duration = Duration::from_millis(100);

/// Runs the first aggregator process, which is the only process that uses the log and the sinks.
pub fn run_leader(
    plan: &Plan,
    settings: &Settings,
    aggregator: &AggregatorSettings,
    sinks: &mut Sinks,
    run: &Arc<RunContext>,
) -> Result<(), String> {
    run.metrics.enable_periodic_publishing();
    // This empty update makes the cluster's metrics appear even while the log is unreachable.
    run.metrics.update_cluster(|_| {});

    let needs_commit = !aggregator.is_from_start;
    let summary = LogSummary::fetch(&aggregator.broker, needs_commit, run).map_err(|error| error.to_string())?;
    let Some(LogSummary { last_commit, last_sequence }) = summary else { return Ok(()) };
    if aggregator.is_from_start && last_sequence == 0 {
        return Err(format!("the log `{}` has no entries", aggregator.broker.stream_name));
    }
    if last_commit.as_ref().is_some_and(|last| last.commit.closed_until == END) {
        info!("the run that used this log has ended, and all its rows were emitted; --from-start emits them again");
        return stop_all_processes(plan, settings, aggregator, run);
    }

    let plan_digest = plan.digest(settings.seed);
    let (mut range, old_plan_snapshot) = choose_start(last_commit, plan, plan_digest, &aggregator.sensors);
    range.final_sequence = aggregator.is_from_start.then_some(last_sequence);
    let log_client = LogClient::start(aggregator.broker.clone(), range.start.sequence, run.clone())
        .map_err(|error| error.to_string())?;

    let leader = run_workers(plan, settings, aggregator, run, |worker, context, watchdog| {
        let takeover_time = if sinks.alerts.tracker.has_inherited_instances() { wall_clock() } else { START };
        let mut merger = OutputMerger::new(plan, context, sinks, run, takeover_time);
        prepare_to_resume(&range, old_plan_snapshot, &mut merger, worker);
        let mut leader = Leader::new(plan, plan_digest, aggregator, run, merger, log_client, range);
        watchdog.run_until_quit(worker, |worker| leader.step(worker));
        leader
    })?;
    leader.map_or(Ok(()), Leader::finish)
}

/// Runs an aggregator process other than the first.
pub fn run_follower(
    plan: &Plan,
    settings: &Settings,
    aggregator: &AggregatorSettings,
    run: &RunContext,
) -> Result<(), String> {
    run_workers(plan, settings, aggregator, run, |worker, _, watchdog| {
        watchdog.run_until_quit(worker, |worker| {
            // The leader stops all processes together, after a last commit.
            if run.handle.is_stop_requested() {
                worker.send(LEADER, AFTER_ALL_ENTRIES, WorkerMessage::StopRequested);
            }
            worker.tick();
        });
    })?;
    Ok(())
}

/// Connects to the other processes only to stop them, because the log has nothing left to process.
fn stop_all_processes(
    plan: &Plan,
    settings: &Settings,
    aggregator: &AggregatorSettings,
    run: &RunContext,
) -> Result<(), String> {
    run_workers(plan, settings, aggregator, run, |worker, _, watchdog| {
        worker.broadcast(AFTER_ALL_ENTRIES, &WorkerMessage::Quit);
        watchdog.run_until_quit(worker, AggregatorWorker::tick);
    })?;
    Ok(())
}

/// Chooses where to start reading the log. Also returns the last snapshot, if a different plan wrote that snapshot.
///
/// | The last commit      | The leader                                                          |
/// |----------------------|---------------------------------------------------------------------|
/// | Has the same plan    | Replays the log from the snapshot's replay start up to the commit   |
/// | Has a different plan | Starts after the commit, because it cannot use the earlier frames   |
/// | Does not exist       | Starts at the first entry                                           |
fn choose_start(
    last_commit: Option<RecoveryPoint>,
    plan: &Plan,
    plan_digest: u64,
    sensors: &[String],
) -> (ReadRange, Option<ClusterSnapshot>) {
    let start_without_replay = |sequence, closed_until| {
        let mut start = LogState::new(sequence, closed_until);
        start.set_sensors(sensors, plan);
        ReadRange { start, replay_target: None, final_sequence: None }
    };
    match last_commit {
        Some(last) if last.commit.plan_digest == plan_digest => {
            let start = last.snapshot.leader.replay_start.clone();
            (ReadRange { start, replay_target: Some(last), final_sequence: None }, None)
        }
        Some(last) => (start_without_replay(last.commit.sequence, last.commit.closed_until), Some(last.snapshot)),
        None => (start_without_replay(0, START), None),
    }
}

/// Prepares the merger and the shards for the first entry of `range`.
fn prepare_to_resume(
    range: &ReadRange,
    old_plan_snapshot: Option<ClusterSnapshot>,
    merger: &mut OutputMerger,
    worker: &mut AggregatorWorker,
) {
    let resume_time = range.start.closed_until;
    let mut request = RestoreRequest { shard_checkpoints: Vec::new(), resume_time, includes_all_stages: false };
    if let Some(snapshot) = old_plan_snapshot {
        // The alerts and the stages that are unchanged in the new plan keep their state.
        info!("the queries have changed since the last commit, so any windows that were open are lower bounds");
        merger.sinks.alerts.tracker.restore(snapshot.leader.alerts, resume_time.max(0));
        request.shard_checkpoints = snapshot.shard_checkpoints;
        request.includes_all_stages = true;
    } else if range.replay_target.is_some() {
        merger.mute();
    }
    if resume_time > START {
        worker.broadcast(BEFORE_ALL_ENTRIES, &WorkerMessage::Resume(Some(request)));
    }
}

/// Connects to the peers, and runs the workers of this process until they quit.
///
/// The calling thread becomes the process's first worker, which `drive_first_worker` must run until it quits. Returns
/// the result of `drive_first_worker`, or `None` if a stop is requested before all peers have connected.
fn run_workers<'p, T>(
    plan: &'p Plan,
    settings: &Settings,
    aggregator: &AggregatorSettings,
    run: &RunContext,
    drive_first_worker: impl FnOnce(&mut AggregatorWorker<'p>, &ExecContext, &TickWatchdog) -> T,
) -> Result<Option<T>, String> {
    let peers = &aggregator.peers;
    if peers.addresses.iter().any(|address| !address.ip().is_loopback()) {
        warn!(
            "the connections between aggregators have no authentication and no encryption; \
             keep --peers on a network that only the aggregators can reach"
        );
    }
    let network =
        peers.connect(plan.digest(settings.seed), settings.workers(), run).map_err(|error| error.to_string())?;
    let Some(PeerNetwork { channels, guard: _network_guard }) = network else { return Ok(None) };

    let mut context = settings.exec_context(plan, true);
    context.shards *= peers.addresses.len().max(1);
    let context = &context;
    let watchdog = TickWatchdog::new(aggregator.stuck_after);

    Ok(thread::scope(|scope| {
        let mut workers = channels.into_iter().zip(&settings.cores);
        let (first_channels, _) = workers.next()?;
        for (index, (channels, &core)) in (1..).zip(workers) {
            run.handle.spawn(scope, format!("worker-{index}"), move || {
                run.handle.pin_to_core(core);
                let mut worker = AggregatorWorker::new(channels, plan, context);
                while !worker.has_quit() {
                    worker.tick();
                }
                worker.finish();
            });
        }
        let watchdog_thread = run.handle.spawn(scope, "watchdog".into(), || watchdog.watch(run));

        let mut worker = AggregatorWorker::new(first_channels, plan, context);
        let result = drive_first_worker(&mut worker, context, &watchdog);
        worker.finish();

        watchdog.disarm();
        if let Some(watchdog_thread) = watchdog_thread {
            watchdog_thread.thread().unpark();
        }
        Some(result)
    }))
}

/// Exits the process if the run fails or the workers stop ticking.
///
/// The workers tick in lockstep, so watching the first worker also detects a stuck worker in any other process.
struct TickWatchdog {
    /// The time at which the first worker last completed a tick, or `None` once that worker has finished.
    last_tick: AtomicCell<Option<Instant>>,
    timeout: Duration,
}

impl TickWatchdog {
    fn new(timeout: Duration) -> TickWatchdog {
        TickWatchdog { last_tick: AtomicCell::new(Some(Instant::now())), timeout }
    }

    /// Calls `step` until the worker has quit, and resets the timeout after each call.
    fn run_until_quit<'p>(&self, worker: &mut AggregatorWorker<'p>, mut step: impl FnMut(&mut AggregatorWorker<'p>)) {
        while !worker.has_quit() {
            step(worker);
            self.last_tick.store(Some(Instant::now()));
        }
    }

    fn disarm(&self) {
        self.last_tick.store(None);
    }

    /// Runs on the watchdog's own thread until [`Self::disarm`] is called.
    fn watch(&self, run: &RunContext) {
        while let Some(last_tick) = self.last_tick.load() {
            if let Some(failure) = run.handle.failure() {
                exit_with_error(failure);
            }
            if last_tick.elapsed() > self.timeout {
                exit_with_error("the aggregators have made no progress within --stuck-after");
            }
            thread::park_timeout(WATCHDOG_INTERVAL);
        }
    }
}

fn exit_with_error(reason: &str) -> ! {
    error!("{reason}; restart all the aggregators, and they will resume from their last commit");
    crate::log::flush_briefly();
    std::process::exit(1);
}
