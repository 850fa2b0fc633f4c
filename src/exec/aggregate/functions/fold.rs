//! The aggregates that fold their values into one word: `min`, `max`, `bit_and`, `bit_or` and `bit_xor`.

use super::null_count::NullCount;
use crate::exec::aggregate::function::{AggregateFunction, SavedStates, States, StatesMut};
use crate::exec::aggregate::state_arena::StateArena;
use crate::sql::physical::{Aggregate, AggregateKind};
use crate::types::arithmetic::Arithmetic;
use crate::types::{Column, Type};

/// An associative and commutative operation on words whose identity is 0.
#[derive(Clone, Copy)]
enum FoldOp {
    UnsignedMax,
    Or,
    Xor,
}

/// Each value is first XORed with `flip`, which is chosen so that the initial state of 0 is the identity of `op`. The
/// state and the saved column hold flipped values, and the result is XORed with `flip` again.
pub struct Fold {
    op: FoldOp,
    flip: u64,
    nulls: NullCount,
}

impl Fold {
    pub fn new(aggregate: &Aggregate) -> Fold {
        let (op, flip) = match aggregate.kind {
            // Flipping all bits but the sign maps `i64::MAX` to 0 and `i64::MIN` to `u64::MAX`, which reverses the
            // order.
            AggregateKind::Min => (FoldOp::UnsignedMax, i64::MAX as u64),
            // Flipping the sign maps `i64::MIN` to 0 and `i64::MAX` to `u64::MAX`, which keeps the order.
            AggregateKind::Max => (FoldOp::UnsignedMax, i64::MIN as u64),
            // By De Morgan's law, an AND is the complement of the OR of the complements.
            AggregateKind::Bitwise(Arithmetic::And) => (FoldOp::Or, u64::MAX),
            AggregateKind::Bitwise(Arithmetic::Or) => (FoldOp::Or, 0),
            _ => (FoldOp::Xor, 0),
        };
        Fold { op, flip, nulls: NullCount::new(aggregate, true) }
    }

    /// Returns the value that the word in a state or in a saved column stands for.
    pub fn value_of(&self, folded: i64) -> i64 {
        folded ^ self.flip as i64
    }

    /// Combines `word_of(row)` into each row's state.
    #[inline(always)]
    fn fold_rows(&self, mut states: StatesMut, word_of: impl Fn(usize) -> u64) {
        let index = self.nulls.state_words();
        match self.op {
            FoldOp::UnsignedMax => states.for_each(index, |row, [folded], _| *folded = word_of(row).max(*folded)),
            FoldOp::Or => states.for_each(index, |row, [folded], _| *folded |= word_of(row)),
            FoldOp::Xor => states.for_each(index, |row, [folded], _| *folded ^= word_of(row)),
        }
    }
}

impl AggregateFunction for Fold {
    fn state_words(&self) -> usize {
        self.nulls.state_words() + 1
    }

    fn saved_types(&self) -> &'static [Type] {
        self.nulls.saved_types(&[Type::Integer; 2])
    }

    fn update(&self, mut states: StatesMut, arguments: &[&Column], weight: u64) {
        let argument = arguments[0];
        self.nulls.update(&mut states, argument, weight);
        let (values, flip) = (&argument.words[..], self.flip);
        self.fold_rows(states, |row| if argument.is_null(row) { 0 } else { values[row] as u64 ^ flip });
    }

    fn merge(&self, mut states: StatesMut, saved: SavedStates) {
        let folded = &self.nulls.merge(&mut states, saved, 1)[0].words[..];
        self.fold_rows(states, |row| folded[row] as u64);
    }

    fn save(&self, states: States, columns: &mut [Column]) {
        let index = self.nulls.state_words();
        self.nulls.save(states, columns)[0].words.extend(states.iter().map(|state| state.word(index) as i64));
    }

    fn finish(&self, states: States, out: &mut Column) {
        let index = self.nulls.state_words();
        out.extend(
            states
                .iter()
                .map(|state| (self.nulls.value_count(state) > 0).then(|| self.value_of(state.word(index) as i64))),
        );
    }

    fn eviction_weight(&self, words: &[u64], _arena: &StateArena) -> u64 {
        self.value_of(words[self.nulls.state_words()] as i64).max(0) as u64
    }
}
