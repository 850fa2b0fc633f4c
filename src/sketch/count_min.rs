//! The Count-Min sketch, which estimates how often a given value occurred.
//!
//! The sketch has 5 rows of 2,048 counters. A value increments one counter in each row, and its estimate is the
//! smallest of those counters. Other values can only add to a counter, so the estimate is never too low. In 99% of
//! cases it is too high by less than 0.14% of the total count.
//!
//! The counters take 80 KiB, so a sketch starts in a sparse form, which is a list of exact counts for up to 256 values.

use super::encoding::{decode_words, encode_words};
use crate::types::{ScalarRef, hash};

const ROWS: usize = 5;
/// The number of hash bits that select a counter within a row.
const COLUMN_BITS: usize = 11;
const COLUMN_MASK: usize = (1 << COLUMN_BITS) - 1;
const COUNTER_COUNT: usize = ROWS << COLUMN_BITS;
const MAX_SPARSE_VALUES: usize = 256;

/// A Count-Min sketch. At most one of `sparse` and `counters` is in use, and the other is empty.
pub struct CountMin {
    /// The state from which values are hashed. It is encoded with the sketch, so that a lookup can use the same hash.
    hash_start: u64,
    /// `[hash, count]` for each value, in ascending order of hash.
    sparse: Vec<[u64; 2]>,
    /// The rows of counters, one after another.
    counters: Vec<u64>,
}

/// Returns the index of a value's counter in each row. Each row uses different bits of the hash.
#[inline]
fn counter_indexes(hash: u64) -> impl Iterator<Item = usize> {
    (0..ROWS).map(move |row| {
        let column = (hash >> (row * COLUMN_BITS)) as usize & COLUMN_MASK;
        row << COLUMN_BITS | column
    })
}

impl CountMin {
    pub fn new(hash_start: u64) -> CountMin {
        CountMin { hash_start, sparse: Vec::new(), counters: Vec::new() }
    }

    /// Counts `count` occurrences of a value.
    #[inline]
    pub fn add(&mut self, value: ScalarRef, count: u64) {
        self.add_hash(hash::hash_scalar(self.hash_start, value), count);
    }

    #[inline]
    fn add_hash(&mut self, hash: u64, count: u64) {
        let is_dense = !self.counters.is_empty();
        if is_dense {
            for index in counter_indexes(hash) {
                self.counters[index] = self.counters[index].saturating_add(count);
            }
            return;
        }
        match self.sparse.binary_search_by_key(&hash, |&[entry_hash, _]| entry_hash) {
            Ok(position) => {
                let [_, entry_count] = &mut self.sparse[position];
                *entry_count = entry_count.saturating_add(count);
            }
            Err(position) => self.sparse.insert(position, [hash, count]),
        }
        if self.sparse.len() > MAX_SPARSE_VALUES {
            self.make_dense();
        }
    }

    /// Moves the sparse counts into the counters. A sketch that is already dense does not change.
    fn make_dense(&mut self) {
        self.counters.resize(COUNTER_COUNT, 0);
        for [hash, count] in std::mem::take(&mut self.sparse) {
            self.add_hash(hash, count);
        }
    }

    /// Appends the hash's start state to `out`, followed by either the sparse list or the counters. No tag is needed,
    /// because the sparse list is always shorter.
    pub fn encode(&self, out: &mut Vec<u8>) {
        encode_words(&[self.hash_start], out);
        encode_words(self.sparse.as_flattened(), out);
        encode_words(&self.counters, out);
    }

    /// Adds the counts of an encoded sketch, which must have the same hash start state.
    pub fn merge_encoded(&mut self, encoded: &[u8]) {
        let mut body = decode_words(encoded.get(size_of::<u64>()..).unwrap_or_default());
        if body.len() == COUNTER_COUNT {
            self.make_dense();
            for (counter, other) in self.counters.iter_mut().zip(body) {
                *counter = counter.saturating_add(other);
            }
            return;
        }
        while let Some((hash, count)) = body.next().zip(body.next()) {
            self.add_hash(hash, count);
        }
    }

    /// Estimates how often `value` occurred, directly from an encoded sketch. Returns `None` if `encoded` is empty.
    pub fn frequency(encoded: &[u8], value: ScalarRef) -> Option<u64> {
        let (words, _) = encoded.as_chunks::<8>();
        let (hash_start, body) = words.split_first()?;
        let hash = hash::hash_scalar(u64::from_le_bytes(*hash_start), value);
        if body.len() == COUNTER_COUNT {
            return counter_indexes(hash).map(|index| u64::from_le_bytes(body[index])).min();
        }
        let (sparse, _) = body.as_chunks::<2>();
        let Ok(position) = sparse.binary_search_by_key(&hash, |&[entry_hash, _]| u64::from_le_bytes(entry_hash)) else {
            return Some(0);
        };
        let [_, count] = sparse[position];
        Some(u64::from_le_bytes(count))
    }

    pub fn allocated_bytes(&self) -> usize {
        self.sparse.capacity() * size_of::<[u64; 2]>() + self.counters.capacity() * size_of::<u64>()
    }
}
