//! MPLS label stacks (RFC 3032), over IP or over an Ethernet pseudowire (RFC 4448).

use super::ethernet::{self, ARP, ETHERTYPE, MIN_ETHERTYPE, TAGS};
use crate::packet::decode::{Encapsulation, Header, JUMBO_BYTES, Step, byte, half, word};
use crate::packet::ip::{ipv4, ipv6};

pub const ENTRY_BYTES: usize = 4;
pub const CONTROL_WORD_BYTES: usize = 4;
/// What a link and a tap may add after a packet.
const MAX_PADDING: usize = 64;
const BOTTOM_OF_STACK: u32 = 0x100;

pub fn label(bytes: &[u8], envelope: &mut Encapsulation) -> Step {
    let entry = word(bytes, 0)?;
    envelope.mpls_label.get_or_insert(entry >> 12);
    if entry & BOTTOM_OF_STACK == 0 {
        return Ok((ENTRY_BYTES, Header::Mpls));
    }
    // Nothing names what the stack carries, so it is told by its looks, as routers tell it (RFC 4928).
    let carried = &bytes[ENTRY_BYTES..];
    let type_at = |start: usize| half(carried, start + ETHERTYPE);
    let is_ethernet = |start: usize| {
        type_at(start).is_ok_and(|t| t == ARP || (t >= MIN_ETHERTYPE && ethernet::header_of(t) != Header::Other))
    };
    // A hardware address may begin as an IP header does, but then the length that follows is absurd.
    let has_length = |at: usize, header: usize| {
        half(carried, at).is_ok_and(|length| {
            (1..=JUMBO_BYTES).contains(&length.into()) && usize::from(length) + header + MAX_PADDING >= carried.len()
        })
    };
    let first = byte(carried, 0)?;
    Ok(match first >> 4 {
        4 if !is_ethernet(0) || (first >= 0x45 && has_length(ipv4::TOTAL_LENGTH, 0)) => (ENTRY_BYTES, Header::Ip),
        6 if !is_ethernet(0) || has_length(ipv6::PAYLOAD_LENGTH, ipv6::HEADER_BYTES) => (ENTRY_BYTES, Header::Ip),
        // The associated channel, which is the routers' own.
        1 if half(carried, 0)? == 0x1000 => (ENTRY_BYTES, Header::Other),
        // A tag is as long as a control word.
        0 if is_ethernet(CONTROL_WORD_BYTES) && !TAGS.contains(&type_at(0)?) => {
            (ENTRY_BYTES + CONTROL_WORD_BYTES, Header::Ethernet)
        }
        _ if is_ethernet(0) => (ENTRY_BYTES, Header::Ethernet),
        // With a control word of all zeros it is Ethernet still, of some other protocol.
        0 if word(carried, 0)? == 0 => (ENTRY_BYTES + CONTROL_WORD_BYTES, Header::Ethernet),
        _ => type_at(CONTROL_WORD_BYTES).map(|_| (ENTRY_BYTES, Header::Opaque("a pseudowire that is not Ethernet")))?,
    })
}
