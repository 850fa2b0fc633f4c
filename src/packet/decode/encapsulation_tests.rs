//! Each link and tunnel by example, and stacks of their headers that are nearly right.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::tests::{bytes, check, fields_after, record};
use crate::packet::*;

const MACS: &str = "020000000002 020000000001";
/// UDP from 10.0.0.1:1234 to 10.0.0.2:53.
const INNER: &str = "4500001c 00010000 40110000 0a000001 0a000002 04d20035 00080000";
const INNER_FIELDS: &str = "srcIP=10.0.0.1 destIP=10.0.0.2 protocol=17 srcPort=1234 destPort=53 bytes=28";
const SNAP: &str = "aaaa03 000000 0800";
const STATIONS: &str = "0000 020000000002 020000000001 020000000003 0000";

/// A link type, the headers before the IP packet, and some fields that they give.
fn links() -> Vec<(u16, String, &'static str)> {
    vec![
        (1, format!("{MACS} 0024 {SNAP}"), "ethertype=2048"),
        (1, format!("{MACS} 001f 060603"), "ethertype="),
        (1, format!("{MACS} 88a8 f007 9100 0008 8100 0000 0024 {SNAP}"), "vlan=7 inner_vlan=8"),
        (1, format!("{MACS} 8100 0000 8847 00010040 00020140"), "vlan=0 mpls_label=16 ethertype=34887"),
        (1, format!("{MACS} 8847 00010140 00000000 0a0000000004 0a0000000003 0800"), "srcMAC=02:00:00:00:00:01"),
        (1, format!("{MACS} 8848 00010140 00aa00000004 0a0000000003 8100 0009 0800"), "mpls_label=16 vlan=9"),
        (1, format!("{MACS} 8847 00010140 4ccc6a000004 0a0000000003 0800"), "mpls_label=16"),
        (1, format!("{MACS} 8847 00010140 6805ca00ab04 0a0000000003 0800"), "mpls_label=16"),
        (1, format!("{MACS} 8847 00010140 1866da000004 0a0000000003 0800"), "mpls_label=16"),
        (1, format!("{MACS} 8864 1100 002a 001e 0021"), "pppoe_session=42"),
        (1, format!("{MACS} 8864 1100 002a 001d 21"), "pppoe_session=42 mpls_label="),
        (113, "0000 0001 0006 0200000000010000 8100 0005 0800".into(), "vlan=5 srcMAC=02:00:00:00:00:01 destMAC="),
        (113, format!("0000 0001 0000 0000000000000000 0004 {SNAP}"), "srcMAC="),
        (276, "0800 0000 00000002 0001 00 06 0200000000010000".into(), "srcMAC=02:00:00:00:00:01"),
        (0, "02000000".into(), "ethertype="),
        (108, "00000002".into(), "ethertype="),
        (0, "00000800".into(), "ethertype="),
        (113, "0000 0200 0000 0000000000000000 0007 ff03 0021".into(), "srcMAC="),
        (105, format!("8801 {STATIONS} 0000 0000 {SNAP}"), "ethertype=2048"),
        (12, String::new(), "len=28"),
        (228, String::new(), "len=28"),
        (9, "ff03 0021".into(), "pppoe_session="),
        (9, "0281 00010140".into(), "mpls_label=16"),
        (50, "0f00 0800".into(), "ethertype=2048"),
        (51, "1100 0007 001e 0021".into(), "pppoe_session=7"),
        (104, "8f00 8847 00010140".into(), "mpls_label=16"),
        (239, "02000000 0800 0100 08000300 0500 0a00 00000000 2000 0900".into(), "ipversion=4"),
        (239, "07000000 0008 0001 08000300 0020 0009".into(), "ethertype=2048"),
        (105, format!("0801 {STATIONS} {SNAP}"), "srcMAC=02:00:00:00:00:01 destMAC=02:00:00:00:00:03"),
        (105, format!("8883 {STATIONS} 020000000004 0000 00000000 {SNAP}"), "srcMAC=02:00:00:00:00:04"),
        (105, format!("8802 {STATIONS} 8000 {MACS} 0024 {SNAP}"), "srcMAC=02:00:00:00:00:03"),
        (105, format!("8802 {STATIONS} 0001 011f00000000 020000000005 {SNAP}"), "ethertype=2048"),
        (127, format!("0000 0800 00000000 8801 {STATIONS} 0000 {SNAP}"), "ethertype=2048"),
        // Two bitmaps, a timer aligned after them, and the flag for a padded header.
        (
            127,
            format!("0000 1900 03000080 00000000 00000000 0000000000000000 20 8801 {STATIONS} 0000 0000 {SNAP}"),
            "vlan=",
        ),
    ]
}

/// An outer protocol, the headers between the two IP headers, and some fields that they give.
fn tunnels() -> Vec<(u8, String, &'static str)> {
    let (ethernet, udp) = (format!("{MACS} 8100 0063 0800"), |port: u16| format!("c000 {port:04x} 0000 0000"));
    vec![
        (4, String::new(), "tunnel=ipip tunnel_id="),
        (47, "0000 0800".into(), "tunnel=gre tunnel_id="),
        (47, "b000 0800 00000000 00000007 00000001".into(), "tunnel=gre tunnel_id=7"),
        (47, "4000 0800 00000000 08000004 0a000009 00000000".into(), "tunnel=gre"),
        (47, format!("2000 6558 00000100 {ethernet}"), "tunnel_id=256 vlan="),
        (47, "3081 880b 0020 0009 00000001 00000001 ff03 0021".into(), "tunnel_id=9"),
        (47, "0000 8847 00010140".into(), "mpls_label="),
        (47, "0000 883e 00000000".into(), "tunnel=gre"),
        (47, format!("0000 88be {ethernet}"), "tunnel=erspan tunnel_id="),
        (47, format!("1000 88be 00000001 1000 1c05 00000000 {ethernet}"), "tunnel=erspan tunnel_id=5"),
        (47, format!("1000 22eb 00000001 2000 0006 00000000 0000 0001 0000000000000000 {ethernet}"), "tunnel_id=6"),
        (47, "0000 22eb 2000 0006 00000000 0000 0800".into(), "tunnel=erspan"),
        (17, format!("{} 08000000 00002a00 {ethernet}", udp(4789)), "tunnel=vxlan tunnel_id=42"),
        (17, format!("02bc 12b5 0000 0000 08000000 00002a00 {ethernet}"), "tunnel=vxlan"),
        (17, format!("{} 0c000001 00002a00", udp(4790)), "tunnel=vxlan"),
        (17, format!("{} 0100 6558 00000b00 01020300 {ethernet}", udp(6081)), "tunnel=geneve tunnel_id=11"),
        (17, format!("{} 30ff 001c 00000009", udp(2152)), "tunnel=gtp tunnel_id=9"),
        (17, format!("{} 34ff 0028 00000009 000000 85 010009 c0 010000 00", udp(2152)), "tunnel=gtp"),
        (17, format!("{} 0000 0800", udp(4754)), "tunnel=gre"),
    ]
}

/// An IPv4 packet from 192.0.2.1 to 192.0.2.2.
fn outer(protocol: u8, fragment: &str, content: &str) -> String {
    format!("4500 {:04x} 0001 {fragment} 09{protocol:02x} 0000 c0000201 c0000202 {content}", 20 + bytes(content).len())
}

fn decapsulated(packet: &str) -> (Frame, impl Fn(&str) -> String + use<>) {
    let packet = bytes(packet);
    let mut frame = Frame::opened(record(LinkType::Ip, packet.len(), packet.len()), &packet);
    frame.decapsulate(&packet);
    (frame, fields_after(frame, &packet))
}

fn fault(link: u16, hex: &str, missing: usize) -> Option<DecodeError> {
    let frame = bytes(hex);
    let frame = Frame::opened(record(LinkType::from_number(link), frame.len(), frame.len() + missing), &frame);
    assert_eq!(frame.layers & layer::IP, 0, "{hex}");
    frame.fault
}

#[test]
fn every_link_leads_to_its_packet_and_looks_like_ethernet_to_a_filter() {
    for (link, headers, expected) in links() {
        let buffer = bytes(&format!("{headers} {INNER}"));
        let frame = Frame::opened(record(LinkType::from_number(link), buffer.len(), buffer.len()), &buffer);
        assert_eq!(frame.fault, None, "{headers}");
        check(fields_after(frame, &buffer), &format!("{INNER_FIELDS} {expected}"));
        assert_eq!(frame.as_plain_ethernet(&buffer, &mut Vec::new())[12..], bytes(&format!("0800 {INNER}")));
    }
}

#[test]
fn what_hides_ip_is_a_fault_and_another_protocol_is_none() {
    for (link, hex, expected) in [
        (1, format!("{MACS} 0026 424203 0000"), None),
        (1, format!("{MACS} 0026 aaaa03 00000c 0800 {INNER}"), None),
        (1, format!("{MACS} 8864 1100 002a 000a c021 0900"), None),
        (1, format!("{MACS} 8847 0000d140 10000007"), None),
        (104, "8f00 8035 00000002".into(), None),
        (105, format!("8000 {STATIONS} 00"), None),
        (105, format!("c801 {STATIONS} 0000"), None),
        (105, format!("0841 {STATIONS} {SNAP} {INNER}"), Some(DecodeError::Encrypted)),
        (1, format!("{MACS} 88e5 {INNER}"), Some(DecodeError::UnknownEncapsulation)),
        (1, "01000c000000 00000c000001 0060 aaaa03 00000c".into(), Some(DecodeError::UnknownEncapsulation)),
        (9, format!("ff03 00fd {INNER}"), Some(DecodeError::UnknownEncapsulation)),
        (239, "02000000 0000 0100".into(), Some(DecodeError::Malformed)),
        (1, format!("{MACS} 8847 00010040"), Some(DecodeError::Malformed)),
        (187, INNER.into(), Some(DecodeError::UnknownLink)),
    ] {
        assert_eq!(fault(link, &hex, 0), expected, "{hex}");
    }
    assert_eq!(fault(1, &format!("{MACS} 8847 00010040"), 100), Some(DecodeError::CutShort));
}

#[test]
fn every_tunnel_opens_and_keeps_its_own_addresses() {
    for (protocol, headers, expected) in tunnels() {
        let content = format!("{headers} {INNER}");
        let (frame, field) = decapsulated(&outer(protocol, "0000", &content));
        assert_eq!(frame.fault, None, "{headers}");
        check(field, &format!("{INNER_FIELDS} ttl=64 outer_srcIP=192.0.2.1 outer_destIP=192.0.2.2 {expected}"));
        for fragment in ["2000", "0001"] {
            check(decapsulated(&outer(protocol, fragment, &content)).1, "srcIP=192.0.2.1 tunnel= outer_srcIP=");
        }
    }
    let in_ipv6 = format!("60000000 001c 04 40 {0}1 {0}2 {INNER}", "20010db800000000000000000000000");
    check(decapsulated(&in_ipv6).1, &format!("{INNER_FIELDS} outer_srcIP=2001:db8::1 outer_destIP=2001:db8::2"));
}

#[test]
fn a_message_with_no_frame_is_not_opened_and_a_frame_with_no_ip_has_no_addresses() {
    for (protocol, content) in [
        (47, "0000 0000".into()),
        (47, "2081 880b 0000 0009 00000001".into()),
        (47, "3001 880b 0008 0009 00000001 ff03 c021 09000004".into()),
        (17, "0868 0868 0014 0000 3201 0004 00000000 00010000".into()),
        (17, "c000 12b5 000a 0000 0800".into()),
        (17, format!("0035 12b5 0000 0000 08000000 00002a00 {MACS} 0806 0001")),
    ] {
        let (frame, field) = decapsulated(&outer(protocol, "0000", &content));
        check(field, &format!("srcIP=192.0.2.1 protocol={protocol} tunnel="));
        assert_eq!(frame.fault, None, "{content}");
    }
    let arp = outer(17, "0000", &format!("c000 12b5 0000 0000 08000000 00002a00 {MACS} 0806 0001"));
    check(decapsulated(&arp).1, "ipversion= srcIP= protocol= destPort= tunnel_id=42 outer_srcIP=192.0.2.1");
}

#[test]
fn tunnels_nest_to_their_limit() {
    let nested =
        |depth| (0..depth).fold(INNER.to_owned(), |packet, _| outer(47, "0000", &format!("0000 0800 {packet}")));
    check(decapsulated(&nested(MAX_TUNNELS)).1, INNER_FIELDS);
    let (frame, field) = decapsulated(&nested(MAX_TUNNELS + 1));
    assert_eq!((frame.fault, &field("protocol")[..]), (Some(DecodeError::NestedTooDeep), "47"));
}

#[test]
fn a_labelled_packet_whose_address_looks_like_an_ethertype_is_still_ip() {
    let frame = bytes(&format!("{MACS} 8847 00010140 {}", INNER.replace("0a000001", "08000001")));
    check(fields_after(Frame::opened(record(LinkType::Ethernet, 46, 46), &frame), &frame), "srcIP=8.0.0.1 destPort=53");
}

#[test]
fn an_ipv6_header_that_was_cut_still_names_its_protocol() {
    let packet = bytes("60000000 0008 11 40 20010db8");
    check(fields_after(Frame::opened(record(LinkType::Ip, 12, 48), &packet), &packet), "protocol=17 ttl=64 srcIP=");
}

prop_compose! {
    fn mangled_stack()(link in prop::sample::select(links()), stack in prop::collection::vec(prop::sample::select(tunnels()), 0..3),
                       changes in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), 0..2u8, Just(255)]), 0..5))
                       -> (u16, Vec<u8>) {
        let wrap = |packet, (protocol, headers, _): (u8, String, _)| outer(protocol, "0000", &format!("{headers} {packet}"));
        let mut frame = bytes(&format!("{} {}", link.1, stack.into_iter().fold(INNER.to_owned(), wrap)));
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut frame) = byte);
        (link.0, frame)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_bytes_make_a_decoder_fail_or_read_past_what_was_captured(
        (link, frame) in prop_oneof![4 => mangled_stack(), 1 => (0..280u16, prop::collection::vec(any::<u8>(), 1..90))],
        cut in 0..400usize, len in prop_oneof![0..400usize, Just(u32::MAX as usize)],
    ) {
        let record = record(LinkType::from_number(link), frame.len().min(cut), len);
        let read = |buffer: &[u8]| {
            let mut list = Vec::with_capacity(1);
            Frame::decode(record, buffer, &mut list);
            let (plain, tunnel) = (list[0].as_plain_ethernet(buffer, &mut Vec::new()).to_vec(), list[0].tunnel(buffer));
            list[0].decapsulate(buffer);
            let field = fields_after(list[0], buffer);
            (plain, tunnel, list[0].likeness(buffer, 0).packet, FIELDS.iter().map(|f| field(f.name)).collect::<Vec<_>>())
        };
        prop_assert_eq!(read(&frame[..record.caplen as usize]), read(&frame));
    }
}
