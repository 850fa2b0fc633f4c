//! The high level: the stages of the plan, sharded by key.

mod completeness;
mod shard;

pub use shard::{EvictionStats, Shard};
