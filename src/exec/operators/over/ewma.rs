//! An exponential average and variance, and the baseline and score that follow from them.

use crate::sql::physical::{Learning, Lesson};
use crate::types::{Cell, Column, Type, float_to_word};

/// Without a least deviation of the query's own, a steady series is taken to vary by this share of its mean.
const MIN_RELATIVE_DEVIATION: f64 = 0.01;

#[derive(Clone, Copy, Default)]
// @rename Learned EwmaState
pub struct Learned {
    pub values: u64,
    pub mean: f64,
    pub variance: f64,
}

impl Learned {
    /// Answers one row, and learns from it.
    pub fn step(&mut self, learning: Learning, values: &Column, row: usize) -> Cell<'static> {
        let (before, x) = (*self, (!values.is_null(row)).then(|| values.number(row)));
        if let Some(x) = x {
            self.learn(x, learning.alpha);
        }
        let is_warm = before.values >= learning.rows;
        let answer = match learning.gives {
            Lesson::IsWarmingUp => return Cell::Word((!is_warm).into()),
            Lesson::Average => (self.values > 0).then_some(self.mean),
            Lesson::Baseline => is_warm.then_some(before.mean),
            Lesson::Score(least) => x.filter(|_| is_warm).map(|x| before.score(x, least, values.ty)),
        };
        answer.and_then(float_to_word).map_or(Cell::Null, Cell::Word)
    }

    fn learn(&mut self, x: f64, alpha: f64) {
        let (distance, alpha) = (x - self.mean, if self.values == 0 { 1.0 } else { alpha });
        let variance = if alpha < 1.0 { (1.0 - alpha) * (self.variance + alpha * distance * distance) } else { 0.0 };
        // One absurd value must not leave it infinite for ever.
        *self =
            Learned { values: self.values + 1, mean: self.mean + alpha * distance, variance: variance.min(f64::MAX) };
    }

    fn score(self, x: f64, least: Option<f64>, ty: Type) -> f64 {
        let smallest_step = if ty == Type::Integer || self.mean == 0.0 { 1.0 } else { 0.0 };
        let least = least.unwrap_or((MIN_RELATIVE_DEVIATION * self.mean.abs()).max(smallest_step));
        (x - self.mean) / self.variance.sqrt().max(least)
    }
}
