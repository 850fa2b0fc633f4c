//! Carries the state of stages from one plan to the next.
//!
//! A stage keeps its state if the new plan has a stage with the same fingerprint. Normally the operator itself moves to
//! the new shard, which takes no time however large its state is. If the new plan shards or evicts the stage by other
//! columns, the state is copied one part at a time.

use std::collections::HashMap;

use super::shard::Shard;
use crate::exec::operator::Operator;
use crate::exec::saved_state::SavedState;
use crate::sql::physical::{Expr, Plan};
use crate::types::Loss;
use crate::types::time::{Interval, START};

/// The decisions about a stage that are not part of its fingerprint, and that its operator's state depends on.
#[derive(PartialEq)]
struct StageLayout {
    shard_key: Vec<Expr>,
    eviction_weight: [Option<usize>; 2],
}

impl StageLayout {
    fn of(plan: &Plan, stage_index: usize) -> StageLayout {
        let stage = &plan.stages[stage_index];
        StageLayout { shard_key: stage.shard_key.clone(), eviction_weight: stage.eviction_weight }
    }
}

/// Returns the conditions that the optimizer has added to the inputs of a stage.
fn pushed_filters(plan: &Plan, stage_index: usize) -> Vec<Vec<Expr>> {
    let inputs = plan.edges.iter().filter(|edge| edge.target.stage() == Some(stage_index));
    inputs.map(|edge| edge.pushed_filter.clone()).filter(|filter| !filter.is_empty()).collect()
}

/// One stage of an old plan. The lists have an entry for each old shard.
struct DetachedStage {
    layout: StageLayout,
    pushed_filters: Vec<Vec<Expr>>,
    headers: Vec<SavedState>,
    operators: Vec<Box<dyn Operator>>,
}

/// The state of all stages of a plan that has ended, by their fingerprints.
pub struct DetachedState {
    stages: HashMap<u64, DetachedStage>,
    is_clock_set_back: bool,
}

impl DetachedState {
    /// Takes the state out of all the shards of a plan, which must be [done](Shard::is_done).
    ///
    /// An operator assumes that its watermark never decreases, so every state is copied if `is_clock_set_back` is set.
    pub fn from_shards(shards: Vec<Shard>, is_clock_set_back: bool) -> DetachedState {
        let mut stages = HashMap::new();
        for shard in shards {
            let headers: Vec<SavedState> = (0..shard.stages.len()).map(|index| shard.saved_header(index)).collect();
            for (stage_index, (state, header)) in shard.stages.into_iter().zip(headers).enumerate() {
                let detached = stages.entry(header.fingerprint).or_insert_with(|| DetachedStage {
                    layout: StageLayout::of(shard.plan, stage_index),
                    pushed_filters: pushed_filters(shard.plan, stage_index),
                    headers: Vec::new(),
                    operators: Vec::new(),
                });
                detached.headers.push(header);
                detached.operators.push(state.operator);
            }
        }
        DetachedState { stages, is_clock_set_back }
    }

    /// Gives the state to all the shards of the next plan, which must be new.
    ///
    /// A stage that gets no state has missed the packets before `now`, so its first windows are marked incomplete.
    pub fn attach_to(mut self, shards: &mut [Shard], now: i64) {
        let Some(plan) = shards.first().map(|shard| shard.plan) else { return };
        for (stage_index, stage) in plan.stages.iter().enumerate().filter(|(index, _)| plan.runs_stage(*index)) {
            let Some(old) = self.stages.remove(&stage.fingerprint) else {
                for shard in shards.iter_mut() {
                    shard.restore_history(stage_index, &[], now);
                }
                continue;
            };
            let has_same_layout =
                old.layout == StageLayout::of(plan, stage_index) && old.operators.len() == shards.len();
            if has_same_layout && !self.is_clock_set_back {
                for (shard, mut operator) in shards.iter_mut().zip(old.operators) {
                    operator.rebind(stage);
                    shard.stages[stage_index].set_operator(operator);
                }
            } else {
                for operator in old.operators {
                    for part in operator.saved_parts() {
                        Shard::restore_batch(shards, stage_index, part.side, &operator.save_part(&part));
                    }
                }
            }

            // The old plan may have kept rows from the stage that a new reader needs.
            let has_missed_rows =
                !old.pushed_filters.is_empty() && old.pushed_filters != pushed_filters(plan, stage_index);
            for shard in shards.iter_mut() {
                shard.restore_history(stage_index, &old.headers.iter().collect::<Vec<_>>(), now);
                if has_missed_rows {
                    shard.record_input_loss(stage_index, Loss::unrecoverable(Interval { from: START, to: now }));
                }
            }
        }
    }
}
