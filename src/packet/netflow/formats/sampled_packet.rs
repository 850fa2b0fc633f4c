//! Reads the fields of a flow record from the first bytes of a sampled packet.

use crate::packet::bytes::to_uint;
use crate::packet::decode::{CaptureRecord, Frame, PacketView};
use crate::packet::ip::dual_stack;
use crate::packet::ip::transport::icmp;
use crate::packet::layer;
use crate::packet::link::{LinkType, MacAddress};
use crate::packet::netflow::element::Element;
use crate::packet::netflow::values::ElementValues;

/// Decodes `bytes` like a captured frame of `frame_length` bytes, and sets the elements for the fields that it has. The
/// other elements are left unchanged.
pub fn read_sampled_packet(
    bytes: &[u8],
    frame_length: u32,
    link: LinkType,
    decapsulates: bool,
    values: &mut ElementValues,
) {
    let capture = CaptureRecord { caplen: bytes.len() as u32, len: frame_length, link, ..CaptureRecord::default() };
    let mut frame = Frame::decode_general(capture, bytes);
    if decapsulates {
        frame.decapsulate(bytes);
    }
    let packet = PacketView::new(&frame, bytes);

    let encapsulation = packet.encapsulation();
    let mac_to_integer = |mac: MacAddress| to_uint(&mac) as i64;
    let ports = packet.ports(layer::PORTS);
    // A packet whose length field is unset takes its length from the frame, and the frame's length may be unknown.
    let ip_bytes = packet.total_length().filter(|&bytes| bytes < i64::from(u32::MAX / 2));
    let integers = [
        (Element::SourceMac, encapsulation.source_mac.map(mac_to_integer)),
        (Element::DestinationMac, encapsulation.destination_mac.map(mac_to_integer)),
        (Element::Vlan, encapsulation.vlan_ids[0].map(i64::from)),
        (Element::Bytes, ip_bytes),
        (Element::Protocol, packet.protocol()),
        (Element::Ttl, packet.ip_field::<1>(dual_stack::HOP_LIMIT)),
        // Only the DSCP is copied, so the two ECN bits of this element are always 0.
        (Element::TypeOfService, packet.dscp().map(|dscp| dscp << dual_stack::DSCP_SHIFT)),
        (Element::IsFragment, packet.fragment().map(|fragment| fragment.is_fragmented().into())),
        (Element::SourcePort, ports.map(|ports| ports.source.into())),
        (Element::DestinationPort, ports.map(|ports| ports.destination.into())),
        (Element::TcpFlags, packet.tcp_flags()),
        (Element::IcmpTypeAndCode, packet.transport_field::<2>(layer::ICMP, icmp::TYPE)),
    ];
    for (element, value) in integers {
        values.set(element, value.map(|value| value as u64));
    }
    values.set_address(Element::SourceAddress, packet.address(dual_stack::SOURCE_ADDRESS));
    values.set_address(Element::DestinationAddress, packet.address(dual_stack::DESTINATION_ADDRESS));
}
