//! ORDER BY with LIMIT: keeps the first rows of each window, in memory proportional to the limit.

use std::collections::BTreeMap;

use super::operator::{Input, Operator, Outlook, emit_all};
use super::order::compare_rows;
use super::relief::{Part, Shortfall};
use crate::data::Batch;
use crate::data::time::Interval;
use crate::plan::{SortKey, Temporal};

#[derive(Default)]
struct Window {
    rows: Batch,
    emitted: usize,
}

pub struct Top {
    order: Vec<SortKey>,
    limit: usize,
    closes: Temporal,
    batch_rows: usize,
    /// The column that tells apart the windows that end at once.
    window: Option<usize>,
    /// By their ends, and then by that.
    open: BTreeMap<(i64, i64), Window>,
    bytes: usize,
}

impl Top {
    pub fn new(order: Vec<SortKey>, limit: u64, window: Option<usize>, closes: Temporal, batch_rows: usize) -> Top {
        Top {
            order,
            limit: limit.try_into().unwrap_or(usize::MAX),
            closes,
            window,
            batch_rows,
            open: BTreeMap::new(),
            bytes: 0,
        }
    }
}

/// Keeps the first `limit` rows, in no particular order: the output sorts them.
fn cut(batch: &mut Batch, order: &[SortKey], limit: usize) {
    if batch.len > limit {
        let mut rows = batch.rows();
        rows.select_nth_unstable_by(limit, |&a, &b| compare_rows(batch, order, a, b));
        let all = std::mem::take(batch);
        batch.gather(&all.borrowed(), &rows[..limit]);
    }
}

impl Operator for Top {
    fn accept(&mut self, input: Input) {
        let window = |row: &u32| self.window.map_or(0, |at| input.columns[at].words[*row as usize]);
        for rows in input.rows.chunk_by(|a, b| window(a) == window(b)) {
            let batch =
                &mut self.open.entry((self.closes.end_at(input.times.from), window(&rows[0]))).or_default().rows;
            self.bytes -= batch.bytes();
            batch.append(input.columns, rows);
            // Waiting for twice the limit makes the cost of cutting constant for each row.
            if batch.len > self.limit.saturating_mul(2).max(self.batch_rows) {
                cut(batch, &self.order, self.limit);
            }
            self.bytes += batch.bytes();
        }
    }

    fn emit(&mut self, Outlook { watermark, .. }: Outlook, out: &mut Batch) -> bool {
        while let Some(mut entry) = self.open.first_entry().filter(|entry| entry.key().0 <= watermark) {
            let (end, window) = (entry.key().0, entry.get_mut());
            self.bytes -= window.rows.bytes();
            cut(&mut window.rows, &self.order, self.limit);
            let rows: Vec<u32> =
                (window.emitted..window.rows.len).take(self.batch_rows).map(|row| row as u32).collect();
            if rows.is_empty() {
                entry.remove();
                continue;
            }
            self.bytes += window.rows.bytes();
            window.emitted += rows.len();
            out.gather(&window.rows.borrowed(), &rows);
            out.times = Interval::closing(end);
            return true;
        }
        false
    }

    fn save(&mut self) -> Vec<(usize, Batch)> {
        emit_all(self)
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    /// It is the last rows of the order that go.
    fn give_up(&mut self, most: usize, _coming: usize, shortfalls: &mut Vec<Shortfall>) {
        while self.bytes > most {
            let waiting = self.open.iter_mut().filter(|(_, window)| window.emitted == 0 && window.rows.len > 1);
            let Some((&(end, _), Window { rows, .. })) = waiting.max_by_key(|(_, window)| window.rows.bytes()) else {
                return;
            };
            let (before, half) = (rows.len, rows.len / 2);
            self.bytes -= rows.bytes();
            cut(rows, &self.order, half);
            self.bytes += rows.bytes();
            shortfalls.extend((half < self.limit).then(|| Shortfall::lost(Part::Ending(end), before - half)));
        }
    }
}
