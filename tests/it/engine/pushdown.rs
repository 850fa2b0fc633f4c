//! Tests that pushing a reader's conditions and columns into an earlier stage does not change the reader's rows.

use wireql_traffic::packets::{ACK, FIN, Packet, RST, Random, SECOND, START, SYN, pcap};

use crate::support::command::TestDir;

/// Random packets in both directions among a few hosts, over 100 s.
fn two_way_capture() -> TestDir {
    let random = &mut Random(4);
    let packet = |n: i64| {
        let flags = random.pick(&[SYN, SYN | ACK, ACK, ACK, FIN | ACK, RST]);
        let packet = Packet { flags, ..Packet::random(random, START + n * SECOND / 200, 12) };
        if random.one_in(2) { packet.reversed() } else { packet }
    };
    TestDir::with_file("in", pcap(&(0..20_000).map(packet).collect::<Vec<_>>()))
}

/// Asserts that `reader` has a pushed condition, and the same rows as beside `other_reader`, which needs every row.
fn assert_pushdown_is_harmless(dir: &TestDir, views: &str, reader: &str, other_reader: &str) {
    let alone = format!("{views} QUERY reader: {reader};");
    let together = format!("{alone} QUERY other: {other_reader};");
    let has_pushdown = |queries: &str| {
        dir.write("q.gsql", queries);
        dir.start("explain q.gsql", &[]).finish().stdout.contains("pushed ")
    };
    assert!(has_pushdown(&alone) && !has_pushdown(&together), "{reader}");

    let rows_of_reader = |queries: &str| {
        let rows = dir.run("query -r in --threads 2", &[queries]).rows();
        rows.into_iter().filter(|row| row["query"] == "reader").collect::<Vec<_>>()
    };
    let expected = rows_of_reader(&together);
    assert!(!expected.is_empty() && rows_of_reader(&alone) == expected, "{reader}");
}

#[test]
fn connection_tracking_skips_only_the_packets_that_no_reader_needs() {
    let dir = two_way_capture();
    for condition in [
        "destPort = 22",
        "srcPort = 1025 AND destIP = 127.0.3.232",
        "src_flags & 16 = 0",
        "handshake IS NOT NULL AND destPort IN (53, 80)",
        "protocol = 17 AND srcIP <> 127.0.0.1 AND packets > 1",
        "destPort = 22 OR srcPort = 1024",
    ] {
        let reader =
            format!("SELECT time_ms, srcIP, destIP, srcPort, destPort, bytes, outcome FROM CONN WHERE {condition}");
        assert_pushdown_is_harmless(&dir, "", &reader, "SELECT * FROM CONN");
    }
}

#[test]
fn a_threshold_on_a_join_of_maximums_is_applied_before_both() {
    let views = "
        QUERY flows: SELECT tb, srcIP, destIP, count(*) AS n FROM IP GROUP BY time/5 AS tb, srcIP, destIP;
        QUERY most: SELECT tb, srcIP, max(n) AS n FROM flows GROUP BY tb, srcIP;
        QUERY pairs: SELECT a.tb, a.srcIP, a.n AS now, b.n AS before FROM most a JOIN most b ON a.srcIP = b.srcIP AND a.tb = b.tb + 1;";
    let reader = "SELECT * FROM pairs WHERE now > 12 AND before >= 10";
    assert_pushdown_is_harmless(&two_way_capture(), views, reader, "SELECT * FROM pairs");
}
