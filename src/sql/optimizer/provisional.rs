//! Finds the alerts that can be raised before their windows have received all their flow records.
//!
//! A window of flow records stays open for a whole active timeout, but `sum(packets) > 100000` cannot become false once
//! it is true. Such an alert is also tested on the *provisional results* of its open windows.

use crate::packet::Source;
use crate::sql::physical::{
    AggregateKind, CountsOutput, Edge, Expr, ExprNode, Grouping, Op, Operation, Output, Stage, Target, Trigger,
};
use crate::sql::scalar::conditional::CASE;
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Type, word_to_float};

/// A row of a hopping window is added to each of its windows, so their number is limited.
const MAX_WINDOWS_PER_ROW: i64 = 20;
/// The functions that never decrease when their first argument increases.
const INCREASING_FUNCTIONS: [&str; 10] =
    ["round", "floor", "ceil", "ceiling", "trunc", "sqrt", "ln", "log2", "log10", "coalesce"];

/// How a value can change as more rows arrive. A condition increases if it can only change from false to true.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trend {
    Constant,
    Increasing,
    Decreasing,
    Unknown,
}

impl Trend {
    fn reversed(self) -> Trend {
        match self {
            Trend::Increasing => Trend::Decreasing,
            Trend::Decreasing => Trend::Increasing,
            other => other,
        }
    }

    /// The trend of a sum of two values, or of a disjunction.
    fn plus(self, other: Trend) -> Trend {
        match (self, other) {
            (Trend::Constant, trend) | (trend, Trend::Constant) => trend,
            _ if self == other => self,
            _ => Trend::Unknown,
        }
    }
}

/// Returns the indexes of the edges on which a stage may send provisional results to an alert.
pub fn find_provisional_edges(stages: &[Stage], edges: &[Edge], outputs: &[Output]) -> Vec<usize> {
    let is_provisional = |edge: &Edge| {
        let Target::Output(output) = edge.target else { return None };
        let key_columns = &outputs[output].life_cycle.as_ref()?.key_columns;
        let columns = column_trends(stages, edges, edge.origin.stage()?)?;
        let has_constant_key =
            key_columns.iter().all(|&column| trend(&edge.columns[column], &columns) == Trend::Constant);
        Some(
            has_constant_key
                && matches!(conjunction_trend(&edge.filter, &columns), Trend::Constant | Trend::Increasing),
        )
    };
    (0..edges.len()).filter(|&index| is_provisional(&edges[index]) == Some(true)).collect()
}

/// Returns the trend of each result column, if the stage is a windowed aggregation of flow records.
fn column_trends(stages: &[Stage], edges: &[Edge], stage_index: usize) -> Option<Vec<Trend>> {
    let stage = &stages[stage_index];
    let Operation::Aggregate(Grouping { trigger: Trigger::WindowEnd, keys, aggregates, hop, .. }) = &stage.operation
    else {
        return None;
    };
    let inputs: Vec<&Edge> = edges.iter().filter(|edge| edge.target.stage() == Some(stage_index)).collect();
    if !stage.reads_only_streams
        || stage.output_window.is_whole_input()
        || inputs.iter().all(|edge| edge.source() != Some(Source::Flows))
        || hop.is_some_and(|hop| hop.size_ns / hop.step_ns > MAX_WINDOWS_PER_ROW)
    {
        return None;
    }
    let mut trends = vec![Trend::Constant; 1 + keys.len()];
    let mut argument = trends.len();
    for aggregate in aggregates {
        use AggregateKind::{Count, CountRows, HyperLogLog, Max, Min, Sum, ValueCounts};
        trends.push(match aggregate.kind {
            CountRows | Count | Max | HyperLogLog | ValueCounts(CountsOutput::DistinctCount) => Trend::Increasing,
            Sum if inputs.iter().all(|edge| is_non_negative(&edge.columns[argument])) => Trend::Increasing,
            Min => Trend::Decreasing,
            _ => Trend::Unknown,
        });
        argument += aggregate.kind.argument_count();
    }
    Some(trends)
}

/// Returns whether an expression over the fields of a stream is certainly not negative. No field is.
fn is_non_negative(expr: &Expr) -> bool {
    let ExprNode::Apply(op, operands) = expr.node() else { return constant_sign(expr).is_none_or(|sign| sign >= 0.0) };
    let keeps_sign = match op {
        Op::Arithmetic(Arithmetic::Add | Arithmetic::Multiply | Arithmetic::Divide | Arithmetic::FloorDivide)
        | Op::ToFloat => true,
        Op::Call(call) => [CASE, "coalesce"].contains(&&*call.name),
        _ => false,
    };
    expr.ty() == Type::Boolean || (keeps_sign && operands.iter().all(is_non_negative))
}

/// Returns a number with the sign of a constant.
fn constant_sign(expr: &Expr) -> Option<f64> {
    let word = expr.as_constant()?.as_scalar().as_word()?;
    Some(if expr.ty() == Type::Float { word_to_float(word) } else { word as f64 })
}

fn conjunction_trend(conditions: &[Expr], columns: &[Trend]) -> Trend {
    conditions.iter().map(|condition| trend(condition, columns)).fold(Trend::Constant, Trend::plus)
}

fn trend(expr: &Expr, columns: &[Trend]) -> Trend {
    let (op, operands) = match expr.node() {
        ExprNode::Column(index) => return columns.get(*index).copied().unwrap_or(Trend::Unknown),
        ExprNode::Constant(_) => return Trend::Constant,
        ExprNode::Apply(Op::And, operands) => return conjunction_trend(operands, columns),
        ExprNode::Apply(Op::Quality | Op::SampleRate, _) => return Trend::Unknown,
        ExprNode::Apply(op, operands) => (op, operands),
    };
    let trends: Vec<Trend> = operands.iter().map(|operand| trend(operand, columns)).collect();
    if trends.iter().all(|&trend| trend == Trend::Constant) {
        return Trend::Constant;
    }
    let scaled = |trend: Trend, factor: &Expr| match (factor.node(), constant_sign(factor)) {
        (ExprNode::Apply(Op::ObservedSeconds, _), _) | (_, Some(0.0..)) => trend,
        (_, Some(_)) => trend.reversed(),
        (_, None) => Trend::Unknown,
    };
    match (op, &trends[..]) {
        (Op::Or | Op::ToFloat | Op::Arithmetic(Arithmetic::Add), _) => {
            trends.into_iter().fold(Trend::Constant, Trend::plus)
        }
        (Op::Not, &[operand]) => operand.reversed(),
        (
            Op::Arithmetic(Arithmetic::Subtract) | Op::Compare(Comparison::Greater | Comparison::GreaterOrEqual),
            &[left, right],
        ) => left.plus(right.reversed()),
        (Op::Compare(Comparison::Less | Comparison::LessOrEqual), &[left, right]) => right.plus(left.reversed()),
        (Op::Arithmetic(Arithmetic::Multiply), &[Trend::Constant, right]) => scaled(right, &operands[0]),
        (
            Op::Arithmetic(Arithmetic::Multiply | Arithmetic::Divide | Arithmetic::FloorDivide),
            &[left, Trend::Constant],
        ) => scaled(left, &operands[1]),
        (Op::Call(call), [first, others @ ..])
            if INCREASING_FUNCTIONS.contains(&&*call.name) && others.iter().all(|&trend| trend == Trend::Constant) =>
        {
            *first
        }
        _ => Trend::Unknown,
    }
}
