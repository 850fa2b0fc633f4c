//! The state that all request handlers share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::auth::AccessControl;
use crate::runtime::{RunContext, Settings};
use crate::sql::CompileOptions;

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
    pub ad_hoc: AdHocSettings,
}

/// The settings with which ad hoc queries are compiled and run.
pub struct AdHocSettings {
    pub compile_options: CompileOptions,
    /// The settings of the main run, from which each query derives its own settings.
    pub settings: Settings,
    /// The capture files that each query reads again. The list is empty in a live run and on an aggregator.
    pub files: Vec<PathBuf>,
    /// The memory limit of each query, from `--ask-memory`.
    pub memory_bytes: usize,
    /// The time after which a query is cancelled, from `--ask-time`.
    pub time_limit: Duration,
}
