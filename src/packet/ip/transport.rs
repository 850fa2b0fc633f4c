//! TCP (RFC 9293), UDP (RFC 768), ICMP (RFC 792 and 4443), and SCTP's ports (RFC 9260).

use crate::packet::decode::{Packet, layer};

pub const SOURCE_PORT: usize = 0;
pub const DESTINATION_PORT: usize = 2;
pub const UDP_LENGTH: usize = 4;
pub const SEQUENCE_NUMBER: usize = 4;
pub const ACKNOWLEDGMENT_NUMBER: usize = 8;
const DATA_OFFSET: usize = 12;
pub const CONTROL_BITS: usize = 13;
pub const WINDOW: usize = 14;
pub const ICMP_TYPE: usize = 0;
pub const ICMP_CODE: usize = 1;

/// The bits of TCP's flags.
pub mod flag {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const ACK: u8 = 0x10;
}

/// With fewer bytes than this, a packet does not count as having its transport header.
pub const MIN_BYTES: usize = 2;

/// A table and not a `match`, so that the fast path does not branch on the protocol.
static KINDS: [(u16, u8); 256] = {
    let mut kinds = [(0, 0); 256];
    kinds[1] = (layer::ICMP, 8);
    kinds[6] = (layer::TCP, 20);
    kinds[17] = (layer::UDP, 8);
    kinds[58] = (layer::ICMP, 8);
    kinds[132] = (layer::SCTP, 12);
    kinds
};

/// A protocol's layer bit and the length of its header's fixed part; zeros for any other protocol.
#[inline(always)]
pub const fn kind(protocol: u8) -> (u16, u8) {
    KINDS[protocol as usize]
}

fn header_length(packet: Packet) -> Option<i64> {
    if packet.has(layer::TCP) {
        packet.transport_number::<1>(layer::TCP, DATA_OFFSET).map(|byte| (byte >> 4) * 4).filter(|&bytes| bytes >= 20)
    } else {
        packet.has(layer::UDP | layer::ICMP | layer::SCTP).then(|| kind(packet.frame.protocol).1.into())
    }
}

/// The source's and the destination's, if the packet has one of these layers.
#[inline(always)]
pub fn ports(packet: Packet, layers: u16) -> Option<[u16; 2]> {
    packet.transport_number::<4>(layers, SOURCE_PORT).map(|both| [(both >> 16) as u16, both as u16])
}

pub fn data_length(packet: Packet) -> Option<i64> {
    Some((packet.total_length()? - packet.header_length()? - header_length(packet)?).max(0))
}

pub fn payload<'a>(packet: Packet<'_, 'a>) -> Option<&'a [u8]> {
    packet.segment().get(header_length(packet)? as usize..)
}
