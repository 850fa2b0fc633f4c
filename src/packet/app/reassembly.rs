//! Finds messages in TCP segments, and buffers a message that spans several segments until it is complete.
//!
//! The reassembler does not track connections. Any segment that looks like the beginning of a message starts one. A
//! missed SYN therefore loses nothing, and a bulk transfer needs no buffer. In this file, a *flow* is one direction of
//! a connection. Each segment is handled in one of these ways:
//!
//! - If the flow has a [`StreamBuffer`], the segment is added to the buffer, and any complete messages are emitted.
//! - If the segment is the first after a SYN but is not the first in sequence, a buffer is created to wait for the
//!   earlier bytes.
//! - Otherwise, any complete messages are emitted directly from the segment. If the segment ends with the beginning of
//!   a message, a buffer is created for that message.
//!
//! While load is shed, a message outside the sample is neither buffered nor copied.
//!
//! The reassembler must receive each flow's packets in capture order. Its output does not depend on how the packets
//! are divided into batches.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::hint::select_unpredictable;
use std::net::IpAddr;

use ahash::HashMap;

use super::classifier::{ClassifiedSegment, FLOW_PARTITIONS};
use super::message::Framing;
use super::reassembled::{EvictedMessage, MessageSample, ReassembledMessages};
use super::stream_buffer::StreamBuffer;
use super::{dns, http, tls};
use crate::packet::anomaly::AnomalyCounters;
use crate::packet::decode::{Frames, PacketView, Ports};
use crate::packet::layer;
use crate::packet::schema::Source;
use crate::types::time::SECOND;
use crate::types::{hash, simd};

/// The length of the longest DNS message with its length prefix. A longer message is treated as truncated.
const MAX_MESSAGE_BYTES: usize = 65_537;
/// The memory limit is at least this, so that any one message fits.
const MIN_BUFFERED_BYTES: usize = 4 * MAX_MESSAGE_BYTES;
/// The estimated memory for one unfinished message, in addition to its bytes.
const BUFFER_OVERHEAD_BYTES: usize = 256;
/// How long to wait for the rest of a message, and how long to remember a message in order to ignore retransmissions.
const TIMEOUT_NS: i64 = 30 * SECOND;
/// The number of slots in each of the two caches. A new entry overwrites any other entry in its slot.
const CACHE_SLOTS: usize = (1 << 16) / FLOW_PARTITIONS;
/// The number of counters in the filter of the flows that have a buffer.
const BUFFER_FILTER_SLOTS: usize = 512;
/// Fewer bytes than this match the beginning of a message too often by chance to be enough evidence on their own.
const MIN_DISTINCTIVE_BYTES: usize = 4;
/// A message is recognised as a retransmission by this many of its first bytes. Hashing only a prefix lets a
/// retransmitted first segment match the complete message.
const IDENTIFYING_PREFIX_BYTES: usize = 256;

/// Identifies one direction of a TCP connection.
#[derive(Clone, Copy, PartialEq, Eq)]
struct TcpFlowKey {
    flow_hash: u64,
    addresses: [IpAddr; 2],
    ports: Ports,
}

impl Hash for TcpFlowKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.flow_hash);
    }
}

/// Consecutive bytes of a flow: the payload of a TCP segment, or the contiguous bytes of a buffer.
#[derive(Clone, Copy)]
struct Segment<'a> {
    /// The index of the frame that is being processed.
    row: u32,
    /// The capture time of that frame.
    time_ns: i64,
    flow_hash: u64,
    /// Whether DNS is wanted and the flow uses the DNS port.
    may_be_dns: bool,
    sample: &'a MessageSample,
    /// The sequence number of `payload[0]`.
    sequence: u32,
    payload: &'a [u8],
    /// Whether the bytes that follow `payload` are lost, so that there is no point in waiting for them.
    is_truncated: bool,
}

/// The beginning of a message at the end of a [`Segment`].
struct PartialMessage {
    source: Source,
    /// The offset of the message in the segment's payload.
    offset: usize,
}

/// A cache entry for a flow whose SYN has been seen, but none of whose data.
#[derive(Clone, Copy, Default)]
struct RecentSyn {
    /// The low half of the flow's hash. The high half chooses the slot.
    flow_tag: u32,
    /// The sequence number of the flow's first byte of data.
    first_sequence: u32,
}

/// A cache entry for a message that has been emitted.
#[derive(Clone, Copy, Default)]
struct RecentMessage {
    /// A hash of the message's flow, sequence number and first bytes.
    digest: u64,
    time_ns: i64,
}

/// Returns the hash of the place at which a message begins.
#[inline(always)]
fn position_hash(flow_hash: u64, sequence: u32) -> u64 {
    hash::mix(flow_hash, sequence.into())
}

/// The slot and the digest of a message's [`RecentMessage`].
#[derive(Clone, Copy)]
struct MessageId {
    slot: usize,
    digest: u64,
}

impl MessageId {
    fn new(position_hash: u64, message: &[u8]) -> MessageId {
        // The four quarters are hashed independently, so that the processor can overlap them.
        let prefix = &message[..message.len().min(IDENTIFYING_PREFIX_BYTES)];
        let quarters =
            prefix.chunks(IDENTIFYING_PREFIX_BYTES / 4).map(|quarter| hash::mix_bytes(position_hash, quarter));
        MessageId { slot: hash::bucket(position_hash, CACHE_SLOTS), digest: quarters.fold(0, hash::mix) }
    }
}

/// An entry in the eviction queue. It is stale if the flow has no buffer, or has a buffer with another `message_id`.
#[derive(Clone, Copy)]
struct QueuedMessage {
    key: TcpFlowKey,
    message_id: u64,
}

/// Finds DNS, TLS and HTTP messages in TCP segments, using a bounded amount of memory.
#[derive(Default)]
pub struct Reassembler {
    max_bytes: usize,
    buffers: HashMap<TcpFlowKey, StreamBuffer>,
    /// The number of `buffers` for each bucket of flow hashes. A flow whose count is 0 has no buffer.
    buffer_counts: Vec<u16>,
    /// The buffered messages, oldest first. Finishing a message does not remove its entry.
    eviction_queue: VecDeque<QueuedMessage>,
    last_message_id: u64,
    /// The memory that is allocated for the bytes in all `buffers`.
    buffered_bytes: usize,
    /// Indexed by flow hash.
    recent_syns: Vec<RecentSyn>,
    /// One byte of the tag of each of `recent_syns`. Every segment is checked against this much smaller array first.
    recent_syn_tags: Vec<u8>,
    /// Indexed by the hash of a message's flow and sequence number.
    recent_messages: Vec<RecentMessage>,
}

impl Reassembler {
    /// Creates a reassembler whose unfinished messages take at most about `max_bytes`.
    pub fn new(max_bytes: usize) -> Reassembler {
        Reassembler { max_bytes: max_bytes.max(MIN_BUFFERED_BYTES), ..Reassembler::default() }
    }

    /// Returns the memory of the unfinished messages.
    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes + self.eviction_queue.len() * BUFFER_OVERHEAD_BYTES
    }

    /// Processes some segments of `frames`, and appends the messages that they complete to `messages`.
    pub fn process(
        &mut self,
        frames: &Frames,
        segments: &[ClassifiedSegment],
        sample: &MessageSample,
        messages: &mut ReassembledMessages,
        anomalies: &mut AnomalyCounters,
    ) {
        // The caches are allocated on first use, so that an unused reassembler costs nothing.
        self.recent_syns.resize(CACHE_SLOTS, RecentSyn::default());
        self.recent_messages.resize(CACHE_SLOTS, RecentMessage::default());
        self.recent_syn_tags.resize(CACHE_SLOTS, 0);
        self.buffer_counts.resize(BUFFER_FILTER_SLOTS, 0);
        self.prefetch_cache_slots(segments);
        let mut remaining = segments.iter();
        while let Some((classified, first_sequence)) = self.skip_to_relevant_segment(&mut remaining) {
            if let Some((key, segment)) = read_segment(frames.view(classified.row), classified, sample) {
                self.process_segment(key, segment, first_sequence, messages, anomalies);
            }
        }
    }

    /// Starts to load the slots that the segments will need. A segment that does not need a slot prefetches slot 0, which
    /// avoids a branch.
    fn prefetch_cache_slots(&self, segments: &[ClassifiedSegment]) {
        for segment in segments {
            let flow_slot = hash::bucket(segment.flow_hash, CACHE_SLOTS);
            let message_slot = hash::bucket(position_hash(segment.flow_hash, segment.sequence()), CACHE_SLOTS);
            let syn_slot = select_unpredictable(segment.may_begin_message() | segment.is_syn(), flow_slot, 0);
            let message_slot = select_unpredictable(segment.may_begin_message(), message_slot, 0);
            simd::prefetch(self.recent_syn_tags.as_ptr().wrapping_add(flow_slot));
            simd::prefetch(self.recent_syns.as_ptr().wrapping_add(syn_slot));
            simd::prefetch(self.recent_messages.as_ptr().wrapping_add(message_slot));
        }
    }

    /// Records the SYNs, and returns the next segment that may be part of a message. If it is the first segment with a
    /// payload since its flow's SYN, also returns the sequence number of the flow's first byte of data.
    #[inline(always)]
    fn skip_to_relevant_segment<'s>(
        &mut self,
        segments: &mut std::slice::Iter<'s, ClassifiedSegment>,
    ) -> Option<(&'s ClassifiedSegment, Option<u32>)> {
        let recent_syns = self.recent_syns.first_chunk_mut::<CACHE_SLOTS>()?;
        let short_tags = self.recent_syn_tags.first_chunk_mut::<CACHE_SLOTS>()?;
        let buffer_counts = self.buffer_counts.first_chunk::<BUFFER_FILTER_SLOTS>()?;
        for segment in segments {
            let (slot, flow_tag) = (hash::bucket(segment.flow_hash, CACHE_SLOTS), segment.flow_hash as u32);
            // The lowest bits of the hash are the same in the whole partition.
            let short_tag = (flow_tag >> 8) as u8;
            if segment.is_syn() {
                recent_syns[slot] = RecentSyn { flow_tag, first_sequence: segment.sequence() };
                short_tags[slot] = short_tag;
                if !segment.has_payload() {
                    continue;
                }
            }
            if short_tags[slot] == short_tag && recent_syns[slot].flow_tag == flow_tag {
                short_tags[slot] = !short_tag;
                return Some((segment, Some(std::mem::take(&mut recent_syns[slot]).first_sequence)));
            }
            if segment.may_begin_message() || buffer_counts[hash::bucket(segment.flow_hash, BUFFER_FILTER_SLOTS)] > 0 {
                return Some((segment, None));
            }
        }
        None
    }

    #[inline(always)]
    fn buffer_count(&mut self, flow_hash: u64) -> &mut u16 {
        &mut self.buffer_counts[hash::bucket(flow_hash, BUFFER_FILTER_SLOTS)]
    }

    /// Counts every message that is still unfinished at the end of the input as incomplete.
    pub fn finish(&mut self, anomalies: &mut AnomalyCounters) {
        for (_, buffer) in self.buffers.drain() {
            buffer.abandon(anomalies);
        }
        self.buffer_counts.fill(0);
    }

    /// Processes a segment that has a payload.
    ///
    /// If this is the first such segment to arrive since the flow's SYN, `first_sequence` is the sequence number of the
    /// flow's first byte of data.
    fn process_segment(
        &mut self,
        key: TcpFlowKey,
        segment: Segment,
        first_sequence: Option<u32>,
        messages: &mut ReassembledMessages,
        anomalies: &mut AnomalyCounters,
    ) {
        let follows_syn = first_sequence.is_some();
        let mut buffer = if *self.buffer_count(key.flow_hash) > 0 { self.remove_buffer(&key) } else { None };
        // A buffer from before the SYN belongs to an earlier connection between the same ports.
        if let Some(stale) = buffer.take_if(|buffer| follows_syn || self.is_stale(buffer, segment)) {
            stale.abandon(anomalies);
        }
        match buffer.or_else(|| self.buffer_for_early_segment(segment, first_sequence?)) {
            Some(buffer) => self.process_with_buffer(key, segment, buffer, messages, anomalies),
            None => self.process_without_buffer(key, segment, follows_syn, messages, anomalies),
        }
    }

    /// Whether the arrival of `segment` shows that the buffer's message is not going to be completed.
    fn is_stale(&self, buffer: &StreamBuffer, segment: Segment) -> bool {
        segment.time_ns - buffer.started_ns > TIMEOUT_NS
            || buffer.offset_of(segment.sequence).unsigned_abs() >= MAX_MESSAGE_BYTES as u32
            || self.is_superseded(buffer, segment)
    }

    /// Whether `segment` lies beyond a gap in the buffer and begins with a complete message. The missing bytes may
    /// never arrive, so the later message takes priority.
    fn is_superseded(&self, buffer: &StreamBuffer, segment: Segment) -> bool {
        if !buffer.has_gap_before(segment.sequence) {
            return false;
        }
        match segment.detect_message(segment.payload) {
            // Any two bytes look like a DNS length, so the message must also fill the segment exactly.
            Some((Source::Dns, _, Framing::Complete { length, .. })) => length == segment.payload.len(),
            Some((.., Framing::Complete { .. })) => true,
            _ => false,
        }
    }

    /// Creates an empty buffer at the start of the flow, if `segment` has overtaken the flow's first bytes.
    fn buffer_for_early_segment(&self, segment: Segment, first_sequence: u32) -> Option<StreamBuffer> {
        let offset = segment.sequence.wrapping_sub(first_sequence);
        if !(1..MAX_MESSAGE_BYTES as u32).contains(&offset) {
            return None;
        }
        let buffer = StreamBuffer::new(None, first_sequence, segment.time_ns);
        (!self.is_superseded(&buffer, segment)).then_some(buffer)
    }

    /// Emits the complete messages in a segment, and starts a buffer if the segment ends in the middle of a message.
    #[inline]
    fn process_without_buffer(
        &mut self,
        key: TcpFlowKey,
        segment: Segment,
        follows_syn: bool,
        messages: &mut ReassembledMessages,
        anomalies: &mut AnomalyCounters,
    ) {
        let Some(partial) = self.emit_messages(segment, messages) else { return };
        let bytes = &segment.payload[partial.offset..];
        // A very short beginning is buffered only where a message is expected: at the start of a flow, directly after
        // another message, or on the DNS port.
        let is_message_expected = follows_syn || partial.offset > 0 || segment.may_be_dns;
        if is_message_expected || bytes.len() >= MIN_DISTINCTIVE_BYTES {
            let sequence = segment.sequence.wrapping_add(partial.offset as u32);
            let mut buffer = StreamBuffer::new(Some(partial.source), sequence, segment.time_ns);
            buffer.insert(sequence, bytes);
            self.store_buffer(key, buffer, segment, messages, anomalies);
        }
    }

    /// Adds a segment to a buffer and emits any complete messages. Keeps the buffer if it still has a partial message.
    fn process_with_buffer(
        &mut self,
        key: TcpFlowKey,
        segment: Segment,
        mut buffer: StreamBuffer,
        messages: &mut ReassembledMessages,
        anomalies: &mut AnomalyCounters,
    ) {
        buffer.insert(segment.sequence, segment.payload);
        let payload = buffer.contiguous();
        let is_truncated = buffer.is_too_fragmented() || segment.is_truncated || payload.len() >= MAX_MESSAGE_BYTES;
        if payload.is_empty() {
            // The first bytes of the flow are still missing.
            if is_truncated {
                buffer.abandon(anomalies);
            } else {
                self.store_buffer(key, buffer, segment, messages, anomalies);
            }
            return;
        }
        let buffered = Segment { sequence: buffer.start_sequence(), payload, is_truncated, ..segment };
        if let Some(partial) = self.emit_messages(buffered, messages) {
            buffer.consume(partial.offset, segment.time_ns);
            buffer.source = Some(partial.source);
            self.store_buffer(key, buffer, segment, messages, anomalies);
        }
    }

    /// Emits the consecutive messages at the start of a segment, except for retransmissions and shed messages.
    ///
    /// Returns the partial message at the end of the segment, if there is one that is worth waiting for. If the segment
    /// is truncated, its partial message is emitted as it is.
    fn emit_messages(&mut self, segment: Segment, messages: &mut ReassembledMessages) -> Option<PartialMessage> {
        let mut offset = 0;
        loop {
            let bytes = segment.payload.get(offset..).filter(|bytes| !bytes.is_empty())?;
            let (source, weight, framing) = segment.detect_message(bytes)?;
            let position_hash = position_hash(segment.flow_hash, segment.sequence.wrapping_add(offset as u32));
            let sample_hash = hash::finish(position_hash);
            let is_shed = weight > 1 && !hash::sample_predicate(weight)(sample_hash);
            let identify = |message: &[u8]| MessageId::new(position_hash, message);

            let Framing::Complete { length, body_length } = framing else {
                if is_shed {
                    return None;
                }
                let id = identify(bytes);
                let is_new = !self.was_emitted(id, segment.time_ns);
                if !segment.is_truncated {
                    return is_new.then_some(PartialMessage { source, offset });
                }
                self.record_emitted(id, segment.time_ns);
                if is_new && bytes.len() >= MIN_DISTINCTIVE_BYTES {
                    messages.push(source, segment.row, sample_hash, bytes, true);
                }
                return None;
            };
            if !is_shed {
                let id = identify(&bytes[..length]);
                if !self.was_emitted(id, segment.time_ns) {
                    messages.push(source, segment.row, sample_hash, &bytes[..length], false);
                }
                self.record_emitted(id, segment.time_ns);
            }
            offset = offset.saturating_add(length).saturating_add(body_length);
        }
    }

    /// Whether a message was emitted recently, so that another copy must be a retransmission.
    #[inline]
    fn was_emitted(&self, id: MessageId, now_ns: i64) -> bool {
        let recent = &self.recent_messages[id.slot];
        recent.digest == id.digest && now_ns - recent.time_ns <= TIMEOUT_NS
    }

    #[inline]
    fn record_emitted(&mut self, id: MessageId, time_ns: i64) {
        self.recent_messages[id.slot] = RecentMessage { digest: id.digest, time_ns };
    }

    fn remove_buffer(&mut self, key: &TcpFlowKey) -> Option<StreamBuffer> {
        let buffer = self.buffers.remove(key)?;
        self.buffered_bytes -= buffer.allocated_bytes();
        *self.buffer_count(key.flow_hash) -= 1;
        Some(buffer)
    }

    /// Stores a flow's buffer, and then evicts old buffers if necessary.
    fn store_buffer(
        &mut self,
        key: TcpFlowKey,
        mut buffer: StreamBuffer,
        segment: Segment,
        messages: &mut ReassembledMessages,
        anomalies: &mut AnomalyCounters,
    ) {
        if buffer.message_id == 0 {
            self.last_message_id += 1;
            buffer.message_id = self.last_message_id;
            self.eviction_queue.push_back(QueuedMessage { key, message_id: buffer.message_id });
        }
        self.buffered_bytes += buffer.allocated_bytes();
        *self.buffer_count(key.flow_hash) += 1;
        self.buffers.insert(key, buffer);
        self.evict_oldest(segment, messages, anomalies);
    }

    /// Abandons messages, oldest first, until the memory limit is met and the oldest has not timed out when `segment` arrives.
    fn evict_oldest(&mut self, segment: Segment, messages: &mut ReassembledMessages, anomalies: &mut AnomalyCounters) {
        while let Some(&QueuedMessage { key, message_id }) = self.eviction_queue.front() {
            if let Some(oldest) = self.buffers.get(&key).filter(|buffer| buffer.message_id == message_id) {
                let deadline_ns = oldest.started_ns + TIMEOUT_NS;
                if segment.time_ns <= deadline_ns {
                    if self.buffered_bytes() <= self.max_bytes {
                        break;
                    }
                    messages.evictions.push(EvictedMessage { source: oldest.source, row: segment.row, deadline_ns });
                }
                if let Some(evicted) = self.remove_buffer(&key) {
                    evicted.abandon(anomalies);
                }
            }
            self.eviction_queue.pop_front();
        }
    }
}

impl Segment<'_> {
    /// Finds a wanted protocol whose message, complete or partial, is at the start of `bytes`. Also returns the weight of
    /// that protocol's sample.
    fn detect_message(&self, bytes: &[u8]) -> Option<(Source, u64, Framing)> {
        // The reverse order tries DNS last, because the start of a TLS or HTTP message can also look like DNS.
        self.sample.weights.iter().rev().find_map(|&(source, weight)| {
            let framing = match source {
                Source::Dns if self.may_be_dns => dns::framing(bytes),
                Source::Tls => tls::framing(bytes),
                Source::Http => http::framing(bytes),
                _ => Framing::NoMatch,
            };
            (framing != Framing::NoMatch).then_some((source, weight, framing))
        })
    }
}

/// Reads the flow and the payload of a segment from its frame.
fn read_segment<'a>(
    packet: PacketView<'_, 'a>,
    classified: &ClassifiedSegment,
    sample: &'a MessageSample,
) -> Option<(TcpFlowKey, Segment<'a>)> {
    let ClassifiedSegment { flow_hash, row, .. } = *classified;
    let (sequence, may_be_dns) = (classified.sequence(), classified.may_be_dns());
    let key =
        TcpFlowKey { flow_hash, addresses: packet.frame.addresses(packet.buffer)?, ports: packet.ports(layer::TCP)? };
    let payload = packet.payload()?;
    let is_truncated = packet.payload_length()? > payload.len() as i64
        || packet.fragment().is_some_and(|fragment| fragment.more_fragments);
    Some((
        key,
        Segment { row, time_ns: packet.frame.time, flow_hash, may_be_dns, sample, sequence, payload, is_truncated },
    ))
}
