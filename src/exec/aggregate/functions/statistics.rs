//! The aggregates that are computed from exact sums: `sum`, `avg` and `margin` of floats, variance, standard deviation,
//! skewness and kurtosis.

use super::heap::{Arguments, HeapAggregate, float_or_null, word_or_null};
use crate::exec::aggregate::state_arena::HeapState;
use crate::sketch::{ExactSum, Moments, PopulationStatistics};
use crate::sql::physical::{AggregateKind, Moment};
use crate::types::{Column, ScalarRef, float_to_word, word_to_float};

/// The 97.5th percentile of the standard normal distribution, which bounds a two-sided 95% confidence interval.
const Z_95: f64 = 1.959_963_984_540_054;

/// Returns, as the word of a float, the half-width of the 95% confidence interval of an estimate with this variance.
pub fn margin_of_error(variance: f64) -> Option<i64> {
    float_to_word(Z_95 * variance.sqrt())
}

impl HeapState for ExactSum {
    fn owned_bytes(&self) -> usize {
        self.allocated_bytes()
    }
}

/// The sum or the average of floats, or the margin of such a sum, whose state is the variance that sampling adds.
pub struct FloatSum(pub AggregateKind);

impl HeapAggregate for FloatSum {
    type State = ExactSum;

    fn new_state(&self) -> ExactSum {
        ExactSum::default()
    }

    #[inline]
    fn update(&self, sum: &mut ExactSum, [value, _]: Arguments, weight: u64) {
        let value = word_to_float(value.as_word().unwrap_or(0));
        match self.0 {
            AggregateKind::Margin(_) if weight == 1 => {}
            // A value x that was kept with probability 1/w adds w(w-1)x² to an unbiased estimate of the sum's variance.
            AggregateKind::Margin(_) => sum.add(value.powi(2).min(f64::MAX), weight * (weight - 1)),
            _ => sum.add(value, weight),
        }
    }

    fn merge(&self, sum: &mut ExactSum, saved: &[u8]) {
        sum.merge_encoded(saved);
    }

    fn save(&self, sum: &ExactSum, out: &mut Vec<u8>) {
        sum.encode(out);
    }

    fn finish(&self, sum: &ExactSum, value_count: u64, out: &mut Column) {
        out.push(match self.0 {
            AggregateKind::Margin(_) => word_or_null(margin_of_error(sum.to_f64())),
            AggregateKind::Average => float_or_null(sum.to_f64() / value_count as f64),
            _ => float_or_null(sum.to_f64()),
        });
    }

    /// The word 0 is the float 0.
    fn empty_result(&self) -> ScalarRef<'static> {
        if matches!(self.0, AggregateKind::Margin(_)) { ScalarRef::Inline(0) } else { ScalarRef::Null }
    }
}

impl HeapState for Moments {
    fn owned_bytes(&self) -> usize {
        self.allocated_bytes()
    }
}

/// A statistic whose state is the sums of the values' powers.
pub struct Statistic {
    pub moment: Moment,
    pub is_float: bool,
}

impl HeapAggregate for Statistic {
    type State = Moments;

    fn new_state(&self) -> Moments {
        Moments::new(match self.moment {
            Moment::Variance { .. } | Moment::StandardDeviation { .. } => 2,
            Moment::Skewness => 3,
            Moment::Kurtosis { .. } => 4,
        })
    }

    #[inline]
    fn update(&self, moments: &mut Moments, [value, _]: Arguments, weight: u64) {
        let word = value.as_word().unwrap_or(0);
        if self.is_float { moments.add_float(word_to_float(word), weight) } else { moments.add_integer(word, weight) }
    }

    fn merge(&self, moments: &mut Moments, saved: &[u8]) {
        moments.merge_encoded(saved);
    }

    fn save(&self, moments: &Moments, out: &mut Vec<u8>) {
        moments.encode(out);
    }

    fn finish(&self, moments: &Moments, _value_count: u64, out: &mut Column) {
        out.push(float_or_null(statistic(moments, self.moment)));
    }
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
