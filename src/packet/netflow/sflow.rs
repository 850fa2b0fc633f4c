//! sFlow version 5.
//!
//! A datagram contains *samples*, and a flow sample contains *records*. Each flow sample describes one packet, by its
//! first bytes or by a few of its header fields, and becomes one flow record. Counter samples are ignored.
//!
//! Each function that returns an `Option` returns `None` if the datagram is malformed.

use std::net::IpAddr;

use super::context::DatagramContext;
use super::element::{Element, ElementValues};
use super::exporter::{Exporter, ObservationDomain};
use super::format::ExportFormat;
use super::times::FlowTimes;
use crate::packet::byte_reader::ByteReader;
use crate::packet::bytes::{to_ip_address, to_uint};
use crate::packet::decode::{CaptureRecord, Frame, PacketView};
use crate::packet::ip::dual_stack;
use crate::packet::ip::transport::icmp;
use crate::packet::layer;
use crate::packet::link::{LinkType, MacAddress};

// The types of sample.
const FLOW_SAMPLE: u32 = 1;
const FLOW_SAMPLE_EXPANDED: u32 = 3;

// The types of record in a flow sample.
const SAMPLED_HEADER: u32 = 1;
const SAMPLED_IPV4: u32 = 3;
const SAMPLED_IPV6: u32 = 4;
const EXTENDED_SWITCH: u32 = 1001;
const EXTENDED_ROUTER: u32 = 1002;
const EXTENDED_GATEWAY: u32 = 1003;

// The types of address.
const ADDRESS_UNKNOWN: u32 = 0;
const ADDRESS_IPV4: u32 = 1;
const ADDRESS_IPV6: u32 = 2;

// The protocols of a sampled header.
const HEADER_ETHERNET: u32 = 1;
const HEADER_IPV4: u32 = 11;
const HEADER_IPV6: u32 = 12;

/// The format of an interface field that holds one interface's index. The other formats indicate a discarded packet, or
/// a packet that was sent to several interfaces.
const SINGLE_INTERFACE: u32 = 0;
/// In a flow sample that is not expanded, the format is the two high bits of an interface field.
const INTERFACE_FORMAT_SHIFT: u32 = 30;

/// The header of a datagram.
struct SflowHeader {
    agent: Option<IpAddr>,
    sub_agent_id: u32,
    sequence: u32,
    sample_count: u32,
}

impl SflowHeader {
    fn read(reader: &mut ByteReader) -> Option<SflowHeader> {
        let _version = reader.read_u32()?;
        let agent = read_address(reader)?;
        let sub_agent_id = reader.read_u32()?;
        let sequence = reader.read_u32()?;
        let _uptime = reader.read_u32()?;
        let sample_count = reader.read_u32()?;
        Some(SflowHeader { agent, sub_agent_id, sequence, sample_count })
    }
}

/// The contents of a flow sample.
struct FlowSample {
    values: ElementValues,
    /// The N of 1-in-N sampling, or 0 if the agent does not report it.
    sampling_rate: u32,
}

/// Whether the datagram has a valid header, and its samples fill it exactly, apart from any zeros at the end.
pub fn is_valid(datagram: &[u8]) -> bool {
    let mut reader = ByteReader::new(datagram);
    let Some(header) = SflowHeader::read(&mut reader) else { return false };
    // A header with neither an agent address nor samples is mostly zeros, and is too likely to match by chance.
    (header.agent.is_some() || header.sample_count > 0)
        && (0..header.sample_count).all(|_| read_typed_block(&mut reader).is_some())
        && reader.is_only_padding()
}

/// Emits one flow record for each flow sample in a datagram.
pub fn parse(datagram: &[u8], exporter: &mut Exporter, context: &mut DatagramContext) -> Option<()> {
    let mut reader = ByteReader::new(datagram);
    let header = SflowHeader::read(&mut reader)?;
    if let Some(agent) = header.agent.filter(|agent| !agent.is_unspecified()) {
        context.set_exporter(agent);
    }
    let domain =
        ObservationDomain { format: ExportFormat::Sflow, source_port: context.source_port, id: header.sub_agent_id };
    // An sFlow sequence number counts datagrams, so the next number should be higher by 1.
    exporter.check_sequence(domain, header.sequence, Some(1), context);

    // Samples have no timestamps, because an agent sends them almost immediately.
    let times = FlowTimes { start: context.arrival_ns, end: context.arrival_ns };
    for _ in 0..header.sample_count {
        let (sample_type, contents) = read_typed_block(&mut reader)?;
        if matches!(sample_type, FLOW_SAMPLE | FLOW_SAMPLE_EXPANDED) {
            let sample = read_flow_sample(contents, sample_type == FLOW_SAMPLE_EXPANDED)?;
            let sampling_rate = (sample.sampling_rate > 0).then_some(sample.sampling_rate.into());
            context.emit_record(&sample.values, times, sampling_rate);
        }
    }
    Some(())
}

/// Reads a sample or a record, and returns its type and its contents.
fn read_typed_block<'a>(reader: &mut ByteReader<'a>) -> Option<(u32, ByteReader<'a>)> {
    Some((reader.read_u32()?, reader.read_length_prefixed(4)?))
}

/// Reads an address and its type. The inner `Option` is `None` for the valid type "unknown", which has no bytes.
fn read_address(reader: &mut ByteReader) -> Option<Option<IpAddr>> {
    let length = match reader.read_u32()? {
        ADDRESS_UNKNOWN => 0,
        ADDRESS_IPV4 => 4,
        ADDRESS_IPV6 => 16,
        _ => return None,
    };
    reader.read_bytes(length).map(to_ip_address)
}

/// Reads a flow sample. The expanded form has wider fields for the data source and the interfaces.
fn read_flow_sample(mut sample: ByteReader, is_expanded: bool) -> Option<FlowSample> {
    let _sequence_number = sample.read_u32()?;
    let _source_id = sample.read_bytes(if is_expanded { 8 } else { 4 })?;
    let sampling_rate = sample.read_u32()?;
    let _sample_pool_and_drops = sample.read_bytes(8)?;

    let mut values = ElementValues::EMPTY;
    for element in [Element::IngressInterface, Element::EgressInterface] {
        let first_word = sample.read_u32()?;
        let format = if is_expanded { first_word } else { first_word >> INTERFACE_FORMAT_SHIFT };
        let index = if is_expanded { sample.read_u32()? } else { first_word };
        // An index of 0 means that the interface is unknown.
        if format == SINGLE_INTERFACE && index != 0 {
            values.set(element, u64::from(index));
        }
    }
    values.set(Element::Packets, 1);

    let record_count = sample.read_u32()?;
    for _ in 0..record_count {
        let (record_type, mut record) = read_typed_block(&mut sample)?;
        match record_type {
            SAMPLED_HEADER => read_sampled_header(record, &mut values)?,
            // These records are ignored if an earlier record has already described the packet.
            SAMPLED_IPV4 | SAMPLED_IPV6 if values.address(Element::SourceAddress).is_none() => {
                let address_bytes = if record_type == SAMPLED_IPV4 { 4 } else { 16 };
                read_sampled_ip(record, address_bytes, &mut values)?;
            }
            EXTENDED_SWITCH => {
                // A tag in the sampled header takes priority. The VLAN ids 0 and 4095 are reserved.
                let source_vlan = record.read_uint(4).filter(|id| (1..4095).contains(id));
                values.set(Element::Vlan, values.get(Element::Vlan).or(source_vlan));
            }
            EXTENDED_ROUTER => values.set_address(Element::NextHopAddress, read_address(&mut record)?),
            EXTENDED_GATEWAY => read_extended_gateway(record, &mut values)?,
            _ => {}
        }
    }
    Some(FlowSample { values, sampling_rate })
}

/// Reads a `sampled_ipv4` or `sampled_ipv6` record, which lists a few fields of the packet.
fn read_sampled_ip(mut record: ByteReader, address_bytes: usize, values: &mut ElementValues) -> Option<()> {
    let layout = [
        (Element::Bytes, 4),
        (Element::Protocol, 4),
        (Element::SourceAddress, address_bytes),
        (Element::DestinationAddress, address_bytes),
        (Element::SourcePort, 4),
        (Element::DestinationPort, 4),
        (Element::TcpFlags, 4),
        (Element::TypeOfService, 4),
    ];
    for (element, length) in layout {
        values.set_from_bytes(element, record.read_bytes(length)?);
    }
    Some(())
}

/// Reads the source and destination AS numbers from an `extended_gateway` record.
fn read_extended_gateway(mut record: ByteReader, values: &mut ElementValues) -> Option<()> {
    let _next_hop = read_address(&mut record)?;
    let router_as = record.read_u32()?;
    let source_as = record.read_u32()?;
    let _source_peer_as = record.read_u32()?;

    // The destination is the last AS in the path. If the path is empty, the destination is in the router's own AS.
    let mut destination_as = router_as;
    let segment_count = record.read_u32()?;
    for _ in 0..segment_count {
        let _segment_type = record.read_u32()?;
        let as_count = record.read_u32()?;
        for _ in 0..as_count {
            destination_as = record.read_u32()?;
        }
    }
    values.set(Element::SourceAs, u64::from(source_as));
    values.set(Element::DestinationAs, u64::from(destination_as));
    Some(())
}

/// Reads a `sampled_header` record, and decodes the bytes in it like a captured frame.
fn read_sampled_header(mut record: ByteReader, values: &mut ElementValues) -> Option<()> {
    let header_protocol = record.read_u32()?;
    let frame_length = record.read_u32()?;
    // The number of bytes that the agent removed from the frame, such as the frame check sequence.
    let stripped_bytes = record.read_u32()?;
    let header = record.read_length_prefixed(4)?.remaining();
    values.set(Element::FrameBytes, u64::from(frame_length));

    let link = match header_protocol {
        HEADER_ETHERNET => LinkType::Ethernet,
        HEADER_IPV4 | HEADER_IPV6 => LinkType::Ip,
        _ => return Some(()),
    };
    let capture = CaptureRecord {
        caplen: header.len() as u32,
        len: frame_length.saturating_sub(stripped_bytes),
        link,
        ..CaptureRecord::default()
    };
    let frame = Frame::decode_general(capture, header);
    copy_packet_fields(PacketView::new(&frame, header), values);
    Some(())
}

/// Sets the elements for the fields that a packet has, and leaves the other elements unchanged.
fn copy_packet_fields(packet: PacketView, values: &mut ElementValues) {
    let encapsulation = packet.encapsulation();
    let mac_to_integer = |mac: MacAddress| to_uint(&mac) as i64;
    let ports = packet.ports(layer::PORTS);
    let integers = [
        (Element::SourceMac, encapsulation.source_mac.map(mac_to_integer)),
        (Element::DestinationMac, encapsulation.destination_mac.map(mac_to_integer)),
        (Element::Vlan, encapsulation.vlan_ids[0].map(i64::from)),
        (Element::Bytes, packet.total_length()),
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
    for (element, offsets) in [
        (Element::SourceAddress, dual_stack::SOURCE_ADDRESS),
        (Element::DestinationAddress, dual_stack::DESTINATION_ADDRESS),
    ] {
        if let Some(address) = packet.address(offsets) {
            values.set_address(element, Some(address));
        }
    }
}
