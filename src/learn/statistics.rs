//! The running statistics and the bound that the models share.

use serde::{Deserialize, Serialize};

/// The mean and the variance of some values, by Welford's method.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Moments {
    pub count: f64,
    pub mean: f64,
    /// The sum of the squared deviations from the mean.
    pub squares: f64,
}

impl Moments {
    pub fn add(&mut self, value: f64) {
        let deviation = value - self.mean;
        self.count += 1.0;
        self.mean += deviation / self.count;
        self.squares += deviation * (value - self.mean);
    }

    #[must_use]
    pub fn merged(self, other: Moments) -> Moments {
        let (count, difference) = (self.count + other.count, other.mean - self.mean);
        let share = other.count / count.max(1.0);
        let squares = self.squares + other.squares + difference * difference * self.count * share;
        Moments { count, mean: self.mean + difference * share, squares }
    }

    pub fn variance(self) -> f64 {
        self.squares / self.count.max(1.0)
    }

    /// Halves the weight of the past whenever it exceeds `max_count`, so that the statistics follow a change.
    pub fn forget_beyond(&mut self, max_count: f64) {
        if self.count > max_count {
            self.count /= 2.0;
            self.squares /= 2.0;
        }
    }
}

/// Whether `count` examples are enough to choose the best of several tests. `lead` is its advantage over the second best,
/// as a share of the range of merits. Two tests that are almost equally good are treated as a tie.
pub fn is_hoeffding_bound_met(lead: f64, range: f64, count: f64) -> bool {
    const ERROR_PROBABILITY: f64 = 1e-7;
    const TIE: f64 = 0.125;
    let bound = range * (-ERROR_PROBABILITY.ln() / (2.0 * count)).sqrt();
    lead > bound || bound < TIE
}

/// Returns the index of the first of the largest values.
pub fn index_of_max(values: impl IntoIterator<Item = f64>) -> Option<usize> {
    values
        .into_iter()
        .enumerate()
        .reduce(|best, next| if next.1 > best.1 { next } else { best })
        .map(|(index, _)| index)
}

/// Formats a number with four significant digits.
pub fn rounded(value: f64) -> String {
    let value: f64 = format!("{value:.3e}").parse().unwrap_or(value);
    if value == 0.0 || (1e-4..1e15).contains(&value.abs()) { value.to_string() } else { format!("{value:e}") }
}
