//! The hash map for keys that come from packets.

use std::collections::HashMap;
use std::hash::BuildHasherDefault;

/// A hash map whose hash function is seeded randomly once for each process, so that the sender of the packets cannot
/// choose keys that collide.
///
/// Unlike the standard map, it stores no seed of its own. That keeps it small enough to have one in every group of an
/// aggregation.
pub type SeededHashMap<K, V> = HashMap<K, V, BuildHasherDefault<ahash::AHasher>>;
