//! Finds the conditions that limit a join in time.
//!
//! A join must know when a row can no longer match, or it would keep every row for ever. Two kinds of condition provide
//! that limit:
//!
//! - An equality between temporal columns, such as `a.tb = b.tb`.
//! - A band, which limits the difference between two temporal columns from above and from below.
//!
//! To find a band, each comparison is rearranged into bounds on `right - left`, and the bounds on the same pair of
//! columns are intersected. For example:
//!
//! | Condition | Bounds on `b.time - a.time` |
//! |---|---|
//! | `b.time >= a.time` | at least 0 |
//! | `a.time + 5 > b.time` | at most 4 |
//! | `abs(a.time - b.time) <= 3` | from -3 to 3 |
//!
//! Together, these three conditions form the band from 0 to 3. The join still tests the conditions themselves, so a
//! band can safely be too wide, but it must never be too narrow.

use super::joined_inputs::{JoinedInputs, as_join_equality};
use crate::sql::binder::typing;
use crate::sql::logical::{LEFT, PlanGraph, RIGHT, split_offset};
use crate::sql::parser::Diagnostic;
use crate::sql::parser::ast::Ident;
use crate::sql::physical::{Expr, ExprNode, Op, Temporal};
use crate::types::Type;
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::time::MAX_PACKET_TIME;

/// The ends of a band must be closer to zero than this, so that the join's 64-bit arithmetic cannot overflow.
const MAX_BAND_DISTANCE: i128 = 1 << 61;
/// The number of leading bits of a value that a float operation is assumed to keep. A float has 53.
const RELIABLE_FLOAT_BITS: u32 = 50;

/// How a join is limited in time. `times` has the left and the right side's temporal expression.
pub enum TimeBound {
    /// Rows match only if their times are equal.
    Equal {
        times: [Expr; 2],
        /// The position of the equality among the join's conditions. A join of two results that each cover the whole
        /// input needs no such condition, and has a constant for each time.
        condition_index: Option<usize>,
    },
    /// Rows match only if `min <= right - left <= max`.
    Band { times: [Expr; 2], min: i64, max: i64 },
}

/// Finds the best time bound among `conditions`: the equality with the shortest windows, or else the narrowest band.
pub fn find_time_bound(graph: &PlanGraph, sides: [&JoinedInputs; 2], conditions: &[Expr]) -> Option<TimeBound> {
    find_finest_equality(graph, sides, conditions)
        .or_else(|| find_narrowest_band(graph, sides, conditions))
        .or_else(|| whole_input_bound(graph, sides))
}

fn find_finest_equality(graph: &PlanGraph, sides: [&JoinedInputs; 2], conditions: &[Expr]) -> Option<TimeBound> {
    let equalities = conditions.iter().enumerate().filter_map(|(index, condition)| {
        let times = as_join_equality(sides, condition)?;
        let window_ns = common_temporal(graph, sides, &times)?.window_ns();
        Some((window_ns, TimeBound::Equal { times, condition_index: Some(index) }))
    });
    equalities.min_by_key(|(window_ns, _)| *window_ns).map(|(_, bound)| bound)
}

fn find_narrowest_band(graph: &PlanGraph, sides: [&JoinedInputs; 2], conditions: &[Expr]) -> Option<TimeBound> {
    let differences: Vec<Difference> =
        conditions.iter().filter_map(|condition| as_difference(sides, condition)).collect();
    let bands = differences.iter().filter_map(|Difference { operands: times, .. }| {
        let temporal = common_temporal(graph, sides, times)?;
        // Each use of a float widens the band by the largest error that rounding could cause at any time.
        let rounding_error = 1 + i128::from(temporal.value_at(MAX_PACKET_TIME).unsigned_abs() >> RELIABLE_FLOAT_BITS);
        let same_times = || differences.iter().filter(|other| other.operands == *times);
        let min =
            same_times().filter_map(|other| Some(other.bounds.min? - other.float_count * rounding_error)).max()?;
        let max =
            same_times().filter_map(|other| Some(other.bounds.max? + other.float_count * rounding_error)).min()?;
        if min.abs().max(max.abs()) >= MAX_BAND_DISTANCE {
            return None;
        }
        // Bands can be in different units, so they are compared by how long the join would keep a row.
        let retention_ns = temporal.window_ns() as f64 + (max - min + 1) as f64 / temporal.rate_per_ns();
        Some((retention_ns, TimeBound::Band { times: times.clone(), min: min as i64, max: max as i64 }))
    });
    bands.min_by(|(a_ns, _), (b_ns, _)| a_ns.total_cmp(b_ns)).map(|(_, bound)| bound)
}

/// If both sides emit their rows only at the end of the input, all the rows can share a single pane.
fn whole_input_bound(graph: &PlanGraph, sides: [&JoinedInputs; 2]) -> Option<TimeBound> {
    let mut branches = sides.iter().flat_map(|side| &side.rows.branches);
    branches
        .all(|branch| branch.origin.stage().is_some_and(|stage| graph.stages[stage].output_window.is_whole_input()))
        .then(|| TimeBound::Equal { times: [Expr::integer(0), Expr::integer(0)], condition_index: None })
}

/// How the left and the right expression grow with time, if both are temporal.
fn temporal_pair(graph: &PlanGraph, sides: [&JoinedInputs; 2], times: &[Expr; 2]) -> Option<[Temporal; 2]> {
    Some([graph.temporal(&sides[LEFT].rows, &times[LEFT])?, graph.temporal(&sides[RIGHT].rows, &times[RIGHT])?])
}

/// How the left expression grows with time, if both expressions are temporal and grow at the same rate.
fn common_temporal(graph: &PlanGraph, sides: [&JoinedInputs; 2], times: &[Expr; 2]) -> Option<Temporal> {
    let [left, right] = temporal_pair(graph, sides, times)?;
    left.has_same_rate(&right).then_some(left)
}

/// Inclusive bounds on an integer. `None` means that there is no bound at that end.
#[derive(Clone, Copy)]
struct IntegerBounds {
    min: Option<i128>,
    max: Option<i128>,
}

impl IntegerBounds {
    /// The bounds on an integer `x` for which `x op value` is true.
    fn from_comparison(op: Comparison, value: i128) -> Option<IntegerBounds> {
        let (min, max) = match op {
            Comparison::Equal => (Some(value), Some(value)),
            Comparison::Less => (None, Some(value - 1)),
            Comparison::LessOrEqual => (None, Some(value)),
            Comparison::Greater => (Some(value + 1), None),
            Comparison::GreaterOrEqual => (Some(value), None),
            Comparison::NotEqual => return None,
        };
        Some(IntegerBounds { min, max })
    }

    /// Turns bounds on `x` into bounds on `sign * x`, where `sign` is 1 or -1.
    fn with_sign(self, sign: i128) -> IntegerBounds {
        if sign > 0 { self } else { IntegerBounds { min: self.max.map(|max| -max), max: self.min.map(|min| -min) } }
    }

    /// The narrowest bounds that include both `self` and `other`.
    fn hull(self, other: IntegerBounds) -> IntegerBounds {
        IntegerBounds {
            min: self.min.zip(other.min).map(|(a, b)| a.min(b)),
            max: self.max.zip(other.max).map(|(a, b)| a.max(b)),
        }
    }
}

/// An expression rearranged as a constant plus a sum of terms.
#[derive(Default)]
struct LinearSum {
    terms: Vec<SignedTerm>,
    constant: i128,
    /// The number of floats involved, each of which can add a rounding error.
    float_count: i128,
}

/// An expression that a [`LinearSum`] adds or subtracts.
struct SignedTerm {
    expr: Expr,
    /// 1 or -1.
    sign: i128,
}

impl LinearSum {
    /// Adds `sign * expr` to the sum.
    fn add(&mut self, expr: &Expr, sign: i128) {
        if let Some(constant) = expr.as_integer_constant() {
            self.constant += sign * i128::from(constant);
        } else if let Some(constant) = typing::float_constant(expr) {
            self.constant += sign * i128::from(constant as i64);
            self.float_count += 1;
        } else if let Some((op @ (Arithmetic::Add | Arithmetic::Subtract), left, right)) = expr.as_arithmetic() {
            self.add(left, sign);
            self.add(right, if op == Arithmetic::Add { sign } else { -sign });
        } else if let Some((Arithmetic::Multiply, inner, factor)) = expr.as_arithmetic()
            && let Some(factor_value) = factor.as_integer_constant()
        {
            // `(tb + 1) * 60` becomes the term `tb * 60` and the constant 60.
            let (base, offset) = split_offset(inner);
            self.constant += sign * (offset * i128::from(factor_value)).clamp(-MAX_BAND_DISTANCE, MAX_BAND_DISTANCE);
            let product =
                Expr::apply(Op::Arithmetic(Arithmetic::Multiply), vec![base.clone(), factor.clone()], expr.ty());
            self.terms.push(SignedTerm { expr: product, sign });
        } else if let ExprNode::Apply(Op::ToFloat, operands) = expr.node() {
            self.add(&operands[0], sign);
        } else {
            self.terms.push(SignedTerm { expr: expr.clone(), sign });
        }
    }
}

/// Bounds on `right - left`, where `left` and `right` are expressions from the two sides of a join.
struct Difference {
    /// `[left, right]`. The expressions are not necessarily temporal.
    operands: [Expr; 2],
    bounds: IntegerBounds,
    /// See [`LinearSum::float_count`].
    float_count: i128,
}

/// Rearranges a comparison, or an OR of comparisons, as bounds on the difference between the two sides.
fn as_difference(sides: [&JoinedInputs; 2], condition: &Expr) -> Option<Difference> {
    match condition.node() {
        ExprNode::Apply(Op::Compare(op), operands) => comparison_as_difference(sides, *op, &operands[0], &operands[1]),
        // An OR bounds a difference only if every one of its terms bounds that same difference.
        ExprNode::Apply(Op::Or, terms) => {
            let (first, rest) = terms.split_first()?;
            let mut combined = as_difference(sides, first)?;
            for term in rest {
                let next = as_difference(sides, term).filter(|next| next.operands == combined.operands)?;
                combined.bounds = combined.bounds.hull(next.bounds);
                combined.float_count = combined.float_count.max(next.float_count);
            }
            Some(combined)
        }
        _ => None,
    }
}

/// Rearranges `a op b` as bounds on the difference between the two sides.
fn comparison_as_difference(sides: [&JoinedInputs; 2], op: Comparison, a: &Expr, b: &Expr) -> Option<Difference> {
    // Rearrange `a op b` as `terms op -constant`.
    let mut sum = LinearSum { float_count: i128::from(a.ty() == Type::Float), ..LinearSum::default() };
    sum.add(a, 1);
    sum.add(b, -1);
    let mut bounds = IntegerBounds::from_comparison(op, -sum.constant)?;

    // A single term can involve both sides only as `abs(x)`. If `abs(x) <= max`, then `-max <= x <= max`.
    if let [term] = &sum.terms[..] {
        let max = bounds.with_sign(term.sign).max?;
        let mut inner = LinearSum { float_count: sum.float_count, ..LinearSum::default() };
        inner.add(&term.expr.as_call_of("abs")?[0], 1);
        bounds = IntegerBounds { min: Some(-max - inner.constant), max: Some(max - inner.constant) };
        sum = inner;
    }

    // Exactly two terms must remain, one from each side, with opposite signs.
    sum.terms.sort_by_key(|term| sides[RIGHT].can_evaluate(&term.expr));
    let [left, right] = <[SignedTerm; 2]>::try_from(sum.terms).ok()?;
    if !sides[LEFT].can_evaluate(&left.expr) || !sides[RIGHT].can_evaluate(&right.expr) || left.sign == right.sign {
        return None;
    }
    let bounds = bounds.with_sign(right.sign);
    Some(Difference { operands: [left.expr, right.expr], bounds, float_count: sum.float_count })
}

/// The error for a join without a time bound. The help suggests a condition that uses the query's own columns.
pub fn missing_time_bound_error(
    graph: &PlanGraph,
    input_names: [&Ident; 2],
    sides: [&JoinedInputs; 2],
    conditions: &[Expr],
) -> Diagnostic {
    let span = input_names[RIGHT].span;
    let compared_times: Vec<[Temporal; 2]> = conditions
        .iter()
        .filter_map(|condition| {
            as_join_equality(sides, condition).or_else(|| Some(as_difference(sides, condition)?.operands))
        })
        .filter_map(|times| temporal_pair(graph, sides, &times))
        .collect();
    if compared_times.iter().any(|[left, right]| !left.has_same_rate(right)) {
        return Diagnostic::new(span, "this join compares times in different units, so their difference has no bound")
            .with_help("divide the time with the smaller unit so that the units match, as in `a.time/60 = b.tb`");
    }

    let first_time_column = sides.map(|side| {
        let index =
            side.columns.iter().find(|&&index| graph.temporal(&side.rows, &side.rows.column(index)).is_some())?;
        Some(&side.rows.schema[*index].name)
    });
    let help = match first_time_column {
        [Some(left), Some(right)] => {
            let band = format!("`{right} BETWEEN {left} AND {left} + 5`");
            if compared_times.is_empty() {
                format!("add a condition on two time columns, such as `{left} = {right}` or {band}")
            } else {
                format!("limit the time difference in both directions, as in {band}")
            }
        }
        [left, _] => {
            let name = &input_names[if left.is_none() { LEFT } else { RIGHT }].text;
            format!("`{name}` has no time column; group it by `time/60 AS tb`, select `tb`, and join on `tb`")
        }
    };
    Diagnostic::new(span, "this join has no bound on time, so it would keep every row for ever").with_help(help)
}
