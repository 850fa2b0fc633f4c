//! All the aggregates of one stage, over the slots of a table or over a state that stands alone.

use std::ops::Range;

use super::accumulator::Accumulator;
use super::heap_state::StateArena;
use crate::exec::hash_table::Hits;
use crate::sql::physical::{Aggregate, AggregateKind, Margined};
use crate::types::{Column, Quality, Type, float_to_word, hash};

pub struct Aggregates {
    accumulators: Vec<Accumulator>,
    /// The types of a partial's states, one for each word. The first is the count of rows.
    pub partial_types: Vec<Type>,
}

/// The state of a group that outlives any table.
pub struct AggregateState {
    words: Box<[u64]>,
    overflow: StateArena,
}

impl Aggregates {
    pub fn new(aggregates: &[Aggregate], seed: u64) -> Aggregates {
        let mut partial_types = vec![Type::Integer];
        let accumulators = aggregates.iter().map(|&aggregate| {
            let accumulator = Accumulator::new(aggregate, partial_types.len(), hash::start(seed));
            partial_types.extend(accumulator.partial_types());
            accumulator
        });
        Aggregates { accumulators: accumulators.collect(), partial_types }
    }

    /// Leaves the layout as it is, and the other aggregates' states empty.
    pub fn only(mut self, is_wanted: impl Fn(&Aggregate) -> bool) -> Aggregates {
        self.accumulators.retain(|accumulator| is_wanted(accumulator.aggregate()));
        self
    }

    /// Where one aggregate's state is among a partial's.
    pub fn partial_columns(&self, aggregate: usize) -> Range<usize> {
        self.accumulators[aggregate].columns()
    }

    pub fn result_types(&self) -> impl Iterator<Item = Type> {
        self.accumulators.iter().map(|accumulator| accumulator.aggregate().result)
    }

    /// Takes every aggregate's arguments, for rows that have been counted already.
    pub fn update(&self, hits: &mut Hits, mut arguments: &[&Column], weight: u64, overflow: &mut StateArena) {
        for accumulator in &self.accumulators {
            let own = arguments.split_off(..accumulator.aggregate().kind.arguments()).unwrap_or_default();
            accumulator.update(hits, own, weight, overflow);
        }
    }

    /// Takes partials that have each been counted as one row already.
    pub fn merge(&self, hits: &mut Hits, partials: &[&Column], overflow: &mut StateArena) {
        hits.each(0, |row, [count]| *count = *count - 1 + partials[0].words[row] as u64);
        self.accumulators.iter().for_each(|accumulator| accumulator.merge(hits, partials, overflow));
    }

    /// What a partial holds for the last two aggregates, which are a minimum and a maximum of words.
    pub fn last_extremes(&self, partials: &[&Column], row: usize) -> [i64; 2] {
        self.accumulators
            .last_chunk()
            .map_or([0; 2], |pair| pair.each_ref().map(|extreme| extreme.folded(partials, row)))
    }

    /// How heavy a group is: by one of the aggregates, or else by its rows.
    pub fn heft(&self, aggregate: Option<usize>, state: &[u64]) -> u64 {
        aggregate.map_or(state[0], |at| self.accumulators[at].heft(state))
    }

    /// Whether a few missing rows move every result only a little. A maximum of counts is such a result, and other extremes are not.
    pub fn bear_gaps(&self, is_of_counts: bool) -> bool {
        use AggregateKind::{Bits, Max, Min, Pick};
        self.accumulators.iter().all(|accumulator| match accumulator.aggregate().kind {
            Max => is_of_counts,
            kind => !matches!(kind, Min | Bits(_) | Pick { .. }),
        })
    }

    /// Makes a group's large states small, and gives what that leaves of its results.
    pub fn shrink(&self, state: &[u64], overflow: &mut StateArena) -> Quality {
        self.accumulators.iter().map(|accumulator| accumulator.shrink(state, overflow)).max().unwrap_or(Quality::Exact)
    }

    /// Adds to the margins among some results the rows that each group may lack. What those would add to a sum is not known.
    pub fn widen_margins(&self, results: &mut [Column], lacking: &[u64]) {
        for (accumulator, column) in self.accumulators.iter().zip(results) {
            let AggregateKind::Margin(margined) = accumulator.aggregate().kind else { continue };
            let before = column.clone();
            let widen = |(row, &lacking): (usize, &u64)| {
                float_to_word(before.number(row) + lacking as f64)
                    .filter(|_| lacking == 0 || margined == Margined::Count)
            };
            column.fill(Type::Float, lacking.iter().enumerate().map(widen));
        }
    }

    pub fn write_partials(&self, words: &[u64], states: &[usize], overflow: &StateArena, out: &mut [Column]) {
        out[0].extend(states.iter().map(|&state| Some(words[state] as i64)));
        self.accumulators.iter().for_each(|accumulator| accumulator.write_partial(words, states, overflow, out));
    }

    pub fn finish<'a>(
        &self,
        words: &[u64],
        states: &[usize],
        overflow: &StateArena,
        out: impl IntoIterator<Item = &'a mut Column>,
    ) {
        self.accumulators
            .iter()
            .zip(out)
            .for_each(|(accumulator, column)| accumulator.finish(words, states, overflow, column));
    }
}

impl AggregateState {
    pub fn new(aggregates: &Aggregates) -> AggregateState {
        AggregateState { words: vec![0; aggregates.partial_types.len()].into(), overflow: StateArena::default() }
    }

    pub fn clear(&mut self) {
        self.words.fill(0);
        self.overflow = StateArena::default();
    }

    pub fn rows(&self) -> u64 {
        self.words[0]
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.words) + self.overflow.bytes()
    }

    pub fn shrink(&mut self, aggregates: &Aggregates) -> Quality {
        aggregates.shrink(&self.words, &mut self.overflow)
    }

    pub fn add(&mut self, aggregates: &Aggregates, arguments: &[&Column], row: usize) {
        self.words[0] += 1;
        let mut hits = Hits { rows: &[row as u32], states: &[0], words: &mut self.words };
        aggregates.update(&mut hits, arguments, 1, &mut self.overflow);
    }

    pub fn merge(&mut self, aggregates: &Aggregates, partials: &[&Column], row: usize) {
        self.words[0] += 1;
        let mut hits = Hits { rows: &[row as u32], states: &[0], words: &mut self.words };
        aggregates.merge(&mut hits, partials, &mut self.overflow);
    }

    /// Appends to every one of a partial's columns, given all of its stage's aggregates.
    pub fn write_partial(&self, aggregates: &Aggregates, out: &mut [Column]) {
        aggregates.write_partials(&self.words, &[0], &self.overflow, out);
    }

    pub fn finish<'a>(&self, aggregates: &Aggregates, out: impl IntoIterator<Item = &'a mut Column>) {
        aggregates.finish(&self.words, &[0], &self.overflow, out);
    }
}
