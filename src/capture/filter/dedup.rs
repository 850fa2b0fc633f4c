//! `--dedup`: drops the copies that a mirror makes of a packet, one for each port that it crosses.
//!
//! A flood may consist of identical packets, and must not vanish. So an original accounts for only
//! a few copies, and for only one that is the same to the last byte; the next is an original again.

use crate::packet::{Frame, PacketDigest};
use crate::types::hash;
use crate::types::time::MILLISECOND;

/// The packets remembered. One that is pushed out early only lets its copies through.
const SLOTS: usize = 1 << 17;
/// A packet can be remembered in any of this many slots, so that two whose hashes meet do not push each other out.
const WAYS: usize = 4;
/// A routed packet enters and leaves the switch twice.
const MAX_COPIES: u8 = 3;

#[derive(Clone, Copy, Default)]
struct Original {
    likeness: PacketDigest,
    time: i64,
    copies_left: u8,
    has_twin: bool,
}

pub struct Deduplicator {
    window_ns: u64,
    start: u64,
    originals: Vec<[Original; WAYS]>,
    pub dropped: u64,
}

impl Deduplicator {
    pub const USUAL_WINDOW_NS: i64 = 10 * MILLISECOND;

    pub fn new(window_ns: i64, seed: u64) -> Deduplicator {
        let originals = vec![[Original::default(); WAYS]; SLOTS / WAYS];
        Deduplicator { window_ns: window_ns as u64, start: hash::start(seed), originals, dropped: 0 }
    }

    pub fn is_copy(&mut self, frame: &Frame, buffer: &[u8]) -> bool {
        let likeness = frame.likeness(buffer, self.start);
        let ways = &mut self.originals[hash::bucket(likeness.packet, SLOTS / WAYS)];
        let known = ways.iter().position(|original| original.likeness.packet == likeness.packet);
        let oldest = || (0..WAYS).min_by_key(|&way| (ways[way].copies_left > 0, ways[way].time));
        let original = &mut ways[known.or_else(oldest).unwrap_or(0)];
        let is_twin = original.likeness.path == likeness.path;
        let is_copy = known.is_some()
            && original.time.abs_diff(frame.time) <= self.window_ns
            && original.copies_left > 0
            && !(is_twin && original.has_twin);
        if is_copy {
            original.copies_left -= 1;
            original.has_twin |= is_twin;
            self.dropped += 1;
        } else {
            *original = Original { likeness, time: frame.time, copies_left: MAX_COPIES, has_twin: false };
        }
        is_copy
    }
}
