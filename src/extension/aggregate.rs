//! The two interfaces of a mergeable aggregate.

use super::value::{Arguments, Value};

/// An aggregate whose state is any Rust value.
///
/// Each worker [updates](Self::update) partial states and [saves](Self::save) them, and a shard
/// [merges](Self::merge) them and computes the [result](Self::finish). Checkpoints and the cluster log hold the same
/// saved bytes. The result must not depend on the order of the rows, or on how they were divided among states.
pub trait Aggregate: Send + Sync + 'static {
    /// The state of one group. The default value is the state of a group without rows.
    type State: Default + Send + 'static;

    /// The version of the saved bytes. Change it whenever their layout or their meaning changes. A run never loads a
    /// state of another version, and the hosts of a cluster must agree on the version.
    const STATE_VERSION: u32;

    /// Whether [`Self::update`] applies its weight, so that the result for a sample estimates the result for all rows.
    /// If this is false, the rows of a sampled window are marked as lower bounds.
    const USES_WEIGHTS: bool = false;

    /// Adds a row that stands for `weight` rows. The weight is 1 unless load is being shed. A row with a NULL argument
    /// is skipped.
    fn update(&self, state: &mut Self::State, arguments: Arguments, weight: u64);

    /// Appends the state to `out`.
    fn save(&self, state: &Self::State, out: &mut Vec<u8>);

    /// Adds a state that [`Self::save`] wrote. The bytes may be damaged, and must never cause a panic. After an error,
    /// the group's result is NULL.
    fn merge(&self, state: &mut Self::State, saved: &[u8]) -> Result<(), InvalidState>;

    /// Returns the result, which must be NULL or have the signature's result type.
    fn finish(&self, state: &Self::State) -> Value<'static>;

    /// Returns the heap memory that the state owns, which counts towards `--memory`. This is called for every row, so it
    /// must be fast.
    fn heap_bytes(state: &Self::State) -> usize;
}

/// An aggregate whose state is `WORDS` integers, from 1 to 16, which start as zeros.
///
/// The state is stored in the group's entry in the hash table, like that of `sum`, so it needs no allocation and no
/// encoding. The rules of [`Aggregate`] apply.
pub trait FixedAggregate<const WORDS: usize>: Send + Sync + 'static {
    /// See [`Aggregate::STATE_VERSION`].
    const STATE_VERSION: u32;

    /// See [`Aggregate::USES_WEIGHTS`].
    const USES_WEIGHTS: bool = false;

    /// Adds a row that stands for `weight` rows. A row with a NULL argument is skipped.
    fn update(&self, state: &mut [i64; WORDS], arguments: Arguments, weight: u64);

    /// Adds another state, which may be that of a group without rows.
    fn merge(&self, state: &mut [i64; WORDS], other: [i64; WORDS]);

    /// Returns the result, which must be NULL or have the signature's result type.
    fn finish(&self, state: [i64; WORDS]) -> Value<'static>;
}

/// The error for bytes that [`Aggregate::save`] cannot have written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the saved state of an aggregate is invalid")]
pub struct InvalidState;
