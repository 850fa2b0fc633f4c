//! The information elements that wireql reads from flow records, and the values of those elements in one record.
//!
//! Element ids come from IANA's IPFIX registry, in which the first 127 ids are those of NetFlow v9. The parsers of
//! NetFlow v5 and sFlow convert their fixed fields to the same elements.

use std::net::IpAddr;

use crate::packet::bytes::{to_ip_address, to_uint};

/// The enterprise number of the elements that IANA assigns.
pub const IANA_ENTERPRISE: u32 = 0;
/// The enterprise number that marks an IANA element as describing the reverse direction of a biflow (RFC 5103).
const REVERSE_ENTERPRISE: u32 = 29_305;

/// The meaning of a value in a flow record. Several element ids can have the same meaning.
///
/// The variants are array indexes, and must stay in their three groups. The first variants of the second and third
/// groups define the lengths of the arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    // Group 1: integers that a `FlowRecord` stores.
    Protocol,
    SourcePort,
    DestinationPort,
    TcpFlags,
    TypeOfService,
    IcmpType,
    IcmpCode,
    Vlan,
    Ttl,
    IngressInterface,
    EgressInterface,
    SourceAs,
    DestinationAs,
    SourceMac,
    DestinationMac,
    IsFragment,

    // Group 2: integers from which a record's counts, times and other fields are calculated.
    Packets,
    /// The number of bytes in the IP packets.
    Bytes,
    /// The number of bytes in the link-layer frames.
    FrameBytes,
    /// A count taken as the traffic left the exporter. It is used if `Packets` is missing or 0.
    PostPackets,
    PostBytes,
    /// A running total, which is used only if the record has no count since the previous export.
    FallbackPackets,
    /// A running total or a count of payload bytes, which is used only if the record has no better count.
    FallbackBytes,
    ReverseFallbackPackets,
    ReverseFallbackBytes,
    ReversePackets,
    ReverseBytes,
    ReverseTcpFlags,
    /// The ICMP type in the high byte, and the code in the low byte.
    IcmpTypeAndCode,
    FragmentOffset,
    FragmentFlags,
    /// The exporter's uptime in milliseconds at the flow's first packet.
    StartUptime,
    EndUptime,
    /// The Unix time of the flow's first packet.
    StartSeconds,
    EndSeconds,
    StartMilliseconds,
    EndMilliseconds,
    /// The time of the flow's first packet as a 64-bit NTP timestamp.
    StartNtp,
    EndNtp,
    /// The number of microseconds from the flow's first packet to the export time in the datagram's header.
    StartDeltaMicroseconds,
    EndDeltaMicroseconds,
    /// The Unix time at which the exporter started, and from which its uptime is counted.
    BootMilliseconds,
    DurationMilliseconds,
    SamplerId,
    /// The N of 1-in-N sampling.
    SamplingInterval,
    /// The number of packets that the sampler selects in each round.
    SampledPackets,
    /// The number of packets that the sampler skips in each round.
    SkippedPackets,
    /// The total number of packets in each round.
    SamplingPopulation,

    // Group 3: addresses.
    SourceAddress,
    DestinationAddress,
    NextHopAddress,
}

/// The number of elements in group 1.
pub const STORED_ELEMENTS: usize = Element::Packets as usize;
/// The number of elements in groups 1 and 2.
const INTEGER_ELEMENTS: usize = Element::SourceAddress as usize;
const ADDRESS_ELEMENTS: usize = 3;

/// The value of a stored element that the record does not have.
pub const ABSENT: i64 = -1;

// `ElementValues::present` has one bit for each integer.
const _: () = assert!(INTEGER_ELEMENTS <= u64::BITS as usize);

impl Element {
    /// The meaning of an element id, or `None` if wireql does not use the element.
    pub fn from_id(id: u16, enterprise: u32) -> Option<Element> {
        match enterprise {
            IANA_ENTERPRISE => Element::from_iana_id(id),
            REVERSE_ENTERPRISE => Element::from_reverse_id(id),
            _ => None,
        }
    }

    /// Each comment gives the names in IANA's registry.
    #[rustfmt::skip]
    fn from_iana_id(id: u16) -> Option<Element> {
        Some(match id {
            // Counts.
            1 => Element::Bytes,                        // octetDeltaCount
            2 | 298 => Element::Packets,                // packetDeltaCount, initiatorPackets
            23 => Element::PostBytes,                   // postOctetDeltaCount
            24 => Element::PostPackets,                 // postPacketDeltaCount
            85 | 231 => Element::FallbackBytes,         // octetTotalCount, initiatorOctets
            86 => Element::FallbackPackets,             // packetTotalCount
            232 => Element::ReverseFallbackBytes,       // responderOctets
            299 => Element::ReversePackets,             // responderPackets
            352 => Element::FrameBytes,                 // layer2OctetDeltaCount

            // The link layer.
            56 => Element::SourceMac,                   // sourceMacAddress
            80 => Element::DestinationMac,              // destinationMacAddress
            58 | 243 => Element::Vlan,                  // vlanId, dot1qVlanId

            // IP.
            4 => Element::Protocol,                     // protocolIdentifier
            5 => Element::TypeOfService,                // ipClassOfService
            8 | 27 => Element::SourceAddress,           // sourceIPv4Address, sourceIPv6Address
            12 | 28 => Element::DestinationAddress,     // destinationIPv4Address, destinationIPv6Address
            52 | 192 => Element::Ttl,                   // minimumTTL, ipTTL
            88 => Element::FragmentOffset,              // fragmentOffset
            197 => Element::FragmentFlags,              // fragmentFlags

            // The transport layer.
            6 => Element::TcpFlags,                     // tcpControlBits
            7 | 180 | 182 => Element::SourcePort,       // sourceTransportPort, udpSourcePort, tcpSourcePort
            11 | 181 | 183 => Element::DestinationPort, // destinationTransportPort, {udp,tcp}DestinationPort
            32 | 139 => Element::IcmpTypeAndCode,       // icmpTypeCodeIPv4, icmpTypeCodeIPv6
            176 | 178 => Element::IcmpType,             // icmpTypeIPv4, icmpTypeIPv6
            177 | 179 => Element::IcmpCode,             // icmpCodeIPv4, icmpCodeIPv6

            // Routing.
            10 => Element::IngressInterface,            // ingressInterface
            14 => Element::EgressInterface,             // egressInterface
            15 | 62 => Element::NextHopAddress,         // ipNextHopIPv4Address, ipNextHopIPv6Address
            16 => Element::SourceAs,                    // bgpSourceAsNumber
            17 => Element::DestinationAs,               // bgpDestinationAsNumber

            // Sampling.
            34 | 50 => Element::SamplingInterval,       // samplingInterval, samplerRandomInterval
            48 | 302 => Element::SamplerId,             // samplerId, selectorId
            305 | 309 => Element::SampledPackets,       // samplingPacketInterval, samplingSize
            306 => Element::SkippedPackets,             // samplingPacketSpace
            310 => Element::SamplingPopulation,         // samplingPopulation

            // Times.
            21 => Element::EndUptime,                   // flowEndSysUpTime
            22 => Element::StartUptime,                 // flowStartSysUpTime
            150 => Element::StartSeconds,               // flowStartSeconds
            151 => Element::EndSeconds,                 // flowEndSeconds
            152 => Element::StartMilliseconds,          // flowStartMilliseconds
            153 | 323 => Element::EndMilliseconds,      // flowEndMilliseconds, observationTimeMilliseconds
            154 | 156 => Element::StartNtp,             // flowStartMicroseconds, flowStartNanoseconds
            155 | 157 => Element::EndNtp,               // flowEndMicroseconds, flowEndNanoseconds
            158 => Element::StartDeltaMicroseconds,     // flowStartDeltaMicroseconds
            159 => Element::EndDeltaMicroseconds,       // flowEndDeltaMicroseconds
            160 => Element::BootMilliseconds,           // systemInitTimeMilliseconds
            161 => Element::DurationMilliseconds,       // flowDurationMilliseconds

            _ => return None,
        })
    }

    fn from_reverse_id(id: u16) -> Option<Element> {
        Some(match id {
            1 => Element::ReverseBytes,            // octetDeltaCount
            2 => Element::ReversePackets,          // packetDeltaCount
            6 => Element::ReverseTcpFlags,         // tcpControlBits
            85 => Element::ReverseFallbackBytes,   // octetTotalCount
            86 => Element::ReverseFallbackPackets, // packetTotalCount
            _ => return None,
        })
    }

    /// The element's index among the addresses, or `None` if it is an integer.
    #[inline(always)]
    fn address_index(self) -> Option<usize> {
        (self as usize).checked_sub(INTEGER_ELEMENTS)
    }
}

/// The values of the elements in one record. A parser reuses one instance for many records.
#[derive(Clone)]
pub struct ElementValues {
    /// Bit `i` is set if `integers[i]` has a value. Clearing the bits is cheaper than clearing the array.
    present: u64,
    integers: [u64; INTEGER_ELEMENTS],
    addresses: [Option<IpAddr>; ADDRESS_ELEMENTS],
}

impl ElementValues {
    pub const EMPTY: ElementValues =
        ElementValues { present: 0, integers: [0; INTEGER_ELEMENTS], addresses: [None; ADDRESS_ELEMENTS] };

    pub fn clear(&mut self) {
        self.present = 0;
        self.addresses = [None; ADDRESS_ELEMENTS];
    }

    /// The value of an integer element.
    #[inline(always)]
    pub fn get(&self, element: Element) -> Option<u64> {
        (self.present >> element as u32 & 1 == 1).then(|| self.integers[element as usize])
    }

    /// Sets an integer element. If `value` is `None`, the element is left unchanged.
    #[inline(always)]
    pub fn set(&mut self, element: Element, value: impl Into<Option<u64>>) {
        if let Some(value) = value.into() {
            self.integers[element as usize] = value;
            self.present |= 1 << element as u32;
        }
    }

    /// The value of an address element. Panics if the element is an integer.
    #[inline(always)]
    pub fn address(&self, element: Element) -> Option<IpAddr> {
        self.addresses[element as usize - INTEGER_ELEMENTS]
    }

    /// Sets or clears an address element. Panics if the element is an integer.
    #[inline(always)]
    pub fn set_address(&mut self, element: Element, address: Option<IpAddr>) {
        self.addresses[element as usize - INTEGER_ELEMENTS] = address;
    }

    /// Sets an element of either kind from its bytes in a record. A value of an impossible length is ignored.
    ///
    /// A template can have one field for each IP version or protocol, such as both `udpSourcePort` and `tcpSourcePort`.
    /// The exporter fills the field that does not apply with zeros, so a zero never replaces an earlier value.
    #[inline(always)]
    pub fn set_from_bytes(&mut self, element: Element, bytes: &[u8]) {
        if let Some(index) = element.address_index() {
            let current = &mut self.addresses[index];
            let address = to_ip_address(bytes);
            if current.is_none() || address.is_some_and(|address| !address.is_unspecified()) {
                *current = address;
            }
        } else if (1..=8).contains(&bytes.len()) && self.get(element).unwrap_or(0) == 0 {
            self.set(element, to_uint(bytes));
        }
    }

    /// The values of the elements in group 1, with [`ABSENT`] for each missing value.
    #[inline]
    pub fn stored_integers(&self) -> [i64; STORED_ELEMENTS] {
        std::array::from_fn(|index| if self.present >> index & 1 == 1 { self.integers[index] as i64 } else { ABSENT })
    }

    /// The N of 1-in-N sampling that these values specify. A sampling interval of 0 does not specify a rate.
    pub fn explicit_sampling_rate(&self) -> Option<f64> {
        let interval = self.get(Element::SamplingInterval).filter(|&interval| interval > 0);
        let rate = interval.map(|interval| interval as f64).or_else(|| self.sampling_rate_from_packet_counts())?;
        Some(rate.clamp(1.0, u32::MAX.into()))
    }

    /// Like [`Self::explicit_sampling_rate`], except that a sampling interval of 0 means that there is no sampling.
    pub fn sampling_rate(&self) -> Option<f64> {
        self.explicit_sampling_rate().or(self.get(Element::SamplingInterval).map(|_| 1.0))
    }

    /// The rate of a sampler that is described as "select k out of n" or as "select k, and then skip m".
    fn sampling_rate_from_packet_counts(&self) -> Option<f64> {
        let sampled = self.get(Element::SampledPackets).filter(|&sampled| sampled > 0)? as f64;
        let population = match self.get(Element::SamplingPopulation) {
            Some(population) => population as f64,
            None => sampled + self.get(Element::SkippedPackets)? as f64,
        };
        Some(population / sampled)
    }

    /// If these values describe a biflow that has traffic in the reverse direction, the values for that direction.
    pub fn reverse_direction(&self) -> Option<ElementValues> {
        const SWAPPED_PAIRS: [(Element, Element); 4] = [
            (Element::SourcePort, Element::DestinationPort),
            (Element::IngressInterface, Element::EgressInterface),
            (Element::SourceAs, Element::DestinationAs),
            (Element::SourceMac, Element::DestinationMac),
        ];
        let packets = self.get(Element::ReversePackets).or(self.get(Element::ReverseFallbackPackets));
        let bytes = self.get(Element::ReverseBytes).or(self.get(Element::ReverseFallbackBytes));
        if packets.unwrap_or(0) == 0 && bytes.unwrap_or(0) == 0 {
            return None;
        }

        let mut reverse = ElementValues::EMPTY;
        reverse.set_address(Element::SourceAddress, self.address(Element::DestinationAddress));
        reverse.set_address(Element::DestinationAddress, self.address(Element::SourceAddress));
        for (first, second) in SWAPPED_PAIRS {
            reverse.set(first, self.get(second));
            reverse.set(second, self.get(first));
        }
        reverse.set(Element::Packets, packets);
        reverse.set(Element::Bytes, bytes);
        reverse.set(Element::TcpFlags, self.get(Element::ReverseTcpFlags));
        reverse.set(Element::Protocol, self.get(Element::Protocol));
        reverse.set(Element::Vlan, self.get(Element::Vlan));
        Some(reverse)
    }
}
