//! `wireql run`: checks everything, opens the source and the sinks, runs, and reports.

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, mpsc};

use tracing::{info, warn};

use super::check::{Checked, checked};
use super::cluster;
use crate::capture::{CaptureFile, PcapFilter, SocketOpener};
use crate::cli::config::{self, Options};
use crate::cli::setup::{queries, service, sinks, source};
use crate::cli::{Failure, summary};
use crate::metrics::Stats;
use crate::runtime::{self, Interfaces, Live, RunContext};
use crate::sink::OutputFormat;
use crate::sql::physical::{Plan, Role};
use crate::types::plural;

enum Opened {
    File(CaptureFile),
    Live(Interfaces),
}

pub fn run(options: &Options) -> Result<(), Failure> {
    run_and(options, |_| {})
}

/// Calls `started` once everything is open.
pub fn run_and(options: &Options, started: impl FnOnce(&Arc<RunContext>)) -> Result<(), Failure> {
    // First, so that the opener process has a copy of no table.
    let (identity, deputy) = service::appoint_deputy(options)?.unzip();
    let Checked { plan, mut settings } = checked(options)?;
    let broker = (options.tier == Role::Sensor).then(|| cluster::broker(options)).transpose()?;
    let (listener, exports) = (service::bind(options)?, source::bind_exports(options)?);
    let open_interfaces = || {
        let opener = SocketOpener { deputy, ..source::opener(options, &settings, Some(&plan)) };
        Interfaces::open(opener, &options.interface)
            .map_err(|failure| source::cannot_capture(&failure.interface, &failure.error))
    };
    let interfaces = options.is_live().then(open_interfaces).transpose()?;
    service::drop_privileges(identity, options)?;
    crate::log::start_writer_thread().map_err(Failure::running)?;

    let (control, (remarks, remarked)) = (RunContext::new(&settings), mpsc::channel());
    control.handle.catch_signals(options.is_live() && options.text.is_none()).map_err(Failure::running)?;
    let source = match interfaces {
        Some(interfaces) => Opened::Live(interfaces),
        None => Opened::File(source::open_files(options, &settings, &control, &remarks)?),
    };
    let tell_remarks = || remarked.try_iter().for_each(|remark| warn!("{remark}"));
    tell_remarks();
    let mut sinks = sinks::open(options, &plan, &control)?;
    let attach = |broker| cluster::attach(Some(broker), options, (&plan, &settings), &mut sinks, &control);
    let sender = broker.map(attach).transpose()?;
    let checkpoints = service::checkpoints(options)?;
    settings.seed = checkpoints.as_ref().and_then(|own| own.found.as_ref()).map_or(settings.seed, |found| found.seed);
    let stats_file = options.stats.as_deref().map(|path| sinks::create("--stats", path, options, &plan)).transpose()?;
    let serves = listener.map(|listener| service::serve(listener, options, &settings, &control)).transpose()?.is_some();
    started(&control);

    let mut stats = match source {
        Opened::File(file) => runtime::run_file(&plan, file, &remarks, &settings, sinks, &control),
        Opened::Live(interfaces) => {
            if !options.quiet {
                let workers = plural(settings.cores.len() as u64, "worker");
                info!("listening on {} with {workers}", source::describe(options));
            }
            runtime::run_live(
                plan,
                Live { interfaces, others: exports, checkpoints },
                |old| reload(options, old),
                &settings,
                sinks,
                &control,
            )
        }
    };
    if let Some(sender) = sender {
        sender.finish();
        (stats.cluster, stats.failure) =
            (control.metrics.stats().cluster, stats.failure.or(control.handle.failure().map(String::from)));
    }
    if !stats.is_pipe_closed {
        tell_remarks();
        if let Some(reason) = settings.intake.filter.as_ref().and_then(PcapFilter::misfit) {
            warn!("--filter does not apply to some of the links, whose packets were left out: {reason}");
        }
    }
    let reported = report(&stats, stats_file, options);
    if serves && !options.is_live() && !stats.is_pipe_closed {
        control.metrics.end(&stats);
        info!("the capture has ended, and the console stays up until you interrupt it");
        control.handle.await_interrupt();
    }
    reported
}

/// Gives the summary and writes the counters, and fails if the run has.
pub fn report(stats: &Stats, file: Option<File>, options: &Options) -> Result<(), Failure> {
    if !stats.is_pipe_closed {
        summary::report(stats, options);
    }
    let written = file.map_or(Ok(()), |file| write_stats(file, stats));
    let unwritten = written.err().map(|error| format!("cannot write the --stats file: {error}"));
    stats.failure.clone().or(unwritten).map_or(Ok(()), |reason| Err(Failure::running(reason)))
}

fn write_stats(mut file: File, stats: &Stats) -> io::Result<()> {
    file.write_all((serde_json::to_string_pretty(stats)? + "\n").as_bytes())
}

/// Compiles the query files again. If they are wrong, it says why and the old plan stays.
fn reload(options: &Options, old: &Plan) -> Option<Plan> {
    let columns = |plan: &Plan| plan.printed().map(|output| output.columns.clone()).collect::<Vec<_>>();
    let plan = config::reread(options).and_then(|options| queries::compile(&options)).and_then(|plan| {
        match sinks::format(options) {
            OutputFormat::Csv if columns(&plan) != columns(old) => {
                Err(Failure::usage("the new columns do not match the CSV header"))
            }
            _ if plan.tier == Role::Sensor && plan.digest(0) != old.digest(0) => Err(Failure::usage(
                "a sensor reloads only its tables; new queries need a restart of the sensors and the aggregators",
            )),
            _ => Ok(plan),
        }
    });
    plan.inspect_err(Failure::show).inspect_err(|_| warn!("not reloaded; the old queries go on")).ok()
}
