//! Sessions and counts of rows: runs of one key's rows, which a silence or their number ends.

use std::collections::BTreeMap;

use super::{Layout, WindowOperator};
use crate::exec::aggregate::AggregateState;
use crate::exec::hash_table::{KeyedState, StateKey, StateSize};
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, OperatorInput};
use crate::types::Batch;
use crate::types::time::Interval;

/// A key's present run, which is empty just after a count was reached.
struct Run {
    state: AggregateState,
    first: i64,
    last: i64,
}

impl StateSize for Run {
    fn heft(&self) -> u64 {
        self.state.rows()
    }

    fn bytes(&self) -> usize {
        self.state.bytes()
    }
}

pub struct Runs {
    layout: Layout,
    gap: i64,
    pane_ns: i64,
    /// With a count, the panes hold rows in order of time, and not partials.
    count: Option<u64>,
    open: KeyedState<Run>,
    /// Each key, under a pane in which its run may end. If it has gone on by then, it is listed anew.
    endings: BTreeMap<i64, Vec<StateKey>>,
    /// The runs that have ended in `pane`, and are yet to be emitted.
    ended: Vec<(StateKey, Run)>,
    pane: i64,
}

impl Runs {
    pub(super) fn new(layout: Layout, gap: i64, pane_ns: i64, count: Option<u64>) -> Runs {
        Runs {
            layout,
            gap,
            pane_ns,
            count,
            open: KeyedState::default(),
            endings: BTreeMap::new(),
            ended: Vec::new(),
            pane: 0,
        }
    }

    /// The pane in which a silence after this time ends a run.
    fn ending(&self, last: i64) -> i64 {
        let time = last.saturating_add(self.gap);
        time.saturating_sub(time.rem_euclid(self.pane_ns))
    }

    /// Adds to a key's run what `add` puts into its state, which spans these times.
    fn extend(&mut self, key: StateKey, [first, last]: [i64; 2], add: impl FnOnce(&mut AggregateState, &Layout)) {
        let (ending, layout) = (self.ending(last), &self.layout);
        let empty = || Run { state: AggregateState::new(&layout.aggregates), first, last };
        let new = || {
            self.endings.entry(ending).or_default().push(key.clone());
            empty()
        };
        self.open.change(&key, new, |run| {
            if run.state.rows() == 0 {
                run.first = first;
            } else if first.saturating_sub(run.last) > self.gap {
                self.ended.push((key.clone(), std::mem::replace(run, empty())));
            }
            add(&mut run.state, layout);
            run.last = last;
            if self.count == Some(run.state.rows()) {
                self.ended.push((key.clone(), std::mem::replace(run, empty())));
            }
        });
    }

    /// Ends the runs that fall silent in the next pane that lists any. False if that is not due.
    fn end_silent(&mut self, outlook: EmitContext, next_pane: Option<i64>) -> bool {
        let first =
            self.endings.first_entry().filter(|first| self.layout.due(*first.key(), outlook, next_pane).is_some());
        let Some((pane, keys)) = first.map(|first| first.remove_entry()) else { return false };
        for key in keys {
            match self.open.get(&key).map(|run| self.ending(run.last)) {
                Some(later) if later > pane => self.endings.entry(later).or_default().push(key),
                _ => self.ended.extend(self.open.remove(&key).filter(|run| run.state.rows() > 0).map(|run| (key, run))),
            }
        }
        self.pane = pane;
        true
    }
}

impl WindowOperator for Runs {
    fn absorb(&mut self, pane: i64, partials: &Batch) {
        let columns = partials.borrowed();
        let (keys, rest) = self.layout.split(&columns);
        self.pane = pane;
        for row in 0..partials.len {
            let (key, _) = self.open.find(keys, row);
            if self.count.is_some() {
                // The last aggregate's argument is the time, and only the row's arrival follows it.
                let time = rest[rest.len() - 2].words[row];
                self.extend(key, [time; 2], |state, layout| state.add(&layout.aggregates, rest, row));
            } else {
                let times = self.layout.aggregates.last_extremes(rest, row);
                self.extend(key, times, |state, layout| state.merge(&layout.aggregates, rest, row));
            }
        }
    }

    fn emit(&mut self, outlook: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool {
        while self.ended.is_empty() {
            if !self.end_silent(outlook, next_pane) {
                self.ended.shrink_to(self.layout.batch_rows);
                return false;
            }
        }
        self.layout.begin_results(out);
        out.times = Interval::closing(self.layout.closes.end_of(self.pane));
        for (key, run) in self.ended.drain(self.ended.len().saturating_sub(self.layout.batch_rows)..) {
            // A row that was lost in the gap before it would have been part of it.
            let results = self.layout.push_row(self.pane, &key, &[run.first.saturating_sub(self.gap)], out);
            run.state.finish(&self.layout.aggregates, results);
        }
        true
    }

    fn save(&mut self) -> Vec<Batch> {
        let mut saved = self.layout.saved(2);
        for (key, run) in self.open.drain().filter(|(_, run)| run.state.rows() > 0) {
            run.state.write_partial(
                &self.layout.aggregates,
                self.layout.push_row(0, &key, &[run.first, run.last], &mut saved),
            );
        }
        vec![saved]
    }

    fn restore(&mut self, input: OperatorInput) {
        let (keys, rest) = self.layout.split(input.columns);
        for row in input.rows.iter().map(|&row| row as usize) {
            let (key, _) = self.open.find(keys, row);
            self.extend(key, input.last_words(row), |state, layout| state.merge(&layout.aggregates, rest, row));
        }
    }

    fn bytes(&self) -> usize {
        self.open.bytes()
    }

    fn give_up(&mut self, most: usize, shortfalls: &mut Vec<Eviction>) {
        if let Some(shortfall) = self.open.give_up(most, |run| run.state.shrink(&self.layout.aggregates)) {
            self.endings.values_mut().for_each(|keys| keys.retain(|key| self.open.get(key).is_some()));
            self.endings.values_mut().for_each(Vec::shrink_to_fit);
            shortfalls.push(shortfall);
        }
    }
}
