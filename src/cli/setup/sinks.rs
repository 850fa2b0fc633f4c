//! Checks and opens where rows and alerts go.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use syslog_fmt::Facility;

use super::actions;
use crate::alert::{AlertStore, AlertTracker, MessageStyle, PcapDirectory, RecorderHandle, Syslog};
use crate::capture::file::inputs;
use crate::cli::Failure;
use crate::cli::config::Options;
use crate::runtime::{AlertDispatcher, RunContext, Sinks};
use crate::sink::{LogFile, OutputFormat, Rotation, WhenFull};
use crate::sql::physical::{Plan, Role};

/// The enterprise number that RFC 5612 sets aside for examples.
const DEFAULT_ENTERPRISE: u64 = 32473;
const DEFAULT_SPOOL_BYTES: usize = 32 << 20;
const DEFAULT_CAPTURES_BYTES: usize = 1 << 30;
const DEFAULT_KEPT_FILES: u64 = 10;

pub fn format(options: &Options) -> OutputFormat {
    let is_on_terminal = options.output.is_none() && io::stdout().is_terminal();
    options
        .format
        .as_ref()
        .map_or(if is_on_terminal { OutputFormat::Table } else { OutputFormat::JsonLines }, |format| format.0)
}

pub fn unusable_state(folder: &Path, error: io::Error) -> Failure {
    let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
    let hint =
        if is_denied { "; the folder and all in it must belong to the run's user, as after `chown -R`" } else { "" };
    Failure::usage(format_args!("cannot use --state {}: {error}{hint}", folder.display()))
}

pub fn open(options: &Options, plan: &Plan, control: &Arc<RunContext>) -> Result<Sinks, Failure> {
    let (when_full, format) = (if options.is_live() { WhenFull::Refuse } else { WhenFull::Wait }, format(options));
    // An aggregator's input can wait for its rows to be taken, but a receiver that is away must not hold up the others.
    let (state, is_lasting) =
        (options.own_state(), options.is_live() || (options.tier == Role::Aggregator && !options.from_start));
    let when_away = if is_lasting { WhenFull::Refuse } else { WhenFull::Wait };
    let open_desk = |folder| {
        AlertStore::own(folder).and_then(AlertTracker::with_store).map_err(|error| unusable_state(folder, error))
    };
    let desk = state.map(open_desk).transpose()?.unwrap_or_default();

    let facility = options.syslog_facility.as_ref().map_or(Facility::Local0, |facility| facility.0);
    let enterprise = options.syslog_enterprise.as_ref().map_or(DEFAULT_ENTERPRISE, |number| number.0) as u32;
    let receivers: Vec<_> = options.syslog.iter().map(|url| url.0.clone()).collect();
    let spool_bytes = options.spool.as_ref().map_or(DEFAULT_SPOOL_BYTES, |size| size.0);
    let syslog = Syslog::connect(&receivers, MessageStyle::new(facility, enterprise), when_away, state, spool_bytes);
    let told = (syslog.map_err(Failure::usage)?, actions::start(options, spool_bytes)?);

    let saved_to = match &options.write {
        None => None,
        Some(path) if !options.writes_to_stdout() => Some(create("-w", path, options, plan)?),
        Some(_) if io::stdout().is_terminal() => {
            return Err(Failure::usage("-w - writes a capture, which is not for a terminal"));
        }
        Some(_) => Some(io::stdout().as_fd().try_clone_to_owned().map_err(Failure::running)?.into()),
    };
    let log =
        options.events.as_deref().map(|path| open_log("--events", path, String::new(), options, plan)).transpose()?;
    let open_rows = |path| {
        if !is_lasting {
            create("--output", path, options, plan)?;
        }
        open_log("--output", path, format.header(plan), options, plan)
    };
    let rows_to = options.output.as_deref().map(open_rows).transpose()?;
    let alerting =
        AlertDispatcher::new(desk, told, recorder(options, when_full)?, log, when_full).map_err(Failure::running)?;
    Sinks::new(format, alerting, rows_to, saved_to, when_full, control.clone()).map_err(Failure::running)
}

fn recorder(options: &Options, when_full: WhenFull) -> Result<Option<RecorderHandle>, Failure> {
    let Some(folder) = options.captures_folder() else { return Ok(None) };
    let most_bytes = options.captures_size.as_ref().map_or(DEFAULT_CAPTURES_BYTES, |size| size.0);
    let started =
        PcapDirectory::open(&folder, most_bytes as u64).and_then(|exhibits| RecorderHandle::start(exhibits, when_full));
    started.map(Some).map_err(|error| unwritable("--captures", &folder, error))
}

fn unwritable(flag: &str, path: &Path, error: io::Error) -> Failure {
    Failure::usage(format_args!("cannot write {flag} {}: {error}", path.display()))
}

fn open_log(flag: &str, path: &Path, header: String, options: &Options, plan: &Plan) -> Result<LogFile, Failure> {
    check_apart(flag, path, options, plan)?;
    let rotation = Rotation {
        most_bytes: options.rotate_size.as_ref().map(|size| size.0 as u64),
        period_ns: options.rotate_every.as_ref().map(|period| period.0),
        kept: options.rotate_keep.as_ref().map_or(DEFAULT_KEPT_FILES, |files| files.0) as usize,
    };
    LogFile::open(path, header, rotation).map_err(|error| unwritable(flag, path, error))
}

/// Made before the run, so that a wrong path does not show only when what it was to hold is lost.
pub fn create(flag: &str, path: &Path, options: &Options, plan: &Plan) -> Result<File, Failure> {
    check_apart(flag, path, options, plan)?;
    File::create(path).map_err(|error| unwritable(flag, path, error))
}

/// Refuses a file that is also an input, or another output.
fn check_apart(flag: &str, path: &Path, options: &Options, plan: &Plan) -> Result<(), Failure> {
    let identity =
        |path: &Path| path.metadata().ok().filter(|found| found.is_file()).as_ref().map(crate::storage::identity);
    let own @ Some(_) = identity(path) else { return Ok(()) };
    let captures = inputs::list(&options.read).unwrap_or_default().into_iter().map(|(path, _)| path);
    let captures = captures.map(|path| if path == Path::new("-") { "/dev/stdin".into() } else { path });
    let mut inputs = captures
        .chain(options.config.clone())
        .chain(options.queries.iter().map(PathBuf::from))
        .chain(plan.files.clone());
    if inputs.any(|input| identity(&input) == own) {
        return Err(Failure::usage(format_args!("{flag} {} would overwrite an input", path.display())));
    }
    let outputs = [("-w", &options.write), ("--events", &options.events), ("--output", &options.output)];
    let same = outputs.iter().find(|(other, path)| *other != flag && path.as_deref().and_then(identity) == own);
    same.map_or(Ok(()), |(other, _)| Err(Failure::usage(format_args!("{flag} and {other} name the same file"))))
}
