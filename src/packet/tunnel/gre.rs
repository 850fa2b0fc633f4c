//! GRE (RFC 1701, RFC 2784 and RFC 2890), PPTP's enhanced GRE (RFC 2637), and the three types of ERSPAN.

use super::header::{TunnelHeader, TunnelResult};
use crate::packet::bytes::{u8_at, u16_at, u32_at};
use crate::packet::error::DecodeError;
use crate::packet::ip::ipv4;
use crate::packet::link::{HeaderKind, ethernet};

/// The port of GRE-in-UDP (RFC 8086).
pub const UDP_PORT: u16 = 4754;

// The offsets of the fields that every GRE header has.
const FLAGS_AND_VERSION: usize = 0;
const PROTOCOL_TYPE: usize = 2;

const BASE_HEADER_BYTES: usize = 4;
/// The length of each optional field. The Checksum and the Offset together count as one field.
const OPTIONAL_FIELD_BYTES: usize = 4;

// The flags that announce the optional fields.
const CHECKSUM_PRESENT: u16 = 0x8000;
const ROUTING_PRESENT: u16 = 0x4000;
const KEY_PRESENT: u16 = 0x2000;
const SEQUENCE_NUMBER_PRESENT: u16 = 0x1000;
/// Only PPTP has this flag.
const ACKNOWLEDGMENT_PRESENT: u16 = 0x0080;

const VERSION_MASK: u16 = 0x0007;
const VERSION_GRE: u16 = 0;
const VERSION_PPTP: u16 = 1;
/// In PPTP, the high half of the key is the payload length, and the low half is the Call ID.
const PPTP_CALL_ID_MASK: u32 = 0xffff;

// A Source Route Entry (RFC 1701).
const SRE_LENGTH: usize = 3;
const SRE_HEADER_BYTES: usize = 4;

// The protocol types that are not ordinary EtherTypes.
const ERSPAN_I_OR_II: u16 = 0x88be;
const ERSPAN_III: u16 = 0x22eb;
const WCCP: u16 = 0x883e;

const WCCP_REDIRECT_HEADER_BYTES: usize = 4;

/// The ERSPAN header, which follows the GRE header in types II and III.
mod erspan {
    // The offsets of the fields.
    /// The version is the high four bits of this byte.
    pub const VERSION: usize = 0;
    pub const SESSION_ID: usize = 2;
    /// The 16 bits of type III that include the Frame Type and the O flag.
    pub const FRAME_TYPE_AND_FLAGS: usize = 10;

    pub const TYPE_II_BYTES: usize = 8;
    pub const TYPE_III_BYTES: usize = 12;
    pub const PLATFORM_SUBHEADER_BYTES: usize = 8;

    pub const VERSION_TYPE_II: u8 = 1;
    pub const SESSION_ID_MASK: u16 = 0x03ff;
    pub const FRAME_TYPE_SHIFT: u32 = 10;
    pub const FRAME_TYPE_MASK: u16 = 0x1f;
    pub const FRAME_TYPE_ETHERNET: u16 = 0;
    pub const FRAME_TYPE_IP: u16 = 2;
    /// The O flag.
    pub const HAS_PLATFORM_SUBHEADER: u16 = 1;
}

/// Parses a GRE header, together with any ERSPAN or WCCP header that follows it.
pub fn parse_header(bytes: &[u8]) -> TunnelResult {
    let flags = u16_at(bytes, FLAGS_AND_VERSION)?;
    let protocol_type = u16_at(bytes, PROTOCOL_TYPE)?;
    let is_pptp = match flags & VERSION_MASK {
        VERSION_GRE => false,
        VERSION_PPTP => true,
        _ => return Ok(None),
    };

    // Skip the optional fields, in the order in which they appear.
    let mut length = BASE_HEADER_BYTES;
    if flags & (CHECKSUM_PRESENT | ROUTING_PRESENT) != 0 {
        length += OPTIONAL_FIELD_BYTES;
    }
    let mut id = None;
    if flags & KEY_PRESENT != 0 {
        let key = u32_at(bytes, length)?;
        id = Some(if is_pptp { key & PPTP_CALL_ID_MASK } else { key });
        length += OPTIONAL_FIELD_BYTES;
    }
    if flags & SEQUENCE_NUMBER_PRESENT != 0 {
        length += OPTIONAL_FIELD_BYTES;
    }
    if is_pptp && flags & ACKNOWLEDGMENT_PRESENT != 0 {
        length += OPTIONAL_FIELD_BYTES;
    }
    if flags & ROUTING_PRESENT != 0 {
        length = skip_source_route(bytes, length)?;
    }

    let payload = bytes.get(length..).ok_or(DecodeError::Truncated)?;
    Ok(Some(match protocol_type {
        // Type I has no ERSPAN header. The absence of a GRE sequence number distinguishes it from type II.
        ERSPAN_I_OR_II if flags & SEQUENCE_NUMBER_PRESENT == 0 => {
            TunnelHeader { name: "erspan", id: None, length, inner: HeaderKind::Ethernet }
        }
        ERSPAN_I_OR_II | ERSPAN_III => {
            let erspan = parse_erspan(payload)?;
            TunnelHeader { length: length + erspan.length, ..erspan }
        }
        WCCP => {
            // WCCP version 2 inserts a redirect header before the IPv4 packet, but no flag announces it.
            if u8_at(payload, 0)? >> 4 != ipv4::VERSION {
                length += WCCP_REDIRECT_HEADER_BYTES;
            }
            TunnelHeader { name: "gre", id, length, inner: HeaderKind::Ip }
        }
        ..ethernet::MIN_ETHERTYPE => return Ok(None),
        ethertype => TunnelHeader { name: "gre", id, length, inner: ethernet::header_kind(ethertype) },
    }))
}

/// Returns the offset after the list of Source Route Entries at `offset`. An entry of length 0 ends the list.
fn skip_source_route(bytes: &[u8], mut offset: usize) -> Result<usize, DecodeError> {
    loop {
        let entry_bytes = usize::from(u8_at(bytes, offset + SRE_LENGTH)?);
        offset += SRE_HEADER_BYTES + entry_bytes;
        if entry_bytes == 0 {
            return Ok(offset);
        }
    }
}

/// Parses an ERSPAN header of type II or III. The header's own version decides which, not GRE's protocol type.
fn parse_erspan(bytes: &[u8]) -> Result<TunnelHeader, DecodeError> {
    let version = u8_at(bytes, erspan::VERSION)? >> 4;
    let id = Some((u16_at(bytes, erspan::SESSION_ID)? & erspan::SESSION_ID_MASK).into());
    if version == erspan::VERSION_TYPE_II {
        return Ok(TunnelHeader { name: "erspan", id, length: erspan::TYPE_II_BYTES, inner: HeaderKind::Ethernet });
    }

    let type_and_flags = u16_at(bytes, erspan::FRAME_TYPE_AND_FLAGS)?;
    let inner = match type_and_flags >> erspan::FRAME_TYPE_SHIFT & erspan::FRAME_TYPE_MASK {
        erspan::FRAME_TYPE_ETHERNET => HeaderKind::Ethernet,
        erspan::FRAME_TYPE_IP => HeaderKind::Ip,
        _ => return Err(DecodeError::UnknownEncapsulation),
    };
    let mut length = erspan::TYPE_III_BYTES;
    if type_and_flags & erspan::HAS_PLATFORM_SUBHEADER != 0 {
        length += erspan::PLATFORM_SUBHEADER_BYTES;
    }
    Ok(TunnelHeader { name: "erspan", id, length, inner })
}
