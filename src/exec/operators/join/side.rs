//! One side of a join: the rows that can still match, chained by key.

use std::ops::Range;

use crate::exec::window::PaneBuffer;
use crate::types::Batch;

/// Rows are linked by their numbers counted from 1, and keys are numbered from 1.
pub const NONE: u32 = 0;

pub struct Side {
    pub waiting: PaneBuffer,
    /// In order of pane, and within one of the band's value.
    pub rows: Batch,
    /// The place of that value among the columns. In a join with no band it is the pane.
    value_column: usize,
    /// For each row, its key's number and whether it has matched. A NULL key has none.
    pub keys: Vec<u32>,
    pub matched: Vec<bool>,
    /// For each linked row, the one before it with the same key; and for each key, the last.
    earlier: Vec<u32>,
    last: Vec<u32>,
    /// The rows before this one have left.
    pub first_live: usize,
}

impl Side {
    pub fn new(waiting: PaneBuffer, value_column: usize) -> Side {
        let (rows, keys, matched, earlier, last) = Default::default();
        Side { waiting, rows, value_column, keys, matched, earlier, last, first_live: 0 }
    }

    #[inline]
    pub fn value(&self, row: usize) -> i64 {
        self.rows.columns[self.value_column].words[row]
    }

    /// The pane of the first row that has not left.
    pub fn first_pane(&self) -> Option<i64> {
        (self.first_live < self.rows.len).then(|| self.rows.columns[0].words[self.first_live])
    }

    /// The number of the first row after this pane's.
    pub fn end_of(&self, pane: i64) -> usize {
        self.rows.columns.first().map_or(0, |panes| panes.words.partition_point(|&own| own <= pane))
    }

    /// Adds a pane's rows, whose keys are yet to be numbered.
    pub fn admit(&mut self, pane: Batch) -> Range<usize> {
        let first = self.rows.len;
        if first == 0 {
            self.rows = pane;
        } else if pane.len > 0 {
            self.rows.append(&pane.borrowed(), &pane.rows());
        }
        self.matched.resize(self.rows.len, false);
        first..self.rows.len
    }

    /// The last row with this key among the first `available` whose value is at most `most`, which never falls.
    ///
    /// Rows are linked only once they are within reach, so a walk down a chain passes none that is out of the band.
    #[inline]
    pub fn last_with(&mut self, key: u32, most: i64, available: usize) -> u32 {
        if self.earlier.len() < available && self.value(self.earlier.len()) <= most {
            self.link(most, available);
        }
        self.last.get(key as usize).copied().unwrap_or(NONE)
    }

    fn link(&mut self, most: i64, available: usize) {
        let first = self.earlier.len();
        let values = &self.rows.columns[self.value_column].words[first..available];
        let keys = &self.keys[first..][..values.iter().position(|&value| value > most).unwrap_or(values.len())];
        self.last.resize(self.last.len().max(keys.iter().fold(NONE, |most, &key| most.max(key)) as usize + 1), NONE);
        let last = &mut self.last[..];
        self.earlier.extend(
            keys.iter().zip(first as u32 + 1..).map(|(&key, link)| std::mem::replace(&mut last[key as usize], link)),
        );
    }

    /// Follows a link, if it leads to a row that is still here and whose value is at least `least`. Gives that and the next link.
    #[inline]
    pub fn follow(&self, link: u32, least: i64) -> Option<(u32, u32)> {
        let row = (link as usize).checked_sub(1).filter(|&row| row >= self.first_live && self.value(row) >= least)?;
        Some((row as u32, self.earlier[row]))
    }

    /// Drops the rows that have left, and the numbers of all keys.
    pub fn compact(&mut self) {
        let (old, live): (_, Vec<u32>) =
            (std::mem::take(&mut self.rows), (self.first_live as u32..self.matched.len() as u32).collect());
        self.rows.gather(&old.borrowed(), &live);
        self.matched = self.matched.split_off(std::mem::take(&mut self.first_live));
        (self.keys, self.earlier, self.last) = Default::default();
    }

    pub fn bytes(&self) -> usize {
        let links = self.keys.capacity() + self.earlier.capacity() + self.last.capacity();
        self.rows.bytes() + links * size_of::<u32>() + self.matched.capacity()
    }
}
