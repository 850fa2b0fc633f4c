//! Runs one plan as a series of epochs, starting and joining the threads of each epoch.
//!
//! The documentation of [the parent module](super) describes the barrier that ends an epoch.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::thread;

use super::shard_thread::LiveShard;
use super::shared::{LiveShared, WorkerCommand};
use super::snapshot_sender::SnapshotSender;
use super::supervisor::{StopReason, Supervisor};
use super::worker::LiveWorker;
use crate::exec::{ExecContext, MemoryPool, Shard};
use crate::runtime::checkpoints::CheckpointStore;
use crate::runtime::output::OutputMerger;
use crate::runtime::rings::Rings;
use crate::runtime::state::join_all;
use crate::sql::physical::Plan;
use crate::types::time::{END, Interval, START};

/// The parts of a checkpoint that wait for the disk may take the memory limit divided by this number.
const MEMORY_PER_QUEUED_CHECKPOINT_BYTE: usize = 32;

/// How an epoch starts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EpochStart {
    /// The first epoch of a plan, whose shards are new.
    First,
    /// The shards continue from the previous epoch, and a checkpoint of their state is written.
    Checkpoint,
}

/// A plan with the state that it keeps from one epoch to the next.
pub struct PlanInstance<'a> {
    pub shared: &'a LiveShared<'a>,
    pub plan: &'a Plan,
    pub context: ExecContext,
    pub workers: &'a mut [LiveWorker],
    pub shards: Vec<LiveShard<'a>>,
    pub merger: OutputMerger<'a>,
    /// `None` if the run takes no checkpoints, or if this plan has no persistent stage.
    pub checkpoints: Option<&'a CheckpointStore>,
}

impl<'a> PlanInstance<'a> {
    /// Ends the instance, and returns the state from which the next instance starts.
    pub fn into_shards(self) -> Vec<Shard<'a>> {
        self.shards.into_iter().map(|live| live.shard).collect()
    }

    /// Runs the plan, taking checkpoints as they become due, until the run ends or the shards must be rebuilt. The
    /// result is never [`StopReason::Checkpoint`].
    pub fn run(&mut self, supervisor: &mut Supervisor, reload: &impl Fn(&Plan) -> Option<Plan>) -> StopReason {
        let PlanInstance { shared, plan, checkpoints, .. } = *self;
        let mut start = EpochStart::First;
        loop {
            let checkpoint_due =
                checkpoints.map_or(END, |checkpoints| checkpoints.next_due_after(shared.wall_clock.now()));
            let reason = self.run_epoch(start, WorkerCommand::Capture, |rings| {
                let reason = supervisor.supervise(plan, rings, checkpoint_due, || reload(plan));
                // The final checkpoint must contain the open windows, so the workers may not close them yet.
                let needs_final_checkpoint = matches!(reason, StopReason::End) && checkpoints.is_some();
                shared.command.store(if needs_final_checkpoint { WorkerCommand::Drain } else { reason.command() });
                reason
            });
            if shared.run.handle.has_failed() {
                return StopReason::End;
            }
            match reason {
                StopReason::Checkpoint => start = EpochStart::Checkpoint,
                StopReason::End if checkpoints.is_some() => {
                    return self.run_epoch(EpochStart::Checkpoint, WorkerCommand::Stop, |_| StopReason::End);
                }
                reason => return reason,
            }
        }
    }

    /// Starts the threads of one epoch, calls `supervise` on this thread, and joins the threads after the barrier.
    ///
    /// If `initial_command` is `Capture`, then `supervise` must store a different command before it returns.
    fn run_epoch(
        &mut self,
        start: EpochStart,
        initial_command: WorkerCommand,
        supervise: impl FnOnce(&Rings) -> StopReason,
    ) -> StopReason {
        let PlanInstance { shared, plan, checkpoints, .. } = *self;
        let LiveShared { settings, run, .. } = *shared;
        let handle = &*run.handle;
        let takes_checkpoint = start == EpochStart::Checkpoint;
        let (rings, shard_waiters, output_waiter) = Rings::new(settings.workers(), settings.memory_pool.limit());
        let rings = &rings;
        let checkpoint_times = self.times_covered_by_state();
        let PlanInstance { context, workers, shards, merger, .. } = self;
        let context = &*context;

        shared.command.store(initial_command);
        thread::scope(|scope| {
            let (snapshot_sender, snapshot_receiver) = mpsc::channel();
            let queue_memory = MemoryPool::new(settings.memory_pool.limit() / MEMORY_PER_QUEUED_CHECKPOINT_BYTE);
            let may_abandon = initial_command == WorkerCommand::Capture;
            let mut threads = vec![handle.spawn(scope, "output".into(), move || merger.run(rings, output_waiter))];

            for (index, ((worker, shard), waiter)) in workers.iter_mut().zip(shards).zip(shard_waiters).enumerate() {
                let snapshot_sender = takes_checkpoint
                    .then(|| SnapshotSender::new(snapshot_sender.clone(), queue_memory.clone(), may_abandon));
                threads.push(handle.spawn(scope, format!("shard-{index}"), move || {
                    // The snapshot begins before the shard reads its ring, so it has no row of the new epoch.
                    if takes_checkpoint {
                        shard.shard.resume();
                        shard.shard.begin_snapshot(|stage| plan.stages[stage].needs_checkpoint());
                    }
                    shard.run(rings, waiter, snapshot_sender);
                }));
                threads.push(handle.spawn(scope, format!("worker-{index}"), move || {
                    handle.pin_to_core(settings.cores[index]);
                    worker.run_epoch(shared, plan, context, rings);
                }));
            }

            // The checkpoint thread receives snapshots until every sender has been dropped.
            drop(snapshot_sender);
            if takes_checkpoint && let Some(checkpoints) = checkpoints {
                shared.is_writing_checkpoint.store(true, SeqCst);
                threads.push(handle.spawn(scope, "checkpoint".into(), move || {
                    checkpoints.write(snapshot_receiver, settings.seed, checkpoint_times, handle, &run.metrics);
                    shared.is_writing_checkpoint.store(false, SeqCst);
                }));
            }

            let reason = supervise(rings);
            while !handle.take_threads_done() {
                run.wait_for_tick();
            }
            // After a failure, a parked thread must be woken to see the flag.
            rings.wake_all();
            join_all(threads);
            reason
        })
    }

    /// Returns the times whose packets are all in the shards' state between two epochs: from the start of the capture
    /// to the input clock of the slowest worker.
    fn times_covered_by_state(&self) -> Interval {
        let observed = self.shared.observed.load();
        let slowest_clock = self.workers.iter().map(LiveWorker::min_input_clock).min().unwrap_or(START);
        Interval { from: observed.from, to: slowest_clock.clamp(observed.from, observed.to.max(observed.from)) }
    }
}
