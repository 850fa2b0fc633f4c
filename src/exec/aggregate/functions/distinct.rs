//! `approx_count_distinct` and `count(DISTINCT x)`.
//!
//! In a flood from spoofed addresses, nearly every group has a single value. Both states therefore start in the group's
//! own word, and need an allocation only when the group gets more values.

use super::heap::{Arguments, HeapAggregate, SingleValue};
use super::null_count::NullCount;
use crate::exec::aggregate::function::{AggregateFunction, SavedStates, States, StatesMut};
use crate::exec::aggregate::state_arena::{HeapState, StateArena, is_reference};
use crate::sketch::{HyperLogLog, ValueCounts};
use crate::sql::physical::Aggregate;
use crate::types::{Column, Quality, ScalarRef, Type, hash};

impl HeapState for HyperLogLog {
    fn owned_bytes(&self) -> usize {
        self.allocated_bytes()
    }
}

/// `approx_count_distinct`. The state word holds up to two of the sketch's 32-bit entries, the first in its low half,
/// or else a reference to a [`HyperLogLog`]. An entry has one of its lowest six bits set, so it is not a reference.
pub struct ApproximateDistinct {
    nulls: NullCount,
    hash_start: u64,
}

impl ApproximateDistinct {
    pub fn new(aggregate: &Aggregate, hash_start: u64) -> ApproximateDistinct {
        ApproximateDistinct { nulls: NullCount::new(aggregate, false), hash_start }
    }
}

/// Returns the number of entries in a word that is not a reference.
#[inline(always)]
fn inline_entry_count(word: u64) -> usize {
    usize::from(word != 0) + usize::from(word >> 32 != 0)
}

#[inline(always)]
fn add_entry(word: &mut u64, entry: u32, arena: &mut StateArena) {
    let [first, second] = [*word as u32, (*word >> 32) as u32];
    if *word == 0 {
        *word = entry.into();
    } else if is_reference(*word) {
        arena.update(*word, |sketch: &mut HyperLogLog| sketch.add_entry(entry));
    } else if first == entry || second == entry {
        // The value has been counted already.
    } else if second == 0 {
        *word |= u64::from(entry) << 32;
    } else {
        update_sketch(word, arena, |sketch| sketch.add_entry(entry));
    }
}

/// Calls `update` on a group's sketch, to which the entries in the word are first moved if necessary.
#[inline(never)]
fn update_sketch(word: &mut u64, arena: &mut StateArena, update: impl FnOnce(&mut HyperLogLog)) {
    if !is_reference(*word) {
        let mut sketch = HyperLogLog::default();
        sketch.merge_encoded(&word.to_le_bytes()[..4 * inline_entry_count(*word)]);
        *word = arena.insert(sketch);
    }
    arena.update(*word, update);
}

/// Loads the sketches of all rows in advance, so that their cache misses overlap. A few sketches stay in the cache anyway.
fn prefetch_sketches(states: &mut StatesMut) {
    const MAX_CACHED_BYTES: usize = 64 << 10;
    if states.arena.bytes() > MAX_CACHED_BYTES {
        states.for_each(0, |_, [word], arena| arena.prefetch(*word));
    }
}

impl AggregateFunction for ApproximateDistinct {
    fn state_words(&self) -> usize {
        1
    }

    fn saved_types(&self) -> &'static [Type] {
        self.nulls.saved_types(&[Type::Integer, Type::String])
    }

    fn update(&self, mut states: StatesMut, arguments: &[&Column], _weight: u64) {
        let argument = arguments[0];
        prefetch_sketches(&mut states);
        states.for_each(0, |row, [word], arena| match argument.scalar(row) {
            ScalarRef::Null => {}
            value => add_entry(word, HyperLogLog::entry_for(hash::hash_scalar(self.hash_start, value)), arena),
        });
    }

    fn merge(&self, mut states: StatesMut, saved: SavedStates) {
        let encoded = self.nulls.split(saved).1[0];
        prefetch_sketches(&mut states);
        states.for_each(0, |row, [word], arena| {
            let bytes = encoded.scalar(row).as_bytes();
            let entries = bytes.as_chunks().0.iter().map(|entry| u32::from_le_bytes(*entry));
            // A damaged entry could be mistaken for a reference, so only a valid entry may be stored in the word.
            if entries.len() <= 2 && entries.clone().all(|entry| entry != 0 && !is_reference(entry.into())) {
                for entry in entries {
                    add_entry(word, entry, arena);
                }
            } else {
                update_sketch(word, arena, |sketch| sketch.merge_encoded(bytes));
            }
        });
    }

    fn save(&self, states: States, columns: &mut [Column]) {
        let column = &mut self.nulls.save(states, columns)[0];
        let mut encoded = Vec::new();
        for word in states.iter().map(|state| state.word(0)) {
            if word == 0 {
                column.push(ScalarRef::Null);
            } else if let Some(sketch) = states.arena.get::<HyperLogLog>(word) {
                encoded.clear();
                sketch.encode(&mut encoded);
                column.push(ScalarRef::Bytes(&encoded));
            } else if word >> 32 == 0 {
                column.push(ScalarRef::Bytes(&(word as u32).to_le_bytes()));
            } else {
                column.push(ScalarRef::Bytes(&word.to_le_bytes()));
            }
        }
    }

    fn finish(&self, states: States, out: &mut Column) {
        let estimate = |word: u64| match states.arena.get::<HyperLogLog>(word) {
            Some(sketch) => sketch.estimate() as i64,
            None => inline_entry_count(word) as i64,
        };
        out.words.extend(states.iter().map(|state| estimate(state.word(0))));
    }

    fn uses_arena(&self) -> bool {
        true
    }
}

/// `count(DISTINCT x)`. The saved state ends with one more byte: 1 if the state is a sketch, or else 0.
pub struct ExactDistinct {
    pub hash_start: u64,
}

pub enum DistinctValues {
    Exact(ValueCounts),
    /// The values have been replaced with a sketch, because memory was short.
    Sketch(HyperLogLog),
}

impl HeapState for DistinctValues {
    fn owned_bytes(&self) -> usize {
        match self {
            DistinctValues::Exact(counts) => counts.allocated_bytes(),
            DistinctValues::Sketch(sketch) => sketch.allocated_bytes(),
        }
    }
}

impl ExactDistinct {
    fn convert_to_sketch(&self, state: &mut DistinctValues) {
        if let DistinctValues::Exact(counts) = state {
            let mut sketch = HyperLogLog::default();
            self.add_to_sketch(counts, &mut sketch);
            *state = DistinctValues::Sketch(sketch);
        }
    }

    fn add_to_sketch(&self, counts: &ValueCounts, sketch: &mut HyperLogLog) {
        for (value, _) in counts.iter() {
            sketch.add(hash::hash_scalar(self.hash_start, value));
        }
    }
}

impl HeapAggregate for ExactDistinct {
    type State = DistinctValues;

    fn new_state(&self) -> DistinctValues {
        DistinctValues::Exact(ValueCounts::default())
    }

    fn update(&self, state: &mut DistinctValues, [value, _]: Arguments, weight: u64) {
        match state {
            DistinctValues::Exact(counts) => counts.add(value, weight),
            DistinctValues::Sketch(sketch) => sketch.add(hash::hash_scalar(self.hash_start, value)),
        }
    }

    /// If either side has become a sketch, the merged state is a sketch.
    fn merge(&self, state: &mut DistinctValues, mut saved: &[u8]) {
        let is_saved_sketch = saved.split_off_last() == Some(&1);
        if is_saved_sketch {
            self.convert_to_sketch(state);
        }
        match state {
            DistinctValues::Exact(counts) => counts.merge_encoded(saved),
            DistinctValues::Sketch(sketch) if is_saved_sketch => sketch.merge_encoded(saved),
            DistinctValues::Sketch(sketch) => {
                let mut counts = ValueCounts::default();
                counts.merge_encoded(saved);
                self.add_to_sketch(&counts, sketch);
            }
        }
    }

    fn save(&self, state: &DistinctValues, out: &mut Vec<u8>) {
        match state {
            DistinctValues::Exact(counts) => counts.encode(out),
            DistinctValues::Sketch(sketch) => sketch.encode(out),
        }
        out.push(matches!(state, DistinctValues::Sketch(_)).into());
    }

    fn finish(&self, state: &DistinctValues, _value_count: u64, out: &mut Column) {
        out.push(ScalarRef::Inline(match state {
            DistinctValues::Exact(counts) => counts.len() as i64,
            DistinctValues::Sketch(sketch) => sketch.estimate() as i64,
        }));
    }

    fn empty_result(&self) -> ScalarRef<'static> {
        ScalarRef::Inline(0)
    }

    fn shrink(&self, state: &mut DistinctValues, kept_values: usize) -> Quality {
        match state {
            DistinctValues::Exact(counts) if counts.len() > 2 * kept_values => {
                self.convert_to_sketch(state);
                Quality::Estimated
            }
            _ => Quality::Exact,
        }
    }

    fn single_value(&self) -> Option<&dyn SingleValue> {
        Some(self)
    }
}

impl SingleValue for ExactDistinct {
    fn combine(&self, stored: i64, value: i64) -> Option<i64> {
        (stored == value).then_some(value)
    }

    fn read_saved(&self, saved: &[u8]) -> Option<i64> {
        ValueCounts::decode_single(saved.strip_suffix(&[0])?)
    }

    fn save(&self, value: i64, out: &mut Vec<u8>) {
        ValueCounts::encode_single(value, out);
        out.push(0);
    }

    fn finish(&self, _value: i64) -> i64 {
        1
    }
}
