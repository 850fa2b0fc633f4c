//! Binds each clause of one SELECT, in the order in which their names become known.

use std::collections::HashSet;

use super::expression::{Binder, Clause, Gathered, stand_in};
use super::scope::{Input, Scope};
use super::typing;
use crate::sql::logical::Graph;
use crate::sql::parser::ast::{self, ExprKind, JoinKind, Name, Select, SelectItem};
use crate::sql::parser::{Diagnostic, MAX_GROUPING_SETS, SourceText, Span};
use crate::sql::physical::{Expr, Kind, SortKey, UNLIMITED, position_or_push};
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Type, Value};

/// The most entries in SELECT, in GROUP BY and in ORDER BY.
const MAX_COLUMNS: usize = 1024;

/// A query's expressions, with all its names resolved.
pub struct Clauses {
    /// The conditions of each input's ON.
    pub on: Vec<Vec<Expr>>,
    pub conditions: Vec<Expr>,
    /// Each grouping set's keys, by their places. A plain GROUP BY is one.
    pub sets: Vec<Vec<usize>>,
    pub having: Vec<Expr>,
    pub closing: Option<Expr>,
    pub qualify: Option<Expr>,
    /// SELECT's expressions and then those that only ORDER BY has.
    pub results: Vec<Expr>,
    pub names: Vec<String>,
    pub order: Vec<SortKey>,
    pub limit: u64,
    pub gathered: Gathered,
}

pub fn bind(graph: &Graph, select: &Select, inputs: &[Input], scope: Scope) -> Result<Clauses, Diagnostic> {
    let too_wide = || Diagnostic::at(select.span, format!("a clause may list at most {MAX_COLUMNS} columns"));
    let key_count = select.group_by.iter().map(|item| item.keys.len()).sum();
    if [select.items.len(), key_count, select.order_by.len()].iter().any(|&count| count > MAX_COLUMNS) {
        return Err(too_wide());
    }
    let binder = &mut Binder::new(scope.globals, graph, inputs);
    let on = (1..=inputs.len()).map(|count| bind_on(binder, &inputs[..count])).collect::<Result<_, _>>()?;
    // A FILTER_JOIN gives only its first input's rows.
    binder.inputs =
        if inputs.iter().any(|input| input.syntax.join == JoinKind::Filter) { &inputs[..1] } else { inputs };
    (binder.select_list, binder.named_windows) = (&select.items, &select.windows);

    let sets = bind_groups(binder, select)?;
    let condition = |binder: &mut Binder, expr: &Option<ast::Expr>, clause| {
        expr.as_ref().map(|expr| binder.condition(expr, clause)).transpose()
    };
    let conditions = condition(binder, &select.condition, Clause::Where)?.map_or(Vec::new(), |all| all.conjuncts());
    // Such a window is known only once rows are grouped.
    let (mut having, conditions): (Vec<_>, _) =
        conditions.into_iter().partition(|c| c.columns().contains(&stand_in::WINDOW_KEY));
    for item in &select.items {
        bind_item(binder, item, scope.sources)?;
        if binder.select_names.len() > MAX_COLUMNS {
            return Err(too_wide());
        }
    }
    let (names, mut results): (Vec<_>, Vec<_>) = binder.select_names.iter().cloned().unzip();
    having.extend(condition(binder, &select.having, Clause::AfterSelect)?);
    let closing = condition(binder, &select.closing_when, Clause::AfterSelect)?;
    if having.iter().chain(&closing).flat_map(Expr::columns).any(|index| index >= stand_in::OVERS) {
        let span = select.having.iter().chain(&select.closing_when).next().map_or(select.span, |clause| clause.span);
        return Err(Diagnostic::at(span, "OVER is computed after this").help("a condition on it belongs in QUALIFY"));
    }
    let qualify = condition(binder, &select.qualify, Clause::AfterSelect)?;
    let mut order = Vec::new();
    for item in &select.order_by {
        let column = match position(&item.expr, names.len())? {
            Some(column) => column,
            None => position_or_push(&mut results, binder.bind(&item.expr, Clause::AfterSelect)?),
        };
        order.push(SortKey { column, descending: item.descending, nulls_first: item.nulls_first });
    }
    let limit = select
        .limit
        .as_ref()
        .map_or(Ok(UNLIMITED), |limit| whole_number(binder, limit, "LIMIT takes a whole number of rows"))?;
    let (names, gathered) = (made_unique(names), std::mem::take(&mut binder.gathered));
    Ok(Clauses { on, conditions, sets, having, closing, qualify, results, names, order, limit, gathered })
}

fn whole_number(binder: &Binder, expr: &ast::Expr, wanted: &str) -> Result<u64, Diagnostic> {
    let value = binder.globals.constant(expr)?;
    let number = value.word().filter(|_| value.ty == Type::Integer).and_then(|number| u64::try_from(number).ok());
    number.ok_or_else(|| Diagnostic::at(expr.span, wanted))
}

/// The conditions that join the last of these inputs to the others.
fn bind_on<'a>(binder: &mut Binder<'a>, inputs: &'a [Input<'a>]) -> Result<Vec<Expr>, Diagnostic> {
    let syntax = inputs[inputs.len() - 1].syntax;
    binder.inputs = inputs;
    let mut conditions = syntax.using.iter().map(|name| binder.merge_using(name)).collect::<Result<Vec<_>, _>>()?;
    if let Some(on) = &syntax.on {
        conditions.extend(binder.condition(on, Clause::Where)?.conjuncts());
    }
    let (Some((name, range)), [left, right]) = (&syntax.range, inputs) else { return Ok(conditions) };
    let range = whole_number(binder, range, "FILTER_JOIN looks back a whole number of its column's units")? as i64;
    let mut column = |input: &Input, name: &Name| binder.column(Some(&input.syntax.qualifier), name, Clause::Where);
    let mut bands = vec![([column(left, name)?, column(right, name)?], range)];
    if left.rows.is_of_packets() && right.rows.is_of_packets() {
        // The match must have come first, by its exact time too: that band spares a search of the whole second.
        let exact = Name { text: "time_ns".into(), ..name.clone() };
        let exact = column(left, &exact).and_then(|left| Ok([left, column(right, &exact)?])).ok();
        let unit = binder.temporal(&bands[0].0[0]).map(|temporal| temporal.length());
        bands.extend(exact.zip(unit).map(|(times, unit)| (times, unit.saturating_mul(range.saturating_add(1)))));
        conditions.push(typing::compare(Comparison::LessOrEqual, right.ordinal(), left.ordinal(), name.span)?);
    }
    for ([own, other], range) in bands {
        let range = Expr::constant(Value::from_word(
            if own.ty() == Type::Timestamp { Type::Duration } else { Type::Integer },
            Some(range),
        ));
        let earliest = typing::arithmetic(Arithmetic::Subtract, own.clone(), range, name.span)?;
        conditions.push(typing::compare(Comparison::LessOrEqual, other.clone(), own, name.span)?);
        conditions.push(typing::compare(Comparison::GreaterOrEqual, other, earliest, name.span)?);
    }
    Ok(conditions)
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

/// The sets are every way to take one from each entry.
fn bind_groups(binder: &mut Binder, select: &Select) -> Result<Vec<Vec<usize>>, Diagnostic> {
    let mut sets = vec![Vec::new()];
    for item in &select.group_by {
        let places = item.keys.iter().map(|key| bind_key(binder, select, key)).collect::<Result<Vec<_>, _>>()?;
        if sets.len() * item.sets.len() > MAX_GROUPING_SETS {
            return Err(Diagnostic::at(
                select.span,
                format!("a query may have at most {MAX_GROUPING_SETS} grouping sets"),
            ));
        }
        let extended =
            |set: &Vec<usize>, own: &Vec<usize>| set.iter().copied().chain(own.iter().map(|&at| places[at])).collect();
        sets = sets.iter().flat_map(|set| item.sets.iter().map(|own| extended(set, own))).collect();
    }
    Ok(sets)
}

/// Gives its place among the keys.
fn bind_key(binder: &mut Binder, select: &Select, item: &ast::Aliased) -> Result<usize, Diagnostic> {
    let numbered = if item.alias.is_none() { position(&item.expr, select.items.len())? } else { None };
    let expr = match numbered.map(|column| &select.items[column]) {
        None => &item.expr,
        Some(SelectItem::One(selected)) => &selected.expr,
        Some(SelectItem::All { .. }) => return Err(Diagnostic::at(item.expr.span, "GROUP BY cannot refer to `*`")),
    };
    let key = binder.bind(expr, Clause::GroupBy)?;
    if key.columns().contains(&stand_in::WINDOW_KEY) && !matches!(key.kind(), Kind::Column(_)) {
        return Err(Diagnostic::at(expr.span, "such a window must be a key by itself")
            .help("write `hop(...) AS t`, and compute with `t` in SELECT"));
    }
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
    let keys = &mut binder.gathered.keys;
    Ok(keys.iter().position(|(_, known)| *known == key).unwrap_or_else(|| {
        keys.push((name.map(|name| name.text.clone()), key));
        keys.len() - 1
    }))
}

fn bind_item(binder: &mut Binder, item: &SelectItem, sources: &[SourceText]) -> Result<(), Diagnostic> {
    match item {
        SelectItem::One(ast::Aliased { expr, alias }) => {
            let name = match (alias, &expr.kind) {
                (Some(name), _) | (None, ExprKind::Column { name, .. }) => name.text.clone(),
                _ => as_one_line(expr.span, sources),
            };
            let bound = binder.bind(expr, Clause::Select)?;
            binder.select_names.push((name, bound));
        }
        SelectItem::All { input, span } => {
            for candidate in binder.columns_of(input.as_ref())? {
                let name = Name { text: candidate.named.name.clone(), span: *span };
                let bound = binder.use_column(&candidate, &name, Clause::Select);
                binder.select_names.push((name.text, bound));
            }
        }
    }
    Ok(())
}

fn as_one_line(span: Span, sources: &[SourceText]) -> String {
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
