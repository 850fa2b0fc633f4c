//! The information elements that wireql reads from flow records.
//!
//! Element ids come from IANA's IPFIX registry, in which the first 127 ids are those of NetFlow v9. The parsers of
//! NetFlow v5 and sFlow convert their fixed fields to the same elements.

/// The enterprise number of the elements that IANA assigns.
pub const IANA_ENTERPRISE: u32 = 0;
/// The enterprise number that marks an IANA element as describing the reverse direction of a biflow (RFC 5103).
const REVERSE_ENTERPRISE: u32 = 29_305;

// The values of `Element::Direction`.
pub const INGRESS: u64 = 0;
pub const EGRESS: u64 = 1;

/// The meaning of an integer in a flow record. Several element ids can have the same meaning.
///
/// The variants are array indexes, and must stay in their three groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    // Group 1: the integers that a `FlowRecord` stores in 32 bits.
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
    IsFragment,
    Direction,

    // Group 2: the integers that a `FlowRecord` stores in 64 bits.
    SourceMac,
    DestinationMac,
    /// An IPv4 address, or the low half of an IPv6 address. The next element is the high half, and is present only for
    /// IPv6.
    SourceAddress,
    SourceAddressHigh,
    DestinationAddress,
    DestinationAddressHigh,
    NextHopAddress,
    #[expect(dead_code, reason = "it is reached only as the element after `NextHopAddress`")]
    NextHopAddressHigh,

    // Group 3: the integers from which a record's counts, times and other fields are calculated.
    /// The ICMP type in the high byte, and the code in the low byte.
    IcmpTypeAndCode,
    FragmentOffset,
    FragmentFlags,
    Dscp,
    IpVersion,
    PhysicalIngressInterface,
    PhysicalEgressInterface,

    Packets,
    /// The number of bytes in the IP packets.
    Bytes,
    /// The number of bytes in the link-layer frames.
    FrameBytes,
    /// A count taken as the traffic left the exporter or, from some NetFlow v9 exporters, the count of the replies.
    PostPackets,
    PostBytes,
    /// A count since the start of the flow.
    TotalPackets,
    TotalBytes,
    ReversePackets,
    ReverseBytes,
    ReverseTotalPackets,
    ReverseTotalBytes,
    /// A firewall's count for one direction of a connection. The byte counts exclude headers.
    InitiatorPackets,
    InitiatorBytes,
    ResponderPackets,
    ResponderBytes,
    ReverseTcpFlags,
    /// The length on the wire of a sampled frame.
    SampledFrameBytes,
    FlowId,
    FirewallEvent,
    EndReason,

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
    ActiveTimeoutSeconds,
    IdleTimeoutSeconds,

    SamplerId,
    /// The further selectors of a selection sequence, which a template lists by repeating `selectorId`.
    SecondSamplerId,
    ThirdSamplerId,
    SelectionSequenceId,
    TemplateId,
    ObservationDomainId,
    /// A NetFlow v9 scope of a line card or a cache.
    LocalScope,

    /// The N of 1-in-N sampling.
    SamplingInterval,
    // The parameters of the selection algorithms in RFC 5477.
    SelectorAlgorithm,
    SamplingPacketInterval,
    SamplingPacketSpace,
    SamplingTimeInterval,
    SamplingTimeSpace,
    SamplingSize,
    SamplingPopulation,
    /// The bits of an `f64`.
    SamplingProbability,
    /// The bits of an `f32`.
    ShortSamplingProbability,
    HashOutputMin,
    HashOutputMax,
    HashSelectedMin,
    HashSelectedMax,
}

/// The number of elements in group 1.
pub const NARROW_ELEMENTS: usize = Element::SourceMac as usize;
/// The number of elements in groups 1 and 2.
pub const STORED_ELEMENTS: usize = Element::IcmpTypeAndCode as usize;
pub const ELEMENTS: usize = Element::HashSelectedMax as usize + 1;

/// The meaning of a value that is a string of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// The first bytes of a sampled Ethernet frame.
    Frame,
    /// The first bytes of a sampled IP packet.
    IpPacket,
    InterfaceName,
    InterfaceDescription,
}

pub const SECTIONS: usize = Section::InterfaceDescription as usize + 1;

/// The meaning of a field in a template.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Integer(Element),
    Address(Element),
    Section(Section),
}

impl Meaning {
    /// The meaning of an element id in a field of `length` bytes, or `None` if wireql does not use the element.
    #[rustfmt::skip]
    pub fn from_id(id: u16, enterprise: u32, length: u16) -> Option<Meaning> {
        if enterprise == REVERSE_ENTERPRISE {
            return Element::from_reverse_id(id).map(Meaning::Integer);
        }
        if enterprise != IANA_ENTERPRISE {
            return None;
        }
        Some(match id {
            8 | 27 => Meaning::Address(Element::SourceAddress),       // sourceIPv{4,6}Address
            12 | 28 => Meaning::Address(Element::DestinationAddress), // destinationIPv{4,6}Address
            15 | 62 => Meaning::Address(Element::NextHopAddress),     // ipNextHopIPv{4,6}Address
            82 => Meaning::Section(Section::InterfaceName),           // interfaceName
            83 => Meaning::Section(Section::InterfaceDescription),    // interfaceDescription
            104 | 315 => Meaning::Section(Section::Frame),            // layer2packetSectionData, dataLinkFrameSection
            313 => Meaning::Section(Section::IpPacket),               // ipHeaderPacketSection
            311 if length == 4 => Meaning::Integer(Element::ShortSamplingProbability),
            _ => Meaning::Integer(Element::from_iana_id(id)?),
        })
    }

    /// The meaning of a scope field in a NetFlow v9 options template. Such fields have their own type numbers.
    pub fn from_v9_scope(scope_type: u16) -> Option<Meaning> {
        Some(Meaning::Integer(match scope_type {
            2 => Element::IngressInterface,
            3 | 4 => Element::LocalScope,
            5 => Element::TemplateId,
            _ => return None,
        }))
    }
}

impl Element {
    /// The elements that describe an IP header or a transport header. A record of a tunnelled flow can have each twice.
    pub const HEADER: [Element; 17] = [
        Element::Protocol,
        Element::SourcePort,
        Element::DestinationPort,
        Element::TcpFlags,
        Element::TypeOfService,
        Element::IcmpType,
        Element::IcmpCode,
        Element::Ttl,
        Element::SourceAddress,
        Element::SourceAddressHigh,
        Element::DestinationAddress,
        Element::DestinationAddressHigh,
        Element::IcmpTypeAndCode,
        Element::FragmentOffset,
        Element::FragmentFlags,
        Element::Dscp,
        Element::IpVersion,
    ];

    /// Each comment gives the names in IANA's registry.
    #[rustfmt::skip]
    fn from_iana_id(id: u16) -> Option<Element> {
        Some(match id {
            // Counts.
            1 => Element::Bytes,                        // octetDeltaCount
            2 => Element::Packets,                      // packetDeltaCount
            23 => Element::PostBytes,                   // postOctetDeltaCount
            24 => Element::PostPackets,                 // postPacketDeltaCount
            85 => Element::TotalBytes,                  // octetTotalCount
            86 => Element::TotalPackets,                // packetTotalCount
            231 => Element::InitiatorBytes,             // initiatorOctets
            232 => Element::ResponderBytes,             // responderOctets
            298 => Element::InitiatorPackets,           // initiatorPackets
            299 => Element::ResponderPackets,           // responderPackets
            103 | 312 => Element::SampledFrameBytes,    // layer2packetSectionSize, dataLinkFrameSize
            352 => Element::FrameBytes,                 // layer2OctetDeltaCount

            // The state of the flow.
            61 => Element::Direction,                   // flowDirection
            136 => Element::EndReason,                  // flowEndReason
            148 => Element::FlowId,                     // flowId
            233 | 40_005 => Element::FirewallEvent,     // firewallEvent, and its id in older Cisco ASA releases

            // The link layer.
            56 => Element::SourceMac,                   // sourceMacAddress
            80 => Element::DestinationMac,              // destinationMacAddress
            58 | 243 => Element::Vlan,                  // vlanId, dot1qVlanId

            // IP.
            4 => Element::Protocol,                     // protocolIdentifier
            5 => Element::TypeOfService,                // ipClassOfService
            52 | 192 => Element::Ttl,                   // minimumTTL, ipTTL
            60 => Element::IpVersion,                   // ipVersion
            88 => Element::FragmentOffset,              // fragmentOffset
            195 => Element::Dscp,                       // ipDiffServCodePoint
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
            16 => Element::SourceAs,                    // bgpSourceAsNumber
            17 => Element::DestinationAs,               // bgpDestinationAsNumber
            252 => Element::PhysicalIngressInterface,   // ingressPhysicalInterface
            253 => Element::PhysicalEgressInterface,    // egressPhysicalInterface

            // Sampling, and the scopes of a sampling rate.
            34 | 50 => Element::SamplingInterval,       // samplingInterval, samplerRandomInterval
            48 | 302 => Element::SamplerId,             // samplerId, selectorId
            141 => Element::LocalScope,                 // lineCardId
            145 => Element::TemplateId,                 // templateId
            149 => Element::ObservationDomainId,        // observationDomainId
            301 => Element::SelectionSequenceId,        // selectionSequenceId
            304 => Element::SelectorAlgorithm,          // selectorAlgorithm
            305 => Element::SamplingPacketInterval,     // samplingPacketInterval
            306 => Element::SamplingPacketSpace,        // samplingPacketSpace
            307 => Element::SamplingTimeInterval,       // samplingTimeInterval
            308 => Element::SamplingTimeSpace,          // samplingTimeSpace
            309 => Element::SamplingSize,               // samplingSize
            310 => Element::SamplingPopulation,         // samplingPopulation
            311 => Element::SamplingProbability,        // samplingProbability
            329 => Element::HashOutputMin,              // hashOutputRangeMin
            330 => Element::HashOutputMax,              // hashOutputRangeMax
            331 => Element::HashSelectedMin,            // hashSelectedRangeMin
            332 => Element::HashSelectedMax,            // hashSelectedRangeMax

            // Times.
            21 => Element::EndUptime,                   // flowEndSysUpTime
            22 => Element::StartUptime,                 // flowStartSysUpTime
            36 => Element::ActiveTimeoutSeconds,        // flowActiveTimeout
            37 => Element::IdleTimeoutSeconds,          // flowIdleTimeout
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
            1 => Element::ReverseBytes,         // octetDeltaCount
            2 => Element::ReversePackets,       // packetDeltaCount
            6 => Element::ReverseTcpFlags,      // tcpControlBits
            85 => Element::ReverseTotalBytes,   // octetTotalCount
            86 => Element::ReverseTotalPackets, // packetTotalCount
            _ => return None,
        })
    }
}
