//! Running groups: each gives a row for every window, empty ones too, until it closes or has long been silent.

use super::{Layout, WindowOperator};
use crate::exec::aggregate::{AggregateState, Aggregates};
use crate::exec::expr::Condition;
use crate::exec::hash_table::{KeyedState, StateKey, StateSize};
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, OperatorInput};
use crate::sql::physical::{Expr, Grouping, Temporal};
use crate::types::time::{END, Interval, START};
use crate::types::{Batch, Column};

struct Group {
    /// The aggregates of the present window, and the running ones.
    states: [AggregateState; 2],
    /// How many windows in a row it has been given empty.
    empties: u64,
    since: i64,
    is_only: bool,
}

impl StateSize for Group {
    fn heft(&self) -> u64 {
        if self.is_only { u64::MAX } else { self.states[1].rows() }
    }

    fn bytes(&self) -> usize {
        self.states.iter().map(AggregateState::bytes).sum()
    }
}

pub struct Running {
    layout: Layout,
    /// What each of a group's states holds, and which of them has each aggregate.
    halves: [Aggregates; 2],
    is_running: Vec<bool>,
    closing: Option<Condition>,
    most_empty: u64,
    /// The windows' own ends, and how long before the last one's end each begins.
    grid: Temporal,
    overlap_ns: i64,
    /// There is one group, whatever comes, and it is never forgotten.
    is_keyless: bool,
    /// That group is yet to be made, in the window in which the input began.
    owes_group: bool,
    groups: KeyedState<Group>,
    /// The next window to give rows for, unless all groups are silent.
    window: Option<i64>,
    /// The groups that are yet to give theirs, once it has ended.
    owing: Vec<StateKey>,
    has_begun: bool,
    has_next: bool,
}

impl Running {
    pub(super) fn new(
        layout: Layout,
        grouping: &Grouping,
        closing: Option<&Expr>,
        most_empty: u64,
        grid: Temporal,
        shard: usize,
        seed: u64,
    ) -> Running {
        let is_keyless = grouping.keys.is_empty() && closing.is_none();
        Running {
            halves: [false, true]
                .map(|runs| Aggregates::new(&grouping.aggregates, seed).only(|aggregate| aggregate.is_running == runs)),
            is_running: grouping.aggregates.iter().map(|aggregate| aggregate.is_running).collect(),
            closing: closing.map(Condition::new),
            most_empty,
            grid,
            overlap_ns: grouping.hop.map_or(0, |hop| hop.size - hop.step),
            layout,
            is_keyless,
            owes_group: is_keyless && shard == 0,
            groups: KeyedState::default(),
            window: None,
            owing: Vec::new(),
            has_begun: false,
            has_next: false,
        }
    }

    fn change(&mut self, key: &StateKey, since: i64, change: impl FnOnce(&mut Group, &[Aggregates; 2])) {
        let new = || Group {
            states: self.halves.each_ref().map(AggregateState::new),
            empties: 0,
            since,
            is_only: self.is_keyless,
        };
        self.groups.change(key, new, |group| change(group, &self.halves));
        self.owes_group = false;
    }

    fn start_of(&self, window: i64) -> i64 {
        self.grid.end_of(window.saturating_sub(1)).saturating_sub(self.overlap_ns)
    }

    /// Notes which groups owe a row for a window that has ended. No window after the input's end is empty.
    fn begin(&mut self, window: i64, outlook: EmitContext) {
        let is_after_input = self.start_of(window) > outlook.observed.to;
        self.owing = self.groups.keys_where(|group| !is_after_input || group.states[0].rows() > 0);
        (self.has_begun, self.has_next) = (true, false);
    }

    /// Gives a batch of the rows that are owed, and closes the groups that end with them.
    fn give(&mut self, window: i64, outlook: EmitContext, out: &mut Batch) {
        let keys = self.owing.split_off(self.owing.len().saturating_sub(self.layout.batch_rows));
        let has_history = self.closing.is_some() || self.is_running.contains(&true);
        for (key, group) in keys.iter().filter_map(|key| Some((key, self.groups.get(key)?))) {
            let results = self.layout.push_row(window, key, &[if has_history { group.since } else { END }], out);
            for (half, state) in group.states.iter().enumerate() {
                let own = results.iter_mut().zip(&self.is_running).filter(|(_, runs)| usize::from(**runs) == half);
                state.finish(&self.halves[half], own.map(|(column, _)| -> &mut Column { column }));
            }
        }
        let closed = self.closing.as_mut().map_or(Vec::new(), |closing| closing.passing(out, outlook).into());
        for (row, key) in (0..).zip(&keys) {
            let mut empties = 0;
            self.change(key, START, |group, _| {
                empties = if group.states[0].rows() == 0 { group.empties + 1 } else { 0 };
                group.empties = empties;
                group.states[0].clear();
            });
            let goes_on = empties < self.most_empty && closed.binary_search(&row).is_err();
            self.has_next |= goes_on;
            if !goes_on && !self.is_keyless {
                self.groups.remove(key);
            }
        }
    }
}

impl WindowOperator for Running {
    fn absorb(&mut self, pane: i64, partials: &Batch) {
        // A key that seems new may have had rows that were lost, as far back as its group would have lasted.
        let since = self.start_of(pane).saturating_sub(self.grid.length().saturating_mul(self.most_empty as i64));
        let columns = partials.borrowed();
        let (keys, partials) = self.layout.split(&columns);
        self.window = Some(pane);
        for row in 0..columns[0].len() {
            let (key, _) = self.groups.find(keys, row);
            self.change(&key, since, |group, halves| {
                group.states.iter_mut().zip(halves).for_each(|(state, half)| state.merge(half, partials, row))
            });
        }
    }

    fn emit(&mut self, outlook: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool {
        let Interval { from, to } = outlook.observed;
        if self.owes_group && START < from && from <= to {
            let first = self.grid.value_at(from);
            self.change(&StateKey::default(), self.start_of(first), |_, _| {});
            self.window = Some(first);
        }
        while let Some((window, end)) =
            self.window.and_then(|window| Some((window, self.layout.due(window, outlook, next_pane)?)))
        {
            if !self.has_begun {
                self.begin(window, outlook);
            }
            if !self.owing.is_empty() {
                self.layout.begin_results(out);
                out.times = Interval::closing(end);
                self.give(window, outlook, out);
                return true;
            }
            let next = self.grid.value_at(self.grid.end_of(window));
            (self.window, self.has_begun) = ((self.has_next && next > window).then_some(next), false);
        }
        if outlook.watermark >= END - 1 && next_pane.is_none() {
            // The clock may have gone back, and the groups must not wait for their old times.
            self.groups = KeyedState::default();
        }
        false
    }

    fn save(&mut self) -> Vec<Batch> {
        let mut saved = self.layout.saved(3);
        for (key, Group { states: [_, running], empties, since, .. }) in self.groups.drain() {
            let notes = [empties as i64, since, self.window.unwrap_or(START)];
            running.write_partial(&self.layout.aggregates, self.layout.push_row(0, &key, &notes, &mut saved));
        }
        vec![saved]
    }

    fn restore(&mut self, input: OperatorInput) {
        let (keys, partials) = self.layout.split(input.columns);
        for row in input.rows.iter().map(|&row| row as usize) {
            let ((key, _), [empties, since, window]) = (self.groups.find(keys, row), input.last_words(row));
            self.window = (window != START).then_some(window);
            self.change(&key, since, |group, halves| {
                group.empties = empties as u64;
                group.states[1].merge(&halves[1], partials, row);
            });
        }
    }

    fn bytes(&self) -> usize {
        self.groups.bytes()
    }

    fn give_up(&mut self, most: usize, shortfalls: &mut Vec<Eviction>) {
        let shrink = |Group { states: [present, running], .. }: &mut Group| {
            present.shrink(&self.halves[0]).max(running.shrink(&self.halves[1]))
        };
        shortfalls.extend(self.groups.give_up(most, shrink));
        self.owing.retain(|key| self.groups.get(key).is_some());
    }
}
