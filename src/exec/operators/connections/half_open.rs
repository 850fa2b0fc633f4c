//! The compact form of a connection whose handshake is not done, and that has had only a few packets.
//!
//! Every connection starts in this form, and the connections of a flood or a scan never leave it. The form holds a SYN
//! with its retransmissions and the server's answers, a lone ACK, or a UDP request with its response. It loses nothing:
//! a connection that no longer fits is moved to the table of full connections.

use bytemuck::{Pod, Zeroable};

use super::connection::{CLIENT, Connection, SERVER};
use super::table::StoredConnection;

/// The widths in bits of the fields of [`HalfOpen::counters`], from the lowest.
const DURATION_BITS: u32 = 35;
const SERVER_BYTES_BITS: u32 = 13;
const SERVER_FLAGS_BITS: u32 = 8;
const SERVER_PACKETS_BITS: u32 = 3;
const CLIENT_PACKETS_BITS: u32 = 2;
const ENDPOINT_BITS: u32 = 1;
const SYN_TIME_BITS: u32 = 2;
const FIELD_BITS: [u32; 7] = [
    DURATION_BITS,
    SERVER_BYTES_BITS,
    SERVER_FLAGS_BITS,
    SERVER_PACKETS_BITS,
    CLIENT_PACKETS_BITS,
    ENDPOINT_BITS,
    SYN_TIME_BITS,
];

/// A connection in 32 bytes instead of 88.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HalfOpen {
    timer: i64,
    first_time: i64,
    /// The fields of [`FIELD_BITS`]. The last is the index of the time of the client's SYN in [`syn_times`].
    counters: u64,
    initial_sequence_number: u32,
    client_bytes: u16,
    client_flags: u8,
    status: u8,
}

/// Returns the values that the time of the client's latest SYN may have. The time is 0 if there has been no SYN.
#[inline(always)]
fn syn_times(first_time: i64, last_time: i64) -> [i64; 4] {
    [0, first_time, last_time, 0]
}

impl HalfOpen {
    /// Returns the compact form of a connection, or `None` if the connection does not fit.
    #[inline(always)]
    pub fn pack(connection: &Connection) -> Option<HalfOpen> {
        let Connection { first_time, last_time, packets, bytes, tcp_flags, .. } = *connection;
        if connection.handshake().is_some() || connection.counting_since != first_time {
            return None;
        }
        let syn_time = syn_times(first_time, last_time).iter().position(|&time| time == connection.handshake_ns)?;
        let fields = [
            last_time.abs_diff(first_time),
            bytes[SERVER],
            tcp_flags[SERVER].into(),
            packets[SERVER],
            packets[CLIENT],
            connection.client_endpoint.into(),
            syn_time as u64,
        ];
        let (mut counters, mut excess_bits) = (0, 0);
        for (field, bits) in fields.into_iter().zip(FIELD_BITS).rev() {
            counters = counters << bits | field;
            excess_bits |= field >> bits;
        }
        (excess_bits == 0).then_some(HalfOpen {
            timer: connection.timer,
            first_time,
            counters,
            initial_sequence_number: connection.initial_sequence_number,
            client_bytes: bytes[CLIENT].try_into().ok()?,
            client_flags: tcp_flags[CLIENT],
            status: connection.status,
        })
    }
}

impl StoredConnection for HalfOpen {
    #[inline(always)]
    fn timer(&mut self) -> &mut i64 {
        &mut self.timer
    }

    #[inline(always)]
    fn unpack(&self) -> Connection {
        let mut counters = self.counters;
        let mut next_field = |bits: u32| {
            let field = counters & ((1 << bits) - 1);
            counters >>= bits;
            field
        };
        let last_time = self.first_time.wrapping_add_unsigned(next_field(DURATION_BITS));
        let bytes = [self.client_bytes.into(), next_field(SERVER_BYTES_BITS)];
        let tcp_flags = [self.client_flags, next_field(SERVER_FLAGS_BITS) as u8];
        let server_packets = next_field(SERVER_PACKETS_BITS);
        let packets = [next_field(CLIENT_PACKETS_BITS), server_packets];
        let client_endpoint = next_field(ENDPOINT_BITS) as u8;
        Connection {
            flow_hash: 0,
            first_time: self.first_time,
            last_time,
            counting_since: self.first_time,
            handshake_ns: syn_times(self.first_time, last_time)[next_field(SYN_TIME_BITS) as usize],
            timer: self.timer,
            packets,
            bytes,
            initial_sequence_number: self.initial_sequence_number,
            tcp_flags,
            client_endpoint,
            status: self.status,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::packet::{Packet, TCP};
    use super::*;
    use crate::packet::flag::{ACK, SYN};

    fn packet(time: i64, sender: u8, tcp_flags: u8, bytes: u32) -> Packet {
        Packet {
            header_bytes: 0,
            time,
            bytes,
            sequence_number: 7,
            ports: [40_000, 443],
            protocol: TCP,
            tcp_flags,
            sender,
        }
    }

    #[test]
    fn a_syn_and_its_answers_fit_until_the_handshake_is_done() {
        let mut connection = Connection::new(&packet(1000, 0, SYN, 60));
        for (time, sender, flags) in [(1000, 0, SYN), (1001, 1, SYN | ACK), (9_000_000_000, 1, SYN | ACK)] {
            connection.add_packet(&packet(time, sender, flags, 60));
            assert!(HalfOpen::pack(&connection).is_some());
        }
        connection.add_packet(&packet(9_000_000_001, 0, ACK, 40));
        assert!(HalfOpen::pack(&connection).is_none());
    }

    proptest! {
        #[test]
        fn packing_loses_nothing(
            packets in prop::collection::vec((0..40_000_000_000i64, 0..2u8, 0..64u8, 0..9000u32), 1..12),
        ) {
            let packets: Vec<Packet> = packets.into_iter().map(|(time, sender, flags, bytes)| packet(time, sender, flags, bytes)).collect();
            let mut connection = Connection::new(&packets[0]);
            for packet in &packets {
                connection.add_packet(packet);
                if let Some(packed) = HalfOpen::pack(&connection) {
                    prop_assert_eq!(packed.unpack(), connection);
                }
            }
        }
    }
}
