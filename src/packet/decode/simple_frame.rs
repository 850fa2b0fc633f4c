//! Plain frames: Ethernet, IP with no option, extension or fragmentation, and TCP, UDP or ICMP.
//!
//! Their fields lie at fixed offsets, where a filter in the kernel can test them.

use super::frame::layer;
use crate::packet::ip::{ipv4, ipv6, transport};
use crate::packet::link::ethernet;
use crate::packet::schema::FIELDS;

#[derive(Clone, Copy)]
pub struct SimpleFrame {
    pub is_v6: bool,
    pub protocol: u8,
}

/// What a field is in a plain frame, unless it is NULL because a stated length is wrong.
pub enum Position {
    Null,
    Constant(i64),
    /// A big-endian number in the frame, shifted right and masked.
    Bits {
        offset: usize,
        bytes: usize,
        shift: u32,
        mask: u32,
    },
    FrameLength,
    Unknown,
}

impl SimpleFrame {
    pub const IPV4: [SimpleFrame; 3] =
        [SimpleFrame::of(false, 6), SimpleFrame::of(false, 17), SimpleFrame::of(false, 1)];
    pub const IPV6: [SimpleFrame; 3] = [SimpleFrame::of(true, 6), SimpleFrame::of(true, 17), SimpleFrame::of(true, 58)];

    const fn of(is_v6: bool, protocol: u8) -> SimpleFrame {
        SimpleFrame { is_v6, protocol }
    }

    pub fn layers(self) -> u16 {
        layer::FRAME | transport::kind(self.protocol).0 | if self.is_v6 { layer::IPV6 } else { layer::IPV4 }
    }

    fn transport(self) -> usize {
        ethernet::HEADER_BYTES + if self.is_v6 { ipv6::HEADER_BYTES } else { ipv4::HEADER_BYTES }
    }

    /// No field but the payload and the captured length depends on any later byte.
    pub fn header_bytes(self) -> usize {
        self.transport() + usize::from(transport::kind(self.protocol).1)
    }

    pub fn position(self, field: usize) -> Position {
        let ip = |offset, bytes| Position::Bits { offset: ethernet::HEADER_BYTES + offset, bytes, shift: 0, mask: !0 };
        let bits = |layers: u16, offset: usize, bytes, shift, mask| match self.layers() & layers {
            0 => Position::Null,
            _ => Position::Bits { offset: self.transport() + offset, bytes, shift, mask },
        };
        let number = |layers, offset, bytes| bits(layers, offset, bytes, 0, !0);
        let flag = |bit| bits(layer::TCP, transport::CONTROL_BITS, 1, bit, 1);
        match FIELDS.get(field).map_or("", |field| field.name) {
            "len" => Position::FrameLength,
            "ipversion" => Position::Constant(if self.is_v6 { 6 } else { 4 }),
            "protocol" => Position::Constant(self.protocol.into()),
            "offset" | "is_fragment" => Position::Constant(0),
            // As in a column, an IPv6 address has a word that no IPv4 address has.
            "srcIP" | "destIP" if self.is_v6 => Position::Constant(-1),
            "srcIP" => ip(ipv4::SOURCE, 4),
            "destIP" => ip(ipv4::DESTINATION, 4),
            "ttl" => ip(if self.is_v6 { ipv6::HOP_LIMIT } else { ipv4::TIME_TO_LIVE }, 1),
            "srcPort" => number(layer::PORTS, transport::SOURCE_PORT, 2),
            "destPort" => number(layer::PORTS, transport::DESTINATION_PORT, 2),
            "flags" => number(layer::TCP, transport::CONTROL_BITS, 1),
            "fin" => flag(0),
            "syn" => flag(1),
            "rst" => flag(2),
            "psh" => flag(3),
            "ack" => flag(4),
            "urg" => flag(5),
            "window" => number(layer::TCP, transport::WINDOW, 2),
            "icmp_type" => number(layer::ICMP, transport::ICMP_TYPE, 1),
            "icmp_code" => number(layer::ICMP, transport::ICMP_CODE, 1),
            _ => Position::Unknown,
        }
    }
}
