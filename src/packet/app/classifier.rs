//! Classifies the packets of a burst by protocol, which is the part of finding messages that needs no state.
//!
//! Most TCP packets are acknowledgments or bulk data. The classifier drops the packets that have no payload, and tests
//! the first two bytes of each other payload against all wanted protocols at once. The [`Reassembler`] then reads a
//! frame again only if its payload may begin a message, or if its flow has an unfinished message.
//!
//! [`Reassembler`]: super::Reassembler

use super::{dns, http, tls};
use crate::packet::decode::{Frames, HeaderRow, HeaderSlice};
use crate::packet::ip::transport::{self, tcp};
use crate::packet::ip::{flag, ipv6};
use crate::packet::layer;
use crate::packet::schema::Source;
use crate::types::{Bitmask, hash, replace_negative_words, simd};

/// The flows are divided into this many partitions, each with its own reassembler. The number does not depend on the
/// number of workers, so neither do the messages that are lost at a limit.
pub const FLOW_PARTITIONS: usize = 8;

/// The number of bytes of a possible message that are prefetched for the reassembler.
const PREFETCHED_BYTES: usize = 512;

/// The bits of a packet's *class*. A class word also has the payload's position in the buffer, in its high half.
mod class {
    pub const SYN: u8 = 1;
    pub const HAS_PAYLOAD: u8 = 1 << 1;
    /// DNS is wanted, and the TCP flow uses the DNS port.
    pub const MAY_BE_DNS: u8 = 1 << 2;
    /// The payload has a single byte, which is too little to rule out any protocol.
    pub const ONE_BYTE: u8 = 1 << 3;
    pub const MAY_BE_TLS: u8 = 1 << 4;
    pub const MAY_BE_HTTP: u8 = 1 << 5;
    pub const DNS_DATAGRAM: u8 = 1 << 6;
}

/// A TCP packet that is a SYN or has a captured payload.
#[derive(Clone, Copy)]
pub struct ClassifiedSegment {
    /// The hash of the addresses and ports, which differs between the two directions of a connection.
    pub flow_hash: u64,
    /// The index of the frame.
    pub row: u32,
    header_sequence: u32,
    class: u8,
}

impl ClassifiedSegment {
    #[inline(always)]
    pub fn is_syn(&self) -> bool {
        self.class & class::SYN != 0
    }

    #[inline(always)]
    pub fn has_payload(&self) -> bool {
        self.class & class::HAS_PAYLOAD != 0
    }

    pub fn may_be_dns(&self) -> bool {
        self.class & class::MAY_BE_DNS != 0
    }

    #[inline(always)]
    pub fn may_begin_message(&self) -> bool {
        self.class & (class::MAY_BE_DNS | class::ONE_BYTE | class::MAY_BE_TLS | class::MAY_BE_HTTP) != 0
    }

    /// Returns the sequence number of the first byte of the payload. A SYN occupies one number, before any data.
    #[inline(always)]
    pub fn sequence(&self) -> u32 {
        self.header_sequence.wrapping_add(self.is_syn().into())
    }
}

/// Finds the packets of a burst that may carry messages. The buffers are reused from one burst to the next.
pub struct PacketClassifier {
    hash_state: u64,
    wants_dns: bool,
    /// Whether TLS or HTTP is wanted. Those protocols can use any port.
    wants_any_port: bool,
    /// For each value of a payload's first byte and of its second byte, the class bits of the protocols that allow it.
    leading_bytes: [[u8; 256]; 2],
    /// One word for each frame: its class, its ports and sequence number, and a digest of its addresses.
    classes: Vec<i64>,
    ports_and_sequences: Vec<i64>,
    address_digests: Vec<i64>,
    selected: Bitmask,
    rows: Vec<u32>,
    /// The TCP segments of the latest burst in each partition, in capture order.
    pub partitions: [Vec<ClassifiedSegment>; FLOW_PARTITIONS],
}

/// Returns a packet's class word, without the bits that depend on its payload. This does not branch.
#[inline(always)]
fn class_word(row: HeaderRow, wants_dns: bool, wants_any_port: bool) -> i64 {
    let (source_port, _) = row.transport_field(layer::PORTS, transport::SOURCE_PORT, 2);
    let (destination_port, is_udp) = row.transport_field(layer::UDP, transport::DESTINATION_PORT, 2);
    let has_port = |port: u16| (source_port == i64::from(port)) | (destination_port == i64::from(port));
    let [dns_port, multicast_port, llmnr_port] = dns::UDP_PORTS;
    let is_dns_datagram = wants_dns & is_udp & (has_port(dns_port) | has_port(multicast_port) | has_port(llmnr_port));
    let may_be_dns = wants_dns & has_port(dns::PORT);

    let (offset_and_flags, is_tcp) = row.transport_field(layer::TCP, tcp::DATA_OFFSET, 2);
    let header_bytes = (offset_and_flags as u64 >> 12) as i64 * 4;
    let start = row.transport_offset() + header_bytes;
    let (total_length, has_length) = row.total_length();
    let end = if has_length { row.caplen().min(row.network_offset() + total_length) } else { row.caplen() };
    let is_segment =
        is_tcp & (header_bytes >= tcp::HEADER_BYTES as i64) & (start <= end) & (wants_any_port | may_be_dns);

    let bit_if = |condition: bool, bit: u8| -i64::from(condition) & i64::from(bit);
    let segment_class = (row.start() + start) << 32
        | bit_if(offset_and_flags & i64::from(flag::SYN) != 0, class::SYN)
        | bit_if(start < end, class::HAS_PAYLOAD)
        | bit_if(start + 1 == end, class::ONE_BYTE)
        | bit_if(may_be_dns, class::MAY_BE_DNS);
    (segment_class & -i64::from(is_segment)) | bit_if(is_dns_datagram, class::DNS_DATAGRAM)
}

impl PacketClassifier {
    pub fn new(sources: &[Source], seed: u64) -> PacketClassifier {
        let [wants_tls, wants_http] = [Source::Tls, Source::Http].map(|source| sources.contains(&source));
        let protocols_allowing = |position: usize, byte: u8| {
            (u8::from(wants_tls && tls::allows_leading_byte(position, byte)) * class::MAY_BE_TLS)
                | (u8::from(wants_http && http::allows_leading_byte(position, byte)) * class::MAY_BE_HTTP)
        };
        PacketClassifier {
            hash_state: hash::initial_state(seed),
            wants_dns: sources.contains(&Source::Dns),
            wants_any_port: wants_tls || wants_http,
            leading_bytes: [0, 1].map(|position| std::array::from_fn(|byte| protocols_allowing(position, byte as u8))),
            classes: Vec::new(),
            ports_and_sequences: Vec::new(),
            address_digests: Vec::new(),
            selected: Bitmask::default(),
            rows: Vec::new(),
            partitions: Default::default(),
        }
    }

    /// Replaces `partitions` with the TCP segments among `frames`, and `dns_datagrams` with the indexes of the UDP
    /// datagrams to or from a DNS port. `headers` holds the words of all the frames.
    pub fn classify(&mut self, frames: Frames, headers: HeaderSlice, dns_datagrams: &mut Vec<u32>) {
        for words in [&mut self.classes, &mut self.ports_and_sequences, &mut self.address_digests] {
            words.resize(frames.list.len(), 0);
        }
        let (wants_dns, wants_any_port) = (self.wants_dns, self.wants_any_port);
        simd::dispatch(
            #[inline(always)]
            || {
                headers.map_into(
                    &mut self.classes,
                    #[inline(always)]
                    |row| class_word(row, wants_dns, wants_any_port),
                );
                headers.map_into(&mut self.ports_and_sequences, |row| row.transport[0]);
                // The IPv6 addresses of segments are hashed in a pass of their own, to avoid a branch on the IP version.
                headers
                    .map_into(&mut self.address_digests, |row| if row.has(layer::IPV6) { -1 } else { row.addresses });
            },
        );
        self.selected.fill_from_words(&self.classes, |word| word & i64::from(class::DNS_DATAGRAM) != 0);
        self.selected.write_rows(dns_datagrams);
        self.selected.fill_from_words(&self.classes, |word| word & i64::from(class::SYN | class::HAS_PAYLOAD) != 0);
        self.selected.write_rows(&mut self.rows);
        simd::dispatch(
            #[inline(always)]
            || {
                self.digest_ipv6_addresses(frames);
                self.partition_segments(frames.buffer);
            },
        );
    }

    #[inline(always)]
    fn digest_ipv6_addresses(&mut self, frames: Frames) {
        // The high bit of an IPv4 source address also makes a word negative, so the words are first reduced to a sign.
        self.selected.update_words(&mut self.address_digests, |digest, is_selected| {
            if (digest == -1) & (is_selected != 0) { -1 } else { (digest ^ (digest as u64 >> 63) as i64) & i64::MAX }
        });
        replace_negative_words(
            &mut self.address_digests,
            #[inline(always)]
            |row, _| {
                let packet = frames.view(row as u32);
                let addresses = packet.ip_bytes::<32>(ipv6::SOURCE_ADDRESS).filter(|_| packet.has(layer::IPV6));
                addresses.map_or(0, |addresses| hash::mix_bytes(self.hash_state, addresses) as i64)
            },
        );
    }

    #[inline(always)]
    fn partition_segments(&mut self, buffer: &[u8]) {
        self.partitions.iter_mut().for_each(Vec::clear);
        let classes = &self.classes[..];
        let (ports_and_sequences, address_digests) =
            (&self.ports_and_sequences[..classes.len()], &self.address_digests[..classes.len()]);
        let (hash_state, leading_bytes) = (self.hash_state, &self.leading_bytes);
        for &row in &self.rows {
            let (class_word, ports_and_sequence) = (classes[row as usize], ports_and_sequences[row as usize] as u64);
            let payload_start = (class_word as u64 >> 32) as usize;
            let protocols = match buffer.get(payload_start..payload_start + 2) {
                Some(&[first, second]) => leading_bytes[0][usize::from(first)] & leading_bytes[1][usize::from(second)],
                _ => 0,
            };
            if protocols != 0 {
                simd::prefetch_slice(&buffer[payload_start..buffer.len().min(payload_start + PREFETCHED_BYTES)]);
            }
            let flow_hash =
                hash::mix(hash::mix(hash_state, ports_and_sequence >> 32), address_digests[row as usize] as u64);
            let segment = ClassifiedSegment {
                flow_hash,
                row,
                header_sequence: ports_and_sequence as u32,
                class: class_word as u8 | protocols,
            };
            self.partitions[flow_hash as usize % FLOW_PARTITIONS].push(segment);
        }
    }
}
