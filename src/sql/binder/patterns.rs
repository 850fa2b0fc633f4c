//! Binds LIKE and ILIKE.

use super::compile_memory::CompileMemory;

use super::typing::{self, BindResult, SpannedExpr};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::Expr;
use crate::sql::scalar::pattern;
use crate::types::{Type, Value};

/// `subject LIKE pattern [ESCAPE character]`, or ILIKE if `ignores_case`. `operands` has the parts in that order.
pub fn like(operands: Vec<SpannedExpr>, ignores_case: bool, memory: &CompileMemory) -> BindResult {
    let (function_name, options) = if ignores_case { ("ilike", "i") } else { ("like", "") };
    let escape = match operands.get(2) {
        Some(escape) => like_constant(escape)?.chars().next(),
        None => None,
    };
    let like_pattern = &operands[1];
    let regex = memory.compile_regex(
        &pattern::like_to_regex(like_constant(like_pattern)?, escape),
        options,
        like_pattern.span,
    )?;

    let subject = &operands[0];
    let Some(string) = typing::try_coerce(subject.expr.clone(), Type::String) else {
        return Err(Diagnostic::new(
            subject.span,
            format!("LIKE needs a string, not {}", subject.expr.ty().with_article()),
        )
        .with_help("write `CAST(x AS string)`, or for addresses `x IN 10.0.0.0/8`"));
    };
    // The pattern stays an operand, because calls are compared by their name and operands.
    let mut arguments: Vec<Expr> = operands.into_iter().map(|operand| operand.expr).collect();
    arguments[0] = string;
    Ok(Expr::call(pattern::matches(function_name, regex), arguments, Type::Boolean))
}

/// The text of LIKE's pattern or escape character.
fn like_constant(operand: &SpannedExpr) -> Result<&str, Diagnostic> {
    operand.expr.as_constant().and_then(Value::as_str).ok_or_else(|| {
        Diagnostic::new(operand.span, "LIKE needs a constant string in quotes here")
            .with_help("to match a string that is not constant, use `contains` or `starts_with`")
    })
}
