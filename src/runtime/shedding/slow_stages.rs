//! Finds the stages of a live shard that cannot keep up, and sheds their work alone.
//!
//! Sampling in the workers cannot help a query whose cost does not follow the packet rate, such as a self-join on a key
//! that all packets share. A stage is *behind* from the moment that it gets work until it has done all its work.
//!
//! | The stage has been behind for | Response |
//! |---|---|
//! | Its *allowance*: one of its windows, and at least 2 s | Its input is halved, and halved again after each further allowance |
//! | 2.5 allowances | It drops its state and its unfinished work |
//!
//! After the stage has kept up for ten allowances, its input is doubled again.

use tracing::{info, warn};

use crate::exec::Shard;
use crate::sql::physical::{Operation, Plan, Priority};
use crate::types::time::{MILLISECOND, SECOND};

const MIN_ALLOWANCE_NS: i64 = 2 * SECOND;
/// A critical stage loses rows only as a last resort.
const MIN_CRITICAL_ALLOWANCE_NS: i64 = 10 * SECOND;
/// A stage whose state takes long to rebuild, such as a baseline, is not restarted earlier than this.
const MIN_RESTART_OF_PERSISTENT_STAGE_NS: i64 = 60 * SECOND;
const ALLOWANCES_TO_RECOVER: i64 = 10;
const MAX_ONE_IN: u64 = 1 << 16;
/// A reload, a checkpoint or a stop waits at most this long for a stage, counted from when the stage fell behind.
const MAX_BARRIER_WAIT_NS: i64 = 10 * SECOND;
/// The same limit for a stage that is throttled to [`HEAVY_ONE_IN`] or further.
const MAX_THROTTLED_BARRIER_WAIT_NS: i64 = SECOND;
const HEAVY_ONE_IN: u64 = 4;
/// A longer gap between two steps counts as this long, so that a pause of the whole process makes no stage slow.
const MAX_STEP_NS: i64 = 500 * MILLISECOND;
/// A stage that has been behind for this long would hold up a barrier.
const MIN_LAG_NS: i64 = 500 * MILLISECOND;

struct WatchedStage {
    allowance_ns: i64,
    /// The value of [`Shard::idle_count`] at the stage's latest step.
    idle_count: u64,
    /// The times in these fields are by [`SlowStageControl::clock_ns`].
    behind_since_ns: i64,
    /// When `one_in` last changed, or when the stage was last behind for more than a quarter of its allowance.
    unsettled_at_ns: i64,
    throttled_at_ns: i64,
    /// The stage accepts one input row in this many.
    one_in: u64,
}

/// The controller of one shard. It reads no clock: the caller supplies the times.
pub struct SlowStageControl<'p> {
    plan: &'p Plan,
    stages: Vec<WatchedStage>,
    /// The time for which the shard has been running.
    clock_ns: i64,
    last_step_ns: i64,
    /// The latest time at which a stage was more than [`MIN_LAG_NS`] behind.
    lagged_at_ns: Option<i64>,
}

impl<'p> SlowStageControl<'p> {
    pub fn new(plan: &'p Plan) -> SlowStageControl<'p> {
        let stages = plan.stages.iter().zip(plan.stage_priorities()).map(|(stage, priority)| {
            let min_allowance_ns =
                if priority == Priority::Critical { MIN_CRITICAL_ALLOWANCE_NS } else { MIN_ALLOWANCE_NS };
            WatchedStage {
                allowance_ns: stage.output_window.window_ns().max(min_allowance_ns),
                idle_count: u64::MAX,
                behind_since_ns: 0,
                unsettled_at_ns: 0,
                throttled_at_ns: 0,
                one_in: 1,
            }
        });
        SlowStageControl { plan, stages: stages.collect(), clock_ns: 0, last_step_ns: 0, lagged_at_ns: None }
    }

    /// Returns whether a stage is working through a backlog at the monotonic time `now_ns`.
    pub fn has_lagging_stage(&self, now_ns: i64) -> bool {
        self.lagged_at_ns.is_some_and(|lagged_at_ns| now_ns - lagged_at_ns < MIN_LAG_NS)
    }

    /// Records a step of a stage that ended at the monotonic time `now_ns`, and relieves the stage if it is too slow.
    /// Returns whether the stage is throttled.
    pub fn record_step(
        &mut self,
        shard: &mut Shard,
        stage_index: usize,
        now_ns: i64,
        is_at_barrier: bool,
        wall_time: impl FnOnce() -> i64,
    ) -> bool {
        self.clock_ns += (now_ns - std::mem::replace(&mut self.last_step_ns, now_ns)).clamp(0, MAX_STEP_NS);
        let (clock_ns, stage, watched) = (self.clock_ns, &self.plan.stages[stage_index], &mut self.stages[stage_index]);
        if std::mem::replace(&mut watched.idle_count, shard.idle_count(stage_index)) != watched.idle_count {
            watched.behind_since_ns = clock_ns;
        }
        let behind_ns = clock_ns - watched.behind_since_ns;
        if behind_ns > MIN_LAG_NS {
            self.lagged_at_ns = Some(now_ns);
        }
        // Connection tracking must see whole connections, so only the workers can sample its input.
        if matches!(stage.operation, Operation::Connections(_)) {
            return false;
        }

        // Doubling the input of a join can quadruple its work.
        if behind_ns > watched.allowance_ns / 4 {
            watched.unsettled_at_ns = clock_ns;
        }
        let old_one_in = watched.one_in;
        if behind_ns.min(clock_ns - watched.throttled_at_ns) > watched.allowance_ns {
            (watched.one_in, watched.throttled_at_ns) = ((2 * old_one_in).min(MAX_ONE_IN), clock_ns);
        } else if old_one_in > 1 && (clock_ns - watched.unsettled_at_ns) / ALLOWANCES_TO_RECOVER > watched.allowance_ns
        {
            (watched.one_in, watched.unsettled_at_ns) = (old_one_in / 2, clock_ns);
        }
        shard.throttle(stage_index, watched.one_in);
        match (old_one_in, watched.one_in) {
            (1, 2..) => warn!("the query {} cannot keep up, so part of its input is being discarded", stage.query),
            (2.., 1) => info!("the query {} is keeping up again", stage.query),
            _ => {}
        }

        if behind_ns > watched.max_behind_ns(stage.needs_checkpoint(), is_at_barrier) {
            warn!("the query {} is too far behind, so its unfinished windows have been dropped", stage.query);
            shard.restart_stage(stage_index, wall_time());
            watched.behind_since_ns = clock_ns;
        }
        watched.one_in > 1
    }
}

impl WatchedStage {
    /// Returns how far the stage may fall behind before it is restarted.
    fn max_behind_ns(&self, is_persistent: bool, is_at_barrier: bool) -> i64 {
        let usual_ns = (self.allowance_ns / 2).saturating_mul(5);
        let usual_ns = if is_persistent { usual_ns.max(MIN_RESTART_OF_PERSISTENT_STAGE_NS) } else { usual_ns };
        match is_at_barrier {
            false => usual_ns,
            true if self.one_in >= HEAVY_ONE_IN => MAX_THROTTLED_BARRIER_WAIT_NS,
            true => usual_ns.min(MAX_BARRIER_WAIT_NS),
        }
    }
}
