//! Plans FROM and WHERE: pushes conditions down to their inputs, and joins the inputs two at a time.

use std::collections::BTreeSet;

use super::expr::position_or_push;
use super::graph::{Feed, Graph, Owner};
use super::relation::{Named, Relation};
use super::{Expr, Kind, Op, Operation, Temporal};
use crate::data::Type;
use crate::data::arithmetic::{Arithmetic, Comparison};
use crate::gsql::Diagnostic;
use crate::gsql::ast::Name;

/// Some of the inputs, joined. Its relation has an entry for every column of the query's inputs,
/// of which those in `owned` are real.
struct Part {
    rows: Relation,
    owned: BTreeSet<usize>,
}

/// An equality between two parts, each side over its own origin's columns.
type Equality = [Expr; 2];

/// The rows of the inputs that pass the conditions, with the inputs' columns numbered in one run.
/// Only the columns in `needed` are sure to be there.
pub fn plan(
    graph: &mut Graph,
    owner: Owner,
    inputs: &[(&Name, Relation)],
    mut conditions: Vec<Expr>,
    needed: &BTreeSet<usize>,
) -> Result<Relation, Diagnostic> {
    let qualified = |(name, rows): &(&Name, Relation)| {
        let columns =
            rows.columns.iter().map(|column| Named::new(format!("{}.{}", name.text, column.name), column.expr.clone()));
        columns.collect::<Vec<_>>()
    };
    let all_columns: Vec<Named> = inputs.iter().flat_map(qualified).collect();
    let mut first_column = 0;
    let mut parts = Vec::new();
    for (name, rows) in inputs {
        let owned = (first_column..first_column + rows.columns.len()).collect();
        first_column += rows.columns.len();
        let mut part = Part { rows: Relation { columns: all_columns.clone(), ..rows.clone() }, owned };
        part.take_own(&mut conditions);
        parts.push((*name, part));
    }

    let mut joined = parts.remove(0).1;
    while !parts.is_empty() {
        let bounded = parts
            .iter()
            .enumerate()
            .find_map(|(at, (_, part))| Some((at, bound(graph, [&joined, part], &conditions)?)));
        let Some((at, (condition, window, temporals))) = bounded else {
            return Err(unbounded(graph, [inputs[0].0, parts[0].0], [&joined, &parts[0].1], &conditions));
        };
        conditions.remove(condition);
        let sides = [joined, parts.remove(at).1];
        let mut equalities = vec![window];
        conditions
            .retain(|condition| equality([&sides[0], &sides[1]], condition).map(|key| equalities.push(key)).is_none());
        let needed = needed.iter().copied().chain(conditions.iter().flat_map(Expr::columns)).collect();
        joined = join(graph, owner, sides, &equalities, temporals, &needed);
        joined.take_own(&mut conditions);
    }
    Ok(joined.rows)
}

impl Part {
    fn owns(&self, expr: &Expr) -> bool {
        expr.columns().iter().all(|column| self.owned.contains(column))
    }

    /// Takes over the conditions that need no other input.
    fn take_own(&mut self, conditions: &mut Vec<Expr>) {
        for condition in conditions.extract_if(.., |condition| self.owns(condition)).collect::<Vec<_>>() {
            self.rows.keep(&self.rows.resolve(&condition));
        }
    }
}

/// Reads a condition as an equality between the two parts.
fn equality(sides: [&Part; 2], condition: &Expr) -> Option<Equality> {
    let Kind::Apply(Op::Compare(Comparison::Equal), operands) = condition.kind() else { return None };
    let between = |a: &Expr, b: &Expr| {
        (sides[0].owns(a) && sides[1].owns(b)).then(|| [sides[0].rows.resolve(a), sides[1].rows.resolve(b)])
    };
    between(&operands[0], &operands[1]).or_else(|| between(&operands[1], &operands[0]))
}

/// Rewrites `a - b = 1` as `a = b + 1`.
fn isolate_difference(condition: &Expr) -> Option<Expr> {
    let Kind::Apply(equal @ Op::Compare(Comparison::Equal), operands) = condition.kind() else { return None };
    let [difference, offset] = if operands[0].value().is_some() { [1, 0] } else { [0, 1] }.map(|at| &operands[at]);
    let (Arithmetic::Subtract, a, b) = difference.as_arithmetic()? else { return None };
    offset.whole().filter(|_| a.ty() == b.ty())?;
    let shifted = Expr::apply(Op::Arithmetic(Arithmetic::Add), vec![b.clone(), offset.clone()], b.ty());
    Some(Expr::test(equal.clone(), [a.clone(), shifted]))
}

fn temporal_equality(graph: &Graph, sides: [&Part; 2], condition: &Expr) -> Option<(Equality, [Temporal; 2])> {
    let pair = equality(sides, condition).or_else(|| equality(sides, &isolate_difference(condition)?))?;
    let temporals = [graph.temporal(sides[0].rows.origin, &pair[0])?, graph.temporal(sides[1].rows.origin, &pair[1])?];
    Some((pair, temporals))
}

/// The condition that bounds the join most tightly in time.
fn bound(graph: &Graph, sides: [&Part; 2], conditions: &[Expr]) -> Option<(usize, Equality, [Temporal; 2])> {
    let bounds = conditions.iter().enumerate().filter_map(|(at, condition)| {
        let (pair, temporals) = temporal_equality(graph, sides, condition)?;
        temporals[0].has_pace_of(&temporals[1]).then_some((at, pair, temporals))
    });
    bounds.min_by_key(|(_, _, temporals)| temporals[0].length())
}

fn unbounded(graph: &Graph, names: [&Name; 2], sides: [&Part; 2], conditions: &[Expr]) -> Diagnostic {
    if conditions.iter().any(|condition| temporal_equality(graph, sides, condition).is_some()) {
        return Diagnostic::at(names[1].span, "this join equates times in different units, which drift apart for ever")
            .help("divide the finer one until both count windows of the same length");
    }
    let error = Diagnostic::at(names[1].span, "this join has no bound on time, so it would keep every row for ever");
    let example = sides.map(|part| {
        let mut columns = part.owned.iter().map(|&index| &part.rows.columns[index]);
        columns.find(|column| graph.temporal(part.rows.origin, &column.expr).is_some()).map(|column| &column.name)
    });
    error.help(match example {
        [Some(left), Some(right)] => {
            format!("equate two time columns, as in `{left} = {right}` or `{left} = {right} + 1`")
        }
        _ => {
            let lacking = &names[usize::from(example[0].is_some())].text;
            format!("`{lacking}` has no time column; group it by `time/60 AS tb`, select `tb`, and equate that")
        }
    })
}

/// Adds the stage. The first equality is its window, and the others are its key.
fn join(
    graph: &mut Graph,
    owner: Owner,
    mut sides: [Part; 2],
    equalities: &[Equality],
    temporals: [Temporal; 2],
    needed: &BTreeSet<usize>,
) -> Part {
    for (side, part) in sides.iter_mut().enumerate() {
        // NULL equals nothing, though a table would file it like any other key.
        let keys = equalities[1..].iter().map(|pair| pair[side].clone());
        keys.for_each(|key| part.rows.keep(&Expr::test(Op::Not, [Expr::test(Op::IsNull, [key])])));
    }
    let closes = temporals[0].both(&temporals[1]);
    let mut columns = sides[0].rows.columns.clone();
    let (mut feeds, mut shapes) = (Vec::new(), Vec::new());
    for (side, (part, window)) in sides.iter().zip(temporals).enumerate() {
        let mut feed =
            Feed { rows: &part.rows, columns: equalities.iter().map(|pair| pair[side].clone()).collect(), window };
        for &index in part.owned.intersection(needed) {
            let expr = part.rows.columns[index].expr.clone();
            let ty: Type = expr.ty();
            columns[index].expr = Expr::column(shapes.len() + position_or_push(&mut feed.columns, expr), ty);
        }
        let own = part.owned.iter().map(|&index| &part.rows.columns[index]);
        let names: Vec<_> = own.map(|column| (column.expr.clone(), column.name.as_str())).collect();
        let stand_ins: Vec<_> =
            names.iter().enumerate().map(|(at, (expr, _))| (expr.clone(), Expr::column(at, expr.ty()))).collect();
        for (index, expr) in feed.columns.iter().enumerate() {
            let named = expr.in_terms_of(&stand_ins).map(|expr| expr.show(&|at| names[at].1.to_owned()));
            let name = named.unwrap_or_else(|_| graph.show(part.rows.origin, expr));
            shapes.push(graph.passed_through(&feed, index, name, &closes));
        }
        feeds.push(feed);
    }
    let keys = shapes[1..equalities.len()].iter().map(|shape| shape.key).collect();
    let rows = Relation { columns, ..graph.add(owner, Operation::Join { keys }, feeds, shapes, closes) };
    Part { rows, owned: &sides[0].owned | &sides[1].owned }
}
