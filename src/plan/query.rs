//! Plans one SELECT, clause by clause.

use std::collections::HashSet;

use super::binder::{AggregateCall, Binder, Clause, within_limits};
use super::expr::position_or_push;
use super::graph::{Feed, Graph, Owner};
use super::params::Params;
use super::relation::{Named, Relation};
use super::{ColumnShape, Expr, Operation, Order, Origin, SortKey, Temporal, UNLIMITED, aggregation, join};
use crate::data::Type;
use crate::gsql::ast::{self, ExprKind, Name, Select, SelectItem};
use crate::gsql::{Diagnostic, Source, Span};
use crate::packet::field;

/// The most entries in SELECT, in GROUP BY and in ORDER BY.
const MAX_COLUMNS: usize = 1024;

pub struct Planned {
    /// What the queries that read this one get.
    pub rows: Relation,
    /// What an output gets: these rows' columns and then `hidden`, in this order.
    pub shown: Relation,
    pub hidden: Vec<Expr>,
    pub order: Order,
}

/// A query's expressions, with all its names resolved.
struct Bound {
    keys: Vec<(Option<String>, Expr)>,
    conditions: Vec<Expr>,
    /// SELECT's expressions and then those that only ORDER BY has.
    results: Vec<Expr>,
    names: Vec<String>,
    having: Option<Expr>,
    order: Vec<SortKey>,
}

pub fn plan(
    graph: &mut Graph,
    owner: Owner,
    select: &Select,
    inputs: &[(&Name, Relation)],
    params: &Params,
    sources: &[Source],
) -> Result<Planned, Diagnostic> {
    let mut binder = Binder::new(params, inputs);
    binder.select_list = &select.items;
    let bound = bind(&mut binder, select, sources)?;
    let limit = select.limit.as_ref().map_or(Ok(UNLIMITED), |limit| bind_limit(params, limit))?;

    let arguments = binder.aggregates.iter().filter_map(|call| call.argument.as_ref());
    let used = bound.keys.iter().map(|(_, key)| key).chain(&bound.results).chain(&bound.having).chain(arguments);
    let needed = used.flat_map(Expr::columns).collect();
    let rows = join::plan(graph, owner, inputs, bound.conditions.clone(), &needed)?;
    rows.filter.iter().try_for_each(|condition| within_limits(condition.clone(), owner.span).map(drop))?;

    let (rows, results) = if bound.keys.is_empty() && binder.aggregates.is_empty() {
        if let Some(span) = select.having.as_ref().map(|having| having.span).or(binder.quality) {
            return Err(Diagnostic::at(span, "this needs a GROUP BY or an aggregate")
                .help("a condition on rows belongs in WHERE"));
        }
        let results = bound.results.iter().map(|expr| within_limits(rows.resolve(expr), owner.span));
        let results = results.collect::<Result<_, _>>()?;
        (rows, results)
    } else {
        group(graph, owner, &rows, &bound, &binder)?
    };
    Ok(order_and_limit(graph, owner, rows, results, bound, limit))
}

fn bind(binder: &mut Binder, select: &Select, sources: &[Source]) -> Result<Bound, Diagnostic> {
    let too_wide = || Diagnostic::at(select.span, format!("a clause may list at most {MAX_COLUMNS} columns"));
    if [select.items.len(), select.group_by.len(), select.order_by.len()].iter().any(|&count| count > MAX_COLUMNS) {
        return Err(too_wide());
    }
    let keys = select.group_by.iter().map(|item| bind_key(binder, select, item)).collect::<Result<_, _>>()?;
    let mut conditions = Vec::new();
    for condition in &select.conditions {
        conditions.extend(binder.condition(condition, Clause::Where)?.conjuncts());
    }
    let mut selected = Vec::new();
    for item in &select.items {
        selected.extend(bind_item(binder, item, sources)?);
        if selected.len() > MAX_COLUMNS {
            return Err(too_wide());
        }
    }
    binder.select_names = selected.clone();
    let (names, mut results): (Vec<_>, Vec<_>) = selected.into_iter().unzip();
    let having = select.having.as_ref().map(|having| binder.condition(having, Clause::AfterSelect)).transpose()?;
    let mut order = Vec::new();
    for item in &select.order_by {
        let column = match position(&item.expr, names.len())? {
            Some(column) => column,
            None => position_or_push(&mut results, binder.bind(&item.expr, Clause::AfterSelect)?),
        };
        order.push(SortKey { column, descending: item.descending, nulls_first: item.nulls_first });
    }
    Ok(Bound { keys, conditions, results, names: made_unique(names), having, order })
}

/// The column that a bare number in GROUP BY or ORDER BY refers to.
fn position(expr: &ast::Expr, columns: usize) -> Result<Option<usize>, Diagnostic> {
    let ExprKind::Literal(value) = &expr.kind else { return Ok(None) };
    match value.word().filter(|_| value.ty == Type::Integer) {
        Some(number) if (1..=columns as i64).contains(&number) => Ok(Some(number as usize - 1)),
        Some(number) => Err(Diagnostic::at(expr.span, format!("SELECT has no column number {number}"))),
        None => Ok(None),
    }
}

fn bind_key(binder: &mut Binder, select: &Select, item: &ast::Aliased) -> Result<(Option<String>, Expr), Diagnostic> {
    let numbered = if item.alias.is_none() { position(&item.expr, select.items.len())? } else { None };
    let expr = match numbered.map(|column| &select.items[column]) {
        None => &item.expr,
        Some(SelectItem::One(selected)) => &selected.expr,
        Some(SelectItem::All { .. }) => return Err(Diagnostic::at(item.expr.span, "GROUP BY cannot refer to `*`")),
    };
    let key = binder.bind(expr, Clause::GroupBy)?;
    let name = item.alias.as_ref().or(if let ExprKind::Column { name, .. } = &expr.kind { Some(name) } else { None });
    let taken = |name: &Name| binder.group_names.iter().any(|(known, other)| name.is(known) && *other != key);
    match name {
        Some(name) if taken(name) && item.alias.is_some() => {
            return Err(Diagnostic::at(name.span, format!("two group keys are named `{}`", name.text)));
        }
        // `a.srcIP, b.srcIP` leaves the bare name as ambiguous as it was.
        Some(name) if taken(name) => binder.group_names.retain(|(known, _)| !name.is(known)),
        Some(name) => binder.group_names.push((name.text.clone(), key.clone())),
        None => {}
    }
    Ok((name.map(|name| name.text.clone()), key))
}

fn bind_item(binder: &mut Binder, item: &SelectItem, sources: &[Source]) -> Result<Vec<(String, Expr)>, Diagnostic> {
    match item {
        SelectItem::One(ast::Aliased { expr, alias }) => {
            let name = match (alias, &expr.kind) {
                (Some(name), _) | (None, ExprKind::Column { name, .. }) => name.text.clone(),
                _ => as_one_line(expr.span, sources),
            };
            Ok(vec![(name, binder.bind(expr, Clause::Select)?)])
        }
        SelectItem::All { input, span } => {
            let columns = binder.columns_of(input.as_ref())?.into_iter().map(|candidate| {
                let name = Name { text: candidate.column.name.clone(), span: *span };
                (name.text.clone(), binder.use_column(&candidate, &name, Clause::Select))
            });
            Ok(columns.collect())
        }
    }
}

fn as_one_line(span: Span, sources: &[Source]) -> String {
    let words = span.text(sources).split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

/// Gives a repeated name a number: `srcIP`, `srcIP_2`.
pub fn made_unique(names: Vec<String>) -> Vec<String> {
    let mut taken: HashSet<String> = names.iter().map(|name| name.to_ascii_lowercase()).collect();
    let mut seen = HashSet::new();
    let unique = names.into_iter().map(|name| {
        if seen.insert(name.to_ascii_lowercase()) {
            return name;
        }
        (2..)
            .map(|n| format!("{name}_{n}"))
            .find(|numbered| taken.insert(numbered.to_ascii_lowercase()))
            .unwrap_or(name)
    });
    unique.collect()
}

fn bind_limit(params: &Params, limit: &ast::Expr) -> Result<u64, Diagnostic> {
    let value = params.constant(limit)?;
    let rows = value.word().filter(|_| value.ty == Type::Integer).and_then(|rows| u64::try_from(rows).ok());
    rows.ok_or_else(|| Diagnostic::at(limit.span, "LIMIT takes a whole number of rows"))
}

/// The groups that pass HAVING, and the results over their columns.
fn group(
    graph: &mut Graph,
    owner: Owner,
    rows: &Relation,
    bound: &Bound,
    binder: &Binder,
) -> Result<(Relation, Vec<Expr>), Diagnostic> {
    let resolve = |expr: &Expr| within_limits(rows.resolve(expr), owner.span);
    let keys = bound.keys.iter().map(|(name, key)| Ok((name.clone(), resolve(key)?)));
    let calls = binder.aggregates.iter().map(|call| {
        Ok(AggregateCall { aggregate: call.aggregate, argument: call.argument.as_ref().map(resolve).transpose()? })
    });
    let (keys, calls): (Vec<_>, Vec<_>) = (keys.collect::<Result<_, _>>()?, calls.collect::<Result<_, _>>()?);
    let (mut groups, columns) = aggregation::plan(graph, owner, rows, &keys, &calls);

    let aggregates =
        columns[keys.len()..].iter().enumerate().map(|(at, column)| Expr::column(binder.width() + at, column.ty()));
    let known: Vec<_> =
        bound.keys.iter().map(|(_, key)| key.clone()).chain(aggregates).zip(columns.iter().cloned()).collect();
    let over_groups = |expr: &Expr| {
        expr.in_terms_of(&known).map_err(|column| {
            let used = binder.uses.iter().find(|(used, _)| *used == column);
            let (name, span) = used.map_or(("?", owner.span), |(_, name)| (&name.text, name.span));
            Diagnostic::at(span, format!("`{name}` is neither a group key nor inside an aggregate"))
                .help(format!("add it to GROUP BY, or aggregate it, as in `max({name})`"))
        })
    };
    let results = bound.results.iter().map(over_groups).collect::<Result<_, _>>()?;
    if let Some(having) = &bound.having {
        groups.keep(&over_groups(having)?);
    }
    Ok((groups, results))
}

fn order_and_limit(
    graph: &mut Graph,
    owner: Owner,
    rows: Relation,
    mut results: Vec<Expr>,
    bound: Bound,
    limit: u64,
) -> Planned {
    let Bound { names, mut order, .. } = bound;
    let select = |rows: Relation, results: &[Expr]| Relation {
        columns: names.iter().zip(results).map(|(name, expr)| Named::new(name.clone(), expr.clone())).collect(),
        ..rows
    };
    let ascending = |column| SortKey { column, descending: false, nulls_first: false };
    let hidden = |index| Expr::column(index, Type::Integer);
    let of_packets = rows.origin.stage().is_none();
    let in_packet_order = of_packets && order.is_empty();
    if in_packet_order {
        order.push(ascending(results.len()));
        results.push(hidden(field::ORDINAL));
    }
    order.extend((0..names.len()).map(ascending));

    let plain = select(rows, &results);
    let mut topped = plain.clone();
    if limit != UNLIMITED || (of_packets && !in_packet_order) {
        let top = add_top(graph, owner, &plain, &results, &order, limit);
        results = results.iter().enumerate().map(|(at, expr)| Expr::column(at, expr.ty())).collect();
        topped = select(top, &results);
    }
    let rows = if limit == UNLIMITED { plain.clone() } else { topped.clone() };
    if in_packet_order {
        // Printed, the first rows can leave as they come, without the stage that a reader needs.
        let hidden = [field::HORIZON, field::ORDINAL, field::TIME_NS].map(hidden).into();
        return Planned { rows, shown: plain, hidden, order: Order::Packets { limit } };
    }
    Planned { rows, shown: topped, hidden: results.split_off(names.len()), order: Order::Windows(order) }
}

fn add_top(
    graph: &mut Graph,
    owner: Owner,
    rows: &Relation,
    columns: &[Expr],
    order: &[SortKey],
    limit: u64,
) -> Relation {
    // A stage's rows keep their windows; packets have none, so theirs is the whole input.
    let window = if let Origin::Stage(_) = rows.origin { Temporal::time(1) } else { Temporal::never() };
    let shape = |(at, expr): (usize, &Expr)| ColumnShape {
        name: rows.columns.get(at).map_or_else(|| graph.show(rows.origin, expr), |column| column.name.clone()),
        key: graph.key_shape(rows.origin, expr),
        temporal: graph.temporal(rows.origin, expr).filter(|_| !window.is_never()),
    };
    let shapes = columns.iter().enumerate().map(shape).collect();
    let feed = Feed { rows, columns: columns.to_vec(), window: window.clone() };
    graph.add(owner, Operation::Top { order: order.to_vec(), limit }, vec![feed], shapes, window)
}
