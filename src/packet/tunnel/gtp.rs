//! GTP-U, which carries user traffic in mobile networks (3GPP TS 29.281).

use super::header::{TunnelHeader, TunnelResult};
use crate::packet::bytes::{u8_at, u32_at};
use crate::packet::error::DecodeError;
use crate::packet::ip::{ipv4, ipv6};
use crate::packet::link::HeaderKind;

pub const PORT: u16 = 2152;

// The offsets of the header's fields.
const FLAGS: usize = 0;
const MESSAGE_TYPE: usize = 1;
/// The Tunnel Endpoint Identifier.
const TEID: usize = 4;

const HEADER_BYTES: usize = 8;
/// The length of the Sequence Number, N-PDU Number and Next Extension Header Type together.
const OPTIONAL_FIELDS_BYTES: usize = 4;

/// The high four bits of the flags: Version 1, and Protocol Type 1 (GTP, as opposed to GTP').
const VERSION_1_GTP: u8 = 0x3;
/// The E flag.
const HAS_EXTENSION_HEADER: u8 = 0x04;
/// The E, S and PN flags. If any of them is set, all three optional fields are present.
const HAS_OPTIONAL_FIELDS: u8 = 0x07;

/// The type of message that carries a user's packet.
const G_PDU: u8 = 255;
const NO_MORE_EXTENSION_HEADERS: u8 = 0;

pub fn parse_header(bytes: &[u8]) -> TunnelResult {
    let flags = u8_at(bytes, FLAGS)?;
    if flags >> 4 != VERSION_1_GTP || u8_at(bytes, MESSAGE_TYPE)? != G_PDU {
        return Ok(None);
    }
    let mut length = HEADER_BYTES;
    if flags & HAS_OPTIONAL_FIELDS != 0 {
        length += OPTIONAL_FIELDS_BYTES;
    }
    // The last byte of each header is the type of the next extension header. The first byte of an extension header is
    // its length in 32-bit words.
    while flags & HAS_EXTENSION_HEADER != 0 && u8_at(bytes, length - 1)? != NO_MORE_EXTENSION_HEADERS {
        let extension_words = u8_at(bytes, length)?;
        if extension_words == 0 {
            return Err(DecodeError::Malformed);
        }
        length += 4 * usize::from(extension_words);
    }
    let teid = u32_at(bytes, TEID)?;
    // No field identifies the payload, so check that it begins with an IP version.
    let is_ip = matches!(u8_at(bytes, length)? >> 4, ipv4::VERSION | ipv6::VERSION);
    Ok(is_ip.then_some(TunnelHeader { name: "gtp", id: Some(teid), length, inner: HeaderKind::Ip }))
}
