//! Plans FROM and WHERE: chooses the join order, and applies each condition as early as possible.
//!
//! The inputs are joined one at a time to a growing result. The terms of WHERE and the ON conditions of inner joins go
//! into a common pool, and each condition leaves the pool as soon as all of its columns are available.
//!
//! Inner joins can be reordered. The next input is the first that can be joined to the result so far: a stream needs a
//! time bound, and a table needs a lookup key. For example, in `FROM a, b, c WHERE a.tb = c.tb AND b.tb = c.tb`,
//! nothing bounds a join of `a` with `b`, so `c` is joined first.

use std::collections::BTreeSet;

use super::joined_inputs::JoinedInputs;
use super::{join, table_join, time_bound};
use crate::sql::binder::{BoundSelect, FromInput};
use crate::sql::logical::{PlanGraph, RIGHT, Relation, StageOwner};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{Expr, JoinKind};

/// An input that has not been joined yet.
struct PendingInput<'a> {
    input: &'a FromInput<'a>,
    rows: JoinedInputs,
    /// The conditions that must be applied by this input's join, and are therefore not in the pool.
    join_conditions: Vec<Expr>,
    /// Whether conditions from the pool can be applied before this input is joined.
    allows_push_down: bool,
    /// Whether this is an inner join that can change places with its neighbours.
    is_reorderable: bool,
}

/// Returns the joined rows that pass WHERE, with a column for each column of each input.
///
/// `needed` lists the columns that later steps use. Any other column can be NULL in the result.
pub fn plan_from(
    graph: &mut PlanGraph,
    owner: StageOwner,
    inputs: &[FromInput],
    bound: &BoundSelect,
    needed: &BTreeSet<usize>,
) -> Result<Relation, Diagnostic> {
    // A RIGHT or FULL join fills the earlier inputs with NULLs in unmatched rows. Applying a condition before such a
    // join would change the result, so up to the last of these joins, conditions stay where they were written.
    let last_null_filling_join = inputs.iter().rposition(|input| input.syntax.join_kind.keeps_unmatched(RIGHT));
    let mut pool = bound.where_conditions.clone();
    let mut pending = Vec::new();
    for (position, (input, join_conditions)) in inputs.iter().zip(&bound.join_conditions).enumerate() {
        let allows_push_down = last_null_filling_join.is_none_or(|last| position > last);
        let is_reorderable = allows_push_down && input.syntax.join_kind == JoinKind::Inner;
        let mut join_conditions = join_conditions.clone();
        if is_reorderable {
            pool.append(&mut join_conditions);
        }
        let rows = JoinedInputs::from_input(input, inputs);
        pending.push(PendingInput { input, rows, join_conditions, allows_push_down, is_reorderable });
    }

    let Some(first_stream) = candidates(&pending).iter().position(|next| next.input.table.is_none()) else {
        let name = &inputs[0].syntax.qualifier;
        let help = format!("start with a stream or query, as in `FROM IP JOIN {0} ON destIP IN {0}.prefix`", name.text);
        return Err(Diagnostic::new(name.span, "a table cannot be read by itself, only joined to a stream or query")
            .with_help(help));
    };
    let PendingInput { input: first_input, rows: mut joined, .. } = pending.remove(first_stream);

    while !pending.is_empty() {
        if pending[0].allows_push_down {
            joined.push_down(&mut pool);
        }
        let next = pending.remove(choose_next(graph, &joined, &pending, &pool));
        let mut conditions = next.join_conditions;
        if next.is_reorderable {
            let is_available = |column: &usize| joined.columns.contains(column) || next.rows.columns.contains(column);
            conditions.extend(pool.extract_if(.., |condition| condition.columns().iter().all(is_available)));
        }

        joined = if let Some(table) = &next.input.table {
            table_join::plan_table_join(joined, next.input, table, &next.rows, conditions)?
        } else {
            let later_conditions = pending.iter().flat_map(|later| &later.join_conditions).chain(&pool);
            let needed_later = later_conditions.flat_map(Expr::columns).chain(needed.iter().copied()).collect();
            let sides = [joined, next.rows];
            join::plan_join(graph, owner, sides, [first_input, next.input], conditions, needed_later)?
        };
    }
    joined.push_down(&mut pool);
    joined.rows.check_size(owner.span)?;
    Ok(joined.rows)
}

/// The inputs that can be joined next: the leading run of reorderable inputs, or else only the first input.
fn candidates<'p, 'a>(pending: &'p [PendingInput<'a>]) -> &'p [PendingInput<'a>] {
    let reorderable_count = pending.iter().take_while(|input| input.is_reorderable).count();
    &pending[..reorderable_count.max(1)]
}

/// Returns the index in `pending` of the input to join next. If no input can be joined, the first is chosen, and
/// planning its join reports the error.
fn choose_next(graph: &PlanGraph, joined: &JoinedInputs, pending: &[PendingInput], pool: &[Expr]) -> usize {
    let can_join = |next: &PendingInput| {
        if next.input.table.is_some() {
            pool.iter().any(|condition| table_join::as_table_search(joined, &next.rows, condition).is_some())
        } else {
            time_bound::find_time_bound(graph, [joined, &next.rows], pool).is_some()
        }
    };
    candidates(pending).iter().position(|next| next.is_reorderable && can_join(next)).unwrap_or(0)
}
