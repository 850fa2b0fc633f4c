//! Decides how much load to shed.
//!
//! The decision is a *shed factor*: at a factor of N the queries do 1/N of their work, and at a factor of 1 nothing is
//! shed. The plan determines how each query samples its packets to meet the factor. Two mechanisms choose a factor:
//!
//! - [`BudgetShedder`] enforces `--budget`. It depends only on the packets' times and sizes, so a file always gives
//!   the same result.
//! - [`ShedController`] keeps a live worker from overflowing its capture ring. It depends on measured CPU time.
//!
//! A live worker uses the higher of the two factors.
//!
//! Sampling does not help a query whose cost is in the high level, such as a self-join. Two more mechanisms protect the
//! other queries of a live shard from it:
//!
//! - [`QueueDelayControl`] discards the rows of the lowest priorities while messages wait too long in the shard's ring.
//! - [`SlowStageControl`] throttles, and finally restarts, a stage that falls behind its input.

mod budget;
mod controller;
#[cfg(test)]
mod controller_tests;
mod queue_delay;
mod slow_stages;

pub use budget::{BudgetShedder, SLICE_NS, ShedSpan, shed_intervals};
pub use controller::{BufferFills, ShedController, WorkerEffort};
pub use queue_delay::QueueDelayControl;
pub use slow_stages::SlowStageControl;
