//! Runs a plan over a capture file or a pipe.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::control::join_all;
use super::file_worker::{FileWorker, Team};
use super::merger::Merger;
use super::reader::Reader;
use super::rings::{Idle, Rings};
use super::{Control, Settings, Sinks, Stats, cores};
use crate::capture::{CaptureFile, Filter, Input, ReadError};
use crate::exec::Spares;
use crate::output::say;
use crate::plan::Plan;

/// A run that is over sooner than this shows no progress bar.
const BAR_AFTER: Duration = Duration::from_millis(300);
/// About the time that another worker takes to read a chunk.
const SPINS: u32 = 2000;
const MOST_SPARES: usize = 8192;

pub fn run_file(
    plan: &Plan,
    file: CaptureFile,
    filter: Option<&Filter>,
    settings: &Settings,
    mut sinks: Sinks,
    control: &Control,
) -> Stats {
    let CaptureFile { name, input, cursor } = file;
    let size = if let Input::Seekable(file) = &input { Some(file.size) } else { None };
    let mut stats = Stats::new();
    let (rings, idles, merger_idle) = Rings::new(settings.workers());
    let rings = Arc::new(rings);
    let reader = match Reader::new((input, cursor), filter, settings, control, &rings) {
        Ok(reader) => reader,
        Err(error) => return Stats { failure: Some(format!("cannot read {name}: {error}")), ..stats },
    };
    let team = Team {
        plan,
        settings,
        context: settings.context(plan, false),
        control,
        reader: &reader,
        rings: &rings,
        inboxes: settings.cores.iter().map(|_| ArrayQueue::new(reader.lead as usize)).collect(),
        packet_spares: Spares::new((8 * settings.workers().pow(2)).min(MOST_SPARES)),
    };
    // Spinning helps only while the worker that is waited for has a core of its own.
    let shares_cores = (1..settings.workers()).any(|at| settings.cores[..at].contains(&settings.cores[at]));
    let spins = if shares_cores || size.is_none() { 0 } else { SPINS };

    let bar = sinks.progress_bar();
    let tallies = thread::scope(|scope| {
        let merger = Merger::new(plan, &team.context, &mut sinks, control);
        let merger = control.spawn(scope, "output".into(), || merger.run(&rings, merger_idle));
        let start = |(number, mut idle): (usize, Idle)| {
            let team = &team;
            idle.spins = spins;
            control.spawn(scope, format!("worker-{number}"), move || {
                cores::pin(settings.cores[number]);
                FileWorker::new(team, number).run(idle)
            })
        };
        let workers: Vec<_> = idles.into_iter().enumerate().map(start).collect();
        while !control.take_ending() {
            control.tick();
            // A stop is news to a worker that sleeps on an idle pipe.
            rings.wake_shards();
            if let Some(size) = size.filter(|_| control.elapsed() > BAR_AFTER) {
                show_progress(&bar, reader.offset(), size);
            }
        }
        rings.wake_all();
        join_all([merger]);
        join_all(workers)
    });
    bar.finish_and_clear();
    drop(team);

    stats.finish(plan, tallies, sinks, settings, control);
    if let Some(reason) = filter.and_then(Filter::misfit) {
        say(format_args!(
            "warning: --filter does not apply to some of the links in {name}, whose packets were left out: {reason}"
        ));
    }
    // Once every LIMIT is met, how much further the workers had read is chance, and must not decide the exit code.
    match reader.finish().filter(|_| !control.is_satisfied()) {
        Some(cut @ ReadError::CutShort { .. }) => say(format_args!("warning: {name}: {cut}")),
        Some(error) => stats.failure = Some(format!("{name}: {error}; the results cover the packets before it")),
        None => {}
    }
    stats
}

fn show_progress(bar: &ProgressBar, offset: u64, size: u64) {
    if bar.length().is_none() {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {bytes}/{total_bytes}  {eta} left");
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.set_length(size);
        // This target draws nothing unless standard error is a terminal.
        bar.set_draw_target(ProgressDrawTarget::stderr());
    }
    bar.set_position(offset);
}
