//! The exact aggregates.

use super::call::{CallBinder, Function};
use super::over::{self, FirstOrLast};
use crate::sql::binder::typing::{self, BindResult};
use crate::sql::parser::Diagnostic;
use crate::sql::parser::ast::ExprKind;
use crate::sql::physical::{AggregateKind, CountsOutput, Expr, Moment};
use crate::sql::scalar::{join_counted_strings, pack_values};
use crate::types::arithmetic::Arithmetic;
use crate::types::{Type, Value};

pub const FUNCTIONS: &[Function] = &[
    Function {
        names: &["count"],
        usage: "count(*), count([DISTINCT] x, ...)",
        doc: "Number of rows, of non-NULL x, or of distinct x. Distinct combinations of columns may contain NULL",
        bind: bind_count,
    },
    Function {
        names: &["count_if", "countif"],
        usage: "count_if(condition)",
        doc: "Number of rows in which the condition is true",
        bind: bind_count_if,
    },
    Function {
        names: &["sum"],
        usage: "sum([DISTINCT] x)",
        doc: "Exact sum of numbers or durations, or NULL if the sum overflows",
        bind: |call| bind_sum_or_avg(call, AggregateKind::Sum, CountsOutput::DistinctSum),
    },
    Function {
        names: &["avg", "mean"],
        usage: "avg([DISTINCT] x)",
        doc: "Mean of numbers (as a float) or of durations",
        bind: |call| bind_sum_or_avg(call, AggregateKind::Average, CountsOutput::DistinctAverage),
    },
    Function {
        names: &["min", "any_value"],
        usage: "min(x)",
        doc: "Smallest value of x, which can have any type",
        bind: |call| bind_min_or_max(call, AggregateKind::Min),
    },
    Function {
        names: &["max"],
        usage: "max(x)",
        doc: "Largest value of x, which can have any type",
        bind: |call| bind_min_or_max(call, AggregateKind::Max),
    },
    Function {
        names: &["bool_and"],
        usage: "bool_and(condition)",
        doc: "True if the condition is true in every row",
        bind: |call| bind_with_type(call, AggregateKind::Min, Type::Boolean),
    },
    Function {
        names: &["bool_or"],
        usage: "bool_or(condition)",
        doc: "True if the condition is true in at least one row",
        bind: |call| bind_with_type(call, AggregateKind::Max, Type::Boolean),
    },
    Function {
        names: &["bit_or", "or_aggr"],
        usage: "bit_or(n)",
        doc: "Bitwise OR of all the values",
        bind: |call| bind_with_type(call, AggregateKind::Bitwise(Arithmetic::Or), Type::Integer),
    },
    Function {
        names: &["bit_and", "and_aggr"],
        usage: "bit_and(n)",
        doc: "Bitwise AND of all the values",
        bind: |call| bind_with_type(call, AggregateKind::Bitwise(Arithmetic::And), Type::Integer),
    },
    Function {
        names: &["bit_xor", "xor_aggr"],
        usage: "bit_xor(n)",
        doc: "Bitwise XOR of all the values",
        bind: |call| bind_with_type(call, AggregateKind::Bitwise(Arithmetic::Xor), Type::Integer),
    },
    Function {
        names: &["first"],
        usage: "first(x [ORDER BY y])",
        doc: "Value of x in the first row to arrive, or the first in order of y. The value can be NULL",
        bind: |call| bind_first_or_last(call, FirstOrLast::First),
    },
    Function {
        names: &["last"],
        usage: "last(x [ORDER BY y])",
        doc: "Value of x in the last row to arrive, or the last in order of y. The value can be NULL",
        bind: |call| bind_first_or_last(call, FirstOrLast::Last),
    },
    Function {
        names: &["arg_max", "argmax", "max_by"],
        usage: "arg_max(x, y)",
        doc: "Value of x in the row with the largest y. Skips rows where either is NULL. Ties use the smallest x",
        bind: |call| bind_arg_extreme(call, AggregateKind::ArgMinMax { is_max: true }),
    },
    Function {
        names: &["arg_min", "argmin", "min_by"],
        usage: "arg_min(x, y)",
        doc: "Value of x in the row with the smallest y. NULLs and ties are treated as in arg_max",
        bind: |call| bind_arg_extreme(call, AggregateKind::ArgMinMax { is_max: false }),
    },
    Function {
        names: &["string_agg", "listagg", "group_concat"],
        usage: "string_agg([DISTINCT] x [, sep] [ORDER BY y])",
        doc: "The values joined by sep, which is ',' by default. Without ORDER BY, the values are sorted",
        bind: bind_string_agg,
    },
    Function {
        names: &["median"],
        usage: "median(x)",
        doc: "Middle value, the same as percentile(x, 0.5)",
        bind: bind_median,
    },
    Function {
        names: &["percentile", "percentile_cont", "quantile_cont"],
        usage: "percentile(x, fraction)",
        doc: "Exact percentile, interpolated between the two nearest values. The fraction is from 0 to 1",
        bind: bind_percentile,
    },
    Function {
        names: &["percentile_disc", "quantile_disc", "quantile"],
        usage: "percentile_disc(x, fraction)",
        doc: "Smallest x such that at least this fraction of the values are less than or equal to it",
        bind: bind_percentile_disc,
    },
    Function {
        names: &["mode"],
        usage: "mode(x)",
        doc: "Most frequent value. If several values tie, the smallest is returned",
        bind: bind_mode,
    },
    Function {
        names: &["entropy"],
        usage: "entropy(x)",
        doc: "Shannon entropy of the distribution of the values, in bits",
        bind: bind_entropy,
    },
    Function {
        names: &["variance", "var_samp"],
        usage: "variance(x)",
        doc: "Sample variance, or NULL if there is only one value",
        bind: |call| bind_moment(call, Moment::Variance { is_sample: true }),
    },
    Function {
        names: &["var_pop"],
        usage: "var_pop(x)",
        doc: "Population variance",
        bind: |call| bind_moment(call, Moment::Variance { is_sample: false }),
    },
    Function {
        names: &["stddev", "stddev_samp"],
        usage: "stddev(x)",
        doc: "Sample standard deviation of numbers or durations",
        bind: |call| bind_moment(call, Moment::StandardDeviation { is_sample: true }),
    },
    Function {
        names: &["stddev_pop"],
        usage: "stddev_pop(x)",
        doc: "Population standard deviation",
        bind: |call| bind_moment(call, Moment::StandardDeviation { is_sample: false }),
    },
    Function {
        names: &["skewness"],
        usage: "skewness(x)",
        doc: "Sample skewness, or NULL if there are fewer than 3 values or all the values are equal",
        bind: |call| bind_moment(call, Moment::Skewness),
    },
    Function {
        names: &["kurtosis"],
        usage: "kurtosis(x)",
        doc: "Sample excess kurtosis, or NULL if there are fewer than 4 values or all the values are equal",
        bind: |call| bind_moment(call, Moment::Kurtosis { is_sample: true }),
    },
    Function {
        names: &["kurtosis_pop"],
        usage: "kurtosis_pop(x)",
        doc: "Population excess kurtosis",
        bind: |call| bind_moment(call, Moment::Kurtosis { is_sample: false }),
    },
];

/// Binds one or more arguments as a single value, so that a combination of several columns can be counted.
pub fn bind_packed_arguments(call: &mut CallBinder) -> BindResult {
    let mut values: Vec<Expr> = call.variadic_arguments()?.into_iter().map(|argument| argument.expr).collect();
    Ok(if values.len() == 1 { values.remove(0) } else { Expr::call(pack_values(), values, Type::String) })
}

fn bind_count(call: &mut CallBinder) -> BindResult {
    if call.accept_distinct() {
        let value = bind_packed_arguments(call)?;
        call.add_aggregate(AggregateKind::ValueCounts(CountsOutput::DistinctCount), vec![value], Type::Integer)
    } else if call.syntax.arguments.iter().all(|argument| matches!(argument.kind, ExprKind::Wildcard)) {
        call.add_aggregate(AggregateKind::CountRows, Vec::new(), Type::Integer)
    } else {
        let [value] = call.arguments()?;
        call.add_aggregate(AggregateKind::Count, vec![value], Type::Integer)
    }
}

fn bind_count_if(call: &mut CallBinder) -> BindResult {
    let [condition] = call.arguments()?;
    let one_if_true = typing::null_unless(call.expect_type(condition, Type::Boolean)?, Expr::integer(1));
    call.add_aggregate(AggregateKind::Count, vec![one_if_true], Type::Integer)
}

/// Binds `sum` or `avg`. With DISTINCT, the aggregate keeps a count for each value, and computes `distinct_output` from
/// those counts.
fn bind_sum_or_avg(call: &mut CallBinder, kind: AggregateKind, distinct_output: CountsOutput) -> BindResult {
    let [value] = call.arguments()?;
    let result_type = match value.ty() {
        Type::Duration => Type::Duration,
        Type::Integer | Type::Boolean if kind == AggregateKind::Sum => Type::Integer,
        Type::Integer | Type::Boolean | Type::Float => Type::Float,
        _ => return Err(call.type_error("a number", &value)),
    };
    let kind = if call.accept_distinct() { AggregateKind::ValueCounts(distinct_output) } else { kind };
    call.add_aggregate(kind, vec![value], result_type)
}

fn bind_min_or_max(call: &mut CallBinder, kind: AggregateKind) -> BindResult {
    let [value] = call.arguments()?;
    // SQL allows DISTINCT here, although it cannot change the result.
    call.accept_distinct();
    let result_type = value.ty();
    call.add_aggregate(kind, vec![value], result_type)
}

/// Binds an aggregate whose argument and result both have type `ty`.
fn bind_with_type(call: &mut CallBinder, kind: AggregateKind, ty: Type) -> BindResult {
    let [value] = call.arguments()?;
    let value = call.expect_type(value, ty)?;
    call.add_aggregate(kind, vec![value], ty)
}

/// Binds `first(x)` or `last(x)`, which select `x` in the row with the smallest or largest sort key.
fn bind_first_or_last(call: &mut CallBinder, which: FirstOrLast) -> BindResult {
    let [value] = call.arguments()?;
    if call.syntax.over.is_some() && call.syntax.order_by.is_empty() {
        if call.syntax.filter.is_some() {
            let help =
                format!("with both FILTER and OVER, the call needs its own ORDER BY: `{}(x ORDER BY y)`", call.name());
            return Err(call.usage_error().with_help(help));
        }
        // The OVER clause defines the order, so the call means `first_value` or `last_value`.
        return over::bind_first_or_last_value(call, which);
    }
    let (sort_key, descending) = match call.accept_order_by()? {
        Some(key) => (key.expr, key.descending),
        None => (call.binder.scope.arrival_order(), false),
    };
    let kind = AggregateKind::ArgMinMax { is_max: (which == FirstOrLast::Last) != descending };
    let result_type = value.ty();
    call.add_aggregate(kind, vec![sort_key, value], result_type)
}

/// Binds `arg_max` or `arg_min`.
fn bind_arg_extreme(call: &mut CallBinder, kind: AggregateKind) -> BindResult {
    let [value, key] = call.arguments()?;
    // The aggregate skips rows whose key is NULL. To skip NULL values too, the key is made NULL in those rows.
    let key = typing::null_unless(typing::is_not_null(value.clone()), key);
    let result_type = value.ty();
    call.add_aggregate(kind, vec![key, value], result_type)
}

/// Binds `string_agg` as a count of each pair of a sort key and a string, from which a scalar function builds the text.
fn bind_string_agg(call: &mut CallBinder) -> BindResult {
    let ([value], [separator]) = call.arguments_with_optional()?;
    let separator = separator.map_or(Ok(",".into()), |separator| call.expect_string(&separator))?;
    let (key, descending) = call.accept_order_by()?.map_or((value.clone(), false), |key| (key.expr, key.descending));
    let text = typing::cast(value, Type::String, call.span)?;
    let pair = Expr::call(pack_values(), vec![key, text.clone()], Type::String);
    let pair = typing::null_unless(typing::is_not_null(text), pair);
    let join = join_counted_strings(call.accept_distinct(), descending);
    let counts = call.add_aggregate(AggregateKind::ValueCounts(CountsOutput::Encoded), vec![pair], Type::String)?;
    Ok(Expr::call(join, vec![counts, Expr::constant(Value::string(&separator))], Type::String))
}

/// Returns the nanoseconds of a duration as an integer, and any other expression unchanged.
pub fn duration_to_number(value: Expr) -> Expr {
    if value.ty() == Type::Duration {
        value.with_arithmetic(Arithmetic::Add, Value::integer(0), Type::Integer)
    } else {
        value
    }
}

/// Converts a float of nanoseconds back to a duration, if the aggregate's argument had the type `Duration`.
pub fn restore_duration(call: &CallBinder, result: Expr, argument_type: Type) -> BindResult {
    if argument_type != Type::Duration {
        return Ok(result);
    }
    Ok(typing::cast(result, Type::Integer, call.span)?.with_arithmetic(
        Arithmetic::Add,
        Value::integer(0),
        Type::Duration,
    ))
}

/// The arguments of a percentile function.
pub struct PercentileArguments {
    pub value: Expr,
    pub fraction: f64,
    /// Whether the fraction is measured from the largest value, as with `WITHIN GROUP (ORDER BY x DESC)`.
    pub descending: bool,
}

impl PercentileArguments {
    /// Binds `f(x, fraction)`, or the standard SQL form `f(fraction) WITHIN GROUP (ORDER BY x)`.
    pub fn bind(call: &mut CallBinder) -> Result<PercentileArguments, Diagnostic> {
        if let Some(key) = call.accept_order_by()? {
            let [fraction] = call.arguments()?;
            let fraction = call.expect_fraction(&fraction)?;
            return Ok(PercentileArguments { value: key.expr, fraction, descending: key.descending });
        }
        let [value, fraction] = call.arguments()?;
        Ok(PercentileArguments { value, fraction: call.expect_fraction(&fraction)?, descending: false })
    }

    /// The aggregate that returns one of the input values.
    pub fn discrete_kind(&self) -> AggregateKind {
        let output =
            CountsOutput::Percentile { fraction: self.fraction, interpolates: false, descending: self.descending };
        AggregateKind::ValueCounts(output)
    }
}

fn bind_median(call: &mut CallBinder) -> BindResult {
    let [value] = call.arguments()?;
    add_interpolated_percentile(call, PercentileArguments { value, fraction: 0.5, descending: false })
}

fn bind_percentile(call: &mut CallBinder) -> BindResult {
    let arguments = PercentileArguments::bind(call)?;
    add_interpolated_percentile(call, arguments)
}

fn add_interpolated_percentile(call: &mut CallBinder, arguments: PercentileArguments) -> BindResult {
    let PercentileArguments { value, fraction, descending } = arguments;
    let result_type = match value.ty() {
        ty @ (Type::Duration | Type::Timestamp) => ty,
        ty if ty.is_number() => Type::Float,
        _ => return Err(call.type_error("a number", &value)),
    };
    let output = CountsOutput::Percentile { fraction, interpolates: true, descending };
    call.add_aggregate(AggregateKind::ValueCounts(output), vec![value], result_type)
}

fn bind_percentile_disc(call: &mut CallBinder) -> BindResult {
    let arguments = PercentileArguments::bind(call)?;
    let result_type = arguments.value.ty();
    call.add_aggregate(arguments.discrete_kind(), vec![arguments.value], result_type)
}

fn bind_mode(call: &mut CallBinder) -> BindResult {
    let [value] = call.arguments()?;
    let result_type = value.ty();
    call.add_aggregate(AggregateKind::ValueCounts(CountsOutput::Mode), vec![value], result_type)
}

fn bind_entropy(call: &mut CallBinder) -> BindResult {
    let [value] = call.arguments()?;
    call.add_aggregate(AggregateKind::ValueCounts(CountsOutput::Entropy), vec![value], Type::Float)
}

fn bind_moment(call: &mut CallBinder, moment: Moment) -> BindResult {
    let [value] = call.arguments()?;
    let ty = value.ty();
    // Only a standard deviation has the same unit as the values.
    let value = if matches!(moment, Moment::StandardDeviation { .. }) { duration_to_number(value) } else { value };
    let value = call.expect_number(value)?;
    let result = call.add_aggregate(AggregateKind::Moment(moment), vec![value], Type::Float)?;
    restore_duration(call, result, ty)
}
