//! The functions that a query can call. Each is named, described and bound in one place.
//!
//! Those of one row with fixed types are in [`crate::function`]. These need more: any type, a
//! constant, the query's groups, or other rows.

mod aggregate;
mod analytic;
mod call;
mod general;
mod window;

use call::CallBinder;

use super::expression::{Binder, Bound, Clause};
use super::typing;
use crate::sql::parser::ast::Call;
use crate::sql::parser::{Diagnostic, Span, type_named};
use crate::sql::physical::Expr;
use crate::sql::scalar::{SCALARS, ScalarFunction};
use crate::types::Type;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Plain,
    Aggregate,
    /// It must have OVER.
    Analytic,
}

struct Function {
    /// The first is its own, and the others are aliases.
    names: &'static [&'static str],
    usage: &'static str,
    doc: &'static str,
    bind: fn(&mut CallBinder) -> Bound,
}

const fn function(
    names: &'static [&'static str],
    usage: &'static str,
    doc: &'static str,
    bind: fn(&mut CallBinder) -> Bound,
) -> Function {
    Function { names, usage, doc, bind }
}

/// By the heading under which the manual lists them.
static FUNCTIONS: [(&str, Class, &[Function]); 9] = [
    ("Windows", Class::Plain, window::ALL),
    ("Aggregates", Class::Aggregate, aggregate::EXACT),
    ("Sketches", Class::Aggregate, aggregate::SKETCHES),
    ("With OVER", Class::Analytic, analytic::ALL),
    ("Any type", Class::Plain, general::ANY_TYPE),
    ("Sketches", Class::Plain, general::SKETCHES),
    ("Strings", Class::Plain, general::STRINGS),
    ("Times", Class::Plain, general::TIMES),
    ("Addresses", Class::Plain, general::ADDRESSES),
];

/// A function as the manual lists it.
pub struct Entry {
    pub heading: &'static str,
    pub names: &'static [&'static str],
    pub usage: &'static str,
    pub doc: &'static str,
}

/// Those under one heading stand together.
pub fn entries() -> Vec<Entry> {
    let own = FUNCTIONS.iter().flat_map(|&(heading, _, all)| {
        all.iter().map(move |f| Entry { heading, names: f.names, usage: f.usage, doc: f.doc })
    });
    let scalars = SCALARS.iter().flat_map(|&(heading, all)| {
        all.iter().map(move |f| Entry { heading, names: f.names, usage: f.usage, doc: f.doc })
    });
    let mut entries: Vec<Entry> = own.chain(scalars).filter(|entry| !entry.doc.is_empty()).collect();
    entries.sort_by_key(|entry| {
        FUNCTIONS.iter().position(|(heading, ..)| *heading == entry.heading).unwrap_or(usize::MAX)
    });
    entries
}

pub fn bind(binder: &mut Binder, call: &Call, span: Span, clause: Clause) -> Bound {
    let is_called = |names: &[&str]| names.iter().any(|name| call.name.is(name));
    let found = FUNCTIONS
        .iter()
        .find_map(|&(_, class, all)| Some((class, all.iter().find(|function| is_called(function.names))?)));
    let class = found.map_or(Class::Plain, |(class, _)| class);
    let scalars: Vec<&ScalarFunction> =
        SCALARS.iter().flat_map(|(_, all)| *all).filter(|scalar| is_called(scalar.names)).collect();
    // Gigascope writes a cast as a call.
    let cast = type_named(&call.name).filter(|_| call.arguments.len() == 1 && !call.name.is("prefix"));
    if found.is_none() && scalars.is_empty() && cast.is_none() {
        let error = Diagnostic::at(call.name.span, format!("no function is named `{}`", call.name.text));
        return Err(error
            .help("`wireql fields` lists the functions")
            .suggest(&call.name.text, entries().iter().flat_map(|entry| entry.names).copied()));
    }
    check_place(call, class, span, clause)?;
    if let Some((class, function)) = found {
        let inner = if class == Class::Aggregate && call.over.is_none() { Clause::Argument } else { clause };
        // A named window can lead back to itself.
        if call.over.is_some() && std::mem::replace(&mut binder.is_in_over, true) {
            return Err(nested_over(span));
        }
        let mut site =
            CallBinder { binder, call, function, span, clause: inner, has_used_order: false, has_used_distinct: false };
        let bound = (function.bind)(&mut site)?;
        site.binder.is_in_over &= call.over.is_none();
        return site.check_all_used().map(|()| bound);
    }
    let mut arguments: Vec<Expr> = binder.all(&call.arguments, clause)?.into_iter().map(|(expr, _)| expr).collect();
    match cast {
        Some(ty) => typing::cast(truncated(arguments.remove(0), ty, span)?, ty, span),
        None => typing::call(&scalars, arguments, span),
    }
}

fn nested_over(span: Span) -> Diagnostic {
    Diagnostic::at(span, "one OVER cannot use another").help("use it in a second query that reads this one")
}

/// Gigascope's casts cut a fraction off, where SQL's round.
fn truncated(value: Expr, to: Type, span: Span) -> Bound {
    let trunc: Vec<&ScalarFunction> =
        SCALARS.iter().flat_map(|(_, all)| *all).filter(|scalar| scalar.names[0] == "trunc").collect();
    if (value.ty(), to) == (Type::Float, Type::Integer) { typing::call(&trunc, vec![value], span) } else { Ok(value) }
}

fn check_place(call: &Call, class: Class, span: Span, clause: Clause) -> Result<(), Diagnostic> {
    let name = call.name.text.to_ascii_lowercase();
    let error = |message: &str, help: &str| Err(Diagnostic::at(span, format!("{name} {message}")).help(help));
    let has_more = call.is_distinct || call.filter.is_some() || !call.order_by.is_empty();
    match (class, clause) {
        (Class::Plain, _) if has_more || call.over.is_some() => {
            error("is no aggregate", "DISTINCT, FILTER, ORDER BY and OVER are for aggregates")
        }
        (Class::Plain, _) => Ok(()),
        (Class::Analytic, _) if has_more => {
            error("takes no DISTINCT, FILTER or ORDER BY of its own", "its order goes in OVER")
        }
        (Class::Analytic, _) if call.over.is_none() => {
            error("needs OVER", "write it as in `OVER (PARTITION BY destIP ORDER BY tb)`")
        }
        (_, Clause::Where) if call.over.is_some() => {
            error("cannot be used here", "a condition on OVER belongs in QUALIFY")
        }
        (_, Clause::Where) => error("cannot be used here", "a condition on groups belongs in HAVING"),
        (_, Clause::GroupBy) => {
            error("cannot be used in GROUP BY", "group by it in a second query that reads this one")
        }
        (_, Clause::Argument) => {
            error("cannot be used inside an aggregate", "aggregate it in a second query that reads this one")
        }
        (_, Clause::Select | Clause::AfterSelect) => Ok(()),
    }
}

pub use general::like;
