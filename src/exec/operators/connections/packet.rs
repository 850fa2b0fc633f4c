//! The key of a connection, and the fields of a packet that connection tracking needs.

use std::hash::{Hash, Hasher};

use bytemuck::{Pod, Zeroable};

use crate::packet::flag::{ACK, RST, SYN};
use crate::types::ScalarRef;

/// The IP protocol number of TCP.
pub const TCP: u8 = 6;

/// The 5-tuple of a connection. Endpoint 0 has the lower address and port, so both directions have the same key.
///
/// The layout is stored in checkpoints.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ConnectionKey {
    /// Each endpoint's address as a high and a low word. An IPv4 address is in the low word.
    pub addresses: [[u64; 2]; 2],
    pub ports: [u16; 2],
    pub protocol: u8,
    pub ip_version: u8,
    padding: [u8; 2],
}

impl ConnectionKey {
    /// Builds the key of a packet. `addresses` and `ports` have the source first and the destination second.
    ///
    /// Also returns the index of the key's endpoint that is the packet's source.
    #[inline]
    pub fn for_packet(addresses: [ScalarRef; 2], mut ports: [u16; 2], protocol: u8) -> (ConnectionKey, u8) {
        let to_words = |address: ScalarRef| match address.as_bytes().as_chunks() {
            ([high, low], _) => [*high, *low].map(u64::from_be_bytes),
            _ => [0, address.as_word().unwrap_or(0) as u64],
        };
        let ip_version = if matches!(addresses[0], ScalarRef::Bytes(_)) { 6 } else { 4 };
        let mut addresses = addresses.map(to_words);
        let is_swapped = (addresses[0], ports[0]) > (addresses[1], ports[1]);
        if is_swapped {
            addresses.reverse();
            ports.reverse();
        }
        (ConnectionKey { addresses, ports, protocol, ip_version, padding: [0; 2] }, is_swapped.into())
    }
}

impl Hash for ConnectionKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for &word in bytemuck::cast_ref::<ConnectionKey, [u64; 5]>(self) {
            hasher.write_u64(word);
        }
    }
}

/// A packet on its way to its connection. The layout is stored in checkpoints.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TrackedPacket {
    pub key: ConnectionKey,
    /// The hash by which the stage is sharded and sampled. It is the same in both directions.
    pub flow_hash: i64,
    pub time: i64,
    /// The packet's position in the input.
    pub ordinal: i64,
    pub bytes: u32,
    pub sequence_number: u32,
    pub tcp_flags: u8,
    /// The index of the key's endpoint that sent the packet.
    pub sender: u8,
    pub padding: [u8; 6],
}

impl TrackedPacket {
    /// Returns whether this is the first packet of a TCP handshake: a SYN without ACK or RST.
    pub fn is_initial_syn(&self) -> bool {
        self.tcp_flags & (SYN | ACK | RST) == SYN
    }
}
