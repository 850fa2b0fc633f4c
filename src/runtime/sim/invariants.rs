//! The queries that the simulation runs, and the invariants that their output must satisfy under any faults.

use std::collections::BTreeSet;

use serde_json::Value;

use super::world::InjectedFault::{Budget, ClockSteps, ReceiverOutages, Stalls};
use super::world::{FLOOD_SOURCE, NORMAL_PACKETS_PER_SECOND, World};
use crate::metrics::Stats;
use crate::types::time::SECOND;

pub const QUERIES: &str = "QUERY total: SELECT time, count(*) AS n FROM IP GROUP BY time WITH FILL;
    QUERY sources: SELECT time, srcIP, count(*) AS n FROM IP GROUP BY time, srcIP;
    QUERY pairs: SELECT a.time, a.srcIP, a.n + b.n AS n FROM sources a JOIN sources b ON a.time = b.time + 1 AND a.srcIP = b.srcIP;
    ALERT flood (key = (srcIP), clear = 3s): SELECT time, srcIP, n FROM sources WHERE n > 300;";
/// Each reload adds or removes this query, which changes the plan but emits no rows.
pub const QUERY_TOGGLED_BY_RELOAD: &str = "QUERY other: SELECT time, destIP FROM IP GROUP BY time, destIP HAVING false";

/// This join compares 160,000 pairs of packets a second, which is 40 times what a simulated shard can do. No pair
/// matches, so the query emits no rows.
pub fn slow_query(priority: &str) -> String {
    format!(
        "QUERY slow (priority = {priority}): SELECT a.len FROM IP a JOIN IP b
         ON a.time = b.time AND a.destIP = b.destIP WHERE a.len + b.len = 1;"
    )
}

/// The threshold and the `clear` time of the `flood` alert in [`QUERIES`].
const FLOOD_THRESHOLD: u64 = 300;
const CLEAR_SECONDS: i64 = 3;

/// The output of one simulated run.
pub struct SimulationOutput {
    /// The lines of the `--output` file.
    pub rows: Vec<Value>,
    /// The lines of the `--events` file.
    pub events: Vec<Value>,
    pub stats: Stats,
    pub max_alert_delay_ns: i64,
}

/// Panics if `output` violates any invariant.
pub fn check_invariants(output: &SimulationOutput, world: &World) {
    check_packets_are_accounted_for(&output.stats, world);
    for row in &output.rows {
        check_row_matches_its_quality(row, world);
    }
    check_no_row_is_repeated_or_missing(&output.rows, world);
    check_windows_are_in_order(&output.rows, world);
    check_alert_life_cycle(output, world);
    check_syslog_delivery(output, world);
    check_alerts_are_on_time(world);
}

fn second_of(row: &Value) -> i64 {
    row["time"].as_i64().unwrap()
}

/// Returns the last byte of the row's source address, or `None` for a row of `total`.
fn source_of(row: &Value) -> Option<u8> {
    row["srcIP"].as_str().map(|address| address.rsplit('.').next().unwrap().parse().unwrap())
}

fn check_packets_are_accounted_for(stats: &Stats, world: &World) {
    let packets = &stats.packets;
    let sent: u64 = world.true_counts.values().sum();
    assert_eq!(packets.seen, sent);
    assert_eq!(packets.dropped + packets.shed + packets.late + packets.processed, sent);
}

/// An unmarked row must be exact, and a row may be marked only if a fault explains the mark.
fn check_row_matches_its_quality(row: &Value, world: &World) {
    let second = second_of(row);
    let sources = source_of(row).map_or(0..=u8::MAX, |source| source..=source);
    let mut expected = world.true_count(second, sources.clone());
    if row["query"] == "pairs" {
        expected += world.true_count(second - 1, sources);
    }
    let count = row["n"].as_u64().unwrap();
    match row["quality"].as_str() {
        None => assert_eq!(count, expected, "{row}"),
        Some("estimated") => assert!(world.has_fault(Budget), "{row}"),
        Some(_lower_bound) => {
            assert!(world.has_any_fault(&[Stalls, ClockSteps]), "{row} of {expected}");
            // A lower bound may read high if its window was also sampled, or received frames that were stamped before
            // the clock was set back.
            assert!(count <= expected || world.has_any_fault(&[Budget, ClockSteps]), "{row} of {expected}");
        }
    }
}

/// No loss may be silent. Every second with traffic has a row of `total`, unless a clock step kept its window from
/// opening. If no fault can lose packets, the join also has exactly the right rows.
fn check_no_row_is_repeated_or_missing(rows: &[Value], world: &World) {
    let mut emitted = BTreeSet::new();
    for row in rows {
        let is_new = emitted.insert((row["query"].as_str(), second_of(row), source_of(row)));
        assert!(is_new, "{row} was emitted twice");
    }
    for &(second, source) in world.true_counts.keys() {
        if !world.has_fault(ClockSteps) {
            assert!(emitted.contains(&(Some("total"), second, None)), "second {second} has no total");
        }
        if !world.has_any_fault(&[Stalls, ClockSteps, Budget]) {
            let has_pair = emitted.contains(&(Some("pairs"), second, Some(source)));
            assert_eq!(has_pair, world.true_counts.contains_key(&(second - 1, source)));
        }
    }
}

fn check_windows_are_in_order(rows: &[Value], world: &World) {
    if !world.has_fault(ClockSteps) {
        assert!(rows.is_sorted_by_key(second_of), "the windows were emitted out of order");
    }
}

/// Each raise of the alert is followed by one clear, which comes after the flood has ended and not much later.
fn check_alert_life_cycle(output: &SimulationOutput, world: &World) {
    let mut open_id = None;
    for event in output.events.iter().filter(|event| event["alert"] == "flood") {
        match event["state"].as_str().unwrap() {
            "raised" => assert_eq!(open_id.replace(&event["id"]), None, "{event}"),
            "ongoing" => assert_eq!(open_id, Some(&event["id"])),
            _cleared => {
                assert_eq!(open_id.take(), Some(&event["id"]));
                let cleared_at = event["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
                let had_flood_ended = (cleared_at - CLEAR_SECONDS..cleared_at)
                    .all(|second| world.true_count(second, FLOOD_SOURCE..=FLOOD_SOURCE) <= FLOOD_THRESHOLD);
                // An estimate from a sample may fall below the threshold while the true count is above it.
                assert!(had_flood_ended || world.has_fault(Budget), "{event}");
            }
        }
    }

    // The very last second is skipped, because the end of the input truncates it.
    let mut last_totals = output.rows.iter().filter(|row| row["query"] == "total").rev().skip(1).take(8);
    // A full ring marks only the queries that have lost rows, so the alert's input is checked as well.
    let is_exact = |second| output.rows.iter().all(|row| second_of(row) != second || row["quality"].is_null());
    let ends_calmly =
        last_totals.all(|row| is_exact(second_of(row)) && row["n"].as_u64() <= Some(NORMAL_PACKETS_PER_SECOND));
    assert!(open_id.is_none() || !ends_calmly, "the alert is still open after eight calm seconds");

    if !world.has_any_fault(&[Stalls, ClockSteps, Budget]) {
        let had_flood = world.true_counts.values().any(|&count| count > FLOOD_THRESHOLD);
        assert_eq!(!output.events.is_empty(), had_flood);
    }
}

/// Only a stalled thread or a step of the clock may delay an alert.
fn check_alerts_are_on_time(world: &World) {
    let delay_ns = world.max_alert_delay_ns;
    assert!(delay_ns < SECOND || world.has_any_fault(&[Stalls, ClockSteps]), "an alert was {delay_ns} ns late");
}

/// Every event is counted as sent or lost, and the receiver gets its events in order.
fn check_syslog_delivery(output: &SimulationOutput, world: &World) {
    let delivery = &output.stats.syslog[0];
    assert_eq!(delivery.sent + delivery.failed + delivery.overflowed, output.events.len() as u64);

    // The received messages must be a subsequence of the events, so each search continues where the last one ended.
    let mut remaining_events = output.events.iter();
    for message in &world.received {
        let is_same_event = |event: &Value| ["alert", "time", "state"].iter().all(|name| event[name] == message[name]);
        assert!(remaining_events.any(is_same_event), "{message} is unknown or out of order");
    }
    if !world.has_fault(ReceiverOutages) {
        assert_eq!(world.received.len(), output.events.len());
    }
}
