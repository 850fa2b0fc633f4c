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

use bytemuck::{Pod, Zeroable};

use super::layout::WindowLayout;
use super::paned_aggregation::WindowOperator;
use crate::exec::aggregate::{Aggregates, Groups, RowKind};
use crate::exec::context::ExecContext;
use crate::exec::expr::Condition;
use crate::exec::hash_table::{GroupList, GroupRef};
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, OperatorInput};
use crate::exec::saved_state::SavedPart;
use crate::sql::physical::{Grouping, Operation, Stage, Temporal, Trigger};
use crate::types::time::{CLOCK_STEPPED_BACK, END, Interval, START};
use crate::types::{Batch, Column};

/// The saved value of the next window when there is none.
const NO_WINDOW: i64 = START;

/// The values of [`RunningGroup::status`].
mod status {
    /// The group has ended, and waits to be removed from the table. This is also the status of a new entry.
    pub const ENDED: u64 = 0;
    pub const LIVE: u64 = 1;
    /// The group has yet to emit its row for the window that has ended.
    pub const DUE: u64 = 2;
}

/// The words that follow the aggregates in a group's state. The row count of the state covers the group's entire life.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RunningGroup {
    status: u64,
    /// The row count of the current window.
    window_rows: u64,
    /// The number of consecutive windows, up to the last one emitted, in which the group had no rows.
    empty_windows: u64,
    /// The earliest time at which lost input could have changed the group.
    history_start: i64,
}

/// The window operator for running groups.
pub(super) struct RunningGroups {
    layout: WindowLayout,
    /// The aggregates that cover only the current window, and those that cover the group's entire life. Both have the
    /// state layout of all the aggregates together.
    per_window: Aggregates,
    running: Aggregates,
    /// For each of the stage's aggregates, whether it is in `running`.
    is_running: Vec<bool>,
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

    groups: Groups,
    /// The number of groups whose status is not `ENDED`.
    live_groups: usize,
    /// The next window to emit. It is `None` while no group would emit a row without new input.
    current_window: Option<i64>,
    /// While the rows of `current_window` are being emitted, the position in the table of the next group to examine.
    next_position: Option<usize>,
    /// Whether any group that has emitted a row for `current_window` continues into the next window.
    has_continuing_group: bool,
}

fn closing_condition(stage: &Stage) -> Option<Condition> {
    match &stage.operation {
        Operation::Aggregate(Grouping { trigger: Trigger::Running { closing_condition, .. }, .. }) => {
            closing_condition.as_ref().map(Condition::new)
        }
        _ => None,
    }
}

impl RunningGroups {
    pub(super) fn new(
        stage: &Stage,
        grouping: &Grouping,
        max_empty_windows: u64,
        grid: Temporal,
        shard: usize,
        context: &ExecContext,
    ) -> RunningGroups {
        let layout = WindowLayout::new(stage, grouping, size_of::<RunningGroup>() / 8, context);
        let closing_condition = closing_condition(stage);
        let is_global = grouping.keys.is_empty() && closing_condition.is_none();
        let all_aggregates = || Aggregates::new(&grouping.aggregates, context.seed);
        RunningGroups {
            groups: layout.grouper.new_groups(),
            layout,
            per_window: all_aggregates().filtered(|aggregate| !aggregate.is_running),
            running: all_aggregates().filtered(|aggregate| aggregate.is_running),
            is_running: grouping.aggregates.iter().map(|aggregate| aggregate.is_running).collect(),
            closing_condition,
            max_empty_windows,
            grid,
            overlap_ns: grouping.hop.map_or(0, |hop| hop.size_ns - hop.step_ns),
            is_global,
            needs_global_group: is_global && shard == 0,
            live_groups: 0,
            current_window: None,
            next_position: None,
            has_continuing_group: false,
        }
    }

    /// Finds or creates the group of each row, and calls `update(row, group)` on it. The partials in `state_columns`,
    /// if there are any, are merged into all the aggregates, or only into the running ones if `is_restored` is set.
    fn update_groups(
        &mut self,
        columns: &[&Column],
        rows: &[u32],
        is_restored: bool,
        mut update: impl FnMut(usize, &mut RunningGroup),
    ) {
        let key_count = self.layout.grouper.key_count();
        let first_extra_word = self.running.state_words();
        self.layout.grouper.probe(&mut self.groups, columns, rows, RowKind::Partials, |mut probed, all, arena| {
            probed.for_each_state(first_extra_word, |row, words: &mut [u64; 4]| {
                let group: &mut RunningGroup = bytemuck::cast_mut(words);
                update(row, group);
                self.live_groups += usize::from(group.status == status::ENDED);
                group.status = status::LIVE;
            });
            if let state_columns @ [_, ..] = &columns[key_count..] {
                let aggregates = if is_restored { &self.running } else { all };
                aggregates.add(&mut probed, state_columns, RowKind::Partials, arena);
            }
        });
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
            let history_start = self.window_start(first_window);
            self.update_groups(&[], &[0], false, |_, group| group.history_start = history_start);
            self.current_window = Some(first_window);
        }
    }

    /// Marks the groups that must emit a row for a window that has ended.
    fn start_firing(&mut self, window: i64, context: EmitContext) {
        // A window that starts after the end of the input is unobserved rather than empty, so it is not filled.
        let is_after_input = self.window_start(window) > context.observed.to;
        for state in self.groups.table.states_mut() {
            let group: &mut RunningGroup = self.layout.extra_mut(state);
            if group.status == status::LIVE && (!is_after_input || group.window_rows > 0) {
                group.status = status::DUE;
            }
        }
        self.next_position = Some(0);
        self.has_continuing_group = false;
    }

    /// Exchanges the two row counts of each group, because an aggregate reads its row count from word 0.
    fn swap_row_counts(&mut self, list: &GroupList) {
        for group in list.iter() {
            let state = self.groups.table.state_mut(group);
            let row_count = state[0];
            state[0] = std::mem::replace(&mut self.layout.extra_mut::<RunningGroup>(state).window_rows, row_count);
        }
    }

    /// Fills `out` with the rows of some groups for a window.
    fn write_results(&mut self, list: &GroupList, window: i64, out: &mut Batch) {
        // With `WITH FILL` alone, a row does not depend on any earlier window.
        let has_history = self.closing_condition.is_some() || self.is_running.contains(&true);
        let words = self.groups.table.form(list.form).words();
        let history_start = |&offset: &usize| {
            if has_history { self.layout.extra::<RunningGroup>(&words[offset..]).history_start } else { END }
        };
        let columns = self.layout.push_results(window, list.state_offsets.iter().map(history_start), out);
        let (keys, results) = columns.split_at_mut(self.layout.grouper.key_count());
        self.layout.grouper.prober.read_keys(&self.groups.table, list.form, &list.state_offsets, keys);

        // The second swap puts the row counts back.
        for is_running in [true, false] {
            let aggregates = if is_running { &self.running } else { &self.per_window };
            let columns = results.iter_mut().zip(&self.is_running).filter(|(_, scope)| **scope == is_running);
            let words = self.groups.table.form(list.form).words();
            aggregates.finish(words, &list.state_offsets, &self.groups.arena, columns.map(|(column, _)| column));
            self.swap_row_counts(list);
        }
    }

    /// Starts a group's next window, or ends the group.
    fn close_window(&mut self, group_ref: GroupRef, is_closed: bool) {
        let state = self.groups.table.state_mut(group_ref);
        self.per_window.reset(state, &mut self.groups.arena);
        let group: &mut RunningGroup = self.layout.extra_mut(state);
        group.empty_windows = if group.window_rows == 0 { group.empty_windows + 1 } else { 0 };
        group.window_rows = 0;
        group.status = status::LIVE;

        let continues = group.empty_windows < self.max_empty_windows && !is_closed;
        self.has_continuing_group |= continues;
        if !continues && !self.is_global {
            *group = RunningGroup::zeroed();
            self.running.reset(state, &mut self.groups.arena);
            state[0] = 0;
            self.live_groups -= 1;
        }
    }

    /// Fills `out` with the rows of the due groups among the next batch of groups in the table.
    fn emit_due_groups(&mut self, position: usize, window: i64, context: EmitContext, out: &mut Batch) {
        let mut list = GroupList::default();
        self.groups.table.list_groups(position..position + self.layout.batch_rows, &mut list);
        self.next_position = Some(position + list.len());
        list.retain(&self.groups.table, |state| self.layout.extra::<RunningGroup>(state).status == status::DUE);
        self.write_results(&list, window, out);

        let closed_rows: Vec<u32> = match &mut self.closing_condition {
            Some(condition) => condition.matching_rows(out, context).into(),
            None => Vec::new(),
        };
        for (row, group) in (0..).zip(list.iter()) {
            self.close_window(group, closed_rows.binary_search(&row).is_ok());
        }
    }

    fn remove_ended_groups(&mut self) {
        let layout = &self.layout;
        layout
            .grouper
            .retain(&mut self.groups, |_, state, _| layout.extra::<RunningGroup>(state).status != status::ENDED);
    }
}

impl WindowOperator for RunningGroups {
    fn add_pane(&mut self, pane: i64, partials: &Batch) {
        // A key that appears to be new may have had rows that were lost. Such rows would have started its group as
        // long ago as a group can stay empty.
        let max_idle_ns = self.grid.window_ns().saturating_mul(self.max_empty_windows as i64);
        let history_start = self.window_start(pane).saturating_sub(max_idle_ns);
        let columns = partials.column_refs();
        let row_counts = &self.layout.split_keys(&columns).1[0].words;
        self.current_window = Some(pane);
        self.update_groups(&columns[1..], &partials.all_rows(), false, |row, group| {
            if group.status == status::ENDED {
                group.history_start = history_start;
            }
            group.window_rows = group.window_rows.wrapping_add_signed(row_counts[row]);
        });
    }

    fn emit(&mut self, context: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool {
        self.create_global_group(context.observed);
        while let Some(window) = self.current_window
            && let Some(end) = self.layout.end_if_due(window, context, next_pane)
        {
            if self.next_position.is_none() {
                self.start_firing(window, context);
            }
            if let Some(position) = self.next_position.filter(|&position| position < self.groups.len()) {
                self.layout.reset_results(out);
                out.times = Interval::at_window_end(end);
                self.emit_due_groups(position, window, context, out);
                return true;
            }
            let next_window = self.grid.value_at(self.grid.end_of_value(window));
            self.current_window = (self.has_continuing_group && next_window > window).then_some(next_window);
            self.next_position = None;
            if 2 * self.live_groups < self.groups.len() {
                self.remove_ended_groups();
            }
        }
        // If the clock has stepped back, the groups must not wait for it to reach their old times again.
        if context.watermark >= CLOCK_STEPPED_BACK && next_pane.is_none() {
            self.groups = self.layout.grouper.new_groups();
            self.live_groups = 0;
        }
        false
    }

    fn saved_parts(&self) -> Vec<SavedPart> {
        self.layout.saved_parts(&self.groups)
    }

    fn save_part(&self, part: &SavedPart) -> Batch {
        let next_window = self.current_window.unwrap_or(NO_WINDOW);
        self.layout.save_part(&self.groups, part, |state| {
            let group: RunningGroup = self.layout.extra(state);
            (group.status != status::ENDED).then_some([group.empty_windows as i64, group.history_start, next_window])
        })
    }

    fn restore(&mut self, input: OperatorInput) {
        let mut current_window = self.current_window;
        self.update_groups(&input.columns[1..], input.rows, true, |row, group| {
            let [empty_windows, history_start, next_window] = input.trailing_words(row);
            current_window = (next_window != NO_WINDOW).then_some(next_window);
            group.empty_windows = empty_windows as u64;
            group.history_start = history_start;
        });
        self.current_window = current_window;
    }

    fn rebind(&mut self, stage: &Stage) {
        self.closing_condition = closing_condition(stage);
    }

    fn bytes(&self) -> usize {
        self.groups.bytes()
    }

    fn evict(&mut self, max_bytes: usize, evictions: &mut Vec<Eviction>) {
        if self.bytes() <= max_bytes {
            return;
        }
        self.remove_ended_groups();
        // The global group is never evicted.
        let weight_of = |state: &[u64]| (!self.is_global).then_some(state[0]);
        evictions.extend(self.layout.grouper.evict_long_lived(&mut self.groups, max_bytes, weight_of));
        self.live_groups = self.groups.len();
        // The groups have moved. Those that have emitted their rows are no longer due, so the scan can start again.
        self.next_position = self.next_position.map(|_| 0);
    }
}
