//! The data structures that describe a plan while it is being built.
//!
//! - A [`Relation`] is the rows of a stream or a query, held as filters and projections that have not been applied yet.
//! - The [`PlanGraph`] collects the stages and edges. The planner adds a stage only for an operation that keeps state,
//!   and describes each input of the stage with an [`EdgeSpec`].
//! - [`AggregateCall`], [`WindowCall`] and [`OverCall`] record the calls in a SELECT that need a stage. Until that
//!   stage exists, expressions refer to the result of such a call by a [`placeholder`] column.
//!
//! The binder and the planner both use these types. Nothing here reads a syntax tree.

mod calls;
mod graph;
pub mod placeholder;
mod relation;

pub use calls::{AggregateCall, GroupKey, OrderKey, OverCall, WindowCall, WindowKind};
pub use graph::{EdgeSpec, LEFT, PlanGraph, RIGHT, StageOwner, WindowAssigner, split_offset};
pub use relation::{Branch, Relation, SchemaColumn, check_expr_size};
