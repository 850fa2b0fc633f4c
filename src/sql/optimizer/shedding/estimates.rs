//! Decides whether a stage's results are still estimates when its input is incomplete, or only lower bounds.
//!
//! The table "The quality of sampled results" in `docs/overload.md` lists the same rules for users.

use super::keys::needs_complete_groups;
use crate::sql::physical::{
    Aggregate, AggregateKind, CountsOutput, Edge, Expr, ExprNode, MissingRowTolerance, Op, Operation, Stage,
};
use crate::types::{RangeTest, Type};

/// Whether applying the sampling weights turns every result of the operation into an estimate.
pub fn can_scale(operation: &Operation) -> bool {
    let Operation::Aggregate(grouping) = operation else { return false };
    let reads_stream = true;
    // The first and last times in a log describe its rows, and must not turn the log's sums into lower bounds.
    let is_logged_time = |aggregate: &Aggregate| {
        grouping.fold.is_some()
            && aggregate.argument_type == Type::Timestamp
            && matches!(aggregate.kind, AggregateKind::Min | AggregateKind::Max)
    };
    let is_estimable = |aggregate: &Aggregate| is_estimable_from_sample(aggregate.kind) || is_logged_time(aggregate);
    !needs_complete_groups(operation, reads_stream) && grouping.query_aggregates().iter().all(is_estimable)
}

/// Whether an aggregate of a weighted sample estimates the aggregate of all the rows. That is not true of extremes or
/// distinct counts, for example, which describe only the sample.
fn is_estimable_from_sample(kind: AggregateKind) -> bool {
    use AggregateKind::{
        Average, Count, CountMin, CountRows, FrequentValues, Margin, Moment, SampleRate, Sum, ValueCounts,
    };
    match kind {
        CountRows | Count | Sum | Average | Margin(_) | SampleRate | Moment(_) | FrequentValues(_) | CountMin => true,
        AggregateKind::QuantileSketch => true,
        AggregateKind::Registered(definition) => definition.uses_weights,
        ValueCounts(output) => matches!(output, CountsOutput::Mode | CountsOutput::Percentile { .. }),
        _ => false,
    }
}

/// Determines whether the results of `stage` are still estimates when small groups are missing from the rows of `edge`.
///
/// The maximum of some counts is unaffected, because the heaviest groups are present. The sum of some counts is an
/// estimate after sampling, because the scaled counts compensate for the missing groups. After eviction nothing
/// compensates, so that sum is too low.
pub fn missing_row_tolerance(stage: &Stage, edge: &Edge) -> MissingRowTolerance {
    if edge.origin.stage().is_none() {
        return MissingRowTolerance::ALWAYS;
    }
    match &stage.operation {
        Operation::Aggregate(grouping) => {
            let mut tolerance = MissingRowTolerance::ALWAYS;
            for (aggregate, &reaggregates_count) in grouping.aggregates.iter().zip(&stage.reaggregates_counts) {
                match aggregate.kind {
                    // `margin()` and `sample_rate()` only describe the sampling.
                    AggregateKind::Margin(_) | AggregateKind::SampleRate => {}
                    AggregateKind::Max if reaggregates_count => {}
                    _ if reaggregates_count => tolerance.after_eviction = false,
                    _ => return MissingRowTolerance::NEVER,
                }
            }
            tolerance
        }
        // An outer join cannot distinguish a row that is missing from a row that never existed.
        Operation::Join(join) if join.kind.keeps_unmatched(0) || join.kind.keeps_unmatched(1) => {
            MissingRowTolerance::NEVER
        }
        Operation::GroupSample(_) => MissingRowTolerance::NEVER,
        // The weights of a sample cannot stand for rows that were evicted before it.
        Operation::RowSample(_) => MissingRowTolerance { after_eviction: false, ..MissingRowTolerance::ALWAYS },
        Operation::Join(_) | Operation::Over(_) | Operation::Connections(_) | Operation::TopN { .. } => {
            MissingRowTolerance::ALWAYS
        }
    }
}

/// Returns, for each stage, whether any consumer filters the stage's results for an aggregate that is 0 or NULL. In a
/// sample, that can happen by chance.
pub fn find_zero_count_tests(stages: &[Stage], edges: &[Edge]) -> Vec<bool> {
    let mut has_test = vec![false; stages.len()];
    for edge in edges {
        if let Some(origin) = edge.origin.stage() {
            has_test[origin] |= edge.filter.iter().any(|condition| tests_for_zero_count(&stages[origin], condition));
        }
    }
    has_test
}

/// Whether a condition on the results of `stage` includes a term such as `n = 0`, `n < 1` or `n IS NULL`.
fn tests_for_zero_count(stage: &Stage, condition: &Expr) -> bool {
    let is_aggregate =
        |expr: &Expr| matches!(expr.node(), ExprNode::Column(column) if *column > stage.operation.key_count());
    if let Some((subject, RangeTest { low, high, is_within, .. })) = condition.as_range_test() {
        let accepts = |count: i64| (low..=high).contains(&count) == is_within;
        return is_aggregate(subject) && accepts(0) && !accepts(1);
    }
    match condition.node() {
        ExprNode::Apply(Op::IsNull, operands) => is_aggregate(&operands[0]),
        ExprNode::Apply(Op::And | Op::Or, terms) => terms.iter().any(|term| tests_for_zero_count(stage, term)),
        _ => false,
    }
}
