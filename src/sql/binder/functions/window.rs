//! The functions that define windows, and the functions that describe a group or its window.

use super::call::{CallBinder, Function};
use crate::sql::binder::scope::Clause;
use crate::sql::binder::typing::{self, BindResult, SpannedExpr};
use crate::sql::logical::{AggregateCall, WindowCall, WindowKind, placeholder};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{Aggregate, AggregateKind, Expr, ExprNode, Hop, MarginOf, Op};
use crate::types::Type;
use crate::types::arithmetic::Arithmetic;

/// The maximum `size / step` of `hop`, which is the number of windows that each row belongs to.
const MAX_HOP_OVERLAP: i64 = 10_000;
/// The maximum `n` of `rows(n)`.
const MAX_COUNT_WINDOW_ROWS: i64 = 1_000_000_000_000;
/// The maximum number of arguments to `grouping`. Each argument takes one bit of an integer.
const MAX_GROUPING_ARGUMENTS: usize = 62;

pub const FUNCTIONS: &[Function] = &[
    Function {
        names: &["tumble"],
        usage: "tumble([t,] size)",
        doc: "Start of the row's window, when time is divided into consecutive windows of this size",
        bind: bind_tumble,
    },
    Function {
        names: &["hop"],
        usage: "hop([t,] size, step)",
        doc: "In GROUP BY: overlapping windows of this size. A window starts at every multiple of the step",
        bind: bind_hop,
    },
    Function {
        names: &["session"],
        usage: "session([t,] gap)",
        doc: "In GROUP BY: a window for each key, which ends when the key has no rows for longer than the gap",
        bind: bind_session,
    },
    Function {
        names: &["rows"],
        usage: "rows([t,] n)",
        doc: "In GROUP BY: a window for every n rows of each key",
        bind: bind_rows,
    },
    Function {
        names: &["window_start"],
        usage: "window_start()",
        doc: "Start of the group's window, as a timestamp",
        bind: |call| bind_window_property(call, placeholder::WINDOW_START, Type::Timestamp),
    },
    Function {
        names: &["window_end"],
        usage: "window_end()",
        doc: "End of the group's window. For a session or count window, this is the time of the last row",
        bind: |call| bind_window_property(call, placeholder::WINDOW_END, Type::Timestamp),
    },
    Function {
        names: &["window_seconds"],
        usage: "window_seconds()",
        doc: "Number of seconds of the group's window that the input covered",
        bind: |call| bind_window_property(call, placeholder::WINDOW_SECONDS, Type::Float),
    },
    Function {
        names: &["rate"],
        usage: "rate(x)",
        doc: "x per second, computed as x / window_seconds()",
        bind: bind_rate,
    },
    Function {
        names: &["running"],
        usage: "running(x)",
        doc: "Value of x when the aggregates in it cover all of the group's windows so far",
        bind: bind_running,
    },
    Function {
        names: &["grouping", "grouping_id"],
        usage: "grouping(key, ...)",
        doc: "1 if the row's grouping set omits the key, otherwise 0. Several keys return one bit each",
        bind: bind_grouping,
    },
    Function {
        names: &["quality"],
        usage: "quality()",
        doc: "Completeness of the row: 'exact', 'estimated' or 'lower_bound'",
        bind: bind_quality,
    },
    Function {
        names: &["sample_rate"],
        usage: "sample_rate()",
        doc: "Fraction of the group's packets that were used, which is 1 if there was no sampling",
        bind: bind_sample_rate,
    },
    Function {
        names: &["margin"],
        usage: "margin(count(*)), margin(sum(x))",
        doc: "Margin of error, at 95% confidence, of a count or sum of sampled packets. 0 if the result is exact",
        bind: bind_margin,
    },
];

/// Binds the arguments of a function such as `hop([t,] size, step)`: an optional time column, and then `N` more.
///
/// Returns the time as a timestamp, and the other arguments. By default, the time is the input's most precise temporal
/// column.
fn bind_time_and_arguments<const N: usize>(call: &mut CallBinder) -> Result<(Expr, [Expr; N]), Diagnostic> {
    let mut arguments = call.argument_list(N..=N + 1)?;
    let explicit_time = (arguments.len() > N).then(|| arguments.remove(0).expr);
    let scope = &call.binder.scope;
    let time = match explicit_time {
        Some(time) if time.ty() == Type::Timestamp => Some(time),
        Some(time) => scope.temporal(&time).map(|temporal| temporal.timestamp_expr(time)),
        None => scope.row_time(),
    };
    let Some(time) = time else {
        let name = call.name();
        return Err(Diagnostic::new(call.span, format!("{name} needs a column that grows with time")).with_help(
            format!(
                "select a time column in the input query, or pass it as the first argument, as in `{name}(t, ...)`"
            ),
        ));
    };
    Ok((time, std::array::from_fn(|index| arguments[index].expr.clone())))
}

fn bind_tumble(call: &mut CallBinder) -> BindResult {
    let (time, [size]) = bind_time_and_arguments(call)?;
    Ok(time.floor_to_ns(call.expect_duration_ns(&size)?))
}

fn bind_hop(call: &mut CallBinder) -> BindResult {
    let (time, [size, step]) = bind_time_and_arguments(call)?;
    let size_ns = call.expect_duration_ns(&size)?;
    let step_ns = call.expect_duration_ns(&step)?;
    if size_ns / step_ns > MAX_HOP_OVERLAP {
        return Err(call.usage_error().with_help(format!("the size can be at most {MAX_HOP_OVERLAP} times the step")));
    }
    let kind = WindowKind::Hop(Hop { size_ns, step_ns });
    set_window(call, WindowCall { kind, time, arrival_order: None, span: call.span })
}

fn bind_session(call: &mut CallBinder) -> BindResult {
    let (time, [gap]) = bind_time_and_arguments(call)?;
    let kind = WindowKind::Session { gap_ns: call.expect_duration_ns(&gap)? };
    set_window(call, WindowCall { kind, time, arrival_order: None, span: call.span })
}

fn bind_rows(call: &mut CallBinder) -> BindResult {
    let (time, [rows]) = bind_time_and_arguments(call)?;
    let kind = WindowKind::Count { rows: call.expect_integer(&rows, 1..=MAX_COUNT_WINDOW_ROWS)? as u64 };
    let arrival_order = Some(call.binder.scope.arrival_order());
    set_window(call, WindowCall { kind, time, arrival_order, span: call.span })
}

/// Makes `window` the query's window, and returns the placeholder for its group key.
///
/// Only GROUP BY can define the window. Other clauses can repeat the same call to refer to the key.
fn set_window(call: &mut CallBinder, window: WindowCall) -> BindResult {
    match (&call.binder.collected.window, call.clause) {
        (Some(existing), clause) if existing.is_same_window(&window) && clause != Clause::AggregateArgument => {}
        (None, Clause::GroupBy) => call.binder.collected.window = Some(window),
        (Some(_), Clause::GroupBy) => {
            return Err(Diagnostic::new(call.span, "a query can have only one `hop`, `session` or `rows` window"));
        }
        _ => {
            let message = format!("{} defines the query's windows, so it belongs in GROUP BY", call.name());
            return Err(Diagnostic::new(call.span, message));
        }
    }
    Ok(Expr::column(placeholder::WINDOW_KEY, Type::Timestamp))
}

/// Binds a function without arguments whose result is the placeholder `column`.
fn bind_window_property(call: &mut CallBinder, column: usize, ty: Type) -> BindResult {
    call.require_group()?;
    let [] = call.arguments()?;
    Ok(Expr::column(column, ty))
}

fn bind_rate(call: &mut CallBinder) -> BindResult {
    call.require_group()?;
    let [value] = call.arguments()?;
    let seconds = Expr::column(placeholder::WINDOW_SECONDS, Type::Float);
    typing::arithmetic(Arithmetic::Divide, call.expect_number(value)?, seconds, call.span)
}

fn bind_running(call: &mut CallBinder) -> BindResult {
    call.require_group()?;
    let was_in_running = std::mem::replace(&mut call.binder.is_in_running, true);
    let [value] = call.arguments()?;
    call.binder.is_in_running = was_in_running;

    // In `SELECT sum(len) AS bytes, running(bytes)`, the alias is already bound to an aggregate over a single window.
    let mut aggregates = value.columns().into_iter().filter_map(|column| call.aggregate_for_column(column));
    if aggregates.any(|inner| !inner.aggregate.is_running) {
        return Err(call
            .usage_error()
            .with_help("write the aggregate itself, not its alias, as in `running(sum(len))`"));
    }
    Ok(value)
}

/// Binds `grouping(a, b, ...)`. The last argument's flag is the lowest bit of the result.
fn bind_grouping(call: &mut CallBinder) -> BindResult {
    call.require_group()?;
    let mut bits = Expr::integer(0);
    for SpannedExpr { expr, span } in call.argument_list(1..=MAX_GROUPING_ARGUMENTS)? {
        let Some(key_index) = call.binder.collected.group_keys.iter().position(|key| key.expr == expr) else {
            return Err(Diagnostic::new(span, "each argument of grouping must be a key in GROUP BY"));
        };
        let flag = Expr::column(placeholder::FIRST_GROUPING_FLAG + key_index, Type::Integer);
        let shifted = typing::arithmetic(Arithmetic::ShiftLeft, bits, Expr::integer(1), span)?;
        bits = typing::arithmetic(Arithmetic::Or, shifted, flag, span)?;
    }
    Ok(bits)
}

fn bind_quality(call: &mut CallBinder) -> BindResult {
    call.require_group()?;
    let [] = call.arguments()?;
    Ok(Expr::apply(Op::Quality, Vec::new(), Type::String))
}

fn bind_sample_rate(call: &mut CallBinder) -> BindResult {
    call.require_group()?;
    let [] = call.arguments()?;
    let aggregate = Aggregate {
        name: "sample_rate",
        kind: AggregateKind::SampleRate,
        argument_type: Type::Integer,
        result_type: Type::Float,
        is_running: false,
        is_natural: false,
    };
    Ok(call.collect_aggregate(AggregateCall { aggregate, arguments: Vec::new() }))
}

/// Binds `margin(estimate)` as a further aggregate, whose argument is the amount that each row adds to the estimate.
fn bind_margin(call: &mut CallBinder) -> BindResult {
    call.require_group()?;
    let [estimate] = call.arguments()?;
    let estimate = match estimate.node() {
        ExprNode::Column(column) => call.aggregate_for_column(*column),
        _ => None,
    };
    let Some(estimate) = estimate else { return Err(call.usage_error()) };
    let (margin_of, summand) = match (estimate.aggregate.kind, estimate.arguments.first()) {
        (AggregateKind::CountRows, _) => (MarginOf::Count, Expr::integer(1)),
        (AggregateKind::Count, Some(value)) => (MarginOf::Count, typing::is_not_null(value.clone())),
        (AggregateKind::Sum, Some(value)) if value.ty() != Type::Duration => (MarginOf::Sum, value.clone()),
        _ => return Err(call.usage_error()),
    };
    let aggregate = Aggregate {
        name: "margin",
        kind: AggregateKind::Margin(margin_of),
        argument_type: summand.ty(),
        result_type: Type::Float,
        ..estimate.aggregate
    };
    Ok(call.collect_aggregate(AggregateCall { aggregate, arguments: vec![summand] }))
}
