//! The sum of the workers' counters, for `--stats` and the summary.

use std::collections::BTreeMap;
use std::io;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::tally::{Latencies, Tally};
use super::{Control, Settings, Sinks};
use crate::alert::Delivery;
use crate::data::time::END;
use crate::exec::Costs;
use crate::packet::Fault;
use crate::plan::Plan;

/// What is to be said of packets that an offload has merged.
pub const MERGED: &str = "merged from several by an offload, so packet counts read low; `wireql doctor` has the fix";

/// seen = dropped + shed + late + processed, and `undecoded` is a part of `processed`.
/// Duplicates are dropped before they count as seen.
#[derive(Default, Serialize)]
pub struct Packets {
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

#[derive(Default, Serialize)]
pub struct InterfaceStats {
    pub name: String,
    /// The part of the dropped packets that never reached a socket.
    pub lost: u64,
    /// How often its link went down or away.
    pub outages: u64,
}

#[derive(Serialize)]
pub struct Worker {
    pub core: usize,
    pub packets: u64,
}

#[derive(Default, Serialize)]
pub struct Query {
    pub rows: u64,
    pub shed: u64,
    pub late: u64,
}

#[derive(Default, Serialize)]
pub struct Rows {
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

#[derive(Default, Serialize)]
pub struct Alerts {
    /// Keys that a cap kept from being raised at once.
    pub held_back: u64,
    /// Messages that did not reach the file of `--events`.
    pub unlogged: u64,
}

#[derive(Default, Serialize)]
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

#[derive(Default, Serialize)]
pub struct Latency {
    pub batch: Quantiles,
    pub window_close: Quantiles,
}

#[derive(Default, Serialize)]
pub struct Memory {
    pub limit: usize,
    pub peak: usize,
}

#[derive(Default, Serialize)]
pub struct Stats {
    pub packets: Packets,
    pub undecoded_by_reason: BTreeMap<&'static str, u64>,
    pub interfaces: Vec<InterfaceStats>,
    pub clock_steps: u64,
    pub partition: String,
    /// The way in which packets were being spread at the end.
    pub partitioning: &'static str,
    pub workers: Vec<Worker>,
    pub queries: BTreeMap<String, Query>,
    pub rows: Rows,
    pub alerts: Alerts,
    pub syslog: Vec<Delivery>,
    pub latency_ns: Latency,
    pub memory_bytes: Memory,
    pub plan_version: u64,
    pub seconds: f64,
    /// The least `--lateness` that would have admitted every late packet.
    #[serde(skip)]
    pub lateness_needed_ns: i64,
    /// The first worker's, if it was metered.
    #[serde(skip)]
    pub costs: Costs,
    /// Whoever was reading the rows has gone.
    #[serde(skip)]
    pub is_pipe_closed: bool,
    #[serde(skip)]
    pub failure: Option<String>,
}

impl Stats {
    pub(super) fn new() -> Stats {
        Stats { plan_version: 1, ..Stats::default() }
    }

    /// Waits for the sinks, and adds everything up.
    pub(super) fn finish(
        &mut self,
        plan: &Plan,
        tallies: Vec<Tally>,
        mut sinks: Sinks,
        settings: &Settings,
        control: &Control,
    ) {
        let mut batch_latency = Latencies::default().0;
        (self.packets.seen, self.packets.dropped) = (self.lost_by_interfaces(), self.lost_by_interfaces());
        for (tally, &core) in tallies.iter().zip(&settings.cores) {
            self.add(tally, core);
            self.lateness_needed_ns =
                self.lateness_needed_ns.max(settings.lateness_ns.saturating_add(tally.late_excess_ns));
            batch_latency += &tally.batch_latency.0;
        }
        self.packets.undecoded =
            self.undecoded_by_reason.values().sum::<u64>() - tallies.iter().map(|t| t.unprocessed_faults).sum::<u64>();
        if control.failure().is_some() {
            // What had been read was abandoned on its way to its worker.
            let Packets { seen, shed, late, processed, undecoded, .. } = self.packets;
            self.packets = Packets {
                dropped: seen - shed - late - processed,
                undecoded: undecoded.min(processed),
                ..self.packets
            };
        }
        self.costs = tallies.first().map(|tally| tally.costs.clone()).unwrap_or_default();
        self.latency_ns = Latency { batch: (&batch_latency).into(), window_close: (&sinks.close_latency.0).into() };

        control.episodes.pass(END);
        sinks.announce(&control.episodes);
        let (totals, deliveries, written) = sinks.finish();
        self.rows.total = totals.rows.values().sum();
        (self.rows.estimated, self.rows.lower_bound) = (totals.estimated_rows, totals.lower_bound_rows);
        (self.rows.unprinted, self.rows.saved, self.rows.unsaved) =
            (totals.unprinted_rows, totals.saved, totals.unsaved);
        self.rows.given_up += totals.given_up;
        totals.rows.into_iter().for_each(|(name, rows)| self.queries.entry(name).or_default().rows = rows);
        (self.syslog, self.alerts) = (deliveries, Alerts { held_back: totals.held_back, unlogged: totals.unlogged });
        self.partition = plan.partition.name.clone();
        self.memory_bytes = Memory { limit: settings.account.limit(), peak: settings.account.peak() };
        self.seconds = control.elapsed().as_secs_f64();

        self.is_pipe_closed = written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        let unwritten = written.err().filter(|_| !self.is_pipe_closed).map(|error| error.to_string());
        self.failure = control.failure().map(String::from).or(unwritten);
    }

    pub fn lost_by_interfaces(&self) -> u64 {
        self.interfaces.iter().map(|interface| interface.lost).sum()
    }

    pub(super) fn are_all_undecoded_for(&self, fault: Fault) -> bool {
        let Packets { seen, shed, .. } = self.packets;
        seen > shed && self.undecoded_by_reason.get(fault.name()) == Some(&(seen - shed))
    }

    fn add(&mut self, tally: &Tally, core: usize) {
        let packets = &mut self.packets;
        packets.seen += tally.seen;
        packets.dropped += tally.dropped;
        packets.shed += tally.shed;
        packets.late += tally.late;
        packets.duplicates += tally.duplicates;
        packets.merged += tally.merged;
        packets.processed += tally.received - tally.late;
        self.workers.push(Worker { core, packets: tally.received - tally.late });
        self.rows.discarded += tally.discarded_rows;
        self.rows.given_up += tally.given_up;
        self.rows.withheld += tally.withheld;
        for (fault, count) in Fault::ALL.iter().zip(tally.faults) {
            *self.undecoded_by_reason.entry(fault.name()).or_default() += count;
        }
        for (name, own) in &tally.by_query {
            let query = self.queries.entry(name.clone()).or_default();
            (query.late, query.shed) = (query.late + own.late, query.shed + own.shed);
        }
    }
}
