//! Tests the load shedding strategies that the planner chooses, and query priorities.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use wireql_traffic::packets::{Packet, SECOND, START, host, pcap};

use crate::support::command::{RunOutput, TestDir};

const CLIENTS: u32 = 12_000;

// TCP flags.
const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const SYN_ACK: u8 = 0x12;

/// The size of the capture from `dir_with_handshakes`: a SYN and a FIN for each client, and a SYN-ACK for nine in ten.
const TOTAL_PACKETS: u64 = 34_800;

/// Creates a directory with a 30-second capture, `in`, of one short connection for each client.
///
/// Each client sends a SYN and then a FIN. The server answers nine clients in ten. The packet rate changes every three
/// seconds, so that the sampling rate changes as well.
fn dir_with_handshakes() -> TestDir {
    const CLIENTS_PER_BURST: u32 = 1200;
    let mut packets = Vec::new();
    for n in 0..CLIENTS {
        let burst = n / CLIENTS_PER_BURST;
        let clients_per_second = 600 + burst % 3 * 1500;
        let offset_in_burst = i64::from(n % CLIENTS_PER_BURST) * SECOND / i64::from(clients_per_second);
        let start = START + i64::from(burst) * 3 * SECOND + offset_in_burst;
        let client = host(100 + n);
        let server = host(n % 3);
        packets.push(Packet { flags: SYN, ..Packet::tcp(start, client, server) });
        if !n.is_multiple_of(10) {
            packets.push(Packet { flags: SYN_ACK, ..Packet::tcp(start + 2 * SECOND / 10, server, client) });
        }
        packets.push(Packet { flags: FIN, ..Packet::tcp(start + 4 * SECOND / 10, client, server) });
    }
    packets.sort_by_key(|packet| packet.time);
    TestDir::with_file("in", pcap(&packets))
}

/// Returns the rows of one query without their `quality` field, so that exact and sampled rows can be compared.
fn rows_of_query(output: &RunOutput, name: &str) -> Vec<Value> {
    let without_quality = |mut row: Value| {
        row.as_object_mut().unwrap().remove("quality");
        row
    };
    output.rows().into_iter().filter(|row| row["query"] == name).map(without_quality).collect()
}

/// The outputs of the same queries without and with load shedding.
struct Runs {
    exact: RunOutput,
    shed: RunOutput,
}

/// Runs the queries without and with a packet budget. Also checks that the number of workers does not affect shedding.
fn run_exact_and_shed(dir: &TestDir, flags: &str, queries: &str) -> Runs {
    let run_with_budget = |tuning: &str| dir.run(&format!("query -r in --budget 300 {flags} {tuning}"), &[queries]);
    let one_worker = run_with_budget("--threads 1");
    let three_workers = run_with_budget("--threads 3 --chunk-size 9000 --batch-size 50");
    assert!(one_worker.stdout == three_workers.stdout, "the rows depend on the number of workers");
    assert_eq!(one_worker.stats["packets"], three_workers.stats["packets"]);
    assert_eq!(one_worker.stats["queries"], three_workers.stats["queries"]);
    Runs { exact: dir.run(&format!("query -r in {flags}"), &[queries]), shed: one_worker }
}

/// Asserts that shedding left at least 20 of the query's rows but fewer than half, and that each of them is correct.
fn assert_shed_rows_are_a_subset(runs: &Runs, name: &str) {
    let exact_rows: BTreeSet<String> = rows_of_query(&runs.exact, name).iter().map(Value::to_string).collect();
    let rows = rows_of_query(&runs.shed, name);
    assert!((20..exact_rows.len() / 2).contains(&rows.len()), "{name}: {} of {}", rows.len(), exact_rows.len());
    for row in &rows {
        assert!(exact_rows.contains(&row.to_string()), "{row}");
    }
}

#[test]
fn sampling_by_key_keeps_groups_complete_and_scales_their_count() {
    let queries = "
        QUERY flags: SELECT tb, srcIP, bit_or(flags) AS seen, count(*) AS n FROM TCP WHERE NOT ack GROUP BY time/30 AS tb, srcIP;
        QUERY closed: SELECT tb, srcIP, bool_or(fin) AS has_fin FROM TCP WHERE NOT ack GROUP BY time/30 AS tb, srcIP;
        QUERY sessions: SELECT srcIP, count(*) AS n FROM TCP WHERE NOT ack GROUP BY session(1s), srcIP;
        QUERY each: SELECT tb, srcIP, sum(n) AS n FROM flags GROUP BY tb, srcIP;
        QUERY clients: SELECT tb, count(*) AS clients, sample_rate() AS rate FROM flags GROUP BY tb;";
    let runs = run_exact_and_shed(
        &dir_with_handshakes(),
        "--select flags --select closed --select sessions --select each --select clients",
        queries,
    );
    for name in ["flags", "closed", "sessions", "each"] {
        assert_shed_rows_are_a_subset(&runs, name);
    }
    let shed = &runs.shed;
    let keys = |name| rows_of_query(shed, name).iter().map(|row| row["srcIP"].to_string()).collect::<Vec<_>>();
    assert_eq!(keys("flags"), keys("closed"));
    let rate = rows_of_query(shed, "clients")[0]["rate"].as_f64().unwrap();
    assert_eq!(shed.column_sum("clients"), (keys("flags").len() as f64 / rate).round() as u64);
    assert!(shed.column_sum("clients").abs_diff(CLIENTS.into()) < 2000, "{}", shed.column_sum("clients"));
    assert!(shed.packets("shed") > 10_000);
    assert!(shed.rows().iter().all(|row| row["quality"] != "lower_bound"));
}

#[test]
fn outer_join_never_reports_a_shed_row_as_unmatched() {
    let queries = "
        QUERY of_packets: SELECT s.srcIP FROM (SELECT * FROM TCP WHERE flags = 2) s LEFT JOIN (SELECT * FROM TCP WHERE flags = 18) a
            ON s.srcIP = a.destIP AND s.destIP = a.srcIP AND a.time BETWEEN s.time AND s.time + 1 WHERE a.time IS NULL;
        QUERY asked: SELECT tb, srcIP, count(*) AS n FROM TCP WHERE flags = 2 GROUP BY time/30 AS tb, srcIP;
        QUERY answered: SELECT tb, destIP, count(*) AS n FROM TCP WHERE flags = 18 GROUP BY time/30 AS tb, destIP;
        QUERY of_counts: SELECT s.srcIP FROM asked s LEFT JOIN answered a ON s.tb = a.tb AND s.srcIP = a.destIP WHERE a.n IS NULL;";
    let dir = dir_with_handshakes();
    let runs = run_exact_and_shed(&dir, "", queries);
    assert_shed_rows_are_a_subset(&runs, "of_packets");
    assert_shed_rows_are_a_subset(&runs, "of_counts");

    // When `answered` is also an output, it is sampled by packet and not by key. A missing match then proves nothing,
    // so the join withholds its unmatched rows.
    let Runs { exact, shed } = run_exact_and_shed(&dir, "--select of_counts --select answered", queries);
    assert_eq!([rows_of_query(&exact, "of_counts").len(), rows_of_query(&shed, "of_counts").len()], [1200, 0]);
    assert!(shed.stats["rows"]["withheld"].as_u64() > Some(0) && shed.stderr.contains("withheld"));
}

#[test]
fn aggregates_that_cannot_be_scaled_are_unscaled_lower_bounds() {
    let queries = "
        QUERY longest: SELECT max(len) AS n FROM TCP;
        QUERY sources: SELECT count(DISTINCT srcIP) AS n FROM TCP;
        QUERY flows: SELECT srcIP, destIP, count(*) AS n FROM TCP GROUP BY srcIP, destIP;
        QUERY pairs: SELECT count(*) AS n FROM flows;
        QUERY large: SELECT avg(n) AS mean FROM flows WHERE n > 1;
        QUERY unanswered: SELECT protocol FROM TCP GROUP BY protocol HAVING count(*) FILTER (WHERE rst) = 0;
        QUERY heaviest: SELECT max(n) AS n FROM flows;";
    let Runs { exact, shed } = run_exact_and_shed(&dir_with_handshakes(), "", queries);
    for (row, exact_row) in shed.rows().iter().zip(exact.rows()) {
        let is_estimate = row["query"] == "heaviest";
        assert_eq!(row["quality"], if is_estimate { "estimated" } else { "lower_bound" }, "{row}");
        assert!(is_estimate || row["n"].as_u64() <= exact_row["n"].as_u64(), "{row}");
    }
}

#[test]
fn with_fill_emits_no_false_zero_under_sampling_and_stays_inexact_afterwards() {
    let queries = "
        QUERY filled: SELECT tb, srcIP, count(*) AS n FROM TCP WHERE NOT ack GROUP BY time/10 AS tb, srcIP WITH FILL;
        QUERY silent: SELECT tb, srcIP FROM filled WHERE n = 0;
        QUERY known: SELECT tb, count(*) AS n FROM filled GROUP BY tb;";
    let dir = dir_with_handshakes();
    let quiet_packet = |second| Packet::tcp(START + second * SECOND, host(1), host(2));
    dir.write("later", pcap(&(30..80).map(quiet_packet).collect::<Vec<_>>()));
    let runs = run_exact_and_shed(&dir, "-r later", queries);
    assert_shed_rows_are_a_subset(&runs, "silent");
    assert!(runs.shed.rows().iter().filter(|row| row["query"] == "known").all(|row| row["quality"].is_string()));
}

#[test]
fn low_priority_and_costly_queries_are_shed_first_and_critical_queries_last() {
    let query = |name: &str, priority: &str, condition: &str| {
        format!(
            "QUERY {name} (priority = {priority}): SELECT count(*) AS n, sample_rate() AS rate FROM TCP WHERE {condition};"
        )
    };
    let queries = [
        query("a", "critical", "ttl > 1"),
        query("b", "normal", "ttl > 2"),
        query("c", "normal", "payload NOT LIKE '%x%'"),
        query("d", "low", "ttl > 3"),
    ];
    let dir = dir_with_handshakes();
    // Returns the fraction of the packets that each query processed, in the order of the query names.
    let processed_fractions = |budget: u32| {
        let output = dir.run(&format!("query -r in --budget {budget}"), &[&queries.concat()]);
        let mut fractions = BTreeMap::new();
        for row in output.rows() {
            let name = row["query"].as_str().unwrap();
            let sample_rate = row["rate"].as_f64().unwrap();
            let processed = TOTAL_PACKETS - output.stats["queries"][name]["shed"].as_u64().unwrap();
            assert!((processed as f64 / row["n"].as_f64().unwrap() - sample_rate).abs() < 1e-9, "{row}");
            fractions.insert(name.to_owned(), processed as f64 / TOTAL_PACKETS as f64);
        }
        fractions.into_values().collect::<Vec<_>>()
    };
    let mild = processed_fractions(1400);
    let severe = processed_fractions(20);
    assert!(mild[0] == 1.0 && mild[1] > mild[2] && mild[2] > mild[3], "{mild:?}");
    assert!(severe[0] < 0.5 && severe[0] > 4.0 * severe[1], "{severe:?}");
}

#[test]
fn an_alert_without_aggregates_sees_a_heavy_key_in_every_sample() {
    let dir = dir_with_handshakes();
    let alert = "ALERT a: SELECT t, destIP FROM TCP WHERE syn AND NOT ack GROUP BY time/3 AS t, destIP";
    for seed in ["1", "2", "3"] {
        let output = dir.run("query -r in --budget 200 --seed", &[seed, alert]);
        assert!(output.packets("shed") > TOTAL_PACKETS / 2);
        assert_eq!(output.rows().len(), 3 * 10, "seed {seed}");
    }
}
