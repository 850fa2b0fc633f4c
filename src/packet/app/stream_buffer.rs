//! Collects the TCP segments of one unfinished message, in whatever order they arrive.

use std::ops::Range;

use crate::packet::anomaly::{Anomaly, AnomalyCounters};
use crate::packet::schema::Source;

/// The maximum number of byte ranges that may wait beyond a gap.
const MAX_OUT_OF_ORDER_RANGES: usize = 16;
/// The maximum number of segments in one message.
const MAX_SEGMENTS: usize = 512;

/// The bytes received so far in one direction of a connection, from the start of an unfinished message.
///
/// For example, suppose that the message starts at sequence number 1000, and that bytes 1000..1100 and 1200..1300 have
/// arrived. Then `contiguous_bytes` is 100, `out_of_order` is `[200..300]`, and `bytes` has 300 bytes, with zeros in
/// the gap. When bytes 1100..1200 arrive, `contiguous_bytes` becomes 300 and `out_of_order` becomes empty.
pub struct StreamBuffer {
    /// The protocol that the message appears to be, or `None` until its first bytes have arrived.
    pub source: Option<Source>,
    /// The sequence number of `bytes[0]`.
    start_sequence: u32,
    bytes: Vec<u8>,
    /// The length of the prefix of `bytes` that has no gaps.
    contiguous_bytes: usize,
    /// The ranges of `bytes` that have arrived beyond the first gap.
    out_of_order: Vec<Range<usize>>,
    segment_count: usize,
    /// The capture time at which the buffer started to wait for the current message.
    pub started_ns: i64,
    /// Identifies the current message in the reassembler's eviction queue. It is 0 until the message is queued.
    pub message_id: u64,
}

impl StreamBuffer {
    pub fn new(source: Option<Source>, start_sequence: u32, started_ns: i64) -> StreamBuffer {
        StreamBuffer {
            source,
            start_sequence,
            bytes: Vec::new(),
            contiguous_bytes: 0,
            out_of_order: Vec::new(),
            segment_count: 0,
            started_ns,
            message_id: 0,
        }
    }

    pub fn start_sequence(&self) -> u32 {
        self.start_sequence
    }

    /// The bytes from the start of the message to the first gap.
    pub fn contiguous(&self) -> &[u8] {
        &self.bytes[..self.contiguous_bytes]
    }

    /// The memory that is allocated for the bytes.
    pub fn allocated_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    /// The distance from the start of the buffer to a sequence number, allowing for wrap-around. An earlier sequence
    /// number has a negative distance.
    pub fn offset_of(&self, sequence: u32) -> i32 {
        sequence.wrapping_sub(self.start_sequence) as i32
    }

    /// Whether bytes are missing between the contiguous prefix and this sequence number.
    pub fn has_gap_before(&self, sequence: u32) -> bool {
        self.offset_of(sequence) > self.contiguous_bytes as i32
    }

    /// Whether the message has more segments or gaps than any legitimate message would have.
    pub fn is_too_fragmented(&self) -> bool {
        self.out_of_order.len() > MAX_OUT_OF_ORDER_RANGES || self.segment_count > MAX_SEGMENTS
    }

    /// Stores a segment's payload. The caller must check that `sequence` is near the start of the buffer.
    ///
    /// Bytes in the contiguous prefix are never overwritten, so a retransmission cannot change them.
    pub fn insert(&mut self, sequence: u32, payload: &[u8]) {
        let offset = i64::from(self.offset_of(sequence));
        let overlap = (self.contiguous_bytes as i64 - offset).clamp(0, payload.len() as i64);
        let new_bytes = &payload[overlap as usize..];
        if self.bytes.is_empty() && offset == 0 {
            // The rest of a message is usually shorter than its first segment.
            self.bytes = Vec::with_capacity(payload.len() * 3 / 2);
        }
        if offset + overlap == self.bytes.len() as i64 && self.out_of_order.is_empty() {
            self.bytes.extend_from_slice(new_bytes);
            self.contiguous_bytes = self.bytes.len();
        } else if !new_bytes.is_empty() {
            let start = (offset + overlap).max(0) as usize;
            let end = start + new_bytes.len();
            self.bytes.resize(self.bytes.len().max(end), 0);
            self.bytes[start..end].copy_from_slice(new_bytes);
            self.out_of_order.push(start..end);
        }
        // Extend the contiguous prefix over every range that touches it.
        while let Some(index) = self.out_of_order.iter().position(|range| range.start <= self.contiguous_bytes) {
            let range = self.out_of_order.swap_remove(index);
            self.contiguous_bytes = self.contiguous_bytes.max(range.end);
        }
        self.segment_count += 1;
    }

    /// Discards the first `length` bytes, which held complete messages. The remaining bytes start a new message, which
    /// has its own time limit and segment limit.
    pub fn consume(&mut self, length: usize, now_ns: i64) {
        if length == 0 {
            return;
        }
        self.bytes.drain(..length);
        for range in &mut self.out_of_order {
            *range = range.start - length..range.end - length;
        }
        self.start_sequence = self.start_sequence.wrapping_add(length as u32);
        self.contiguous_bytes -= length;
        self.segment_count = 0;
        self.started_ns = now_ns;
        self.message_id = 0;
    }

    /// Discards the buffer. If its protocol is known, the message is counted as incomplete.
    pub fn abandon(self, anomalies: &mut AnomalyCounters) {
        if let Some(source) = self.source {
            anomalies.add(source, Anomaly::Incomplete, 1);
        }
    }
}
