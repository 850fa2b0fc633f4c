//! The state that all request handlers share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::auth::AccessControl;
use crate::runtime::{RunContext, Settings};
use crate::sql::CompileOptions;

/// The run that the console shows, and the console's own configuration.
pub struct ConsoleState {
    // @rename control run
    pub control: Arc<RunContext>,
    // @rename guard access_control
    pub guard: AccessControl,
    /// A description of the packet source, which the page displays.
    pub source: String,
    /// The directory that holds the alert pcaps, if the run saves any.
    // @rename captures captures_dir
    pub captures: Option<PathBuf>,
    // @rename asking ad_hoc
    pub asking: AdHocSettings,
}

/// How ad hoc queries are compiled and run.
pub struct AdHocSettings {
    // @rename request compile_options
    pub request: CompileOptions,
    /// The settings of the main run, from which each query derives its own settings.
    pub settings: Settings,
    /// The capture files that each query reads again. The list is empty in a live run and on an aggregator.
    pub files: Vec<PathBuf>,
    /// The memory limit of each query, from `--ask-memory`.
    // @rename memory memory_bytes
    pub memory: usize,
    /// The time after which a query is cancelled, from `--ask-time`.
    // @rename time time_limit
    pub time: Duration,
}
