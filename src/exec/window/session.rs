//! Session windows and count windows.
//!
//! A session is a sequence of one key's rows, and ends when the key is inactive for longer than the session gap. A
//! count window is implemented as a session that also ends when it reaches a number of rows.
//!
//! A pane is never longer than the gap, so no session can end between two rows of one pane. The pane's partial
//! aggregate for a key can therefore be merged into the key's session as a unit. The planner appends two aggregates,
//! the minimum and the maximum of the time, which give the first and last time of each partial. Count windows can end
//! at any row, so they receive the pane's rows in order of time instead of partials.
//!
//! Each key has one timer, which is moved lazily. For example, with a gap of 30 s, a row at 100 s sets the timer for
//! the pane at 130 s. Another row at 120 s leaves the timer alone. When the timer fires, the session is found to have
//! been extended, and the timer is set again for 150 s.
//!
//! The value of a pane is its start time in nanoseconds. The window column of the results holds the pane in which the
//! session ended.
//!
//! ```text
//! count window input  pane | keys... | arguments of each aggregate..., of which the last is the time | arrival
//! results             pane | keys... | result of each aggregate... | history start
//! saved               0    | keys... | row count | state of each aggregate... | first time | last time
//! ```

use std::collections::{BTreeMap, VecDeque};

use bytemuck::{Pod, Zeroable};

use super::layout::WindowLayout;
use super::paned_aggregation::WindowOperator;
use crate::exec::aggregate::{Groups, RowKind};
use crate::exec::context::ExecContext;
use crate::exec::hash_table::GroupRef;
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, OperatorInput};
use crate::exec::saved_state::SavedPart;
use crate::sql::physical::{Grouping, Stage};
use crate::types::time::Interval;
use crate::types::{Batch, Column};

/// The words that follow the aggregates in a group's state. The aggregates are those of the key's current session,
/// which has no rows just after the key has filled a count window.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Session {
    /// 1 while the key has a timer. A key without a timer has timed out, and waits to be removed from the table.
    has_timer: u64,
    /// The time of the session's first row.
    first_time: i64,
    /// The time of the key's latest row.
    last_time: i64,
}

/// The window operator for `session(gap)` and `rows(n)`.
pub(super) struct SessionWindows {
    layout: WindowLayout,
    /// A session ends after an inactivity of more than this. For count windows it is the query's `expire` option.
    gap_ns: i64,
    pane_ns: i64,
    /// The size of a count window, or `None` for session windows.
    max_rows: Option<u64>,
    groups: Groups,
    /// The keys that have a timer, under the pane in which it fires.
    timers: BTreeMap<i64, Vec<GroupRef>>,
    timer_count: usize,
    /// The results of the sessions that have ended in one pane, and have not been emitted yet.
    ended: VecDeque<Batch>,
}

impl SessionWindows {
    pub(super) fn new(
        stage: &Stage,
        grouping: &Grouping,
        gap_ns: i64,
        pane_ns: i64,
        max_rows: Option<u64>,
        context: &ExecContext,
    ) -> SessionWindows {
        let layout = WindowLayout::new(stage, grouping, size_of::<Session>() / 8, context);
        SessionWindows {
            groups: layout.grouper.new_groups(),
            layout,
            gap_ns,
            pane_ns,
            max_rows,
            timers: BTreeMap::new(),
            timer_count: 0,
            ended: VecDeque::new(),
        }
    }

    fn session(&self, group: GroupRef) -> Session {
        self.layout.extra(self.groups.table.state(group))
    }

    fn session_mut(&mut self, group: GroupRef) -> &mut Session {
        self.layout.extra_mut(self.groups.table.state_mut(group))
    }

    fn row_count(&self, group: GroupRef) -> u64 {
        self.groups.table.state(group)[0]
    }

    /// Returns the pane in which a session times out if it has no rows after `last_time`.
    fn timeout_pane(&self, last_time: i64) -> i64 {
        let timeout = last_time.saturating_add(self.gap_ns);
        timeout.saturating_sub(timeout.rem_euclid(self.pane_ns))
    }

    fn set_timer(&mut self, group: GroupRef, last_time: i64) {
        self.timers.entry(self.timeout_pane(last_time)).or_default().push(group);
        self.timer_count += 1;
    }

    /// Adds rows to their keys' sessions, in order. `times_of` returns the first and the last time of a row.
    ///
    /// If a row comes after a gap, the session ends and the row starts a new one. If the row fills a count window, the
    /// window ends with it.
    fn add_rows(
        &mut self,
        pane: i64,
        columns: &[&Column],
        rows: &[u32],
        kind: RowKind,
        times_of: impl Fn(usize) -> [i64; 2],
    ) {
        let (keys, values) = self.layout.split_keys(columns);
        for rows in rows.chunks(self.layout.batch_rows) {
            let groups = self.layout.grouper.prober.locate(&mut self.groups.table, keys, rows);
            for (group, &row) in groups.into_iter().zip(rows) {
                let [first_time, last_time] = times_of(row as usize);
                let session = self.session(group);
                if session.has_timer == 0 {
                    self.set_timer(group, last_time);
                } else if first_time.saturating_sub(session.last_time) > self.gap_ns {
                    self.end_session(group, pane);
                }
                let first_time = if self.row_count(group) == 0 { first_time } else { session.first_time };
                *self.session_mut(group) = Session { has_timer: 1, first_time, last_time };

                let Groups { table, arena, .. } = &mut self.groups;
                self.layout.grouper.aggregates.add_one(table.state_mut(group), values, row as usize, kind, arena);
                if self.max_rows == Some(self.row_count(group)) {
                    self.end_session(group, pane);
                }
            }
        }
    }

    /// Queues the result of a key's session if the session has any rows, and empties the session.
    fn end_session(&mut self, group: GroupRef, pane: i64) {
        if self.row_count(group) == 0 {
            return;
        }
        let mut results = self.ended.pop_back_if(|last| last.len < self.layout.batch_rows).unwrap_or_else(|| {
            let mut results = Batch::default();
            self.layout.reset_results(&mut results);
            Batch { times: Interval::at_window_end(self.layout.window_ends.end_of_value(pane)), ..results }
        });
        // A row that was lost within one gap before the session would have been part of the session.
        let history_start = self.session(group).first_time.saturating_sub(self.gap_ns);
        let columns = self.layout.push_results(pane, [history_start].into_iter(), &mut results);
        self.layout.grouper.write_results(&self.groups, group.form(), &[group.state_offset()], columns);
        self.ended.push_back(results);

        let state = self.groups.table.state_mut(group);
        self.layout.grouper.aggregates.reset(state, &mut self.groups.arena);
        state[0] = 0;
    }

    /// Fires up to a batch of the timers of the earliest pane that has any. Returns false if no timer is due.
    fn fire_next_timers(&mut self, context: EmitContext, next_pane: Option<i64>) -> bool {
        let Some(mut earliest) = self.timers.first_entry() else { return false };
        let pane = *earliest.key();
        if self.layout.end_if_due(pane, context, next_pane).is_none() {
            return false;
        }
        let due = match earliest.get().len().saturating_sub(self.layout.batch_rows) {
            0 => earliest.remove(),
            remaining => earliest.get_mut().split_off(remaining),
        };
        self.timer_count -= due.len();
        for group in due {
            let last_time = self.session(group).last_time;
            if self.timeout_pane(last_time) > pane {
                self.set_timer(group, last_time);
            } else {
                self.end_session(group, pane);
                self.session_mut(group).has_timer = 0;
            }
        }
        if self.timer_count < self.groups.len() / 2 {
            self.remove_timed_out_keys();
            self.rebuild_timers();
        }
        true
    }

    fn remove_timed_out_keys(&mut self) {
        let layout = &self.layout;
        layout.grouper.retain(&mut self.groups, |_, state, _| layout.extra::<Session>(state).has_timer == 1);
    }

    /// Sets the timers again after the groups have moved. Every group must have had a timer.
    fn rebuild_timers(&mut self) {
        self.timers.clear();
        for group in self.groups.table.groups() {
            self.timers.entry(self.timeout_pane(self.session(group).last_time)).or_default().push(group);
        }
        self.timer_count = self.groups.len();
    }
}

impl WindowOperator for SessionWindows {
    fn add_pane(&mut self, pane: i64, batch: &Batch) {
        let columns = batch.column_refs();
        if self.max_rows.is_some() {
            // The last two columns are the time and the arrival.
            let times = &columns[columns.len() - 2].words;
            self.add_rows(pane, &columns, &batch.all_rows(), RowKind::Input { weight: 1 }, |row| [times[row]; 2]);
        } else {
            let times_of = self.layout.grouper.aggregates.trailing_min_max(self.layout.split_keys(&columns).1);
            self.add_rows(pane, &columns, &batch.all_rows(), RowKind::Partials, times_of);
        }
    }

    fn emit(&mut self, context: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool {
        if self.ended.is_empty() && !self.fire_next_timers(context, next_pane) {
            return false;
        }
        match self.ended.pop_front() {
            Some(results) => *out = results,
            None => out.len = 0,
        }
        true
    }

    fn saved_parts(&self) -> Vec<SavedPart> {
        self.layout.saved_parts(&self.groups)
    }

    fn save_part(&self, part: &SavedPart) -> Batch {
        self.layout.save_part(&self.groups, part, |state| {
            let session: Session = self.layout.extra(state);
            (state[0] > 0).then_some([session.first_time, session.last_time])
        })
    }

    /// Each key occurs once, so no session ends here, and the pane is never used.
    fn restore(&mut self, input: OperatorInput) {
        self.add_rows(0, input.columns, input.rows, RowKind::Partials, |row| input.trailing_words(row));
    }

    fn bytes(&self) -> usize {
        let ended_bytes: usize = self.ended.iter().map(Batch::allocated_bytes).sum();
        self.groups.bytes() + 2 * self.timer_count * size_of::<GroupRef>() + ended_bytes
    }

    fn evict(&mut self, max_bytes: usize, evictions: &mut Vec<Eviction>) {
        if self.bytes() <= max_bytes {
            return;
        }
        let max_group_bytes = max_bytes.saturating_sub(self.bytes() - self.groups.bytes()).max(max_bytes / 2);
        self.remove_timed_out_keys();
        evictions
            .extend(self.layout.grouper.evict_long_lived(&mut self.groups, max_group_bytes, |state| Some(state[0])));
        self.rebuild_timers();
    }
}
