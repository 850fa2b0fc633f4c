//! Tests `--memory` against state that grows with the queries or with the clock, and not with the number of keys.

use wireql_traffic::packets::{Packet, SECOND, START, host, pcap};

use crate::support::command::{RunOutput, TestDir};

const LIMIT_BYTES: u64 = 8 << 20;

fn run_within_limit(packets: impl Iterator<Item = Packet>, query: &str) -> RunOutput {
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter(packets)));
    let output = dir.run(&format!("query -r in --threads 2 --memory {LIMIT_BYTES} --output /dev/null"), &[query]);
    let peak_bytes = output.stats["memory_bytes"]["peak"].as_u64().unwrap();
    assert!(peak_bytes < 2 * LIMIT_BYTES, "{peak_bytes} bytes: {query}");
    output
}

fn packets_from_new_sources(count: u32) -> impl Iterator<Item = Packet> {
    (0..count).map(|n| Packet::tcp(START + i64::from(n) * 1000, host(n), host(1)))
}

#[test]
fn gaps_in_the_clock_are_filled_within_the_limit() {
    let packets = (0..82).map(|n| Packet::tcp(START + n / 2 * 7500 * SECOND, host(1), host(2)));
    let output = run_within_limit(packets, "SELECT time, count(*) FROM IP GROUP BY time WITH FILL");
    let rows = ["total", "given_up"].map(|counter| output.stats["rows"][counter].as_u64().unwrap());
    assert_eq!(rows[0] + rows[1], 300_001, "{}", output.stats);
}

#[test]
fn hundreds_of_distinct_counts_and_very_long_keys_stay_within_the_limit() {
    let counts = Vec::from_iter((0..300).map(|n| format!("count(DISTINCT time_ns + {n})"))).join(", ");
    for query in [
        format!("SELECT {counts} FROM IP GROUP BY time, srcIP"),
        format!("SELECT {counts} FROM IP GROUP BY time"),
        format!("SELECT {counts} FROM IP GROUP BY time, time_ns / 1000 % 20"),
        "SELECT count(*) FROM IP GROUP BY time, lpad(CAST(time_ns AS string), 20000, 'x')".into(),
    ] {
        let output = run_within_limit(packets_from_new_sources(10_000), &query);
        assert!(output.stderr.contains("summarising started"), "{}", output.stderr);
    }
}

#[test]
fn queries_that_can_never_fit_are_refused_before_the_run() {
    let dir = TestDir::with_file("in", pcap(&[]));
    let patterns = Vec::from_iter((0..300).map(|n| format!("regexp_like(payload, '(a{{100}}){{100}}{n}')")));
    let strings = Vec::from_iter((0..20).map(|n| format!("lpad(payload, 1000000, '{n}')")));
    for query in [
        format!("SELECT len FROM IP WHERE {}", patterns.join(" OR ")),
        format!("SELECT {} FROM IP", strings.join(", ")),
    ] {
        let output = dir.start(&format!("query -r in --memory {LIMIT_BYTES}"), &[&query]).finish();
        assert!(output.code == Some(2) && output.stderr.contains("half of --memory (8 MiB)"), "{}", output.stderr);
    }
}

#[test]
fn the_memory_of_a_table_is_reported() {
    let dir = TestDir::with_file("in", pcap(&[]));
    dir.write("hosts", String::from_iter((0..50_000).map(|n| format!("{}\n", host(2 * n)))));
    let output = dir.run("query -r in", &["TABLE hosts FROM 'hosts'; SELECT len FROM IP WHERE srcIP IN hosts"]);
    let bytes_per_row = output.stats["table_bytes"]["hosts"].as_u64().unwrap() / 50_000;
    assert!((12..48).contains(&bytes_per_row), "{}", output.stats);
}
