//! Starts and supervises the threads of a run over a file, and reports how the input ended.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::chunk_reader::ChunkReader;
use super::handover::Handover;
use super::worker::{FileShared, FileWorker};
use crate::capture::{CaptureFile, CaptureFormat, CaptureInput, InputWarning, ReadError};
use crate::log;
use crate::metrics::Stats;
use crate::packet::{DecodeError, LinkType};
use crate::runtime::output::{OutputMerger, Sinks, finish_run};
use crate::runtime::rings::Rings;
use crate::runtime::service::HeapTrimmer;
use crate::runtime::settings::Settings;
use crate::runtime::state::{RunContext, RunHandle, join_all};
use crate::sql::physical::Plan;
use crate::types::time::START;

/// A run that ends within this time shows no progress bar.
const PROGRESS_BAR_DELAY: Duration = Duration::from_millis(300);
/// An idle worker spins this many times before it sleeps, which is about as long as another worker takes to read a
/// chunk.
const MAX_IDLE_SPINS: u32 = 2000;

/// Runs `plan` until `file` ends or the run is stopped, and returns the final statistics.
///
/// A failure is returned in [`Stats::failure`]. Problems that do not fail the run, such as a truncated last record, are
/// sent to `warnings`.
pub fn run_file(
    plan: &Plan,
    file: CaptureFile,
    warnings: &Sender<InputWarning>,
    settings: &Settings,
    mut sinks: Sinks,
    run: &RunContext,
) -> Stats {
    let CaptureFile { name, input, cursor, size, progress } = file;
    let handle = &*run.handle;
    let max_spins = max_idle_spins(&input, &settings.cores);
    let (rings, worker_waiters, output_waiter) = Rings::new(settings.workers(), settings.memory_pool.limit());
    let rings = Arc::new(rings);
    let reader = match ChunkReader::new(input, cursor, plan, settings, handle, &run.overload, &rings) {
        Ok(reader) => reader,
        Err(error) => return Stats { failure: Some(format!("cannot read {name}: {error}")), ..run.metrics.stats() },
    };
    let shared = FileShared::new(plan, settings, run, &reader, &rings, sinks.recorder_feed());

    let progress_bar = sinks.progress_bar();
    thread::scope(|scope| {
        let shared = &shared;
        let mut merger = OutputMerger::new(plan, &shared.context, &mut sinks, run, START);
        let output_thread = handle.spawn(scope, "output".into(), move || merger.run(shared.rings, output_waiter));
        let mut worker_threads = Vec::new();
        for (index, mut waiter) in worker_waiters.into_iter().enumerate() {
            waiter.max_spins = max_spins;
            worker_threads.push(handle.spawn(scope, format!("worker-{index}"), move || {
                handle.pin_to_core(settings.cores[index]);
                FileWorker::new(shared, index).run(waiter)
            }));
        }

        let mut heap_trimmer = HeapTrimmer::default();
        while !handle.take_threads_done() {
            heap_trimmer.trim_if_shrunk(&settings.memory_pool);
            run.wait_for_tick();
            // A worker that sleeps on an idle pipe must wake up to notice a stop.
            rings.wake_all();
            if let Some(size) = size {
                show_progress(&progress_bar, handle, progress.bytes(), size);
            }
        }
        rings.wake_all();
        join_all([output_thread]);
        join_all(worker_threads);
    });
    progress_bar.finish_and_clear();
    // The bar of an ad hoc query is always hidden, while the bar of its parent may still be visible.
    if !progress_bar.is_hidden() {
        log::set_progress_bar_visible(false);
    }
    drop(shared);

    let mut stats = finish_run(sinks, settings, run);
    report_end_of_input(&name, reader.finish(), handle, warnings, &mut stats);
    stats
}

/// Returns how many times an idle worker spins before it sleeps.
///
/// Spinning helps only if the awaited work comes soon: from a regular file, and from a worker with a core of its own.
fn max_idle_spins(input: &CaptureInput, cores: &[usize]) -> u32 {
    let is_stream = matches!(input, CaptureInput::Stream(_));
    let workers_share_cores = (1..cores.len()).any(|worker| cores[..worker].contains(&cores[worker]));
    if workers_share_cores || is_stream { 0 } else { MAX_IDLE_SPINS }
}

/// Updates the progress bar. The first call that is not too early makes the bar visible.
pub fn show_progress(bar: &ProgressBar, handle: &RunHandle, bytes_read: u64, total_bytes: u64) {
    if handle.elapsed() <= PROGRESS_BAR_DELAY || handle.is_ad_hoc {
        return;
    }
    if bar.length().is_none() {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {bytes}/{total_bytes}  {eta} left");
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.set_length(total_bytes);
        // This target draws nothing unless standard error is a terminal.
        bar.set_draw_target(ProgressDrawTarget::stderr());
        log::set_progress_bar_visible(!bar.is_hidden());
    }
    bar.set_position(bytes_read);
}

/// Adds the reader's counters and any failure of the input to `stats`, and sends the warnings about the input.
fn report_end_of_input(
    file_name: &str,
    handover: Handover,
    handle: &RunHandle,
    warnings: &Sender<InputWarning>,
    stats: &mut Stats,
) {
    let Handover { cursor, file_name: series_file_name, read_error, deduplicator, partitioning, .. } = handover;
    let file_name = series_file_name.as_deref().unwrap_or(file_name);
    stats.partitioning = partitioning.name();
    stats.packets.duplicates = deduplicator.map_or(0, |deduplicator| deduplicator.dropped);

    // Once every `LIMIT` has been reached, it is a matter of timing whether the workers read far enough to find an
    // error. Such an error must not decide the exit code.
    let read_error = read_error.filter(|_| !handle.are_limits_reached());
    if let Err(error) = InputWarning::report_end_of_file(file_name, &cursor, read_error, warnings) {
        // An error in one of several merged files already includes the name of that file.
        let prefix =
            if matches!(error, ReadError::InMergedFile { .. }) { String::new() } else { format!("{file_name}: ") };
        stats.failure = Some(format!("{prefix}{error}; the results cover the packets before it"));
    }

    if let Some(link_number) = first_unknown_link_type(&cursor.format)
        && stats.are_all_undecoded_for(DecodeError::UnknownLink)
    {
        let supported = LinkType::SUPPORTED;
        stats.failure.get_or_insert(format!(
            "{file_name}: its link type, {link_number}, is not supported; the supported ones are {supported}"
        ));
    }
}

/// Returns the number of the first link type among the file's interfaces that wireql cannot decode.
fn first_unknown_link_type(format: &CaptureFormat) -> Option<u16> {
    let mut link_numbers = format.interfaces().iter().map(|interface| interface.link_number);
    link_numbers.find(|&number| LinkType::from_number(number) == LinkType::Unknown)
}
