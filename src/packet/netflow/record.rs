//! A flow record in the form that all export formats share.

use std::net::IpAddr;

use super::element::{EGRESS, Element, INGRESS, NARROW_ELEMENTS, STORED_ELEMENTS};
use super::format::ExportFormat;
use super::values::{ElementValues, join_address, slot_set};
use crate::packet::ip::ipv4;
use crate::packet::ip::transport::TransportInfo;
use crate::packet::layer;
use crate::types::time::Interval;
use crate::types::{Completeness, Loss, Quality};

/// Where a flow record came from.
#[derive(Clone, Copy)]
pub struct RecordOrigin {
    /// The index of the frame that carried the record.
    pub row: u32,
    pub format: ExportFormat,
    /// The datagram's source address or, for sFlow, the agent address.
    pub exporter: IpAddr,
}

/// One direction of one flow. Its times are on the local clock, and its counts are scaled by its sampling rate.
#[derive(Clone, Copy)]
pub struct FlowRecord {
    pub origin: RecordOrigin,
    /// The start of the time that the counts cover, in nanoseconds since the Unix epoch.
    pub start: i64,
    /// The time of the flow's last packet. This is the record's `time`.
    pub end: i64,
    /// The N of 1-in-N sampling, rounded up.
    pub sampling: u32,
    pub quality: Quality,
    pub packets: i64,
    pub ip_bytes: i64,
    pub(super) frame_bytes: i64,
    /// An index into `FlowExports::interface_labels`, if the queries read the names of interfaces.
    pub(super) labels_index: u32,
    pub(super) fields: StoredFields,
}

impl FlowRecord {
    /// The source and the destination.
    pub fn addresses(&self) -> Option<[IpAddr; 2]> {
        Some([self.fields.address(Element::SourceAddress)?, self.fields.address(Element::DestinationAddress)?])
    }

    pub fn ports(&self) -> Option<[u16; 2]> {
        Some([self.fields.get(Element::SourcePort)? as u16, self.fields.get(Element::DestinationPort)? as u16])
    }

    pub fn protocol(&self) -> Option<u8> {
        self.fields.get(Element::Protocol).map(|protocol| protocol as u8)
    }

    pub fn tcp_flags(&self) -> Option<u8> {
        self.fields.get(Element::TcpFlags).map(|flags| flags as u8)
    }

    pub fn is_fragment(&self) -> bool {
        self.fields.get(Element::IsFragment) == Some(1)
    }
    /// If the exporter sampled, the record's counts have already been scaled up, and its other fields are true of the
    /// packets in the sample.
    ///
    /// A record with an unknown rate is a minor loss: an alert that such records have raised must be able to clear.
    fn completeness(&self) -> Completeness {
        let is_minor_loss = self.quality == Quality::LowerBound;
        Completeness { quality: self.quality, one_in: self.sampling, is_minor_loss, ..Completeness::EXACT }
    }

    /// Returns the times that some records of the same quality cover, and the completeness of the most heavily sampled.
    pub fn summarise<'a>(records: impl IntoIterator<Item = &'a FlowRecord>) -> Loss {
        let mut summary = Loss { times: Interval { from: i64::MAX, to: 0 }, completeness: Completeness::EXACT };
        let mut max_sampling = 0;
        for record in records {
            summary.times =
                Interval { from: summary.times.from.min(record.start), to: summary.times.to.max(record.end + 1) };
            if record.sampling > max_sampling {
                (max_sampling, summary.completeness) = (record.sampling, record.completeness());
            }
        }
        summary
    }
}

/// The values of the elements in groups 1 and 2.
#[derive(Clone, Copy)]
pub(super) struct StoredFields {
    /// Bit `i` is set if the element with the index `i` has a value.
    present: u32,
    narrow: [u32; NARROW_ELEMENTS],
    wide: [u64; STORED_ELEMENTS - NARROW_ELEMENTS],
}

impl StoredFields {
    #[inline(always)]
    pub fn new(values: &ElementValues) -> StoredFields {
        let (narrow, wide) = values.stored();
        let mut fields = StoredFields { present: values.present as u32, narrow, wide };
        fields.normalise_transport(values);
        if let Some(is_fragment) = is_fragment(values) {
            fields.set(Element::IsFragment as usize, Some(is_fragment.into()));
        }
        fields
    }

    #[inline(always)]
    pub fn get(&self, element: Element) -> Option<u64> {
        self.get_at(element as usize)
    }

    #[inline(always)]
    fn get_at(&self, index: usize) -> Option<u64> {
        let value = match index.checked_sub(NARROW_ELEMENTS) {
            None => self.narrow[index].into(),
            Some(wide_index) => self.wide[wide_index],
        };
        (self.present >> index & 1 == 1).then_some(value)
    }

    #[inline(always)]
    fn set(&mut self, index: usize, value: Option<u64>) {
        match index.checked_sub(NARROW_ELEMENTS) {
            None => self.narrow[index] = value.unwrap_or(0) as u32,
            Some(wide_index) => self.wide[wide_index] = value.unwrap_or(0),
        }
        self.present = self.present & !(1 << index) | u32::from(value.is_some()) << index;
    }

    #[inline(always)]
    pub fn address(&self, element: Element) -> Option<IpAddr> {
        Some(join_address(self.get(element)?, self.get_at(element as usize + 1)))
    }

    /// Finds ICMP's type and code, and removes the fields that the record's protocol does not have. Exporters send zeros
    /// for such fields, whereas a packet has NULL.
    #[inline(always)]
    fn normalise_transport(&mut self, values: &ElementValues) {
        // If the protocol is unknown, every field is kept.
        let protocol = values.get(Element::Protocol).and_then(|protocol| u8::try_from(protocol).ok());
        let layers =
            protocol.map_or(layer::PORTS | layer::ICMP, |protocol| TransportInfo::for_protocol(protocol).layer);

        if layers & layer::ICMP != 0 && values.get(Element::IcmpType).is_none() {
            // NetFlow v5 stores the type and code in the destination port, and some exporters of later formats do too.
            let from_element = values.get(Element::IcmpTypeAndCode);
            let from_port = values.get(Element::DestinationPort).filter(|_| layers == layer::ICMP);
            if let Some(type_and_code) = from_element.filter(|&value| value > 0).or(from_port).or(from_element) {
                self.set(Element::IcmpType as usize, Some(type_and_code >> 8 & 0xff));
                self.set(Element::IcmpCode as usize, Some(type_and_code & 0xff));
            }
        }

        let unless_in = |layer: u16, slots: u128| if layers & layer == 0 { slots as u32 } else { 0 };
        self.present &=
            !(unless_in(layer::PORTS, const { slot_set(&[Element::SourcePort, Element::DestinationPort]) })
                | unless_in(layer::TCP, const { slot_set(&[Element::TcpFlags]) })
                | unless_in(layer::ICMP, const { slot_set(&[Element::IcmpType, Element::IcmpCode]) }));
    }

    /// The fields of the replies in a biflow. `tcp_flags` are the flags of the replies.
    pub fn reversed(&self, tcp_flags: Option<u64>) -> StoredFields {
        const SWAPPED_PAIRS: [(Element, Element); 6] = [
            (Element::SourceAddress, Element::DestinationAddress),
            (Element::SourceAddressHigh, Element::DestinationAddressHigh),
            (Element::SourcePort, Element::DestinationPort),
            (Element::IngressInterface, Element::EgressInterface),
            (Element::SourceAs, Element::DestinationAs),
            (Element::SourceMac, Element::DestinationMac),
        ];
        let kept = const { slot_set(&[Element::Protocol, Element::Vlan]) as u32 };
        let mut reverse = StoredFields { present: self.present & kept, ..*self };
        for (first, second) in SWAPPED_PAIRS {
            reverse.set(first as usize, self.get(second));
            reverse.set(second as usize, self.get(first));
        }
        let is_tcp = self.get(Element::Protocol).is_none_or(|protocol| protocol == 6);
        reverse.set(Element::TcpFlags as usize, tcp_flags.filter(|_| is_tcp));
        let direction = self.get(Element::Direction).filter(|&direction| direction <= EGRESS);
        reverse.set(Element::Direction as usize, direction.map(|direction| INGRESS + EGRESS - direction));
        reverse
    }
}

/// Whether the record's fragment flags or fragment offset indicate a fragment. Returns `None` if it has neither.
#[inline(always)]
fn is_fragment(values: &ElementValues) -> Option<bool> {
    // `fragmentFlags` is the high byte of IPv4's 16 bits of flags and offset.
    let has_more = values.get(Element::FragmentFlags).map(|flags| flags << 8 & u64::from(ipv4::MORE_FRAGMENTS) != 0);
    let has_offset =
        values.get(Element::FragmentOffset).map(|offset| offset & u64::from(ipv4::FRAGMENT_OFFSET_MASK) != 0);
    // This is a logical OR of the values that are present, because `None < Some(false) < Some(true)`.
    has_more.max(has_offset)
}
