//! Tests `--memory`. In a flood of new keys, the engine must evict light keys, keep heavy keys and respect the limit.

use std::collections::BTreeSet;

use wireql_traffic::packets::{Packet, SECOND, START, SYN, host, pcap};

use crate::support::command::{BINARY, RunOutput, TestDir, skip};

const PACKETS: u32 = 300_000;
const LIMIT_BYTES: u64 = 2 << 20;

/// A capture of 20 s in which nine packets in ten go from a new source to one victim.
///
/// Every tenth packet is from one of the heavy sources, hosts 0 to 9. Host 9 sends only in the second half of each
/// ten seconds, so it first appears when the flood is well under way.
fn flood_capture() -> TestDir {
    let packet = |n: u32| {
        let heavy_source = n / 10 % 10;
        let is_second_half = n % (PACKETS / 2) > PACKETS / 4;
        let is_heavy = n.is_multiple_of(10) && (heavy_source < 9 || is_second_half);
        let (source, destination) = if is_heavy { (heavy_source, 200) } else { (1000 + n, 66) };
        let time = START + i64::from(n) * 20 * SECOND / i64::from(PACKETS);
        Packet { ports: (n as u16, 80), ..Packet::tcp(time, host(source), host(destination)) }
    };
    TestDir::with_file("in", pcap(&(0..PACKETS).map(packet).collect::<Vec<_>>()))
}

fn peak_memory(output: &RunOutput) -> u64 {
    output.stats["memory_bytes"]["peak"].as_u64().unwrap()
}

/// Runs the queries with `--memory LIMIT_BYTES`, and asserts that the start and end of eviction are each logged once.
///
/// The peak may reach twice the limit, because the overshoot depends on how the workers interleave.
fn run_with_limit(dir: &TestDir, flags: &str, queries: &str) -> RunOutput {
    let output = dir.run(&format!("query -r in --threads 2 --memory {LIMIT_BYTES} {flags}"), &[queries]);
    assert!(peak_memory(&output) < 2 * LIMIT_BYTES, "{queries}\n{}", output.stats["memory_bytes"]);
    for message in ["summarising started", "summarising stopped"] {
        assert_eq!(output.stderr.matches(message).count(), 1, "{message}: {queries}");
    }
    output
}

#[test]
fn heavy_keys_survive_eviction_in_every_stage_and_stay_within_their_margins() {
    let queries = "
        QUERY flows: SELECT tb, srcIP, destIP, count(*) AS n, margin(count(*)) AS margin
            FROM TCP GROUP BY time/10 AS tb, srcIP, destIP;
        QUERY heavy: SELECT * FROM flows WHERE n > 100;
        QUERY most: SELECT tb, srcIP, max(n) AS n FROM flows GROUP BY tb, srcIP;
        QUERY pairs: SELECT a.srcIP, a.n
            FROM most a JOIN most b ON a.srcIP = b.srcIP AND a.tb = b.tb + 1 WHERE b.n > 100;
        QUERY victims: SELECT tb, destIP, count(*) AS n FROM TCP GROUP BY time/10 AS tb, destIP;";
    let dir = flood_capture();
    let exact_rows = dir.run("query -r in", &[queries]).rows();
    let output = run_with_limit(&dir, "", queries);
    assert_eq!(exact_rows.len(), 34);
    assert_eq!(output.rows().len(), 34);
    assert!(output.stats["rows"]["given_up"].as_u64() > Some(100_000));
    for (row, exact) in output.rows().iter().zip(exact_rows) {
        let [n, exact_n] = [row, &exact].map(|row| row["n"].as_f64().unwrap());
        assert!(row["srcIP"] == exact["srcIP"] && n <= exact_n && n >= 0.95 * exact_n, "got {row}, exact is {exact}");
        match row["query"].as_str().unwrap() {
            "victims" => assert_eq!(*row, exact),
            "heavy" => {
                assert!(row["quality"] == "estimated" && exact_n <= n + row["margin"].as_f64().unwrap(), "{row}")
            }
            _ => assert!(row["quality"].is_string()),
        }
    }
}

#[test]
fn exact_aggregates_of_one_large_group_become_estimates() {
    let query = "SELECT count(DISTINCT srcIP) AS sources, median(time_ms % 100000) AS middle,
                        entropy(srcIP) AS bits, mode(srcIP) AS top
                 FROM TCP GROUP BY protocol";
    let dir = flood_capture();
    let exact = dir.run("query -r in", &[query]).rows().remove(0);
    let row = run_with_limit(&dir, "", query).rows().remove(0);
    for name in ["sources", "middle", "bits"] {
        assert!(
            (row[name].as_f64().unwrap() / exact[name].as_f64().unwrap() - 1.0).abs() < 0.05,
            "got {row}, exact is {exact}"
        );
    }
    assert!(row["quality"] == "estimated" && row["top"].as_str().unwrap().starts_with("127.0.0."), "{row}");
}

#[test]
fn every_stateful_operator_respects_the_limit_and_keeps_its_heavy_keys() {
    let dir = flood_capture();
    let counts = "QUERY c: SELECT t, srcIP, count(*) AS n FROM TCP GROUP BY time/5 AS t, srcIP;";
    for query in [
        "SELECT srcIP, count(*) AS n FROM TCP GROUP BY session(30s), srcIP HAVING n > 100".to_owned(),
        "SELECT srcIP, count(*) AS n FROM TCP GROUP BY hop(10s, 2s), srcIP HAVING n > 100".into(),
        "QUERY q (early = 1s): SELECT srcIP, count(*) AS n FROM TCP GROUP BY time/20, srcIP HAVING n > 500".into(),
        "SELECT srcIP, running(count(*)) AS n FROM TCP GROUP BY time/2, srcIP HAVING n > 500".into(),
        "SELECT srcIP, count(*) AS n FROM TCP GROUP BY time/20, srcIP, concat(srcIP, 'x') HAVING n > 100".into(),
        format!(
            "{counts} SELECT srcIP, lag(n) OVER (PARTITION BY srcIP ORDER BY t) AS before FROM c QUALIFY before > 100"
        ),
        format!(
            "{counts} SELECT a.srcIP, a.n, b.n
             FROM c a JOIN c b ON a.srcIP = b.srcIP AND a.t BETWEEN b.t + 1 AND b.t + 2"
        ),
    ] {
        let rows = run_with_limit(&dir, "", &query).rows();
        let sources: BTreeSet<_> = rows.iter().map(|row| row["srcIP"].as_str().unwrap().to_owned()).collect();
        assert_eq!(sources, (0..10).map(|source| host(source).to_string()).collect(), "{query}");
        assert!(rows.iter().any(|row| row["quality"].is_string()), "{query}");
    }

    // These queries buffer individual packets, so their results become lower bounds.
    for query in [
        "SELECT count(*) AS n FROM TCP a JOIN TCP b
         ON a.srcIP = b.srcIP AND a.time_ns = b.time_ns AND a.time/20 = b.time/20 GROUP BY a.time/20",
        "SELECT srcIP FROM TCP ORDER BY srcPort, srcIP",
    ] {
        let output = dir.run(&format!("query -r in --threads 2 --lateness all --memory {LIMIT_BYTES}"), &[query]);
        assert!(peak_memory(&output) < 3 * LIMIT_BYTES, "{query}\n{}", output.stats["memory_bytes"]);
        assert!(output.rows().iter().any(|row| row["quality"] == "lower_bound"), "{query}");
    }
}

#[test]
fn results_stay_exact_if_the_keys_of_each_window_fit() {
    let windowed =
        "QUERY a: SELECT t, count(*) AS n FROM IP GROUP BY time_ms/100 AS t, srcIP; SELECT sum(n) AS n FROM a";
    let output = flood_capture()
        .run(&format!("query -r in --threads 2 --lateness 100ms --memory {}", 2 * LIMIT_BYTES), &[windowed]);
    assert_eq!(output.rows(), [serde_json::json!({"query": "query", "n": PACKETS})]);
}

#[test]
fn exceeding_the_default_limit_on_a_file_fails_and_suggests_the_flag() {
    let dir = flood_capture();
    if dir.shell("unshare --mount true 2>/dev/null && echo allowed || true").is_empty() {
        return skip("creating a mount namespace needs root");
    }
    // The default limit depends on the machine's memory, so make the machine appear to have 4 MiB.
    dir.write("meminfo", "MemTotal: 4096 kB\n");
    let script = format!(
        "mount --bind meminfo /proc/meminfo; {BINARY} query -r in 'SELECT srcIP, count(*) FROM IP GROUP BY srcIP'"
    );
    let printed =
        String::from_utf8(dir.shell(&format!("unshare --mount sh -ec \"{script}\" 2>&1 || echo code $?"))).unwrap();
    assert!(printed.contains("default limit of 2.0 MiB; give --memory"), "{printed}");
    assert!(printed.ends_with("code 1\n"), "{printed}");
    assert!(!printed.contains('{'), "no row should be printed: {printed}");
}

#[test]
fn floods_of_light_keys_and_of_tiny_windows_respect_the_limit() {
    let dir = flood_capture();
    for query in [
        "SELECT srcIP FROM TCP WHERE destIP = 127.0.0.66 GROUP BY session(5s), srcIP HAVING count(*) > 1",
        "SELECT count(*) AS n FROM TCP GROUP BY time_ns/100000 HAVING n > 9",
        "SELECT a.len FROM TCP a JOIN TCP b ON a.time_ns = b.time_ns AND a.ttl = b.ttl WHERE a.len <> b.len",
    ] {
        assert!(run_with_limit(&dir, "--count 100000", query).stats["rows"]["given_up"].as_u64() > Some(0));
    }
}

#[test]
fn oversized_sort_returns_its_first_rows_and_a_sum_after_eviction_is_a_lower_bound() {
    let dir = flood_capture();
    let query = "SELECT srcPort, srcIP FROM TCP ORDER BY srcPort, srcIP LIMIT 200000";
    let rows = run_with_limit(&dir, "", query).rows();
    let exact_rows = dir.run("query -r in", &[query]).rows();
    assert!(rows.len() > 1000);
    assert!(rows.iter().zip(&exact_rows).all(|(row, exact)| row["srcIP"] == exact["srcIP"]));

    let total = "QUERY f: SELECT srcIP, count(*) AS n FROM TCP GROUP BY srcIP; SELECT sum(n) FROM f";
    assert_eq!(run_with_limit(&dir, "", total).rows()[0]["quality"], "lower_bound");
}

#[test]
fn a_spoofed_flood_does_not_hide_a_slow_scanner_whichever_starts_first() {
    const FLOOD_PACKETS: i64 = 600_000;
    let syn = |time: i64, source: u32, destination: u32, port: u16| Packet {
        flags: SYN,
        ports: (40_000, port),
        ..Packet::tcp(time, host(source), host(destination))
    };
    // The window of the detectors is five minutes long, and begins one minute after `START`.
    let window_start = START + 60 * SECOND;
    for (flood_second, scan_second) in [(0, 20), (15, 0)] {
        let flood_time = |n: i64| window_start + flood_second * SECOND + n * 120 * SECOND / FLOOD_PACKETS;
        let mut packets: Vec<_> = (0..FLOOD_PACKETS).map(|n| syn(flood_time(n), 10_000 + n as u32, 66, 80)).collect();
        // Each scanner sends one packet for every 1,250 packets of the flood.
        for n in 0..320 {
            let time = window_start + scan_second * SECOND + i64::from(n) * SECOND / 4;
            packets.extend([syn(time, 1, 2, 1 + n), syn(time, 3, 1000 + u32::from(n), 23)]);
        }
        packets.sort_by_key(|packet| packet.time);

        let output = TestDir::with_file("in", pcap(&packets))
            .run("run port_scan address_scan -r in --threads 2 --memory 8MiB", &[]);
        let rows = output.rows();
        let scanners: BTreeSet<_> =
            rows.iter().map(|row| format!("{} {}", row["query"], row["srcIP"]).replace('"', "")).collect();
        assert_eq!(
            Vec::from_iter(scanners),
            ["address_scan 127.0.0.3", "port_scan 127.0.0.1"],
            "flood from {flood_second} s"
        );
        assert!(
            peak_memory(&output) < 10 << 20 && output.stats["rows"]["given_up"].as_u64() > Some(500_000),
            "{}",
            output.stats
        );
    }
}
