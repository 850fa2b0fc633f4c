//! Aggregate states that are too large for a table's slots, and the operations that update, merge and serialise them.
//!
//! A [`HeapState`] does not record which aggregate it belongs to, so the operations are methods of [`AggregateSpec`].
//! The final results are computed in `heap_result`.

use crate::sketch::{CountMin, ExactSum, HyperLogLog, Kmv, Moments, ValueCounts};
use crate::sql::physical::{Aggregate, AggregateKind, CountsOutput, HeavyHitters, Moment};
use crate::types::{Column, Quality, ScalarRef, Type, hash, word_to_float};

/// The minimum number of values that a heavy-hitter aggregate keeps counts for.
const MIN_TRACKED_VALUES: usize = 1024;
/// A heavy-hitter aggregate keeps counts for this many times the number of values that it can report.
const TRACKED_PER_REPORTED_VALUE: usize = 10;
/// Under memory pressure, the exact counts of a group are reduced to about this many values.
const VALUES_AFTER_SHRINKING: usize = 1024;

/// The state of one aggregate for one group.
pub enum HeapState {
    /// The sum or average of floats, or the sampling variance of such a sum.
    Sum(ExactSum),
    /// The smallest or largest key so far and the value that came with it, serialised one after the other. The buffer
    /// is empty until the first row. This is the state of `arg_max` and its relatives, and of `min` and `max` of byte
    /// strings.
    Extreme(Vec<u8>),
    /// The sums of powers from which variance, skewness and kurtosis are computed.
    Moments(Box<Moments>),
    /// The number of occurrences of each value, for DISTINCT aggregates, percentiles, entropy, modes and heavy hitters.
    Counts(Box<ValueCounts>),
    CountMin(Box<CountMin>),
    /// An approximate distinct count. An exact distinct count also turns into this state under memory pressure.
    HyperLogLog(HyperLogLog),
    Kmv(Kmv),
}

impl HeapState {
    /// Returns the memory that the state owns, in addition to `size_of::<HeapState>()`.
    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            HeapState::Sum(sum) => sum.allocated_bytes(),
            HeapState::Extreme(serialised) => serialised.capacity(),
            HeapState::Moments(moments) => size_of::<Moments>() + moments.allocated_bytes(),
            HeapState::Counts(counts) => size_of::<ValueCounts>() + counts.allocated_bytes(),
            HeapState::CountMin(sketch) => size_of::<CountMin>() + sketch.allocated_bytes(),
            HeapState::HyperLogLog(sketch) => sketch.allocated_bytes(),
            HeapState::Kmv(sketch) => sketch.allocated_bytes(),
        }
    }

    /// Appends the serialised content of the state, which does not identify the variant.
    pub fn serialise(&self, out: &mut Vec<u8>) {
        match self {
            HeapState::Sum(sum) => sum.encode(out),
            HeapState::Extreme(serialised) => out.extend(serialised),
            HeapState::Moments(moments) => moments.encode(out),
            HeapState::Counts(counts) => counts.encode(out),
            HeapState::CountMin(sketch) => sketch.encode(out),
            HeapState::HyperLogLog(sketch) => sketch.encode(out),
            HeapState::Kmv(sketch) => sketch.encode(out),
        }
    }
}

/// Deserialises the key and the value of a [`HeapState::Extreme`]. Both are NULL if the state is empty.
pub fn read_key_and_value(serialised: &[u8]) -> [ScalarRef<'_>; 2] {
    let mut scalars = ScalarRef::decode_all(serialised);
    let key = scalars.next().unwrap_or(ScalarRef::Null);
    let value = scalars.next().unwrap_or(ScalarRef::Null);
    [key, value]
}

/// An aggregate function, with everything that is needed to operate on its heap states.
#[derive(Clone, Copy)]
pub struct AggregateSpec {
    pub aggregate: Aggregate,
    /// The initial value of the hashes in sketches. Two sketches can be merged only if they use the same value.
    pub hash_start: u64,
}

impl AggregateSpec {
    /// Creates the state of a group that has no rows.
    pub fn new_state(&self) -> HeapState {
        match self.aggregate.kind {
            AggregateKind::Min | AggregateKind::Max | AggregateKind::ArgMinMax { .. } => HeapState::Extreme(Vec::new()),
            AggregateKind::Moment(moment) => {
                let highest_power = match moment {
                    Moment::Variance { .. } | Moment::StandardDeviation { .. } => 2,
                    Moment::Skewness => 3,
                    Moment::Kurtosis { .. } => 4,
                };
                HeapState::Moments(Box::new(Moments::new(highest_power)))
            }
            AggregateKind::ValueCounts(_) | AggregateKind::FrequentValues(_) => HeapState::Counts(Box::default()),
            AggregateKind::CountMin => HeapState::CountMin(Box::new(CountMin::new(self.hash_start))),
            AggregateKind::HyperLogLog => HeapState::HyperLogLog(HyperLogLog::default()),
            AggregateKind::Kmv => HeapState::Kmv(Kmv::default()),
            _ => HeapState::Sum(ExactSum::default()),
        }
    }

    /// Returns the number of distinct values that a [`HeapState::Counts`] must be able to hold. An exact aggregate has
    /// no limit, and a heavy-hitter aggregate prunes its counts to this size.
    #[inline]
    pub fn counts_capacity(&self) -> usize {
        match self.aggregate.kind {
            AggregateKind::FrequentValues(HeavyHitters::TopK(k)) => {
                MIN_TRACKED_VALUES.max(TRACKED_PER_REPORTED_VALUE * k)
            }
            AggregateKind::FrequentValues(HeavyHitters::MinShare(share)) => {
                MIN_TRACKED_VALUES.max((TRACKED_PER_REPORTED_VALUE as f64 / share) as usize)
            }
            AggregateKind::FrequentValues(HeavyHitters::Mode) => MIN_TRACKED_VALUES,
            _ => usize::MAX,
        }
    }

    /// Adds one input row that represents `weight` rows. The row's first argument must not be NULL.
    #[inline]
    pub fn update(&self, state: &mut HeapState, arguments: &[&Column], row: usize, weight: u64) {
        let argument = arguments[0];
        let kind = self.aggregate.kind;
        // For heavy hitters and count-min sketches, the second argument is the number of times that the value counts.
        let occurrences =
            || arguments.get(1).map_or(1, |counts| counts.words[row].max(0) as u64).saturating_mul(weight);
        match state {
            // A value x that was kept with probability 1/w adds w(w-1)x² to an unbiased estimate of the sum's variance.
            HeapState::Sum(variance) if matches!(kind, AggregateKind::Margin(_)) => {
                variance.add(argument.f64_at(row).powi(2).min(f64::MAX), weight * (weight - 1));
            }
            HeapState::Sum(sum) => sum.add(word_to_float(argument.words[row]), weight),
            HeapState::Extreme(extreme) => {
                let value = arguments.get(1).map_or(ScalarRef::Null, |values| values.scalar(row));
                self.update_extreme(extreme, argument.scalar(row), value);
            }
            HeapState::Moments(moments) if argument.ty == Type::Float => {
                moments.add_float(argument.f64_at(row), weight)
            }
            HeapState::Moments(moments) => moments.add_integer(argument.words[row], weight),
            HeapState::Counts(_) if occurrences() == 0 => {}
            HeapState::Counts(counts) => {
                counts.add(argument.scalar(row), occurrences());
                counts.prune(self.counts_capacity());
            }
            // The argument is itself a sketch of the same type, so the aggregate computes the union of the sketches.
            HeapState::CountMin(_) | HeapState::Kmv(_) if argument.ty == self.aggregate.result_type => {
                self.merge(state, argument.scalar(row).as_bytes());
            }
            HeapState::CountMin(sketch) => sketch.add(argument.canonical_scalar(row), occurrences()),
            HeapState::HyperLogLog(sketch) => sketch.add(hash::hash_scalar(self.hash_start, argument.scalar(row))),
            HeapState::Kmv(sketch) => sketch.add(hash::hash_scalar(self.hash_start, argument.canonical_scalar(row))),
        }
    }

    /// Stores `key` and `value` in a [`HeapState::Extreme`] if the key is more extreme than the stored key.
    ///
    /// Among equal keys the smallest value wins, so the result does not depend on the order of the rows.
    #[inline]
    fn update_extreme(&self, extreme: &mut Vec<u8>, key: ScalarRef, value: ScalarRef) {
        let is_maximum = matches!(self.aggregate.kind, AggregateKind::Max | AggregateKind::ArgMinMax { is_max: true });
        let [stored_key, stored_value] = read_key_and_value(extreme);
        // `Less` means that the new key is the better one.
        let key_order = if is_maximum { stored_key.cmp(&key) } else { key.cmp(&stored_key) };
        if extreme.is_empty() || key_order.then(value.cmp(&stored_value)).is_lt() {
            extreme.clear();
            key.encode(extreme);
            value.encode(extreme);
        }
    }

    /// Appends the form of a state that a partial holds.
    ///
    /// An exact distinct count can be in either of two variants, so it ends with one more byte: 1 if the state has
    /// become a HyperLogLog sketch, or else 0.
    pub fn serialise(&self, state: &HeapState, out: &mut Vec<u8>) {
        state.serialise(out);
        if self.is_exact_distinct_count() {
            out.push(u8::from(matches!(state, HeapState::HyperLogLog(_))));
        }
    }

    /// Merges a state that [`Self::serialise`] wrote into `state`.
    pub fn merge(&self, state: &mut HeapState, mut serialised: &[u8]) {
        // If either side of an exact distinct count has become a sketch, the merged state is a sketch.
        let is_other_sketch = self.is_exact_distinct_count() && serialised.split_off_last() == Some(&1);
        if is_other_sketch {
            self.convert_to_hyperloglog(state);
        }
        match state {
            HeapState::HyperLogLog(sketch) if self.is_exact_distinct_count() && !is_other_sketch => {
                let mut counts = ValueCounts::default();
                counts.merge_encoded(serialised);
                self.add_values_to_sketch(&counts, sketch);
            }
            HeapState::Sum(sum) => sum.merge_encoded(serialised),
            HeapState::Extreme(extreme) => {
                let [key, value] = read_key_and_value(serialised);
                self.update_extreme(extreme, key, value);
            }
            HeapState::Moments(moments) => moments.merge_encoded(serialised),
            HeapState::Counts(counts) => {
                counts.merge_encoded(serialised);
                counts.prune(self.counts_capacity());
            }
            HeapState::CountMin(sketch) => sketch.merge_encoded(serialised),
            HeapState::HyperLogLog(sketch) => sketch.merge_encoded(serialised),
            HeapState::Kmv(sketch) => sketch.merge_encoded(serialised),
        }
    }

    /// Replaces a large state with a smaller approximation, and returns the quality that its result can still have.
    ///
    /// Only the exact counts of values can grow without bound, so every other state is left unchanged.
    pub fn shrink(&self, state: &mut HeapState) -> Quality {
        let HeapState::Counts(counts) = &mut *state else { return Quality::Exact };
        let AggregateKind::ValueCounts(output) = self.aggregate.kind else { return Quality::Exact };
        if counts.len() <= 2 * VALUES_AFTER_SHRINKING {
            return Quality::Exact;
        }
        match output {
            CountsOutput::DistinctCount => self.convert_to_hyperloglog(state),
            CountsOutput::Percentile { .. } => counts.reduce_to_quantiles(VALUES_AFTER_SHRINKING),
            _ => {
                counts.prune(VALUES_AFTER_SHRINKING);
                counts.shrink_to_fit();
            }
        }
        match output {
            // Nothing can estimate the sum of the distinct values that were pruned.
            CountsOutput::DistinctSum | CountsOutput::DistinctAverage => Quality::LowerBound,
            _ => Quality::Estimated,
        }
    }

    fn is_exact_distinct_count(&self) -> bool {
        self.aggregate.kind == AggregateKind::ValueCounts(CountsOutput::DistinctCount)
    }

    /// Replaces exact counts with a sketch of the same values. Any other state is left unchanged.
    fn convert_to_hyperloglog(&self, state: &mut HeapState) {
        if let HeapState::Counts(counts) = state {
            let mut sketch = HyperLogLog::default();
            self.add_values_to_sketch(counts, &mut sketch);
            *state = HeapState::HyperLogLog(sketch);
        }
    }

    fn add_values_to_sketch(&self, counts: &ValueCounts, sketch: &mut HyperLogLog) {
        for (value, _) in counts.iter() {
            sketch.add(hash::hash_scalar(self.hash_start, value));
        }
    }
}
