//! Passes that annotate the plan: partitioning, sharing, shedding and cluster roles.

pub mod eviction_weight;
pub mod key_lineage;
pub mod partition;
mod pushdown;
pub mod roles;
pub mod sharing;
mod shedding;

pub use key_lineage::Trail;
pub use roles::{Beat, Tier};
pub use sharing::{Family, Member, SharedTable};
pub use shedding::{Class, MAX_WEIGHT, Priority, Shedding};
