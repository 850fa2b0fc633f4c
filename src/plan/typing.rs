//! The type rules of the operators, and the conversions that they imply.

use super::{Expr, Op};
use crate::data::arithmetic::{Arithmetic, Comparison};
use crate::data::{Type, Value, address, time, word_to_float};
use crate::gsql::{Diagnostic, Span};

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
        error.help("`time` counts seconds, so a minute's window is `time/60`")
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

/// Refuses to compare an integer quotient with a fraction, which is never what was meant.
pub fn check_quotient(left: &Expr, right: &Expr, span: Span) -> Result<(), Diagnostic> {
    let is_quotient =
        |expr: &Expr| expr.ty() == Type::Integer && matches!(expr.as_arithmetic(), Some((Arithmetic::Divide, ..)));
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
    if types[0] != types[1] {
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

/// `subject IN (members)`. The constants become one sorted set, however many there are.
pub fn membership(subject: Expr, members: Vec<(Expr, Span)>) -> Typed {
    let (mut ranges, mut terms) = (Vec::new(), Vec::new());
    for (member, span) in members {
        let member = adapt(member, subject.ty(), span)?;
        match member.value().filter(|value| !value.is_null()) {
            Some(value) if value.ty == subject.ty() => ranges.push((value.clone(), value.clone())),
            Some(value) if (subject.ty(), value.ty) == (Type::Address, Type::Prefix) => {
                ranges.extend(address::range(value.cell()));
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
