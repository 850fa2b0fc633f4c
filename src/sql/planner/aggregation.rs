//! Plans GROUP BY, HAVING and DISTINCT.
//!
//! Each grouping set becomes a stage, and the query's groups are the union of the rows of these stages. Three column
//! layouts are involved:
//!
//! - A stage's input has the pane, the set's keys, the aggregates' arguments, and for a count window the arrival order.
//! - A stage's output has the window, the set's keys, and the aggregates.
//! - The *group columns* are all the query's keys, a `grouping` flag for each key, the aggregates, and the window's
//!   start, end and covered seconds. With the sampling operator, the superaggregates and the number of groups follow.
//!
//! The group columns are the same for every grouping set, and a key that a set omits is NULL. The clauses after
//! GROUP BY are rewritten to use the group columns.

use super::fold::FoldedKeys;
use super::panes::{EarlySpec, PaneLayout, pane_length_ns};
use crate::packet::Source;
use crate::sql::binder::{BoundSelect, ColumnUse, typing};
use crate::sql::logical::{
    AggregateCall, EdgeSpec, GroupKey, PlanGraph, Relation, SchemaColumn, StageOwner, WindowAssigner, WindowCall,
    WindowKind, placeholder,
};
use crate::sql::parser::ast::Select;
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{
    AggregateKind, ColumnShape, Expr, Fold, Grouping, Hop, KeyShape, Op, Operation, Origin, Temporal, Trigger,
};
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::time::{END, START};
use crate::types::{Quality, Type, Value, float_to_word};

/// The maximum number of consecutive empty windows that a running group emits. Without this limit, a gap of years in a
/// capture would take a long time to fill.
const MAX_EMPTY_WINDOWS: u64 = 10_000;

/// The parts of a query that all its grouping sets share.
#[derive(Default)]
pub struct GroupByClauses<'a> {
    keys: &'a [GroupKey],
    aggregates: &'a [AggregateCall],
    window: Option<&'a WindowCall>,
    early: Option<EarlyHaving>,
    running: Option<RunningSpec>,
    fold: Option<&'a FoldedKeys>,
}

impl<'a> GroupByClauses<'a> {
    pub fn plain(keys: &'a [GroupKey], aggregates: &'a [AggregateCall]) -> GroupByClauses<'a> {
        GroupByClauses { keys, aggregates, ..GroupByClauses::default() }
    }
}

/// A HAVING condition that the stage tests at the end of every `early` period.
struct EarlyHaving {
    spec: EarlySpec,
    /// An expression over the group columns.
    condition: Expr,
}

/// The settings for groups that continue across windows, because of WITH FILL, CLOSING_WHEN or `running`.
struct RunningSpec {
    /// The clause that makes the groups continue.
    span: Span,
    /// The condition that ends a group, as an expression over the group columns.
    closing_when: Option<Expr>,
}

/// Returns the groups that pass HAVING, and rewrites the later clauses in `bound` to use the group columns.
pub fn plan_group_by(
    graph: &mut PlanGraph,
    owner: StageOwner,
    rows: &Relation,
    bound: &mut BoundSelect,
    select: &Select,
    early: Option<EarlySpec>,
    fold: Option<&FoldedKeys>,
) -> Result<Relation, Diagnostic> {
    if let Some(window) = &bound.collected.window
        && bound.collected.aggregates.iter().flat_map(|call| &call.arguments).any(placeholder::uses_window_key)
    {
        let message = "this window's start is known only after grouping, so it cannot be used inside an aggregate";
        return Err(
            Diagnostic::new(window.span, message).with_help("use it outside the aggregate, as in `max(timestamp) - t`")
        );
    }
    substitute_group_columns(bound, owner.span)?;

    let early = match early {
        Some(spec) if bound.having.is_empty() => {
            return Err(Diagnostic::new(spec.span, "`early` needs a HAVING clause")
                .with_help("with `early`, a group returns its row as soon as the HAVING condition is true"));
        }
        // The stage itself tests the condition, so it is not applied again as a filter.
        Some(spec) => {
            Some(EarlyHaving { spec, condition: Expr::predicate(Op::And, std::mem::take(&mut bound.having)) })
        }
        None => None,
    };
    let collected = &bound.collected;
    let has_running_aggregate = collected.aggregates.iter().any(|call| call.aggregate.is_running);
    let closing_when_span = select.closing_when.as_ref().map(|condition| condition.span);
    let running_span = select.with_fill.or(closing_when_span).or(has_running_aggregate.then_some(owner.span));
    let clauses = GroupByClauses {
        keys: &collected.group_keys,
        aggregates: &collected.aggregates,
        window: collected.window.as_ref(),
        early,
        fold,
        running: running_span.map(|span| RunningSpec { span, closing_when: bound.closing_when.clone() }),
    };

    let mut groups = plan_grouping_set(graph, owner, rows, &clauses, &bound.grouping_sets[0])?;
    for set in &bound.grouping_sets[1..] {
        groups.append(plan_grouping_set(graph, owner, rows, &clauses, set)?, owner.span)?;
    }
    for condition in &bound.having {
        groups.add_filter(condition);
    }
    Ok(groups)
}

/// Returns each distinct combination of `keys` once in each window. The keys are the first columns of the result.
pub fn plan_distinct(
    graph: &mut PlanGraph,
    owner: StageOwner,
    rows: &Relation,
    keys: &[GroupKey],
) -> Result<Relation, Diagnostic> {
    let all_keys: Vec<usize> = (0..keys.len()).collect();
    plan_grouping_set(graph, owner, rows, &GroupByClauses::plain(keys, &[]), &all_keys)
}

/// Replaces the group keys and placeholders in the clauses after GROUP BY with the corresponding group columns. An
/// input column that remains afterwards is an error.
pub fn substitute_group_columns(bound: &mut BoundSelect, select_span: Span) -> Result<(), Diagnostic> {
    let BoundSelect { collected, having, closing_when, qualify, supergroups, sample, results, .. } = bound;

    // The expression that each group column replaces, in the order of the group columns.
    let mut replaced: Vec<Expr> = collected.group_keys.iter().map(|key| key.expr.clone()).collect();
    for index in 0..collected.group_keys.len() {
        replaced.push(Expr::column(placeholder::FIRST_GROUPING_FLAG + index, Type::Integer));
    }
    for (index, call) in collected.aggregates.iter().enumerate() {
        replaced.push(Expr::column(placeholder::FIRST_AGGREGATE + index, call.aggregate.result_type));
    }
    replaced.push(Expr::column(placeholder::WINDOW_START, Type::Timestamp));
    replaced.push(Expr::column(placeholder::WINDOW_END, Type::Timestamp));
    replaced.push(Expr::column(placeholder::WINDOW_SECONDS, Type::Float));

    for (index, call) in collected.superaggregates.iter().enumerate() {
        replaced.push(Expr::column(placeholder::FIRST_SUPERAGGREGATE + index, call.aggregate.result_type));
    }
    replaced.push(Expr::column(placeholder::GROUP_COUNT, Type::Integer));

    let sample_weight = Expr::column(placeholder::SAMPLE_WEIGHT, Type::Float);
    let mut replacements = vec![(sample_weight.clone(), sample_weight)];
    for (index, expr) in replaced.into_iter().enumerate() {
        let group_column = Expr::column(index, expr.ty());
        replacements.push((expr, group_column));
    }
    // OVER is planned after GROUP BY, so its placeholders stay as they are.
    for (index, call) in collected.over_calls.iter().enumerate() {
        let column = Expr::column(placeholder::FIRST_OVER_CALL + index, call.result_type);
        replacements.push((column.clone(), column));
    }

    let over_exprs = collected.over_calls.iter_mut().flat_map(|call| call.exprs_mut());
    let cleaning_by = supergroups.iter_mut().flat_map(|supergroups| &mut supergroups.cleaning_by);
    let sampling_exprs = sample.iter_mut().flat_map(|sample| sample.exprs_mut()).chain(cleaning_by);
    for expr in
        results.iter_mut().chain(having).chain(closing_when).chain(qualify).chain(over_exprs).chain(sampling_exprs)
    {
        *expr = expr
            .in_terms_of(&replacements)
            .map_err(|column| ungrouped_column_error(column, &collected.column_uses, select_span))?;
    }
    Ok(())
}

fn ungrouped_column_error(column: usize, column_uses: &[ColumnUse], select_span: Span) -> Diagnostic {
    match column_uses.iter().find(|column_use| column_use.column == column) {
        Some(ColumnUse { name, .. }) => {
            Diagnostic::new(name.span, format!("`{}` is neither a group key nor inside an aggregate", name.text))
                .with_help(format!("add it to GROUP BY, or aggregate it, as in `max({})`", name.text))
        }
        // Uses in WHERE are not recorded, so the column is in a term of WHERE that the binder moved to HAVING.
        None => Diagnostic::new(select_span, "WHERE cannot compare a row with its `hop`, `session` or `rows` window")
            .with_help("the start of such a window is known only after grouping"),
    }
}

/// Adds the stage for one grouping set, and returns its rows with the group columns. `set` has indexes into
/// `clauses.keys`.
fn plan_grouping_set(
    graph: &mut PlanGraph,
    owner: StageOwner,
    rows: &Relation,
    clauses: &GroupByClauses,
    set: &[usize],
) -> Result<Relation, Diagnostic> {
    let keys_in_set =
        clauses.keys.iter().enumerate().filter(|(index, _)| set.contains(index)).map(|(_, key)| &key.expr);
    let (window_keys, plain_keys): (Vec<&Expr>, Vec<&Expr>) = keys_in_set.partition(|key| is_window_key(key));
    let window = clauses.window.filter(|_| !window_keys.is_empty());
    let window_kind = window.map(|window| window.kind);
    let hop = match window_kind {
        Some(WindowKind::Hop(hop)) => Some(hop),
        _ => None,
    };

    let early = clauses.early.as_ref().map(|early| &early.spec);
    let mut layout = match window {
        Some(window) => PaneLayout::for_window_call(graph, rows, &plain_keys, clauses.aggregates, window)?,
        None => PaneLayout::for_temporal_key(graph, rows, &plain_keys, clauses.aggregates, early)?,
    };
    for call in &mut layout.aggregates {
        call.aggregate.is_natural = call.arguments.first().is_some_and(|first| graph.is_natural_number(rows, first));
    }
    let group_columns = group_columns(rows, clauses, set, &layout);
    let trigger = choose_trigger(graph, owner, rows, clauses, window_kind, &layout, &group_columns)?;

    let mut columns = layout.key_columns.clone();
    columns.extend(layout.aggregates.iter().flat_map(|call| call.arguments.clone()));
    columns.extend(window.and_then(|window| window.arrival_order.clone()));
    let assigner = if early.is_some() { WindowAssigner::ByPaneWithinWindow } else { WindowAssigner::ByPane };
    let input = EdgeSpec { rows, columns, assigner };

    let mut shapes = key_shapes(graph, &input, clauses.keys, &layout, hop.is_some(), &trigger);
    // Column 0 is the pane, which the stage does not count as a key.
    let keys = shapes[1..].iter().map(|shape| shape.key).collect();
    shapes.extend(layout.aggregates.iter().map(|call| aggregate_shape(graph, rows, call)));

    // A session or count window has only one row, so ORDER BY and LIMIT apply to the whole input instead.
    let is_windowed = !matches!(trigger, Trigger::Session { .. });
    // If an earlier stage delays the input, several windows can close at once, so each row records its window's end.
    // Adding 0 converts that timestamp to an integer.
    let is_delayed = is_windowed && layout.output_window != layout.output_window.undelayed();
    let window_end =
        is_delayed.then(|| layout.window_end.with_arithmetic(Arithmetic::Add, Value::integer(0), Type::Integer));

    let grouping = Grouping {
        keys,
        aggregates: layout.aggregates.iter().map(|call| call.aggregate).collect(),
        is_scalar: set.is_empty() && early.is_none(),
        pane: graph.close_schedule(rows, &layout.key_columns[0]),
        hop,
        trigger,
        fold: clauses
            .fold
            .map(|fold| {
                let column_of =
                    |key| layout.key_columns.iter().position(|column| column == key).filter(|&column| column > 0);
                let columns = fold.keys.iter().map(column_of).collect::<Option<_>>();
                let columns = columns.ok_or_else(|| Diagnostic::new(owner.span, "the window cannot be folded"))?;
                Ok::<_, Diagnostic>(Fold { columns, max_rows: fold.max_rows })
            })
            .transpose()?,
    };
    let stage = graph.add_stage(owner, Operation::Aggregate(grouping), &[input], shapes, layout.output_window)?;
    let stage = stage.with_window_end(window_end);
    let schema =
        group_columns.iter().map(|expr| SchemaColumn::new(graph.format_expr(&stage, expr), expr.ty())).collect();
    Ok(Relation { is_windowed, ..stage.project(schema, &group_columns) })
}

/// Whether a group key is the result of `hop`, `session` or `rows`.
fn is_window_key(key: &Expr) -> bool {
    *key == Expr::column(placeholder::WINDOW_KEY, Type::Timestamp)
}

/// Decides when a group emits its row. `window_kind` is `None` for tumbling windows and for the whole input.
fn choose_trigger(
    graph: &PlanGraph,
    owner: StageOwner,
    rows: &Relation,
    clauses: &GroupByClauses,
    window_kind: Option<WindowKind>,
    layout: &PaneLayout,
    group_columns: &[Expr],
) -> Result<Trigger, Diagnostic> {
    let to_stage_output = |condition: &Expr| condition.substitute(&|index| group_columns[index].clone());

    if let Some(early) = &clauses.early {
        if window_kind.is_some() || clauses.running.is_some() {
            return Err(Diagnostic::new(early.spec.span, "`early` can be used only with plain tumbling windows")
                .with_help(
                    "it cannot be combined with `hop`, `session`, `rows`, `running`, WITH FILL or CLOSING_WHEN",
                ));
        }
        let window = graph.close_schedule(rows, &layout.key_columns[1]);
        return Ok(Trigger::Early { condition: to_stage_output(&early.condition), window });
    }

    if let Some(running) = &clauses.running {
        // The grid has every window, including those that receive no rows.
        let grid = match window_kind {
            Some(WindowKind::Hop(Hop { size_ns, step_ns })) => {
                Temporal::grid(step_ns.into(), (step_ns - size_ns).into(), step_ns.into())
            }
            None if !layout.output_window.is_whole_input() => layout.output_window.to_regular_grid(),
            _ => {
                let message = "WITH FILL, CLOSING_WHEN and `running` need a tumbling or hopping window";
                return Err(Diagnostic::new(running.span, message).with_help("add `time/60 AS tb` to GROUP BY"));
            }
        };
        // If the window is the only key, there is a single group, and `expire` does not apply to it.
        let max_empty_windows = if layout.key_columns.len() == 1 {
            MAX_EMPTY_WINDOWS
        } else {
            let windows_until_expiry = (owner.expire_ns / grid.window_ns().max(1)).max(1) as u64;
            windows_until_expiry.min(MAX_EMPTY_WINDOWS)
        };
        let closing_condition = running.closing_when.as_ref().map(to_stage_output);
        return Ok(Trigger::Running { closing_condition, max_empty_windows, grid });
    }

    Ok(match window_kind {
        Some(kind @ WindowKind::Session { gap_ns }) => {
            Trigger::Session { gap_ns, pane_ns: pane_length_ns(kind), max_rows: None }
        }
        // A count window that never fills up ends when its key expires.
        Some(kind @ WindowKind::Count { rows }) => {
            Trigger::Session { gap_ns: owner.expire_ns, pane_ns: pane_length_ns(kind), max_rows: Some(rows) }
        }
        Some(WindowKind::Hop(_)) | None => Trigger::WindowEnd,
    })
}

/// The shapes of the stage's first output columns: the window and the keys.
pub fn key_shapes(
    graph: &PlanGraph,
    input: &EdgeSpec,
    keys: &[GroupKey],
    layout: &PaneLayout,
    is_hopping: bool,
    trigger: &Trigger,
) -> Vec<ColumnShape> {
    // If a group outlives its pane, the stage can emit its keys much later, so they are no longer temporal.
    let groups_outlive_panes = is_hopping || matches!(trigger, Trigger::Session { .. } | Trigger::Running { .. });
    let mut shapes = Vec::new();
    for (index, column) in layout.key_columns.iter().enumerate() {
        let is_hop_start = is_hopping && index == 0;
        let key = keys.iter().find(|key| key.expr == *column || (is_hop_start && is_window_key(&key.expr)));
        let name = key.and_then(|key| key.name.clone()).unwrap_or_else(|| graph.format_expr(input.rows, column));
        let mut shape = graph.pass_through_shape(input, index, name, &layout.output_window);
        if index > 0 && groups_outlive_panes {
            shape.temporal = None;
        }
        shapes.push(shape);
    }
    shapes
}

pub fn aggregate_shape(graph: &PlanGraph, rows: &Relation, call: &AggregateCall) -> ColumnShape {
    let AggregateCall { aggregate, arguments } = call;
    let arguments: Vec<String> = arguments.iter().map(|argument| graph.format_expr(rows, argument)).collect();
    let name = format!("{}({})", aggregate.name, if arguments.is_empty() { "*".into() } else { arguments.join(", ") });
    let key = KeyShape { ty: aggregate.result_type, bits: aggregate.result_type.typical_bits() };
    let is_natural = matches!(aggregate.kind, AggregateKind::CountRows | AggregateKind::Count);
    ColumnShape { is_natural, ..ColumnShape::new(name, key) }
}

/// The group columns for one grouping set, as expressions over the output columns of its stage.
pub fn group_columns(rows: &Relation, clauses: &GroupByClauses, set: &[usize], layout: &PaneLayout) -> Vec<Expr> {
    let mut columns = Vec::new();
    for (index, GroupKey { expr: key, .. }) in clauses.keys.iter().enumerate() {
        // The search is from the end, because with `early` the window follows a pane that can be the same expression.
        let position = layout.key_columns.iter().rposition(|column| column == key);
        columns.push(match position {
            _ if !set.contains(&index) => Expr::null(key.ty()),
            Some(position) => Expr::column(position, key.ty()),
            None => layout.window_key.clone(),
        });
    }
    for index in 0..clauses.keys.len() {
        let is_omitted = !set.contains(&index);
        columns.push(Expr::integer(is_omitted.into()));
    }
    for (index, call) in clauses.aggregates.iter().enumerate() {
        let column = Expr::column(layout.key_columns.len() + index, call.aggregate.result_type);
        columns.push(aggregate_result(rows, call.aggregate.kind, column));
    }

    // A window that is the whole input has a constant NULL for its start and end, but it covers all of time.
    let or_if_unbounded = |boundary: &Expr, limit_ns: i64| match boundary.as_constant() {
        Some(_) => Expr::constant(Value::from_word(Type::Timestamp, Some(limit_ns))),
        None => boundary.clone(),
    };
    let interval = vec![or_if_unbounded(&layout.window_start, START), or_if_unbounded(&layout.window_end, END)];
    let covered_seconds = Expr::apply(Op::ObservedSeconds, interval, Type::Float);
    columns.extend([layout.window_start.clone(), layout.window_end.clone(), covered_seconds]);
    columns
}

/// The value of an aggregate over `rows` whose state is in the stage's output `column`.
///
/// This is the column itself, except for `sample_rate` and `margin`. Those two are computed from the sampling weight of
/// each row, and not all rows have a meaningful weight.
fn aggregate_result(rows: &Relation, kind: AggregateKind, column: Expr) -> Expr {
    // Only packets carry weights. The rows of a stage have none, and an exporter's sampling is included in the counts
    // of its flow records instead of in their weights.
    let reads_flows = rows
        .branches
        .iter()
        .any(|branch| matches!(branch.origin, Origin::Stream(stream) if stream.source == Source::Flows));
    let has_weights = rows.reads_only_streams() && !reads_flows;
    match kind {
        // Without an operand, the rate is the lowest sampling rate in the row's windows.
        AggregateKind::SampleRate => {
            let operands = if has_weights { vec![column] } else { Vec::new() };
            Expr::apply(Op::SampleRate, operands, Type::Float)
        }
        // The margin is unknown, and therefore NULL, unless the row is exact. For flow records it is also known if it
        // is not zero, because wireql itself has then sampled them.
        AggregateKind::Margin(_) if !has_weights => {
            let quality = Expr::apply(Op::Quality, Vec::new(), Type::String);
            let exact = Expr::constant(Value::string(Quality::Exact.name()));
            let mut is_known = Expr::predicate(Op::Compare(Comparison::Equal), [quality, exact]);
            if rows.reads_only_streams() {
                let zero = Expr::constant(Value::from_word(Type::Float, float_to_word(0.0)));
                let was_sampled = Expr::predicate(Op::Compare(Comparison::NotEqual), [column.clone(), zero]);
                is_known = Expr::predicate(Op::Or, [is_known, was_sampled]);
            }
            typing::null_unless(is_known, column)
        }
        _ => column,
    }
}
