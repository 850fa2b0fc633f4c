//! Geneve (RFC 8926).

use super::header::{TunnelHeader, TunnelResult};
use crate::packet::bytes::{u8_at, u16_at, u32_at};
use crate::packet::link::ethernet;

pub const PORT: u16 = 6081;

// The offsets of the header's fields.
/// The version (2 bits), and the length of the options in 32-bit words (6 bits).
const VERSION_AND_OPT_LEN: usize = 0;
const PROTOCOL_TYPE: usize = 2;
/// The 24-bit Virtual Network Identifier, followed by a reserved byte.
const VNI: usize = 4;

/// The length of a header without options.
const HEADER_BYTES: usize = 8;

pub fn parse_header(bytes: &[u8]) -> TunnelResult {
    let first_byte = u8_at(bytes, VERSION_AND_OPT_LEN)?;
    let protocol_type = u16_at(bytes, PROTOCOL_TYPE)?;
    let vni = u32_at(bytes, VNI)? >> 8;
    let version = first_byte >> 6;
    if version != 0 || protocol_type < ethernet::MIN_ETHERTYPE {
        return Ok(None);
    }
    let option_bytes = usize::from(first_byte & 0x3f) * 4;
    Ok(Some(TunnelHeader {
        name: "geneve",
        id: Some(vni),
        length: HEADER_BYTES + option_bytes,
        inner: ethernet::header_kind(protocol_type),
    }))
}
