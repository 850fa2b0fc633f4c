//! The counters as metrics. This one list serves both `/metrics` and the `STATS` stream.

use super::stats::{ClusterStats, InterfaceStats, Quantiles, QueryStats, Stats, WorkerStats};
use crate::alert::DeliveryStats;

#[derive(Debug)]
pub struct Metric {
    /// A counter's ends in `_total`.
    pub name: &'static str,
    pub help: &'static str,
    /// The name of its one label, or else empty.
    pub label: &'static str,
    /// Each value, after that of its label.
    pub series: Vec<(String, f64)>,
}

type Series = Vec<(String, f64)>;

fn counts<L: ToString>(counts: impl IntoIterator<Item = (L, u64)>) -> Series {
    counts.into_iter().map(|(label, count)| (label.to_string(), count as f64)).collect()
}

fn seconds(Quantiles { p50, p99, max, .. }: &Quantiles) -> Series {
    [("50", p50), ("99", p99), ("100", max)].map(|(label, ns)| (label.into(), *ns as f64 / 1e9)).into()
}

/// The pages that this process has in memory, where the system tells.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse::<u64>().ok().map(|kib| kib << 10)
}

#[rustfmt::skip]
pub fn metrics(stats: &Stats) -> Vec<Metric> {
    let Stats { packets, rows, alerts, memory_bytes: memory, recent_latency_ns: latency, .. } = stats;
    let one = |count: u64| counts([("", count)]);
    let workers = |read: fn(&WorkerStats) -> f64| stats.workers.iter().enumerate().map(|(at, own)| (at.to_string(), read(own))).collect();
    let queries = |read: fn(&QueryStats) -> u64| counts(stats.queries.iter().map(|(name, own)| (name, read(own))));
    let interfaces = |read: fn(&InterfaceStats) -> u64| counts(stats.interfaces.iter().map(|own| (&own.name, read(own))));
    let receivers = |read: fn(&DeliveryStats) -> u64| counts(stats.syslog.iter().chain(&stats.actions).map(|own| (&own.receiver, read(own))));
    let cluster = |read: fn(&ClusterStats) -> Series| stats.cluster.as_ref().map(read).unwrap_or_default();
    let mishaps = stats.streams.iter().flat_map(|(stream, own)| {
        own.iter().filter(|(name, _)| **name != "rows").map(move |(name, count)| (format!("{}_{name}", stream.to_lowercase()), *count))
    });
    let all: Vec<(&str, &str, Series, &str)> = vec![
        ("wireql_packets_total", "fate",
            counts([("dropped", packets.dropped), ("shed", packets.shed), ("late", packets.late), ("processed", packets.processed)]),
            "Packets by what became of them; together, all that were seen"),
        ("wireql_undecoded_packets_total", "reason", counts(stats.undecoded_by_reason.clone()), "Packets whose headers could not be read"),
        ("wireql_duplicate_packets_total", "", one(packets.duplicates), "Copies that --dedup dropped"),
        ("wireql_stream_rows_total", "stream", counts(stats.streams.iter().map(|(name, own)| (name, own["rows"]))), "Messages and flow records that were read"),
        ("wireql_stream_mishaps_total", "kind", counts(mishaps), "What went wrong with others, as in dns_malformed"),
        ("wireql_interface_up", "interface", interfaces(|own| own.trouble.is_none().into()), "1 while it is being captured"),
        ("wireql_interface_lost_packets_total", "interface", interfaces(|own| own.lost), "The dropped packets that never reached a socket"),
        ("wireql_interface_outages_total", "interface", interfaces(|own| own.outages), "Times that its link went down or away"),
        ("wireql_worker_packets_total", "worker", workers(|own| own.packets as f64), "Packets that it aggregated"),
        ("wireql_worker_dropped_packets_total", "worker", workers(|own| own.dropped as f64), "Packets for which its capture ring had no room"),
        ("wireql_worker_busy_seconds_total", "worker", workers(|own| own.load.busy_ns as f64 / 1e9), "Time that it worked, live"),
        ("wireql_worker_pressure", "worker", workers(|own| own.load.pressure.max(1) as f64), "It sheds to do one part in so many of its work"),
        ("wireql_capture_ring_fill_ratio", "worker", workers(|own| own.load.capture_fill), "How full its fullest ring in the kernel is"),
        ("wireql_shard_ring_fill_ratio", "worker", workers(|own| own.load.shard_fill), "How full the ring into its shard is"),
        ("wireql_query_rows_total", "query", queries(|own| own.rows), "Rows that it gave"),
        ("wireql_query_shed_packets_total", "query", queries(|own| own.shed), "Packets that were shed for it"),
        ("wireql_query_late_packets_total", "query", queries(|own| own.late), "Packets that came after its window had ended"),
        ("wireql_rows_total", "quality",
            counts([("exact", rows.total.saturating_sub(rows.estimated + rows.lower_bound)), ("estimated", rows.estimated), ("lower_bound", rows.lower_bound)]),
            "Rows of all queries"),
        ("wireql_lost_rows_total", "reason",
            counts([("discarded", rows.discarded), ("given_up", rows.given_up), ("withheld", rows.withheld), ("unprinted", rows.unprinted), ("unsaved", rows.unsaved)]),
            "Rows and groups that were lost, by the names of --stats"),
        ("wireql_memory_bytes", "kind",
            counts([("used", memory.used as u64), ("peak", memory.peak as u64), ("limit", memory.limit as u64)].into_iter().chain(resident_bytes().map(|bytes| ("resident", bytes)))),
            "The queries' state and its limit, and the whole process"),
        ("wireql_batch_latency_seconds", "percentile", seconds(&latency.batch), "A batch's time in the low level, in the last minute or two"),
        ("wireql_window_close_latency_seconds", "percentile", seconds(&latency.window_close), "From a window's closing to its rows' leaving, likewise"),
        ("wireql_raised_alerts_total", "alert", counts(alerts.raised.clone()), "Its raises, or its rows if it has no key"),
        ("wireql_open_alerts", "alert", counts(alerts.open.clone()), "Its keys that are raised"),
        ("wireql_held_back_keys_total", "", one(alerts.held_back), "Keys that a cap kept from being raised at once"),
        ("wireql_withheld_actions_total", "", one(alerts.withheld), "Messages kept from actions by --never-act-on"),
        ("wireql_unlogged_alerts_total", "", one(alerts.unlogged), "Messages that did not reach the file of --events"),
        ("wireql_captures_total", "outcome", counts([("written", alerts.captures.written), ("failed", alerts.captures.failed)]), "Alerts' captures"),
        ("wireql_uncaptured_packets_total", "", one(alerts.uncaptured), "Packets that came too fast to be kept for those"),
        ("wireql_delivered_messages_total", "receiver", receivers(|own| own.sent), "Messages that a syslog receiver or an action has had"),
        ("wireql_failed_messages_total", "receiver", receivers(|own| own.failed), "Messages that it refused, or that ran out of retries"),
        ("wireql_overflowed_messages_total", "receiver", receivers(|own| own.overflowed), "Messages for which its spool had no room"),
        ("wireql_waiting_messages", "receiver", receivers(|own| own.waiting), "Messages in its spool"),
        ("wireql_reloads_total", "outcome", counts([("done", stats.plan_version - 1), ("refused", stats.refused_reloads)]), "Reloads of the queries"),
        ("wireql_checkpoints_total", "outcome", counts([("written", stats.checkpoints.written), ("failed", stats.checkpoints.failed)]), "Checkpoints"),
        ("wireql_cluster_frames_total", "fate", cluster(|own| counts([("logged", own.frames), ("repeated", own.repeated_frames), ("refused", own.refused_frames)])), "Frames that a sensor has sent, or the aggregators read"),
        ("wireql_cluster_bytes_total", "", cluster(|own| counts([("", own.bytes)])), "Their bytes"),
        ("wireql_cluster_rows_total", "fate", cluster(|own| counts([("shipped", own.rows), ("dropped", own.dropped_rows)])), "Partial rows; those dropped found the spool full, or their window closed"),
        ("wireql_cluster_waiting_frames", "", cluster(|own| counts([("", own.waiting_frames)])), "Frames in a sensor's spool"),
        ("wireql_cluster_entries_total", "kind", cluster(|own| counts([("seal", own.seals), ("commit", own.commits)])), "The aggregators' own entries in the log"),
        ("wireql_cluster_log_up", "", cluster(|own| counts([("", own.trouble.is_none().into())])), "1 while the log can be used"),
        ("wireql_cluster_sensor_missing", "sensor", cluster(|own| counts(own.missing.iter().map(|(name, is)| (name, (*is).into())))), "1 if the last window closed without it"),
        ("wireql_clock_steps_total", "", one(stats.clock_steps), "Steps of the system's clock"),
        ("wireql_uptime_seconds", "", vec![(String::new(), stats.seconds)], "Time since the start"),
        ("wireql_build_info", "version", counts([(env!("CARGO_PKG_VERSION"), 1)]), "Always 1"),
    ];
    all.into_iter().map(|(name, label, series, help)| Metric { name, help, label, series }).collect()
}
