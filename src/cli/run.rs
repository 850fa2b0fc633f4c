//! `wireql run`: checks everything, opens the source and the sinks, runs, and reports.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use syslog_fmt::Facility;

use super::check::{Checked, checked};
use super::options::Options;
use super::{Failure, queries, summary};
use crate::alert::{Style, Syslog};
use crate::capture::{CaptureFile, Filter, OpenError, Opener};
use crate::output::{Format, WhenFull, say};
use crate::packet::field;
use crate::plan::{Kind, Plan};
use crate::runtime::{self, Capture, Control, Settings, Sinks, Stats};

const DEFAULT_BUFFER_BYTES: usize = 32 << 20;
/// The enterprise number that RFC 5612 sets aside for examples.
const DEFAULT_ENTERPRISE: u64 = 32473;

enum Source {
    File(CaptureFile),
    Live(Capture),
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let Checked { plan, settings, filter } = checked(options)?;
    let source = open_source(options, &plan, &settings, filter.clone())?;
    let control = Control::new();
    let format = options
        .format
        .as_ref()
        .map_or(if io::stdout().is_terminal() { Format::Table } else { Format::JsonLines }, |f| f.0);
    let sinks = open_sinks(options, format, &control)?;
    let stats_file = options.stats.as_deref().map(|path| create_stats_file(path, options)).transpose()?;
    control.catch_signals(options.is_live() && options.text.is_none()).map_err(Failure::running)?;

    let stats = match source {
        Source::File(file) => runtime::run_file(&plan, file, filter.as_deref(), &settings, sinks, &control),
        Source::Live(capture) => {
            if !options.quiet {
                let workers = summary::counted(settings.cores.len() as u64, "worker");
                say(format_args!("listening on {} with {workers}", options.interface.join(", ")));
            }
            runtime::run_live(plan, capture, |old| reload(options, format, old), &settings, sinks, &control)
        }
    };
    if !stats.is_pipe_closed {
        summary::report(&stats, options.quiet);
    }
    let written = stats_file.map_or(Ok(()), |file| write_stats(file, &stats));
    let unwritten = written.err().map(|error| format!("cannot write the --stats file: {error}"));
    stats.failure.or(unwritten).map_or(Ok(()), |reason| Err(Failure::running(reason)))
}

fn open_source(
    options: &Options,
    plan: &Plan,
    settings: &Settings,
    filter: Option<Arc<Filter>>,
) -> Result<Source, Failure> {
    if let Some(path) = options.read.first() {
        let unreadable = |error| Failure::usage(format_args!("cannot read {}: {error}", CaptureFile::name_of(path)));
        return CaptureFile::open(path, filter.as_deref()).map(Source::File).map_err(unreadable);
    }
    if !options.is_live() {
        return Err(Failure::usage("say where the packets come from: -r FILE or -i INTERFACE"));
    }
    let opener = Opener {
        backend: options.capture.as_ref().map(|backend| backend.0).unwrap_or_default(),
        workers: settings.cores.len(),
        filter,
        is_promiscuous: options.promiscuous.unwrap_or(true),
        buffer_bytes: options.buffer.as_ref().map_or(DEFAULT_BUFFER_BYTES, |size| size.0),
        steers_by_destination: *plan.partition.key.kind() == Kind::Column(field::DESTINATION_ADDRESS),
        seed: settings.seed,
    };
    Capture::open(opener, &options.interface).map(Source::Live).map_err(|(name, error)| {
        let message = format!("cannot capture on {name}: {error}");
        match error {
            OpenError::Unknown(_) | OpenError::Unsupported(_) | OpenError::Filter(_) => Failure::usage(message),
            OpenError::Permission | OpenError::Down | OpenError::Other(_) => Failure::running(message),
        }
    })
}

fn open_sinks(options: &Options, format: Format, control: &Arc<Control>) -> Result<Sinks, Failure> {
    let when_full = if options.is_live() { WhenFull::Refuse } else { WhenFull::Wait };
    let facility = options.syslog_facility.as_ref().map_or(Facility::Local0, |facility| facility.0);
    let style =
        Style::new(facility, options.syslog_enterprise.as_ref().map_or(DEFAULT_ENTERPRISE, |number| number.0) as u32);
    let receivers: Vec<_> = options.syslog.iter().map(|url| url.0.clone()).collect();
    let syslog = Syslog::connect(&receivers, style, when_full).map_err(Failure::usage)?;
    Sinks::new(format, syslog, when_full, control.clone()).map_err(Failure::running)
}

/// Made before the run, so that a wrong path does not show only when the counters are lost.
fn create_stats_file(path: &Path, options: &Options) -> Result<File, Failure> {
    let identity =
        |path: &Path| path.metadata().ok().filter(|found| found.is_file()).map(|found| (found.dev(), found.ino()));
    let mut inputs =
        options.read.iter().chain(&options.config).map(Path::new).chain(options.queries.iter().map(Path::new));
    if identity(path).is_some() && inputs.any(|input| identity(input) == identity(path)) {
        return Err(Failure::usage(format_args!("--stats {} would overwrite an input", path.display())));
    }
    File::create(path).map_err(|error| Failure::usage(format_args!("cannot write --stats {}: {error}", path.display())))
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
