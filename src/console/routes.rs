//! Answers one request.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};

use super::adhoc::AdHocSettings;
use super::auth::AccessControl;
use super::response::{Events, Reply};
use super::{adhoc, api, response};
use crate::alert::is_exhibit;
use crate::metrics::prometheus;
use crate::runtime::RunContext;

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIME: Duration = Duration::from_secs(10);
const STATE_EVERY: Duration = Duration::from_secs(1);

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("page/", $name)))),*] };
}

/// They hold no data, so anyone may have them.
const PAGE: [(&str, &str); 14] = files![
    "index.html",
    "console.css",
    "icon.svg",
    "main.js",
    "dom.js",
    "api.js",
    "chart.js",
    "sheet.js",
    "plan.js",
    "overview.js",
    "alerts.js",
    "queries.js",
    "health.js",
    "ask.js"
];

pub struct ConsoleState {
    pub control: Arc<RunContext>,
    pub guard: AccessControl,
    /// Where the packets come from, in words.
    pub source: String,
    pub captures: Option<PathBuf>,
    pub asking: AdHocSettings,
}

fn file_of_page(path: &str) -> Option<Reply> {
    let wanted = Some(path.strip_prefix('/')?).filter(|name| !name.is_empty()).unwrap_or("index.html");
    let (name, content) = PAGE.into_iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(response::ok(content_type, content))
}

impl ConsoleState {
    pub(super) async fn respond(self: Arc<ConsoleState>, request: Request<Incoming>) -> Reply {
        let (path, headers) = (request.uri().path(), request.headers());
        let is_question = (request.method(), path) == (&Method::POST, "/api/ask");
        let is_allowed = if is_question { self.guard.has_token(headers) } else { self.guard.may_read(headers) };
        if self.guard.is_foreign(headers) {
            response::refusal(StatusCode::FORBIDDEN, "the request's Host or Origin is not this console's")
        } else if !is_question && ![Method::GET, Method::HEAD].contains(request.method()) {
            response::refusal(StatusCode::METHOD_NOT_ALLOWED, "only /api/ask takes a POST, and all else a GET")
        } else if path == "/healthz" {
            self.health(is_allowed)
        } else if let Some(file) = file_of_page(path) {
            file
        } else if !is_allowed {
            response::refusal(StatusCode::UNAUTHORIZED, "this needs the token, as `Authorization: Bearer TOKEN`")
        } else if is_question {
            self.take_question(request.into_body()).await
        } else {
            self.read(path).await.unwrap_or_else(|| response::refusal(StatusCode::NOT_FOUND, "there is no such thing"))
        }
    }

    async fn take_question(self: Arc<ConsoleState>, body: Incoming) -> Reply {
        match tokio::time::timeout(BODY_TIME, Limited::new(body, MAX_BODY_BYTES).collect()).await {
            Ok(Ok(body)) => adhoc::ask(self, String::from_utf8_lossy(&body.to_bytes()).into()).await,
            Ok(Err(_)) => response::refusal(StatusCode::PAYLOAD_TOO_LARGE, "a question may have 64 KiB"),
            Err(_) => response::refusal(StatusCode::REQUEST_TIMEOUT, "the question did not come within 10 s"),
        }
    }

    async fn read(self: Arc<ConsoleState>, path: &str) -> Option<Reply> {
        let (control, json) = (&self.control, |value| response::json(StatusCode::OK, &value));
        match path.split('/').collect::<Vec<_>>()[1..] {
            ["metrics"] => Some(response::ok(prometheus::CONTENT_TYPE, prometheus::text(&control.metrics.stats()))),
            ["api", "state"] => Some(json(api::state(control, &self.source))),
            ["api", "plan"] => Some(json(control.recent_results.pages().plan.clone())),
            ["api", "rows", number] => api::rows(control, number).map(json),
            ["api", "alerts", id] => api::alert(control, id).map(json),
            ["api", "captures", name] if is_exhibit(name) => {
                let path = self.captures.as_ref()?.join(name);
                let content = tokio::task::spawn_blocking(|| std::fs::read(path)).await.ok()?.ok()?;
                Some(response::ok("application/x-pcapng", content))
            }
            ["api", "events"] => {
                let (mut events, reply) = Events::open();
                tokio::spawn(async move {
                    while events.send("state", &api::state(&self.control, &self.source)).await {
                        tokio::time::sleep(STATE_EVERY).await;
                    }
                });
                Some(reply)
            }
            _ => None,
        }
    }

    /// Anyone may have the verdict.
    fn health(&self, gives_reasons: bool) -> Reply {
        let reasons = api::troubles(&self.control, &self.control.metrics.stats());
        let (status, verdict) =
            if reasons[0].is_empty() { (StatusCode::OK, "ok") } else { (StatusCode::SERVICE_UNAVAILABLE, "failing") };
        let reasons: String =
            reasons.concat().into_iter().filter(|_| gives_reasons).map(|reason| reason + "\n").collect();
        response::text(status, format!("{verdict}\n{reasons}"))
    }
}
