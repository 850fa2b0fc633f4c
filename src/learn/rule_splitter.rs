//! Finds the condition with which a regression rule should be extended: the one that most reduces the target's variance.
//!
//! The first values of each feature become its candidate thresholds, so the memory is bounded and suits any scale.

use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::statistics::{Moments, is_hoeffding_bound_met};

pub const MAX_THRESHOLDS: usize = 32;
/// An extension is considered after this many examples.
const GRACE_EXAMPLES: f64 = 200.0;
const MIN_SIDE_EXAMPLES: f64 = 10.0;

/// The targets of the examples whose feature is at most `threshold`, and above the previous bin's threshold.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bin {
    threshold: f64,
    targets: Moments,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RuleSplitter {
    /// The bins of each feature. The last bin has an infinite threshold.
    features: Vec<Vec<Bin>>,
    targets: Moments,
}

impl RuleSplitter {
    pub fn add(&mut self, features: &[f64], target: f64) {
        self.targets.add(target);
        self.features
            .resize_with(features.len(), || vec![Bin { threshold: f64::INFINITY, targets: Moments::default() }]);
        for (bins, &value) in self.features.iter_mut().zip(features).filter(|(_, value)| !value.is_nan()) {
            let index = bins.partition_point(|bin| bin.threshold < value);
            if bins.len() < MAX_THRESHOLDS && bins.get(index).is_none_or(|bin| bin.threshold != value) {
                bins.insert(index, Bin { threshold: value, targets: Moments::default() });
            }
            bins.get_mut(index).into_iter().for_each(|bin| bin.targets.add(target));
        }
    }

    /// Returns the best condition and the targets that pass it, if the examples prove that it is the best.
    pub fn find_condition(&self) -> Option<(Condition, Moments)> {
        if self.targets.count % GRACE_EXAMPLES != 0.0 {
            return None;
        }
        let mut candidates =
            Vec::from_iter((0..).zip(&self.features).filter_map(|(feature, bins)| best_condition(feature, bins)));
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        let &(merit, condition, targets) = candidates.first()?;
        let lead = 1.0 - candidates.get(1).map_or(0.0, |second| second.0 / merit);
        (merit > 0.0 && is_hoeffding_bound_met(lead, 1.0, self.targets.count)).then_some((condition, targets))
    }
}

/// Returns the reduction in squared error of a feature's best threshold, and the side of it that has the lower variance.
fn best_condition(feature: usize, bins: &[Bin]) -> Option<(f64, Condition, Moments)> {
    let sum = |bins: &[Bin]| bins.iter().fold(Moments::default(), |sum, bin| sum.merged(bin.targets));
    let total = sum(bins);
    let candidates = (1..bins.len()).filter_map(|index| {
        let (below, above) = (sum(&bins[..index]), sum(&bins[index..]));
        let is_above = above.variance() < below.variance();
        let covered = if is_above { above } else { below };
        let holds_for_null = covered.count > total.count / 2.0;
        let condition = Condition { feature, threshold: bins[index - 1].threshold, is_above, holds_for_null };
        (below.count.min(above.count) >= MIN_SIDE_EXAMPLES).then_some((
            total.squares - below.squares - above.squares,
            condition,
            covered,
        ))
    });
    candidates.max_by(|a, b| a.0.total_cmp(&b.0))
}
