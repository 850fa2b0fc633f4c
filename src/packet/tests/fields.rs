//! Tests the IP and transport fields by example, against `etherparse`, and on corrupt and truncated frames.

use etherparse::{LaxNetSlice, LaxSlicedPacket, PacketBuilder, TransportSlice, VlanId};
use proptest::prelude::*;

use super::support::{FieldTexts, capture_record, decode, from_hex};
use crate::packet::decode::fast_path;
use crate::packet::schema::field;
use crate::packet::{CaptureRecord, FIELDS, Frame, LinkType};
use crate::types::address;

fn fields_of(record: CaptureRecord, buffer: &[u8]) -> FieldTexts {
    FieldTexts::read(decode(record, buffer), buffer)
}

/// The fields of an Ethernet frame that was captured in full.
fn ethernet_fields(frame: &[u8]) -> FieldTexts {
    fields_of(capture_record(LinkType::Ethernet, frame.len(), frame.len()), frame)
}

/// A first fragment with IPv4 options, TCP options, the payload "hi", and two bytes of Ethernet padding.
const TCP_WITH_OPTIONS: &str = "0200000000020a0b0c0d0e0f 0800 46b8 0032 1234 2000 40 06 0000 7f000001 7f000002 01010100
                                0400 0050 00000005 00000006 6029 0700 0000 0000 01010101 6869 0000";

#[test]
fn each_field_reads_the_correct_bytes() {
    let frame = from_hex(TCP_WITH_OPTIONS);
    let fields = ethernet_fields(&frame);
    fields.assert("len=66 srcMAC=0a:0b:0c:0d:0e:0f destMAC=02:00:00:00:00:02 ethertype=2048 vlan= ipversion=4 ttl=64");
    fields.assert("dscp=46 total_length=50 hdr_length=24 id=4660 offset=0 is_fragment=true srcPort=1024 destPort=80");
    fields.assert("sequence_number=5 ack_number=6 flags=41 fin=true syn=false psh=true ack=false urg=true window=1792");
    fields.assert("data_length=2 payload=hi icmp_type=");

    let truncated_to = |caplen| fields_of(capture_record(LinkType::Ethernet, caplen, 66), &frame);
    truncated_to(30).assert("protocol=6 srcIP=127.0.0.1 destIP= srcPort=");
    truncated_to(42).assert("destIP=127.0.0.2 destPort=80 flags= payload=");
}

#[test]
fn a_later_fragment_has_a_protocol_but_no_ports() {
    let ethernet_and_ipv6 = "020000000002020000000001 86dd 6b800000 0018 00 40
                             20010db8000000000000000000000001 00000000000000000000000000000001";
    // The IPv6 header is followed by a Hop-by-Hop Options header, a Fragment header and 8 bytes of UDP.
    let with_offset_and_flags = |bits: &str| {
        ethernet_fields(&from_hex(&format!(
            "{ethernet_and_ipv6} 2c00000000000000 1100 {bits} 00000009 0035003600080000"
        )))
    };
    with_offset_and_flags("0001")
        .assert("protocol=17 srcPort=53 offset=0 is_fragment=true id=9 hdr_length=56 dscp=46 total_length=64");
    with_offset_and_flags("0010")
        .assert("protocol=17 srcPort= offset=16 is_fragment=true srcIP=2001:db8::1 destIP=::1");
}

#[test]
fn an_offloaded_packet_takes_its_length_from_the_frame() {
    let frame = from_hex(&TCP_WITH_OPTIONS.replace("0032", "0000"));
    fields_of(capture_record(LinkType::Ethernet, 66, 80_014), &frame)
        .assert("bytes=80000 destPort=80 data_length=79952");
}

#[test]
fn index_constants_refer_to_the_intended_fields() {
    let columns = [field::TIME_NS, field::LEN, field::INTERFACE, field::SOURCE_ADDRESS, field::DESTINATION_ADDRESS];
    assert_eq!(columns.map(|column| FIELDS[column].name), ["time_ns", "len", "iface", "srcIP", "destIP"]);
    let tunnel_fields: Vec<&str> = FIELDS[field::TUNNEL_FIELDS].iter().map(|field| field.name).collect();
    assert_eq!(tunnel_fields, ["tunnel", "tunnel_id", "outer_srcIP", "outer_destIP"]);
}

prop_compose! {
    /// A valid Ethernet frame with up to two VLAN tags, either IP version, and TCP, UDP or ICMP.
    fn valid_frame()(
        tag_count in 0..3,
        is_v6: bool,
        transport in 0..3,
        addresses: [[u8; 16]; 2],
        ports: [u16; 2],
        ttl: u8,
        payload in prop::collection::vec(any::<u8>(), 0..40),
    ) -> Vec<u8> {
        let [v4_source, v4_destination] = addresses.map(|address| *address.first_chunk().unwrap());
        // This is a macro because the builder has a different type with and without VLAN tags.
        macro_rules! add_ip {
            ($builder:expr) => {
                if is_v6 {
                    $builder.ipv6(addresses[0], addresses[1], ttl)
                } else {
                    $builder.ipv4(v4_source, v4_destination, ttl)
                }
            };
        }
        let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
        let vlan_id = |id| VlanId::try_new(id).unwrap();
        let ip = match tag_count {
            0 => add_ip!(ethernet),
            1 => add_ip!(ethernet.single_vlan(vlan_id(7))),
            _ => add_ip!(ethernet.double_vlan(vlan_id(7), vlan_id(8))),
        };
        let mut frame = Vec::new();
        let written = match transport {
            0 => ip.tcp(ports[0], ports[1], 9, 10).syn().write(&mut frame, &payload),
            1 => ip.udp(ports[0], ports[1]).write(&mut frame, &payload),
            _ if is_v6 => ip.icmpv6_echo_request(1, 2).write(&mut frame, &payload),
            _ => ip.icmpv4_echo_request(1, 2).write(&mut frame, &payload),
        };
        written.unwrap();
        frame
    }
}

prop_compose! {
    /// A valid frame with up to three header bytes replaced. The new bytes favour small lengths, and the protocol
    /// numbers of the Fragment header (44) and the Authentication Header (51).
    fn corrupt_frame()(
        mut frame in valid_frame(),
        changes in prop::collection::vec((12..70usize, prop_oneof![any::<u8>(), 0..3u8, Just(44), Just(51)]), 0..4),
    ) -> Vec<u8> {
        for (offset, new_byte) in changes {
            if let Some(byte) = frame.get_mut(offset) {
                *byte = new_byte;
            }
        }
        frame
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4000))]

    #[test]
    fn fields_agree_with_etherparse(frame in valid_frame()) {
        let fields = ethernet_fields(&frame);
        let expected = LaxSlicedPacket::from_ethernet(&frame).unwrap();
        let (source, destination, ttl) = match expected.net.as_ref().unwrap() {
            LaxNetSlice::Ipv4(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into(), ip.header().ttl())
            }
            LaxNetSlice::Ipv6(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into(), ip.header().hop_limit())
            }
            LaxNetSlice::Arp(_) => unreachable!(),
        };
        let (ports, payload) = match expected.transport.as_ref().unwrap() {
            TransportSlice::Tcp(tcp) => (Some((tcp.source_port(), tcp.destination_port())), tcp.payload()),
            TransportSlice::Udp(udp) => (Some((udp.source_port(), udp.destination_port())), udp.payload()),
            TransportSlice::Icmpv4(icmp) => (None, icmp.payload()),
            TransportSlice::Icmpv6(icmp) => (None, icmp.payload()),
            _ => unreachable!(),
        };
        prop_assert_eq!(fields.get("srcIP"), address::from_ip(source).to_string());
        prop_assert_eq!(fields.get("destIP"), address::from_ip(destination).to_string());
        prop_assert_eq!(fields.get("ttl"), ttl.to_string());
        prop_assert_eq!(fields.get("protocol"), expected.ip_payload().unwrap().ip_number.0.to_string());
        prop_assert_eq!(fields.get("srcPort").parse().ok().zip(fields.get("destPort").parse().ok()), ports);
        prop_assert_eq!(fields.get("data_length"), payload.len().to_string());
        prop_assert_eq!(fields.get("vlan").parse().ok(), expected.vlan_ids().first().map(|id| id.value()));
    }

    #[test]
    fn the_fast_path_agrees_with_the_general_decoder(frame in corrupt_frame(), snap_length in 0..160usize) {
        let record = capture_record(LinkType::Ethernet, frame.len().min(snap_length), frame.len());
        if let Some(fast) = fast_path::decode(record, &frame) {
            prop_assert_eq!(fast, Frame::decode_general(record, &frame));
        }
    }

    #[test]
    fn no_field_depends_on_bytes_that_were_not_captured(
        frame in corrupt_frame(),
        snap_length in 0..130usize,
        skipped_bytes in 0..19usize,
        wire_length in 0..200usize,
        link_number in prop::sample::select(&[1, 1, 1, 113, 276, 0, 101, 999][..]),
    ) {
        // For links other than Ethernet, a random start sometimes puts the IP header where that link expects it.
        let frame = if link_number == 1 { &frame[..] } else { &frame[skipped_bytes..] };
        let record = capture_record(LinkType::from_number(link_number), frame.len().min(snap_length), wire_length);
        let captured_only = fields_of(record, &frame[..record.caplen as usize]);
        let with_later_bytes = fields_of(record, frame);
        for field in &FIELDS {
            prop_assert_eq!(captured_only.get(field.name), with_later_bytes.get(field.name), "{}", field.name);
        }
    }
}
