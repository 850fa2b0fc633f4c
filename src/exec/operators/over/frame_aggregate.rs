//! Computes an aggregate over each row's frame.
//!
//! The cost per row does not grow with the size of the frame, unless the aggregate's state does. A frame that starts
//! at the beginning of the partition is simply accumulated. For a sliding frame, aggregates such as `min` cannot
//! subtract the rows that leave, so the two-stacks algorithm is used instead.
//!
//! That algorithm splits the frame at a *pivot*. For the rows before the pivot, the state of every suffix is computed
//! in one backward pass. The rows after the pivot are added to a single state as they enter the frame. A frame's
//! result is then the merge of two states. For example, with a frame of 10 rows:
//!
//! ```text
//! frame 0..10    set the pivot to 10, and compute the suffixes 9..10, 8..10, ..., 0..10
//! frame 1..11    merge the suffix 1..10 with the rows 10..11
//! frame 9..19    merge the suffix 9..10 with the rows 10..19
//! frame 10..20   the start has reached the pivot: set the pivot to 20, and compute new suffixes
//! ```
//!
//! Neither method helps an aggregate with a large state, such as a median. If such an aggregate would take long for a
//! partition, its results are *deferred*: they are NULL at first, and are computed a few at a time as the rows are emitted.

use std::collections::VecDeque;
use std::ops::Range;

use super::partition_rows::PartitionRows;
use crate::exec::aggregate::{AggregateState, Aggregates};
use crate::extension::AggregateDefinition;
use crate::sql::physical::{Aggregate, AggregateKind, WindowFrame};
use crate::types::{Batch, Column, ScalarRef};

/// The results of a partition are deferred if they need more work than this. The unit is one value of a state or a frame.
const MAX_IMMEDIATE_WORK: usize = 16_384;

/// A sliding frame of up to this many rows is aggregated from scratch for each row.
const MAX_SHORT_FRAME_ROWS: usize = 8;

/// The results of one partition that have yet to be computed.
struct DeferredResults {
    /// The position of the next result in the pane.
    next_position: usize,
    arguments: Vec<Column>,
    frames: VecDeque<Range<usize>>,
    state: AggregateState,
    /// The rows that `state` covers, unless no result has been computed yet.
    covered: Option<Range<usize>>,
    bytes: usize,
}

/// An aggregate function with a window frame.
pub struct FrameAggregate {
    /// A list of exactly one aggregate.
    aggregates: Aggregates,
    frame: WindowFrame,
    /// Whether the aggregate's state has a small, bounded size, so that a state can be kept for each row of a frame.
    has_small_state: bool,
    /// One value: the result for the latest frame. Consecutive rows with the same frame reuse it.
    last_result: Column,
    /// The deferred partitions of the current pane, in order, and their size.
    deferred: VecDeque<DeferredResults>,
    pub deferred_bytes: usize,
}

impl FrameAggregate {
    pub fn new(aggregate: Aggregate, frame: WindowFrame, seed: u64) -> FrameAggregate {
        use AggregateKind::{CountMin, FrequentValues, HyperLogLog, Kmv, ValueCounts};
        FrameAggregate {
            aggregates: Aggregates::new(&[aggregate], seed),
            frame,
            has_small_state: !matches!(
                aggregate.kind,
                ValueCounts(_)
                    | FrequentValues(_)
                    | CountMin
                    | HyperLogLog
                    | Kmv
                    | AggregateKind::Registered(AggregateDefinition { state_words: None, .. })
            ),
            last_result: Column::new(aggregate.result_type),
            deferred: VecDeque::new(),
            deferred_bytes: 0,
        }
    }

    /// Returns whether the frame starts at `UNBOUNDED PRECEDING`.
    pub fn is_cumulative(&self) -> bool {
        self.frame.bounds[0].is_none()
    }

    /// Returns the aggregate's state for no rows.
    pub fn new_state(&self) -> AggregateState {
        AggregateState::new(&self.aggregates)
    }

    /// Appends a state to `out`, as the encoded scalars of a partial aggregate.
    pub fn write_state(&self, state: &AggregateState, out: &mut Vec<u8>) {
        state.encode(&self.aggregates, out);
    }

    /// Reads a state that [`Self::write_state`] wrote, and consumes only the scalars of that state.
    pub fn read_state<'a>(&self, scalars: &mut impl Iterator<Item = ScalarRef<'a>>) -> AggregateState {
        AggregateState::decode(&self.aggregates, scalars)
    }

    /// Appends the result for each new row, for a frame that starts at the beginning of the partition.
    ///
    /// `state` covers all earlier rows of the partition except the last `pending_rows`, which no frame has reached yet.
    /// Returns the first row that `state` does not cover afterwards.
    pub fn evaluate_cumulative(
        &mut self,
        rows: &PartitionRows,
        arguments: &[&Column],
        state: &mut AggregateState,
        pending_rows: usize,
        out: &mut Column,
    ) -> usize {
        let mut next_row = rows.new_rows.start.saturating_sub(pending_rows);
        if self.is_expensive(rows, |_| state.bytes() / size_of::<u64>() + rows.new_rows.len()) {
            let mut encoded = Vec::new();
            self.write_state(state, &mut encoded);
            let frames: VecDeque<_> = rows.frames(self.frame).map(|frame| next_row..frame.end.max(next_row)).collect();
            let uncovered = frames.back().cloned().unwrap_or_default();
            self.defer(frames, arguments, self.read_state(&mut ScalarRef::decode_all(&encoded)), out);
            self.add_rows(state, arguments, uncovered.clone());
            return uncovered.end;
        }
        for (index, frame) in rows.frames(self.frame).enumerate() {
            if index == 0 || frame.end > next_row {
                self.add_rows(state, arguments, next_row..frame.end);
                next_row = next_row.max(frame.end);
                self.set_last_result(state);
            }
            out.push(self.last_result.scalar(0));
        }
        next_row
    }

    /// Appends the result for each new row, for a frame whose start moves. Returns the start of the last frame.
    pub fn evaluate_sliding(&mut self, rows: &PartitionRows, arguments: &[&Column], out: &mut Column) -> usize {
        let mut frame_state = self.new_state();
        if self.is_expensive(rows, |frame| frame.len()) {
            let frames: VecDeque<_> = rows.frames(self.frame).collect();
            let last_start = frames.back().map_or(0, |frame| frame.start);
            self.defer(frames, arguments, frame_state, out);
            return last_start;
        }
        let mut previous_frame = None;

        // Row `i` of `suffixes` is the state of the last `i + 1` rows before the pivot.
        let mut pivot = 0;
        let mut suffixes = self.new_partials();
        // `after_pivot` is the state of the rows `pivot..next_row`. States are merged in the form of partials.
        let mut next_row = 0;
        let mut after_pivot = self.new_state();
        let mut after_pivot_partial = self.new_partials();

        for frame in rows.frames(self.frame) {
            if previous_frame.as_ref() == Some(&frame) {
                out.push(self.last_result.scalar(0));
                continue;
            }
            previous_frame = Some(frame.clone());
            frame_state.clear();
            if !self.has_small_state || frame.len() <= MAX_SHORT_FRAME_ROWS || rows.new_rows.len() == 1 {
                self.add_rows(&mut frame_state, arguments, frame);
            } else {
                if frame.start >= pivot {
                    pivot = frame.end;
                    next_row = frame.end;
                    suffixes = self.compute_suffixes(&mut frame_state, arguments, frame.clone());
                    after_pivot.clear();
                }
                self.add_rows(&mut after_pivot, arguments, next_row..frame.end);
                next_row = frame.end;
                after_pivot_partial.reset(self.aggregates.partial_types.iter().copied());
                after_pivot.write_partial(&self.aggregates, &mut after_pivot_partial.columns);

                frame_state.merge(&self.aggregates, &suffixes.column_refs(), pivot - 1 - frame.start);
                frame_state.merge(&self.aggregates, &after_pivot_partial.column_refs(), 0);
            }
            self.set_last_result(&frame_state);
            out.push(self.last_result.scalar(0));
        }
        previous_frame.map_or(0, |frame| frame.start)
    }

    /// Returns whether the results of a partition should be deferred. `work_for` estimates the work for one frame.
    fn is_expensive(&self, rows: &PartitionRows, work_for: impl Fn(&Range<usize>) -> usize) -> bool {
        if self.has_small_state || rows.new_rows.len() == 1 {
            return false;
        }
        let mut previous_frame = 0..0;
        let new_frames =
            rows.frames(self.frame).filter(|frame| std::mem::replace(&mut previous_frame, frame.clone()) != *frame);
        new_frames.skip(1).map(|frame| work_for(&frame)).sum::<usize>() > MAX_IMMEDIATE_WORK
    }

    /// Appends a NULL for each frame to `out`, and keeps what is needed to compute the real results. `state` covers the rows
    /// before the frames.
    fn defer(
        &mut self,
        frames: VecDeque<Range<usize>>,
        arguments: &[&Column],
        state: AggregateState,
        out: &mut Column,
    ) {
        let next_position = out.len();
        out.extend(frames.iter().map(|_| None));
        let arguments: Vec<Column> = arguments.iter().copied().cloned().collect();
        let argument_bytes: usize = arguments.iter().map(Column::allocated_bytes).sum();
        let bytes = argument_bytes + frames.len() * size_of::<Range<usize>>() + state.bytes();
        self.deferred_bytes += bytes;
        self.deferred.push_back(DeferredResults { next_position, arguments, frames, state, covered: None, bytes });
    }

    /// If the result at a position of the pane was deferred, computes it and adds the effort to `work`. The positions must
    /// be passed in order.
    pub fn deferred_result(&mut self, position: usize, work: &mut usize) -> Option<ScalarRef<'_>> {
        let mut partition = self.deferred.pop_front_if(|partition| partition.next_position == position)?;
        let frame = partition.frames.pop_front()?;
        if partition.covered.as_ref() != Some(&frame) {
            let missing_rows = match partition.covered.replace(frame.clone()) {
                Some(covered) if covered.start == frame.start => covered.end.max(frame.start)..frame.end,
                Some(_) => {
                    partition.state.clear();
                    frame
                }
                None => frame,
            };
            let arguments: Vec<&Column> = partition.arguments.iter().collect();
            *work += missing_rows.len();
            self.add_rows(&mut partition.state, &arguments, missing_rows);
            *work += partition.state.bytes() / size_of::<u64>();
            self.set_last_result(&partition.state);
        }
        partition.next_position += 1;
        if partition.frames.is_empty() {
            self.deferred_bytes -= partition.bytes;
        } else {
            self.deferred.push_front(partition);
        }
        Some(self.last_result.scalar(0))
    }

    /// Returns the partial aggregate of every suffix of `rows`, shortest first.
    ///
    /// `scratch` must be empty, and is empty again afterwards.
    fn compute_suffixes(&self, scratch: &mut AggregateState, arguments: &[&Column], rows: Range<usize>) -> Batch {
        let mut suffixes = self.new_partials();
        for row in rows.rev() {
            scratch.add(&self.aggregates, arguments, row);
            scratch.write_partial(&self.aggregates, &mut suffixes.columns);
        }
        scratch.clear();
        suffixes
    }

    /// Returns an empty batch with the columns of a partial aggregate.
    fn new_partials(&self) -> Batch {
        let mut partials = Batch::default();
        partials.reset(self.aggregates.partial_types.iter().copied());
        partials
    }

    fn add_rows(&self, state: &mut AggregateState, arguments: &[&Column], rows: Range<usize>) {
        for row in rows {
            state.add(&self.aggregates, arguments, row);
        }
    }

    fn set_last_result(&mut self, state: &AggregateState) {
        self.last_result.reset(self.last_result.ty);
        state.finish(&self.aggregates, [&mut self.last_result]);
    }
}
