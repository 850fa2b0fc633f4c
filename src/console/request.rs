//! Reads the path, the parameters and the body of a request.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{FromRequestParts, Query};
use axum::http::Uri;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::error::ApiError;

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Extracts the last segment of the request's path.
///
/// Unlike [`axum::extract::Path`], this extractor does no percent-decoding and never rejects a request. Output indexes,
/// alert ids and capture names need no escapes, so a segment with an escape matches nothing and gets status 404.
pub struct LastSegment(pub String);

impl<S: Sync> FromRequestParts<S> for LastSegment {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _state: &S) -> Result<LastSegment, Infallible> {
        let segment = request.uri.path().rsplit('/').next().unwrap_or_default();
        Ok(LastSegment(segment.into()))
    }
}

/// Parses the parameters in a request's URL.
pub fn parse_parameters<T: DeserializeOwned>(uri: &Uri) -> Result<T, ApiError> {
    Query::try_from_uri(uri)
        .map(|Query(parameters)| parameters)
        .map_err(|error| ApiError::BadRequest(error.body_text()))
}

pub async fn read_text(body: Body) -> Result<String, ApiError> {
    match timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(bytes)) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Ok(Err(_)) => Err(ApiError::BodyTooLarge),
        Err(_) => Err(ApiError::BodyTimedOut),
    }
}

pub async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, ApiError> {
    serde_json::from_str(&read_text(body).await?)
        .map_err(|error| ApiError::BadRequest(format!("the request's JSON is not valid: {error}")))
}

/// Checks that a field is one line of text that is neither blank nor too long.
pub fn check_label(field: &str, text: &str, max_chars: usize) -> Result<(), ApiError> {
    if text.trim().is_empty() || text.chars().count() > max_chars || text.contains(char::is_control) {
        return Err(ApiError::BadRequest(format!("`{field}` must be one line of 1 to {max_chars} characters")));
    }
    Ok(())
}
