//! Passes that annotate the plan: partitioning, sharing, shedding and cluster roles.

pub mod eviction_weight;
pub mod key_lineage;
pub mod partition;
mod pushdown;
pub mod roles;
pub mod sharing;
mod shedding;

#[allow(unused_imports, reason = "these types belong to `physical`, and new code imports them from there")]
pub use super::physical::{
    KeyLineage, MAX_WEIGHT, Member, Priority, Role, SamplingClass, SharedAggregationPlan, SharedTable, Shedding,
    WindowBoundaries,
};
