//! The aggregates: exact ones, and sketches.

use super::call::CallBinder;
use super::{Function, function};
use crate::sql::binder::expression::Bound;
use crate::sql::binder::typing;
use crate::sql::parser::Diagnostic;
use crate::sql::parser::ast::ExprKind;
use crate::sql::physical::AggregateKind::{
    self, Average, Bits, Count, CountMin, Counted, Heavy, HyperLogLog, Kmv, Max, Min, Pick, Rows, Sum,
};
use crate::sql::physical::{CountsOutput, Expr, HeavyHitters, Moment};
use crate::sql::scalar::{coarsened, packed};
use crate::types::Type;
use crate::types::arithmetic::Arithmetic;

const MAX_TOP: i64 = 1000;

#[rustfmt::skip]
pub const EXACT: &[Function] = &[
    function(&["count"], "count(*), count([DISTINCT] x, ...)", "The rows; those in which x is not NULL; or its distinct values. Of several, those with NULLs count", count),
    function(&["count_if", "countif"], "count_if(condition)", "The rows in which it holds", |s| {
        let [condition] = s.arguments()?;
        let passes = typing::only_if(s.typed(condition, Type::Boolean)?, Expr::integer(1));
        s.aggregate(Count, vec![passes], Type::Integer)
    }),
    function(&["sum"], "sum([DISTINCT] x)", "The exact sum of numbers or durations; NULL if it overflows", |s| total(s, Sum, CountsOutput::Sum)),
    function(&["avg", "mean"], "avg([DISTINCT] x)", "The mean of numbers, as a float, or of durations", |s| total(s, Average, CountsOutput::Average)),
    function(&["min", "any_value"], "min(x)", "The least value, of any type", |s| of_any(s, Min, None)),
    function(&["max"], "max(x)", "The greatest value", |s| of_any(s, Max, None)),
    function(&["bool_and"], "bool_and(condition)", "Whether it always holds", |s| of_type(s, Min, Type::Boolean)),
    function(&["bool_or"], "bool_or(condition)", "Whether it ever does", |s| of_type(s, Max, Type::Boolean)),
    function(&["bit_or", "or_aggr"], "bit_or(n)", "The bits that any value has", |s| of_type(s, Bits(Arithmetic::Or), Type::Integer)),
    function(&["bit_and", "and_aggr"], "bit_and(n)", "The bits that all have", |s| of_type(s, Bits(Arithmetic::And), Type::Integer)),
    function(&["bit_xor", "xor_aggr"], "bit_xor(n)", "The bits that an odd number have", |s| of_type(s, Bits(Arithmetic::Xor), Type::Integer)),
    function(&["first"], "first(x [ORDER BY y])", "x in the row that came first, even if it is NULL", |s| in_order(s, false)),
    function(&["last"], "last(x [ORDER BY y])", "x in the row that came last", |s| in_order(s, true)),
    function(&["arg_max", "argmax", "max_by"], "arg_max(x, y)", "x where y is greatest and neither is NULL; among ties, the least x", |s| argument_of(s, true)),
    function(&["arg_min", "argmin", "min_by"], "arg_min(x, y)", "x where y is least", |s| argument_of(s, false)),
    function(&["median"], "median(x)", "percentile(x, 0.5)", |s| { let [x] = s.arguments()?; interpolated(s, x, CountsOutput::Percentile { fraction: 0.5, interpolates: true, descends: false }) }),
    function(&["percentile", "percentile_cont", "quantile_cont"], "percentile(x, fraction)", "The exact percentile, between the two nearest values", |s| {
        let (x, reading) = percentile(s, true)?;
        interpolated(s, x, reading)
    }),
    function(&["percentile_disc", "quantile_disc", "quantile"], "percentile_disc(x, fraction)", "The least value that has that share of all at or below it", |s| {
        let (x, reading) = percentile(s, false)?;
        s.aggregate(Counted(reading), vec![x.clone()], x.ty())
    }),
    function(&["mode"], "mode(x)", "The commonest value; among ties, the least", |s| of_any(s, Counted(CountsOutput::Mode), None)),
    function(&["entropy"], "entropy(x)", "The entropy of the values' distribution, in bits", |s| of_any(s, Counted(CountsOutput::Entropy), Some(Type::Float))),
    function(&["variance", "var_samp"], "variance(x)", "The sample variance; NULL for one row", |s| moment(s, Moment::Variance { is_sample: true })),
    function(&["var_pop"], "var_pop(x)", "The population variance", |s| moment(s, Moment::Variance { is_sample: false })),
    function(&["stddev", "stddev_samp"], "stddev(x)", "The sample standard deviation", |s| moment(s, Moment::Deviation { is_sample: true })),
    function(&["stddev_pop"], "stddev_pop(x)", "The population standard deviation", |s| moment(s, Moment::Deviation { is_sample: false })),
    function(&["skewness"], "skewness(x)", "The sample skewness; NULL for under 3 rows or no spread", |s| moment(s, Moment::Skewness)),
    function(&["kurtosis"], "kurtosis(x)", "The sample excess kurtosis; NULL for under 4 rows or no spread", |s| moment(s, Moment::Kurtosis { is_sample: true })),
    function(&["kurtosis_pop"], "kurtosis_pop(x)", "The population excess kurtosis", |s| moment(s, Moment::Kurtosis { is_sample: false })),
];

#[rustfmt::skip]
pub const SKETCHES: &[Function] = &[
    function(&["approx_count_distinct"], "approx_count_distinct(x, ...)", "The distinct values, by HyperLogLog", |s| {
        let values = combined(s)?;
        s.aggregate(HyperLogLog, vec![values], Type::Integer)
    }),
    function(&["approx_percentile", "approx_quantile"], "approx_percentile(x, fraction)", "percentile_disc to within 1%, as a float", |s| {
        let (x, reading) = percentile(s, false)?;
        let coarse = Expr::call(coarsened(), vec![s.typed(x, Type::Float)?], Type::Float);
        s.aggregate(Counted(reading), vec![coarse], Type::Float)
    }),
    function(&["top_k", "approx_top_k"], "top_k(x, k [, weight])", "The k commonest values with their counts, as text", |s| {
        let ([x, k], [weight]) = s.with_optional()?;
        weighed(s, Heavy(HeavyHitters::Top(s.whole(&k, Type::Integer, 1..=MAX_TOP)? as usize)), x, weight, Type::String)
    }),
    function(&["heavy_hitters"], "heavy_hitters(x, share [, weight])", "Likewise, every value that may have that share of the total", |s| {
        let ([x, share], [weight]) = s.with_optional()?;
        let share = Some(s.fraction(&share)?).filter(|&share| share >= 0.001).ok_or_else(|| s.usage().help("the share is from 0.001 to 1"))?;
        weighed(s, Heavy(HeavyHitters::Share(share)), x, weight, Type::String)
    }),
    function(&["approx_mode"], "approx_mode(x [, weight])", "Likewise, the commonest value itself", |s| {
        let ([x], [weight]) = s.with_optional()?;
        weighed(s, Heavy(HeavyHitters::Mode), x.clone(), weight, x.ty())
    }),
    function(&["count_min"], "count_min(x [, weight])", "A Count-Min sketch of the values, or the merge of such sketches", |s| {
        let ([x], [weight]) = s.with_optional()?;
        weighed(s, CountMin, x, weight, Type::FrequencySketch)
    }),
    function(&["kmv"], "kmv(x, ...)", "A sketch of the set of values, or the merge of such sketches", |s| {
        let values = combined(s)?;
        s.aggregate(Kmv, vec![values], Type::SetSketch)
    }),
];

/// One or more arguments as one value.
fn combined(site: &mut CallBinder) -> Bound {
    let mut values: Vec<Expr> = site.placed(1, usize::MAX)?.into_iter().map(|(value, _)| value).collect();
    Ok(if values.len() == 1 { values.remove(0) } else { Expr::call(packed(), values, Type::String) })
}

fn count(site: &mut CallBinder) -> Bound {
    if site.is_distinct() {
        let values = combined(site)?;
        site.aggregate(Counted(CountsOutput::Distinct), vec![values], Type::Integer)
    } else if site.call.arguments.iter().all(|argument| matches!(argument.kind, ExprKind::Star)) {
        site.aggregate(Rows, Vec::new(), Type::Integer)
    } else {
        of_any(site, Count, Some(Type::Integer))
    }
}

fn total(site: &mut CallBinder, kind: AggregateKind, of_distinct: CountsOutput) -> Bound {
    let [x] = site.arguments()?;
    let result = match x.ty() {
        Type::Duration => Type::Duration,
        Type::Integer | Type::Boolean if kind == Sum => Type::Integer,
        Type::Integer | Type::Boolean | Type::Float => Type::Float,
        _ => return Err(site.needs("a number", &x)),
    };
    let kind = if site.is_distinct() { Counted(of_distinct) } else { kind };
    site.aggregate(kind, vec![x], result)
}

/// With no `result`, that has the argument's type.
fn of_any(site: &mut CallBinder, kind: AggregateKind, result: Option<Type>) -> Bound {
    let [x] = site.arguments()?;
    site.has_used_distinct |= matches!(kind, Min | Max);
    site.aggregate(kind, vec![x.clone()], result.unwrap_or(x.ty()))
}

fn of_type(site: &mut CallBinder, kind: AggregateKind, ty: Type) -> Bound {
    let [x] = site.arguments()?;
    site.aggregate(kind, vec![site.typed(x, ty)?], ty)
}

fn moment(site: &mut CallBinder, moment: Moment) -> Bound {
    let [x] = site.arguments()?;
    site.aggregate(AggregateKind::Moment(moment), vec![site.number(x)?], Type::Float)
}

fn in_order(site: &mut CallBinder, is_last: bool) -> Bound {
    let [x] = site.arguments()?;
    if site.call.over.is_some() && site.call.order_by.is_empty() && site.call.filter.is_none() {
        return super::analytic::edge(site, is_last);
    } else if site.call.over.is_some() && site.call.order_by.is_empty() {
        return Err(site.usage().help("with both FILTER and OVER, give it an ORDER BY of its own"));
    }
    let (key, descends) = site.ordered_by()?.unwrap_or_else(|| (site.binder.arrival(), false));
    site.aggregate(Pick { wants_greatest: is_last != descends }, vec![key, x.clone()], x.ty())
}

fn argument_of(site: &mut CallBinder, wants_greatest: bool) -> Bound {
    let [x, key] = site.arguments()?;
    site.aggregate(
        Pick { wants_greatest },
        vec![typing::only_if(typing::is_not_null(x.clone()), key), x.clone()],
        x.ty(),
    )
}

/// `f(x, fraction)`, or SQL's `f(fraction) WITHIN GROUP (ORDER BY x)`.
fn percentile(site: &mut CallBinder, interpolates: bool) -> Result<(Expr, CountsOutput), Diagnostic> {
    let ([x, fraction], descends) = match site.ordered_by()? {
        Some((x, descends)) => (site.arguments().map(|[fraction]| [x, fraction])?, descends),
        None => (site.arguments()?, false),
    };
    Ok((x, CountsOutput::Percentile { fraction: site.fraction(&fraction)?, interpolates, descends }))
}

fn interpolated(site: &mut CallBinder, x: Expr, reading: CountsOutput) -> Bound {
    let result = if matches!(x.ty(), Type::Duration | Type::Timestamp) {
        x.ty()
    } else {
        site.number(x.clone()).map(|_| Type::Float)?
    };
    site.aggregate(Counted(reading), vec![x], result)
}

fn weighed(site: &mut CallBinder, kind: AggregateKind, x: Expr, weight: Option<Expr>, result: Type) -> Bound {
    let weight = site.typed(weight.unwrap_or(Expr::integer(1)), Type::Integer)?;
    site.aggregate(kind, vec![x, weight], result)
}
