//! One partition's rows in order, and the peers and frame of each.

use std::ops::Range;

use crate::exec::sort::compare_rows;
use crate::sql::physical::{SortKey, WindowFrame};
use crate::types::Batch;

pub struct Rows<'a> {
    pub batch: &'a Batch,
    /// The rows that are to be answered. Those before them are the tail of earlier panes, which holds no peer of theirs.
    pub new: Range<usize>,
    /// How many rows the partition had before the new ones.
    pub before: i64,
    order: &'a [SortKey],
}

impl<'a> Rows<'a> {
    pub fn new(batch: &'a Batch, new_rows: usize, before: i64, order: &'a [SortKey]) -> Rows<'a> {
        Rows { batch, new: batch.len - new_rows..batch.len, before, order }
    }

    /// A row's place in its partition, from 0.
    pub fn place(&self, row: usize) -> i64 {
        self.before + row as i64 - self.new.start as i64
    }

    /// Each new row with its peers: the rows that ORDER BY does not tell from it.
    pub fn with_peers(&self) -> impl Iterator<Item = (usize, Range<usize>)> + Clone {
        let mut peers = 0..0;
        self.new.clone().map(move |row| {
            if row >= peers.end {
                let differs = |other: &usize| compare_rows(self.batch, self.order, row as u32, *other as u32).is_ne();
                peers = row..(row + 1..self.new.end).find(differs).unwrap_or(self.new.end);
            }
            (row, peers.clone())
        })
    }

    /// Each new row's frame. Neither end ever moves back, and an empty one may start after its end.
    pub fn frames(&self, frame: WindowFrame) -> impl Iterator<Item = Range<usize>> {
        let mut reached = [0; 2];
        self.with_peers().map(move |(row, peers)| {
            for (end, at) in reached.iter_mut().enumerate() {
                *at = match frame.bounds[end] {
                    None => end * self.new.end,
                    Some(rows) if !frame.is_range => {
                        (row as i64 + rows + end as i64).clamp(0, self.new.end as i64) as usize
                    }
                    Some(distance) if distance != 0 && !self.batch.columns[self.order[0].column].is_null(row) => {
                        let limit = self.position(row) + i128::from(distance) + end as i128;
                        (*at..self.new.end).find(|&other| self.position(other) >= limit).unwrap_or(self.new.end)
                    }
                    Some(_) => [peers.start, peers.end][end],
                }
                .max(*at);
            }
            reached[0]..reached[1]
        })
    }

    /// Where a row is along ORDER BY's one key. NULL is beyond any distance.
    fn position(&self, row: usize) -> i128 {
        let SortKey { column, descending, nulls_first } = self.order[0];
        match self.batch.columns[column].cell(row).word().map(i128::from) {
            Some(word) if descending => -word,
            Some(word) => word,
            None if nulls_first => i128::MIN,
            None => i128::MAX,
        }
    }
}
