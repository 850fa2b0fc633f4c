//! One flow record in the form that all formats come to, and its fields.

use std::net::IpAddr;

use super::Format;
use super::element::{KEPT, Slot, Values};
use crate::packet::decode::{layer, mac_text};
use crate::packet::ip::{ipv4, transport};
use crate::packet::schema::field::{self, *};
use crate::packet::schema::record_field::*;
use crate::types::{Column, ScalarRef, address};

/// More than any link has carried, and little enough to add up.
const MAX_COUNT: f64 = (1u64 << 56) as f64;

#[derive(Clone)]
pub struct FlowRecord {
    /// The frame that brought it.
    pub row: u32,
    /// The times of its first and last packets.
    pub start: i64,
    pub end: i64,
    /// Its counts have been multiplied by this.
    pub sampling: u32,
    pub(super) format: Format,
    pub(super) exporter: IpAddr,
    /// Packets, IP bytes and frame bytes.
    counts: [i64; 3],
    addresses: [Option<IpAddr>; 3],
    numbers: [i64; KEPT],
}

impl FlowRecord {
    pub(super) fn new(
        row: u32,
        (format, exporter): (Format, IpAddr),
        [start, end]: [i64; 2],
        values: &Values,
        rate: f64,
    ) -> FlowRecord {
        use Slot::*;
        let count = |own, other, last| {
            let delta = values.get(own).filter(|&count| count > 0).or(values.get(other)).or(values.get(own));
            delta.or(values.get(last)).unwrap_or(0)
        };
        let bytes = Some(count(Bytes, OtherBytes, LastResortBytes))
            .filter(|&bytes| bytes > 0)
            .or(values.get(FrameBytes))
            .unwrap_or(0);
        let counts = [count(Packets, OtherPackets, LastResortPackets), bytes, values.get(FrameBytes).unwrap_or(bytes)];
        let counts = counts.map(|count| (count as f64 * rate + 0.5).min(MAX_COUNT) as i64);
        let mut numbers = values.kept();
        let layers =
            u8::try_from(numbers[Protocol as usize]).map_or(layer::PORTS | layer::ICMP, |own| transport::kind(own).0);
        // NetFlow v5, and others after it, put ICMP's type and code in the place of a port.
        let in_port = values.get(DestinationPort).filter(|_| layers == layer::ICMP);
        if let Some(both) =
            values.get(IcmpTypeAndCode).filter(|&both| both > 0).or(in_port).or(values.get(IcmpTypeAndCode))
            && values.get(IcmpType).is_none()
        {
            (numbers[IcmpType as usize], numbers[IcmpCode as usize]) =
                ((both >> 8 & 0xff) as i64, (both & 0xff) as i64);
        }
        for (slots, needed) in [
            (&[SourcePort, DestinationPort][..], layer::PORTS),
            (&[Flags], layer::TCP),
            (&[IcmpType, IcmpCode], layer::ICMP),
        ] {
            slots.iter().filter(|_| layers & needed == 0).for_each(|&slot| numbers[slot as usize] = -1);
        }
        let has_more = values.get(FragmentFlags).map(|flags| flags << 8 & u64::from(ipv4::MORE_FRAGMENTS) != 0);
        let is_later = values.get(FragmentOffset).map(|offset| offset & u64::from(ipv4::OFFSET_MASK) != 0);
        numbers[IsFragment as usize] = has_more.max(is_later).map_or(numbers[IsFragment as usize], i64::from);
        FlowRecord {
            row,
            start,
            end,
            sampling: rate.ceil() as u32,
            format,
            exporter,
            counts,
            addresses: values.addresses,
            numbers,
        }
    }

    /// The values of a biflow's other direction, if it has traffic.
    pub(super) fn reversed(values: &Values) -> Option<Values> {
        use Slot::*;
        let packets = values.get(ReversePackets).or(values.get(ReverseLastResortPackets));
        let bytes = values.get(ReverseBytes).or(values.get(ReverseLastResortBytes));
        packets.max(bytes).filter(|&count| count > 0)?;
        let ([source, destination, _], mut other) = (values.addresses, Values::NONE);
        other.addresses = [destination, source, None];
        for (a, b) in [
            (SourcePort, DestinationPort),
            (InInterface, OutInterface),
            (SourceAs, DestinationAs),
            (SourceMac, DestinationMac),
        ] {
            other.set(a, values.get(b));
            other.set(b, values.get(a));
        }
        other.set(Packets, packets);
        other.set(Bytes, bytes);
        for (to, from) in [(Flags, ReverseFlags), (Protocol, Protocol), (Vlan, Vlan)] {
            other.set(to, values.get(from));
        }
        Some(other)
    }

    /// Fills a column of some whole records, whose time is their end.
    pub fn read(at: usize, records: &[&FlowRecord], column: &mut Column) {
        let ty = field::type_of(at);
        column.reset(ty);
        let words = |column: &mut Column, read: &dyn Fn(&FlowRecord) -> i64| {
            column.fill_masked(ty, records.iter().map(|record| read(record)).map(|word| (word, word >= 0)))
        };
        let number = |column: &mut Column, slot: Slot, shift: usize, mask: i64| {
            let read = records.iter().map(|record| record.numbers[slot as usize]);
            column.fill_masked(ty, read.map(|word| (word >> shift & mask, word >= 0)))
        };
        let addresses = |column: &mut Column, read: &dyn Fn(&FlowRecord) -> Option<IpAddr>| {
            records.iter().for_each(|record| address::push(read(record), column))
        };
        let macs = |column: &mut Column, slot: Slot| {
            for word in records.iter().map(|record| record.numbers[slot as usize]) {
                let text = word.to_be_bytes().last_chunk().copied().filter(|_| word >= 0).map(mac_text);
                column.push(text.as_ref().map_or(ScalarRef::Null, |text| ScalarRef::Long(text.as_ref())));
            }
        };
        let whole = match at {
            PACKETS | WHOLE_PACKETS => return words(column, &|record| record.counts[0]),
            BYTES | WHOLE_BYTES => return words(column, &|record| record.counts[1]),
            LEN | WHOLE_LEN => return words(column, &|record| record.counts[2]),
            SOURCE_ADDRESS => return addresses(column, &|record| record.addresses[0]),
            DESTINATION_ADDRESS => return addresses(column, &|record| record.addresses[1]),
            NEXT_HOP => return addresses(column, &|record| record.addresses[2].filter(|hop| !hop.is_unspecified())),
            EXPORTER => return addresses(column, &|record| Some(record.exporter)),
            IP_VERSION => {
                return words(column, &|record| {
                    record.addresses[0].map_or(-1, |own| if own.is_ipv4() { 4 } else { 6 })
                });
            }
            SOURCE_MAC => return macs(column, Slot::SourceMac),
            DESTINATION_MAC => return macs(column, Slot::DestinationMac),
            DSCP => return number(column, Slot::TypeOfService, 2, 0x3f),
            VLAN => return number(column, Slot::Vlan, 0, 0xfff),
            FLAGS => return number(column, Slot::Flags, 0, 0xff),
            FIN..=URG => return number(column, Slot::Flags, at - FIN, 1),
            SAMPLING => return words(column, &|record| record.sampling.into()),
            START_TIME => return words(column, &|record| record.start),
            DURATION => return words(column, &|record| record.end - record.start),
            IS_FINAL => return words(column, &|_| 1),
            EXPORT_FORMAT => {
                return records.iter().for_each(|record| column.push(ScalarRef::Long(record.format.name().as_bytes())));
            }
            PROTOCOL => Slot::Protocol,
            SOURCE_PORT => Slot::SourcePort,
            DESTINATION_PORT => Slot::DestinationPort,
            ICMP_TYPE => Slot::IcmpType,
            ICMP_CODE => Slot::IcmpCode,
            TTL => Slot::Ttl,
            IS_FRAGMENT => Slot::IsFragment,
            IN_IFACE => Slot::InInterface,
            OUT_IFACE => Slot::OutInterface,
            SRC_AS => Slot::SourceAs,
            DEST_AS => Slot::DestinationAs,
            _ => return words(column, &|record| field::of_time(at, record.end).unwrap_or(-1)),
        };
        number(column, whole, 0, -1)
    }
}
