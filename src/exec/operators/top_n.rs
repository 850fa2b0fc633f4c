//! ORDER BY with LIMIT: keeps the first rows of each window, in memory proportional to the limit.

use std::collections::BTreeMap;

use crate::exec::memory::{Eviction, Part, largest_first};
use crate::exec::operator::{EmitContext, Operator, OperatorInput, emit_all};
use crate::exec::sort::compare_rows;
use crate::sql::physical::{SortKey, Temporal};
use crate::types::Batch;
use crate::types::time::Interval;

struct Window {
    rows: Batch,
    limit: usize,
}

pub struct TopN {
    order: Vec<SortKey>,
    limit: usize,
    closes: Temporal,
    batch_rows: usize,
    /// The column that tells apart the windows that end at once.
    window: Option<usize>,
    /// By their ends, and then by that.
    open: BTreeMap<(i64, i64), Window>,
    bytes: usize,
    /// As a combiner, it sends its windows on early when they hold more than this.
    most_bytes: usize,
    leaving: Batch,
    emitted: usize,
}

impl TopN {
    pub fn new(order: Vec<SortKey>, limit: u64, window: Option<usize>, closes: Temporal, batch_rows: usize) -> TopN {
        TopN {
            order,
            limit: limit.try_into().unwrap_or(usize::MAX),
            closes,
            window,
            batch_rows,
            open: BTreeMap::new(),
            bytes: 0,
            most_bytes: usize::MAX,
            leaving: Batch::default(),
            emitted: 0,
        }
    }

    pub fn within(self, most_bytes: usize) -> TopN {
        TopN { most_bytes, ..self }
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

impl Operator for TopN {
    fn accept(&mut self, input: OperatorInput) {
        let window = |row: &u32| self.window.map_or(0, |at| input.columns[at].words[*row as usize]);
        for rows in input.rows.chunk_by(|a, b| window(a) == window(b)) {
            let key = (self.closes.end_at(input.times.from), window(&rows[0]));
            let Window { rows: batch, limit } =
                self.open.entry(key).or_insert_with(|| Window { rows: Batch::default(), limit: self.limit });
            self.bytes -= batch.bytes();
            batch.append(input.columns, rows);
            // Waiting for twice the limit makes the cost of cutting constant for each row.
            if batch.len > limit.saturating_mul(2).max(self.batch_rows) {
                cut(batch, &self.order, *limit);
            }
            self.bytes += batch.bytes();
        }
    }

    fn emit(&mut self, EmitContext { watermark, .. }: EmitContext, out: &mut Batch) -> bool {
        while self.emitted == self.leaving.len {
            let due =
                self.open.first_entry().filter(|entry| entry.key().0 <= watermark || self.bytes > self.most_bytes);
            (self.leaving, self.emitted) = (Batch::default(), 0);
            let Some(((end, _), Window { mut rows, limit })) = due.map(|entry| entry.remove_entry()) else {
                return false;
            };
            self.bytes -= rows.bytes();
            cut(&mut rows, &self.order, limit);
            self.leaving = Batch { times: Interval::closing(end), ..rows };
        }
        let rows: Vec<u32> = (self.emitted..self.leaving.len).take(self.batch_rows).map(|row| row as u32).collect();
        self.emitted += rows.len();
        out.gather(&self.leaving.borrowed(), &rows);
        out.times = self.leaving.times;
        true
    }

    fn save(&mut self) -> Vec<(usize, Batch)> {
        emit_all(self)
    }

    fn bytes(&self) -> usize {
        self.bytes + self.leaving.bytes()
    }

    /// Its rows grow by doubling.
    fn peak_bytes(&self, _coming: usize) -> usize {
        self.bytes() + self.bytes
    }

    /// A window's limit is lowered for good, so that the rows that it gives are still the first.
    fn give_up(&mut self, most: usize, _coming: usize, shortfalls: &mut Vec<Eviction>) {
        let sizes =
            self.open.iter().filter(|(_, window)| window.rows.len > 1).map(|(key, window)| (window.rows.bytes(), *key));
        for key in largest_first(sizes) {
            let Some(Window { rows, limit }) = self.open.get_mut(&key).filter(|_| self.bytes > most / 8 * 3) else {
                return;
            };
            let (before, half) = (rows.len, rows.len / 2);
            shortfalls.extend((half < *limit).then(|| Eviction::lost(Part::Ending(key.0), before - half)));
            (*limit, self.bytes) = (half.min(*limit), self.bytes - rows.bytes());
            cut(rows, &self.order, *limit);
            self.bytes += rows.bytes();
        }
    }

    fn is_overdue(&self) -> bool {
        self.bytes / 2 > self.most_bytes
    }
}
