//! IPv6 and its extension headers (RFC 8200).

use etherparse::{IpNumber, Ipv6FragmentHeaderSlice};

use super::ipv4::{Fragment, skip_authentication};
use crate::packet::decode::{Carried, DecodeError, array, byte};

pub const PAYLOAD_LENGTH: usize = 4;
pub const NEXT_HEADER: usize = 6;
pub const HOP_LIMIT: usize = 7;
pub const SOURCE: usize = 8;
pub const DESTINATION: usize = 24;
pub const HEADER_BYTES: usize = 40;

pub const NO_NEXT_HEADER: u8 = 59;

/// Follows the chain of headers. It ends early in a later fragment, whose data is no header.
/// Only the bytes that make the chain are read, so a header that the snap length cut still leads on.
pub fn walk(ip: &[u8]) -> Result<(Carried, Fragment), DecodeError> {
    let (mut next, mut offset) = (IpNumber(byte(ip, NEXT_HEADER)?), HEADER_BYTES);
    let mut fragment = Fragment::default();
    while fragment.offset == 0 {
        (next, offset) = match next {
            IpNumber::IPV6_HEADER_HOP_BY_HOP
            | IpNumber::IPV6_ROUTE_HEADER
            | IpNumber::IPV6_DESTINATION_OPTIONS
            | IpNumber::SHIM6 => {
                let [next, units] = array(ip, offset)?;
                (IpNumber(next), offset + (usize::from(units) + 1) * 8)
            }
            IpNumber::IPV6_FRAGMENTATION_HEADER => {
                let rest = ip.get(offset..).unwrap_or_default();
                let header = Ipv6FragmentHeaderSlice::from_slice(rest).map_err(|_| DecodeError::CutShort)?;
                fragment = Fragment {
                    offset: header.fragment_offset().value() * 8,
                    more: header.more_fragments(),
                    id: Some(header.identification()),
                };
                (header.next_header(), offset + header.slice().len())
            }
            IpNumber::AUTHENTICATION_HEADER => skip_authentication(ip, offset)?,
            _ => break,
        };
    }
    Ok((Carried { protocol: next.0, offset, is_later_fragment: fragment.offset != 0 }, fragment))
}
