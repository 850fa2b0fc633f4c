//! Holds the CREATE FUNCTION definitions, and inlines the calls of them.
//!
//! A definition applies only to the calls that follow it in its own file, or that follow an INCLUDE of that file. A function
//! therefore cannot be recursive, and it can take the name of a built-in function without changing the meaning of other files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::sql::parser::ast::{Expr, ExprKind, FunctionCall, FunctionDefinition, Ident, WindowFrameBound};
use crate::sql::parser::{Diagnostic, Span};

/// The most terms that inlining may produce in all the queries together. A short text can double in size with each call.
const MAX_INLINED_TERMS: usize = 250_000;
/// Each operator and each call counts as one level. Inlining and binding are recursive, so this prevents a stack overflow.
const MAX_INLINED_DEPTH: usize = 100;

/// A definition that the rest of one file can use.
struct Binding {
    definition: Arc<FunctionDefinition>,
    /// The statement that has defined or included the function.
    statement: Span,
}

#[derive(Default)]
pub struct UserFunctions {
    /// The key is the name in lower case. Each binding of a name is in a different file.
    bindings: BTreeMap<String, Vec<Binding>>,
    inlined_terms: AtomicUsize,
}

impl UserFunctions {
    pub fn define(&mut self, definition: FunctionDefinition) -> Result<(), Diagnostic> {
        let error_span = definition.name.span;
        self.bind(Binding { statement: definition.span, definition: Arc::new(definition) }, error_span)
    }

    /// Lets the text after an INCLUDE `statement` use every function that the included source has defined or included.
    pub fn import(&mut self, included_source: usize, statement: Span) -> Result<(), Diagnostic> {
        let included =
            self.bindings.values().flatten().filter(|binding| binding.statement.source_index == included_source);
        let imports =
            Vec::from_iter(included.map(|binding| Binding { definition: binding.definition.clone(), statement }));
        imports.into_iter().try_for_each(|binding| self.bind(binding, statement))
    }

    fn bind(&mut self, binding: Binding, error_span: Span) -> Result<(), Diagnostic> {
        let name = &binding.definition.name.text;
        let same_name = self.bindings.entry(name.to_ascii_lowercase()).or_default();
        match same_name.iter().find(|other| other.statement.source_index == binding.statement.source_index) {
            None => same_name.push(binding),
            // Two included files can both include the file that has the definition.
            Some(other) if Arc::ptr_eq(&other.definition, &binding.definition) => {}
            Some(_) => return Err(Diagnostic::new(error_span, format!("the function `{name}` is defined twice"))),
        }
        Ok(())
    }

    /// Whether any file defines a function of this name, even if a call at this position cannot use it.
    pub fn is_defined_anywhere(&self, name: &Ident) -> bool {
        self.bindings.contains_key(&name.text.to_ascii_lowercase())
    }

    /// The definition that applies to a call of `name`, given the position of the name.
    pub fn find(&self, name: &Ident) -> Option<&FunctionDefinition> {
        let precedes = |span: Span| span.source_index == name.span.source_index && span.end <= name.span.start;
        let bindings = self.bindings.get(&name.text.to_ascii_lowercase())?;
        bindings.iter().find(|binding| precedes(binding.statement)).map(|binding| &*binding.definition)
    }

    /// Returns an expression that is equivalent to `call`, and that calls only built-in functions.
    pub fn inline(&self, call: &FunctionCall, span: Span) -> Result<Expr, Diagnostic> {
        let mut expr = Expr { kind: ExprKind::Call(Box::new(call.clone())), span };
        self.inline_in_place(&mut expr, &[], 0)?;
        Ok(expr)
    }

    /// `arguments` has the parameters of the function whose body contains `expr`, with their inlined values.
    fn inline_in_place(&self, expr: &mut Expr, arguments: &[(&Ident, &Expr)], depth: usize) -> Result<(), Diagnostic> {
        self.count_term(depth, expr.span)?;
        if let ExprKind::Column { qualifier: None, name } = &expr.kind
            && let Some(&(_, value)) = arguments.iter().find(|(parameter, _)| parameter.matches(&name.text))
        {
            *expr = value.clone();
            // The copy counts towards the limits. Its names belong to the caller, so no parameter applies to them.
            return self.inline_in_place(expr, &[], depth);
        }
        for operand in operands(expr) {
            self.inline_in_place(operand, arguments, depth + 1)?;
        }
        if let ExprKind::Call(call) = &expr.kind
            && let Some(definition) = self.find(&call.name)
        {
            check_call(definition, call, expr.span)?;
            let mut body = definition.body.clone();
            self.inline_in_place(
                &mut body,
                &Vec::from_iter(definition.parameters.iter().zip(&call.arguments)),
                depth + 1,
            )?;
            *expr = body;
        }
        Ok(())
    }

    fn count_term(&self, depth: usize, span: Span) -> Result<(), Diagnostic> {
        if depth > MAX_INLINED_DEPTH {
            return Err(Diagnostic::new(span, format!("the inlined call nests more than {MAX_INLINED_DEPTH} deep")));
        }
        if self.inlined_terms.fetch_add(1, Ordering::Relaxed) >= MAX_INLINED_TERMS {
            return Err(Diagnostic::new(span, format!("the inlined calls have more than {MAX_INLINED_TERMS} terms")));
        }
        Ok(())
    }
}

fn check_call(definition: &FunctionDefinition, call: &FunctionCall, span: Span) -> Result<(), Diagnostic> {
    let name = &definition.name.text;
    if call.is_distinct || call.filter.is_some() || !call.order_by.is_empty() || call.over.is_some() {
        return Err(Diagnostic::new(span, format!("`{name}` does not take DISTINCT, FILTER, ORDER BY or OVER"))
            .with_help("write the clause on the aggregate in the function's definition"));
    }
    let (expected, found) = (definition.parameters.len(), call.arguments.len());
    if expected != found {
        let noun = if expected == 1 { "argument" } else { "arguments" };
        let parameters = Vec::from_iter(definition.parameters.iter().map(|parameter| parameter.text.as_str()));
        return Err(Diagnostic::new(span, format!("`{name}` takes {expected} {noun}, not {found}"))
            .with_help(format!("it is defined as `{name}({})`", parameters.join(", "))));
    }
    Ok(())
}

/// The expressions directly below `expr`.
fn operands(expr: &mut Expr) -> Vec<&mut Expr> {
    match &mut expr.kind {
        ExprKind::Literal(_) | ExprKind::Param(_) | ExprKind::Column { .. } | ExprKind::Wildcard => Vec::new(),
        ExprKind::Cast(operand, _)
        | ExprKind::Negate(operand)
        | ExprKind::BitwiseNot(operand)
        | ExprKind::Not(operand)
        | ExprKind::IsNull(operand) => vec![&mut **operand],
        ExprKind::Concat(pair)
        | ExprKind::IsNotDistinctFrom(pair)
        | ExprKind::Arithmetic(_, pair)
        | ExprKind::Compare(_, pair) => pair.iter_mut().collect(),
        ExprKind::Between(operands) => operands.iter_mut().collect(),
        ExprKind::Like { operands, .. } | ExprKind::And(operands) | ExprKind::Or(operands) => {
            operands.iter_mut().collect()
        }
        ExprKind::InList(subject, members) => std::iter::once(&mut **subject).chain(members).collect(),
        ExprKind::Case { operand, branches, else_result } => {
            let branches = branches.iter_mut().flat_map(|branch| [&mut branch.condition, &mut branch.result]);
            operand.as_deref_mut().into_iter().chain(branches).chain(else_result.as_deref_mut()).collect()
        }
        ExprKind::Call(call) => call_operands(call),
    }
}

fn call_operands(call: &mut FunctionCall) -> Vec<&mut Expr> {
    let mut operands = Vec::from_iter(call.arguments.iter_mut().chain(&mut call.filter));
    operands.extend(call.order_by.iter_mut().map(|key| &mut key.expr));
    if let Some(window) = &mut call.over {
        operands.extend(window.partition_by.iter_mut().chain(window.order_by.iter_mut().map(|key| &mut key.expr)));
        for bound in window.frame.iter_mut().flat_map(|frame| [&mut frame.start_bound, &mut frame.end_bound]) {
            if let WindowFrameBound::Preceding(Some(distance)) | WindowFrameBound::Following(Some(distance)) = bound {
                operands.push(distance);
            }
        }
    }
    operands
}
