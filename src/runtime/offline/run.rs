//! Runs a plan over a capture file, a pipe, or a merge of several.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::chunk_reader::{Handover, Reader};
use super::worker::{FileShared, FileWorker};
use crate::capture::{CaptureFile, CaptureInput, InputWarning, ReadError};
use crate::exec::BatchPool;
use crate::metrics::Stats;
use crate::packet::{DecodeError, LinkType};
use crate::runtime::output::{Merger, Sinks, finish_run};
use crate::runtime::rings::{Idle, Rings};
use crate::runtime::service::HeapTrimmer;
use crate::runtime::settings::Settings;
use crate::runtime::state::{RunContext, join_all};
use crate::sql::physical::Plan;
use crate::types::time::START;

/// A run that is over sooner than this shows no progress bar.
const BAR_AFTER: Duration = Duration::from_millis(300);
/// About the time that another worker takes to read a chunk.
const SPINS: u32 = 2000;
const MAX_SPARES: usize = 8192;

pub fn run_file(
    plan: &Plan,
    file: CaptureFile,
    remarks: &Sender<InputWarning>,
    settings: &Settings,
    mut sinks: Sinks,
    control: &RunContext,
) -> Stats {
    let CaptureFile { name, input, cursor, size, progress } = file;
    let is_stream = matches!(input, CaptureInput::Stream(_));
    let (rings, idles, merger_idle) = Rings::new(settings.workers());
    let rings = Arc::new(rings);
    let reader = match Reader::new((input, cursor), settings, control, &rings, plan) {
        Ok(reader) => reader,
        Err(error) => {
            return Stats { failure: Some(format!("cannot read {name}: {error}")), ..control.metrics.stats() };
        }
    };
    let team = FileShared {
        plan,
        settings,
        context: settings.context(plan, false),
        control,
        reader: &reader,
        rings: &rings,
        inboxes: settings.cores.iter().map(|_| ArrayQueue::new(reader.lead as usize)).collect(),
        feed: sinks.feed(),
        packet_spares: BatchPool::new((8 * settings.workers().pow(2)).min(MAX_SPARES)),
    };
    // Spinning helps only while the worker that is waited for has a core of its own.
    let shares_cores = (1..settings.workers()).any(|at| settings.cores[..at].contains(&settings.cores[at]));
    let spins = if shares_cores || is_stream { 0 } else { SPINS };

    let bar = sinks.progress_bar();
    thread::scope(|scope| {
        let (mut merger, rings) = (Merger::new(plan, &team.context, &mut sinks, control, START), &rings);
        let merger = control.handle.spawn(scope, "output".into(), move || merger.run(rings, merger_idle));
        let start = |(number, mut idle): (usize, Idle)| {
            let team = &team;
            idle.spins = spins;
            control.handle.spawn(scope, format!("worker-{number}"), move || {
                control.handle.pin(settings.cores[number]);
                FileWorker::new(team, number).run(idle)
            })
        };
        let workers: Vec<_> = idles.into_iter().enumerate().map(start).collect();
        let mut refund = HeapTrimmer::default();
        while !control.handle.take_ending() {
            refund.consider(&settings.account);
            control.tick();
            // A stop is news to a worker that sleeps on an idle pipe.
            rings.wake_all();
            if let Some(size) = size.filter(|_| control.handle.elapsed() > BAR_AFTER && !control.handle.is_ad_hoc) {
                show_progress(&bar, progress.bytes(), size);
            }
        }
        rings.wake_all();
        join_all([merger]);
        join_all(workers);
    });
    bar.finish_and_clear();
    drop(team);

    let mut stats = finish_run(sinks, settings, control);
    let Handover { cursor, ending, duplicates, partitioning, .. } = reader.finish();
    stats.partitioning = partitioning.name();
    stats.packets.duplicates = duplicates.map_or(0, |duplicates| duplicates.dropped);
    // Once every LIMIT is met, how much further the workers had read is chance, and must not decide the exit code.
    if let Err(error) = InputWarning::at_end(&name, &cursor, ending.filter(|_| !control.handle.is_satisfied()), remarks)
    {
        let whose = if matches!(error, ReadError::InMember { .. }) { String::new() } else { format!("{name}: ") };
        stats.failure = Some(format!("{whose}{error}; the results cover the packets before it"));
    }
    let unknown =
        cursor.format.interfaces().iter().find(|known| LinkType::from_number(known.link_number) == LinkType::Unknown);
    if let Some(interface) = unknown.filter(|_| stats.are_all_undecoded_for(DecodeError::UnknownLink)) {
        let (number, supported) = (interface.link_number, LinkType::SUPPORTED);
        let reason = format!("{name}: its link type, {number}, is not supported; the supported ones are {supported}");
        stats.failure.get_or_insert(reason);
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
        crate::log::write_above(bar);
    }
    bar.set_position(offset);
}
