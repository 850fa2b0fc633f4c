//! Presents any frame as untagged Ethernet, so that one `--filter` expression works on every kind of link.

use super::frame::Frame;
use super::view::PacketView;
use crate::packet::layer;
use crate::packet::link::{LinkType, ethernet};

/// The EtherType for a frame that has none. The value is reserved, so filters do not test for it.
const NO_ETHERTYPE: u16 = 0xffff;

impl Frame {
    /// Returns the frame as it would appear on Ethernet without any VLAN tag, MPLS label or PPPoE header.
    ///
    /// A frame that is not already in that form is rebuilt in `scratch`, with zeros for any missing MAC address. The
    /// frame must not have been decapsulated.
    #[inline]
    pub fn as_plain_ethernet<'a>(&self, buffer: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let packet = PacketView::new(self, buffer);
        if self.link == LinkType::Ethernet && usize::from(self.network_offset) == ethernet::HEADER_BYTES {
            return packet.bytes();
        }
        let encapsulation = packet.encapsulation();
        let (ethertype, payload_offset) = match (self.layers & layer::IP, encapsulation.untagged_payload) {
            (layer::IPV4, _) => (ethernet::IPV4, self.network_offset.into()),
            (layer::IPV6, _) => (ethernet::IPV6, self.network_offset.into()),
            (_, Some(payload)) => (payload.type_or_length, payload.offset),
            (_, None) => (NO_ETHERTYPE, 0),
        };
        let macs = [encapsulation.destination_mac, encapsulation.source_mac].map(Option::unwrap_or_default);
        scratch.clear();
        scratch.extend(macs.as_flattened());
        scratch.extend(ethertype.to_be_bytes());
        scratch.extend(packet.bytes().get(payload_offset..).unwrap_or_default());
        scratch
    }
}
