//! The state that all request handlers share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::auth::AccessControl;
use super::error::ApiError;
use crate::runtime::{RunContext, Settings};
use crate::sql::CompileOptions;

/// Further queries over stored rows wait until one of this many has ended.
pub const MAX_HISTORY_QUERIES: usize = 2;

/// The run that the console shows, and the console's own configuration.
pub struct ConsoleState {
    pub run: Arc<RunContext>,
    /// Differs between any two runs, so that a page notices a restart.
    pub run_id: String,
    pub access_control: AccessControl,
    /// A description of the packet source, which the page displays.
    pub source: String,
    /// The directory that holds the alert pcaps, if the run saves any.
    pub captures_dir: Option<PathBuf>,
    /// The `--state` directory, if the run may use it.
    pub state_dir: Option<PathBuf>,
    /// Whether the run follows current traffic, so that an operator can act on its alerts.
    pub accepts_actions: bool,
    pub has_incidents: bool,
    pub ad_hoc: AdHocSettings,
    /// Has a permit for each query over stored rows that may run.
    pub history_queries: Arc<Semaphore>,
}

impl ConsoleState {
    /// Runs work that may block on another thread, so that the server keeps answering.
    pub(super) async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&ConsoleState) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let console = self.clone();
        tokio::task::spawn_blocking(move || work(&console)).await.map_err(|_| ApiError::NoThread)
    }
}

/// The settings with which ad hoc queries are compiled and run.
pub struct AdHocSettings {
    pub compile_options: CompileOptions,
    /// The settings of the main run, from which each query derives its own settings.
    pub settings: Settings,
    /// The history that the run writes or reads.
    pub history: Option<PathBuf>,
    /// The value of `--time-column`.
    pub time_column: Option<String>,
    pub has_asn_database: bool,
    /// The files that each query reads again. The list is empty in a live run and on an aggregator.
    pub files: Vec<PathBuf>,
    /// The memory limit of each query, from `--ask-memory`.
    pub memory_bytes: usize,
    /// The time after which a query is cancelled, from `--ask-time`.
    pub time_limit: Duration,
}

impl AdHocSettings {
    pub(super) fn has_source(&self) -> bool {
        self.compile_options.is_live || !self.files.is_empty()
    }
}
