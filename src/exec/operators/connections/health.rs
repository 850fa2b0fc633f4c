//! The retransmissions and the round-trip times of a TCP connection. They are tracked only if a query reads them.
//!
//! A segment is a retransmission if it starts before the highest sequence number that its sender has reached. There are two
//! exceptions: a keep-alive, and a segment that fills the latest gap so soon that it must have been reordered.

use bytemuck::{Pod, Zeroable};

use super::connection::{CLIENT, Connection, SERVER};
use super::packet::Packet;
use crate::packet::flag::{ACK, FIN, RST, SYN};
use crate::types::time::MILLISECOND;

/// A segment that fills a gap within this time was overtaken, and not sent again. Wireshark has the same default.
const MAX_REORDERING_NS: i64 = 3 * MILLISECOND;

/// A segment this far from the expected sequence number is forged or corrupt, or follows such a segment.
const MAX_DISTANCE_BYTES: u32 = 16 << 20;

/// A time or a duration that may be unknown. It is stored plus one, so that zeroed memory means unknown.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct OptionalNs(i64);

impl OptionalNs {
    fn new(ns: Option<i64>) -> OptionalNs {
        OptionalNs(ns.map_or(0, |ns| ns.max(0) + 1))
    }

    pub fn get(self) -> Option<i64> {
        (self.0 > 0).then(|| self.0 - 1)
    }

    fn take(&mut self) -> Option<i64> {
        std::mem::replace(self, OptionalNs(0)).get()
    }
}

/// The values that a row of `CONN` shows, indexed by [`CLIENT`] and [`SERVER`]. The layout is stored in snapshots.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HealthReport {
    pub retransmissions: [u32; 2],
    pub round_trip_ns: [OptionalNs; 2],
}

/// The sequence numbers that one endpoint has sent.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Sender {
    /// 1 once `next` is known.
    has_sent: u32,
    /// The number after the highest that has been seen.
    next: u32,
    /// The start and the length of the latest range that was skipped, and the time at which that happened.
    gap_start: u32,
    gap_length: u32,
    gap_time: i64,
    /// The time of the endpoint's SYN, until it is answered. A SYN that is sent twice has no time, because the answer could
    /// belong to either copy (Karn's rule).
    syn_time: OptionalNs,
}

impl Sender {
    /// Records a segment that occupies `length` sequence numbers, and returns whether it is a retransmission.
    fn add_segment(&mut self, packet: &Packet, length: u32) -> bool {
        let start = packet.sequence_number;
        let is_unrelated = start.wrapping_sub(self.next).cast_signed().unsigned_abs() > MAX_DISTANCE_BYTES;
        if std::mem::replace(&mut self.has_sent, 1) == 0 || is_unrelated {
            self.next = start;
        }
        let distance = start.wrapping_sub(self.next).cast_signed();
        if distance > 0 {
            (self.gap_start, self.gap_length, self.gap_time) = (self.next, distance.cast_unsigned(), packet.time);
        }
        if i64::from(distance) + i64::from(length) > 0 {
            self.next = start.wrapping_add(length);
        }

        let is_keep_alive = distance == -1 && length == 1 && packet.tcp_flags & (SYN | FIN) == 0;
        let is_reordered =
            start.wrapping_sub(self.gap_start) < self.gap_length && packet.time - self.gap_time < MAX_REORDERING_NS;
        distance < 0 && !is_keep_alive && !is_reordered
    }
}

/// The state of one connection. The layout is stored in snapshots.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TcpHealth {
    report: HealthReport,
    senders: [Sender; 2],
}

/// Returns the number of sequence numbers that a segment occupies.
fn sequence_length(packet: &Packet) -> u32 {
    let flag_count = (packet.tcp_flags & (SYN | FIN)).count_ones();
    // The data of a RST is only a diagnostic text.
    if packet.tcp_flags & RST != 0 { 0 } else { packet.bytes.saturating_sub(packet.header_bytes.into()) + flag_count }
}

impl TcpHealth {
    /// Returns the state before `packet`, for a connection that has had none. `connection` already includes the packet.
    ///
    /// Returns `None` if the connection needs no state yet. That is the case for a lone SYN, so a SYN flood takes no memory.
    pub fn start(connection: &Connection, packet: &Packet) -> Option<TcpHealth> {
        let mut health = TcpHealth::zeroed();
        match (connection.packets_since_syn(), sequence_length(packet)) {
            (_, 0) | (Some(0), 1) => return None,
            (Some(1), _) => {
                let client = &mut health.senders[CLIENT];
                (client.has_sent, client.next) = (1, connection.initial_sequence_number.wrapping_add(1));
                client.syn_time = OptionalNs::new(Some(connection.first_time));
            }
            _ => {}
        }
        Some(health)
    }

    /// `direction` is [`CLIENT`] or [`SERVER`].
    pub fn add_packet(&mut self, packet: &Packet, direction: usize) {
        let length = sequence_length(packet);
        let is_retransmission = length > 0 && self.senders[direction].add_segment(packet, length);
        let count = &mut self.report.retransmissions[direction];
        *count = count.saturating_add(is_retransmission.into());

        if packet.tcp_flags & (SYN | RST) == SYN {
            self.senders[direction].syn_time = OptionalNs::new((!is_retransmission).then_some(packet.time));
        }
        let answer_flags = if direction == SERVER { SYN | ACK } else { ACK };
        let other = if direction == SERVER { CLIENT } else { SERVER };
        if packet.tcp_flags & (SYN | ACK | RST) == answer_flags
            && let Some(syn_time) = self.senders[other].syn_time.take()
        {
            self.report.round_trip_ns[direction] = OptionalNs::new(Some(packet.time - syn_time));
        }
    }

    /// Returns the values for a row, and resets the counts, so that no retransmission is counted in two rows.
    pub fn take_report(&mut self) -> HealthReport {
        let report = self.report;
        self.report.retransmissions = [0; 2];
        report
    }
}
