//! Memory accounting and eviction under `--memory`.

mod eviction;
mod pool;

pub use eviction::{Eviction, FEW_PANES, Part, aim, halve, largest_first};
pub use pool::{MemoryPool, MemoryReservation};
