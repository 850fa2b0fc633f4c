//! The loop of a `shard-N` thread, which runs one shard of the high level for one epoch.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::shared::LiveShared;
use super::snapshot_sender::{SnapshotProgress, SnapshotSender};
use crate::exec::{Activity, Destination, Shard};
use crate::metrics::Ticker;
use crate::runtime::rings::{IdleWaiter, Outbox, Rings};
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

/// Runs a shard until it has passed the barrier, or the run fails. `snapshot_sender` is given if the shard has begun a
/// snapshot.
pub fn run_shard(
    shard: &mut Shard,
    index: usize,
    rings: &Rings,
    mut waiter: IdleWaiter,
    shared: &LiveShared,
    plan: &Plan,
    mut snapshot_sender: Option<SnapshotSender>,
) {
    let run = shared.run;
    let mut outbox = Outbox::new(rings);
    let mut metrics_ticker = Ticker::new();
    outbox.output.profiler = shared.settings.new_profiler(plan);
    while !run.handle.has_failed() {
        if metrics_ticker.is_due(&run.metrics) {
            run.metrics.record_shard_heartbeat(index);
            let is_last = false;
            run.metrics.publish_costs(&mut outbox.output.profiler.costs, is_last);
        }
        let started = Instant::now();
        let mut status = run_shard_round(shard, index, rings, &mut outbox);
        shared.shard_busy_ns[index].fetch_add(started.elapsed().as_nanos() as u64, SeqCst);
        // Shedding would not make a snapshot faster, so its time does not count as load.
        match snapshot_sender.as_mut().map(|sender| sender.send_next(shard)) {
            Some(SnapshotProgress::Blocked) if status == ShardStatus::Waiting => status = ShardStatus::Blocked,
            Some(SnapshotProgress::Blocked) | None => {}
            Some(progress) => {
                snapshot_sender.take_if(|_| progress == SnapshotProgress::Ended);
                status = ShardStatus::Busy;
            }
        }
        run.record_evictions(shard.take_eviction_stats(), || shared.wall_clock.now());
        outbox.output.profiler.switch_to(Activity::Waiting);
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
    let has_received = rings.receive(Destination::Shard(index), |message| shard.receive(message, &mut outbox.output));
    if !outbox.flush() {
        return if has_received { ShardStatus::Busy } else { ShardStatus::Blocked };
    }
    if shard.is_done() {
        return ShardStatus::Done;
    }
    let has_produced = shard.step(&mut outbox.output);
    if has_produced || has_received { ShardStatus::Busy } else { ShardStatus::Waiting }
}
