//! The states of aggregates that are larger than a few words: exact ones, and sketches.
//!
//! Each can be written as bytes and merged. Except for the heavy hitters of [`SocketCounters`], the result
//! depends only on the values that went in, and not on their order or on how they were split up.

mod count_min;
mod counts;
mod exact_sum;
mod hyperloglog;
mod kmv;
mod moments;
#[cfg(test)]
mod tests;

pub use count_min::CountMin;
pub use counts::{Counts, coarsen};
pub use exact_sum::ExactSum;
pub use hyperloglog::HyperLogLog;
pub use kmv::Kmv;
pub use moments::Moments;

fn words(bytes: &[u8]) -> impl ExactSizeIterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

fn write_words(words: impl IntoIterator<Item = u64>, out: &mut Vec<u8>) {
    words.into_iter().for_each(|word| out.extend(word.to_le_bytes()));
}
