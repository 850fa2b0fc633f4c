//! A test of one feature against a threshold, from which trees and rules are built.

use serde::{Deserialize, Serialize};

use super::statistics::rounded;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Condition {
    pub feature: usize,
    pub threshold: f64,
    /// Whether the test is `feature > threshold`. Otherwise it is `feature <= threshold`.
    pub is_above: bool,
    /// The result for a NULL feature, which goes the way of most of the examples.
    pub holds_for_null: bool,
}

impl Condition {
    pub fn holds(&self, features: &[f64]) -> bool {
        let value = features.get(self.feature).filter(|value| !value.is_nan());
        value.map_or(self.holds_for_null, |&value| (value > self.threshold) == self.is_above)
    }

    pub fn negated(self) -> Condition {
        Condition { is_above: !self.is_above, holds_for_null: !self.holds_for_null, ..self }
    }
}

/// Returns text such as `pps > 120 AND size <= 64`, or `true` if there are no conditions. A condition that a later one
/// makes stricter is left out.
pub fn describe_conditions(conditions: &[Condition], feature_names: &[String]) -> String {
    let mut tests = Vec::new();
    for (index, &Condition { feature, threshold, is_above, .. }) in conditions.iter().enumerate() {
        if !conditions[index + 1..].iter().any(|later| (later.feature, later.is_above) == (feature, is_above)) {
            let name = feature_names.get(feature).map_or("?", String::as_str);
            tests.push(format!("{name} {} {}", if is_above { ">" } else { "<=" }, rounded(threshold)));
        }
    }
    if tests.is_empty() { "true".into() } else { tests.join(" AND ") }
}
