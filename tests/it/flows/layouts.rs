//! Tests the less common ways in which a record or a datagram can be laid out.

use wireql_traffic::packets::{LINKTYPE_ETHERNET, Packet, SYN, host, pcap_header, write_pcap_record};
use wireql_traffic::payloads::{IPFIX, NETFLOW9, udp_packet};

use super::exporter::*;
use crate::support::command::TestDir;

const FRAME_SIZE: u16 = 312;
const FRAME_SECTION: u16 = 315;

fn syn() -> Packet {
    Packet { flags: SYN, payload: vec![0; 400], ..Packet::tcp(0, host(9), host(7)) }
}

#[test]
fn a_sampled_frame_is_decoded_like_a_packet() {
    let frame = syn().frame();
    let fields = [number(FRAME_SIZE, frame.len() as u64), (FRAME_SECTION, frame[..96].to_vec())];
    let dir = capture(&[Exporter::ipfix().rate(100).record(256, &fields).send(9)]);
    let rows = dir.query_csv("SELECT srcIP, destIP, destPort, syn, packets, bytes, len FROM FLOW").rows;
    assert_eq!(rows, ["127.0.0.9,127.0.0.7,443,true,100,44000,45400"]);
}

#[test]
fn decap_applies_to_sampled_frames() {
    let vxlan_header = [8, 0, 0, 0, 0, 0, 1, 0];
    let tunnelled = udp_packet(host(1), host(2), (5555, 4789), [&vxlan_header, &syn().frame()[..]].concat());
    let ipfix = Exporter::ipfix().record(256, &[(FRAME_SECTION, tunnelled.frame()[..126].to_vec())]).send(9);
    let sflow = wireql_traffic::payloads::export_packet(9, wireql_traffic::payloads::sflow(1, &[tunnelled]));
    let dir = capture(&[ipfix, sflow]);
    let query = "SELECT destIP, destPort FROM FLOW";
    assert_eq!(dir.query_csv(query).rows, ["127.0.0.2,4789"; 2]);
    assert_eq!(rows_with(&dir, "--decap", query), ["127.0.0.7,443"; 2]);
}

#[test]
fn the_outer_and_inner_headers_of_a_tunnel_are_not_mixed() {
    let header = |source, destination, protocol| {
        vec![address(SOURCE_IPV4, source), address(DESTINATION_IPV4, destination), number(PROTOCOL, protocol)]
    };
    let fields = [header("127.0.0.1", "127.0.0.2", 47), header("127.0.0.9", "127.0.0.7", 17)].concat();
    let dir = capture(&[Exporter::ipfix().record(256, &fields).send(9)]);
    let query = "SELECT srcIP, destIP, protocol FROM FLOW";
    assert_eq!(dir.query_csv(query).rows, ["127.0.0.1,127.0.0.2,47"]);
    assert_eq!(rows_with(&dir, "--decap", query), ["127.0.0.9,127.0.0.7,17"]);
}

#[test]
fn a_template_for_both_ip_versions_uses_the_addresses_that_are_not_zero() {
    let mut exporter = Exporter::ipfix();
    for (ipv4, ipv6) in [("127.0.0.7", "::"), ("0.0.0.0", "2001:db8::7")] {
        let (ipv4, ipv6) = (vec![address(8, ipv4), address(12, ipv4)], vec![address(27, ipv6), address(28, ipv6)]);
        exporter.record(256, &[ipv4.clone(), ipv6.clone()].concat()).record(257, &[ipv6, ipv4].concat());
    }
    let rows = capture(&[exporter.send(9)]).query_csv("SELECT destIP, ipversion FROM FLOW").rows;
    assert_eq!(rows, ["127.0.0.7,4", "127.0.0.7,4", "2001:db8::7,6", "2001:db8::7,6"]);
}

#[test]
fn bytes_after_the_last_set_lose_no_record() {
    for version in [NETFLOW9, IPFIX] {
        for trailer in [&[0; 11][..], &[0xde, 0xad]] {
            let mut packet = Exporter::new(version, 1).rate(1).record(256, &flow(6, &[])).send(9);
            packet.payload.extend(trailer);
            assert_eq!(capture(&[packet]).query_csv("SELECT packets FROM FLOW").rows, ["6"], "{version} {trailer:?}");
        }
    }
}

/// Splits the frame of an IPv4 packet into fragments of at most 512 bytes.
fn fragments(frame: &[u8]) -> Vec<Vec<u8>> {
    let (headers, payload) = frame.split_at(34);
    let fragment = |(index, part): (usize, &[u8])| {
        let has_more = (index + 1) * 512 < payload.len();
        let mut fragment = [headers, part].concat();
        fragment[16..18].copy_from_slice(&(20 + part.len() as u16).to_be_bytes());
        fragment[20..22].copy_from_slice(&(u16::from(has_more) << 13 | (index as u16 * 64)).to_be_bytes());
        fragment
    };
    payload.chunks(512).enumerate().map(fragment).collect()
}

#[test]
fn a_fragmented_export_is_reassembled_and_an_incomplete_one_is_a_loss() {
    let mut exporter = Exporter::ipfix();
    exporter.rate(1).record(256, &flow(1, &[]));
    let whole = exporter.send(8);
    for _ in 0..35 {
        exporter.record(256, &flow(2, &[]));
    }
    let large = exporter.send(9);
    let parts = fragments(&large.frame());
    let cases: [(&[usize], &str); 3] = [(&[0, 1, 2], "71,exact"), (&[2, 0, 1], "71,exact"), (&[0, 2], "1,lower_bound")];
    for (order, expected) in cases {
        let mut file = pcap_header(LINKTYPE_ETHERNET);
        write_pcap_record(&mut file, whole.time, &whole.frame(), usize::MAX);
        order.iter().for_each(|&index| write_pcap_record(&mut file, large.time, &parts[index], usize::MAX));
        let rows = TestDir::with_file("in", file).query_csv("SELECT sum(packets), quality() FROM FLOW").rows;
        assert_eq!(rows, [expected], "{order:?}");
    }
}

#[test]
fn interface_names_come_from_options_and_change_no_released_query() {
    let mut exporter = Exporter::ipfix();
    exporter.options(number(INGRESS_INTERFACE, 3), &[(82, b"xe-0/0/1\0\0\0\0".into()), (83, b"Transit A".into())]);
    exporter.record(256, &flow(1, &[number(INGRESS_INTERFACE, 3), number(EGRESS_INTERFACE, 4), number(DIRECTION, 1)]));
    let dir = capture(&[exporter.send(9)]);
    let rows = dir.query_csv("SELECT in_iface_name, in_iface_description, out_iface_name FROM FLOW").rows;
    assert_eq!(rows, ["xe-0/0/1,Transit A,"]);

    assert!(!dir.query_csv("SELECT * FROM FLOW").output.stdout.contains("xe-0/0/1"));
    let with_alias = "SELECT 'in' AS direction, count(*) FROM FLOW GROUP BY direction";
    assert_eq!(dir.query_csv(with_alias).rows, ["in,1"]);
    let with_query = "QUERY counters: SELECT packets FROM FLOW; SELECT packets FROM counters";
    assert_eq!(dir.query_csv(with_query).rows, ["1"]);
}
