//! Responses, each with the headers that keep a browser from running or lending it.

use std::convert::Infallible;

use http_body_util::channel::{Channel, Sender};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use serde::Serialize;

pub type Reply = Response<BoxBody<Bytes, Infallible>>;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("content-security-policy", POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

fn of_body(status: StatusCode, content_type: &'static str, body: BoxBody<Bytes, Infallible>) -> Reply {
    let mut reply = Response::new(body);
    *reply.status_mut() = status;
    let challenge = (status == StatusCode::UNAUTHORIZED).then_some(("www-authenticate", "Bearer"));
    let headers = HEADERS.into_iter().chain([("content-type", content_type)]).chain(challenge);
    reply
        .headers_mut()
        .extend(headers.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value))));
    reply
}

pub fn ok(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    of_body(StatusCode::OK, content_type, Full::new(body.into()).boxed())
}

pub fn text(status: StatusCode, text: impl Into<Bytes>) -> Reply {
    of_body(status, "text/plain; charset=utf-8", Full::new(text.into()).boxed())
}

pub fn json(status: StatusCode, value: &impl Serialize) -> Reply {
    of_body(status, "application/json", Full::new(serde_json::to_vec(value).unwrap_or_default().into()).boxed())
}

pub fn refusal(status: StatusCode, reason: &str) -> Reply {
    json(status, &serde_json::json!({"error": reason}))
}

/// The sending end of server-sent events. One waits until the client has taken the last.
pub struct Events(Sender<Bytes>);

impl Events {
    pub fn open() -> (Events, Reply) {
        let (sender, body) = Channel::new(1);
        (Events(sender), of_body(StatusCode::OK, "text/event-stream", body.boxed()))
    }

    /// False once the client has gone.
    pub async fn send(&mut self, name: &str, data: &impl Serialize) -> bool {
        let data = serde_json::to_string(data).unwrap_or_default();
        self.0.send_data(format!("event: {name}\ndata: {data}\n\n").into()).await.is_ok()
    }
}
