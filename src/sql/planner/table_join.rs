//! Plans a join with a TABLE.
//!
//! Such a join needs no stage. One condition becomes a search that returns the number of the matching row, and each of
//! the table's columns becomes an expression that reads from that row.

use std::sync::Arc;

use super::joined_inputs::JoinedInputs;
use crate::sql::binder::{FromInput, LoadedTable, typing};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{Expr, ExprNode, JoinKind, Op};
use crate::sql::scalar::IS_WITHIN;
use crate::types::Type;
use crate::types::arithmetic::Comparison;

/// A search for `key` in one column of a table.
pub struct TableSearch {
    /// The table's column, in the numbering that covers all the inputs.
    column: usize,
    /// An expression over the rows that the table is joined to.
    key: Expr,
}

/// Recognises a condition of the form `key = table.column`, in either order, or `key IN table.column`.
pub fn as_table_search(rows: &JoinedInputs, table: &JoinedInputs, condition: &Expr) -> Option<TableSearch> {
    let operands = match condition.node() {
        ExprNode::Apply(Op::Compare(Comparison::Equal), operands) => operands,
        _ => condition.as_call_of(IS_WITHIN.names[0]).filter(|operands| table.can_evaluate(&operands[1]))?,
    };
    let try_order = |key: &Expr, column: &Expr| match *column.node() {
        ExprNode::Column(column) if table.columns.contains(&column) && rows.provides_key(key) => {
            Some(TableSearch { column, key: key.clone() })
        }
        _ => None,
    };
    try_order(&operands[0], &operands[1]).or_else(|| try_order(&operands[1], &operands[0]))
}

/// Joins `table` to `joined`. `input` is the table's entry in FROM, and `table_side` has the table's columns.
pub fn plan_table_join(
    mut joined: JoinedInputs,
    input: &FromInput,
    table: &Arc<LoadedTable>,
    table_side: &JoinedInputs,
    mut conditions: Vec<Expr>,
) -> Result<JoinedInputs, Diagnostic> {
    let name = &input.syntax.qualifier;
    if !matches!(input.syntax.join_kind, JoinKind::Inner | JoinKind::Left) {
        return Err(Diagnostic::new(name.span, "a table can be joined only with JOIN or LEFT JOIN").with_help(
            "a table's rows belong to no window, so there is no time at which to return its unmatched rows",
        ));
    }

    // If several conditions could be the search, a search for an address is the most likely to be the intended key.
    let searches = conditions
        .iter()
        .enumerate()
        .filter_map(|(index, condition)| Some((index, as_table_search(&joined, table_side, condition)?)));
    let Some((search_index, search)) = searches.min_by_key(|(_, search)| search.key.ty() != Type::Address) else {
        let help = format!(
            "write `ON destIP IN {0}.prefix` for the longest prefix, or `ON destPort = {0}.port` for an equal value",
            name.text
        );
        return Err(
            Diagnostic::new(name.span, "this join has no condition that selects a row of the table").with_help(help)
        );
    };
    conditions.remove(search_index);
    let (key_column, key_type) = (search.column - input.first_column, search.key.ty());
    let mut row_number = table.find_row(key_column, search.key)?;

    // The input's last column is the hidden ordinal, which the table itself does not have.
    let table_columns = input.first_column..input.column_range().end - 1;
    let joined_column = |row_number: &Expr, index: usize| {
        if table_columns.contains(&index) {
            table.value_in_row(index - input.first_column, row_number.clone(), key_column, key_type)
        } else {
            joined.rows.column(index)
        }
    };
    // A row that the search finds counts as a match only if it also passes the other conditions.
    if !conditions.is_empty() {
        let passes = Expr::predicate(Op::And, conditions).substitute(&|index| joined_column(&row_number, index));
        row_number = typing::null_unless(passes, row_number);
    }
    let exprs: Vec<Expr> = (0..joined.rows.width()).map(|index| joined_column(&row_number, index)).collect();

    if input.syntax.join_kind == JoinKind::Inner {
        joined.rows.add_filter(&typing::is_not_null(row_number));
    }
    let rows = joined.rows.project(joined.rows.schema.clone(), &exprs);
    rows.check_size(name.span)?;
    Ok(JoinedInputs { rows, columns: &joined.columns | &table_side.columns })
}
