//! The exponentially weighted moving average and variance behind `ewma`, `baseline`, `zscore` and `warming_up`.

use crate::sql::physical::{Ewma, EwmaOutput};
use crate::types::{Column, ScalarRef, Type, float_to_word};

/// The default minimum deviation, as a fraction of the mean. Without a minimum, the smallest change in a constant
/// series would have an infinite z-score.
const MIN_RELATIVE_DEVIATION: f64 = 0.01;

/// The moving average and variance of one partition's series.
#[derive(Clone, Copy, Default)]
pub struct EwmaState {
    /// The number of non-NULL values seen so far.
    pub count: u64,
    pub mean: f64,
    pub variance: f64,
}

impl EwmaState {
    /// Adds one row's value to the series, and returns the function's result for that row.
    ///
    /// The baseline and the z-score use the state from before the row, so that an outlier does not mask itself.
    pub fn evaluate(&mut self, ewma: Ewma, values: &Column, row: usize) -> ScalarRef<'static> {
        let before = *self;
        let value = (!values.is_null(row)).then(|| values.f64_at(row));
        if let Some(value) = value {
            self.update(value, ewma.alpha);
        }
        let is_warm = before.count >= ewma.warm_up_rows;
        let result = match ewma.output {
            EwmaOutput::IsWarmingUp => return ScalarRef::Inline((!is_warm).into()),
            EwmaOutput::Average => (self.count > 0).then_some(self.mean),
            EwmaOutput::Baseline => is_warm.then_some(before.mean),
            EwmaOutput::ZScore(min_deviation) => {
                value.filter(|_| is_warm).map(|value| before.z_score(value, min_deviation, values.ty))
            }
        };
        result.and_then(float_to_word).map_or(ScalarRef::Null, ScalarRef::Inline)
    }

    /// Adds a value with the weight `alpha`. The first value of a series becomes the mean.
    fn update(&mut self, value: f64, alpha: f64) {
        let alpha = if self.count == 0 { 1.0 } else { alpha };
        let distance = value - self.mean;
        let variance = if alpha < 1.0 { (1.0 - alpha) * (self.variance + alpha * distance * distance) } else { 0.0 };
        self.count += 1;
        self.mean += alpha * distance;
        // An infinite variance would never decay, so one extreme value would disable the z-score for good.
        self.variance = variance.min(f64::MAX);
    }

    /// Returns how many standard deviations `value` is above the mean.
    ///
    /// The deviation is at least `min_deviation`. The default minimum is [`MIN_RELATIVE_DEVIATION`] of the mean, and at
    /// least 1 if the series is of integers or its mean is 0.
    fn z_score(self, value: f64, min_deviation: Option<f64>, value_type: Type) -> f64 {
        let absolute_floor = if value_type == Type::Integer || self.mean == 0.0 { 1.0 } else { 0.0 };
        let min_deviation = min_deviation.unwrap_or((MIN_RELATIVE_DEVIATION * self.mean.abs()).max(absolute_floor));
        (value - self.mean) / self.variance.sqrt().max(min_deviation)
    }
}
