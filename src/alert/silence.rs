//! Silences, with which an operator suppresses an alert for a time.

use serde::{Deserialize, Serialize};

use super::instance::AlertKey;
use crate::types::address;

/// Suppresses the raises and reminders of some instances of one rule. Clears are still sent.
///
/// The field names are stored in `alerts.json` and in request files.
#[derive(Clone, Serialize, Deserialize)]
pub struct Silence {
    /// The name of the rule, which is compared without regard to case.
    pub alert: String,
    /// The silence applies to the keys that contain all of these values. An empty list matches every key.
    pub values: Vec<String>,
    /// The time at which the silence expires.
    pub until: i64,
}

impl Silence {
    /// Addresses and prefixes are rewritten in the form that wireql prints, because a key's values are compared as text.
    pub fn new(alert: &str, values: Vec<String>, until: i64) -> Silence {
        let normalise =
            |text: String| address::parse(&text).map_or(text, |value| value.as_scalar().display(value.ty).to_string());
        Silence { alert: alert.to_ascii_lowercase(), values: values.into_iter().map(normalise).collect(), until }
    }
    /// Returns whether the two silences are for the same rule and values, so that the newer replaces the older.
    pub fn has_same_target(&self, other: &Silence) -> bool {
        self.alert == other.alert && self.values == other.values
    }

    fn matches(&self, rule_name: &str, key: &AlertKey, time: i64) -> bool {
        time < self.until
            && self.alert.eq_ignore_ascii_case(rule_name)
            && self.values.iter().all(|value| key.contains(value))
    }
}

/// Returns whether any of the silences suppresses an event of this instance at `time`.
pub fn is_silenced(silences: &[Silence], rule_name: &str, key: &AlertKey, time: i64) -> bool {
    silences.iter().any(|silence| silence.matches(rule_name, key, time))
}
