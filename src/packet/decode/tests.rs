//! The decoder against itself and against etherparse's own slicer, on frames that are nearly right.

use etherparse::{LaxNetSlice, LaxSlicedPacket, PacketBuilder, TransportSlice, VlanId};
use proptest::prelude::*;

use super::fast_path;
use crate::packet::schema::field;
use crate::packet::*;
use crate::types::{Column, address};

pub fn record(link: LinkType, caplen: usize, len: usize) -> CaptureRecord {
    CaptureRecord { time: 5, caplen: caplen as u32, len: len as u32, link, ..CaptureRecord::default() }
}

/// Every field of a frame, as text, by name. The buffer may go on past the frame.
fn fields(record: CaptureRecord, buffer: &[u8]) -> impl Fn(&str) -> String + use<> {
    let mut list = Vec::with_capacity(1);
    Frame::decode(record, buffer, &mut list);
    fields_after(list[0], buffer)
}

/// The same, of a frame that has been decoded.
pub fn fields_after(frame: Frame, buffer: &[u8]) -> impl Fn(&str) -> String + use<> {
    let read = |field: &field::Field| {
        let mut column = Column::default();
        (field.read)(&Frames { list: &[frame], buffer, interfaces: &[] }, &[0], &mut column);
        assert_eq!(column.ty, field.ty);
        column.cell(0).display(field.ty).to_string()
    };
    let values: Vec<String> = FIELDS.iter().map(read).collect();
    move |name| values[FIELDS.iter().position(|field| field.name == name).unwrap()].clone()
}

fn whole(frame: &[u8]) -> impl Fn(&str) -> String + use<> {
    fields(record(LinkType::Ethernet, frame.len(), frame.len()), frame)
}

prop_compose! {
    fn valid_frame()(tags in 0..3, is_v6: bool, transport in 0..3, addresses: [[u8; 16]; 2], ports: [u16; 2], ttl: u8,
                     payload in prop::collection::vec(any::<u8>(), 0..40)) -> Vec<u8> {
        let (link, id) = (PacketBuilder::ethernet2([2; 6], [4; 6]), |id| VlanId::try_new(id).unwrap());
        let [v4_source, v4_destination] = addresses.map(|address| *address.first_chunk().unwrap());
        macro_rules! ip {
            ($link:expr) => { if is_v6 { $link.ipv6(addresses[0], addresses[1], ttl) } else { $link.ipv4(v4_source, v4_destination, ttl) } };
        }
        let ip = match tags { 0 => ip!(link), 1 => ip!(link.single_vlan(id(7))), _ => ip!(link.double_vlan(id(7), id(8))) };
        let mut frame = Vec::new();
        match transport {
            0 => ip.tcp(ports[0], ports[1], 9, 10).syn().write(&mut frame, &payload),
            1 => ip.udp(ports[0], ports[1]).write(&mut frame, &payload),
            _ if is_v6 => ip.icmpv6_echo_request(1, 2).write(&mut frame, &payload),
            _ => ip.icmpv4_echo_request(1, 2).write(&mut frame, &payload),
        }.unwrap();
        frame
    }
}

prop_compose! {
    fn mangled_frame()(mut frame in valid_frame(),
                       changes in prop::collection::vec((12..70usize, prop_oneof![any::<u8>(), 0..3u8, Just(44), Just(51)]), 0..4)) -> Vec<u8> {
        changes.into_iter().for_each(|(at, byte)| frame.get_mut(at).into_iter().for_each(|old| *old = byte));
        frame
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4000))]

    #[test]
    fn fields_agree_with_etherparse(frame in valid_frame()) {
        let (field, sliced) = (whole(&frame), LaxSlicedPacket::from_ethernet(&frame).unwrap());
        let (source, destination, ttl) = match sliced.net.as_ref().unwrap() {
            LaxNetSlice::Ipv4(ip) => (ip.header().source_addr().into(), ip.header().destination_addr().into(), ip.header().ttl()),
            LaxNetSlice::Ipv6(ip) => (ip.header().source_addr().into(), ip.header().destination_addr().into(), ip.header().hop_limit()),
            LaxNetSlice::Arp(_) => unreachable!(),
        };
        let (ports, payload) = match sliced.transport.as_ref().unwrap() {
            TransportSlice::Tcp(tcp) => (Some((tcp.source_port(), tcp.destination_port())), tcp.payload()),
            TransportSlice::Udp(udp) => (Some((udp.source_port(), udp.destination_port())), udp.payload()),
            TransportSlice::Icmpv4(icmp) => (None, icmp.payload()),
            TransportSlice::Icmpv6(icmp) => (None, icmp.payload()),
            _ => unreachable!(),
        };
        prop_assert_eq!(["srcIP", "destIP"].map(&field), [source, destination].map(|ip| address::from_ip(ip).to_string()));
        prop_assert_eq!(field("ttl"), ttl.to_string());
        prop_assert_eq!(field("protocol"), sliced.ip_payload().unwrap().ip_number.0.to_string());
        prop_assert_eq!(field("srcPort").parse().ok().zip(field("destPort").parse().ok()), ports);
        prop_assert_eq!(field("data_length"), payload.len().to_string());
        prop_assert_eq!(field("vlan").parse().ok(), sliced.vlan_ids().first().map(|id| id.value()));
    }

    #[test]
    fn the_fast_path_agrees_with_the_general_one(frame in mangled_frame(), cut in 0..160usize) {
        let record = record(LinkType::Ethernet, frame.len().min(cut), frame.len());
        prop_assert!(fast_path::decode(record, &frame).is_none_or(|fast| fast == Frame::opened(record, &frame)));
    }

    #[test]
    fn no_field_reads_past_what_was_captured(frame in mangled_frame(), cut in 0..130usize, skip in 0..19usize, len in 0..200usize,
                                             link in prop::sample::select(&[1, 1, 1, 113, 276, 0, 101, 999][..])) {
        let frame = &frame[if link == 1 { 0 } else { skip }..];
        let record = record(LinkType::from_number(link), frame.len().min(cut), len);
        let (alone, followed) = (fields(record, &frame[..record.caplen as usize]), fields(record, frame));
        for field in &FIELDS {
            prop_assert_eq!(alone(field.name), followed(field.name), "{}", field.name);
        }
    }
}

pub fn bytes(hex: &str) -> Vec<u8> {
    let digits = hex.replace([' ', '\n'], "");
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

pub fn check(field: impl Fn(&str) -> String, expected: &str) {
    for (name, value) in expected.split(' ').map(|pair| pair.split_once('=').unwrap()) {
        assert_eq!(field(name), value, "{name}");
    }
}

const TCP_WITH_OPTIONS: &str = "0200000000020a0b0c0d0e0f 0800 46b8 0032 1234 2000 40 06 0000 7f000001 7f000002 01010100
                                0400 0050 00000005 00000006 6029 0700 0000 0000 01010101 6869 0000";

#[test]
fn each_field_reads_its_own_bytes() {
    let frame = bytes(TCP_WITH_OPTIONS);
    check(
        whole(&frame),
        "len=66 srcMAC=0a:0b:0c:0d:0e:0f destMAC=02:00:00:00:00:02 ethertype=2048 vlan= ipversion=4 ttl=64",
    );
    check(
        whole(&frame),
        "dscp=46 total_length=50 hdr_length=24 id=4660 offset=0 is_fragment=true srcPort=1024 destPort=80",
    );
    check(
        whole(&frame),
        "sequence_number=5 ack_number=6 flags=41 fin=true syn=false psh=true ack=false urg=true window=1792",
    );
    check(whole(&frame), "data_length=2 payload=hi icmp_type=");
    let cut = |caplen| fields(record(LinkType::Ethernet, caplen, 66), &frame);
    check(cut(30), "protocol=6 srcIP=127.0.0.1 destIP= srcPort=");
    check(cut(42), "destIP=127.0.0.2 destPort=80 flags= payload=");
}

#[test]
fn a_later_fragment_has_a_protocol_and_no_ports() {
    let head = "020000000002020000000001 86dd 6b800000 0018 00 40 20010db8000000000000000000000001 00000000000000000000000000000001";
    let with_offset =
        |offset: &str| whole(&bytes(&format!("{head} 2c00000000000000 1100 {offset} 00000009 0035003600080000")));
    check(
        with_offset("0001"),
        "protocol=17 srcPort=53 offset=0 is_fragment=true id=9 hdr_length=56 dscp=46 total_length=64",
    );
    check(with_offset("0010"), "protocol=17 srcPort= offset=16 is_fragment=true srcIP=2001:db8::1 destIP=::1");
}

#[test]
fn an_offloaded_packet_takes_its_length_from_the_frame() {
    let frame = bytes(&TCP_WITH_OPTIONS.replace("0032", "0000"));
    check(fields(record(LinkType::Ethernet, 66, 80_014), &frame), "bytes=80000 destPort=80 data_length=79952");
}

#[test]
fn the_named_columns_are_the_fields_they_name() {
    let names = [field::TIME_NS, field::LEN, field::INTERFACE, field::SOURCE_ADDRESS, field::DESTINATION_ADDRESS]
        .map(|at| FIELDS[at].name);
    assert_eq!(names, ["time_ns", "len", "iface", "srcIP", "destIP"]);
    assert!(FIELDS[field::OF_TUNNELS].iter().map(|field| field.name).eq([
        "tunnel",
        "tunnel_id",
        "outer_srcIP",
        "outer_destIP"
    ]));
}
