//! Chooses the panes and windows of an aggregation stage.
//!
//! A *pane* is the slice of time in which rows are first aggregated. The stage then combines panes into windows:
//!
//! | Window | Pane |
//! |---|---|
//! | Tumbling, such as `time/60` | The window itself. |
//! | Tumbling, with `early = 1s` | The `early` period. The window becomes the first group key. |
//! | `hop(60s, 25s)` | The greatest common divisor of the size and the step, here 5 s. |
//! | `session(gap)` | One second, or the gap if that is shorter. |
//! | `rows(n)` | One second. |
//! | None | A single pane, the constant 0, which closes at the end of the input. |

use crate::sql::logical::{AggregateCall, PlanGraph, Relation, WindowCall, WindowKind};
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{Aggregate, AggregateKind, Expr, Hop, Temporal, position_or_push};
use crate::sql::scalar::time::period_end;
use crate::types::Type;
use crate::types::time::{SECOND, format_duration, greatest_common_divisor};

/// A query's `early` option, with the time column that it applies to.
pub struct EarlySpec {
    pub period_ns: i64,
    pub span: Span,
    /// The time of each input row, as a timestamp. `None` if the input has no temporal column.
    pub row_time: Option<Expr>,
}

/// The columns and timing of an aggregation stage.
pub struct PaneLayout {
    /// The pane, followed by the group keys, as expressions over the input's columns.
    pub key_columns: Vec<Expr>,
    /// The query's aggregates, followed by any that the window needs for itself.
    pub aggregates: Vec<AggregateCall>,
    /// The windows in which the stage emits its rows.
    pub output_window: Temporal,
    /// The value of `hop`, `session` or `rows`. This and the next two fields are over the stage's output columns.
    pub window_key: Expr,
    /// The start of a group's window, or the constant NULL if the window is the whole input.
    pub window_start: Expr,
    /// The end of a group's window, or the constant NULL if the window is the whole input.
    pub window_end: Expr,
}

/// The length of a pane for a hopping, session or count window.
pub fn pane_length_ns(kind: WindowKind) -> i64 {
    match kind {
        WindowKind::Hop(Hop { size_ns, step_ns }) => greatest_common_divisor(size_ns, step_ns),
        WindowKind::Session { gap_ns } => gap_ns.min(SECOND),
        WindowKind::Count { .. } => SECOND,
    }
}

impl PaneLayout {
    /// The layout for tumbling windows, or for the whole input if none of `keys` is temporal.
    pub fn for_temporal_key(
        graph: &PlanGraph,
        rows: &Relation,
        keys: &[&Expr],
        aggregates: &[AggregateCall],
        early: Option<&EarlySpec>,
    ) -> Result<PaneLayout, Diagnostic> {
        // Any temporal key could close the groups. The key with the shortest windows closes them soonest.
        let finest = keys
            .iter()
            .filter_map(|&key| Some((key, graph.temporal(rows, key).filter(Temporal::has_known_windows)?)))
            .min_by_key(|(_, temporal)| temporal.window_ns());

        let window = finest.as_ref().map_or(Expr::integer(0), |&(key, _)| key.clone());
        // With `early`, column 0 holds a shorter pane, and the window moves to column 1.
        let window_column = Expr::column(if early.is_some() { 1 } else { 0 }, window.ty());
        let mut key_columns = vec![window];
        for &key in keys {
            position_or_push(&mut key_columns, key.clone());
        }

        let mut window_start = Expr::null(Type::Timestamp);
        let mut window_end = Expr::null(Type::Timestamp);
        if let Some((_, temporal)) = &finest {
            window_start = temporal.window_start_expr(window_column);
            window_end = match temporal.calendar() {
                Some(calendar) => Expr::call(period_end(calendar), vec![window_start.clone()], Type::Timestamp),
                None => window_start.plus_ns(temporal.to_regular_grid().window_ns()),
            };
        }

        if let Some(early) = early {
            let Some(row_time) = &early.row_time else {
                return Err(Diagnostic::new(early.span, "`early` needs an input with a time column"));
            };
            if let Some((_, temporal)) = &finest
                && !temporal.ends_on_multiples_of(early.period_ns)
            {
                let length = format_duration(temporal.window_ns());
                let message = format!("the `early` period must divide the window evenly, and the window is {length}");
                return Err(Diagnostic::new(early.span, message));
            }
            key_columns.insert(0, row_time.floor_to_ns(early.period_ns));
            // An early row ends with its pane. If the input rows are themselves windows, a pane's rows can cover more
            // time than the period.
            let covered_ns = graph.close_schedule(rows, row_time).window_ns().max(early.period_ns);
            window_end = Expr::column(0, Type::Timestamp).plus_ns(covered_ns);
        }

        Ok(PaneLayout {
            output_window: graph.close_schedule(rows, &key_columns[0]),
            key_columns,
            aggregates: aggregates.to_vec(),
            window_key: Expr::null(Type::Timestamp),
            window_start,
            window_end,
        })
    }

    /// The layout for a hopping, session or count window. `keys` are the other group keys.
    pub fn for_window_call(
        graph: &PlanGraph,
        rows: &Relation,
        keys: &[&Expr],
        aggregates: &[AggregateCall],
        window: &WindowCall,
    ) -> Result<PaneLayout, Diagnostic> {
        let mut key_columns = vec![window.time.floor_to_ns(pane_length_ns(window.kind))];
        key_columns.extend(keys.iter().map(|&key| key.clone()));
        let mut aggregates = aggregates.to_vec();

        let output_window;
        let window_start;
        let window_end;
        if let WindowKind::Hop(Hop { size_ns, step_ns }) = window.kind {
            // A window can be emitted once the earliest window that contains the current time starts after it.
            let earliest_window = window.time.plus_ns(step_ns - size_ns).floor_to_ns(step_ns);
            output_window = graph.close_schedule(rows, &earliest_window);
            // The stage emits the window's start in column 0, in place of the pane.
            window_start = Expr::column(0, Type::Timestamp);
            window_end = window_start.plus_ns(size_ns);
        } else {
            // A session or count window runs from its first row to its last, so two more aggregates track those times.
            output_window = graph.close_schedule(rows, &key_columns[0]);
            let first_extra_column = key_columns.len() + aggregates.len();
            aggregates.push(time_aggregate("min", AggregateKind::Min, &window.time));
            aggregates.push(time_aggregate("max", AggregateKind::Max, &window.time));
            window_start = Expr::column(first_extra_column, Type::Timestamp);
            window_end = Expr::column(first_extra_column + 1, Type::Timestamp);
        }

        if output_window.is_whole_input() {
            return Err(Diagnostic::new(window.span, "this window needs a time column that grows as the rows arrive"));
        }
        Ok(PaneLayout {
            key_columns,
            aggregates,
            output_window,
            window_key: window_start.clone(),
            window_start,
            window_end,
        })
    }
}

fn time_aggregate(name: &'static str, kind: AggregateKind, time: &Expr) -> AggregateCall {
    let aggregate = Aggregate {
        name,
        kind,
        argument_type: Type::Timestamp,
        result_type: Type::Timestamp,
        is_running: false,
        is_natural: false,
    };
    AggregateCall { aggregate, arguments: vec![time.clone()] }
}
