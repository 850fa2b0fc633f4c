//! The formats of capture files, behind one interface that can start in the middle of a file.

use std::ops::Range;

use super::pcap::Pcap;
use super::pcapng::Pcapng;
use crate::packet::{CaptureRecord, Frame, Interface};
use crate::types::simd;

/// No record is longer, so a damaged length never decides how much is allocated.
pub const MAX_RECORD_BYTES: usize = 16 << 20;

/// How many records in a row must look right for a guess, and how far one is looked for.
const GUESS_RECORDS: usize = 3;
const GUESS_BYTES: usize = 16 << 10;

const PREFETCH_BYTES: usize = 2048;

/// Each record's place follows from the one before, so without this each would wait for memory in turn.
#[inline(always)]
pub fn prefetch_ahead(buffer: &[u8], at: usize) {
    [0, 64].into_iter().for_each(|line| simd::prefetch(buffer.as_ptr().wrapping_add(at + PREFETCH_BYTES + line)));
}

/// What a reader must know at some place in a file to read on from there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CaptureFormat {
    Pcap(Pcap),
    Pcapng(Pcapng),
}

/// Where a walk over records stopped, and what was wrong with the record there if anything was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walked {
    pub end: usize,
    pub damage: Option<&'static str>,
}

impl CaptureFormat {
    /// Visits the whole records of `buffer` that begin in `starts`.
    #[inline]
    pub fn walk(&mut self, buffer: &[u8], starts: Range<usize>, visit: impl FnMut(CaptureRecord)) -> Walked {
        match self {
            CaptureFormat::Pcap(pcap) => pcap.walk(buffer, starts, visit),
            CaptureFormat::Pcapng(pcapng) => pcapng.walk(buffer, starts, visit),
        }
    }

    /// Like [`Self::walk`], and decodes each record onto the end of `frames`.
    pub fn decode(&mut self, buffer: &[u8], mut starts: Range<usize>, frames: &mut Vec<Frame>) -> Walked {
        let mut stride = 1;
        loop {
            let mut end = starts.end;
            if let CaptureFormat::Pcap(pcap) = self {
                let reached = simd::widened(
                    #[inline(always)]
                    || pcap.decode_common(buffer, starts.clone(), frames),
                );
                // Where the frames are not of the common kind, it is tried ever less often.
                stride = if reached > starts.start { 1 } else { 4 * stride.max(64) };
                (starts.start, end) = (reached, end.min(reached + stride));
            }
            let walked = self.walk(
                buffer,
                starts.start..end,
                #[inline(always)]
                |record| {
                    prefetch_ahead(buffer, record.start as usize);
                    Frame::decode(record, buffer, frames);
                },
            );
            if walked.damage.is_some() || walked.end < end || walked.end >= starts.end {
                return walked;
            }
            starts.start = walked.end;
        }
    }

    /// The first place at or after `from` where records seem to begin. It may be inside a payload.
    pub fn guess(&self, buffer: &[u8], from: usize) -> Option<usize> {
        (0..PREFETCH_BYTES).step_by(64).for_each(|ahead| simd::prefetch(buffer.as_ptr().wrapping_add(from + ahead)));
        let begins_records =
            |&at: &usize| (0..GUESS_RECORDS).try_fold(at, |at, _| self.skip_record(buffer, at)).is_some();
        (from..buffer.len().min(from + GUESS_BYTES)).find(begins_records)
    }

    /// Whether records begin somewhere inside the one at the start of `bytes`, and run exactly to their end.
    pub fn swallows_records(&self, bytes: &[u8]) -> bool {
        std::iter::successors(self.guess(bytes, 1), |&at| self.skip_record(bytes, at)).any(|at| at == bytes.len())
    }

    /// The length of the unfinished record at the start of `bytes`, if its header is whole and sound.
    pub fn stated_length(&self, bytes: &[u8]) -> Option<usize> {
        match self {
            CaptureFormat::Pcap(pcap) => pcap.plausible_length(bytes),
            CaptureFormat::Pcapng(pcapng) => pcapng.stated_length(bytes),
        }
    }

    fn skip_record(&self, buffer: &[u8], at: usize) -> Option<usize> {
        let record = buffer.get(at..)?;
        let length = match self {
            CaptureFormat::Pcap(pcap) => pcap.plausible_length(record),
            CaptureFormat::Pcapng(pcapng) => pcapng.plausible_length(record),
        };
        length.map(|length| at + length)
    }

    /// By [`Record::interface`]. The list only grows.
    pub fn interfaces(&self) -> &[Interface] {
        match self {
            CaptureFormat::Pcap(pcap) => std::slice::from_ref(&pcap.interface),
            CaptureFormat::Pcapng(pcapng) => pcapng.interfaces(),
        }
    }

    /// The packets that the file says were dropped as it was captured.
    pub fn recorded_drops(&self) -> u64 {
        if let CaptureFormat::Pcapng(pcapng) = self { pcapng.drops() } else { 0 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByteOrder {
    pub is_big: bool,
}

impl ByteOrder {
    #[inline(always)]
    pub fn u32(self, bytes: &[u8], at: usize) -> Option<u32> {
        let bytes = *bytes.get(at..)?.first_chunk()?;
        Some(if self.is_big { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    }

    pub fn u16(self, bytes: &[u8], at: usize) -> Option<u16> {
        let bytes = *bytes.get(at..)?.first_chunk()?;
        Some(if self.is_big { u16::from_be_bytes(bytes) } else { u16::from_le_bytes(bytes) })
    }

    pub fn i64(self, bytes: &[u8], at: usize) -> Option<i64> {
        let bytes = *bytes.get(at..)?.first_chunk()?;
        Some(if self.is_big { i64::from_be_bytes(bytes) } else { i64::from_le_bytes(bytes) })
    }
}
