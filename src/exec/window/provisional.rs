//! The results so far of the windows that are waiting for flow records.
//!
//! A stage whose alert can be raised early passes a copy of its input here. The final results are computed separately,
//! so nothing here can change them. Whatever this copy loses, to the memory limit or in a reload, only delays an alert
//! until its window closes.

use std::collections::BTreeMap;

use crate::exec::aggregate::{Aggregates, Grouper, Groups, PruningPolicy, RowKind};
use crate::exec::context::ExecContext;
use crate::exec::hash_table::{FORMS, GroupList};
use crate::exec::memory::{EvictionScope, MemoryReservation};
use crate::exec::operator::OperatorInput;
use crate::sql::physical::{Grouping, Hop, Stage, Temporal};
use crate::types::time::Interval;
use crate::types::{Batch, Completeness, Quality, ScalarRef, Type};

/// One stage's copy may use its guaranteed memory again, or the memory limit divided by this number.
const MEMORY_PER_PROVISIONAL_BYTE: usize = 64;

struct OpenWindow {
    groups: Groups,
    /// For each key form, the state offsets of the groups that have changed since they were last emitted.
    changed: [Vec<usize>; FORMS],
}

impl OpenWindow {
    fn bytes(&self) -> usize {
        self.groups.bytes() + self.changed.iter().map(|list| list.capacity() * size_of::<usize>()).sum::<usize>()
    }
}

pub struct ProvisionalResults {
    /// The edges that receive the results.
    pub edges: Vec<usize>,
    /// Whether the changed groups are to be emitted. They are held back until a worker has sent all that it has.
    pub is_due: bool,
    grouper: Grouper,
    /// The index in a group's state of the word that is 1 while the group is listed as changed.
    changed_word: usize,
    window_type: Type,
    window_ends: Temporal,
    hop: Option<Hop>,
    weight_aggregate: Option<usize>,
    batch_rows: usize,
    windows: BTreeMap<i64, OpenWindow>,
    bytes: usize,
    max_bytes: usize,
    reservation: MemoryReservation,
}

impl ProvisionalResults {
    pub fn new(stage: &Stage, grouping: &Grouping, edges: Vec<usize>, context: &ExecContext) -> ProvisionalResults {
        let aggregates = Aggregates::new(&grouping.aggregates, context.seed);
        ProvisionalResults {
            edges,
            is_due: false,
            changed_word: aggregates.state_words(),
            grouper: Grouper::new(&grouping.keys, aggregates, 1),
            window_type: stage.columns[0].key.ty,
            window_ends: stage.output_window.clone(),
            hop: grouping.hop,
            weight_aggregate: stage.eviction_weight[0],
            batch_rows: context.batch_rows,
            windows: BTreeMap::new(),
            bytes: 0,
            max_bytes: context
                .stage_bytes
                .max(context.memory_pool.limit() / MEMORY_PER_PROVISIONAL_BYTE / context.shards),
            reservation: MemoryReservation::new(&context.memory_pool),
        }
    }

    pub fn accept(&mut self, input: OperatorInput) {
        input.for_each_window(|pane, rows| match self.hop {
            None => self.add_rows(pane, rows, &input),
            Some(Hop { size_ns, step_ns }) => {
                let starts = (0..).map(|steps| pane - pane.rem_euclid(step_ns) - steps * step_ns);
                for start in starts.take_while(|start| start + size_ns > pane) {
                    self.add_rows(start, rows, &input);
                }
            }
        });
        while self.bytes > self.max_bytes {
            self.reduce_largest_window();
        }
        self.reservation.resize(self.bytes);
    }

    fn add_rows(&mut self, window_value: i64, rows: &[u32], input: &OperatorInput) {
        self.bytes -= self.windows.get(&window_value).map_or(0, OpenWindow::bytes);
        let new_window = || OpenWindow { groups: self.grouper.new_groups(), changed: Default::default() };
        let window = self.windows.entry(window_value).or_insert_with(new_window);
        let (columns, kind) = (&input.columns[1..], RowKind::of(input));
        let value_columns = &columns[self.grouper.key_count()..];
        self.grouper.probe(&mut window.groups, columns, rows, kind, |mut probed, aggregates, arena| {
            for &offset in probed.state_offsets {
                if std::mem::replace(&mut probed.words[offset + self.changed_word], 1) == 0 {
                    window.changed[probed.form].push(offset);
                }
            }
            aggregates.add(&mut probed, value_columns, kind, arena);
        });
        self.bytes += window.bytes();
    }

    /// Drops the lightest groups of the largest window or, if it has too few groups for that, the whole window.
    fn reduce_largest_window(&mut self) {
        let Some((&value, window)) = self.windows.iter_mut().max_by_key(|(_, window)| window.bytes()) else { return };
        self.bytes -= window.bytes();
        let policy = PruningPolicy {
            weight_of: |state: &[u64], arena: &_| {
                self.grouper.aggregates.eviction_weight(self.weight_aggregate, state, arena)
            },
            weighs_rows: false,
            scope: EvictionScope::Pane(value),
            quality: Quality::LowerBound,
        };
        let old_bytes = window.bytes();
        self.grouper.reduce(&mut window.groups, policy);
        window.changed = Default::default();
        let table = &window.groups.table;
        for group in table.groups().filter(|&group| table.state(group)[self.changed_word] == 1) {
            window.changed[group.form()].push(group.state_offset());
        }
        if window.bytes() < old_bytes {
            self.bytes += window.bytes();
        } else {
            self.windows.remove(&value);
        }
    }

    /// Forgets the windows that `watermark` has closed, and fills `out` with the results of some changed groups of the
    /// others. Returns false if no results are due.
    pub fn emit(&mut self, watermark: i64, out: &mut Batch) -> bool {
        while let Some(oldest) =
            self.windows.first_entry().filter(|oldest| self.window_ends.end_of_value(*oldest.key()) <= watermark)
        {
            self.bytes -= oldest.remove().bytes();
            self.reservation.resize(self.bytes);
        }
        let changed = self.windows.iter_mut().filter(|_| self.is_due).find_map(|(&value, window)| {
            Some((value, window.changed.iter().position(|list| !list.is_empty())?, window))
        });
        let Some((value, form, window)) = changed else {
            self.is_due = false;
            return false;
        };
        let offsets = &mut window.changed[form];
        let list =
            GroupList { form, state_offsets: offsets.drain(offsets.len().saturating_sub(self.batch_rows)..).collect() };
        let words = window.groups.table.form_mut(form).words_mut();
        for &offset in &list.state_offsets {
            words[offset + self.changed_word] = 0;
        }

        out.reset([vec![self.window_type], self.grouper.column_types(false)].concat().into_iter());
        out.len = list.len();
        out.is_partial = false;
        out.times = Interval::at_window_end(self.window_ends.end_of_value(value));
        out.completeness = Completeness { quality: Quality::LowerBound, is_provisional: true, ..Completeness::EXACT };
        out.columns[0].fill_constant(self.window_type, ScalarRef::Inline(value), list.len());
        self.grouper.write(&window.groups, &list, false, &mut out.columns[1..]);
        true
    }
}
