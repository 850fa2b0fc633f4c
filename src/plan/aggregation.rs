//! Plans GROUP BY: which key is the window, and what the stage takes and gives.

use super::binder::AggregateCall;
use super::expr::position_or_push;
use super::graph::{Feed, Graph, Owner, bits_of_type};
use super::relation::Relation;
use super::{AggregateKind, ColumnShape, Expr, Grouping, KeyShape, Op, Operation, Temporal};
use crate::data::arithmetic::{Arithmetic, Comparison};
use crate::data::{Quality, Type, Value};

/// Adds the stage that groups `rows`. The keys and arguments are over their origin's columns.
/// Gives its rows, and the column of each key and then of each aggregate.
pub fn plan(
    graph: &mut Graph,
    owner: Owner,
    rows: &Relation,
    keys: &[(Option<String>, Expr)],
    calls: &[AggregateCall],
) -> (Relation, Vec<Expr>) {
    // Any temporal key would do to close the groups; the finest closes them soonest.
    let temporal_keys = keys.iter().filter_map(|(_, key)| Some((key.clone(), graph.temporal(rows.origin, key)?)));
    let finest = temporal_keys.min_by_key(|(_, temporal)| temporal.length());
    let (window_key, window) = finest.unwrap_or((Expr::integer(0), Temporal::never()));

    let mut columns = vec![window_key];
    let places: Vec<usize> = keys.iter().map(|(_, key)| position_or_push(&mut columns, key.clone())).collect();
    let key_end = columns.len();
    columns.extend(calls.iter().filter_map(|call| call.argument.clone()));
    let feed = Feed { rows, columns, window: window.clone() };

    let key_column = |index: usize| {
        let alias = keys.iter().zip(&places).find(|(_, place)| **place == index).and_then(|(key, _)| key.0.clone());
        let name = alias.unwrap_or_else(|| graph.show(rows.origin, &feed.columns[index]));
        graph.passed_through(&feed, index, name, &window)
    };
    let aggregate_column = |call: &AggregateCall| {
        let argument = call.argument.as_ref().map_or("*".into(), |argument| graph.show(rows.origin, argument));
        let ty = call.aggregate.result().unwrap_or_default();
        let key = KeyShape { ty, bits: bits_of_type(ty) };
        ColumnShape { name: format!("{}({argument})", call.aggregate.name()), key, temporal: None }
    };
    let shapes: Vec<ColumnShape> = (0..key_end).map(key_column).chain(calls.iter().map(aggregate_column)).collect();

    let mut results: Vec<Expr> =
        places.into_iter().chain(key_end..shapes.len()).map(|at| Expr::column(at, shapes[at].key.ty)).collect();
    for (result, call) in results[keys.len()..].iter_mut().zip(calls) {
        if call.aggregate.kind == AggregateKind::Margin && rows.origin.stage().is_some() {
            *result = null_unless_exact(result.clone());
        }
    }
    let grouping = Grouping {
        keys: shapes[1..key_end].iter().map(|shape| shape.key).collect(),
        aggregates: calls.iter().map(|call| call.aggregate).collect(),
        is_scalar: keys.is_empty(),
    };
    (graph.add(owner, Operation::Aggregate(grouping), vec![feed], shapes, window), results)
}

/// Only packets carry weights, so the margin of a sum of estimates is not known. Dividing by 0 gives NULL.
fn null_unless_exact(margin: Expr) -> Expr {
    let quality = Expr::apply(Op::Quality, Vec::new(), Type::String);
    let is_exact =
        Expr::test(Op::Compare(Comparison::Equal), [quality, Expr::constant(Value::string(Quality::Exact.name()))]);
    let divisor = Expr::apply(Op::ToFloat, vec![is_exact], Type::Float);
    Expr::apply(Op::Arithmetic(Arithmetic::Divide), vec![margin, divisor], Type::Float)
}
