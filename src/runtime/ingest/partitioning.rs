//! Chooses how the packets of a file are distributed among the workers.
//!
//! The choice affects only speed, because partial results are routed to the shards by key in any case. With
//! `--partitioning auto` and more than one worker, a run goes through up to three phases:
//!
//! 1. `Key`, for the first [`INITIAL_PACKETS_BY_KEY`] packets.
//! 2. `RoundRobin`, in which no packet moves between workers, but every worker may hold a copy of every group.
//! 3. `PartialKey`, for the rest of the run, if the workers turn out to have few rows for each group.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use crate::exec::Reduction;
use crate::runtime::settings::Partitioning;

/// An automatic run partitions this many packets by the plan's partition key.
const INITIAL_PACKETS_BY_KEY: u64 = 1 << 18;
/// The number of rows per group is judged only after this many rows for each worker. By then, a partial table has seen
/// the keys that will keep recurring.
const MIN_ROWS_TO_JUDGE: u64 = 1 << 21;
/// With fewer rows per group than this, sending each packet to the worker of its key costs less than keeping the groups
/// in every worker.
const MIN_ROWS_PER_GROUP: u64 = 4;

/// The latest [`Reduction`] of one worker's partial aggregations.
#[derive(Default)]
struct SharedReduction {
    rows: AtomicU64,
    groups: AtomicU64,
}

/// Chooses the partitioning for each chunk of a file. All workers share one policy.
pub struct PartitioningPolicy {
    configured: Partitioning,
    /// One entry for each worker.
    reductions: Vec<CachePadded<SharedReduction>>,
}

impl PartitioningPolicy {
    pub fn new(configured: Partitioning, workers: usize) -> PartitioningPolicy {
        PartitioningPolicy { configured, reductions: (0..workers).map(|_| CachePadded::default()).collect() }
    }

    /// Records how many rows a worker has aggregated so far, and into how many groups.
    pub fn record_reduction(&self, worker: usize, reduction: Reduction) {
        let shared = &self.reductions[worker];
        shared.rows.store(reduction.rows, Relaxed);
        shared.groups.store(reduction.groups, Relaxed);
    }

    /// Returns the partitioning for the next chunk, given that of the previous chunk and the number of packets so far.
    /// The result is never `Auto`.
    pub fn choose(&self, previous: Partitioning, packets: u64) -> Partitioning {
        if self.configured != Partitioning::Auto {
            self.configured
        } else if packets < INITIAL_PACKETS_BY_KEY || self.reductions.len() == 1 {
            Partitioning::Key
        } else if previous == Partitioning::PartialKey || self.has_few_rows_per_group() {
            Partitioning::PartialKey
        } else {
            Partitioning::RoundRobin
        }
    }

    fn has_few_rows_per_group(&self) -> bool {
        let total_rows = || self.reductions.iter().map(|reduction| reduction.rows.load(Relaxed)).sum::<u64>();
        let total_groups = || self.reductions.iter().map(|reduction| reduction.groups.load(Relaxed)).sum::<u64>();
        let workers = self.reductions.len() as u64;
        total_rows() > MIN_ROWS_TO_JUDGE * workers && total_rows() < MIN_ROWS_PER_GROUP * total_groups()
    }
}
