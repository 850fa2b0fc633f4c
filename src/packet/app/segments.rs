//! Classifies the TCP packets of a burst, which is the part of reassembly that needs no state and no order.
//!
//! Most TCP packets are acknowledgments or bulk data. The classifier drops the packets that have no payload, and tests
//! the first two bytes of each other payload against all wanted protocols at once. The [`Reassembler`] then reads a
//! frame again only if its payload may begin a message, or if its flow has an unfinished message.
//!
//! [`Reassembler`]: super::Reassembler

use super::{dns, http, tls};
use crate::packet::decode::{Frames, PacketView};
use crate::packet::ip::transport::{self, tcp};
use crate::packet::ip::{dual_stack, flag};
use crate::packet::layer;
use crate::packet::schema::Source;
use crate::types::{hash, keep_if, simd};

/// The flows are divided into this many partitions, each with its own reassembler. The number does not depend on the
/// number of workers, so neither do the messages that are lost at a limit.
pub const FLOW_PARTITIONS: usize = 8;

/// The bits that stand for the protocols in [`SegmentClassifier::first_bytes`].
const TLS_BIT: u8 = 1;
const HTTP_BIT: u8 = 2;

/// A TCP packet that is a SYN or has a captured payload.
#[derive(Clone, Copy)]
pub struct ClassifiedSegment {
    /// The hash of the addresses and ports, which differs between the two directions of a connection.
    pub flow_hash: u64,
    /// The index of the frame.
    pub row: u32,
    /// The sequence number of the first byte of the payload.
    pub sequence: u32,
    pub is_syn: bool,
    pub has_payload: bool,
    /// Whether DNS is wanted and the flow uses the DNS port.
    pub may_be_dns: bool,
    /// Whether the payload may begin with a wanted message.
    pub may_begin_message: bool,
}

/// Finds the segments of a burst that reassembly needs. The buffers are reused from one burst to the next.
pub struct SegmentClassifier {
    hash_state: u64,
    wants_dns: bool,
    /// For each value of a payload's first byte and of its second byte, the wanted protocols that allow that value.
    first_bytes: [[u8; 256]; 2],
    rows: Vec<u32>,
    /// The segments of the latest burst in each partition, in capture order.
    pub partitions: [Vec<ClassifiedSegment>; FLOW_PARTITIONS],
}

impl SegmentClassifier {
    pub fn new(sources: &[Source], seed: u64) -> SegmentClassifier {
        let protocols_allowing = |position: usize, byte: u8| {
            let is_tls = sources.contains(&Source::Tls) && tls::allows_leading_byte(position, byte);
            let is_http = sources.contains(&Source::Http) && http::allows_leading_byte(position, byte);
            (u8::from(is_tls) * TLS_BIT) | (u8::from(is_http) * HTTP_BIT)
        };
        SegmentClassifier {
            hash_state: hash::initial_state(seed),
            wants_dns: sources.contains(&Source::Dns),
            first_bytes: [0, 1].map(|position| std::array::from_fn(|byte| protocols_allowing(position, byte as u8))),
            rows: Vec::new(),
            partitions: Default::default(),
        }
    }

    /// Replaces `partitions` with the segments among `frames`.
    pub fn classify(&mut self, frames: Frames) {
        self.partitions.iter_mut().for_each(Vec::clear);
        self.rows.clear();
        self.rows.extend(0..frames.list.len() as u32);
        // TLS and HTTP can use any port, so a packet can be skipped by its ports only if DNS alone is wanted.
        if self.first_bytes[0] == [0; 256] {
            keep_if(&mut self.rows, |row| {
                frames.view(row).ports(layer::TCP).is_some_and(|ports| ports.contains(dns::PORT))
            });
        }
        simd::dispatch(
            #[inline(always)]
            || {
                keep_if(
                    &mut self.rows,
                    #[inline(always)]
                    |row| {
                        let packet = frames.view(row);
                        let (flags, payload) = packet.tcp_flags_and_payload_range();
                        (flags & flag::SYN != 0) | (payload.start < payload.end)
                    },
                );
                for &row in &self.rows {
                    if let Some(segment) = self.read_segment(frames.view(row), row) {
                        self.partitions[segment.flow_hash as usize % FLOW_PARTITIONS].push(segment);
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn read_segment(&self, packet: PacketView, row: u32) -> Option<ClassifiedSegment> {
        let (flags, payload) = packet.tcp_flags_and_payload_range();
        let is_syn = flags & flag::SYN != 0;
        let ports_and_sequence = packet.transport_field::<8>(layer::TCP, transport::SOURCE_PORT)? as u64;
        let ports = ports_and_sequence >> (8 * tcp::SEQUENCE_NUMBER);
        let ports_hash = hash::mix(self.hash_state, ports);
        let flow_hash = if packet.has(layer::IPV6) {
            hash::mix_bytes(ports_hash, packet.ip_bytes::<32>(dual_stack::SOURCE_ADDRESS[1])?)
        } else {
            hash::mix(ports_hash, bytemuck::cast(packet.frame.ipv4_addresses))
        };

        // A payload of one byte has no second byte to test, and the bytes after an empty payload do not matter.
        let [first, second] = packet.buffer_bytes::<2>(payload.start).copied().unwrap_or_default();
        let protocols = self.first_bytes[0][usize::from(first)] & self.first_bytes[1][usize::from(second)];
        let may_be_dns = self.wants_dns & ((ports as u16 == dns::PORT) | ((ports >> 16) as u16 == dns::PORT));
        Some(ClassifiedSegment {
            flow_hash,
            row,
            // A SYN occupies one sequence number, before any data.
            sequence: (ports_and_sequence as u32).wrapping_add(is_syn.into()),
            is_syn,
            has_payload: payload.start < payload.end,
            may_be_dns,
            may_begin_message: (protocols != 0) | (payload.start + 1 == payload.end) | may_be_dns,
        })
    }
}
