//! Running groups, which live across windows and emit a row for every window, even one in which they had no input.
//!
//! Running groups implement `running(..)` aggregates, `WITH FILL` and `CLOSING_WHEN`. A group ends when its closing
//! condition is true, or when it has been empty for a number of consecutive windows. For example, with a limit of two
//! empty windows:
//!
//! ```text
//! window              1  2  3  4  5  6
//! packets of the key  5  0  2  0  0  0
//! count(*)            5  0  2  0  0  no row
//! running(count(*))   5  5  7  7  7  no row
//! ```
//!
//! Each pane that this operator receives is a complete tumbling or hopping window.
//!
//! ```text
//! results  window | keys... | result of each aggregate... | history start
//! saved    0      | keys... | row count | state of each aggregate... | empty windows | history start | next window
//! ```
//!
//! Only the running aggregates are saved. The per-window aggregates are empty between windows.

use super::layout::WindowLayout;
use super::paned_aggregation::WindowOperator;
use crate::exec::aggregate::{AggregateState, Aggregates};
use crate::exec::expr::Condition;
use crate::exec::hash_table::{KeyedState, StateKey, StateSize};
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, OperatorInput};
use crate::sql::physical::{Expr, Grouping, Temporal};
use crate::types::time::{CLOCK_STEPPED_BACK, END, Interval, START};
use crate::types::{Batch, Column};

/// The number of integers at the end of a saved row.
const SAVED_TRAILER_LEN: usize = 3;
/// The saved value of the next window when there is none.
const NO_WINDOW: i64 = START;

/// The state of one key.
struct RunningGroup {
    /// The aggregates that cover only the current window.
    window_state: AggregateState,
    /// The aggregates that cover the group's entire life.
    running_state: AggregateState,
    /// The number of consecutive windows, up to the last one emitted, in which the group had no rows.
    empty_windows: u64,
    /// The earliest time at which lost input could have changed the group.
    history_start: i64,
    /// Whether this is the single group of a query without keys, which is never evicted.
    is_global: bool,
}

impl StateSize for RunningGroup {
    fn eviction_weight(&self) -> u64 {
        if self.is_global { u64::MAX } else { self.running_state.row_count() }
    }

    fn bytes(&self) -> usize {
        self.window_state.bytes() + self.running_state.bytes()
    }
}

/// The stage's aggregates, divided by their scope. Both sets use the state layout of all the aggregates together.
struct ScopedAggregates {
    per_window: Aggregates,
    running: Aggregates,
    /// For each of the stage's aggregates, whether it is in `running`.
    is_running: Vec<bool>,
}

impl ScopedAggregates {
    fn new(grouping: &Grouping, seed: u64) -> ScopedAggregates {
        ScopedAggregates {
            per_window: Aggregates::new(&grouping.aggregates, seed).filtered(|aggregate| !aggregate.is_running),
            running: Aggregates::new(&grouping.aggregates, seed).filtered(|aggregate| aggregate.is_running),
            is_running: grouping.aggregates.iter().map(|aggregate| aggregate.is_running).collect(),
        }
    }

    /// Appends a group's results to `results`, which has one column for each of the stage's aggregates.
    fn finish(&self, group: &RunningGroup, results: &mut [Column]) {
        let per_window_columns = results.iter_mut().zip(&self.is_running).filter(|(_, is_running)| !**is_running);
        group.window_state.finish(&self.per_window, per_window_columns.map(|(column, _)| column));
        let running_columns = results.iter_mut().zip(&self.is_running).filter(|(_, is_running)| **is_running);
        group.running_state.finish(&self.running, running_columns.map(|(column, _)| column));
    }
}

/// The window operator for running groups.
pub(super) struct RunningGroups {
    layout: WindowLayout,
    aggregates: ScopedAggregates,
    /// The `CLOSING_WHEN` condition, which is tested on each emitted row.
    closing_condition: Option<Condition>,
    /// A group ends after this many consecutive empty windows.
    max_empty_windows: u64,
    /// All windows in event time, including those that the input could never fill.
    grid: Temporal,
    /// How long before the previous window's end a window starts. It is 0 unless the windows are hopping.
    overlap_ns: i64,
    /// Whether the query has no keys and no closing condition. Its single group exists even without input.
    is_global: bool,
    /// Whether this shard has yet to create the global group, in the window in which the input began.
    needs_global_group: bool,
    groups: KeyedState<RunningGroup>,
    /// The next window to emit. It is `None` while no group would emit a row without new input.
    current_window: Option<i64>,
    /// Whether `current_window` has ended and `pending_keys` has been filled for it.
    is_firing: bool,
    /// The groups that have yet to emit their row for `current_window`.
    pending_keys: Vec<StateKey>,
    /// Whether any group that has emitted a row for `current_window` continues into the next window.
    has_continuing_group: bool,
}

impl RunningGroups {
    pub(super) fn new(
        layout: WindowLayout,
        grouping: &Grouping,
        closing_condition: Option<&Expr>,
        max_empty_windows: u64,
        grid: Temporal,
        shard: usize,
        seed: u64,
    ) -> RunningGroups {
        let is_global = grouping.keys.is_empty() && closing_condition.is_none();
        RunningGroups {
            layout,
            aggregates: ScopedAggregates::new(grouping, seed),
            closing_condition: closing_condition.map(Condition::new),
            max_empty_windows,
            grid,
            overlap_ns: grouping.hop.map_or(0, |hop| hop.size_ns - hop.step_ns),
            is_global,
            needs_global_group: is_global && shard == 0,
            groups: KeyedState::default(),
            current_window: None,
            is_firing: false,
            pending_keys: Vec::new(),
            has_continuing_group: false,
        }
    }

    /// Calls `update` on a key's group. If the group does not exist, it is first created with `history_start`.
    fn update_group(
        &mut self,
        key: &StateKey,
        history_start: i64,
        update: impl FnOnce(&mut RunningGroup, &ScopedAggregates),
    ) {
        let new_group = || RunningGroup {
            window_state: AggregateState::new(&self.aggregates.per_window),
            running_state: AggregateState::new(&self.aggregates.running),
            empty_windows: 0,
            history_start,
            is_global: self.is_global,
        };
        self.groups.upsert(key, new_group, |group| update(group, &self.aggregates));
        self.needs_global_group = false;
    }

    /// Returns the event time at which a window starts.
    fn window_start(&self, window: i64) -> i64 {
        self.grid.end_of_value(window.saturating_sub(1)).saturating_sub(self.overlap_ns)
    }

    /// Creates the global group as soon as the start of the input is known, so that leading empty windows get rows.
    fn create_global_group(&mut self, observed: Interval) {
        if self.needs_global_group && START < observed.from && observed.from <= observed.to {
            let first_window = self.grid.value_at(observed.from);
            self.update_group(&StateKey::default(), self.window_start(first_window), |_, _| {});
            self.current_window = Some(first_window);
        }
    }

    /// Lists the groups that must emit a row for a window that has ended.
    fn start_firing(&mut self, window: i64, context: EmitContext) {
        // A window that starts after the end of the input is unobserved rather than empty, so it is not filled.
        let is_after_input = self.window_start(window) > context.observed.to;
        self.pending_keys = self.groups.keys_where(|group| !is_after_input || group.window_state.row_count() > 0);
        self.is_firing = true;
        self.has_continuing_group = false;
    }

    /// Appends the rows of up to a batch of the pending groups, and removes the groups that end with those rows.
    fn emit_pending_groups(&mut self, window: i64, context: EmitContext, out: &mut Batch) {
        let keys = self.pending_keys.split_off(self.pending_keys.len().saturating_sub(self.layout.batch_rows));

        // With `WITH FILL` alone, a row does not depend on any earlier window.
        let has_history = self.closing_condition.is_some() || self.aggregates.is_running.contains(&true);
        for key in &keys {
            let Some(group) = self.groups.get(key) else { continue };
            let history_start = if has_history { group.history_start } else { END };
            self.aggregates.finish(group, self.layout.push_result(window, key, history_start, out));
        }

        let closed_rows: Vec<u32> = match &mut self.closing_condition {
            Some(condition) => condition.matching_rows(out, context).into(),
            None => Vec::new(),
        };
        for (row, key) in (0..).zip(&keys) {
            let mut empty_windows = 0;
            self.update_group(key, START, |group, _| {
                empty_windows = if group.window_state.row_count() == 0 { group.empty_windows + 1 } else { 0 };
                group.empty_windows = empty_windows;
                group.window_state.clear();
            });
            let continues = empty_windows < self.max_empty_windows && closed_rows.binary_search(&row).is_err();
            self.has_continuing_group |= continues;
            if !continues && !self.is_global {
                self.groups.remove(key);
            }
        }
    }
}

impl WindowOperator for RunningGroups {
    fn add_pane(&mut self, pane: i64, partials: &Batch) {
        // A key that appears to be new may have had rows that were lost. Such rows would have started its group as
        // long ago as a group can stay empty.
        let max_idle_ns = self.grid.window_ns().saturating_mul(self.max_empty_windows as i64);
        let history_start = self.window_start(pane).saturating_sub(max_idle_ns);

        let columns = partials.column_refs();
        let (keys, partials) = self.layout.split_keys(&columns);
        self.current_window = Some(pane);
        for row in 0..columns[0].len() {
            let key = self.groups.lookup_key(keys, row);
            self.update_group(&key, history_start, |group, aggregates| {
                group.window_state.merge(&aggregates.per_window, partials, row);
                group.running_state.merge(&aggregates.running, partials, row);
            });
        }
    }

    fn emit(&mut self, context: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool {
        self.create_global_group(context.observed);
        while let Some(window) = self.current_window
            && let Some(end) = self.layout.end_if_due(window, context, next_pane)
        {
            if !self.is_firing {
                self.start_firing(window, context);
            }
            if !self.pending_keys.is_empty() {
                self.layout.reset_results(out);
                out.times = Interval::at_window_end(end);
                self.emit_pending_groups(window, context, out);
                return true;
            }
            let next_window = self.grid.value_at(self.grid.end_of_value(window));
            self.current_window = (self.has_continuing_group && next_window > window).then_some(next_window);
            self.is_firing = false;
        }
        // If the clock has stepped back, the groups must not wait for it to reach their old times again.
        if context.watermark >= CLOCK_STEPPED_BACK && next_pane.is_none() {
            self.groups = KeyedState::default();
        }
        false
    }

    fn save(&mut self) -> Vec<Batch> {
        let mut saved = self.layout.new_saved_batch(SAVED_TRAILER_LEN);
        let next_window = self.current_window.unwrap_or(NO_WINDOW);
        for (key, group) in self.groups.drain() {
            let trailer = [group.empty_windows as i64, group.history_start, next_window];
            let partials = self.layout.push_saved(&key, &trailer, &mut saved);
            group.running_state.write_partial(&self.layout.aggregates, partials);
        }
        vec![saved]
    }

    fn restore(&mut self, input: OperatorInput) {
        let (keys, partials) = self.layout.split_keys(input.columns);
        for row in input.rows.iter().map(|&row| row as usize) {
            let key = self.groups.lookup_key(keys, row);
            let [empty_windows, history_start, next_window] = input.trailing_words(row);
            self.current_window = (next_window != NO_WINDOW).then_some(next_window);
            self.update_group(&key, history_start, |group, aggregates| {
                group.empty_windows = empty_windows as u64;
                group.running_state.merge(&aggregates.running, partials, row);
            });
        }
    }

    fn bytes(&self) -> usize {
        self.groups.bytes()
    }

    fn evict(&mut self, max_bytes: usize, evictions: &mut Vec<Eviction>) {
        let shrink = |group: &mut RunningGroup| {
            let window_quality = group.window_state.shrink(&self.aggregates.per_window);
            let running_quality = group.running_state.shrink(&self.aggregates.running);
            window_quality.max(running_quality)
        };
        evictions.extend(self.groups.evict(max_bytes, shrink));
        self.pending_keys.retain(|key| self.groups.get(key).is_some());
    }
}
