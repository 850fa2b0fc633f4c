//! Binds a call of a registered scalar function or aggregate.

use super::call::CallBinder;
use crate::sql::binder::definitions::RegisteredFunction;
use crate::sql::binder::typing::BindResult;
use crate::sql::physical::{AggregateKind, Expr};
use crate::sql::scalar::ScalarCall;

pub fn bind(call: &mut CallBinder, function: RegisteredFunction) -> BindResult {
    let signature = function.signature();
    let count = signature.parameters.len();
    let mut arguments = Vec::new();
    for (argument, parameter) in call.argument_list(count..=count)?.into_iter().zip(&signature.parameters) {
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
