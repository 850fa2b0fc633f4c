//! The fast path: Ethernet, at most one tag, IP without options, and a whole TCP, UDP or ICMP header.
//!
//! Anything else is declined, and takes the general decoder.

use std::hint::select_unpredictable;

use super::frame::{CaptureRecord, Frame, JUMBO_BYTES, layer};
use crate::packet::ip::{ipv4, ipv6, transport};
use crate::packet::link::LinkType;
use crate::packet::link::ethernet::{self, ETHERTYPE};

/// The bytes that are looked at. They may run past the frame, whose length is checked last.
pub const HEAD_BYTES: usize = 40;
/// So that one comparison declines both a packet that is too short and one that an offload has merged.
const MAX_DATA_BYTES: u32 = (JUMBO_BYTES - ipv6::HEADER_BYTES - 20) as u32;

/// What follows from the IP version and the protocol.
#[derive(Clone, Copy)]
struct Shape {
    layers: u16,
    header_bytes: u16,
    protocol: u8,
    transport_bytes: u8,
    /// What the IP header states as its length if there is no data, and the bytes of both headers.
    least_stated: u32,
    both_bytes: u32,
}

/// Traffic mixes versions and protocols at random, so they index this and are never branched on.
static SHAPES: [Shape; 512] = {
    let mut shapes =
        [Shape { layers: 0, header_bytes: 0, protocol: 0, transport_bytes: 0, least_stated: 1 << 30, both_bytes: 0 };
            512];
    let mut at = 0;
    while at < shapes.len() {
        let ((kind, transport_bytes), is_v6) = (transport::kind(at as u8), at >= 256);
        let (version, header_bytes) = if is_v6 {
            (layer::IPV6, ipv6::HEADER_BYTES)
        } else {
            (layer::IPV4 | layer::IPV4_ADDRESSES, ipv4::HEADER_BYTES)
        };
        let both_bytes = header_bytes as u32 + transport_bytes as u32;
        if kind != 0 {
            let (layers, least_stated) = (
                layer::FRAME | layer::PROTOCOL | version | kind,
                if is_v6 { transport_bytes as u32 } else { both_bytes },
            );
            shapes[at] = Shape {
                layers,
                header_bytes: header_bytes as u16,
                protocol: at as u8,
                transport_bytes,
                least_stated,
                both_bytes,
            };
        }
        at += 1;
    }
    shapes
};

#[inline(always)]
pub fn decode(record: CaptureRecord, buffer: &[u8]) -> Option<Frame> {
    decode_head(record, buffer.get(record.start as usize..)?.first_chunk()?)
}

/// Takes the frame's first bytes.
#[inline(always)]
pub fn decode_head(record: CaptureRecord, head: &[u8; HEAD_BYTES]) -> Option<Frame> {
    /// Where the second word begins in the IP header. It has the lengths, the protocols and IPv4's offset.
    const SECOND: usize = 2;
    let is_tagged = head[ETHERTYPE..ETHERTYPE + 2] == ethernet::VLAN.to_be_bytes();
    let network = ethernet::HEADER_BYTES + usize::from(is_tagged) * ethernet::TAG_BYTES;
    let word = |at: usize| head[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    let (first, second) = (word(network - 2), word(network + SECOND));
    let begins = |ethertype: u16, version_byte: u64| u64::from(ethertype.swap_bytes()) | version_byte << 16;
    let offset_bits = u64::from(ipv4::OFFSET_MASK.swap_bytes()) << (8 * (ipv4::FRAGMENT - SECOND));
    let is_v6 = first & 0xf0_ffff == begins(ethernet::IPV6, 0x60);
    let seen = select_unpredictable(is_v6, begins(ethernet::IPV4, 0x45), first & 0xff_ffff | second & offset_bits);

    let field = |[v4, v6]: [usize; 2]| {
        select_unpredictable(is_v6, second >> (8 * (v6 - SECOND)), second >> (8 * (v4 - SECOND)))
    };
    let shape = &SHAPES[usize::from(is_v6) << 8 | usize::from(field([ipv4::PROTOCOL, ipv6::NEXT_HEADER]) as u8)];
    let stated = u32::from((field([ipv4::TOTAL_LENGTH, ipv6::PAYLOAD_LENGTH]) as u16).swap_bytes());
    let is_whole =
        stated.wrapping_sub(shape.least_stated) <= MAX_DATA_BYTES && record.caplen >= network as u32 + shape.both_bytes;
    if seen != begins(ethernet::IPV4, 0x45) || !is_whole || record.link != LinkType::Ethernet {
        return None;
    }
    Some(Frame {
        layers: shape.layers,
        network: network as u16,
        transport: network as u16 + shape.header_bytes,
        protocol: shape.protocol,
        transport_bytes: shape.transport_bytes,
        ipv4_addresses: bytemuck::cast(select_unpredictable(is_v6, 0, word(network + ipv4::SOURCE)).to_le()),
        ..Frame::unopened(record)
    })
}
