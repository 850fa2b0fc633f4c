//! Where the threads post their counters now and then, so that a run can be looked at while it goes on.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::stats::{ClusterStats, Latency, MemoryStats, Stats};
use super::worker_counters::{Latencies, WorkerCounters};
use crate::exec::{Costs, MemoryPool};
use crate::threads::Unpoisoned;

const POST_EVERY: Duration = Duration::from_millis(250);
/// A thread that has posted nothing for this long is stuck.
const SILENCE: Duration = Duration::from_secs(30);
/// Recent latencies are those of one to two of these.
const RECENT: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Posted {
    /// All but what the workers count.
    stats: Stats,
    tallies: Vec<Arc<WorkerCounters>>,
    /// When each worker last posted, then the output, and then each shard.
    times: Vec<Instant>,
}

pub struct MetricsRegistry {
    is_watched: AtomicBool,
    posted: Mutex<Posted>,
    /// The latencies as they stood at two earlier moments, and when the second was.
    earlier: Mutex<([[Latencies; 2]; 2], Instant)>,
    /// Of the present plan.
    costs: Mutex<Costs>,
    cores: Vec<usize>,
    account: Arc<MemoryPool>,
    started: Instant,
}

/// Tells one thread when to post.
pub struct Ticker(Instant);

impl Ticker {
    pub fn new() -> Ticker {
        Ticker(Instant::now())
    }

    pub fn is_due(&mut self, board: &MetricsRegistry) -> bool {
        let is_due = board.is_watched.load(SeqCst) && self.0.elapsed() >= POST_EVERY;
        if is_due {
            self.0 = Instant::now();
        }
        is_due
    }
}

impl MetricsRegistry {
    pub fn new(cores: &[usize], account: &Arc<MemoryPool>) -> MetricsRegistry {
        let (started, workers) = (Instant::now(), cores.len());
        let stats = Stats { plan_version: 1, ..Stats::default() };
        MetricsRegistry {
            is_watched: AtomicBool::new(false),
            posted: Mutex::new(Posted {
                stats,
                tallies: vec![Arc::default(); workers],
                times: vec![started; 2 * workers + 1],
            }),
            earlier: Mutex::new((Default::default(), started)),
            costs: Mutex::default(),
            cores: cores.to_vec(),
            account: account.clone(),
            started,
        }
    }

    /// Until this is called, the threads post only as they end.
    pub fn watch(&self) {
        self.is_watched.store(true, SeqCst);
    }

    fn lock(&self) -> MutexGuard<'_, Posted> {
        self.posted.lock().unpoisoned()
    }

    pub fn edit(&self, edit: impl FnOnce(&mut Stats)) {
        edit(&mut self.lock().stats);
    }

    /// A worker that is not at its end never waits for a reader.
    pub fn post(&self, worker: usize, tally: WorkerCounters, is_last: bool) {
        if let Some(mut posted) = if is_last { Some(self.lock()) } else { self.posted.try_lock().ok() } {
            (posted.tallies[worker], posted.times[worker]) = (Arc::new(tally), Instant::now());
        }
    }

    /// Takes what a thread has measured since it last posted.
    pub fn post_costs(&self, costs: &mut Costs, is_last: bool) {
        if let Some(mut all) = if is_last { self.costs.lock().ok() } else { self.costs.try_lock().ok() } {
            all.take_from(costs);
        }
    }

    pub fn forget_costs(&self) {
        *self.costs.lock().unpoisoned() = Costs::default();
    }

    pub fn costs(&self) -> Costs {
        self.costs.lock().unpoisoned().clone()
    }

    pub fn post_output(&self, edit: impl FnOnce(&mut Stats)) {
        let mut posted = self.lock();
        edit(&mut posted.stats);
        posted.times[self.cores.len()] = Instant::now();
    }

    pub fn note_shard_alive(&self, shard: usize) {
        self.lock().times[self.cores.len() + 1 + shard] = Instant::now();
    }

    pub fn count_cluster(&self, count: impl FnOnce(&mut ClusterStats)) {
        self.edit(|stats| count(stats.cluster.get_or_insert_default()));
    }

    /// Notes why a cluster's log cannot be used, or that it can. Only a change from the one to the other is told.
    pub fn note_log(&self, trouble: Option<String>) {
        let mut had_trouble = false;
        self.count_cluster(|stats| had_trouble = std::mem::replace(&mut stats.trouble, trouble.clone()).is_some());
        match (had_trouble, trouble) {
            (false, Some(trouble)) => warn!("{trouble}; trying on"),
            (true, None) => info!("the log can be used again"),
            _ => {}
        }
    }

    /// The names of the threads that have stopped posting.
    pub fn stuck(&self) -> Vec<String> {
        let name = |at: usize| match at.checked_sub(self.cores.len()) {
            None => format!("worker {at}"),
            Some(0) => "the output".into(),
            Some(next) => format!("shard {}", next - 1),
        };
        let posted = self.lock();
        (0..posted.times.len()).filter(|&at| posted.times[at].elapsed() > SILENCE).map(name).collect()
    }

    /// From now on the counters stand still.
    pub fn end(&self, last: &Stats) {
        self.edit(|stats| (stats.has_ended, stats.seconds, stats.failure) = (true, last.seconds, last.failure.clone()));
    }

    /// The sum of all that has been posted.
    pub fn stats(&self) -> Stats {
        let Posted { mut stats, tallies, .. } = self.lock().clone();
        let mut latencies = [Latencies::default(), stats.close_latency.clone()];
        tallies.iter().for_each(|tally| latencies[0].0 += &tally.batch_latency.0);
        stats.add(tallies.iter().map(|tally| &**tally).zip(self.cores.iter().copied()));
        stats.latency_ns = Latency::of(&latencies);

        let ([older, newer], since) = &mut *self.earlier.lock().unpoisoned();
        if since.elapsed() >= RECENT {
            (*older, *since) = (std::mem::replace(newer, latencies.clone()), Instant::now());
        }
        latencies.iter_mut().zip(older).for_each(|(own, older)| _ = own.0.subtract(&older.0));
        stats.recent_latency_ns = Latency::of(&latencies);
        let account = &self.account;
        stats.memory_bytes = MemoryStats { limit: account.limit(), peak: account.peak(), used: account.used() };
        Stats { seconds: if stats.has_ended { stats.seconds } else { self.started.elapsed().as_secs_f64() }, ..stats }
    }
}
