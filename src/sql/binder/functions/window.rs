//! The functions that make windows, and those that speak of a group's own.

use super::call::CallBinder;
use super::{Function, function};
use crate::sql::binder::expression::{Bound, Clause, stand_in};
use crate::sql::binder::typing;
use crate::sql::logical::{AggregateCall, WindowKind, Windowing};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{Aggregate, AggregateKind, Expr, Hop, Kind, Margined, Op, position_or_push};
use crate::types::Type;
use crate::types::arithmetic::Arithmetic;
use crate::types::time::DAY;

const LONGEST_NS: i64 = 366 * DAY;
/// The most windows that one row may be in.
const MAX_OVERLAP: i64 = 10_000;

#[rustfmt::skip]
pub const ALL: &[Function] = &[
    function(&["tumble"], "tumble([t,] size)", "The start of the row's window of that size", |s| {
        let (time, [size]) = timed(s)?;
        Ok(time.floored_to(duration(s, &size)?))
    }),
    function(&["hop"], "hop([t,] size, step)", "In GROUP BY: windows of that size, one from each multiple of the step", |s| {
        let (time, [size, step]) = timed(s)?;
        let (size, step) = (duration(s, &size)?, duration(s, &step)?);
        if size / step > MAX_OVERLAP {
            return Err(s.usage().help(format!("the size may be at most {MAX_OVERLAP} steps")));
        }
        windowing(s, WindowKind::Hop(Hop { size, step }), vec![time])
    }),
    function(&["session"], "session([t,] gap)", "In GROUP BY: each key's rows up to a longer silence", |s| {
        let (time, [gap]) = timed(s)?;
        windowing(s, WindowKind::Session(duration(s, &gap)?), vec![time])
    }),
    function(&["rows"], "rows([t,] n)", "In GROUP BY: each key's rows, n at a time", |s| {
        let (time, [count]) = timed(s)?;
        let count = s.whole(&count, Type::Integer, 1..=1_000_000_000_000)?;
        windowing(s, WindowKind::Rows(count as u64), vec![time, s.binder.arrival()])
    }),
    function(&["window_start"], "window_start()", "The start of the group's window, as a timestamp", |s| fact(s, stand_in::WINDOW_START, Type::Timestamp)),
    function(&["window_end"], "window_end()", "Its end; for a session or a count of rows, the last row's time", |s| fact(s, stand_in::WINDOW_END, Type::Timestamp)),
    function(&["window_seconds"], "window_seconds()", "How much of it the input covered", |s| fact(s, stand_in::WINDOW_SECONDS, Type::Float)),
    function(&["rate"], "rate(x)", "x for each second of that", |s| {
        s.of_group()?;
        let [x] = s.arguments()?;
        typing::arithmetic(Arithmetic::Divide, s.number(x)?, Expr::column(stand_in::WINDOW_SECONDS, Type::Float), s.span)
    }),
    function(&["running"], "running(x)", "x, with its aggregates taken over all the windows of a running group", |s| {
        s.of_group()?;
        let outer = std::mem::replace(&mut s.binder.is_running, true);
        let [x] = s.arguments()?;
        s.binder.is_running = outer;
        let known = |index: usize| s.binder.gathered.aggregates.get(index.checked_sub(stand_in::AGGREGATES)?);
        let of_one_window = x.columns().into_iter().filter_map(known).any(|call| !call.aggregate.is_running);
        if of_one_window { Err(s.usage().help("write the aggregate itself inside it, as in `running(sum(len))`")) } else { Ok(x) }
    }),
    function(&["grouping", "grouping_id"], "grouping(key, ...)", "A bit for each key, set where the grouping set leaves it out", grouping),
    function(&["quality"], "quality()", "How complete the row is: 'exact', 'estimated' or 'lower_bound'", |s| {
        let ((), []) = (s.of_group()?, s.arguments()?);
        Ok(Expr::apply(Op::Quality, Vec::new(), Type::String))
    }),
    function(&["sample_rate"], "sample_rate()", "The share of the packets that were used; 1 with no sampling", sample_rate),
    function(&["margin"], "margin(count(*)), margin(sum(x))", "Half the width of the 95% interval of a count or sum of packets; 0 when exact", margin),
];

fn duration(site: &CallBinder, expr: &Expr) -> Result<i64, Diagnostic> {
    site.whole(expr, Type::Duration, 1..=LONGEST_NS)
}

/// The rows' time, which may be given first, and then `N` arguments.
fn timed<const N: usize>(site: &mut CallBinder) -> Result<(Expr, [Expr; N]), Diagnostic> {
    let mut all = site.placed(N, N + 1)?;
    let time = match (all.len() > N).then(|| all.remove(0).0) {
        Some(time) if time.ty() == Type::Timestamp => Some(time),
        Some(time) => site.binder.temporal(&time).map(|temporal| temporal.as_timestamp(time)),
        None => site.binder.time(),
    };
    let time = time.ok_or_else(|| {
        Diagnostic::at(site.span, format!("{} needs a column that grows with time", site.name()))
            .help(format!("select one in the query that this reads, or give it first, as in `{}(t, ...)`", site.name()))
    })?;
    Ok((time, std::array::from_fn(|at| all[at].0.clone())))
}

fn windowing(site: &mut CallBinder, kind: WindowKind, inputs: Vec<Expr>) -> Bound {
    match &site.binder.gathered.windowing {
        Some(known) if (known.kind, &known.inputs) == (kind, &inputs) && site.clause != Clause::Argument => {}
        Some(_) if site.clause == Clause::GroupBy => {
            return Err(Diagnostic::at(site.span, "a query can have only one hop, session or count of rows"));
        }
        None if site.clause == Clause::GroupBy => {
            site.binder.gathered.windowing = Some(Windowing { kind, inputs, span: site.span })
        }
        _ => {
            return Err(Diagnostic::at(site.span, format!("{} makes windows, so it belongs in GROUP BY", site.name())));
        }
    }
    Ok(Expr::column(stand_in::WINDOW_KEY, Type::Timestamp))
}

fn fact(site: &mut CallBinder, index: usize, ty: Type) -> Bound {
    let ((), []) = (site.of_group()?, site.arguments()?);
    Ok(Expr::column(index, ty))
}

fn grouping(site: &mut CallBinder) -> Bound {
    site.of_group()?;
    site.placed(1, 62)?.into_iter().try_fold(Expr::integer(0), |bits, (key, span)| {
        let place = site.binder.gathered.keys.iter().position(|(_, known)| *known == key);
        let flag = Expr::column(
            stand_in::ROLLED_UP + place.ok_or_else(|| Diagnostic::at(span, "this is no group key"))?,
            Type::Integer,
        );
        typing::arithmetic(
            Arithmetic::Or,
            typing::arithmetic(Arithmetic::ShiftLeft, bits, Expr::integer(1), span)?,
            flag,
            span,
        )
    })
}

fn sample_rate(site: &mut CallBinder) -> Bound {
    let ((), []) = (site.of_group()?, site.arguments()?);
    let (kind, argument, result) = (AggregateKind::Kept, Type::Integer, Type::Float);
    let aggregate = Aggregate { name: "sample_rate", kind, argument, result, is_running: false, is_natural: false };
    let place =
        position_or_push(&mut site.binder.gathered.aggregates, AggregateCall { aggregate, arguments: Vec::new() });
    Ok(Expr::column(stand_in::AGGREGATES + place, Type::Float))
}

fn margin(site: &mut CallBinder) -> Bound {
    site.of_group()?;
    let [estimate] = site.arguments()?;
    let calls = &site.binder.gathered.aggregates;
    let call = if let Kind::Column(index) = estimate.kind() {
        index.checked_sub(stand_in::AGGREGATES).and_then(|at| calls.get(at))
    } else {
        None
    };
    let AggregateCall { aggregate, arguments } = call.ok_or_else(|| site.usage())?;
    // What each row adds to the estimate.
    let summand = match (aggregate.kind, arguments.first().cloned()) {
        (AggregateKind::Rows, _) => Expr::integer(1),
        (AggregateKind::Count, Some(x)) => typing::is_not_null(x),
        (AggregateKind::Sum, Some(x)) if x.ty() != Type::Duration => x,
        _ => return Err(site.usage()),
    };
    let aggregate = Aggregate {
        name: "margin",
        kind: AggregateKind::Margin(if aggregate.kind == AggregateKind::Sum { Margined::Sum } else { Margined::Count }),
        argument: summand.ty(),
        result: Type::Float,
        ..*aggregate
    };
    let place =
        position_or_push(&mut site.binder.gathered.aggregates, AggregateCall { aggregate, arguments: vec![summand] });
    Ok(Expr::column(stand_in::AGGREGATES + place, Type::Float))
}
