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

use super::aggregates::{AggregateState, Aggregates, RowKind};
use super::fold::fold_partials;
use super::groups::{Grouper, Groups};
use super::pruning::PruningPolicy;
use super::state_arena::StateArena;
use crate::exec::context::ExecContext;
use crate::exec::hash_table::GroupList;
use crate::exec::memory::{Eviction, EvictionScope, MANY_PANES_THRESHOLD, eviction_candidates, eviction_target_bytes};
use crate::exec::operator::{EmitContext, Operator, OperatorInput, Reduction};
use crate::exec::saved_state::{SavedPart, side};
use crate::sql::physical::{Aggregate, AggregateKind, Expr, Fold, Grouping, Stage, Temporal};
use crate::types::time::{END, Interval};
use crate::types::{Batch, Quality, ScalarRef, Type};

/// The bytes that a partial aggregation may allocate for each byte of an open group. Its tables have an index and spare
/// room, and the draining tables may be as large as the open tables.
const ALLOCATED_BYTES_PER_USED_BYTE: usize = 4;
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

/// An empty table with room for more than this multiple of the groups that it held is freed and not reused.
const MAX_REUSED_CAPACITY_PER_GROUP: usize = 8;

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

    /// Returns the limits of a partial aggregation in which a key and its state take up to `entry_words` words.
    fn for_partial(entry_words: usize, context: &ExecContext) -> FlushLimits {
        let bytes_per_group = entry_words * size_of::<u64>() * ALLOCATED_BYTES_PER_USED_BYTE;
        FlushLimits {
            groups: context.max_partial_groups.min(context.max_partial_bytes / bytes_per_group),
            variable_bytes: (context.max_partial_bytes / 4).min(MAX_PARTIAL_VARIABLE_BYTES),
            windows: (context.max_partial_bytes / BYTES_PER_OPEN_WINDOW).clamp(MIN_OPEN_WINDOWS, MAX_OPEN_WINDOWS),
        }
    }
}

/// The groups of one window.
struct WindowTable {
    /// The value of the window column, such as `time/60`.
    value: i64,
    /// The event time at which the window ends.
    end: i64,
    /// The number of input rows, ignoring their weights.
    input_rows: usize,
    groups: Groups,
    /// The number of groups that have been emitted.
    emitted_groups: usize,
    /// The number of groups that remained after the window was last folded, or `None` if it has no remainder rows.
    groups_after_fold: Option<usize>,
}

/// Groups input rows or partials by window and key, and emits either partials or final results.
pub struct HashAggregation {
    grouper: Grouper,
    /// The type of the window column.
    window_type: Type,
    /// Maps a value of the window column to the time at which that window ends.
    window_ends: Temporal,
    batch_rows: usize,
    emits_partials: bool,
    limits: FlushLimits,
    /// The index of the aggregate that is a group's weight for pruning, or `None` to use the row count.
    weight_aggregate: Option<usize>,
    /// The quality of the results of a window that has been pruned.
    pruned_quality: Quality,
    /// The records of the rows that admission filters have rejected, until the caller takes them.
    rejections: Vec<Eviction>,
    /// The buffer for the groups that are being emitted.
    emitted: GroupList,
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
    spare_table: Option<Groups>,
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
    /// The limit on the groups of each window in this shard.
    fold: Option<Fold>,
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
            grouper: Grouper::new(&grouping.keys, Aggregates::new(&grouping.aggregates, context.seed), 0),
            window_type,
            window_ends,
            batch_rows: context.batch_rows,
            emits_partials,
            limits: FlushLimits::UNLIMITED,
            weight_aggregate: None,
            pruned_quality: Quality::LowerBound,
            rejections: Vec::new(),
            emitted: GroupList::default(),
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
            fold: None,
        }
    }

    /// Creates the partial aggregation that a sender runs. It emits the partials of each pane, and emits them early
    /// whenever it exceeds the limits in `context`. `arguments` compute the aggregates' arguments for all its rows.
    pub fn new_partial(
        window_type: Type,
        grouping: &Grouping,
        arguments: &[Expr],
        context: &ExecContext,
    ) -> HashAggregation {
        let mut aggregation = HashAggregation::new(window_type, grouping, grouping.pane.clone(), true, context);
        let aggregates = Aggregates::for_arguments(&grouping.aggregates, arguments, context.seed);
        let entry_words = aggregation.grouper.prober.layout.wide_key_words() + aggregates.state_words();
        aggregation.grouper = Grouper::new(&grouping.keys, aggregates, 0);
        aggregation.limits = FlushLimits::for_partial(entry_words, context);
        aggregation
    }

    /// Sets the shard that the operator runs in. Only shard 0 emits the row for an empty input.
    pub fn with_shard(mut self, shard: usize) -> HashAggregation {
        self.needs_empty_input_row &= shard == 0;
        self
    }

    /// Configures how the operator prunes its windows under memory pressure, from the stage that it computes.
    pub fn with_pruning_for(mut self, stage: &Stage) -> HashAggregation {
        self.weight_aggregate = stage.eviction_weight[0];
        // Only final results have margins that can show what pruning may have lost.
        let is_estimate =
            !self.emits_partials && self.grouper.aggregates.tolerates_missing_rows(self.weight_aggregate.is_some());
        self.pruned_quality = if is_estimate { Quality::Estimated } else { Quality::LowerBound };
        self
    }

    /// Applies the grouping's limit on the groups of a window, if it has one. Each shard gets an equal part of the limit.
    pub fn with_fold(mut self, grouping: &Grouping, context: &ExecContext) -> HashAggregation {
        if let Some(fold) = &grouping.fold {
            self.fold = Some(Fold { max_rows: fold.max_rows.div_ceil(context.shards), ..fold.clone() });
            // A flow record is one row however many packets it has, so the first sum ranks the groups.
            let is_weight =
                |aggregate: &Aggregate| aggregate.kind == AggregateKind::Sum && aggregate.has_inline_state();
            self.weight_aggregate = grouping.aggregates.iter().position(is_weight);
        }
        self
    }

    /// Folds the light groups of an open window, so that about `target_groups` groups remain. Without a target, only the
    /// existing remainder rows take more groups.
    fn fold_window(&mut self, window_value: i64, target_groups: Option<usize>) {
        let Some(fold) = self.fold.clone() else { return };
        let Some(mut window) = self.remove_open_window(window_value) else { return };
        // The groups of a pruned table have lost rows already, and their states have another layout.
        if !window.groups.is_pruned() {
            let (mut list, mut partials, mut weights) = (GroupList::default(), Batch::default(), Vec::new());
            self.reset_output(window.value, window.end, window.groups.len(), true, &mut partials);
            for positions in window.groups.table.ranges(self.batch_rows) {
                window.groups.table.list_groups(positions, &mut list);
                self.grouper.write(&window.groups, &list, true, &mut partials.columns[1..]);
                let (words, arena) = (window.groups.table.form(list.form).words(), &window.groups.arena);
                let weight_of = |&offset: &usize| {
                    self.grouper.aggregates.eviction_weight(self.weight_aggregate, &words[offset..], arena)
                };
                weights.extend(list.state_offsets.iter().map(weight_of));
            }
            let target = target_groups.unwrap_or(fold.max_rows / 2);
            fold_partials(&mut partials, &weights, self.grouper.key_count(), &fold, target, target_groups.is_some());

            window.groups = self.grouper.new_groups();
            let mut part = Batch::default();
            for rows in partials.all_rows().chunks(self.batch_rows) {
                part.gather(&partials.column_refs(), rows);
                self.grouper.add(&mut window.groups, &part.column_refs()[1..], &part.all_rows(), RowKind::Partials);
            }
        }
        window.groups_after_fold = Some(window.groups.len());
        self.insert_open_window(window);
    }

    /// Folds a window that has reached the limit. `input` is the rows that have just been added to the window.
    fn fold_if_full(&mut self, window_value: i64, input: &OperatorInput) {
        let (Some(fold), Some(window)) = (&self.fold, self.open.get_mut(&window_value)) else { return };
        // Partials from a checkpoint can include remainder rows.
        if input.is_partial && input.columns.last().is_some_and(|flags| flags.words.iter().any(|&word| word != 0)) {
            window.groups_after_fold.get_or_insert(0);
        }
        // If the keys that cannot be folded have too many values, each pass must still be followed by many new groups.
        if window.groups.len() > fold.max_rows.max(window.groups_after_fold.unwrap_or(0) / 2 * 3) {
            self.fold_window(window_value, Some(fold.max_rows / 2));
        }
    }

    /// Marks a partial aggregation as shared by several queries, which makes it worthwhile at a lower reduction.
    pub fn into_shared(mut self) -> HashAggregation {
        self.max_groups_per_row = MAX_SHARED_GROUPS_PER_ROW;
        self
    }

    /// Adds `rows` of the input, which all belong to the window with this value. Opens the window if necessary.
    fn add_rows(&mut self, window_value: i64, rows: &[u32], input: &OperatorInput) {
        let window = self.open.entry(window_value).or_insert_with(|| {
            let groups = self.spare_table.take().unwrap_or_else(|| {
                let groups = self.grouper.new_groups();
                self.bytes += groups.bytes();
                groups
            });
            let end = self.window_ends.end_of_value(window_value);
            WindowTable { value: window_value, end, input_rows: 0, groups, emitted_groups: 0, groups_after_fold: None }
        });
        window.input_rows += rows.len();
        let groups = &mut window.groups;
        let (len_before, bytes_before, variable_bytes_before) = (groups.len(), groups.bytes(), groups.variable_bytes());

        self.grouper.add(groups, &input.columns[1..], rows, RowKind::of(input));

        if let rows @ 1.. = groups.take_rejected_rows() {
            let scope = EvictionScope::Pane(window_value);
            self.rejections.push(Eviction { scope, quality: self.pruned_quality, rows });
        }
        let new_groups = groups.len() - len_before;
        self.open_groups += new_groups;
        self.open_variable_bytes = self.open_variable_bytes - variable_bytes_before + groups.variable_bytes();
        self.bytes = self.bytes - bytes_before + groups.bytes();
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
        self.open_groups -= window.groups.len();
        self.open_variable_bytes -= window.groups.variable_bytes();

        let has_too_many_groups = window.groups.len() as f64 > self.max_groups_per_row * window.input_rows as f64;
        if window.input_rows >= MIN_ROWS_TO_DECIDE_SKIPPING && has_too_many_groups {
            self.rows_to_skip = SKIPPED_ROWS_PER_INPUT_ROW * window.input_rows;
        }

        self.draining_groups += window.groups.len();
        self.draining.push_back(window);
    }

    /// Takes the next window that has groups to emit, closing windows that end at or before `watermark` as needed.
    fn next_draining_window(&mut self, watermark: i64) -> Option<WindowTable> {
        while self.draining.is_empty() && self.open.first_key_value().is_some_and(|(_, oldest)| oldest.end <= watermark)
        {
            if let Some((&value, WindowTable { groups_after_fold: Some(_), .. })) = self.open.first_key_value() {
                self.fold_window(value, None);
            }
            self.close_oldest_window();
            // Pruning may have dropped all the groups of the window.
            if let Some(empty) = self.draining.pop_front_if(|window| window.groups.len() == 0) {
                self.bytes -= empty.groups.bytes();
            }
        }
        self.draining.pop_front()
    }

    /// Empties `out`, and gives it the columns of partials or of results. Fills its window column for `len` rows.
    fn reset_output(&self, window_value: i64, window_end: i64, len: usize, is_partial: bool, out: &mut Batch) {
        out.reset([vec![self.window_type], self.grouper.column_types(is_partial)].concat().into_iter());
        out.len = len;
        out.times = Interval::at_window_end(window_end);
        out.is_partial = is_partial;
        out.columns[0].fill_constant(self.window_type, ScalarRef::Inline(window_value), len);
    }

    /// Replaces the content of `out` with the partials or the results of some groups of a window.
    fn write_groups(&self, window: &WindowTable, list: &GroupList, is_partial: bool, out: &mut Batch) {
        self.reset_output(window.value, window.end, list.len(), is_partial, out);
        self.grouper.write(&window.groups, list, is_partial, &mut out.columns[1..]);
    }

    /// Writes the one row that a query with no GROUP BY returns for an empty input.
    fn write_empty_input_row(&self, out: &mut Batch) {
        self.reset_output(0, END, 1, false, out);
        let aggregates = &self.grouper.aggregates;
        AggregateState::new(aggregates).finish(aggregates, &mut out.columns[1 + self.grouper.key_count()..]);
    }

    /// Returns whether the table of a drained window suits a later window.
    ///
    /// A pruned table has states of a different width. A table that a burst made far too large should free its memory.
    fn is_table_reusable(&self, groups: &Groups) -> bool {
        !groups.is_pruned()
            && groups.table.capacity() <= MAX_REUSED_CAPACITY_PER_GROUP * self.batch_rows.max(groups.len())
            && groups.table.bytes() <= self.max_spare_bytes
    }

    /// Passes the memory of a drained table to the oldest open window if that window's table is much smaller, or else
    /// keeps the table as the spare.
    ///
    /// The next window has often begun before the previous window is drained, and would otherwise grow to the same
    /// size.
    fn reuse_table(&mut self, mut drained: Groups) {
        drained.clear();
        if let Some(WindowTable { groups: next, .. }) = self.open.values_mut().next()
            && !next.is_pruned()
            && 2 * next.table.capacity() <= drained.table.capacity()
        {
            self.bytes -= next.bytes();
            next.table.reuse_allocations(drained.table);
            self.bytes += next.bytes();
        } else {
            self.bytes += drained.bytes();
            self.spare_table = Some(drained);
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
        self.bytes -= window.groups.bytes();
        self.open_groups -= window.groups.len();
        self.open_variable_bytes -= window.groups.variable_bytes();
        Some(window)
    }

    /// Reverses [`Self::remove_open_window`].
    fn insert_open_window(&mut self, window: WindowTable) {
        self.bytes += window.groups.bytes();
        self.open_groups += window.groups.len();
        self.open_variable_bytes += window.groups.variable_bytes();
        self.open.insert(window.value, window);
    }

    /// Frees some of the memory of one open window. Returns `None` if nothing could be freed.
    fn reduce_window(&mut self, window_value: i64) -> Option<Eviction> {
        let mut window = self.remove_open_window(window_value)?;
        let aggregates = &self.grouper.aggregates;
        let policy = PruningPolicy {
            weight_of: |state: &[u64], arena: &StateArena| {
                aggregates.eviction_weight(self.weight_aggregate, state, arena)
            },
            weighs_rows: self.weight_aggregate.is_none(),
            scope: EvictionScope::Pane(window_value),
            quality: self.pruned_quality,
        };
        let eviction = self.grouper.reduce(&mut window.groups, policy);
        self.insert_open_window(window);
        eviction
    }

    /// Reduces each of the largest open windows once, for as long as the peak size exceeds `target_bytes`.
    fn reduce_largest_windows(&mut self, target_bytes: usize, incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        let reducible = self.open.values().filter(|window| window.groups.is_reducible());
        let peak_sizes =
            reducible.map(|window| (window.groups.bytes() + window.groups.growth_bytes(incoming_rows), window.value));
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
                evictions.push(Eviction::dropped(EvictionScope::Pane(window.value), window.groups.len()));
            }
        }
    }
}

impl Operator for HashAggregation {
    fn accept(&mut self, input: OperatorInput) {
        input.for_each_window(|window_value, rows| {
            self.add_rows(window_value, rows, &input);
            self.fold_if_full(window_value, &input);
        });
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

        let positions = window.emitted_groups..window.emitted_groups + self.batch_rows;
        window.groups.table.list_groups(positions, &mut self.emitted);
        self.write_groups(&window, &self.emitted, self.emits_partials, out);
        window.emitted_groups += out.len;
        self.draining_groups -= out.len;

        if window.emitted_groups < window.groups.len() {
            self.draining.push_front(window);
            return true;
        }
        self.bytes -= window.groups.bytes();
        if self.spare_table.is_none() && self.is_table_reusable(&window.groups) {
            self.spare_expires_at = self.window_ends.window_end_at(window.end);
            self.reuse_table(window.groups);
        }
        true
    }

    /// Every open window is saved as partials.
    fn saved_parts(&self) -> Vec<SavedPart> {
        let parts_of = |window: &WindowTable| {
            let pane = window.value;
            window.groups.table.ranges(self.batch_rows).map(move |items| SavedPart { side: side::INPUT, pane, items })
        };
        self.open.values().flat_map(parts_of).collect()
    }

    fn save_part(&self, part: &SavedPart) -> Batch {
        let window = &self.open[&part.pane];
        let (mut list, mut partials) = (GroupList::default(), Batch::default());
        window.groups.table.list_groups(part.items.clone(), &mut list);
        self.write_groups(window, &list, true, &mut partials);
        partials
    }

    fn take_evictions(&mut self) -> Vec<Eviction> {
        std::mem::take(&mut self.rejections)
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn peak_bytes(&self, incoming_rows: usize) -> usize {
        // Nearly all rows belong to one of the two newest windows.
        let newest_windows = self.open.values().rev().take(2);
        self.bytes + newest_windows.map(|window| window.groups.growth_bytes(incoming_rows)).max().unwrap_or(0)
    }

    fn evict(&mut self, max_bytes: usize, incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        self.free_spare_table();
        // Folding keeps the totals right, so it is tried before pruning.
        if self.fold.is_some() {
            let is_foldable =
                |window: &&WindowTable| window.groups.len() > window.groups_after_fold.unwrap_or(0) / 2 * 3;
            let windows: Vec<(i64, usize)> =
                self.open.values().filter(is_foldable).map(|it| (it.value, it.groups.len())).collect();
            for (window_value, groups) in windows {
                self.fold_window(window_value, Some(groups / 3));
            }
        }
        // Draining windows cannot be pruned and will soon be gone, so the open windows keep at least half of the limit.
        let draining_bytes: usize = self.draining.iter().map(|window| window.groups.bytes()).sum();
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
        let draining_variable_bytes =
            || self.draining.iter().map(|window| window.groups.variable_bytes()).sum::<usize>();
        self.draining_groups > self.limits.groups.saturating_mul(2)
            || self.draining.len() > self.limits.windows
            || draining_variable_bytes() / 2 > self.limits.variable_bytes
    }
}
