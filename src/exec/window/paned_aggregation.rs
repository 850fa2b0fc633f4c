//! The interface of window operators, and the operator that feeds finished panes to one of them.

use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::SavedPart;
use crate::sql::physical::Stage;
use crate::types::Batch;

/// The estimated factor by which a pane's groups grow when a window operator stores them.
const BYTES_PER_PANE_BYTE: usize = 2;

/// Combines finished panes into windows that span several panes.
pub(super) trait WindowOperator: Send {
    /// Merges one batch of a finished pane into the state. A pane may arrive in several batches.
    ///
    /// All rows that were due before this pane have already been emitted.
    fn add_pane(&mut self, pane: i64, partials: &Batch);

    /// Fills `out` with the next rows that are due, like [`Operator::emit`]. Returns false if there are none.
    ///
    /// `next_pane` is the finished pane that will be added next. Windows that depend on it must wait. If `next_pane`
    /// is `None`, every pane that has ended by the watermark has been added.
    fn emit(&mut self, context: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool;

    /// Divides the state into parts, like [`Operator::saved_parts`].
    fn saved_parts(&self) -> Vec<SavedPart>;

    /// Returns a copy of one part. The keys are in the same columns as in the stage's input, so that the stage's shard
    /// key can route the batch.
    fn save_part(&self, part: &SavedPart) -> Batch;

    /// Reads back rows that [`Self::save_part`] produced.
    fn restore(&mut self, input: OperatorInput);

    /// Adapts the operator to a new plan, like [`Operator::rebind`].
    fn rebind(&mut self, _stage: &Stage) {}

    /// Returns the size of the state.
    fn bytes(&self) -> usize;

    /// Evicts the lightest state until the rest fits in `max_bytes`, and appends a record of it to `evictions`.
    fn evict(&mut self, max_bytes: usize, evictions: &mut Vec<Eviction>);
}

/// An operator that produces panes, followed by a window operator that consumes them.
pub(super) struct PanedAggregation<W> {
    panes: Box<dyn Operator>,
    windows: W,
    /// The side under which the state of `windows` is saved. Input on any other side goes to `panes`.
    saved_side: usize,
    /// The next batch of a finished pane, or an empty batch. It waits until all earlier rows have been emitted.
    pending_pane: Batch,
}

impl<W: WindowOperator> PanedAggregation<W> {
    pub(super) fn new(panes: Box<dyn Operator>, windows: W, saved_side: usize) -> Self {
        PanedAggregation { panes, windows, saved_side, pending_pane: Batch::default() }
    }
}

impl<W: WindowOperator> Operator for PanedAggregation<W> {
    fn accept(&mut self, input: OperatorInput) {
        if input.side == self.saved_side {
            self.windows.restore(input);
        } else {
            self.panes.accept(input);
        }
    }

    fn emit(&mut self, context: EmitContext, out: &mut Batch) -> bool {
        let is_source_busy = self.pending_pane.len > 0 || self.panes.emit(context, &mut self.pending_pane);
        if is_source_busy && self.pending_pane.len == 0 {
            // The source has taken a step, and its next pane is not known yet.
            out.len = 0;
            return true;
        }
        let next_pane = is_source_busy.then(|| self.pending_pane.columns[0].words[0]);
        if self.windows.emit(context, next_pane, out) {
            return true;
        }
        let Some(pane) = next_pane else { return false };
        self.windows.add_pane(pane, &self.pending_pane);
        self.pending_pane.len = 0;
        out.len = 0;
        true
    }

    fn saved_parts(&self) -> Vec<SavedPart> {
        self.panes.saved_parts().into_iter().chain(self.windows.saved_parts()).collect()
    }

    fn save_part(&self, part: &SavedPart) -> Batch {
        if part.side == self.saved_side { self.windows.save_part(part) } else { self.panes.save_part(part) }
    }

    fn rebind(&mut self, stage: &Stage) {
        self.windows.rebind(stage);
    }

    fn take_evictions(&mut self) -> Vec<Eviction> {
        self.panes.take_evictions()
    }

    fn bytes(&self) -> usize {
        self.panes.bytes() + self.windows.bytes() + self.pending_pane.allocated_bytes()
    }

    fn peak_bytes(&self, incoming_rows: usize) -> usize {
        BYTES_PER_PANE_BYTE * self.panes.peak_bytes(incoming_rows)
            + self.windows.bytes()
            + self.pending_pane.allocated_bytes()
    }

    /// The windows may keep at least half of `max_bytes`. The open panes get the rest, and at least a quarter.
    fn evict(&mut self, max_bytes: usize, incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        let reserved_for_panes = (BYTES_PER_PANE_BYTE * self.panes.peak_bytes(incoming_rows)).min(max_bytes / 2);
        self.windows.evict(max_bytes - reserved_for_panes, evictions);

        let used_bytes = self.windows.bytes() + self.pending_pane.allocated_bytes();
        let pane_budget = max_bytes.saturating_sub(used_bytes).max(max_bytes / 4);
        self.panes.evict(pane_budget / BYTES_PER_PANE_BYTE, incoming_rows, evictions);
    }
}
