//! Link layers: Ethernet with its VLAN tags, Linux cooked headers, BSD loopback and bare IP.

use etherparse::{Ethernet2HeaderSlice, SingleVlanHeaderSlice};

use super::Fault;
use super::frame::{Packet, big_endian};

pub const VLAN: u16 = 0x8100;
pub const IPV4: u16 = 0x0800;
pub const IPV6: u16 = 0x86dd;
/// 802.1Q, 802.1ad, and the pre-standard type for an outer tag.
pub const TAGS: [u16; 3] = [VLAN, 0x88a8, 0x9100];
pub const TAG_BYTES: usize = 4;
pub const MAC_BYTES: usize = 6;
/// MPLS and PPPoE sessions: they hide IP packets, so they are reported and not passed over.
const HIDES_IP: [u16; 3] = [0x8847, 0x8848, 0x8864];
/// Below this, the type field is an 802.3 length.
const LEAST_ETHERTYPE: u16 = 0x0600;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Ethernet,
    Cooked,
    Cooked2,
    Loopback,
    Ip,
    Unknown,
}

impl Link {
    pub const SUPPORTED: &str = "Ethernet, Linux cooked, BSD loopback and raw IP";

    /// From a LINKTYPE number.
    pub fn from_number(number: u32) -> Link {
        match number {
            1 => Link::Ethernet,
            113 => Link::Cooked,
            276 => Link::Cooked2,
            0 | 108 => Link::Loopback,
            12 | 101 | 228 | 229 => Link::Ip,
            _ => Link::Unknown,
        }
    }
}

/// The ethertype that a link header names, and where the header ends.
fn header(link: Link, bytes: &[u8]) -> Option<(u16, usize)> {
    let cooked = |at: usize, end: usize| Some((u16::from_be_bytes(*bytes.get(at..end)?.first_chunk()?), end));
    match link {
        Link::Ethernet => Ethernet2HeaderSlice::from_slice(bytes).ok().map(|h| (h.ether_type().0, h.slice().len())),
        Link::Cooked => cooked(14, 16),
        Link::Cooked2 => cooked(0, 20),
        Link::Loopback | Link::Ip | Link::Unknown => None,
    }
}

/// Passes each tag's id to `visit`, and gives the ethertype after the last and where its data begins.
fn walk_tags(link: Link, bytes: &[u8], mut visit: impl FnMut(u16)) -> Option<(u16, usize)> {
    let (mut ethertype, mut at) = header(link, bytes)?;
    while TAGS.contains(&ethertype) {
        let tag = SingleVlanHeaderSlice::from_slice(&bytes[at..]).ok()?;
        visit(tag.vlan_identifier().value());
        (ethertype, at) = (tag.ether_type().0, at + TAG_BYTES);
    }
    Some((ethertype, at))
}

/// Where the IP header begins, or `None` in a frame of another protocol.
pub(super) fn find_ip(link: Link, bytes: &[u8]) -> Result<Option<usize>, Fault> {
    match link {
        Link::Unknown => Err(Fault::UnknownLink),
        Link::Ip => Ok(Some(0)),
        Link::Loopback => {
            // The family is in the capturing host's byte order, and each BSD numbers IPv6 its own way.
            let family = bytes.first_chunk::<4>().ok_or(Fault::CutShort)?;
            Ok(matches!(family[0] | family[3], 2 | 10 | 24 | 28 | 30).then_some(family.len()))
        }
        Link::Ethernet | Link::Cooked | Link::Cooked2 => match walk_tags(link, bytes, |_| ()).ok_or(Fault::CutShort)? {
            (IPV4 | IPV6, at) => Ok(Some(at)),
            (ethertype, _) if HIDES_IP.contains(&ethertype) => Err(Fault::UnknownEncapsulation),
            _ => Ok(None),
        },
    }
}

pub(super) fn ethertype(packet: Packet) -> Option<i64> {
    let (ethertype, _) = walk_tags(packet.frame.link, packet.bytes(), |_| ())?;
    (ethertype >= LEAST_ETHERTYPE).then_some(ethertype.into())
}

/// The id of the tag that has `depth` others outside it.
pub(super) fn vlan(packet: Packet, depth: usize) -> Option<i64> {
    let (mut seen, mut found) = (0, None);
    walk_tags(packet.frame.link, packet.bytes(), |id| {
        if seen == depth {
            found = Some(id.into());
        }
        seen += 1;
    });
    found
}

/// The address at `offset` of an Ethernet header, as `aa:bb:cc:dd:ee:ff`.
pub(super) fn mac(packet: Packet, offset: usize) -> Option<[u8; 17]> {
    let bytes = packet.bytes().get(offset..).filter(|_| packet.frame.link == Link::Ethernet)?;
    let address = big_endian(bytes.first_chunk::<MAC_BYTES>()?);
    Some(std::array::from_fn(|at| match at % 3 {
        2 => b':',
        _ => b"0123456789abcdef"[(address >> (44 - 4 * (at - at / 3)) & 0xf) as usize],
    }))
}
