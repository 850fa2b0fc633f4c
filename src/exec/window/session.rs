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

use std::collections::BTreeMap;

use super::layout::WindowLayout;
use super::paned_aggregation::WindowOperator;
use crate::exec::aggregate::{AggregateState, Aggregates};
use crate::exec::hash_table::{KeyedState, StateKey, StateSize};
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, OperatorInput};
use crate::types::Batch;
use crate::types::time::Interval;

/// The number of integers at the end of a saved row.
const SAVED_TRAILER_LEN: usize = 2;

/// A key's current session. It has no rows just after the key has filled a count window.
struct Session {
    state: AggregateState,
    /// The time of the session's first row.
    first_time: i64,
    /// The time of the key's latest row.
    last_time: i64,
}

impl StateSize for Session {
    fn eviction_weight(&self) -> u64 {
        self.state.row_count()
    }

    fn bytes(&self) -> usize {
        self.state.bytes()
    }
}

/// The window operator for `session(gap)` and `rows(n)`.
pub(super) struct SessionWindows {
    layout: WindowLayout,
    /// A session ends after an inactivity of more than this. For count windows it is the query's `expire` option.
    gap_ns: i64,
    pane_ns: i64,
    /// The size of a count window, or `None` for session windows.
    max_rows: Option<u64>,
    open: KeyedState<Session>,
    /// Each open key, under the pane in which its timer fires.
    timers: BTreeMap<i64, Vec<StateKey>>,
    /// The sessions that ended in `current_pane` and have not been emitted yet.
    ended: Vec<(StateKey, Session)>,
    current_pane: i64,
}

impl SessionWindows {
    pub(super) fn new(layout: WindowLayout, gap_ns: i64, pane_ns: i64, max_rows: Option<u64>) -> SessionWindows {
        SessionWindows {
            layout,
            gap_ns,
            pane_ns,
            max_rows,
            open: KeyedState::default(),
            timers: BTreeMap::new(),
            ended: Vec::new(),
            current_pane: 0,
        }
    }

    /// Returns the pane in which a session times out if it has no rows after `last_time`.
    fn timeout_pane(&self, last_time: i64) -> i64 {
        let timeout = last_time.saturating_add(self.gap_ns);
        timeout.saturating_sub(timeout.rem_euclid(self.pane_ns))
    }

    /// Adds rows that span `first_time..=last_time` to a key's session. `add_rows` updates the aggregates.
    ///
    /// If the rows come after a gap, the session ends and they start a new one. If they fill a count window, the
    /// window ends with them.
    fn extend_session(
        &mut self,
        key: StateKey,
        first_time: i64,
        last_time: i64,
        add_rows: impl FnOnce(&mut AggregateState, &Aggregates),
    ) {
        let timeout_pane = self.timeout_pane(last_time);
        let aggregates = &self.layout.aggregates;
        let empty_session = || Session { state: AggregateState::new(aggregates), first_time, last_time };
        let open_key = || {
            self.timers.entry(timeout_pane).or_default().push(key.clone());
            empty_session()
        };
        self.open.upsert(&key, open_key, |session| {
            if session.state.row_count() == 0 {
                session.first_time = first_time;
            } else if first_time.saturating_sub(session.last_time) > self.gap_ns {
                self.ended.push((key.clone(), std::mem::replace(session, empty_session())));
            }
            add_rows(&mut session.state, aggregates);
            session.last_time = last_time;
            if self.max_rows == Some(session.state.row_count()) {
                self.ended.push((key.clone(), std::mem::replace(session, empty_session())));
            }
        });
    }

    /// Fires the timers of the earliest pane that has any. Returns false if no timer is due.
    fn fire_next_timers(&mut self, context: EmitContext, next_pane: Option<i64>) -> bool {
        let Some(earliest) = self.timers.first_entry() else { return false };
        if self.layout.end_if_due(*earliest.key(), context, next_pane).is_none() {
            return false;
        }
        let (pane, keys) = earliest.remove_entry();
        for key in keys {
            let Some(session) = self.open.get(&key) else { continue };
            let timeout_pane = self.timeout_pane(session.last_time);
            if timeout_pane > pane {
                self.timers.entry(timeout_pane).or_default().push(key);
            } else if let Some(session) = self.open.remove(&key)
                && session.state.row_count() > 0
            {
                self.ended.push((key, session));
            }
        }
        self.current_pane = pane;
        true
    }
}

impl WindowOperator for SessionWindows {
    fn add_pane(&mut self, pane: i64, batch: &Batch) {
        let columns = batch.column_refs();
        let (keys, values) = self.layout.split_keys(&columns);
        self.current_pane = pane;
        for row in 0..batch.len {
            let key = self.open.lookup_key(keys, row);
            if self.max_rows.is_some() {
                // The values are the aggregates' arguments. The last two columns are the time and the arrival.
                let time = values[values.len() - 2].words[row];
                self.extend_session(key, time, time, |state, aggregates| state.add(aggregates, values, row));
            } else {
                let [first_time, last_time] = self.layout.aggregates.trailing_min_max(values, row);
                self.extend_session(key, first_time, last_time, |state, aggregates| {
                    state.merge(aggregates, values, row);
                });
            }
        }
    }

    fn emit(&mut self, context: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool {
        while self.ended.is_empty() {
            if !self.fire_next_timers(context, next_pane) {
                self.ended.shrink_to(self.layout.batch_rows);
                return false;
            }
        }
        self.layout.reset_results(out);
        out.times = Interval::at_window_end(self.layout.window_ends.end_of_value(self.current_pane));
        let batch_start = self.ended.len().saturating_sub(self.layout.batch_rows);
        for (key, session) in self.ended.drain(batch_start..) {
            // A row that was lost within one gap before the session would have been part of the session.
            let history_start = session.first_time.saturating_sub(self.gap_ns);
            let results = self.layout.push_result(self.current_pane, &key, history_start, out);
            session.state.finish(&self.layout.aggregates, results);
        }
        true
    }

    fn save(&mut self) -> Vec<Batch> {
        let mut saved = self.layout.new_saved_batch(SAVED_TRAILER_LEN);
        for (key, session) in self.open.drain().filter(|(_, session)| session.state.row_count() > 0) {
            let partials = self.layout.push_saved(&key, &[session.first_time, session.last_time], &mut saved);
            session.state.write_partial(&self.layout.aggregates, partials);
        }
        vec![saved]
    }

    fn restore(&mut self, input: OperatorInput) {
        let (keys, partials) = self.layout.split_keys(input.columns);
        for row in input.rows.iter().map(|&row| row as usize) {
            let key = self.open.lookup_key(keys, row);
            let [first_time, last_time] = input.trailing_words(row);
            self.extend_session(key, first_time, last_time, |state, aggregates| state.merge(aggregates, partials, row));
        }
    }

    fn bytes(&self) -> usize {
        self.open.bytes()
    }

    fn evict(&mut self, max_bytes: usize, evictions: &mut Vec<Eviction>) {
        let shrink = |session: &mut Session| session.state.shrink(&self.layout.aggregates);
        let Some(eviction) = self.open.evict(max_bytes, shrink) else { return };
        // The timers of the evicted sessions would keep their keys in memory.
        for keys in self.timers.values_mut() {
            keys.retain(|key| self.open.get(key).is_some());
            keys.shrink_to_fit();
        }
        evictions.push(eviction);
    }
}
