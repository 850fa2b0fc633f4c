//! Plans the `fold` option of a STORE, which limits the number of rows in each window.

use crate::sql::binder::{BoundSelect, FoldOption};
use crate::sql::logical::{AggregateCall, placeholder};
use crate::sql::parser::Diagnostic;
use crate::sql::parser::ast::Select;
use crate::sql::physical::{Aggregate, AggregateKind, Expr, Fold, NO_LIMIT, StoreSpec};
use crate::types::Type;
use crate::types::arithmetic::Arithmetic;

/// The `fold` option, with its names resolved.
pub struct FoldedKeys {
    /// The group keys that a remainder row may lose.
    pub keys: Vec<Expr>,
    pub max_rows: usize,
    /// The value of [`StoreSpec::fold_dependencies`].
    pub dependencies: Vec<i64>,
}

impl FoldedKeys {
    /// Checks the option, and adds the aggregate and the result column that hold each row's fold flags.
    pub fn bind(option: &FoldOption, select: &Select, bound: &mut BoundSelect) -> Result<FoldedKeys, Diagnostic> {
        let collected = &mut bound.collected;
        // Each of these clauses would drop rows or count them twice, so the totals would no longer be right.
        let changes_rows = select.having.is_some()
            || select.is_distinct
            || select.with_fill.is_some()
            || select.closing_when.is_some()
            || bound.limit != NO_LIMIT
            || bound.grouping_sets.len() != 1
            || collected.window.is_some()
            || !collected.over_calls.is_empty()
            || collected.aggregates.iter().any(|call| call.aggregate.is_running);
        if changes_rows || !bound.order_by.is_empty() {
            return Err(Diagnostic::new(option.span, "`fold` needs a plain GROUP BY with a tumbling window")
                .with_help("it cannot be combined with HAVING, DISTINCT, ORDER BY, LIMIT, OVER or grouping sets"));
        }
        if !(1..=Fold::MAX_COLUMNS).contains(&option.columns.len()) {
            return Err(Diagnostic::new(option.span, format!("`fold` takes 1 to {} columns", Fold::MAX_COLUMNS)));
        }

        let mut keys = Vec::new();
        for name in &option.columns {
            let result = bound.result_names.iter().position(|result| name.matches(result)).map(|it| &bound.results[it]);
            match result.filter(|&result| collected.group_keys.iter().any(|key| key.expr == *result)) {
                Some(key) if key.ty() != Type::Timestamp => keys.push(key.clone()),
                _ => {
                    return Err(Diagnostic::new(name.span, format!("`{}` cannot be folded", name.text))
                        .with_help("name a column that is both selected and in GROUP BY, other than the window"));
                }
            }
        }
        let dependencies_of = |result: &Expr| {
            let columns = result.columns();
            let is_used = |key: &Expr| key.columns().iter().any(|column| columns.contains(column));
            let is_other_key = !keys.contains(result) && collected.group_keys.iter().any(|key| key.expr == *result);
            (0..).zip(&keys).filter(|(_, key)| is_used(key) && !is_other_key).map(|(bit, _)| 1i64 << bit).sum()
        };
        let dependencies = bound.results.iter().map(dependencies_of).collect();

        let aggregate = Aggregate {
            name: StoreSpec::FOLDED_COLUMN,
            kind: AggregateKind::Bitwise(Arithmetic::Or),
            argument_type: Type::Integer,
            result_type: Type::Integer,
            is_running: false,
            is_natural: false,
        };
        bound.results.push(Expr::column(placeholder::FIRST_AGGREGATE + collected.aggregates.len(), Type::Integer));
        bound.result_names.push(StoreSpec::FOLDED_COLUMN.into());
        collected.aggregates.push(AggregateCall { aggregate, arguments: vec![Expr::integer(0)] });
        Ok(FoldedKeys { keys, max_rows: option.max_rows, dependencies })
    }
}
