//! Tests each link type and tunnel by example, and the decoder on corrupt stacks of their headers.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::support::{FieldTexts, capture_record, decode, from_hex};
use crate::packet::{DecodeError, Frame, LinkType, MAX_TUNNEL_DEPTH, layer};

/// The destination and source addresses of an Ethernet header.
const MACS: &str = "020000000002 020000000001";
/// The packet inside every example: UDP from 10.0.0.1:1234 to 10.0.0.2:53.
const INNER: &str = "4500001c 00010000 40110000 0a000001 0a000002 04d20035 00080000";
const INNER_FIELDS: &str = "srcIP=10.0.0.1 destIP=10.0.0.2 protocol=17 srcPort=1234 destPort=53 bytes=28";
/// An LLC and SNAP header for IPv4.
const SNAP: &str = "aaaa03 000000 0800";
/// An 802.11 header after Frame Control: the duration, three addresses and Sequence Control.
const WLAN_ADDRESSES: &str = "0000 020000000002 020000000001 020000000003 0000";

#[derive(Clone, Debug)]
struct LinkExample {
    link_number: u16,
    /// The headers before the IP packet, in hexadecimal.
    headers: String,
    expected_fields: &'static str,
}

#[derive(Clone, Debug)]
struct TunnelExample {
    outer_protocol: u8,
    /// The headers between the outer and the inner IP header, in hexadecimal.
    headers: String,
    expected_fields: &'static str,
}

fn link_examples() -> Vec<LinkExample> {
    let link = |link_number, headers: &str, expected_fields| LinkExample {
        link_number,
        headers: headers.into(),
        expected_fields,
    };
    vec![
        // Ethernet with LLC and VLAN tags.
        link(1, &format!("{MACS} 0024 {SNAP}"), "ethertype=2048"),
        link(1, &format!("{MACS} 001f 060603"), "ethertype="),
        link(1, &format!("{MACS} 88a8 f007 9100 0008 8100 0000 0024 {SNAP}"), "vlan=7 inner_vlan=8"),
        // MPLS, carrying IP and then pseudowires with and without a control word.
        link(1, &format!("{MACS} 8100 0000 8847 00010040 00020140"), "vlan=0 mpls_label=16 ethertype=34887"),
        link(1, &format!("{MACS} 8847 00010140 00000000 0a0000000004 0a0000000003 0800"), "srcMAC=02:00:00:00:00:01"),
        link(1, &format!("{MACS} 8848 00010140 00aa00000004 0a0000000003 8100 0009 0800"), "mpls_label=16 vlan=9"),
        // Pseudowires whose first MAC address begins like IPv4, IPv6 or an associated channel.
        link(1, &format!("{MACS} 8847 00010140 4ccc6a000004 0a0000000003 0800"), "mpls_label=16"),
        link(1, &format!("{MACS} 8847 00010140 6805ca00ab04 0a0000000003 0800"), "mpls_label=16"),
        link(1, &format!("{MACS} 8847 00010140 1866da000004 0a0000000003 0800"), "mpls_label=16"),
        // PPPoE, with a full and a compressed Protocol field.
        link(1, &format!("{MACS} 8864 1100 002a 001e 0021"), "pppoe_session=42"),
        link(1, &format!("{MACS} 8864 1100 002a 001d 21"), "pppoe_session=42 mpls_label="),
        // Linux cooked capture.
        link(113, "0000 0001 0006 0200000000010000 8100 0005 0800", "vlan=5 srcMAC=02:00:00:00:00:01 destMAC="),
        link(113, &format!("0000 0001 0000 0000000000000000 0004 {SNAP}"), "srcMAC="),
        link(276, "0800 0000 00000002 0001 00 06 0200000000010000", "srcMAC=02:00:00:00:00:01"),
        // BSD loopback.
        link(0, "02000000", "ethertype="),
        link(108, "00000002", "ethertype="),
        link(0, "00000800", "ethertype="),
        // PPP in a cooked capture.
        link(113, "0000 0200 0000 0000000000000000 0007 ff03 0021", "srcMAC="),
        // 802.11 with padding that no flag announces.
        link(105, &format!("8801 {WLAN_ADDRESSES} 0000 0000 {SNAP}"), "ethertype=2048"),
        // Raw IP.
        link(12, "", "len=28"),
        link(228, "", "len=28"),
        // PPP, PPPoE and Cisco HDLC as link types.
        link(9, "ff03 0021", "pppoe_session="),
        link(9, "0281 00010140", "mpls_label=16"),
        link(50, "0f00 0800", "ethertype=2048"),
        link(51, "1100 0007 001e 0021", "pppoe_session=7"),
        link(104, "8f00 8847 00010140", "mpls_label=16"),
        // NFLOG, little-endian and big-endian.
        link(239, "02000000 0800 0100 08000300 0500 0a00 00000000 2000 0900", "ipversion=4"),
        link(239, "07000000 0008 0001 08000300 0020 0009", "ethertype=2048"),
        // 802.11: plain data, four addresses with HT Control, an A-MSDU, and Mesh Control.
        link(105, &format!("0801 {WLAN_ADDRESSES} {SNAP}"), "srcMAC=02:00:00:00:00:01 destMAC=02:00:00:00:00:03"),
        link(105, &format!("8883 {WLAN_ADDRESSES} 020000000004 0000 00000000 {SNAP}"), "srcMAC=02:00:00:00:00:04"),
        link(105, &format!("8802 {WLAN_ADDRESSES} 8000 {MACS} 0024 {SNAP}"), "srcMAC=02:00:00:00:00:03"),
        link(105, &format!("8802 {WLAN_ADDRESSES} 0001 011f00000000 020000000005 {SNAP}"), "ethertype=2048"),
        // Radiotap.
        link(127, &format!("0000 0800 00000000 8801 {WLAN_ADDRESSES} 0000 {SNAP}"), "ethertype=2048"),
        // Radiotap with two bitmaps, an aligned TSFT field, and the flag for a padded 802.11 header.
        link(
            127,
            &format!("0000 1900 03000080 00000000 00000000 0000000000000000 20 8801 {WLAN_ADDRESSES} 0000 0000 {SNAP}"),
            "vlan=",
        ),
    ]
}

fn tunnel_examples() -> Vec<TunnelExample> {
    let tunnel = |outer_protocol, headers: &str, expected_fields| TunnelExample {
        outer_protocol,
        headers: headers.into(),
        expected_fields,
    };
    let ethernet = format!("{MACS} 8100 0063 0800");
    let udp_to = |port: u16| format!("c000 {port:04x} 0000 0000");
    vec![
        // IP-in-IP.
        tunnel(4, "", "tunnel=ipip tunnel_id="),
        // GRE with each optional field, then with Ethernet, PPTP, MPLS and WCCP inside.
        tunnel(47, "0000 0800", "tunnel=gre tunnel_id="),
        tunnel(47, "b000 0800 00000000 00000007 00000001", "tunnel=gre tunnel_id=7"),
        tunnel(47, "4000 0800 00000000 08000004 0a000009 00000000", "tunnel=gre"),
        tunnel(47, &format!("2000 6558 00000100 {ethernet}"), "tunnel_id=256 vlan="),
        tunnel(47, "3081 880b 0020 0009 00000001 00000001 ff03 0021", "tunnel_id=9"),
        tunnel(47, "0000 8847 00010140", "mpls_label="),
        tunnel(47, "0000 883e 00000000", "tunnel=gre"),
        // ERSPAN types I, II and III.
        tunnel(47, &format!("0000 88be {ethernet}"), "tunnel=erspan tunnel_id="),
        tunnel(47, &format!("1000 88be 00000001 1000 1c05 00000000 {ethernet}"), "tunnel=erspan tunnel_id=5"),
        tunnel(
            47,
            &format!("1000 22eb 00000001 2000 0006 00000000 0000 0001 0000000000000000 {ethernet}"),
            "tunnel_id=6",
        ),
        tunnel(47, "0000 22eb 2000 0006 00000000 0000 0800", "tunnel=erspan"),
        // Tunnels over UDP.
        tunnel(17, &format!("{} 08000000 00002a00 {ethernet}", udp_to(4789)), "tunnel=vxlan tunnel_id=42"),
        tunnel(17, &format!("02bc 12b5 0000 0000 08000000 00002a00 {ethernet}"), "tunnel=vxlan"),
        tunnel(17, &format!("{} 0c000001 00002a00", udp_to(4790)), "tunnel=vxlan"),
        tunnel(17, &format!("{} 0100 6558 00000b00 01020300 {ethernet}", udp_to(6081)), "tunnel=geneve tunnel_id=11"),
        tunnel(17, &format!("{} 30ff 001c 00000009", udp_to(2152)), "tunnel=gtp tunnel_id=9"),
        tunnel(17, &format!("{} 34ff 0028 00000009 000000 85 010009 c0 010000 00", udp_to(2152)), "tunnel=gtp"),
        tunnel(17, &format!("{} 0000 0800", udp_to(4754)), "tunnel=gre"),
    ]
}

/// The value of IPv4's flags and fragment offset in a packet that is not a fragment.
const UNFRAGMENTED: &str = "0000";

/// Wraps a payload in an IPv4 header from 192.0.2.1 to 192.0.2.2.
fn outer_packet(protocol: u8, flags_and_offset: &str, payload: &str) -> String {
    let total_length = 20 + from_hex(payload).len();
    format!("4500 {total_length:04x} 0001 {flags_and_offset} 09{protocol:02x} 0000 c0000201 c0000202 {payload}")
}

/// Decodes an IP packet and opens its tunnels.
fn decapsulate(packet: &str) -> (Frame, FieldTexts) {
    let packet = from_hex(packet);
    let mut frame = Frame::decode_general(capture_record(LinkType::Ip, packet.len(), packet.len()), &packet);
    frame.decapsulate(&packet);
    (frame, FieldTexts::read(frame, &packet))
}

/// Decodes a frame in which no IP header must be found, and returns its error. On the wire, the frame was longer by
/// `uncaptured_bytes`.
fn error_of_non_ip_frame(link_number: u16, hex: &str, uncaptured_bytes: usize) -> Option<DecodeError> {
    let buffer = from_hex(hex);
    let record = capture_record(LinkType::from_number(link_number), buffer.len(), buffer.len() + uncaptured_bytes);
    let frame = Frame::decode_general(record, &buffer);
    assert_eq!(frame.layers & layer::IP, 0, "{hex}");
    frame.error
}

#[test]
fn every_link_is_decoded_and_converts_to_plain_ethernet() {
    for LinkExample { link_number, headers, expected_fields } in link_examples() {
        let buffer = from_hex(&format!("{headers} {INNER}"));
        let record = capture_record(LinkType::from_number(link_number), buffer.len(), buffer.len());
        let frame = Frame::decode_general(record, &buffer);
        assert_eq!(frame.error, None, "{headers}");
        FieldTexts::read(frame, &buffer).assert(&format!("{INNER_FIELDS} {expected_fields}"));
        assert_eq!(frame.as_plain_ethernet(&buffer, &mut Vec::new())[12..], from_hex(&format!("0800 {INNER}")));
    }
}

#[test]
fn a_frame_that_may_hide_ip_is_an_error_but_another_protocol_is_not() {
    for (link_number, hex, expected) in [
        (1, format!("{MACS} 0026 424203 0000"), None),
        (1, format!("{MACS} 0026 aaaa03 00000c 0800 {INNER}"), None),
        (1, format!("{MACS} 8864 1100 002a 000a c021 0900"), None),
        (1, format!("{MACS} 8847 0000d140 10000007"), None),
        (104, "8f00 8035 00000002".into(), None),
        (105, format!("8000 {WLAN_ADDRESSES} 00"), None),
        (105, format!("c801 {WLAN_ADDRESSES} 0000"), None),
        (105, format!("0841 {WLAN_ADDRESSES} {SNAP} {INNER}"), Some(DecodeError::Encrypted)),
        (1, format!("{MACS} 88e5 {INNER}"), Some(DecodeError::UnknownEncapsulation)),
        (1, "01000c000000 00000c000001 0060 aaaa03 00000c".into(), Some(DecodeError::UnknownEncapsulation)),
        (9, format!("ff03 00fd {INNER}"), Some(DecodeError::UnknownEncapsulation)),
        (239, "02000000 0000 0100".into(), Some(DecodeError::Malformed)),
        (1, format!("{MACS} 8847 00010040"), Some(DecodeError::Malformed)),
        (187, INNER.into(), Some(DecodeError::UnknownLink)),
    ] {
        assert_eq!(error_of_non_ip_frame(link_number, &hex, 0), expected, "{hex}");
    }
    assert_eq!(error_of_non_ip_frame(1, &format!("{MACS} 8847 00010040"), 100), Some(DecodeError::Truncated));
}

#[test]
fn every_tunnel_is_opened_and_keeps_its_outer_addresses() {
    for TunnelExample { outer_protocol, headers, expected_fields } in tunnel_examples() {
        let payload = format!("{headers} {INNER}");
        let (frame, fields) = decapsulate(&outer_packet(outer_protocol, UNFRAGMENTED, &payload));
        assert_eq!(frame.error, None, "{headers}");
        fields.assert(&format!("{INNER_FIELDS} ttl=64 outer_srcIP=192.0.2.1 outer_destIP=192.0.2.2 {expected_fields}"));

        // Neither a first fragment nor a later fragment is opened.
        for flags_and_offset in ["2000", "0001"] {
            let (_, fields) = decapsulate(&outer_packet(outer_protocol, flags_and_offset, &payload));
            fields.assert("srcIP=192.0.2.1 tunnel= outer_srcIP=");
        }
    }
    let ipv4_in_ipv6 = format!("60000000 001c 04 40 {0}1 {0}2 {INNER}", "20010db800000000000000000000000");
    let (_, fields) = decapsulate(&ipv4_in_ipv6);
    fields.assert(&format!("{INNER_FIELDS} outer_srcIP=2001:db8::1 outer_destIP=2001:db8::2"));
}

#[test]
fn a_control_message_is_not_opened_and_an_inner_frame_without_ip_has_no_addresses() {
    for (protocol, payload) in [
        // A GRE keepalive, a PPTP acknowledgment, and an LCP message in PPTP.
        (47, "0000 0000".into()),
        (47, "2081 880b 0000 0009 00000001".into()),
        (47, "3001 880b 0008 0009 00000001 ff03 c021 09000004".into()),
        // A GTP echo request.
        (17, "0868 0868 0014 0000 3201 0004 00000000 00010000".into()),
        // Datagrams to the VXLAN port that are too short, or that come from port 53 and contain no IP.
        (17, "c000 12b5 000a 0000 0800".into()),
        (17, format!("0035 12b5 0000 0000 08000000 00002a00 {MACS} 0806 0001")),
    ] {
        let (frame, fields) = decapsulate(&outer_packet(protocol, UNFRAGMENTED, &payload));
        fields.assert(&format!("srcIP=192.0.2.1 protocol={protocol} tunnel="));
        assert_eq!(frame.error, None, "{payload}");
    }
    let arp_in_vxlan = format!("c000 12b5 0000 0000 08000000 00002a00 {MACS} 0806 0001");
    let (_, fields) = decapsulate(&outer_packet(17, UNFRAGMENTED, &arp_in_vxlan));
    fields.assert("ipversion= srcIP= protocol= destPort= tunnel_id=42 outer_srcIP=192.0.2.1");
}

#[test]
fn nested_tunnels_are_opened_up_to_the_limit() {
    let nested_in_gre = |depth| {
        (0..depth).fold(INNER.to_owned(), |packet, _| outer_packet(47, UNFRAGMENTED, &format!("0000 0800 {packet}")))
    };
    let (_, fields) = decapsulate(&nested_in_gre(MAX_TUNNEL_DEPTH));
    fields.assert(INNER_FIELDS);

    let (frame, fields) = decapsulate(&nested_in_gre(MAX_TUNNEL_DEPTH + 1));
    assert_eq!(frame.error, Some(DecodeError::NestedTooDeep));
    assert_eq!(fields.get("protocol"), "47");
}

#[test]
fn an_mpls_payload_is_ip_even_if_its_source_address_looks_like_an_ethertype() {
    let buffer = from_hex(&format!("{MACS} 8847 00010140 {}", INNER.replace("0a000001", "08000001")));
    let frame = Frame::decode_general(capture_record(LinkType::Ethernet, 46, 46), &buffer);
    FieldTexts::read(frame, &buffer).assert("srcIP=8.0.0.1 destPort=53");
}

#[test]
fn a_truncated_ipv6_header_still_has_a_protocol() {
    let buffer = from_hex("60000000 0008 11 40 20010db8");
    let frame = Frame::decode_general(capture_record(LinkType::Ip, 12, 48), &buffer);
    FieldTexts::read(frame, &buffer).assert("protocol=17 ttl=64 srcIP=");
}

prop_compose! {
    /// A link number and a frame that has up to two nested tunnels, with up to four bytes replaced.
    fn corrupt_header_stack()(
        link in prop::sample::select(link_examples()),
        tunnels in prop::collection::vec(prop::sample::select(tunnel_examples()), 0..3),
        changes in prop::collection::vec(
            (any::<prop::sample::Index>(), prop_oneof![any::<u8>(), 0..2u8, Just(255)]),
            0..5,
        ),
    ) -> (u16, Vec<u8>) {
        let mut packet = INNER.to_owned();
        for tunnel in tunnels {
            packet = outer_packet(tunnel.outer_protocol, UNFRAGMENTED, &format!("{} {packet}", tunnel.headers));
        }
        let mut frame = from_hex(&format!("{} {packet}", link.headers));
        for (index, new_byte) in changes {
            *index.get_mut(&mut frame) = new_byte;
        }
        (link.link_number, frame)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn decoding_never_panics_or_depends_on_bytes_that_were_not_captured(
        (link_number, bytes) in prop_oneof![
            4 => corrupt_header_stack(),
            1 => (0..280u16, prop::collection::vec(any::<u8>(), 1..90)),
        ],
        snap_length in 0..400usize,
        wire_length in prop_oneof![0..400usize, Just(u32::MAX as usize)],
    ) {
        let record = capture_record(LinkType::from_number(link_number), bytes.len().min(snap_length), wire_length);
        let read_everything = |buffer: &[u8]| {
            let mut frame = decode(record, buffer);
            let plain_ethernet = frame.as_plain_ethernet(buffer, &mut Vec::new()).to_vec();
            let tunnel_name = frame.tunnel_name(buffer);
            frame.decapsulate(buffer);
            let packet_hash = frame.digest(buffer, 0).packet;
            (plain_ethernet, tunnel_name, packet_hash, FieldTexts::read(frame, buffer))
        };
        prop_assert_eq!(read_everything(&bytes[..record.caplen as usize]), read_everything(&bytes));
    }
}
