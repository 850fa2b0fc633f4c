//! Passes that annotate the plan: partitioning, sharing, shedding and cluster roles.

pub mod eviction_weight;
pub mod key_lineage;
pub mod partition;
mod pushdown;
pub mod roles;
pub mod sharing;
mod shedding;

pub use key_lineage::KeyLineage;
pub use roles::{Role, WindowBoundaries};
pub use sharing::{Member, SharedAggregationPlan, SharedTable};
pub use shedding::{MAX_WEIGHT, Priority, SamplingClass, Shedding};
