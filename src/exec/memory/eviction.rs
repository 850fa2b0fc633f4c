//! The record of an eviction, and the eviction policies that several operators share.

use std::cmp::Reverse;

use crate::types::{Batch, Quality};

/// With more panes than this, it is too costly to handle each pane separately at every eviction.
pub const MANY_PANES_THRESHOLD: usize = 8;

/// The part of a stage's state that an eviction affected.
#[derive(Clone, Copy)]
pub enum EvictionScope {
    /// The rows or groups that have this value in their pane column.
    Pane(i64),
    /// The window that ends at this time.
    WindowEnd(i64),
    /// The state that the stage keeps for each key from one window to the next.
    History,
}

/// A record of state that an operator dropped or approximated to stay within its memory limit.
pub struct Eviction {
    pub scope: EvictionScope,
    /// The best quality that the affected results can still have.
    pub quality: Quality,
    /// The number of groups or rows that were dropped. The number is 0 if large states were only made approximate.
    pub rows: usize,
}

impl Eviction {
    /// Returns the record of `rows` groups or rows whose loss turns the affected results into lower bounds.
    pub fn dropped(scope: EvictionScope, rows: usize) -> Eviction {
        Eviction { scope, quality: Quality::LowerBound, rows }
    }
}

/// Drops half of the rows of a batch, rounded up, and returns the number of dropped rows.
///
/// Keeps the rows with the largest values in `weight_column`, or the first rows if there is no such column. The rows
/// that remain keep their order.
pub fn keep_heavier_half(batch: &mut Batch, weight_column: Option<usize>) -> usize {
    let original = std::mem::take(batch);
    let kept_count = original.len / 2;
    let mut rows = original.all_rows();
    if let Some(weight_column) = weight_column
        && original.len > 0
    {
        let weights = &original.columns[weight_column].words;
        rows.select_nth_unstable_by_key(kept_count, |&row| Reverse(weights[row as usize]));
    }
    rows.truncate(kept_count);
    rows.sort_unstable();
    batch.gather(&original.column_refs(), &rows);
    original.len - batch.len
}

/// Returns the size in bytes to which an operator that has exceeded `max_bytes` should shrink.
///
/// An operator with many panes shrinks to three quarters of the limit, so that it need not search them again soon.
pub fn eviction_target_bytes(max_bytes: usize, pane_count: usize) -> usize {
    if pane_count > MANY_PANES_THRESHOLD { max_bytes / 4 * 3 } else { max_bytes }
}

/// Chooses the panes or windows to evict from, given pairs of a size in bytes and a key.
///
/// Returns the keys whose size is at least half of the largest size, largest first. Ties are in key order.
pub fn eviction_candidates<K: Ord>(sizes: impl Iterator<Item = (usize, K)>) -> Vec<K> {
    let mut sizes: Vec<_> = sizes.collect();
    sizes.sort_unstable_by(|(a_bytes, a_key), (b_bytes, b_key)| b_bytes.cmp(a_bytes).then(a_key.cmp(b_key)));
    let min_bytes = sizes.first().map_or(0, |(largest_bytes, _)| largest_bytes / 2);
    sizes.into_iter().take_while(|(bytes, _)| *bytes >= min_bytes).map(|(_, key)| key).collect()
}
