//! The IPv6 header and its extension headers (RFC 8200).

use etherparse::{IpNumber, Ipv6FragmentHeaderSlice};

use super::authentication;
use super::payload::{Fragment, IpPayload};
use crate::packet::bytes::{array_at, u8_at};
use crate::packet::error::DecodeError;

// The offsets of the header's fields.
/// The first 16 bits hold the Version (4 bits), the Traffic Class (8 bits) and the start of the Flow Label.
pub const VERSION_AND_TRAFFIC_CLASS: usize = 0;
pub const PAYLOAD_LENGTH: usize = 4;
pub const NEXT_HEADER: usize = 6;
pub const HOP_LIMIT: usize = 7;
pub const SOURCE_ADDRESS: usize = 8;
pub const DESTINATION_ADDRESS: usize = 24;

/// The length of the fixed header.
pub const HEADER_BYTES: usize = 40;

/// The value of the Version field, which is the high four bits of the first byte.
pub const VERSION: u8 = 6;
/// The number of bits below the Traffic Class in the first 16 bits of the header.
pub const TRAFFIC_CLASS_SHIFT: usize = 4;

/// The result of following a packet's chain of extension headers.
pub struct HeaderChain {
    pub payload: IpPayload,
    pub fragment: Fragment,
}

/// Follows the chain of extension headers, given the captured bytes from the start of the IPv6 header.
///
/// In a fragment other than the first, the chain ends at the Fragment header, because the bytes after it are data.
/// Only the bytes that link the chain are read, so the protocol can be known even if the last header is truncated.
pub fn follow_header_chain(packet: &[u8]) -> Result<HeaderChain, DecodeError> {
    let mut protocol = IpNumber(u8_at(packet, NEXT_HEADER)?);
    let mut offset = HEADER_BYTES;
    let mut fragment = Fragment::default();
    while fragment.offset_bytes == 0 {
        match protocol {
            IpNumber::IPV6_HEADER_HOP_BY_HOP
            | IpNumber::IPV6_ROUTE_HEADER
            | IpNumber::IPV6_DESTINATION_OPTIONS
            | IpNumber::SHIM6 => {
                let [next_header, hdr_ext_len] = array_at(packet, offset)?;
                protocol = IpNumber(next_header);
                // Hdr Ext Len is in units of 8 bytes, and does not count the first 8 bytes.
                offset += (usize::from(hdr_ext_len) + 1) * 8;
            }
            IpNumber::IPV6_FRAGMENTATION_HEADER => {
                let bytes = packet.get(offset..).unwrap_or_default();
                let header = Ipv6FragmentHeaderSlice::from_slice(bytes).map_err(|_| DecodeError::Truncated)?;
                fragment = Fragment {
                    offset_bytes: header.fragment_offset().value() * Fragment::OFFSET_UNIT_BYTES,
                    more_fragments: header.more_fragments(),
                    identification: Some(header.identification()),
                };
                protocol = header.next_header();
                offset += header.slice().len();
            }
            IpNumber::AUTHENTICATION_HEADER => (protocol, offset) = authentication::skip_header(packet, offset)?,
            _ => break,
        }
    }
    let payload = IpPayload { protocol: protocol.0, offset, is_later_fragment: fragment.offset_bytes != 0 };
    Ok(HeaderChain { payload, fragment })
}
