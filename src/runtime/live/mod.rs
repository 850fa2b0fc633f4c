//! Runs a plan over live interfaces. Start reading at [`run_live`].
//!
//! # Threads
//!
//! | Thread | Job | May block on |
//! |---|---|---|
//! | `worker-N`, pinned | Reads one socket of each interface, and runs the low level | `poll` on its sockets, when it has no work. Brief locks: the wall clock, the budget, the deduplicator and the overload episodes. Room in the rings, but only after it has stopped capturing |
//! | `shard-N` | Runs one shard of the high level | A message in its own ring, room in another ring, and the brief locks of the metrics, the wall clock and the overload episodes |
//! | `output` | Merges the shards' rows in order, tracks alerts, and queues rows for the sinks | A message in its ring, the locks of the metrics and the recent results, and the disk when it saves the alerts' state |
//! | The supervisor, which is the caller of [`run_live`] | Checks the links, the clock and the signals, and commands the workers | Its 100 ms tick, netlink, reopening an interface, compiling a new plan, and the other threads at the end of an epoch |
//! | `checkpoint`, only while it has a file to write | Writes the checkpoint | The parts of the shards' snapshots, and the disk |
//!
//! A capturing worker never waits for a shard or for the output. If they are too slow, the worker sheds load, and as a
//! last resort discards rows and records the loss. Each sink and the log have threads of their own, which are not
//! listed here.
//!
//! Worker 0 also acts for the run as a whole. It reports the outages that the supervisor has found, holds its watermark
//! back to the supervisor's last check of the links, and feeds the `STATS` stream.
//!
//! # Epochs and the barrier
//!
//! The threads and the rings last for one *epoch*. The workers and their sockets ([`worker::LiveWorker`]) last for the
//! whole run, and the shards and the merger ([`plan_instance::PlanInstance`]) last for as long as the plan. Every epoch
//! ends with the same barrier:
//!
//! 1. The supervisor stores a [`shared::WorkerCommand`] other than `Capture`.
//! 2. Each worker stops reading. Its sockets stay open, so new frames wait in the kernel's rings.
//! 3. Each worker sends all its partial aggregates to the shards, then a watermark with `is_last` set, and exits. For a
//!    pause this watermark is the worker's current one, so no window closes early.
//! 4. Each shard receives the last watermark of every input, emits the windows that have closed, passes its own last
//!    watermark on, and exits.
//! 5. The output thread receives the last watermarks, passes on the rows that they release, and wakes the supervisor.
//! 6. The supervisor joins the threads. No row is now in transit between two stages, so the shards' state is a
//!    consistent snapshot of the run.
//!
//! ## Reload
//!
//! 1. The supervisor compiles the new plan while capture continues. If the plan has an error, nothing changes.
//! 2. If the new plan needs a different kernel filter, the supervisor removes the filter, and waits until the kernel
//!    has delivered the frames that passed the old filter.
//! 3. The barrier runs with `Pause`.
//! 4. The supervisor takes the operators out of the shards, and installs the new plan's kernel filter and steering.
//! 5. The supervisor builds the new plan's shards, and moves each operator whose fingerprint has not changed.
//! 6. A new epoch starts, and the workers read the frames that have waited in the kernel.
//!
//! When the clock is set back, the shards are also rebuilt, but for the same plan. The barrier then runs with
//! `StartOver`, which closes the open windows first.
//!
//! ## Checkpoint
//!
//! 1. The barrier runs with `Pause`.
//! 2. A new epoch starts at once with the same shards, and the workers resume capturing.
//! 3. Each shard freezes its persistent stages before it reads the first message of the new epoch. Between the rounds
//!    of its other work, it copies one part of them at a time to the `checkpoint` thread.
//! 4. The `checkpoint` thread writes the file. The supervisor postpones reloads and checkpoints until then, because the
//!    next barrier would have to join this thread, and capture would wait for the disk.
//!
//! ## Stop
//!
//! The barrier runs with `Stop`: the workers read what the kernel still holds, and their last watermark closes every
//! window. A final checkpoint must contain the windows while they are still open, so a run with checkpoints stops in
//! two epochs. The first ends with `Drain`. The second takes the checkpoint, and starts with the command already at
//! `Stop`.

mod input;
mod interfaces;
mod load_monitor;
mod pipeline;
mod plan_instance;
mod rebalancer;
mod run;
mod shard_thread;
mod shared;
mod snapshot_sender;
mod supervisor;
mod wall_clock;
mod worker;

pub use interfaces::Interfaces;
pub use run::{LiveInputs, run_live};
// The simulation drives these parts directly, in place of the threads.
#[cfg(test)]
pub use {
    input::WorkerInput,
    pipeline::WorkerPipeline,
    shard_thread::{LiveShard, ShardStatus},
    shared::{LiveShared, WorkerCommand},
    wall_clock::{VIRTUAL_TIME, VirtualTime},
    worker::LiveWorker,
};
