//! Tests the shipped reports against known traffic and against DuckDB, and the replay of detectors.

use serde_json::Value;
use wireql_traffic::packets::{Packet, SECOND, START, host, host6, pcap};

use super::setup::{csv, duckdb, query};
use crate::incidents::attacks::{reflection, replay, web_traffic, with_config};
use crate::support::command::{BINARY, TestDir};

/// Returns the history of 70 s of web traffic, with a 10 s reflection attack on 127.0.0.5.
fn attack_history() -> TestDir {
    let dir = with_config("");
    let over_ipv6 = vec![Packet::tcp(START + SECOND, host6(1), host6(2))];
    replay(&dir, "ddos archive --history h", &[web_traffic(0..70, 5), reflection(20..30, 5, 123), over_ipv6]);
    dir
}

#[test]
fn the_archive_adds_up_to_the_capture_in_wireql_and_in_duckdb() {
    let dir = attack_history();
    let captured = csv(&dir, "query -r in", &["SELECT count(*), sum(bytes) FROM TRAFFIC"]);
    for store in ["flow_log", "interface_traffic", "interface_traffic_hourly", "asn_traffic", "asn_traffic_hourly"] {
        assert_eq!(query(&dir, &format!("SELECT sum(packets), sum(bytes) FROM {store}")), captured, "{store}");
    }
    let rolled_up = "SELECT sum(packets) FROM customer_traffic_hourly WHERE customer = 'Shop'";
    assert_eq!(query(&dir, rolled_up), ["17000"]);

    let by_flow =
        "SELECT srcIP, destIP, srcPort, sum(packets) AS n, sum(bytes) FROM {} GROUP BY srcIP, destIP, srcPort";
    let Some(mut theirs) = duckdb(&dir, &by_flow.replace("{}", "'h/flow_log/*/*.parquet'")) else { return };
    let mut ours = query(&dir, &by_flow.replace("{}", "flow_log"));
    ours.sort();
    theirs.sort();
    assert_eq!((ours.len(), &ours), (71, &theirs));
    // DuckDB answers this from the Bloom filters and the statistics that wireql wrote.
    let search = "SELECT typeof(minute), typeof(srcIP), typeof(packets), typeof(is_fragment), date, epoch(minute)::BIGINT \
        FROM 'h/flow_log/*/*.parquet' WHERE srcIP = '2001:db8::1' AND protocol = 6";
    assert_eq!(
        duckdb(&dir, search).unwrap(),
        ["TIMESTAMP WITH TIME ZONE,VARCHAR,BIGINT,BOOLEAN,2023-11-14,1700000040"]
    );
}

#[test]
fn the_totals_of_a_sampled_archive_are_estimates() {
    let dir = TestDir::with_file("in", pcap(&reflection(0..50, 5, 123)));
    dir.run("run archive -r in --history h --budget 200", &[]);
    for store in ["flow_log", "customer_traffic WHERE direction = 'in'", "interface_traffic"] {
        let total = dir.run("query --history h", &[&format!("SELECT sum(packets) AS n FROM {store}")]);
        assert!((45_000..55_000).contains(&total.column_sum("n")), "{store}: {}", total.stdout);
        assert_eq!(total.rows()[0]["quality"], "estimated", "{store}");
    }
}

#[test]
fn the_reports_name_the_sources_of_an_attack_and_the_contacts_of_a_host() {
    let dir = attack_history();
    let sources = csv(&dir, "run attack_sources --history h --param victim=127.0.0.5 --param networks=100", &[]);
    assert_eq!(sources.len(), 51);
    assert!(sources[0].starts_with("127.0.35.0/24,6,,20,40000,443,7000,0,"), "{sources:?}");
    assert!(sources[1..].iter().all(|row| row.contains(".0.0/24,17,,1,123,")), "{sources:?}");
    assert!(sources[1].ends_with(",200,0,93600,2023-11-14T22:14:20Z,2023-11-14T22:14:29Z"), "{sources:?}");

    // The config file has parameters and tables that this report does not declare.
    let contacts = csv(&dir, "run host_contacts -c c.toml --since 2023-11-14 --history h --param host=127.1.0.0", &[]);
    assert_eq!(contacts, ["127.0.0.5,17,123,200,0,93600,2023-11-14T22:14:20Z,2023-11-14T22:14:29Z"]);
    assert!(
        csv(&dir, "run host_contacts --history h --param host=127.1.0.0 --since 2023-11-14T22:15Z", &[]).is_empty()
    );
}

#[test]
fn alerts_and_incidents_are_listed() {
    let dir = attack_history();
    let lines = String::from_utf8(dir.shell(&format!("'{BINARY}' alerts history --history h --format jsonl"))).unwrap();
    let listed: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(listed.len(), dir.json_lines("events").len());
    assert!(listed.is_sorted_by_key(|row| row["timestamp"].as_str()), "{lines}");
    for (kind, name) in [("alert", "reflection"), ("incident", "NTP reflection")] {
        let states = listed.iter().filter(|row| row["type"] == kind && row["name"] == name).map(|row| &row["state"]);
        assert!(states.into_iter().any(|state| state == "raised"), "{lines}");
    }
    assert!(listed.iter().all(|row| row["target"] == "127.0.0.5/32"), "{lines}");
}

#[test]
fn a_detector_is_replayed_with_another_limit() {
    let dir = attack_history();
    let replay = |limit: u32| dir.run(&format!("run host_flood --history h --param host_pps={limit}"), &[]).rows();
    let rows = replay(900);
    assert!((4..=11).contains(&rows.len()), "{rows:?}");
    assert!(rows.iter().any(|row| row["pps"] == 1100.0), "{rows:?}");
    assert!(rows.iter().all(|row| row["destIP"] == "127.0.0.5" && row["quality"] == "estimated"), "{rows:?}");
    assert!(replay(2500).is_empty());
}

#[test]
fn billing_drops_the_highest_five_percent_of_each_local_month() {
    // In Berlin, December starts at 23:00 UTC. Each month has 40 intervals, of which the two highest are free.
    let december = 1_701_385_200 * SECOND;
    let interval = |index: i64| {
        let packet =
            Packet { payload: vec![0; 1446], ..Packet::tcp(december + index * 300 * SECOND, host(1), host(2)) };
        vec![packet; (index.unsigned_abs() as usize + 1) * 25]
    };
    let dir = TestDir::with_file("in", pcap(&(-40..40).flat_map(interval).collect::<Vec<_>>()));
    dir.run("run archive -r in --history h", &[]);
    let rows = dir.run("run billing --history h --param zone=Europe/Berlin", &[]).rows();
    let bills: Vec<_> =
        rows.iter().map(|row| format!("{} {} {}", row["period"], row["intervals"], row["billed_mbps"])).collect();
    assert_eq!(bills, [r#""2023-11" 40 0.039"#, r#""2023-12" 40 0.038"#]);
}
