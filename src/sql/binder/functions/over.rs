//! The functions that can be used only with OVER: ranks, values from other rows, and moving averages.

use super::call::{CallBinder, Function, MAX_FRAME_ROWS};
use crate::sketch::BloomFilter;
use crate::sql::binder::typing::{self, BindResult, SpannedExpr};
use crate::sql::physical::{Ewma, EwmaOutput, Expr, FirstSeen, WindowFunctionKind};
use crate::types::Type;

const DEFAULT_FIRST_SEEN_CAPACITY: i64 = 1_000_000;

/// The direction of `lag`, as the sign of a row offset.
const BACKWARD: i64 = -1;
/// The direction of `lead`.
const FORWARD: i64 = 1;

/// Which end of a frame, or of a sorted group, a function reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FirstOrLast {
    First,
    Last,
}

pub const FUNCTIONS: &[Function] = &[
    Function {
        names: &["row_number"],
        usage: "row_number()",
        doc: "Position of the row in its partition, starting at 1",
        bind: |call| bind_ranking(call, WindowFunctionKind::RowNumber, Type::Integer),
    },
    Function {
        names: &["rank"],
        usage: "rank()",
        doc: "Rank of the row. Rows that tie have the same rank and leave a gap, as in 1, 1, 3",
        bind: |call| bind_ranking(call, WindowFunctionKind::Rank, Type::Integer),
    },
    Function {
        names: &["dense_rank"],
        usage: "dense_rank()",
        doc: "Rank of the row, without gaps after ties, as in 1, 1, 2",
        bind: |call| bind_ranking(call, WindowFunctionKind::DenseRank, Type::Integer),
    },
    Function {
        names: &["percent_rank"],
        usage: "percent_rank()",
        doc: "Rank of the row, scaled to the range from 0 to 1",
        bind: |call| bind_ranking(call, WindowFunctionKind::PercentRank, Type::Float),
    },
    Function {
        names: &["cume_dist"],
        usage: "cume_dist()",
        doc: "Fraction of the partition's rows that sort before this row or tie with it",
        bind: |call| bind_ranking(call, WindowFunctionKind::CumeDist, Type::Float),
    },
    Function {
        names: &["ntile"],
        usage: "ntile(n)",
        doc: "Number of the row's bucket, from 1 to n, when the partition is divided into n equal buckets",
        bind: bind_ntile,
    },
    Function {
        names: &["lag"],
        usage: "lag(x [, rows [, default]])",
        doc: "Value of x this many rows earlier (1 if omitted), or the default if there is no such row",
        bind: |call| bind_lag_or_lead(call, BACKWARD),
    },
    Function {
        names: &["lead"],
        usage: "lead(x [, rows [, default]])",
        doc: "Value of x this many rows later (1 if omitted), or the default if there is no such row",
        bind: |call| bind_lag_or_lead(call, FORWARD),
    },
    Function {
        names: &["first_value"],
        usage: "first_value(x)",
        doc: "Value of x in the first row of the frame",
        bind: |call| bind_first_or_last_value(call, FirstOrLast::First),
    },
    Function {
        names: &["last_value"],
        usage: "last_value(x)",
        doc: "Value of x in the last row of the frame",
        bind: |call| bind_first_or_last_value(call, FirstOrLast::Last),
    },
    Function {
        names: &["ewma"],
        usage: "ewma(x, span)",
        doc: "Exponentially weighted moving average of x over about span rows, including this row",
        bind: |call| bind_ewma(call, EwmaOutput::Average),
    },
    Function {
        names: &["baseline"],
        usage: "baseline(x, span)",
        doc: "The same average as ewma, but excluding this row. NULL until span values have been seen",
        bind: |call| bind_ewma(call, EwmaOutput::Baseline),
    },
    Function {
        names: &["zscore"],
        usage: "zscore(x, span [, min_deviation])",
        doc: "Number of standard deviations by which x is above its baseline",
        bind: |call| bind_ewma(call, EwmaOutput::ZScore(None)),
    },
    Function {
        names: &["warming_up"],
        usage: "warming_up(x, span)",
        doc: "True if fewer than span values came before this row, so that there is no baseline yet",
        bind: |call| bind_ewma(call, EwmaOutput::IsWarmingUp),
    },
    Function {
        names: &["first_seen"],
        usage: "first_seen(x, memory, learning [, capacity])",
        doc: "True if x has not occurred within the duration memory. NULL until the duration learning has passed",
        bind: bind_first_seen,
    },
];

fn bind_first_seen(call: &mut CallBinder) -> BindResult {
    let ([value, memory, learning], [capacity]) = call.arguments_with_optional()?;
    let memory_ns = call.expect_duration_ns(&memory)?;
    let is_zero = learning.as_integer_constant() == Some(0);
    let learning_ns = if is_zero { 0 } else { call.expect_duration_ns(&learning)? };
    if learning_ns > memory_ns {
        return Err(call.usage_error().with_help("the learning period cannot be longer than the memory"));
    }
    let capacity = capacity.unwrap_or(Expr::integer(DEFAULT_FIRST_SEEN_CAPACITY));
    let capacity = call.expect_integer(&capacity, 1..=BloomFilter::MAX_CAPACITY as i64)? as usize;

    let time = call.over_time()?;
    let kind = WindowFunctionKind::FirstSeen(FirstSeen { memory_ns, learning_ns, capacity });
    call.add_over_call(kind, vec![value, time], Type::Boolean)
}

/// Binds a function that has no arguments and depends only on the row's position.
fn bind_ranking(call: &mut CallBinder, kind: WindowFunctionKind, result_type: Type) -> BindResult {
    let [] = call.arguments()?;
    call.add_over_call(kind, Vec::new(), result_type)
}

fn bind_ntile(call: &mut CallBinder) -> BindResult {
    let [buckets] = call.arguments()?;
    let buckets = call.expect_integer(&buckets, 1..=MAX_FRAME_ROWS)?;
    call.add_over_call(WindowFunctionKind::Ntile(buckets), Vec::new(), Type::Integer)
}

fn bind_lag_or_lead(call: &mut CallBinder, direction: i64) -> BindResult {
    let ([value], [rows, default]) = call.arguments_with_optional()?;
    let rows = call.expect_integer(&rows.unwrap_or(Expr::integer(1)), -MAX_FRAME_ROWS..=MAX_FRAME_ROWS)?;
    let default = default.unwrap_or(Expr::null(value.ty()));
    let operands = [value, default].map(|expr| SpannedExpr { expr, span: call.span });
    let arguments = typing::unify(&operands, call.name())?;
    let result_type = arguments[0].ty();
    call.add_over_call(WindowFunctionKind::LagOrLead(direction * rows), arguments, result_type)
}

/// Binds `first_value` or `last_value`.
pub fn bind_first_or_last_value(call: &mut CallBinder, which: FirstOrLast) -> BindResult {
    let [value] = call.arguments()?;
    let kind = WindowFunctionKind::FirstOrLastValue { is_last: which == FirstOrLast::Last, frame: call.frame()? };
    let result_type = value.ty();
    call.add_over_call(kind, vec![value], result_type)
}

/// Binds a function that is based on an exponentially weighted moving average.
fn bind_ewma(call: &mut CallBinder, mut output: EwmaOutput) -> BindResult {
    let ([value, span], [min_deviation]) = call.arguments_with_optional()?;
    if let Some(min_deviation) = min_deviation {
        // Only `zscore` takes a third argument.
        let is_zscore = output == EwmaOutput::ZScore(None);
        output = match typing::float_constant(&call.expect_type(min_deviation, Type::Float)?) {
            Some(min_deviation) if is_zscore && min_deviation >= 0.0 => EwmaOutput::ZScore(Some(min_deviation)),
            _ => return Err(call.usage_error()),
        };
    }

    // The span is either a number of rows or, if it is a fraction, the weight `alpha` of the newest row. The two are
    // related by `alpha = 2 / (rows + 1)`.
    let ewma = if span.ty() == Type::Float && call.expect_fraction(&span)? > 0.0 {
        let alpha = call.expect_fraction(&span)?;
        Ewma { output, alpha, warm_up_rows: (2.0 / alpha - 1.0).round() as u64 }
    } else {
        let rows = call.expect_integer(&span, 1..=MAX_FRAME_ROWS)?;
        Ewma { output, alpha: 2.0 / (rows + 1) as f64, warm_up_rows: rows as u64 }
    };
    let value = call.expect_number(value)?;
    let result_type = if output == EwmaOutput::IsWarmingUp { Type::Boolean } else { Type::Float };
    call.add_over_call(WindowFunctionKind::Ewma(ewma), vec![value], result_type)
}
