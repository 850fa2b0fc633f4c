//! Hopping windows, which Flink's DataStream API calls sliding windows.
//!
//! The partial aggregates of each pane are stored once, and shared by all the windows that overlap the pane. When a
//! window ends, its panes are merged. The length of a pane is the greatest common divisor of the size and the step.
//! For example, `hop(9s, 3s)` has panes of 3 s:
//!
//! ```text
//! panes       | 0 | 3 | 6 | 9 | 12 |
//! window 0    |-----------|            merges panes 0, 3 and 6 at 9 s; pane 0 is then dropped
//! window 3        |-----------|        merges panes 3, 6 and 9 at 12 s
//! ```
//!
//! The value of a pane or of a window is its start time in nanoseconds.
//!
//! ```text
//! results  window | keys... | result of each aggregate...     (partials, if another window operator follows)
//! saved    pane   | keys... | row count | state of each aggregate... | start of the next window to emit
//! ```

use std::collections::BTreeMap;

use super::paned_aggregation::WindowOperator;
use crate::exec::aggregate::HashAggregation;
use crate::exec::memory::{Eviction, EvictionScope, eviction_candidates, eviction_target_bytes, keep_heavier_half};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::side;
use crate::sql::physical::{Hop, Temporal};
use crate::types::time::START;
use crate::types::{Batch, Column, ScalarRef, Type};

/// The window operator for `hop(size, step)`.
pub(super) struct HoppingWindows {
    hop: Hop,
    /// The column of a partial that holds the group's row count, which is its eviction weight.
    row_count_column: usize,
    /// Maps a window's start to the time at which its results are due.
    window_ends: Temporal,
    /// The partials of each pane that a later window still needs.
    panes: BTreeMap<i64, Vec<Batch>>,
    /// The total size of `panes`.
    pane_bytes: usize,
    /// All windows that start before this time have been merged.
    next_start: i64,
    /// Merges the panes of one window at a time, and emits the window's rows.
    merger: HashAggregation,
}

impl HoppingWindows {
    pub(super) fn new(hop: Hop, row_count_column: usize, window_ends: Temporal, merger: HashAggregation) -> Self {
        HoppingWindows {
            hop,
            row_count_column,
            window_ends,
            panes: BTreeMap::new(),
            pane_bytes: 0,
            next_start: START,
            merger,
        }
    }

    /// Stores a copy of some of a pane's partials.
    fn store_partials(&mut self, pane: i64, columns: &[&Column], rows: &[u32]) {
        let mut partials = Batch::default();
        partials.gather(columns, rows);
        self.pane_bytes += partials.allocated_bytes();
        self.panes.entry(pane).or_default().push(partials);
    }

    /// Returns the start of the next window that has rows, and drops the panes before that window.
    fn advance_to_next_window(&mut self) -> Option<i64> {
        let Hop { size_ns, step_ns } = self.hop;
        loop {
            let oldest = self.panes.first_entry()?;
            let pane = *oldest.key();
            // The earliest window that reaches the pane starts at the first multiple of the step after `pane - size`.
            let too_early = pane.saturating_sub(size_ns);
            let earliest_start = too_early.saturating_sub(too_early.rem_euclid(step_ns)).saturating_add(step_ns);
            let start = self.next_start.max(earliest_start);
            if start <= pane {
                return Some(start);
            }
            self.pane_bytes -= total_bytes(&oldest.remove());
        }
    }
}

fn total_bytes(batches: &[Batch]) -> usize {
    batches.iter().map(Batch::allocated_bytes).sum()
}

impl WindowOperator for HoppingWindows {
    fn add_pane(&mut self, pane: i64, partials: &Batch) {
        self.store_partials(pane, &partials.column_refs(), &partials.all_rows());
    }

    fn emit(&mut self, context: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool {
        while !self.merger.emit(context, out) {
            let Some(start) = self.advance_to_next_window() else { return false };
            let end = start.saturating_add(self.hop.size_ns);
            let needs_next_pane = next_pane.is_some_and(|pane| pane < end);
            if needs_next_pane || self.window_ends.end_of_value(start) > context.watermark {
                return false;
            }
            for partials in self.panes.range(..end).flat_map(|(_, batches)| batches) {
                let columns = partials.column_refs();
                let rows = partials.all_rows();
                let input = OperatorInput::from_partials(side::INPUT, partials, &columns, &rows);
                self.merger.accept(OperatorInput { window: Some(start), ..input });
            }
            self.next_start = start.saturating_add(self.hop.step_ns);
        }
        true
    }

    fn save(&mut self) -> Vec<Batch> {
        self.pane_bytes = 0;
        let mut batches: Vec<Batch> = std::mem::take(&mut self.panes).into_values().flatten().collect();
        for batch in &mut batches {
            let mut next_starts = Column::default();
            next_starts.fill_constant(Type::Integer, ScalarRef::Inline(self.next_start), batch.len);
            batch.columns.push(next_starts);
        }
        batches
    }

    fn restore(&mut self, input: OperatorInput) {
        let Some((next_starts, partials)) = input.columns.split_last() else { return };
        // All rows of a saved batch have the same pane and the same next start.
        self.next_start = self.next_start.max(next_starts.words[0]);
        self.store_partials(partials[0].words[0], partials, input.rows);
    }

    fn bytes(&self) -> usize {
        self.pane_bytes + self.merger.bytes()
    }

    /// Halves the largest panes until they fit in half of `max_bytes`. The other half is left for merging them.
    fn evict(&mut self, max_bytes: usize, evictions: &mut Vec<Eviction>) {
        let max_pane_bytes = max_bytes / 2;
        let target_bytes = eviction_target_bytes(max_pane_bytes, self.panes.len());
        while self.pane_bytes > max_pane_bytes {
            let pane_sizes = self.panes.iter().map(|(pane, batches)| (total_bytes(batches), *pane));
            for pane in eviction_candidates(pane_sizes) {
                if self.pane_bytes <= target_bytes {
                    return;
                }
                let Some(batches) = self.panes.remove(&pane) else { return };
                let mut partials = Batch::default();
                for batch in batches {
                    self.pane_bytes -= batch.allocated_bytes();
                    partials.append(&batch.column_refs(), &batch.all_rows());
                }
                let evicted_groups = keep_heavier_half(&mut partials, Some(self.row_count_column));
                evictions.push(Eviction::dropped(EvictionScope::Pane(pane), evicted_groups));
                if partials.len > 0 {
                    self.add_pane(pane, &partials);
                }
            }
        }
    }
}
