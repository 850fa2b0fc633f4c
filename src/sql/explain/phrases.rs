//! The wording and the layout that several parts of a plan's description share.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::fmt;

use crate::sql::physical::{
    Edge, Expr, Grouping, JoinKind, Op, Operation, Origin, Plan, SortKey, Stage, Temporal, Trigger, column_name,
};
use crate::types::time::{END, format_duration};

/// Writes one indented line with a label, such as `keys      srcIP, destIP`. Writes nothing if `text` is empty.
pub fn write_property(f: &mut fmt::Formatter, label: &str, text: &str) -> fmt::Result {
    if text.is_empty() { Ok(()) } else { writeln!(f, "      {label:<10}{text}") }
}

pub fn comma_separated<S: Borrow<str>>(items: impl IntoIterator<Item = S>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// Returns the label of a stage, such as `[1] flows`. The labels are numbered from 1.
pub fn stage_title(plan: &Plan, stage: usize) -> String {
    format!("[{}] {}", stage + 1, plan.stages[stage].query)
}

pub fn edges_into(plan: &Plan, stage: usize) -> Vec<&Edge> {
    plan.edges.iter().filter(|edge| edge.target.stage() == Some(stage)).collect()
}

/// Writes an expression over the columns of an edge's origin as GSQL.
pub fn format_edge_expr(plan: &Plan, edge: &Edge, expr: &Expr) -> String {
    expr.to_gsql(&|column| column_name(&plan.stages, edge.origin, column))
}

/// Writes an expression over the result columns of a stage as GSQL.
pub fn format_stage_expr(stage: &Stage, expr: &Expr) -> String {
    expr.to_gsql(&|column| stage.columns[column].name.clone())
}

/// Describes where the rows of an edge come from and which conditions they pass, such as `TCP where syn`.
pub fn describe_source(plan: &Plan, edge: &Edge) -> String {
    let origin = match edge.origin {
        Origin::Stream(stream) => stream.name.to_owned(),
        Origin::Stage(stage) => stage_title(plan, stage),
    };
    let clause = |label: &str, conditions: &[Expr]| match conditions {
        [] => String::new(),
        [condition] => format!("{label} {}", format_edge_expr(plan, edge, condition)),
        _ => format!("{label} {}", format_edge_expr(plan, edge, &Expr::predicate(Op::And, conditions))),
    };
    origin + &clause(" where", &edge.filter) + &clause(", with the pushed filter", &edge.pushed_filter)
}

/// Names the kind of work that a stage does, such as `final aggregation` or `left join`.
pub fn describe_operation(plan: &Plan, stage: usize) -> &'static str {
    let inputs = edges_into(plan, stage);
    match &plan.stages[stage].operation {
        Operation::Aggregate(_) if inputs[0].sends_partials => "final aggregation",
        Operation::Aggregate(_) => "aggregation",
        Operation::Join(join) => match join.kind {
            JoinKind::Inner if inputs.iter().all(|edge| edge.origin == inputs[0].origin) => "self-join",
            JoinKind::Inner => "join",
            JoinKind::Left => "left join",
            JoinKind::Right => "right join",
            JoinKind::Full => "full join",
            JoinKind::Filter => "filter join",
        },
        Operation::Over(_) => "over",
        Operation::RowSample(sample) if sample.is_weighted => "priority sample",
        Operation::RowSample(_) => "reservoir sample",
        Operation::GroupSample(_) => "sampling operator",
        Operation::Connections(_) => "connections",
        Operation::TopN { .. } => "order and limit",
    }
}

pub fn describe_shard_key(stage: &Stage) -> String {
    comma_separated(stage.shard_key.iter().map(|key| format_stage_expr(stage, key)))
}

/// Describes how rows are routed to the shards of a stage, such as `rings by srcIP`.
pub fn describe_rings(stage: &Stage) -> String {
    if stage.shard_key.is_empty() {
        "rings to one shard".into()
    } else {
        format!("rings by {}", describe_shard_key(stage))
    }
}

pub fn describe_window_length(windows: &Temporal) -> String {
    match windows.window_ns() {
        END => "the whole input".into(),
        length_ns => format_duration(length_ns),
    }
}

/// Lists the sort keys. A column that appears more than once is listed only the first time.
pub fn describe_order(keys: &[SortKey], column_name: impl Fn(usize) -> String) -> String {
    let mut listed_columns = BTreeSet::new();
    let distinct_keys = keys.iter().filter(|key| listed_columns.insert(key.column));
    comma_separated(distinct_keys.map(|key| column_name(key.column) + if key.descending { " DESC" } else { "" }))
}

/// Writes the window, the keys and the aggregates of an aggregation. The keys are shown as `edge` computes them.
pub fn write_grouping(
    f: &mut fmt::Formatter,
    plan: &Plan,
    stage: &Stage,
    grouping: &Grouping,
    edge: &Edge,
) -> fmt::Result {
    let describe_key = |column: usize| {
        let expr = format_edge_expr(plan, edge, &edge.columns[column]);
        let name = &stage.columns[column].name;
        if expr.eq_ignore_ascii_case(name) { expr } else { format!("{expr} AS {name}") }
    };

    let pane_length = describe_window_length(&grouping.pane);
    let window = match (grouping.hop, &grouping.trigger) {
        (Some(hop), _) => {
            format!(
                "{} every {}, from panes of {pane_length}",
                format_duration(hop.size_ns),
                format_duration(hop.step_ns)
            )
        }
        (_, Trigger::Session { max_rows: Some(row_count), .. }) => format!("{row_count} rows"),
        (_, Trigger::Session { gap_ns, .. }) => {
            format!("sessions with a gap of {}, from panes of {pane_length}", format_duration(*gap_ns))
        }
        (_, Trigger::Early { condition, .. }) => {
            format!("panes of {pane_length}, until {}", format_stage_expr(stage, condition))
        }
        _ if stage.output_window.is_whole_input() => pane_length,
        _ => format!("{} ({pane_length})", describe_key(0)),
    };
    write_property(f, "window", &window)?;

    if let Trigger::Running { closing_condition, max_empty_windows, .. } = &grouping.trigger {
        let until = match closing_condition {
            Some(condition) => {
                format!("until {}, or {max_empty_windows} empty windows", format_stage_expr(stage, condition))
            }
            None => format!("until {max_empty_windows} empty windows"),
        };
        write_property(f, "running", &until)?;
    }

    write_property(f, "keys", &comma_separated(stage.operation.key_columns().map(describe_key)))?;
    let aggregate_columns = &stage.columns[1 + grouping.keys.len()..];
    write_property(f, "computes", &comma_separated(aggregate_columns.iter().map(|column| column.name.as_str())))
}
