//! The order of rows.

use std::cmp::Ordering;

use crate::sql::physical::SortKey;
use crate::types::{Batch, ScalarRef};

pub fn compare_rows(batch: &Batch, keys: &[SortKey], a: u32, b: u32) -> Ordering {
    let by_key = |key: &SortKey| {
        let column = &batch.columns[key.column];
        let (a, b) = (column.cell(a as usize), column.cell(b as usize));
        // A cell's own order has NULL last, and DESC does not move it.
        let reversed = if a == ScalarRef::Null || b == ScalarRef::Null { key.nulls_first } else { key.descending };
        if reversed { b.cmp(&a) } else { a.cmp(&b) }
    };
    keys.iter().map(by_key).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// The numbers of a batch's rows, in order.
pub fn sort_rows(batch: &Batch, keys: &[SortKey]) -> Vec<u32> {
    // A key with one value, such as the window, decides nothing.
    let varies = |key: &SortKey| {
        let column = &batch.columns[key.column];
        (1..batch.len).any(|row| column.cell(row) != column.cell(0))
    };
    let keys: Vec<SortKey> = keys.iter().copied().filter(varies).collect();
    let mut rows = batch.rows();
    rows.sort_unstable_by(|&a, &b| compare_rows(batch, &keys, a, b));
    rows
}
