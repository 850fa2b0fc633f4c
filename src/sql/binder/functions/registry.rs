//! The list of all functions: lookup by name, the rules for where a call can appear, and the reference documentation.

use super::call::{CallBinder, Function, nested_over_error};
use super::{aggregate, calendar, general, models, names, over, registered, sampling, sketch, window};
use crate::extension::Provider;
use crate::sql::binder::definitions::{Definitions, RegisteredFunction};
use crate::sql::binder::expression::Binder;
use crate::sql::binder::scope::Clause;
use crate::sql::binder::typing::{self, BindResult};
use crate::sql::logical::placeholder;
use crate::sql::parser::ast::{ExprKind, FunctionCall, Ident};
use crate::sql::parser::{Diagnostic, SourceKind, Span, type_from_name};
use crate::sql::physical::Expr;
use crate::sql::scalar::{SCALAR_GROUPS, ScalarFunction};
use crate::types::Type;

/// Determines the clauses in which a function can appear, and the modifiers that it accepts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FunctionClass {
    /// Accepts no DISTINCT, FILTER, ORDER BY or OVER.
    Plain,
    /// Aggregates a group, or with OVER a frame.
    Aggregate,
    /// Requires OVER.
    OverOnly,
    /// Requires OVER, and accepts FILTER.
    Model,
}

/// Functions of one class that `wireql fields` lists under the same heading.
struct FunctionGroup {
    heading: &'static str,
    class: FunctionClass,
    functions: &'static [Function],
}

/// The order here is the order of the headings in `wireql fields`.
static GROUPS: [FunctionGroup; 14] = [
    FunctionGroup { heading: "Windows", class: FunctionClass::Plain, functions: window::FUNCTIONS },
    FunctionGroup { heading: "Aggregates", class: FunctionClass::Aggregate, functions: aggregate::FUNCTIONS },
    FunctionGroup { heading: "Sketches", class: FunctionClass::Aggregate, functions: sketch::AGGREGATES },
    FunctionGroup { heading: "With OVER", class: FunctionClass::OverOnly, functions: over::FUNCTIONS },
    FunctionGroup { heading: "Learning", class: FunctionClass::Model, functions: models::MODELS },
    FunctionGroup { heading: "Learning", class: FunctionClass::Plain, functions: models::DETAILS },
    FunctionGroup { heading: "Any type", class: FunctionClass::Plain, functions: general::ANY_TYPE },
    FunctionGroup { heading: "Sketches", class: FunctionClass::Plain, functions: sketch::READERS },
    FunctionGroup { heading: "Sketches", class: FunctionClass::Plain, functions: sampling::FUNCTIONS },
    FunctionGroup { heading: "Strings", class: FunctionClass::Plain, functions: general::STRINGS },
    FunctionGroup { heading: "Times", class: FunctionClass::Plain, functions: general::TIMES },
    FunctionGroup { heading: "Times", class: FunctionClass::Plain, functions: calendar::FUNCTIONS },
    FunctionGroup { heading: "Addresses", class: FunctionClass::Plain, functions: general::ADDRESSES },
    FunctionGroup { heading: "Names", class: FunctionClass::Plain, functions: names::FUNCTIONS },
];

/// A function's entry in `wireql fields` and in `docs/reference.md`.
pub struct FunctionDoc {
    pub heading: &'static str,
    /// The main name, followed by the aliases.
    pub names: Vec<&'static str>,
    pub usage: String,
    pub doc: &'static str,
}

/// The documentation of every function, including the scalar functions. Entries with the same heading are adjacent.
pub fn function_docs(definitions: &Definitions) -> Vec<FunctionDoc> {
    let mut docs = Vec::new();
    for group in &GROUPS {
        for &Function { names, usage, doc, .. } in group.functions {
            docs.push(FunctionDoc { heading: group.heading, names: names.into(), usage: usage.into(), doc });
        }
    }
    for group in &SCALAR_GROUPS {
        // Only the first overload of a scalar function is documented.
        for scalar in group.functions.iter().filter(|scalar| !scalar.doc.is_empty()) {
            docs.push(FunctionDoc {
                heading: group.heading,
                names: scalar.names.into(),
                usage: scalar.usage.into(),
                doc: scalar.doc,
            });
        }
    }
    let mut registered = Vec::from_iter(definitions.functions());
    registered.sort_by_key(|function| function.provider());
    for function in registered {
        let signature = function.signature();
        let heading =
            if function.provider() == Provider::BuiltIn { signature.heading } else { "Added by this program" };
        docs.push(FunctionDoc {
            heading,
            names: vec![signature.name],
            usage: signature.usage(),
            doc: signature.description,
        });
    }
    docs.sort_by_key(|doc| GROUPS.iter().position(|group| group.heading == doc.heading).unwrap_or(usize::MAX));
    docs
}

/// Binds a call of any function. The name is looked up among the CREATE FUNCTION statements, the registered functions, the
/// functions of this module, the type names and the scalar functions, in that order.
pub fn bind_call(binder: &mut Binder, call: &FunctionCall, span: Span, clause: Clause) -> BindResult {
    if binder.scope.globals.functions.find(&call.name).is_some() {
        return bind_user_function(binder, call, span, clause);
    }
    if let Some(name) = call.name.text.strip_suffix('$') {
        return bind_superaggregate(binder, name, call, span, clause);
    }
    if let Some((implementation, class)) = find_function(binder, &call.name) {
        check_call_is_allowed(call, class, span, clause)?;
        return bind_function(binder, implementation, class, call, span, clause);
    }
    let has_called_name = |names: &[&str]| names.iter().any(|name| call.name.matches(name));

    // Gigascope writes a cast as a call, as in `FLOAT(len)`. `prefix` names both a type and a function, and a call
    // refers to the function.
    let cast_type = type_from_name(&call.name).filter(|_| call.arguments.len() == 1 && !call.name.matches("prefix"));
    let overloads: Vec<&ScalarFunction> = scalar_functions().filter(|scalar| has_called_name(scalar.names)).collect();
    if cast_type.is_none() && overloads.is_empty() {
        return Err(unknown_function_error(binder, &call.name));
    }
    check_call_is_allowed(call, FunctionClass::Plain, span, clause)?;
    let mut arguments = binder.bind_list(&call.arguments, clause)?;
    let Some(cast_type) = cast_type else { return typing::call_overloaded(&overloads, arguments, span) };

    let mut value = arguments.remove(0);
    if value.ty() == Type::Float && cast_type == Type::Integer {
        // Gigascope's cast truncates a float, whereas SQL's CAST rounds it.
        let trunc: Vec<&ScalarFunction> = scalar_functions().filter(|scalar| scalar.names[0] == "trunc").collect();
        value = typing::call_overloaded(&trunc, vec![value], span)?;
    }
    typing::cast(value, cast_type, span)
}

/// A function that binds its calls through a [`CallBinder`].
enum Implementation {
    Native(&'static Function),
    Registered(RegisteredFunction),
}

fn find_function(binder: &Binder, name: &Ident) -> Option<(Implementation, FunctionClass)> {
    let globals = binder.scope.globals;
    let is_in_builtin_set = globals.source_kinds.get(name.span.source_index) == Some(&SourceKind::BuiltinSet);
    if let Some(function) = globals.definitions.find_function(name, is_in_builtin_set) {
        let is_aggregate = matches!(function, RegisteredFunction::Aggregate(_));
        let class = if is_aggregate { FunctionClass::Aggregate } else { FunctionClass::Plain };
        return Some((Implementation::Registered(function), class));
    }
    GROUPS.iter().find_map(|group| {
        let function = group.functions.iter().find(|function| function.names.iter().any(|own| name.matches(own)))?;
        Some((Implementation::Native(function), group.class))
    })
}

/// Binds `name$(...)`, which aggregates the rows of a supergroup.
fn bind_superaggregate(binder: &mut Binder, name: &str, call: &FunctionCall, span: Span, clause: Clause) -> BindResult {
    if clause == Clause::GroupBy || binder.is_in_superaggregate || call.over.is_some() {
        return Err(Diagnostic::new(span, format!("{name}$ cannot be used here"))
            .with_help("a superaggregate cannot be a group key, take OVER, or be inside another superaggregate"));
    }
    binder.collected.superaggregate_span = Some(span);

    let call = FunctionCall { name: Ident { text: name.into(), span: call.name.span }, ..call.clone() };
    let has_wildcard = matches!(&call.arguments[..], [argument] if matches!(argument.kind, ExprKind::Wildcard));
    if call.name.matches("count_distinct") && has_wildcard {
        check_call_is_allowed(&call, FunctionClass::Plain, span, clause)?;
        return Ok(Expr::column(placeholder::GROUP_COUNT, Type::Integer));
    }
    let Some((implementation, class @ FunctionClass::Aggregate)) = find_function(binder, &call.name) else {
        return Err(Diagnostic::new(call.name.span, format!("no aggregate is named `{name}`"))
            .with_help("put $ after a built-in aggregate, as in `sum$(len)`; `count_distinct$(*)` counts the groups"));
    };

    binder.is_in_superaggregate = true;
    let result = bind_function(binder, implementation, class, &call, span, clause);
    binder.is_in_superaggregate = false;
    result
}

/// Binds the inlined body of a function. An error in the body is reported at the call, because it may concern only this call.
fn bind_user_function(binder: &mut Binder, call: &FunctionCall, span: Span, clause: Clause) -> BindResult {
    let body = binder.scope.globals.functions.inline(call, span);
    body.and_then(|body| binder.bind(&body, clause)).map_err(|error| error.in_call(&call.name.text, span))
}

fn unknown_function_error(binder: &Binder, name: &Ident) -> Diagnostic {
    if binder.scope.globals.functions.is_defined_anywhere(name) {
        return Diagnostic::new(name.span, format!("the function `{}` cannot be called here", name.text))
            .with_help("a function can be called only after its definition, and only in the same file or in a file that includes it");
    }
    Diagnostic::new(name.span, format!("no function is named `{}`", name.text))
        .with_help("`wireql fields` lists the functions")
        .with_suggestion(
            &name.text,
            function_docs(&binder.scope.globals.definitions).into_iter().flat_map(|doc| doc.names),
        )
}

fn scalar_functions() -> impl Iterator<Item = &'static ScalarFunction> {
    SCALAR_GROUPS.iter().flat_map(|group| group.functions)
}

/// Binds a call of a function from [`find_function`], and rejects a nested OVER or a modifier that the function ignores.
fn bind_function(
    binder: &mut Binder,
    implementation: Implementation,
    class: FunctionClass,
    call: &FunctionCall,
    span: Span,
    clause: Clause,
) -> BindResult {
    let has_over = call.over.is_some();
    if has_over {
        // This check also stops the endless recursion of `WINDOW w AS (ORDER BY rank() OVER w)`.
        if binder.is_in_over {
            return Err(nested_over_error(span));
        }
        binder.is_in_over = true;
    }
    let argument_clause =
        if class == FunctionClass::Aggregate && !has_over { Clause::AggregateArgument } else { clause };
    let (name, usage) = match implementation {
        Implementation::Native(function) => (function.names[0], function.usage.into()),
        Implementation::Registered(function) => (function.signature().name, function.signature().usage()),
    };
    let mut call_binder = CallBinder::new(binder, name, usage, call, span, argument_clause);
    let result = match implementation {
        Implementation::Native(function) => (function.bind)(&mut call_binder)?,
        Implementation::Registered(function) => registered::bind(&mut call_binder, function)?,
    };
    call_binder.check_modifiers_were_used()?;
    if has_over {
        binder.is_in_over = false;
    }
    Ok(result)
}

/// Checks that a function of this class accepts the call's modifiers, and can appear in `clause`.
fn check_call_is_allowed(
    call: &FunctionCall,
    class: FunctionClass,
    span: Span,
    clause: Clause,
) -> Result<(), Diagnostic> {
    let has_over = call.over.is_some();
    let has_aggregate_modifier = call.is_distinct || call.filter.is_some() || !call.order_by.is_empty();
    let (problem, help) = match (class, clause) {
        (FunctionClass::Plain, _) if has_aggregate_modifier || has_over => {
            ("is not an aggregate", "DISTINCT, FILTER, ORDER BY and OVER can be used only with aggregates")
        }
        (FunctionClass::Plain, _) => return Ok(()),
        (FunctionClass::OverOnly, _) if has_aggregate_modifier => {
            ("does not take DISTINCT, FILTER or ORDER BY", "to sort the rows, put ORDER BY inside OVER (...)")
        }
        (FunctionClass::OverOnly | FunctionClass::Model, _) if !has_over => (
            "needs OVER",
            "add an OVER clause, such as `OVER (ORDER BY tb)`, or `OVER (PARTITION BY destIP ORDER BY tb)` to treat each host alone",
        ),
        (_, Clause::Where) if has_over => ("cannot be used here", "to filter on the result of OVER, use QUALIFY"),
        (_, Clause::Where) => ("cannot be used here", "to filter on an aggregate, use HAVING"),
        (_, Clause::CleaningWhen) => {
            ("cannot be used here", "CLEANING_WHEN tests a supergroup, as in `count$(*) % 1000 = 0`")
        }
        (_, Clause::GroupBy) => {
            ("cannot be used in GROUP BY", "select it in this query, and group by it in a second query")
        }
        (_, Clause::AggregateArgument) => {
            ("cannot be used inside an aggregate", "select it in this query, and aggregate it in a second query")
        }
        (_, Clause::Select | Clause::AfterSelect) => return Ok(()),
    };
    let name = call.name.text.to_ascii_lowercase();
    Err(Diagnostic::new(span, format!("{name} {problem}")).with_help(help))
}
