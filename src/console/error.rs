//! The error responses of the console.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::runtime::MAX_AD_HOC_QUERIES;

/// The reason why a request failed. The response has the body `{"error": MESSAGE}`.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error(
        "the request's Host or Origin header does not name this console; behind a proxy, pass Host on and use --require-token"
    )]
    CrossSite,
    #[error("use POST for /api/ask, /api/actions and /api/saved-queries, and GET for every other path")]
    MethodNotAllowed,
    #[error("this request needs the token; send it as `Authorization: Bearer TOKEN`")]
    TokenRequired,
    #[error("not found")]
    NotFound,
    #[error("the request's body is longer than the limit of 64 KiB")]
    BodyTooLarge,
    #[error("the request's body did not arrive within 10 s")]
    BodyTimedOut,
    #[error("the capture came from a pipe, and cannot be read again")]
    CaptureIsPipe,
    #[error("this run has no packets; in a cluster, run the query on a sensor's console")]
    NoPackets,
    #[error("nothing has been stored; run wireql with --history and a STORE, such as those of the set `archive`")]
    NoHistory,
    #[error("{0}")]
    BadRequest(String),
    /// The request is valid, but cannot be carried out in the current state.
    #[error("{0}")]
    Conflict(String),
    #[error("{MAX_AD_HOC_QUERIES} ad hoc queries are already running, which is the maximum")]
    TooManyQueries,
    #[error("cannot start a thread for the query")]
    NoThread,
    /// The query did not compile. The value is the complete body, which also has a hint and the error's position.
    #[error("{0}")]
    InvalidQuery(Value),
}

impl ApiError {
    fn status(&self) -> StatusCode {
        match self {
            ApiError::CrossSite => StatusCode::FORBIDDEN,
            ApiError::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            ApiError::TokenRequired => StatusCode::UNAUTHORIZED,
            ApiError::NotFound => StatusCode::NOT_FOUND,
            ApiError::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ApiError::BodyTimedOut => StatusCode::REQUEST_TIMEOUT,
            ApiError::CaptureIsPipe | ApiError::NoPackets | ApiError::NoHistory | ApiError::Conflict(_) => {
                StatusCode::CONFLICT
            }
            ApiError::TooManyQueries => StatusCode::TOO_MANY_REQUESTS,
            ApiError::NoThread => StatusCode::SERVICE_UNAVAILABLE,
            ApiError::InvalidQuery(_) | ApiError::BadRequest(_) => StatusCode::BAD_REQUEST,
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = self.status();
        let body = match self {
            ApiError::InvalidQuery(body) => body,
            error => json!({"error": error.to_string()}),
        };
        let mut response = (status, Json(body)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
