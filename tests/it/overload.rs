//! The ways of shedding that the planner chooses, and priorities.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::command::{Done, Folder};
use crate::traffic::{Packet, SECOND, START, host, pcap};

const CLIENTS: u32 = 12_000;

/// In 30 s, at a rate that keeps changing, each client sends a SYN, gets an answer unless it is one in 10, and sends a FIN.
fn handshakes() -> Folder {
    let connection = |n: u32| {
        let time = START
            + i64::from(n / 1200) * 3 * SECOND
            + i64::from(n % 1200) * SECOND / i64::from(600 + n / 1200 % 3 * 1500);
        let packet = move |later: i64, [from, to]: [u32; 2], flags| Packet {
            flags,
            ..Packet::tcp(time + later * SECOND / 10, host(from), host(to))
        };
        let (client, server) = (100 + n, n % 3);
        let answer = (!n.is_multiple_of(10)).then(|| packet(2, [server, client], 0x12));
        [Some(packet(0, [client, server], 0x02)), answer, Some(packet(4, [client, server], 0x01))]
    };
    let mut packets: Vec<_> = (0..CLIENTS).flat_map(connection).flatten().collect();
    packets.sort_by_key(|packet| packet.time);
    Folder::with("in", pcap(&packets))
}

fn of_query(done: &Done, name: &str) -> Vec<Value> {
    let unmarked = |mut row: Value| {
        row.as_object_mut().unwrap().remove("quality");
        row
    };
    done.rows().into_iter().filter(|row| row["query"] == name).map(unmarked).collect()
}

/// Runs queries whole and shed, and checks that the shed run is the same on any workers.
fn whole_and_shed(folder: &Folder, flags: &str, queries: &str) -> [Done; 2] {
    let shed = |tuning: &str| folder.run(&format!("query -r in --budget 300 {flags} {tuning}"), &[queries]);
    let (one, three) = (shed("--threads 1"), shed("--threads 3 --chunk-size 9000 --batch-size 50"));
    assert!(
        one.stdout == three.stdout
            && one.stats["packets"] == three.stats["packets"]
            && one.stats["queries"] == three.stats["queries"]
    );
    [folder.run(&format!("query -r in {flags}"), &[queries]), one]
}

fn assert_some_and_all_true([whole, shed]: &[Done; 2], name: &str) {
    let truth: BTreeSet<String> = of_query(whole, name).iter().map(Value::to_string).collect();
    let rows = of_query(shed, name);
    assert!((20..truth.len() / 2).contains(&rows.len()), "{name}: {} of {}", rows.len(), truth.len());
    rows.iter().for_each(|row| assert!(truth.contains(&row.to_string()), "{row}"));
}

#[test]
fn groups_that_must_be_whole_are_whole_or_absent_and_are_scaled_when_counted() {
    let queries = "
        QUERY flags: SELECT tb, srcIP, bit_or(flags) AS seen, count(*) AS n FROM TCP WHERE NOT ack GROUP BY time/30 AS tb, srcIP;
        QUERY closed: SELECT tb, srcIP, bool_or(fin) AS has_fin FROM TCP WHERE NOT ack GROUP BY time/30 AS tb, srcIP;
        QUERY sessions: SELECT srcIP, count(*) AS n FROM TCP WHERE NOT ack GROUP BY session(1s), srcIP;
        QUERY each: SELECT tb, srcIP, sum(n) AS n FROM flags GROUP BY tb, srcIP;
        QUERY clients: SELECT tb, count(*) AS clients, sample_rate() AS rate FROM flags GROUP BY tb;";
    let runs = whole_and_shed(
        &handshakes(),
        "--select flags --select closed --select sessions --select each --select clients",
        queries,
    );
    ["flags", "closed", "sessions", "each"].iter().for_each(|name| assert_some_and_all_true(&runs, name));
    let shed = &runs[1];
    let keys = |name| of_query(shed, name).iter().map(|row| row["srcIP"].to_string()).collect::<Vec<_>>();
    assert_eq!(keys("flags"), keys("closed"));
    let rate = of_query(shed, "clients")[0]["rate"].as_f64().unwrap();
    assert_eq!(shed.total("clients"), (keys("flags").len() as f64 / rate).round() as u64);
    assert!(
        shed.total("clients").abs_diff(CLIENTS.into()) < 2000 && shed.packets("shed") > 10_000,
        "{}",
        shed.total("clients")
    );
    assert!(shed.rows().iter().all(|row| row["quality"] != "lower_bound"));
}

#[test]
fn an_outer_join_never_reports_a_shed_row_as_missing() {
    let queries = "
        QUERY of_packets: SELECT s.srcIP FROM (SELECT * FROM TCP WHERE flags = 2) s LEFT JOIN (SELECT * FROM TCP WHERE flags = 18) a
            ON s.srcIP = a.destIP AND s.destIP = a.srcIP AND a.time BETWEEN s.time AND s.time + 1 WHERE a.time IS NULL;
        QUERY asked: SELECT tb, srcIP, count(*) AS n FROM TCP WHERE flags = 2 GROUP BY time/30 AS tb, srcIP;
        QUERY answered: SELECT tb, destIP, count(*) AS n FROM TCP WHERE flags = 18 GROUP BY time/30 AS tb, destIP;
        QUERY of_counts: SELECT s.srcIP FROM asked s LEFT JOIN answered a ON s.tb = a.tb AND s.srcIP = a.destIP WHERE a.n IS NULL;";
    let folder = handshakes();
    let runs = whole_and_shed(&folder, "", queries);
    ["of_packets", "of_counts"].iter().for_each(|name| assert_some_and_all_true(&runs, name));

    // These counts are also wanted for themselves, so they are of a sample of packets, in which an absence proves nothing.
    let [whole, shed] = whole_and_shed(&folder, "--select of_counts --select answered", queries);
    assert_eq!([of_query(&whole, "of_counts").len(), of_query(&shed, "of_counts").len()], [1200, 0]);
    assert!(shed.stats["rows"]["withheld"].as_u64() > Some(0) && shed.stderr.contains("withheld"));
}

#[test]
fn what_cannot_be_scaled_is_a_lower_bound_and_is_not_multiplied() {
    let queries = "
        QUERY longest: SELECT max(len) AS n FROM TCP;
        QUERY sources: SELECT count(DISTINCT srcIP) AS n FROM TCP;
        QUERY flows: SELECT srcIP, destIP, count(*) AS n FROM TCP GROUP BY srcIP, destIP;
        QUERY pairs: SELECT count(*) AS n FROM flows;
        QUERY large: SELECT avg(n) AS mean FROM flows WHERE n > 1;
        QUERY unanswered: SELECT protocol FROM TCP GROUP BY protocol HAVING count(*) FILTER (WHERE rst) = 0;
        QUERY heaviest: SELECT max(n) AS n FROM flows;";
    let [whole, shed] = whole_and_shed(&handshakes(), "", queries);
    for (row, truth) in shed.rows().iter().zip(whole.rows()) {
        let is_estimate = row["query"] == "heaviest";
        assert_eq!(row["quality"], if is_estimate { "estimated" } else { "lower_bound" }, "{row}");
        assert!(is_estimate || row["n"].as_u64() <= truth["n"].as_u64(), "{row}");
    }
}

#[test]
fn sampling_invents_no_silence_and_a_group_that_it_missed_is_missed_for_its_whole_life() {
    let queries = "
        QUERY filled: SELECT tb, srcIP, count(*) AS n FROM TCP WHERE NOT ack GROUP BY time/10 AS tb, srcIP WITH FILL;
        QUERY silent: SELECT tb, srcIP FROM filled WHERE n = 0;
        QUERY known: SELECT tb, count(*) AS n FROM filled GROUP BY tb;";
    let folder = handshakes();
    let calm = |second| Packet::tcp(START + second * SECOND, host(1), host(2));
    folder.write("later", pcap(&(30..80).map(calm).collect::<Vec<_>>()));
    let runs = whole_and_shed(&folder, "-r later", queries);
    assert_some_and_all_true(&runs, "silent");
    assert!(runs[1].rows().iter().filter(|row| row["query"] == "known").all(|row| row["quality"].is_string()));
}

#[test]
fn low_and_costly_queries_give_way_first_and_a_critical_one_last() {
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
    let folder = handshakes();
    let rates = |budget: u32| {
        let done = folder.run(&format!("query -r in --budget {budget}"), &[&queries.concat()]);
        let each = |row: &Value| {
            let (name, rate) = (row["query"].as_str().unwrap(), row["rate"].as_f64().unwrap());
            let used = 34_800 - done.stats["queries"][name]["shed"].as_u64().unwrap();
            assert!((used as f64 / row["n"].as_f64().unwrap() - rate).abs() < 1e-9, "{row}");
            (name.to_owned(), used as f64 / 34_800.0)
        };
        done.rows().iter().map(each).collect::<BTreeMap<_, _>>().into_values().collect::<Vec<_>>()
    };
    let (mild, severe) = (rates(1400), rates(20));
    assert!(mild[0] == 1.0 && mild[1] > mild[2] && mild[2] > mild[3], "{mild:?}");
    assert!(severe[0] < 0.5 && severe[0] > 4.0 * severe[1], "{severe:?}");
}
