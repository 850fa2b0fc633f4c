//! Expression kernels, group tables, aggregates and joins.
//!
//! Everything here is a state machine that is handed batches and watermarks. Nothing owns a thread,
//! a socket or a clock, so a file, a live capture and a test all run the same code.

mod account;
mod accumulator;
mod aggregation;
mod exact_sum;
mod join;
mod kernel;
mod key;
mod low_level;
mod message;
mod operator;
mod order;
mod outlet;
mod program;
mod router;
mod shard;
mod slots;
mod table;
mod top;

use std::sync::Arc;

pub use account::{Account, Charge};
pub use low_level::{Late, LowLevel, PacketNeeds};
pub use message::{Destination, Dock, Frontier, Mark, Message, Progress, Spares};
pub use order::sort_rows;
pub use router::Router;
pub use shard::{Saved, Shard};

/// What all the state machines of one run have in common.
#[derive(Clone)]
pub struct Context {
    /// The number of workers, and of shards.
    pub shards: usize,
    pub batch_rows: usize,
    /// The most groups that one partial aggregation holds before it evicts, and the most bytes.
    pub table_groups: usize,
    pub table_bytes: usize,
    /// One stage's fair share of the memory limit, in one shard.
    pub stage_bytes: usize,
    pub seed: u64,
    pub account: Arc<Account>,
    /// Over the memory limit, a stage with more than its share refuses rows; otherwise the run must stop.
    pub may_discard: bool,
}
