//! Column indexes that stand for values which a later stage will compute.
//!
//! The binder numbers the columns of all the inputs of a SELECT consecutively from 0. An aggregate has no such index,
//! because its stage has not been planned yet, so the binder gives it an index far above any real column. For example,
//! `sum(len) / count(*)` is bound as column `FIRST_AGGREGATE` divided by column `FIRST_AGGREGATE + 1`. The planner
//! replaces each placeholder with a real column when it has added the stage.

use crate::sql::physical::Expr;

/// The group key that `hop`, `session` or `rows` returns.
pub const WINDOW_KEY: usize = 1 << 24;
/// The result of `window_start()`.
pub const WINDOW_START: usize = WINDOW_KEY + 1;
/// The result of `window_end()`.
pub const WINDOW_END: usize = WINDOW_KEY + 2;
/// The result of `window_seconds()`.
pub const WINDOW_SECONDS: usize = WINDOW_KEY + 3;
/// The result of `sample_weight()`.
pub const SAMPLE_WEIGHT: usize = WINDOW_KEY + 4;
/// Column `FIRST_GROUPING_FLAG + i` is 1 if the row's grouping set omits group key `i`, and otherwise 0.
pub const FIRST_GROUPING_FLAG: usize = 2 << 24;
/// Column `FIRST_AGGREGATE + i` is the result of aggregate `i`.
pub const FIRST_AGGREGATE: usize = 3 << 24;
/// The result of `count_distinct$(*)`.
pub const GROUP_COUNT: usize = FIRST_AGGREGATE + (1 << 23);
/// Column `FIRST_SUPERAGGREGATE + i` is the result of superaggregate `i`.
pub const FIRST_SUPERAGGREGATE: usize = GROUP_COUNT + 1;
/// Column `FIRST_OVER_CALL + i` is the result of OVER call `i`.
pub const FIRST_OVER_CALL: usize = 4 << 24;

/// Whether `column` is a real column of an input, and not a placeholder.
pub fn is_input_column(column: usize) -> bool {
    column < WINDOW_KEY
}

/// Whether `expr` uses the result of `hop`, `session` or `rows`.
pub fn uses_window_key(expr: &Expr) -> bool {
    expr.columns().contains(&WINDOW_KEY)
}

pub fn uses_aggregate(expr: &Expr) -> bool {
    expr.columns().iter().any(|column| (FIRST_AGGREGATE..FIRST_OVER_CALL).contains(column))
}

pub fn uses_superaggregate(expr: &Expr) -> bool {
    expr.columns().iter().any(|column| (GROUP_COUNT..FIRST_OVER_CALL).contains(column))
}

pub fn uses_over_call(expr: &Expr) -> bool {
    expr.columns().iter().any(|&column| column >= FIRST_OVER_CALL)
}
