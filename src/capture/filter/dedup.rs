//! Implements `--dedup`, which drops the copies that a mirror port creates.
//!
//! A switch that mirrors several ports sends one copy of a packet for each mirrored port that the packet crosses.
//!
//! A flood can also consist of identical packets, and removing duplicates must not hide it. Each original therefore
//! accounts for at most [`MAX_COPIES`] copies, of which at most one may be identical to it in every byte. The next
//! matching packet counts as a new original. For example, of six identical packets, the first, third and fifth pass.

use crate::packet::{Frame, PacketDigest};
use crate::types::hash;
use crate::types::time::MILLISECOND;

/// The number of originals that are remembered. If an original is evicted early, its copies are not dropped.
const CAPACITY: usize = 1 << 17;
/// The number of slots in a bucket. With several slots, two packets whose hashes collide do not evict each other.
const WAYS: usize = 4;
const BUCKETS: usize = CAPACITY / WAYS;
/// A routed packet enters and leaves the switch twice, so the mirror can send it four times.
const MAX_COPIES: u8 = 3;

/// A recent packet that was not dropped.
#[derive(Clone, Copy, Default)]
struct OriginalPacket {
    digest: PacketDigest,
    time_ns: i64,
    /// How many more copies of this packet may be dropped.
    copies_left: u8,
    /// Whether a copy that was identical in every byte has already been dropped.
    has_exact_copy: bool,
}

/// Recognises copies of recent packets, using a set-associative cache of their digests.
pub struct Deduplicator {
    /// The maximum time between an original and its copy.
    window_ns: u64,
    /// The seeded initial state of the hash function.
    hash_state: u64,
    buckets: Vec<[OriginalPacket; WAYS]>,
    /// The number of duplicates that have been found.
    pub dropped: u64,
}

impl Deduplicator {
    /// The default of `--dedup-window`.
    pub const DEFAULT_WINDOW_NS: i64 = 10 * MILLISECOND;

    pub fn new(window_ns: i64, seed: u64) -> Deduplicator {
        let buckets = vec![[OriginalPacket::default(); WAYS]; BUCKETS];
        Deduplicator { window_ns: window_ns as u64, hash_state: hash::initial_state(seed), buckets, dropped: 0 }
    }

    /// Returns whether `frame` is a copy that should be dropped. If it is not, remembers it as an original.
    pub fn is_duplicate(&mut self, frame: &Frame, buffer: &[u8]) -> bool {
        let digest = frame.digest(buffer, self.hash_state);
        let bucket = &mut self.buckets[hash::bucket(digest.packet, BUCKETS)];
        let matching_way = bucket.iter().position(|original| original.digest.packet == digest.packet);
        // A new packet replaces an original that can have no more copies, or else the oldest original.
        let way_to_evict = || (0..WAYS).min_by_key(|&way| (bucket[way].copies_left > 0, bucket[way].time_ns));
        let original = &mut bucket[matching_way.or_else(way_to_evict).unwrap_or(0)];

        let is_exact_copy = original.digest.path == digest.path;
        let is_duplicate = matching_way.is_some()
            && original.time_ns.abs_diff(frame.time) <= self.window_ns
            && original.copies_left > 0
            && !(is_exact_copy && original.has_exact_copy);
        if is_duplicate {
            original.copies_left -= 1;
            original.has_exact_copy |= is_exact_copy;
            self.dropped += 1;
        } else {
            *original = OriginalPacket { digest, time_ns: frame.time, copies_left: MAX_COPIES, has_exact_copy: false };
        }
        is_duplicate
    }
}
