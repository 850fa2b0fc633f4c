//! Finds what bounds a join in time: an equality of temporal columns, or a band between two.

use super::graph::{Graph, split_offset};
use super::join::Part;
use crate::sql::parser::Diagnostic;
use crate::sql::parser::ast::Name;
use crate::sql::physical::{Expr, Kind, Op, Temporal};
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::time::LATEST;
use crate::types::{Type, Value, word_to_float};

/// No band is wider, so that its arithmetic cannot overflow.
const FURTHEST: i128 = 1 << 61;

pub enum TimeBound {
    /// With the place of the condition that says so. Two results of the whole input need none.
    Equal { pair: [Expr; 2], condition: Option<usize> },
    /// The right's value is at least `least` and at most `most` over the left's.
    Band { pair: [Expr; 2], least: i64, most: i64 },
}

/// Reads a condition as an equality between the two parts.
pub fn equality(sides: [&Part; 2], condition: &Expr) -> Option<[Expr; 2]> {
    let Kind::Apply(Op::Compare(Comparison::Equal), operands) = condition.kind() else { return None };
    let is_of = |side: usize, expr: &Expr| sides[side].owns(expr) && expr.value().is_none();
    let between = |a: &Expr, b: &Expr| (is_of(0, a) && is_of(1, b)).then(|| [a.clone(), b.clone()]);
    between(&operands[0], &operands[1]).or_else(|| between(&operands[1], &operands[0]))
}

fn temporals(graph: &Graph, sides: [&Part; 2], pair: &[Expr; 2]) -> Option<[Temporal; 2]> {
    Some([graph.temporal(&sides[0].rows, &pair[0])?, graph.temporal(&sides[1].rows, &pair[1])?])
}

/// An expression added up as signed terms and a constant.
#[derive(Default)]
struct Linear {
    terms: Vec<(Expr, i128)>,
    constant: i128,
    /// How far floats may have put it out.
    slack: i128,
}

impl Linear {
    fn add(&mut self, expr: &Expr, sign: i128) {
        let float = expr.value().filter(|value| value.ty == Type::Float).and_then(Value::word).map(word_to_float);
        match (expr.whole().or(float.map(|x| x as i64)), expr.as_arithmetic(), expr.kind()) {
            (Some(constant), ..) => {
                (self.constant, self.slack) =
                    (self.constant + sign * i128::from(constant), self.slack + i128::from(float.is_some()))
            }
            (_, Some((op @ (Arithmetic::Add | Arithmetic::Subtract), a, b)), _) => {
                self.add(a, sign);
                self.add(b, if op == Arithmetic::Add { sign } else { -sign });
            }
            // `(tb + 1) * 60` is a minute after `tb * 60`.
            (_, Some((Arithmetic::Multiply, inner, factor)), _) if factor.whole().is_some() => {
                let (base, offset) = split_offset(inner);
                self.constant += sign * (offset * i128::from(factor.whole().unwrap_or(0))).clamp(-FURTHEST, FURTHEST);
                self.terms.push((
                    Expr::apply(Op::Arithmetic(Arithmetic::Multiply), vec![base.clone(), factor.clone()], expr.ty()),
                    sign,
                ));
            }
            (.., Kind::Apply(Op::ToFloat, operands)) => self.add(&operands[0], sign),
            _ => self.terms.push((expr.clone(), sign)),
        }
    }
}

/// Bounds on the right's value less the left's, and how far floats may have put them out.
struct Difference {
    pair: [Expr; 2],
    bounds: [Option<i128>; 2],
    slack: i128,
}

fn difference(sides: [&Part; 2], condition: &Expr) -> Option<Difference> {
    let (op, operands) = match condition.kind() {
        Kind::Apply(Op::Compare(op), operands) => (op, operands),
        Kind::Apply(Op::Or, terms) => {
            let hull = |a: Option<Difference>, b: Option<Difference>| {
                let (a, b) = a.zip(b).filter(|(a, b)| a.pair == b.pair)?;
                let either = |end: usize, outer: fn(i128, i128) -> i128| Some(outer(a.bounds[end]?, b.bounds[end]?));
                Some(Difference {
                    bounds: [either(0, i128::min), either(1, i128::max)],
                    slack: a.slack.max(b.slack),
                    pair: b.pair,
                })
            };
            return terms.iter().map(|term| difference(sides, term)).reduce(hull)?;
        }
        _ => return None,
    };
    let mut sum = Linear { slack: (operands[0].ty() == Type::Float).into(), ..Linear::default() };
    sum.add(&operands[0], 1);
    sum.add(&operands[1], -1);
    // These are bounds on the sum of the terms.
    let mut bounds = match op {
        Comparison::Equal => [Some(-sum.constant); 2],
        Comparison::Less => [None, Some(-sum.constant - 1)],
        Comparison::LessOrEqual => [None, Some(-sum.constant)],
        Comparison::Greater => [Some(1 - sum.constant), None],
        Comparison::GreaterOrEqual => [Some(-sum.constant), None],
        Comparison::NotEqual => return None,
    };
    let negated = |[least, most]: [Option<i128>; 2]| [most, least].map(|bound| bound.map(|bound| -bound));
    if let [(only, sign)] = sum.terms.clone().as_slice() {
        let most = if *sign > 0 { bounds } else { negated(bounds) }[1]?;
        sum = Linear { slack: sum.slack, ..Linear::default() };
        sum.add(&only.operands_of("abs")?[0], 1);
        bounds = [Some(-most - sum.constant), Some(most - sum.constant)];
    }
    sum.terms.sort_by_key(|(term, _)| sides[1].owns(term));
    let [(left, left_sign), (right, sign)] = <[_; 2]>::try_from(sum.terms).ok()?;
    let is_between = sides[0].owns(&left) && sides[1].owns(&right) && left_sign == -sign;
    is_between.then(|| Difference {
        pair: [left, right],
        bounds: if sign > 0 { bounds } else { negated(bounds) },
        slack: sum.slack,
    })
}

/// The finest equality, or else the narrowest band.
pub fn find(graph: &Graph, sides: [&Part; 2], conditions: &[Expr]) -> Option<TimeBound> {
    let length =
        |pair: &[Expr; 2]| temporals(graph, sides, pair).filter(|[a, b]| a.has_pace_of(b)).map(|[a, _]| a.length());
    let equalities = conditions.iter().enumerate().filter_map(|(at, condition)| {
        let pair = equality(sides, condition)?;
        Some((length(&pair)?, TimeBound::Equal { pair, condition: Some(at) }))
    });
    let differences: Vec<_> = conditions.iter().filter_map(|condition| difference(sides, condition)).collect();
    let bands = differences.iter().filter_map(|Difference { pair, .. }| {
        // The conditions are tested all the same, so a band may be too wide but never too narrow.
        let rounding = 1 + i128::from(temporals(graph, sides, pair)?[0].value_at(LATEST).unsigned_abs() >> 50);
        let bounds = |end: usize| {
            let alike = differences.iter().filter(|other| other.pair == *pair);
            alike.filter_map(move |other| Some(other.bounds[end]? + [-1, 1][end] * other.slack * rounding))
        };
        let [least, most] = [bounds(0).max()?, bounds(1).min()?];
        let is_sane = least.abs().max(most.abs()) < FURTHEST;
        Some((
            length(pair).filter(|_| is_sane)? as f64
                + (most - least + 1) as f64 / temporals(graph, sides, pair)?[0].pace(),
            TimeBound::Band { pair: pair.clone(), least: least as i64, most: most as i64 },
        ))
    });
    let is_whole = |part: &Part| {
        part.rows
            .branches
            .iter()
            .all(|branch| branch.origin.stage().is_some_and(|stage| graph.stages[stage].closes.is_never()))
    };
    let whole = || {
        sides
            .into_iter()
            .all(is_whole)
            .then(|| TimeBound::Equal { pair: [Expr::integer(0), Expr::integer(0)], condition: None })
    };
    equalities
        .min_by_key(|(length, _)| *length)
        .map(|(_, bound)| bound)
        .or_else(|| bands.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, bound)| bound))
        .or_else(whole)
}

/// Says why there is no bound, and how to add one.
pub fn missing(graph: &Graph, names: [&Name; 2], sides: [&Part; 2], conditions: &[Expr]) -> Diagnostic {
    let pairs = conditions
        .iter()
        .filter_map(|condition| equality(sides, condition).or_else(|| Some(difference(sides, condition)?.pair)));
    let compared: Vec<_> = pairs.filter_map(|pair| temporals(graph, sides, &pair)).collect();
    if compared.iter().any(|[a, b]| !a.has_pace_of(b)) {
        return Diagnostic::at(names[1].span, "this join equates times in different units, which drift apart for ever")
            .help("divide the finer one until both count windows of the same length");
    }
    let error = Diagnostic::at(names[1].span, "this join has no bound on time, so it would keep every row for ever");
    let example = sides.map(|part| {
        let mut temporal =
            part.owned.iter().filter(|&&index| graph.temporal(&part.rows, &part.rows.column(index)).is_some());
        temporal.next().map(|&index| &part.rows.names[index].name)
    });
    error.help(match example {
        [Some(left), Some(right)] if compared.is_empty() => {
            format!("equate two time columns, as in `{left} = {right}`, or give a band, as in `{right} BETWEEN {left} AND {left} + 5`")
        }
        [Some(left), Some(right)] => format!("bound it at both ends, as in `{right} BETWEEN {left} AND {left} + 5`"),
        _ => {
            let lacking = &names[usize::from(example[0].is_some())].text;
            format!("`{lacking}` has no time column; group it by `time/60 AS tb`, select `tb`, and equate that")
        }
    })
}
