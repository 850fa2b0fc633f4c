//! Encapsulates test packets in MPLS, PPPoE and VXLAN, and writes captures of other link types.

use crate::packets::{Packet, UDP, host, pcap_header, write_pcap_record};

/// The length of the two MAC addresses that start an Ethernet frame.
const MAC_BYTES: usize = 12;
const ETHERTYPE_MPLS: [u8; 2] = [0x88, 0x47];
const ETHERTYPE_PPPOE_SESSION: [u8; 2] = [0x88, 0x64];

pub const LINKTYPE_RAW: u32 = 101;

pub fn is_ipv4(ip_packet: &[u8]) -> bool {
    ip_packet[0] >> 4 == 4
}

/// Encodes only the IP packet, without the Ethernet header, VLAN tags or padding.
pub fn raw_ip(packet: &Packet) -> Vec<u8> {
    let untagged = Packet { tags: Vec::new(), ..packet.clone() };
    let mut ip = untagged.frame().split_off(MAC_BYTES + 2);
    let read_length = |offset: usize| usize::from(u16::from_be_bytes([ip[offset], ip[offset + 1]]));
    let length = if is_ipv4(&ip) { read_length(2) } else { 40 + read_length(4) };
    ip.truncate(length);
    ip
}

/// Encodes a frame with `headers` between the VLAN tags and the IP header. `headers` starts with an EtherType.
pub fn frame_with_headers(packet: &Packet, headers: &[u8]) -> Vec<u8> {
    [&packet.frame()[..MAC_BYTES + 4 * packet.tags.len()], headers, &raw_ip(packet)].concat()
}

/// Encodes a frame with a stack of MPLS labels: 16, 32, 48 and so on.
pub fn mpls(packet: &Packet, label_count: u8) -> Vec<u8> {
    let mut headers = ETHERTYPE_MPLS.to_vec();
    for n in 1..=label_count {
        let is_bottom_of_stack = n == label_count;
        headers.extend([0, n, is_bottom_of_stack.into(), 64]);
    }
    frame_with_headers(packet, &headers)
}

/// Encodes the packet's complete frame inside an Ethernet-over-MPLS pseudowire.
pub fn pseudowire(packet: &Packet) -> Vec<u8> {
    let frame = packet.frame();
    let label = [0, 1, 1, 64];
    let control_word = [0; 4];
    [&frame[..MAC_BYTES], &ETHERTYPE_MPLS, &label, &control_word, &frame].concat()
}

/// Encodes a frame of PPPoE session 42.
pub fn pppoe(packet: &Packet) -> Vec<u8> {
    let ip = raw_ip(packet);
    let ppp_protocol: u16 = if is_ipv4(&ip) { 0x21 } else { 0x57 };
    let mut headers = ETHERTYPE_PPPOE_SESSION.to_vec();
    headers.extend([0x11, 0, 0, 42]); // Version, type, code and session ID
    headers.extend((ip.len() as u16 + 2).to_be_bytes());
    headers.extend(ppp_protocol.to_be_bytes());
    frame_with_headers(packet, &headers)
}

/// Wraps the packet in a VXLAN tunnel from 127.0.0.201 to 127.0.0.202, with VNI 42.
pub fn vxlan(packet: &Packet) -> Packet {
    let payload = [&[8, 0, 0, 0, 0, 0, 42, 0], &packet.frame()[..]].concat();
    Packet { protocol: UDP, ports: (50_000, 4789), payload, ..Packet::tcp(packet.time, host(201), host(202)) }
}

/// Encodes `(time, frame)` pairs as a pcap file of any link type, truncating each frame to `snap_length` bytes.
pub fn pcap_from_frames(
    link_type: u32,
    snap_length: usize,
    frames: impl IntoIterator<Item = (i64, Vec<u8>)>,
) -> Vec<u8> {
    let mut file = pcap_header(link_type);
    for (time, frame) in frames {
        write_pcap_record(&mut file, time, &frame, snap_length);
    }
    file
}
