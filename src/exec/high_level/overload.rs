//! The ways in which the runtime can relieve a shard of one query's work. Each of them marks that query's rows as lower
//! bounds, and affects no other query.

use super::shard::Shard;
use super::stage_state::new_operator;
use crate::types::time::{Interval, START};
use crate::types::{Batch, Loss, hash, keep_if};

impl Shard<'_> {
    /// Returns a number that changes whenever the stage has done all the work that is due.
    pub fn idle_count(&self, stage_index: usize) -> u64 {
        self.scheduler.idle_count(stage_index)
    }

    /// Records the loss of a batch that arrived on an edge, in place of processing it.
    pub fn discard_rows(&mut self, edge_index: usize, batch: &Batch) {
        self.discarded_rows += batch.len as u64;
        self.record_edge_loss(edge_index, Loss::discarded(batch.times));
    }

    /// Makes a stage accept only one input row in `one_in` from now on.
    pub fn throttle(&mut self, stage_index: usize, one_in: u64) {
        self.stages[stage_index].keeps_one_in = one_in;
    }

    /// Removes the rows that a throttled stage does not accept from a batch.
    pub(super) fn apply_throttle(&mut self, edge_index: usize, one_in: u64, batch: &mut Batch) {
        let is_in_sample = hash::sample_predicate(one_in);
        let mut rows = batch.all_rows();
        keep_if(&mut rows, |row| is_in_sample(hash::finish(hash::mix(self.throttled_batches << 32, row.into()))));
        self.throttled_batches += 1;
        self.discarded_rows += (batch.len - rows.len()) as u64;
        self.record_edge_loss(edge_index, Loss::discarded(batch.times));

        let mut kept = Batch::default();
        kept.gather(&batch.column_refs(), &rows);
        (batch.columns, batch.len) = (kept.columns, kept.len);
    }

    /// Drops all the state and the unfinished work of a stage, which continues as if it had been created at `now`.
    pub fn restart_stage(&mut self, stage_index: usize, now: i64) {
        self.stages[stage_index].set_operator(new_operator(self.plan, stage_index, self.index, &self.context));
        self.record_input_loss(stage_index, Loss::discarded(Interval { from: START, to: now }));
    }

    /// Returns the number of rows that have been discarded since the last call.
    pub fn take_discarded_rows(&mut self) -> u64 {
        std::mem::take(&mut self.discarded_rows)
    }
}
