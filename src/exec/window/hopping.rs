//! Hopping windows, which Flink's DataStream API calls sliding windows.
//!
//! The partial aggregates of each pane are stored once, and shared by all the windows that overlap the pane. The
//! length of a pane is the greatest common divisor of the size and the step.
//! For example, `hop(9s, 3s)` has panes of 3 s:
//!
//! ```text
//! panes       | 0 | 3 | 6 | 9 | 12 |
//! window 0    |-----------|            has panes 0, 3 and 6; pane 0 is dropped at 9 s
//! window 3        |-----------|        has panes 3, 6 and 9
//! ```
//!
//! A window is not merged from all of its panes:
//!
//! - If every aggregate can be *retracted*, as counts and sums of integers can, one table holds the current window.
//!   Each step subtracts the panes that leave and adds the panes that enter, whatever the window's size.
//! - Otherwise, consecutive panes are merged once into a *block*, and a window is merged from the blocks that it
//!   contains and the panes at its two ends. A window of n panes then takes about 2√n merges.
//!
//! The value of a pane or of a window is its start time in nanoseconds.
//!
//! ```text
//! results  window | keys... | result of each aggregate...     (partials, if another window operator follows)
//! saved    pane   | keys... | row count | state of each aggregate... | start of the next window to emit
//! ```

use std::collections::BTreeMap;

use super::paned_aggregation::WindowOperator;
use crate::exec::aggregate::{Aggregates, Grouper, Groups, RowKind};
use crate::exec::context::ExecContext;
use crate::exec::hash_table::GroupList;
use crate::exec::memory::{Eviction, EvictionScope, eviction_candidates, eviction_target_bytes, keep_heavier_half};
use crate::exec::operator::{EmitContext, OperatorInput};
use crate::exec::saved_state::{SavedPart, side};
use crate::sql::physical::{Grouping, Hop, Stage, Temporal, Trigger};
use crate::types::time::{Interval, START};
use crate::types::{Batch, Column, ScalarRef, Type};

/// Blocks are used only if a window has at least this many steps, because a block must serve several windows to pay.
const MIN_STEPS_FOR_BLOCKS: i64 = 4;

/// How a window is computed from its panes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MergeMethod {
    Retraction,
    Blocks { block_ns: i64 },
    AllPanes,
}

/// The progress of emitting one window.
struct Emission {
    start: i64,
    /// The position in the table of the next group to examine.
    next_position: usize,
    emitted_rows: usize,
}

/// The window operator for `hop(size, step)`.
pub(super) struct HoppingWindows {
    hop: Hop,
    method: MergeMethod,
    grouper: Grouper,
    window_type: Type,
    /// Whether the windows are emitted as partials, for a further window operator.
    emits_partials: bool,
    batch_rows: usize,
    /// Maps a window's start to the time at which its results are due.
    window_ends: Temporal,

    /// The partials of each pane that a later window still needs.
    panes: BTreeMap<i64, Vec<Batch>>,
    /// The total size of `panes`.
    pane_bytes: usize,
    /// The merged partials of each block that has been needed, by the block's start.
    blocks: BTreeMap<i64, Vec<Batch>>,
    block_bytes: usize,
    /// All windows that start before this time have been emitted.
    next_start: i64,

    /// The groups of the window that is being merged or emitted. A group whose row count is 0 has left the window.
    window: Groups,
    /// `window` holds the panes before this time. [`START`] means that `window` must be merged anew.
    merged_until: i64,
    emission: Option<Emission>,
}

fn total_bytes(batches: &[Batch]) -> usize {
    batches.iter().map(Batch::allocated_bytes).sum()
}

fn merge_batches(grouper: &mut Grouper, groups: &mut Groups, batches: &[Batch]) {
    for partials in batches {
        grouper.add(groups, &partials.column_refs()[1..], &partials.all_rows(), RowKind::Partials);
    }
}

impl HoppingWindows {
    pub(super) fn new(stage: &Stage, grouping: &Grouping, hop: Hop, context: &ExecContext) -> HoppingWindows {
        let steps = hop.size_ns / hop.step_ns;
        let retractable = Aggregates::retractable(&grouping.aggregates, context.seed).filter(|_| steps > 1);
        let method = match retractable {
            Some(_) => MergeMethod::Retraction,
            None if steps >= MIN_STEPS_FOR_BLOCKS => MergeMethod::Blocks { block_ns: steps.isqrt() * hop.step_ns },
            None => MergeMethod::AllPanes,
        };
        let aggregates = retractable.unwrap_or_else(|| Aggregates::new(&grouping.aggregates, context.seed));
        let grouper = Grouper::new(&grouping.keys, aggregates, 0);
        HoppingWindows {
            hop,
            method,
            window: grouper.new_groups(),
            grouper,
            window_type: stage.columns[0].key.ty,
            emits_partials: !matches!(grouping.trigger, Trigger::WindowEnd),
            batch_rows: context.batch_rows,
            window_ends: stage.output_window.clone(),
            panes: BTreeMap::new(),
            pane_bytes: 0,
            blocks: BTreeMap::new(),
            block_bytes: 0,
            next_start: START,
            merged_until: START,
            emission: None,
        }
    }

    /// Stores a copy of some of a pane's partials.
    fn store_partials(&mut self, pane: i64, columns: &[&Column], rows: &[u32]) {
        let mut partials = Batch::default();
        partials.gather(columns, rows);
        self.pane_bytes += partials.allocated_bytes();
        self.panes.entry(pane).or_default().push(partials);
    }

    /// Returns the start of the next window that has rows, and drops the panes and blocks before that window.
    fn advance_to_next_window(&mut self) -> Option<i64> {
        let Hop { size_ns, step_ns } = self.hop;
        while let Some(oldest) = self.panes.first_entry() {
            let pane = *oldest.key();
            // The earliest window that reaches the pane starts at the first multiple of the step after `pane - size`.
            let too_early = pane.saturating_sub(size_ns);
            let earliest_start = too_early.saturating_sub(too_early.rem_euclid(step_ns)).saturating_add(step_ns);
            let start = self.next_start.max(earliest_start);
            if start <= pane {
                while let Some(block) = self.blocks.first_entry().filter(|block| *block.key() < start) {
                    self.block_bytes -= total_bytes(&block.remove());
                }
                return Some(start);
            }
            let batches = oldest.remove();
            self.pane_bytes -= total_bytes(&batches);
            if pane < self.merged_until {
                self.retract(&batches);
            }
        }
        if self.window.table.capacity() > 0 {
            self.discard_merged_state();
        }
        None
    }

    /// Subtracts a pane from `window`.
    fn retract(&mut self, batches: &[Batch]) {
        for partials in batches {
            let columns = &partials.column_refs()[1..];
            let state_columns = &columns[self.grouper.key_count()..];
            let rows = partials.all_rows();
            self.grouper.probe(&mut self.window, columns, &rows, RowKind::Partials, |mut probed, aggregates, arena| {
                aggregates.retract(&mut probed, state_columns, arena);
            });
        }
    }

    /// Frees everything that can be computed again from the panes, except a window that is being emitted.
    fn discard_merged_state(&mut self) {
        self.blocks.clear();
        self.block_bytes = 0;
        self.merged_until = START;
        if self.emission.is_none() {
            self.window = self.grouper.new_groups();
        }
    }

    /// Merges the next pane or block of the window `start..end`. Returns false if the window is complete.
    fn merge_next(&mut self, start: i64, end: i64) -> bool {
        let Some((&pane, batches)) = self.panes.range(self.merged_until.min(end)..end).next() else { return false };
        if let MergeMethod::Blocks { block_ns } = self.method {
            let block_start = pane.saturating_sub(pane.rem_euclid(block_ns));
            let block_end = block_start.saturating_add(block_ns);
            if start <= block_start && block_end <= end {
                if !self.blocks.contains_key(&block_start) {
                    self.merge_block(block_start, block_end);
                }
                merge_batches(&mut self.grouper, &mut self.window, &self.blocks[&block_start]);
                self.merged_until = block_end;
                return true;
            }
        }
        merge_batches(&mut self.grouper, &mut self.window, batches);
        self.merged_until = pane.saturating_add(1);
        true
    }

    fn merge_block(&mut self, start: i64, end: i64) {
        let mut groups = self.grouper.new_groups();
        for (_, batches) in self.panes.range(start..end) {
            merge_batches(&mut self.grouper, &mut groups, batches);
        }
        let mut list = GroupList::default();
        let write_range = |positions| {
            let mut partials = Batch::default();
            groups.table.list_groups(positions, &mut list);
            self.write_groups(&groups, &list, start, true, &mut partials);
            partials
        };
        let block: Vec<Batch> = groups.table.ranges(self.batch_rows).map(write_range).collect();
        self.block_bytes += total_bytes(&block);
        self.blocks.insert(start, block);
    }

    /// Replaces the content of `out` with the partials or the results of some groups.
    fn write_groups(&self, groups: &Groups, list: &GroupList, start: i64, is_partial: bool, out: &mut Batch) {
        out.reset([vec![self.window_type], self.grouper.column_types(is_partial)].concat().into_iter());
        out.len = list.len();
        out.is_partial = is_partial;
        out.columns[0].fill_constant(self.window_type, ScalarRef::Inline(start), list.len());
        self.grouper.write(groups, list, is_partial, &mut out.columns[1..]);
    }

    /// Fills `out` with the next rows of the window that is being emitted.
    fn emit_rows(&mut self, mut emission: Emission, out: &mut Batch) {
        let mut list = GroupList::default();
        self.window.table.list_groups(emission.next_position..emission.next_position + self.batch_rows, &mut list);
        emission.next_position += list.len();
        list.retain(&self.window.table, |state| state[0] != 0);
        emission.emitted_rows += list.len();
        self.write_groups(&self.window, &list, emission.start, self.emits_partials, out);
        out.times = Interval::at_window_end(self.window_ends.end_of_value(emission.start));

        if emission.next_position < self.window.len() {
            self.emission = Some(emission);
        } else if self.method != MergeMethod::Retraction || self.merged_until == START {
            self.window.clear();
            self.merged_until = START;
        } else if 2 * emission.emitted_rows < self.window.len() {
            self.grouper.retain(&mut self.window, |_, state, _| state[0] != 0);
        }
    }
}

impl WindowOperator for HoppingWindows {
    fn add_pane(&mut self, pane: i64, partials: &Batch) {
        self.store_partials(pane, &partials.column_refs(), &partials.all_rows());
    }

    fn emit(&mut self, context: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool {
        if let Some(emission) = self.emission.take() {
            self.emit_rows(emission, out);
            return true;
        }
        let Some(start) = self.advance_to_next_window() else { return false };
        let end = start.saturating_add(self.hop.size_ns);
        let needs_next_pane = next_pane.is_some_and(|pane| pane < end);
        if needs_next_pane || self.window_ends.end_of_value(start) > context.watermark {
            return false;
        }
        if !self.merge_next(start, end) {
            self.emission = Some(Emission { start, next_position: 0, emitted_rows: 0 });
            self.next_start = start.saturating_add(self.hop.step_ns);
        }
        out.len = 0;
        true
    }

    /// Each stored batch of a pane is one part.
    fn saved_parts(&self) -> Vec<SavedPart> {
        let parts_of =
            |(&pane, batches): (&i64, &Vec<Batch>)| SavedPart::divide(side::HOPPING_PANES, pane, 0..batches.len(), 1);
        self.panes.iter().flat_map(parts_of).collect()
    }

    fn save_part(&self, part: &SavedPart) -> Batch {
        let mut saved = self.panes[&part.pane][part.items.start].clone();
        saved.columns.push(Column { words: vec![self.next_start; saved.len], ..Column::default() });
        saved
    }

    fn restore(&mut self, input: OperatorInput) {
        let Some((next_starts, partials)) = input.columns.split_last() else { return };
        // All rows of a saved batch have the same pane and the same next start.
        self.next_start = self.next_start.max(next_starts.words[0]);
        self.store_partials(partials[0].words[0], partials, input.rows);
    }

    fn bytes(&self) -> usize {
        self.pane_bytes + self.block_bytes + self.window.bytes()
    }

    /// Halves the largest panes until they fit in half of `max_bytes`. The other half is left for merging them.
    fn evict(&mut self, max_bytes: usize, evictions: &mut Vec<Eviction>) {
        let max_pane_bytes = max_bytes / 2;
        let target_bytes = eviction_target_bytes(max_pane_bytes, self.panes.len());
        while self.pane_bytes > max_pane_bytes {
            self.discard_merged_state();
            let pane_sizes = self.panes.iter().map(|(pane, batches)| (total_bytes(batches), *pane));
            for pane in eviction_candidates(pane_sizes) {
                if self.pane_bytes <= target_bytes {
                    return;
                }
                let Some(batches) = self.panes.remove(&pane) else { return };
                let mut partials = Batch::default();
                for batch in batches {
                    self.pane_bytes -= batch.allocated_bytes();
                    partials.append(&batch.column_refs(), &batch.all_rows());
                }
                let evicted_groups = keep_heavier_half(&mut partials, Some(1 + self.grouper.key_count()));
                evictions.push(Eviction::dropped(EvictionScope::Pane(pane), evicted_groups));
                if partials.len > 0 {
                    self.add_pane(pane, &partials);
                }
            }
        }
    }
}
