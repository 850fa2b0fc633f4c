//! `ORDER BY` with `LIMIT`: keeps the first rows of each window, in memory proportional to the limit.
//!
//! The input, the results and the saved state all have the same columns. There is no pane column: the window that a
//! row belongs to follows from the time of its batch. Rows are emitted in no particular order, because the output
//! sorts them.

use std::collections::BTreeMap;

use crate::exec::memory::{Eviction, EvictionScope, eviction_candidates};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::{SavedPart, side};
use crate::exec::sort::compare_rows;
use crate::sql::physical::{SortKey, Temporal};
use crate::types::time::Interval;
use crate::types::{Batch, Column, keep_if};

/// Identifies a window. Windows are emitted in the order of their ids.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TopNWindowId {
    /// The time at which the window's rows are due.
    end: i64,
    /// The value of the window column, or 0 if there is no such column.
    value: i64,
}

/// The rows that may still be among the first rows of one window.
struct Candidates {
    rows: Batch,
    /// The query's limit, unless eviction has lowered it for this window.
    limit: usize,
    /// Once the window has had `limit` rows, a row cannot be among the first rows if its first sort key comes after
    /// this word. It is `None` until then, and while the bound is not an inline value.
    last_useful_word: Option<i64>,
}

impl Candidates {
    /// Keeps only the first `limit` rows, and updates the bound for later rows.
    fn trim(&mut self, order: &[SortKey]) {
        keep_first_rows(&mut self.rows, order, self.limit);
        let Some(key) = order.first() else { return };
        let column = &self.rows.columns[key.column];
        let words: Option<Vec<i64>> = (0..self.rows.len).map(|row| column.scalar(row).as_word()).collect();
        self.last_useful_word =
            words.and_then(|words| if key.descending { words.into_iter().min() } else { words.into_iter().max() });
    }

    /// Removes from `rows` most of the rows that cannot be among the first rows.
    fn drop_useless_rows(&self, order: &[SortKey], columns: &[&Column], rows: &mut Vec<u32>) {
        if let Some((bound, key)) = self.last_useful_word.zip(order.first())
            && let column = columns[key.column]
            && !column.has_nulls()
            && !column.ty.may_hold_bytes()
        {
            keep_if(rows, |row| {
                let word = column.words[row as usize];
                if key.descending { word >= bound } else { word <= bound }
            });
        }
    }
}

/// The top-N operator. It runs both as a stage and as the partial operator of an edge into that stage.
pub struct TopN {
    order: Vec<SortKey>,
    limit: usize,
    /// Maps a time to the end of the window that contains it.
    window_ends: Temporal,
    batch_rows: usize,
    /// The column that distinguishes windows that are due at the same time, if there can be any.
    window_column: Option<usize>,
    open: BTreeMap<TopNWindowId, Candidates>,
    /// The total size of the rows in `open`.
    open_bytes: usize,
    /// While `open_bytes` exceeds this limit, a partial operator emits its oldest windows before they end. A final
    /// operator has no limit.
    max_open_bytes: usize,
    /// The results of the window that is being emitted.
    results: Batch,
    /// The number of rows of `results` that have been emitted.
    emitted_rows: usize,
}

impl TopN {
    pub fn new(
        order: Vec<SortKey>,
        limit: u64,
        window_column: Option<usize>,
        window_ends: Temporal,
        batch_rows: usize,
    ) -> TopN {
        TopN {
            order,
            limit: limit.try_into().unwrap_or(usize::MAX),
            window_ends,
            batch_rows,
            window_column,
            open: BTreeMap::new(),
            open_bytes: 0,
            max_open_bytes: usize::MAX,
            results: Batch::default(),
            emitted_rows: 0,
        }
    }

    /// Makes this a partial operator, which emits windows early to stay within `max_open_bytes`.
    pub fn with_byte_limit(self, max_open_bytes: usize) -> TopN {
        TopN { max_open_bytes, ..self }
    }

    /// Replaces `results` with the first rows of the oldest window. Returns false if that window is not due.
    fn close_oldest_window(&mut self, watermark: i64) -> bool {
        self.results = Batch::default();
        self.emitted_rows = 0;

        let Some(oldest) = self.open.first_entry() else { return false };
        let is_due = oldest.key().end <= watermark || self.open_bytes > self.max_open_bytes;
        if !is_due {
            return false;
        }
        let (id, Candidates { mut rows, limit, .. }) = oldest.remove_entry();
        self.open_bytes -= rows.allocated_bytes();
        keep_first_rows(&mut rows, &self.order, limit);
        self.results = Batch { times: Interval::at_window_end(id.end), ..rows };
        true
    }
}

/// Reduces `batch` to the `limit` rows that come first in `order`, without sorting them.
fn keep_first_rows(batch: &mut Batch, order: &[SortKey], limit: usize) {
    if batch.len > limit {
        let mut rows = batch.all_rows();
        rows.select_nth_unstable_by(limit, |&a, &b| compare_rows(batch, order, a, b));
        let original = std::mem::take(batch);
        batch.gather(&original.column_refs(), &rows[..limit]);
    }
}

impl Operator for TopN {
    fn accept(&mut self, input: OperatorInput) {
        let window_value = |row: u32| self.window_column.map_or(0, |index| input.columns[index].words[row as usize]);
        for rows in input.rows.chunk_by(|&a, &b| window_value(a) == window_value(b)) {
            let id =
                TopNWindowId { end: self.window_ends.window_end_at(input.times.from), value: window_value(rows[0]) };
            let candidates = self.open.entry(id).or_insert_with(|| Candidates {
                rows: Batch::default(),
                limit: self.limit,
                last_useful_word: None,
            });
            self.open_bytes -= candidates.rows.allocated_bytes();
            let mut rows = rows.to_vec();
            candidates.drop_useless_rows(&self.order, input.columns, &mut rows);
            candidates.rows.append(input.columns, &rows);
            // Selection takes linear time, so waiting for twice the limit makes its cost per row constant.
            if candidates.rows.len > candidates.limit.saturating_mul(2).max(self.batch_rows) {
                candidates.trim(&self.order);
            }
            self.open_bytes += candidates.rows.allocated_bytes();
        }
    }

    fn emit(&mut self, context: EmitContext, out: &mut Batch) -> bool {
        while self.emitted_rows == self.results.len {
            if !self.close_oldest_window(context.watermark) {
                return false;
            }
        }
        let rows: Vec<u32> =
            (self.emitted_rows..self.results.len).take(self.batch_rows).map(|row| row as u32).collect();
        self.emitted_rows += rows.len();
        out.gather(&self.results.column_refs(), &rows);
        out.times = self.results.times;
        true
    }

    /// Each open window is one part, whose `pane` is the window's end and whose item is its position among the windows
    /// with that end.
    fn saved_parts(&self) -> Vec<SavedPart> {
        let ids: Vec<&TopNWindowId> = self.open.keys().collect();
        let same_end = ids.chunk_by(|a, b| a.end == b.end);
        same_end.flat_map(|ids| SavedPart::divide(side::INPUT, ids[0].end, 0..ids.len(), 1)).collect()
    }

    fn save_part(&self, part: &SavedPart) -> Batch {
        let mut windows = self.open.range(TopNWindowId { end: part.pane, value: i64::MIN }..);
        let Some((_, Candidates { rows, limit, .. })) = windows.nth(part.items.start) else { return Batch::default() };
        let mut saved = rows.clone();
        keep_first_rows(&mut saved, &self.order, *limit);
        Batch { times: Interval::at_window_end(part.pane), ..saved }
    }

    fn bytes(&self) -> usize {
        self.open_bytes + self.results.allocated_bytes()
    }

    /// The open windows count twice, because their columns grow by doubling.
    fn peak_bytes(&self, _incoming_rows: usize) -> usize {
        self.bytes() + self.open_bytes
    }

    /// Halves the largest windows. A halved window keeps its lower limit until it ends, so the rows that it emits are
    /// still the first rows, only fewer of them.
    fn evict(&mut self, max_bytes: usize, _incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        // The peak is twice the size, so this leaves the peak at three quarters of the maximum.
        let target_bytes = max_bytes / 8 * 3;
        let halvable = self.open.iter().filter(|(_, candidates)| candidates.rows.len > 1);
        for id in eviction_candidates(halvable.map(|(id, candidates)| (candidates.rows.allocated_bytes(), *id))) {
            if self.open_bytes <= target_bytes {
                return;
            }
            let Some(Candidates { rows, limit, .. }) = self.open.get_mut(&id) else { return };
            let half = rows.len / 2;
            if half < *limit {
                evictions.push(Eviction::dropped(EvictionScope::WindowEnd(id.end), rows.len - half));
                *limit = half;
            }
            self.open_bytes -= rows.allocated_bytes();
            keep_first_rows(rows, &self.order, *limit);
            self.open_bytes += rows.allocated_bytes();
        }
    }

    fn is_backlogged(&self) -> bool {
        self.open_bytes / 2 > self.max_open_bytes
    }
}
