//! NetFlow v5: a header, and records of one fixed layout.

use super::Format;
use super::collector::{Arrival, Exporter};
use super::element::{Slot, Values};
use crate::packet::byte_reader::ByteReader;

const HEADER_BYTES: usize = 24;
const RECORD_BYTES: usize = 48;

/// Each element's offset and length.
const LAYOUT: [(Slot, usize, usize); 16] = {
    use Slot::*;
    [
        (Source, 0, 4),
        (Destination, 4, 4),
        (NextHop, 8, 4),
        (InInterface, 12, 2),
        (OutInterface, 14, 2),
        (Packets, 16, 4),
        (Bytes, 20, 4),
        (FirstUptime, 24, 4),
        (LastUptime, 28, 4),
        (SourcePort, 32, 2),
        (DestinationPort, 34, 2),
        (Flags, 37, 1),
        (Protocol, 38, 1),
        (TypeOfService, 39, 1),
        (SourceAs, 40, 2),
        (DestinationAs, 42, 2),
    ]
};

pub fn is_sound(datagram: &[u8]) -> bool {
    let count = ByteReader(datagram).word().map_or(0, |head| head as usize & 0xffff);
    count > 0 && datagram.len() == HEADER_BYTES + count * RECORD_BYTES
}

pub fn read(datagram: &[u8], exporter: &mut Exporter, arrived: &mut Arrival) -> Option<()> {
    let mut rest = ByteReader(datagram);
    let (count, uptime, _time, sequence) = (rest.word()? & 0xffff, rest.word()?, rest.take(8)?, rest.word()?);
    // The two high bits of the interval are its mode.
    let (engine, rate) = (rest.number(2)? as u32, (rest.number(2)? & 0x3fff).max(1) as f64);
    exporter.follow((Format::Netflow5, arrived.port, engine), sequence, Some(count), arrived);
    let mut values = Values::NONE;
    while let Some(record) = rest.take(RECORD_BYTES) {
        values.clear();
        LAYOUT.iter().for_each(|&(slot, offset, length)| values.read(slot, &record[offset..offset + length]));
        arrived.add(&values, arrived.times_by_uptime(&values, Some(uptime)), Some(rate));
    }
    Some(())
}
