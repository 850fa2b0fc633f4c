//! Sorts the rows of a window in bounded steps, so that a window of millions of rows delays no alert.
//!
//! Each step sorts one run of rows. The runs are then merged as the rows are emitted.

use crate::exec::{compare_rows, sort_row_subset};
use crate::sql::physical::SortKey;
use crate::types::Batch;

pub struct RowOrder {
    /// The rows from this index on are not in any run yet.
    unsorted_start: usize,
    /// Each run is in descending order, so that its next row is its last. The runs are in descending order of those rows.
    runs: Vec<Vec<u32>>,
}

impl RowOrder {
    pub fn new() -> RowOrder {
        RowOrder { unsorted_start: 0, runs: Vec::new() }
    }

    /// Sorts a run of up to `max_rows` rows, and returns their number. The result is 0 once all rows are in runs.
    pub fn sort_run(&mut self, batch: &Batch, keys: &[SortKey], max_rows: usize) -> usize {
        let start = self.unsorted_start;
        self.unsorted_start = start.saturating_add(max_rows).min(batch.len);
        let mut run = sort_row_subset(batch, keys, (start as u32..self.unsorted_start as u32).collect());
        run.reverse();
        self.insert(run, batch, keys);
        self.unsorted_start - start
    }

    pub fn is_sorted(&self, batch: &Batch) -> bool {
        self.unsorted_start == batch.len
    }

    fn insert(&mut self, run: Vec<u32>, batch: &Batch, keys: &[SortKey]) {
        let Some(&row) = run.last() else { return };
        let is_later =
            |other: &Vec<u32>| other.last().is_some_and(|&other| compare_rows(batch, keys, other, row).is_ge());
        self.runs.insert(self.runs.partition_point(is_later), run);
    }

    /// Removes and returns the next row. All rows must be in runs.
    pub fn pop(&mut self, batch: &Batch, keys: &[SortKey]) -> Option<u32> {
        let mut run = self.runs.pop()?;
        let row = run.pop();
        self.insert(run, batch, keys);
        row
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{Column, Type};

    #[test]
    fn merged_runs_are_in_the_order_of_one_sort() {
        let mut column = Column::new(Type::Integer);
        column.words.extend((0..1000).map(|n| n * 7919 % 1000));
        let batch = Batch { len: 1000, columns: vec![column], ..Batch::default() };
        let keys = [SortKey::ascending(0)];
        let mut order = RowOrder::new();
        while order.sort_run(&batch, &keys, 64) > 0 {}
        let values = std::iter::from_fn(|| order.pop(&batch, &keys)).map(|row| batch.columns[0].words[row as usize]);
        assert!(values.eq(0..1000));
    }
}
