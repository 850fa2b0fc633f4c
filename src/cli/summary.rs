//! The few lines that close a run: what was done, and everything that was not.

use indicatif::{HumanBytes, HumanCount};
use tracing::{info, warn};

use super::config::Options;
use crate::metrics::{MERGED, Stats};
use crate::packet::Anomaly;
use crate::sql::physical::Role;
use crate::types::plural;
use crate::types::time::{DAY, format_duration, whole_seconds_over};

pub fn report(stats: &Stats, options: &Options) {
    let (Stats { packets, rows, .. }, cluster) = (stats, stats.cluster.clone().unwrap_or_default());
    if !options.quiet {
        let (seen, workers) = (plural(packets.seen, "packet"), plural(stats.workers.len() as u64, "worker"));
        let sent = stats
            .syslog
            .iter()
            .chain(&stats.actions)
            .map(|line| format!("; {} sent to {}", plural(line.sent, "message"), line.receiver));
        let raised = &stats.alerts.raised;
        let raised = (!raised.is_empty()).then(|| format!("; {} raised", plural(raised.values().sum(), "alert")));
        let (given, sent) = (plural(rows.total, "row"), raised.into_iter().chain(sent).collect::<String>());
        let others = [(packets.duplicates, "duplicate", "dropped"), (rows.saved, "packet", "saved")];
        let others = others.iter().filter(|(count, ..)| *count > 0);
        let others: String = others.map(|(count, thing, fate)| format!("; {} {fate}", plural(*count, thing))).collect();
        let shipped = format!("{} in {}", plural(cluster.rows, "partial row"), HumanBytes(cluster.bytes));
        let (read, given) = match options.tier {
            Role::Whole => (seen, given),
            Role::Sensor => (seen, format!("{shipped} shipped")),
            Role::Aggregator => (format!("{shipped} read"), given),
        };
        info!("{read} in {:.2} s on {workers}; {given}{sent}{others}", stats.seconds);
    }
    let of_packets = |count: u64, fate: &str| {
        if count > 0 {
            let percent = 100.0 * count as f64 / packets.seen as f64;
            warn!("{} ({percent:.2}%) {fate}", plural(count, "packet"));
        }
    };
    let of_others = |count: u64, thing: &str, fate: &str| {
        if count > 0 {
            warn!("{} {fate}", plural(count, thing));
        }
    };
    let needed = match stats.lateness_needed_ns {
        DAY.. if !stats.is_live => "all".into(),
        needed => format_duration(whole_seconds_over(needed)),
    };
    let reasons = stats.undecoded_by_reason.iter().filter(|(_, count)| **count > 0);
    let reasons: Vec<String> =
        reasons.map(|(reason, &count)| format!("{} {}", HumanCount(count), reason.replace('_', " "))).collect();

    if stats.failure.is_none() {
        of_packets(
            packets.dropped - stats.lost_by_interfaces(),
            "dropped by the kernel; try more --threads, a larger --buffer, or a --budget",
        );
    }
    for interface in &stats.interfaces {
        of_packets(interface.lost, &format!("lost by {0} itself; try `wireql doctor -i {0}`", interface.name));
        of_others(interface.outages, "outage", &format!("on {}, during which nothing was captured", interface.name));
    }
    if !stats.is_live {
        // Live, this was said at the first.
        of_packets(packets.merged, MERGED);
    }
    of_packets(packets.shed, if stats.is_live { "shed under load" } else { "shed to keep within --budget" });
    of_packets(packets.late, &format!("late, and not counted; --lateness {needed} would admit them"));
    of_packets(packets.undecoded, &format!("not decoded: {}", reasons.join(", ")));
    for (stream, counts) in &stats.streams {
        for (_, name, thing, fate) in Anomaly::ALL {
            of_others(counts.get(name).copied().unwrap_or(0), &format!("{stream} {thing}"), fate);
        }
    }
    of_others(rows.discarded, "partial row", "discarded at a full ring");
    let fate = if options.tier == Role::Sensor {
        "dropped at a full --spool"
    } else {
        "dropped, as they came after a seal or came twice"
    };
    of_others(cluster.dropped_rows, "partial row", fate);
    of_others(cluster.refused_frames, "frame", "refused");
    of_others(rows.given_up, "light group", "given up to keep within --memory");
    of_others(rows.withheld, "row", "of an outer join withheld, as the match may only have been left out");
    of_others(rows.estimated, "row", "estimated from a sample or a summary");
    of_others(rows.lower_bound, "row", "only a lower bound");
    of_others(rows.unprinted, "row", "not printed, because the output was too slow or its disk was full");
    of_others(rows.unsaved, "packet", "not saved, because the file of -w was too slow");
    of_others(stats.alerts.held_back, "key", "held back by an alert's cap, or its limit of 50,000 keys");
    of_others(stats.alerts.unlogged, "alert", "not written to the --events file");
    of_others(stats.alerts.withheld, "alert", "kept from actions by --never-act-on");
    of_others(stats.alerts.captures.failed, "capture", "not saved");
    of_others(stats.alerts.uncaptured, "packet", "too fast to be kept for the alerts' captures");
    for line in stats.syslog.iter().chain(&stats.actions) {
        of_others(line.failed + line.overflowed, "alert", &format!("not delivered to {}", line.receiver));
        of_others(
            line.spooled,
            "alert",
            &format!("left in the spool for {}, to be sent by the next run", line.receiver),
        );
    }
}
