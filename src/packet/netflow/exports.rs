//! The results of decoding a batch of exports, and the code that fills columns from them.

use std::net::IpAddr;
use std::ops::Range;

use super::element::{EGRESS, Element, INGRESS};
use super::interface_counters::InterfaceCounters;
use super::record::FlowRecord;
use super::state::InterfaceLabels;
use crate::packet::anomaly::Anomaly;
use crate::packet::ip::dual_stack::{DSCP_MASK, DSCP_SHIFT};
use crate::packet::link::ethernet::VLAN_ID_MASK;
use crate::packet::link::format_mac;
use crate::packet::schema::{field, record_field};
use crate::types::{Column, Loss, ScalarRef, Type, address};

/// The word of a NULL value.
const ABSENT: i64 = -1;

/// The flow exports found in one batch of frames.
#[derive(Default)]
pub struct FlowExports {
    /// The records, in the order of the frames that carried them.
    pub records: Vec<FlowRecord>,
    /// The same records in groups, for the steps that need not read each record.
    pub runs: Vec<RecordRun>,
    pub interface_counters: Vec<InterfaceCounters>,
    /// The index of the first frame that was a valid export, even if it contained no flow records.
    pub first_export_row: Option<u32>,
    pub undercounted: Vec<UndercountedExport>,
    /// The anomalies that an exporter has shown for the first time.
    pub new_anomalies: Vec<(IpAddr, Anomaly)>,
    /// The labels of each record's input and output interfaces.
    pub(super) interface_labels: Vec<[InterfaceLabels; 2]>,
}

/// Consecutive records that came in one datagram and have the same quality.
pub struct RecordRun {
    /// The index of the frame that carried the records.
    pub row: u32,
    /// The indexes in [`FlowExports::records`].
    pub records: Range<usize>,
    /// The result of [`FlowRecord::summarise`].
    pub summary: Loss,
}

/// An export whose records could not all be read or scaled, or that shows that earlier exports are missing.
pub struct UndercountedExport {
    /// The index of the frame at which the loss was noticed, or `None` if it was noticed at the end of the input.
    pub row: Option<u32>,
    /// The arrival time of the export.
    pub time: i64,
    /// The verdict of the exporter's [`LossMeter`](crate::types::LossMeter).
    pub is_minor_loss: bool,
}

impl FlowExports {
    pub fn clear(&mut self) {
        self.records.clear();
        self.runs.clear();
        self.interface_counters.clear();
        self.first_export_row = None;
        self.undercounted.clear();
        self.new_anomalies.clear();
        self.interface_labels.clear();
    }

    pub(super) fn record_export_at(&mut self, row: u32) {
        self.first_export_row = Some(self.first_export_row.map_or(row, |first| first.min(row)));
    }

    /// Fills the column with the given index, with one value for each of `records`, which must be among
    /// [`Self::records`]. A field that flow records lack is NULL.
    pub fn read_column(&self, index: usize, records: &[&FlowRecord], column: &mut Column) {
        let ty = field::type_of(index);
        column.reset(ty);
        let filler = FlowColumnFiller { records, column, ty };
        let labels =
            |record: &FlowRecord, side: usize| Some(&self.interface_labels.get(record.labels_index as usize)?[side]);
        match index {
            field::PACKETS | record_field::WHOLE_PACKETS => filler.words(|record| record.packets),
            field::BYTES | record_field::WHOLE_BYTES => filler.words(|record| record.ip_bytes),
            field::LEN | record_field::WHOLE_LEN => filler.words(|record| record.frame_bytes),

            field::SOURCE_MAC => filler.macs(Element::SourceMac),
            field::DESTINATION_MAC => filler.macs(Element::DestinationMac),
            field::VLAN => filler.element_bits(Element::Vlan, 0, VLAN_ID_MASK.into()),

            field::IP_VERSION => filler.words(|record| match record.fields.address(Element::SourceAddress) {
                Some(IpAddr::V4(_)) => 4,
                Some(IpAddr::V6(_)) => 6,
                None => ABSENT,
            }),
            field::SOURCE_ADDRESS => filler.addresses(|record| record.fields.address(Element::SourceAddress)),
            field::DESTINATION_ADDRESS => filler.addresses(|record| record.fields.address(Element::DestinationAddress)),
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

            record_field::EXPORTER => filler.addresses(|record| Some(record.origin.exporter)),
            record_field::IN_IFACE => filler.element(Element::IngressInterface),
            record_field::OUT_IFACE => filler.element(Element::EgressInterface),
            record_field::NEXT_HOP => {
                filler.addresses(|record| {
                    record.fields.address(Element::NextHopAddress).filter(|hop| !hop.is_unspecified())
                });
            }
            record_field::SRC_AS => filler.element(Element::SourceAs),
            record_field::DEST_AS => filler.element(Element::DestinationAs),
            record_field::DIRECTION => filler.strings(|record| match record.fields.get(Element::Direction)? {
                INGRESS => Some(b"ingress"),
                EGRESS => Some(b"egress"),
                _ => None,
            }),
            record_field::IN_IFACE_NAME => filler.strings(|record| labels(record, 0)?.name.as_deref()),
            record_field::OUT_IFACE_NAME => filler.strings(|record| labels(record, 1)?.name.as_deref()),
            record_field::IN_IFACE_DESCRIPTION => filler.strings(|record| labels(record, 0)?.description.as_deref()),
            record_field::OUT_IFACE_DESCRIPTION => filler.strings(|record| labels(record, 1)?.description.as_deref()),

            record_field::SAMPLING => filler.words(|record| record.sampling.into()),
            record_field::EXPORT_FORMAT => filler.strings(|record| Some(record.origin.format.name().as_bytes())),
            record_field::START_TIME => filler.words(|record| record.start),
            record_field::DURATION => filler.words(|record| record.end - record.start),
            // A whole record is final. Prorating changes this column when it splits a record into pieces.
            record_field::IS_FINAL => filler.words(|_| 1),

            // These two are the usual time fields, and a division by a constant is much cheaper than a general one.
            field::TIME_NS => filler.words(|record| record.end),
            field::TIME => filler.words(|record| field::time_value(field::TIME, record.end).unwrap_or(ABSENT)),
            // Any other column is either a time field or NULL.
            _ => filler.words(|record| field::time_value(index, record.end).unwrap_or(ABSENT)),
        }
    }
}

/// Fills an empty column with one value for each record.
struct FlowColumnFiller<'a> {
    records: &'a [&'a FlowRecord],
    column: &'a mut Column,
    ty: Type,
}

impl FlowColumnFiller<'_> {
    /// Fills the column with the results of `read`. A negative result is NULL.
    fn words(self, read: impl Fn(&FlowRecord) -> i64) {
        let words = self.records.iter().map(|record| read(record));
        self.column.fill_masked(self.ty, words.map(|word| (word, word >= 0)));
    }

    fn element(self, element: Element) {
        self.element_bits(element, 0, !0);
    }

    /// Fills the column with `(value >> shift) & mask` for a stored element.
    fn element_bits(self, element: Element, shift: usize, mask: i64) {
        self.words(|record| record.fields.get(element).map_or(ABSENT, |value| value as i64 >> shift & mask));
    }

    fn addresses(self, read: impl Fn(&FlowRecord) -> Option<IpAddr>) {
        for record in self.records {
            address::push(read(record), self.column);
        }
    }

    /// Fills the column with the text of a MAC address, which the element stores in its low six bytes.
    fn macs(self, element: Element) {
        for record in self.records {
            match record.fields.get(element).map(u64::to_be_bytes) {
                Some([_, _, mac @ ..]) => self.column.push(ScalarRef::Bytes(&format_mac(mac))),
                None => self.column.push(ScalarRef::Null),
            }
        }
    }

    fn strings<'s>(self, read: impl Fn(&FlowRecord) -> Option<&'s [u8]>) {
        for record in self.records {
            self.column.push(read(record).map_or(ScalarRef::Null, ScalarRef::Bytes));
        }
    }
}
