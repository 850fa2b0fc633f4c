//! The loop of a `shard-N` thread, which runs one shard of the high level for one epoch.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::shared::LiveShared;
use crate::exec::{Destination, Shard, Work};
use crate::metrics::Ticker;
use crate::runtime::rings::{Idle, Outbox, Rings};
use crate::sql::physical::Plan;

/// The state of a shard after one round of its loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ShardStatus {
    /// The shard has sent its last message of this epoch.
    Done,
    /// The shard received or processed something, and may have more work.
    Busy,
    /// The shard received nothing, and its messages are waiting for room in a ring.
    Blocked,
    /// The shard has no work until a message arrives.
    Waiting,
}

/// Runs a shard until it has passed the barrier, or the run fails.
pub fn run_shard(shard: &mut Shard, index: usize, rings: &Rings, mut waiter: Idle, shared: &LiveShared, plan: &Plan) {
    let run = shared.run;
    let mut outbox = Outbox::new(rings);
    let mut metrics_ticker = Ticker::new();
    outbox.dock.meter = shared.settings.meter(plan);
    while !run.handle.has_failed() {
        if metrics_ticker.is_due(&run.metrics) {
            run.metrics.note_shard_alive(index);
            let is_last = false;
            run.metrics.post_costs(&mut outbox.dock.meter.costs, is_last);
        }
        let started = Instant::now();
        let status = run_shard_round(shard, index, rings, &mut outbox);
        shared.shard_busy_ns[index].fetch_add(started.elapsed().as_nanos() as u64, SeqCst);
        run.note_relief(shard.take_relief(), || shared.wall_clock.now());
        outbox.dock.meter.turn_to(Work::Waiting);
        match status {
            ShardStatus::Done => return,
            ShardStatus::Busy => waiter.reset(),
            ShardStatus::Blocked | ShardStatus::Waiting => waiter.wait(status == ShardStatus::Blocked),
        }
    }
}

/// Empties a shard's ring, and lets the shard produce one batch if all its earlier messages have been sent.
///
/// The shard receives even while it cannot send, which is what keeps full rings from deadlocking.
pub fn run_shard_round(shard: &mut Shard, index: usize, rings: &Rings, outbox: &mut Outbox) -> ShardStatus {
    let has_received = rings.receive(Destination::Shard(index), |message| shard.receive(message, &mut outbox.dock));
    if !outbox.flush() {
        return if has_received { ShardStatus::Busy } else { ShardStatus::Blocked };
    }
    if shard.is_done() {
        return ShardStatus::Done;
    }
    let has_produced = shard.step(&mut outbox.dock);
    if has_produced || has_received { ShardStatus::Busy } else { ShardStatus::Waiting }
}
