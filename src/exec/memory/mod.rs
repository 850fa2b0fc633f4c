//! Memory accounting and eviction, which keep query state within `--memory`.
//!
//! A run has one [`MemoryPool`]. Each holder of state reports its size to the pool through a [`MemoryReservation`]. The
//! pool never refuses memory. Instead, a shard checks the pool before each batch, and makes an operator evict its
//! lightest state if the batch might not fit. The operator describes the evicted state in [`Eviction`] records, from
//! which the shard lowers the quality of the affected rows.

mod eviction;
mod pool;

pub use eviction::{
    Eviction, EvictionScope, MANY_PANES_THRESHOLD, eviction_candidates, eviction_target_bytes, keep_heavier_half,
};
pub use pool::{MemoryPool, MemoryReservation};
