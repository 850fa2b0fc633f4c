//! The states of the aggregates that need more than a few words: approximate sketches, and large exact states.
//!
//! | Type | Computes | Exact? |
//! |---|---|---|
//! | [`HyperLogLog`] | The number of distinct values | No |
//! | [`Kmv`] | The size of a set, and its overlap with another set | For small sets |
//! | [`CountMin`] | How often a given value occurred | For few distinct values |
//! | [`ValueCounts`] | Distinct values, percentiles, the most frequent values, entropy | Unless it is reduced |
//! | [`BloomFilter`] | Whether a value has occurred | For small sets |
//! | [`Components`], [`spanner_synopsis`] | The components of a graph, and its distances | The components are |
//! | [`ExactSum`] | The sum of floats | Yes |
//! | [`Moments`] | Variance, skewness and kurtosis | Yes |
//!
//! Apart from the graphs, the types have the same four operations:
//!
//! - `add` counts a value. [`Moments`] has `add_integer` and `add_float` in its place.
//! - `encode` writes the state as bytes. Partial aggregates travel between threads and hosts in this form, and
//!   checkpoints store it, so the encodings must not change.
//! - `merge_encoded` adds an encoded state to this state.
//! - `allocated_bytes` returns the heap memory in use, for the memory limit.
//!
//! A result depends only on the values that were added, and not on their order or on how they were divided among
//! partial states. A query therefore returns the same rows with any number of workers. The exception is a
//! [`ValueCounts`] that has been pruned to its heavy hitters or otherwise reduced.
//!
//! `docs/sketches.md` states the error bounds for users, and `tests.rs` measures them.

mod bloom;
mod count_min;
mod encoding;
mod exact_sum;
mod graph;
mod hyperloglog;
mod kmv;
mod moments;
mod quantiles;
#[cfg(test)]
mod tests;
mod value_counts;

pub use bloom::BloomFilter;
pub use count_min::CountMin;
pub use exact_sum::ExactSum;
pub use graph::{Components, GraphSynopsis, spanner_synopsis};
pub use hyperloglog::HyperLogLog;
pub use kmv::{Kmv, SetOverlap};
pub use moments::{Moments, PopulationStatistics};
pub use value_counts::{ValueCounts, coarsen};
