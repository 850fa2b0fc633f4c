//! The hash map for keys that come from packets.

/// A table whose hash has a key that is random for each process. With no key of its own, it is small enough to be in every group.
pub type Map<K, V> = std::collections::HashMap<K, V, std::hash::BuildHasherDefault<ahash::AHasher>>;
