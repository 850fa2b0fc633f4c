//! Decides which columns of a query with the `gauges` option are labels, and which are gauges.

use crate::sql::binder::{GaugeOption, make_names_unique};
use crate::sql::logical::{PlanGraph, Relation};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{Expr, GaugeSpec, Operation, Origin, Output, OutputOrder};
use crate::types::Type;

pub fn describe_gauges(
    graph: &PlanGraph,
    rows: &Relation,
    output: &Output,
    option: &GaugeOption,
) -> Result<GaugeSpec, Diagnostic> {
    if matches!(output.order, OutputOrder::ByArrival { .. }) {
        return Err(Diagnostic::new(
            option.span,
            "`gauges` publishes the latest window, but this query has no windows",
        )
        .with_help("add `GROUP BY tumble(10s)` and an aggregate"));
    }
    if let Some(name) = option.labels.iter().find(|label| !output.columns.iter().any(|(name, _)| label.matches(name))) {
        return Err(Diagnostic::new(name.span, format!("the query selects no column named `{}`", name.text)));
    }

    let names = make_names_unique(output.columns.iter().map(|(name, _)| to_prometheus_name(name)).collect());
    let mut spec = GaugeSpec { max_series: option.max_series, labels: Vec::new(), values: Vec::new() };
    for (index, ((column_name, ty), name)) in output.columns.iter().zip(names).enumerate() {
        let is_key = rows.branches.iter().any(|branch| is_group_key(graph, branch.origin, &branch.columns[index]));
        let is_measure = ty.is_number() || matches!(ty, Type::Duration | Type::Boolean);
        if option.labels.iter().any(|label| label.matches(column_name)) {
            spec.labels.push((index, name));
        } else if output.is_temporal[index] || *ty == Type::Timestamp || ty.is_sketch() {
            // A label that changes with every window would create new series without end.
        } else if is_measure && !is_key {
            spec.values.push((index, format!("wireql_result_{}_{name}", to_prometheus_name(&output.name))));
        } else {
            spec.labels.push((index, name));
        }
    }
    if spec.values.is_empty() {
        return Err(Diagnostic::new(option.span, "`gauges` needs a column of numbers that is not a label"));
    }
    Ok(spec)
}

/// Returns whether an expression over the columns of `origin` is computed from group keys alone.
fn is_group_key(graph: &PlanGraph, origin: Origin, expr: &Expr) -> bool {
    let Some(stage) = origin.stage() else { return false };
    let input = graph.edges.iter().find(|edge| edge.target.stage() == Some(stage));
    let operation = &graph.stages[stage].operation;
    let is_key = |&column: &usize| match (operation, input) {
        (Operation::GroupSample(sample), _) => (1..sample.key_width()).contains(&column),
        (Operation::TopN { .. } | Operation::Over(_) | Operation::RowSample(_), Some(input)) => {
            input.columns.get(column).is_some_and(|source| is_group_key(graph, input.origin, source))
        }
        _ => operation.key_columns().contains(&column),
    };
    let columns = expr.columns();
    !columns.is_empty() && columns.iter().all(is_key)
}

/// Turns a name such as `sum(bytes)` into `sum_bytes`.
fn to_prometheus_name(name: &str) -> String {
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = words.join("_");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("column_{name}") }
}
