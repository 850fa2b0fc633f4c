//! A leaf of a Hoeffding tree, which models each feature of each class as a normal distribution.
//!
//! The distributions serve both to choose the leaf's split, and to predict by naive Bayes.

use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::statistics::{Moments, index_of_max, is_hoeffding_bound_met};

/// A split is considered after this many examples.
const GRACE_EXAMPLES: f64 = 200.0;
const THRESHOLDS_PER_FEATURE: usize = 10;
/// Each side of a split must get this share of the examples.
const MIN_BRANCH_SHARE: f64 = 0.01;
/// A feature that is constant in one class gets this share of its variance over all classes.
const MIN_VARIANCE_SHARE: f64 = 1e-4;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Distribution {
    moments: Moments,
    min: f64,
    max: f64,
}

impl Distribution {
    fn add(&mut self, value: f64) {
        let is_first = self.moments.count == 0.0;
        (self.min, self.max) = if is_first { (value, value) } else { (self.min.min(value), self.max.max(value)) };
        self.moments.add(value);
    }

    /// Estimates the number of values up to a threshold.
    fn count_up_to(&self, threshold: f64) -> f64 {
        if threshold >= self.max {
            self.moments.count
        } else if threshold < self.min {
            0.0
        } else {
            // This logistic curve is within 0.01 of the normal distribution function.
            let z = (threshold - self.moments.mean) / self.moments.variance().sqrt().max(f64::MIN_POSITIVE);
            self.moments.count / (1.0 + (-1.702 * z).exp())
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct ClassStatistics {
    /// The number of examples, including the share that the leaf has inherited from its parent.
    count: f64,
    /// One for each feature. The list is empty until the leaf has had an example of the class.
    features: Vec<Distribution>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Leaf {
    classes: Vec<ClassStatistics>,
    /// The leaf's own examples.
    example_count: f64,
    /// How many more examples naive Bayes has got right than the majority class has.
    bayes_lead: f64,
}

pub struct Split {
    pub condition: Condition,
    /// The leaves for the examples that fail and that pass the condition.
    pub children: [Leaf; 2],
}

/// A class, and the probability that the model gives it.
#[derive(Clone, Copy)]
pub struct Vote {
    pub class: usize,
    pub probability: f64,
    /// Whether the class is the most likely by naive Bayes. Otherwise it is the leaf's majority class.
    pub is_by_bayes: bool,
}

fn entropy(counts: &[f64]) -> f64 {
    let total: f64 = counts.iter().sum();
    counts.iter().filter(|&&count| count > 0.0).map(|count| -count / total * (count / total).log2()).sum()
}

impl Leaf {
    pub fn total_count(&self) -> f64 {
        self.classes.iter().map(|class| class.count).sum()
    }

    pub fn uses_bayes(&self) -> bool {
        self.bayes_lead > 0.0
    }

    pub fn majority(&self) -> Option<Vote> {
        let class = index_of_max(self.classes.iter().map(|class| class.count))?;
        Some(Vote { class, probability: self.classes[class].count / self.total_count(), is_by_bayes: false })
    }

    /// Returns the distribution of a feature in each class that has had a value of it.
    fn distributions(&self, feature: usize) -> impl Iterator<Item = &Distribution> {
        self.classes.iter().filter_map(move |class| class.features.get(feature).filter(|it| it.moments.count > 0.0))
    }

    fn naive_bayes(&self, features: &[f64]) -> Option<Vote> {
        let prior = |class: &ClassStatistics| if class.features.is_empty() { f64::MIN } else { class.count.ln() };
        let mut scores = Vec::from_iter(self.classes.iter().map(prior));
        for (feature, value) in features.iter().enumerate().filter(|(_, value)| !value.is_nan()) {
            let pooled = self.distributions(feature).fold(Moments::default(), |sum, it| sum.merged(it.moments));
            if pooled.variance() < 1e-200 {
                continue;
            }
            for (score, class) in scores.iter_mut().zip(&self.classes) {
                let own = class.features.get(feature).map(|it| it.moments).filter(|moments| moments.count > 0.0);
                // A class with few examples borrows some of the pooled variance.
                let own = own.unwrap_or(pooled);
                let variance = own.variance() + pooled.variance() * (MIN_VARIANCE_SHARE + 1.0 / own.count.powi(2));
                *score -= 0.5 * (((value - own.mean).powi(2) / variance).min(1e6) + variance.ln());
            }
        }
        let class = index_of_max(scores.iter().copied())?;
        let probability = 1.0 / scores.iter().map(|score| (score - scores[class]).exp()).sum::<f64>();
        Some(Vote { class, probability, is_by_bayes: true })
    }

    pub fn predict(&self, features: &[f64]) -> Option<Vote> {
        if self.uses_bayes() { self.naive_bayes(features) } else { self.majority() }
    }

    /// Learns an example, and returns whether the leaf would have predicted its class.
    pub fn learn(&mut self, features: &[f64], class: usize) -> bool {
        let [by_majority, by_bayes] =
            [self.majority(), self.naive_bayes(features)].map(|vote| vote.is_some_and(|vote| vote.class == class));
        let was_right = if self.uses_bayes() { by_bayes } else { by_majority };
        self.bayes_lead += f64::from(i8::from(by_bayes) - i8::from(by_majority));

        self.classes.resize(self.classes.len().max(class + 1), ClassStatistics::default());
        let statistics = &mut self.classes[class];
        statistics.count += 1.0;
        statistics.features.resize(features.len(), Distribution::default());
        let values = statistics.features.iter_mut().zip(features).filter(|(_, value)| !value.is_nan());
        values.for_each(|(distribution, &value)| distribution.add(value));
        self.example_count += 1.0;
        was_right
    }

    /// Returns the best split, if one is due and the examples prove that it is the best.
    pub fn find_split(&self, feature_count: usize) -> Option<Split> {
        let class_count = self.classes.iter().filter(|class| !class.features.is_empty()).count();
        if self.example_count % GRACE_EXAMPLES != 0.0 || class_count < 2 {
            return None;
        }
        let mut splits = Vec::from_iter((0..feature_count).filter_map(|feature| self.best_split_on(feature)));
        splits.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        let runner_up = splits.get(1).map_or(0.0, |(gain, _)| *gain);
        let (gain, split) = splits.into_iter().next()?;
        let is_proven = is_hoeffding_bound_met(gain - runner_up, (class_count as f64).log2(), self.example_count);
        (is_proven && gain > 0.0).then_some(split)
    }

    /// Returns the information gain and the split of the best threshold for a feature.
    fn best_split_on(&self, feature: usize) -> Option<(f64, Split)> {
        let (min, max) =
            self.distributions(feature).map(|it| (it.min, it.max)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        let distributions =
            Vec::from_iter(self.classes.iter().map(|class| class.features.get(feature).copied().unwrap_or_default()));
        let counts = Vec::from_iter(distributions.iter().map(|it| it.moments.count));
        let total: f64 = counts.iter().sum();

        let even = (1..=THRESHOLDS_PER_FEATURE)
            .map(|step| min + (max - min) * step as f64 / (THRESHOLDS_PER_FEATURE + 1) as f64);
        // Traffic has heavy tails, which would put all the evenly spaced thresholds far above most of the values.
        let means = Vec::from_iter(self.distributions(feature).map(|it| it.moments.mean));
        let candidates = even.chain(means).filter_map(|threshold| {
            let below = Vec::from_iter(distributions.iter().map(|it| it.count_up_to(threshold)));
            let above = Vec::from_iter(counts.iter().zip(&below).map(|(count, below)| count - below));
            let share = above.iter().sum::<f64>() / total;
            let gain = entropy(&counts) - share * entropy(&above) - (1.0 - share) * entropy(&below);
            let condition = Condition { feature, threshold, is_above: true, holds_for_null: share > 0.5 };
            // A feature that is often NULL says nothing about those examples.
            (share.min(1.0 - share) >= MIN_BRANCH_SHARE)
                .then(|| (gain * total / self.example_count, condition, [below, above]))
        });
        let (gain, condition, sides) = candidates.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let child = |counts: Vec<f64>| Leaf {
            classes: counts.into_iter().map(|count| ClassStatistics { count, features: Vec::new() }).collect(),
            ..Leaf::default()
        };
        Some((gain, Split { condition, children: sides.map(child) }))
    }
}
