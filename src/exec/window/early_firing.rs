//! Early firing: a group emits its row as soon as a condition is true, without waiting for its window to end.
//!
//! The condition is tested at the end of each pane in which the group had rows. A group fires at most once in a
//! window. For example, take `early = 1s`, a window of 60 s and `HAVING count(*) > 100`. A key that sends 30 packets
//! a second fires after 4 s with a count of 120, and its packets are then ignored for the other 56 s.
//!
//! The input of a pane waits in a queue until the pane ends, and is then added directly to the groups of its window. A
//! new key therefore costs one insertion into one table.
//!
//! The window column of the results holds the pane in which the group fired. The real window is the first key.
//!
//! ```text
//! results  pane | real window, other keys... | result of each aggregate... | history start
//! saved    0    | real window, other keys... | row count | state of each aggregate... | has fired (0 or 1)
//! ```

use std::collections::{BTreeMap, VecDeque};

use crate::exec::aggregate::{Aggregates, Grouper, Groups, PruningPolicy, RowKind};
use crate::exec::context::ExecContext;
use crate::exec::expr::Condition;
use crate::exec::hash_table::{FORMS, GroupList, ProbedRows};
use crate::exec::memory::{Eviction, EvictionScope};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::{SavedPart, side};
use crate::sql::physical::{Expr, Grouping, Operation, Stage, Temporal, Trigger};
use crate::types::time::{Interval, START};
use crate::types::{Batch, Column, Quality, ScalarRef, Type};

/// The two highest bits of a group's row count are flags, which saves a word in each group.
///
/// A group that has fired is kept until its window ends, so that it does not fire again.
const HAS_FIRED: u64 = 1 << 63;
/// The group has had rows since it was last tested, and is in its window's `untested` lists.
const IS_UNTESTED: u64 = 1 << 62;

const WINDOW_COLUMN: usize = 1;
/// The index of the first key after the real window.
const FIRST_KEY_COLUMN: usize = 2;
/// A batch is queued without being copied if it has at least this fraction of the maximum number of rows.
const MIN_FILL_TO_KEEP_BATCH: f64 = 0.25;

/// The groups of one real window.
struct EarlyWindow {
    groups: Groups,
    /// For each key form, the state offsets of the groups that must be tested against the condition.
    untested: [Vec<usize>; FORMS],
}

impl EarlyWindow {
    fn bytes(&self) -> usize {
        self.groups.bytes() + self.untested.iter().map(|list| list.capacity() * size_of::<usize>()).sum::<usize>()
    }

    /// Lists the untested groups again after the groups have moved.
    fn rebuild_untested(&mut self) {
        self.untested = Default::default();
        for group in self.groups.table.groups().filter(|&group| self.groups.table.state(group)[0] & IS_UNTESTED != 0) {
            self.untested[group.form()].push(group.state_offset());
        }
    }
}

/// The operator for queries with the `early` option.
pub(super) struct EarlyFiring {
    /// Groups by the keys after the real window.
    grouper: Grouper,
    /// The types of the pane and of the real window.
    leading_types: [Type; FIRST_KEY_COLUMN],
    condition: Condition,
    condition_reads_keys: bool,
    batch_rows: usize,
    /// Maps a pane's value to the time at which the pane ends.
    pane_ends: Temporal,
    /// Maps a real window's value to the time at which all of its rows have arrived.
    real_window_ends: Temporal,
    /// The same windows without the delays of earlier stages. This gives the event time at which a window began.
    event_time_windows: Temporal,

    /// The input rows and partials of each pane that has not been added to the windows yet.
    queue: BTreeMap<i64, VecDeque<Batch>>,
    queue_bytes: usize,
    /// The emptied batches of the latest pane, for the queue to reuse, and their size.
    spare_batches: Vec<Batch>,
    spare_bytes: usize,
    /// The number of batches of the current pane that have been added to the windows.
    added_batches: usize,
    /// The real windows that are still open.
    windows: BTreeMap<i64, EarlyWindow>,
    /// The pane whose rows have all been added, while its groups are being tested.
    tested_pane: Option<i64>,
    /// The number of rows that admission filters have rejected, until the caller takes it.
    rejected_rows: usize,
}

impl EarlyFiring {
    pub(super) fn new(
        stage: &Stage,
        grouping: &Grouping,
        condition: &Expr,
        real_window_ends: &Temporal,
        context: &ExecContext,
    ) -> EarlyFiring {
        EarlyFiring {
            grouper: Grouper::new(&grouping.keys[1..], Aggregates::new(&grouping.aggregates, context.seed), 0),
            leading_types: std::array::from_fn(|index| stage.columns[index].key.ty),
            condition: Condition::new(condition),
            condition_reads_keys: condition.columns().iter().any(|column| *column <= grouping.keys.len()),
            batch_rows: context.batch_rows,
            pane_ends: grouping.pane.clone(),
            event_time_windows: real_window_ends.undelayed(),
            real_window_ends: real_window_ends.clone(),
            queue: BTreeMap::new(),
            queue_bytes: 0,
            spare_batches: Vec::new(),
            spare_bytes: 0,
            added_batches: 0,
            windows: BTreeMap::new(),
            tested_pane: None,
            rejected_rows: 0,
        }
    }

    /// Copies some rows of one pane to the queue.
    fn enqueue(&mut self, pane: i64, input: &OperatorInput, rows: &[u32]) {
        let has_room = |last: &mut Batch| {
            (last.weight, last.is_partial) == (input.weight, input.is_partial)
                && last.len + rows.len() <= self.batch_rows
        };
        let mut batch = match self.queue.entry(pane).or_default().pop_back_if(has_room) {
            Some(last) => {
                self.queue_bytes -= last.allocated_bytes();
                last
            }
            None => self.take_spare_batch(),
        };
        batch.append(input.columns, rows);
        (batch.weight, batch.is_partial) = (input.weight, input.is_partial);
        self.push_to_queue(pane, batch);
    }

    fn push_to_queue(&mut self, pane: i64, batch: Batch) {
        self.queue_bytes += batch.allocated_bytes();
        self.queue.entry(pane).or_default().push_back(batch);
    }

    fn take_spare_batch(&mut self) -> Batch {
        let spare = self.spare_batches.pop().unwrap_or_default();
        self.spare_bytes -= spare.allocated_bytes();
        Batch { len: 0, ..spare }
    }

    /// Frees all but `count` of the spare batches.
    fn limit_spare_batches(&mut self, count: usize) {
        while self.spare_batches.len() > count {
            self.take_spare_batch();
        }
    }

    /// Adds the next queued batch of a pane to the windows. Returns false if the pane has no more batches.
    fn add_queued_batch(&mut self, pane: i64) -> bool {
        let Some(batch) = self.queue.get_mut(&pane).and_then(VecDeque::pop_front) else { return false };
        self.queue_bytes -= batch.allocated_bytes();
        self.add_rows(&batch.column_refs(), &batch.all_rows(), kind_of(&batch), |_| IS_UNTESTED);
        self.added_batches += 1;
        self.spare_bytes += batch.allocated_bytes();
        self.spare_batches.push(batch);
        true
    }

    /// Sets `flags_of(row)` in each row's group, and adds the row unless the group has fired.
    fn add_rows(&mut self, columns: &[&Column], rows: &[u32], kind: RowKind, flags_of: impl Fn(usize) -> u64) {
        let window_values = &columns[WINDOW_COLUMN].words;
        let value_columns = &columns[FIRST_KEY_COLUMN + self.grouper.key_count()..];
        let mut runs = vec![rows];
        if !columns[WINDOW_COLUMN].is_uniform() {
            runs = rows.chunk_by(|&a, &b| window_values[a as usize] == window_values[b as usize]).collect();
        }
        for rows in runs {
            let EarlyWindow { groups, untested } = self
                .windows
                .entry(window_values[rows[0] as usize])
                .or_insert_with(|| EarlyWindow { groups: self.grouper.new_groups(), untested: Default::default() });

            self.grouper.probe(groups, &columns[FIRST_KEY_COLUMN..], rows, kind, |mut probed, aggregates, arena| {
                let untested = &mut untested[probed.form];
                let mut all_flags = 0;
                for (&row, &offset) in probed.rows.iter().zip(probed.state_offsets) {
                    let (count, flags) = (&mut probed.words[offset], flags_of(row as usize));
                    if *count & (HAS_FIRED | IS_UNTESTED) == 0 {
                        *count |= flags;
                        untested.extend((flags == IS_UNTESTED).then_some(offset));
                    }
                    all_flags |= *count;
                }
                if all_flags & HAS_FIRED == 0 {
                    return aggregates.add(&mut probed, value_columns, kind, arena);
                }
                let unfired = probed
                    .rows
                    .iter()
                    .zip(probed.state_offsets)
                    .filter(|(_, offset)| probed.words[**offset] < HAS_FIRED);
                let (rows, state_offsets): (Vec<u32>, Vec<usize>) = unfired.unzip();
                let mut unfired = ProbedRows { rows: &rows, state_offsets: &state_offsets, ..probed };
                aggregates.add(&mut unfired, value_columns, kind, arena);
            });
            self.rejected_rows += groups.take_rejected_rows();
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

    /// Empties `out`, and gives it the columns of partials or of results, followed by one integer column.
    fn reset_output(&self, is_partial: bool, out: &mut Batch) {
        out.reset(
            [&self.leading_types[..], &self.grouper.column_types(is_partial), &[Type::Integer]].concat().into_iter(),
        );
    }

    /// Replaces the content of `out` with the partials or the results of some groups. The last column stays empty.
    fn write_groups(
        &self,
        [pane, window]: [i64; 2],
        groups: &Groups,
        list: &GroupList,
        is_partial: bool,
        out: &mut Batch,
    ) {
        self.reset_output(is_partial, out);
        out.len = list.len();
        for (column, value) in out.columns.iter_mut().zip([pane, window]) {
            column.fill_constant(column.ty, ScalarRef::Inline(value), list.len());
        }
        self.grouper.write(groups, list, is_partial, &mut out.columns[FIRST_KEY_COLUMN..]);
    }

    /// Removes up to a batch of groups from the untested lists, and returns them with the value of their window.
    fn take_untested(&mut self) -> Option<(i64, GroupList)> {
        self.windows.iter_mut().find_map(|(&value, window)| {
            let form = window.untested.iter().position(|list| !list.is_empty())?;
            let list = &mut window.untested[form];
            let state_offsets = match list.len().saturating_sub(self.batch_rows) {
                0 => std::mem::take(list),
                remaining => list.split_off(remaining),
            };
            let words = window.groups.table.form_mut(form).words_mut();
            for &offset in &state_offsets {
                words[offset] &= !IS_UNTESTED;
            }
            Some((value, GroupList { form, state_offsets }))
        })
    }

    /// Tests some groups of one window, and fills `out` with the rows of the groups that fire.
    fn test_groups(&mut self, pane: i64, window: i64, mut list: GroupList, context: EmitContext, out: &mut Batch) {
        let groups = &self.windows[&window].groups;
        if self.condition_reads_keys || groups.is_pruned() {
            self.write_groups([pane, window], groups, &list, false, out);
        } else {
            // Few groups fire, so the keys are read only for those that do.
            self.reset_output(false, out);
            out.len = list.len();
            let results = &mut out.columns[FIRST_KEY_COLUMN + self.grouper.key_count()..];
            let words = groups.table.form(list.form).words();
            self.grouper.aggregates.finish(words, &list.state_offsets, &groups.arena, results);
        }
        let times = Interval::at_window_end(self.pane_ends.end_of_value(pane));
        out.times = times;
        let firing_rows = self.condition.matching_rows(out, context);
        list.state_offsets = firing_rows.iter().map(|&row| list.state_offsets[row as usize]).collect();

        self.write_groups([pane, window], groups, &list, false, out);
        if let Some(history_starts) = out.columns.last_mut() {
            history_starts.words.resize(list.len(), self.real_window_start(window));
        }
        let Some(EarlyWindow { groups, .. }) = self.windows.get_mut(&window) else { return };
        for group in list.iter() {
            let state = groups.table.state_mut(group);
            self.grouper.aggregates.reset(state, &mut groups.arena);
            state[0] = HAS_FIRED;
        }
    }

    /// Drops the state of each real window that has ended by `time`.
    fn purge_ended_windows(&mut self, time: i64) {
        while let Some(oldest) = self.windows.first_entry()
            && self.real_window_ends.end_of_value(*oldest.key()) <= time
        {
            oldest.remove();
        }
    }

    /// Returns the partials of a queued batch.
    fn queued_partials(&self, pane: i64, queued: &Batch) -> Batch {
        let mut prober = self.grouper.prober.clone();
        let (mut partials, mut part, mut list) = (Batch::default(), Batch::default(), GroupList::default());
        let columns = queued.column_refs();
        let window_of = |row: u32| columns[WINDOW_COLUMN].words[row as usize];
        for rows in queued.all_rows().chunk_by(|&a, &b| window_of(a) == window_of(b)) {
            let mut groups = self.grouper.new_groups();
            let (keys, values) = columns[FIRST_KEY_COLUMN..].split_at(self.grouper.key_count());
            prober.insert(&mut groups.table, keys, rows, kind_of(queued).probe_weight(), |mut probed| {
                self.grouper.aggregates.add(&mut probed, values, kind_of(queued), &mut groups.arena);
            });
            for positions in groups.table.ranges(rows.len()) {
                groups.table.list_groups(positions, &mut list);
                self.write_groups([pane, window_of(rows[0])], &groups, &list, true, &mut part);
                part.columns.pop();
                partials.append(&part.column_refs(), &part.all_rows());
            }
        }
        partials
    }

    /// Prunes the largest windows until the operator's peak size is within `max_bytes`.
    fn reduce_windows(&mut self, max_bytes: usize, incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        while self.peak_bytes(incoming_rows) > max_bytes
            && let Some(window) = self.windows.values_mut().max_by_key(|window| window.bytes())
        {
            let policy = PruningPolicy {
                // A group that has fired has the greatest weight, because it could fire again after being evicted.
                weight_of: |state: &[u64], _: &_| state[0] & !IS_UNTESTED,
                weighs_rows: true,
                scope: EvictionScope::History,
                quality: Quality::LowerBound,
            };
            let Some(eviction) = self.grouper.reduce(&mut window.groups, policy) else { return };
            window.rebuild_untested();
            evictions.push(eviction);
        }
    }
}

fn kind_of(batch: &Batch) -> RowKind {
    if batch.is_partial { RowKind::Partials } else { RowKind::Input { weight: batch.weight } }
}

impl Operator for EarlyFiring {
    fn accept(&mut self, input: OperatorInput) {
        if input.side == side::TRIGGER_STATE {
            // The restored groups were tested before they were saved.
            let flags_of = |row: usize| if input.trailing_words(row) == [1] { HAS_FIRED } else { 0 };
            self.add_rows(input.columns, input.rows, RowKind::Partials, flags_of);
        } else {
            input.for_each_window(|pane, rows| self.enqueue(pane, &input, rows));
        }
    }

    fn take_batch(&mut self, batch: &mut Batch) -> bool {
        let is_kept =
            batch.len as f64 >= MIN_FILL_TO_KEEP_BATCH * self.batch_rows as f64 && batch.columns[0].is_uniform();
        if is_kept {
            let kept = std::mem::replace(batch, self.take_spare_batch());
            self.push_to_queue(kept.columns[0].words[0], kept);
        }
        is_kept
    }

    fn emit(&mut self, context: EmitContext, out: &mut Batch) -> bool {
        loop {
            if let Some(pane) = self.tested_pane
                && let Some((window, list)) = self.take_untested()
            {
                self.test_groups(pane, window, list, context, out);
                return true;
            }
            self.tested_pane = None;

            let next_pane = self.queue.keys().next().map(|&pane| (pane, self.pane_ends.end_of_value(pane)));
            let Some((pane, end)) = next_pane.filter(|&(_, end)| end <= context.watermark) else {
                self.purge_ended_windows(context.watermark);
                if self.windows.is_empty() {
                    self.limit_spare_batches(0);
                }
                return false;
            };
            self.purge_ended_windows(end.saturating_sub(1));
            if self.add_queued_batch(pane) {
                out.len = 0;
                return true;
            }
            self.queue.remove(&pane);
            let added_batches = std::mem::take(&mut self.added_batches);
            self.limit_spare_batches(added_batches);
            self.tested_pane = Some(pane);
        }
    }

    /// The parts are the queued batches, and the groups of each window.
    fn saved_parts(&self) -> Vec<SavedPart> {
        let mut parts = Vec::new();
        for (&pane, batches) in &self.queue {
            parts.extend(SavedPart::divide(side::INPUT, pane, 0..batches.len(), 1));
        }
        for (&pane, window) in &self.windows {
            let ranges = window.groups.table.ranges(self.batch_rows);
            parts.extend(ranges.map(|items| SavedPart { side: side::TRIGGER_STATE, pane, items }));
        }
        parts
    }

    fn save_part(&self, part: &SavedPart) -> Batch {
        if part.side == side::INPUT {
            return self.queued_partials(part.pane, &self.queue[&part.pane][part.items.start]);
        }
        let groups = &self.windows[&part.pane].groups;
        let (mut list, mut saved) = (GroupList::default(), Batch::default());
        groups.table.list_groups(part.items.clone(), &mut list);
        self.write_groups([0, part.pane], groups, &list, true, &mut saved);
        if let [row_counts, .., has_fired] = &mut saved.columns[FIRST_KEY_COLUMN + self.grouper.key_count()..] {
            for count in &mut row_counts.words {
                has_fired.words.push((*count as u64 >= HAS_FIRED).into());
                *count &= !(HAS_FIRED | IS_UNTESTED) as i64;
            }
        }
        saved
    }

    fn rebind(&mut self, stage: &Stage) {
        if let Operation::Aggregate(Grouping { trigger: Trigger::Early { condition, .. }, .. }) = &stage.operation {
            self.condition = Condition::new(condition);
        }
    }

    fn bytes(&self) -> usize {
        self.queue_bytes + self.spare_bytes + self.windows.values().map(EarlyWindow::bytes).sum::<usize>()
    }

    /// The windows grow by one queued batch at a time.
    fn peak_bytes(&self, _incoming_rows: usize) -> usize {
        let growth = self.windows.values().map(|window| window.groups.growth_bytes(self.batch_rows)).max();
        self.bytes() + growth.unwrap_or(0)
    }

    /// If the queue takes more than half of the budget, its rows are added before their panes have ended. A group may
    /// then fire a pane too early. Dropping the rows would be worse, because it would hide the keys that are growing.
    fn evict(&mut self, max_bytes: usize, incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        self.limit_spare_batches(0);
        if self.queue_bytes > max_bytes / 2 {
            evictions.push(Eviction::dropped(EvictionScope::History, 0));
            for pane in self.queue.keys().copied().collect::<Vec<_>>() {
                while self.add_queued_batch(pane) {
                    self.limit_spare_batches(0);
                    self.reduce_windows(max_bytes / 2 + self.queue_bytes, incoming_rows, evictions);
                }
            }
        }
        self.reduce_windows(max_bytes, incoming_rows, evictions);
    }

    fn take_evictions(&mut self) -> Vec<Eviction> {
        match std::mem::take(&mut self.rejected_rows) {
            0 => Vec::new(),
            rows => vec![Eviction::dropped(EvictionScope::History, rows)],
        }
    }
}
