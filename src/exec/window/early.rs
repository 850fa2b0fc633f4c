//! Early firing: a group gives its row at the end of the first pane after which the condition holds.

use std::collections::BTreeMap;

use super::{Layout, WindowOperator};
use crate::exec::aggregate::AggregateState;
use crate::exec::expr::Condition;
use crate::exec::hash_table::{KeyedState, StateKey, StateSize};
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, OperatorInput};
use crate::sql::physical::{Expr, Temporal};
use crate::types::time::{Interval, START};
use crate::types::{Batch, Quality};

/// It has no state once it has fired.
struct Group(Option<AggregateState>);

impl StateSize for Group {
    /// One that has fired goes last, as it could then fire again.
    fn heft(&self) -> u64 {
        self.0.as_ref().map_or(u64::MAX - 1, AggregateState::rows)
    }

    fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, AggregateState::bytes)
    }
}

pub struct Early {
    layout: Layout,
    condition: Condition,
    window: Temporal,
    /// The same, for when a window began.
    undelayed: Temporal,
    /// By the real window, which is also their first key.
    windows: BTreeMap<i64, KeyedState<Group>>,
    /// The groups that have had rows in `pane`. A pane has each only once.
    touched: Vec<(i64, StateKey)>,
    pane: i64,
}

impl Early {
    pub(super) fn new(layout: Layout, condition: &Expr, window: Temporal) -> Early {
        let (condition, undelayed) = (Condition::new(condition), window.undelayed());
        Early { layout, condition, window, undelayed, windows: BTreeMap::new(), touched: Vec::new(), pane: 0 }
    }

    fn merge(&mut self, input: OperatorInput, has_fired: impl Fn(usize) -> bool) {
        let ((keys, partials), aggregates) = (self.layout.split(input.columns), &self.layout.aggregates);
        for row in input.rows.iter().map(|&row| row as usize) {
            let window = keys[0].words[row];
            let groups = self.windows.entry(window).or_default();
            let (key, _) = groups.find(keys, row);
            let new = || Group((!has_fired(row)).then(|| AggregateState::new(aggregates)));
            if groups
                .change(&key, new, |group| group.0.as_mut().map(|state| state.merge(aggregates, partials, row)))
                .is_some()
            {
                self.touched.push((window, key));
            }
        }
    }

    /// Tests a batch of the touched groups, and gives the rows of those that pass.
    fn fire(&mut self, outlook: EmitContext, out: &mut Batch) {
        let (mut tested, layout) = (Batch::default(), &self.layout);
        layout.begin_results(&mut tested);
        tested.times = Interval::closing(layout.closes.end_of(self.pane));
        let touched = self.touched.split_off(self.touched.len().saturating_sub(layout.batch_rows));
        for (window, key) in &touched {
            let since = if self.window.is_never() { START } else { self.undelayed.end_of(window.saturating_sub(1)) };
            let results = layout.push_row(self.pane, key, &[since], &mut tested);
            self.windows[window]
                .get(key)
                .and_then(|group| group.0.as_ref())
                .inspect(|state| state.finish(&layout.aggregates, results));
        }
        let passed = self.condition.passing(&tested, outlook);
        for (window, key) in passed.iter().map(|&row| &touched[row as usize]) {
            self.windows.entry(*window).or_default().change(key, || Group(None), |group| group.0 = None);
        }
        out.gather(&tested.borrowed(), passed);
        out.times = tested.times;
    }
}

impl WindowOperator for Early {
    fn absorb(&mut self, pane: i64, partials: &Batch) {
        self.pane = pane;
        self.merge(OperatorInput::of(0, partials, &partials.borrowed(), &partials.rows(), true), |_| false);
    }

    fn emit(&mut self, outlook: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool {
        while !self.touched.is_empty() {
            self.fire(outlook, out);
            if out.len > 0 {
                return true;
            }
        }
        // A window is over once none of its panes is still to come.
        let reached = next_pane.map_or(outlook.watermark, |pane| self.layout.closes.end_of(pane).saturating_sub(1));
        while self
            .windows
            .first_entry()
            .filter(|first| self.window.end_of(*first.key()) <= reached)
            .map(|first| first.remove())
            .is_some()
        {}
        false
    }

    fn save(&mut self) -> Vec<Batch> {
        let (mut saved, empty) = (self.layout.saved(1), AggregateState::new(&self.layout.aggregates));
        for (key, Group(state)) in self.windows.values_mut().flat_map(KeyedState::drain) {
            let partials = self.layout.push_row(0, &key, &[state.is_none().into()], &mut saved);
            state.as_ref().unwrap_or(&empty).write_partial(&self.layout.aggregates, partials);
        }
        vec![saved]
    }

    fn restore(&mut self, input: OperatorInput) {
        self.merge(input, |row| input.last_words(row) == [1]);
        self.touched.clear();
    }

    fn bytes(&self) -> usize {
        self.windows.values().map(KeyedState::bytes).sum()
    }

    fn give_up(&mut self, most: usize, shortfalls: &mut Vec<Eviction>) {
        let (each, aggregates) = (most / self.windows.len().max(1), &self.layout.aggregates);
        let shrink = |group: &mut Group| group.0.as_mut().map_or(Quality::Exact, |state| state.shrink(aggregates));
        shortfalls.extend(self.windows.values_mut().filter_map(|groups| groups.give_up(each, shrink)));
        self.touched.retain(|(window, key)| self.windows[window].get(key).is_some());
    }
}
