//! Binds all the clauses of one SELECT.
//!
//! The clauses are bound in the order in which they define names: ON, GROUP BY, WHERE, SELECT, and then the clauses
//! after SELECT. GROUP BY comes before WHERE because WHERE can use its aliases, as in
//! `WHERE tb > 5 GROUP BY time/60 AS tb`.

use super::expression::{Binder, CollectedCalls};
use super::functions::bind_call;
use super::sampling::{BoundSample, BoundSupergroups, bind_sample, bind_supergroups, check_sample_weight};
use super::scope::{Clause, ColumnScope, FromInput, NamedExpr};
use super::typing;
use super::unique_names::make_names_unique;
use crate::sql::logical::{GroupKey, placeholder};
use crate::sql::parser::ast::{self, ExprKind, Ident, JoinKind, Select, SelectItem};
use crate::sql::parser::{Diagnostic, MAX_GROUPING_SETS, SourceText, Span};
use crate::sql::physical::{Expr, ExprNode, NO_LIMIT, SortKey, position_or_push};
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Type, Value};

/// The maximum number of entries in each of SELECT, GROUP BY and ORDER BY.
const MAX_COLUMNS: usize = 1024;

/// The clauses of a SELECT, with all names resolved and all types checked.
pub struct BoundSelect {
    /// For each input, the conditions from its ON and USING.
    pub join_conditions: Vec<Vec<Expr>>,
    /// The terms of WHERE, all of which must be true.
    pub where_conditions: Vec<Expr>,
    /// Each grouping set, as indexes into `collected.group_keys`. There is exactly one set unless GROUP BY has ROLLUP,
    /// CUBE or GROUPING SETS.
    pub grouping_sets: Vec<Vec<usize>>,
    /// HAVING, and any terms of WHERE that can be tested only after grouping.
    pub having: Vec<Expr>,
    pub closing_when: Option<Expr>,
    pub qualify: Option<Expr>,
    pub supergroups: Option<BoundSupergroups>,
    pub sample: Option<BoundSample>,
    /// The expressions of SELECT, followed by the expressions that appear only in ORDER BY.
    pub results: Vec<Expr>,
    /// The column name for each expression of SELECT.
    pub result_names: Vec<String>,
    /// The sort keys, whose columns are indexes into `results`.
    pub order_by: Vec<SortKey>,
    pub limit: u64,
    pub collected: CollectedCalls,
}

/// Binds `select`. `scope` must be a new scope over the inputs in its FROM clause.
pub fn bind_select<'a>(
    select: &'a Select,
    scope: ColumnScope<'a>,
    sources: &'a [SourceText],
) -> Result<BoundSelect, Diagnostic> {
    check_column_count(select, select.projection.len())?;
    check_column_count(select, select.group_by.iter().map(|item| item.keys.len()).sum())?;
    check_column_count(select, select.order_by.len())?;

    let inputs = scope.inputs;
    let mut binder = Binder::new(scope, bind_call);
    binder.sources = sources;
    let mut join_conditions = Vec::new();
    for count in 1..=inputs.len() {
        binder.scope.inputs = &inputs[..count];
        join_conditions.push(bind_join_conditions(&mut binder)?);
    }
    if let Some(span) = binder.collected.superaggregate_span {
        return Err(Diagnostic::new(span, "a superaggregate cannot be used in the condition of a join"));
    }
    // A FILTER_JOIN returns only the rows of its first input, so the other clauses cannot use the second input.
    let has_filter_join = inputs.iter().any(|input| input.syntax.join_kind == JoinKind::Filter);
    binder.scope.inputs = if has_filter_join { &inputs[..1] } else { inputs };
    binder.scope.select_list = &select.projection;
    binder.named_windows = &select.named_windows;

    let grouping_sets = bind_group_by(&mut binder, select)?;

    // The start of a hopping, session or count window is known only after grouping, so a term of WHERE that uses it
    // moves to HAVING.
    let where_clause = bind_optional_condition(&mut binder, &select.where_clause, Clause::Where)?;
    let (mut having, where_conditions): (Vec<Expr>, Vec<Expr>) =
        where_clause.iter().flat_map(Expr::conjuncts).partition(placeholder::uses_window_key);
    let (admission, where_conditions) = where_conditions.into_iter().partition(placeholder::uses_superaggregate);

    for item in &select.projection {
        bind_select_item(&mut binder, item, sources)?;
        // Each `*` adds many columns.
        check_column_count(select, binder.scope.select_aliases.len())?;
    }
    let (result_names, mut results): (Vec<String>, Vec<Expr>) =
        binder.scope.select_aliases.iter().map(|alias| (alias.name.clone(), alias.expr.clone())).unzip();

    having.extend(bind_optional_condition(&mut binder, &select.having, Clause::AfterSelect)?);
    let closing_when = bind_optional_condition(&mut binder, &select.closing_when, Clause::AfterSelect)?;
    if having.iter().chain(&closing_when).any(placeholder::uses_over_call) {
        let span = select.having.as_ref().or(select.closing_when.as_ref()).map_or(select.span, |clause| clause.span);
        return Err(Diagnostic::new(span, "this condition cannot use OVER, because OVER is computed later")
            .with_help("to filter on the result of OVER, use QUALIFY"));
    }
    let qualify = bind_optional_condition(&mut binder, &select.qualify, Clause::AfterSelect)?;
    let order_by = bind_order_by(&mut binder, select, &mut results)?;
    let sample = bind_sample(&mut binder, select)?;
    let supergroups = bind_supergroups(&mut binder, select, admission)?;
    let before_sample = (having.iter().chain(&closing_when).chain(&qualify))
        .chain(binder.collected.over_calls.iter().flat_map(|call| call.exprs()))
        .chain(sample.iter().flat_map(BoundSample::exprs))
        .chain(supergroups.iter().flat_map(|supergroups| &supergroups.cleaning_by));
    check_sample_weight(&binder, sample.is_some(), before_sample)?;
    let limit = match &select.limit {
        Some(limit) => evaluate_count(&binder, limit, "LIMIT takes a whole number of rows")?,
        None => NO_LIMIT,
    };

    Ok(BoundSelect {
        join_conditions,
        where_conditions,
        grouping_sets,
        having,
        closing_when,
        qualify,
        supergroups,
        sample,
        results,
        result_names: make_names_unique(result_names),
        order_by,
        limit,
        collected: binder.collected,
    })
}

fn check_column_count(select: &Select, count: usize) -> Result<(), Diagnostic> {
    if count > MAX_COLUMNS {
        return Err(Diagnostic::new(select.span, format!("a clause may list at most {MAX_COLUMNS} columns")));
    }
    Ok(())
}

fn bind_optional_condition(
    binder: &mut Binder,
    condition: &Option<ast::Expr>,
    clause: Clause,
) -> Result<Option<Expr>, Diagnostic> {
    condition.as_ref().map(|condition| binder.bind_condition(condition, clause)).transpose()
}

/// Evaluates a constant that must be a non-negative integer. `message` is the error for any other value.
fn evaluate_count(binder: &Binder, expr: &ast::Expr, message: &str) -> Result<u64, Diagnostic> {
    let value = binder.evaluate_constant(expr)?;
    match (value.ty, value.as_word()) {
        (Type::Integer, Some(count @ 0..)) => Ok(count as u64),
        _ => Err(Diagnostic::new(expr.span, message)),
    }
}

/// Binds the conditions that join the last visible input to the inputs before it.
fn bind_join_conditions(binder: &mut Binder) -> Result<Vec<Expr>, Diagnostic> {
    let inputs = binder.scope.inputs;
    let syntax = inputs[inputs.len() - 1].syntax;
    let mut conditions = Vec::new();
    for name in &syntax.using {
        conditions.push(binder.bind_using(name)?);
    }
    if let Some(on) = &syntax.on {
        conditions.extend(binder.bind_condition(on, Clause::Where)?.conjuncts());
    }
    if let (Some(range), [left, right]) = (&syntax.filter_join_range, inputs) {
        conditions.extend(bind_filter_join_range(binder, [left, right], &range.time_column, &range.look_back)?);
    }
    Ok(conditions)
}

/// Translates `FILTER_JOIN(time_column, look_back)` into ordinary join conditions.
///
/// For example, `FILTER_JOIN(time, 5) FROM a, b` becomes `b.time <= a.time AND b.time >= a.time - 5`.
fn bind_filter_join_range(
    binder: &mut Binder,
    [left, right]: [&FromInput; 2],
    time_column: &Ident,
    look_back: &ast::Expr,
) -> Result<Vec<Expr>, Diagnostic> {
    let span = time_column.span;
    let message = "the range of FILTER_JOIN must be a whole number, in the units of its time column";
    let look_back = evaluate_count(binder, look_back, message)? as i64;
    let bind_on_both_sides = |binder: &mut Binder, name: &Ident| -> Result<[Expr; 2], Diagnostic> {
        let left_column = binder.bind_name(Some(&left.syntax.qualifier), name, Clause::Where)?;
        let right_column = binder.bind_name(Some(&right.syntax.qualifier), name, Clause::Where)?;
        Ok([left_column, right_column])
    };
    let times = bind_on_both_sides(binder, time_column)?;
    if !left.rows.reads_only_streams() || !right.rows.reads_only_streams() {
        return Ok(look_back_conditions(times, look_back, span)?.into());
    }

    // With packets on both sides, the matching packet must also have arrived first. A second band, on the exact time,
    // lets the join skip the later packets of the same second instead of testing each of them.
    let exact_times = bind_on_both_sides(binder, &Ident { text: "time_ns".into(), span }).ok();
    let unit_ns = binder.scope.temporal(&times[0]).map(|temporal| temporal.window_ns());
    let mut conditions = vec![typing::compare(Comparison::LessOrEqual, right.ordinal(), left.ordinal(), span)?];
    conditions.extend(look_back_conditions(times, look_back, span)?);
    if let (Some(exact_times), Some(unit_ns)) = (exact_times, unit_ns) {
        let look_back_ns = unit_ns.saturating_mul(look_back.saturating_add(1));
        conditions.extend(look_back_conditions(exact_times, look_back_ns, span)?);
    }
    Ok(conditions)
}

/// Returns the conditions `right <= left` and `right >= left - distance`.
fn look_back_conditions([left, right]: [Expr; 2], distance: i64, span: Span) -> Result<[Expr; 2], Diagnostic> {
    let distance_type = if left.ty() == Type::Timestamp { Type::Duration } else { Type::Integer };
    let distance = Expr::constant(Value::from_word(distance_type, Some(distance)));
    let earliest = typing::arithmetic(Arithmetic::Subtract, left.clone(), distance, span)?;
    Ok([
        typing::compare(Comparison::LessOrEqual, right.clone(), left, span)?,
        typing::compare(Comparison::GreaterOrEqual, right, earliest, span)?,
    ])
}

/// If `expr` is an integer literal, as in `GROUP BY 1` or `ORDER BY 2`, returns the zero-based index in SELECT that it
/// refers to.
fn select_position(expr: &ast::Expr, column_count: usize) -> Result<Option<usize>, Diagnostic> {
    let ExprKind::Literal(value) = &expr.kind else { return Ok(None) };
    let (Type::Integer, Some(position)) = (value.ty, value.as_word()) else { return Ok(None) };
    if !(1..=column_count as i64).contains(&position) {
        return Err(Diagnostic::new(expr.span, format!("SELECT has no column number {position}")));
    }
    Ok(Some(position as usize - 1))
}

/// Binds the group keys and returns the grouping sets.
///
/// Each entry of GROUP BY has sets of its own, and the query's sets are their cross product. For example,
/// `GROUP BY t, ROLLUP(a, b)` has the sets `(t, a, b)`, `(t, a)` and `(t)`.
fn bind_group_by(binder: &mut Binder, select: &Select) -> Result<Vec<Vec<usize>>, Diagnostic> {
    let mut sets: Vec<Vec<usize>> = vec![Vec::new()];
    for item in &select.group_by {
        let key_indexes: Vec<usize> =
            item.keys.iter().map(|key| bind_group_key(binder, select, key)).collect::<Result<_, _>>()?;
        if sets.len() * item.sets.len() > MAX_GROUPING_SETS {
            let message = format!("a query may have at most {MAX_GROUPING_SETS} grouping sets");
            return Err(Diagnostic::new(select.span, message));
        }
        let mut product = Vec::new();
        for set in &sets {
            for item_set in &item.sets {
                let added_keys = item_set.iter().map(|&position| key_indexes[position]);
                product.push(set.iter().copied().chain(added_keys).collect());
            }
        }
        sets = product;
    }
    Ok(sets)
}

/// Binds one group key and returns its index in [`CollectedCalls::group_keys`]. A repeated key keeps its first index.
fn bind_group_key(binder: &mut Binder, select: &Select, item: &ast::ExprWithAlias) -> Result<usize, Diagnostic> {
    let position = if item.alias.is_none() { select_position(&item.expr, select.projection.len())? } else { None };
    let expr = match position.map(|position| &select.projection[position]) {
        None => &item.expr,
        Some(SelectItem::Expr(selected)) => &selected.expr,
        Some(SelectItem::Wildcard { .. }) => {
            return Err(Diagnostic::new(item.expr.span, "GROUP BY cannot refer to `*`"));
        }
    };
    let key = binder.bind(expr, Clause::GroupBy)?;
    if placeholder::uses_window_key(&key) && !matches!(key.node(), ExprNode::Column(_)) {
        return Err(Diagnostic::new(expr.span, "`hop`, `session` and `rows` cannot be part of a larger group key")
            .with_help("write `hop(...) AS t`, and compute with `t` in SELECT"));
    }

    let name = match (&item.alias, &expr.kind) {
        (Some(name), _) | (None, ExprKind::Column { name, .. }) => Some(name),
        _ => None,
    };
    if let Some(name) = name {
        let aliases = &mut binder.scope.group_aliases;
        let names_another_key = aliases.iter().any(|alias| name.matches(&alias.name) && alias.expr != key);
        if !names_another_key {
            aliases.push(NamedExpr { name: name.text.clone(), expr: key.clone() });
        } else if item.alias.is_some() {
            return Err(Diagnostic::new(name.span, format!("two group keys are named `{}`", name.text)));
        } else {
            // After `GROUP BY a.srcIP, b.srcIP`, the bare name `srcIP` is still ambiguous.
            aliases.retain(|alias| !name.matches(&alias.name));
        }
    }

    let keys = &mut binder.collected.group_keys;
    if let Some(index) = keys.iter().position(|existing| existing.expr == key) {
        return Ok(index);
    }
    keys.push(GroupKey { name: name.map(|name| name.text.clone()), expr: key });
    Ok(keys.len() - 1)
}

/// Binds one entry of SELECT, and appends its columns to [`ColumnScope::select_aliases`].
fn bind_select_item(binder: &mut Binder, item: &SelectItem, sources: &[SourceText]) -> Result<(), Diagnostic> {
    match item {
        SelectItem::Expr(ast::ExprWithAlias { expr, alias }) => {
            let name = match (alias, &expr.kind) {
                (Some(name), _) | (None, ExprKind::Column { name, .. }) => name.text.clone(),
                _ => expr.span.single_line(sources),
            };
            let expr = binder.bind(expr, Clause::Select)?;
            binder.scope.select_aliases.push(NamedExpr { name, expr });
        }
        SelectItem::Wildcard { qualifier, span } => {
            let columns = binder.scope.visible_columns(qualifier.as_ref())?;
            for column in columns.into_iter().filter(|column| !column.schema.is_named_only) {
                let name = Ident { text: column.schema.name.clone(), span: *span };
                binder.record_column_use(&column.expr, &name, Clause::Select);
                binder.scope.select_aliases.push(NamedExpr { name: name.text, expr: column.expr });
            }
        }
    }
    Ok(())
}

/// Binds ORDER BY. `results` holds the expressions of SELECT, and any other sort expression is appended to it.
fn bind_order_by(binder: &mut Binder, select: &Select, results: &mut Vec<Expr>) -> Result<Vec<SortKey>, Diagnostic> {
    let selected_count = results.len();
    let mut keys = Vec::new();
    for item in &select.order_by {
        let column = match select_position(&item.expr, selected_count)? {
            Some(column) => column,
            None => position_or_push(results, binder.bind(&item.expr, Clause::AfterSelect)?),
        };
        keys.push(SortKey { column, descending: item.descending, nulls_first: item.nulls_first });
    }
    Ok(keys)
}
