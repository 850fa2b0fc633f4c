//! Sends rows along the plan's edges to the shard that owns their key.

mod edge_sender;
mod hot_keys;
mod router;
mod runtime_filter;
mod shared_aggregation;

pub use edge_sender::{EdgeSelector, EdgeSender, MAX_WAITING_LOSSES, Selection, Timing, Windows};
pub use router::Router;
