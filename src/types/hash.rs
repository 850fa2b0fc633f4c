//! The portable hash function, version 1. For a given seed, it returns the same hash on every host and in every run.
//!
//! The hash partitions rows among shards, selects the packets of a sample, and fingerprints stages. Any change to it
//! changes which packets a budget sheds and which shard owns saved state, and so needs a new version number.
//!
//! A hash is computed in three steps:
//!
//! 1. [`initial_state`] derives a state from the seed.
//! 2. [`mix`] and [`mix_bytes`] add data to the state.
//! 3. [`finish`] or [`bucket`] turns the state into a result.
//!
//! [`hash_scalar`] performs the last two steps for a single value, and mixes more thoroughly.

use super::value::ScalarRef;

/// 2^64 divided by the golden ratio.
const MIX_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
const FINISH_MULTIPLIER: u64 = 0xd6e8_feb8_6659_fd93;

/// Returns the state from which hashes with this seed start.
pub fn initial_state(seed: u64) -> u64 {
    mix(FINISH_MULTIPLIER, seed)
}

/// Mixes one word into a hash state, by a 128-bit multiplication whose two halves are then combined.
#[inline(always)]
pub fn mix(state: u64, word: u64) -> u64 {
    let product = u128::from(state ^ word) * u128::from(MIX_MULTIPLIER);
    product as u64 ^ (product >> 64) as u64
}

/// Mixes a byte string into a hash state, eight bytes at a time. Any remaining bytes are mixed in one by one.
#[inline]
pub fn mix_bytes(state: u64, bytes: &[u8]) -> u64 {
    let (words, remainder) = bytes.as_chunks::<8>();
    let state = words.iter().fold(state, |state, word| mix(state, u64::from_le_bytes(*word)));
    remainder.iter().fold(state, |state, &byte| mix(state, u64::from(byte) + 1))
}

/// Turns a hash state into a hash. Only the high bits of the result are well distributed, so use those.
#[inline(always)]
pub fn finish(state: u64) -> u64 {
    state.wrapping_mul(FINISH_MULTIPLIER)
}

/// Maps a hash state uniformly onto `0..bucket_count`.
#[inline(always)]
pub fn bucket(state: u64, bucket_count: usize) -> usize {
    // The high 32 bits are treated as a fraction of 1 and multiplied by the count, which avoids a division.
    (((finish(state) >> 32) * bucket_count as u64) >> 32) as usize
}

/// Returns a predicate that is true for the hashes in a sample of one in `weight`.
///
/// Samples are nested: a hash that is kept at one weight is also kept at every lower weight.
#[inline(always)]
pub fn sample_predicate(weight: u64) -> impl Fn(u64) -> bool {
    let max_hash = u64::MAX / weight;
    move |sample_hash| sample_hash <= max_hash
}

/// Hashes one value, starting from `state`. All 64 bits of the result are well distributed, as the sketches require.
#[inline(always)]
pub fn hash_scalar(state: u64, value: ScalarRef) -> u64 {
    let mixed = match value {
        ScalarRef::Inline(word) => mix(state, word as u64),
        // NULL hashes like an empty string.
        _ => mix(mix_bytes(!state, value.as_bytes()), value.as_bytes().len() as u64),
    };
    mix(mix(mixed, state), FINISH_MULTIPLIER)
}

/// Hashes the value at `position` in an alert's key.
///
/// A key's hash is the sum of the hashes of the parts that can be traced to packet fields. The alert rule and the
/// packet matcher both compute that sum, which is how the packets that belong to an alert are found.
pub fn hash_key_part(position: usize, value: ScalarRef) -> u64 {
    hash_scalar(initial_state(position as u64), value)
}

#[cfg(test)]
thread_local! {
    /// If set, [`random_seed`] returns this value on this thread, so that a simulation is reproducible.
    pub static FIXED_SEED: std::cell::Cell<Option<u64>> = const { std::cell::Cell::new(None) };
}

/// Returns a seed that the sender of the packets cannot predict.
pub fn random_seed() -> u64 {
    #[cfg(test)]
    if let Some(seed) = FIXED_SEED.get() {
        return seed;
    }
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)
}
