//! What operators give up to stay within `--memory`, and how they say so.

use crate::types::{Batch, Quality};

/// The part of a stage's state that something has gone from.
#[derive(Clone, Copy)]
pub enum Part {
    /// The rows or groups filed under this value.
    Pane(i64),
    /// The window that ends then.
    Ending(i64),
    /// What it remembers of keys from window to window.
    History,
}

pub struct Eviction {
    pub part: Part,
    pub quality: Quality,
    /// The groups or rows that have gone. With none, some large states are now approximate.
    pub rows: usize,
}

impl Eviction {
    pub fn lost(part: Part, rows: usize) -> Eviction {
        Eviction { part, quality: Quality::LowerBound, rows }
    }
}

/// Keeps the half of a batch with the most in a column, or else the first half. Gives how many rows have gone.
pub fn halve(batch: &mut Batch, heft: Option<usize>) -> usize {
    let (all, mut rows) = (std::mem::take(batch), Vec::new());
    rows.extend(0..all.len as u32);
    if let Some(heft) = heft.filter(|_| all.len > 0) {
        rows.select_nth_unstable_by_key(all.len / 2, |&row| std::cmp::Reverse(all.columns[heft].words[row as usize]));
    }
    rows.truncate(all.len / 2);
    rows.sort_unstable();
    batch.gather(&all.borrowed(), &rows);
    all.len - batch.len
}

/// With more, it is costly to look through them all.
pub const FEW_PANES: usize = 8;

/// What to get down to. Among many panes that is well below the most, so that it is long until the next search.
pub fn aim(most: usize, panes: usize) -> usize {
    if panes > FEW_PANES { most / 4 * 3 } else { most }
}

/// Those that are at least half the size of the largest, in order of size.
pub fn largest_first<K: Ord>(sizes: impl Iterator<Item = (usize, K)>) -> Vec<K> {
    let mut sizes: Vec<_> = sizes.collect();
    sizes.sort_unstable_by(|a, b| b.0.cmp(&a.0).then(a.1.cmp(&b.1)));
    let least = sizes.first().map_or(0, |(bytes, _)| bytes / 2);
    sizes.into_iter().take_while(|(bytes, _)| *bytes >= least).map(|(_, key)| key).collect()
}
