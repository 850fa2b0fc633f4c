//! `POST /api/ask`: compiles an ad hoc query, runs it, and streams its rows to the client.
//!
//! The query is compiled and run on a new thread, and collects its rows in its own recent results. The response is a
//! stream of server-sent events: a `rows` event for each poll of those results, and a final `end` event.
//!
//! The stream owns the query's [`CancelGuard`]. When the client disconnects, the server drops the stream, and dropping
//! the guard cancels the query.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::Uri;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use futures_util::stream;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::adhoc_input::{AdHocParameters, choose_input};
use super::error::ApiError;
use super::request::{parse_parameters, read_text};
use super::state::ConsoleState;
use crate::metrics::Stats;
use crate::runtime::{AdHocInput, AdHocQuery, MAX_AD_HOC_ROWS, MAX_TEXT_BYTES, RunContext, cores};
use crate::sql::parser::{Diagnostic, SourceText};
use crate::sql::physical::Plan;
use crate::sql::{self, CompileOptions};
use crate::threads::{FailureReason, contain_panics};

/// The compiler's limits on nesting assume the stack of a main thread. An overflow would end the whole process.
pub const STACK_BYTES: usize = 8 << 20;
/// How often new rows are sent to the client.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Handles `POST /api/ask`. The body of the request is the text of the query.
pub async fn run_query(
    State(console): State<Arc<ConsoleState>>,
    uri: Uri,
    body: Body,
) -> Result<impl IntoResponse, ApiError> {
    let text = read_text(body).await?;
    let query = RunningQuery::start(console, parse_parameters(&uri)?, text).await?;
    Ok(Sse::new(stream::unfold(StreamPhase::Running(Box::new(query)), StreamPhase::next_event)))
}

fn compile(text: String, console: &ConsoleState, input: &AdHocInput) -> Result<Plan, ApiError> {
    let inherited_tables = console.run.recent_results.lock().file_tables.clone();
    let mut options = CompileOptions { inherited_tables, ..console.ad_hoc.compile_options.clone() };
    if let AdHocInput::Stored(datasets, _) = input {
        options.files = datasets.iter().map(|dataset| dataset.schema.clone()).collect();
        (options.is_live, options.is_endless) = (false, false);
    }
    let sources = [SourceText::new("question", "answer", &text)];
    sql::compile(&sources, &options).map_err(|error| ApiError::InvalidQuery(error.to_json(&sources)))
}

/// Holds the context of an ad hoc query, and cancels the query when dropped.
struct CancelGuard {
    context: Arc<RunContext>,
}

impl Drop for CancelGuard {
    fn drop(&mut self) {
        self.context.handle.cancel();
    }
}

/// The server's handle on a query that runs on another thread.
struct RunningQuery {
    guard: CancelGuard,
    /// Receives the query's statistics when the query has ended.
    final_stats: oneshot::Receiver<Stats>,
    started: Instant,
    time_limit: Duration,
    parameters: AdHocParameters,
    /// `live`, `capture` or `history`.
    source: &'static str,
    /// The warnings about the completeness of stored rows.
    warnings: Arc<OnceLock<Vec<String>>>,
    has_sent_headers: bool,
}

impl RunningQuery {
    /// Starts the query's thread, and waits until the query has been compiled.
    async fn start(
        console: Arc<ConsoleState>,
        parameters: AdHocParameters,
        text: String,
    ) -> Result<RunningQuery, ApiError> {
        let (input, history_permit) = choose_input(&console, &parameters, &text).await?;
        let source = match input {
            AdHocInput::Live(_) => "live",
            AdHocInput::Captures { .. } => "capture",
            AdHocInput::Stored(..) => "history",
        };
        let warnings = Arc::new(OnceLock::new());
        let thread_warnings = warnings.clone();
        let time_limit = console.ad_hoc.time_limit;
        let (compiled_sender, compiled) = oneshot::channel();
        let (stats_sender, final_stats) = oneshot::channel();

        // A send fails if the client has disconnected. The unsent guard is then dropped, which cancels the query.
        let failure = FailureReason::default();
        let thread_failure = failure.clone();
        let compile_and_run = move || {
            contain_panics(&thread_failure);
            cores::set_lowest_priority();
            let (ad_hoc, _history_permit) = (&console.ad_hoc, history_permit);
            match compile(text, &console, &input) {
                Err(error) => {
                    let _ = compiled_sender.send(Err(error));
                }
                Ok(plan) => {
                    let query = AdHocQuery::new(
                        plan,
                        &console.run,
                        &ad_hoc.settings,
                        input,
                        ad_hoc.memory_bytes,
                        thread_failure,
                    );
                    let _ = compiled_sender.send(Ok(CancelGuard { context: query.context.clone() }));
                    query.context.handle.cancel_after(time_limit);
                    let stats = query
                        .run(|list| _ = thread_warnings.set(list.to_vec()))
                        .unwrap_or_else(|error| Stats::from_failure(error.to_string()));
                    let _ = stats_sender.send(stats);
                }
            }
        };
        let thread = std::thread::Builder::new().name("question".into()).stack_size(STACK_BYTES);
        thread.spawn(compile_and_run).map_err(|_| ApiError::NoThread)?;

        // The sender is dropped without a result only if the compiler has panicked.
        let guard = compiled.await.unwrap_or_else(|_| {
            let error = Diagnostic::without_span(failure.get().cloned().unwrap_or_default());
            Err(ApiError::InvalidQuery(error.to_json(&[])))
        })?;
        Ok(RunningQuery {
            guard,
            final_stats,
            started: Instant::now(),
            time_limit,
            parameters,
            source,
            warnings,
            has_sent_headers: false,
        })
    }

    /// Waits for one poll interval or until the query ends. Returns the data of a `rows` event and, if no more rows
    /// will follow, the data of the `end` event.
    async fn poll(&mut self) -> (Value, Option<Value>) {
        let context = &self.guard.context;
        // After a panic there are no statistics, and the run's handle has the reason.
        let after_panic = |_| Stats::from_failure(context.handle.failure().unwrap_or_default().into());
        let final_stats =
            timeout(POLL_INTERVAL, &mut self.final_stats).await.ok().map(|sent| sent.unwrap_or_else(after_panic));
        let has_ended = final_stats.is_some();

        let mut results = context.recent_results.lock();
        let new_rows: Vec<_> = results.tables.iter_mut().map(|table| table.take_rows()).collect();
        let is_full = results.is_full;
        drop(results);

        let stats = final_stats.unwrap_or_else(|| context.metrics.stats());
        let lost_rows = stats.rows.discarded + stats.rows.evicted + stats.rows.withheld;
        let has_header = !std::mem::replace(&mut self.has_sent_headers, !new_rows.is_empty());
        let sheets = new_rows.iter().map(|table| {
            let mut sheet = table.to_json(if self.parameters.full_text { usize::MAX } else { MAX_TEXT_BYTES });
            if self.parameters.csv {
                sheet["csv"] = table.to_csv(has_header).into();
            }
            sheet
        });
        let rows = json!({
            "packets": stats.packets,
            "lost_rows": lost_rows,
            "sheets": Vec::from_iter(sheets),
            "source": self.source,
            "warnings": self.warnings.get().map_or(&[][..], Vec::as_slice),
            "scan": stats.scan,
        });
        let end = (has_ended || is_full).then(|| json!({"cut_short": self.stop_reason(is_full, stats.failure)}));
        (rows, end)
    }

    /// Returns the reason why the query stopped early, or `None` if the query ran to the end of its input.
    fn stop_reason(&self, is_full: bool, failure: Option<String>) -> Option<String> {
        // The query's own timer starts slightly before `started`, so the comparison allows a margin.
        let is_past_time_limit = self.started.elapsed() + POLL_INTERVAL >= self.time_limit;
        if is_full {
            Some(format!("the query reached the limit of {MAX_AD_HOC_ROWS} rows or 32 MiB"))
        } else if failure.is_some() && is_past_time_limit {
            Some("the query reached its time limit; see --ask-time".into())
        } else {
            failure
        }
    }
}

/// The state of the response's event stream.
enum StreamPhase {
    Running(Box<RunningQuery>),
    /// The last rows have been sent. The value is the data of the `end` event.
    Ending(Value),
    Closed,
}

impl StreamPhase {
    /// Returns the next event and the phase that follows it, or `None` at the end of the stream.
    async fn next_event(self) -> Option<(Result<Event, axum::Error>, StreamPhase)> {
        let (name, data, next_phase) = match self {
            // An event is sent even if it has no rows, because a failed write reveals that the client has gone.
            StreamPhase::Running(mut query) => match query.poll().await {
                (rows, None) => ("rows", rows, StreamPhase::Running(query)),
                (rows, Some(end)) => ("rows", rows, StreamPhase::Ending(end)),
            },
            StreamPhase::Ending(end) => ("end", end, StreamPhase::Closed),
            StreamPhase::Closed => return None,
        };
        Some((Event::default().event(name).json_data(data), next_phase))
    }
}
