//! The `OVER` operator: splits each finished pane into partitions, and carries the partitions from pane to pane.

use super::function::{FunctionEvaluator, FunctionState};
use super::partition_rows::PartitionRows;
use crate::exec::context::ExecContext;
use crate::exec::hash_table::{KeyedState, StateSize, push_key};
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::{SavedBatch, side};
use crate::exec::sort::compare_rows;
use crate::exec::window::PaneBuffer;
use crate::sql::physical::{SortKey, Stage, Temporal, WindowFunctions};
use crate::types::time::{CLOCK_STEPPED_BACK, END, START};
use crate::types::{Batch, Column, Quality, ScalarRef, Type};

/// The estimated factor by which buffered rows grow when their pane is evaluated. A pane is copied to be sorted.
const BYTES_PER_BUFFERED_BYTE: usize = 2;
/// The same factor if partitions continue across panes, in which case each row may also start a partition.
const BYTES_PER_BUFFERED_BYTE_WITH_STATE: usize = 6;

/// Expired partitions are looked for this many times in each expiry period.
const SWEEPS_PER_EXPIRY: u64 = 4;

/// The state of one partition between panes.
struct PartitionState {
    /// The number of rows that the partition has had.
    row_count: i64,
    /// The sum of the rows' weight column, or the number of rows if there is no such column.
    eviction_weight: u64,
    /// The most recent rows, as the encoded scalars of [`Over::tail_columns`], row by row.
    tail: Vec<u8>,
    /// One state for each function.
    function_states: Vec<FunctionState>,
    /// The event time at which the partition's latest pane ended.
    last_pane_end: i64,
    history: PartitionHistory,
}

impl StateSize for PartitionState {
    fn eviction_weight(&self) -> u64 {
        self.eviction_weight
    }

    fn bytes(&self) -> usize {
        self.tail.capacity() + self.function_states.iter().map(FunctionState::bytes).sum::<usize>()
    }
}

/// Tracks a time that is no later than any row that can still affect a partition's results.
///
/// The exact time would need a timestamp for each row within the functions' lookback. Two times are kept instead:
/// `next_start` replaces `start` once enough rows have followed it to cover the lookback. So `start` may be earlier
/// than necessary, which marks a few more rows as incomplete, but it is never too late.
struct PartitionHistory {
    /// The history start of the partition's next rows.
    start: i64,
    /// The start of a later pane, which is the next value of `start`.
    next_start: i64,
    /// The number of rows that the partition had before `next_start`.
    rows_before_next_start: i64,
}

impl PartitionHistory {
    /// Records a pane that added `new_rows` to a partition of `earlier_rows`.
    fn record_pane(&mut self, pane_start: i64, earlier_rows: i64, new_rows: i64, lookback_rows: i64) {
        if new_rows >= lookback_rows {
            self.start = pane_start;
        } else if earlier_rows + new_rows - self.rows_before_next_start >= lookback_rows {
            self.start = self.next_start;
        } else {
            return;
        }
        self.next_start = pane_start;
        self.rows_before_next_start = earlier_rows;
    }
}

/// The operator for all the window functions that share one `PARTITION BY` and `ORDER BY`.
pub struct Over {
    /// The rows whose pane has not ended.
    buffer: PaneBuffer,
    partition_keys: Vec<SortKey>,
    order: Vec<SortKey>,
    functions: Vec<FunctionEvaluator>,
    input_types: Vec<Type>,
    result_types: Vec<Type>,
    /// The input columns that a tail stores: the functions' arguments, and the first `ORDER BY` key for RANGE frames.
    tail_columns: Vec<usize>,
    /// The input column that holds each row's eviction weight.
    weight_column: Option<usize>,
    /// The inactivity after which a partition expires, or `None` if every partition ends with its pane.
    expire_ns: Option<i64>,
    /// Maps a pane's value to the time at which all of its rows have arrived.
    pane_ends: Temporal,
    /// The same panes in event time, without the delays of earlier stages.
    event_time_panes: Temporal,
    partitions: KeyedState<PartitionState>,
    /// The watermark at the latest sweep for expired partitions.
    last_sweep: i64,
    /// The results of the pane that is being emitted.
    results: Batch,
    /// The number of rows of `results` that have been emitted.
    emitted_rows: usize,
    batch_rows: usize,
}

impl Over {
    pub fn new(stage: &Stage, spec: &WindowFunctions, context: &ExecContext) -> Over {
        let partition_keys: Vec<SortKey> = (1..=spec.key_count).map(SortKey::ascending).collect();
        let order = spec.order.clone();
        // Ties are broken by all the columns, so that results do not depend on the order in which rows arrive.
        let tie_breakers = (1..spec.input_width).map(SortKey::ascending);
        let pane_order = partition_keys.iter().chain(&order).copied().chain(tie_breakers).collect();

        let is_in_tail = |column: &usize| {
            order.first().is_some_and(|key| key.column == *column)
                || spec.functions.iter().any(|function| function.arguments.contains(column))
        };
        let tail_columns = (0..spec.input_width).filter(is_in_tail).collect();
        let (input_columns, result_columns) = stage.columns.split_at(spec.input_width);
        let weight_column = stage.eviction_weight[0];
        Over {
            buffer: PaneBuffer::new(stage.output_window.clone(), pane_order, weight_column),
            partition_keys,
            order,
            functions: spec.functions.iter().map(|function| FunctionEvaluator::new(function, context.seed)).collect(),
            input_types: input_columns.iter().map(|column| column.key.ty).collect(),
            result_types: result_columns.iter().map(|column| column.key.ty).collect(),
            tail_columns,
            weight_column,
            expire_ns: spec.expire_ns,
            pane_ends: stage.output_window.clone(),
            event_time_panes: stage.output_window.undelayed(),
            partitions: KeyedState::default(),
            last_sweep: START,
            results: Batch::default(),
            emitted_rows: 0,
            batch_rows: context.batch_rows,
        }
    }

    fn bytes_per_buffered_byte(&self) -> usize {
        if self.expire_ns.is_some() { BYTES_PER_BUFFERED_BYTE_WITH_STATE } else { BYTES_PER_BUFFERED_BYTE }
    }

    /// Returns the state of a partition whose first rows are in the pane that starts at `pane_start`.
    fn new_partition(&self, pane_start: i64) -> PartitionState {
        // A partition that appears to be new may have had rows that were lost, up to one expiry period ago.
        let history_start = pane_start.saturating_sub(self.expire_ns.unwrap_or(0));
        PartitionState {
            row_count: 0,
            eviction_weight: 0,
            tail: Vec::new(),
            function_states: self.functions.iter().map(FunctionEvaluator::new_state).collect(),
            last_pane_end: pane_start,
            history: PartitionHistory { start: history_start, next_start: history_start, rows_before_next_start: 0 },
        }
    }

    /// Evaluates all functions over a sorted pane. Appends a column for each function, and one for the history start.
    fn evaluate_pane(&mut self, pane: &mut Batch) {
        let pane_value = pane.columns[0].words[0];
        let pane_start = self.event_time_panes.end_of_value(pane_value.saturating_sub(1));
        let pane_end = self.event_time_panes.end_of_value(pane_value);
        let expire_ns = self.expire_ns.unwrap_or(END);
        // Sweeps are infrequent, so a stored partition may already have expired.
        let is_live = |partition: &PartitionState| pane_start.saturating_sub(partition.last_pane_end) < expire_ns;

        let mut results: Vec<Column> = self.result_types.iter().copied().map(Column::new).collect();
        let mut history_starts = Column::new(Type::Integer);
        let mut partition_batch = Batch::default();
        let columns = pane.column_refs();
        let key_columns = &columns[1..=self.partition_keys.len()];
        for new_rows in pane.all_rows().chunk_by(|&a, &b| compare_rows(pane, &self.partition_keys, a, b).is_eq()) {
            // A partition has a key, and is stored, only if it continues across panes.
            let key = self.expire_ns.is_some().then(|| self.partitions.lookup_key(key_columns, new_rows[0] as usize));
            let stored = key.as_ref().and_then(|key| self.partitions.remove(key)).filter(is_live);
            let mut partition = stored.unwrap_or_else(|| self.new_partition(pane_start));

            self.assemble_partition(&partition.tail, &columns, new_rows, &mut partition_batch);
            let rows = PartitionRows::new(&partition_batch, new_rows.len(), partition.row_count, &self.order);
            let tail_start =
                evaluate_functions(&mut self.functions, &mut partition.function_states, &rows, &mut results);
            let history_start = if key.is_some() { partition.history.start } else { END };
            history_starts.extend(new_rows.iter().map(|_| Some(history_start)));

            if let Some(key) = key {
                partition.eviction_weight = self.add_weights(partition.eviction_weight, &columns, new_rows);
                partition.last_pane_end = pane_end;
                self.store_tail(&mut partition.tail, &partition_batch, tail_start);
                let lookback_rows = self.lookback_rows(partition_batch.len - tail_start);
                partition.history.record_pane(pane_start, partition.row_count, new_rows.len() as i64, lookback_rows);
                partition.row_count += new_rows.len() as i64;
                self.partitions.insert(key, partition);
            }
        }
        pane.columns.extend(results.into_iter().chain([history_starts]));
    }

    /// Fills `out` with a partition's tail, followed by its new rows.
    ///
    /// Only the tail columns and the `ORDER BY` keys are filled, since the functions read nothing else. An `ORDER BY`
    /// key that the tail does not store is NULL in the tail's rows.
    fn assemble_partition(&self, tail: &[u8], columns: &[&Column], new_rows: &[u32], out: &mut Batch) {
        out.reset(self.input_types.iter().copied());
        for (scalar, &index) in ScalarRef::decode_all(tail).zip(self.tail_columns.iter().cycle()) {
            out.columns[index].push(scalar);
        }
        let tail_rows = self.tail_columns.first().map_or(0, |&index| out.columns[index].len());
        for (index, column) in out.columns.iter_mut().enumerate() {
            if self.tail_columns.contains(&index) || self.order.iter().any(|key| key.column == index) {
                for _ in column.len()..tail_rows {
                    column.push(ScalarRef::Null);
                }
                column.append(columns[index], new_rows);
            }
        }
        out.len = tail_rows + new_rows.len();
    }

    /// Returns `total` plus the eviction weights of some rows.
    fn add_weights(&self, total: u64, columns: &[&Column], rows: &[u32]) -> u64 {
        let row_weight =
            |&row: &u32| self.weight_column.map_or(1, |index| columns[index].words[row as usize].max(0) as u64);
        // A weight of `u64::MAX` would exempt the partition from eviction.
        rows.iter().map(row_weight).fold(total, u64::saturating_add).min(u64::MAX - 1)
    }

    /// Replaces `tail` with the rows of `batch` from `tail_start` on.
    fn store_tail(&self, tail: &mut Vec<u8>, batch: &Batch, tail_start: usize) {
        tail.clear();
        for row in tail_start..batch.len {
            for &index in &self.tail_columns {
                batch.columns[index].scalar(row).encode(tail);
            }
        }
        tail.shrink_to(2 * tail.len());
    }

    /// Returns how many rows back a lost row could still change the result of any function.
    fn lookback_rows(&self, tail_rows: usize) -> i64 {
        self.functions.iter().map(|function| function.lookback_rows(tail_rows as i64)).max().unwrap_or(0)
    }

    /// Removes the partitions that no future pane can continue, unless the previous sweep was recent.
    fn sweep_expired_partitions(&mut self, watermark: i64) {
        let Some(expire_ns) = self.expire_ns else { return };
        if watermark.abs_diff(self.last_sweep) <= expire_ns as u64 / SWEEPS_PER_EXPIRY {
            return;
        }
        let can_continue = |partition: &PartitionState| {
            let expiry_pane = self.event_time_panes.value_at(partition.last_pane_end.saturating_add(expire_ns));
            self.pane_ends.end_of_value(expiry_pane) > watermark
        };
        // If the clock has stepped back, all partitions are removed, because their old rows would appear to be recent.
        self.partitions.retain(|partition| watermark < CLOCK_STEPPED_BACK && can_continue(partition));
        self.last_sweep = watermark;
    }

    /// Moves the partitions out into a batch with one row for each.
    fn save_partitions(&mut self) -> Batch {
        let key_count = self.partition_keys.len();
        let mut saved = Batch::default();
        // The pane and the keys, followed by the types of `scalars` below.
        saved.reset([&self.input_types[..=key_count], &[Type::String; 2], &[Type::Integer; 6]].concat().into_iter());
        for (key, partition) in self.partitions.drain() {
            let mut encoded_states = Vec::new();
            for (function, state) in self.functions.iter().zip(&partition.function_states) {
                function.write_state(state, &mut encoded_states);
            }
            let scalars = [
                ScalarRef::Bytes(&partition.tail),
                ScalarRef::Bytes(&encoded_states),
                ScalarRef::Inline(partition.row_count),
                ScalarRef::Inline(partition.eviction_weight as i64),
                ScalarRef::Inline(partition.last_pane_end),
                ScalarRef::Inline(partition.history.start),
                ScalarRef::Inline(partition.history.next_start),
                ScalarRef::Inline(partition.history.rows_before_next_start),
            ];
            // The pane column is a placeholder that keeps the keys in their usual columns.
            saved.columns[0].push(ScalarRef::Inline(0));
            push_key(&key, &mut saved.columns[1..]);
            for (column, scalar) in saved.columns[1 + key_count..].iter_mut().zip(scalars) {
                column.push(scalar);
            }
            saved.len += 1;
        }
        saved
    }

    /// Reads back rows that [`Self::save_partitions`] produced.
    fn restore_partitions(&mut self, input: OperatorInput) {
        let (keys, values) = input.columns[1..].split_at(self.partition_keys.len());
        for row in input.rows.iter().map(|&row| row as usize) {
            let tail = values[0].scalar(row).as_bytes().into();
            let mut state_scalars = ScalarRef::decode_all(values[1].scalar(row).as_bytes());
            let [row_count, eviction_weight, last_pane_end, start, next_start, rows_before_next_start] =
                input.trailing_words(row);
            let partition = PartitionState {
                row_count,
                eviction_weight: eviction_weight as u64,
                tail,
                function_states: self
                    .functions
                    .iter()
                    .map(|function| function.read_state(&mut state_scalars))
                    .collect(),
                last_pane_end,
                history: PartitionHistory { start, next_start, rows_before_next_start },
            };
            let key = self.partitions.lookup_key(keys, row);
            self.partitions.insert(key, partition);
        }
    }
}

/// Appends each function's results for a partition's new rows to the function's column in `results`.
///
/// Returns the first row that any function needs in the tail.
fn evaluate_functions(
    functions: &mut [FunctionEvaluator],
    states: &mut [FunctionState],
    rows: &PartitionRows,
    results: &mut [Column],
) -> usize {
    let mut tail_start = rows.batch.len;
    for ((function, state), out) in functions.iter_mut().zip(states).zip(results) {
        tail_start = tail_start.min(function.evaluate(rows, state, out));
    }
    tail_start
}

impl Operator for Over {
    fn accept(&mut self, input: OperatorInput) {
        if input.side == side::OVER_PARTITIONS {
            self.restore_partitions(input);
        } else {
            self.buffer.accept(input);
        }
    }

    fn emit(&mut self, context: EmitContext, out: &mut Batch) -> bool {
        if self.emitted_rows == self.results.len {
            let mut pane = Batch::default();
            if self.buffer.emit(context, &mut pane) {
                self.evaluate_pane(&mut pane);
            } else {
                self.sweep_expired_partitions(context.watermark);
            }
            self.results = pane;
            self.emitted_rows = 0;
        }
        let rows: Vec<u32> =
            (self.emitted_rows..self.results.len).take(self.batch_rows).map(|row| row as u32).collect();
        self.emitted_rows += rows.len();
        out.gather(&self.results.column_refs(), &rows);
        out.times = self.results.times;
        !rows.is_empty()
    }

    fn save(&mut self) -> Vec<SavedBatch> {
        let mut saved = self.buffer.save();
        saved.push(SavedBatch { side: side::OVER_PARTITIONS, batch: self.save_partitions() });
        saved
    }

    fn bytes(&self) -> usize {
        self.buffer.bytes() + self.partitions.bytes() + self.results.allocated_bytes()
    }

    fn peak_bytes(&self, _incoming_rows: usize) -> usize {
        self.bytes_per_buffered_byte() * self.buffer.bytes() + self.partitions.bytes() + self.results.allocated_bytes()
    }

    /// The partitions may keep half of `max_bytes`. The buffered rows get the rest, and at least a quarter.
    fn evict(&mut self, max_bytes: usize, incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        // A partition has no smaller, approximate form. It is either kept or evicted.
        evictions.extend(self.partitions.evict(max_bytes / 2, |_| Quality::Exact));

        let used_bytes = self.partitions.bytes() + self.results.allocated_bytes();
        let buffer_budget = max_bytes.saturating_sub(used_bytes).max(max_bytes / 4);
        self.buffer.evict(buffer_budget / self.bytes_per_buffered_byte(), incoming_rows, evictions);
    }
}
