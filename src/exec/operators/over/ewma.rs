//! An exponential average and variance, and the baseline and score that follow from them.

use crate::sql::physical::{Ewma, EwmaOutput};
use crate::types::{Column, ScalarRef, Type, float_to_word};

/// Without a least deviation of the query's own, a steady series is taken to vary by this share of its mean.
const MIN_RELATIVE_DEVIATION: f64 = 0.01;

#[derive(Clone, Copy, Default)]
pub struct EwmaState {
    pub values: u64,
    pub mean: f64,
    pub variance: f64,
}

impl EwmaState {
    /// Answers one row, and learns from it.
    pub fn step(&mut self, learning: Ewma, values: &Column, row: usize) -> ScalarRef<'static> {
        let (before, x) = (*self, (!values.is_null(row)).then(|| values.number(row)));
        if let Some(x) = x {
            self.learn(x, learning.alpha);
        }
        let is_warm = before.values >= learning.rows;
        let answer = match learning.gives {
            EwmaOutput::IsWarmingUp => return ScalarRef::Word((!is_warm).into()),
            EwmaOutput::Average => (self.values > 0).then_some(self.mean),
            EwmaOutput::Baseline => is_warm.then_some(before.mean),
            EwmaOutput::Score(least) => x.filter(|_| is_warm).map(|x| before.score(x, least, values.ty)),
        };
        answer.and_then(float_to_word).map_or(ScalarRef::Null, ScalarRef::Word)
    }

    fn learn(&mut self, x: f64, alpha: f64) {
        let (distance, alpha) = (x - self.mean, if self.values == 0 { 1.0 } else { alpha });
        let variance = if alpha < 1.0 { (1.0 - alpha) * (self.variance + alpha * distance * distance) } else { 0.0 };
        // One absurd value must not leave it infinite for ever.
        *self =
            EwmaState { values: self.values + 1, mean: self.mean + alpha * distance, variance: variance.min(f64::MAX) };
    }

    fn score(self, x: f64, least: Option<f64>, ty: Type) -> f64 {
        let smallest_step = if ty == Type::Integer || self.mean == 0.0 { 1.0 } else { 0.0 };
        let least = least.unwrap_or((MIN_RELATIVE_DEVIATION * self.mean.abs()).max(smallest_step));
        (x - self.mean) / self.variance.sqrt().max(least)
    }
}
