//! sFlow version 5. Each flow sample is one packet, of which the agent gives the first bytes or a few fields.

use std::net::IpAddr;

use super::Format;
use super::collector::{Arrival, Exporter};
use super::element::{Slot, Values};
use crate::packet::byte_reader;
use crate::packet::byte_reader::ByteReader;
use crate::packet::decode::{CaptureRecord, Encapsulation, Frame, Packet, layer};
use crate::packet::ip::{ipv4, ipv6, transport};
use crate::packet::link::LinkType;
use crate::packet::schema::field;

const FLOW_SAMPLE: u32 = 1;
const EXPANDED_FLOW_SAMPLE: u32 = 3;
const RAW_HEADER: u32 = 1;
const IPV4_FIELDS: u32 = 3;
const IPV6_FIELDS: u32 = 4;
const SWITCH: u32 = 1001;
const ROUTER: u32 = 1002;
const GATEWAY: u32 = 1003;

fn address(rest: &mut ByteReader) -> Option<Option<IpAddr>> {
    let length = *[0, 4, 16].get(rest.word()? as usize)?;
    rest.take(length).map(byte_reader::address)
}

/// A kind, and that many bytes.
fn part<'a>(rest: &mut ByteReader<'a>) -> Option<(u32, ByteReader<'a>)> {
    Some((rest.word()?, rest.vector(4)?))
}

/// The agent, its sub-agent and sequence number, and the samples with their number.
fn header(datagram: &[u8]) -> Option<(Option<IpAddr>, [u32; 2], u32, ByteReader<'_>)> {
    let mut rest = ByteReader(datagram.get(4..)?);
    let (agent, numbers, _uptime) = (address(&mut rest)?, [rest.word()?, rest.word()?], rest.word()?);
    Some((agent, numbers, rest.word()?, rest))
}

pub fn is_sound(datagram: &[u8]) -> bool {
    header(datagram).is_some_and(|(agent, _, count, mut rest)| {
        (agent.is_some() || count > 0)
            && (0..count).all(|_| part(&mut rest).is_some())
            && rest.0.iter().all(|&byte| byte == 0)
    })
}

pub fn read(datagram: &[u8], exporter: &mut Exporter, arrived: &mut Arrival) -> Option<()> {
    let (agent, [sub_agent, sequence], count, mut rest) = header(datagram)?;
    agent.filter(|agent| !agent.is_unspecified()).into_iter().for_each(|agent| arrived.speak_for(agent));
    exporter.follow((Format::Sflow, arrived.port, sub_agent), sequence, Some(1), arrived);
    for _ in 0..count {
        if let (kind @ (FLOW_SAMPLE | EXPANDED_FLOW_SAMPLE), sample) = part(&mut rest)? {
            let (values, rate) = read_sample(sample, kind == EXPANDED_FLOW_SAMPLE)?;
            arrived.add(&values, [arrived.time; 2], Some(rate.into()).filter(|_| rate > 0));
        }
    }
    Some(())
}

fn read_sample(mut rest: ByteReader, is_expanded: bool) -> Option<(Values, u32)> {
    let mut values = Values::NONE;
    let (_source, rate, _pool_and_drops) = (rest.take(if is_expanded { 12 } else { 8 })?, rest.word()?, rest.take(8)?);
    for slot in [Slot::InInterface, Slot::OutInterface] {
        // Any other form stands for a discarded packet, or for several interfaces.
        let (form, index) =
            if is_expanded { (rest.word()?, rest.word()?) } else { rest.word().map(|both| (both >> 30, both))? };
        values.set(slot, (form == 0 && index != 0).then_some(index.into()));
    }
    values.set(Slot::Packets, 1);
    for _ in 0..rest.word()? {
        match part(&mut rest)? {
            (RAW_HEADER, record) => read_raw_header(record, &mut values)?,
            (kind @ (IPV4_FIELDS | IPV6_FIELDS), mut record) if values.addresses[0].is_none() => {
                let length = if kind == IPV4_FIELDS { 4 } else { 16 };
                use Slot::*;
                for slot in [Bytes, Protocol, Source, Destination, SourcePort, DestinationPort, Flags, TypeOfService] {
                    values.read(slot, record.take(if matches!(slot, Source | Destination) { length } else { 4 })?);
                }
            }
            (SWITCH, mut record) => {
                values.set(Slot::Vlan, values.get(Slot::Vlan).or(record.number(4).filter(|id| (1..4095).contains(id))))
            }
            (ROUTER, mut record) => values.addresses[2] = address(&mut record)?,
            (GATEWAY, record) => read_gateway(record, &mut values)?,
            _ => {}
        }
    }
    Some((values, rate))
}

fn read_gateway(mut rest: ByteReader, values: &mut Values) -> Option<()> {
    let (_next_hop, mut last, source, _peer) = (address(&mut rest)?, rest.word()?, rest.word()?, rest.word()?);
    // The destination is at the end of the path, or with none in the router's own system.
    for _ in 0..rest.word()? {
        let (_kind, length) = (rest.word()?, rest.word()?);
        (0..length).try_for_each(|_| rest.word().map(|next| last = next))?;
    }
    values.set(Slot::SourceAs, u64::from(source));
    values.set(Slot::DestinationAs, u64::from(last));
    Some(())
}

fn read_raw_header(mut rest: ByteReader, values: &mut Values) -> Option<()> {
    let (protocol, length, stripped, buffer) = (rest.word()?, rest.word()?, rest.word()?, rest.vector(4)?.0);
    values.set(Slot::FrameBytes, u64::from(length));
    let link = match protocol {
        1 => LinkType::Ethernet,
        11 | 12 => LinkType::Ip,
        _ => return Some(()),
    };
    let record = CaptureRecord {
        caplen: buffer.len() as u32,
        len: length.saturating_sub(stripped),
        link,
        ..CaptureRecord::default()
    };
    let packet = Packet { frame: &Frame::opened(record, buffer), buffer };
    let envelope = Encapsulation::of(packet);
    let mac = |mac: Option<[u8; 6]>| mac.map(|mac| byte_reader::number(&mac) as i64);
    let ports = transport::ports(packet, layer::PORTS).map(|ports| ports.map(i64::from));
    let numbers = [
        (Slot::SourceMac, mac(envelope.source)),
        (Slot::DestinationMac, mac(envelope.destination)),
        (Slot::Vlan, envelope.vlans[0].map(i64::from)),
        (Slot::Bytes, packet.total_length()),
        (Slot::Protocol, packet.has(layer::PROTOCOL).then_some(packet.frame.protocol.into())),
        (Slot::Ttl, packet.ip_number::<1>([ipv4::TIME_TO_LIVE, ipv6::HOP_LIMIT])),
        (Slot::TypeOfService, field::dscp(packet).map(|dscp| dscp << 2)),
        (Slot::IsFragment, packet.fragment().map(|fragment| fragment.is_part().into())),
        (Slot::SourcePort, ports.map(|[source, _]| source)),
        (Slot::DestinationPort, ports.map(|[_, destination]| destination)),
        (Slot::Flags, packet.transport_number::<1>(layer::TCP, transport::CONTROL_BITS)),
        (Slot::IcmpTypeAndCode, packet.transport_number::<2>(layer::ICMP, transport::ICMP_TYPE)),
    ];
    numbers.into_iter().for_each(|(slot, number)| values.set(slot, number.map(|number| number as u64)));
    let ends = [[ipv4::SOURCE, ipv6::SOURCE], [ipv4::DESTINATION, ipv6::DESTINATION]];
    values
        .addresses
        .iter_mut()
        .zip(ends)
        .for_each(|(own, end)| *own = packet.address(end).and_then(byte_reader::address).or(*own));
    Some(())
}
