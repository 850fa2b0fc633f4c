//! Saves and restores the state of shards, for a change of plan and for checkpoints.
//!
//! State is saved only while the shards are paused: each has [finished](Shard::is_done) its input, so no rows are in
//! flight between stages.

use super::shard::Shard;
use super::stage_state::StageState;
use crate::exec::build::build_operator;
use crate::exec::exchange::Router;
use crate::exec::operator::OperatorInput;
use crate::exec::saved_state::{SavedBatch, SavedState};
use crate::types::time::{Interval, START};
use crate::types::{Completeness, Loss, Quality};

/// The maximum number of downtimes that a stage saves. If a window spans more restarts than this, the oldest downtimes
/// count as observed time, and the window's rates are too low.
const MAX_DOWNTIMES: usize = 64;

impl Shard<'_> {
    /// Moves out the state of every stage. The shard must be done.
    pub fn save(mut self) -> Vec<SavedState> {
        (0..self.stages.len()).map(|stage_index| self.take_stage_state(stage_index)).collect()
    }

    /// Returns a copy of the state of the stages whose indexes pass `is_selected`.
    ///
    /// The shard must have been [resumed](Self::resume), and must not have received a message since.
    pub fn snapshot(&mut self, is_selected: impl Fn(usize) -> bool) -> Vec<SavedState> {
        let stage_indexes = (0..self.plan.stages.len()).filter(|&stage_index| is_selected(stage_index));
        stage_indexes.map(|stage_index| self.copy_stage_state(stage_index)).collect()
    }

    /// Restores saved state into the stages that have the same fingerprint. The number of shards may have changed.
    ///
    /// A stage that has no saved state has missed the packets before `now`, so its first windows are marked incomplete.
    pub fn restore(shards: &mut [Shard], saved: &[SavedState], now: i64) {
        Shard::restore_stages(shards, saved, now, |_| true);
    }

    /// Like [`Self::restore`], but only for the stages whose indexes pass `is_selected`. Their state is replaced.
    ///
    /// `shards` may be a subset of all shards. The saved rows that belong to other shards are skipped.
    pub fn restore_stages(shards: &mut [Shard], saved: &[SavedState], now: i64, is_selected: impl Fn(usize) -> bool) {
        let Some(first_shard) = shards.first() else { return };
        let plan = first_shard.plan;
        let seed = first_shard.context.seed;
        let shard_count = first_shard.context.shards;

        for (stage_index, stage) in plan.stages.iter().enumerate() {
            if !plan.runs_stage(stage_index) || !is_selected(stage_index) {
                continue;
            }
            for shard in shards.iter_mut() {
                shard.clear_stage(stage_index);
            }

            // There is one matching entry for each of the old shards.
            let matching: Vec<&SavedState> =
                saved.iter().filter(|saved| saved.fingerprint == stage.fingerprint).collect();
            let mut router = Router::new(&stage.shard_key, shard_count, seed);
            for SavedBatch { side, batch } in matching.iter().flat_map(|saved| &saved.batches) {
                if batch.len == 0 {
                    continue;
                }
                let columns = batch.column_refs();
                let rows_by_shard: Vec<&[u32]> = router.split(&columns, batch.len, &batch.all_rows()).collect();
                for shard in shards.iter_mut() {
                    let input = OperatorInput::from_partials(*side, batch, &columns, rows_by_shard[shard.index]);
                    shard.stages[stage_index].accept(input);
                }
            }

            for shard in shards.iter_mut() {
                shard.restore_history(stage_index, &matching, now);
            }
        }
    }

    /// Moves out one stage's state. The stage's operator cannot be used afterwards.
    fn take_stage_state(&mut self, stage_index: usize) -> SavedState {
        let state = &mut self.stages[stage_index];
        SavedState {
            fingerprint: self.plan.stages[stage_index].fingerprint,
            batches: state.operator.save(),
            losses: std::mem::take(&mut state.losses),
            sample_key: self.plan.shedding.stage_keys[stage_index].clone(),
            input_start: state.input_start,
            downtimes: state.downtimes[state.downtimes.len().saturating_sub(MAX_DOWNTIMES)..].into(),
        }
    }

    /// Copies one stage's state. An operator can only move its state out, so the state is read back into a new
    /// operator.
    fn copy_stage_state(&mut self, stage_index: usize) -> SavedState {
        let saved = self.take_stage_state(stage_index);
        let state = &mut self.stages[stage_index];
        state.operator = build_operator(&self.plan.stages[stage_index], self.index, &self.context);
        for SavedBatch { side, batch } in &saved.batches {
            state.accept(OperatorInput::from_partials(*side, batch, &batch.column_refs(), &batch.all_rows()));
        }
        self.restore_losses(stage_index, &saved);
        saved
    }

    /// Discards a stage's state, and keeps only the watermarks of its inputs.
    fn clear_stage(&mut self, stage_index: usize) {
        let inputs = std::mem::take(&mut self.stages[stage_index].inputs);
        self.stages[stage_index] = StageState::new(self.plan, stage_index, self.index, &self.context);
        self.stages[stage_index].inputs = inputs;
    }

    /// Restores a stage's input start, downtimes and losses, and records the input that it has missed as a new loss.
    ///
    /// `matching` is the stage's saved state from each old shard. It is empty if the stage is new.
    fn restore_history(&mut self, stage_index: usize, matching: &[&SavedState], now: i64) {
        let state = &mut self.stages[stage_index];
        let missed_input = match matching.first() {
            Some(saved) => {
                state.input_start = saved.input_start.min(now);
                state.downtimes = saved.downtimes.iter().filter(|downtime| downtime.to <= now).copied().collect();
                state.downtimes.last().copied()
            }
            None => {
                state.input_start = now;
                Some(Interval { from: START, to: now })
            }
        };
        let input_edges: Vec<usize> = state.inputs.iter().map(|input| input.edge_index).collect();

        // Keys may have moved between shards, so every shard takes the losses of all old shards.
        for saved in matching {
            self.restore_losses(stage_index, saved);
        }
        if let Some(times) = missed_input {
            for edge_index in input_edges {
                self.record_edge_loss(edge_index, Loss::unrecoverable(times));
            }
        }
    }

    /// Records a stage's saved losses again. A loss whose estimate would no longer be valid becomes a lower bound.
    fn restore_losses(&mut self, stage_index: usize, saved: &SavedState) {
        for mut loss in saved.losses.iter() {
            // After an eviction, the estimate needs a bound on each key's missing rows, and that bound is not saved.
            let is_eviction = loss.completeness.may_omit_rows && loss.completeness.one_in == 1;
            // A sample of keys is not a valid sample if the new plan samples the stage by other columns.
            let has_other_sample_key =
                loss.completeness.keys_one_in > 1 && saved.sample_key != self.plan.shedding.stage_keys[stage_index];
            if is_eviction || has_other_sample_key {
                loss.completeness = Completeness {
                    quality: Quality::LowerBound,
                    keys_one_in: 1,
                    may_omit_rows: true,
                    ..loss.completeness
                };
            }
            self.stages[stage_index].record_loss(&self.plan.stages[stage_index], loss);
        }
    }
}
