//! Runs a plan over history, or over Parquet, CSV or JSON-lines files. Start reading at [`run_scan`].
//!
//! As on a capture file, each worker alternates between reading, running its low level and running its shard. A worker reads
//! whole row groups, and keeps all their rows.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use super::offline::{memory_limit_failure, show_progress};
use super::output::{OutputMerger, Sinks, finish_run};
use super::rings::{IdleWaiter, Outbox, Rings};
use super::service::HeapTrimmer;
use super::settings::{Partitioning, Settings};
use super::state::{RunContext, join_all};
use crate::dataset::{RowGroupReader, Scan, ScanStats};
use crate::exec::{Destination, ExecContext, LowLevel, Shard, Watermark};
use crate::log;
use crate::metrics::Stats;
use crate::sql::physical::Plan;
use crate::types::Loss;
use crate::types::time::{END, Interval, START};

/// A worker reads at most this many row groups for each worker ahead of the slowest worker. The limit bounds the number of
/// open windows.
const READ_AHEAD_PER_WORKER: u64 = 2;

/// The state that the workers of a scan share.
struct ScanShared<'a> {
    plan: &'a Plan,
    scan: &'a Scan<'a>,
    context: ExecContext,
    run: &'a RunContext,
    rings: &'a Rings,
    /// The sequence number of the row group that each worker is reading, or `u64::MAX`.
    positions: Vec<AtomicU64>,
    rows_read: AtomicU64,
}

/// Runs `plan` until the scan ends or the run is stopped, and returns the final statistics.
pub fn run_scan(plan: &Plan, scan: &Scan, settings: &Settings, mut sinks: Sinks, run: &RunContext) -> Stats {
    let settings = &Settings { partitioning: Partitioning::RoundRobin, mirror_weight: 1, ..settings.clone() };
    let (rings, worker_waiters, output_waiter) = Rings::new(settings.workers(), settings.memory_pool.limit());
    let shared = &ScanShared {
        plan,
        scan,
        context: settings.exec_context(plan, false),
        run,
        rings: &rings,
        positions: settings.cores.iter().map(|_| AtomicU64::new(u64::MAX)).collect(),
        rows_read: AtomicU64::new(0),
    };
    let (handle, progress_bar) = (&*run.handle, sinks.progress_bar());
    handle.set_end_of_input(scan.observed.to);

    thread::scope(|scope| {
        let mut merger = OutputMerger::new(plan, &shared.context, &mut sinks, run, START);
        let mut threads = vec![handle.spawn(scope, "output".into(), move || merger.run(shared.rings, output_waiter))];
        // The workers are not pinned, because a query over history usually shares the host with the service.
        for (index, waiter) in worker_waiters.into_iter().enumerate() {
            threads.push(
                handle.spawn(scope, format!("worker-{index}"), move || ScanWorker::new(shared, index).run(waiter)),
            );
        }
        let mut heap_trimmer = HeapTrimmer::default();
        while !handle.take_threads_done() {
            heap_trimmer.trim_if_shrunk(&settings.memory_pool);
            run.wait_for_tick();
            rings.wake_all();
            let stats = scan.stats();
            show_progress(&progress_bar, handle, stats.bytes_done, stats.bytes);
        }
        rings.wake_all();
        join_all(threads);
    });
    progress_bar.finish_and_clear();
    if !progress_bar.is_hidden() {
        log::set_progress_bar_visible(false);
    }

    let scan = Some(ScanStats { rows_read: shared.rows_read.load(SeqCst), ..scan.stats() });
    Stats { scan, ..finish_run(sinks, settings, run) }
}

struct ScanWorker<'a> {
    shared: &'a ScanShared<'a>,
    index: usize,
    reader: Option<RowGroupReader<'a>>,
    has_ended: bool,
    low_level: LowLevel,
    shard: Shard<'a>,
    outbox: Outbox<'a>,
}

impl<'a> ScanWorker<'a> {
    fn new(shared: &'a ScanShared<'a>, index: usize) -> ScanWorker<'a> {
        let mut low_level = LowLevel::new(shared.plan, index, &shared.context);
        // Only the first worker gets the losses. That is enough, because its progress reaches every shard.
        for &(source, loss) in shared.scan.losses.iter().filter(|_| index == 0) {
            low_level.record_source_loss(source, loss);
        }
        let shard = Shard::new(shared.plan, index, &shared.context);
        ScanWorker {
            shared,
            index,
            reader: None,
            has_ended: false,
            low_level,
            shard,
            outbox: Outbox::new(shared.rings),
        }
    }

    fn run(mut self, mut waiter: IdleWaiter) {
        let ScanShared { run, rings, context, scan, .. } = self.shared;
        while !run.handle.has_failed() {
            let mut is_busy = rings.receive(Destination::Shard(self.index), |message| {
                self.shard.receive(message, &mut self.outbox.output)
            });
            let is_flushed = self.outbox.flush();
            if is_flushed && self.low_level.is_done() && self.shard.is_done() {
                break;
            }
            if is_flushed {
                is_busy |= self.shard.step(&mut self.outbox.output)
                    || self.low_level.step(&mut self.outbox.output)
                    || self.read().unwrap_or_else(|error| {
                        run.handle.fail(error);
                        true
                    });
            }
            run.record_evictions(self.shard.take_eviction_stats(), || scan.observed.to);
            if let Some(reason) = memory_limit_failure(context) {
                run.handle.fail(reason);
            }
            if is_busy { waiter.reset() } else { waiter.wait(!is_flushed) }
        }
        run.record_evictions(self.shard.take_eviction_stats(), || scan.observed.to);
    }

    /// Reads one batch, or claims the next row group. Returns false if there is nothing to do now.
    fn read(&mut self) -> Result<bool, String> {
        let ScanShared { scan, run, context, positions, rings, .. } = self.shared;
        let is_stopped = run.handle.is_stop_requested();
        if self.has_ended {
            return Ok(false);
        } else if let Some(reader) = self.reader.as_mut().filter(|reader| !reader.is_done() && !is_stopped) {
            // The rows of a selection wait in memory until the rows of all earlier row groups have been printed.
            let is_memory_short = scan.has_selection() && context.memory_pool.used() > context.memory_pool.limit() / 4;
            let read_ahead = if is_memory_short { 0 } else { READ_AHEAD_PER_WORKER * positions.len() as u64 };
            if positions.iter().any(|position| position.load(SeqCst).saturating_add(read_ahead) < reader.sequence) {
                return Ok(false);
            }
            let rows = reader.read(context.batch_rows, |source, batch| {
                self.low_level.push(source, batch, 1, &mut self.outbox.output)
            })?;
            self.shared.rows_read.fetch_add(rows as u64, SeqCst);
        } else {
            let unread_from = self.reader.take().filter(|_| is_stopped).map(|reader| reader.watermark().time);
            positions[self.index].store(u64::MAX, SeqCst);
            if is_stopped && !run.handle.are_limits_reached() {
                self.low_level.record_loss(Loss::unrecoverable(Interval { from: unread_from.unwrap_or(0), to: END }));
            } else if !is_stopped {
                self.reader = scan.claim(|sequence| positions[self.index].store(sequence, SeqCst))?;
            }
            self.has_ended = self.reader.is_none();
            rings.wake_shards();
        }
        let last = Watermark { observed: scan.observed, ..Watermark::FINAL };
        self.low_level
            .advance(self.reader.as_ref().map_or(last, RowGroupReader::watermark), || run.handle.elapsed_ns());
        Ok(true)
    }
}
