//! PPP (RFC 1661 and RFC 1662), PPPoE (RFC 2516), and Cisco HDLC, which is used on the same serial links as PPP.

use super::encapsulation::{Encapsulation, HeaderKind, HeaderResult, ParsedHeader};
use super::ethernet::{self, MIN_ETHERTYPE};
use crate::packet::bytes::{u8_at, u16_at};

// HDLC-like framing: an Address byte and a Control byte.
const FRAMING_BYTES: usize = 2;
const ALL_STATIONS_ADDRESS: u8 = 0xff;

// The PPPoE header.
const PPPOE_CODE: usize = 1;
const PPPOE_SESSION_ID: usize = 2;
pub const PPPOE_HEADER_BYTES: usize = 6;
/// The code of a packet that carries PPP. All other codes belong to the discovery stage.
const CODE_SESSION_DATA: u8 = 0;

// The Cisco HDLC header.
const CISCO_PROTOCOL: usize = 2;
const CISCO_HEADER_BYTES: usize = 4;
/// The unicast and broadcast values of the first byte.
const CISCO_ADDRESSES: [u8; 2] = [0x0f, 0x8f];

/// The values of PPP's Protocol field.
mod protocol {
    pub const IPV4: u16 = 0x0021;
    pub const IPV6: u16 = 0x0057;
    pub const MPLS_UNICAST: u16 = 0x0281;
    pub const MPLS_MULTICAST: u16 = 0x0283;
    pub const BRIDGING: u16 = 0x0031;
    pub const MULTILINK: u16 = 0x003d;
    pub const VAN_JACOBSON_COMPRESSED: u16 = 0x002d;
    pub const VAN_JACOBSON_UNCOMPRESSED: u16 = 0x002f;
    pub const ENCRYPTED: u16 = 0x0053;
    pub const LINK_ENCRYPTED: u16 = 0x0055;
    pub const IPHC_FULL_HEADER: u16 = 0x0061;
    pub const LINK_COMPRESSED: u16 = 0x00fb;
    pub const COMPRESSED: u16 = 0x00fd;
}

/// Skips the Address and Control fields if they are present. The ends of a link can negotiate to omit them.
pub fn parse_framing(bytes: &[u8]) -> HeaderResult {
    Ok(match u8_at(bytes, 0)? {
        ALL_STATIONS_ADDRESS => ParsedHeader::new(FRAMING_BYTES, HeaderKind::Ppp),
        address if CISCO_ADDRESSES.contains(&address) => ParsedHeader::new(0, HeaderKind::CiscoHdlc),
        _ => ParsedHeader::new(0, HeaderKind::Ppp),
    })
}

/// Parses PPP's Protocol field, which has one or two bytes.
pub fn parse_protocol(bytes: &[u8]) -> HeaderResult {
    // Every protocol number has an even high byte and an odd low byte, and a sender may omit a high byte of 0.
    let first_byte = u8_at(bytes, 0)?;
    let is_compressed = first_byte & 1 == 1;
    let number = if is_compressed { first_byte.into() } else { u16_at(bytes, 0)? };
    let next = match number {
        protocol::IPV4 | protocol::IPV6 => HeaderKind::Ip,
        protocol::MPLS_UNICAST | protocol::MPLS_MULTICAST => HeaderKind::Mpls,
        protocol::BRIDGING => HeaderKind::Unsupported("PPP bridging"),
        protocol::MULTILINK => HeaderKind::Unsupported("multilink PPP"),
        protocol::VAN_JACOBSON_COMPRESSED
        | protocol::VAN_JACOBSON_UNCOMPRESSED
        | protocol::ENCRYPTED
        | protocol::LINK_ENCRYPTED
        | protocol::IPHC_FULL_HEADER
        | protocol::LINK_COMPRESSED
        | protocol::COMPRESSED => HeaderKind::Unsupported("compressed or encrypted PPP"),
        _ => HeaderKind::NotIp,
    };
    Ok(ParsedHeader::new(if is_compressed { 1 } else { 2 }, next))
}

pub fn parse_pppoe(bytes: &[u8], encapsulation: &mut Encapsulation) -> HeaderResult {
    encapsulation.pppoe_session.get_or_insert(u16_at(bytes, PPPOE_SESSION_ID)?);
    let next = if u8_at(bytes, PPPOE_CODE)? == CODE_SESSION_DATA { HeaderKind::Ppp } else { HeaderKind::NotIp };
    Ok(ParsedHeader::new(PPPOE_HEADER_BYTES, next))
}

pub fn parse_cisco_hdlc(bytes: &[u8], encapsulation: &mut Encapsulation) -> HeaderResult {
    match u16_at(bytes, CISCO_PROTOCOL)? {
        // Unlike in Ethernet, a low value is not a length, and no LLC header follows.
        ..MIN_ETHERTYPE => Ok(ParsedHeader::new(CISCO_HEADER_BYTES, HeaderKind::NotIp)),
        ethertype => ethernet::follow_ethertype(ethertype, CISCO_HEADER_BYTES, encapsulation),
    }
}
