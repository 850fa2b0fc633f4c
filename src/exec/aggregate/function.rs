//! [`AggregateFunction`], the interface that every aggregate implements, and the arguments of its methods.
//!
//! A function holds no state itself. It owns a fixed number of words in the state of each group, and its methods work
//! on many groups at a time, so that the cost of dynamic dispatch is paid once for a batch.

use super::state_arena::StateArena;
use crate::exec::hash_table::ProbedRows;
use crate::types::{Column, Quality, Type};

/// An aggregate function, such as `sum`.
///
/// The state of a group with no rows is all zeros. The result must not depend on the order of `update` and `merge`
/// calls, because that order changes with the number of workers.
pub trait AggregateFunction: Send + Sync {
    /// Returns the number of words that the function needs in a group's state. The group's row count is separate.
    fn state_words(&self) -> usize;

    /// Returns the types of the columns that [`Self::save`] writes. These columns are a stored format.
    fn saved_types(&self) -> &'static [Type];

    /// Adds input rows, each of which represents `weight` rows. `arguments` has a column for each argument.
    fn update(&self, states: StatesMut, arguments: &[&Column], weight: u64);

    /// Adds states that [`Self::save`] wrote.
    fn merge(&self, states: StatesMut, saved: SavedStates);

    /// Appends each state to `columns`, which have the types of [`Self::saved_types`].
    fn save(&self, states: States, columns: &mut [Column]);

    /// Appends the result of each state to `out`. A result that overflows its type is NULL.
    fn finish(&self, states: States, out: &mut Column);

    /// Returns whether [`Self::retract`] is implemented.
    fn can_retract(&self) -> bool {
        false
    }

    /// Undoes an earlier [`Self::merge`] of the same saved states.
    fn retract(&self, _states: StatesMut, _saved: SavedStates) {}

    /// Returns whether the function's last state word can refer to a state in the [`StateArena`].
    fn uses_arena(&self) -> bool {
        false
    }

    /// Replaces a large state with a smaller approximation, and returns the quality that its result can still have.
    /// A state is large if it has more than twice `kept_values` values. `words` begins with the function's own words.
    fn shrink(&self, _words: &[u64], _arena: &mut StateArena, _kept_values: usize) -> Quality {
        Quality::Exact
    }

    /// Returns the current value of a sum or a maximum, clamped to `u64`, to rank its group for eviction. `words`
    /// begins with the function's own words.
    fn eviction_weight(&self, _words: &[u64], _arena: &StateArena) -> u64 {
        0
    }
}

/// What the user of a function knows, beyond the aggregate's definition. None of it changes the saved columns' layout.
#[derive(Clone, Copy, Default)]
pub struct FunctionOptions {
    /// The initial value of the hashes in sketches. Two sketches can be merged only if they use the same value.
    pub hash_start: u64,
    /// Whether saved states will be retracted, which needs a larger state for some functions.
    pub is_retracted: bool,
    /// Whether the argument is 1 in every row, as `packets` is for captured packets.
    pub is_argument_one: bool,
}

/// The states that some input rows are to be added to. Several rows may have the same state.
pub struct StatesMut<'a, 'p> {
    pub(super) probed: &'a mut ProbedRows<'p>,
    /// The index in a group's state of the function's first word.
    pub(super) offset: usize,
    pub(super) arena: &'a mut StateArena,
}

impl StatesMut<'_, '_> {
    /// Calls `visit(row, words, arena)` for each row, with `N` of the function's words, from `first_word` on.
    #[inline(always)]
    pub fn for_each<const N: usize>(
        &mut self,
        first_word: usize,
        mut visit: impl FnMut(usize, &mut [u64; N], &mut StateArena),
    ) {
        let arena = &mut *self.arena;
        self.probed.for_each_state(
            self.offset + first_word,
            #[inline(always)]
            |row, words| visit(row, words, arena),
        );
    }
}

/// The states of some groups.
#[derive(Clone, Copy)]
pub struct States<'a> {
    pub(super) words: &'a [u64],
    /// For each group, the index in `words` at which its state begins.
    pub(super) state_offsets: &'a [usize],
    /// The index in a group's state of the function's first word.
    pub(super) offset: usize,
    pub arena: &'a StateArena,
}

impl<'a> States<'a> {
    #[inline(always)]
    pub fn iter(self) -> impl ExactSizeIterator<Item = State<'a>> + Clone {
        self.state_offsets.iter().map(move |&start| State { words: self.words, start, offset: self.offset })
    }
}

/// The state of one group.
#[derive(Clone, Copy)]
pub struct State<'a> {
    words: &'a [u64],
    start: usize,
    offset: usize,
}

impl State<'_> {
    /// Returns the group's weighted number of rows, including the rows whose argument is NULL.
    #[inline(always)]
    pub fn row_count(self) -> u64 {
        self.words[self.start]
    }

    /// Returns one of the function's own words.
    #[inline(always)]
    pub fn word(self, index: usize) -> u64 {
        self.words[self.start + self.offset + index]
    }
}

/// The columns that one function has saved, in a batch of partials.
#[derive(Clone, Copy)]
pub struct SavedStates<'a> {
    /// The weighted number of rows of each partial.
    pub row_counts: &'a [i64],
    pub columns: &'a [&'a Column],
}
