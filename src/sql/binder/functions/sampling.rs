//! `sample_weight()`, which belongs to the SAMPLE clause.

use super::call::{CallBinder, Function};
use crate::sql::binder::typing::BindResult;
use crate::sql::logical::placeholder;
use crate::sql::parser::Diagnostic;
use crate::sql::physical::Expr;
use crate::types::Type;

pub const FUNCTIONS: &[Function] = &[Function {
    names: &["sample_weight"],
    usage: "sample_weight()",
    doc: "With SAMPLE, the factor by which to multiply the row's values, so that their sum estimates the sum of all rows",
    bind: bind_sample_weight,
}];

fn bind_sample_weight(call: &mut CallBinder) -> BindResult {
    let [] = call.arguments()?;
    if !call.clause.is_after_grouping() {
        return Err(Diagnostic::new(call.span, "sample_weight cannot be used here")
            .with_help("select it in a query with SAMPLE, and use the column in a second query"));
    }
    call.binder.collected.sample_weight_span = Some(call.span);
    Ok(Expr::column(placeholder::SAMPLE_WEIGHT, Type::Float))
}
