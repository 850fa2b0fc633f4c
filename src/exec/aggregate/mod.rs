//! Aggregate states and GROUP BY.

mod accumulator;
mod aggregates;
mod group_by;
mod heap_state;

pub use aggregates::{AggregateState, Aggregates};
pub use group_by::{Aggregation, Reduction};
