//! Summarises the current state of a run: its traffic, its metrics and its health.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::metrics::{Stats, TrafficHistory, list_metrics};
use crate::runtime::RunContext;
use crate::types::time::{MILLISECOND, wall_clock};

/// The fields of `/api/state` that `wireql top` displays. The field names are part of the API.
#[derive(Default, Serialize, Deserialize)]
pub struct StatusSnapshot {
    /// A description of the packet source.
    pub source: String,
    pub is_live: bool,
    /// Whether the input has ended.
    pub has_ended: bool,
    /// The wall-clock time of the snapshot, in milliseconds since 1970.
    pub now: i64,
    pub traffic: TrafficHistory,
    /// The value of each series, by metric name and then by label value.
    pub metrics: BTreeMap<String, BTreeMap<String, f64>>,
}

impl StatusSnapshot {
    pub fn new(run: &RunContext, stats: &Stats, source: &str) -> StatusSnapshot {
        let now_ns = wall_clock();
        StatusSnapshot {
            source: source.into(),
            is_live: stats.is_live,
            has_ended: stats.has_ended,
            now: now_ns / MILLISECOND,
            traffic: run.traffic.history(stats.is_live.then_some(now_ns)),
            metrics: list_metrics(stats)
                .into_iter()
                .map(|metric| (metric.name.into(), metric.series.into_iter().collect()))
                .collect(),
        }
    }
}

/// The current problems of a run, each as one line of text.
pub struct HealthReport {
    /// The problems that make `/healthz` fail.
    pub failures: Vec<String>,
    /// The problems that a restart of the monitor would not fix, such as an unreachable syslog receiver.
    pub warnings: Vec<String>,
}

impl HealthReport {
    pub fn new(run: &RunContext, stats: &Stats) -> HealthReport {
        HealthReport { failures: list_failures(run, stats), warnings: list_warnings(stats) }
    }
}

fn list_failures(run: &RunContext, stats: &Stats) -> Vec<String> {
    let mut failures = Vec::new();
    if stats.is_live {
        for thread in run.metrics.stuck_threads() {
            failures.push(format!("{thread} is stuck"));
        }
    }
    for interface in &stats.interfaces {
        if let Some(link_error) = interface.error {
            failures.push(format!("{} {link_error}", interface.name));
        }
    }
    failures.extend(stats.failure.clone());
    failures
}

fn list_warnings(stats: &Stats) -> Vec<String> {
    let mut warnings = Vec::new();
    for delivery in &stats.syslog {
        if delivery.is_failing {
            warnings.push(format!("{} cannot be reached", delivery.receiver));
        }
    }
    if let Some(cluster) = &stats.cluster {
        for (sensor, &is_missing) in &cluster.missing {
            if is_missing {
                warnings.push(format!("sensor {sensor} is missing"));
            }
        }
        warnings.extend(cluster.log_error.clone());
    }
    warnings
}
