//! The interface through which the recorder finds the packets of an alert instance.

use std::collections::BTreeSet;

use crate::types::Batch;

/// Matches packets to the keys of one alert rule.
///
/// Matching evaluates the rule's expressions, which needs the execution engine. The runtime therefore implements this
/// trait, and the `alert` module stays independent of `exec`.
///
/// A packet belongs to an alert instance if the two have a *key hash* in common.
pub trait KeyMatcher: Send {
    /// Returns the packet columns that [`KeyMatcher::hash_packets`] reads from its batch.
    fn required_columns(&self) -> &BTreeSet<usize>;

    /// Returns a `(row, key hash)` pair for each packet that can contribute to the rule, in order of row.
    ///
    /// A row appears more than once if it has several key hashes.
    fn hash_packets(&mut self, batch: &Batch) -> Vec<(u32, u64)>;

    /// Returns the key hashes of an alert instance, given the hash of each part of its key.
    fn hash_key(&self, part_hashes: &[u64]) -> Vec<u64>;
}
