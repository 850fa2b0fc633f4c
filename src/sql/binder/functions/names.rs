//! The functions that show protocols, TCP flags and DNS codes by name, and that match domain names.

use super::call::{CallBinder, Function};
use crate::sql::binder::typing::BindResult;
use crate::sql::parser::Diagnostic;
use crate::sql::parser::ast::ExprKind;
use crate::sql::physical::Expr;
use crate::sql::scalar::ScalarCall;
use crate::types::protocol_names::Registry;
use crate::types::{ScalarRef, Type};

pub const FUNCTIONS: &[Function] = &[
    Function {
        names: &["protocol_name"],
        usage: "protocol_name(protocol)",
        doc: "Name of an IP protocol, such as 'udp', or its digits if it has no name",
        bind: |call| bind_name(call, Registry::Protocols),
    },
    Function {
        names: &["flag_names"],
        usage: "flag_names(flags)",
        doc: "Names of the TCP flags that are set, such as 'SYN|ACK', or 'none'",
        bind: |call| bind_name(call, Registry::TcpFlags),
    },
    Function {
        names: &["qtype_name"],
        usage: "qtype_name(qtype)",
        doc: "Name of a DNS type, such as 'AAAA'",
        bind: |call| bind_name(call, Registry::DnsTypes),
    },
    Function {
        names: &["rcode_name"],
        usage: "rcode_name(rcode)",
        doc: "Name of a DNS response code, such as 'NXDOMAIN'",
        bind: |call| bind_name(call, Registry::DnsResponseCodes),
    },
    Function {
        names: &["domain_suffix"],
        usage: "domain_suffix(name, table[.column])",
        doc: "The longest domain in the table that is the name or a parent of it, or NULL if there is none",
        bind: bind_domain_suffix,
    },
];

fn bind_domain_suffix(call: &mut CallBinder) -> BindResult {
    let [name, table] = &call.syntax.arguments[..] else { return Err(call.usage_error()) };
    let (table_name, column_name) = match &table.kind {
        ExprKind::Column { qualifier: Some(table), name } => (table, Some(name)),
        ExprKind::Column { qualifier: None, name } => (name, None),
        _ => return Err(call.usage_error()),
    };
    // In a join, the table may have an alias.
    let scope = &call.binder.scope;
    let joined = scope.inputs.iter().find(|input| table_name.matches(&input.syntax.qualifier.text));
    let Some(loaded) = joined.and_then(|input| input.table.clone()).or_else(|| scope.globals.tables.find(table_name))
    else {
        return Err(Diagnostic::new(table_name.span, format!("no table is named `{}`", table_name.text))
            .with_suggestion(&table_name.text, scope.globals.tables.names()));
    };
    let name = call.binder.bind(name, call.clause)?;
    loaded.bind_domain_suffix(call.expect_type(name, Type::String)?, column_name, table.span)
}

fn bind_name(call: &mut CallBinder, registry: Registry) -> BindResult {
    let [number] = call.arguments()?;
    let number = call.expect_type(number, Type::Integer)?;
    let to_names = ScalarCall::new(call.name(), move |arguments, out| {
        for row in 0..arguments[0].len() {
            let name = arguments[0].scalar(row).as_word().map(|number| registry.name(number));
            out.push(name.as_ref().map_or(ScalarRef::Null, |name| ScalarRef::Bytes(name.as_bytes())));
        }
    });
    Ok(Expr::call(to_names, vec![number], Type::String))
}
