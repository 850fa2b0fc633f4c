//! The K minimum values (KMV) sketch, which estimates the size of a set and the overlap between two sets.
//!
//! The sketch keeps the `K` smallest hashes of the set's values. Hashes are uniformly distributed, so the more values a
//! set has, the closer to zero these hashes are. They are also a uniform sample of the set. All sets that use the same
//! hash seed are sampled by the same rule, so their samples can be compared.

use super::encoding::{decode_words, encode_words};

/// The maximum number of hashes that a sketch keeps.
const K: usize = 2048;

/// A KMV sketch.
#[derive(Default)]
pub struct Kmv {
    /// The smallest distinct hashes, in ascending order.
    hashes: Vec<u64>,
}

/// The estimated overlap between two sets.
#[derive(Debug, PartialEq)]
pub struct SetOverlap {
    /// The number of distinct values that are in at least one of the sets.
    pub union_size: f64,
    /// The fraction of the union that is in both sets. It is NaN if both sets are empty.
    pub jaccard: f64,
}

impl Kmv {
    pub fn decode(encoded: &[u8]) -> Kmv {
        Kmv { hashes: decode_words(encoded).collect() }
    }

    /// Adds the value that has this hash.
    #[inline]
    pub fn add(&mut self, hash: u64) {
        let is_small_enough = self.hashes.get(K - 1).is_none_or(|&largest| hash < largest);
        if is_small_enough && let Err(position) = self.hashes.binary_search(&hash) {
            self.hashes.truncate(K - 1);
            self.hashes.insert(position, hash);
        }
    }

    /// Appends the hashes to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        encode_words(&self.hashes, out);
    }

    /// Adds the values of an encoded sketch.
    pub fn merge_encoded(&mut self, encoded: &[u8]) {
        self.hashes.extend(decode_words(encoded));
        // The stable sort detects the two sorted runs and merges them in linear time.
        self.hashes.sort();
        self.hashes.dedup();
        self.hashes.truncate(K);
    }

    /// Estimates the number of distinct values. The result is exact if there are fewer than `K`.
    pub fn cardinality(&self) -> f64 {
        match self.hashes.get(K - 1) {
            // `K - 1` hashes lie below the largest, so the whole range of hashes holds proportionally more.
            Some(&largest) => (K - 1) as f64 * u64::MAX as f64 / largest as f64,
            None => self.hashes.len() as f64,
        }
    }

    /// Estimates the overlap between the sets of two encoded sketches.
    pub fn compare(encoded_a: &[u8], encoded_b: &[u8]) -> SetOverlap {
        let a = Kmv::decode(encoded_a);
        let b = Kmv::decode(encoded_b);
        let mut union = Kmv::decode(encoded_a);
        union.merge_encoded(encoded_b);
        // A hash that is among the smallest of the union is also among the smallest of each set that contains it.
        let shared = union.hashes.iter().filter(|&&hash| a.contains(hash) && b.contains(hash)).count();
        SetOverlap { union_size: union.cardinality(), jaccard: shared as f64 / union.hashes.len() as f64 }
    }

    fn contains(&self, hash: u64) -> bool {
        self.hashes.binary_search(&hash).is_ok()
    }

    pub fn allocated_bytes(&self) -> usize {
        self.hashes.capacity() * size_of::<u64>()
    }
}
