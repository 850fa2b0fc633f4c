//! One side of a join: the rows that can still match, chained by key.
//!
//! A chain leads from the newest row of a key to the oldest. A *link* is a row index plus one, so that 0 can end a
//! chain. For example, these rows have two keys:
//!
//! ```text
//! row index      0  1  2  3
//! key_ids        1  2  1  1
//! previous_link  0  0  1  3      chain_heads = [0, 4, 2], so the chain of key 1 is rows 3, 2 and 0
//! ```
//!
//! Rows are in ascending order of their band value, and are linked only when a probe's upper bound reaches them. A
//! probe therefore starts at a row that is within its upper bound, and stops at the first row below its lower bound.
//! It never has to skip a row that is outside the band.

use std::ops::Range;

use crate::exec::window::PaneBuffer;
use crate::types::Batch;

/// The key id of a row that cannot match anything. Real key ids start at 1.
pub const NO_KEY: u32 = 0;
/// The link that ends a chain.
const END_OF_CHAIN: u32 = 0;

/// A row that was reached by following a link.
pub struct ChainEntry {
    pub row: u32,
    /// The link to the next older row with the same key.
    pub next_link: u32,
}

/// The state of one of a join's two inputs.
pub struct JoinSide {
    /// The rows whose pane has not been joined yet.
    pub buffer: PaneBuffer,
    /// The rows whose pane has ended, ordered by pane and then by band value.
    pub rows: Batch,
    /// The column that holds the band value. A window join uses the pane column.
    band_column: usize,
    /// The key id of each row, as far as ids have been assigned. A row with a NULL key has [`NO_KEY`].
    pub key_ids: Vec<u32>,
    /// Whether each row has matched a row of the other side.
    pub has_matched: Vec<bool>,
    /// For each row that has been linked, the link to the previous row with the same key.
    previous_link: Vec<u32>,
    /// For each key id, the link to the newest linked row.
    chain_heads: Vec<u32>,
    /// The rows before this index have expired. They take up memory until [`Self::compact`] is called.
    pub first_live_row: usize,
}

impl JoinSide {
    pub fn new(buffer: PaneBuffer, band_column: usize) -> JoinSide {
        JoinSide {
            buffer,
            rows: Batch::default(),
            band_column,
            key_ids: Vec::new(),
            has_matched: Vec::new(),
            previous_link: Vec::new(),
            chain_heads: Vec::new(),
            first_live_row: 0,
        }
    }

    #[inline]
    pub fn band_value(&self, row: usize) -> i64 {
        self.rows.columns[self.band_column].words[row]
    }

    /// Returns the pane of the oldest row that has not expired.
    pub fn first_live_pane(&self) -> Option<i64> {
        (self.first_live_row < self.rows.len).then(|| self.rows.columns[0].words[self.first_live_row])
    }

    /// Returns the index of the first row that belongs to a pane after `pane`.
    pub fn first_row_after(&self, pane: i64) -> usize {
        self.rows.columns.first().map_or(0, |panes| panes.words.partition_point(|&row_pane| row_pane <= pane))
    }

    /// Appends the sorted rows of a pane, and returns their indexes. The caller must assign their key ids.
    pub fn append_pane(&mut self, pane: Batch) -> Range<usize> {
        let first_new_row = self.rows.len;
        if first_new_row == 0 {
            self.rows = pane;
        } else if pane.len > 0 {
            self.rows.append(&pane.column_refs(), &pane.all_rows());
        }
        self.has_matched.resize(self.rows.len, false);
        first_new_row..self.rows.len
    }

    /// Returns the link to the newest row that has `key_id` and a band value of at most `max_value`.
    ///
    /// Only the first `visible_rows` rows are considered. `max_value` must not decrease from one call to the next,
    /// because rows are never unlinked.
    #[inline]
    pub fn chain_head(&mut self, key_id: u32, max_value: i64, visible_rows: usize) -> u32 {
        let first_unlinked = self.previous_link.len();
        if first_unlinked < visible_rows && self.band_value(first_unlinked) <= max_value {
            self.link_rows(max_value, visible_rows);
        }
        self.chain_heads.get(key_id as usize).copied().unwrap_or(END_OF_CHAIN)
    }

    /// Adds to the chains the unlinked visible rows whose band value is at most `max_value`.
    fn link_rows(&mut self, max_value: i64, visible_rows: usize) {
        let first_unlinked = self.previous_link.len();
        let values = &self.rows.columns[self.band_column].words[first_unlinked..visible_rows];
        let count = values.iter().position(|&value| value > max_value).unwrap_or(values.len());
        let key_ids = &self.key_ids[first_unlinked..][..count];

        let max_key_id = key_ids.iter().fold(NO_KEY, |max, &key_id| max.max(key_id));
        self.chain_heads.resize(self.chain_heads.len().max(max_key_id as usize + 1), END_OF_CHAIN);

        // Each row becomes the head of its key's chain, and points to the previous head.
        let chain_heads = &mut self.chain_heads[..];
        let links = first_unlinked as u32 + 1..;
        self.previous_link.extend(
            key_ids.iter().zip(links).map(|(&key_id, link)| std::mem::replace(&mut chain_heads[key_id as usize], link)),
        );
    }

    /// Follows a link. Returns `None` at the end of the chain, at an expired row, or at a value below `min_value`.
    #[inline]
    pub fn follow_link(&self, link: u32, min_value: i64) -> Option<ChainEntry> {
        let row = (link as usize).checked_sub(1)?;
        if row < self.first_live_row || self.band_value(row) < min_value {
            return None;
        }
        Some(ChainEntry { row: row as u32, next_link: self.previous_link[row] })
    }

    /// Frees the expired rows. This also discards all key ids and chains, which are rebuilt for the next pane.
    pub fn compact(&mut self) {
        let old_rows = std::mem::take(&mut self.rows);
        let live_rows: Vec<u32> = (self.first_live_row as u32..self.has_matched.len() as u32).collect();
        self.rows.gather(&old_rows.column_refs(), &live_rows);
        self.has_matched = self.has_matched.split_off(self.first_live_row);
        self.first_live_row = 0;
        self.key_ids = Vec::new();
        self.previous_link = Vec::new();
        self.chain_heads = Vec::new();
    }

    /// Returns the size of the joined rows and their chains. It does not include `buffer`.
    pub fn joined_bytes(&self) -> usize {
        let index_entries = self.key_ids.capacity() + self.previous_link.capacity() + self.chain_heads.capacity();
        self.rows.allocated_bytes() + index_entries * size_of::<u32>() + self.has_matched.capacity()
    }
}
