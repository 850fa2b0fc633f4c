//! The type rules of the operators.
//!
//! Each public function takes operands that are already bound, checks their types, and builds the typed expression.
//! There are only three implicit conversions (see [`coerce`]). Any other conversion needs a CAST.

use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{Expr, Op};
use crate::sql::scalar::{IS_SUBNET, IS_WITHIN, ScalarCall, ScalarFunction, cast, conditional};
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Type, Value, address, time, word_to_float};

/// A typed expression, or the error to show to the user.
pub type BindResult = Result<Expr, Diagnostic>;

/// A typed expression and its position in the query text.
#[derive(Clone)]
pub struct SpannedExpr {
    pub expr: Expr,
    pub span: Span,
}

fn is_null_constant(expr: &Expr) -> bool {
    expr.as_constant().is_some_and(Value::is_null)
}

/// Converts `expr` to `target` if an implicit conversion applies, and otherwise returns it unchanged.
///
/// - NULL converts to any type.
/// - An integer converts to a float.
/// - A string constant is parsed as an address, a prefix or a timestamp. It is an error if parsing fails.
fn coerce(expr: Expr, target: Type, span: Span) -> BindResult {
    if is_null_constant(&expr) {
        return Ok(Expr::null(target));
    }
    if target == Type::Float && expr.ty() == Type::Integer {
        return Ok(Expr::apply(Op::ToFloat, vec![expr], target));
    }
    let Some(text) = expr.as_constant().and_then(Value::as_str) else { return Ok(expr) };
    let (parsed, example) = match target {
        Type::Address | Type::Prefix => (address::parse(text.trim()), "192.0.2.1 or 10.0.0.0/8"),
        Type::Timestamp => {
            (time::parse_timestamp(text).map(|ns| Value::from_word(target, Some(ns))), "'2024-05-01T12:00:00Z'")
        }
        _ => return Ok(expr),
    };
    parsed.map(Expr::constant).ok_or_else(|| {
        Diagnostic::new(span, format!("'{text}' is not {}", target.with_article()))
            .with_help(format!("write it like {example}"))
    })
}

/// Returns `expr` as a value of type `target`, or `None` if that would need a CAST.
pub fn try_coerce(expr: Expr, target: Type) -> Option<Expr> {
    coerce(expr, target, Span::default()).ok().filter(|expr| expr.ty() == target)
}

/// Converts each operand of a binary operator to the other's type, where an implicit conversion applies.
fn coerce_pair(left: Expr, right: Expr, span: Span) -> Result<(Expr, Expr), Diagnostic> {
    // The type of a NULL constant is arbitrary, so it must not influence the other operand.
    let left = if is_null_constant(&right) { left } else { coerce(left, right.ty(), span)? };
    let right = coerce(right, left.ty(), span)?;
    Ok((left, right))
}

/// Converts a non-empty list of expressions to a common type: the first of their types that they can all convert to.
///
/// `subject` names the construct in the error message, such as `CASE`.
pub fn unify(operands: &[SpannedExpr], subject: &str) -> Result<Vec<Expr>, Diagnostic> {
    let mut candidates: Vec<Type> = Vec::new();
    for SpannedExpr { expr, .. } in operands {
        if !is_null_constant(expr) && !candidates.contains(&expr.ty()) {
            candidates.push(expr.ty());
        }
    }
    if candidates.is_empty() {
        candidates.push(operands[0].expr.ty());
    }
    for &ty in &candidates {
        if let Some(converted) = operands.iter().map(|operand| try_coerce(operand.expr.clone(), ty)).collect() {
            return Ok(converted);
        }
    }

    let first_type = candidates[0];
    let mismatched =
        operands.iter().find(|operand| try_coerce(operand.expr.clone(), first_type).is_none()).unwrap_or(&operands[0]);
    let message =
        format!("{subject} cannot be both {} and {}", first_type.with_article(), mismatched.expr.ty().with_article());
    Err(Diagnostic::new(mismatched.span, message).with_help("use CAST to convert the values to the same type"))
}

/// An error about two incompatible operand types, with help for the common mistakes.
fn type_mismatch(span: Span, message: String, types: [Type; 2]) -> Diagnostic {
    let error = Diagnostic::new(span, message);
    let has = |ty| types.contains(&ty);
    if has(Type::Timestamp) && (has(Type::Integer) || has(Type::Float)) {
        error.with_help("`timestamp` is not a number; use `time_ns`, `time_ms` or `time`, or a duration such as 10s")
    } else if has(Type::Address) && has(Type::Prefix) {
        error.with_help("test membership with IN, as in `srcIP IN 10.0.0.0/8`")
    } else if has(Type::Duration) && has(Type::Integer) {
        error.with_help(
            "a duration needs a unit, as in 1s; `time` is an integer in seconds, \
             so write a one-minute window as `time/60` or `tumble(1m)`",
        )
    } else if has(Type::String) && has(Type::Integer) {
        error.with_help("write numbers without quotes; protocols and ports are numbers, as in `protocol = 6`")
    } else if has(Type::Boolean) && has(Type::Integer) {
        error.with_help("use a boolean directly as a condition, as in `WHERE syn AND NOT ack`")
    } else {
        error
    }
}

/// `left op right`, for an arithmetic or bitwise operator.
pub fn arithmetic(op: Arithmetic, left: Expr, mut right: Expr, span: Span) -> BindResult {
    use Arithmetic::{Add, And, Divide, Multiply, Subtract};
    use Type::{Address, Duration, Float, Integer, Timestamp};

    let written_types = [left.ty(), right.ty()];
    // In Gigascope an address is an integer, so its queries mask addresses with integer constants.
    if (left.ty(), op, right.ty()) == (Address, And, Integer) && right.as_constant().is_some() {
        right = cast(right, Address, span)?;
    }
    let (left, right) = coerce_pair(left, right, span)?;
    let result_type = match (left.ty(), op, right.ty()) {
        (Address, And, Address) => return Ok(Expr::apply(Op::Mask, vec![left, right], Address)),
        (Integer, _, Integer) | (Duration, Divide, Duration) => Integer,
        (Float, _, Float) if !op.is_bitwise() => Float,
        (Timestamp, Add | Subtract, Duration) | (Duration, Add, Timestamp) => Timestamp,
        (Timestamp, Subtract, Timestamp) | (Duration, Add | Subtract, Duration) => Duration,
        (Duration, Multiply | Divide, Integer) | (Integer, Multiply, Duration) => Duration,
        _ => {
            let [left, right] = written_types.map(Type::with_article);
            let message = format!("`{}` does not apply to {left} and {right}", op.symbol());
            return Err(type_mismatch(span, message, written_types));
        }
    };
    Ok(Expr::apply(Op::Arithmetic(op), vec![left, right], result_type))
}

/// `-operand`, computed as `0 - operand`.
pub fn negate(operand: Expr, span: Span) -> BindResult {
    let ty = operand.ty();
    if !ty.is_number() && ty != Type::Duration {
        return Err(Diagnostic::new(span, format!("`-` does not apply to {}", ty.with_article())));
    }
    let zero = Expr::constant(Value::from_word(ty, Some(0)));
    arithmetic(Arithmetic::Subtract, zero, operand, span)
}

/// Whether `expr` is an integer division, possibly multiplied by something or wrapped in `coalesce`.
fn is_integer_quotient(expr: &Expr) -> bool {
    if expr.ty() != Type::Integer {
        return false;
    }
    match expr.as_arithmetic() {
        Some((Arithmetic::Multiply, left, right)) => is_integer_quotient(left) || is_integer_quotient(right),
        Some((op, ..)) => op == Arithmetic::Divide,
        None => expr.as_call_of(conditional::COALESCE).is_some_and(|operands| operands.iter().any(is_integer_quotient)),
    }
}

/// The value of a float constant that is not NULL.
pub fn float_constant(expr: &Expr) -> Option<f64> {
    expr.as_constant().filter(|value| value.ty == Type::Float)?.as_word().map(word_to_float)
}

/// Rejects a comparison of an integer quotient with a fraction, such as `errors / total > 0.5`. Such a comparison is
/// always a mistake, because the division has already discarded the fractional part.
pub fn check_integer_division(left: &Expr, right: &Expr, span: Span) -> Result<(), Diagnostic> {
    let is_fraction = |expr: &Expr| float_constant(expr).is_some_and(|value| value.fract() != 0.0);
    if (is_integer_quotient(left) && is_fraction(right)) || (is_fraction(left) && is_integer_quotient(right)) {
        return Err(Diagnostic::new(
            span,
            "integer division returns a whole number, but this compares it with a fraction",
        )
        .with_help("to keep the fraction, put `1.0 *` before the dividend, as in `1.0 * a / b`"));
    }
    Ok(())
}

/// `left op right`, for a comparison operator.
pub fn compare(op: Comparison, left: Expr, right: Expr, span: Span) -> BindResult {
    let (left, right) = coerce_pair(left, right, span)?;
    if left.ty() != right.ty() || left.ty().is_sketch() {
        let message = format!("cannot compare {} with {}", left.ty().with_article(), right.ty().with_article());
        return Err(type_mismatch(span, message, [left.ty(), right.ty()]));
    }
    Ok(Expr::predicate(Op::Compare(op), [left, right]))
}

/// Checks that `expr` is a boolean.
pub fn condition(expr: Expr, span: Span) -> BindResult {
    let expr = coerce(expr, Type::Boolean, span)?;
    if expr.ty() != Type::Boolean {
        return Err(Diagnostic::new(span, format!("expected a condition, found {}", expr.ty().with_article()))
            .with_help("compare it with something, as in `flags & 2 = 2`"));
    }
    Ok(expr)
}

/// `subject IN (members)`.
///
/// All the constant members become a single sorted set, so a long list does not make the expression deeper. Each other
/// member becomes a test of its own, and the tests are combined with OR. `table_tests` are the tests for members that
/// name a TABLE.
pub fn in_list(subject: Expr, members: Vec<SpannedExpr>, table_tests: Vec<Expr>) -> BindResult {
    let mut tests = table_tests;
    let mut ranges = Vec::new();
    for SpannedExpr { expr: member, span } in members {
        let member = coerce(member, subject.ty(), span)?;
        let constant = member.as_constant().filter(|value| !value.is_null());
        match (subject.ty(), member.ty(), constant) {
            (Type::Prefix, Type::Prefix, _) => {
                tests.push(Expr::call(IS_SUBNET.to_call(), vec![subject.clone(), member], Type::Boolean));
            }
            (Type::Address, Type::Prefix, Some(prefix)) => {
                ranges.extend(address::prefix_bounds_as_values(prefix.as_scalar()))
            }
            (Type::Address, Type::Prefix, None) => {
                tests.push(Expr::call(IS_WITHIN.to_call(), vec![subject.clone(), member], Type::Boolean));
            }
            (subject_type, member_type, Some(value)) if subject_type == member_type => {
                ranges.push((value.clone(), value.clone()));
            }
            _ => tests.push(compare(Comparison::Equal, subject.clone(), member, span)?),
        }
    }

    // Two prefixes are either nested or disjoint. After sorting by start, with the wider range first, each range is
    // therefore either inside the last range that was kept, or entirely after it.
    ranges.sort_by(|(a_start, a_end), (b_start, b_end)| {
        a_start.as_scalar().cmp(&b_start.as_scalar()).then(b_end.as_scalar().cmp(&a_end.as_scalar()))
    });
    ranges.dedup_by(|(_, next_end), (_, kept_end)| next_end.as_scalar() <= kept_end.as_scalar());
    if !ranges.is_empty() {
        tests.push(Expr::predicate(Op::In(ranges.into()), [subject]));
    }
    Ok(if tests.len() == 1 { tests.remove(0) } else { Expr::predicate(Op::Or, tests) })
}

pub fn is_null(value: Expr) -> Expr {
    Expr::predicate(Op::IsNull, [value])
}

pub fn is_not_null(value: Expr) -> Expr {
    Expr::predicate(Op::Not, [is_null(value)])
}

/// `left IS NOT DISTINCT FROM right`: an equality in which NULL equals NULL, and the result is never NULL.
pub fn is_not_distinct(left: Expr, right: Expr, span: Span) -> BindResult {
    let both_null = Expr::predicate(Op::And, [is_null(left.clone()), is_null(right.clone())]);
    let equal = compare(Comparison::Equal, left, right, span)?;
    Ok(Expr::call(conditional::coalesce(), vec![equal, both_null], Type::Boolean))
}

/// `CASE WHEN conditions[0] THEN values[0] ... END`. If there is one more value than there are conditions, the last
/// value is the ELSE. All the values must have the same type.
pub fn case(conditions: Vec<Expr>, mut values: Vec<Expr>) -> Expr {
    let ty = values[0].ty();
    let otherwise = values.split_off(conditions.len()).pop().unwrap_or(Expr::null(ty));
    let mut operands = Vec::new();
    for (condition, value) in conditions.into_iter().zip(values) {
        operands.extend([condition, value]);
    }
    operands.push(otherwise);
    Expr::call(conditional::case(), operands, ty)
}

/// `value` if `condition` is true, and otherwise NULL.
pub fn null_unless(condition: Expr, value: Expr) -> Expr {
    case(vec![condition], vec![value])
}

/// Calls a function that returns one of its arguments, such as `coalesce`, after converting them to a common type.
pub fn call_unified(call: ScalarCall, arguments: &[SpannedExpr]) -> BindResult {
    let arguments = unify(arguments, &call.name)?;
    let ty = arguments[0].ty();
    Ok(Expr::call(call, arguments, ty))
}

/// `CAST(value AS target)`.
pub fn cast(value: Expr, target: Type, span: Span) -> BindResult {
    let source = value.ty();
    if let Some(converted) = try_coerce(value.clone(), target) {
        return Ok(converted);
    }
    let Some(call) = cast::conversion(source, target) else {
        let error =
            Diagnostic::new(span, format!("{} cannot be cast to {}", source.with_article(), target.with_article()));
        if [source, target].iter().any(|ty| matches!(ty, Type::Timestamp | Type::Duration)) {
            return Err(
                error.with_help("use a conversion that has a unit: `epoch`, `epoch_ms`, `to_timestamp` or `n * 1s`")
            );
        }
        return Err(error);
    };
    let result = Expr::call(call, vec![value.clone()], target);
    // A failed cast returns NULL at run time. The cast of a constant is evaluated now, so its failure can be reported.
    if let Some(constant) = value.as_constant()
        && is_null_constant(&result)
    {
        return Err(Diagnostic::new(span, format!("{constant} is not {}", target.with_article())));
    }
    Ok(result)
}

/// `left || right`, which is NULL if either operand is NULL.
pub fn concat_operator(operands: [Expr; 2], span: Span) -> BindResult {
    let skips_nulls = false;
    concat(operands.into(), skips_nulls, span)
}

/// `concat(parts)`, which skips any part that is NULL.
pub fn concat_function(parts: Vec<Expr>, span: Span) -> BindResult {
    let skips_nulls = true;
    concat(parts, skips_nulls, span)
}

/// Casts the parts to strings and joins them.
fn concat(parts: Vec<Expr>, skips_nulls: bool, span: Span) -> BindResult {
    let strings = parts.into_iter().map(|part| cast(part, Type::String, span)).collect::<Result<_, _>>()?;
    Ok(Expr::call(conditional::concat(skips_nulls), strings, Type::String))
}

/// Calls a scalar function, using the first of its overloads whose parameter types the arguments can convert to.
pub fn call_overloaded(overloads: &[&ScalarFunction], arguments: Vec<Expr>, span: Span) -> BindResult {
    for overload in overloads.iter().filter(|overload| overload.parameter_types.len() == arguments.len()) {
        let converted =
            arguments.iter().zip(overload.parameter_types).map(|(argument, &ty)| try_coerce(argument.clone(), ty));
        if let Some(converted) = converted.collect() {
            return Ok(Expr::call(overload.to_call(), converted, overload.return_type));
        }
    }

    let argument_types: Vec<Type> = arguments.iter().map(Expr::ty).collect();
    let accepted: Vec<String> = overloads.iter().map(|overload| format_type_list(overload.parameter_types)).collect();
    let message = format!("{} does not take {}", overloads[0].names[0], format_type_list(&argument_types));
    Err(Diagnostic::new(span, message).with_help(format!("it takes {}", accepted.join(" or "))))
}

/// Formats types as in `(string, integer)`.
fn format_type_list(types: &[Type]) -> String {
    let names: Vec<String> = types.iter().map(Type::to_string).collect();
    format!("({})", names.join(", "))
}
