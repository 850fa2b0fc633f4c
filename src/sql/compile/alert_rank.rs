//! Chooses the column by which an output's rows are ranked. An alert's keys compete for room and for the alert's `cap`, and
//! the rows of a large window compete for room in the console.

use crate::sql::physical::{Edge, Expr, ExprNode, Op, Operation, Output, RankColumn, Stage, Target};
use crate::types::Type;
use crate::types::arithmetic::Comparison;

/// Sets the rank column of every alert that has a key, and of every output that has no ORDER BY.
pub fn choose_rank_columns(stages: &[Stage], edges: &[Edge], outputs: &mut [Output]) {
    for (output_index, output) in outputs.iter_mut().enumerate() {
        let edge = edges.iter().find(|edge| edge.target == Target::Output(output_index));
        let rank_column = edge.and_then(|edge| choose_rank_column(stages, edge, output));
        output.rank_column = rank_column.filter(|_| !output.has_order_by);
        if let Some(life_cycle) = &mut output.life_cycle {
            life_cycle.rank_column = rank_column;
        }
    }
}

/// Prefers the first selected number that the alert's condition compares with a threshold. Otherwise takes the first
/// selected number that is not a time or a grouping key.
fn choose_rank_column(stages: &[Stage], edge: &Edge, output: &Output) -> Option<RankColumn> {
    let key_columns = output.life_cycle.as_ref().map_or(&[][..], |life_cycle| &life_cycle.key_columns);
    let grouping_key_count = match edge.origin.stage().map(|stage| &stages[stage].operation) {
        Some(Operation::Aggregate(grouping)) => Some(grouping.keys.len()),
        _ => None,
    };
    // An aggregation's columns are its window, its keys, and then its aggregates.
    let is_measurement = |expr: &Expr| expr.columns().iter().any(|&column| Some(column) > grouping_key_count);
    let candidates: Vec<usize> = (0..output.columns.len())
        .filter(|&column| matches!(output.columns[column].1, Type::Integer | Type::Float | Type::Duration))
        .filter(|&column| !output.is_temporal[column] && !key_columns.contains(&column))
        .filter(|&column| is_measurement(&edge.columns[column]))
        .collect();

    let mut thresholds = Vec::new();
    edge.filter.iter().for_each(|condition| collect_thresholds(condition, &mut thresholds));
    let compared = thresholds.iter().find_map(|&(subject, is_lower_worse)| {
        let has_same_inputs = |&&column: &&usize| edge.columns[column].columns() == subject.columns();
        Some(RankColumn { column: *candidates.iter().find(has_same_inputs)?, is_lower_worse })
    });
    compared.or_else(|| Some(RankColumn { column: *candidates.first()?, is_lower_worse: false }))
}

/// Appends the subject of each inequality in a condition, and whether the condition holds for its low values.
fn collect_thresholds<'a>(condition: &'a Expr, thresholds: &mut Vec<(&'a Expr, bool)>) {
    let ExprNode::Apply(op, operands) = condition.node() else { return };
    let is_less = match op {
        Op::And | Op::Or => return operands.iter().for_each(|operand| collect_thresholds(operand, thresholds)),
        Op::Compare(Comparison::Less | Comparison::LessOrEqual) => true,
        Op::Compare(Comparison::Greater | Comparison::GreaterOrEqual) => false,
        _ => return,
    };
    match &operands[..] {
        [threshold, subject] if threshold.as_constant().is_some() => thresholds.push((subject, !is_less)),
        [subject, _] => thresholds.push((subject, is_less)),
        _ => {}
    }
}
