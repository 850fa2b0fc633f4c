//! Evaluates one window function over a partition, and defines the state that it keeps between panes.

use super::ewma::EwmaState;
use super::first_seen::FirstSeenState;
use super::frame_aggregate::FrameAggregate;
use super::model::ModelEvaluator;
use super::partition_rows::PartitionRows;
use crate::exec::aggregate::AggregateState;
use crate::learn::Model;
use crate::sql::physical::{Stage, WindowFrame, WindowFunctionKind, WindowFunctions};
use crate::types::{Column, ScalarRef, Type, Value, float_to_word, hash};

/// The state that one function keeps for one partition. Each kind of function uses at most two of the fields.
#[derive(Default)]
pub struct FunctionState {
    /// For `dense_rank`, the latest rank. For a cumulative aggregate, the number of rows at the end of the tail that
    /// `aggregate` does not cover yet.
    counter: i64,
    /// For `first_value` and `last_value`, the argument's value in the partition's first row.
    first_value: Option<Value>,
    /// For a cumulative aggregate, its state so far.
    aggregate: Option<AggregateState>,
    ewma: EwmaState,
    /// For `first_seen`, its state from the first row on.
    first_seen: Option<Box<FirstSeenState>>,
    /// For the first call of a model, the model from the first row on.
    pub model: Option<Box<Model>>,
}

impl FunctionState {
    pub fn owned_bytes(&self) -> usize {
        self.first_value.as_ref().map_or(0, |value| value.as_scalar().as_bytes().len())
            + self.aggregate.as_ref().map_or(0, AggregateState::bytes)
            + self.first_seen.as_ref().map_or(0, |state| state.bytes())
            + self.model.as_ref().map_or(0, |model| model.bytes())
    }
}

/// Evaluates one window function. All partitions share the evaluator, and each has its own [`FunctionState`].
pub struct FunctionEvaluator {
    kind: WindowFunctionKind,
    /// The indexes of the input columns that hold the function's arguments.
    argument_columns: Vec<usize>,
    /// Present if the function is an aggregate.
    pub frame_aggregate: Option<FrameAggregate>,
    /// Present if the function is the first call of a model.
    pub model: Option<ModelEvaluator>,
    hash_start: u64,
    /// Whether `first_seen` or a model has exceeded its capacity, until the operator takes the flag.
    pub has_exceeded_capacity: bool,
}

impl FunctionEvaluator {
    pub fn new(stage: &Stage, spec: &WindowFunctions, position: usize, seed: u64) -> FunctionEvaluator {
        let function = &spec.functions[position];
        let frame_aggregate = match function.kind {
            WindowFunctionKind::FrameAggregate(aggregate, frame) => Some(FrameAggregate::new(aggregate, frame, seed)),
            _ => None,
        };
        FunctionEvaluator {
            kind: function.kind,
            argument_columns: function.arguments.clone(),
            frame_aggregate,
            model: ModelEvaluator::new(stage, spec, position),
            hash_start: hash::initial_state(seed),
            has_exceeded_capacity: false,
        }
    }

    /// Returns the aggregate if its frame starts at the beginning of the partition.
    fn cumulative_aggregate(&self) -> Option<&FrameAggregate> {
        self.frame_aggregate.as_ref().filter(|aggregate| aggregate.is_cumulative())
    }

    /// Returns the state for a partition that has had no rows.
    pub fn new_state(&self) -> FunctionState {
        let aggregate = self.cumulative_aggregate().map(FrameAggregate::new_state);
        FunctionState { aggregate, ..FunctionState::default() }
    }

    /// Appends a state to `out` as encoded scalars. The layout is stored in checkpoints:
    ///
    /// ```text
    /// counter | EWMA count | EWMA mean | EWMA variance | first value | partial aggregate... (only if cumulative)
    ///         | the encoded state of `first_seen` or of a model (only for those functions)
    /// ```
    pub fn write_state(&self, state: &FunctionState, out: &mut Vec<u8>) {
        let EwmaState { count, mean, variance } = state.ewma;
        for word in [state.counter, count as i64, mean.to_bits() as i64, variance.to_bits() as i64] {
            ScalarRef::Inline(word).encode(out);
        }
        state.first_value.as_ref().map_or(ScalarRef::Null, Value::as_scalar).encode(out);
        if let Some(aggregate) = self.cumulative_aggregate()
            && let Some(aggregate_state) = &state.aggregate
        {
            aggregate.write_state(aggregate_state, out);
        }
        if matches!(self.kind, WindowFunctionKind::FirstSeen(_)) {
            ScalarRef::Bytes(&state.first_seen.as_ref().map_or(Vec::new(), |state| state.encode())).encode(out);
        } else if self.model.is_some() {
            ScalarRef::Bytes(&state.model.as_ref().map_or(Vec::new(), |model| model.encode())).encode(out);
        }
    }

    /// Reads a state that [`Self::write_state`] wrote, and leaves `scalars` at the start of the next state.
    pub fn read_state<'a>(&self, scalars: &mut impl Iterator<Item = ScalarRef<'a>>) -> FunctionState {
        let mut next_word = || scalars.next().and_then(ScalarRef::as_word).unwrap_or(0);
        let counter = next_word();
        let count = next_word() as u64;
        let mean = f64::from_bits(next_word() as u64);
        let variance = f64::from_bits(next_word() as u64);
        // The value's type is not saved. Any type will do, because only the scalar is ever read.
        let first_value = scalars.next().map(|scalar| Value::new(Type::Integer, scalar));
        let aggregate = self.cumulative_aggregate().map(|aggregate| aggregate.read_state(scalars));
        let first_seen = match self.kind {
            WindowFunctionKind::FirstSeen(spec) => {
                scalars.next().and_then(|saved| FirstSeenState::decode(spec, saved.as_bytes()))
            }
            _ => None,
        };
        FunctionState {
            counter,
            first_value,
            aggregate,
            ewma: EwmaState { count, mean, variance },
            first_seen: first_seen.map(Box::new),
            model: self.model.as_ref().and_then(|_| Model::decode(scalars.next()?.as_bytes())).map(Box::new),
        }
    }

    /// Returns how long ago a lost row could still change a result, if that does not depend on the number of rows.
    pub fn lookback_ns(&self) -> Option<i64> {
        if let WindowFunctionKind::FirstSeen(spec) = self.kind { Some(2 * spec.memory_ns) } else { None }
    }

    /// Returns how many rows back a lost row could still change a result, given the number of rows in the tail.
    /// `i64::MAX` means that results depend on the entire partition.
    pub fn lookback_rows(&self, tail_rows: i64) -> i64 {
        // For a RANGE frame, a row that was lost between the tail and the row before the tail could be in the frame.
        let frame_rows = |frame: WindowFrame| tail_rows + i64::from(frame.is_range);
        match self.kind {
            WindowFunctionKind::Ewma(ewma) => ewma.warm_up_rows as i64,
            WindowFunctionKind::LagOrLead(_) => tail_rows,
            WindowFunctionKind::FirstSeen(_) | WindowFunctionKind::Model(..) => 0,
            WindowFunctionKind::FirstOrLastValue { is_last: true, frame } => frame_rows(frame),
            WindowFunctionKind::FrameAggregate(_, frame) | WindowFunctionKind::FirstOrLastValue { frame, .. }
                if frame.bounds[0].is_some() =>
            {
                frame_rows(frame)
            }
            _ => i64::MAX,
        }
    }

    /// Appends the result for each new row to the column at `position` in `results`. Returns the first row that must stay in
    /// the partition's tail.
    pub fn evaluate(
        &mut self,
        rows: &PartitionRows,
        state: &mut FunctionState,
        results: &mut [Column],
        position: usize,
    ) -> usize {
        if let Some(evaluator) = &self.model {
            let model = state.model.get_or_insert_with(|| Box::new(Model::new(evaluator.kind)));
            self.has_exceeded_capacity |= evaluator.evaluate(rows, model, results);
        }
        if matches!(self.kind, WindowFunctionKind::Model(..)) {
            return rows.batch.len;
        }
        let out = &mut results[position];
        let arguments: Vec<&Column> = self.argument_columns.iter().map(|&index| &rows.batch.columns[index]).collect();
        let len = rows.batch.len;

        if let Some(aggregate) = &mut self.frame_aggregate {
            let Some(cumulative_state) = &mut state.aggregate else {
                return aggregate.evaluate_sliding(rows, &arguments, out);
            };
            let pending_rows = state.counter as usize;
            let first_pending = aggregate.evaluate_cumulative(rows, &arguments, cumulative_state, pending_rows, out);
            state.counter = (len - first_pending) as i64;
            return first_pending;
        }

        // Only `percent_rank`, `cume_dist` and `ntile` use this count. Their partitions never span panes, so the new
        // rows are the entire partition.
        let row_count = rows.new_rows.len() as i64;
        match self.kind {
            WindowFunctionKind::FirstOrLastValue { is_last, frame } => {
                return first_or_last_value(rows, arguments[0], is_last, frame, state, out);
            }
            WindowFunctionKind::LagOrLead(offset) => return lag_or_lead(rows, &arguments, offset, out),
            WindowFunctionKind::Ewma(ewma) => {
                for row in rows.new_rows.clone() {
                    out.push(state.ewma.evaluate(ewma, arguments[0], row));
                }
            }
            WindowFunctionKind::FirstSeen(spec) => {
                for row in rows.new_rows.clone() {
                    let (value, time) = (arguments[0].scalar(row), arguments[1].words[row]);
                    let first_seen = state.first_seen.get_or_insert_with(|| Box::new(FirstSeenState::new(spec, time)));
                    let is_new = (value != ScalarRef::Null).then(|| {
                        first_seen.evaluate(
                            spec,
                            hash::hash_scalar(self.hash_start, value),
                            time,
                            &mut self.has_exceeded_capacity,
                        )
                    });
                    out.push(is_new.flatten().map_or(ScalarRef::Null, |is_new| ScalarRef::Inline(is_new.into())));
                }
            }
            // Aggregates and models never reach this arm, because they are handled above.
            WindowFunctionKind::RowNumber | WindowFunctionKind::FrameAggregate(..) | WindowFunctionKind::Model(..) => {
                out.extend(rows.new_rows.clone().map(|row| Some(rows.row_number(row))));
            }
            WindowFunctionKind::Rank => {
                out.extend(rows.with_peers().map(|(_, peers)| Some(rows.row_number(peers.start))));
            }
            WindowFunctionKind::DenseRank => {
                for (row, peers) in rows.with_peers() {
                    state.counter += i64::from(row == peers.start);
                    out.push(ScalarRef::Inline(state.counter));
                }
            }
            WindowFunctionKind::PercentRank => {
                let other_rows = (row_count - 1).max(1) as f64;
                out.extend(rows.with_peers().map(|(_, peers)| float_to_word(peers.start as f64 / other_rows)));
            }
            WindowFunctionKind::CumeDist => {
                out.extend(rows.with_peers().map(|(_, peers)| float_to_word(peers.end as f64 / row_count as f64)));
            }
            WindowFunctionKind::Ntile(buckets) => {
                out.extend((0..row_count).map(|position| Some(ntile(position, row_count, buckets))));
            }
        }
        // The remaining functions need no tail.
        len
    }
}

/// Returns the bucket, counting from 1, of the row at `position`, counting from 0.
///
/// If the rows do not divide evenly, the first buckets have one more row. Ten rows in four buckets are 3, 3, 2 and 2.
fn ntile(position: i64, row_count: i64, buckets: i64) -> i64 {
    let small_size = row_count / buckets;
    let large_size = small_size + 1;
    let large_buckets = row_count % buckets;
    if position < large_buckets * large_size {
        1 + position / large_size
    } else {
        1 + (position - large_buckets) / small_size
    }
}

/// Evaluates `lag` (a negative offset) or `lead`, and returns the first row that must stay in the tail.
///
/// The arguments are the value, and the default for a row that has no row at that offset.
fn lag_or_lead(rows: &PartitionRows, arguments: &[&Column], offset: i64, out: &mut Column) -> usize {
    let len = rows.batch.len;
    for row in rows.new_rows.clone() {
        out.push(match row.checked_add_signed(offset as isize) {
            Some(other_row) if other_row < len => arguments[0].scalar(other_row),
            _ => arguments[1].scalar(row),
        });
    }
    len.saturating_sub(offset.unsigned_abs() as usize)
}

/// Evaluates `first_value` or `last_value`, and returns the first row that must stay in the tail.
fn first_or_last_value(
    rows: &PartitionRows,
    values: &Column,
    is_last: bool,
    frame: WindowFrame,
    state: &mut FunctionState,
    out: &mut Column,
) -> usize {
    let is_cumulative = frame.bounds[0].is_none();
    let partition_first = &*state.first_value.get_or_insert_with(|| Value::new(values.ty, values.scalar(0)));
    let mut tail_start = 0;
    for frame in rows.frames(frame) {
        out.push(if frame.is_empty() {
            ScalarRef::Null
        } else if is_last {
            values.scalar(frame.end - 1)
        } else if is_cumulative {
            partition_first.as_scalar()
        } else {
            values.scalar(frame.start)
        });
        // A cumulative frame keeps only its last row, which shows later rows that their frames are not empty.
        tail_start = if is_cumulative { frame.end.saturating_sub(1) } else { frame.start };
    }
    tail_start
}
