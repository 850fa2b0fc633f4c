//! Ethernet, its VLAN tags (IEEE 802.1Q), and LLC with SNAP (IEEE 802.2, RFC 1042).

use crate::packet::decode::{Encapsulation, Header, MAC_BYTES, Step, array, byte, half};

pub const ETHERTYPE: usize = 2 * MAC_BYTES;
pub const HEADER_BYTES: usize = ETHERTYPE + 2;
pub const TAG_BYTES: usize = 4;

pub const IPV4: u16 = 0x0800;
pub const ARP: u16 = 0x0806;
pub const IPV6: u16 = 0x86dd;
pub const VLAN: u16 = 0x8100;
/// 802.1Q, 802.1ad, and the pre-standard type for an outer tag.
pub const TAGS: [u16; 3] = [VLAN, 0x88a8, 0x9100];
/// Unicast and multicast.
pub const MPLS: [u16; 2] = [0x8847, 0x8848];
const PPPOE_DISCOVERY: u16 = 0x8863;
pub const PPPOE_SESSION: u16 = 0x8864;
pub const BRIDGED: u16 = 0x6558;
const PPP: u16 = 0x880b;
const JUMBO_LLC: u16 = 0x8870;
/// Below this, the type field is an 802.3 length.
pub const MIN_ETHERTYPE: u16 = 0x0600;

/// These hide IP packets, so they are reported and not passed over as other protocols are.
const OPAQUE: [(u16, &str); 9] = [
    (0x22f3, "TRILL"),
    (0x88e5, "MACsec"),
    (0x88e7, "802.1ah backbone bridging"),
    (0x8903, "Cisco FabricPath"),
    (0x8909, "Cisco TrustSec tags"),
    (0x8926, "Cisco VN-Tag"),
    (0x893f, "802.1BR E-tags"),
    (0x894f, "NSH"),
    (0xd28b, "Arista timestamps"),
];

const SNAP: u8 = 0xaa;
const IP_SAP: u8 = 0x06;
const UNNUMBERED_INFORMATION: u8 = 0x03;

#[inline]
pub fn header(bytes: &[u8], envelope: &mut Encapsulation) -> Step {
    if envelope.destination.is_none() {
        (envelope.destination, envelope.source) = (array(bytes, 0).ok(), array(bytes, MAC_BYTES).ok());
    }
    let ethertype = half(bytes, ETHERTYPE)?;
    if ethertype < MIN_ETHERTYPE && matches!(bytes, [0x01 | 0x03, 0x00, 0x0c, 0x00, 0x00, ..]) {
        return Ok((0, Header::Opaque("Cisco ISL")));
    }
    typed(ethertype, HEADER_BYTES, envelope)
}

#[inline]
pub fn tag(bytes: &[u8], envelope: &mut Encapsulation) -> Step {
    let id = half(bytes, 0)? & 0xfff;
    if let Some(free) = envelope.vlans.iter_mut().find(|vlan| vlan.is_none()) {
        *free = Some(id);
    }
    typed(half(bytes, 2)?, TAG_BYTES, envelope)
}

pub fn llc(bytes: &[u8], envelope: &mut Encapsulation) -> Step {
    match [byte(bytes, 0)?, byte(bytes, 1)?] {
        // The second is the code under which a bridge tunnels Ethernet's types (802.1H).
        [SNAP, SNAP] if matches!(array(bytes, 3)?, [0, 0, 0 | 0xf8]) => typed(half(bytes, 6)?, 8, envelope),
        [IP_SAP, _] if byte(bytes, 2)? == UNNUMBERED_INFORMATION => Ok((3, Header::Ip)),
        _ => Ok((0, Header::Other)),
    }
}

/// The step past a header of `length` bytes that names this ethertype.
#[inline]
pub fn typed(ethertype: u16, length: usize, envelope: &mut Encapsulation) -> Step {
    let next = header_of(ethertype);
    if next != Header::Tag {
        envelope.untagged.get_or_insert((ethertype, envelope.at + length));
        envelope.ethertype = envelope.ethertype.or((ethertype >= MIN_ETHERTYPE).then_some(ethertype));
    }
    Ok((length, next))
}

#[inline]
pub fn header_of(ethertype: u16) -> Header {
    match ethertype {
        IPV4 | IPV6 => Header::Ip,
        _ if TAGS.contains(&ethertype) => Header::Tag,
        _ if MPLS.contains(&ethertype) => Header::Mpls,
        PPPOE_DISCOVERY | PPPOE_SESSION => Header::Pppoe,
        PPP => Header::FramedPpp,
        BRIDGED => Header::Ethernet,
        ..MIN_ETHERTYPE | JUMBO_LLC => Header::Llc,
        _ => OPAQUE.iter().find(|(known, _)| *known == ethertype).map_or(Header::Other, |o| Header::Opaque(o.1)),
    }
}
