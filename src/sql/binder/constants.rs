//! Evaluates constant expressions outside a SELECT: the values of PARAMs, of `--param` and of query options.

use super::expression::fold_constant;
use super::functions::bind_call;
use super::scope::Globals;
use crate::sql::parser::ast::{self, Ident};
use crate::sql::parser::{Diagnostic, parse_expression};
use crate::types::time::parse_timestamp;
use crate::types::{Type, Value, quantity, word_to_float};

/// 2^53. Below this magnitude, a float represents every integer exactly.
const MAX_EXACT_INTEGER: f64 = (1u64 << 53) as f64;

/// Evaluates an expression that can use literals, parameters and functions, but no columns.
pub fn evaluate_constant(globals: &Globals, expr: &ast::Expr) -> Result<Value, Diagnostic> {
    fold_constant(globals, bind_call, expr)
}

/// Declares a PARAM. The last entry for its name in `overrides`, the `--param` flags, replaces the default.
///
/// A parameter with no value is an error only if a query uses it.
pub fn declare_param(
    globals: &mut Globals,
    name: Ident,
    ty: Type,
    default: Option<Value>,
    overrides: &[(String, String)],
) -> Result<(), Diagnostic> {
    // Gigascope declares a parameter, without a default, once for each query that uses it. That form can be repeated.
    if default.is_some() && globals.params.is_declared_in_same_file(&name) {
        return Err(Diagnostic::new(name.span, format!("PARAM `{}` is declared twice", name.text)));
    }
    // A parameter whose default happens to be a whole number, such as a limit of 1000 Mbit/s, may be given a fraction.
    let has_default = default.is_some();
    let mut value = default;
    if let Some((_, text)) = overrides.iter().rfind(|(overridden, _)| name.matches(overridden)) {
        if name.text.ends_with("_pps")
            && text.split_once('.').is_some_and(|(whole, rest)| whole.len() <= 3 && rest == "000")
        {
            let message =
                format!("--param {}={text}: the point could separate thousands; write the digits alone", name.text);
            return Err(Diagnostic::without_span(message));
        }
        let Some(parsed) = parse_override(ty, text, globals.now)
            .or_else(|| parse_number(ty, text, &name.text).filter(|value| value.ty == ty || has_default))
        else {
            let is_number = has_default && matches!(ty, Type::Integer | Type::Float);
            let expected = if is_number { "a number, such as 2.5, 1000 or 50k".into() } else { ty.with_article() };
            let message = format!("--param {}={text}: this parameter takes {expected}", name.text);
            return Err(Diagnostic::new(name.span, message));
        };
        value = Some(parsed);
    }
    globals.params.insert(name, value);
    Ok(())
}

/// Parses a fraction or a number with a suffix, such as `50k`, for the numeric parameter `name`.
fn parse_number(ty: Type, text: &str, name: &str) -> Option<Value> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite()).or_else(|| quantity::parse(text, name))?;
    match ty {
        Type::Integer => Some(quantity::to_value(number)),
        Type::Float => Some(Value::float(number)),
        _ => None,
    }
}

/// Parses the text of a `--param` as a value for a parameter of type `ty`.
///
/// The text is read as a GSQL constant if possible. Strings and timestamps are also accepted without quotes.
fn parse_override(ty: Type, text: &str, now: Option<i64>) -> Option<Value> {
    let globals = Globals { now, ..Globals::default() };
    let constant = parse_expression(text, 0).and_then(|expr| evaluate_constant(&globals, &expr)).ok();
    match (ty, constant.filter(|value| !value.is_null())) {
        (_, Some(value)) if value.ty == ty => Some(value),
        (Type::Timestamp, _) => parse_timestamp(text).map(|ns| Value::from_word(ty, Some(ns))),
        (Type::String, _) => Some(Value::string(text)),
        (Type::Float, Some(value)) if value.ty == Type::Integer => value.as_word().map(|n| Value::float(n as f64)),
        // `1e6` is a float literal, but it is also a natural way to write an integer.
        (Type::Integer, Some(value)) if value.ty == Type::Float => {
            let float = word_to_float(value.as_word()?);
            (float.fract() == 0.0 && float.abs() < MAX_EXACT_INTEGER).then(|| Value::integer(float as i64))
        }
        (Type::Address | Type::Prefix, Some(value)) if matches!(value.ty, Type::Address | Type::Prefix) => Some(value),
        _ => None,
    }
}
