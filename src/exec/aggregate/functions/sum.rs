//! `sum` and `avg` of integers, durations and timestamps.
//!
//! A sum is exact to 128 bits, so that overflow has to be checked only in the final result. Nearly every sum is far
//! smaller, so the state is one word:
//!
//! | Word | Meaning |
//! |---|---|
//! | 0 | No value has been added |
//! | Odd | Twice the sum, plus one |
//! | Any other | A reference to a [`WideSum`] |
//!
//! The saved columns are the count of NULLs and the two halves of the sum. An argument that is never NULL or negative
//! has a single saved column, with a saturating unsigned sum.

use super::null_count::{NullCount, are_all_zero};
use crate::exec::aggregate::function::{AggregateFunction, FunctionOptions, SavedStates, State, States, StatesMut};
use crate::exec::aggregate::state_arena::{HeapState, StateArena, is_reference};
use crate::sql::physical::{Aggregate, AggregateKind};
use crate::types::{Column, Type, float_to_word};

/// A sum that has needed more than 63 bits.
struct WideSum(i128);

impl HeapState for WideSum {
    fn owned_bytes(&self) -> usize {
        0
    }
}

pub struct IntegerSum {
    aggregate: Aggregate,
    nulls: NullCount,
    /// Whether the sum always equals the group's row count, so that it needs no state.
    is_row_count: bool,
}

/// Adds `term` to a sum, and records that the sum has a value if `has_value` is set. Otherwise `term` must be 0.
#[inline(always)]
fn add(word: &mut u64, term: i64, has_value: bool, arena: &mut StateArena) {
    let (doubled, is_term_too_large) = term.overflowing_add(term);
    let (sum, is_sum_too_large) = (*word as i64).overflowing_add(doubled);
    if is_term_too_large | is_sum_too_large | is_wide(*word) {
        add_wide(word, term.into(), arena);
    } else {
        *word = sum as u64 | u64::from(has_value);
    }
}

/// This is a faster form of [`is_reference`], for a word that is otherwise 0 or odd.
#[inline(always)]
fn is_wide(word: u64) -> bool {
    word.rotate_right(1) as i64 > 0
}

#[cold]
fn add_wide(word: &mut u64, term: i128, arena: &mut StateArena) {
    if !is_reference(*word) {
        *word = arena.insert(WideSum((*word as i64 >> 1).into()));
    }
    arena.update(*word, |WideSum(sum)| *sum = sum.wrapping_add(term));
}

#[inline(always)]
fn add_any(word: &mut u64, term: i128, has_value: bool, arena: &mut StateArena) {
    match i64::try_from(term) {
        Ok(term) => add(word, term, has_value, arena),
        Err(_) => add_wide(word, term, arena),
    }
}

#[inline(always)]
fn read(word: u64, arena: &StateArena) -> i128 {
    if is_wide(word) { arena.get(word).map_or(0, |WideSum(sum)| *sum) } else { (word as i64 >> 1).into() }
}

/// Divides a sum of integers by `divisor`, and returns the word of a value of `result_type`.
///
/// A result that is not a float is truncated towards zero. Returns `None` on overflow and on division by zero.
#[inline]
pub fn divide_sum(sum: i128, divisor: u64, result_type: Type) -> Option<i64> {
    match (result_type, divisor) {
        (Type::Float, _) => float_to_word(sum as f64 / divisor as f64),
        (_, 1) => sum.try_into().ok(),
        _ => sum.checked_div(divisor.into())?.try_into().ok(),
    }
}

impl IntegerSum {
    pub fn new(aggregate: &Aggregate, options: FunctionOptions) -> IntegerSum {
        let is_row_count = options.is_argument_one;
        let needs_null_count = (aggregate.kind == AggregateKind::Average || options.is_retracted) && !is_row_count;
        IntegerSum { aggregate: *aggregate, nulls: NullCount::new(aggregate, needs_null_count), is_row_count }
    }

    #[inline(always)]
    fn sum_of(&self, state: State, arena: &StateArena) -> i128 {
        if self.is_row_count { state.row_count().into() } else { read(state.word(self.nulls.state_words()), arena) }
    }

    /// Appends the sums to `words`, in the usual case that every sum fits in its word and no argument was NULL. Otherwise
    /// returns false, and leaves `words` unchanged.
    fn try_append_plain_sums(&self, states: States, words: &mut Vec<i64>) -> bool {
        let start = words.len();
        if self.is_row_count {
            words.extend(states.iter().map(|state| state.row_count() as i64));
            return words[start..].iter().all(|&count| count > 0) || {
                words.truncate(start);
                false
            };
        }
        let sum_word = self.nulls.state_words();
        let mut common_bits =
            u64::from(sum_word == 0 || states.iter().all(|state| state.word(0) == 0 && state.row_count() > 0));
        words.extend(states.iter().map(|state| {
            common_bits &= state.word(sum_word);
            state.word(sum_word) as i64 >> 1
        }));
        words.truncate(if common_bits == 0 { start } else { usize::MAX });
        common_bits != 0
    }

    /// Adds the saved sums, multiplied by `SIGN`.
    fn add_saved<const SIGN: i64>(&self, mut states: StatesMut, saved: SavedStates) {
        if self.is_row_count {
            return;
        }
        let sum_word = self.nulls.state_words();
        match (self.nulls.split(saved).0, self.nulls.merge(&mut states, saved, SIGN)) {
            // Usually no argument was NULL, and every sum is small and not negative.
            (Some(null_counts), [low, high])
                if are_all_zero(null_counts)
                    && are_all_zero(&high.words)
                    && low.words.iter().fold(0, |bits, word| bits | word) >= 0 =>
            {
                let (sums, row_counts) = (&low.words[..], &saved.row_counts[..low.len()]);
                states.for_each(sum_word, |row, [word], arena| {
                    add(word, sums[row] * SIGN, row_counts[row] | sums[row] != 0, arena)
                });
            }
            (Some(null_counts), [low, high]) => states.for_each(sum_word, |row, [word], arena| {
                let sum = i128::from(high.words[row]) << 64 | i128::from(low.words[row] as u64);
                let has_value = (null_counts[row] != saved.row_counts[row]) | (sum != 0);
                add_any(word, sum.wrapping_mul(SIGN.into()), has_value, arena);
            }),
            (_, columns) => states.for_each(sum_word, |row, [word], arena| {
                add_any(word, i128::from(columns[0].words[row] as u64) * i128::from(SIGN), true, arena);
            }),
        }
    }
}

impl AggregateFunction for IntegerSum {
    fn state_words(&self) -> usize {
        self.nulls.state_words() + usize::from(!self.is_row_count)
    }

    fn saved_types(&self) -> &'static [Type] {
        if self.aggregate.is_natural { &[Type::Integer] } else { &[Type::Integer; 3] }
    }

    fn update(&self, mut states: StatesMut, arguments: &[&Column], weight: u64) {
        if self.is_row_count {
            return;
        }
        let argument = arguments[0];
        self.nulls.update(&mut states, argument, weight);
        let (values, sum_word) = (&argument.words[..], self.nulls.state_words());
        if weight == 1 && !argument.has_nulls() {
            states.for_each(sum_word, |row, [word], arena| add(word, values[row], true, arena));
        } else {
            // The word of a NULL is 0.
            states.for_each(sum_word, |row, [word], arena| {
                add_any(word, i128::from(values[row]) * i128::from(weight as i64), !argument.is_null(row), arena);
            });
        }
    }

    fn merge(&self, states: StatesMut, saved: SavedStates) {
        self.add_saved::<1>(states, saved);
    }

    fn save(&self, states: States, columns: &mut [Column]) {
        if let [null_counts, low, high] = columns
            && self.try_append_plain_sums(states, &mut low.words)
        {
            null_counts.words.resize(low.len(), 0);
            return high.words.extend(low.words[high.len()..].iter().map(|sum| sum >> 63));
        }
        let sums = states.iter().map(|state| self.sum_of(state, states.arena));
        let sum_columns = match columns {
            [null_counts, sum_columns @ ..] if self.is_row_count && !sum_columns.is_empty() => {
                null_counts.words.resize(null_counts.len() + sums.len(), 0);
                sum_columns
            }
            columns => self.nulls.save(states, columns),
        };
        match sum_columns {
            [low, high] => {
                low.words.extend(sums.clone().map(|sum| sum as i64));
                high.words.extend(sums.map(|sum| (sum >> 64) as i64));
            }
            columns => columns[0].words.extend(sums.map(|sum| sum.clamp(0, u64::MAX.into()) as i64)),
        }
    }

    fn finish(&self, states: States, out: &mut Column) {
        let Aggregate { kind, result_type, .. } = self.aggregate;
        if kind == AggregateKind::Sum
            && result_type != Type::Float
            && !out.has_nulls()
            && self.try_append_plain_sums(states, &mut out.words)
        {
            return;
        }
        let sum_word = self.nulls.state_words();
        out.extend(states.iter().map(|state| {
            let count = self.nulls.value_count(state);
            let has_value = count > 0 && (self.is_row_count || state.word(sum_word) != 0);
            let divisor = if kind == AggregateKind::Average { count } else { 1 };
            divide_sum(self.sum_of(state, states.arena), divisor, result_type).filter(|_| has_value)
        }));
    }

    fn can_retract(&self) -> bool {
        true
    }

    fn retract(&self, states: StatesMut, saved: SavedStates) {
        self.add_saved::<-1>(states, saved);
    }

    fn uses_arena(&self) -> bool {
        !self.is_row_count
    }

    fn eviction_weight(&self, words: &[u64], arena: &StateArena) -> u64 {
        read(words[self.nulls.state_words()], arena).clamp(0, u64::MAX.into()) as u64
    }
}
