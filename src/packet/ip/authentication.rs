//! The IPsec Authentication Header (RFC 4302), which can follow an IPv4 or an IPv6 header.

use etherparse::IpNumber;

use crate::packet::bytes::array_at;
use crate::packet::error::DecodeError;

/// Skips the Authentication Header at `offset` in the packet. Returns the next header's protocol and offset.
pub fn skip_header(packet: &[u8], offset: usize) -> Result<(IpNumber, usize), DecodeError> {
    let [next_header, payload_len] = array_at(packet, offset)?;
    if payload_len == 0 {
        return Err(DecodeError::Malformed);
    }
    // Payload Len is the length of this header in 32-bit words, minus 2.
    let header_bytes = (usize::from(payload_len) + 2) * 4;
    Ok((IpNumber(next_header), offset + header_bytes))
}
