//! Count-Min: how often any value came. It is never too low, and in 99 cases of 100 is too high by
//! less than 0.14% of all that was counted.
//!
//! Up to 256 values are kept as they are, with exact counts.

use super::{words, write_words};
use crate::types::{ScalarRef, hash};

const DEPTH: usize = 5;
const WIDTH_BITS: usize = 11;
const COUNTERS: usize = DEPTH << WIDTH_BITS;
const MAX_LISTED: usize = 256;

/// Written, it is the hash's start and then either the list or the counters.
pub struct CountMin {
    start: u64,
    /// Hashes in order, with their counts.
    listed: Vec<[u64; 2]>,
    /// Empty while the list serves.
    counters: Vec<u64>,
}

/// One counter in each row, by its own bits of the hash.
#[inline]
fn places(hash: u64) -> impl Iterator<Item = usize> {
    (0..DEPTH).map(move |row| row << WIDTH_BITS | (hash >> (row * WIDTH_BITS)) as usize & ((1 << WIDTH_BITS) - 1))
}

impl CountMin {
    pub fn new(start: u64) -> CountMin {
        CountMin { start, listed: Vec::new(), counters: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, value: ScalarRef, count: u64) {
        self.add_hash(hash::of_cell(self.start, value), count);
    }

    #[inline]
    fn add_hash(&mut self, hash: u64, count: u64) {
        if !self.counters.is_empty() {
            return places(hash).for_each(|at| self.counters[at] = self.counters[at].saturating_add(count));
        }
        match self.listed.binary_search_by_key(&hash, |entry| entry[0]) {
            Ok(at) => self.listed[at][1] = self.listed[at][1].saturating_add(count),
            Err(at) => self.listed.insert(at, [hash, count]),
        }
        if self.listed.len() > MAX_LISTED {
            self.condense();
        }
    }

    fn condense(&mut self) {
        self.counters.resize(COUNTERS, 0);
        std::mem::take(&mut self.listed).into_iter().for_each(|[hash, count]| self.add_hash(hash, count));
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        write_words([self.start].iter().chain(self.listed.as_flattened()).chain(&self.counters).copied(), out);
    }

    pub fn merge(&mut self, written: &[u8]) {
        let mut body = words(written.get(8..).unwrap_or_default());
        if body.len() == COUNTERS {
            self.condense();
            return self.counters.iter_mut().zip(body).for_each(|(own, other)| *own = own.saturating_add(other));
        }
        while let Some((hash, count)) = body.next().zip(body.next()) {
            self.add_hash(hash, count);
        }
    }

    /// A value's count in a written sketch.
    pub fn frequency(written: &[u8], value: ScalarRef) -> Option<u64> {
        let (start, body) = written.as_chunks::<8>().0.split_first()?;
        let hash = hash::of_cell(u64::from_le_bytes(*start), value);
        if body.len() == COUNTERS {
            return places(hash).map(|at| u64::from_le_bytes(body[at])).min();
        }
        let listed = body.as_chunks::<2>().0;
        let found = listed.binary_search_by_key(&hash, |entry| u64::from_le_bytes(entry[0]));
        Some(found.map_or(0, |at| u64::from_le_bytes(listed[at][1])))
    }

    pub fn bytes(&self) -> usize {
        (2 * self.listed.capacity() + self.counters.capacity()) * size_of::<u64>()
    }
}
