//! Buffers rows until their pane ends, for the operators that must process rows in order.
//!
//! Column 0 of the input is the pane. The emitted batches and the saved batches have the same columns as the input.

use std::collections::BTreeMap;

use crate::exec::memory::{Eviction, EvictionScope, eviction_candidates, eviction_target_bytes, keep_heavier_half};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::{SavedPart, side};
use crate::exec::sort::sort_rows;
use crate::sql::physical::{SortKey, Temporal};
use crate::types::Batch;
use crate::types::time::Interval;

/// The maximum number of rows in a saved batch.
const SAVED_PART_ROWS: usize = 4096;

/// The rows of the panes that have not been processed yet.
pub struct PaneBuffer {
    /// Maps a pane's value to the time at which the pane ends.
    pane_ends: Temporal,
    /// The order in which a pane's rows are returned. If it is empty, they are returned in order of arrival.
    order: Vec<SortKey>,
    /// The column that holds each row's eviction weight. Without one, eviction keeps the rows that arrived first.
    weight_column: Option<usize>,
    /// The rows of each pane, by the pane's value.
    panes: BTreeMap<i64, Batch>,
    /// The total size of `panes`.
    bytes: usize,
}

impl PaneBuffer {
    pub fn new(pane_ends: Temporal, order: Vec<SortKey>, weight_column: Option<usize>) -> PaneBuffer {
        PaneBuffer { pane_ends, order, weight_column, panes: BTreeMap::new(), bytes: 0 }
    }

    /// Returns the value of the earliest pane that has rows.
    pub fn first_pane(&self) -> Option<i64> {
        self.panes.first_key_value().map(|(pane, _)| *pane)
    }

    /// Removes a pane and returns its rows in order. If the pane has no rows, the batch has no columns.
    pub fn take_pane(&mut self, pane: i64) -> Batch {
        let rows = self.panes.remove(&pane).unwrap_or_default();
        self.bytes -= rows.allocated_bytes();
        if self.order.is_empty() || rows.len == 0 {
            return rows;
        }
        let mut sorted = Batch::default();
        sorted.gather(&rows.column_refs(), &sort_rows(&rows, &self.order));
        sorted
    }
}

impl Operator for PaneBuffer {
    fn accept(&mut self, input: OperatorInput) {
        input.for_each_window(|pane, rows| {
            let buffered = self.panes.entry(pane).or_default();
            self.bytes -= buffered.allocated_bytes();
            buffered.append(input.columns, rows);
            self.bytes += buffered.allocated_bytes();
        });
    }

    /// Emits a complete pane as one batch, however many rows it has.
    fn emit(&mut self, context: EmitContext, out: &mut Batch) -> bool {
        let Some(pane) = self.first_pane() else { return false };
        let end = self.pane_ends.end_of_value(pane);
        if end > context.watermark {
            return false;
        }
        *out = Batch { times: Interval::at_window_end(end), ..self.take_pane(pane) };
        true
    }

    fn saved_parts(&self) -> Vec<SavedPart> {
        let parts_of =
            |(&pane, rows): (&i64, &Batch)| SavedPart::divide(side::INPUT, pane, 0..rows.len, SAVED_PART_ROWS);
        self.panes.iter().flat_map(parts_of).collect()
    }

    fn save_part(&self, part: &SavedPart) -> Batch {
        part.copy_rows(&self.panes[&part.pane])
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    /// Halves the largest panes until the buffer fits.
    fn evict(&mut self, max_bytes: usize, _incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        let target_bytes = eviction_target_bytes(max_bytes, self.panes.len());
        while self.bytes > max_bytes {
            let pane_sizes = self.panes.iter().map(|(pane, rows)| (rows.allocated_bytes(), *pane));
            for pane in eviction_candidates(pane_sizes) {
                if self.bytes <= target_bytes {
                    return;
                }
                let Some(mut rows) = self.panes.remove(&pane) else { return };
                self.bytes -= rows.allocated_bytes();
                let evicted_rows = keep_heavier_half(&mut rows, self.weight_column);
                evictions.push(Eviction::dropped(EvictionScope::Pane(pane), evicted_rows));
                if rows.len > 0 {
                    self.bytes += rows.allocated_bytes();
                    self.panes.insert(pane, rows);
                }
            }
        }
    }
}
