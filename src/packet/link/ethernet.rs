//! Ethernet, VLAN tags (IEEE 802.1Q), and LLC with SNAP (IEEE 802.2, RFC 1042).

use super::encapsulation::{Encapsulation, HeaderKind, HeaderResult, ParsedHeader, UntaggedPayload};
use crate::packet::bytes::{array_at, u8_at, u16_at};

// The offsets of the Ethernet header's fields.
const DESTINATION_ADDRESS: usize = 0;
const SOURCE_ADDRESS: usize = 6;
pub const ETHERTYPE: usize = 12;

pub const HEADER_BYTES: usize = 14;
/// The number of bytes that a VLAN tag adds to a frame.
pub const TAG_BYTES: usize = 4;
/// The bits of a tag's Tag Control Information that hold the VLAN id.
pub const VLAN_ID_MASK: u16 = 0x0fff;

// EtherTypes.
pub const IPV4: u16 = 0x0800;
pub const ARP: u16 = 0x0806;
pub const IPV6: u16 = 0x86dd;
pub const VLAN: u16 = 0x8100;
/// The types that announce a VLAN tag: 802.1Q, 802.1ad, and the type that outer tags had before 802.1ad.
pub const VLAN_TAG_TYPES: [u16; 3] = [VLAN, 0x88a8, 0x9100];
/// MPLS unicast and multicast.
pub const MPLS_TYPES: [u16; 2] = [0x8847, 0x8848];
const PPPOE_DISCOVERY: u16 = 0x8863;
pub const PPPOE_SESSION: u16 = 0x8864;
/// A complete Ethernet frame follows. GRE and Geneve use this type.
const TRANSPARENT_ETHERNET_BRIDGING: u16 = 0x6558;
const PPP: u16 = 0x880b;
/// LLC in a frame that is too long for an 802.3 length.
const JUMBO_LLC: u16 = 0x8870;
/// A lower value in the EtherType field is the length of an 802.3 frame, whose data begins with LLC.
pub const MIN_ETHERTYPE: u16 = 0x0600;

/// Encapsulations that can carry IP but have no parser. Unlike other unknown EtherTypes, they are decode errors, so
/// that the operator learns that IP traffic is being missed.
const UNSUPPORTED_ENCAPSULATIONS: [(u16, &str); 9] = [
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

/// A VLAN tag. The offsets count from the end of the EtherType that announced the tag.
mod tag {
    pub const CONTROL_INFORMATION: usize = 0;
    pub const INNER_ETHERTYPE: usize = 2;
}

/// The LLC header and its SNAP extension.
pub(super) mod llc {
    // The offsets of the fields.
    pub const DSAP: usize = 0;
    pub const SSAP: usize = 1;
    pub const CONTROL: usize = 2;
    pub const SNAP_OUI: usize = 3;
    pub const SNAP_ETHERTYPE: usize = 6;

    pub const HEADER_BYTES: usize = 3;
    pub const HEADER_WITH_SNAP_BYTES: usize = 8;

    pub const SAP_SNAP: u8 = 0xaa;
    pub const SAP_IP: u8 = 0x06;
    /// The value of the Control field in a connectionless data frame.
    pub const UNNUMBERED_INFORMATION: u8 = 0x03;

    // The OUIs after which the SNAP header has an EtherType.
    pub const OUI_RFC_1042: [u8; 3] = [0, 0, 0];
    pub const OUI_802_1H_BRIDGE_TUNNEL: [u8; 3] = [0, 0, 0xf8];
}

#[inline]
pub fn parse_header(bytes: &[u8], encapsulation: &mut Encapsulation) -> HeaderResult {
    if encapsulation.destination_mac.is_none() {
        encapsulation.destination_mac = array_at(bytes, DESTINATION_ADDRESS).ok();
        encapsulation.source_mac = array_at(bytes, SOURCE_ADDRESS).ok();
    }
    let ethertype = u16_at(bytes, ETHERTYPE)?;
    // Cisco ISL has no EtherType. An ISL frame is an 802.3 frame that is sent to one of two multicast prefixes.
    if ethertype < MIN_ETHERTYPE && matches!(bytes, [0x01 | 0x03, 0x00, 0x0c, 0x00, 0x00, ..]) {
        return Ok(ParsedHeader::new(0, HeaderKind::Unsupported("Cisco ISL")));
    }
    follow_ethertype(ethertype, HEADER_BYTES, encapsulation)
}

#[inline]
pub fn parse_vlan_tag(bytes: &[u8], encapsulation: &mut Encapsulation) -> HeaderResult {
    let vlan_id = u16_at(bytes, tag::CONTROL_INFORMATION)? & VLAN_ID_MASK;
    if let Some(unused) = encapsulation.vlan_ids.iter_mut().find(|id| id.is_none()) {
        *unused = Some(vlan_id);
    }
    follow_ethertype(u16_at(bytes, tag::INNER_ETHERTYPE)?, TAG_BYTES, encapsulation)
}

pub fn parse_llc(bytes: &[u8], encapsulation: &mut Encapsulation) -> HeaderResult {
    let has_ethertype = |oui: [u8; 3]| matches!(oui, llc::OUI_RFC_1042 | llc::OUI_802_1H_BRIDGE_TUNNEL);
    match (u8_at(bytes, llc::DSAP)?, u8_at(bytes, llc::SSAP)?) {
        (llc::SAP_SNAP, llc::SAP_SNAP) if has_ethertype(array_at(bytes, llc::SNAP_OUI)?) => {
            follow_ethertype(u16_at(bytes, llc::SNAP_ETHERTYPE)?, llc::HEADER_WITH_SNAP_BYTES, encapsulation)
        }
        (llc::SAP_IP, _) if u8_at(bytes, llc::CONTROL)? == llc::UNNUMBERED_INFORMATION => {
            Ok(ParsedHeader::new(llc::HEADER_BYTES, HeaderKind::Ip))
        }
        _ => Ok(ParsedHeader::new(0, HeaderKind::NotIp)),
    }
}

/// Finishes parsing a header of `header_bytes` bytes that identifies its payload by an EtherType or an 802.3 length.
#[inline]
pub fn follow_ethertype(ethertype: u16, header_bytes: usize, encapsulation: &mut Encapsulation) -> HeaderResult {
    let next = header_kind(ethertype);
    if next != HeaderKind::VlanTag {
        let payload = UntaggedPayload { type_or_length: ethertype, offset: encapsulation.offset + header_bytes };
        encapsulation.untagged_payload.get_or_insert(payload);
        encapsulation.ethertype = encapsulation.ethertype.or((ethertype >= MIN_ETHERTYPE).then_some(ethertype));
    }
    Ok(ParsedHeader::new(header_bytes, next))
}

/// The kind of header that an EtherType or an 802.3 length announces.
#[inline]
pub fn header_kind(ethertype: u16) -> HeaderKind {
    match ethertype {
        IPV4 | IPV6 => HeaderKind::Ip,
        _ if VLAN_TAG_TYPES.contains(&ethertype) => HeaderKind::VlanTag,
        _ if MPLS_TYPES.contains(&ethertype) => HeaderKind::Mpls,
        PPPOE_DISCOVERY | PPPOE_SESSION => HeaderKind::Pppoe,
        PPP => HeaderKind::FramedPpp,
        TRANSPARENT_ETHERNET_BRIDGING => HeaderKind::Ethernet,
        ..MIN_ETHERTYPE | JUMBO_LLC => HeaderKind::Llc,
        _ => UNSUPPORTED_ENCAPSULATIONS
            .iter()
            .find(|(unsupported, _)| *unsupported == ethertype)
            .map_or(HeaderKind::NotIp, |(_, name)| HeaderKind::Unsupported(name)),
    }
}
