//! Binds a call of a registered scalar function or aggregate.

use super::call::CallBinder;
use crate::extension::{DataType, Provider};
use crate::sql::binder::definitions::RegisteredFunction;
use crate::sql::binder::typing::{self, BindResult};
use crate::sql::parser::Diagnostic;
use crate::sql::parser::ast::{self, ExprKind};
use crate::sql::physical::{AggregateKind, Expr};
use crate::sql::scalar::ScalarCall;
use crate::types::address;

/// A filter or a graph has only hashes, so nothing says whether a quoted address stands for an address or for a string.
fn reject_quoted_address(argument: &ast::Expr) -> Result<(), Diagnostic> {
    let ExprKind::Literal(value) = &argument.kind else { return Ok(()) };
    match value.as_str().filter(|text| address::parse_network(text).is_some()) {
        Some(text) => Err(Diagnostic::new(argument.span, "this could be an address or a string")
            .with_help(format!("write {text} without quotes, or CAST('{text}' AS string)"))),
        None => Ok(()),
    }
}

pub fn bind(call: &mut CallBinder, function: RegisteredFunction) -> BindResult {
    let signature = function.signature();
    let count = signature.parameters.len();
    if signature.parameters[0].ty == Some(DataType::Binary) && function.provider() == Provider::BuiltIn {
        call.syntax.arguments.iter().try_for_each(reject_quoted_address)?;
    }
    let mut arguments = Vec::new();
    let mut written = call.argument_list(count..=count)?;
    if signature.compares_arguments {
        let unified = typing::unify(&written, signature.name)?;
        written.iter_mut().zip(unified).for_each(|(argument, expr)| argument.expr = expr);
    }
    for (argument, parameter) in written.into_iter().zip(&signature.parameters) {
        if let Some(range) = &parameter.range {
            call.expect_integer(&argument.expr, range.clone())?;
        }
        arguments.push(match parameter.ty {
            Some(ty) => call.expect_type(argument.expr, ty.to_type())?,
            None => argument.expr,
        });
    }

    let result_type = signature.result_type.to_type();
    match function {
        RegisteredFunction::Aggregate(definition) => {
            call.add_aggregate(AggregateKind::Registered(definition), arguments, result_type)
        }
        RegisteredFunction::Scalar(definition) => {
            let kernel = ScalarCall::new(&definition.provider.qualify(signature.name), move |columns, out| {
                (definition.kernel)(signature, columns, out)
            });
            Ok(Expr::call(kernel, arguments, result_type))
        }
    }
}
