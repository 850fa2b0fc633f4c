//! The headers that a capturing host makes up: Linux's cooked ones, NFLOG's, and BSD's for loopback.

use super::ethernet;
use crate::packet::decode::{DecodeError, Encapsulation, Header, MAC_BYTES, Step, array, byte, half};

const ARPHRD_RADIOTAP: u16 = 803;
const ARPHRD_NETLINK: u16 = 824;
/// Linux's own protocol numbers, which stand where an 802.3 length would.
const ETH_P_ALL: u16 = 3;
const ETH_P_802_2: u16 = 4;
const ETH_P_WAN_PPP: u16 = 7;

const NFULA_PACKET_HDR: u16 = 1;
const NFULA_PAYLOAD: u16 = 9;
const LINUX_INET: [u8; 2] = [2, 10];
/// IPv4, and then IPv6 as each system numbers it.
const LOOPBACK_INET: [u8; 6] = [2, 10, 23, 24, 28, 30];

pub fn cooked(bytes: &[u8], envelope: &mut Encapsulation) -> Step {
    envelope.source = array(bytes, 6).ok().filter(|_| half(bytes, 4) == Ok(MAC_BYTES as u16));
    carried(half(bytes, 2)?, half(bytes, 14)?, 16, envelope)
}

pub fn cooked2(bytes: &[u8], envelope: &mut Encapsulation) -> Step {
    envelope.source = array(bytes, 12).ok().filter(|_| byte(bytes, 11) == Ok(MAC_BYTES as u8));
    carried(half(bytes, 8)?, half(bytes, 0)?, 20, envelope)
}

fn carried(hardware: u16, protocol: u16, length: usize, envelope: &mut Encapsulation) -> Step {
    match (hardware, protocol) {
        (ARPHRD_NETLINK, _) => Ok((length, Header::Other)),
        (ARPHRD_RADIOTAP, _) => Ok((length, Header::Radiotap)),
        (_, ETH_P_ALL) => Ok((length, Header::Ethernet)),
        (_, ETH_P_WAN_PPP) => Ok((length, Header::FramedPpp)),
        (_, ETH_P_802_2 | ethernet::MIN_ETHERTYPE..) => ethernet::typed(protocol, length, envelope),
        _ => Ok((length, Header::Other)),
    }
}

pub fn loopback(bytes: &[u8]) -> Step {
    // The family is in the capturing host's byte order.
    let next = match array(bytes, 0)? {
        [family, 0, 0, 0] | [0, 0, 0, family] if LOOPBACK_INET.contains(&family) => Header::Ip,
        // Some systems put an ethertype there, and some a PPP frame.
        [0, 0, high @ 6..=255, low] | [low, high @ 6..=255, 0, 0] => {
            ethernet::header_of(u16::from_be_bytes([high, low]))
        }
        [0xff, 0x03, ..] => return Ok((0, Header::FramedPpp)),
        _ => Header::Other,
    };
    Ok((4, next))
}

/// A family, and then attributes, of which one is the packet.
pub fn nflog(bytes: &[u8], envelope: &mut Encapsulation) -> Step {
    let (family, mut at, mut ethertype) = (byte(bytes, 0)?, 4, None);
    while at != bytes.len() {
        // These too are in the capturing host's byte order, which shows in where the small type is.
        let [a, b, c, d] = array(bytes, at)?;
        let (length, kind) = if c & 0x3f != 0 { ([b, a], [d, c]) } else { ([a, b], [c, d]) };
        match (u16::from_be_bytes(kind) & 0x3fff, u16::from_be_bytes(length)) {
            (_, ..4) => return Err(DecodeError::Malformed),
            (NFULA_PAYLOAD, _) if LINUX_INET.contains(&family) => return Ok((at + 4, Header::Ip)),
            (NFULA_PAYLOAD, _) => {
                return ethertype.map_or(Ok((at, Header::Other)), |t| carried(0, t, at + 4, envelope));
            }
            (kind, length) => {
                ethertype = if kind == NFULA_PACKET_HDR { half(bytes, at + 4).ok() } else { ethertype };
                at += usize::from(length).next_multiple_of(4);
            }
        }
    }
    Ok((at, Header::Other))
}
