//! A copy of one result row of an alert query, which outlives the row's batch.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::field_value::{FieldValue, NamedValue};
use crate::sink::OutputRow;
use crate::sql::physical::{AlertSubject, MessagePart, ProtectedAddresses};
use crate::types::{Quality, address};

/// The formatted values of one result row.
///
/// The serialised field names are stored in `alerts.json` and in the cluster log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AlertRow {
    pub columns: Vec<NamedValue>,
    /// The name of the row's [`Quality`], or `None` if the row is exact.
    pub quality: Option<String>,
    /// The alert's `message` option with the row's values filled in, or `None` if the alert has no such option.
    #[serde(rename = "sentence")]
    pub custom_message: Option<String>,
    /// In a cluster, the sensors whose data is missing from the row's window.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_sensors: Vec<String>,
}

impl AlertRow {
    pub fn from_output(row: OutputRow) -> AlertRow {
        let columns: Vec<NamedValue> =
            row.columns().map(|(name, ty, scalar)| (name.to_owned(), FieldValue::from_scalar(ty, scalar))).collect();
        let template = &row.output.message;
        let custom_message = (!template.is_empty()).then(|| fill_template(template, &columns));
        let quality = row.batch.completeness.quality;
        AlertRow {
            columns,
            quality: (quality != Quality::Exact).then(|| quality.name().into()),
            custom_message,
            missing_sensors: row.provenance.map(|provenance| provenance.missing_sensors.clone()).unwrap_or_default(),
        }
    }

    /// Returns the address or the prefix that the row is about.
    pub fn target(&self, subject: &AlertSubject) -> Option<IpNet> {
        let (_, value) = self.columns.iter().find(|(name, _)| *name == subject.column)?;
        address::parse_network(value.as_str())
    }

    /// Returns whether `--never-act-on` forbids actions for this row.
    ///
    /// `key_addresses` holds the values of the key columns whose type is an address or a prefix. If any of them is not
    /// NULL, only they are checked. Otherwise, every column is checked. A text column never counts as such a key, because
    /// the sender of a packet can make text look like an address.
    pub fn is_protected<'a>(
        &self,
        key_addresses: impl Iterator<Item = &'a str>,
        protected: &ProtectedAddresses,
    ) -> bool {
        let key_overlaps: Vec<bool> = key_addresses.filter_map(|value| protected.overlaps(value)).collect();
        if key_overlaps.is_empty() {
            self.columns.iter().any(|(_, value)| protected.overlaps(value.as_str()) == Some(true))
        } else {
            key_overlaps.contains(&true)
        }
    }
}

/// Replaces each `{column}` of a `message` option with the column's value.
fn fill_template(template: &[MessagePart], columns: &[NamedValue]) -> String {
    let mut message = String::new();
    for part in template {
        match part {
            MessagePart::Text(text) => message.push_str(text),
            MessagePart::Column(index) => {
                let (_, value) = &columns[*index];
                message.push_str(&value.to_display_string());
            }
        }
    }
    message
}
