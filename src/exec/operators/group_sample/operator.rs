//! The sampling operator, which puts the rows in order and keeps the supergroups of the open windows.

use std::collections::BTreeMap;

use super::supergroup::{Clauses, Supergroup};
use crate::exec::context::ExecContext;
use crate::exec::expr::EvalContext;
use crate::exec::memory::{Eviction, EvictionScope};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::{SavedPart, side};
use crate::exec::sort::sort_row_subset;
use crate::sql::physical::{GroupSample, Operation, SortKey, Stage, Temporal};
use crate::types::time::{END, Interval, START};
use crate::types::{Batch, Completeness, Quality, ScalarRef, SeededHashMap, Type};

/// The supergroups of one window. The key is the encoded values of the window and the supergroup's keys.
type Supergroups = SeededHashMap<Box<[u8]>, Supergroup>;

pub struct GroupSampler {
    clauses: Clauses,
    seed: u64,
    /// The types of the window and of the supergroup's keys.
    key_types: Vec<Type>,
    /// The index of the column that orders the input, followed by all other columns, which break ties.
    order: Vec<SortKey>,
    /// Whether that column is a packet's ordinal. Otherwise it is the time at which an earlier stage emitted the row.
    is_ordered_by_ordinal: bool,
    window_ends: Temporal,
    batch_rows: usize,

    /// The rows that earlier rows may still follow, and the lowest position and window among them.
    waiting: Batch,
    first_waiting: [i64; 2],
    /// The rows that are being applied, in order, and how many of them have been applied.
    ready: Batch,
    applied_rows: usize,
    windows: BTreeMap<i64, Supergroups>,
    state_bytes: usize,
    /// The rows of the window that is being emitted, and how many of them have been emitted.
    results: Batch,
    emitted_rows: usize,
    summarised: Vec<Eviction>,
}

impl GroupSampler {
    pub fn new(stage: &Stage, spec: &GroupSample, context: &ExecContext) -> GroupSampler {
        GroupSampler {
            clauses: Clauses::new(stage, spec, context.seed),
            seed: context.seed,
            key_types: stage.columns[..=spec.supergroup_key_count].iter().map(|column| column.key.ty).collect(),
            order: [spec.key_width()].into_iter().chain(0..spec.input_width).map(SortKey::ascending).collect(),
            is_ordered_by_ordinal: stage.reads_only_streams,
            window_ends: stage.output_window.clone(),
            batch_rows: context.batch_rows,
            waiting: Batch::default(),
            first_waiting: [END; 2],
            ready: Batch::default(),
            applied_rows: 0,
            windows: BTreeMap::new(),
            state_bytes: 0,
            results: Batch::default(),
            emitted_rows: 0,
            summarised: Vec::new(),
        }
    }

    fn add_waiting(&mut self, input: OperatorInput) {
        for (first, column) in self.first_waiting.iter_mut().zip([self.order[0].column, 0]) {
            *first = input.rows.iter().map(|&row| input.columns[column].words[row as usize]).fold(*first, i64::min);
        }
        self.waiting.append(input.columns, input.rows);
    }

    /// Makes the waiting rows ready if their position is before `end_position`, or if their window has closed.
    fn release_rows(&mut self, end_position: i64, watermark: i64) {
        let window_ends = self.window_ends.clone();
        let is_due =
            |[position, window]: [i64; 2]| position < end_position || window_ends.end_of_value(window) <= watermark;
        (self.ready, self.applied_rows) = (Batch::default(), 0);
        if self.waiting.len == 0 || !is_due(self.first_waiting) {
            return;
        }

        let waiting = std::mem::take(&mut self.waiting);
        let columns = waiting.column_refs();
        let is_row_due =
            |&row: &u32| is_due([self.order[0].column, 0].map(|column| columns[column].words[row as usize]));
        let (due, others): (Vec<u32>, Vec<u32>) = (0..waiting.len as u32).partition(is_row_due);
        self.ready.gather(&columns, &sort_row_subset(&waiting, &self.order, due));
        self.first_waiting = [END; 2];
        self.add_waiting(OperatorInput::from_rows(side::INPUT, &waiting, &columns, &others));
    }

    /// Applies ready rows until about `max_work` rows have been applied or tested by CLEANING_BY.
    fn apply_ready_rows(&mut self, max_work: usize, context: EmitContext) {
        let (mut key, mut cleaned_rows, mut work) = (Vec::new(), Batch::default(), 0);
        while self.applied_rows < self.ready.len && work < max_work {
            let row = self.applied_rows;
            let window = self.ready.columns[0].words[row];
            key.clear();
            self.ready.columns[..self.key_types.len()].iter().for_each(|column| column.scalar(row).encode(&mut key));
            let supergroups = self.windows.entry(window).or_default();
            if !supergroups.contains_key(&key[..]) {
                let supergroup = self.clauses.new_supergroup();
                self.state_bytes += key.len() + supergroup.bytes;
                supergroups.insert(key[..].into(), supergroup);
            }
            let Some(supergroup) = supergroups.get_mut(&key[..]) else { return };

            self.state_bytes -= supergroup.bytes;
            let row_context =
                EvalContext { len: 1, completeness: Completeness::EXACT, window_end: END, observed: context.observed };
            if self.clauses.add_row(supergroup, &self.ready, row, row_context) {
                work += supergroup.group_count();
                cleaned_rows.times = Interval::at_window_end(self.window_ends.end_of_value(window));
                self.clauses.clean(supergroup, &key, &mut cleaned_rows, context);
            }
            self.state_bytes += supergroup.bytes;
            self.applied_rows += 1;
            work += 1;
        }
    }

    /// Replaces `results` with the groups of the oldest window. Returns false if that window has not closed.
    fn close_oldest_window(&mut self, watermark: i64) -> bool {
        (self.results, self.emitted_rows) = (Batch::default(), 0);
        let is_closed = |window: i64| self.window_ends.end_of_value(window) <= watermark;
        let Some(oldest) = self.windows.first_entry().filter(|oldest| is_closed(*oldest.key())) else { return false };
        let (window, supergroups) = oldest.remove_entry();

        let mut removed_groups = 0;
        for (key, supergroup) in supergroups {
            self.clauses.write_results(&supergroup, &key, &mut self.results);
            self.state_bytes -= key.len() + supergroup.bytes;
            removed_groups += supergroup.removed_groups;
        }
        if removed_groups > 0 {
            self.summarised.push(Eviction {
                scope: EvictionScope::Pane(window),
                quality: Quality::Estimated,
                rows: removed_groups,
            });
        }
        self.results.times = Interval::at_window_end(self.window_ends.end_of_value(window));
        true
    }

    fn restore_supergroups(&mut self, input: OperatorInput) {
        let [keys @ .., encoded] = input.columns else { return };
        for row in input.rows.iter().map(|&row| row as usize) {
            let Some(supergroup) = self.clauses.decode(encoded.scalar(row).as_bytes()) else { continue };
            let mut key = Vec::new();
            keys.iter().for_each(|column| column.scalar(row).encode(&mut key));
            self.state_bytes += key.len() + supergroup.bytes;
            self.windows.entry(keys[0].words[row]).or_default().insert(key.into(), supergroup);
        }
    }

    /// Drops at least half of the groups, starting with those that have the fewest rows.
    fn drop_light_groups(&mut self, evictions: &mut Vec<Eviction>) {
        let mut row_counts =
            Vec::from_iter(self.windows.values().flat_map(|it| it.values()).flat_map(Supergroup::row_counts));
        let middle = row_counts.len() / 2;
        let median = if row_counts.is_empty() { 0 } else { *row_counts.select_nth_unstable(middle).1 };

        self.state_bytes = 0;
        for (&window, supergroups) in &mut self.windows {
            let mut dropped = 0;
            supergroups.retain(|key, supergroup| {
                let old_count = supergroup.group_count();
                self.clauses.drop_light_groups(supergroup, median);
                let is_kept = supergroup.group_count() > 0;
                dropped += (old_count - supergroup.group_count()).max((!is_kept).into());
                self.state_bytes += if is_kept { key.len() + supergroup.bytes } else { 0 };
                is_kept
            });
            supergroups.shrink_to_fit();
            evictions.extend((dropped > 0).then(|| Eviction::dropped(EvictionScope::Pane(window), dropped)));
        }
    }
}

impl Operator for GroupSampler {
    fn accept(&mut self, input: OperatorInput) {
        if input.side == side::SUPERGROUPS { self.restore_supergroups(input) } else { self.add_waiting(input) }
    }

    fn emit(&mut self, context: EmitContext, out: &mut Batch) -> bool {
        while self.emitted_rows == self.results.len {
            if self.applied_rows == self.ready.len {
                let end_position =
                    if self.is_ordered_by_ordinal { context.ordinal } else { context.watermark.saturating_add(1) };
                self.release_rows(end_position, context.watermark);
            }
            if self.applied_rows < self.ready.len {
                self.apply_ready_rows(self.batch_rows, context);
                out.len = 0;
                return true;
            }
            if !self.close_oldest_window(context.watermark) {
                return false;
            }
        }

        let rows = Vec::from_iter((self.emitted_rows as u32..self.results.len as u32).take(self.batch_rows));
        self.emitted_rows += rows.len();
        out.gather(&self.results.column_refs(), &rows);
        out.times = self.results.times;
        true
    }

    fn saved_parts(&self) -> Vec<SavedPart> {
        let windows = self.windows.keys().map(|&pane| SavedPart { side: side::SUPERGROUPS, pane, items: 0..1 });
        windows.chain(SavedPart::divide(side::INPUT, 0, 0..self.waiting.len, self.batch_rows)).collect()
    }

    fn save_part(&self, part: &SavedPart) -> Batch {
        if part.side == side::INPUT {
            return part.copy_rows(&self.waiting);
        }
        let mut saved = Batch::default();
        saved.reset([&self.key_types[..], &[Type::String]].concat().into_iter());
        for (key, supergroup) in &self.windows[&part.pane] {
            let encoded = self.clauses.encode(supergroup);
            let values = ScalarRef::decode_all(key).chain([ScalarRef::Bytes(&encoded)]);
            saved.columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
            saved.len += 1;
        }
        saved
    }

    fn rebind(&mut self, stage: &Stage) {
        if let Operation::GroupSample(spec) = &stage.operation {
            self.clauses = Clauses::new(stage, spec, self.seed);
        }
    }

    fn bytes(&self) -> usize {
        self.state_bytes
            + self.waiting.allocated_bytes()
            + self.ready.allocated_bytes()
            + self.results.allocated_bytes()
    }

    /// The waiting rows are copied when they are sorted, and the groups when they are cleaned or emitted.
    fn peak_bytes(&self, _incoming_rows: usize) -> usize {
        self.bytes() + self.waiting.allocated_bytes() + self.state_bytes / 2
    }

    /// The rows may take a quarter of `max_bytes`. Beyond that they are applied without waiting for earlier rows, which loses
    /// nothing, but may change the groups that the query keeps. The groups may take a third.
    fn evict(&mut self, max_bytes: usize, _incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        let must_apply_rows = self.waiting.allocated_bytes() + self.ready.allocated_bytes() > max_bytes / 4;
        if must_apply_rows && self.waiting.len > 0 {
            let mut windows = self.waiting.columns[0].words.clone();
            windows.sort_unstable();
            windows.dedup();
            let mark = |window| Eviction { scope: EvictionScope::Pane(window), quality: Quality::Estimated, rows: 0 };
            evictions.extend(windows.into_iter().map(mark));
        }
        loop {
            while self.state_bytes > max_bytes / 3 {
                self.drop_light_groups(evictions);
            }
            if must_apply_rows && self.applied_rows == self.ready.len {
                self.release_rows(END, END);
            }
            if !must_apply_rows || self.ready.len == 0 {
                return;
            }
            self.apply_ready_rows(self.batch_rows, EmitContext::from_watermark(START));
        }
    }

    fn take_summarised_windows(&mut self) -> Vec<Eviction> {
        std::mem::take(&mut self.summarised)
    }
}
