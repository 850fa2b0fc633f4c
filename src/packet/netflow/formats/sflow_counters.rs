//! The counter samples of sFlow. wireql reads the generic counters of an interface, and the interface's name.

use crate::packet::byte_reader::ByteReader;
use crate::packet::netflow::context::DatagramContext;
use crate::packet::netflow::interface_counters::InterfaceCounters;
use crate::packet::netflow::state::{CounterReading, DirectionReading};

// The types of record in a counter sample.
const IF_COUNTERS: u32 = 1;
const PORT_NAME: u32 = 1005;

/// The bit of `ifStatus` that is set if the interface is operationally up.
const OPERATIONAL_STATUS: u32 = 2;

/// Emits the counters in a sample. `uptime_ms` is the agent's uptime in the datagram's header.
pub fn parse_counter_sample(
    mut sample: ByteReader,
    is_expanded: bool,
    uptime_ms: u32,
    context: &mut DatagramContext,
) -> Option<()> {
    let _sequence_number = sample.read_u32()?;
    let _source_type = sample.read_bytes(if is_expanded { 4 } else { 1 })?;
    let source_index = sample.read_uint(if is_expanded { 4 } else { 3 })? as u32;
    let mut counters = None;
    let mut name = None;
    for _ in 0..sample.read_u32()? {
        let record_type = sample.read_u32()?;
        let mut record = sample.read_length_prefixed(4)?;
        match record_type {
            IF_COUNTERS => counters = Some(record),
            PORT_NAME => name = Some(record.read_length_prefixed(4)?.remaining()),
            _ => {}
        }
    }

    let index = counters.as_mut().map_or(Some(source_index), ByteReader::read_u32)?;
    let (agent, interfaces) = (context.origin.exporter, &mut context.exporter.interfaces);
    context.exporter.has_changed |= interfaces.store_labels(agent, index, name, None, context.budget);
    let Some(mut record) = counters else { return Some(()) };
    let _interface_type = record.read_u32()?;
    let bits_per_second = record.read_uint(8)?;
    let _duplex = record.read_u32()?;
    let status = record.read_u32()?;
    let received = read_direction(&mut record)?;
    let _unknown_protocols = record.read_u32()?;
    let sent = read_direction(&mut record)?;

    let reading = CounterReading { arrival_ns: context.arrival_ns, uptime_ms, directions: [received, sent] };
    let previous = interfaces.replace_counters(agent, index, reading, context.budget);
    let (duration_ns, increases) = previous.and_then(|previous| reading.increases_since(&previous)).unzip();
    context.exports.interface_counters.push(InterfaceCounters {
        origin: context.origin,
        time: context.arrival_ns,
        index,
        name: interfaces.labels(agent, index).and_then(|labels| labels.name),
        bits_per_second: Some(bits_per_second).filter(|&speed| speed > 0),
        is_up: status & OPERATIONAL_STATUS != 0,
        total_bytes: [received.bytes, sent.bytes],
        duration_ns,
        increases: increases.unwrap_or_default(),
    });
    Some(())
}

/// Reads the counters of one direction. An agent sets all the bits of a counter that it does not have.
fn read_direction(record: &mut ByteReader) -> Option<DirectionReading> {
    let bytes = Some(record.read_uint(8)?).filter(|&bytes| bytes != u64::MAX);
    let mut read = || record.read_u32().map(|count| Some(count).filter(|&count| count != u32::MAX));
    Some(DirectionReading { bytes, packets: [read()?, read()?, read()?], discards: read()?, errors: read()? })
}
