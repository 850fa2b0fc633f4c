//! One recent alert instance or system event, in the form that the console's API returns.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::result_table::{MAX_TEXT_BYTES, row_to_json, value_to_json};
use crate::alert::AlertEvent;
use crate::sink::OutputRow;
use crate::sql::physical::severity_name;
use crate::types::time::MILLISECOND;

/// The maximum number of points in the chart of one alert.
const MAX_POINTS: usize = 240;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum RecentAlertState {
    Raised,
    Cleared,
    /// A notification that has no life cycle, and so is never cleared.
    #[serde(rename = "told")]
    Notified,
}

impl RecentAlertState {
    fn from_event(event: &AlertEvent) -> RecentAlertState {
        match (event.attribute("id"), event.state()) {
            (None, _) => RecentAlertState::Notified,
            (Some(_), Some("cleared")) => RecentAlertState::Cleared,
            (Some(_), _) => RecentAlertState::Raised,
        }
    }
}

/// An entry in the console's list of alerts. The serialised field names are part of the API.
#[derive(Clone, Serialize)]
pub struct RecentAlert {
    /// The id of the alert instance, or a time and a sequence number for a notification that has no id.
    pub id: String,
    #[serde(rename = "alert")]
    name: String,
    severity: &'static str,
    state: RecentAlertState,
    key: Vec<String>,
    #[serde(rename = "raised_at")]
    raised_at_ms: i64,
    #[serde(rename = "updated_at")]
    updated_at_ms: i64,
    /// The time of the alert's latest row. Unlike `updated_at`, it does not include the wait before the alert clears.
    #[serde(rename = "last_seen_at")]
    last_seen_at_ms: i64,
    /// The text of the first event, and that of the latest.
    message: String,
    latest_message: String,
    quality: String,
    /// The fields that wireql added to the latest event, such as `id` and `state`.
    #[serde(rename = "facts")]
    attributes: BTreeMap<&'static str, Value>,
    /// The name and the latest value of each column of the alert's query.
    values: Vec<(String, Value)>,
    /// The highest value of each column, or null if the column is not a number.
    peaks: Vec<Option<f64>>,
    /// The times of the points that are not exact. Only the API's view of a single alert includes them.
    #[serde(skip)]
    pub inexact_times: Arc<Vec<i64>>,
    /// The history for the alert's chart. Each point is a time in milliseconds and one value for each column, which is
    /// null unless the column is a number. Only the API's view of a single alert includes the points.
    #[serde(skip)]
    pub points: Arc<Vec<(i64, Vec<Value>)>>,
    /// The text of the alert's query. Only the API's view of a single alert includes the text.
    #[serde(skip)]
    pub query: Arc<str>,
}

impl RecentAlert {
    /// Creates an entry from the first event of an alert instance.
    pub(super) fn new(id: String, event: &AlertEvent, query: Arc<str>) -> RecentAlert {
        let time_ms = event.time / MILLISECOND;
        let mut alert = RecentAlert {
            id,
            name: event.name.clone(),
            severity: severity_name(event.severity),
            state: RecentAlertState::from_event(event),
            key: event.key.clone(),
            raised_at_ms: time_ms,
            updated_at_ms: time_ms,
            last_seen_at_ms: time_ms,
            message: event.text(MAX_TEXT_BYTES),
            latest_message: event.text(MAX_TEXT_BYTES),
            peaks: vec![None; event.row.columns.len()],
            inexact_times: Arc::default(),
            quality: event.row.quality.clone().unwrap_or("exact".into()),
            attributes: attributes_to_json(event),
            values: event
                .row
                .columns
                .iter()
                .map(|(name, value)| (name.clone(), value_to_json(value, MAX_TEXT_BYTES)))
                .collect(),
            points: Arc::default(),
            query,
        };
        alert.add_point(time_ms);
        alert
    }

    pub fn is_open(&self) -> bool {
        self.state == RecentAlertState::Raised
    }

    /// Applies a later event of the same alert instance.
    pub(super) fn apply_event(&mut self, event: &AlertEvent) {
        self.state = RecentAlertState::from_event(event);
        self.attributes = attributes_to_json(event);
        self.latest_message = event.text(MAX_TEXT_BYTES);
        self.updated_at_ms = self.updated_at_ms.max(event.time / MILLISECOND);
    }

    /// Replaces the values with those of the alert's latest row, and adds them to the chart.
    pub(super) fn apply_row(&mut self, row: OutputRow, time_ms: i64) {
        for ((_, value), new_value) in self.values.iter_mut().zip(row_to_json(row, MAX_TEXT_BYTES)) {
            *value = new_value;
        }
        self.quality = row.batch.completeness.quality.name().into();
        self.add_point(time_ms);
    }

    fn add_point(&mut self, time_ms: i64) {
        let numbers = self.values.iter().map(|(_, value)| if value.is_number() { value.clone() } else { Value::Null });
        let points = Arc::make_mut(&mut self.points);
        points.push((time_ms, numbers.collect()));
        self.updated_at_ms = self.updated_at_ms.max(time_ms);
        self.last_seen_at_ms = self.last_seen_at_ms.max(time_ms);
        for (peak, (_, value)) in self.peaks.iter_mut().zip(&self.values) {
            *peak = peak.iter().copied().chain(value.as_f64()).reduce(f64::max);
        }
        let inexact_times = Arc::make_mut(&mut self.inexact_times);
        inexact_times.extend((self.quality != "exact").then_some(time_ms));
        // Removing every second point, instead of the oldest points, keeps the start of the alert in the chart.
        if points.len() > MAX_POINTS {
            *points = points.drain(..).step_by(2).collect();
            inexact_times.dedup();
            inexact_times.retain(|time| points.iter().any(|(kept, _)| kept == time));
        }
    }
}

fn attributes_to_json(event: &AlertEvent) -> BTreeMap<&'static str, Value> {
    event.attributes.iter().map(|(name, value)| (*name, value_to_json(value, MAX_TEXT_BYTES))).collect()
}
