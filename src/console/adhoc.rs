//! `POST /api/ask`: compiles a question, runs it, and sends its rows for as long as the client listens.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::response;
use super::response::{Events, Reply};
use super::routes::ConsoleState;
use crate::metrics::Stats;
use crate::runtime::{AdHocQuery, MAX_ANSWERS, MAX_QUESTIONS, RunContext, Settings, cores};
use crate::sql::parser::SourceText;
use crate::sql::{self, CompileOptions};

const LOOK_EVERY: Duration = Duration::from_millis(200);

/// What questions are asked with.
pub struct AdHocSettings {
    pub request: CompileOptions,
    pub settings: Settings,
    pub files: Vec<PathBuf>,
    pub memory: usize,
    pub time: Duration,
}

/// Ends a question, however its client has gone.
struct CancelGuard(Arc<RunContext>);

impl Drop for CancelGuard {
    fn drop(&mut self) {
        self.0.handle.abandon();
    }
}

pub async fn ask(site: Arc<ConsoleState>, text: String) -> Reply {
    if site.asking.files.iter().any(|path| path == "-" || !(path.is_file() || path.is_dir())) {
        return response::refusal(StatusCode::CONFLICT, "the capture came from a pipe, and cannot be read again");
    }
    if site.asking.files.is_empty() && !site.asking.request.is_live {
        return response::refusal(StatusCode::CONFLICT, "an aggregator has no packets; ask a sensor's console");
    }
    let Some(ticket) = site.control.packet_tap.ticket() else {
        return response::refusal(
            StatusCode::TOO_MANY_REQUESTS,
            &format!("{MAX_QUESTIONS} questions are running already"),
        );
    };
    let ((accepted, acceptance), (ended, ending), most_time) =
        (oneshot::channel(), oneshot::channel(), site.asking.time);
    let work = move || {
        cores::yield_to_all();
        let (AdHocSettings { request, settings, files, memory, time }, sources) =
            (&site.asking, [SourceText { origin: "question".into(), stem: "answer".into(), text }]);
        match sql::compile(&sources, request) {
            Err(wrong) => drop(accepted.send(Err(wrong.json(&sources)))),
            Ok(plan) => {
                let question = AdHocQuery::new(plan, &site.control, settings, files, *memory, ticket);
                let _ = accepted.send(Ok(CancelGuard(question.control.clone())));
                question.control.handle.abandon_after(*time);
                let _ = ended.send(question.run().unwrap_or_else(|error| Stats::failed(error.to_string())));
            }
        }
    };
    let started = std::thread::Builder::new().name("question".into()).spawn(work);
    match (started, acceptance.await) {
        (Ok(_), Ok(Ok(leash))) => {
            let (events, reply) = Events::open();
            tokio::spawn(follow(leash, ending, events, most_time));
            reply
        }
        (_, Ok(Err(wrong))) => response::json(StatusCode::BAD_REQUEST, &wrong),
        _ => response::refusal(StatusCode::SERVICE_UNAVAILABLE, "no thread could be started"),
    }
}

async fn follow(leash: CancelGuard, mut ending: oneshot::Receiver<Stats>, mut events: Events, most_time: Duration) {
    let (control, started) = (&leash.0, Instant::now());
    loop {
        let ended = tokio::time::timeout(LOOK_EVERY, &mut ending).await.ok().map(Result::unwrap_or_default);
        let (sheets, is_full) = {
            let mut pages = control.recent_results.pages();
            (Vec::from_iter(pages.sheets.iter_mut().map(|sheet| sheet.take())), pages.is_full)
        };
        let stats = ended.clone().unwrap_or_else(|| control.metrics.stats());
        // One is sent even with no rows, which shows whether the client is still there.
        if !events.send("rows", &json!({"packets": stats.packets, "sheets": sheets})).await {
            return;
        }
        let reason: Value = match ended.map(|stats| stats.failure) {
            _ if is_full => format!("it has given the most that a question may: {MAX_ANSWERS} rows, or 32 MiB").into(),
            Some(Some(_)) if started.elapsed() + LOOK_EVERY >= most_time => "its time is up; see --ask-time".into(),
            Some(failure) => failure.into(),
            None => continue,
        };
        events.send("end", &json!({"cut_short": reason})).await;
        return;
    }
}
