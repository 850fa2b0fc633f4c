//! Rows that wait under their pane until it has ended, for the operators that must see them in order.

use std::collections::BTreeMap;

use crate::exec::memory::{Eviction, Part, aim, halve, largest_first};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::sort::sort_rows;
use crate::sql::physical::{SortKey, Temporal};
use crate::types::Batch;
use crate::types::time::Interval;

pub struct PaneBuffer {
    closes: Temporal,
    order: Vec<SortKey>,
    /// The column that shows which rows to keep when not all can be.
    heft: Option<usize>,
    panes: BTreeMap<i64, Batch>,
    bytes: usize,
}

impl PaneBuffer {
    /// With no `order`, a pane's rows leave as they came.
    pub fn new(closes: Temporal, order: Vec<SortKey>, heft: Option<usize>) -> PaneBuffer {
        PaneBuffer { closes, order, heft, panes: BTreeMap::new(), bytes: 0 }
    }

    pub fn first(&self) -> Option<i64> {
        self.panes.first_key_value().map(|(value, _)| *value)
    }

    /// A pane's rows, in order.
    pub fn take(&mut self, value: i64) -> Batch {
        let rows = self.panes.remove(&value).unwrap_or_default();
        self.bytes -= rows.bytes();
        if self.order.is_empty() || rows.len == 0 {
            return rows;
        }
        let mut sorted = Batch::default();
        sorted.gather(&rows.borrowed(), &sort_rows(&rows, &self.order));
        sorted
    }
}

/// It emits a whole pane at a time.
impl Operator for PaneBuffer {
    fn accept(&mut self, input: OperatorInput) {
        input.by_window(|value, rows| {
            let pane = self.panes.entry(value).or_default();
            self.bytes -= pane.bytes();
            pane.append(input.columns, rows);
            self.bytes += pane.bytes();
        });
    }

    fn emit(&mut self, outlook: EmitContext, out: &mut Batch) -> bool {
        let first = self.first().map(|value| (value, self.closes.end_of(value)));
        let Some((value, end)) = first.filter(|(_, end)| *end <= outlook.watermark) else { return false };
        *out = Batch { times: Interval::closing(end), ..self.take(value) };
        true
    }

    fn save(&mut self) -> Vec<(usize, Batch)> {
        self.bytes = 0;
        std::mem::take(&mut self.panes).into_values().map(|rows| (0, rows)).collect()
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn give_up(&mut self, most: usize, _coming: usize, shortfalls: &mut Vec<Eviction>) {
        let aim = aim(most, self.panes.len());
        while self.bytes > most {
            for value in largest_first(self.panes.iter().map(|(value, pane)| (pane.bytes(), *value))) {
                let Some(mut pane) = (self.bytes > aim).then(|| self.panes.remove(&value)).flatten() else { return };
                self.bytes -= pane.bytes();
                shortfalls.push(Eviction::lost(Part::Pane(value), halve(&mut pane, self.heft)));
                if pane.len > 0 {
                    self.bytes += pane.bytes();
                    self.panes.insert(value, pane);
                }
            }
        }
    }
}
