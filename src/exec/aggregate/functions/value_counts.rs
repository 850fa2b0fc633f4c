//! The aggregates that count the occurrences of each value: percentiles, entropy, modes, sums of distinct values, and
//! heavy hitters.

use std::fmt::Write;

use super::heap::{Arguments, HeapAggregate, float_or_null, word_or_null};
use super::sum::divide_sum;
use crate::exec::aggregate::state_arena::HeapState;
use crate::sketch::{ExactSum, ValueCounts};
use crate::sql::physical::{Aggregate, CountsOutput, HeavyHitters};
use crate::types::{Column, Quality, ScalarRef, Type, word_to_float};

/// The minimum number of values that a heavy-hitter aggregate keeps counts for.
const MIN_TRACKED_VALUES: usize = 1024;
/// A heavy-hitter aggregate keeps counts for this many times the number of values that it can report.
const TRACKED_PER_REPORTED_VALUE: usize = 10;

impl HeapState for ValueCounts {
    fn owned_bytes(&self) -> usize {
        self.allocated_bytes()
    }
}

/// Returns how often a value counts in a row of this weight. `count` is the aggregate's second argument.
#[inline]
pub fn occurrences(count: ScalarRef, weight: u64) -> u64 {
    (count.as_word().unwrap_or(0).max(0) as u64).saturating_mul(weight)
}

/// An aggregate that is computed from an exact count of every value.
pub struct ExactCounts {
    pub aggregate: Aggregate,
    pub output: CountsOutput,
}

impl HeapAggregate for ExactCounts {
    type State = ValueCounts;

    fn new_state(&self) -> ValueCounts {
        ValueCounts::default()
    }

    #[inline]
    fn update(&self, counts: &mut ValueCounts, [value, _]: Arguments, weight: u64) {
        counts.add(value, weight);
    }

    fn merge(&self, counts: &mut ValueCounts, saved: &[u8]) {
        counts.merge_encoded(saved);
    }

    fn save(&self, counts: &ValueCounts, out: &mut Vec<u8>) {
        counts.encode(out);
    }

    fn finish(&self, counts: &ValueCounts, _value_count: u64, out: &mut Column) {
        out.push(counts_result(&self.aggregate, counts, self.output, &mut Vec::new()));
    }

    /// The word 0 is the float 0.
    fn empty_result(&self) -> ScalarRef<'static> {
        if self.output == CountsOutput::Entropy { ScalarRef::Inline(0) } else { ScalarRef::Null }
    }

    fn shrink(&self, counts: &mut ValueCounts, kept_values: usize) -> Quality {
        if counts.len() <= 2 * kept_values {
            return Quality::Exact;
        }
        if let CountsOutput::Percentile { .. } = self.output {
            counts.reduce_to_quantiles(kept_values);
        } else {
            counts.prune(kept_values);
            counts.shrink_to_fit();
        }
        match self.output {
            // Nothing can estimate the sum of the distinct values that were pruned.
            CountsOutput::DistinctSum | CountsOutput::DistinctAverage | CountsOutput::Encoded => Quality::LowerBound,
            _ => Quality::Estimated,
        }
    }
}

/// An aggregate that reports the most frequent values, from a bounded number of counts.
pub struct Frequent {
    hitters: HeavyHitters,
    argument_type: Type,
    /// The counts are pruned to this number of values.
    capacity: usize,
}

impl Frequent {
    pub fn new(aggregate: &Aggregate, hitters: HeavyHitters) -> Frequent {
        let tracked_values = match hitters {
            HeavyHitters::TopK(k) => TRACKED_PER_REPORTED_VALUE * k,
            HeavyHitters::MinShare(share) => (TRACKED_PER_REPORTED_VALUE as f64 / share) as usize,
            HeavyHitters::Mode => 0,
        };
        Frequent { hitters, argument_type: aggregate.argument_type, capacity: tracked_values.max(MIN_TRACKED_VALUES) }
    }
}

impl HeapAggregate for Frequent {
    type State = ValueCounts;

    fn new_state(&self) -> ValueCounts {
        ValueCounts::default()
    }

    #[inline]
    fn update(&self, counts: &mut ValueCounts, [value, count]: Arguments, weight: u64) {
        let occurrences = occurrences(count, weight);
        if occurrences > 0 {
            counts.add(value, occurrences);
            counts.prune(self.capacity);
        }
    }

    fn merge(&self, counts: &mut ValueCounts, saved: &[u8]) {
        counts.merge_encoded(saved);
        counts.prune(self.capacity);
    }

    fn save(&self, counts: &ValueCounts, out: &mut Vec<u8>) {
        counts.encode(out);
    }

    fn finish(&self, counts: &ValueCounts, _value_count: u64, out: &mut Column) {
        match self.hitters {
            HeavyHitters::Mode => out.push(mode(counts)),
            _ => out.push(ScalarRef::Bytes(format_heavy_hitters(self, counts).as_bytes())),
        }
    }
}

/// Computes an aggregate that is a function of the number of occurrences of each value.
fn counts_result<'a>(
    aggregate: &Aggregate,
    counts: &'a ValueCounts,
    output: CountsOutput,
    buffer: &'a mut Vec<u8>,
) -> ScalarRef<'a> {
    match output {
        CountsOutput::Encoded => {
            counts.encode(buffer);
            ScalarRef::Bytes(buffer)
        }
        CountsOutput::DistinctCount => ScalarRef::Inline(counts.len() as i64),
        CountsOutput::Entropy => float_or_null(counts.entropy()),
        CountsOutput::Mode => mode(counts),
        CountsOutput::DistinctSum => divide_distinct_sum(aggregate, counts, 1),
        CountsOutput::DistinctAverage => divide_distinct_sum(aggregate, counts, counts.len() as u64),
        CountsOutput::Percentile { fraction, interpolates: false, descending } => {
            counts.discrete_percentile(fraction, descending)
        }
        CountsOutput::Percentile { fraction, interpolates: true, descending } => {
            continuous_percentile(aggregate, counts, if descending { 1.0 - fraction } else { fraction })
        }
    }
}

/// Returns the most frequent value. Among equally frequent values, returns the smallest.
fn mode(counts: &ValueCounts) -> ScalarRef<'_> {
    let most_frequent = counts.iter().min_by(|(a, a_count), (b, b_count)| b_count.cmp(a_count).then(a.cmp(b)));
    most_frequent.map_or(ScalarRef::Null, |(value, _)| value)
}

/// Returns the sum of the distinct values, divided by `divisor`.
fn divide_distinct_sum(aggregate: &Aggregate, counts: &ValueCounts, divisor: u64) -> ScalarRef<'static> {
    let words = counts.iter().filter_map(|(value, _)| value.as_word());
    if aggregate.argument_type == Type::Float {
        let mut sum = ExactSum::default();
        for word in words {
            sum.add(word_to_float(word), 1);
        }
        float_or_null(sum.to_f64() / divisor as f64)
    } else {
        word_or_null(divide_sum(words.map(i128::from).sum(), divisor, aggregate.result_type))
    }
}

/// Returns the value at `fraction` of the ascending order, interpolated linearly between the two nearest rows.
fn continuous_percentile(aggregate: &Aggregate, counts: &ValueCounts, fraction: f64) -> ScalarRef<'static> {
    let rank = fraction * counts.total.saturating_sub(1) as f64;
    let [ScalarRef::Inline(low), ScalarRef::Inline(high)] = counts.values_at_ranks([rank as u64, rank.ceil() as u64])
    else {
        return ScalarRef::Null;
    };
    if aggregate.result_type == Type::Float {
        let to_float =
            |word: i64| if aggregate.argument_type == Type::Float { word_to_float(word) } else { word as f64 };
        float_or_null(to_float(low) + (to_float(high) - to_float(low)) * rank.fract())
    } else {
        ScalarRef::Inline(low.saturating_add_unsigned((high.abs_diff(low) as f64 * rank.fract()) as u64))
    }
}

/// Formats the heavy hitters as text such as `443=9120, 80=311`, with the most frequent value first.
fn format_heavy_hitters(spec: &Frequent, counts: &ValueCounts) -> String {
    let mut most_frequent = counts.sorted_by_frequency();
    match spec.hitters {
        HeavyHitters::MinShare(share) => {
            // Each pruning subtracted the same amount from more than `capacity` counts. A single count is
            // therefore too low by at most the total of the subtractions divided by that capacity.
            let remaining = most_frequent.iter().fold(0u64, |sum, (_, count)| sum.saturating_add(*count));
            let max_error = counts.total.saturating_sub(remaining) / spec.capacity as u64;
            most_frequent.retain(|(_, count)| count.saturating_add(max_error) as f64 >= share * counts.total as f64);
        }
        HeavyHitters::TopK(k) => most_frequent.truncate(k),
        HeavyHitters::Mode => {}
    }
    let mut text = String::new();
    for (value, count) in most_frequent {
        let separator = if text.is_empty() { "" } else { ", " };
        // Writing to a `String` cannot fail.
        let _ = write!(text, "{separator}{}={count}", value.display(spec.argument_type));
    }
    text
}
