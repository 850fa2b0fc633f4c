//! How packets are spread over the workers. It decides only speed: partial results are routed by key in any case.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use crate::exec::Reduction;
use crate::runtime::settings::Partitioning;

/// An automatic run keeps to the planned key for this many packets.
const PACKETS_BY_KEY: u64 = 1 << 18;
/// By this many rows for each worker, a table has met the keys that it will go on meeting.
const ROWS_TO_JUDGE: u64 = 1 << 21;
/// With fewer rows than this for each group, it costs less to send packets to their key's worker than to have the groups in all.
const MIN_ROWS_PER_GROUP: u64 = 4;

/// Chooses the way for each chunk of a file.
pub struct Chooser {
    asked: Partitioning,
    /// Each worker's rows and groups.
    reductions: Vec<CachePadded<[AtomicU64; 2]>>,
}

impl Chooser {
    pub fn new(asked: Partitioning, workers: usize) -> Chooser {
        Chooser { asked, reductions: (0..workers).map(|_| CachePadded::default()).collect() }
    }

    pub fn note(&self, worker: usize, Reduction { rows, groups }: Reduction) {
        self.reductions[worker].iter().zip([rows, groups]).for_each(|(counter, count)| counter.store(count, Relaxed));
    }

    /// The way to go on after this many packets, given the way so far.
    pub fn next(&self, present: Partitioning, packets: u64) -> Partitioning {
        let total = |at: usize| self.reductions.iter().map(|counts| counts[at].load(Relaxed)).sum::<u64>();
        let reduces_little =
            || total(0) > ROWS_TO_JUDGE * self.reductions.len() as u64 && total(0) < MIN_ROWS_PER_GROUP * total(1);
        match (self.asked, present) {
            (Partitioning::Auto, _) if packets < PACKETS_BY_KEY || self.reductions.len() == 1 => Partitioning::Key,
            (Partitioning::Auto, Partitioning::PartialKey) => present,
            (Partitioning::Auto, _) if reduces_little() => Partitioning::PartialKey,
            (Partitioning::Auto, _) => Partitioning::RoundRobin,
            (asked, _) => asked,
        }
    }
}
