//! Tests, on capture files, the options for mirrored traffic: encapsulation, duplicates, sampling and receive offload.

use serde_json::json;
use wireql_traffic::encapsulation::{LINKTYPE_RAW, is_ipv4, mpls, pcap_from_frames, pppoe, pseudowire, raw_ip, vxlan};
use wireql_traffic::packets::{LINKTYPE_ETHERNET, Packet, Random, SECOND, START, heavy_flow_traffic, host, pcap};

use crate::support::command::TestDir;

const FLOWS: &str = "SELECT tb, srcIP, destIP, protocol, destPort, count(*) AS n, sum(bytes) AS b
                     FROM IP GROUP BY time/60 AS tb, srcIP, destIP, protocol, destPort";

const LINKTYPE_LOOP: u32 = 108;
const LINKTYPE_NFLOG: u32 = 239;

/// Random IP packets, each with a unique payload.
fn unique_packets() -> Vec<Packet> {
    let random = &mut Random(9);
    let packet = |n: u16| Packet {
        payload: n.to_be_bytes().into(),
        ..Packet::random(random, START + i64::from(n) * 100_000, 30)
    };
    (0..5000).map(packet).filter(|packet| packet.addresses.is_some()).collect()
}

/// Encodes a packet for the BSD loopback link type, whose header is the address family.
fn loopback_frame(packet: &Packet) -> Vec<u8> {
    let ip = raw_ip(packet);
    let family = if is_ipv4(&ip) { 2 } else { 24 };
    [vec![0, 0, 0, family], ip].concat()
}

/// Encodes a packet as an NFLOG message whose only attribute is the payload.
fn nflog_frame(packet: &Packet) -> Vec<u8> {
    [vec![2, 0, 0, 0, 200, 0, 9, 0], raw_ip(packet)].concat()
}

#[test]
fn filter_matches_the_same_packets_under_every_encapsulation() {
    let packets = unique_packets();
    let without_tags: Vec<_> = packets.iter().map(|packet| Packet { tags: vec![], ..packet.clone() }).collect();
    let dir = TestDir::with_file("plain", pcap(&without_tags));
    type Encoder = fn(&Packet) -> Vec<u8>;
    let encapsulations: [(u32, Encoder); 7] = [
        (LINKTYPE_ETHERNET, Packet::frame),
        (LINKTYPE_ETHERNET, |packet| mpls(packet, 3)),
        (LINKTYPE_ETHERNET, pppoe),
        (LINKTYPE_ETHERNET, pseudowire),
        (LINKTYPE_RAW, raw_ip),
        (LINKTYPE_LOOP, loopback_frame),
        (LINKTYPE_NFLOG, nflog_frame),
    ];
    for filter in ["", "tcp port 80", "not udp and ip6", "src net 127.0.0.0/29"] {
        let expected = dir.run("query -r plain", &[FLOWS, "--filter", filter]);
        assert!(expected.column_sum("n") > 100);
        for (link_type, encode) in encapsulations {
            let frames = packets.iter().map(|packet| (packet.time, encode(packet)));
            dir.write("in", pcap_from_frames(link_type, 999, frames));
            let output = dir.run("query -r in", &[FLOWS, "--filter", filter]);
            assert!(output.stdout == expected.stdout, "link type {link_type}, filter {filter:?}");
        }
    }

    // A filter that names an encapsulation applies to the frame as it is, so a VLAN tag hides the label.
    let frames = packets.iter().map(|packet| (packet.time, mpls(packet, 1)));
    dir.write("in", pcap_from_frames(LINKTYPE_ETHERNET, 999, frames));
    let untagged = packets.iter().filter(|packet| packet.tags.is_empty()).count() as u64;
    assert_eq!(dir.run("query -r in", &[FLOWS, "--filter", "mpls 16"]).column_sum("n"), untagged);
}

#[test]
fn decap_returns_the_results_of_the_inner_packets() {
    let dir = TestDir::with_file("plain", pcap(&heavy_flow_traffic()));
    dir.write("in", pcap(&heavy_flow_traffic().iter().map(|packet| vxlan(&vxlan(packet))).collect::<Vec<_>>()));
    let expected = dir.run("query -r plain", &[FLOWS]).stdout;
    for threads in ["1", "3"] {
        assert!(dir.run("query -r in --decap --threads", &[threads, FLOWS]).stdout == expected);
    }
    let outer = "SELECT tunnel, tunnel_id AS id, outer_srcIP AS a, count(*) AS n FROM PKT GROUP BY 1, 2, 3";
    let output = dir.run("query -r in --decap --filter udp", &[outer]);
    assert_eq!(
        output.rows(),
        [json!({"query": "query", "tunnel": "vxlan", "id": 42, "a": "127.0.0.201", "n": 11_700})]
    );
    assert!(dir.run("query -r in", &[outer]).stderr.contains("without --decap, `tunnel` is always NULL"));
}

#[test]
fn dedup_drops_switched_and_routed_copies() {
    let packets = unique_packets();
    // Each packet appears one to four times. A routed copy has a different VLAN and a lower TTL.
    let with_copies = |(n, packet): (usize, &Packet)| {
        let routed = Packet { time: packet.time + 20, tags: vec![9], ttl: packet.ttl - 1, ..packet.clone() };
        [packet.clone(), packet.clone(), routed.clone(), routed].into_iter().take(1 + n % 4)
    };
    let copies: Vec<_> = packets.iter().enumerate().flat_map(with_copies).collect();
    let dir = TestDir::with_file("once", pcap(&packets));
    dir.write("in", pcap(&copies));
    let expected = dir.run("query -r once", &[FLOWS]).stdout;
    for threads in ["1", "3"] {
        let output = dir.run("query -r in --dedup --chunk-size 2kB --threads", &[threads, FLOWS]);
        assert!(output.stdout == expected);
        assert_eq!(output.packets("duplicates"), (copies.len() - packets.len()) as u64);
        let output = dir.run("query -r in --dedup --count 101 --threads", &[threads, FLOWS]);
        assert_eq!(output.packets("seen"), 101);
        assert_eq!(output.packets("duplicates"), 150);
    }

    // VLAN tags leave fewer bytes of a truncated copy's IP packet, but the copy is still recognised.
    let original = Packet { payload: vec![0; 100], ..Packet::tcp(START, host(1), host(2)) };
    let tagged = Packet { tags: vec![5, 6], ..original.clone() };
    for snap_length in [68, 96, 999] {
        let frames = [(START, original.frame()), (START, tagged.frame())];
        dir.write("truncated", pcap_from_frames(LINKTYPE_ETHERNET, snap_length, frames));
        assert_eq!(dir.run("query -r truncated --dedup", &[FLOWS]).packets("duplicates"), 1);
    }
}

#[test]
fn dedup_keeps_repeats_outside_its_window_and_does_not_hide_a_flood_of_identical_packets() {
    let repeated =
        |gap: i64| pcap(&(0..1000).map(|n| Packet::tcp(START + n * gap, host(1), host(2))).collect::<Vec<_>>());
    let packets_kept = |gap, flags| TestDir::with_file("in", repeated(gap)).run(flags, &[FLOWS]).column_sum("n");
    assert_eq!(packets_kept(SECOND / 50, "query -r in --dedup"), 1000);
    assert_eq!(packets_kept(SECOND / 50, "query -r in --dedup-window 30ms"), 500);
    assert_eq!(packets_kept(100, "query -r in --dedup"), 500);
}

#[test]
fn dedup_finds_a_copy_thousands_of_packets_after_the_original() {
    let packet = |n: u32| Packet::tcp(START + i64::from(n) * 100, host(n % 2000), host(2));
    let dir = TestDir::with_file("in", pcap(&(0..4000).map(packet).collect::<Vec<_>>()));
    assert_eq!(dir.run("query -r in --dedup", &[FLOWS]).packets("duplicates"), 2000);
}

#[test]
fn mirror_sampling_scales_the_results_and_combines_with_a_budget() {
    let query = "SELECT count(*) AS n, sum(len) AS bytes, margin(count(*)) AS margin FROM PKT";
    let dir = TestDir::with_file("in", pcap(&heavy_flow_traffic()));
    let unscaled = dir.run("query -r in", &[query]);
    let scaled = dir.run("query -r in --mirror-sampling 100", &[query]);
    assert_eq!(scaled.column_sum("n"), unscaled.column_sum("n") * 100);
    assert_eq!(scaled.column_sum("bytes"), unscaled.column_sum("bytes") * 100);

    // The margin is half the 95% confidence interval for 11,700 packets sampled 1 in 100.
    let expected_margin = 1.96 * (11_700.0f64 * 100.0 * 99.0).sqrt();
    let row = &scaled.rows()[0];
    assert_eq!(row["quality"], "estimated", "{row}");
    assert!((row["margin"].as_f64().unwrap() / expected_margin - 1.0).abs() < 0.001, "{row}");

    let shed = dir.run("query -r in --mirror-sampling 100 --budget 20", &[query]);
    let error = shed.column_sum("n").abs_diff(1_170_000) as f64;
    let margin = shed.rows()[0]["margin"].as_f64().unwrap();
    assert!(shed.packets("shed") > 0 && error < 3.0 * margin, "{}", shed.stdout);
}

#[test]
fn packets_merged_by_offload_count_all_their_bytes_and_cause_one_warning() {
    let mut frame = Packet { payload: vec![0; 100], ..Packet::tcp(START, host(1), host(2)) }.frame();
    // A merged packet that is too long for the IPv4 length field has zero in that field.
    frame[16..18].fill(0);
    frame.resize(80_014, 0);
    let file = pcap_from_frames(LINKTYPE_ETHERNET, 128, [(START, frame.clone()), (START, frame)]);
    let output = TestDir::with_file("in", file).run("query -r in", &[FLOWS]);
    assert_eq!(output.column_sum("b"), 160_000);
    assert_eq!(output.packets("merged"), 2);
    assert_eq!(output.stderr.matches("packet counts read low").count(), 1);
}
