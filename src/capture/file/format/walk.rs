//! Definitions that the record loops of both formats share.

use crate::types::simd::{self, CACHE_LINE_BYTES};

/// The limit on the size of a record. Because of this limit, a corrupt length cannot cause a huge allocation.
pub const MAX_RECORD_BYTES: usize = 16 << 20;

/// How far ahead of the current record a walk prefetches.
const PREFETCH_DISTANCE_BYTES: usize = 2048;

/// Describes what is wrong with a corrupt record. The text follows "the file is damaged at byte N:".
pub type Corruption = &'static str;

/// Where a walk over records stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WalkEnd {
    /// The position in the buffer of the first record that the walk did not visit.
    pub offset: usize,
    /// Set if that record is corrupt. Otherwise, the record is incomplete or starts beyond the walk's range.
    pub corruption: Option<Corruption>,
}

/// Prefetches two cache lines at a fixed distance ahead of the record at `offset`.
///
/// A record's position depends on the previous record's header. Without prefetching, the walk would therefore wait for
/// one memory access after another.
#[inline(always)]
pub fn prefetch_ahead(buffer: &[u8], offset: usize) {
    let address = buffer.as_ptr().wrapping_add(offset + PREFETCH_DISTANCE_BYTES);
    simd::prefetch(address);
    simd::prefetch(address.wrapping_add(CACHE_LINE_BYTES));
}

/// Prefetches the start of a walk from `offset`, which [`prefetch_ahead`] does not cover.
#[inline]
pub fn prefetch_start(buffer: &[u8], offset: usize) {
    for distance in (0..PREFETCH_DISTANCE_BYTES).step_by(CACHE_LINE_BYTES) {
        simd::prefetch(buffer.as_ptr().wrapping_add(offset + distance));
    }
}
