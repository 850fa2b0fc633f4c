//! The handlers of `/api/incidents`, and the JSON form of the mitigations, the silences and the acknowledgements.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Map, Value, json};

use super::error::ApiError;
use super::request::LastSegment;
use super::state::ConsoleState;
use crate::alert::{Acknowledgement, Silence};
use crate::incident::{Mitigation, MitigationState};
use crate::runtime::OperatorState;
use crate::types::time::{MAX_PACKET_TIME, MILLISECOND};

/// `GET /api/incidents`: returns the recent incidents, newest first.
pub async fn list(State(console): State<Arc<ConsoleState>>) -> Json<Value> {
    let results = console.run.recent_results.lock();
    let incidents = Vec::from_iter(results.incidents.iter().rev().map(|incident| incident.latest.clone()));
    let total = results.incidents_recorded;
    drop(results);
    Json(json!({"incidents": incidents, "total": total}))
}

/// `GET /api/incidents/ID`: returns one incident with its timeline, its rates and its alerts.
pub async fn incident(
    State(console): State<Arc<ConsoleState>>,
    LastSegment(id): LastSegment,
) -> Result<Json<Value>, ApiError> {
    let results = console.run.recent_results.lock();
    let incident = results.incidents.iter().rfind(|incident| incident.id == id).cloned().ok_or(ApiError::NotFound)?;
    let alerts = Vec::from_iter(results.alerts.iter().filter(|alert| incident.alert_ids.contains(&alert.id)).cloned());
    drop(results);
    Ok(Json(json!({
        "latest": incident.latest,
        "events": incident.timeline(),
        "omitted_events": incident.omitted_events,
        "rates": incident.rates.to_json(),
        "alerts": alerts,
    })))
}

/// Adds the fields `mitigations`, `silences` and `acknowledgements` to the state object.
pub fn add_operator_state(state: &mut Value, OperatorState { mitigations, silences, acknowledgements }: OperatorState) {
    let describe_silence =
        |it: &Silence| json!({"alert": it.alert, "values": it.values, "until": it.until / MILLISECOND});
    let describe_acknowledgement = |(id, it): (String, Acknowledgement)| {
        (id, json!({"user": it.user, "time": it.time / MILLISECOND, "comment": it.comment}))
    };
    state["mitigations"] = mitigations.iter().map(describe_mitigation).collect();
    state["silences"] = silences.iter().map(describe_silence).collect();
    state["acknowledgements"] = Map::from_iter(acknowledgements.into_iter().map(describe_acknowledgement)).into();
}

fn describe_mitigation(mitigation: &Mitigation) -> Value {
    let until = match mitigation.state {
        MitigationState::Active { until } | MitigationState::Trial { until } => Some(until.min(MAX_PACKET_TIME)),
        _ => None,
    };
    json!({
        "id": mitigation.id,
        "incident": mitigation.incident,
        "target": mitigation.target,
        "state": mitigation.state.name(),
        "changed_at": mitigation.changed_at / MILLISECOND,
        "until": until.map(|until| until / MILLISECOND),
        "method": mitigation.method().map(|method| method.to_string()),
        "routes": Vec::from_iter(mitigation.routes.iter().map(ToString::to_string)),
        "coverage": mitigation.coverage,
        "collateral": mitigation.collateral,
        "rejections": mitigation.rejections,
        "is_dry_run": mitigation.is_dry_run,
    })
}
