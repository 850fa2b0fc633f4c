//! Plans the calls with OVER, and QUALIFY: one stage for each way of partitioning and ordering.

use std::collections::BTreeSet;

use super::graph::{Feed, Graph, Owner, WindowAssigner};
use super::relation::{Named, Relation};
use crate::sql::binder::{Clauses, stand_in};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{
    ColumnShape, Expr, KeyShape, Operation, SortKey, WindowFunction, WindowFunctionKind, WindowFunctions, bits_of_type,
    position_or_push,
};
use crate::types::Type;

#[derive(Clone, PartialEq)]
pub struct OverCall {
    pub name: &'static str,
    pub kind: WindowFunctionKind,
    pub result: Type,
    pub arguments: Vec<Expr>,
    pub partition: Vec<Expr>,
    /// Each key, whether it descends, and whether NULLs come first.
    pub order: Vec<(Expr, bool, bool)>,
}

impl OverCall {
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.arguments.iter().chain(&self.partition).chain(self.order.iter().map(|(key, ..)| key))
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.arguments.iter_mut().chain(&mut self.partition).chain(self.order.iter_mut().map(|(key, ..)| key))
    }
}

/// Gives the rows that pass QUALIFY, with a column added for each call, and rewrites the results to use those.
pub fn plan(
    graph: &mut Graph,
    owner: Owner,
    mut rows: Relation,
    clauses: &mut Clauses,
    arrival: Option<Expr>,
) -> Result<Relation, Diagnostic> {
    let Clauses { gathered, results, qualify, .. } = clauses;
    let calls = &gathered.overs;
    let used = calls.iter().flat_map(OverCall::exprs).chain(&*results).chain(&*qualify).chain(&arrival);
    let mut needed: BTreeSet<usize> = used.flat_map(Expr::columns).filter(|&index| index < stand_in::OVERS).collect();
    let mut columns: Vec<Option<Expr>> = vec![None; calls.len()];
    while let Some(first) = columns.iter().position(Option::is_none).map(|at| &calls[at]) {
        let alike: Vec<usize> = (0..calls.len())
            .filter(|&at| (&calls[at].partition, &calls[at].order) == (&first.partition, &first.order))
            .collect();
        let width = rows.names.len();
        rows = analyse(
            graph,
            owner,
            &rows,
            &alike.iter().map(|&at| &calls[at]).collect::<Vec<_>>(),
            &needed,
            arrival.as_ref(),
        )?;
        alike.iter().zip(width..).for_each(|(&at, place)| columns[at] = Some(rows.column(place)));
        needed.extend(width..rows.names.len());
    }
    for expr in results.iter_mut().chain(&mut *qualify).filter(|_| !calls.is_empty()) {
        let column = |index: usize| index.checked_sub(stand_in::OVERS).and_then(|at| columns[at].clone());
        *expr = expr.substitute(&|index| column(index).unwrap_or_else(|| rows.column(index)));
    }
    qualify.iter().for_each(|condition| rows.keep(condition));
    Ok(rows)
}

fn analyse(
    graph: &mut Graph,
    owner: Owner,
    rows: &Relation,
    calls: &[&OverCall],
    needed: &BTreeSet<usize>,
    arrival: Option<&Expr>,
) -> Result<Relation, Diagnostic> {
    let OverCall { partition, order, .. } = calls[0];
    let temporal = |key: &Expr| Some((key.clone(), graph.temporal(rows, key)?));
    // A partition that has a temporal key ends with that window. One that is in order of time goes on,
    // and can be answered as it comes unless some call looks ahead. Any other waits for the whole input.
    let within = partition.iter().filter_map(temporal).min_by_key(|(_, temporal)| temporal.length());
    let looks_back = calls.iter().all(|call| call.kind.looks_only_back());
    let along = order
        .first()
        .filter(|(_, descends, _)| within.is_none() && !descends && looks_back)
        .and_then(|(key, ..)| temporal(key));
    let expire_ns = along.is_some().then_some(owner.expire_ns);
    let is_timed = within.is_some() || along.is_some();
    let pane = within.clone().or(along).map_or(Expr::integer(0), |(key, temporal)| temporal.pane_of(key).0);

    let mut columns: Vec<Expr> = [pane].into_iter().chain(partition.iter().cloned()).collect();
    let mut place = |expr: &Expr| position_or_push(&mut columns, expr.clone());
    let order = order.iter().map(|(key, descending, nulls_first)| SortKey {
        column: place(key),
        descending: *descending,
        nulls_first: *nulls_first,
    });
    let order = order.collect();
    // The columns settle ties in the order in which they stand.
    arrival.map(&mut place);
    let passed: Vec<Expr> = rows
        .columns()
        .enumerate()
        .map(|(at, column)| match needed.contains(&at) {
            true => Expr::column(place(&column), column.ty()),
            false => Expr::null(column.ty()),
        })
        .collect();
    let functions = calls
        .iter()
        .map(|call| WindowFunction { kind: call.kind, arguments: call.arguments.iter().map(&mut place).collect() })
        .collect();

    // Rows that wait beyond their own window are still sorted and limited within it.
    let mut input = rows.clone();
    let window =
        (rows.is_windowed && (expire_ns.is_none() || rows.mixes_windows())).then(|| place(&input.add_ordinal()));

    let (width, closes) = (columns.len(), graph.closes(rows, &columns[0]));
    let feed = Feed { rows: &input, columns, filing: WindowAssigner::ByPane };
    let mut shapes: Vec<_> =
        (0..width).map(|at| graph.passed_through(&feed, at, graph.show(&input, &feed.columns[at]), &closes)).collect();
    let name = |call: &OverCall| {
        format!("{}({})", call.name, call.arguments.first().map_or(String::new(), |first| graph.show(rows, first)))
    };
    shapes.extend(
        calls
            .iter()
            .map(|call| ColumnShape::new(name(call), KeyShape { ty: call.result, bits: bits_of_type(call.result) })),
    );
    let operation = Operation::Over(WindowFunctions { keys: partition.len(), order, functions, width, expire_ns });
    let stage = graph
        .add(owner, operation, &[feed], shapes, closes)?
        .with_window(window.map(|at| Expr::column(at, Type::Integer)));

    let names = rows
        .names
        .iter()
        .cloned()
        .chain(stage.names[width..].iter().map(|named| Named::hidden(named.name.clone(), named.ty)));
    let exprs: Vec<Expr> = passed.into_iter().chain(stage.columns().skip(width)).collect();
    let is_windowed = rows.is_windowed || !is_timed || within.is_some();
    Ok(Relation { is_windowed, ..stage.project(names.collect(), &exprs) })
}
