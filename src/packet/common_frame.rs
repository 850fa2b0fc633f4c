//! The fast path: Ethernet, at most one tag, IP without options, and a whole TCP, UDP or ICMP header.
//!
//! Real traffic mixes these at random, so they are told apart by arithmetic and not by branches,
//! which would be mispredicted. Anything else is declined, and takes the general decoder.

use super::{Frame, Link, Record, ipv4, ipv6, layer, link, transport};

/// The bytes that are looked at. They may run past the frame, whose length is checked last.
const HEAD_BYTES: usize = 32;

#[inline(always)]
pub fn decode(record: Record, buffer: &[u8]) -> Option<Frame> {
    let start = record.start as usize;
    let head: &[u8; HEAD_BYTES] = buffer.get(start..start + HEAD_BYTES)?.first_chunk()?;
    let half = |at: usize| u16::from_be_bytes([head[at], head[at + 1]]);

    let network = 14 + 4 * usize::from(half(12) == link::VLAN);
    let (ethertype, version) = (half(network - 2), head[network]);
    let is_v4 =
        (ethertype == link::IPV4) & (version == 0x45) & (half(network + ipv4::FRAGMENT) & ipv4::OFFSET_MASK == 0);
    let is_v6 = (ethertype == link::IPV6) & (version >> 4 == 6);

    let six = usize::from(is_v6);
    let protocol = head[network + ipv4::PROTOCOL - six * (ipv4::PROTOCOL - ipv6::NEXT_HEADER)];
    let (kind, fixed_bytes) = transport::kind(protocol);
    let transport = network + ipv4::HEADER_BYTES + six * (ipv6::HEADER_BYTES - ipv4::HEADER_BYTES);
    let stated = usize::from(half(network + ipv4::TOTAL_LENGTH + six * (ipv6::PAYLOAD_LENGTH - ipv4::TOTAL_LENGTH)));
    let whole = (stated + six * ipv4::HEADER_BYTES >= ipv4::HEADER_BYTES + usize::from(fixed_bytes))
        & (record.caplen as usize >= transport + usize::from(fixed_bytes));

    ((record.link == Link::Ethernet) & (is_v4 | is_v6) & (kind != 0) & whole).then(|| Frame {
        layers: layer::FRAME | layer::PROTOCOL | layer::IPV4 << six | kind,
        network: network as u16,
        transport: transport as u16,
        protocol,
        transport_bytes: fixed_bytes,
        ..Frame::unopened(record)
    })
}
