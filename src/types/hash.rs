//! The portable hash, version 1: the same on every host and in every run for one seed.
//!
//! It partitions rows, chooses sampled packets and fingerprints stages. Changing it changes which
//! packets a budget sheds and where state lives, so a change is a new version.

use super::value::ScalarRef;

const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
const FINISHER: u64 = 0xd6e8_feb8_6659_fd93;

/// Stirs one word into a running hash.
#[inline(always)]
pub fn stir(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * u128::from(MULTIPLIER);
    product as u64 ^ (product >> 64) as u64
}

/// Moves the entropy of a running hash into its high bits, which are the ones to use.
#[inline(always)]
pub fn finish(hash: u64) -> u64 {
    hash.wrapping_mul(FINISHER)
}

#[inline]
pub fn stir_bytes(hash: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<8>();
    let hash = words.iter().fold(hash, |hash, word| stir(hash, u64::from_le_bytes(*word)));
    rest.iter().fold(hash, |hash, &byte| stir(hash, u64::from(byte) + 1))
}

/// A hash of one value in which every bit is good, as sketches need.
#[inline]
pub fn of_cell(start: u64, cell: ScalarRef) -> u64 {
    let hash = match cell {
        ScalarRef::Word(word) => stir(start, word as u64),
        cell => stir(stir_bytes(!start, cell.bytes()), cell.bytes().len() as u64),
    };
    stir(stir(hash, start), FINISHER)
}

/// The running hash to start from.
pub fn start(seed: u64) -> u64 {
    stir(FINISHER, seed)
}

/// Maps a running hash evenly onto `0..buckets`.
#[inline(always)]
pub fn bucket(hash: u64, buckets: usize) -> usize {
    (((finish(hash) >> 32) * buckets as u64) >> 32) as usize
}

#[cfg(test)]
thread_local! {
    /// Stands for every random one, so that a simulation repeats.
    pub static FIXED_SEED: std::cell::Cell<Option<u64>> = const { std::cell::Cell::new(None) };
}

/// A number that no sender can guess.
pub fn random_seed() -> u64 {
    #[cfg(test)]
    if let Some(seed) = FIXED_SEED.get() {
        return seed;
    }
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)
}

/// The hash of the part of a key at this place. A mark is the sum of some.
pub fn mark_of_part(place: usize, cell: ScalarRef) -> u64 {
    of_cell(start(place as u64), cell)
}
