//! Adaptive model rules (Almeida, Ferreira and Gama), which predict a number.
//!
//! The rules are ordered, and the first that covers an example predicts it and learns from it. The default rule covers the
//! rest, and starts a new rule when it finds a condition. Each rule predicts with its mean or with a linear model, whichever
//! has been more accurate lately. A rule whose errors rise is removed.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::adwin::{Adwin, MAX_BUCKETS};
use super::condition::{Condition, describe_conditions};
use super::rule_splitter::{Bin, MAX_THRESHOLDS, RuleSplitter};
use super::statistics::{Moments, rounded};

const MAX_RULES: usize = 128;
const MAX_CONDITIONS: usize = 8;
/// The means and the variances cover about this many of the latest examples.
const REMEMBERED_EXAMPLES: f64 = 10_000.0;
const ERROR_FADING: f64 = 0.99;
/// A rule is not extended while its mean error is below this share of the target's standard deviation.
const SMALL_ERROR: f64 = 0.15;
/// A standardised feature is limited to this size, so that one outlier cannot ruin the linear model.
const MAX_DEVIATIONS: f64 = 6.0;
/// A value is limited to this distance from the mean before it changes the scale of its feature.
const MAX_LEARNED_DEVIATIONS: f64 = 10.0;
/// The share of an error that one update of the linear model corrects. It falls from the first value to the second.
const LEARNING_RATES: [f64; 2] = [0.5, 0.05];

#[derive(Clone, Default, Serialize, Deserialize)]
struct Predictor {
    targets: Moments,
    intercept: f64,
    /// The weights of the standardised features.
    weights: Vec<f64>,
    /// The faded sums of the absolute errors.
    mean_error: f64,
    linear_error: f64,
}

impl Predictor {
    fn is_linear(&self) -> bool {
        self.linear_error < self.mean_error
    }

    fn recent_error(&self) -> f64 {
        self.linear_error.min(self.mean_error) * (1.0 - ERROR_FADING)
    }

    fn linear(&self, standardised: &[f64]) -> f64 {
        self.intercept + self.weights.iter().zip(standardised).map(|(weight, value)| weight * value).sum::<f64>()
    }

    fn predict(&self, standardised: &[f64]) -> f64 {
        if self.is_linear() { self.linear(standardised) } else { self.targets.mean }
    }

    /// Updates the linear model by normalised least mean squares, which is stable at any scale.
    fn learn(&mut self, standardised: &[f64], target: f64) {
        if self.targets.count == 0.0 {
            (self.intercept, self.targets.mean) = (target, target);
        }
        let error = target - self.linear(standardised);
        self.linear_error = ERROR_FADING * self.linear_error + error.abs();
        self.mean_error = ERROR_FADING * self.mean_error + (target - self.targets.mean).abs();
        self.targets.add(target);
        self.targets.forget_beyond(REMEMBERED_EXAMPLES);

        let [first_rate, last_rate] = LEARNING_RATES;
        let rate = last_rate + (first_rate - last_rate) / (1.0 + self.targets.count / 200.0);
        let step = rate * error / (1.0 + standardised.iter().map(|value| value * value).sum::<f64>());
        self.intercept += step;
        self.weights.resize(standardised.len(), 0.0);
        self.weights.iter_mut().zip(standardised).for_each(|(weight, value)| *weight += step * value);
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Rule {
    conditions: Vec<Condition>,
    predictor: Predictor,
    splitter: RuleSplitter,
    errors: Adwin,
}

impl Rule {
    /// Returns this rule with one more condition. `covered` describes the targets that pass it.
    fn extended(&self, condition: Condition, covered: Moments) -> Rule {
        let conditions = [&self.conditions[..], &[condition]].concat();
        Rule { conditions, predictor: Predictor { targets: covered, ..self.predictor.clone() }, ..Rule::default() }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct AmRules {
    rules: Vec<Rule>,
    default_rule: Rule,
    features: Vec<Moments>,
    targets: Moments,
}

impl AmRules {
    /// Returns each feature in standard deviations from its mean. A NULL or constant feature gives 0.
    fn standardise(&self, features: &[f64]) -> Vec<f64> {
        let standardise = |(value, moments): (&f64, &Moments)| {
            let deviations = (value - moments.mean) / moments.variance().sqrt();
            if deviations.is_finite() { deviations.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS) } else { 0.0 }
        };
        features.iter().zip(&self.features).map(standardise).collect()
    }

    fn covering_rule(&self, features: &[f64]) -> Option<usize> {
        self.rules.iter().position(|rule| rule.conditions.iter().all(|condition| condition.holds(features)))
    }

    /// Returns the prediction, and the conditions of the rule that has made it.
    pub fn predict(&self, features: &[f64]) -> Option<(f64, &[Condition])> {
        let rule = self.covering_rule(features).map_or(&self.default_rule, |index| &self.rules[index]);
        (self.targets.count > 0.0).then(|| (rule.predictor.predict(&self.standardise(features)), &rule.conditions[..]))
    }

    pub fn learn(&mut self, features: &[f64], target: f64) {
        self.features.resize(features.len(), Moments::default());
        let values = self.features.iter_mut().zip(features).chain([(&mut self.targets, &target)]);
        for (moments, &value) in values.filter(|(_, value)| !value.is_nan()) {
            let reach = MAX_LEARNED_DEVIATIONS * moments.variance().sqrt();
            let is_settled = moments.count >= 100.0 && reach > 0.0;
            moments.add(if is_settled { value.max(moments.mean - reach).min(moments.mean + reach) } else { value });
            moments.forget_beyond(REMEMBERED_EXAMPLES);
        }

        let (standardised, index) = (self.standardise(features), self.covering_rule(features));
        let has_room = self.rules.len() < MAX_RULES;
        let rule = index.map_or(&mut self.default_rule, |index| &mut self.rules[index]);
        let error = (target - rule.predictor.predict(&standardised)).abs();
        // The drift detector needs values from 0 to 1.
        let has_worsened = rule.errors.add((error / self.targets.variance().sqrt().max(f64::MIN_POSITIVE)).min(1.0));
        rule.predictor.learn(&standardised, target);
        rule.splitter.add(features, target);

        match (index, has_worsened) {
            (Some(index), true) => drop(self.rules.remove(index)),
            (None, true) => {
                // The default rule cannot be removed, so it forgets most of its past.
                let targets = Moments { count: 1.0, squares: 0.0, ..rule.predictor.targets };
                (rule.splitter, rule.predictor.targets) = (RuleSplitter::default(), targets);
            }
            (_, false) if rule.predictor.recent_error() < SMALL_ERROR * self.targets.variance().sqrt() => {}
            (_, false) if rule.conditions.len() >= MAX_CONDITIONS || (index.is_none() && !has_room) => {}
            (_, false) => {
                let Some((condition, covered)) = rule.splitter.find_condition() else { return };
                let extended = rule.extended(condition, covered);
                if index.is_some() {
                    *rule = extended;
                } else {
                    *rule = Rule { predictor: rule.predictor.clone(), ..Rule::default() };
                    self.rules.push(extended);
                }
            }
        }
    }

    /// Returns an upper bound, which assumes that each rule has all its thresholds.
    pub fn bytes(&self) -> usize {
        let feature_bytes = MAX_THRESHOLDS * size_of::<Bin>() + 64;
        let condition_bytes = MAX_CONDITIONS * size_of::<Condition>();
        let fixed_bytes = size_of::<Rule>() + condition_bytes + MAX_BUCKETS * size_of::<Moments>();
        (self.rules.len() + 1) * (fixed_bytes + self.features.len() * feature_bytes)
    }

    /// Appends the rules in their order, with the linear models in the features' own units.
    pub fn describe(&self, feature_names: &[String], out: &mut String) {
        for Rule { conditions, predictor, .. } in self.rules.iter().chain([&self.default_rule]) {
            let (mut constant, mut terms) = (predictor.targets.mean, String::new());
            if predictor.is_linear() {
                constant = predictor.intercept;
                for ((weight, moments), name) in predictor.weights.iter().zip(&self.features).zip(feature_names) {
                    let slope = weight / moments.variance().sqrt();
                    if slope.is_normal() {
                        constant -= slope * moments.mean;
                        let _ =
                            write!(terms, " {} {} * {name}", if slope < 0.0 { '-' } else { '+' }, rounded(slope.abs()));
                    }
                }
            }
            let test = format!("IF {} THEN", describe_conditions(conditions, feature_names));
            let test = if conditions.is_empty() { "OTHERWISE" } else { &test };
            let _ = writeln!(out, "  {test} {}{terms} ({:.0} rows)", rounded(constant), predictor.targets.count);
        }
    }
}
