//! VXLAN (RFC 7348) and its Generic Protocol Extension, VXLAN-GPE.

use super::header::{TunnelHeader, TunnelResult};
use crate::packet::bytes::{u8_at, u32_at};
use crate::packet::link::HeaderKind;

pub const PORT: u16 = 4789;
/// The port that Linux uses for VXLAN by default.
pub const LINUX_PORT: u16 = 8472;
pub const GPE_PORT: u16 = 4790;

// The offsets of the header's fields.
const FLAGS: usize = 0;
/// Only VXLAN-GPE has this field.
const NEXT_PROTOCOL: usize = 3;
/// The 24-bit VXLAN Network Identifier, followed by a reserved byte.
const VNI: usize = 4;

const HEADER_BYTES: usize = 8;

/// The I flag, which is set in every valid header.
const FLAG_VALID_VNI: u8 = 0x08;

// The values of Next Protocol.
const NEXT_UNSPECIFIED: u8 = 0;
const NEXT_IPV4: u8 = 1;
const NEXT_IPV6: u8 = 2;
const NEXT_ETHERNET: u8 = 3;
const NEXT_MPLS: u8 = 5;

pub fn parse_header(bytes: &[u8]) -> TunnelResult {
    let vni = u32_at(bytes, VNI)? >> 8;
    if bytes[FLAGS] & FLAG_VALID_VNI == 0 {
        return Ok(None);
    }
    Ok(Some(TunnelHeader { name: "vxlan", id: Some(vni), length: HEADER_BYTES, inner: HeaderKind::Ethernet }))
}

pub fn parse_gpe_header(bytes: &[u8]) -> TunnelResult {
    let inner = match u8_at(bytes, NEXT_PROTOCOL)? {
        NEXT_IPV4 | NEXT_IPV6 => HeaderKind::Ip,
        NEXT_UNSPECIFIED | NEXT_ETHERNET => HeaderKind::Ethernet,
        NEXT_MPLS => HeaderKind::Mpls,
        _ => HeaderKind::NotIp,
    };
    Ok(parse_header(bytes)?.map(|header| TunnelHeader { inner, ..header }))
}
