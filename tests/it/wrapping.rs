//! Puts the packets of `traffic` behind labels, inside tunnels and on other links.

use crate::traffic::{Packet, SECOND, UDP, host};

const MACS: usize = 12;

/// The IP packet of an untagged frame, without the link's padding.
pub fn bare(packet: &Packet) -> Vec<u8> {
    let mut ip = Packet { tags: Vec::new(), ..packet.clone() }.frame().split_off(MACS + 2);
    let stated = |at: usize| usize::from(u16::from_be_bytes([ip[at], ip[at + 1]]));
    ip.truncate(if ip[0] >> 4 == 4 { stated(2) } else { 40 + stated(4) });
    ip
}

/// Its frame, with `headers` between its tags and its IP header.
pub fn behind(packet: &Packet, headers: &[u8]) -> Vec<u8> {
    [&packet.frame()[..MACS + 4 * packet.tags.len()], headers, &bare(packet)].concat()
}

pub fn mpls(packet: &Packet, labels: u8) -> Vec<u8> {
    let entries = (1..=labels).flat_map(|n| [0, n, u8::from(n == labels), 64]);
    behind(packet, &[0x88, 0x47].into_iter().chain(entries).collect::<Vec<_>>())
}

pub fn pseudowire(packet: &Packet) -> Vec<u8> {
    [&packet.frame()[..MACS], &[0x88, 0x47, 0, 1, 1, 64, 0, 0, 0, 0], &packet.frame()].concat()
}

pub fn pppoe(packet: &Packet) -> Vec<u8> {
    let ip = bare(packet);
    let [high, low] = (ip.len() as u16 + 2).to_be_bytes();
    behind(packet, &[0x88, 0x64, 0x11, 0, 0, 42, high, low, 0, if ip[0] >> 4 == 4 { 0x21 } else { 0x57 }])
}

/// From 127.0.0.201 to 127.0.0.202, with the VNI 42.
pub fn vxlan(packet: &Packet) -> Packet {
    let payload = [&[8, 0, 0, 0, 0, 0, 42, 0], &packet.frame()[..]].concat();
    Packet { protocol: UDP, ports: (50_000, 4789), payload, ..Packet::tcp(packet.time, host(201), host(202)) }
}

/// A pcap file of frames on the link with this number, each with its time and cut to `snap` bytes.
pub fn capture(link: u32, snap: usize, frames: impl IntoIterator<Item = (i64, Vec<u8>)>) -> Vec<u8> {
    let mut file = [0xa1b2_3c4d, 0x0004_0002, 0, 0, 262_144, link].map(u32::to_le_bytes).concat();
    for (time, frame) in frames {
        let kept = &frame[..frame.len().min(snap)];
        let header = [(time / SECOND) as u32, (time % SECOND) as u32, kept.len() as u32, frame.len() as u32];
        file.extend(header.map(u32::to_le_bytes).as_flattened().iter().chain(kept));
    }
    file
}
