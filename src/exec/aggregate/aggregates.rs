//! All the aggregate functions of one stage, applied to the groups of a table or to a single standalone group.
//!
//! Several methods take the states of many groups as `words` and `state_offsets`. Each offset is the index in `words`
//! at which one group's state begins.

use std::ops::Range;

use super::accumulator::Accumulator;
use super::state_arena::StateArena;
use crate::exec::hash_table::ProbedRows;
use crate::sql::physical::{Aggregate, AggregateKind, MarginOf};
use crate::types::{Column, Quality, Type, float_to_word, hash};

/// The index of the row count, both in a group's state and among a partial's state columns.
const ROW_COUNT: usize = 0;

/// The accumulators of one stage, and the layout of the state that they share.
pub struct Aggregates {
    accumulators: Vec<Accumulator>,
    /// The types of a partial's state columns, one for each word of state. The first column is the row count.
    pub partial_types: Vec<Type>,
}

impl Aggregates {
    /// Lays out the states of `aggregates` in order, after the row count. `seed` seeds the hashes in sketches.
    pub fn new(aggregates: &[Aggregate], seed: u64) -> Aggregates {
        let mut accumulators = Vec::with_capacity(aggregates.len());
        let mut partial_types = vec![Type::Integer];
        for &aggregate in aggregates {
            let accumulator = Accumulator::new(aggregate, partial_types.len(), hash::initial_state(seed));
            partial_types.extend(accumulator.partial_types());
            accumulators.push(accumulator);
        }
        Aggregates { accumulators, partial_types }
    }

    /// Keeps only the aggregates that satisfy `predicate`. The layout does not change, and the words of the other
    /// aggregates stay zero.
    pub fn filtered(mut self, predicate: impl Fn(&Aggregate) -> bool) -> Aggregates {
        self.accumulators.retain(|accumulator| predicate(accumulator.aggregate()));
        self
    }

    /// Returns the number of words in a group's state, including the row count.
    pub fn state_words(&self) -> usize {
        self.partial_types.len()
    }

    /// Returns the indexes of one aggregate's columns among a partial's state columns.
    pub fn partial_columns(&self, aggregate_index: usize) -> Range<usize> {
        self.accumulators[aggregate_index].partial_columns()
    }

    pub fn result_types(&self) -> impl Iterator<Item = Type> {
        self.accumulators.iter().map(|accumulator| accumulator.aggregate().result_type)
    }

    /// Adds input rows whose weight the probe has already added to the row counts.
    ///
    /// `arguments` holds the argument columns of the first aggregate, then of the second, and so on.
    pub fn update(&self, probed: &mut ProbedRows, mut arguments: &[&Column], weight: u64, arena: &mut StateArena) {
        for accumulator in &self.accumulators {
            let argument_count = accumulator.aggregate().kind.argument_count();
            let next_arguments = arguments.split_off(..argument_count).unwrap_or_default();
            accumulator.update(probed, next_arguments, weight, arena);
        }
    }

    /// Merges partials, each of which the probe has already counted as one row.
    pub fn merge(&self, probed: &mut ProbedRows, state_columns: &[&Column], arena: &mut StateArena) {
        // Replace the 1 that the probe added with the partial's real row count.
        probed
            .for_each_state(ROW_COUNT, |row, [count]| *count = *count - 1 + state_columns[ROW_COUNT].words[row] as u64);
        for accumulator in &self.accumulators {
            accumulator.merge(probed, state_columns, arena);
        }
    }

    /// Returns the values of the last two aggregates in one row of partials. They must be a minimum and a maximum of
    /// inline values, as the first and last time of a session are.
    pub fn trailing_min_max(&self, state_columns: &[&Column], row: usize) -> [i64; 2] {
        match self.accumulators.last_chunk() {
            Some([min, max]) => [min.folded_value(state_columns, row), max.folded_value(state_columns, row)],
            None => [0; 2],
        }
    }

    /// Returns a group's rank for eviction: the value of the aggregate with the given index, or else the row count.
    pub fn eviction_weight(&self, aggregate_index: Option<usize>, state: &[u64]) -> u64 {
        match aggregate_index {
            Some(index) => self.accumulators[index].eviction_weight(state),
            None => state[ROW_COUNT],
        }
    }

    /// Returns whether a few missing rows can change every result only a little, so that the results are still
    /// estimates.
    ///
    /// One missing row can change a minimum, a maximum, a bitwise aggregate or a picked value completely. The exception
    /// is a maximum of counts, because only the smallest counts go missing.
    pub fn tolerates_missing_rows(&self, is_input_counts: bool) -> bool {
        self.accumulators.iter().all(|accumulator| match accumulator.aggregate().kind {
            AggregateKind::Max => is_input_counts,
            AggregateKind::Min | AggregateKind::Bitwise(_) | AggregateKind::ArgMinMax { .. } => false,
            _ => true,
        })
    }

    /// Replaces a group's large heap states with smaller approximations. Returns the worst quality that remains.
    pub fn shrink(&self, state: &[u64], arena: &mut StateArena) -> Quality {
        self.accumulators.iter().map(|accumulator| accumulator.shrink(state, arena)).max().unwrap_or(Quality::Exact)
    }

    /// Adds to each `margin()` column among `results` the maximum number of rows that each group may be missing.
    ///
    /// The margin of a sum becomes NULL if any row may be missing, because the values in those rows are unknown.
    pub fn widen_margins(&self, results: &mut [Column], max_missing_rows: &[u64]) {
        for (accumulator, column) in self.accumulators.iter().zip(results) {
            let AggregateKind::Margin(subject) = accumulator.aggregate().kind else { continue };
            let margins = column.clone();
            let widen = |(row, &missing): (usize, &u64)| {
                let is_known = missing == 0 || subject == MarginOf::Count;
                if is_known { float_to_word(margins.f64_at(row) + missing as f64) } else { None }
            };
            column.fill(Type::Float, max_missing_rows.iter().enumerate().map(widen));
        }
    }

    /// Appends one row for each state to the state columns of a batch of partials.
    pub fn write_partials(
        &self,
        words: &[u64],
        state_offsets: &[usize],
        arena: &StateArena,
        state_columns: &mut [Column],
    ) {
        state_columns[ROW_COUNT].extend(state_offsets.iter().map(|&offset| Some(words[offset + ROW_COUNT] as i64)));
        for accumulator in &self.accumulators {
            accumulator.write_partial(words, state_offsets, arena, state_columns);
        }
    }

    /// Appends one row for each state to `result_columns`, which has one column for each aggregate.
    pub fn finish<'a>(
        &self,
        words: &[u64],
        state_offsets: &[usize],
        arena: &StateArena,
        result_columns: impl IntoIterator<Item = &'a mut Column>,
    ) {
        for (accumulator, column) in self.accumulators.iter().zip(result_columns) {
            accumulator.finish(words, state_offsets, arena, column);
        }
    }
}

/// The state of a single group that is not stored in a table, such as a session or an OVER frame.
///
/// Every method must be given [`Aggregates`] with the layout that the state was created for.
pub struct AggregateState {
    words: Box<[u64]>,
    arena: StateArena,
}

impl AggregateState {
    /// Creates the state of a group that has no rows.
    pub fn new(aggregates: &Aggregates) -> AggregateState {
        AggregateState { words: vec![0; aggregates.state_words()].into(), arena: StateArena::default() }
    }

    pub fn clear(&mut self) {
        self.words.fill(0);
        self.arena = StateArena::default();
    }

    /// Returns the group's weighted row count.
    pub fn row_count(&self) -> u64 {
        self.words[ROW_COUNT]
    }

    /// Returns the memory that the state owns on the heap.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.words) + self.arena.bytes()
    }

    /// Replaces large heap states with smaller approximations. Returns the worst quality that remains.
    pub fn shrink(&mut self, aggregates: &Aggregates) -> Quality {
        aggregates.shrink(&self.words, &mut self.arena)
    }

    /// Adds one input row with a weight of 1. `arguments` holds the argument columns of every aggregate, in order.
    pub fn add(&mut self, aggregates: &Aggregates, arguments: &[&Column], row: usize) {
        // Count the row, as the probe of a table would.
        self.words[ROW_COUNT] += 1;
        let mut probed = ProbedRows { rows: &[row as u32], state_offsets: &[0], words: &mut self.words };
        aggregates.update(&mut probed, arguments, 1, &mut self.arena);
    }

    /// Merges one row of partials.
    pub fn merge(&mut self, aggregates: &Aggregates, state_columns: &[&Column], row: usize) {
        // Count the row, as the probe of a table would.
        self.words[ROW_COUNT] += 1;
        let mut probed = ProbedRows { rows: &[row as u32], state_offsets: &[0], words: &mut self.words };
        aggregates.merge(&mut probed, state_columns, &mut self.arena);
    }

    /// Appends this state to the state columns of a batch of partials. `aggregates` must include all the aggregates of
    /// the stage, so that every column gets a row.
    pub fn write_partial(&self, aggregates: &Aggregates, state_columns: &mut [Column]) {
        aggregates.write_partials(&self.words, &[0], &self.arena, state_columns);
    }

    /// Appends the result of each aggregate to its column.
    pub fn finish<'a>(&self, aggregates: &Aggregates, result_columns: impl IntoIterator<Item = &'a mut Column>) {
        aggregates.finish(&self.words, &[0], &self.arena, result_columns);
    }
}
