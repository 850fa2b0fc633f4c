//! The GROUP BY operator, for both partial and final aggregation.
//!
//! Each window has a hash table of its own, so closing a window only moves its table to a queue. A window passes
//! through three phases:
//!
//! 1. *Open.* The window accepts rows.
//! 2. *Draining.* The watermark has passed the window's end, or a partial aggregation has flushed the window to stay
//!    within its limits. Each call to `emit` removes one batch of groups. More rows for a flushed window open a new
//!    table.
//! 3. *Empty.* The table's memory is reused for a later window, or freed.
//!
//! The documentation of the parent module shows the layout of input, partial and result batches.

use std::collections::{BTreeMap, VecDeque};

use super::aggregates::{AggregateState, Aggregates};
use super::pruning::{self, Pruner, PruningPolicy};
use super::window_table::WindowTable;
use crate::exec::context::ExecContext;
use crate::exec::hash_table::{GroupTable, Prober};
use crate::exec::memory::{Eviction, EvictionScope, MANY_PANES_THRESHOLD, eviction_candidates, eviction_target_bytes};
use crate::exec::operator::{EmitContext, Operator, OperatorInput, Reduction, emit_all};
use crate::exec::saved_state::SavedBatch;
use crate::sql::physical::{Grouping, Stage, Temporal};
use crate::types::time::{END, Interval};
use crate::types::{Batch, Column, Quality, ScalarRef, Type};

/// The bytes that a partial aggregation may allocate for each byte of an open group. Its tables are between a quarter
/// and a half full, and the draining tables may be as large as the open tables.
const ALLOCATED_BYTES_PER_USED_BYTE: usize = 8;
/// A partial aggregation may have one open window for this many bytes of its memory limit, within the next two bounds.
const BYTES_PER_OPEN_WINDOW: usize = 4096;
const MIN_OPEN_WINDOWS: usize = 8;
const MAX_OPEN_WINDOWS: usize = 4096;
/// The upper bound on a partial aggregation's strings and heap states. The shards will hold the same states again, so a
/// higher limit would save little.
const MAX_PARTIAL_VARIABLE_BYTES: usize = 64 << 20;

/// Partial aggregation is skipped after a window that created more than this many groups for each input row, because
/// creating and draining a group costs as much as sending one or two rows.
const MAX_GROUPS_PER_ROW: f64 = 0.4;
/// The same threshold for a shared table, in which each input row saves the sending of a row for several queries.
const MAX_SHARED_GROUPS_PER_ROW: f64 = 0.8;
/// A window with fewer input rows is too small to show whether partial aggregation is worthwhile.
const MIN_ROWS_TO_DECIDE_SKIPPING: usize = 4096;
/// Partial aggregation is tried again after this multiple of the input rows of the window that caused the skipping.
const SKIPPED_ROWS_PER_INPUT_ROW: usize = 8;

/// An empty table with more slots than this for each group that it held is freed and not reused.
const MAX_REUSED_SLOTS_PER_GROUP: usize = 16;

/// The limits on all open windows together. The operator flushes its oldest windows when it exceeds any of them.
#[derive(Clone, Copy)]
struct FlushLimits {
    groups: usize,
    /// The limit on the size of key strings and heap states.
    variable_bytes: usize,
    windows: usize,
}

impl FlushLimits {
    /// The limits of an operator in a shard, which must hold each window until its end.
    const UNLIMITED: FlushLimits = FlushLimits { groups: usize::MAX, variable_bytes: usize::MAX, windows: usize::MAX };

    /// Returns the limits of a partial aggregation in which a key and its state take up to `slot_words` words.
    fn for_partial(slot_words: usize, context: &ExecContext) -> FlushLimits {
        let bytes_per_group = slot_words * size_of::<u64>() * ALLOCATED_BYTES_PER_USED_BYTE;
        FlushLimits {
            groups: context.max_partial_groups.min(context.max_partial_bytes / bytes_per_group),
            variable_bytes: (context.max_partial_bytes / 4).min(MAX_PARTIAL_VARIABLE_BYTES),
            windows: (context.max_partial_bytes / BYTES_PER_OPEN_WINDOW).clamp(MIN_OPEN_WINDOWS, MAX_OPEN_WINDOWS),
        }
    }
}

/// Groups input rows or partials by window and key, and emits either partials or final results.
pub struct HashAggregation {
    prober: Prober,
    aggregates: Aggregates,
    /// The type of the window column.
    window_type: Type,
    key_count: usize,
    /// Maps a value of the window column to the time at which that window ends.
    window_ends: Temporal,
    batch_rows: usize,
    emits_partials: bool,
    limits: FlushLimits,
    pruning_policy: PruningPolicy,
    /// True while a query with no GROUP BY has had no input. Such a query emits one row even if its input is empty.
    needs_empty_input_row: bool,

    /// The open windows, by the value of their window column.
    open: BTreeMap<i64, WindowTable>,
    open_groups: usize,
    open_variable_bytes: usize,
    /// The windows that have ended or been flushed, in the order in which they are emitted.
    draining: VecDeque<WindowTable>,
    /// The number of groups in `draining` that have not been emitted yet.
    draining_groups: usize,

    /// An empty table that is kept so that the next window does not have to grow a new one.
    spare_table: Option<GroupTable>,
    max_spare_bytes: usize,
    /// The watermark at which the spare table is freed if no window is open.
    spare_expires_at: i64,

    /// The total size of the open windows, the draining windows and the spare table.
    bytes: usize,

    reduction: Reduction,
    /// The threshold above which partial aggregation is skipped.
    max_groups_per_row: f64,
    /// The number of input rows for which partial aggregation will still be skipped.
    rows_to_skip: usize,
}

impl HashAggregation {
    /// Creates an operator that holds each window until `window_ends` shows that it has ended.
    ///
    /// The operator emits partials if `emits_partials` is set, or else final results.
    pub fn new(
        window_type: Type,
        grouping: &Grouping,
        window_ends: Temporal,
        emits_partials: bool,
        context: &ExecContext,
    ) -> HashAggregation {
        HashAggregation {
            prober: Prober::new(&grouping.keys),
            aggregates: Aggregates::new(&grouping.aggregates, context.seed),
            window_type,
            key_count: grouping.keys.len(),
            window_ends,
            batch_rows: context.batch_rows,
            emits_partials,
            limits: FlushLimits::UNLIMITED,
            pruning_policy: PruningPolicy::default(),
            needs_empty_input_row: grouping.is_scalar && !emits_partials,
            open: BTreeMap::new(),
            open_groups: 0,
            open_variable_bytes: 0,
            draining: VecDeque::new(),
            draining_groups: 0,
            spare_table: None,
            max_spare_bytes: context.stage_bytes,
            spare_expires_at: END,
            bytes: 0,
            reduction: Reduction::default(),
            max_groups_per_row: MAX_GROUPS_PER_ROW,
            rows_to_skip: 0,
        }
    }

    /// Creates the partial aggregation that a sender runs. It emits the partials of each pane, and emits them early
    /// whenever it exceeds the limits in `context`.
    pub fn new_partial(window_type: Type, grouping: &Grouping, context: &ExecContext) -> HashAggregation {
        let mut aggregation = HashAggregation::new(window_type, grouping, grouping.pane.clone(), true, context);
        let slot_words = aggregation.prober.layout.wide_key_words() + aggregation.aggregates.state_words();
        aggregation.limits = FlushLimits::for_partial(slot_words, context);
        aggregation
    }

    /// Sets the shard that the operator runs in. Only shard 0 emits the row for an empty input.
    pub fn with_shard(mut self, shard: usize) -> HashAggregation {
        self.needs_empty_input_row &= shard == 0;
        self
    }

    /// Configures how the operator prunes its windows under memory pressure, from the stage that it computes.
    pub fn with_pruning_for(mut self, stage: &Stage) -> HashAggregation {
        let weight_aggregate = stage.eviction_weight[0];
        // Only final results have margins that can show what pruning may have lost.
        let is_estimate = !self.emits_partials && self.aggregates.tolerates_missing_rows(weight_aggregate.is_some());
        let quality = if is_estimate { Quality::Estimated } else { Quality::LowerBound };
        self.pruning_policy = PruningPolicy { weight_aggregate, quality };
        self
    }

    /// Marks a partial aggregation as shared by several queries, which makes it worthwhile at a lower reduction.
    pub fn into_shared(mut self) -> HashAggregation {
        self.max_groups_per_row = MAX_SHARED_GROUPS_PER_ROW;
        self
    }

    /// Adds `rows` of the input, which all belong to the window with this value. Opens the window if necessary.
    fn add_rows(&mut self, window_value: i64, rows: &[u32], input: &OperatorInput) {
        let window = self.open.entry(window_value).or_insert_with(|| {
            let table = self.spare_table.take().unwrap_or_else(|| {
                let table = self.prober.new_table(self.aggregates.state_words());
                self.bytes += table.bytes();
                table
            });
            WindowTable::new(window_value, self.window_ends.end_of_value(window_value), table)
        });
        let bytes_before = window.bytes();
        let variable_bytes_before = window.variable_bytes();

        // The columns after the keys are the states of partials, or else the arguments of the aggregates.
        let (key_columns, value_columns) = input.columns[1..].split_at(self.key_count);
        let aggregates = &self.aggregates;
        let arena = &mut window.arena;
        if input.is_partial {
            self.prober.insert(&mut window.table, key_columns, rows, 1, |mut probed| {
                aggregates.merge(&mut probed, value_columns, arena);
            });
        } else {
            self.prober.insert(&mut window.table, key_columns, rows, input.weight, |mut probed| {
                aggregates.update(&mut probed, value_columns, input.weight, arena);
            });
        }

        let new_groups = window.table.len() - window.group_count;
        window.group_count += new_groups;
        window.input_rows += rows.len();
        self.open_groups += new_groups;
        self.open_variable_bytes = self.open_variable_bytes - variable_bytes_before + window.variable_bytes();
        self.bytes = self.bytes - bytes_before + window.bytes();
        self.reduction.rows += rows.len() as u64;
        self.reduction.groups += new_groups as u64;
        self.needs_empty_input_row = false;
    }

    fn exceeds_limits(&self) -> bool {
        self.open_groups > self.limits.groups
            || self.open_variable_bytes > self.limits.variable_bytes
            || self.open.len() > self.limits.windows
    }

    /// Moves the oldest open window to the draining queue. If that window reduced its input too little, starts to skip
    /// partial aggregation.
    fn close_oldest_window(&mut self) {
        let Some((_, window)) = self.open.pop_first() else { return };
        self.open_groups -= window.group_count;
        self.open_variable_bytes -= window.variable_bytes();

        let has_too_many_groups = window.group_count as f64 > self.max_groups_per_row * window.input_rows as f64;
        if window.input_rows >= MIN_ROWS_TO_DECIDE_SKIPPING && has_too_many_groups {
            self.rows_to_skip = SKIPPED_ROWS_PER_INPUT_ROW * window.input_rows;
        }

        self.draining_groups += window.group_count;
        self.draining.push_back(window);
    }

    /// Takes the next window that has groups to emit, closing windows that end at or before `watermark` as needed.
    fn next_draining_window(&mut self, watermark: i64) -> Option<WindowTable> {
        while self.draining.is_empty() && self.open.first_key_value().is_some_and(|(_, oldest)| oldest.end <= watermark)
        {
            self.close_oldest_window();
            // Pruning may have dropped all the groups of the window.
            if let Some(empty) = self.draining.pop_front_if(|window| window.group_count == 0) {
                self.bytes -= empty.bytes();
            }
        }
        self.draining.pop_front()
    }

    /// Empties `out` for the rows of the window that ends at `window_end`.
    ///
    /// Returns the key columns, and the state or result columns after them. The caller must also fill the window
    /// column.
    fn reset_output<'a>(&self, window_end: i64, out: &'a mut Batch) -> (&'a mut [Column], &'a mut [Column]) {
        let mut types = vec![self.window_type];
        types.extend(self.prober.layout.types());
        if self.emits_partials {
            types.extend(&self.aggregates.partial_types);
        } else {
            types.extend(self.aggregates.result_types());
        }
        out.reset(types.into_iter());
        out.times = Interval::at_window_end(window_end);
        out.is_partial = self.emits_partials;
        out.columns[1..].split_at_mut(self.key_count)
    }

    /// Moves one batch of groups from `window` to `out`.
    fn drain_batch(&mut self, window: &mut WindowTable, out: &mut Batch) {
        let (key_columns, value_columns) = self.reset_output(window.end, out);
        out.len = self.prober.drain(&mut window.table, self.batch_rows, key_columns, |words, state_offsets| {
            if self.emits_partials {
                self.aggregates.write_partials(words, state_offsets, &window.arena, value_columns);
                return;
            }
            self.aggregates.finish(words, state_offsets, &window.arena, &mut *value_columns);
            if let Some(pruned_weight) = window.pruned_weight {
                let deduction_word = pruning::deduction_word(&self.aggregates);
                let max_missing: Vec<u64> =
                    state_offsets.iter().map(|offset| pruned_weight - words[offset + deduction_word]).collect();
                self.aggregates.widen_margins(value_columns, &max_missing);
            }
        });
        out.columns[0].fill_constant(self.window_type, ScalarRef::Inline(window.value), out.len);
    }

    /// Writes the one row that a query with no GROUP BY returns for an empty input.
    fn write_empty_input_row(&self, out: &mut Batch) {
        let (_, result_columns) = self.reset_output(END, out);
        AggregateState::new(&self.aggregates).finish(&self.aggregates, result_columns);
        out.columns[0].push(ScalarRef::Inline(0));
        out.len = 1;
    }

    /// Returns whether the table of a drained window suits a later window.
    ///
    /// A pruned table has states of a different width. A table that a burst made far too large should free its memory.
    fn is_table_reusable(&self, window: &WindowTable) -> bool {
        !window.is_pruned()
            && window.table.capacity() <= MAX_REUSED_SLOTS_PER_GROUP * self.batch_rows.max(window.group_count)
            && window.table.bytes() <= self.max_spare_bytes
    }

    /// Passes the memory of an empty table to the oldest open window if that window's table is much smaller, or else
    /// keeps the table as the spare.
    ///
    /// The next window has often begun before the previous window is drained, and would otherwise grow to the same
    /// size.
    fn reuse_table(&mut self, empty: GroupTable) {
        if let Some(next) = self.open.values_mut().next()
            && !next.is_pruned()
            && 2 * next.table.capacity() <= empty.capacity()
        {
            self.bytes -= next.table.bytes();
            next.table.reuse_allocations(empty);
            self.bytes += next.table.bytes();
        } else {
            self.bytes += empty.bytes();
            self.spare_table = Some(empty);
        }
    }

    fn free_spare_table(&mut self) {
        if let Some(table) = self.spare_table.take() {
            self.bytes -= table.bytes();
        }
    }

    /// Removes an open window, and subtracts it from the totals.
    fn remove_open_window(&mut self, window_value: i64) -> Option<WindowTable> {
        let window = self.open.remove(&window_value)?;
        self.bytes -= window.bytes();
        self.open_groups -= window.group_count;
        self.open_variable_bytes -= window.variable_bytes();
        Some(window)
    }

    /// Reverses [`Self::remove_open_window`].
    fn insert_open_window(&mut self, window: WindowTable) {
        self.bytes += window.bytes();
        self.open_groups += window.group_count;
        self.open_variable_bytes += window.variable_bytes();
        self.open.insert(window.value, window);
    }

    /// Frees some of the memory of one open window. Returns `None` if nothing could be freed.
    fn reduce_window(&mut self, window_value: i64) -> Option<Eviction> {
        let mut window = self.remove_open_window(window_value)?;
        let mut pruner = Pruner {
            prober: &mut self.prober,
            aggregates: &self.aggregates,
            policy: self.pruning_policy,
            batch_rows: self.batch_rows,
        };
        let eviction = pruner.reduce(&mut window);
        self.insert_open_window(window);
        eviction
    }

    /// Reduces each of the largest open windows once, for as long as the peak size exceeds `target_bytes`.
    fn reduce_largest_windows(&mut self, target_bytes: usize, incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        let reducible = self.open.values().filter(|window| pruning::is_reducible(window));
        let peak_sizes = reducible.map(|window| (window.bytes() + window.growth_bytes(incoming_rows), window.value));
        for window_value in eviction_candidates(peak_sizes) {
            if self.peak_bytes(incoming_rows) > target_bytes
                && let Some(eviction) = self.reduce_window(window_value)
            {
                evictions.push(eviction);
            }
        }
    }

    /// Drops whole windows, oldest first, until the peak size is within `target_bytes` or only a few windows remain.
    fn drop_oldest_windows(&mut self, target_bytes: usize, incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        while self.open.len() > MANY_PANES_THRESHOLD && self.peak_bytes(incoming_rows) > target_bytes {
            if let Some(&oldest) = self.open.keys().next()
                && let Some(window) = self.remove_open_window(oldest)
            {
                evictions.push(Eviction::dropped(EvictionScope::Pane(window.value), window.group_count));
            }
        }
    }
}

impl Operator for HashAggregation {
    fn accept(&mut self, input: OperatorInput) {
        input.for_each_window(|window_value, rows| self.add_rows(window_value, rows, &input));
        while self.exceeds_limits() {
            self.close_oldest_window();
        }
    }

    fn emit(&mut self, context: EmitContext, out: &mut Batch) -> bool {
        let watermark = context.watermark;
        let Some(mut window) = self.next_draining_window(watermark) else {
            // After a whole window with no rows, the size of the last table no longer predicts the size of the next.
            if self.open.is_empty() && watermark >= self.spare_expires_at {
                self.free_spare_table();
            }
            if watermark == END && self.needs_empty_input_row {
                self.needs_empty_input_row = false;
                self.write_empty_input_row(out);
                return true;
            }
            return false;
        };

        self.bytes -= window.bytes();
        self.drain_batch(&mut window, out);
        self.draining_groups -= out.len;
        if window.table.len() > 0 {
            self.bytes += window.bytes();
            self.draining.push_front(window);
        } else if self.spare_table.is_none() && self.is_table_reusable(&window) {
            self.spare_expires_at = self.window_ends.window_end_at(window.end);
            self.reuse_table(window.table);
        }
        true
    }

    /// Saves every window as partials.
    fn save(&mut self) -> Vec<SavedBatch> {
        self.emits_partials = true;
        self.needs_empty_input_row = false;
        emit_all(self)
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn peak_bytes(&self, incoming_rows: usize) -> usize {
        // Nearly all rows belong to one of the two newest windows.
        let newest_windows = self.open.values().rev().take(2);
        self.bytes + newest_windows.map(|window| window.growth_bytes(incoming_rows)).max().unwrap_or(0)
    }

    fn evict(&mut self, max_bytes: usize, incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        self.free_spare_table();
        // Draining windows cannot be pruned and will soon be gone, so the open windows keep at least half of the limit.
        let draining_bytes: usize = self.draining.iter().map(WindowTable::bytes).sum();
        let max_bytes = max_bytes.max(draining_bytes + max_bytes / 2);
        let target_bytes = eviction_target_bytes(max_bytes, self.open.len());

        while self.peak_bytes(incoming_rows) > max_bytes {
            let evictions_before = evictions.len();
            self.reduce_largest_windows(target_bytes, incoming_rows, evictions);
            if evictions.len() == evictions_before {
                break;
            }
        }
        // If no window can be reduced any further, the cause is the number of windows.
        if self.peak_bytes(incoming_rows) > max_bytes {
            self.drop_oldest_windows(target_bytes, incoming_rows, evictions);
        }
    }

    fn skip_partial_aggregation(&mut self, row_count: usize) -> bool {
        if self.rows_to_skip == 0 {
            return false;
        }
        self.rows_to_skip = self.rows_to_skip.saturating_sub(row_count);
        self.reduction.rows += row_count as u64;
        true
    }

    fn reduction(&self) -> Reduction {
        self.reduction
    }

    /// The operator is backlogged when the draining windows hold more than twice what the open windows may hold, or
    /// when their number exceeds the limit on open windows.
    fn is_backlogged(&self) -> bool {
        let draining_variable_bytes = || self.draining.iter().map(WindowTable::variable_bytes).sum::<usize>();
        self.draining_groups > self.limits.groups.saturating_mul(2)
            || self.draining.len() > self.limits.windows
            || draining_variable_bytes() / 2 > self.limits.variable_bytes
    }
}
