//! The outer loop of a live run, which runs one plan after another as the queries are reloaded.

use super::input::WorkerInput;
use super::interfaces::Interfaces;
use super::plan_instance::PlanInstance;
use super::shard_thread::LiveShard;
use super::shared::LiveShared;
use super::supervisor::{StopReason, Supervisor};
use super::worker::LiveWorker;
use crate::exec::{DetachedState, Shard};
use crate::metrics::Stats;
use crate::runtime::checkpoints::CheckpointStore;
use crate::runtime::output::{OutputMerger, Sinks, finish_run};
use crate::runtime::settings::Settings;
use crate::runtime::sockets::{ExtraSocket, SocketKind};
use crate::runtime::state::RunContext;
use crate::sql::physical::{Plan, Role, Stage};
use crate::types::Loss;
use crate::types::time::{Interval, START};

/// The sockets and files that the caller has opened for a live run.
pub struct LiveInputs {
    pub interfaces: Interfaces,
    pub extra_sockets: Vec<ExtraSocket>,
    pub checkpoints: Option<CheckpointStore>,
}

/// Runs `plan` until the run is stopped or fails, and returns the final statistics. The calling thread must be the
/// thread that created `run`, and acts as the supervisor.
///
/// `reload` is called with the current plan when a reload is requested. It returns the new plan, or `None` to keep the
/// current plan.
pub fn run_live(
    mut plan: Plan,
    inputs: LiveInputs,
    reload: impl Fn(&Plan) -> Option<Plan>,
    settings: &Settings,
    mut sinks: Sinks,
    run: &RunContext,
) -> Stats {
    let LiveInputs { mut interfaces, extra_sockets, mut checkpoints } = inputs;
    run.metrics.enable_periodic_publishing();
    run.metrics.update(|stats| stats.is_live = true);
    let shared = LiveShared::new(settings, run, interfaces.len(), interfaces.are_steered(), sinks.recorder_feed());
    let mut workers = create_workers(&mut interfaces, extra_sockets, &shared);
    let mut supervisor = Supervisor::new(&shared, interfaces);

    let checkpoint = checkpoints.as_mut().and_then(|checkpoints| checkpoints.previous.take());
    // The time before the start counts as an outage if something else continues across it: alerts that an earlier run
    // left open, the windows of an aggregator, or the run that an ad hoc query joins. A checkpoint records the gap itself.
    if (sinks.alerts.tracker.has_inherited_instances() && checkpoint.is_none())
        || plan.role == Role::Sensor
        || run.handle.is_ad_hoc
    {
        shared.outages.push(Loss::unrecoverable(Interval { from: START, to: shared.wall_clock.now() + 1 }));
    }
    let mut saved_state = checkpoint.map(|checkpoint| checkpoint.into_resumed_state(shared.wall_clock.now()));
    let mut detached_state: Option<DetachedState> = None;

    loop {
        let is_live = true;
        let context = settings.exec_context(&plan, is_live);
        let mut shards: Vec<_> = (0..settings.workers()).map(|index| Shard::new(&plan, index, &context)).collect();
        let now = shared.wall_clock.window_time();
        if let Some(saved_state) = saved_state.take() {
            Shard::restore(&mut shards, &saved_state, now);
        } else if let Some(detached_state) = detached_state.take() {
            detached_state.attach_to(&mut shards, now);
        }
        let merger = OutputMerger::new(&plan, &context, &mut sinks, run, now)
            .for_live_run(shared.output_settings(checkpoints.is_some()));
        let shards =
            shards.into_iter().enumerate().map(|(index, shard)| LiveShard::new(shard, index, &plan, &shared)).collect();
        let mut instance = PlanInstance {
            shared: &shared,
            plan: &plan,
            context,
            workers: &mut workers,
            shards,
            merger,
            checkpoints: checkpoints.as_ref().filter(|_| plan.stages.iter().any(Stage::needs_checkpoint)),
        };

        let reason = instance.run(&mut supervisor, &reload);
        if matches!(reason, StopReason::End) || run.handle.has_failed() {
            break;
        }
        let shards = instance.into_shards();
        detached_state = Some(DetachedState::from_shards(shards, matches!(reason, StopReason::ClockSetBack)));
        if let StopReason::Reload(next_plan) = reason {
            plan = *next_plan;
            supervisor.finish_reload(&plan);
        } else {
            shared.start_over();
        }
    }
    finish_run(sinks, settings, run)
}

/// Creates the workers, and distributes the sockets among them.
///
/// Every worker has the same list of inputs: the interfaces, then the extra sockets. Only one worker reads each extra
/// socket, so that this worker sees all the templates of the socket's exporters. For the other workers, that input has
/// no socket.
fn create_workers(
    interfaces: &mut Interfaces,
    extra_sockets: Vec<ExtraSocket>,
    shared: &LiveShared,
) -> Vec<LiveWorker> {
    let worker_count = shared.settings.workers();
    let mut unassigned: Vec<_> =
        extra_sockets.into_iter().map(|extra| (Some(extra.socket), extra.kind, extra.port)).collect();
    let mut workers = Vec::new();
    for worker in 0..worker_count {
        let mut inputs = Vec::new();
        for socket in interfaces.take_sockets_for_next_worker() {
            inputs.push(WorkerInput::new(socket, SocketKind::Packets, shared));
        }
        for (index, (socket, kind, port)) in unassigned.iter_mut().enumerate() {
            let socket = if index % worker_count == worker { socket.take() } else { None };
            let mut input = WorkerInput::new(socket, *kind, shared);
            if *kind == SocketKind::FlowExports && input.socket.is_some() {
                input.export_reader.use_template_cache(*port, &shared.run.templates, shared.wall_clock.now());
            }
            inputs.push(input);
        }
        workers.push(LiveWorker::new(worker, inputs, shared));
    }
    workers
}
