//! Memory accounting and eviction under `--memory`.

mod eviction;
mod pool;

pub use eviction::{FEW_PANES, Part, Shortfall, aim, halve, largest_first};
pub use pool::{Account, Charge};

