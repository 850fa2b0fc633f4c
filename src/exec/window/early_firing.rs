//! Early firing: a group emits its row as soon as a condition is true, without waiting for its window to end.
//!
//! The condition is tested at the end of each pane in which the group had rows. A group fires at most once in a
//! window. For example, take `early = 1s`, a window of 60 s and `HAVING count(*) > 100`. A key that sends 30 packets
//! a second fires after 4 s with a count of 120, and its packets are then ignored for the other 56 s.
//!
//! The window column of the results holds the pane in which the group fired. The real window is the first key.
//!
//! ```text
//! results  pane | real window, other keys... | result of each aggregate... | history start
//! saved    0    | real window, other keys... | row count | state of each aggregate... | has fired (0 or 1)
//! ```

use std::collections::BTreeMap;

use super::layout::WindowLayout;
use super::paned_aggregation::WindowOperator;
use crate::exec::aggregate::AggregateState;
use crate::exec::expr::Condition;
use crate::exec::hash_table::{KeyedState, StateKey, StateSize};
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, OperatorInput};
use crate::sql::physical::{Expr, Temporal};
use crate::types::time::{Interval, START};
use crate::types::{Batch, Column, Quality};

/// The number of integers at the end of a saved row.
const SAVED_TRAILER_LEN: usize = 1;

/// The state of one key in one window.
enum EarlyGroup {
    Accumulating(AggregateState),
    /// The group has emitted its row. It is kept until the window ends, so that it does not fire again.
    Fired,
}

impl StateSize for EarlyGroup {
    fn eviction_weight(&self) -> u64 {
        match self {
            EarlyGroup::Accumulating(state) => state.row_count(),
            // A group that has fired is evicted last, because it could fire again afterwards.
            EarlyGroup::Fired => u64::MAX - 1,
        }
    }

    fn bytes(&self) -> usize {
        match self {
            EarlyGroup::Accumulating(state) => state.bytes(),
            EarlyGroup::Fired => 0,
        }
    }
}

/// Identifies a group that has new rows, and must be tested against the condition.
struct UpdatedGroup {
    window: i64,
    key: StateKey,
}

/// The window operator for queries with the `early` option.
pub(super) struct EarlyFiring {
    layout: WindowLayout,
    condition: Condition,
    /// Maps a real window's value to the time at which all of its rows have arrived.
    real_window_ends: Temporal,
    /// The same windows without the delays of earlier stages. This gives the event time at which a window began.
    event_time_windows: Temporal,
    /// The groups of each real window that is still open.
    windows: BTreeMap<i64, KeyedState<EarlyGroup>>,
    /// The groups that have had rows in `current_pane`. There are no duplicates, as a pane has one partial per group.
    updated: Vec<UpdatedGroup>,
    current_pane: i64,
}

impl EarlyFiring {
    pub(super) fn new(layout: WindowLayout, condition: &Expr, real_window_ends: Temporal) -> EarlyFiring {
        EarlyFiring {
            layout,
            condition: Condition::new(condition),
            event_time_windows: real_window_ends.undelayed(),
            real_window_ends,
            windows: BTreeMap::new(),
            updated: Vec::new(),
            current_pane: 0,
        }
    }

    /// Merges partials into the groups that have not fired. `has_fired` gives the initial state of a row's new group.
    fn merge_partials(&mut self, columns: &[&Column], rows: &[u32], has_fired: impl Fn(usize) -> bool) {
        let (keys, partials) = self.layout.split_keys(columns);
        let aggregates = &self.layout.aggregates;
        for row in rows.iter().map(|&row| row as usize) {
            let window = keys[0].words[row];
            let groups = self.windows.entry(window).or_default();
            let key = groups.lookup_key(keys, row);
            let new_group = || {
                if has_fired(row) {
                    EarlyGroup::Fired
                } else {
                    EarlyGroup::Accumulating(AggregateState::new(aggregates))
                }
            };
            let is_updated = groups.upsert(&key, new_group, |group| {
                let EarlyGroup::Accumulating(state) = group else { return false };
                state.merge(aggregates, partials, row);
                true
            });
            if is_updated {
                self.updated.push(UpdatedGroup { window, key });
            }
        }
    }

    /// Returns the event time at which a real window began.
    fn real_window_start(&self, window: i64) -> i64 {
        if self.real_window_ends.is_whole_input() {
            START
        } else {
            self.event_time_windows.end_of_value(window.saturating_sub(1))
        }
    }

    /// Tests up to a batch of the updated groups, and fills `out` with the rows of the groups that fire.
    fn fire_updated_groups(&mut self, context: EmitContext, out: &mut Batch) {
        let layout = &self.layout;
        let mut candidates = Batch::default();
        layout.reset_results(&mut candidates);
        candidates.times = Interval::at_window_end(layout.window_ends.end_of_value(self.current_pane));

        let tested = self.updated.split_off(self.updated.len().saturating_sub(layout.batch_rows));
        for UpdatedGroup { window, key } in &tested {
            let history_start = self.real_window_start(*window);
            let results = layout.push_result(self.current_pane, key, history_start, &mut candidates);
            if let Some(EarlyGroup::Accumulating(state)) = self.windows[window].get(key) {
                state.finish(&layout.aggregates, results);
            }
        }

        let firing_rows = self.condition.matching_rows(&candidates, context);
        for &row in firing_rows {
            let UpdatedGroup { window, key } = &tested[row as usize];
            let groups = self.windows.entry(*window).or_default();
            groups.upsert(key, || EarlyGroup::Fired, |group| *group = EarlyGroup::Fired);
        }
        out.gather(&candidates.column_refs(), firing_rows);
        out.times = candidates.times;
    }

    /// Drops the state of each real window all of whose panes have been added.
    fn purge_ended_windows(&mut self, context: EmitContext, next_pane: Option<i64>) {
        let complete_until = match next_pane {
            Some(pane) => self.layout.window_ends.end_of_value(pane).saturating_sub(1),
            None => context.watermark,
        };
        while let Some(oldest) = self.windows.first_entry()
            && self.real_window_ends.end_of_value(*oldest.key()) <= complete_until
        {
            oldest.remove();
        }
    }
}

impl WindowOperator for EarlyFiring {
    fn add_pane(&mut self, pane: i64, partials: &Batch) {
        self.current_pane = pane;
        self.merge_partials(&partials.column_refs(), &partials.all_rows(), |_| false);
    }

    fn emit(&mut self, context: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool {
        while !self.updated.is_empty() {
            self.fire_updated_groups(context, out);
            if out.len > 0 {
                return true;
            }
        }
        self.purge_ended_windows(context, next_pane);
        false
    }

    fn save(&mut self) -> Vec<Batch> {
        let aggregates = &self.layout.aggregates;
        let mut saved = self.layout.new_saved_batch(SAVED_TRAILER_LEN);
        let empty_state = AggregateState::new(aggregates);
        for (key, group) in self.windows.values_mut().flat_map(KeyedState::drain) {
            let (state, has_fired) = match &group {
                EarlyGroup::Accumulating(state) => (state, false),
                EarlyGroup::Fired => (&empty_state, true),
            };
            let partials = self.layout.push_saved(&key, &[has_fired.into()], &mut saved);
            state.write_partial(aggregates, partials);
        }
        vec![saved]
    }

    fn restore(&mut self, input: OperatorInput) {
        self.merge_partials(input.columns, input.rows, |row| {
            let [has_fired] = input.trailing_words(row);
            has_fired == 1
        });
        // The restored groups were tested before they were saved.
        self.updated.clear();
    }

    fn bytes(&self) -> usize {
        self.windows.values().map(KeyedState::bytes).sum()
    }

    /// Each open window gets an equal share of `max_bytes`.
    fn evict(&mut self, max_bytes: usize, evictions: &mut Vec<Eviction>) {
        let bytes_per_window = max_bytes / self.windows.len().max(1);
        let aggregates = &self.layout.aggregates;
        let shrink = |group: &mut EarlyGroup| match group {
            EarlyGroup::Accumulating(state) => state.shrink(aggregates),
            EarlyGroup::Fired => Quality::Exact,
        };
        for groups in self.windows.values_mut() {
            evictions.extend(groups.evict(bytes_per_window, shrink));
        }
        self.updated.retain(|UpdatedGroup { window, key }| self.windows[window].get(key).is_some());
    }
}
