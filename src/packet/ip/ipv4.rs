//! IPv4 (RFC 791).

use etherparse::{IpNumber, Ipv4HeaderSlice, err};

use crate::packet::decode::{Carried, DecodeError, array};

pub const TYPE_OF_SERVICE: usize = 1;
pub const TOTAL_LENGTH: usize = 2;
pub const IDENTIFICATION: usize = 4;
pub const FRAGMENT: usize = 6;
pub const TIME_TO_LIVE: usize = 8;
pub const PROTOCOL: usize = 9;
pub const CHECKSUM: usize = 10;
pub const SOURCE: usize = 12;
pub const DESTINATION: usize = 16;
pub const HEADER_BYTES: usize = 20;

pub const OFFSET_MASK: u16 = 0x1fff;
pub const MORE_FRAGMENTS: u16 = 0x2000;

/// What a header of either IP version says of fragmentation.
#[derive(Clone, Copy, Default)]
pub struct Fragment {
    /// In bytes.
    pub offset: u16,
    pub more: bool,
    pub id: Option<u32>,
}

impl Fragment {
    /// Whether there is more to the packet than this.
    pub fn is_part(self) -> bool {
        self.more || self.offset != 0
    }
}

#[inline(always)]
pub fn addresses(ip: &[u8]) -> Option<[[u8; 4]; 2]> {
    ip.get(SOURCE..)?.first_chunk::<8>().copied().map(bytemuck::cast)
}

pub fn fragment(ip: &[u8]) -> Option<Fragment> {
    let half = |at: usize| ip.get(at..)?.first_chunk().copied().map(u16::from_be_bytes);
    let bits = half(FRAGMENT)?;
    let id = half(IDENTIFICATION).map(u32::from);
    Some(Fragment { offset: (bits & OFFSET_MASK) * 8, more: bits & MORE_FRAGMENTS != 0, id })
}

pub fn carried(ip: &[u8]) -> Result<Carried, DecodeError> {
    let header = match Ipv4HeaderSlice::from_slice(ip) {
        Ok(header) => header,
        Err(err::ipv4::HeaderSliceError::Content(_)) => return Err(DecodeError::Malformed),
        Err(err::ipv4::HeaderSliceError::Len(_)) => return cut_short(ip),
    };
    let is_later_fragment = header.fragments_offset().value() != 0;
    let (mut protocol, mut offset) = (header.protocol(), header.slice().len());
    while protocol == IpNumber::AUTHENTICATION_HEADER && !is_later_fragment {
        (protocol, offset) = skip_authentication(ip, offset)?;
    }
    Ok(Carried { protocol: protocol.0, offset, is_later_fragment })
}

/// A header that the snap length cut still names its protocol, if it got that far.
fn cut_short(ip: &[u8]) -> Result<Carried, DecodeError> {
    let protocol = *ip.get(PROTOCOL).ok_or(DecodeError::CutShort)?;
    let offset = usize::from(ip[0] & 0xf) * 4;
    if offset < HEADER_BYTES {
        return Err(DecodeError::Malformed);
    }
    Ok(Carried { protocol, offset, is_later_fragment: fragment(ip).is_some_and(|fragment| fragment.offset != 0) })
}

/// The protocol and offset after the authentication header (RFC 4302) at `offset`.
pub fn skip_authentication(ip: &[u8], offset: usize) -> Result<(IpNumber, usize), DecodeError> {
    match array(ip, offset)? {
        [_, 0] => Err(DecodeError::Malformed),
        [next, words] => Ok((IpNumber(next), offset + (usize::from(words) + 2) * 4)),
    }
}
