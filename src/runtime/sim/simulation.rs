//! Runs the live code against the simulated world, taking the place of the supervisor and of the threads.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;

use super::harness::{compile_text, test_settings};
use super::invariants::{QUERIES, QUERY_TOGGLED_BY_RELOAD, SimulationOutput, check_invariants, slow_query};
use super::world::{FAULT_COMBINATIONS, InjectedFault, SimulatedThread, TRAFFIC_TICKS, WORKERS, World};
use crate::alert::{AlertTracker, SyslogClient, SyslogFormatter};
use crate::exec::{Destination, DetachedState, Shard};
use crate::metrics::{Stats, Ticker};
use crate::runtime::live::{
    LiveShard, LiveShared, LiveWorker, ShardStatus, WorkerCommand, WorkerInput, WorkerPipeline,
};
use crate::runtime::output::{ActionMode, AlertDispatcher, OutputMerger, Sinks, finish_run};
use crate::runtime::rings::{Outbox, Rings};
use crate::runtime::settings::{Budget, Settings};
use crate::runtime::sockets::SocketKind;
use crate::runtime::state::RunContext;
use crate::sink::{LogFile, OutputFormat, WhenFull};
use crate::sql::physical::Plan;
use crate::types::hash;
use crate::types::time::SECOND;

/// The names of the files in a simulation's temporary directory.
const ROWS_FILE: &str = "rows";
const EVENTS_FILE: &str = "events";
const RECEIVER_SOCKET: &str = "syslog";

const SHARD_ROUNDS_PER_TICK: usize = 10;
/// This budget is above the normal traffic of 400 packets a second, and below the 1,000 of a flood.
const BUDGET: Budget = Budget::PacketsPerSecond(600.0);

/// A worker's progress through one epoch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WorkerPhase {
    Capturing,
    /// The worker has its last watermark, and is sending its remaining batches.
    Flushing,
    Done,
}

/// Takes the place of one `worker-N` thread for one epoch.
struct SimulatedWorker<'a> {
    worker: &'a mut LiveWorker,
    pipeline: WorkerPipeline<'a>,
    phase: WorkerPhase,
}

impl SimulatedWorker<'_> {
    /// Does one step of what [`LiveWorker::run_epoch`] does in a loop.
    fn step(&mut self, command: WorkerCommand) {
        if command == WorkerCommand::Capture {
            if !self.pipeline.shared.wall_clock.read().is_set_back {
                self.worker.run_round(&mut self.pipeline, Duration::ZERO);
                assert!(self.pipeline.outbox.fill() < 8.0, "the worker's backlog grows without bound");
            }
            return;
        }
        if self.phase == WorkerPhase::Capturing {
            self.worker.set_last_watermark(&mut self.pipeline, command);
            self.phase = WorkerPhase::Flushing;
        }
        if self.phase == WorkerPhase::Flushing && self.pipeline.send_remaining() {
            self.worker.publish_epoch_metrics(&mut self.pipeline);
            self.phase = WorkerPhase::Done;
        }
    }
}

/// Does the work of one tick of the supervisor, and returns the command for the workers.
fn supervise(world: &mut World, shared: &LiveShared) -> WorkerCommand {
    let now = shared.wall_clock.now();
    if let Some(step_back) = shared.report_clock_steps() {
        shared.end_input(step_back.from);
        return WorkerCommand::StartOver;
    }
    if world.is_finished() {
        shared.end_input(now);
        return WorkerCommand::Stop;
    }
    shared.link_watermark.store(now, SeqCst);
    if world.should_inject(InjectedFault::Reloads, 300) { WorkerCommand::Pause } else { WorkerCommand::Capture }
}

/// The result of a simulated epoch.
struct EpochEnd {
    /// The command that ended the epoch.
    command: WorkerCommand,
    saved_state: DetachedState,
}

/// Runs one epoch as `run_live` does, except that the threads take turns. A stalled thread misses its turn.
fn run_epoch(
    world: &mut World,
    shared: &LiveShared,
    plan: &Plan,
    workers: &mut [LiveWorker],
    sinks: &mut Sinks,
    saved_state: Option<DetachedState>,
) -> EpochEnd {
    let is_live = true;
    let context = shared.settings.exec_context(plan, is_live);
    let (rings, ..) = Rings::new(WORKERS, usize::MAX);
    let mut shards: Vec<_> = (0..WORKERS).map(|index| Shard::new(plan, index, &context)).collect();
    let now = shared.wall_clock.window_time();
    if let Some(saved_state) = saved_state {
        saved_state.attach_to(&mut shards, now);
    }
    let mut shards: Vec<_> =
        shards.into_iter().enumerate().map(|(index, shard)| LiveShard::new(shard, index, plan, shared)).collect();
    let takes_checkpoints = false;
    let mut merger = OutputMerger::new(plan, &context, sinks, shared.run, now)
        .for_live_run(shared.output_settings(takes_checkpoints));
    let mut metrics_ticker = Ticker::new();
    let mut workers: Vec<_> = workers
        .iter_mut()
        .map(|worker| {
            let pipeline = worker.begin_epoch(shared, plan, &context, &rings);
            SimulatedWorker { worker, pipeline, phase: WorkerPhase::Capturing }
        })
        .collect();
    let mut shard_outboxes: Vec<_> = (0..WORKERS).map(|_| Outbox::new(&rings)).collect();
    let mut is_shard_done = [false; WORKERS];
    let mut command = WorkerCommand::Capture;
    shared.command.store(command);

    loop {
        let are_workers_done = workers.iter().all(|worker| worker.phase == WorkerPhase::Done);
        if are_workers_done && !is_shard_done.contains(&false) && merger.is_done() {
            break;
        }
        world.advance();
        assert!(world.tick < 4 * TRAFFIC_TICKS, "the run is stuck");
        if command == WorkerCommand::Capture {
            command = supervise(world, shared);
            shared.command.store(command);
        }
        for (index, worker) in workers.iter_mut().enumerate() {
            if !world.is_stalled(SimulatedThread::Worker(index)) {
                worker.step(command);
            }
        }
        for (index, (shard, outbox)) in shards.iter_mut().zip(&mut shard_outboxes).enumerate() {
            if !world.is_stalled(SimulatedThread::Shard(index)) {
                for _ in 0..SHARD_ROUNDS_PER_TICK {
                    is_shard_done[index] = shard.run_round(&rings, outbox) == ShardStatus::Done;
                }
            }
        }
        if !world.is_stalled(SimulatedThread::Output) {
            rings.receive(Destination::Output, |message| merger.receive(message, &rings.batch_pool));
            merger.step(&rings.batch_pool, &mut metrics_ticker);
        }
        let delays = merger.alert_due_times().into_values().map(|due_at| world.now.saturating_sub(due_at));
        world.max_alert_delay_ns = delays.fold(world.max_alert_delay_ns, i64::max);
    }
    merger.publish_metrics();
    let shards = shards.into_iter().map(|live| live.shard).collect();
    EpochEnd { command, saved_state: DetachedState::from_shards(shards, command == WorkerCommand::StartOver) }
}

/// Opens sinks that write the rows and the events to files in `directory`, and send alerts to the world's receiver.
fn open_sinks(directory: &Path, run: &Arc<RunContext>) -> Sinks {
    let receiver = format!("unix://{}?body=json", directory.join(RECEIVER_SOCKET).display()).parse().unwrap();
    let formatter = SyslogFormatter::new(syslog_fmt::Facility::Local0, 1);
    let spool_bytes = 1 << 20;
    let syslog = SyslogClient::connect(&[receiver], formatter, WhenFull::Discard, None, spool_bytes).unwrap();
    let open_file = |name| LogFile::open(&directory.join(name), String::new(), Default::default()).ok();
    let rows = open_file(ROWS_FILE);
    let events = open_file(EVENTS_FILE);
    let alerts =
        AlertDispatcher::new(AlertTracker::default(), syslog, ActionMode::Off, None, events, WhenFull::Wait).unwrap();
    Sinks::new(OutputFormat::JsonLines, alerts, rows, None, WhenFull::Wait, run.clone()).unwrap()
}

/// Closes the sinks, and returns the final statistics. The sinks have real threads, so the receiver must keep reading
/// until they have finished.
fn finish(world: &mut World, sinks: Sinks, settings: &Settings, run: &RunContext) -> Stats {
    world.start_receiver();
    while sinks.alerts.has_undelivered_messages() {
        world.read_syslog();
        thread::yield_now();
    }
    let stats = thread::scope(|scope| {
        let finishing = scope.spawn(|| finish_run(sinks, settings, run));
        while !finishing.is_finished() {
            world.read_syslog();
        }
        finishing.join().unwrap()
    });
    world.read_syslog();
    stats
}

fn read_json_lines(path: &Path) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Runs the simulation for one seed, checks the invariants, and returns the output.
fn simulate(seed: u64) -> SimulationOutput {
    simulate_queries(seed, QUERIES)
}

fn simulate_queries(seed: u64, queries: &str) -> SimulationOutput {
    let temporary_directory = tempfile::tempdir().unwrap();
    let directory = temporary_directory.path();
    let mut world = World::new(seed, directory.join(RECEIVER_SOCKET));
    hash::FIXED_SEED.set(Some(seed));
    let budget = world.has_fault(InjectedFault::Budget).then_some(BUDGET);
    // Tiny batches and tables produce many messages, so that even this light traffic can fill the rings.
    let settings = Settings { batch_rows: 1, table_groups: 4, budget, seed, ..test_settings(WORKERS) };
    let run = RunContext::new(&settings);
    let mut sinks = open_sinks(directory, &run);
    let plans =
        [queries.into(), format!("{queries}{QUERY_TOGGLED_BY_RELOAD}")].map(|text| compile_text(&text).unwrap());

    let interface_count = 1;
    let is_steered = false;
    let shared = LiveShared::new(&settings, &run, interface_count, is_steered, None);
    let mut workers = Vec::new();
    for (index, socket) in world.sockets.iter().enumerate() {
        let input = WorkerInput::new(Some(Box::new(socket.clone())), SocketKind::Packets, &shared);
        workers.push(LiveWorker::new(index, vec![input], &shared));
    }

    let mut saved_state = None;
    let mut reloads = 0;
    loop {
        let plan = &plans[reloads % plans.len()];
        let end = run_epoch(&mut world, &shared, plan, &mut workers, &mut sinks, saved_state);
        saved_state = Some(end.saved_state);
        match end.command {
            WorkerCommand::Pause => reloads += 1,
            WorkerCommand::StartOver => shared.start_over(),
            _ => break,
        }
    }
    assert_eq!(settings.memory_pool.used(), 0, "memory is still reserved after the run");

    let stats = finish(&mut world, sinks, &settings, &run);
    let output = SimulationOutput {
        rows: read_json_lines(&directory.join(ROWS_FILE)),
        events: read_json_lines(&directory.join(EVENTS_FILE)),
        stats,
        max_alert_delay_ns: world.max_alert_delay_ns,
    };
    check_invariants(&output, &world);
    output
}

/// Returns the seeds from `WIREQL_SEEDS`, or by default one seed for each combination of faults.
fn seeds_to_run() -> Range<u64> {
    let Ok(text) = std::env::var("WIREQL_SEEDS") else { return 0..FAULT_COMBINATIONS };
    let (start, end) = text.split_once("..").unwrap();
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn invariants_hold_under_every_combination_of_faults() {
    let seeds = seeds_to_run();
    let mut failed_seeds = Vec::new();
    let mut symptom_totals = [0; 6];
    for seed in seeds.clone() {
        // Each seed has its own thread, so that a panic names the seed and the remaining seeds still run.
        let simulation = thread::Builder::new().name(format!("seed {seed}")).spawn(move || simulate(seed)).unwrap();
        let Ok(SimulationOutput { stats, events, max_alert_delay_ns, .. }) = simulation.join() else {
            failed_seeds.push(seed);
            continue;
        };
        let symptoms = [
            stats.packets.dropped,
            stats.packets.shed,
            stats.rows.discarded,
            stats.clock_steps,
            events.len() as u64,
            (max_alert_delay_ns / SECOND) as u64,
        ];
        for (total, count) in symptom_totals.iter_mut().zip(symptoms) {
            *total += count;
        }
    }
    assert!(failed_seeds.is_empty(), "these seeds failed: {failed_seeds:?}");
    // The invariants prove little unless the faults have had their effects.
    if seeds.end - seeds.start >= FAULT_COMBINATIONS {
        assert!(
            !symptom_totals.contains(&0),
            "one of dropped, shed, discarded, clock steps, events and late alerts never occurred: {symptom_totals:?}"
        );
    }
}

#[test]
fn a_slow_query_is_shed_and_leaves_the_other_queries_exact_and_on_time() {
    // These seeds have no faults, so the invariants require exact rows and punctual alerts.
    for (seed, priority) in [(32, "low"), (64, "normal")] {
        let output = simulate_queries(seed, &format!("{QUERIES}{}", slow_query(priority)));
        assert!(output.stats.rows.discarded > 0 && !output.events.is_empty(), "seed {seed}, {priority}");
    }
}

#[test]
fn same_seed_gives_the_same_run() {
    let first = simulate(15);
    let second = simulate(15);
    assert!(first.rows == second.rows, "the rows differ");
    assert!(first.events == second.events, "the events differ");
    assert_eq!(first.stats.rows.discarded, second.stats.rows.discarded);
}

#[test]
fn invariants_hold_when_faults_coincide() {
    // These seeds produce drops after a backward step, frames that were stamped before a backward step, a step during a
    // reload, and reloads in quick succession.
    for seed in [47, 67, 71, 141] {
        simulate(seed);
    }
}
