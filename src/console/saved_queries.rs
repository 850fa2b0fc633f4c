//! `/api/saved-queries`: the named queries that all operators share, in the file `saved-queries.json` in `--state`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::request::{check_label, read_json};
use super::state::ConsoleState;
use crate::storage::{read_versioned_json, replace_file};
use crate::threads::Unpoisoned;

const FILE_NAME: &str = "saved-queries.json";
const FORMAT_VERSION: u64 = 1;
const MAX_QUERIES: usize = 200;
const MAX_NAME_CHARS: usize = 80;

/// Changes are made one at a time, because each reads the file and then replaces it.
static WRITE_LOCK: Mutex<()> = Mutex::new(());

/// The content of the file, which is also the response of both handlers.
#[derive(Serialize, Deserialize)]
pub struct SavedQueries {
    version: u64,
    /// The text of each query, by name.
    queries: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    name: String,
    /// Null deletes the query. The member is required, so that a mistake deletes nothing.
    #[serde(deserialize_with = "Option::deserialize")]
    text: Option<String>,
}

fn file_path(console: &ConsoleState) -> Result<PathBuf, ApiError> {
    let no_state = || ApiError::Conflict("this run has no --state directory in which to save queries".into());
    Ok(console.state_dir.as_ref().ok_or_else(no_state)?.join(FILE_NAME))
}

fn load(path: &Path) -> Result<SavedQueries, ApiError> {
    match read_versioned_json(path, FORMAT_VERSION) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Ok(SavedQueries { version: FORMAT_VERSION, queries: BTreeMap::new() })
        }
        result => result.map_err(|error| ApiError::Conflict(format!("cannot read the saved queries: {error}"))),
    }
}

fn apply(path: &Path, Change { name, text }: Change) -> Result<SavedQueries, ApiError> {
    let _guard = WRITE_LOCK.lock().unpoisoned();
    let mut saved = load(path)?;
    match text {
        Some(_) if saved.queries.len() >= MAX_QUERIES && !saved.queries.contains_key(&name) => {
            return Err(ApiError::Conflict(format!("{MAX_QUERIES} queries are saved already, which is the maximum")));
        }
        Some(text) => saved.queries.insert(name, text),
        None => saved.queries.remove(&name),
    };
    let written = serde_json::to_vec_pretty(&saved).map_err(io::Error::from).and_then(|json| replace_file(path, &json));
    written.map(|_| saved).map_err(|error| ApiError::Conflict(format!("cannot save the query: {error}")))
}

/// `GET /api/saved-queries`.
pub async fn list(State(console): State<Arc<ConsoleState>>) -> Result<Json<SavedQueries>, ApiError> {
    console.run_blocking(|console| load(&file_path(console)?)).await?.map(Json)
}

/// `POST /api/saved-queries`: saves, replaces or deletes one query.
pub async fn change(State(console): State<Arc<ConsoleState>>, body: Body) -> Result<Json<SavedQueries>, ApiError> {
    let change: Change = read_json(body).await?;
    check_label("name", &change.name, MAX_NAME_CHARS)?;
    console.run_blocking(|console| apply(&file_path(console)?, change)).await?.map(Json)
}
