//! A Bloom filter, which tests whether a value is in a set, with few false positives and no false negatives.
//!
//! A filter starts as a set of hashes, so that the many small groups of a query stay small. It switches to the bit array
//! when that is smaller. The switch depends only on the number of distinct hashes, and not on their order.
//!
//! ```text
//! | 'B' | version 1 | 0 for hashes, 1 for bits, 2 if overfull | capacity (u32) | the sorted hashes, or the bit array (u64 each) |
//! ```

use crate::types::{SeededHashMap, hash};

/// These two values give a false positive rate of 0.1% at the filter's capacity.
const BITS_PER_VALUE: f64 = 14.4;
const PROBES: u64 = 10;

const MAGIC: [u8; 2] = [b'B', 1];
const HASHES_FORM: u8 = 0;
const BITS_FORM: u8 = 1;
const OVERFULL_FORM: u8 = 2;
/// Half of the bits are set at the filter's capacity. Above this share, more than 0.6% of the tests would be false positives.
const MAX_SET_SHARE: f64 = 0.6;

/// The bits of a very small filter are too strongly correlated for the stated rate, so a filter has at least this many words.
const MIN_WORDS: usize = 64;

type Word = [u8; 8];

pub struct BloomFilter {
    capacity: usize,
    /// Empty once `bits` is in use.
    hashes: SeededHashMap<u64, ()>,
    /// Empty until there are too many hashes.
    bits: Vec<u64>,
}

fn word_count(capacity: usize) -> usize {
    ((capacity as f64 * BITS_PER_VALUE / 64.0).ceil() as usize).max(MIN_WORDS)
}

/// Returns the word and the mask of each bit that stands for a hash.
fn probes(value_hash: u64, word_count: usize) -> impl Iterator<Item = (usize, u64)> {
    (0..PROBES).map(move |probe| {
        let bit = hash::bucket(hash::mix(hash::initial_state(probe), value_hash), word_count * 64);
        (bit / 64, 1 << (bit % 64))
    })
}

/// Returns the form, the capacity and the words of an encoded filter, if it is valid.
fn parse(encoded: &[u8]) -> Option<(u8, usize, &[Word])> {
    let (&form, rest) = encoded.strip_prefix(&MAGIC)?.split_first()?;
    let (capacity, rest) = rest.split_first_chunk()?;
    let capacity = u32::from_le_bytes(*capacity) as usize;
    let (words, []) = rest.as_chunks() else { return None };
    let has_valid_length = form == HASHES_FORM || (form <= OVERFULL_FORM && words.len() == word_count(capacity));
    (has_valid_length && (1..=BloomFilter::MAX_CAPACITY).contains(&capacity)).then_some((form, capacity, words))
}

impl BloomFilter {
    /// A filter of this capacity takes 18 MB.
    pub const MAX_CAPACITY: usize = 10_000_000;

    pub fn new(capacity: usize) -> BloomFilter {
        BloomFilter { capacity, hashes: SeededHashMap::default(), bits: Vec::new() }
    }

    pub fn insert(&mut self, value_hash: u64) {
        if self.bits.is_empty() {
            self.hashes.insert(value_hash, ());
            // A hash takes up to three words in the set.
            if self.hashes.len() > word_count(self.capacity) / 3 {
                self.switch_to_bits();
            }
        } else {
            probes(value_hash, self.bits.len()).for_each(|(word, mask)| self.bits[word] |= mask);
        }
    }

    pub fn contains(&self, value_hash: u64) -> bool {
        if self.bits.is_empty() {
            self.hashes.contains_key(&value_hash)
        } else {
            probes(value_hash, self.bits.len()).all(|(word, mask)| self.bits[word] & mask != 0)
        }
    }

    fn switch_to_bits(&mut self) {
        self.bits.resize(word_count(self.capacity), 0);
        std::mem::take(&mut self.hashes).into_keys().for_each(|value_hash| self.insert(value_hash));
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(MAGIC);
        let set_bits: u32 = self.bits.iter().map(|word| word.count_ones()).sum();
        let is_overfull = f64::from(set_bits) > MAX_SET_SHARE * (64 * self.bits.len()) as f64;
        out.push(if self.bits.is_empty() {
            HASHES_FORM
        } else if is_overfull {
            OVERFULL_FORM
        } else {
            BITS_FORM
        });
        out.extend((self.capacity as u32).to_le_bytes());
        let mut hashes = Vec::from_iter(self.hashes.keys());
        hashes.sort_unstable();
        out.extend(hashes.into_iter().chain(&self.bits).flat_map(|word| word.to_le_bytes()));
    }

    /// Adds the values of an encoded filter. Returns `None` unless that is a valid filter of the same capacity.
    pub fn merge_encoded(&mut self, encoded: &[u8]) -> Option<()> {
        let (form, _, words) = parse(encoded).filter(|(_, capacity, _)| *capacity == self.capacity)?;
        let words = words.iter().map(|word| u64::from_le_bytes(*word));
        if form == HASHES_FORM {
            words.for_each(|value_hash| self.insert(value_hash));
        } else {
            self.switch_to_bits();
            self.bits.iter_mut().zip(words).for_each(|(own, other)| *own |= other);
        }
        Some(())
    }

    pub fn encoded_capacity(encoded: &[u8]) -> Option<usize> {
        parse(encoded).map(|(_, capacity, _)| capacity)
    }

    /// Like [`Self::contains`], without decoding the filter. Returns `None` if the filter is not valid, or is too full to
    /// confirm a value.
    pub fn encoded_contains(encoded: &[u8], value_hash: u64) -> Option<bool> {
        let (form, _, words) = parse(encoded)?;
        let is_found = if form == HASHES_FORM {
            words.binary_search_by_key(&value_hash, |word| u64::from_le_bytes(*word)).is_ok()
        } else {
            probes(value_hash, words.len()).all(|(word, mask)| u64::from_le_bytes(words[word]) & mask != 0)
        };
        (!is_found || form != OVERFULL_FORM).then_some(is_found)
    }

    pub fn allocated_bytes(&self) -> usize {
        self.hashes.capacity() * 10 + self.bits.capacity() * size_of::<u64>()
    }
}
