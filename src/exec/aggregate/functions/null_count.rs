//! The count of NULL arguments, which is the first saved column of most aggregates.
//!
//! A group already counts its rows, so a function counts only the rows whose argument is NULL. A batch with no NULLs
//! never touches that count. The column is absent if the argument is known never to be NULL.

use crate::exec::aggregate::function::{SavedStates, State, States, StatesMut};
use crate::sql::physical::Aggregate;
use crate::types::{Column, Type};

/// Handles the NULL count of one function.
#[derive(Clone, Copy)]
pub struct NullCount {
    /// Whether the saved columns start with the count.
    is_saved: bool,
    /// Whether the function's state starts with the count. A function whose result does not depend on it leaves it out.
    is_kept: bool,
}

pub fn are_all_zero(words: &[i64]) -> bool {
    words.iter().fold(0, |bits, word| bits | word) == 0
}

impl NullCount {
    pub fn new(aggregate: &Aggregate, is_needed: bool) -> NullCount {
        NullCount { is_saved: !aggregate.is_natural, is_kept: !aggregate.is_natural && is_needed }
    }

    /// Returns the number of state words that the count takes, which is also the index of the function's next word.
    #[inline(always)]
    pub fn state_words(self) -> usize {
        self.is_kept.into()
    }

    /// Returns `types`, whose first item stands for the count, or the other items if the count is not saved.
    pub fn saved_types(self, types: &'static [Type]) -> &'static [Type] {
        &types[usize::from(!self.is_saved)..]
    }

    pub fn update(self, states: &mut StatesMut, argument: &Column, weight: u64) {
        if self.is_kept && argument.has_nulls() {
            states.for_each(0, |row, [count], _| *count = count.wrapping_add(u64::from(argument.nulls[row]) * weight));
        }
    }

    /// Splits saved columns into the counts, if they are saved, and the function's other columns.
    pub fn split<'a>(self, saved: SavedStates<'a>) -> (Option<&'a [i64]>, &'a [&'a Column]) {
        let (counts, others) = saved.columns.split_at(self.is_saved.into());
        (counts.first().map(|counts| &counts.words[..]), others)
    }

    /// Adds the saved counts, multiplied by `sign`, and returns the function's other columns.
    pub fn merge<'a>(self, states: &mut StatesMut, saved: SavedStates<'a>, sign: i64) -> &'a [&'a Column] {
        let (counts, others) = self.split(saved);
        if let Some(counts) = counts.filter(|counts| self.is_kept && !are_all_zero(counts)) {
            states.for_each(0, |row, [count], _| *count = count.wrapping_add_signed(counts[row].wrapping_mul(sign)));
        }
        others
    }

    /// Appends the counts, and returns the function's other columns.
    ///
    /// Without a count in the state, a group is saved as having only NULLs if its first word is 0, and otherwise as
    /// having none. That is all that a result of such a function depends on.
    pub fn save<'a>(self, states: States, columns: &'a mut [Column]) -> &'a mut [Column] {
        let (counts, others) = columns.split_at_mut(self.is_saved.into());
        if let [counts] = counts {
            let count = |state: State| match state.word(0) {
                count if self.is_kept => count,
                0 => state.row_count(),
                _ => 0,
            };
            counts.words.extend(states.iter().map(|state| count(state) as i64));
        }
        others
    }

    /// Returns the number of a group's rows that had a value, provided that the count is kept or is not needed.
    #[inline(always)]
    pub fn value_count(self, state: State) -> u64 {
        state.row_count().wrapping_sub(if self.is_kept { state.word(0) } else { 0 })
    }
}
