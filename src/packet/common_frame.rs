//! The fast path: Ethernet, at most one tag, IP without options, and a whole TCP, UDP or ICMP header.
//!
//! Anything else is declined, and takes the general decoder.

use super::ethernet::{self, ETHERTYPE};
use super::frame::JUMBO_BYTES;
use super::{Frame, Link, Record, ipv4, ipv6, layer, transport};

/// The bytes that are looked at. They may run past the frame, whose length is checked last.
const HEAD_BYTES: usize = 40;
/// So that one comparison declines both a packet that is too short and one that an offload has merged.
const MOST_DATA_BYTES: usize = JUMBO_BYTES - ipv6::HEADER_BYTES - 20;

#[inline(always)]
pub fn decode(record: Record, buffer: &[u8]) -> Option<Frame> {
    let head: &[u8; HEAD_BYTES] = buffer.get(record.start as usize..)?.first_chunk()?;
    let half = |at: usize| u16::from_be_bytes([head[at], head[at + 1]]);
    let network = ETHERTYPE + 2 + if half(ETHERTYPE) == ethernet::VLAN { ethernet::TAG_BYTES } else { 0 };
    let mut ipv4_addresses = Default::default();
    let (version, protocol, header_bytes, total_length): (_, _, _, usize) = match half(network - 2) {
        ethernet::IPV4 if head[network] == 0x45 && half(network + ipv4::FRAGMENT) & ipv4::OFFSET_MASK == 0 => {
            ipv4_addresses = ipv4::addresses(&head[network..])?;
            (
                layer::IPV4 | layer::IPV4_ADDRESSES,
                head[network + ipv4::PROTOCOL],
                ipv4::HEADER_BYTES,
                half(network + ipv4::TOTAL_LENGTH).into(),
            )
        }
        ethernet::IPV6 if head[network] >> 4 == 6 => {
            let total_length = ipv6::HEADER_BYTES + usize::from(half(network + ipv6::PAYLOAD_LENGTH));
            (layer::IPV6, head[network + ipv6::NEXT_HEADER], ipv6::HEADER_BYTES, total_length)
        }
        _ => return None,
    };
    let (kind, fixed_bytes) = transport::kind(protocol);
    let headers = header_bytes + usize::from(fixed_bytes);
    let is_whole = total_length.wrapping_sub(headers) <= MOST_DATA_BYTES && record.caplen as usize >= network + headers;
    (record.link == Link::Ethernet && kind != 0 && is_whole).then(|| Frame {
        layers: layer::FRAME | layer::PROTOCOL | version | kind,
        network: network as u16,
        transport: (network + header_bytes) as u16,
        protocol,
        ipv4_addresses,
        transport_bytes: fixed_bytes,
        ..Frame::unopened(record)
    })
}
