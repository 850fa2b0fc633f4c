//! Writes a shard's state out and reads it back: for the next plan, and for a checkpoint.

use super::{Shard, StageState};
use crate::exec::build;
use crate::exec::exchange::Router;
use crate::exec::operator::OperatorInput;
use crate::exec::saved_state::SavedState;
use crate::types::time::{Interval, START};
use crate::types::{Completeness, Loss, Quality};

/// After so many restarts in one window, the oldest gaps count as observed, and its rates read low.
const MAX_GAPS: usize = 64;

impl Shard<'_> {
    fn take(&mut self, index: usize) -> SavedState {
        let state = &mut self.stages[index];
        SavedState {
            sample_key: self.plan.shedding.keys[index].clone(),
            fingerprint: self.plan.stages[index].fingerprint,
            batches: state.operator.save(),
            losses: std::mem::take(&mut state.losses),
            since: state.since,
            gaps: state.gaps[state.gaps.len().saturating_sub(MAX_GAPS)..].into(),
        }
    }

    /// Writes out the state of a shard that is done.
    pub fn save(mut self) -> Vec<SavedState> {
        (0..self.stages.len()).map(|index| self.take(index)).collect()
    }

    /// A copy of the state of some stages, before it has had any message since it was resumed.
    pub fn snapshot(&mut self, is_wanted: impl Fn(usize) -> bool) -> Vec<SavedState> {
        let plan = self.plan;
        let copy = |index: usize| {
            let saved = self.take(index);
            let state = &mut self.stages[index];
            state.operator = build::build(&plan.stages[index], self.number, &self.context);
            for (side, batch) in &saved.batches {
                state.accept(OperatorInput::of(*side, batch, &batch.borrowed(), &batch.rows(), true));
            }
            self.take_up_losses(index, &saved);
            saved
        };
        (0..plan.stages.len()).filter(|&index| is_wanted(index)).map(copy).collect()
    }

    fn take_up_losses(&mut self, index: usize, saved: &SavedState) {
        for mut loss in saved.losses.iter() {
            // How much a summarised key may lack is not saved, and the keys of a sample are not those of a new plan.
            let is_summary = loss.grade.hides_rows && loss.grade.one_in == 1;
            if is_summary || (loss.grade.keys_one_in > 1 && saved.sample_key != self.plan.shedding.keys[index]) {
                loss.grade =
                    Completeness { quality: Quality::LowerBound, keys_one_in: 1, hides_rows: true, ..loss.grade };
            }
            self.stages[index].lose(&self.plan.stages[index], loss);
        }
    }

    /// Reads state back into the stages that have its fingerprint, sharding it by their own keys.
    /// Any other stage has missed the packets before `now`, and its first windows say so.
    pub fn restore(shards: &mut [Shard], saved: &[SavedState], now: i64) {
        Shard::restore_some(shards, saved, now, |_| true);
    }

    /// Likewise into some stages, in place of what they hold. The rows of shards that are not given are left out.
    pub fn restore_some(shards: &mut [Shard], saved: &[SavedState], now: i64, is_wanted: impl Fn(usize) -> bool) {
        let Some(Shard { plan, context, .. }) = shards.first() else { return };
        let (plan, seed, count) = (*plan, context.seed, context.shards);
        for (index, stage) in plan.stages.iter().enumerate().filter(|(at, _)| plan.runs(*at) && is_wanted(*at)) {
            for shard in shards.iter_mut() {
                let inputs = std::mem::take(&mut shard.stages[index].inputs);
                shard.stages[index] =
                    StageState { inputs, ..StageState::new(plan, index, shard.number, &shard.context) };
            }
            let own: Vec<&SavedState> = saved.iter().filter(|saved| saved.fingerprint == stage.fingerprint).collect();
            let mut router = Router::new(&stage.shard_key, count, seed);
            for (side, batch) in own.iter().flat_map(|saved| &saved.batches).filter(|(_, batch)| batch.len > 0) {
                let columns = &batch.borrowed();
                let parts = Vec::from_iter(router.split(columns, batch.len, &batch.rows()));
                for shard in shards.iter_mut() {
                    shard.stages[index].accept(OperatorInput::of(*side, batch, columns, parts[shard.number], true));
                }
            }
            for shard in shards.iter_mut() {
                let state = &mut shard.stages[index];
                state.since = own.first().map_or(now, |saved| saved.since.min(now));
                state.gaps =
                    own.iter().take(1).flat_map(|saved| &saved.gaps).filter(|gap| gap.to <= now).copied().collect();
                let missed =
                    if own.is_empty() { Some(Interval { from: START, to: now }) } else { state.gaps.last().copied() };
                let edges: Vec<usize> = state.inputs.iter().map(|(edge, _)| *edge).collect();
                own.iter().for_each(|saved| shard.take_up_losses(index, saved));
                missed.into_iter().for_each(|times| edges.iter().for_each(|&edge| shard.lose(edge, Loss::of(times))));
            }
        }
    }
}
