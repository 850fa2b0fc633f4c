//! The hash join of two inputs within a window.
//!
//! Both sides' rows wait under their window's value. When it ends, the right side is indexed and the
//! left probes it a batch at a time, so however many rows match, none wait in memory.

use std::collections::BTreeMap;

use super::operator::{Input, Operator};
use super::table::{Prober, Table};
use crate::data::Batch;
use crate::data::time::Interval;
use crate::plan::{KeyShape, Temporal};

/// A key's state is its count of rows, then its last row.
const LAST_ROW: usize = 1;
/// Rows are linked by their numbers counted from 1, so that a new slot's 0 ends a chain.
const NO_ROW: u32 = 0;

struct Window {
    end: i64,
    sides: [Batch; 2],
}

impl Window {
    fn bytes(&self) -> usize {
        self.sides.iter().map(Batch::bytes).sum()
    }
}

/// A window that has ended, and is being joined.
struct Matching {
    window: Window,
    index: Table,
    /// For each right row, the one before it with the same key.
    earlier: Vec<u32>,
    /// How many left rows have been probed.
    probed: usize,
    /// Probed left rows, each with the next right row that it matches.
    pending: Vec<(u32, u32)>,
}

pub struct Join {
    prober: Prober,
    key_count: usize,
    closes: Temporal,
    batch_rows: usize,
    open: BTreeMap<i64, Window>,
    open_bytes: usize,
    matching: Option<Matching>,
}

impl Join {
    pub fn new(keys: &[KeyShape], closes: Temporal, batch_rows: usize) -> Join {
        let prober = Prober::new(keys);
        Join { prober, key_count: keys.len(), closes, batch_rows, open: BTreeMap::new(), open_bytes: 0, matching: None }
    }

    fn index(&mut self, window: Window) -> Matching {
        let right = &window.sides[1];
        let (mut index, mut earlier) = (self.prober.table(LAST_ROW + 1), vec![NO_ROW; right.len]);
        let columns = right.borrowed();
        for rows in right.rows().chunks(self.batch_rows) {
            self.prober.insert(&mut index, &columns[1..=self.key_count], rows, 1, |mut hits| {
                hits.each(LAST_ROW, |row, [last]| earlier[row] = std::mem::replace(last, row as u64 + 1) as u32);
            });
        }
        Matching { window, index, earlier, probed: 0, pending: Vec::new() }
    }

    /// The next pairs of left and right rows; none once the window is done.
    fn next_pairs(&mut self, matching: &mut Matching) -> [Vec<u32>; 2] {
        let Matching { window, index, earlier, probed, pending } = matching;
        let left = &window.sides[0];
        while pending.is_empty() && *probed < left.len {
            let rows: Vec<u32> = (*probed..left.len).take(self.batch_rows).map(|row| row as u32).collect();
            *probed += rows.len();
            let keys = &left.borrowed()[1..=self.key_count];
            self.prober.find(index, keys, &rows, |row, state| pending.push((row, state[LAST_ROW] as u32)));
        }
        let mut pairs = [Vec::new(), Vec::new()];
        while pairs[0].len() < self.batch_rows
            && let Some((left, link)) = pending.pop()
        {
            pairs[0].push(left);
            pairs[1].push(link - 1);
            pending.extend(Some((left, earlier[link as usize - 1])).filter(|(_, link)| *link != NO_ROW));
        }
        pairs
    }

    /// The next window that has ended by `watermark` and has rows on both sides.
    fn next_ended(&mut self, watermark: i64) -> Option<Window> {
        loop {
            let window = self.open.first_entry().filter(|entry| entry.get().end <= watermark)?.remove();
            self.open_bytes -= window.bytes();
            if window.sides.iter().all(|side| side.len > 0) {
                return Some(window);
            }
        }
    }
}

impl Operator for Join {
    fn accept(&mut self, input: Input) {
        input.by_window(|value, rows| {
            let new = || Window { end: self.closes.end_of(value), sides: Default::default() };
            let window = self.open.entry(value).or_insert_with(new);
            self.open_bytes -= window.bytes();
            window.sides[input.side].append(input.columns, rows);
            self.open_bytes += window.bytes();
        });
    }

    fn emit(&mut self, watermark: i64, out: &mut Batch) -> bool {
        while let Some(mut matching) =
            self.matching.take().or_else(|| self.next_ended(watermark).map(|w| self.index(w)))
        {
            let pairs = self.next_pairs(&mut matching);
            if pairs[0].is_empty() {
                continue;
            }
            let sides = matching.window.sides.iter().zip(&pairs);
            let sources: Vec<_> =
                sides.flat_map(|(side, rows)| side.columns.iter().map(move |column| (column, rows))).collect();
            out.reset(sources.iter().map(|(column, _)| column.ty));
            out.columns.iter_mut().zip(sources).for_each(|(column, (source, rows))| column.append(source, rows));
            (out.len, out.times) = (pairs[0].len(), Interval::closing(matching.window.end));
            self.matching = Some(matching);
            return true;
        }
        false
    }

    fn save(&mut self) -> Vec<(usize, Batch)> {
        self.open_bytes = 0;
        let sides =
            std::mem::take(&mut self.open).into_values().flat_map(|window| window.sides.into_iter().enumerate());
        sides.filter(|(_, side)| side.len > 0).collect()
    }

    fn affordable_rows(&mut self, input: Input, share: usize) -> Vec<u32> {
        let (share, mut affordable) = (share / self.open.len().max(1), Vec::new());
        input.by_window(|value, rows| {
            if self.open.get(&value).is_none_or(|window| window.sides[input.side].bytes() <= share / 2) {
                affordable.extend(rows);
            }
        });
        affordable
    }

    fn bytes(&self) -> usize {
        let matching = |m: &Matching| m.window.bytes() + m.index.bytes() + size_of_val(&*m.earlier);
        self.open_bytes + self.matching.as_ref().map_or(0, matching)
    }
}
