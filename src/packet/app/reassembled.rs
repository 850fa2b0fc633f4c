//! The input and the output of TCP reassembly: the messages that are wanted, and the messages that were found.

use std::ops::Range;

use super::dns;
use super::message::MessageBytes;
use crate::packet::bytes::to_uint;
use crate::packet::schema::Source;

/// The messages that are wanted from some TCP segments.
pub struct MessageSample {
    /// Each wanted protocol, in the order of [`Source`], and the N of its sample of one message in N.
    pub weights: Vec<(Source, u64)>,
}

/// A message that was found in a TCP stream, or a row of a registered decoder. [`ReassembledMessages::content`] returns its bytes.
pub struct ReassembledMessage {
    pub source: Source,
    /// The index of the frame that completed the message.
    pub row: u32,
    /// The hash of the message's flow and sequence number, which decides whether the message is in a sample. It is known
    /// from the first segment on, and a retransmission has the same hash.
    pub sample_hash: u64,
    heap_range: Range<usize>,
    untruncated_length: Option<usize>,
}

/// An unfinished message that was dropped for lack of memory.
pub struct EvictedMessage {
    /// `None` if the message's first bytes had not arrived.
    pub source: Option<Source>,
    /// The index of the frame that caused the eviction.
    pub row: u32,
    /// The latest time at which the message could have been completed.
    pub deadline_ns: i64,
}

impl EvictedMessage {
    /// Returns the message's source or, if that is unknown, every source that TCP reassembly serves.
    pub fn possible_sources(&self) -> impl Iterator<Item = Source> {
        let reassembled = [Source::Dns, Source::Tls, Source::Http].into_iter().filter(|_| self.source.is_none());
        self.source.into_iter().chain(reassembled)
    }
}

/// The messages found in one batch of frames.
#[derive(Default)]
pub struct ReassembledMessages {
    /// The messages, in the order of the frames that completed them.
    pub list: Vec<ReassembledMessage>,
    pub evictions: Vec<EvictedMessage>,
    /// The bytes of all the messages.
    heap: Vec<u8>,
}

impl ReassembledMessages {
    pub fn clear(&mut self) {
        self.list.clear();
        self.evictions.clear();
        self.heap.clear();
    }

    /// The bytes of a message in `list`.
    pub fn content(&self, message: &ReassembledMessage) -> MessageBytes<'_> {
        MessageBytes { bytes: &self.heap[message.heap_range.clone()], untruncated_length: message.untruncated_length }
    }

    /// Stores a copy of a message. The length prefix of a DNS message is removed.
    pub(super) fn push(&mut self, source: Source, row: u32, sample_hash: u64, bytes: &[u8], is_truncated: bool) {
        let prefix_bytes = if source == Source::Dns { bytes.len().min(dns::TCP_LENGTH_PREFIX_BYTES) } else { 0 };
        let (length_prefix, message) = bytes.split_at(prefix_bytes);
        let heap_range = self.heap.len()..self.heap.len() + message.len();
        self.heap.extend_from_slice(message);
        let untruncated_length = is_truncated.then(|| to_uint(length_prefix) as usize);
        self.list.push(ReassembledMessage { source, row, sample_hash, heap_range, untruncated_length });
    }
}
