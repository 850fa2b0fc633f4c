//! Runs an ad hoc query from the console.
//!
//! An ad hoc query is a separate run with its own memory pool and the lowest scheduling priority, so it cannot starve the
//! standing queries. The run that serves the console is its *parent*.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::live::{Interfaces, LiveInputs, run_live};
use super::offline::run_file;
use super::output::{ActionMode, AlertDispatcher, Sinks};
use super::scan_run::run_scan;
use super::settings::Settings;
use super::state::{RunContext, TapPermit};
use crate::alert::{AlertTracker, SyslogClient};
use crate::capture::Preprocessor;
use crate::capture::file::inputs;
use crate::dataset::{Dataset, Scan};
use crate::exec::MemoryPool;
use crate::metrics::Stats;
use crate::sink::{OutputFormat, WhenFull};
use crate::sql::physical::Plan;
use crate::threads::FailureReason;
use crate::types::time::Interval;

/// How long a query waits after it requests unfiltered capture. In this time the parent's supervisor removes the
/// kernel filter, and the workers read the frames that the filter had already truncated.
const FILTER_REMOVAL_DELAY: Duration = Duration::from_millis(400);
/// Small batches fit in a small memory limit, and let a cancelled query stop promptly.
const MAX_BATCH_ROWS: usize = 1024;

/// What an ad hoc query reads.
pub enum AdHocInput {
    /// Copies of the frames of a live parent, which arrive through the packet tap.
    Live(TapPermit),
    /// The parent's captures, which are read again. The permit only limits the number of queries.
    Captures { files: Vec<PathBuf>, _permit: TapPermit },
    /// The rows of history stores or of files, within these times.
    Stored(Vec<Dataset>, Interval),
}

/// An ad hoc query that is ready to run.
pub struct AdHocQuery {
    /// The query's own context, through which the console reads its rows and cancels it.
    pub context: Arc<RunContext>,
    plan: Plan,
    settings: Settings,
    input: AdHocInput,
    /// Whether the parent's kernel filter may drop or truncate frames that this query needs.
    needs_unfiltered_capture: bool,
}

impl AdHocQuery {
    /// Prepares a query. Call this on the thread that will run the query, which becomes the query's supervisor.
    pub fn new(
        mut plan: Plan,
        parent: &Arc<RunContext>,
        parent_settings: &Settings,
        input: AdHocInput,
        memory_bytes: usize,
        failure: FailureReason,
    ) -> AdHocQuery {
        // The console reads the rows from the query's recent results. None may reach standard output.
        for output in &mut plan.outputs {
            output.is_printed = false;
        }
        let mut settings = Settings {
            models: None,
            open_incidents: None,
            cores: parent_settings.cores[..1].into(),
            memory_pool: MemoryPool::new(memory_bytes),
            batch_rows: parent_settings.batch_rows.min(MAX_BATCH_ROWS),
            may_evict: true,
            sheds_on_overload: true,
            budget: None,
            is_profiled: false,
            keeps_traffic_stats: false,
            receives_flows: parent_settings.receives_flows && plan.reads_exports(),
            ..parent_settings.clone()
        };
        if !matches!(input, AdHocInput::Captures { .. }) {
            // The parent has already applied these settings to the frames in the tap.
            settings.preprocessor = Arc::new(Preprocessor::default());
            settings.dedup_window_ns = None;
            settings.max_packets = None;
            settings.duration_ns = None;
        }
        if matches!(input, AdHocInput::Stored(..)) {
            settings.receives_flows = false;
        }
        let needs_unfiltered_capture =
            parent_settings.uses_prefilter || !parent_settings.kernel_filter(&plan).truncates_payloads;
        let context = RunContext::for_ad_hoc_query(&settings, parent, failure);
        for (port, exporters) in parent.templates.exporters() {
            context.templates.update(port, exporters);
        }
        AdHocQuery { context, plan, settings, input, needs_unfiltered_capture }
    }

    /// Runs the query until its input ends, it reaches a limit, or it is cancelled.
    /// Before the first row, `on_warnings` gets what the user should know about the completeness of stored rows.
    pub fn run(self, on_warnings: impl FnOnce(&[String])) -> io::Result<Stats> {
        let AdHocQuery { context, plan, settings, input, needs_unfiltered_capture } = self;
        let alerts = AlertDispatcher::new(
            AlertTracker::default(),
            SyslogClient::without_receivers(),
            ActionMode::Off,
            None,
            None,
            WhenFull::Wait,
        )?;
        let sinks = Sinks::new(OutputFormat::JsonLines, alerts, None, None, WhenFull::Wait, context.clone())?;
        Ok(match &input {
            AdHocInput::Stored(datasets, times) => {
                let scan = Scan::new(&plan, datasets, *times).map_err(io::Error::other)?;
                on_warnings(&scan.warnings);
                run_scan(&plan, &scan, &settings, sinks, &context)
            }
            AdHocInput::Captures { files, .. } => {
                // The parent run has already reported any warnings about these files.
                let (warnings, _ignored_warnings) = mpsc::channel();
                let file = inputs::open(files, settings.preprocessor.filter.as_ref(), &warnings)
                    .map_err(|error| io::Error::other(error.to_string()))?;
                run_file(&plan, file, &warnings, &settings, sinks, &context)
            }
            AdHocInput::Live(permit) => {
                if needs_unfiltered_capture {
                    permit.request_unfiltered_capture();
                    std::thread::sleep(FILTER_REMOVAL_DELAY);
                }
                let inputs = LiveInputs {
                    interfaces: Interfaces::none(),
                    extra_sockets: permit.open_sockets(),
                    checkpoints: None,
                };
                run_live(plan, inputs, |_| None, &settings, sinks, &context)
            }
        })
    }
}
