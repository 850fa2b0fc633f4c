//! The handlers that read the data of the run: `/healthz`, `/metrics` and the GET routes under `/api`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde_json::{Map, Value, json};

use super::error::ApiError;
use super::incidents::add_operator_state;
use super::request::LastSegment;
use super::state::ConsoleState;
use super::status::{HealthReport, StatusSnapshot};
use crate::alert::is_alert_pcap_name;
use crate::metrics::prometheus;
use crate::runtime::MAX_TEXT_BYTES;
use crate::storage::PcapngWriter;

/// The number of recent alerts in the state object. Older alerts are included only while they are open.
const MAX_RECENT_ALERTS: usize = 200;
const STATE_EVENT_INTERVAL: Duration = Duration::from_secs(1);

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

/// `GET /api/rows/N` and `GET /api/rows/N.csv`: returns the recent rows of the plan's output with index N.
pub async fn rows(
    State(console): State<Arc<ConsoleState>>,
    LastSegment(output): LastSegment,
) -> Result<Response, ApiError> {
    let csv_output = output.strip_suffix(".csv");
    let output_index: usize = csv_output.unwrap_or(&output).parse().map_err(|_| ApiError::NotFound)?;
    // The table is copied so that the output thread does not wait for the lock while the rows are serialised.
    let table = console.run.recent_results.lock().tables.get(output_index).cloned().ok_or(ApiError::NotFound)?;
    Ok(match csv_output {
        Some(_) => ([(CONTENT_TYPE, "text/csv; charset=utf-8")], table.to_csv(true)).into_response(),
        None => Json(table.to_json(MAX_TEXT_BYTES)).into_response(),
    })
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
    let path = alert_pcap_path(&console, &file_name)?;
    let content = console.run_blocking(|_| std::fs::read(path)).await?.map_err(|_| ApiError::NotFound)?;
    Ok(([(CONTENT_TYPE, "application/x-pcapng")], content))
}

/// `GET /api/capture-status/NAME`: returns whether an alert's pcap exists, and whether it has any packet.
pub async fn alert_pcap_status(
    State(console): State<Arc<ConsoleState>>,
    LastSegment(file_name): LastSegment,
) -> Result<Json<Value>, ApiError> {
    let path = alert_pcap_path(&console, &file_name)?;
    let bytes = console.run_blocking(move |_| path.metadata()).await?.ok().map(|metadata| metadata.len());
    let mut empty_file = Vec::new();
    PcapngWriter::default().end_section(&mut empty_file);
    Ok(Json(json!({"bytes": bytes, "has_packets": bytes > Some(empty_file.len() as u64)})))
}

fn alert_pcap_path(console: &ConsoleState, file_name: &str) -> Result<PathBuf, ApiError> {
    // Checking the form of the name prevents access to any other file.
    let directory = console.captures_dir.as_ref().filter(|_| is_alert_pcap_name(file_name));
    Ok(directory.ok_or(ApiError::NotFound)?.join(file_name))
}

/// Builds the state object, which consists of a [`StatusSnapshot`] and the fields that only the web page uses.
fn state_object(console: &ConsoleState) -> Value {
    let run = &console.run;
    let stats = run.metrics.stats();
    let costs = run.metrics.costs();
    let health = HealthReport::new(run, &stats);
    let cores: Vec<_> = stats.workers.iter().map(|worker| worker.core).collect();

    let results = run.recent_results.lock();
    let mut alerts = Vec::new();
    for (newer_alerts, alert) in results.alerts.iter().rev().enumerate() {
        if newer_alerts < MAX_RECENT_ALERTS || alert.is_open() {
            alerts.push(alert.clone());
        }
    }

    let losses = results.tables.iter().map(|table| (table.name().to_owned(), table.describe_loss()));
    let query_losses = Map::from_iter(losses.filter(|(name, loss)| !name.is_empty() && !loss.is_null()));
    let (total_alerts, operator_state) = (results.alerts_recorded, results.operator_state.clone());
    drop(results);

    let mut state = json!(StatusSnapshot::new(run, &stats, &console.source));
    state["troubles"] = json!(health.failures);
    state["warnings"] = json!(health.warnings);
    state["cores"] = json!(cores);
    state["plan_version"] = json!(stats.plan_version);
    state["costs"] = json!({"packets": costs.packets_ns, "edges": costs.edges_ns, "stages": costs.stages_ns, "rows": costs.edge_rows});
    state["alerts"] = json!(alerts);
    state["total_alerts"] = json!(total_alerts);
    state["query_losses"] = query_losses.into();
    state["accepts_actions"] = json!(console.accepts_actions);
    state["has_incidents"] = json!(console.has_incidents);
    state["has_state_directory"] = json!(console.state_dir.is_some());
    add_operator_state(&mut state, operator_state);
    state["run_id"] = json!(console.run_id);
    state
}
