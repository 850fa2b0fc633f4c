//! The aggregates that count rows: `count`, `sample_rate`, and the `margin` of a count or of a sum of integers.

use super::null_count::NullCount;
use super::statistics::margin_of_error;
use crate::exec::aggregate::function::{AggregateFunction, SavedStates, State, States, StatesMut};
use crate::sql::physical::{Aggregate, AggregateKind};
use crate::types::{Column, Type, float_to_word};

/// `count(*)` and `count(x)`. The result is the group's row count minus its NULLs.
pub struct Count {
    nulls: NullCount,
}

impl Count {
    pub fn new(aggregate: &Aggregate) -> Count {
        let is_natural = aggregate.is_natural || aggregate.kind == AggregateKind::CountRows;
        Count { nulls: NullCount::new(&Aggregate { is_natural, ..*aggregate }, true) }
    }
}

impl AggregateFunction for Count {
    fn state_words(&self) -> usize {
        self.nulls.state_words()
    }

    fn saved_types(&self) -> &'static [Type] {
        self.nulls.saved_types(&[Type::Integer])
    }

    fn update(&self, mut states: StatesMut, arguments: &[&Column], weight: u64) {
        if let [argument] = arguments {
            self.nulls.update(&mut states, argument, weight);
        }
    }

    fn merge(&self, mut states: StatesMut, saved: SavedStates) {
        self.nulls.merge(&mut states, saved, 1);
    }

    fn save(&self, states: States, columns: &mut [Column]) {
        self.nulls.save(states, columns);
    }

    fn finish(&self, states: States, out: &mut Column) {
        out.extend(states.iter().map(|state| self.nulls.value_count(state).try_into().ok()));
    }

    fn can_retract(&self) -> bool {
        true
    }

    fn retract(&self, mut states: StatesMut, saved: SavedStates) {
        self.nulls.merge(&mut states, saved, -1);
    }
}

/// `sample_rate()`. The state is the number of rows that were received, ignoring their sampling weights.
pub struct SampleRate;

impl AggregateFunction for SampleRate {
    fn state_words(&self) -> usize {
        1
    }

    fn saved_types(&self) -> &'static [Type] {
        &[Type::Integer]
    }

    fn update(&self, mut states: StatesMut, _arguments: &[&Column], _weight: u64) {
        states.for_each(0, |_, [count], _| *count = count.wrapping_add(1));
    }

    fn merge(&self, mut states: StatesMut, saved: SavedStates) {
        states.for_each(0, |row, [count], _| *count = count.wrapping_add_signed(saved.columns[0].words[row]));
    }

    fn save(&self, states: States, columns: &mut [Column]) {
        columns[0].words.extend(states.iter().map(|state| state.word(0) as i64));
    }

    /// The result is the fraction of the group's estimated rows that were really received.
    fn finish(&self, states: States, out: &mut Column) {
        out.extend(states.iter().map(|state| float_to_word(state.word(0) as f64 / state.row_count() as f64)));
    }

    fn can_retract(&self) -> bool {
        true
    }

    fn retract(&self, mut states: StatesMut, saved: SavedStates) {
        states.for_each(0, |row, [count], _| *count = count.wrapping_sub(saved.columns[0].words[row] as u64));
    }
}

/// `margin()` of integers. The state is the variance that sampling adds to the sum, as a saturating 128-bit integer
/// with its low word first.
pub struct Margin;

fn join_words(low: u64, high: u64) -> u128 {
    u128::from(high) << 64 | u128::from(low)
}

fn add_variance([low, high]: &mut [u64; 2], term: u128) {
    let sum = join_words(*low, *high).saturating_add(term).min(i128::MAX as u128);
    (*low, *high) = (sum as u64, (sum >> 64) as u64);
}

impl AggregateFunction for Margin {
    fn state_words(&self) -> usize {
        2
    }

    fn saved_types(&self) -> &'static [Type] {
        &[Type::Integer; 2]
    }

    /// A value x that was kept with probability 1/w adds w(w-1)x² to an unbiased estimate of the sum's variance.
    fn update(&self, mut states: StatesMut, arguments: &[&Column], weight: u64) {
        if weight > 1 {
            let weight_factor = u128::from(weight) * u128::from(weight - 1);
            states.for_each(0, |row, variance, _| {
                let square = u128::from(arguments[0].words[row].unsigned_abs()).pow(2);
                add_variance(variance, square.saturating_mul(weight_factor));
            });
        }
    }

    fn merge(&self, mut states: StatesMut, saved: SavedStates) {
        let [low, high] = saved.columns else { return };
        states.for_each(0, |row, variance, _| {
            add_variance(variance, join_words(low.words[row] as u64, high.words[row] as u64));
        });
    }

    fn save(&self, states: States, columns: &mut [Column]) {
        for (index, column) in columns.iter_mut().enumerate() {
            column.words.extend(states.iter().map(|state| state.word(index) as i64));
        }
    }

    fn finish(&self, states: States, out: &mut Column) {
        let variance = |state: State| join_words(state.word(0), state.word(1)) as f64;
        out.extend(states.iter().map(|state| margin_of_error(variance(state))));
    }
}
