//! sFlow version 5.
//!
//! A datagram contains *samples*, and a flow sample contains *records*. Each flow sample describes one packet, by its
//! first bytes or by a few of its header fields, and becomes one flow record.

use std::net::IpAddr;

use super::sampled_packet::read_sampled_packet;
use super::sflow_counters::parse_counter_sample;
use crate::packet::anomaly::Anomaly;
use crate::packet::byte_reader::ByteReader;
use crate::packet::bytes::to_ip_address;
use crate::packet::link::LinkType;
use crate::packet::netflow::context::DatagramContext;
use crate::packet::netflow::element::{EGRESS, Element, INGRESS};
use crate::packet::netflow::state::{SamplerCounters, Sampling};
use crate::packet::netflow::times::FlowTimes;
use crate::packet::netflow::values::ElementValues;

pub const MIN_FLOW_SAMPLE_BYTES: usize = 40;

// The types of sample.
const FLOW_SAMPLE: u32 = 1;
const COUNTER_SAMPLE: u32 = 2;
const FLOW_SAMPLE_EXPANDED: u32 = 3;
const COUNTER_SAMPLE_EXPANDED: u32 = 4;

/// The type of a data source whose index is that of an interface.
const INTERFACE_SOURCE: u64 = 0;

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
    uptime_ms: u32,
    sample_count: u32,
}

impl SflowHeader {
    fn read(reader: &mut ByteReader) -> Option<SflowHeader> {
        let _version = reader.read_u32()?;
        let agent = read_address(reader)?;
        let sub_agent_id = reader.read_u32()?;
        let sequence = reader.read_u32()?;
        let uptime_ms = reader.read_u32()?;
        let sample_count = reader.read_u32()?;
        Some(SflowHeader { agent, sub_agent_id, sequence, uptime_ms, sample_count })
    }
}

/// The bytes after the samples that the header declares.
pub fn trailer(datagram: &[u8]) -> Option<ByteReader<'_>> {
    let mut reader = ByteReader::new(datagram);
    let header = SflowHeader::read(&mut reader)?;
    for _ in 0..header.sample_count {
        read_typed_block(&mut reader)?;
    }
    // A header with neither an agent address nor samples is mostly zeros, and is too likely to match by chance.
    (header.agent.is_some() || header.sample_count > 0).then_some(reader)
}

/// Emits a flow record for each flow sample in a datagram, and the counters of each counter sample.
pub fn parse(datagram: &[u8], context: &mut DatagramContext) -> Option<()> {
    let mut reader = ByteReader::new(datagram);
    let header = SflowHeader::read(&mut reader)?;
    if let Some(agent) = header.agent.filter(|agent| !agent.is_unspecified()) {
        context.set_exporter(agent);
    }
    context.domain.id = header.sub_agent_id;
    // An sFlow sequence number counts datagrams, so the next number should be higher by 1.
    context.check_sequence(header.sequence, Some(1));

    let mut values = ElementValues::EMPTY;
    for _ in 0..header.sample_count {
        let (sample_type, sample) = read_typed_block(&mut reader)?;
        let is_expanded = matches!(sample_type, FLOW_SAMPLE_EXPANDED | COUNTER_SAMPLE_EXPANDED);
        match sample_type {
            FLOW_SAMPLE | FLOW_SAMPLE_EXPANDED => parse_flow_sample(sample, is_expanded, &mut values, context)?,
            // A malformed counter sample is no reason to lose the flow samples beside it.
            COUNTER_SAMPLE | COUNTER_SAMPLE_EXPANDED
                if parse_counter_sample(sample, is_expanded, header.uptime_ms, context).is_none() =>
            {
                context.count_anomaly(Anomaly::Malformed);
            }
            _ => {}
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

/// Emits a flow sample. The expanded form has wider fields for the data source and the interfaces.
fn parse_flow_sample(
    mut sample: ByteReader,
    is_expanded: bool,
    values: &mut ElementValues,
    context: &mut DatagramContext,
) -> Option<()> {
    let sequence = sample.read_u32()?;
    let source_type = sample.read_uint(if is_expanded { 4 } else { 1 })?;
    let source_index = sample.read_uint(if is_expanded { 4 } else { 3 })?;
    let stated_rate = sample.read_u32()?;
    let counters = SamplerCounters { sequence, pool: sample.read_u32()?, drops: sample.read_u32()? };

    values.present = 0;
    for (element, direction) in [(Element::IngressInterface, INGRESS), (Element::EgressInterface, EGRESS)] {
        let first_word = sample.read_u32()?;
        let format = if is_expanded { first_word } else { first_word >> INTERFACE_FORMAT_SHIFT };
        let index = u64::from(if is_expanded { sample.read_u32()? } else { first_word });
        // An index of 0 means that the interface is unknown.
        if format == SINGLE_INTERFACE && index != 0 {
            values.set(element, index);
            if source_type == INTERFACE_SOURCE && source_index == index {
                values.fill(Element::Direction, direction);
            }
        }
    }
    values.set(Element::Packets, 1);
    read_flow_records(sample, context.settings.decapsulates, values)?;

    let mut sampling = context.sampling(Sampling::from_rate(stated_rate.into()).unwrap_or(Sampling::Unknown));
    if let Sampling::Known(rate) = sampling {
        let source = (context.origin.exporter, context.domain.id, source_type << 32 | source_index);
        let uses_pool = context.configured_rate.is_none();
        sampling = context.exporter.sflow_sources.weigh(source, counters, rate, uses_pool, context.budget);
        if sampling != Sampling::Known(rate) {
            context.count_anomaly(Anomaly::Rescaled);
        }
    }
    // Samples have no timestamps, because an agent sends them almost immediately.
    context.emit_record(values, FlowTimes::instant(context.arrival_ns), sampling);
    Some(())
}

/// Reads the records of a flow sample, in any order.
fn read_flow_records(mut sample: ByteReader, decapsulates: bool, values: &mut ElementValues) -> Option<()> {
    let mut sampled_ip = None;
    for _ in 0..sample.read_u32()? {
        let (record_type, mut record) = read_typed_block(&mut sample)?;
        match record_type {
            SAMPLED_HEADER => read_sampled_header(record, decapsulates, values)?,
            SAMPLED_IPV4 => sampled_ip = sampled_ip.or(Some((record, 4))),
            SAMPLED_IPV6 => sampled_ip = sampled_ip.or(Some((record, 16))),
            // A tag in the sampled header takes priority. The VLAN ids 0 and 4095 are reserved.
            EXTENDED_SWITCH => values.fill(Element::Vlan, record.read_uint(4).filter(|id| (1..4095).contains(id))),
            EXTENDED_ROUTER => values.set_address(Element::NextHopAddress, read_address(&mut record)?),
            EXTENDED_GATEWAY => read_extended_gateway(record, values)?,
            _ => {}
        }
    }
    match sampled_ip {
        Some((record, address_bytes)) => read_sampled_ip(record, address_bytes, values),
        None => Some(()),
    }
}

/// Reads a `sampled_ipv4` or `sampled_ipv6` record, which lists a few fields of the packet. They complete a sampled
/// header that is missing or too short, unless they describe another header of a tunnelled packet.
fn read_sampled_ip(mut record: ByteReader, address_bytes: usize, values: &mut ElementValues) -> Option<()> {
    let bytes = record.read_uint(4)?;
    let protocol = record.read_uint(4)?;
    let source = to_ip_address(record.read_bytes(address_bytes)?);
    let destination = to_ip_address(record.read_bytes(address_bytes)?);
    let addresses = [(Element::SourceAddress, source), (Element::DestinationAddress, destination)];
    if addresses.iter().any(|&(element, address)| values.address(element).is_some_and(|known| Some(known) != address)) {
        return Some(());
    }
    for (element, address) in addresses {
        values.set_address(element, address);
    }
    values.fill(Element::Bytes, bytes);
    values.fill(Element::Protocol, protocol);
    // A fragment after the first has no transport header, and the record has zeros in its place.
    let is_later_fragment = values.get(Element::IsFragment) == Some(1) && values.get(Element::SourcePort).is_none();
    for element in [Element::SourcePort, Element::DestinationPort, Element::TcpFlags] {
        values.fill(element, Some(record.read_uint(4)?).filter(|&value| value > 0 || !is_later_fragment));
    }
    values.fill(Element::TypeOfService, record.read_uint(4)?);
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
fn read_sampled_header(mut record: ByteReader, decapsulates: bool, values: &mut ElementValues) -> Option<()> {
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
    read_sampled_packet(header, frame_length.saturating_sub(stripped_bytes), link, decapsulates, values);
    Some(())
}
