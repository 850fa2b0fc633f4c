//! Plans FROM and WHERE: pushes conditions down to their inputs, and joins the inputs two at a time.

use std::collections::BTreeSet;

use super::graph::{Graph, Owner};
use super::join::{self, Part};
use super::relation::{Named, Relation};
use super::time_bound::{self, TimeBound};
use crate::sql::binder::{Clauses, Input, typing};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{Expr, JoinKind, Kind, Op};
use crate::sql::scalar::IS_WITHIN;
use crate::types::Type;
use crate::types::arithmetic::Comparison;

/// An input that is yet to be joined.
struct Waiting<'a> {
    input: &'a Input<'a>,
    part: Part,
    /// What only this join may apply. The rest is in the pool.
    on: Vec<Expr>,
}

/// The rows of the inputs that pass the conditions, with the inputs' columns numbered in one run.
/// Only the columns in `needed` are sure to be there.
pub fn plan(
    graph: &mut Graph,
    owner: Owner,
    inputs: &[Input],
    clauses: &Clauses,
    needed: BTreeSet<usize>,
) -> Result<Relation, Diagnostic> {
    // Until the last join that fills its left with NULLs, a condition must stay where it was written.
    let last_filling = inputs.iter().rposition(|input| input.syntax.join.keeps(1));
    let is_free = |input: &Input| last_filling.is_none_or(|at| input.first > inputs[at].first);
    let (mut pool, mut waiting) = (clauses.conditions.clone(), Vec::new());
    for (input, on) in inputs.iter().zip(&clauses.on) {
        let mut on = on.clone();
        if input.syntax.join == JoinKind::Inner && is_free(input) {
            pool.append(&mut on);
        }
        waiting.push(Waiting { input, part: part_of(input, inputs), on });
    }
    // Inner joins can be made in any order.
    let movable = |waiting: &[Waiting]| {
        waiting.iter().take_while(|w| w.input.syntax.join == JoinKind::Inner && is_free(w.input)).count().max(1)
    };
    let Some(first) = waiting[..movable(&waiting)].iter().position(|waiting| waiting.input.table.is_none()) else {
        let name = &inputs[0].syntax.qualifier;
        return Err(Diagnostic::at(name.span, "a table has no rows in time, so it can only be looked up").help(
            format!("begin with a stream or query, as in `FROM IP JOIN {0} ON destIP IN {0}.prefix`", name.text),
        ));
    };
    let Waiting { input: first, part: mut joined, .. } = waiting.remove(first);

    while !waiting.is_empty() {
        if is_free(waiting[0].input) {
            joined.take_own(&mut pool);
        }
        let is_pooled = waiting[0].input.syntax.join == JoinKind::Inner && is_free(waiting[0].input);
        let can_join = |Waiting { input, part, .. }: &Waiting| match input.table {
            Some(_) => pool.iter().any(|condition| lookup(&joined, part, condition).is_some()),
            None => time_bound::find(graph, [&joined, part], &pool).is_some(),
        };
        let at = waiting[..movable(&waiting)].iter().position(|next| is_pooled && can_join(next)).unwrap_or(0);
        let Waiting { input, part, mut on } = waiting.remove(at);
        if is_pooled {
            on.extend(pool.extract_if(.., |condition| {
                condition.columns().iter().all(|at| joined.owned.contains(at) || part.owned.contains(at))
            }));
        }
        let later = waiting.iter().flat_map(|waiting| &waiting.on).chain(&pool).flat_map(Expr::columns);
        let needed = later.chain(needed.iter().copied()).collect();
        joined = match input.table {
            Some(_) => look_up(joined, input, part, on)?,
            None => join_streams(graph, owner, [joined, part], [first, input], on, needed)?,
        };
    }
    joined.take_own(&mut pool);
    joined.rows.checked(owner.span)
}

fn part_of(input: &Input, inputs: &[Input]) -> Part {
    let qualified =
        |input: &Input, named: &Named| Named::new(format!("{}.{}", input.syntax.qualifier.text, named.name), named.ty);
    let names: Vec<Named> =
        inputs.iter().flat_map(|input| input.rows.names.iter().map(|named| qualified(input, named))).collect();
    let owned = input.first..input.first + input.rows.names.len();
    let expr = |(at, named): (usize, &Named)| {
        if owned.contains(&at) { Expr::column(at - input.first, named.ty) } else { Expr::null(named.ty) }
    };
    let exprs: Vec<Expr> = names.iter().enumerate().map(expr).collect();
    Part { rows: input.rows.project(names, &exprs), owned: owned.collect() }
}

fn join_streams(
    graph: &mut Graph,
    owner: Owner,
    mut sides: [Part; 2],
    [first, input]: [&Input; 2],
    mut on: Vec<Expr>,
    needed: BTreeSet<usize>,
) -> Result<Part, Diagnostic> {
    let kind = input.syntax.join;
    for side in (0..2).filter(|&side| !kind.keeps(side) || input.syntax.filters_first) {
        sides[side].take_own(&mut on);
    }
    let parts = [&sides[0], &sides[1]];
    let bound = time_bound::find(graph, parts, &on)
        .ok_or_else(|| time_bound::missing(graph, [&first.syntax.qualifier, &input.syntax.qualifier], parts, &on))?;
    if let TimeBound::Equal { condition: Some(at), .. } = bound {
        on.remove(at);
    }
    join::plan(graph, owner, sides, kind, bound, on, needed)
}

/// Reads a condition as a search of a table: its column, and the value to look for.
fn lookup(rows: &Part, table: &Part, condition: &Expr) -> Option<(usize, Expr)> {
    let operands = match condition.kind() {
        Kind::Apply(Op::Compare(Comparison::Equal), operands) => operands,
        _ => condition.operands_of(IS_WITHIN.names[0]).filter(|operands| table.owns(&operands[1]))?,
    };
    let of = |column: &Expr, value: &Expr| match column.kind() {
        Kind::Column(index) if table.owned.contains(index) && rows.owns(value) && value.value().is_none() => {
            Some((*index, value.clone()))
        }
        _ => None,
    };
    of(&operands[1], &operands[0]).or_else(|| of(&operands[0], &operands[1]))
}

fn look_up(mut rows: Part, input: &Input, part: Part, mut on: Vec<Expr>) -> Result<Part, Diagnostic> {
    let (syntax, name) = (input.syntax, &input.syntax.qualifier);
    let Some(table) = input.table.as_ref().filter(|_| matches!(syntax.join, JoinKind::Inner | JoinKind::Left)) else {
        return Err(Diagnostic::at(name.span, "a table can be joined only with JOIN or LEFT JOIN")
            .help("its rows are in no window, so none could be given for matching nothing"));
    };
    // A prefix is the likelier key where there is a choice.
    let searches = on.iter().enumerate().filter_map(|(at, condition)| Some((at, lookup(&rows, &part, condition)?)));
    let (at, (column, value)) =
        searches.min_by_key(|(_, (_, value))| value.ty() != Type::Address).ok_or_else(|| {
            Diagnostic::at(name.span, "this join does not say which row of the table to take").help(format!(
                "write `ON destIP IN {0}.prefix` for the longest match, or `ON destPort = {0}.port`",
                name.text
            ))
        })?;
    on.remove(at);
    let mut row = table.only_row(column - input.first, value, name.span)?;
    // The table's last column is the hidden ordinal, which it has no use for.
    let cells = input.first..input.first + input.rows.names.len() - 1;
    let column = |row: &Expr, at: usize| {
        if cells.contains(&at) { table.cell(at - input.first, row.clone()) } else { rows.rows.column(at) }
    };
    if !on.is_empty() {
        row = typing::only_if(Expr::test(Op::And, on).substitute(&|at| column(&row, at)), row.clone());
    }
    let exprs: Vec<Expr> = (0..rows.rows.names.len()).map(|at| column(&row, at)).collect();
    if syntax.join == JoinKind::Inner {
        rows.rows.keep(&typing::is_not_null(row));
    }
    let joined = rows.rows.project(rows.rows.names.clone(), &exprs).checked(name.span)?;
    Ok(Part { rows: joined, owned: &rows.owned | &part.owned })
}
