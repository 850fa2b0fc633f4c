//! Finds the value that distinguishes a stage's heavy keys from its light keys, which are evicted first.
//!
//! In a stage that reads packets, the weight of a key is its number of rows. In a later stage that number means little,
//! because one row may stand for a million packets. This pass therefore follows *count columns* through the plan, and
//! uses the first count that a stage has. A count column holds one of these:
//!
//! - the result of `count()`
//! - an integer `sum()` over a stream, such as `sum(len)`
//! - the `sum()` or `max()` of another count column

use crate::sql::physical::{AggregateKind, Edge, Expr, ExprNode, Operation, Stage, Target};
use crate::types::Type;

/// Sets [`Stage::eviction_weight`] and [`Stage::reaggregates_counts`].
pub fn assign_eviction_weights(stages: &mut [Stage], edges: &[Edge]) {
    // For each stage, which columns are count columns: in the input of each side, and in the results.
    let mut input_counts: Vec<[Vec<bool>; 2]> = vec![Default::default(); stages.len()];
    let mut result_counts: Vec<Vec<bool>> = vec![Vec::new(); stages.len()];
    for edge in edges {
        let Target::Stage { stage: target, side } = edge.target else { continue };
        let origin_counts = edge.origin.stage().map_or(&[][..], |origin| &result_counts[origin]);
        let is_count = |column: &Expr| matches!(column.node(), ExprNode::Column(index) if origin_counts.get(*index) == Some(&true));
        input_counts[target][side] = edge.columns.iter().map(is_count).collect();

        let reads_stream = edge.origin.stage().is_none();
        result_counts[target] = annotate_stage(&mut stages[target], &input_counts[target], reads_stream);
    }
}

/// Annotates one stage, given which columns of each side's input are counts. Returns which result columns are counts.
fn annotate_stage(stage: &mut Stage, input_counts: &[Vec<bool>; 2], reads_stream: bool) -> Vec<bool> {
    if matches!(stage.operation, Operation::RowSample(_) | Operation::GroupSample(_)) {
        // The counts in a sample do not add up to those of the input.
        return Vec::new();
    }
    let Operation::Aggregate(grouping) = &stage.operation else {
        stage.eviction_weight = input_counts.each_ref().map(|columns| columns.iter().position(|&is_count| is_count));
        return input_counts.concat();
    };

    let pane_and_keys = 1 + grouping.keys.len();
    let mut result_counts = vec![false; pane_and_keys];
    let mut argument_column = pane_and_keys;
    stage.reaggregates_counts.clear();
    for (index, aggregate) in grouping.aggregates.iter().enumerate() {
        let reaggregates_count =
            matches!(aggregate.kind, AggregateKind::Sum | AggregateKind::Max) && input_counts[0][argument_column];
        if reaggregates_count && stage.eviction_weight[0].is_none() {
            stage.eviction_weight[0] = Some(index);
        }
        stage.reaggregates_counts.push(reaggregates_count);

        let creates_count = aggregate.result_type == Type::Integer
            && match aggregate.kind {
                AggregateKind::CountRows | AggregateKind::Count => true,
                AggregateKind::Sum => reads_stream,
                _ => false,
            };
        result_counts.push(reaggregates_count || creates_count);
        argument_column += aggregate.kind.argument_count();
    }
    result_counts
}
