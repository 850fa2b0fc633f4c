//! Tests that each packet is counted once and at the right time, however the exporter reports it.

use wireql_traffic::payloads::NETFLOW9;

use super::exporter::*;

const TOTAL: &str = "SELECT sum(packets), sum(bytes) FROM FLOW";
const FLOW_ID: u16 = 148;

fn endpoints() -> Vec<Field> {
    vec![address(SOURCE_IPV4, "127.0.0.9"), address(DESTINATION_IPV4, "127.0.0.7")]
}

/// Asserts that there are `count` windows of 10 seconds, and that each has the packets of a rate of `pps`.
fn assert_steady_rate(dir: &crate::support::command::TestDir, count: usize, pps: u64) {
    let rows = dir.query_csv("SELECT sum(packets) FROM FLOW GROUP BY time / 10 HAVING sum(packets) > 10").rows;
    assert_eq!(rows.len(), count, "{rows:?}");
    assert!(rows.iter().all(|row| row.parse::<u64>().unwrap().abs_diff(10 * pps) <= 2), "{rows:?}");
}

#[test]
fn deltas_that_repeat_the_first_start_time_give_a_steady_rate() {
    let mut exporter = Exporter::ipfix();
    let export = |end| exporter.rate(1).record(256, &flow(21_000, &times(0, end))).send(end);
    assert_steady_rate(&capture(&Vec::from_iter((30..=240).step_by(30).map(export))), 24, 700);
}

#[test]
fn a_flow_that_began_before_the_run_covers_one_announced_active_timeout() {
    const ACTIVE_TIMEOUT: u16 = 36;
    let mut exporter = Exporter::ipfix();
    exporter.rate(1).options(number(EXPORTING_PROCESS, 0), &[number(ACTIVE_TIMEOUT, 20)]);
    assert_steady_rate(&capture(&[exporter.record(256, &flow(14_000, &times(-900, 40))).send(40)]), 2, 700);
}

#[test]
fn running_totals_are_reduced_to_their_increases() {
    const TOTAL_BYTES: u16 = 85;
    const TOTAL_PACKETS: u16 = 86;
    let mut exporter = Exporter::ipfix();
    let export = |end: i64| {
        let counts = vec![number(TOTAL_PACKETS, 300 * end as u64), number(TOTAL_BYTES, 30_000 * end as u64)];
        exporter.rate(1).record(256, &[endpoints(), counts, times(0, end)].concat()).send(end)
    };
    let dir = capture(&[20, 40, 60].map(export));
    assert_eq!(dir.query_csv(TOTAL).rows, ["18000,1800000"]);
    assert_steady_rate(&dir, 6, 300);
}

#[test]
fn a_firewalls_teardown_adds_only_what_its_updates_have_not() {
    const UPDATE: u64 = 5;
    const TEARDOWN: u64 = 2;
    let mut exporter = Exporter::new(NETFLOW9, 1);
    // The elements are the firewall's event, and the bytes of the initiator and of the responder.
    let mut event = |second, flow_id, kind, sent, received| {
        let fields = vec![number(FLOW_ID, flow_id), number(233, kind), number(231, sent), number(232, received)];
        exporter.record(256, &[endpoints(), fields].concat()).send(second)
    };
    let dir = capture(&[
        event(10, 1, UPDATE, 100, 5000),
        event(70, 1, UPDATE, 200, 6000),
        event(80, 1, TEARDOWN, 330, 11_400),
        event(90, 2, TEARDOWN, 7, 8),
    ]);
    let rows = dir.query_csv("SELECT destIP, sum(bytes), quality() FROM FLOW GROUP BY destIP").rows;
    assert_eq!(rows, ["127.0.0.7,337,exact", "127.0.0.9,11408,exact"]);
}

#[test]
fn a_datagram_that_arrives_twice_is_counted_once() {
    let mut exporter = Exporter::ipfix();
    let mut packets =
        Vec::from_iter((1..=9).map(|end| exporter.rate(1).record(256, &flow(10, &times(end - 1, end))).send(end)));
    packets.insert(7, packets[6].clone());
    let output = capture(&packets).run("query -r in --format csv", &[TOTAL]);
    assert!(output.stdout.ends_with("\n90,9000\n"), "{}", output.stdout);
}

#[test]
fn out_bytes_are_the_replies_unless_they_repeat_the_in_bytes() {
    const OUT_BYTES: u16 = 23;
    const OUT_PACKETS: u16 = 24;
    let cases: [(u64, &[&str]); 2] = [(90, &["127.0.0.7,4", "127.0.0.9,90"]), (4, &["127.0.0.7,4"])];
    for (out_packets, expected) in cases {
        let more =
            [address(SOURCE_IPV4, "127.0.0.9"), number(OUT_PACKETS, out_packets), number(OUT_BYTES, 100 * out_packets)];
        let dir = capture(&[Exporter::new(NETFLOW9, 1).record(256, &flow(4, &more)).send(9)]);
        assert_eq!(dir.query_csv("SELECT destIP, packets FROM FLOW").rows, expected);
    }
}

#[test]
fn flow_dedup_removes_only_the_egress_records_that_have_an_ingress_copy() {
    let mut exporter = Exporter::ipfix();
    exporter.rate(1);
    // Interface 1 is metered on ingress, and interface 5 is not.
    for (packets, input, direction) in [(10, 1, 0), (10, 1, 1), (3, 5, 1)] {
        let more = [number(INGRESS_INTERFACE, input), number(EGRESS_INTERFACE, 2), number(DIRECTION, direction)];
        exporter.record(256, &flow(packets, &more));
    }
    let dir = capture(&[exporter.send(9)]);
    let query = "SELECT direction, packets FROM FLOW";
    let result = dir.query_csv(query);
    assert_eq!(result.rows, ["ingress,10", "egress,10", "egress,3"]);
    assert!(result.output.stderr.contains("--flow-dedup counts them once"), "{}", result.output.stderr);
    assert_eq!(rows_with(&dir, "--flow-dedup", query), ["ingress,10", "egress,3"]);
}
