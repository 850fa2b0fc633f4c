//! The sum of the workers' counters, for `--stats` and the summary.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::worker_counters::{Latencies, Load, WorkerCounters};
use crate::alert::DeliveryStats;
use crate::packet::{Anomaly, DecodeError};

/// What is to be said of packets that an offload has merged.
pub const MERGED: &str = "merged from several by an offload, so packet counts read low; `wireql doctor` has the fix";

/// seen = dropped + shed + late + processed, and `undecoded` is a part of `processed`.
/// Duplicates are dropped before they count as seen.
#[derive(Clone, Default, Serialize)]
pub struct PacketStats {
    pub seen: u64,
    pub dropped: u64,
    pub shed: u64,
    pub late: u64,
    pub processed: u64,
    pub undecoded: u64,
    pub duplicates: u64,
    /// Made of several by an offload.
    pub merged: u64,
}

#[derive(Clone, Default, Serialize)]
pub struct InterfaceStats {
    pub name: String,
    /// The part of the dropped packets that never reached a socket.
    pub lost: u64,
    /// How often its link went down or away.
    pub outages: u64,
    /// What is wrong with it now.
    #[serde(skip)]
    pub trouble: Option<&'static str>,
}

#[derive(Clone, Serialize)]
pub struct WorkerStats {
    pub core: usize,
    pub packets: u64,
    #[serde(skip)]
    pub dropped: u64,
    #[serde(skip)]
    pub load: Load,
}

#[derive(Clone, Default, Serialize)]
pub struct QueryStats {
    pub rows: u64,
    pub shed: u64,
    pub late: u64,
}

#[derive(Clone, Default, Serialize)]
pub struct RowStats {
    pub total: u64,
    pub estimated: u64,
    pub lower_bound: u64,
    /// On their way between the levels, at a full ring.
    pub discarded: u64,
    /// Groups and rows that went to keep within the memory limit.
    pub given_up: u64,
    /// By outer joins, as their matches may only have been left out.
    pub withheld: u64,
    pub unprinted: u64,
    /// By `-w`.
    pub saved: u64,
    pub unsaved: u64,
}

#[derive(Clone, Default, Serialize)]
pub struct AlertStats {
    /// Keys that a cap kept from being raised at once.
    pub held_back: u64,
    /// Messages that did not reach the file of `--events`.
    pub unlogged: u64,
    /// Messages that were kept from actions, as their address is one never to act on.
    pub withheld: u64,
    pub captures: Outcomes,
    /// Packets that came too fast to be kept for those.
    pub uncaptured: u64,
    /// How often each alert has raised a key, or without one has had a row.
    pub raised: BTreeMap<String, u64>,
    /// The keys of each alert that are raised now.
    pub open: BTreeMap<String, u64>,
}

/// Of some kind of file.
#[derive(Clone, Default, Serialize)]
pub struct Outcomes {
    pub written: u64,
    pub failed: u64,
}

impl Outcomes {
    pub fn of([written, failed]: &[AtomicU64; 2]) -> Outcomes {
        Outcomes { written: written.load(SeqCst), failed: failed.load(SeqCst) }
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Quantiles {
    pub count: u64,
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
}

impl From<&Histogram<u64>> for Quantiles {
    fn from(histogram: &Histogram<u64>) -> Quantiles {
        let [p50, p99] = [0.5, 0.99].map(|quantile| histogram.value_at_quantile(quantile));
        Quantiles { count: histogram.len(), p50, p99, max: histogram.max() }
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Latency {
    pub batch: Quantiles,
    pub window_close: Quantiles,
}

impl Latency {
    pub fn of([batch, window_close]: &[Latencies; 2]) -> Latency {
        Latency { batch: (&batch.0).into(), window_close: (&window_close.0).into() }
    }
}

#[derive(Clone, Default, Serialize)]
pub struct MemoryStats {
    pub limit: usize,
    pub peak: usize,
    #[serde(skip)]
    pub used: usize,
}

/// Of a sensor, or of the first aggregator.
#[derive(Clone, Default, Serialize)]
pub struct ClusterStats {
    /// Those that the log has taken from it, or that it has taken from the log.
    pub frames: u64,
    pub bytes: u64,
    pub rows: u64,
    /// At a sensor's full spool, or as they came after their window had closed or from a file's second reading.
    pub dropped_rows: u64,
    pub waiting_frames: u64,
    pub repeated_frames: u64,
    pub refused_frames: u64,
    pub seals: u64,
    pub commits: u64,
    /// Whether each sensor was missing from the last window.
    pub missing: BTreeMap<String, bool>,
    /// Why the log cannot be used just now.
    #[serde(skip)]
    pub trouble: Option<String>,
}

#[derive(Clone, Default, Serialize)]
pub struct Stats {
    pub packets: PacketStats,
    pub undecoded_by_reason: BTreeMap<&'static str, u64>,
    /// For each stream of messages or records that has had any, its rows and its mishaps.
    pub streams: BTreeMap<&'static str, BTreeMap<&'static str, u64>>,
    #[serde(skip)]
    pub is_live: bool,
    pub interfaces: Vec<InterfaceStats>,
    pub clock_steps: u64,
    pub partition: String,
    /// The way in which packets were being spread at the end.
    pub partitioning: &'static str,
    pub workers: Vec<WorkerStats>,
    pub queries: BTreeMap<String, QueryStats>,
    pub rows: RowStats,
    pub alerts: AlertStats,
    pub syslog: Vec<DeliveryStats>,
    pub actions: Vec<DeliveryStats>,
    pub latency_ns: Latency,
    pub memory_bytes: MemoryStats,
    pub plan_version: u64,
    pub refused_reloads: u64,
    pub checkpoints: Outcomes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterStats>,
    pub seconds: f64,
    #[serde(skip)]
    pub recent_latency_ns: Latency,
    #[serde(skip)]
    pub close_latency: Latencies,
    /// The least `--lateness` that would have admitted every late packet.
    #[serde(skip)]
    pub lateness_needed_ns: i64,
    #[serde(skip)]
    pub has_ended: bool,
    /// Whoever was reading the rows has gone.
    #[serde(skip)]
    pub is_pipe_closed: bool,
    #[serde(skip)]
    pub failure: Option<String>,
}

impl Stats {
    pub fn failed(reason: String) -> Stats {
        Stats { failure: Some(reason), ..Stats::default() }
    }

    /// Adds the workers' counters, each with its core.
    pub fn add<'a>(&mut self, tallies: impl Iterator<Item = (&'a WorkerCounters, usize)>) {
        (self.packets.seen, self.packets.dropped) = (self.lost_by_interfaces(), self.lost_by_interfaces());
        let mut unprocessed_faults = 0;
        for (tally, core) in tallies {
            self.add_worker(tally, core);
            self.lateness_needed_ns = self.lateness_needed_ns.max(tally.late_excess_ns);
            unprocessed_faults += tally.unprocessed_faults;
        }
        self.packets.undecoded = self.undecoded_by_reason.values().sum::<u64>().saturating_sub(unprocessed_faults);
    }

    pub fn lost_by_interfaces(&self) -> u64 {
        self.interfaces.iter().map(|interface| interface.lost).sum()
    }

    pub fn are_all_undecoded_for(&self, fault: DecodeError) -> bool {
        let PacketStats { seen, shed, .. } = self.packets;
        seen > shed && self.undecoded_by_reason.get(fault.name()) == Some(&(seen - shed))
    }

    fn add_worker(&mut self, tally: &WorkerCounters, core: usize) {
        let packets = &mut self.packets;
        packets.seen += tally.seen;
        packets.dropped += tally.dropped;
        packets.shed += tally.shed;
        packets.late += tally.late;
        packets.duplicates += tally.duplicates;
        packets.merged += tally.merged;
        packets.processed += tally.received - tally.late;
        self.workers.push(WorkerStats {
            core,
            packets: tally.received - tally.late,
            dropped: tally.dropped,
            load: tally.load,
        });
        self.rows.discarded += tally.discarded_rows;
        for (fault, count) in DecodeError::ALL.iter().zip(tally.faults) {
            *self.undecoded_by_reason.entry(fault.name()).or_default() += count;
        }
        for (stream, rows, counts) in tally.mishaps.by_stream() {
            let own = Anomaly::ALL
                .iter()
                .map(|(_, name, ..)| *name)
                .zip(counts.iter().copied())
                .filter(|(_, count)| *count > 0);
            own.chain([("rows", rows)])
                .for_each(|(name, count)| *self.streams.entry(stream).or_default().entry(name).or_default() += count);
        }
        for (name, own) in &tally.by_query {
            let query = self.queries.entry(name.clone()).or_default();
            (query.late, query.shed) = (query.late + own.late, query.shed + own.shed);
        }
    }
}
