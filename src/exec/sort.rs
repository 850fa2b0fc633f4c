//! Compares and sorts the rows of a batch by a list of sort keys, as ORDER BY does.

use std::cmp::Ordering;

use crate::sql::physical::SortKey;
use crate::types::{Batch, ScalarRef};

/// Compares two rows of a batch by the first key on which they differ.
pub fn compare_rows(batch: &Batch, keys: &[SortKey], left_row: u32, right_row: u32) -> Ordering {
    for key in keys {
        let column = &batch.columns[key.column];
        let left = column.scalar(left_row as usize);
        let right = column.scalar(right_row as usize);
        // `ScalarRef` orders NULL last. Only NULLS FIRST changes that position, and DESC does not.
        let has_null = left == ScalarRef::Null || right == ScalarRef::Null;
        let is_reversed = if has_null { key.nulls_first } else { key.descending };
        let ordering = if is_reversed { right.cmp(&left) } else { left.cmp(&right) };
        if ordering.is_ne() {
            return ordering;
        }
    }
    Ordering::Equal
}

/// Returns the row indexes of a batch in sorted order. The sort is not stable.
pub fn sort_rows(batch: &Batch, keys: &[SortKey]) -> Vec<u32> {
    sort_row_subset(batch, keys, batch.all_rows())
}

/// Like [`sort_rows`], for some of the rows of a batch.
pub fn sort_row_subset(batch: &Batch, keys: &[SortKey], mut rows: Vec<u32>) -> Vec<u32> {
    // A key that has the same value in every row, as the window usually does, cannot affect the order.
    let varies = |key: &SortKey| {
        let column = &batch.columns[key.column];
        rows.iter().any(|&row| column.scalar(row as usize) != column.scalar(rows[0] as usize))
    };
    let varying_keys: Vec<SortKey> = keys.iter().copied().filter(varies).collect();
    rows.sort_unstable_by(|&a, &b| compare_rows(batch, &varying_keys, a, b));
    rows
}
