//! All the aggregate functions of one stage, applied to the groups of a table or to a single standalone group.
//!
//! Several methods take the states of many groups as `words` and `state_offsets`. Each offset is the index in `words`
//! at which one group's state begins.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::function::{AggregateFunction, FunctionOptions, SavedStates, States, StatesMut};
use super::functions::{self, Fold};
use super::state_arena::StateArena;
use crate::exec::hash_table::ProbedRows;
use crate::exec::operator::OperatorInput;
use crate::sql::physical::{Aggregate, AggregateKind, Expr, MarginOf};
use crate::types::{Batch, Column, Quality, ScalarRef, Type, float_to_word, hash};

/// The index of the row count, both in a group's state and among a partial's state columns.
const ROW_COUNT: usize = 0;

/// What the rows of a batch are.
#[derive(Clone, Copy)]
pub enum RowKind {
    /// Input rows, each of which represents this number of rows. The value columns are the aggregates' arguments.
    Input { weight: u64 },
    /// Partials. The value columns are the row count and the saved states.
    Partials,
}

impl RowKind {
    pub fn of(input: &OperatorInput) -> RowKind {
        if input.is_partial { RowKind::Partials } else { RowKind::Input { weight: input.weight } }
    }

    /// Returns the number that the probe of a table must add to the row count for each row.
    pub fn probe_weight(self) -> u64 {
        match self {
            RowKind::Input { weight } => weight,
            RowKind::Partials => 0,
        }
    }
}

/// One aggregate of a stage, and its place in the states, the input and the partials.
struct Accumulator {
    aggregate: Aggregate,
    function: Box<dyn AggregateFunction>,
    /// The function's words in a group's state.
    words: Range<usize>,
    /// The function's columns among the argument columns of all the aggregates.
    argument_columns: Range<usize>,
    /// The function's columns among a partial's state columns.
    partial_columns: Range<usize>,
}

impl Accumulator {
    fn states_mut<'a, 'p>(&self, probed: &'a mut ProbedRows<'p>, arena: &'a mut StateArena) -> StatesMut<'a, 'p> {
        StatesMut { probed, offset: self.words.start, arena }
    }

    fn states<'a>(&self, words: &'a [u64], state_offsets: &'a [usize], arena: &'a StateArena) -> States<'a> {
        States { words, state_offsets, offset: self.words.start, arena }
    }

    fn saved<'a>(&self, state_columns: &'a [&'a Column]) -> SavedStates<'a> {
        SavedStates {
            row_counts: &state_columns[ROW_COUNT].words,
            columns: &state_columns[self.partial_columns.clone()],
        }
    }
}

/// The aggregates of one stage, and the layout of the state that they share.
pub struct Aggregates {
    accumulators: Vec<Accumulator>,
    state_words: usize,
    /// The indexes of the state words that can refer to heap states.
    arena_words: Vec<usize>,
    /// The types of a partial's state columns. The first column is the row count.
    pub partial_types: Vec<Type>,
}

impl Aggregates {
    /// Lays out the states of `aggregates` in order, after the row count. `seed` seeds the hashes in sketches.
    pub fn new(aggregates: &[Aggregate], seed: u64) -> Aggregates {
        Aggregates::for_arguments(aggregates, &[], seed)
    }

    /// Like [`Self::new`], for states whose input rows are all computed by the expressions `arguments`. An argument
    /// that is a constant can make a state smaller.
    pub fn for_arguments(aggregates: &[Aggregate], arguments: &[Expr], seed: u64) -> Aggregates {
        Aggregates::with_options(aggregates, seed, |argument_column| {
            let is_argument_one = arguments.get(argument_column).and_then(Expr::as_integer_constant) == Some(1);
            FunctionOptions { is_argument_one, ..FunctionOptions::default() }
        })
    }

    /// Like [`Self::new`], with states that support [`Self::retract`]. Returns `None` if an aggregate cannot retract.
    pub fn retractable(aggregates: &[Aggregate], seed: u64) -> Option<Aggregates> {
        let options = FunctionOptions { is_retracted: true, ..FunctionOptions::default() };
        let aggregates = Aggregates::with_options(aggregates, seed, |_| options);
        aggregates.accumulators.iter().all(|accumulator| accumulator.function.can_retract()).then_some(aggregates)
    }

    /// `options_for` takes the index of an aggregate's first argument column.
    fn with_options(aggregates: &[Aggregate], seed: u64, options_for: impl Fn(usize) -> FunctionOptions) -> Aggregates {
        let mut all = Aggregates {
            accumulators: Vec::new(),
            state_words: 1,
            arena_words: Vec::new(),
            partial_types: vec![Type::Integer],
        };
        let mut first_argument = 0;
        for &aggregate in aggregates {
            let options = FunctionOptions { hash_start: hash::initial_state(seed), ..options_for(first_argument) };
            let function = functions::build(&aggregate, options);
            let words = all.state_words..all.state_words + function.state_words();
            let argument_columns = first_argument..first_argument + aggregate.kind.argument_count();
            let partial_columns = all.partial_types.len()..all.partial_types.len() + function.saved_types().len();

            all.state_words = words.end;
            all.arena_words.extend(function.uses_arena().then(|| words.end - 1));
            all.partial_types.extend(function.saved_types());
            first_argument = argument_columns.end;
            all.accumulators.push(Accumulator { aggregate, function, words, argument_columns, partial_columns });
        }
        all
    }

    /// Keeps only the aggregates that satisfy `predicate`. The layout does not change, and the methods leave the words
    /// of the other aggregates alone.
    pub fn filtered(mut self, predicate: impl Fn(&Aggregate) -> bool) -> Aggregates {
        self.accumulators.retain(|accumulator| predicate(&accumulator.aggregate));
        let accumulators = &self.accumulators;
        self.arena_words.retain(|word| accumulators.iter().any(|accumulator| accumulator.words.contains(word)));
        self
    }

    /// Returns the number of words in a group's state, including the row count.
    pub fn state_words(&self) -> usize {
        self.state_words
    }

    /// Returns the indexes of one aggregate's columns among a partial's state columns.
    pub fn partial_columns(&self, aggregate_index: usize) -> Range<usize> {
        self.accumulators[aggregate_index].partial_columns.clone()
    }

    pub fn result_types(&self) -> impl Iterator<Item = Type> {
        self.accumulators.iter().map(|accumulator| accumulator.aggregate.result_type)
    }

    /// Adds rows to their groups. The probe must already have added [`RowKind::probe_weight`] to the row counts.
    pub fn add(&self, probed: &mut ProbedRows, value_columns: &[&Column], kind: RowKind, arena: &mut StateArena) {
        let RowKind::Input { weight } = kind else {
            let row_counts = &value_columns[ROW_COUNT].words[..];
            probed.for_each_state(ROW_COUNT, |row, [count]| *count = count.wrapping_add_signed(row_counts[row]));
            for accumulator in &self.accumulators {
                accumulator.function.merge(accumulator.states_mut(probed, arena), accumulator.saved(value_columns));
            }
            return;
        };
        for accumulator in &self.accumulators {
            let arguments = &value_columns[accumulator.argument_columns.clone()];
            accumulator.function.update(accumulator.states_mut(probed, arena), arguments, weight);
        }
    }

    /// Adds one row to one group, including its row count. `state` begins with the group's state.
    pub fn add_one(
        &self,
        state: &mut [u64],
        value_columns: &[&Column],
        row: usize,
        kind: RowKind,
        arena: &mut StateArena,
    ) {
        state[ROW_COUNT] = state[ROW_COUNT].wrapping_add(kind.probe_weight());
        let mut probed = ProbedRows { form: 0, rows: &[row as u32], state_offsets: &[0], words: state };
        self.add(&mut probed, value_columns, kind, arena);
    }

    /// Subtracts partials that were added earlier. The aggregates must be [retractable](Self::retractable).
    pub fn retract(&self, probed: &mut ProbedRows, state_columns: &[&Column], arena: &mut StateArena) {
        let row_counts = &state_columns[ROW_COUNT].words[..];
        probed.for_each_state(ROW_COUNT, |row, [count]| *count = count.wrapping_sub(row_counts[row] as u64));
        for accumulator in &self.accumulators {
            accumulator.function.retract(accumulator.states_mut(probed, arena), accumulator.saved(state_columns));
        }
    }

    /// Returns the states of the aggregates to those of a group with no rows. The row count does not change.
    pub fn reset(&self, state: &mut [u64], arena: &mut StateArena) {
        for &word in &self.arena_words {
            arena.release(state[word]);
        }
        for accumulator in &self.accumulators {
            state[accumulator.words.clone()].fill(0);
        }
    }

    /// Moves a group's heap states from one arena to another.
    #[inline]
    pub fn move_heap_states(&self, state: &mut [u64], source: &mut StateArena, target: &mut StateArena) {
        for &word in &self.arena_words {
            source.move_to(&mut state[word], target);
        }
    }

    /// Returns a function that reads the values of the last two aggregates in a row of partials. Those aggregates must
    /// be a minimum and a maximum of inline values, as the first and the last time of a session are.
    pub fn trailing_min_max<'a>(&self, state_columns: &[&'a Column]) -> impl Fn(usize) -> [i64; 2] + use<'a> {
        let extremes = self.accumulators.last_chunk().map(|accumulators: &[Accumulator; 2]| {
            accumulators
                .each_ref()
                .map(|last| (Fold::new(&last.aggregate), state_columns[last.partial_columns.end - 1]))
        });
        move |row| {
            extremes
                .as_ref()
                .map_or([0; 2], |both| both.each_ref().map(|(fold, saved)| fold.value_of(saved.words[row])))
        }
    }

    /// Returns a group's rank for eviction: the value of the aggregate with the given index, or else the row count.
    #[inline]
    pub fn eviction_weight(&self, aggregate_index: Option<usize>, state: &[u64], arena: &StateArena) -> u64 {
        match aggregate_index.map(|index| &self.accumulators[index]) {
            Some(accumulator) => accumulator.function.eviction_weight(&state[accumulator.words.start..], arena),
            None => state[ROW_COUNT],
        }
    }

    /// Returns whether a few missing rows can change every result only a little, so that the results are still
    /// estimates.
    ///
    /// One missing row can change a minimum, a maximum, a bitwise aggregate or a picked value completely. The exception
    /// is a maximum of counts, because only the smallest counts go missing.
    pub fn tolerates_missing_rows(&self, is_input_counts: bool) -> bool {
        self.accumulators.iter().all(|accumulator| match accumulator.aggregate.kind {
            AggregateKind::Max => is_input_counts,
            AggregateKind::Registered(definition) => definition.uses_weights,
            AggregateKind::Min | AggregateKind::Bitwise(_) | AggregateKind::ArgMinMax { .. } => false,
            _ => true,
        })
    }

    /// Replaces a group's large heap states with smaller approximations. Returns the worst quality that remains.
    pub fn shrink(&self, state: &[u64], arena: &mut StateArena, kept_values: usize) -> Quality {
        let shrink = |accumulator: &Accumulator| {
            accumulator.function.shrink(&state[accumulator.words.start..], arena, kept_values)
        };
        self.accumulators.iter().map(shrink).max().unwrap_or(Quality::Exact)
    }

    /// Adds to each `margin()` column among `results` the maximum number of rows that each group may be missing.
    ///
    /// The margin of a sum becomes NULL if any row may be missing, because the values in those rows are unknown.
    pub fn widen_margins(&self, results: &mut [Column], max_missing_rows: impl Iterator<Item = u64> + Clone) {
        for (accumulator, column) in self.accumulators.iter().zip(results) {
            let AggregateKind::Margin(subject) = accumulator.aggregate.kind else { continue };
            let margins = column.clone();
            let widen = |(row, missing): (usize, u64)| {
                let is_known = missing == 0 || subject == MarginOf::Count;
                if is_known { float_to_word(margins.f64_at(row) + missing as f64) } else { None }
            };
            column.fill(Type::Float, max_missing_rows.clone().enumerate().map(widen));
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
        state_columns[ROW_COUNT].words.extend(state_offsets.iter().map(|&offset| words[offset + ROW_COUNT] as i64));
        for accumulator in &self.accumulators {
            let columns = &mut state_columns[accumulator.partial_columns.clone()];
            accumulator.function.save(accumulator.states(words, state_offsets, arena), columns);
        }
    }

    /// Replaces `partials` with the state columns of `len` groups. The group of each of `rows` has had that one row of
    /// `arguments`, and the other groups are empty.
    pub fn write_partial_of_each_row(&self, arguments: &[&Column], rows: &[u32], len: usize, partials: &mut Batch) {
        let (mut words, mut arena) = (vec![0; len * self.state_words], StateArena::default());
        let state_offsets: Vec<usize> = rows.iter().map(|&row| row as usize * self.state_words).collect();
        let mut probed = ProbedRows { form: 0, rows, state_offsets: &state_offsets, words: &mut words };
        self.add(&mut probed, arguments, RowKind::Input { weight: 1 }, &mut arena);

        partials.reset(self.partial_types.iter().copied());
        partials.len = len;
        let all_offsets: Vec<usize> = (0..len).map(|row| row * self.state_words).collect();
        self.write_partials(&words, &all_offsets, &arena, &mut partials.columns);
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
            accumulator.function.finish(accumulator.states(words, state_offsets, arena), column);
        }
    }
}

/// The state of a single group that is not stored in a table, such as an OVER frame.
///
/// Every method must be given [`Aggregates`] with the layout that the state was created for.
pub struct AggregateState {
    /// The state of one aggregate has at most four words, and then needs no allocation.
    words: SmallVec<[u64; 4]>,
    arena: StateArena,
}

impl AggregateState {
    /// Creates the state of a group that has no rows.
    pub fn new(aggregates: &Aggregates) -> AggregateState {
        AggregateState { words: smallvec![0; aggregates.state_words()], arena: StateArena::default() }
    }

    pub fn clear(&mut self) {
        self.words.fill(0);
        self.arena = StateArena::default();
    }

    pub fn row_count(&self) -> u64 {
        self.words[ROW_COUNT]
    }

    /// Returns the memory that the state owns on the heap.
    pub fn bytes(&self) -> usize {
        self.arena.bytes()
    }

    /// Adds one input row with a weight of 1. `arguments` holds the argument columns of every aggregate, in order.
    pub fn add(&mut self, aggregates: &Aggregates, arguments: &[&Column], row: usize) {
        aggregates.add_one(&mut self.words, arguments, row, RowKind::Input { weight: 1 }, &mut self.arena);
    }

    /// Merges one row of partials.
    pub fn merge(&mut self, aggregates: &Aggregates, state_columns: &[&Column], row: usize) {
        aggregates.add_one(&mut self.words, state_columns, row, RowKind::Partials, &mut self.arena);
    }

    /// Appends this state to the state columns of a batch of partials.
    pub fn write_partial(&self, aggregates: &Aggregates, state_columns: &mut [Column]) {
        aggregates.write_partials(&self.words, &[0], &self.arena, state_columns);
    }

    /// Appends this state to `out`, as the encoded scalars of a partial.
    pub fn encode(&self, aggregates: &Aggregates, out: &mut Vec<u8>) {
        let mut partial = Vec::from_iter(aggregates.partial_types.iter().copied().map(Column::new));
        self.write_partial(aggregates, &mut partial);
        partial.iter().for_each(|column| column.scalar(0).encode(out));
    }

    /// Reads a state that [`Self::encode`] wrote, and consumes only the scalars of that state.
    pub fn decode<'a>(aggregates: &Aggregates, scalars: &mut impl Iterator<Item = ScalarRef<'a>>) -> AggregateState {
        let mut partial = Vec::from_iter(aggregates.partial_types.iter().copied().map(Column::new));
        partial.iter_mut().for_each(|column| column.push(scalars.next().unwrap_or(ScalarRef::Null)));
        let mut state = AggregateState::new(aggregates);
        state.merge(aggregates, &Vec::from_iter(&partial), 0);
        state
    }

    /// Appends the result of each aggregate to its column.
    pub fn finish<'a>(&self, aggregates: &Aggregates, result_columns: impl IntoIterator<Item = &'a mut Column>) {
        aggregates.finish(&self.words, &[0], &self.arena, result_columns);
    }
}
