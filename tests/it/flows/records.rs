//! Tests the FLOW and TRAFFIC streams, with NetFlow v5, NetFlow v9, IPFIX and sFlow exports.

use std::collections::BTreeSet;

use wireql_traffic::packets::{Packet, Random, SECOND, START, SYN, TCP, UDP, host, host6};
use wireql_traffic::payloads::{
    Flow, IPFIX, NETFLOW9, big_endian, data_set, export_packet, flow_datagram, flow_set, netflow5,
    sampled_flow_datagram, sampler_set, sflow, template_sets,
};

use super::exporter::capture;
use crate::support::command::{CsvResult, TestDir};

const FLOW: Flow = Flow { destination: 7, packets: 10, age_ms: 1000, duration_ms: 2000 };

/// Sums CSV rows that have a single integer column.
fn sum_rows(rows: &[String]) -> u64 {
    rows.iter().map(|row| row.parse::<u64>().unwrap()).sum()
}

#[test]
fn every_format_yields_the_same_fields_scaled_by_its_sampling_rate() {
    let sampled = Packet {
        flags: SYN,
        ports: (4000, 80),
        payload: vec![0; 60],
        tags: vec![5],
        ..Packet::tcp(0, host(9), host(7))
    };
    let datagrams = [
        netflow5(0, 50, &[FLOW]),
        sampled_flow_datagram(NETFLOW9, 9, &[FLOW]),
        sampled_flow_datagram(IPFIX, 9, &[FLOW]),
        sflow(500, &[sampled]),
    ];
    let dir = capture(&datagrams.map(|datagram| export_packet(9, datagram)));
    let query = "SELECT export_format, exporter, destIP, packets, bytes, len, sampling, time % 60, duration,
                        destPort, syn, in_iface, src_as, vlan FROM FLOW";
    let rows = [
        "netflow5,127.0.0.100,127.0.0.7,500,50000,50000,50,8,2s,80,true,3,64500,",
        "netflow9,127.0.0.100,127.0.0.7,500,50000,50000,50,8,2s,,,,,",
        "ipfix,127.0.0.100,127.0.0.7,500,50000,50000,50,8,2s,,,,,",
        "sflow,127.0.0.200,127.0.0.7,500,50000,61000,500,9,0s,80,true,3,,5",
    ];
    assert_eq!(dir.query_csv(query).rows, rows);
    let total = |flags: &str, from: &str| {
        let query = format!("SELECT sum(packets), quality(), margin(sum(packets)) FROM {from}");
        dir.run(&format!("query -r in --format csv {flags}"), &[&query]).stdout.lines().nth(1).unwrap().to_owned()
    };
    assert_eq!(total("", "FLOW"), "2000,estimated,");
    assert_eq!(total("", "TRAFFIC"), "2004,estimated,");
    assert_eq!(total("", "IP"), "4,exact,0.0");
    assert_eq!(total("--flow-sampling 1", "FLOW"), "31,exact,0.0");
    assert_eq!(total("--flow-sampling 127.0.0.200=1000", "FLOW"), "2500,estimated,");
    assert_eq!(total("--flow-allow 127.0.1.0/24", "FLOW"), ",exact,0.0");
}

#[test]
fn a_gap_in_the_sequence_numbers_makes_only_the_flows_a_lower_bound() {
    for (last_sequence, flow_row) in [(2, "3,exact"), (9, "3,lower_bound")] {
        let dir = capture(&[0, 1, last_sequence].map(|sequence| export_packet(9, netflow5(sequence, 1, &[FLOW]))));
        assert_eq!(dir.query_csv("SELECT sum(packets) / 10, quality() FROM FLOW").rows, [flow_row]);
        assert_eq!(dir.query_csv("SELECT count(*), quality() FROM IP").rows, ["3,exact"]);
    }
}

#[test]
fn templates_and_sampling_rates_are_per_exporter_and_records_without_them_are_counted() {
    for version in [NETFLOW9, IPFIX] {
        let data = |domain, sampler_id| {
            export_packet(9, flow_datagram(version, domain, 9, &[data_set(version, sampler_id, 9, &[FLOW])]))
        };
        let definitions =
            [template_sets(version), vec![sampler_set(version, 1, 10), sampler_set(version, 2, 100)]].concat();
        let before_template = data(1, 1);
        let other_domain = data(2, 1);
        let other_exporter = Packet { addresses: Some((host6(100), host6(101))), ..data(1, 1) };
        let dir = capture(&[
            before_template,
            export_packet(9, flow_datagram(version, 1, 9, &definitions)),
            data(1, 1),
            data(1, 2),
            other_domain,
            other_exporter,
        ]);
        let CsvResult { rows, output } = dir.query_csv("SELECT sum(packets), count(*), quality() FROM FLOW");
        assert_eq!(rows, ["1100,2,lower_bound"]);
        assert_eq!(output.stats["streams"]["FLOW"]["no_template"], 3, "{}", output.stats);
    }

    // The v9 exporter announces no sampling rate, and the v5 exporter skips a sequence number.
    let without_rate = [template_sets(NETFLOW9), vec![data_set(NETFLOW9, 0, 9, &[FLOW])]].concat();
    let datagrams = [flow_datagram(NETFLOW9, 1, 9, &without_rate), netflow5(0, 0, &[FLOW]), netflow5(2, 0, &[FLOW])];
    let dir = capture(&datagrams.map(|datagram| export_packet(9, datagram)));
    let stderr = dir.query_csv("SELECT bytes FROM FLOW").output.stderr;
    assert!(stderr.contains("1 FLOW record taken as not sampled"), "{stderr}");
    assert!(stderr.contains("1 FLOW gap"), "{stderr}");
}

#[test]
fn biflow_uses_delta_counts_in_both_directions_even_if_total_counts_come_first() {
    const PACKET_DELTA_COUNT: u64 = 2;
    const SOURCE_IPV4_ADDRESS: u64 = 8;
    const PACKET_TOTAL_COUNT: u64 = 86;
    const REVERSE_ENTERPRISE_NUMBER: u64 = 29_305;

    let field = |element: u64| big_endian(&[(2, element), (2, 4)]);
    let reverse_field =
        |element: u64| [field(0x8000 | element), big_endian(&[(4, REVERSE_ENTERPRISE_NUMBER)])].concat();
    let template = [
        big_endian(&[(2, 256), (2, 5)]),
        field(SOURCE_IPV4_ADDRESS),
        field(PACKET_TOTAL_COUNT),
        reverse_field(PACKET_TOTAL_COUNT),
        field(PACKET_DELTA_COUNT),
        reverse_field(PACKET_DELTA_COUNT),
    ];
    let record = big_endian(&[0x7f00_0001, 900, 800, 9, 8].map(|value| (4, value)));
    let datagram = flow_datagram(IPFIX, 1, 9, &[flow_set(2, &template.concat()), flow_set(256, &record)]);
    assert_eq!(capture(&[export_packet(9, datagram)]).query_csv("SELECT packets FROM FLOW").rows, ["9", "8"]);
}

#[test]
fn long_record_is_prorated_over_its_windows_even_if_the_exporters_clock_is_wrong() {
    let long = Flow { packets: 600, age_ms: 1, duration_ms: 59_999, ..FLOW };
    let ipfix_at = |exporter_second| {
        let sets = [template_sets(IPFIX), vec![data_set(IPFIX, 0, exporter_second, &[long])]].concat();
        flow_datagram(IPFIX, 1, exporter_second, &sets)
    };
    for datagram in [netflow5(0, 0, &[long]), ipfix_at(65), ipfix_at(-86_400)] {
        let dir = capture(&[export_packet(65, datagram)]);
        let query = "SELECT time / 20 % 9, sum(packets), sum(bytes), count_if(is_final) FROM FLOW GROUP BY time / 20";
        let rows = dir.query_csv(query).rows;
        let counts: Vec<_> = rows.iter().map(|row| row.split_once(',').unwrap().1).collect();
        assert_eq!(counts, ["150,15000,0", "200,20000,0", "200,20000,0", "50,5000,1"]);
        assert_eq!(dir.query_csv("SELECT count(*), sum(packets) FROM FLOW").rows, ["1,600"]);
    }
}

#[test]
fn prorated_records_and_packets_add_up_in_every_kind_of_window() {
    let mut random = Random(5);
    let mut packets = Vec::new();
    let mut total = 0;
    for second in 0..600 {
        let random_flow = |_| Flow {
            destination: random.below(9) as u32,
            packets: 1 + random.below(99),
            age_ms: random.below(15_000),
            duration_ms: random.below(200_000),
        };
        let flows: Vec<Flow> = (0..5).map(random_flow).collect();
        packets.push(export_packet(second, netflow5(5 * second as u64, 0, &flows)));
        packets.push(Packet::tcp(START + second * SECOND, host(1), host(2)));
        // TRAFFIC has the packets of the flows and the two captured packets.
        total += flows.iter().map(|flow| flow.packets).sum::<u64>() + 2;
    }
    let dir = capture(&packets);
    for (window, overlap) in [("time", 1), ("time / 60", 1), ("hop(6s, 2s)", 3), ("session(1s)", 1)] {
        let CsvResult { rows, output } =
            dir.query_csv(&format!("SELECT sum(packets) FROM TRAFFIC GROUP BY {window}, destIP"));
        assert_eq!(sum_rows(&rows), overlap * total, "{window}: {}", output.stderr);
        assert!(!output.stderr.contains("warning"), "{window}: {}", output.stderr);
    }
    assert_eq!(dir.query_csv("SELECT time, packets, exporter FROM TRAFFIC").rows.len(), 600 * 7);

    // With a flow timeout shorter than the time that the flows cover, their early parts are late.
    let output = dir.run("query -r in --flow-timeout 30s", &["SELECT sum(packets) AS n FROM FLOW GROUP BY time"]);
    assert!(output.column_sum("n") < total - 1200 && output.stderr.contains("FLOW rows late"), "{}", output.stderr);
}

#[test]
fn flood_detectors_work_on_flow_exports_and_account_for_flow_duration() {
    let cases: [(Flow, &[&str]); 3] = [
        (Flow { packets: 4000, duration_ms: 20_000, ..FLOW }, &["host_flood", "syn_flood"]),
        (Flow { packets: 4000, duration_ms: 240_000, ..FLOW }, &["syn_flood"]),
        (Flow { packets: 1, duration_ms: 0, ..FLOW }, &[]),
    ];
    for (flow, expected_alerts) in cases {
        let dir = capture(&[
            export_packet(300, netflow5(0, 1000, &[flow])),
            export_packet(420, netflow5(1, 1000, &[Flow { destination: 8, packets: 1, ..FLOW }])),
        ]);
        dir.run("run host_flood syn_flood -r in --events events", &[]);
        let events = dir.json_lines("events");
        for state in ["raised", "cleared"] {
            let alerts: BTreeSet<&str> = events
                .iter()
                .filter(|event| event["state"] == state && event["quality"] == "estimated")
                .map(|event| event["alert"].as_str().unwrap())
                .collect();
            assert_eq!(Vec::from_iter(alerts), expected_alerts, "{state}: {events:?}");
        }
    }
}

#[test]
fn randomly_mutated_exports_are_decoded_or_counted_as_malformed() {
    let mut random = Random(2);
    for valid in [
        netflow5(0, 9, &[FLOW; 2]),
        sampled_flow_datagram(NETFLOW9, 0, &[FLOW; 2]),
        sampled_flow_datagram(IPFIX, 0, &[FLOW; 2]),
        sflow(9, &[Packet::tcp(0, host6(1), host6(2))]),
    ] {
        let dir = capture(&Vec::from_iter((0..10_000).map(|_| export_packet(0, random.mutate(&valid)))));
        let counts = &dir.query_csv("SELECT * FROM FLOW").output.stats["streams"]["FLOW"];
        assert!(counts["rows"].as_u64() > Some(2000) && counts["malformed"].as_u64() > Some(500), "{counts}");
        dir.query_csv("SELECT sum(bytes), sum(len) FROM FLOW GROUP BY time / 10");
    }
}

#[test]
fn spoofed_exporters_cannot_evict_an_existing_exporter() {
    const MAX_EXPORTERS: u64 = 4096;
    let templates_from = |exporter| Packet {
        addresses: Some((host(exporter), host(101))),
        ..export_packet(0, flow_datagram(NETFLOW9, 1, 0, &template_sets(NETFLOW9)))
    };
    // Host 100 is the real exporter. Each of the 5000 exporters sends two templates.
    let mut packets: Vec<_> = (100..5100).map(templates_from).collect();
    packets.push(export_packet(1, flow_datagram(NETFLOW9, 1, 1, &[data_set(NETFLOW9, 0, 1, &[FLOW])])));
    let CsvResult { rows, output } = capture(&packets).query_csv("SELECT packets FROM FLOW");
    assert_eq!(rows, ["10"]);
    assert_eq!(output.stats["streams"]["FLOW"]["no_room"], 2 * (5000 - MAX_EXPORTERS), "{}", output.stats);
}

#[cfg(target_os = "linux")]
#[test]
fn totals_of_softflowd_exports_equal_the_totals_of_the_packets() {
    let Some(net) = crate::support::namespace::Namespace::enter() else { return };
    if !crate::support::command::has_program("softflowd") {
        return;
    }
    let mut random = Random(4);
    let packet = |n: i64| Packet {
        tags: Vec::new(),
        is_later_fragment: false,
        payload: vec![0; 30 + n as usize % 9],
        ..Packet::random(&mut random, START + n * SECOND / 100, 30)
    };
    let packets: Vec<_> = (0..2000).map(packet).filter(|packet| [TCP, UDP].contains(&packet.protocol)).collect();
    let dir = capture(&packets);
    // NetFlow v5 cannot describe IPv6 flows.
    for (version, condition) in [(5, "ipversion = 4"), (NETFLOW9, "true"), (IPFIX, "true")] {
        let query = |from: &str| {
            format!(
                "SELECT srcIP, destPort, protocol, sum(packets), sum(bytes)
                 FROM {from} WHERE {condition} GROUP BY srcIP, destPort, protocol"
            )
        };
        let running = net.listen(&dir, "query --flows 2055 --duration 1m --format csv", &[&query("FLOW")]);
        dir.shell(&format!("softflowd -d -6 -r in -v {version} -n 127.0.0.1:2055 -c none -p pid"));
        let output = running.stop("TERM");
        assert_eq!(
            output.stdout.lines().skip(1).collect::<Vec<_>>(),
            dir.query_csv(&query("IP")).rows,
            "version {version}: {}",
            output.stderr
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn live_traffic_combines_flows_and_packets_and_does_not_decode_mirrored_exports() {
    let Some(net) = crate::support::namespace::Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", "SELECT sum(packets) AS n FROM TRAFFIC GROUP BY time");
    let mut running = net.listen(
        &dir,
        "run q.gsql -i tap --flows 127.0.0.1:2055 --flow-timeout 3s --lateness 1s --flow-allow 127.0.0.1",
        &[],
    );
    let datagram = netflow5(0, 0, &[Flow { packets: 1000, age_ms: 0, ..FLOW }]);
    // Only the first of these exporters is allowed.
    for exporter in ["127.0.0.1:0", "127.0.0.2:0"] {
        std::net::UdpSocket::bind(exporter).unwrap().send_to(&datagram, "127.0.0.1:2055").unwrap();
    }
    // On the capture interface, the same export counts as one packet.
    net.send([export_packet(0, datagram)]);
    running.stdout.next_line();
    let output = running.stop("TERM");
    assert!(output.column_sum("n") == 1001 && output.rows().len() >= 2, "{}{}", output.stdout, output.stderr);
    assert_eq!(output.stats["streams"]["FLOW"]["not_allowed"], 1, "{}", output.stderr);
}

#[test]
fn where_tests_the_record_before_prorating_and_the_input_starts_at_the_earliest_flow() {
    let long = Flow { packets: 600, age_ms: 0, duration_ms: 29_999, ..FLOW };
    let dir = capture(&[export_packet(9, netflow5(0, 1, &[long, FLOW])), export_packet(10, netflow5(2, 1, &[FLOW]))]);
    let rows = dir.query_csv("SELECT sum(packets) FROM FLOW WHERE bytes > 50000 GROUP BY tumble(10s)").rows;
    assert!(rows.len() > 2 && sum_rows(&rows) == 600, "{rows:?}");
    assert_eq!(dir.query_csv("SELECT round(window_seconds()), count(*) FROM FLOW").rows, ["31.0,3"]);

    // `-w` saves each frame once, however many records it has.
    dir.run("query -r in -w out", &["SELECT packets FROM FLOW"]);
    assert_eq!(dir.run("query -r out", &["SELECT count(*) AS n FROM FLOW"]).column_sum("n"), 3);
}
