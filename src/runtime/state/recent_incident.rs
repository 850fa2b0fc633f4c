//! One recent incident, in the form that the console's API returns.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use crate::alert::AlertEvent;
use crate::incident::{IncidentSnapshot, RateSeries};

/// A longer timeline keeps its first and its last events.
const MAX_EVENTS: usize = 100;
const MAX_ALERT_IDS: usize = 200;

#[derive(Clone, Default)]
pub struct RecentIncident {
    pub id: String,
    /// The fields of an incident's event, with the current figures.
    pub latest: Arc<Value>,
    pub is_closed: bool,
    /// The events of the incident, of its mitigations and of its operators, oldest first, as `--events` writes them.
    pub(super) events: Vec<Arc<str>>,
    pub omitted_events: u64,
    pub alert_ids: BTreeSet<String>,
    pub rates: RateSeries,
}

fn event_to_json(event: &AlertEvent) -> Arc<Value> {
    Arc::new(event.to_json().parse().unwrap_or_default())
}

impl RecentIncident {
    pub fn timeline(&self) -> Vec<Value> {
        self.events.iter().filter_map(|event| event.parse().ok()).collect()
    }
    /// Applies a notification of the incident itself.
    pub(super) fn apply_event(&mut self, event: &AlertEvent) {
        self.latest = event_to_json(event);
        self.is_closed = event.is_clear();
        self.add_to_timeline(event);
    }

    pub(super) fn add_to_timeline(&mut self, event: &AlertEvent) {
        self.events.push(event.to_json().into());
        if self.events.len() > MAX_EVENTS {
            self.events.remove(MAX_EVENTS / 2);
            self.omitted_events += 1;
        }
    }

    pub(super) fn apply_snapshot(&mut self, IncidentSnapshot { status, alert_ids, rates }: IncidentSnapshot) {
        if !self.is_closed {
            self.latest = event_to_json(&status);
        }
        let room = MAX_ALERT_IDS.saturating_sub(self.alert_ids.len());
        let new_ids = Vec::from_iter(alert_ids.into_iter().filter(|id| !self.alert_ids.contains(id)).take(room));
        self.alert_ids.extend(new_ids);
        self.rates = rates;
    }
}
