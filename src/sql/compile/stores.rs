//! Checks a STORE statement, and describes the columns that it stores.

use crate::sql::logical::{PlanGraph, Relation, SchemaColumn};
use crate::sql::parser::Diagnostic;
use crate::sql::parser::ast::Ident;
use crate::sql::physical::{Edge, Expr, Output, SheddingPlan, Stage, StoreSpec};
use crate::sql::planner::PlannedSelect;
use crate::types::Type;

/// The precision of a stored timestamp.
const MICROSECOND: i64 = 1000;

/// The column that is added if the query's time column is not a timestamp.
const ADDED_TIME_COLUMN: &str = "timestamp";

/// Returns the rows that the store receives, and how they are kept.
pub fn describe_store(
    graph: &PlanGraph,
    name: &Ident,
    select: &PlannedSelect,
    keep_ns: i64,
) -> Result<(Relation, StoreSpec), Diagnostic> {
    check_store_name(name)?;
    let mut rows = select.rows.clone();
    let Some((time, temporal)) = graph.time_column(&rows) else {
        return Err(Diagnostic::new(name.span, "a STORE must select a column that grows with time")
            .with_help("select the window, as in `SELECT minute, ... GROUP BY tumble(1m) AS minute`, or `timestamp`"));
    };
    let mut time_column = time.columns()[0];
    if time.ty() != Type::Timestamp {
        let columns: Vec<Expr> = [temporal.timestamp_expr(time)].into_iter().chain(rows.columns()).collect();
        let schema = [vec![SchemaColumn::new(ADDED_TIME_COLUMN.into(), Type::Timestamp)], rows.schema.clone()].concat();
        rows = rows.project(schema, &columns);
        time_column = 0;
    }
    check_columns(name, &rows, !select.fold_dependencies.is_empty())?;

    let mut fold_dependencies = select.fold_dependencies.clone();
    if !fold_dependencies.is_empty() && rows.width() > select.rows.width() {
        fold_dependencies.insert(0, 0);
    }
    let stored_time = graph.temporal(&rows, &rows.column(time_column)).unwrap_or(temporal).undelayed();
    let window_ns = stored_time.window_ns();
    let is_aligned = stored_time.calendar().is_none()
        && window_ns % MICROSECOND == 0
        && stored_time.value_at(0) % window_ns.max(1) == 0;
    let spec = StoreSpec {
        keep_ns,
        time_column,
        period_ns: if is_aligned { window_ns.max(1) } else { 1 },
        is_selection: rows.branches.iter().any(|branch| branch.reads_stream()),
        fold_dependencies,
    };
    Ok((rows, spec))
}

/// The name becomes the name of a directory.
fn check_store_name(name: &Ident) -> Result<(), Diagnostic> {
    let is_plain = name.text.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_plain {
        let message = "the name of a STORE must start with a letter, and have only ASCII letters, digits and `_`";
        return Err(Diagnostic::new(name.span, message));
    }
    if StoreSpec::EVENT_STORES.iter().any(|reserved| name.matches(reserved)) {
        return Err(Diagnostic::new(name.span, format!("wireql keeps its own events in the store `{}`", name.text))
            .with_help("choose another name"));
    }
    Ok(())
}

fn check_columns(name: &Ident, rows: &Relation, has_fold_flags: bool) -> Result<(), Diagnostic> {
    let columns = &rows.schema[..rows.width() - usize::from(has_fold_flags)];
    for (index, column) in columns.iter().enumerate() {
        let is_named = |other: &str| column.name.eq_ignore_ascii_case(other);
        let (problem, help) = if [StoreSpec::QUALITY_COLUMN, StoreSpec::FOLDED_COLUMN, "date"].into_iter().any(is_named)
        {
            ("has a name that stores reserve", "wireql adds `quality`, `folded` and `date` itself; use another name")
        } else if columns[..index].iter().any(|earlier| is_named(&earlier.name)) {
            ("has the same name as another column", "give it another name with AS")
        } else if matches!(column.ty, Type::SetSketch | Type::FrequencySketch) {
            (
                "is a sketch that depends on the run's seed",
                "store hll(x) or quantile_sketch(x), which any run can merge",
            )
        } else {
            continue;
        };
        return Err(
            Diagnostic::new(name.span, format!("the stored column `{}` {problem}", column.name)).with_help(help)
        );
    }
    Ok(())
}

/// Sets [`Stage::feeds_stored_rollup`] on the stages before each store that depends on the checkpoint.
pub fn mark_rollup_inputs(stages: &mut [Stage], edges: &[Edge], outputs: &[Output], shedding: &SheddingPlan) {
    for output in (0..outputs.len()).filter(|&output| outputs[output].store.is_some()) {
        let upstream = edges.iter().zip(&shedding.edges).filter(|(_, sampling)| sampling.outputs.contains(&output));
        let upstream: Vec<usize> = upstream.filter_map(|(edge, _)| edge.target.stage()).collect();
        if upstream.iter().any(|&stage| stages[stage].needs_checkpoint()) {
            upstream.into_iter().for_each(|stage| stages[stage].feeds_stored_rollup = true);
        }
    }
}
