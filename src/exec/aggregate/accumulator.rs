//! The accumulator, which computes one aggregate function for all the groups of a table.
//!
//! An accumulator holds no state itself. It knows which words of a group's state belong to its aggregate, and has four
//! main operations on them: `update` adds input rows, `write_partial` writes them as columns, `merge` adds such
//! columns, and `finish` computes the results.
//!
//! Every state starts as zeros, and states can be merged in any order. Word 0 of a group already counts its rows, so an
//! accumulator counts only the rows whose argument is NULL. A batch with no NULLs never touches that count.

use std::ops::Range;

use super::heap_result::{divide_sum, finish_heap_state, margin_of_error};
use super::heap_state::AggregateSpec;
use super::state_arena::{NO_HEAP_STATE, StateArena};
use crate::exec::hash_table::ProbedRows;
use crate::sql::physical::{Aggregate, AggregateKind};
use crate::types::arithmetic::Arithmetic;
use crate::types::{Column, Quality, ScalarRef, Type, float_to_word};

/// The representation of an aggregate's state.
///
/// The words that each variant describes are the *value words*. They follow one word that counts NULL arguments, unless
/// the variant says otherwise or the argument is known never to be NULL.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StateKind {
    /// `count(*)`, which has no words at all, because its result is the group's row count.
    RowCount,
    /// `count(x)`, which has no value words. Its result is the row count minus the count of NULLs.
    NonNullCount,
    /// Two words with a 128-bit sum of integers, so that overflow has to be checked only in the final result.
    SignedSum,
    /// One word with a saturating sum of integers that are never negative.
    UnsignedSum,
    /// One word with the number of rows that were received, ignoring their sampling weights. NULLs are not counted.
    UnweightedCount,
    /// Two words with the variance that sampling adds to a sum of integers, as a saturating 128-bit integer. NULLs are
    /// not counted.
    SamplingVariance,
    /// One word into which the values are combined with `op`.
    ///
    /// Each value is first XORed with `flip`, which is chosen so that the initial state of 0 is the identity of `op`.
    /// The result is XORed with `flip` again.
    Fold { op: FoldOp, flip: u64 },
    /// One word with the id of a heap state in a [`StateArena`].
    Heap,
}

impl StateKind {
    fn for_aggregate(aggregate: &Aggregate) -> StateKind {
        use AggregateKind::{Average, Bitwise, Count, CountRows, Margin, Max, Min, SampleRate, Sum};
        let is_inline = !aggregate.argument_type.may_hold_bytes();
        let is_float = aggregate.argument_type == Type::Float;
        match aggregate.kind {
            CountRows => StateKind::RowCount,
            Count => StateKind::NonNullCount,
            SampleRate => StateKind::UnweightedCount,
            Margin(_) if !is_float => StateKind::SamplingVariance,
            Sum | Average if aggregate.is_natural => StateKind::UnsignedSum,
            Sum | Average if !is_float => StateKind::SignedSum,
            // Flipping all bits but the sign maps `i64::MAX` to 0 and `i64::MIN` to `u64::MAX`, which reverses the
            // order.
            Min if is_inline => StateKind::Fold { op: FoldOp::UnsignedMax, flip: i64::MAX as u64 },
            // Flipping the sign maps `i64::MIN` to 0 and `i64::MAX` to `u64::MAX`, which keeps the order.
            Max if is_inline => StateKind::Fold { op: FoldOp::UnsignedMax, flip: i64::MIN as u64 },
            // By De Morgan's law, an AND is the complement of the OR of the complements.
            Bitwise(Arithmetic::And) => StateKind::Fold { op: FoldOp::Or, flip: u64::MAX },
            Bitwise(Arithmetic::Or) => StateKind::Fold { op: FoldOp::Or, flip: 0 },
            Bitwise(_) => StateKind::Fold { op: FoldOp::Xor, flip: 0 },
            _ => StateKind::Heap,
        }
    }
}

/// An associative and commutative operation on words whose identity is 0.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FoldOp {
    UnsignedMax,
    Or,
    Xor,
}

impl FoldOp {
    /// Combines `word_of(row)` into the word at `offset` of each row's state.
    #[inline(always)]
    fn fold_rows(self, probed: &mut ProbedRows, offset: usize, word_of: impl Fn(usize) -> u64) {
        match self {
            FoldOp::UnsignedMax => probed.for_each_state(offset, |row, [folded]| *folded = word_of(row).max(*folded)),
            FoldOp::Or => probed.for_each_state(offset, |row, [folded]| *folded |= word_of(row)),
            FoldOp::Xor => probed.for_each_state(offset, |row, [folded]| *folded ^= word_of(row)),
        }
    }
}

/// Reads a 128-bit integer that is stored with its low word first.
#[inline(always)]
fn read_i128([low, high]: [u64; 2]) -> i128 {
    (i128::from(high as i64) << 64) | i128::from(low)
}

#[inline(always)]
fn wrapping_add_i128(words: &mut [u64; 2], term: i128) {
    let sum = read_i128(*words).wrapping_add(term);
    *words = [sum as u64, (sum >> 64) as u64];
}

/// Adds `term` and stops at `i128::MAX`. Neither the stored value nor the term may be negative.
#[inline(always)]
fn saturating_add_i128(words: &mut [u64; 2], term: i128) {
    wrapping_add_i128(words, term.min(i128::MAX - read_i128(*words)));
}

/// Computes one aggregate function over states that are stored elsewhere.
///
/// A partial has one state column for each state word, so both offsets below also index a partial's state columns.
pub struct Accumulator {
    spec: AggregateSpec,
    state_kind: StateKind,
    /// The index in a group's state of this accumulator's first word, which is the count of NULLs if there is one.
    offset: usize,
    /// The index in a group's state of this accumulator's first value word.
    value_offset: usize,
}

impl Accumulator {
    /// Creates an accumulator whose words begin at `offset` of each state. `hash_start` seeds the hashes in sketches.
    pub fn new(aggregate: Aggregate, offset: usize, hash_start: u64) -> Accumulator {
        let state_kind = StateKind::for_aggregate(&aggregate);
        let ignores_nulls =
            matches!(state_kind, StateKind::RowCount | StateKind::UnweightedCount | StateKind::SamplingVariance);
        let counts_nulls = !ignores_nulls && !aggregate.is_natural;
        Accumulator {
            spec: AggregateSpec { aggregate, hash_start },
            state_kind,
            offset,
            value_offset: offset + usize::from(counts_nulls),
        }
    }

    pub fn aggregate(&self) -> &Aggregate {
        &self.spec.aggregate
    }

    fn counts_nulls(&self) -> bool {
        self.value_offset > self.offset
    }

    /// Returns the indexes of this accumulator's columns among a partial's state columns.
    pub fn partial_columns(&self) -> Range<usize> {
        self.offset..self.offset + self.partial_types().len()
    }

    /// Returns the types of this accumulator's columns in a partial, one for each word of its state.
    pub fn partial_types(&self) -> &'static [Type] {
        let types_with_null_count: &[Type] = match self.state_kind {
            StateKind::RowCount | StateKind::NonNullCount => &[Type::Integer],
            StateKind::UnsignedSum | StateKind::UnweightedCount | StateKind::Fold { .. } => &[Type::Integer; 2],
            StateKind::SignedSum | StateKind::SamplingVariance => &[Type::Integer; 3],
            StateKind::Heap => &[Type::Integer, Type::String],
        };
        if self.counts_nulls() { types_with_null_count } else { &types_with_null_count[1..] }
    }

    /// Adds input rows, each of which represents `weight` rows. `arguments` are this aggregate's argument columns.
    ///
    /// The word of a NULL is 0, so the sums do not have to test for NULL.
    pub fn update(&self, probed: &mut ProbedRows, arguments: &[&Column], weight: u64, arena: &mut StateArena) {
        let value_offset = self.value_offset;
        if self.state_kind == StateKind::UnweightedCount {
            probed.for_each_state(value_offset, |_, [count]| *count += 1);
            return;
        }
        let Some(argument) = arguments.first() else { return };
        let values = &argument.words[..];
        let spec = &self.spec;
        if argument.has_nulls() && self.counts_nulls() {
            probed.for_each_state(self.offset, |row, [null_count]| {
                *null_count += u64::from(argument.nulls[row]) * weight
            });
        }
        match self.state_kind {
            StateKind::RowCount | StateKind::NonNullCount | StateKind::UnweightedCount => {}
            // Rows that were not sampled add nothing to a margin of error.
            StateKind::SamplingVariance | StateKind::Heap
                if weight == 1 && matches!(spec.aggregate.kind, AggregateKind::Margin(_)) => {}
            // A value x that was kept with probability 1/w adds w(w-1)x² to an unbiased estimate of the sum's variance.
            StateKind::SamplingVariance => probed.for_each_state(value_offset, |row, variance| {
                let weight_factor = i128::from(weight) * i128::from(weight - 1);
                saturating_add_i128(variance, i128::from(values[row]).pow(2).saturating_mul(weight_factor));
            }),
            StateKind::SignedSum => probed.for_each_state(value_offset, |row, sum| {
                wrapping_add_i128(sum, i128::from(values[row]) * i128::from(weight as i64));
            }),
            StateKind::UnsignedSum => probed.for_each_state(value_offset, |row, [sum]| {
                *sum = sum.saturating_add((values[row] as u64).saturating_mul(weight));
            }),
            StateKind::Fold { op, flip } => {
                let word_of = |row: usize| if argument.is_null(row) { 0 } else { values[row] as u64 ^ flip };
                op.fold_rows(probed, value_offset, word_of);
            }
            StateKind::Heap => probed.for_each_state(value_offset, |row, [id]| {
                if !argument.is_null(row) {
                    arena.upsert(id, spec, |state| spec.update(state, arguments, row, weight));
                }
            }),
        }
    }

    /// Merges partials. `state_columns` are all the state columns of the partials, including other accumulators'.
    pub fn merge(&self, probed: &mut ProbedRows, state_columns: &[&Column], arena: &mut StateArena) {
        let value_offset = self.value_offset;
        let spec = &self.spec;
        let word_at = |column: usize, row: usize| state_columns[column].words[row] as u64;
        let i128_at = |row: usize| read_i128([word_at(value_offset, row), word_at(value_offset + 1, row)]);
        if self.counts_nulls() {
            probed.for_each_state(self.offset, |row, [null_count]| *null_count += word_at(self.offset, row));
        }
        match self.state_kind {
            StateKind::RowCount | StateKind::NonNullCount => {}
            StateKind::SignedSum => {
                probed.for_each_state(value_offset, |row, sum| wrapping_add_i128(sum, i128_at(row)))
            }
            StateKind::SamplingVariance => {
                probed.for_each_state(value_offset, |row, variance| saturating_add_i128(variance, i128_at(row)));
            }
            StateKind::UnsignedSum | StateKind::UnweightedCount => {
                probed.for_each_state(value_offset, |row, [sum]| *sum = sum.saturating_add(word_at(value_offset, row)));
            }
            // The word in a partial is already flipped.
            StateKind::Fold { op, .. } => op.fold_rows(probed, value_offset, |row| word_at(value_offset, row)),
            StateKind::Heap => probed.for_each_state(value_offset, |row, [id]| {
                if let ScalarRef::Bytes(serialised) = state_columns[value_offset].scalar(row) {
                    arena.upsert(id, spec, |state| spec.merge(state, serialised));
                }
            }),
        }
    }

    /// Returns the value of a minimum, a maximum or a bitwise aggregate in one row of partials.
    pub fn folded_value(&self, state_columns: &[&Column], row: usize) -> i64 {
        let word = state_columns[self.value_offset].words[row];
        match self.state_kind {
            StateKind::Fold { flip, .. } => word ^ flip as i64,
            _ => word,
        }
    }

    /// Returns the current value of a sum or a maximum, clamped to `u64`, to rank its group for eviction.
    pub fn eviction_weight(&self, state: &[u64]) -> u64 {
        let word = state[self.value_offset];
        match self.state_kind {
            StateKind::SignedSum => read_i128([word, state[self.value_offset + 1]]).clamp(0, u64::MAX.into()) as u64,
            StateKind::Fold { flip, .. } => ((word ^ flip) as i64).max(0) as u64,
            _ => word,
        }
    }

    /// Replaces a group's heap state with a smaller approximation if it is large. Returns the quality that remains.
    pub fn shrink(&self, state: &[u64], arena: &mut StateArena) -> Quality {
        let mut quality = Quality::Exact;
        if self.state_kind == StateKind::Heap {
            let mut id = state[self.value_offset];
            if id != NO_HEAP_STATE {
                arena.upsert(&mut id, &self.spec, |heap_state| quality = self.spec.shrink(heap_state));
            }
        }
        quality
    }

    /// Appends this accumulator's words of each state to its columns among `state_columns`.
    ///
    /// A heap state is written as a byte string, or as NULL if the group has none.
    pub fn write_partial(
        &self,
        words: &[u64],
        state_offsets: &[usize],
        arena: &StateArena,
        state_columns: &mut [Column],
    ) {
        let mut serialised = Vec::new();
        for (offset, &ty) in (self.offset..).zip(self.partial_types()) {
            let column = &mut state_columns[offset];
            let state_words = state_offsets.iter().map(|state_offset| words[state_offset + offset]);
            if ty == Type::Integer {
                column.extend(state_words.map(|word| Some(word as i64)));
                continue;
            }
            for id in state_words {
                match arena.get(id) {
                    Some(heap_state) => {
                        serialised.clear();
                        self.spec.serialise(heap_state, &mut serialised);
                        column.push(ScalarRef::Bytes(&serialised));
                    }
                    None => column.push(ScalarRef::Null),
                }
            }
        }
    }

    /// Appends the final result of each state to `out`. A result that overflows its type is NULL.
    pub fn finish(&self, words: &[u64], state_offsets: &[usize], arena: &StateArena, out: &mut Column) {
        let Aggregate { kind, result_type, .. } = self.spec.aggregate;
        let value_offset = self.value_offset;
        let states = state_offsets.iter().copied();
        let row_count = |state: usize| words[state];
        let value_word = |state: usize| words[state + value_offset];
        let value_i128 = |state: usize| read_i128([value_word(state), words[state + value_offset + 1]]);
        let non_null_count = |state: usize| {
            let null_count = if self.counts_nulls() { words[state + self.offset] } else { 0 };
            row_count(state) - null_count
        };
        match self.state_kind {
            StateKind::RowCount | StateKind::NonNullCount => {
                out.extend(states.map(|state| non_null_count(state).try_into().ok()));
            }
            StateKind::SignedSum | StateKind::UnsignedSum => out.extend(states.map(|state| {
                let is_signed = self.state_kind == StateKind::SignedSum;
                let sum = if is_signed { value_i128(state) } else { value_word(state).into() };
                let count = non_null_count(state);
                let divisor = if kind == AggregateKind::Average { count } else { 1 };
                divide_sum(sum, divisor, result_type).filter(|_| count > 0)
            })),
            // The result is the fraction of the group's estimated rows that were really received.
            StateKind::UnweightedCount => {
                out.extend(states.map(|state| float_to_word(value_word(state) as f64 / row_count(state) as f64)));
            }
            StateKind::SamplingVariance => out.extend(states.map(|state| margin_of_error(value_i128(state) as f64))),
            StateKind::Fold { flip, .. } => {
                out.extend(states.map(|state| (non_null_count(state) > 0).then(|| (value_word(state) ^ flip) as i64)));
            }
            StateKind::Heap => {
                for state in states {
                    finish_heap_state(&self.spec, arena.get(value_word(state)), non_null_count(state), out);
                }
            }
        }
    }
}
