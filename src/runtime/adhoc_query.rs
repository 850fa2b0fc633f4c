//! A question from the console: a run of its own on one thread of the lowest priority, with its own memory.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::live::{Interfaces, Live, run_live};
use super::offline::run_file;
use super::output::{ActionMode, AlertDispatcher, Sinks};
use super::settings::Settings;
use super::state::{RunContext, TapPermit};
use crate::alert::{AlertTracker, Syslog};
use crate::capture::Preprocessor;
use crate::capture::file::inputs;
use crate::exec::MemoryPool;
use crate::metrics::Stats;
use crate::packet::Source;
use crate::sink::{OutputFormat, WhenFull};
use crate::sql::physical::Plan;

/// By then the supervisor has widened the kernel's filter, and the frames that were cut have passed.
const WIDENING: Duration = Duration::from_millis(400);
/// Small batches keep within a small limit, and let a question be ended soon.
const BATCH_ROWS: usize = 1024;

pub struct AdHocQuery {
    pub control: Arc<RunContext>,
    plan: Plan,
    settings: Settings,
    /// The captures to read again, unless the run is live.
    files: Vec<PathBuf>,
    needs_all: bool,
    ticket: TapPermit,
}

impl AdHocQuery {
    pub fn new(
        mut plan: Plan,
        (run, of_run): (&Arc<RunContext>, &Settings),
        files: &[PathBuf],
        memory: usize,
        ticket: TapPermit,
    ) -> AdHocQuery {
        plan.outputs.iter_mut().for_each(|output| output.is_printed = false);
        let mut settings = Settings {
            cores: of_run.cores[..1].into(),
            account: MemoryPool::new(memory),
            batch_rows: of_run.batch_rows.min(BATCH_ROWS),
            may_summarise: true,
            sheds: true,
            budget: None,
            is_metered: false,
            has_pulse: false,
            receives_flows: of_run.receives_flows && plan.reads(Source::Flows),
            ..of_run.clone()
        };
        if files.is_empty() {
            // The run has done all that to the frames already.
            (settings.intake, settings.dedup_ns) = (Arc::new(Preprocessor::default()), None);
            (settings.count, settings.duration_ns) = (None, None);
        }
        let needs_all = of_run.prefilters || !of_run.screen(&plan).cuts_bodies;
        AdHocQuery {
            control: RunContext::for_ad_hoc_query(&settings, run),
            plan,
            settings,
            files: files.into(),
            needs_all,
            ticket,
        }
    }

    pub fn run(self) -> io::Result<Stats> {
        let AdHocQuery { control, plan, settings, files, needs_all, ticket } = self;
        let alerting = AlertDispatcher::new(
            AlertTracker::default(),
            (Syslog::none(), ActionMode::Off),
            None,
            None,
            WhenFull::Wait,
        )?;
        let sinks = Sinks::new(OutputFormat::JsonLines, alerting, None, None, WhenFull::Wait, control.clone())?;
        if !files.is_empty() {
            let (remarks, _remarked) = mpsc::channel();
            let file = inputs::open(&files, settings.intake.filter.as_ref(), &remarks);
            return Ok(run_file(
                &plan,
                file.map_err(|error| io::Error::other(error.to_string()))?,
                &remarks,
                &settings,
                sinks,
                &control,
            ));
        }
        if needs_all {
            ticket.ask_for_all();
            std::thread::sleep(WIDENING);
        }
        let live = Live { interfaces: Interfaces::none(), others: ticket.open(), checkpoints: None };
        Ok(run_live(plan, live, |_| None, &settings, sinks, &control))
    }
}
