//! A flow record in the form that all export formats share, and the code that fills columns from such records.

use std::net::IpAddr;

use super::element::{ABSENT, Element, ElementValues, STORED_ELEMENTS};
use super::format::ExportFormat;
use super::times::FlowTimes;
use crate::packet::ip::dual_stack::{DSCP_MASK, DSCP_SHIFT};
use crate::packet::ip::ipv4;
use crate::packet::ip::transport::TransportInfo;
use crate::packet::layer;
use crate::packet::link::ethernet::VLAN_ID_MASK;
use crate::packet::link::format_mac;
use crate::packet::schema::{field, record_field};
use crate::types::{Column, ScalarRef, Type, address};

/// The limit on a scaled count. It is more than any link has carried, but leaves room to add counts in an `i64`.
const MAX_COUNT: f64 = (1u64 << 56) as f64;

/// Where a flow record came from.
#[derive(Clone, Copy)]
pub(super) struct RecordOrigin {
    /// The index of the frame that carried the record.
    pub row: u32,
    pub format: ExportFormat,
    /// The datagram's source address or, for sFlow, the agent address.
    pub exporter: IpAddr,
}

/// One direction of one flow. Its times are on the local clock, and its counts are scaled by its sampling rate.
#[derive(Clone)]
pub struct FlowRecord {
    /// The index of the frame that carried the record.
    pub row: u32,
    /// The time of the flow's first packet, in nanoseconds since the Unix epoch.
    pub start: i64,
    /// The time of the flow's last packet. This is the record's `time`.
    pub end: i64,
    /// The N of 1-in-N sampling, rounded up.
    pub sampling: u32,
    format: ExportFormat,
    exporter: IpAddr,
    packets: i64,
    ip_bytes: i64,
    frame_bytes: i64,
    source: Option<IpAddr>,
    destination: Option<IpAddr>,
    next_hop: Option<IpAddr>,
    /// Indexed by `Element`. A negative value is NULL.
    integers: [i64; STORED_ELEMENTS],
}

impl FlowRecord {
    pub(super) fn new(
        origin: RecordOrigin,
        times: FlowTimes,
        values: &ElementValues,
        sampling_rate: f64,
    ) -> FlowRecord {
        let packets = best_count(values, Element::Packets, Element::PostPackets, Element::FallbackPackets);
        // If the record has only one kind of byte count, that count is used for both.
        let frame_bytes = values.get(Element::FrameBytes);
        let ip_bytes = match best_count(values, Element::Bytes, Element::PostBytes, Element::FallbackBytes) {
            0 => frame_bytes.unwrap_or(0),
            bytes => bytes,
        };
        let scale = |count: u64| (count as f64 * sampling_rate + 0.5).min(MAX_COUNT) as i64;

        let mut integers = values.stored_integers();
        normalise_transport_fields(values, &mut integers);
        if let Some(is_fragment) = is_fragment(values) {
            integers[Element::IsFragment as usize] = is_fragment.into();
        }
        FlowRecord {
            row: origin.row,
            start: times.start,
            end: times.end,
            sampling: sampling_rate.ceil() as u32,
            format: origin.format,
            exporter: origin.exporter,
            packets: scale(packets),
            ip_bytes: scale(ip_bytes),
            frame_bytes: scale(frame_bytes.unwrap_or(ip_bytes)),
            source: values.address(Element::SourceAddress),
            destination: values.address(Element::DestinationAddress),
            next_hop: values.address(Element::NextHopAddress),
            integers,
        }
    }

    /// Fills the column with the given index, with one value for each record. A field that flow records lack is NULL.
    pub fn read_column(index: usize, records: &[&FlowRecord], column: &mut Column) {
        let ty = field::type_of(index);
        column.reset(ty);
        let filler = FlowColumnFiller { records, column, ty };
        match index {
            field::PACKETS | record_field::WHOLE_PACKETS => filler.words(&|record| record.packets),
            field::BYTES | record_field::WHOLE_BYTES => filler.words(&|record| record.ip_bytes),
            field::LEN | record_field::WHOLE_LEN => filler.words(&|record| record.frame_bytes),

            field::SOURCE_MAC => filler.macs(Element::SourceMac),
            field::DESTINATION_MAC => filler.macs(Element::DestinationMac),
            field::VLAN => filler.element_bits(Element::Vlan, 0, VLAN_ID_MASK.into()),

            field::IP_VERSION => filler.words(&|record| match record.source {
                Some(IpAddr::V4(_)) => 4,
                Some(IpAddr::V6(_)) => 6,
                None => ABSENT,
            }),
            field::SOURCE_ADDRESS => filler.addresses(&|record| record.source),
            field::DESTINATION_ADDRESS => filler.addresses(&|record| record.destination),
            field::PROTOCOL => filler.element(Element::Protocol),
            field::TTL => filler.element(Element::Ttl),
            field::IS_FRAGMENT => filler.element(Element::IsFragment),
            field::DSCP => filler.element_bits(Element::TypeOfService, DSCP_SHIFT, DSCP_MASK),

            field::SOURCE_PORT => filler.element(Element::SourcePort),
            field::DESTINATION_PORT => filler.element(Element::DestinationPort),
            // `tcpControlBits` can have 16 bits, but a packet's `flags` has only the low 8.
            field::FLAGS => filler.element_bits(Element::TcpFlags, 0, 0xff),
            field::FIN..=field::URG => filler.element_bits(Element::TcpFlags, index - field::FIN, 1),
            field::ICMP_TYPE => filler.element(Element::IcmpType),
            field::ICMP_CODE => filler.element(Element::IcmpCode),

            record_field::EXPORTER => filler.addresses(&|record| Some(record.exporter)),
            record_field::IN_IFACE => filler.element(Element::IngressInterface),
            record_field::OUT_IFACE => filler.element(Element::EgressInterface),
            record_field::NEXT_HOP => filler.addresses(&|record| record.next_hop.filter(|hop| !hop.is_unspecified())),
            record_field::SRC_AS => filler.element(Element::SourceAs),
            record_field::DEST_AS => filler.element(Element::DestinationAs),

            record_field::SAMPLING => filler.words(&|record| record.sampling.into()),
            record_field::EXPORT_FORMAT => filler.format_names(),
            record_field::START_TIME => filler.words(&|record| record.start),
            record_field::DURATION => filler.words(&|record| record.end - record.start),
            // A whole record is final. Prorating changes this column when it splits a record into pieces.
            record_field::IS_FINAL => filler.words(&|_| 1),

            // Any other column is either a time field or NULL.
            _ => filler.words(&|record| field::time_value(index, record.end).unwrap_or(ABSENT)),
        }
    }
}

/// Chooses among a record's counts: a non-zero `delta`, then `post`, then a zero `delta`, then `fallback`, then 0.
#[inline]
fn best_count(values: &ElementValues, delta: Element, post: Element, fallback: Element) -> u64 {
    let delta = values.get(delta);
    delta.filter(|&count| count > 0).or(values.get(post)).or(delta).or(values.get(fallback)).unwrap_or(0)
}

/// Finds ICMP's type and code, and removes the fields that the record's protocol does not have. Exporters send zeros
/// for such fields, whereas a packet has NULL.
#[inline]
fn normalise_transport_fields(values: &ElementValues, integers: &mut [i64; STORED_ELEMENTS]) {
    // If the protocol is unknown, every field is kept.
    let layers = u8::try_from(integers[Element::Protocol as usize])
        .map_or(layer::PORTS | layer::ICMP, |protocol| TransportInfo::for_protocol(protocol).layer);

    // NetFlow v5 stores ICMP's type and code in the destination port, and some exporters of later formats do the same.
    let from_element = values.get(Element::IcmpTypeAndCode);
    let from_port = values.get(Element::DestinationPort).filter(|_| layers == layer::ICMP);
    if let Some(type_and_code) = from_element.filter(|&value| value > 0).or(from_port).or(from_element)
        && values.get(Element::IcmpType).is_none()
    {
        integers[Element::IcmpType as usize] = (type_and_code >> 8 & 0xff) as i64;
        integers[Element::IcmpCode as usize] = (type_and_code & 0xff) as i64;
    }

    if layers & layer::PORTS == 0 {
        integers[Element::SourcePort as usize] = ABSENT;
        integers[Element::DestinationPort as usize] = ABSENT;
    }
    if layers & layer::TCP == 0 {
        integers[Element::TcpFlags as usize] = ABSENT;
    }
    if layers & layer::ICMP == 0 {
        integers[Element::IcmpType as usize] = ABSENT;
        integers[Element::IcmpCode as usize] = ABSENT;
    }
}

/// Whether the record's fragment flags or fragment offset indicate a fragment. Returns `None` if it has neither.
#[inline]
fn is_fragment(values: &ElementValues) -> Option<bool> {
    // `fragmentFlags` is the high byte of IPv4's 16 bits of flags and offset.
    let has_more = values.get(Element::FragmentFlags).map(|flags| flags << 8 & u64::from(ipv4::MORE_FRAGMENTS) != 0);
    let has_offset =
        values.get(Element::FragmentOffset).map(|offset| offset & u64::from(ipv4::FRAGMENT_OFFSET_MASK) != 0);
    // This is a logical OR of the values that are present, because `None < Some(false) < Some(true)`.
    has_more.max(has_offset)
}

/// Fills an empty column with one value for each record.
struct FlowColumnFiller<'a> {
    records: &'a [&'a FlowRecord],
    column: &'a mut Column,
    ty: Type,
}

impl FlowColumnFiller<'_> {
    /// Fills the column with the results of `read`. A negative result is NULL.
    fn words(self, read: &dyn Fn(&FlowRecord) -> i64) {
        let words = self.records.iter().map(|record| read(record));
        self.column.fill_masked(self.ty, words.map(|word| (word, word >= 0)));
    }

    fn element(self, element: Element) {
        self.element_bits(element, 0, !0);
    }

    /// Fills the column with `(value >> shift) & mask` for a stored element.
    fn element_bits(self, element: Element, shift: usize, mask: i64) {
        let words = self.records.iter().map(|record| record.integers[element as usize]);
        self.column.fill_masked(self.ty, words.map(|word| (word >> shift & mask, word >= 0)));
    }

    fn addresses(self, read: &dyn Fn(&FlowRecord) -> Option<IpAddr>) {
        for record in self.records {
            address::push(read(record), self.column);
        }
    }

    /// Fills the column with the text of a MAC address, which the element stores in its low six bytes.
    fn macs(self, element: Element) {
        for record in self.records {
            let word = record.integers[element as usize];
            if word < 0 {
                self.column.push(ScalarRef::Null);
            } else {
                let [_, _, mac @ ..] = word.to_be_bytes();
                self.column.push(ScalarRef::Bytes(&format_mac(mac)));
            }
        }
    }

    fn format_names(self) {
        for record in self.records {
            self.column.push(ScalarRef::Bytes(record.format.name().as_bytes()));
        }
    }
}
