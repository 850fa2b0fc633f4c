//! `POST /api/actions`: passes an operator's action to the output thread, and returns its outcome.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::{Extension, Json};
use serde_json::{Value, json};

use super::error::ApiError;
use super::request::{check_label, read_json};
use super::state::ConsoleState;
use crate::runtime::ActionRequest;

const MAX_USER_CHARS: usize = 64;
const MAX_COMMENT_CHARS: usize = 500;

pub async fn take_action(
    State(console): State<Arc<ConsoleState>>,
    Extension(client): Extension<SocketAddr>,
    body: Body,
) -> Result<Json<Value>, ApiError> {
    let request = ActionRequest { client: Some(client.ip()), ..read_json(body).await? };
    check_label("user", &request.user, MAX_USER_CHARS)?;
    if !request.comment.is_empty() {
        check_label("comment", &request.comment, MAX_COMMENT_CHARS)?;
    }
    if !console.accepts_actions {
        return Err(ApiError::Conflict("this run replays recorded traffic, so it accepts no actions".into()));
    }
    let outcome = console.run_blocking(|console| console.run.operator_actions.submit(request)).await?;
    outcome.map(|message| Json(json!({"message": message}))).map_err(ApiError::Conflict)
}
