//! The IPv4 header (RFC 791).
//!
//! Each function takes the captured bytes of a packet, from the first byte of its IP header.

use etherparse::err::ipv4::HeaderSliceError;
use etherparse::{IpNumber, Ipv4HeaderSlice};

use super::authentication;
use super::payload::{Fragment, IpPayload};
use crate::packet::bytes::{u8_at, u16_at};
use crate::packet::error::DecodeError;

// The offsets of the header's fields.
const VERSION_AND_IHL: usize = 0;
pub const TYPE_OF_SERVICE: usize = 1;
pub const TOTAL_LENGTH: usize = 2;
pub const IDENTIFICATION: usize = 4;
pub const FLAGS_AND_FRAGMENT_OFFSET: usize = 6;
pub const TIME_TO_LIVE: usize = 8;
pub const PROTOCOL: usize = 9;
pub const HEADER_CHECKSUM: usize = 10;
pub const SOURCE_ADDRESS: usize = 12;
pub const DESTINATION_ADDRESS: usize = 16;

/// The length of a header without options.
pub const HEADER_BYTES: usize = 20;

/// The value of the Version field, which is the high four bits of the first byte.
pub const VERSION: u8 = 4;
/// The Internet Header Length, in 32-bit words, is the low four bits of the first byte.
const IHL_MASK: u8 = 0x0f;
/// The first byte of a header without options: version 4, and an IHL of 5.
pub const FIRST_BYTE_WITHOUT_OPTIONS: u8 = 0x45;

// The parts of the 16 bits that hold the flags and the fragment offset.
pub const FRAGMENT_OFFSET_MASK: u16 = 0x1fff;
pub const MORE_FRAGMENTS: u16 = 0x2000;
pub const DONT_FRAGMENT: u16 = 0x4000;

/// The source and destination addresses, if both were captured.
#[inline(always)]
pub fn addresses(packet: &[u8]) -> Option<[[u8; 4]; 2]> {
    packet.get(SOURCE_ADDRESS..)?.first_chunk::<8>().copied().map(bytemuck::cast)
}

/// The fragmentation fields, if they were captured.
pub fn fragment(packet: &[u8]) -> Option<Fragment> {
    let flags_and_offset = u16_at(packet, FLAGS_AND_FRAGMENT_OFFSET).ok()?;
    Some(Fragment {
        offset_bytes: (flags_and_offset & FRAGMENT_OFFSET_MASK) * Fragment::OFFSET_UNIT_BYTES,
        more_fragments: flags_and_offset & MORE_FRAGMENTS != 0,
        identification: u16_at(packet, IDENTIFICATION).ok().map(u32::from),
    })
}

/// Finds the data that follows the header, its options and any Authentication Headers.
pub fn find_payload(packet: &[u8]) -> Result<IpPayload, DecodeError> {
    let header = match Ipv4HeaderSlice::from_slice(packet) {
        Ok(header) => header,
        Err(HeaderSliceError::Content(_)) => return Err(DecodeError::Malformed),
        Err(HeaderSliceError::Len(_)) => return find_payload_of_truncated(packet),
    };
    let is_later_fragment = header.fragments_offset().value() != 0;
    let mut protocol = header.protocol();
    let mut offset = header.slice().len();
    while protocol == IpNumber::AUTHENTICATION_HEADER && !is_later_fragment {
        (protocol, offset) = authentication::skip_header(packet, offset)?;
    }
    Ok(IpPayload { protocol: protocol.0, offset, is_later_fragment })
}

/// Handles a header that was not captured in full. The protocol is still known if the Protocol field was captured.
fn find_payload_of_truncated(packet: &[u8]) -> Result<IpPayload, DecodeError> {
    let protocol = u8_at(packet, PROTOCOL)?;
    let header_bytes = usize::from(packet[VERSION_AND_IHL] & IHL_MASK) * 4;
    if header_bytes < HEADER_BYTES {
        return Err(DecodeError::Malformed);
    }
    let is_later_fragment = fragment(packet).is_some_and(|fragment| fragment.offset_bytes != 0);
    Ok(IpPayload { protocol, offset: header_bytes, is_later_fragment })
}
