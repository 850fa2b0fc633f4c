//! Decodes the most common frames without branching on the VLAN tag, the IP version or the transport protocol.
//!
//! Real traffic mixes these at random, so such branches would often be mispredicted. The fast path accepts a frame if
//! all of the following are true, and leaves any other frame to the general decoder:
//!
//! - The link is Ethernet, with at most one 802.1Q tag.
//! - The packet is IPv4 without options, or IPv6 without extension headers, and is not a later fragment.
//! - The protocol is TCP, UDP, ICMP or SCTP, and the fixed part of its header was captured.
//! - The length in the IP header covers the transport header, and is too small for a packet merged by an offload.
//!
//! Two 8-byte loads contain every field that these checks need. The loads are little-endian, so the first byte in the
//! frame is the lowest byte of the word:
//!
//! | Word | In IPv4 | In IPv6 |
//! |---|---|---|
//! | `type_word` | bytes 0-1: EtherType; 2: Version and IHL | bytes 0-1: EtherType; 2: Version |
//! | `length_word` | bytes 0-1: Total Length; 4-5: Fragment Offset; 7: Protocol | 2-3: Payload Length; 4: Next Header |

use std::hint::select_unpredictable;

use super::frame::{CaptureRecord, Frame};
use crate::packet::ip::dual_stack::{self, VersionOffsets};
use crate::packet::ip::transport::{TransportInfo, tcp};
use crate::packet::ip::{MAX_JUMBO_BYTES, ipv4, ipv6};
use crate::packet::layer;
use crate::packet::link::LinkType;
use crate::packet::link::ethernet::{self, ETHERTYPE};

/// The number of bytes that the fast path needs from the start of a frame. They may extend past the end of a short
/// frame, which is then rejected by the check of its captured length.
pub const HEAD_BYTES: usize = 40;

/// The maximum number of bytes after the fixed transport header. Even with the longest headers that the fast path
/// accepts, a packet within this limit cannot count as merged.
const MAX_PAYLOAD_BYTES: u32 = (MAX_JUMBO_BYTES - ipv6::HEADER_BYTES - tcp::HEADER_BYTES) as u32;

/// `type_word` starts this many bytes before the IP header.
const ETHERTYPE_BYTES: usize = 2;
/// `length_word` starts at this offset in the IP header.
const LENGTH_WORD_OFFSET: usize = 2;

/// The bits of `type_word` that identify IPv4 without options, and their expected value.
const IPV4_TYPE_MASK: u64 = 0xff_ffff;
const IPV4_TYPE: u64 = expected_type_word(ethernet::IPV4, ipv4::FIRST_BYTE_WITHOUT_OPTIONS);
/// The bits of `type_word` that identify IPv6, and their expected value.
const IPV6_TYPE_MASK: u64 = 0xf0_ffff;
const IPV6_TYPE: u64 = expected_type_word(ethernet::IPV6, ipv6::VERSION << 4);
/// The bits of `length_word` that hold IPv4's Fragment Offset. They do not overlap `IPV4_TYPE_MASK`.
const FRAGMENT_OFFSET_BITS: u64 =
    (ipv4::FRAGMENT_OFFSET_MASK.swap_bytes() as u64) << (8 * (ipv4::FLAGS_AND_FRAGMENT_OFFSET - LENGTH_WORD_OFFSET));

const fn expected_type_word(ethertype: u16, first_ip_byte: u8) -> u64 {
    ethertype.swap_bytes() as u64 | (first_ip_byte as u64) << 16
}

/// The properties of a frame that depend only on its IP version and transport protocol.
#[derive(Clone, Copy)]
struct HeaderLayout {
    layers: u16,
    ip_header_bytes: u16,
    protocol: u8,
    transport_bytes: u8,
    /// The value of the IP header's length field in a packet that has nothing after the fixed transport header.
    min_length_field: u32,
    /// The combined length of the IP header and the fixed transport header.
    total_header_bytes: u32,
}

impl HeaderLayout {
    /// The layout for a protocol that is not decoded. No 16-bit length reaches its minimum, so the length check rejects
    /// the frame and no separate check of the protocol is needed.
    const REJECTED: HeaderLayout = HeaderLayout {
        layers: 0,
        ip_header_bytes: 0,
        protocol: 0,
        transport_bytes: 0,
        min_length_field: 1 << 30,
        total_header_bytes: 0,
    };

    const fn new(is_v6: bool, protocol: u8) -> HeaderLayout {
        let transport = TransportInfo::for_protocol(protocol);
        if transport.layer == 0 {
            return HeaderLayout::REJECTED;
        }
        let ip_layers = if is_v6 { layer::IPV6 } else { layer::IPV4 | layer::IPV4_ADDRESSES };
        let ip_header_bytes = if is_v6 { ipv6::HEADER_BYTES } else { ipv4::HEADER_BYTES };
        let total_header_bytes = ip_header_bytes as u32 + transport.header_bytes as u32;
        HeaderLayout {
            layers: layer::FRAME | layer::PROTOCOL | ip_layers | transport.layer,
            ip_header_bytes: ip_header_bytes as u16,
            protocol,
            transport_bytes: transport.header_bytes,
            // IPv4's length field includes the IP header, and IPv6's does not.
            min_length_field: if is_v6 { transport.header_bytes as u32 } else { total_header_bytes },
            total_header_bytes,
        }
    }
}

/// The layout for each IP version and protocol, indexed by `is_v6 << 8 | protocol`.
static LAYOUTS: [HeaderLayout; 512] = {
    let mut layouts = [HeaderLayout::REJECTED; 512];
    let mut index = 0;
    while index < layouts.len() {
        layouts[index] = HeaderLayout::new(index >= 256, index as u8);
        index += 1;
    }
    layouts
};

/// Decodes a frame, or returns `None` if the frame needs the general decoder.
#[inline(always)]
pub fn decode(record: CaptureRecord, buffer: &[u8]) -> Option<Frame> {
    decode_head(record, buffer.get(record.start as usize..)?.first_chunk()?)
}

/// Like [`decode`], for a caller that already has the first bytes of the frame and so needs no bounds check.
#[inline(always)]
pub fn decode_head(record: CaptureRecord, head: &[u8; HEAD_BYTES]) -> Option<Frame> {
    let is_tagged = head[ETHERTYPE..ETHERTYPE + ETHERTYPE_BYTES] == ethernet::VLAN.to_be_bytes();
    let network_offset = ethernet::HEADER_BYTES + usize::from(is_tagged) * ethernet::TAG_BYTES;

    let load_word = |offset: usize| head[offset..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    let type_word = load_word(network_offset - ETHERTYPE_BYTES);
    let length_word = load_word(network_offset + LENGTH_WORD_OFFSET);

    // `signature` equals `IPV4_TYPE` for acceptable packets of both versions, so one comparison checks the EtherType,
    // the IP version, the absence of IPv4 options, and that IPv4's fragment offset is 0.
    let is_v6 = type_word & IPV6_TYPE_MASK == IPV6_TYPE;
    let ipv4_signature = type_word & IPV4_TYPE_MASK | length_word & FRAGMENT_OFFSET_BITS;
    let signature = select_unpredictable(is_v6, IPV4_TYPE, ipv4_signature);

    // Shifts `length_word` so that the given field is in its lowest bytes.
    let ip_field = |[ipv4_offset, ipv6_offset]: VersionOffsets| {
        select_unpredictable(
            is_v6,
            length_word >> (8 * (ipv6_offset - LENGTH_WORD_OFFSET)),
            length_word >> (8 * (ipv4_offset - LENGTH_WORD_OFFSET)),
        )
    };
    let protocol = ip_field(dual_stack::NEXT_HEADER) as u8;
    let layout = &LAYOUTS[usize::from(is_v6) << 8 | usize::from(protocol)];
    let length_field = u32::from((ip_field(dual_stack::LENGTH) as u16).swap_bytes());

    // A length below the minimum wraps around to a huge value, so one comparison rejects both too short and too long.
    let has_valid_lengths = length_field.wrapping_sub(layout.min_length_field) <= MAX_PAYLOAD_BYTES
        && record.caplen >= network_offset as u32 + layout.total_header_bytes;
    if signature != IPV4_TYPE || !has_valid_lengths || record.link != LinkType::Ethernet {
        return None;
    }

    let ipv4_addresses = select_unpredictable(is_v6, 0, load_word(network_offset + ipv4::SOURCE_ADDRESS));
    Some(Frame {
        layers: layout.layers,
        network_offset: network_offset as u16,
        transport_offset: network_offset as u16 + layout.ip_header_bytes,
        protocol: layout.protocol,
        transport_bytes: layout.transport_bytes,
        ipv4_addresses: bytemuck::cast(ipv4_addresses.to_le()),
        ..Frame::from_record(record)
    })
}
