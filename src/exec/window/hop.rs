//! Hopping windows. Each is the merge of its panes' partials, which all the windows over them share.

use std::collections::BTreeMap;

use super::WindowOperator;
use crate::exec::aggregate::Aggregation;
use crate::exec::memory::{Eviction, Part, aim, halve, largest_first};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::sql::physical::{Hop, Temporal};
use crate::types::time::START;
use crate::types::{Batch, ScalarRef, Type};

pub struct Hopping {
    hop: Hop,
    /// Where a partial has its count of rows.
    count_column: usize,
    closes: Temporal,
    /// Those that a window yet to come is over.
    panes: BTreeMap<i64, Vec<Batch>>,
    bytes: usize,
    /// The windows that start before this have been merged.
    next: i64,
    merged: Aggregation,
}

impl Hopping {
    pub fn new(hop: Hop, count_column: usize, closes: Temporal, merged: Aggregation) -> Hopping {
        Hopping { hop, count_column, closes, panes: BTreeMap::new(), bytes: 0, next: START, merged }
    }

    fn keep(&mut self, pane: i64, input: OperatorInput) {
        let mut copy = Batch::default();
        copy.gather(input.columns, input.rows);
        self.bytes += copy.bytes();
        self.panes.entry(pane).or_default().push(copy);
    }

    /// The start of the next window that has rows. The panes before it are dropped.
    fn next_window(&mut self) -> Option<i64> {
        loop {
            let first = self.panes.first_entry()?;
            let before = first.key().saturating_sub(self.hop.size);
            let start =
                self.next.max(before.saturating_sub(before.rem_euclid(self.hop.step)).saturating_add(self.hop.step));
            if start <= *first.key() {
                return Some(start);
            }
            self.bytes -= first.remove().iter().map(Batch::bytes).sum::<usize>();
        }
    }
}

impl WindowOperator for Hopping {
    fn absorb(&mut self, pane: i64, partials: &Batch) {
        self.keep(pane, OperatorInput::of(0, partials, &partials.borrowed(), &partials.rows(), true));
    }

    fn emit(&mut self, outlook: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool {
        while !self.merged.emit(outlook, out) {
            let Some(start) = self.next_window() else { return false };
            let end = start.saturating_add(self.hop.size);
            if next_pane.is_some_and(|pane| pane < end) || self.closes.end_of(start) > outlook.watermark {
                return false;
            }
            for partials in self.panes.range(..end).flat_map(|(_, batches)| batches) {
                self.merged.accept(OperatorInput {
                    window: Some(start),
                    ..OperatorInput::of(0, partials, &partials.borrowed(), &partials.rows(), true)
                });
            }
            self.next = start.saturating_add(self.hop.step);
        }
        true
    }

    fn save(&mut self) -> Vec<Batch> {
        self.bytes = 0;
        let mut batches: Vec<Batch> = std::mem::take(&mut self.panes).into_values().flatten().collect();
        for batch in &mut batches {
            batch.columns.push_mut(Default::default()).repeat(Type::Integer, ScalarRef::Word(self.next), batch.len);
        }
        batches
    }

    fn restore(&mut self, input: OperatorInput) {
        let Some((next, columns)) = input.columns.split_last() else { return };
        self.next = self.next.max(next.words[0]);
        self.keep(columns[0].words[0], OperatorInput { columns, ..input });
    }

    fn bytes(&self) -> usize {
        self.bytes + self.merged.bytes()
    }

    /// Half of the room is left for merging the panes.
    fn give_up(&mut self, most: usize, shortfalls: &mut Vec<Eviction>) {
        let aim = aim(most / 2, self.panes.len());
        while self.bytes > most / 2 {
            for pane in
                largest_first(self.panes.iter().map(|(pane, batches)| (batches.iter().map(Batch::bytes).sum(), *pane)))
            {
                let Some(batches) = (self.bytes > aim).then(|| self.panes.remove(&pane)).flatten() else { return };
                let mut all = Batch::default();
                for batch in batches {
                    self.bytes -= batch.bytes();
                    all.append(&batch.borrowed(), &batch.rows());
                }
                shortfalls.push(Eviction::lost(Part::Pane(pane), halve(&mut all, Some(self.count_column))));
                if all.len > 0 {
                    self.absorb(pane, &all);
                }
            }
        }
    }
}
