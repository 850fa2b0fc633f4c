//! The type rules of the operators, and the conversions that they imply.

use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{Expr, Op, position_or_push};
use crate::sql::scalar::{IS_SUBNET, IS_WITHIN, ScalarCall, ScalarFunction, cast, conditional};
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Type, Value, address, time, word_to_float};

type Typed = Result<Expr, Diagnostic>;

/// `expr` as it reads beside a value of type `other`: NULL takes on that type, an integer widens,
/// and a quoted string is read as an address, a prefix or a time.
fn adapt(expr: Expr, other: Type, span: Span) -> Typed {
    let text = expr.value().and_then(Value::text);
    let value = match (other, text) {
        _ if expr.value().is_some_and(Value::is_null) => Some(Value::from_word(other, None)),
        (Type::Address | Type::Prefix, Some(text)) => address::parse(text.trim()),
        (Type::Timestamp, Some(text)) => time::parse_timestamp(text).map(|ns| Value::from_word(other, Some(ns))),
        (Type::Float, _) if expr.ty() == Type::Integer => return Ok(Expr::apply(Op::ToFloat, vec![expr], other)),
        _ => return Ok(expr),
    };
    value.map(Expr::constant).ok_or_else(|| {
        let example = if other == Type::Timestamp { "'2024-05-01T12:00:00Z'" } else { "192.0.2.1 or 10.0.0.0/8" };
        Diagnostic::at(span, format!("'{}' is not {}", text.unwrap_or_default(), other.described()))
            .help(format!("write it like {example}"))
    })
}

fn adapt_both(left: Expr, right: Expr, span: Span) -> Result<(Expr, Expr), Diagnostic> {
    let is_null = |expr: &Expr| expr.value().is_some_and(Value::is_null);
    let left = if is_null(&right) { left } else { adapt(left, right.ty(), span)? };
    let right = adapt(right, left.ty(), span)?;
    Ok((left, right))
}

fn mismatch(span: Span, message: String, types: [Type; 2]) -> Diagnostic {
    let error = Diagnostic::at(span, message);
    let has = |ty| types.contains(&ty);
    if has(Type::Timestamp) && (has(Type::Integer) || has(Type::Float)) {
        error.help("`timestamp` is not a number; use `time_ns`, `time_ms` or `time`, or a duration such as 10s")
    } else if has(Type::Address) && has(Type::Prefix) {
        error.help("test membership with IN, as in `srcIP IN 10.0.0.0/8`")
    } else if has(Type::Duration) && has(Type::Integer) {
        error.help(
            "a duration needs a unit, as in 1s; `time` is a plain count of seconds, so a minute's window is `time/60`, or `tumble(1m)`",
        )
    } else if has(Type::String) && has(Type::Integer) {
        error.help("a number takes no quotes, and protocols and ports are numbers, as in `protocol = 6`")
    } else if has(Type::Boolean) && has(Type::Integer) {
        error.help("a boolean is a condition by itself, as in `WHERE syn AND NOT ack`")
    } else {
        error
    }
}

pub fn arithmetic(op: Arithmetic, left: Expr, right: Expr, span: Span) -> Typed {
    use Arithmetic::{Add, And, Divide, Multiply, Subtract};
    use Type::{Address, Duration, Float, Integer, Timestamp};
    let types = [left.ty(), right.ty()];
    // Gigascope's addresses are numbers, and so are its masks.
    let right = if (left.ty(), op, right.ty()) == (Address, And, Integer) && right.value().is_some() {
        cast(right, Address, span)?
    } else {
        right
    };
    let (left, right) = adapt_both(left, right, span)?;
    let ty = match (left.ty(), op, right.ty()) {
        (Address, And, Address) => return Ok(Expr::apply(Op::Mask, vec![left, right], Address)),
        (Integer, _, Integer) | (Duration, Divide, Duration) => Integer,
        (Float, _, Float) if !op.is_bitwise() => Float,
        (Timestamp, Add | Subtract, Duration) | (Duration, Add, Timestamp) => Timestamp,
        (Timestamp, Subtract, Timestamp) | (Duration, Add | Subtract, Duration) => Duration,
        (Duration, Multiply | Divide, Integer) | (Integer, Multiply, Duration) => Duration,
        _ => {
            let [left, right] = types.map(Type::described);
            return Err(mismatch(span, format!("`{}` does not apply to {left} and {right}", op.symbol()), types));
        }
    };
    Ok(Expr::apply(Op::Arithmetic(op), vec![left, right], ty))
}

pub fn negate(operand: Expr, span: Span) -> Typed {
    let ty = operand.ty();
    if !ty.is_number() && ty != Type::Duration {
        return Err(Diagnostic::at(span, format!("`-` does not apply to {}", ty.described())));
    }
    arithmetic(Arithmetic::Subtract, Expr::constant(Value::from_word(ty, Some(0))), operand, span)
}

/// Whether it is the result of an integer division, perhaps scaled or with a default.
fn is_quotient(expr: &Expr) -> bool {
    expr.ty() == Type::Integer
        && match expr.as_arithmetic() {
            Some((Arithmetic::Multiply, a, b)) => is_quotient(a) || is_quotient(b),
            Some((op, ..)) => op == Arithmetic::Divide,
            None => expr.operands_of(conditional::COALESCE).is_some_and(|operands| operands.iter().any(is_quotient)),
        }
}

/// Refuses to compare an integer quotient with a fraction, which is never what was meant.
pub fn check_quotient(left: &Expr, right: &Expr, span: Span) -> Result<(), Diagnostic> {
    let is_fraction = |expr: &Expr| {
        expr.ty() == Type::Float && expr.value().and_then(Value::word).is_some_and(|x| word_to_float(x).fract() != 0.0)
    };
    if (is_quotient(left) && is_fraction(right)) || (is_fraction(left) && is_quotient(right)) {
        return Err(Diagnostic::at(span, "integer division drops the fraction that this is compared with")
            .help("put `1.0 *` before the dividend"));
    }
    Ok(())
}

pub fn compare(op: Comparison, left: Expr, right: Expr, span: Span) -> Typed {
    let (left, right) = adapt_both(left, right, span)?;
    let types = [left.ty(), right.ty()];
    if types[0] != types[1] || types[0].is_sketch() {
        let [left, right] = types.map(Type::described);
        return Err(mismatch(span, format!("cannot compare {left} with {right}"), types));
    }
    Ok(Expr::test(Op::Compare(op), [left, right]))
}

pub fn condition(expr: Expr, span: Span) -> Typed {
    let expr = adapt(expr, Type::Boolean, span)?;
    match expr.ty() {
        Type::Boolean => Ok(expr),
        ty => Err(Diagnostic::at(span, format!("expected a condition, found {}", ty.described()))
            .help("compare it with something, as in `flags & 2 = 2`")),
    }
}

/// `subject IN (members)`. The constants become one sorted set, however many there are. `terms` are other ways to be in it.
pub fn membership(subject: Expr, members: Vec<(Expr, Span)>, mut terms: Vec<Expr>) -> Typed {
    let mut ranges = Vec::new();
    for (member, span) in members {
        let member = adapt(member, subject.ty(), span)?;
        match member.value().filter(|value| !value.is_null()) {
            _ if (subject.ty(), member.ty()) == (Type::Prefix, Type::Prefix) => {
                terms.push(Expr::call(IS_SUBNET.call(), vec![subject.clone(), member], Type::Boolean))
            }
            Some(value) if value.ty == subject.ty() => ranges.push((value.clone(), value.clone())),
            Some(value) if (subject.ty(), value.ty) == (Type::Address, Type::Prefix) => {
                ranges.extend(address::range(value.cell()));
            }
            _ if (subject.ty(), member.ty()) == (Type::Address, Type::Prefix) => {
                terms.push(Expr::call(IS_WITHIN.call(), vec![subject.clone(), member], Type::Boolean));
            }
            _ => terms.push(compare(Comparison::Equal, subject.clone(), member, span)?),
        }
    }
    // Prefixes nest or lie apart, so with the wider first, each range is inside its neighbour or after it.
    ranges.sort_by(|a, b| a.0.cell().cmp(&b.0.cell()).then(b.1.cell().cmp(&a.1.cell())));
    ranges.dedup_by(|next, kept| next.1.cell() <= kept.1.cell());
    if !ranges.is_empty() {
        terms.push(Expr::test(Op::In(ranges.into()), [subject]));
    }
    Ok(if terms.len() == 1 { terms.remove(0) } else { Expr::test(Op::Or, terms) })
}

pub fn is_not_null(value: Expr) -> Expr {
    Expr::test(Op::Not, [Expr::test(Op::IsNull, [value])])
}

/// Equality in which NULL is a value like any other.
pub fn is_same(left: Expr, right: Expr, span: Span) -> Typed {
    let both_null = Expr::test(Op::And, [&left, &right].map(|side| Expr::test(Op::IsNull, [side.clone()])));
    Ok(Expr::call(
        conditional::coalesce(),
        vec![compare(Comparison::Equal, left, right, span)?, both_null],
        Type::Boolean,
    ))
}

/// The value after each condition, and if there is one more, for when none holds. They have one type.
pub fn case(conditions: Vec<Expr>, mut values: Vec<Expr>) -> Expr {
    let ty = values[0].ty();
    let otherwise = values.split_off(conditions.len()).pop().unwrap_or(Expr::null(ty));
    Expr::call(
        conditional::case(),
        conditions.into_iter().zip(values).flat_map(<[Expr; 2]>::from).chain([otherwise]).collect(),
        ty,
    )
}

pub fn only_if(condition: Expr, value: Expr) -> Expr {
    case(vec![condition], vec![value])
}

/// `expr` as a value of this type, if it reads as one with no cast.
pub fn fit(expr: Expr, ty: Type) -> Option<Expr> {
    adapt(expr, ty, Span::default()).ok().filter(|expr| expr.ty() == ty)
}

/// Gives them all the first of their types that each can be read as. There is at least one.
pub fn unify(exprs: Vec<(Expr, Span)>, what: &str) -> Result<Vec<Expr>, Diagnostic> {
    let is_null = |expr: &Expr| expr.value().is_some_and(Value::is_null);
    let mut types: Vec<Type> = Vec::new();
    exprs.iter().filter(|(expr, _)| !is_null(expr)).for_each(|(expr, _)| _ = position_or_push(&mut types, expr.ty()));
    let first = types.first().copied().unwrap_or(exprs[0].0.ty());
    let all_as = |ty: Type| exprs.iter().map(|(expr, _)| fit(expr.clone(), ty)).collect::<Option<Vec<_>>>();
    types.into_iter().chain([first]).find_map(all_as).ok_or_else(|| {
        let (odd, span) = exprs.iter().find(|(expr, _)| fit(expr.clone(), first).is_none()).unwrap_or(&exprs[0]);
        Diagnostic::at(*span, format!("{what} cannot be both {} and {}", first.described(), odd.ty().described()))
            .help("CAST one to the other's type")
    })
}

/// A call that gives one of its arguments.
pub fn choose(call: ScalarCall, arguments: Vec<(Expr, Span)>) -> Typed {
    let arguments = unify(arguments, &call.name)?;
    let ty = arguments[0].ty();
    Ok(Expr::call(call, arguments, ty))
}

pub fn cast(value: Expr, to: Type, span: Span) -> Typed {
    let from = value.ty();
    if let Some(fitted) = fit(value.clone(), to) {
        return Ok(fitted);
    }
    let call = cast::between(from, to).ok_or_else(|| {
        let error = Diagnostic::at(span, format!("{} cannot be cast to {}", from.described(), to.described()));
        if [from, to].iter().any(|ty| matches!(ty, Type::Timestamp | Type::Duration)) {
            error.help("`epoch`, `epoch_ms` and `to_timestamp` say in which unit, as does `n * 1s`")
        } else {
            error
        }
    })?;
    let result = Expr::call(call, vec![value.clone()], to);
    match (value.value(), result.value()) {
        (Some(constant), Some(nothing)) if nothing.is_null() => {
            Err(Diagnostic::at(span, format!("{constant} is not {}", to.described())))
        }
        _ => Ok(result),
    }
}

pub fn concat(parts: Vec<Expr>, skips_nulls: bool, span: Span) -> Typed {
    let texts = parts.into_iter().map(|part| cast(part, Type::String, span)).collect::<Result<_, _>>()?;
    Ok(Expr::call(conditional::concat(skips_nulls), texts, Type::String))
}

/// Calls the first of a function's signatures that the arguments fit.
pub fn call(signatures: &[&ScalarFunction], arguments: Vec<Expr>, span: Span) -> Typed {
    let fitting = signatures.iter().filter(|scalar| scalar.takes.len() == arguments.len()).find_map(|scalar| {
        let fitted = arguments
            .iter()
            .zip(scalar.takes)
            .map(|(argument, &ty)| fit(argument.clone(), ty))
            .collect::<Option<_>>()?;
        Some(Expr::call(scalar.call(), fitted, scalar.gives))
    });
    fitting.ok_or_else(|| {
        let list = |types: Vec<Type>| format!("({})", types.iter().map(Type::to_string).collect::<Vec<_>>().join(", "));
        let taken: Vec<String> = signatures.iter().map(|scalar| list(scalar.takes.into())).collect();
        Diagnostic::at(
            span,
            format!("{} does not take {}", signatures[0].names[0], list(arguments.iter().map(Expr::ty).collect())),
        )
        .help(format!("it takes {}", taken.join(" or ")))
    })
}
