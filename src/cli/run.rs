//! `wireql run`: checks everything, opens the source and the sinks, runs, and reports.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use syslog_fmt::Facility;

use super::check::{Checked, checked};
use super::options::Options;
use super::{Failure, queries, source, summary};
use crate::alert::{Desk, Store, Style, Syslog};
use crate::capture::{self, CaptureFile, Filter, inputs};
use crate::output::{Format, WhenFull, counted, say};
use crate::plan::Plan;
use crate::runtime::{self, Alerting, Control, Interfaces, Sinks, Stats};

/// The enterprise number that RFC 5612 sets aside for examples.
const DEFAULT_ENTERPRISE: u64 = 32473;

const DEFAULT_SPOOL_BYTES: usize = 32 << 20;

enum Source {
    File(CaptureFile),
    Live(Interfaces),
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let Checked { plan, settings } = checked(options)?;
    let (control, (remarks, remarked)) = (Control::new(), mpsc::channel());
    control.catch_signals(options.is_live() && options.text.is_none()).map_err(Failure::running)?;
    let source = if options.is_live() {
        let opened = Interfaces::open(source::opener(options, &settings, Some(&plan)), &options.interface);
        Source::Live(opened.map_err(|(name, error)| source::cannot_capture(&name, &error))?)
    } else {
        Source::File(source::open_files(options, &settings, &control, &remarks)?)
    };
    let tell_remarks = || remarked.try_iter().for_each(|remark| say(format_args!("warning: {remark}")));
    tell_remarks();
    let format = options
        .format
        .as_ref()
        .map_or(if io::stdout().is_terminal() { Format::Table } else { Format::JsonLines }, |f| f.0);
    let sinks = open_sinks(options, &plan, format, &control)?;
    let stats_file = options.stats.as_deref().map(|path| create("--stats", path, options, &plan)).transpose()?;

    let stats = match source {
        Source::File(file) => runtime::run_file(&plan, file, &remarks, &settings, sinks, &control),
        Source::Live(interfaces) => {
            if !options.quiet {
                let workers = counted(settings.cores.len() as u64, "worker");
                say(format_args!("listening on {} with {workers}", options.interface.join(", ")));
            }
            runtime::run_live(plan, interfaces, |old| reload(options, format, old), &settings, sinks, &control)
        }
    };
    if !stats.is_pipe_closed {
        tell_remarks();
        if let Some(reason) = settings.intake.filter.as_ref().and_then(Filter::misfit) {
            say(format_args!(
                "warning: --filter does not apply to some of the links, whose packets were left out: {reason}"
            ));
        }
        summary::report(&stats, options.quiet);
    }
    let written = stats_file.map_or(Ok(()), |file| write_stats(file, &stats));
    let unwritten = written.err().map(|error| format!("cannot write the --stats file: {error}"));
    stats.failure.or(unwritten).map_or(Ok(()), |reason| Err(Failure::running(reason)))
}

pub fn open_sinks(options: &Options, plan: &Plan, format: Format, control: &Arc<Control>) -> Result<Sinks, Failure> {
    let when_full = if options.is_live() { WhenFull::Refuse } else { WhenFull::Wait };
    let facility = options.syslog_facility.as_ref().map_or(Facility::Local0, |facility| facility.0);
    let style =
        Style::new(facility, options.syslog_enterprise.as_ref().map_or(DEFAULT_ENTERPRISE, |number| number.0) as u32);
    let receivers: Vec<_> = options.syslog.iter().map(|url| url.0.clone()).collect();
    let saved_to = match &options.write {
        None => None,
        Some(path) if !options.writes_to_stdout() => Some(create("-w", path, options, plan)?),
        Some(_) if io::stdout().is_terminal() => {
            return Err(Failure::usage("-w - writes a capture, which is not for a terminal"));
        }
        Some(_) => Some(io::stdout().as_fd().try_clone_to_owned().map_err(Failure::running)?.into()),
    };
    // A replay must not touch what the service has open.
    let open_desk = |folder: &Path| {
        let desk = Store::own(folder).and_then(Desk::with_store);
        desk.map_err(|error| Failure::usage(format_args!("cannot use --state {}: {error}", folder.display())))
    };
    let state = options.state.as_deref().filter(|_| options.is_live());
    let desk = state.map(open_desk).transpose()?.unwrap_or_default();
    let spool_bytes = options.spool.as_ref().map_or(DEFAULT_SPOOL_BYTES, |size| size.0);
    let syslog = Syslog::connect(&receivers, style, when_full, state, spool_bytes).map_err(Failure::usage)?;
    let log = options.events.as_deref().map(|path| create("--events", path, options, plan)).transpose()?;
    let alerting = Alerting::new(desk, syslog, log, when_full).map_err(Failure::running)?;
    Sinks::new(format, alerting, saved_to, when_full, control.clone()).map_err(Failure::running)
}

/// Made before the run, so that a wrong path does not show only when what it was to hold is lost.
fn create(flag: &str, path: &Path, options: &Options, plan: &Plan) -> Result<File, Failure> {
    let identity = |path: &Path| path.metadata().ok().filter(|found| found.is_file()).as_ref().map(capture::identity);
    let captures = inputs::list(&options.read).unwrap_or_default().into_iter().map(|(path, _)| path);
    let captures = captures.map(|path| if path == Path::new("-") { "/dev/stdin".into() } else { path });
    let mut inputs = captures
        .chain(options.config.clone())
        .chain(options.queries.iter().map(PathBuf::from))
        .chain(plan.files.clone());
    if let own @ Some(_) = identity(path) {
        if inputs.any(|input| identity(&input) == own) {
            return Err(Failure::usage(format_args!("{flag} {} would overwrite an input", path.display())));
        } else if flag != "-w" && options.write.as_deref().and_then(identity) == own {
            return Err(Failure::usage(format_args!("{flag} and -w name the same file")));
        }
    }
    let appends = flag == "--events";
    File::options()
        .create(true)
        .write(true)
        .append(appends)
        .truncate(!appends)
        .open(path)
        .map_err(|error| Failure::usage(format_args!("cannot write {flag} {}: {error}", path.display())))
}

fn write_stats(mut file: File, stats: &Stats) -> io::Result<()> {
    file.write_all((serde_json::to_string_pretty(stats)? + "\n").as_bytes())
}

/// Compiles the query files again. If they are wrong, it says why and the old plan stays.
fn reload(options: &Options, format: Format, old: &Plan) -> Option<Plan> {
    let columns = |plan: &Plan| plan.printed().map(|output| output.columns.clone()).collect::<Vec<_>>();
    let plan = queries::compile(options).and_then(|plan| match format {
        Format::Csv if columns(&plan) != columns(old) => {
            Err(Failure::usage("the new columns do not match the CSV header"))
        }
        _ => Ok(plan),
    });
    plan.inspect_err(Failure::show).inspect_err(|_| say("warning: not reloaded; the old queries go on")).ok()
}
