//! The common interface to the pcap and pcapng parsers, and the heuristic that finds a record in the middle of a file.

use std::ops::Range;

use super::pcap::Pcap;
use super::pcapng::Pcapng;
use super::walk::{WalkEnd, prefetch_ahead, prefetch_start};
use crate::packet::{CaptureRecord, Frame, Interface};
use crate::types::simd;

/// A position is accepted as a guess if this many consecutive records from there look valid.
const GUESS_RECORDS: usize = 3;
/// The number of positions that are tried as a guess.
const MAX_GUESS_BYTES: usize = 16 << 10;

/// Each time that the fast path decodes nothing, the distance to the next attempt is multiplied by this factor.
const BACKOFF_FACTOR: usize = 4;
/// After the first such failure, the distance is this many bytes multiplied by [`BACKOFF_FACTOR`].
const BACKOFF_BASE_BYTES: usize = 64;

/// The format of a capture, with all the state that a parser needs to continue from a given record.
///
/// The state of a pcap file never changes. The state of a pcapng file changes with each section and interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CaptureFormat {
    Pcap(Pcap),
    Pcapng(Pcapng),
}

impl CaptureFormat {
    /// Calls `visit` for each complete packet record in `buffer` that starts in the range `starts`.
    ///
    /// `starts.start` must be the start of a record. The last record may extend beyond `starts.end`.
    #[inline]
    pub fn walk(&mut self, buffer: &[u8], starts: Range<usize>, visit: impl FnMut(CaptureRecord)) -> WalkEnd {
        match self {
            CaptureFormat::Pcap(pcap) => pcap.walk(buffer, starts, visit),
            CaptureFormat::Pcapng(pcapng) => pcapng.walk(buffer, starts, visit),
        }
    }

    /// Walks like [`Self::walk`], decodes each record, and appends the frames to `frames`.
    ///
    /// For pcap, this alternates between the fast path, which handles only common frames, and the general path. After
    /// the fast path has made progress, the general path decodes just the one record that stopped it. If the fast path
    /// makes no progress, the general path continues for 256 bytes, then 1,024, then 4,096, and so on. A file that has
    /// no common frames therefore wastes little time on attempts.
    pub fn decode(&mut self, buffer: &[u8], mut starts: Range<usize>, frames: &mut Vec<Frame>) -> WalkEnd {
        let mut general_bytes = 1;
        loop {
            let mut general_end = starts.end;
            if let CaptureFormat::Pcap(pcap) = self {
                let fast_end = simd::dispatch(
                    #[inline(always)]
                    || pcap.decode_fast_path(buffer, starts.clone(), frames),
                );
                general_bytes =
                    if fast_end > starts.start { 1 } else { BACKOFF_FACTOR * general_bytes.max(BACKOFF_BASE_BYTES) };
                starts.start = fast_end;
                general_end = general_end.min(fast_end + general_bytes);
            }
            let walk_end = self.walk(
                buffer,
                starts.start..general_end,
                #[inline(always)]
                |record| {
                    prefetch_ahead(buffer, record.start as usize);
                    Frame::decode(record, buffer, frames);
                },
            );
            // A walk that stops before `general_end` has reached an incomplete record.
            if walk_end.corruption.is_some() || walk_end.offset < general_end || walk_end.offset >= starts.end {
                return walk_end;
            }
            starts.start = walk_end.offset;
        }
    }

    /// Returns the first position at or after `from` at which records appear to start.
    ///
    /// The guess can be wrong, because a packet's payload can look like records.
    pub fn guess_record_start(&self, buffer: &[u8], from: usize) -> Option<usize> {
        prefetch_start(buffer, from);
        let starts_records = |&candidate: &usize| {
            (0..GUESS_RECORDS).try_fold(candidate, |offset, _| self.skip_plausible_record(buffer, offset)).is_some()
        };
        (from..buffer.len().min(from + MAX_GUESS_BYTES)).find(starts_records)
    }

    /// Returns whether the incomplete record at the end of a file contains other records, the last of which ends
    /// exactly where the file does. If so, the record's length is corrupt, and the file is not merely truncated.
    pub fn contains_later_records(&self, partial_record: &[u8]) -> bool {
        let first = self.guess_record_start(partial_record, 1);
        std::iter::successors(first, |&offset| self.skip_plausible_record(partial_record, offset))
            .any(|offset| offset == partial_record.len())
    }

    /// Returns the full length of an incomplete record, if its header is complete and valid.
    pub fn stated_length(&self, partial_record: &[u8]) -> Option<usize> {
        match self {
            CaptureFormat::Pcap(pcap) => pcap.plausible_length(partial_record),
            CaptureFormat::Pcapng(pcapng) => pcapng.stated_length(partial_record),
        }
    }

    /// If the bytes at `offset` look like a record, returns the position after that record.
    fn skip_plausible_record(&self, buffer: &[u8], offset: usize) -> Option<usize> {
        let record = buffer.get(offset..)?;
        let length = match self {
            CaptureFormat::Pcap(pcap) => pcap.plausible_length(record),
            CaptureFormat::Pcapng(pcapng) => pcapng.plausible_length(record),
        };
        length.map(|length| offset + length)
    }

    /// Returns the list that [`CaptureRecord::interface`] indexes. The list only grows, so indexes stay valid.
    pub fn interfaces(&self) -> &[Interface] {
        match self {
            CaptureFormat::Pcap(pcap) => std::slice::from_ref(&pcap.interface),
            CaptureFormat::Pcapng(pcapng) => pcapng.interfaces(),
        }
    }

    /// Returns the number of packets that were dropped during the capture, according to the file's own statistics.
    pub fn recorded_drops(&self) -> u64 {
        match self {
            CaptureFormat::Pcap(_) => 0,
            CaptureFormat::Pcapng(pcapng) => pcapng.recorded_drops(),
        }
    }
}
