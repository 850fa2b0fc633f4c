//! Turns each SELECT into stages and edges.

mod aggregation;
mod from;
mod graph;
mod join;
mod over;
pub mod query;
mod relation;
mod time_bound;

pub use aggregation::{AggregateCall, WindowKind, Windowing};
pub use graph::{Feed, Graph, Owner, WindowAssigner};
pub use over::OverCall;
pub use query::Planned;
pub use relation::{Branch, Named, Relation, within_limits};
