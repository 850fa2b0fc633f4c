//! The `OVER` operator: splits each finished pane into partitions, and carries the partitions from pane to pane.

use std::sync::Arc;

use tracing::warn;

use super::function::{FunctionEvaluator, FunctionState};
use super::model::{describe_partition, unqualified};
use super::partition_rows::PartitionRows;
use super::partitions::{PartitionHistory, PartitionState, Partitions};
use crate::exec::context::ExecContext;
use crate::exec::memory::{Eviction, EvictionScope};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::{SavedPart, side};
use crate::exec::sort::compare_rows;
use crate::exec::window::PaneBuffer;
use crate::learn::{ModelExchange, OpenIncidents, SavedModel};
use crate::sql::physical::{SortKey, Stage, Temporal, WindowFunctionKind, WindowFunctions};
use crate::types::time::{CLOCK_STEPPED_BACK, END, Interval, START};
use crate::types::{Batch, Column, Quality, ScalarRef, Type, address};

/// The estimated factor by which buffered rows grow when their pane is evaluated. A pane is copied to be sorted.
const BYTES_PER_BUFFERED_BYTE: usize = 2;
/// The same factor if partitions continue across panes, in which case each row may also start a partition.
const BYTES_PER_BUFFERED_BYTE_WITH_STATE: usize = 6;

/// Expired partitions are looked for this many times in each expiry period.
const SWEEPS_PER_EXPIRY: u64 = 4;

/// One step computes deferred results for about this many values of frames and states.
const MAX_DEFERRED_WORK_PER_STEP: usize = 100_000;

/// The input, the results and the scratch space of the evaluation of one pane.
struct PaneEvaluation<'a> {
    columns: Vec<&'a Column>,
    /// The pane's span of event time.
    times: Interval,
    /// One column for each function, and one for the history start.
    results: Vec<Column>,
    /// The tail and the new rows of the current partition.
    partition_rows: Batch,
    /// The encoded new tail of the current partition.
    tail: Vec<u8>,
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
    partitions: Partitions,
    key_names: Vec<String>,
    /// A model skips inexact rows, so a loss before a row does not change that row's quality.
    has_only_models: bool,
    has_evicted_models: bool,
    model_exchange: Option<Arc<ModelExchange>>,
    open_incidents: Option<Arc<OpenIncidents>>,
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
        let key_shapes: Vec<_> = input_columns[1..=spec.key_count].iter().map(|column| column.key).collect();
        let weight_column = stage.eviction_weight[0];
        Over {
            buffer: PaneBuffer::new(stage.output_window.clone(), pane_order, weight_column),
            partition_keys,
            order,
            functions: (0..spec.functions.len())
                .map(|position| FunctionEvaluator::new(stage, spec, position, context.seed))
                .collect(),
            key_names: input_columns[1..=spec.key_count].iter().map(|column| unqualified(&column.name)).collect(),
            has_only_models: spec
                .functions
                .iter()
                .all(|function| matches!(function.kind, WindowFunctionKind::Model(..))),
            has_evicted_models: false,
            model_exchange: context.models.clone(),
            open_incidents: context.open_incidents.clone(),
            input_types: input_columns.iter().map(|column| column.key.ty).collect(),
            result_types: result_columns.iter().map(|column| column.key.ty).collect(),
            tail_columns,
            weight_column,
            expire_ns: spec.expire_ns,
            pane_ends: stage.output_window.clone(),
            event_time_panes: stage.output_window.undelayed(),
            partitions: Partitions::new(&key_shapes, spec.functions.len()),
            last_sweep: START,
            results: Batch::default(),
            emitted_rows: 0,
            batch_rows: context.batch_rows,
        }
    }

    fn bytes_per_buffered_byte(&self) -> usize {
        if self.expire_ns.is_some() { BYTES_PER_BUFFERED_BYTE_WITH_STATE } else { BYTES_PER_BUFFERED_BYTE }
    }

    /// Returns the size of the results that have not been emitted.
    fn result_bytes(&self) -> usize {
        let aggregates = self.functions.iter().filter_map(|function| function.frame_aggregate.as_ref());
        self.results.allocated_bytes() + aggregates.map(|aggregate| aggregate.deferred_bytes).sum::<usize>()
    }

    /// Computes the deferred results of some of the next `max_rows` rows. Returns the number of rows that are then complete,
    /// and the columns of those rows that replace columns of `results`.
    fn compute_deferred_results(&mut self, max_rows: usize) -> (usize, Vec<(usize, Column)>) {
        let mut deferring = Vec::new();
        for (index, function) in (self.input_types.len()..).zip(&mut self.functions) {
            if let Some(aggregate) = function.frame_aggregate.as_mut().filter(|aggregate| aggregate.deferred_bytes > 0)
            {
                deferring.push((index, aggregate, Column::new(self.results.columns[index].ty)));
            }
        }
        let mut rows = if deferring.is_empty() { max_rows } else { 0 };
        let mut work = 0;
        while rows < max_rows && work < MAX_DEFERRED_WORK_PER_STEP {
            let position = self.emitted_rows + rows;
            for (index, aggregate, column) in &mut deferring {
                column.push(
                    aggregate
                        .deferred_result(position, &mut work)
                        .unwrap_or(self.results.columns[*index].scalar(position)),
                );
            }
            rows += 1;
        }
        (rows, deferring.into_iter().map(|(index, _, column)| (index, column)).collect())
    }

    /// Evaluates all functions over a sorted pane. Appends a column for each function, and one for the history start.
    fn evaluate_pane(&mut self, pane: &mut Batch) {
        let pane_value = pane.columns[0].words[0];
        let times = Interval {
            from: self.event_time_panes.end_of_value(pane_value.saturating_sub(1)),
            to: self.event_time_panes.end_of_value(pane_value),
        };
        let result_types = self.result_types.iter().copied().chain([Type::Integer]);
        let mut evaluation = PaneEvaluation {
            columns: pane.column_refs(),
            times,
            results: result_types.map(Column::new).collect(),
            partition_rows: Batch::default(),
            tail: Vec::new(),
        };

        let all_rows = pane.all_rows();
        let partitions: Vec<&[u32]> =
            all_rows.chunk_by(|&a, &b| compare_rows(pane, &self.partition_keys, a, b).is_eq()).collect();
        // The stored partitions are moved out, so that the rest of the operator can be borrowed while they are updated.
        let mut stored = std::mem::replace(&mut self.partitions, Partitions::new(&[], 0));
        let mut temporary_states: Vec<FunctionState> =
            self.functions.iter().map(FunctionEvaluator::new_state).collect();
        for partitions in partitions.chunks(self.batch_rows) {
            // A partition is stored only if it continues across panes.
            if self.expire_ns.is_none() {
                for new_rows in partitions {
                    self.evaluate_partition(
                        &mut evaluation,
                        new_rows,
                        &mut PartitionState::default(),
                        &mut temporary_states,
                    );
                }
                continue;
            }
            let first_rows: Vec<u32> = partitions.iter().map(|new_rows| new_rows[0]).collect();
            let indexes =
                stored.locate(&evaluation.columns[1..=self.partition_keys.len()], &first_rows, &self.functions);
            for (index, new_rows) in indexes.into_iter().zip(partitions) {
                stored.update(index, |partition, states| {
                    self.evaluate_partition(&mut evaluation, new_rows, partition, states)
                });
            }
        }
        self.partitions = stored;
        let results = evaluation.results;
        pane.columns.extend(results);
    }

    /// Evaluates all functions over the rows that one partition has in a pane, and updates the partition.
    fn evaluate_partition(
        &mut self,
        evaluation: &mut PaneEvaluation,
        new_rows: &[u32],
        partition: &mut PartitionState,
        function_states: &mut [FunctionState],
    ) {
        let PaneEvaluation { columns, times, results, partition_rows, tail } = evaluation;
        // Sweeps are infrequent, so a stored partition may already have expired.
        if partition.row_count == 0
            || times.from.saturating_sub(partition.last_pane_end) >= self.expire_ns.unwrap_or(END)
        {
            // A partition that appears to be new may have had rows that were lost, up to one expiry period ago.
            let start = times.from.saturating_sub(self.expire_ns.unwrap_or(0));
            let history = PartitionHistory { start, next_start: start, rows_before_next_start: 0 };
            *partition = PartitionState { history, ..PartitionState::default() };
            for (state, function) in function_states.iter_mut().zip(&self.functions) {
                *state = function.new_state();
                if let Some((exchange, model)) = self.model_exchange.as_ref().zip(function.model.as_ref()) {
                    let partition = describe_partition(&self.key_names, &columns[1..], new_rows[0] as usize);
                    state.model = exchange.take_initial(&model.id(partition)).map(Box::new);
                }
            }
        }

        if let Some(incidents) = &self.open_incidents {
            let address_keys = columns[1..=self.partition_keys.len()].iter().filter(|key| key.ty == Type::Address);
            let addresses = address_keys.filter_map(|key| address::to_ip(key.scalar(new_rows[0] as usize)));
            for model in self.functions.iter_mut().filter_map(|function| function.model.as_mut()) {
                model.is_under_incident = addresses.clone().any(|address| incidents.has_victim(address));
            }
        }

        self.assemble_partition(&partition.tail, columns, new_rows, partition_rows);
        let rows = PartitionRows::new(partition_rows, new_rows.len(), partition.row_count, &self.order);
        let tail_start = evaluate_functions(&mut self.functions, function_states, &rows, results);
        let lookback_starts = self.functions.iter().filter_map(|it| Some(times.from.saturating_sub(it.lookback_ns()?)));
        let history_start = if self.expire_ns.is_some() && !self.has_only_models {
            lookback_starts.fold(partition.history.start, i64::min)
        } else {
            END
        };
        results[self.functions.len()].words.extend(new_rows.iter().map(|_| history_start));

        if self.expire_ns.is_some() {
            // The longer a model has learned, the more its loss would cost.
            let learned_rows = function_states.iter().filter_map(|state| Some(state.model.as_ref()?.row_count)).max();
            partition.eviction_weight =
                learned_rows.unwrap_or_else(|| self.add_weights(partition.eviction_weight, columns, new_rows));
            partition.last_pane_end = times.to;
            self.encode_tail(tail, partition_rows, tail_start);
            partition.tail.clear();
            partition.tail.extend_from_slice(tail);
            if partition.tail.capacity() > 4 * tail.len() {
                partition.tail.shrink_to_fit();
            }
            let lookback_rows = self.lookback_rows(partition_rows.len - tail_start);
            partition.history.record_pane(times.from, partition.row_count, new_rows.len() as i64, lookback_rows);
            partition.row_count += new_rows.len() as i64;
        }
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
        rows.iter().map(row_weight).fold(total, u64::saturating_add)
    }

    /// Replaces `tail` with the rows of `batch` from `tail_start` on.
    fn encode_tail(&self, tail: &mut Vec<u8>, batch: &Batch, tail_start: usize) {
        tail.clear();
        for row in tail_start..batch.len {
            for &index in &self.tail_columns {
                batch.columns[index].scalar(row).encode(tail);
            }
        }
    }

    /// Returns how many rows back a lost row could still change the result of any function.
    fn lookback_rows(&self, tail_rows: usize) -> i64 {
        self.functions.iter().map(|function| function.lookback_rows(tail_rows as i64)).max().unwrap_or(0)
    }

    /// Removes the partitions that no future pane can continue, unless the previous sweep was recent.
    fn sweep_expired_partitions(&mut self, watermark: i64) {
        let Some(expire_ns) = self.expire_ns else { return };
        if let Some(exchange) = self.model_exchange.take_if(|_| watermark == END) {
            exchange.add_finished(|| self.saved_models());
        }
        if watermark == CLOCK_STEPPED_BACK && self.has_only_models {
            // Weeks of learning are worth more than the few rows that a model sees twice.
            return;
        }
        if watermark.abs_diff(self.last_sweep) <= expire_ns as u64 / SWEEPS_PER_EXPIRY {
            return;
        }
        let can_continue = |partition: &PartitionState| {
            let expiry_pane = self.event_time_panes.value_at(partition.last_pane_end.saturating_add(expire_ns));
            self.pane_ends.end_of_value(expiry_pane) > watermark
        };
        // If the clock has stepped back, all partitions are removed, because their old rows would appear to be recent.
        self.partitions.retain(|_, partition| watermark < CLOCK_STEPPED_BACK && can_continue(partition));
        self.last_sweep = watermark;
    }

    /// Returns a batch with one row for each of some partitions.
    fn save_partitions(&self, part: &SavedPart) -> Batch {
        let key_count = self.partition_keys.len();
        let mut saved = Batch::default();
        // The pane and the keys, followed by the types of `scalars` below.
        saved.reset([&self.input_types[..=key_count], &[Type::String; 2], &[Type::Integer; 6]].concat().into_iter());
        for (partition, function_states) in self.partitions.read(part.items.clone(), &mut saved.columns[1..=key_count])
        {
            let mut encoded_states = Vec::new();
            for (function, state) in self.functions.iter().zip(function_states) {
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
            for (column, scalar) in saved.columns[1 + key_count..].iter_mut().zip(scalars) {
                column.push(scalar);
            }
            saved.len += 1;
        }
        saved
    }

    /// Returns the models of all the partitions.
    pub(super) fn saved_models(&self) -> Vec<SavedModel> {
        let mut models = Vec::new();
        for positions in self.partitions.ranges(self.batch_rows) {
            let mut keys = Vec::from_iter(self.input_types[1..=self.key_names.len()].iter().copied().map(Column::new));
            let partitions = self.partitions.read(positions, &mut keys);
            let keys = Vec::from_iter(&keys);
            for (row, (_, states)) in partitions.into_iter().enumerate() {
                let pairs = self
                    .functions
                    .iter()
                    .zip(states)
                    .filter_map(|(function, state)| function.model.as_ref().zip(state.model.as_ref()));
                models.extend(
                    pairs.map(|(evaluator, model)| {
                        evaluator.save(model, describe_partition(&self.key_names, &keys, row))
                    }),
                );
            }
        }
        models
    }

    /// Reads back rows that [`Self::save_partitions`] produced.
    fn restore_partitions(&mut self, input: OperatorInput) {
        let (keys, values) = input.columns[1..].split_at(self.partition_keys.len());
        let indexes = self.partitions.locate(keys, input.rows, &self.functions);
        for (index, row) in indexes.into_iter().zip(input.rows.iter().map(|&row| row as usize)) {
            let mut state_scalars = ScalarRef::decode_all(values[1].scalar(row).as_bytes());
            let [row_count, eviction_weight, last_pane_end, start, next_start, rows_before_next_start] =
                input.trailing_words(row);
            self.partitions.update(index, |partition, function_states| {
                *partition = PartitionState {
                    row_count,
                    eviction_weight: eviction_weight as u64,
                    tail: values[0].scalar(row).as_bytes().into(),
                    last_pane_end,
                    history: PartitionHistory { start, next_start, rows_before_next_start },
                };
                for (state, function) in function_states.iter_mut().zip(&self.functions) {
                    *state = function.read_state(&mut state_scalars);
                }
            });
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
    for (position, (function, state)) in functions.iter_mut().zip(states).enumerate() {
        tail_start = tail_start.min(function.evaluate(rows, state, results, position));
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
        let (count, computed) =
            self.compute_deferred_results(self.batch_rows.min(self.results.len - self.emitted_rows));
        let rows: Vec<u32> = (self.emitted_rows..self.emitted_rows + count).map(|row| row as u32).collect();
        self.emitted_rows += count;
        out.gather(&self.results.column_refs(), &rows);
        for (index, column) in computed {
            out.columns[index] = column;
        }
        out.times = self.results.times;
        !rows.is_empty()
    }

    fn saved_parts(&self) -> Vec<SavedPart> {
        let ranges = self.partitions.ranges(self.batch_rows);
        let partitions = ranges.map(|items| SavedPart { side: side::OVER_PARTITIONS, pane: 0, items });
        self.buffer.saved_parts().into_iter().chain(partitions).collect()
    }

    fn save_part(&self, part: &SavedPart) -> Batch {
        if part.side == side::OVER_PARTITIONS { self.save_partitions(part) } else { self.buffer.save_part(part) }
    }

    fn bytes(&self) -> usize {
        self.buffer.bytes() + self.partitions.bytes() + self.result_bytes()
    }

    fn peak_bytes(&self, _incoming_rows: usize) -> usize {
        self.bytes_per_buffered_byte() * self.buffer.bytes() + self.partitions.bytes() + self.result_bytes()
    }

    fn take_summarised_windows(&mut self) -> Vec<Eviction> {
        let take_flag = |function: &mut FunctionEvaluator| std::mem::take(&mut function.has_exceeded_capacity);
        let scope = EvictionScope::WindowEnd(self.results.times.to);
        let forgetting = self.functions.iter_mut().map(take_flag).filter(|&has_forgotten| has_forgotten);
        forgetting.map(|_| Eviction { scope, quality: Quality::Estimated, rows: 0 }).collect()
    }

    /// The partitions may keep half of `max_bytes`. The buffered rows get the rest, and at least a quarter.
    fn evict(&mut self, max_bytes: usize, incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        // A partition has no smaller, approximate form. It is either kept or evicted.
        if let dropped @ 1.. = self.partitions.evict(max_bytes / 2) {
            evictions.push(Eviction::dropped(EvictionScope::History, dropped));
            if let Some(model) = self.functions.iter().find_map(|function| function.model.as_ref())
                && !std::mem::replace(&mut self.has_evicted_models, true)
            {
                let query = model.id(String::new()).query;
                warn!("the models of {query} exceed --memory, so those that have learned the least are being dropped");
            }
        }

        let used_bytes = self.partitions.bytes() + self.result_bytes();
        let buffer_budget = max_bytes.saturating_sub(used_bytes).max(max_bytes / 4);
        self.buffer.evict(buffer_budget / self.bytes_per_buffered_byte(), incoming_rows, evictions);
    }
}
