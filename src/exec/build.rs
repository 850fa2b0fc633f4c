//! Builds the operator that runs a stage.

use super::aggregate::{Aggregates, Aggregation};
use super::operator::Operator;
use super::operators::{Connections, Join, Over, TopN};
use super::{ExecContext, window};
use crate::sql::physical::{Expr, Operation, Plan, Stage};
use crate::types::Type;

pub fn build(stage: &Stage, shard: usize, context: &ExecContext) -> Box<dyn Operator> {
    match &stage.operation {
        Operation::Aggregate(grouping) => window::build(stage, grouping, shard, context),
        Operation::Join(joining) => Box::new(Join::new(stage, joining, context)),
        Operation::Connections(tracking) => Box::new(Connections::new(stage, *tracking, context)),
        Operation::Over(analysis) => Box::new(Over::new(stage, analysis, context)),
        Operation::Top { order, limit, window } => {
            Box::new(TopN::new(order.clone(), *limit, *window, stage.closes.clone(), context.batch_rows))
        }
    }
}

/// The operator that works ahead of the rings within a bound, and gives partial results.
pub fn build_combiner(stage: &Stage, context: &ExecContext) -> Box<dyn Operator> {
    match &stage.operation {
        Operation::Aggregate(grouping) => Box::new(Aggregation::combiner(stage.columns[0].key.ty, grouping, context)),
        Operation::Top { order, limit, window } => Box::new(
            TopN::new(order.clone(), *limit, *window, stage.closes.clone(), context.batch_rows)
                .within(context.table_bytes / 2),
        ),
        _ => build(stage, 0, context),
    }
}

/// The types of the rows on an edge, or of its combiner's. `None` if it has no such rows.
pub fn types_on(plan: &Plan, edge: usize, is_partial: bool) -> Option<Vec<Type>> {
    let edge = plan.edges.get(edge).filter(|edge| edge.combines || !is_partial)?;
    let own = edge.columns.iter().map(Expr::ty);
    Some(match edge.target.stage().map(|stage| &plan.stages[stage].operation) {
        Some(Operation::Aggregate(grouping)) if is_partial => {
            own.take(1 + grouping.keys.len()).chain(Aggregates::new(&grouping.aggregates, 0).partial_types).collect()
        }
        _ => own.collect(),
    })
}
