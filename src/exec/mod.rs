//! Expression kernels, group tables, aggregates, windows, OVER and joins.
//!
//! Everything here is a state machine that is handed batches and watermarks. Nothing owns a thread,
//! a socket or a clock, so a file, a live capture and a test all run the same code.

mod aggregate;
mod build;
mod exchange;
mod expr;
mod hash_table;
mod high_level;
mod low_level;
mod memory;
mod message;
mod operator;
mod operators;
mod profiler;
mod saved_state;
mod sort;
#[cfg(test)]
mod tests;
mod window;

use std::sync::Arc;

pub use aggregate::Reduction;
pub use build::types_on;
pub use exchange::Router;
pub use high_level::{EvictionStats, Shard};
pub use low_level::{LowLevel, PacketMatcher, PacketNeeds, keeps};
pub use memory::{MemoryPool, MemoryReservation};
pub use message::{BatchPool, Destination, Frontier, Message, OutputBuffer, Progress, Watermark};
pub use profiler::{Costs, Profiler, Work};
pub use saved_state::{Checkpoint, CheckpointError, SavedState};
pub use sort::sort_rows;

/// What all the state machines of one run have in common.
#[derive(Clone)]
pub struct ExecContext {
    /// The number of workers, and of shards.
    pub shards: usize,
    pub batch_rows: usize,
    /// The most groups that one partial aggregation holds before it evicts, and the most bytes.
    pub table_groups: usize,
    pub table_bytes: usize,
    /// What one stage can count on in one shard, and what it must leave free for the others if it takes more.
    pub stage_bytes: usize,
    pub reserved_bytes: usize,
    pub seed: u64,
    pub account: Arc<MemoryPool>,
    /// Near the memory limit, a stage with more than its share gives up its lightest keys; otherwise the run must stop.
    pub may_summarise: bool,
    /// The source passes on one packet in this many.
    pub mirror_weight: u64,
    /// Each packet comes to the worker that its key names, in order. The kernel's steering does not promise that.
    pub is_partitioned: bool,
}
