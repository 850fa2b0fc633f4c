//! Plans GROUP BY: which key is the window, how long a group lives, and what each stage takes and gives.
//!
//! Each grouping set is a stage of its own, and the query's groups are the union of theirs.

use super::graph::{Feed, Graph, Owner, WindowAssigner};
use super::relation::{Named, Relation};
use crate::packet::Source;
use crate::sql::binder::{Clauses, stand_in, typing};
use crate::sql::parser::ast::{Name, Select};
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{
    Aggregate, AggregateKind, ColumnShape, Expr, Grouping, Hop, KeyShape, Op, Operation, Origin, Temporal, Trigger,
    bits_of_type, position_or_push,
};
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::time::{END, SECOND, START, format_duration};
use crate::types::{Quality, Type, Value, float_to_word};

/// The most windows in a row that a group is given empty, so that a gap of years costs no time.
const MAX_EMPTY_WINDOWS: u64 = 10_000;

#[derive(Clone, PartialEq)]
pub struct AggregateCall {
    pub aggregate: Aggregate,
    pub arguments: Vec<Expr>,
}

/// A window that is no function of one row.
#[derive(Clone, PartialEq)]
pub struct Windowing {
    pub kind: WindowKind,
    /// The rows' timestamp, and for a count of rows what orders those of one time.
    pub inputs: Vec<Expr>,
    pub span: Span,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WindowKind {
    Hop(Hop),
    Session(i64),
    Rows(u64),
}

/// What a query asks of every one of its grouping sets. Conditions are over the groups' columns.
#[derive(Default)]
struct Asked<'a> {
    keys: &'a [(Option<String>, Expr)],
    calls: &'a [AggregateCall],
    windowing: Option<&'a Windowing>,
    early: Option<Early>,
    /// Where it asks for groups that outlive their window, and when they close.
    running: Option<(Span, Option<Expr>)>,
}

struct Early {
    period: i64,
    span: Span,
    time: Option<Expr>,
    condition: Expr,
}

/// A stage in the making.
struct Draft {
    /// The pane and the keys.
    columns: Vec<Expr>,
    calls: Vec<AggregateCall>,
    closes: Temporal,
    /// A group's key from its windowing, its start and its end, over the stage's own columns.
    window: [Expr; 3],
}

fn timestamp(ns: Option<i64>) -> Expr {
    Expr::constant(Value::from_word(Type::Timestamp, ns))
}

/// The groups that pass HAVING. It rewrites the later clauses in terms of their columns, which are
/// the keys, whether each is rolled up, the aggregates, and then the window's start, end and seconds.
pub fn plan(
    graph: &mut Graph,
    owner: Owner,
    rows: &Relation,
    clauses: &mut Clauses,
    select: &Select,
    early: Option<(i64, Span, Option<Expr>)>,
) -> Result<Relation, Diagnostic> {
    let Clauses { gathered, having, closing, qualify, results, sets, .. } = clauses;
    let (keys, calls) = (&gathered.keys, &gathered.aggregates);
    let uses_window = |expr: &Expr| expr.columns().contains(&stand_in::WINDOW_KEY);
    if let Some(windowing) =
        gathered.windowing.as_ref().filter(|_| calls.iter().flat_map(|call| &call.arguments).any(uses_window))
    {
        return Err(Diagnostic::at(
            windowing.span,
            "this window is known only once rows are grouped, so no aggregate can take it",
        )
        .help("use it outside the aggregate, as in `max(timestamp) - t`"));
    }
    let flags = (0..keys.len()).map(|at| (stand_in::ROLLED_UP + at, Type::Integer));
    let aggregates = calls.iter().enumerate().map(|(at, call)| (stand_in::AGGREGATES + at, call.aggregate.result));
    let window = [
        (stand_in::WINDOW_START, Type::Timestamp),
        (stand_in::WINDOW_END, Type::Timestamp),
        (stand_in::WINDOW_SECONDS, Type::Float),
    ];
    let stand_ins = flags.chain(aggregates).chain(window).map(|(index, ty)| Expr::column(index, ty));
    let all = keys.iter().map(|(_, key)| key.clone()).chain(stand_ins).enumerate();
    let mut known: Vec<_> =
        all.map(|(at, expr)| (Expr::column(at, expr.ty()), expr)).map(|(column, expr)| (expr, column)).collect();
    let overs = gathered.overs.iter().enumerate().map(|(at, call)| Expr::column(stand_in::OVERS + at, call.result));
    known.extend(overs.map(|column| (column.clone(), column)));

    let arguments = gathered.overs.iter_mut().flat_map(|call| call.exprs_mut());
    for expr in results.iter_mut().chain(&mut *having).chain(&mut *closing).chain(qualify).chain(arguments) {
        *expr = expr.in_terms_of(&known).map_err(|column| {
            let used = gathered.uses.iter().find(|(used, _)| *used == column);
            let Some((_, Name { text: name, span })) = used else {
                return Diagnostic::at(owner.span, "WHERE cannot compare a row with its hop, session or count of rows")
                    .help("such a window is known only once rows are grouped");
            };
            Diagnostic::at(*span, format!("`{name}` is neither a group key nor inside an aggregate"))
                .help(format!("add it to GROUP BY, or aggregate it, as in `max({name})`"))
        })?;
    }

    let is_running = calls.iter().any(|call| call.aggregate.is_running).then_some(owner.span);
    let running = select.fill.or(select.closing_when.as_ref().map(|clause| clause.span)).or(is_running);
    let early = early.map(|(period, span, time)| match std::mem::take(having) {
        none if none.is_empty() => Err(Diagnostic::at(
            span,
            "`early` gives a group's row as soon as HAVING holds, and this query has no HAVING",
        )),
        all => Ok(Early { period, span, time, condition: Expr::test(Op::And, all) }),
    });
    let asked = Asked {
        keys,
        calls,
        windowing: gathered.windowing.as_ref(),
        early: early.transpose()?,
        running: running.map(|span| (span, closing.clone())),
    };
    let mut groups = group(graph, owner, rows, &asked, &sets[0])?;
    for set in &sets[1..] {
        groups.unite(group(graph, owner, rows, &asked, set)?, owner.span)?;
    }
    having.iter().for_each(|condition| groups.keep(condition));
    Ok(groups)
}

/// Each combination of the keys, once. They are its first columns.
pub fn distinct(
    graph: &mut Graph,
    owner: Owner,
    rows: &Relation,
    keys: &[(Option<String>, Expr)],
) -> Result<Relation, Diagnostic> {
    group(graph, owner, rows, &Asked { keys, ..Asked::default() }, &(0..keys.len()).collect::<Vec<_>>())
}

fn group(
    graph: &mut Graph,
    owner: Owner,
    rows: &Relation,
    asked: &Asked,
    set: &[usize],
) -> Result<Relation, Diagnostic> {
    let window_key = Expr::column(stand_in::WINDOW_KEY, Type::Timestamp);
    let in_set = |at: usize| set.contains(&at).then(|| &asked.keys[at].1);
    let keys: Vec<&Expr> = (0..asked.keys.len()).filter_map(in_set).filter(|key| **key != window_key).collect();
    let windowing = asked.windowing.filter(|_| (0..asked.keys.len()).filter_map(in_set).any(|key| *key == window_key));
    let mut draft = match windowing {
        Some(windowing) => by_windowing(graph, rows, windowing, &keys, asked.calls)?,
        None => by_temporal_key(graph, rows, &keys, asked)?,
    };
    for call in &mut draft.calls {
        call.aggregate.is_natural = call.arguments.first().is_some_and(|argument| graph.is_natural(rows, argument));
    }
    let key_end = draft.columns.len();
    let results = results(rows, asked, set, &draft);
    let on_stage = |condition: &Expr| condition.substitute(&|index| results[index].clone());

    let hop = windowing.and_then(|windowing| if let WindowKind::Hop(hop) = windowing.kind { Some(hop) } else { None });
    let life = match (windowing.map(|windowing| windowing.kind), &asked.early, &asked.running) {
        (Some(_), Some(early), _) | (_, Some(early), Some(_)) => {
            return Err(Diagnostic::at(early.span, "`early` is for tumbling windows whose groups end with them"));
        }
        (Some(WindowKind::Session(gap)), _, None) => Trigger::Run { gap, pane_ns: gap.min(SECOND), rows: None },
        (Some(WindowKind::Rows(count)), _, None) => {
            Trigger::Run { gap: owner.expire_ns, pane_ns: SECOND, rows: Some(count) }
        }
        (_, Some(early), None) => {
            Trigger::Early { condition: on_stage(&early.condition), window: graph.closes(rows, &draft.columns[1]) }
        }
        (kind, _, Some((span, _))) if draft.closes.is_never() || (kind.is_some() && hop.is_none()) => {
            return Err(Diagnostic::at(
                *span,
                "groups can go on from window to window only with tumbling or hopping windows",
            )
            .help("add `time/60 AS tb` to GROUP BY"));
        }
        (_, _, Some((_, closing))) => {
            let of_hop = |Hop { size, step }| Temporal::grid(step.into(), (step - size).into(), step.into());
            let grid = hop.map_or_else(|| draft.closes.regular(), of_hop);
            let expiring = (owner.expire_ns / grid.length().max(1)).max(1) as u64;
            let most_empty = if key_end == 1 { MAX_EMPTY_WINDOWS } else { expiring.min(MAX_EMPTY_WINDOWS) };
            Trigger::Running { closing: closing.as_ref().map(on_stage), most_empty, grid }
        }
        _ => Trigger::Window,
    };

    let pane = graph.closes(rows, &draft.columns[0]);
    draft.columns.extend(draft.calls.iter().flat_map(|call| call.arguments.clone()));
    draft.columns.extend(windowing.and_then(|windowing| windowing.inputs.get(1)).cloned());
    let filing = if asked.early.is_some() { WindowAssigner::ByPaneWithin } else { WindowAssigner::ByPane };
    let feed = Feed { rows, columns: draft.columns, filing };
    // A key is held beyond its own pane unless a group ends with it.
    let holds_keys = hop.is_some() || matches!(life, Trigger::Run { .. } | Trigger::Running { .. });
    let key_column = |index: usize| {
        let alias = asked
            .keys
            .iter()
            .find(|(_, key)| *key == feed.columns[index] || (index == 0 && hop.is_some() && *key == window_key));
        let name = alias.and_then(|(alias, _)| alias.clone()).unwrap_or_else(|| graph.show(rows, &feed.columns[index]));
        let shape = graph.passed_through(&feed, index, name, &draft.closes);
        ColumnShape { temporal: shape.temporal.filter(|_| index == 0 || !holds_keys), ..shape }
    };
    let aggregate_column = |AggregateCall { aggregate, arguments }: &AggregateCall| {
        let shown: Vec<String> = arguments.iter().map(|argument| graph.show(rows, argument)).collect();
        let name = format!("{}({})", aggregate.name, if shown.is_empty() { "*".into() } else { shown.join(", ") });
        let is_natural = matches!(aggregate.kind, AggregateKind::Rows | AggregateKind::Count);
        ColumnShape {
            is_natural,
            ..ColumnShape::new(name, KeyShape { ty: aggregate.result, bits: bits_of_type(aggregate.result) })
        }
    };
    let shapes: Vec<ColumnShape> =
        (0..key_end).map(key_column).chain(draft.calls.iter().map(aggregate_column)).collect();
    // Each session is a window of its own, and nobody wants the first ten of one.
    let is_windowed = !matches!(life, Trigger::Run { .. });
    // Where the input was held back, several windows can close at once.
    let is_delayed = is_windowed && draft.closes != draft.closes.undelayed();
    let end = is_delayed.then(|| draft.window[2].with(Arithmetic::Add, Value::integer(0), Type::Integer));
    let grouping = Grouping {
        keys: shapes[1..key_end].iter().map(|shape| shape.key).collect(),
        aggregates: draft.calls.iter().map(|call| call.aggregate).collect(),
        is_scalar: set.is_empty() && asked.early.is_none(),
        pane,
        hop,
        life,
    };
    let stage = graph.add(owner, Operation::Aggregate(grouping), &[feed], shapes, draft.closes)?.with_window(end);
    let names = results.iter().map(|expr| Named::new(graph.show(&stage, expr), expr.ty())).collect();
    Ok(Relation { is_windowed, ..stage.project(names, &results) })
}

/// The groups' columns, as [`plan`] lays them out, over the stage's own.
fn results(rows: &Relation, asked: &Asked, set: &[usize], draft: &Draft) -> Vec<Expr> {
    let [window_key, start, end] = draft.window.clone();
    // The real window of an early query comes after its pane, which may be the same expression.
    let key =
        |(at, (_, key)): (usize, &(Option<String>, Expr))| match draft.columns.iter().rposition(|column| column == key)
        {
            _ if !set.contains(&at) => Expr::null(key.ty()),
            Some(place) => Expr::column(place, key.ty()),
            None => window_key.clone(),
        };
    // An exporter's sampling is in its records' counts, and not in their weights.
    let has_flows = rows
        .branches
        .iter()
        .any(|branch| matches!(branch.origin, Origin::Packets(stream) if stream.source == Source::Flows));
    let has_weights = rows.is_of_packets() && !has_flows;
    let aggregate = |(at, call): (usize, &AggregateCall)| {
        let column = Expr::column(draft.columns.len() + at, call.aggregate.result);
        if call.aggregate.kind == AggregateKind::Kept {
            return Expr::apply(Op::SampleRate, Vec::from_iter(has_weights.then_some(column)), Type::Float);
        } else if !matches!(call.aggregate.kind, AggregateKind::Margin(_)) || has_weights {
            return column;
        }
        // Only packets carry weights, so the margin of a sum of estimates is not known.
        let [quality, exact] =
            [Expr::apply(Op::Quality, Vec::new(), Type::String), Expr::constant(Value::string(Quality::Exact.name()))];
        let is_exact = Expr::test(Op::Compare(Comparison::Equal), [quality, exact]);
        let zero = Expr::constant(Value::from_word(Type::Float, float_to_word(0.0)));
        let was_shed =
            rows.is_of_packets().then(|| Expr::test(Op::Compare(Comparison::NotEqual), [column.clone(), zero]));
        typing::only_if(was_shed.map_or(is_exact.clone(), |was_shed| Expr::test(Op::Or, [is_exact, was_shed])), column)
    };
    let open_ended = |edge: &Expr, ns: i64| if edge.value().is_some() { timestamp(Some(ns)) } else { edge.clone() };
    let seconds = Expr::apply(Op::Seconds, vec![open_ended(&start, START), open_ended(&end, END)], Type::Float);
    let flags = (0..asked.keys.len()).map(|at| Expr::integer((!set.contains(&at)).into()));
    let keys = asked.keys.iter().enumerate().map(key);
    keys.chain(flags).chain(asked.calls.iter().enumerate().map(aggregate)).chain([start, end, seconds]).collect()
}

/// Tumbling windows, or with no temporal key the whole input.
fn by_temporal_key(graph: &Graph, rows: &Relation, keys: &[&Expr], asked: &Asked) -> Result<Draft, Diagnostic> {
    // Any temporal key would do to close the groups; the finest closes them soonest.
    let finest = keys
        .iter()
        .filter_map(|&key| Some((key, graph.temporal(rows, key)?)))
        .min_by_key(|(_, temporal)| temporal.length());
    let mut columns = vec![finest.as_ref().map_or(Expr::integer(0), |(key, _)| (*key).clone())];
    keys.iter().for_each(|&key| _ = position_or_push(&mut columns, key.clone()));
    let key = Expr::column(asked.early.is_some().into(), columns[0].ty());
    let start = finest.as_ref().map_or(timestamp(None), |(_, temporal)| temporal.start_of(key));
    let mut end = finest.as_ref().map_or(timestamp(None), |(_, temporal)| start.later_by(temporal.regular().length()));
    if let Some(Early { period, span, time, .. }) = &asked.early {
        let error = |message: String| Err(Diagnostic::at(*span, message));
        let Some(time) = time else { return error("`early` needs an input with a time column".into()) };
        if let Some((_, temporal)) = finest.filter(|(_, temporal)| !temporal.ends_on_multiples_of(*period)) {
            return error(format!("`early` must divide the window, which is {}", format_duration(temporal.length())));
        }
        columns.insert(0, time.floored_to(*period));
        // Rows that are themselves windows may cover more than the period.
        end = Expr::column(0, Type::Timestamp).later_by(graph.closes(rows, time).length().max(*period));
    }
    Ok(Draft {
        closes: graph.closes(rows, &columns[0]),
        columns,
        calls: asked.calls.into(),
        window: [timestamp(None), start, end],
    })
}

fn by_windowing(
    graph: &Graph,
    rows: &Relation,
    windowing: &Windowing,
    keys: &[&Expr],
    calls: &[AggregateCall],
) -> Result<Draft, Diagnostic> {
    let (time, mut calls) = (&windowing.inputs[0], calls.to_vec());
    let pane_ns = match windowing.kind {
        WindowKind::Hop(Hop { size, step }) => {
            std::iter::successors(Some((size, step)), |&(a, b)| (b > 0).then(|| (b, a % b)))
                .last()
                .map_or(1, |(a, _)| a)
        }
        WindowKind::Session(gap) => gap.min(SECOND),
        WindowKind::Rows(_) => SECOND,
    };
    let columns: Vec<Expr> =
        [time.floored_to(pane_ns)].into_iter().chain(keys.iter().map(|&key| key.clone())).collect();
    let (closes, window) = if let WindowKind::Hop(Hop { size, step }) = windowing.kind {
        let start = Expr::column(0, Type::Timestamp);
        // The earliest window that holds a time.
        (
            graph.closes(rows, &time.later_by(step - size).floored_to(step)),
            [start.clone(), start.clone(), start.later_by(size)],
        )
    } else {
        let [first, last] = [("min", AggregateKind::Min), ("max", AggregateKind::Max)].map(|(name, kind)| {
            let aggregate = Aggregate {
                name,
                kind,
                argument: Type::Timestamp,
                result: Type::Timestamp,
                is_running: false,
                is_natural: false,
            };
            calls.push(AggregateCall { aggregate, arguments: vec![time.clone()] });
            Expr::column(columns.len() + calls.len() - 1, Type::Timestamp)
        });
        (graph.closes(rows, &columns[0]), [first.clone(), first, last])
    };
    if closes.is_never() {
        return Err(Diagnostic::at(windowing.span, "this window needs a time that grows as the rows come"));
    }
    Ok(Draft { columns, calls, closes, window })
}
