//! The handlers that read the data of the run: `/healthz`, `/metrics` and the GET routes under `/api`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use futures_util::stream;
use serde_json::{Value, json};

use super::error::ApiError;
use super::state::ConsoleState;
use super::status::{HealthReport, StatusSnapshot};
use crate::alert::is_alert_pcap_name;
use crate::metrics::prometheus;

/// The number of recent alerts in the state object. Older alerts are included only while they are open.
const MAX_RECENT_ALERTS: usize = 200;
const STATE_EVENT_INTERVAL: Duration = Duration::from_secs(1);

/// Extracts the last segment of the request's path.
///
/// Unlike [`axum::extract::Path`], this extractor does no percent-decoding and never rejects a request. Output indexes,
/// alert ids and capture names need no escapes, so a segment with an escape matches nothing and gets status 404.
pub struct LastSegment(String);

impl<S: Sync> FromRequestParts<S> for LastSegment {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _state: &S) -> Result<LastSegment, Infallible> {
        let segment = request.uri.path().rsplit('/').next().unwrap_or_default();
        Ok(LastSegment(segment.into()))
    }
}

/// `GET /healthz`: returns `ok` or `failing` to any client. A client that may read data also gets the list of problems.
pub async fn health(State(console): State<Arc<ConsoleState>>, headers: HeaderMap) -> (StatusCode, String) {
    let report = HealthReport::new(&console.run, &console.run.metrics.stats());
    let (status, mut body) = if report.failures.is_empty() {
        (StatusCode::OK, String::from("ok\n"))
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, String::from("failing\n"))
    };
    if console.access_control.may_read(&headers) {
        for problem in report.failures.iter().chain(&report.warnings) {
            body.push_str(problem);
            body.push('\n');
        }
    }
    (status, body)
}

/// `GET /metrics`: returns the metrics in the Prometheus text format.
pub async fn metrics(State(console): State<Arc<ConsoleState>>) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, prometheus::CONTENT_TYPE)],
        prometheus::encode_text(&console.run.metrics.stats(), &console.run.gauges),
    )
}

/// `GET /api/state`: returns the state object.
pub async fn state(State(console): State<Arc<ConsoleState>>) -> Json<Value> {
    Json(state_object(&console))
}

/// `GET /api/events`: sends the state object at once, and then once a second until the connection closes.
pub async fn state_events(State(console): State<Arc<ConsoleState>>) -> impl IntoResponse {
    Sse::new(stream::unfold(Duration::ZERO, move |delay| {
        let console = console.clone();
        async move {
            tokio::time::sleep(delay).await;
            let event = Event::default().event("state").json_data(state_object(&console));
            Some((event, STATE_EVENT_INTERVAL))
        }
    }))
}

/// `GET /api/plan`: returns the current query plan.
pub async fn plan(State(console): State<Arc<ConsoleState>>) -> Json<Value> {
    Json(console.run.recent_results.lock().plan.clone())
}

/// `GET /api/rows/N`: returns the recent rows of the plan's output with index N.
pub async fn rows(
    State(console): State<Arc<ConsoleState>>,
    LastSegment(output): LastSegment,
) -> Result<Json<Value>, ApiError> {
    let output_index: usize = output.parse().map_err(|_| ApiError::NotFound)?;
    // The table is copied so that the output thread does not wait for the lock while the rows are serialised.
    let table = console.run.recent_results.lock().tables.get(output_index).cloned().ok_or(ApiError::NotFound)?;
    Ok(Json(json!(table)))
}

/// `GET /api/alerts/ID`: returns one alert, with the history of its values and the text of its query.
pub async fn alert(
    State(console): State<Arc<ConsoleState>>,
    LastSegment(id): LastSegment,
) -> Result<Json<Value>, ApiError> {
    let found = console.run.recent_results.lock().alerts.iter().rfind(|alert| alert.id == id).cloned();
    let alert = found.ok_or(ApiError::NotFound)?;
    let mut body = json!(alert);
    body["points"] = json!(*alert.points);
    body["inexact_times"] = json!(*alert.inexact_times);
    body["query"] = json!(&*alert.query);
    Ok(Json(body))
}

/// `GET /api/captures/NAME`: returns the packets that were saved for an alert.
pub async fn alert_pcap(
    State(console): State<Arc<ConsoleState>>,
    LastSegment(file_name): LastSegment,
) -> Result<impl IntoResponse, ApiError> {
    // Checking the form of the name prevents access to any other file.
    if !is_alert_pcap_name(&file_name) {
        return Err(ApiError::NotFound);
    }
    let path = console.captures_dir.as_ref().ok_or(ApiError::NotFound)?.join(file_name);
    match tokio::task::spawn_blocking(|| std::fs::read(path)).await {
        Ok(Ok(content)) => Ok(([(CONTENT_TYPE, "application/x-pcapng")], content)),
        _ => Err(ApiError::NotFound),
    }
}

/// Builds the state object, which consists of a [`StatusSnapshot`] and the fields that only the web page uses.
fn state_object(console: &ConsoleState) -> Value {
    let run = &console.run;
    let stats = run.metrics.stats();
    let costs = run.metrics.costs();
    let health = HealthReport::new(run, &stats);
    let cores: Vec<_> = stats.workers.iter().map(|worker| worker.core).collect();

    let mut alerts = Vec::new();
    for (newer_alerts, alert) in run.recent_results.lock().alerts.iter().rev().enumerate() {
        if newer_alerts < MAX_RECENT_ALERTS || alert.is_open() {
            alerts.push(alert.clone());
        }
    }

    let mut state = json!(StatusSnapshot::new(run, &stats, &console.source));
    state["troubles"] = json!(health.failures);
    state["warnings"] = json!(health.warnings);
    state["cores"] = json!(cores);
    state["plan_version"] = json!(stats.plan_version);
    state["costs"] = json!({"packets": costs.packets_ns, "edges": costs.edges_ns, "stages": costs.stages_ns, "rows": costs.edge_rows});
    state["alerts"] = json!(alerts);
    state["total_alerts"] = json!(run.recent_results.lock().total_alerts());
    state["run_id"] = json!(console.run_id);
    state
}
