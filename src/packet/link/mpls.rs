//! MPLS label stacks (RFC 3032) that carry IP or an Ethernet pseudowire (RFC 4448).

use super::encapsulation::{Encapsulation, HeaderKind, HeaderResult, ParsedHeader};
use super::ethernet::{self, ARP, ETHERTYPE, MIN_ETHERTYPE, VLAN_TAG_TYPES};
use crate::packet::bytes::{u8_at, u16_at, u32_at};
use crate::packet::ip::{MAX_JUMBO_BYTES, ipv4, ipv6};

/// The length of a label stack entry: Label (20 bits), Traffic Class (3), Bottom of Stack (1) and TTL (8).
pub const ENTRY_BYTES: usize = 4;
const LABEL_SHIFT: u32 = 12;
const BOTTOM_OF_STACK: u32 = 0x100;

/// The length of the optional control word between the label stack and a pseudowire's Ethernet frame.
pub const CONTROL_WORD_BYTES: usize = 4;
// The first four bits of a control word, and of an Associated Channel Header (RFC 4385).
const CONTROL_WORD_NIBBLE: u8 = 0;
const ASSOCIATED_CHANNEL_NIBBLE: u8 = 1;
/// The first 16 bits of an Associated Channel Header.
const ASSOCIATED_CHANNEL_START: u16 = 0x1000;

/// The maximum number of bytes that padding and a tap's trailer are assumed to add after an IP packet.
const MAX_TRAILER_BYTES: usize = 64;

/// Parses one entry of a label stack.
pub fn parse_entry(bytes: &[u8], encapsulation: &mut Encapsulation) -> HeaderResult {
    let entry = u32_at(bytes, 0)?;
    encapsulation.mpls_label.get_or_insert(entry >> LABEL_SHIFT);
    if entry & BOTTOM_OF_STACK == 0 {
        return Ok(ParsedHeader::new(ENTRY_BYTES, HeaderKind::Mpls));
    }
    guess_payload(&bytes[ENTRY_BYTES..])
}

/// Finishes parsing the last entry of a stack, given the bytes that follow the entry.
///
/// MPLS has no field that identifies the payload, so this function guesses from the first four bits, as routers do
/// (RFC 4928). Those bits alone are not enough, because a pseudowire without a control word begins with a MAC address,
/// which can have any value.
fn guess_payload(payload: &[u8]) -> HeaderResult {
    let followed_by = |next| Ok(ParsedHeader::new(ENTRY_BYTES, next));
    let ethernet_after_control_word = Ok(ParsedHeader::new(ENTRY_BYTES + CONTROL_WORD_BYTES, HeaderKind::Ethernet));

    let first_byte = u8_at(payload, 0)?;
    match first_byte >> 4 {
        // If the bytes could be either IP or Ethernet, the IP length decides. In a MAC address it is rarely plausible.
        ipv4::VERSION
            if !looks_like_ethernet(payload, 0)
                || (first_byte >= ipv4::FIRST_BYTE_WITHOUT_OPTIONS
                    && has_plausible_length(payload, ipv4::TOTAL_LENGTH, 0)) =>
        {
            followed_by(HeaderKind::Ip)
        }
        ipv6::VERSION
            if !looks_like_ethernet(payload, 0)
                || has_plausible_length(payload, ipv6::PAYLOAD_LENGTH, ipv6::HEADER_BYTES) =>
        {
            followed_by(HeaderKind::Ip)
        }
        // The associated channel carries the routers' own management messages.
        ASSOCIATED_CHANNEL_NIBBLE if u16_at(payload, 0)? == ASSOCIATED_CHANNEL_START => followed_by(HeaderKind::NotIp),
        // A VLAN tag and a control word both move the EtherType by 4 bytes, so a tagged frame must be ruled out.
        CONTROL_WORD_NIBBLE
            if looks_like_ethernet(payload, CONTROL_WORD_BYTES)
                && !VLAN_TAG_TYPES.contains(&u16_at(payload, ETHERTYPE)?) =>
        {
            ethernet_after_control_word
        }
        _ if looks_like_ethernet(payload, 0) => followed_by(HeaderKind::Ethernet),
        // A control word of all zeros indicates Ethernet, even if the EtherType is unfamiliar.
        CONTROL_WORD_NIBBLE if u32_at(payload, 0)? == 0 => ethernet_after_control_word,
        _ => {
            // If the capture ends before the EtherType that would follow a control word, the payload may still be
            // Ethernet. The error is then `Truncated`.
            u16_at(payload, CONTROL_WORD_BYTES + ETHERTYPE)?;
            followed_by(HeaderKind::Unsupported("a pseudowire that is not Ethernet"))
        }
    }
}

/// Whether an Ethernet header at `offset` would have a familiar EtherType.
fn looks_like_ethernet(payload: &[u8], offset: usize) -> bool {
    u16_at(payload, offset + ETHERTYPE).is_ok_and(|ethertype| {
        ethertype == ARP || (ethertype >= MIN_ETHERTYPE && ethernet::header_kind(ethertype) != HeaderKind::NotIp)
    })
}

/// Whether the 16 bits at `length_offset` could be the length of an IP packet that fills the payload.
/// `uncounted_bytes` is the part of the IP header that the length field does not include.
fn has_plausible_length(payload: &[u8], length_offset: usize, uncounted_bytes: usize) -> bool {
    u16_at(payload, length_offset).map(usize::from).is_ok_and(|length| {
        (1..=MAX_JUMBO_BYTES).contains(&length) && length + uncounted_bytes + MAX_TRAILER_BYTES >= payload.len()
    })
}
