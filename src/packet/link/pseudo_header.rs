//! Headers that the capturing host adds and that were never on the wire: Linux cooked capture, NFLOG and BSD loopback.

use super::encapsulation::{Encapsulation, HeaderKind, HeaderResult, ParsedHeader};
use super::ethernet;
use super::mac::MAC_BYTES;
use crate::packet::bytes::{array_at, u8_at, u16_at};
use crate::packet::error::DecodeError;

/// The offsets of the fields of a Linux cooked header, version 1.
mod sll {
    pub const ARPHRD_TYPE: usize = 2;
    pub const ADDRESS_LENGTH: usize = 4;
    pub const ADDRESS: usize = 6;
    pub const PROTOCOL_TYPE: usize = 14;

    pub const HEADER_BYTES: usize = 16;
}

/// The offsets of the fields of a Linux cooked header, version 2.
mod sll2 {
    pub const PROTOCOL_TYPE: usize = 0;
    pub const ARPHRD_TYPE: usize = 8;
    pub const ADDRESS_LENGTH: usize = 11;
    pub const ADDRESS: usize = 12;

    pub const HEADER_BYTES: usize = 20;
}

// The device types for which the protocol type does not describe the payload.
const ARPHRD_IEEE80211_RADIOTAP: u16 = 803;
const ARPHRD_NETLINK: u16 = 824;

// Linux's own protocol types. They use the range that Ethernet uses for 802.3 lengths.
const ETH_P_ALL: u16 = 3;
const ETH_P_802_2: u16 = 4;
const ETH_P_WAN_PPP: u16 = 7;

const LOOPBACK_HEADER_BYTES: usize = 4;
/// `AF_INET`, followed by the values that `AF_INET6` has on different operating systems.
const LOOPBACK_IP_FAMILIES: [u8; 6] = [2, 10, 23, 24, 28, 30];

const NFLOG_HEADER_BYTES: usize = 4;
/// Linux's `AF_INET` and `AF_INET6`.
const NFLOG_IP_FAMILIES: [u8; 2] = [2, 10];
/// An NFLOG attribute begins with a 16-bit length, which includes this header, and a 16-bit type.
const ATTRIBUTE_HEADER_BYTES: usize = 4;
const ATTRIBUTE_ALIGNMENT: usize = 4;
/// The two high bits of an attribute's type are flags.
const ATTRIBUTE_TYPE_MASK: u16 = 0x3fff;
/// The attribute whose value begins with the packet's protocol type.
const NFULA_PACKET_HDR: u16 = 1;
/// The attribute whose value is the packet.
const NFULA_PAYLOAD: u16 = 9;

pub fn parse_sll(bytes: &[u8], encapsulation: &mut Encapsulation) -> HeaderResult {
    let has_mac = u16_at(bytes, sll::ADDRESS_LENGTH) == Ok(MAC_BYTES as u16);
    encapsulation.source_mac = array_at(bytes, sll::ADDRESS).ok().filter(|_| has_mac);
    let device_type = u16_at(bytes, sll::ARPHRD_TYPE)?;
    let protocol_type = u16_at(bytes, sll::PROTOCOL_TYPE)?;
    follow_cooked_header(device_type, protocol_type, sll::HEADER_BYTES, encapsulation)
}

pub fn parse_sll2(bytes: &[u8], encapsulation: &mut Encapsulation) -> HeaderResult {
    let has_mac = u8_at(bytes, sll2::ADDRESS_LENGTH) == Ok(MAC_BYTES as u8);
    encapsulation.source_mac = array_at(bytes, sll2::ADDRESS).ok().filter(|_| has_mac);
    let device_type = u16_at(bytes, sll2::ARPHRD_TYPE)?;
    let protocol_type = u16_at(bytes, sll2::PROTOCOL_TYPE)?;
    follow_cooked_header(device_type, protocol_type, sll2::HEADER_BYTES, encapsulation)
}

/// Finishes parsing a cooked header of either version.
fn follow_cooked_header(
    device_type: u16,
    protocol_type: u16,
    header_bytes: usize,
    encapsulation: &mut Encapsulation,
) -> HeaderResult {
    match device_type {
        ARPHRD_NETLINK => Ok(ParsedHeader::new(header_bytes, HeaderKind::NotIp)),
        ARPHRD_IEEE80211_RADIOTAP => Ok(ParsedHeader::new(header_bytes, HeaderKind::Radiotap)),
        _ => follow_protocol_type(protocol_type, header_bytes, encapsulation),
    }
}

/// Finishes parsing a header that identifies its payload by an EtherType or by one of Linux's own protocol types.
fn follow_protocol_type(protocol_type: u16, header_bytes: usize, encapsulation: &mut Encapsulation) -> HeaderResult {
    match protocol_type {
        ETH_P_ALL => Ok(ParsedHeader::new(header_bytes, HeaderKind::Ethernet)),
        ETH_P_WAN_PPP => Ok(ParsedHeader::new(header_bytes, HeaderKind::FramedPpp)),
        // `ETH_P_802_2` can be treated as an 802.3 length, because both mean that LLC follows.
        ETH_P_802_2 | ethernet::MIN_ETHERTYPE.. => {
            ethernet::follow_ethertype(protocol_type, header_bytes, encapsulation)
        }
        _ => Ok(ParsedHeader::new(header_bytes, HeaderKind::NotIp)),
    }
}

/// Parses a BSD loopback header, which is a 32-bit address family in the byte order of the capturing host.
pub fn parse_loopback(bytes: &[u8]) -> HeaderResult {
    let next = match array_at(bytes, 0)? {
        [family, 0, 0, 0] | [0, 0, 0, family] if LOOPBACK_IP_FAMILIES.contains(&family) => HeaderKind::Ip,
        // Some systems write an EtherType, which is at least 0x0600, in place of the family.
        [0, 0, high @ 0x06..=0xff, low] | [low, high @ 0x06..=0xff, 0, 0] => {
            ethernet::header_kind(u16::from_be_bytes([high, low]))
        }
        // Other systems write a PPP frame, with its Address and Control fields, and no loopback header.
        [0xff, 0x03, ..] => return Ok(ParsedHeader::new(0, HeaderKind::FramedPpp)),
        _ => HeaderKind::NotIp,
    };
    Ok(ParsedHeader::new(LOOPBACK_HEADER_BYTES, next))
}

/// Parses an NFLOG header, which begins with an address family, and the attributes up to the one that holds the packet.
pub fn parse_nflog(bytes: &[u8], encapsulation: &mut Encapsulation) -> HeaderResult {
    let family = u8_at(bytes, 0)?;
    let mut offset = NFLOG_HEADER_BYTES;
    let mut protocol_type = None;
    while offset != bytes.len() {
        let attribute = NflogAttribute::from_header(array_at(bytes, offset)?);
        if attribute.length < ATTRIBUTE_HEADER_BYTES {
            return Err(DecodeError::Malformed);
        }
        let value_offset = offset + ATTRIBUTE_HEADER_BYTES;
        match attribute.kind {
            NFULA_PAYLOAD if NFLOG_IP_FAMILIES.contains(&family) => {
                return Ok(ParsedHeader::new(value_offset, HeaderKind::Ip));
            }
            NFULA_PAYLOAD => match protocol_type {
                Some(protocol_type) => return follow_protocol_type(protocol_type, value_offset, encapsulation),
                None => break,
            },
            NFULA_PACKET_HDR => protocol_type = u16_at(bytes, value_offset).ok(),
            _ => {}
        }
        offset += attribute.length.next_multiple_of(ATTRIBUTE_ALIGNMENT);
    }
    Ok(ParsedHeader::new(offset, HeaderKind::NotIp))
}

/// The header of an NFLOG attribute.
struct NflogAttribute {
    length: usize,
    kind: u16,
}

impl NflogAttribute {
    fn from_header([length_0, length_1, type_0, type_1]: [u8; ATTRIBUTE_HEADER_BYTES]) -> NflogAttribute {
        // The header is in the byte order of the capturing host. Every type is between 1 and 63, so the low six bits
        // of the type's first byte are non-zero on a little-endian host, and zero on a big-endian host.
        let is_little_endian = type_0 & 0x3f != 0;
        let to_u16 = |bytes| if is_little_endian { u16::from_le_bytes(bytes) } else { u16::from_be_bytes(bytes) };
        NflogAttribute {
            length: to_u16([length_0, length_1]).into(),
            kind: to_u16([type_0, type_1]) & ATTRIBUTE_TYPE_MASK,
        }
    }
}
