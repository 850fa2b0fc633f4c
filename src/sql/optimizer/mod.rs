//! The passes that turn a finished graph of stages and edges into a plan that can run in parallel and under overload.
//!
//! No pass adds or removes a stage or an edge, or changes a stage's fingerprint. Each pass only sets annotations, whose
//! types are defined in [`crate::sql::physical`]. The compiler runs these passes in order:
//!
//! 1. [`partition`] chooses the key by which packets are distributed over the workers. From that key follow the shard
//!    key of each stage, and the edges that have to cross a ring.
//! 2. [`roles`] moves stages to the sensors of a cluster, if `--split-by` names the key by which the traffic is split.
//! 3. [`eviction_weight`] finds the value that ranks each stage's keys when memory runs out.
//! 4. [`shedding`] decides how each query is sampled under load. It uses the counts that the previous pass found.
//! 5. [`reader_needs`] pushes the filters and the columns of each stage's readers down into the stage.
//! 6. [`sharing`] finds the aggregations that can share a partial table. It needs the sampling class of each edge.
//!
//! Two further analyses trace the plan back to the packets:
//!
//! - [`key_lineage`] finds the packets that belong to the key of an alert, for the alert's pcap.
//! - [`pushdown`] derives a filter that lets the kernel drop the packets that no query reads.
//!
//! [`row_size`] estimates the memory of one row, from which the runtime chooses the size of a batch.

pub mod eviction_weight;
mod inputs;
pub mod key_lineage;
pub mod partition;
pub mod provisional;
pub mod pushdown;
pub mod reader_needs;
pub mod roles;
pub mod row_size;
pub mod sharing;
pub mod shedding;
