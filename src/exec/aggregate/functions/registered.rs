//! Runs the aggregates that were registered through the public [`Aggregate`] and [`FixedAggregate`] traits.
//!
//! A fixed state is saved as one integer column for each word. A heap state is saved as one string, which is NULL if the
//! group has had no row. Its first byte is [`VALID`] or [`INVALID`], and the aggregate's own bytes follow.

use std::sync::Arc;

use crate::exec::aggregate::function::{AggregateFunction, SavedStates, States, StatesMut};
use crate::exec::aggregate::state_arena::{HeapState, StateArena};
use crate::extension::{Aggregate, AggregateDefinition, Arguments, FixedAggregate, Signature};
use crate::types::{Column, Quality, ScalarRef, Type};

const MAX_FIXED_WORDS: usize = 16;

/// At the memory limit, states above 16 MiB are dropped first. If only a few groups remain, states above 1 MiB are too.
const DROPPED_BYTES_PER_KEPT_VALUE: usize = 16 << 10;

const VALID: u8 = 1;
const INVALID: u8 = 0;

type BuildFunction = dyn Fn(&'static Signature) -> Box<dyn AggregateFunction> + Send + Sync;

/// Builds the function for each call of one registered aggregate. The function's loops are compiled for that aggregate.
pub struct AggregateFactory(Box<BuildFunction>);

impl AggregateFactory {
    pub fn on_heap<A: Aggregate>(aggregate: A) -> AggregateFactory {
        let aggregate = Arc::new(aggregate);
        AggregateFactory(Box::new(move |signature| Box::new(HeapFunction { aggregate: aggregate.clone(), signature })))
    }

    pub fn fixed<const WORDS: usize, A: FixedAggregate<WORDS>>(aggregate: A) -> AggregateFactory {
        const { assert!(WORDS >= 1 && WORDS <= MAX_FIXED_WORDS, "a fixed aggregate has 1 to 16 words") };
        let aggregate = Arc::new(aggregate);
        AggregateFactory(Box::new(move |signature| {
            Box::new(FixedFunction::<WORDS, A> { aggregate: aggregate.clone(), signature })
        }))
    }
}

pub fn build(definition: &'static AggregateDefinition) -> Box<dyn AggregateFunction> {
    let factory: &AggregateFactory = definition.factory.downcast_ref().expect("the registry stores only factories");
    factory.0(&definition.signature)
}

/// Calls `update` with the words and the arguments of each row that has no NULL argument.
#[inline(always)]
fn for_each_row<const WORDS: usize>(
    states: &mut StatesMut,
    columns: &[&Column],
    update: impl Fn(&mut [u64; WORDS], Arguments, &mut StateArena),
) {
    if columns.iter().any(|column| column.has_nulls()) {
        states.for_each(0, |row, words, arena| {
            if let Some(arguments) = Arguments::unless_null(columns, row) {
                update(words, arguments, arena);
            }
        });
    } else {
        states.for_each(0, |row, words, arena| update(words, Arguments::new(columns, row), arena));
    }
}

struct FixedFunction<const WORDS: usize, A> {
    aggregate: Arc<A>,
    signature: &'static Signature,
}

/// Lets `change` work on a copy of a state, which the compiler can keep in registers.
#[inline(always)]
fn change_words<const WORDS: usize>(words: &mut [u64; WORDS], change: impl FnOnce(&mut [i64; WORDS])) {
    let mut state = words.map(u64::cast_signed);
    change(&mut state);
    *words = state.map(i64::cast_unsigned);
}

impl<const WORDS: usize, A: FixedAggregate<WORDS>> AggregateFunction for FixedFunction<WORDS, A> {
    fn state_words(&self) -> usize {
        WORDS
    }

    fn saved_types(&self) -> &'static [Type] {
        &[Type::Integer; MAX_FIXED_WORDS][..WORDS]
    }

    fn update(&self, mut states: StatesMut, arguments: &[&Column], weight: u64) {
        let aggregate = &*self.aggregate;
        for_each_row(&mut states, arguments, |words, arguments, _| {
            change_words(words, |state| aggregate.update(state, arguments, weight));
        });
    }

    fn merge(&self, mut states: StatesMut, saved: SavedStates) {
        let columns: [&[i64]; WORDS] = std::array::from_fn(|word| &saved.columns[word].words[..]);
        states.for_each(0, |row, words, _| {
            change_words(words, |state| self.aggregate.merge(state, columns.map(|column| column[row])));
        });
    }

    fn save(&self, states: States, columns: &mut [Column]) {
        for (word, column) in columns.iter_mut().enumerate() {
            column.words.extend(states.iter().map(|state| state.word(word) as i64));
        }
    }

    fn finish(&self, states: States, out: &mut Column) {
        for state in states.iter() {
            self.signature.push_result(self.aggregate.finish(std::array::from_fn(|word| state.word(word) as i64)), out);
        }
    }
}

struct HeapFunction<A> {
    aggregate: Arc<A>,
    signature: &'static Signature,
}

struct StoredState<A: Aggregate> {
    state: A::State,
    /// False once a partial state could not be merged, or the state has been dropped for lack of memory.
    is_valid: bool,
}

impl<A: Aggregate> HeapState for StoredState<A> {
    fn owned_bytes(&self) -> usize {
        A::heap_bytes(&self.state)
    }
}

/// Calls `change` on the state that `word` refers to, which is first created if necessary.
#[inline(always)]
fn change_stored<A: Aggregate>(word: &mut u64, arena: &mut StateArena, change: impl FnOnce(&mut StoredState<A>)) {
    if *word == 0 {
        *word = arena.insert(StoredState::<A> { state: A::State::default(), is_valid: true });
    }
    arena.update(*word, change);
}

impl<A: Aggregate> AggregateFunction for HeapFunction<A> {
    fn state_words(&self) -> usize {
        1
    }

    fn saved_types(&self) -> &'static [Type] {
        &[Type::String]
    }

    fn update(&self, mut states: StatesMut, arguments: &[&Column], weight: u64) {
        for_each_row(&mut states, arguments, |[word], arguments, arena| {
            change_stored::<A>(word, arena, |stored| {
                if stored.is_valid {
                    self.aggregate.update(&mut stored.state, arguments, weight);
                }
            });
        });
    }

    fn merge(&self, mut states: StatesMut, saved: SavedStates) {
        states.for_each(0, |row, [word], arena| {
            if let [validity, bytes @ ..] = saved.columns[0].scalar(row).as_bytes() {
                change_stored::<A>(word, arena, |stored| {
                    stored.is_valid =
                        stored.is_valid && *validity == VALID && self.aggregate.merge(&mut stored.state, bytes).is_ok();
                });
            }
        });
    }

    fn save(&self, states: States, columns: &mut [Column]) {
        let mut bytes = Vec::new();
        for state in states.iter() {
            let Some(stored) = states.arena.get::<StoredState<A>>(state.word(0)) else {
                columns[0].push(ScalarRef::Null);
                continue;
            };
            bytes.clear();
            bytes.push(if stored.is_valid { VALID } else { INVALID });
            self.aggregate.save(&stored.state, &mut bytes);
            columns[0].push(ScalarRef::Bytes(&bytes));
        }
    }

    fn finish(&self, states: States, out: &mut Column) {
        for state in states.iter() {
            match states.arena.get::<StoredState<A>>(state.word(0)) {
                Some(stored) if stored.is_valid => {
                    self.signature.push_result(self.aggregate.finish(&stored.state), out)
                }
                Some(_) => out.push(ScalarRef::Null),
                None => self.signature.push_result(self.aggregate.finish(&A::State::default()), out),
            }
        }
    }

    fn uses_arena(&self) -> bool {
        true
    }

    /// The state has no smaller form. A very large state is dropped, because evicting other groups would not be enough.
    fn shrink(&self, words: &[u64], arena: &mut StateArena, kept_values: usize) -> Quality {
        let stored = arena.get::<StoredState<A>>(words[0]);
        if stored.is_none_or(|stored| stored.owned_bytes() <= kept_values * DROPPED_BYTES_PER_KEPT_VALUE) {
            return Quality::Exact;
        }
        arena.update(words[0], |stored| *stored = StoredState::<A> { state: A::State::default(), is_valid: false });
        Quality::LowerBound
    }
}
