//! One worker's counters. Other threads see only the copies that it posts.

use std::collections::{BTreeMap, BTreeSet};

use hdrhistogram::Histogram;

use super::stats::QueryStats;
use crate::exec::LowLevel;
use crate::packet::{AnomalyCounters, DecodeError};
use crate::sql::physical::Plan;
use crate::types::time::SECOND;

/// Nanoseconds, up to an hour, to within one part in a hundred.
#[derive(Clone)]
pub struct Latencies(pub Histogram<u64>);

impl Default for Latencies {
    fn default() -> Latencies {
        Latencies(Histogram::new_with_max(3600 * SECOND as u64, 2).expect("the bounds are constant and valid"))
    }
}

/// How hard a live worker is pressed.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub busy_ns: u64,
    pub pressure: u64,
    /// Its fullest ring in the kernel, and the ring into its shard, from 0 to 1.
    pub capture_fill: f64,
    pub shard_fill: f64,
}

#[derive(Clone, Default)]
pub struct WorkerCounters {
    pub seen: u64,
    pub dropped: u64,
    pub shed: u64,
    pub duplicates: u64,
    pub merged: u64,
    pub faults: [u64; DecodeError::ALL.len()],
    pub discarded_rows: u64,
    pub mishaps: AnomalyCounters,
    pub load: Load,
    /// The packets that were partitioned to it.
    pub received: u64,
    pub late: u64,
    /// The undecoded packets that were then late or shed.
    pub unprocessed_faults: u64,
    pub by_query: BTreeMap<String, QueryStats>,
    pub late_excess_ns: i64,
    pub batch_latency: Latencies,
    shed_before_plan: u64,
}

impl WorkerCounters {
    /// What it has shed for the queries that gave way most, and what it has dropped, under this low level too.
    pub fn lost(&self, low: &LowLevel) -> [u64; 2] {
        [self.shed + low.shed().by_class.iter().copied().max().unwrap_or(0), self.dropped]
    }

    /// These counts, with those of the present low level.
    pub fn with(&self, plan: &Plan, low: &LowLevel) -> WorkerCounters {
        let mut all = self.clone();
        all.add(plan, low);
        all
    }

    /// What an edge missed is charged to every query that it serves.
    fn add(&mut self, plan: &Plan, low: &LowLevel) {
        let (late, shed) = (&low.late, low.shed());
        let shed_for_all = self.shed - self.shed_before_plan;
        (self.shed, self.received) = (self.shed + shed.packets, self.received - shed.packets);
        self.shed_before_plan = self.shed;
        self.late += late.packets;
        self.mishaps += &late.others;
        self.unprocessed_faults += late.undecoded + shed.undecoded;
        self.late_excess_ns = self.late_excess_ns.max(late.excess_ns);
        let mut missed: BTreeMap<&str, (u64, BTreeSet<usize>)> = BTreeMap::new();
        for (number, edge) in plan.edges_from(None) {
            let passage = &plan.shedding.passages[number];
            let served = passage.outputs.iter().map(|&output| plan.outputs[output].name.as_str());
            for name in BTreeSet::from_iter(served.chain([plan.query_of(edge)])) {
                let (own_late, classes) = missed.entry(name).or_default();
                *own_late += late.by_edge[number];
                classes.extend(passage.class);
            }
        }
        for (name, (late, classes)) in missed {
            let query = self.by_query.entry(name.into()).or_default();
            query.late += late;
            query.shed += classes.iter().map(|&class| shed_for_all + shed.by_class[class]).max().unwrap_or(0);
        }
    }
}
