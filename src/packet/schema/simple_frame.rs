//! Locates fields in frames whose headers are at fixed offsets, so that a filter in the kernel can test them.

use super::packet_field::FIELDS;
use crate::packet::ip::transport::{self, TransportInfo, icmp, tcp};
use crate::packet::ip::{flag, ipv4, ipv6, protocol};
use crate::packet::layer;
use crate::packet::link::ethernet;

/// A kind of frame in which every header is at a fixed offset: Ethernet, then IP without options, extension headers or
/// fragmentation, then TCP, UDP or ICMP.
#[derive(Clone, Copy)]
pub struct SimpleFrame {
    pub is_v6: bool,
    pub protocol: u8,
}

/// Where the value of a field comes from in a [`SimpleFrame`].
///
/// If the length in a frame's IP header is too small, the decoder may return NULL in place of the value described here.
pub enum FieldLocation {
    /// The field is NULL in every frame of this kind.
    Null,
    /// The field has this value in every frame of this kind.
    Constant(i64),
    /// The value is `(n >> shift) & mask`, where `n` is the big-endian integer of `bytes` bytes at `offset`.
    Bits { offset: usize, bytes: usize, shift: u32, mask: u32 },
    /// The value is the length of the frame on the wire.
    FrameLength,
    /// A kernel filter cannot calculate the value.
    Unknown,
}

impl SimpleFrame {
    pub const IPV4: [SimpleFrame; 3] = [
        SimpleFrame { is_v6: false, protocol: protocol::TCP },
        SimpleFrame { is_v6: false, protocol: protocol::UDP },
        SimpleFrame { is_v6: false, protocol: protocol::ICMP },
    ];
    pub const IPV6: [SimpleFrame; 3] = [
        SimpleFrame { is_v6: true, protocol: protocol::TCP },
        SimpleFrame { is_v6: true, protocol: protocol::UDP },
        SimpleFrame { is_v6: true, protocol: protocol::ICMPV6 },
    ];

    /// The [`layer`] bits that decide which streams a frame of this kind belongs to.
    pub fn layers(self) -> u16 {
        let ip_layer = if self.is_v6 { layer::IPV6 } else { layer::IPV4 };
        layer::FRAME | ip_layer | TransportInfo::for_protocol(self.protocol).layer
    }

    /// The offset of the end of the fixed transport header. Only `payload` and `caplen` depend on later bytes.
    pub fn header_bytes(self) -> usize {
        self.transport_offset() + usize::from(TransportInfo::for_protocol(self.protocol).header_bytes)
    }

    /// Locates the field that has the given column index.
    pub fn locate(self, column: usize) -> FieldLocation {
        let ip_field = |offset, bytes| FieldLocation::Bits {
            offset: ethernet::HEADER_BYTES + offset,
            bytes,
            shift: 0,
            mask: u32::MAX,
        };
        let transport_bits = |layers: u16, offset: usize, bytes, shift, mask| match self.layers() & layers {
            0 => FieldLocation::Null,
            _ => FieldLocation::Bits { offset: self.transport_offset() + offset, bytes, shift, mask },
        };
        let transport_field = |layers, offset, bytes| transport_bits(layers, offset, bytes, 0, u32::MAX);
        let tcp_flag = |flag: u8| transport_bits(layer::TCP, tcp::CONTROL_BITS, 1, flag.ilog2(), 1);

        match FIELDS.get(column).map_or("", |field| field.name) {
            "len" => FieldLocation::FrameLength,
            "ipversion" => FieldLocation::Constant(if self.is_v6 { 6 } else { 4 }),
            "protocol" => FieldLocation::Constant(self.protocol.into()),
            "offset" | "is_fragment" => FieldLocation::Constant(0),
            // In a column, the word of an IPv6 address is negative, and so is outside every range of IPv4 addresses.
            "srcIP" | "destIP" if self.is_v6 => FieldLocation::Constant(-1),
            "srcIP" => ip_field(ipv4::SOURCE_ADDRESS, 4),
            "destIP" => ip_field(ipv4::DESTINATION_ADDRESS, 4),
            "ttl" => ip_field(if self.is_v6 { ipv6::HOP_LIMIT } else { ipv4::TIME_TO_LIVE }, 1),
            "srcPort" => transport_field(layer::PORTS, transport::SOURCE_PORT, 2),
            "destPort" => transport_field(layer::PORTS, transport::DESTINATION_PORT, 2),
            "flags" => transport_field(layer::TCP, tcp::CONTROL_BITS, 1),
            "fin" => tcp_flag(flag::FIN),
            "syn" => tcp_flag(flag::SYN),
            "rst" => tcp_flag(flag::RST),
            "psh" => tcp_flag(flag::PSH),
            "ack" => tcp_flag(flag::ACK),
            "urg" => tcp_flag(flag::URG),
            "window" => transport_field(layer::TCP, tcp::WINDOW, 2),
            "icmp_type" => transport_field(layer::ICMP, icmp::TYPE, 1),
            "icmp_code" => transport_field(layer::ICMP, icmp::CODE, 1),
            _ => FieldLocation::Unknown,
        }
    }

    fn transport_offset(self) -> usize {
        ethernet::HEADER_BYTES + if self.is_v6 { ipv6::HEADER_BYTES } else { ipv4::HEADER_BYTES }
    }
}
