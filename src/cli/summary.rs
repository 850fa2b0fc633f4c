//! The few lines that close a run: what was done, and everything that was not.

use indicatif::HumanCount;

use crate::data::time::{SECOND, format_duration};
use crate::output::say;
use crate::runtime::Stats;

pub fn counted(count: u64, thing: &str) -> String {
    format!("{} {thing}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn report(stats: &Stats, is_quiet: bool) {
    let Stats { packets, rows, .. } = stats;
    if !is_quiet {
        let (seen, workers) = (counted(packets.seen, "packet"), counted(stats.workers.len() as u64, "worker"));
        let sent =
            stats.syslog.iter().map(|line| format!("; {} sent to {}", counted(line.sent, "alert"), line.receiver));
        let (given, sent) = (counted(rows.total, "row"), sent.collect::<String>());
        say(format_args!("{seen} in {:.2} s on {workers}; {given}{sent}", stats.seconds));
    }
    let of_packets = |count: u64, fate: &str| {
        if count > 0 {
            let percent = 100.0 * count as f64 / packets.seen as f64;
            say(format_args!("warning: {} ({percent:.2}%) {fate}", counted(count, "packet")));
        }
    };
    let of_others = |count: u64, thing: &str, fate: &str| {
        if count > 0 {
            say(format_args!("warning: {} {fate}", counted(count, thing)));
        }
    };
    let needed = format_duration((stats.lateness_needed_ns.saturating_add(SECOND - 1) / SECOND) * SECOND);
    let reasons = stats.undecoded_by_reason.iter().filter(|(_, count)| **count > 0);
    let reasons: Vec<String> =
        reasons.map(|(reason, &count)| format!("{} {}", HumanCount(count), reason.replace('_', " "))).collect();

    if stats.failure.is_none() {
        of_packets(packets.dropped, "dropped by the kernel; try more --threads, a larger --buffer, or a --budget");
    }
    of_packets(packets.shed, "shed to keep within --budget");
    of_packets(packets.late, &format!("late, and not counted; --lateness {needed} would admit them"));
    of_packets(packets.undecoded, &format!("not decoded: {}", reasons.join(", ")));
    of_others(rows.discarded, "partial row", "discarded at a full ring or at the --memory limit");
    of_others(rows.estimated, "row", "estimated from a sample");
    of_others(rows.lower_bound, "row", "only a lower bound");
    of_others(rows.unprinted, "row", "not printed, because standard output was not being read");
    for line in &stats.syslog {
        of_others(line.failed + line.overflowed, "alert", &format!("not delivered to {}", line.receiver));
    }
}
