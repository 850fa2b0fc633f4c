//! NetFlow v5, in which a header is followed by records that all have the same fixed layout.

use std::ops::Range;

use super::context::DatagramContext;
use super::element::{Element, ElementValues};
use super::exporter::{Exporter, ObservationDomain};
use super::format::ExportFormat;
use super::times::FlowTimes;
use crate::packet::byte_reader::ByteReader;
use crate::packet::bytes::u16_at;

const HEADER_BYTES: usize = 24;
const RECORD_BYTES: usize = 48;

/// The offset in the header of the number of records.
const COUNT: usize = 2;
/// The two high bits of the header's sampling field are the sampling mode.
const SAMPLING_INTERVAL_MASK: u16 = 0x3fff;

/// The bytes of each element in a record. The comments give the field names in Cisco's documentation.
const RECORD_LAYOUT: [(Element, Range<usize>); 16] = [
    (Element::SourceAddress, 0..4),      // srcaddr
    (Element::DestinationAddress, 4..8), // dstaddr
    (Element::NextHopAddress, 8..12),    // nexthop
    (Element::IngressInterface, 12..14), // input
    (Element::EgressInterface, 14..16),  // output
    (Element::Packets, 16..20),          // dPkts
    (Element::Bytes, 20..24),            // dOctets
    (Element::StartUptime, 24..28),      // First
    (Element::EndUptime, 28..32),        // Last
    (Element::SourcePort, 32..34),       // srcport
    (Element::DestinationPort, 34..36),  // dstport
    (Element::TcpFlags, 37..38),         // tcp_flags
    (Element::Protocol, 38..39),         // prot
    (Element::TypeOfService, 39..40),    // tos
    (Element::SourceAs, 40..42),         // src_as
    (Element::DestinationAs, 42..44),    // dst_as
];

/// Whether the datagram has at least one record, and exactly as many records as its header declares.
pub fn is_valid(datagram: &[u8]) -> bool {
    let count = u16_at(datagram, COUNT).map_or(0, usize::from);
    count > 0 && datagram.len() == HEADER_BYTES + count * RECORD_BYTES
}

/// Emits the records of a datagram. Returns `None` if the datagram is malformed.
pub fn parse(datagram: &[u8], exporter: &mut Exporter, context: &mut DatagramContext) -> Option<()> {
    let mut reader = ByteReader::new(datagram);
    let _version = reader.read_u16()?;
    let count = reader.read_u16()?;
    let uptime_ms = reader.read_u32()?;
    let _unix_time = reader.read_bytes(8)?;
    let flow_sequence = reader.read_u32()?;
    let engine_type_and_id = reader.read_u16()?;
    // An interval of 0 means that there is no sampling.
    let sampling_rate = f64::from((reader.read_u16()? & SAMPLING_INTERVAL_MASK).max(1));

    // The sequence number counts records, and not datagrams.
    let domain = ObservationDomain {
        format: ExportFormat::Netflow5,
        source_port: context.source_port,
        id: engine_type_and_id.into(),
    };
    exporter.check_sequence(domain, flow_sequence, Some(count.into()), context);

    let mut values = ElementValues::EMPTY;
    while let Some(record) = reader.read_bytes(RECORD_BYTES) {
        values.clear();
        for (element, range) in &RECORD_LAYOUT {
            values.set_from_bytes(*element, &record[range.clone()]);
        }
        let times = FlowTimes::from_uptime(&values, Some(uptime_ms), context.arrival_ns);
        context.emit_record(&values, times, Some(sampling_rate));
    }
    Some(())
}
