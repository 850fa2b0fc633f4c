//! ORDER BY with LIMIT: keeps the first rows of each window, in memory proportional to the limit.

use std::collections::BTreeMap;

use super::operator::{Input, Operator, Outlook, emit_all};
use super::order::compare_rows;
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
    /// By their ends.
    open: BTreeMap<i64, Window>,
    bytes: usize,
}

impl Top {
    pub fn new(order: Vec<SortKey>, limit: u64, closes: Temporal, batch_rows: usize) -> Top {
        Top {
            order,
            limit: limit.try_into().unwrap_or(usize::MAX),
            closes,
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
        let batch = &mut self.open.entry(self.closes.end_at(input.times.from)).or_default().rows;
        self.bytes -= batch.bytes();
        batch.append(input.columns, input.rows);
        // Waiting for twice the limit makes the cost of cutting constant for each row.
        if batch.len > self.limit.saturating_mul(2).max(self.batch_rows) {
            cut(batch, &self.order, self.limit);
        }
        self.bytes += batch.bytes();
    }

    fn emit(&mut self, Outlook { watermark, .. }: Outlook, out: &mut Batch) -> bool {
        while let Some(mut entry) = self.open.first_entry().filter(|entry| *entry.key() <= watermark) {
            let (end, window) = (*entry.key(), entry.get_mut());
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
}
