//! Reassembles the export datagrams in a capture that IP has fragmented.
//!
//! On a `--flows` socket, the kernel does this work.

use std::net::IpAddr;

use crate::packet::ip::Fragment;
use crate::types::time::SECOND;

/// The fragments of a datagram must all arrive within this time.
const REASSEMBLY_TIMEOUT_NS: i64 = 2 * SECOND;
const MAX_PARTIAL_DATAGRAMS: usize = 64;
/// This is enough for the largest datagram on a path with an MTU of 576 bytes.
const MAX_FRAGMENTS: usize = 128;
const MAX_DATAGRAM_BYTES: usize = 65_535;

/// A UDP datagram of which some fragments have arrived.
pub struct PartialDatagram {
    /// The source and the destination.
    pub addresses: [IpAddr; 2],
    identification: Option<u32>,
    pub first_seen_ns: i64,
    /// Whether the fragments so far show that the datagram is an export, so that it is a loss if it stays incomplete.
    pub is_export: bool,
    /// The UDP header and the payload.
    bytes: Vec<u8>,
    /// The offsets of the start and the end of each fragment.
    ranges: Vec<(usize, usize)>,
    /// The length of the datagram, once its last fragment has arrived.
    total_bytes: Option<usize>,
}

impl PartialDatagram {
    pub fn deadline_ns(&self) -> i64 {
        self.first_seen_ns.saturating_add(REASSEMBLY_TIMEOUT_NS)
    }

    fn is_complete(&mut self) -> bool {
        self.ranges.sort_unstable();
        let covered =
            self.ranges.iter().try_fold(0, |covered, &(start, end)| (start <= covered).then_some(end.max(covered)));
        covered.is_some() && covered == self.total_bytes
    }
}

/// One fragment of a UDP datagram.
pub struct CapturedFragment<'a> {
    pub addresses: [IpAddr; 2],
    pub header: Fragment,
    pub time: i64,
    /// The bytes after the IP headers, or `None` if they were not all captured.
    pub payload: Option<&'a [u8]>,
    pub is_export: bool,
}

#[derive(Default)]
pub struct FragmentBuffer {
    partial: Vec<PartialDatagram>,
    /// The incomplete exports that have been removed to make room.
    evicted: Vec<PartialDatagram>,
}

impl FragmentBuffer {
    pub fn is_empty(&self) -> bool {
        self.partial.is_empty() && self.evicted.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.partial.iter().map(|datagram| datagram.bytes.capacity()).sum()
    }

    fn position(&self, fragment: &CapturedFragment) -> Option<usize> {
        self.partial.iter().position(|datagram| {
            datagram.identification == fragment.header.identification
                && datagram.addresses == fragment.addresses
                && fragment.time <= datagram.deadline_ns()
        })
    }

    /// Whether another fragment of the same datagram has arrived.
    pub fn expects(&self, fragment: &CapturedFragment) -> bool {
        self.position(fragment).is_some()
    }

    /// Forgets a datagram whose first fragment shows that it is not an export.
    pub fn discard(&mut self, fragment: &CapturedFragment) {
        if let Some(position) = self.position(fragment) {
            self.partial.remove(position);
        }
    }

    /// Adds a fragment. If it completes its datagram, returns the datagram's UDP header and payload.
    pub fn add(&mut self, fragment: &CapturedFragment) -> Option<Vec<u8>> {
        let position = self.position(fragment).unwrap_or_else(|| self.start_datagram(fragment));
        let datagram = &mut self.partial[position];
        datagram.is_export |= fragment.is_export;

        let payload = fragment.payload?;
        let start = usize::from(fragment.header.offset_bytes);
        let end = start + payload.len();
        if end > MAX_DATAGRAM_BYTES || datagram.ranges.len() >= MAX_FRAGMENTS {
            return None;
        }
        datagram.bytes.resize(datagram.bytes.len().max(end), 0);
        datagram.bytes[start..end].copy_from_slice(payload);
        datagram.ranges.push((start, end));
        if !fragment.header.more_fragments {
            datagram.total_bytes = Some(end);
        }
        datagram.is_complete().then(|| self.partial.remove(position).bytes)
    }

    /// Adds an empty datagram, and returns its position.
    fn start_datagram(&mut self, fragment: &CapturedFragment) -> usize {
        if self.partial.len() >= MAX_PARTIAL_DATAGRAMS {
            let oldest = self.partial.remove(self.partial.iter().position(|datagram| !datagram.is_export).unwrap_or(0));
            if oldest.is_export {
                self.evicted.push(PartialDatagram { bytes: Vec::new(), ranges: Vec::new(), ..oldest });
            }
        }
        self.partial.push(PartialDatagram {
            addresses: fragment.addresses,
            identification: fragment.header.identification,
            first_seen_ns: fragment.time,
            is_export: false,
            bytes: Vec::new(),
            ranges: Vec::new(),
            total_bytes: None,
        });
        self.partial.len() - 1
    }

    /// Removes the datagrams that can no longer be completed at `now_ns`, and returns the exports among them.
    pub fn take_lost_exports(&mut self, now_ns: i64) -> Vec<PartialDatagram> {
        let expired = self.partial.extract_if(.., |datagram| datagram.deadline_ns() < now_ns);
        self.evicted.drain(..).chain(expired).filter(|datagram| datagram.is_export).collect()
    }
}
