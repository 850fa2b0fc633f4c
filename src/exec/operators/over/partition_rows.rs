//! One partition's rows in `ORDER BY` order, and the peers and the frame of each row.
//!
//! As in SQL, a row's *peers* are the rows that `ORDER BY` ranks equal to it, including the row itself. A row's *frame*
//! is the range of rows that an aggregate, `first_value` or `last_value` covers for it.

use std::ops::Range;

use crate::exec::sort::compare_rows;
use crate::sql::physical::{SortKey, WindowFrame};
use crate::types::Batch;

/// A partition's tail from earlier panes, followed by its rows in the current pane.
pub struct PartitionRows<'a> {
    pub batch: &'a Batch,
    /// The rows of the current pane, which need results. The rows before them are the tail, and are never their peers.
    pub new_rows: Range<usize>,
    /// The number of rows that the partition had in earlier panes, including those that are no longer in the tail.
    earlier_row_count: i64,
    order: &'a [SortKey],
}

/// One of the two ends of a frame. The discriminant is its index in [`WindowFrame::bounds`].
#[derive(Clone, Copy)]
enum FrameBound {
    Start = 0,
    End = 1,
}

impl<'a> PartitionRows<'a> {
    /// The last `new_row_count` rows of `batch` are the new rows.
    pub fn new(batch: &'a Batch, new_row_count: usize, earlier_row_count: i64, order: &'a [SortKey]) -> Self {
        PartitionRows { batch, new_rows: batch.len - new_row_count..batch.len, earlier_row_count, order }
    }

    /// Returns a row's position among all the rows that the partition has ever had, counting from 1.
    pub fn row_number(&self, row: usize) -> i64 {
        self.earlier_row_count + row as i64 - self.new_rows.start as i64 + 1
    }

    /// Iterates over the new rows, each with the range of its peers.
    pub fn with_peers(&self) -> impl Iterator<Item = (usize, Range<usize>)> + Clone {
        let mut peers = 0..0;
        self.new_rows.clone().map(move |row| {
            if row >= peers.end {
                let differs = |other: &usize| compare_rows(self.batch, self.order, row as u32, *other as u32).is_ne();
                peers = row..(row + 1..self.new_rows.end).find(differs).unwrap_or(self.new_rows.end);
            }
            (row, peers.clone())
        })
    }

    /// Iterates over the frames of the new rows. Neither bound ever decreases. An empty frame may start after its end.
    pub fn frames(&self, frame: WindowFrame) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        let mut end = 0;
        self.with_peers().map(move |(row, peers)| {
            start = self.advance_bound(frame, FrameBound::Start, start, row, &peers);
            end = self.advance_bound(frame, FrameBound::End, end, row, &peers);
            start..end
        })
    }

    /// Returns the index of one bound of `row`'s frame, given that bound's index for the previous row.
    #[inline(always)]
    fn advance_bound(
        &self,
        frame: WindowFrame,
        bound: FrameBound,
        previous: usize,
        row: usize,
        peers: &Range<usize>,
    ) -> usize {
        let len = self.new_rows.end;
        let index = match (frame.bounds[bound as usize], bound) {
            // UNBOUNDED PRECEDING and UNBOUNDED FOLLOWING.
            (None, FrameBound::Start) => 0,
            (None, FrameBound::End) => len,
            // ROWS. SQL's end bound is inclusive and a range's is exclusive, so `bound` adds 1 to the end.
            (Some(offset), _) if !frame.is_range => (row as i64 + offset + bound as i64).clamp(0, len as i64) as usize,
            // RANGE with a distance.
            (Some(distance), _) if distance != 0 && !self.batch.columns[self.order[0].column].is_null(row) => {
                let limit = self.order_position(row) + i128::from(distance) + bound as i128;
                (previous..len).find(|&other| self.order_position(other) >= limit).unwrap_or(len)
            }
            // RANGE with CURRENT ROW, or for a row whose key is NULL.
            (Some(_), FrameBound::Start) => peers.start,
            (Some(_), FrameBound::End) => peers.end,
        };
        index.max(previous)
    }

    /// Returns a row's only `ORDER BY` key as a number that increases in sort order. NULL is beyond any distance.
    fn order_position(&self, row: usize) -> i128 {
        let SortKey { column, descending, nulls_first } = self.order[0];
        match self.batch.columns[column].scalar(row).as_word().map(i128::from) {
            Some(word) if descending => -word,
            Some(word) => word,
            None if nulls_first => i128::MIN,
            None => i128::MAX,
        }
    }
}
