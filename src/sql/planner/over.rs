//! Plans the calls with OVER, and QUALIFY.
//!
//! Calls with the same PARTITION BY and ORDER BY share a stage. If there are several stages, they form a chain, and
//! each stage passes its input columns on and appends a column for each of its calls.
//!
//! A stage's input has the pane, the partition keys, the sort keys, the tie-breaker, the columns that are needed later,
//! the calls' arguments, and the end of the row's window, in that order. An expression that already has a column is not
//! added again.

use std::collections::BTreeSet;

use crate::packet::Source;
use crate::sql::binder::BoundSelect;
use crate::sql::logical::{
    EdgeSpec, OverCall, PlanGraph, Relation, SchemaColumn, StageOwner, WindowAssigner, placeholder,
};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{
    ColumnShape, Expr, KeyShape, Operation, Origin, SortKey, WindowFunction, WindowFunctionKind, WindowFunctions,
    position_or_push,
};
use crate::types::Type;

/// When a stage can emit its rows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PartitionLifetime {
    /// PARTITION BY has a temporal key, so each partition is complete when that key's window closes.
    OneWindow,
    /// The rows are sorted by time and no call uses later rows. Partitions continue from pane to pane until they
    /// expire, and each pane's rows are emitted when the pane closes.
    Continuous,
    /// The partitions are complete only at the end of the input.
    WholeInput,
}

/// Returns the rows that pass QUALIFY, with a column appended for each call, and rewrites `bound.results` to use those
/// columns. `tie_breaker` orders the rows that tie in ORDER BY.
pub fn plan_over(
    graph: &mut PlanGraph,
    owner: StageOwner,
    mut rows: Relation,
    bound: &mut BoundSelect,
    tie_breaker: Option<Expr>,
) -> Result<Relation, Diagnostic> {
    let BoundSelect { collected, results, qualify, sample, .. } = bound;
    let calls = &collected.over_calls;
    let used = calls.iter().flat_map(OverCall::exprs).chain(&*results).chain(&*qualify).chain(&tie_breaker);
    let used = used.chain(sample.iter().flat_map(|sample| sample.exprs()));
    let mut needed: BTreeSet<usize> =
        used.flat_map(Expr::columns).filter(|&column| column < placeholder::FIRST_OVER_CALL).collect();

    // For each call, the column that holds its result, once its stage has been added.
    let mut call_columns: Vec<Option<Expr>> = vec![None; calls.len()];
    while let Some(first_unplanned) = call_columns.iter().position(Option::is_none) {
        let OverCall { partition_by, order_by, .. } = &calls[first_unplanned];
        let (indexes, stage_calls): (Vec<usize>, Vec<&OverCall>) = calls
            .iter()
            .enumerate()
            .filter(|(_, call)| call.partition_by == *partition_by && call.order_by == *order_by)
            .unzip();
        let first_new_column = rows.width();
        rows = add_over_stage(graph, owner, &rows, &stage_calls, &needed, tie_breaker.as_ref())?;
        for (call_index, column) in indexes.into_iter().zip(first_new_column..) {
            call_columns[call_index] = Some(rows.column(column));
            needed.insert(column);
        }
    }

    if !calls.is_empty() {
        let replace_placeholder = |column: usize| {
            if column == placeholder::SAMPLE_WEIGHT {
                return Expr::column(column, Type::Float);
            }
            let call_index = column.checked_sub(placeholder::FIRST_OVER_CALL);
            call_index.and_then(|index| call_columns[index].clone()).unwrap_or_else(|| rows.column(column))
        };
        for expr in
            results.iter_mut().chain(&mut *qualify).chain(sample.iter_mut().flat_map(|sample| sample.exprs_mut()))
        {
            *expr = expr.substitute(&replace_placeholder);
        }
    }
    if let Some(condition) = qualify {
        rows.add_filter(condition);
    }
    Ok(rows)
}

/// Returns the lifetime of the partitions and the expression for the pane. All of `calls` have the same OVER keys.
fn choose_pane(graph: &PlanGraph, rows: &Relation, calls: &[&OverCall]) -> (PartitionLifetime, Expr) {
    let OverCall { partition_by, order_by, .. } = calls[0];
    let finest_partition_key = partition_by
        .iter()
        .filter_map(|key| Some((key, graph.temporal(rows, key)?)))
        .min_by_key(|(_, temporal)| temporal.window_ns());
    if let Some((key, temporal)) = finest_partition_key {
        let pane = temporal.pane_expr(key.clone());
        return (PartitionLifetime::OneWindow, pane);
    }
    if let Some(first_key) = order_by.first()
        && !first_key.descending
        && calls.iter().all(|call| call.kind.looks_only_back())
        && let Some(temporal) = graph.temporal(rows, &first_key.expr)
    {
        let pane = temporal.pane_expr(first_key.expr.clone());
        return (PartitionLifetime::Continuous, pane);
    }
    (PartitionLifetime::WholeInput, Expr::integer(0))
}

/// Adds the stage for `calls`, which all have the same PARTITION BY and ORDER BY.
///
/// The result has the columns of `rows`, followed by a hidden column for each call. A column that is not in `needed`
/// is NULL.
fn add_over_stage(
    graph: &mut PlanGraph,
    owner: StageOwner,
    rows: &Relation,
    calls: &[&OverCall],
    needed: &BTreeSet<usize>,
    tie_breaker: Option<&Expr>,
) -> Result<Relation, Diagnostic> {
    let OverCall { partition_by, order_by, .. } = calls[0];
    let (lifetime, pane) = choose_pane(graph, rows, calls);
    let is_continuous = lifetime == PartitionLifetime::Continuous;
    if let Some(call) = calls.iter().find(|call| matches!(call.kind, WindowFunctionKind::Model(..)))
        && rows.branches.iter().any(|branch| has_row_for_each_packet(graph, branch.origin))
    {
        return Err(Diagnostic::new(owner.span, format!("{} cannot learn from single packets or messages", call.name))
            .with_help("aggregate them first, as in `GROUP BY tumble(1m) AS t, srcIP`, or read CONN"));
    }
    let longest_memory_ns = calls.iter().map(|call| call.kind.min_default_expiry_ns()).fold(owner.expire_ns, i64::max);
    let expire_ns = if owner.has_expire_option { owner.expire_ns } else { longest_memory_ns };

    let mut columns = vec![pane];
    columns.extend(partition_by.iter().cloned());
    let mut add_column = |expr: &Expr| position_or_push(&mut columns, expr.clone());
    let order = order_by
        .iter()
        .map(|key| SortKey { column: add_column(&key.expr), descending: key.descending, nulls_first: key.nulls_first })
        .collect();
    // The stage breaks ties by comparing its columns from left to right, so the tie-breaker comes next.
    if let Some(tie_breaker) = tie_breaker {
        add_column(tie_breaker);
    }
    let mut results = Vec::new();
    for (index, column) in rows.columns().enumerate() {
        let ty = column.ty();
        results.push(if needed.contains(&index) { Expr::column(add_column(&column), ty) } else { Expr::null(ty) });
    }
    let functions = calls
        .iter()
        .map(|call| WindowFunction {
            kind: call.kind,
            arguments: call.arguments.iter().map(&mut add_column).collect(),
            argument_texts: call.argument_texts.clone(),
        })
        .collect();

    // If the stage can emit the rows of several input windows together, each row carries the end of its window, so that
    // the query's ORDER BY and LIMIT still apply to each window separately.
    let mut input_rows = rows.clone();
    let can_mix_windows = rows.is_windowed && (!is_continuous || rows.mixes_windows());
    let window_end = can_mix_windows.then(|| Expr::column(add_column(&input_rows.add_ordinal()), Type::Integer));

    let input_width = columns.len();
    let output_window = graph.close_schedule(rows, &columns[0]);
    let input = EdgeSpec { rows: &input_rows, columns, assigner: WindowAssigner::ByPane };
    let mut shapes = Vec::new();
    for (index, column) in input.columns.iter().enumerate() {
        shapes.push(graph.pass_through_shape(&input, index, graph.format_expr(&input_rows, column), &output_window));
    }
    shapes.extend(calls.iter().map(|call| call_shape(graph, rows, call)));

    let operation = Operation::Over(WindowFunctions {
        key_count: partition_by.len(),
        order,
        functions,
        input_width,
        expire_ns: is_continuous.then_some(expire_ns),
    });
    let stage = graph.add_stage(owner, operation, &[input], shapes, output_window)?.with_window_end(window_end);

    let mut schema = rows.schema.clone();
    for (index, column) in stage.schema.iter().enumerate().skip(input_width) {
        schema.push(SchemaColumn::hidden(column.name.clone(), column.ty));
        results.push(stage.column(index));
    }
    // The panes of continuous partitions are internal, so they do not give windows to rows that had none.
    let is_windowed = rows.is_windowed || !is_continuous;
    Ok(Relation { is_windowed, ..stage.project(schema, &results) })
}

/// Whether the rows of an origin can be as many as the packets, because no stage before it has reduced them.
fn has_row_for_each_packet(graph: &PlanGraph, origin: Origin) -> bool {
    let mut pending = vec![origin];
    let mut visited = BTreeSet::new();
    while let Some(origin) = pending.pop() {
        match origin {
            Origin::Stream(stream) if !matches!(stream.source, Source::File(_)) => return true,
            Origin::Stage(stage)
                if matches!(graph.stages[stage].operation, Operation::Over(_) | Operation::Join(_))
                    && visited.insert(stage) =>
            {
                pending.extend(
                    graph.edges.iter().filter(|edge| edge.target.stage() == Some(stage)).map(|edge| edge.origin),
                );
            }
            _ => {}
        }
    }
    false
}

fn call_shape(graph: &PlanGraph, rows: &Relation, call: &OverCall) -> ColumnShape {
    // The first two arguments of a model are not written in the query.
    let shown = if matches!(call.kind, WindowFunctionKind::Model(..)) { 2 } else { 0 };
    let first_argument = call.arguments.get(shown).map_or(String::new(), |argument| graph.format_expr(rows, argument));
    let key = KeyShape { ty: call.result_type, bits: call.result_type.typical_bits() };
    ColumnShape::new(format!("{}({first_argument})", call.name), key)
}
