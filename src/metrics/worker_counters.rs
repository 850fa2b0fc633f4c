//! The counters of one worker, and how they add up to the statistics of the run.
//!
//! A worker's counts are in two places. The decoder counts directly in [`WorkerCounters`], which lasts for the whole
//! run. The low level has its own counters of late and shed packets, and is replaced at the end of each epoch of a live
//! run. [`WorkerCounters::including_low_level`] combines the two.

use std::collections::{BTreeMap, BTreeSet};

use super::latency::LatencyHistogram;
use super::stats::{QueryStats, STREAM_ROWS_KEY, Stats, WorkerLoad, WorkerStats};
use super::traffic::LostPackets;
use super::traffic_totals::TrafficTotals;
use crate::exec::LowLevel;
use crate::packet::{Anomaly, AnomalyCounters, DecodeError};
use crate::sql::physical::Plan;

/// The counters of one worker. Other threads see only the copies that the worker publishes.
///
/// On a file, one worker may decode a packet and another may aggregate it. The outcomes of the packets therefore add up
/// to `seen` only over all workers.
#[derive(Clone, Default)]
pub struct WorkerCounters {
    /// The packets that this worker has decoded or shed, plus `dropped`.
    pub seen: u64,
    /// The packets that the kernel dropped because this worker's capture ring was full.
    pub dropped: u64,
    /// The packets that were shed for every query.
    pub shed: u64,
    /// The packets that `--dedup` dropped in a live run. On a file, the reader counts them.
    pub duplicates: u64,
    /// The packets that a receive offload had merged.
    pub merged: u64,
    /// The packets whose headers could not be decoded, indexed by [`DecodeError`].
    pub decode_errors: [u64; DecodeError::ALL.len()],
    /// The rows of partial results that were discarded because a ring was full.
    pub discarded_rows: u64,
    /// The rows and the anomalies of the streams of messages and flow records.
    pub anomalies: AnomalyCounters,
    pub traffic: TrafficTotals,
    pub load: WorkerLoad,
    /// The packets that were partitioned to this worker. The packets that its low level sheds are subtracted again.
    pub received: u64,
    /// The time that the low level takes to process one batch.
    pub batch_latency: LatencyHistogram,

    // The remaining fields change only when the counts of a low level are added.
    /// How many of `received` were late.
    pub late: u64,
    /// How many of `decode_errors` were then late or shed, and so were not processed.
    unprocessed_decode_errors: u64,
    /// The late and shed packets of each query. The output thread counts the rows.
    by_query: BTreeMap<String, QueryStats>,
    /// How much more lateness would have been needed to admit all late packets.
    extra_lateness_ns: i64,
    /// The value of `shed` when the current low level started.
    shed_before_low_level: u64,
}

/// What one query has missed, over all the edges of the low level that serve it.
#[derive(Default)]
struct MissedInput {
    late_packets: u64,
    /// The sampling classes of those edges.
    sampling_classes: BTreeSet<usize>,
}

impl WorkerCounters {
    /// Returns the worker's totals of shed and dropped packets, including those of its current low level. Where the
    /// sampling classes differ, the total is that of the class that has shed the most.
    pub fn lost_packets(&self, low_level: &LowLevel) -> LostPackets {
        let max_shed_by_class = low_level.shed_counters().by_class.iter().copied().max().unwrap_or(0);
        LostPackets { shed: self.shed + max_shed_by_class, dropped: self.dropped }
    }

    /// Returns a copy of these counters with the counts of the current low level added.
    ///
    /// When the low level is replaced, the worker must continue from this copy.
    pub fn including_low_level(&self, plan: &Plan, low_level: &LowLevel) -> WorkerCounters {
        let mut total = self.clone();
        total.add_low_level(plan, low_level);
        total
    }

    fn add_low_level(&mut self, plan: &Plan, low_level: &LowLevel) {
        let late = &low_level.late;
        let shed = low_level.shed_counters();
        // The decoder's common sample applies to every sampling class.
        let shed_by_decoder = self.shed - self.shed_before_low_level;

        self.shed += shed.packets;
        self.received -= shed.packets;
        self.shed_before_low_level = self.shed;
        self.late += late.packets;
        self.anomalies += &late.records;
        self.unprocessed_decode_errors += late.undecoded + shed.undecoded;
        self.extra_lateness_ns = self.extra_lateness_ns.max(late.extra_lateness_ns);

        for (query_name, missed) in missed_input_by_query(plan, low_level) {
            let shed_by_class = missed.sampling_classes.iter().map(|&class| shed_by_decoder + shed.by_class[class]);
            let query = self.by_query.entry(query_name.into()).or_default();
            query.late += missed.late_packets;
            query.shed += shed_by_class.max().unwrap_or(0);
        }
    }

    /// Adds these counters to the statistics of the run, and appends this worker to [`Stats::workers`].
    fn add_to(&self, stats: &mut Stats, core: usize) {
        let processed = self.received - self.late;
        stats.traffic += self.traffic;
        stats.packets.seen += self.seen;
        stats.packets.dropped += self.dropped;
        stats.packets.shed += self.shed;
        stats.packets.late += self.late;
        stats.packets.duplicates += self.duplicates;
        stats.packets.merged += self.merged;
        stats.packets.processed += processed;
        stats.workers.push(WorkerStats { core, packets: processed, dropped: self.dropped, load: self.load });
        stats.rows.discarded += self.discarded_rows;
        stats.lateness_needed_ns = stats.lateness_needed_ns.max(self.extra_lateness_ns);

        for (error, count) in DecodeError::ALL.iter().zip(self.decode_errors) {
            *stats.undecoded_by_reason.entry(error.name()).or_default() += count;
        }
        for (source, counters) in self.anomalies.by_stream() {
            let stream = stats.streams.entry(source.name()).or_default();
            *stream.entry(STREAM_ROWS_KEY).or_default() += counters.rows;
            for anomaly in Anomaly::ALL {
                let count = counters.count(anomaly);
                if count > 0 {
                    *stream.entry(anomaly.name()).or_default() += count;
                }
            }
        }
        for (query_name, missed) in &self.by_query {
            let query = stats.queries.entry(query_name.clone()).or_default();
            query.late += missed.late;
            query.shed += missed.shed;
        }
    }
}

/// Attributes what each edge of the low level has missed to every query that the edge serves.
fn missed_input_by_query<'a>(plan: &'a Plan, low_level: &LowLevel) -> BTreeMap<&'a str, MissedInput> {
    let mut missed_by_query: BTreeMap<&str, MissedInput> = BTreeMap::new();
    for (edge_index, edge) in plan.edges_from(None) {
        let sampling = &plan.shedding.edges[edge_index];
        let output_names = sampling.outputs.iter().map(|&output_index| plan.outputs[output_index].name.as_str());
        let query_names: BTreeSet<&str> = output_names.chain([plan.query_name(edge)]).collect();
        for query_name in query_names {
            let missed = missed_by_query.entry(query_name).or_default();
            missed.late_packets += low_level.late.by_edge[edge_index];
            missed.sampling_classes.extend(sampling.class);
        }
    }
    missed_by_query
}

/// Fills in the parts of `stats` that the workers count. Each item of `workers` is a worker's counters and its core.
pub(super) fn sum_worker_counters<'a>(stats: &mut Stats, workers: impl Iterator<Item = (&'a WorkerCounters, usize)>) {
    // No worker has counted the packets that never reached a socket.
    let lost_by_interfaces = stats.lost_by_interfaces();
    stats.packets.seen = lost_by_interfaces;
    stats.packets.dropped = lost_by_interfaces;

    let mut unprocessed_decode_errors = 0;
    for (counters, core) in workers {
        counters.add_to(stats, core);
        unprocessed_decode_errors += counters.unprocessed_decode_errors;
    }
    let decode_errors: u64 = stats.undecoded_by_reason.values().sum();
    stats.packets.undecoded = decode_errors.saturating_sub(unprocessed_decode_errors);
}
