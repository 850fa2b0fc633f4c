//! [`HeapAggregate`], a simpler interface for the aggregates whose state is a Rust value, and [`OnHeap`], which turns
//! such an aggregate into an [`AggregateFunction`].
//!
//! The saved columns are the count of NULLs, and the serialised state, which is NULL if the group has had no value.

use super::null_count::NullCount;
use crate::exec::aggregate::function::{AggregateFunction, SavedStates, States, StatesMut};
use crate::exec::aggregate::state_arena::{HeapState, StateArena, is_reference};
use crate::sql::physical::{Aggregate, AggregateKind};
use crate::types::{Column, Quality, ScalarRef, Type, float_to_word};

/// The arguments of one input row. The first is never NULL. The second is NULL if the aggregate has only one argument.
pub type Arguments<'a> = [ScalarRef<'a>; 2];

/// An aggregate that handles one row and one state at a time.
pub trait HeapAggregate: Send + Sync + 'static {
    type State: HeapState;

    /// Creates the state of a group that has no rows.
    fn new_state(&self) -> Self::State;

    /// Adds one row that represents `weight` rows.
    fn update(&self, state: &mut Self::State, arguments: Arguments, weight: u64);

    /// Adds a state that [`Self::save`] wrote. The bytes may be damaged, and must never cause a panic.
    fn merge(&self, state: &mut Self::State, saved: &[u8]);

    /// Appends a state to `out`.
    fn save(&self, state: &Self::State, out: &mut Vec<u8>);

    /// Appends the result to `out`. `value_count` is the group's number of values if the aggregate is an average.
    fn finish(&self, state: &Self::State, value_count: u64, out: &mut Column);

    /// Returns the result for a group that has had no value.
    fn empty_result(&self) -> ScalarRef<'static> {
        ScalarRef::Null
    }

    /// Replaces a large state with a smaller approximation, and returns the quality that its result can still have.
    fn shrink(&self, _state: &mut Self::State, _kept_values: usize) -> Quality {
        Quality::Exact
    }

    /// Returns the aggregate's support for states that consist of a single value, if it has any.
    fn single_value(&self) -> Option<&dyn SingleValue> {
        None
    }
}

/// Lets an aggregate keep one inline value in the group's word, so that most groups need no heap state. The aggregate
/// must ignore how often a value occurs.
pub trait SingleValue {
    /// Returns the one value that stands for both values, if there is such a value.
    fn combine(&self, stored: i64, value: i64) -> Option<i64>;

    /// Returns the value of a saved state that holds a single inline value.
    fn read_saved(&self, saved: &[u8]) -> Option<i64>;

    /// Appends the saved state for a single value to `out`.
    fn save(&self, value: i64, out: &mut Vec<u8>);

    /// Returns the word of the result for a single value.
    fn finish(&self, value: i64) -> i64;
}

/// Returns the single value in a state word, which is stored doubled and plus one.
fn single_value_in(word: u64) -> Option<i64> {
    (word & 1 == 1).then_some(word as i64 >> 1)
}

pub fn word_or_null(word: Option<i64>) -> ScalarRef<'static> {
    word.map_or(ScalarRef::Null, ScalarRef::Inline)
}

/// Converts a float to a scalar, which is NULL if the float is not finite.
pub fn float_or_null(value: f64) -> ScalarRef<'static> {
    word_or_null(float_to_word(value))
}

/// Stores the states of a [`HeapAggregate`] in the arena.
pub struct OnHeap<A> {
    inner: A,
    nulls: NullCount,
}

impl<A: HeapAggregate> OnHeap<A> {
    pub fn boxed(aggregate: &Aggregate, inner: A) -> Box<dyn AggregateFunction> {
        Box::new(OnHeap { inner, nulls: NullCount::new(aggregate, aggregate.kind == AggregateKind::Average) })
    }

    /// Adds a value to a state that has at most one value. Returns false if the state needs the heap for that.
    #[inline(always)]
    fn try_add_single(&self, word: &mut u64, value: impl FnOnce(&dyn SingleValue) -> Option<i64>) -> bool {
        let Some(single) = self.inner.single_value().filter(|_| !is_reference(*word)) else { return false };
        let combined = value(single).and_then(|value| match single_value_in(*word) {
            Some(stored) => single.combine(stored, value),
            None => Some(value),
        });
        let Some(doubled) = combined.and_then(|value| value.checked_mul(2)) else { return false };
        *word = doubled as u64 | 1;
        true
    }

    /// Calls `update` on a group's heap state, which is first created if necessary.
    #[inline(always)]
    fn update_heap_state(&self, word: &mut u64, arena: &mut StateArena, update: impl FnOnce(&mut A::State)) {
        if !is_reference(*word) {
            let mut state = self.inner.new_state();
            if let Some(value) = single_value_in(*word) {
                self.inner.update(&mut state, [ScalarRef::Inline(value), ScalarRef::Null], 1);
            }
            *word = arena.insert(state);
        }
        arena.update(*word, update);
    }
}

impl<A: HeapAggregate> AggregateFunction for OnHeap<A> {
    fn state_words(&self) -> usize {
        self.nulls.state_words() + 1
    }

    fn saved_types(&self) -> &'static [Type] {
        self.nulls.saved_types(&[Type::Integer, Type::String])
    }

    fn update(&self, mut states: StatesMut, arguments: &[&Column], weight: u64) {
        self.nulls.update(&mut states, arguments[0], weight);
        states.for_each(self.nulls.state_words(), |row, [word], arena| {
            let value = arguments[0].scalar(row);
            if value != ScalarRef::Null && !self.try_add_single(word, |_| value.as_word()) {
                let second = arguments.get(1).map_or(ScalarRef::Null, |column| column.scalar(row));
                self.update_heap_state(word, arena, |state| self.inner.update(state, [value, second], weight));
            }
        });
    }

    fn merge(&self, mut states: StatesMut, saved: SavedStates) {
        let serialised = self.nulls.merge(&mut states, saved, 1)[0];
        states.for_each(self.nulls.state_words(), |row, [word], arena| {
            if let ScalarRef::Bytes(bytes) = serialised.scalar(row)
                && !self.try_add_single(word, |single| single.read_saved(bytes))
            {
                self.update_heap_state(word, arena, |state| self.inner.merge(state, bytes));
            }
        });
    }

    fn save(&self, states: States, columns: &mut [Column]) {
        let column = &mut self.nulls.save(states, columns)[0];
        let mut bytes = Vec::new();
        for word in states.iter().map(|state| state.word(self.nulls.state_words())) {
            bytes.clear();
            if let Some(state) = states.arena.get(word) {
                self.inner.save(state, &mut bytes);
            } else if let Some((single, value)) = self.inner.single_value().zip(single_value_in(word)) {
                single.save(value, &mut bytes);
            }
            column.push(if word == 0 { ScalarRef::Null } else { ScalarRef::Bytes(&bytes) });
        }
    }

    fn finish(&self, states: States, out: &mut Column) {
        for state in states.iter() {
            let word = state.word(self.nulls.state_words());
            if let Some(heap_state) = states.arena.get(word) {
                self.inner.finish(heap_state, self.nulls.value_count(state), out);
            } else if let Some((single, value)) = self.inner.single_value().zip(single_value_in(word)) {
                out.push(ScalarRef::Inline(single.finish(value)));
            } else {
                out.push(self.inner.empty_result());
            }
        }
    }

    fn uses_arena(&self) -> bool {
        true
    }

    fn shrink(&self, words: &[u64], arena: &mut StateArena, kept_values: usize) -> Quality {
        let word = words[self.nulls.state_words()];
        let mut quality = Quality::Exact;
        if is_reference(word) {
            arena.update(word, |state| quality = self.inner.shrink(state, kept_values));
        }
        quality
    }
}
