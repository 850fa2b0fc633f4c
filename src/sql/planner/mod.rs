//! The planner, which turns each SELECT into stages and edges.
//!
//! [`plan_select`] follows the order in which SQL evaluates a query. Each step takes a
//! [`Relation`](super::logical::Relation) and returns another. Only a step that keeps state adds a stage to the graph.
//! Filters and projections accumulate in the relation, and become part of the edges into the next stage or output.
//!
//! | Step | Files | Adds |
//! |---|---|---|
//! | WITH, subqueries, UNION | [`select`], [`inputs`] | The stages of the nested SELECTs. |
//! | FROM, WHERE | [`from`], [`join`], [`time_bound`], [`table_join`] | A stage for each join of two streams. |
//! | GROUP BY, HAVING | [`aggregation`], [`panes`] | A stage for each grouping set. |
//! | OVER, QUALIFY | [`over`] | A stage for each distinct PARTITION BY and ORDER BY. |
//! | DISTINCT | [`aggregation`] | A stage that groups by all the selected columns. |
//! | ORDER BY, LIMIT | [`order`] | A top-N stage, unless the output can sort the rows itself. |
//!
//! For example, `SELECT tb, count(*) FROM TCP WHERE syn GROUP BY time/60 AS tb HAVING count(*) > 9` becomes one
//! aggregation stage and two edges. The first edge filters packets on `syn` and carries `time/60` to the stage. The
//! second edge filters the stage's rows on the count and carries them to the output.
//!
//! [`streams`] provides the relations for the built-in streams.

mod aggregation;
mod fold;
mod from;
mod group_sample;
mod inputs;
mod join;
mod joined_inputs;
mod order;
mod over;
mod panes;
mod row_sample;
mod select;
mod streams;
mod table_join;
mod time_bound;

pub use inputs::external_inputs;
pub use order::PlannedSelect;
pub use select::{RelationScope, StatementOptions, plan_select};
pub use streams::StreamRelations;
