//! PPP (RFC 1661 and 1662), PPPoE (RFC 2516), and Cisco's HDLC, which shares serial links with them.

use super::ethernet::{self, MIN_ETHERTYPE};
use crate::packet::decode::{Encapsulation, Header, Step, byte, half};

pub const PPPOE_BYTES: usize = 6;
const SESSION_DATA: u8 = 0;
const ALL_STATIONS: u8 = 0xff;
const CISCO_ADDRESSES: [u8; 2] = [0x0f, 0x8f];

/// The address and control bytes, which a link may have agreed to leave out.
pub fn framing(bytes: &[u8]) -> Step {
    Ok(match byte(bytes, 0)? {
        ALL_STATIONS => (2, Header::Ppp),
        address if CISCO_ADDRESSES.contains(&address) => (0, Header::Hdlc),
        _ => (0, Header::Ppp),
    })
}

pub fn protocol(bytes: &[u8]) -> Step {
    // A number's last byte is odd and its first even, so a first byte of 0 may be left out.
    let first = byte(bytes, 0)?;
    let (length, number) = if first & 1 == 1 { (1, first.into()) } else { (2, half(bytes, 0)?) };
    let next = match number {
        0x21 | 0x57 => Header::Ip,
        0x281 | 0x283 => Header::Mpls,
        0x31 => Header::Opaque("PPP bridging"),
        0x3d => Header::Opaque("multilink PPP"),
        0x2d | 0x2f | 0x53 | 0x55 | 0x61 | 0xfb | 0xfd => Header::Opaque("compressed or encrypted PPP"),
        _ => Header::Other,
    };
    Ok((length, next))
}

pub fn pppoe(bytes: &[u8], envelope: &mut Encapsulation) -> Step {
    envelope.pppoe_session.get_or_insert(half(bytes, 2)?);
    Ok((PPPOE_BYTES, if byte(bytes, 1)? == SESSION_DATA { Header::Ppp } else { Header::Other }))
}

pub fn cisco_hdlc(bytes: &[u8], envelope: &mut Encapsulation) -> Step {
    match half(bytes, 2)? {
        ..MIN_ETHERTYPE => Ok((4, Header::Other)),
        ethertype => ethernet::typed(ethertype, 4, envelope),
    }
}
