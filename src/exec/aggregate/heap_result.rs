//! Computes the final results of heap states: float sums, statistics, percentiles, heavy hitters and sketches.

use std::fmt::Write;

use super::heap_state::{AggregateSpec, HeapState, read_key_and_value};
use crate::sketch::{ExactSum, Moments, PopulationStatistics, ValueCounts};
use crate::sql::physical::{Aggregate, AggregateKind, CountsOutput, HeavyHitters, Moment};
use crate::types::{Column, ScalarRef, Type, float_to_word, word_to_float};

/// The 97.5th percentile of the standard normal distribution, which bounds a two-sided 95% confidence interval.
const Z_95: f64 = 1.959_963_984_540_054;

/// Appends the result of one group to `out`.
///
/// `state` is `None` if no value has been added to the group. `value_count` is the number of its non-NULL arguments.
pub fn finish_heap_state(spec: &AggregateSpec, state: Option<&HeapState>, value_count: u64, out: &mut Column) {
    let aggregate = &spec.aggregate;
    let Some(state) = state else {
        out.push(empty_result(aggregate.kind));
        return;
    };
    // The storage for a result that is a byte string.
    let mut bytes = Vec::new();
    let result = match (state, aggregate.kind) {
        (HeapState::Sum(variance), AggregateKind::Margin(_)) => word_or_null(margin_of_error(variance.to_f64())),
        (HeapState::Sum(sum), AggregateKind::Average) => float_or_null(sum.to_f64() / value_count as f64),
        (HeapState::Sum(sum), _) => float_or_null(sum.to_f64()),
        (HeapState::Extreme(serialised), kind) => {
            let [key, value] = read_key_and_value(serialised);
            if matches!(kind, AggregateKind::ArgMinMax { .. }) { value } else { key }
        }
        (HeapState::Moments(moments), AggregateKind::Moment(moment)) => float_or_null(statistic(moments, moment)),
        (HeapState::Counts(counts), AggregateKind::ValueCounts(output)) => counts_result(aggregate, counts, output),
        (HeapState::Counts(counts), AggregateKind::FrequentValues(HeavyHitters::Mode)) => mode(counts),
        (HeapState::Counts(counts), AggregateKind::FrequentValues(hitters)) => {
            bytes = format_heavy_hitters(spec, counts, hitters).into_bytes();
            ScalarRef::Bytes(&bytes)
        }
        (HeapState::HyperLogLog(sketch), _) => ScalarRef::Inline(sketch.estimate() as i64),
        // The result of `count_min` and `kmv` is the serialised sketch.
        (sketch, _) => {
            sketch.serialise(&mut bytes);
            ScalarRef::Bytes(&bytes)
        }
    };
    out.push(result);
}

/// Returns the result of an aggregate over no values. The word 0 is zero both as an integer and as a float.
fn empty_result(kind: AggregateKind) -> ScalarRef<'static> {
    match kind {
        AggregateKind::ValueCounts(CountsOutput::DistinctCount | CountsOutput::Entropy)
        | AggregateKind::Margin(_)
        | AggregateKind::HyperLogLog => ScalarRef::Inline(0),
        _ => ScalarRef::Null,
    }
}

/// Returns, as the word of a float, the half-width of the 95% confidence interval of an estimate with this variance.
pub fn margin_of_error(variance: f64) -> Option<i64> {
    float_to_word(Z_95 * variance.sqrt())
}

/// Divides a sum of integers by `divisor`, and returns the word of a value of `result_type`.
///
/// A result that is not a float is truncated towards zero. Returns `None` on overflow and on division by zero.
#[inline]
pub fn divide_sum(sum: i128, divisor: u64, result_type: Type) -> Option<i64> {
    match (result_type, divisor) {
        (Type::Float, _) => float_to_word(sum as f64 / divisor as f64),
        (_, 1) => sum.try_into().ok(),
        _ => sum.checked_div(divisor.into())?.try_into().ok(),
    }
}

fn word_or_null(word: Option<i64>) -> ScalarRef<'static> {
    word.map_or(ScalarRef::Null, ScalarRef::Inline)
}

/// Converts a float to a scalar, which is NULL if the float is not finite.
fn float_or_null(value: f64) -> ScalarRef<'static> {
    word_or_null(float_to_word(value))
}

/// Computes a variance, a standard deviation, a skewness or an excess kurtosis.
///
/// If the group has too few values for the statistic, a division by zero makes the result infinite or NaN, and so NULL.
fn statistic(moments: &Moments, moment: Moment) -> f64 {
    // These are the population's statistics. The formulas below apply the usual corrections for a sample of size n.
    let PopulationStatistics { count: n, variance: population_variance, skewness, kurtosis } = moments.statistics();
    let variance = |is_sample: bool| if is_sample { population_variance * n / (n - 1.0) } else { population_variance };
    match moment {
        Moment::Variance { is_sample } => variance(is_sample),
        Moment::StandardDeviation { is_sample } => variance(is_sample).sqrt(),
        Moment::Skewness => skewness * (n * (n - 1.0)).sqrt() / (n - 2.0),
        Moment::Kurtosis { is_sample: true } => {
            ((n + 1.0) * (kurtosis - 3.0) + 6.0) * (n - 1.0) / ((n - 2.0) * (n - 3.0))
        }
        Moment::Kurtosis { is_sample: false } => kurtosis - 3.0,
    }
}

/// Computes an aggregate that is a function of the number of occurrences of each value.
fn counts_result<'a>(aggregate: &Aggregate, counts: &'a ValueCounts, output: CountsOutput) -> ScalarRef<'a> {
    match output {
        CountsOutput::DistinctCount => ScalarRef::Inline(counts.len() as i64),
        CountsOutput::Entropy => float_or_null(counts.entropy()),
        CountsOutput::Mode => mode(counts),
        CountsOutput::DistinctSum => divide_distinct_sum(aggregate, counts, 1),
        CountsOutput::DistinctAverage => divide_distinct_sum(aggregate, counts, counts.len() as u64),
        CountsOutput::Percentile { fraction, interpolates: false, descending } => {
            discrete_percentile(counts, fraction, descending)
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

/// Returns the first value, in ascending or descending order, at which the cumulative share of rows reaches `fraction`.
fn discrete_percentile(counts: &ValueCounts, fraction: f64, is_descending: bool) -> ScalarRef<'_> {
    // The zero-based rank is `ceil(fraction * total) - 1`. It is derived from the number of rows after it, so that a
    // rounding error does not turn 0.7 of 10 rows into a little more than 7.
    let rows_after = (counts.total as f64 - fraction * counts.total as f64) as u64;
    let rank = counts.total.saturating_sub(rows_after).saturating_sub(1);
    let ascending_rank = if is_descending { counts.total.saturating_sub(rank + 1) } else { rank };
    let [value] = counts.values_at_ranks([ascending_rank]);
    value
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
fn format_heavy_hitters(spec: &AggregateSpec, counts: &ValueCounts, hitters: HeavyHitters) -> String {
    let mut most_frequent = counts.sorted_by_frequency();
    match hitters {
        HeavyHitters::MinShare(share) => {
            // Each pruning subtracted the same amount from more than `counts_capacity` counts. A single count is
            // therefore too low by at most the total of the subtractions divided by that capacity.
            let remaining = most_frequent.iter().fold(0u64, |sum, (_, count)| sum.saturating_add(*count));
            let max_error = counts.total.saturating_sub(remaining) / spec.counts_capacity() as u64;
            most_frequent.retain(|(_, count)| count.saturating_add(max_error) as f64 >= share * counts.total as f64);
        }
        HeavyHitters::TopK(k) => most_frequent.truncate(k),
        HeavyHitters::Mode => {}
    }
    let mut text = String::new();
    for (value, count) in most_frequent {
        let separator = if text.is_empty() { "" } else { ", " };
        // Writing to a `String` cannot fail.
        let _ = write!(text, "{separator}{}={count}", value.display(spec.aggregate.argument_type));
    }
    text
}
