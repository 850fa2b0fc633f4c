//! The headers of TCP (RFC 9293), UDP (RFC 768), ICMP (RFC 792 and RFC 4443) and SCTP (RFC 9260).

use super::protocol;
use crate::packet::layer;

// The offsets of the ports, which are the same in TCP, UDP and SCTP.
pub const SOURCE_PORT: usize = 0;
pub const DESTINATION_PORT: usize = 2;

/// The first port above the well-known ports. Clients do not choose a lower source port.
pub const MIN_UNPRIVILEGED_PORT: u16 = 1024;

/// A packet counts as having a transport header only if at least this many bytes of the header are present.
pub const MIN_HEADER_BYTES: usize = 2;

/// The offsets of TCP's fields.
pub mod tcp {
    pub const SEQUENCE_NUMBER: usize = 4;
    pub const ACKNOWLEDGMENT_NUMBER: usize = 8;
    /// The high four bits of this byte are the length of the header in 32-bit words.
    pub const DATA_OFFSET: usize = 12;
    pub const CONTROL_BITS: usize = 13;
    pub const WINDOW: usize = 14;

    /// The length of a header without options.
    pub const HEADER_BYTES: usize = 20;

    /// The kinds of option.
    pub const END_OF_OPTIONS: u8 = 0;
    pub const NO_OPERATION: u8 = 1;
    pub const MAXIMUM_SEGMENT_SIZE: u8 = 2;
}

/// The bits of TCP's Control Bits field.
pub mod flag {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const PSH: u8 = 0x08;
    pub const ACK: u8 = 0x10;
    pub const URG: u8 = 0x20;
}

/// The offsets of UDP's fields.
pub mod udp {
    /// The length of the datagram, including the UDP header.
    pub const LENGTH: usize = 4;

    pub const HEADER_BYTES: usize = 8;
}

/// The offsets of the fields of ICMP and ICMPv6.
pub mod icmp {
    pub const TYPE: usize = 0;
    pub const CODE: usize = 1;

    pub const HEADER_BYTES: usize = 8;
}

const SCTP_COMMON_HEADER_BYTES: usize = 12;

/// The properties of a transport protocol. Both fields are 0 for a protocol that is not decoded.
#[derive(Clone, Copy)]
pub struct TransportInfo {
    /// The protocol's [`layer`] bit.
    pub layer: u16,
    /// The length of the header without options.
    pub header_bytes: u8,
}

impl TransportInfo {
    #[inline(always)]
    pub const fn for_protocol(protocol: u8) -> TransportInfo {
        BY_PROTOCOL[protocol as usize]
    }

    const fn new(layer: u16, header_bytes: usize) -> TransportInfo {
        TransportInfo { layer, header_bytes: header_bytes as u8 }
    }
}

/// Indexed by protocol number. This is a table and not a `match`, so that a look-up does not branch on the protocol.
static BY_PROTOCOL: [TransportInfo; 256] = {
    let mut table = [TransportInfo::new(0, 0); 256];
    table[protocol::ICMP as usize] = TransportInfo::new(layer::ICMP, icmp::HEADER_BYTES);
    table[protocol::TCP as usize] = TransportInfo::new(layer::TCP, tcp::HEADER_BYTES);
    table[protocol::UDP as usize] = TransportInfo::new(layer::UDP, udp::HEADER_BYTES);
    table[protocol::ICMPV6 as usize] = TransportInfo::new(layer::ICMP, icmp::HEADER_BYTES);
    table[protocol::SCTP as usize] = TransportInfo::new(layer::SCTP, SCTP_COMMON_HEADER_BYTES);
    table
};
