//! Binds one expression: walks its syntax tree, resolves each name, and applies the type rules.
//!
//! Function calls are bound by the `functions` module, which in turn needs a [`Binder`] for their arguments. To keep
//! the dependency in one direction, the binder receives that module's entry point as a [`BindCallFn`].

use super::patterns;
use super::scope::{Clause, ColumnScope, Globals, Resolution, UsingColumn};
use super::typing::{self, BindResult, SpannedExpr};
use crate::sql::logical::{AggregateCall, GroupKey, OverCall, PlanGraph, WindowCall, check_expr_size};
use crate::sql::parser::ast::{self, ExprKind, Ident, JoinKind};
use crate::sql::parser::{Diagnostic, SourceText, Span};
use crate::sql::physical::{Expr, ExprNode, Op};
use crate::sql::scalar::conditional;
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::protocol_names::Registry;
use crate::types::{Type, Value, keyword};

/// The fields that hold a MAC address, as a string in lower case with colons.
const MAC_FIELDS: [&str; 2] = ["srcMAC", "destMAC"];

/// Binds a function call that appears at a span in a clause.
pub type BindCallFn = fn(&mut Binder, &ast::FunctionCall, Span, Clause) -> BindResult;

/// The state for binding the expressions of one SELECT.
pub struct Binder<'a> {
    pub scope: ColumnScope<'a>,
    bind_call: BindCallFn,
    /// The definitions in the WINDOW clause.
    pub named_windows: &'a [ast::NamedWindow],
    /// The texts that spans refer to. The list is empty while a constant is bound.
    pub sources: &'a [SourceText],
    /// Whether the current expression is inside `running(...)`.
    pub is_in_running: bool,
    /// Whether the current expression is part of a call with OVER.
    pub is_in_over: bool,
    /// Whether the current expression is part of a call such as `sum$(len)`.
    pub is_in_superaggregate: bool,
    pub collected: CollectedCalls,
}

/// The group keys and calls found so far. The planner builds the stages after FROM from these.
///
/// An entry's position in `group_keys`, `aggregates` or `over_calls` determines its placeholder column.
#[derive(Default)]
pub struct CollectedCalls {
    pub group_keys: Vec<GroupKey>,
    pub window: Option<WindowCall>,
    pub aggregates: Vec<AggregateCall>,
    pub superaggregates: Vec<AggregateCall>,
    pub over_calls: Vec<OverCall>,
    /// The last call of a superaggregate, and of `sample_weight()`.
    pub superaggregate_span: Option<Span>,
    pub sample_weight_span: Option<Span>,
    /// Each use of a column outside WHERE, GROUP BY and aggregates.
    pub column_uses: Vec<ColumnUse>,
    /// The last call that is valid only in a query with groups, such as `window_start()`.
    pub group_function_span: Option<Span>,
}

/// Where the text refers to a column. An error points here if the column turns out not to be a group key.
pub struct ColumnUse {
    pub column: usize,
    pub name: Ident,
}

/// Binds an expression in a scope with no columns, and returns its value.
pub fn fold_constant(globals: &Globals, bind_call: BindCallFn, expr: &ast::Expr) -> Result<Value, Diagnostic> {
    let graph = PlanGraph::default();
    let bound = Binder::new(ColumnScope::new(globals, &graph, &[]), bind_call).bind(expr, Clause::Where)?;
    bound
        .as_constant()
        .cloned()
        .ok_or_else(|| Diagnostic::new(expr.span, "expected a literal, or arithmetic on literals"))
}

impl<'a> Binder<'a> {
    pub fn new(scope: ColumnScope<'a>, bind_call: BindCallFn) -> Self {
        Binder {
            scope,
            bind_call,
            named_windows: &[],
            sources: &[],
            is_in_running: false,
            is_in_over: false,
            is_in_superaggregate: false,
            collected: CollectedCalls::default(),
        }
    }

    /// Binds an expression of any type.
    pub fn bind(&mut self, expr: &ast::Expr, clause: Clause) -> BindResult {
        let span = expr.span;
        // This function recurses once for each level of nesting. The arms have no locals and share a single `?`, which
        // keeps its stack frame small.
        let result = match &expr.kind {
            ExprKind::Literal(value) => Ok(Expr::constant(value.clone())),
            ExprKind::Param(name) => self.scope.globals.params.get(name).map(Expr::constant),
            ExprKind::Column { qualifier, name } => self.bind_name(qualifier.as_ref(), name, clause),
            ExprKind::Wildcard => Err(Diagnostic::new(span, "`*` is allowed as an argument only in `count(*)`")),
            ExprKind::Call(call) => (self.bind_call)(self, call, span, clause),
            ExprKind::Cast(operand, ty) => {
                self.bind(operand, clause).and_then(|operand| typing::cast(operand, *ty, span))
            }
            ExprKind::Negate(operand) => self.bind(operand, clause).and_then(|operand| typing::negate(operand, span)),
            // `~x` is `x ^ -1`.
            ExprKind::BitwiseNot(operand) => self
                .bind(operand, clause)
                .and_then(|operand| typing::arithmetic(Arithmetic::Xor, operand, Expr::integer(-1), span)),
            ExprKind::Not(operand) => self.bind_logical(Op::Not, std::slice::from_ref(operand), clause),
            ExprKind::And(terms) => self.bind_logical(Op::And, terms, clause),
            ExprKind::Or(terms) => self.bind_logical(Op::Or, terms, clause),
            ExprKind::IsNull(operand) => self.bind(operand, clause).map(typing::is_null),
            ExprKind::Arithmetic(op, pair) => self.bind_arithmetic(*op, pair, span, clause),
            ExprKind::Concat(pair) => self.bind_pair(pair, clause).and_then(|pair| typing::concat_operator(pair, span)),
            ExprKind::IsNotDistinctFrom(pair) => {
                self.bind_pair(pair, clause).and_then(|[left, right]| typing::is_not_distinct(left, right, span))
            }
            ExprKind::Compare(op, pair) => {
                self.bind(&pair[0], clause).and_then(|left| self.bind_comparison(*op, left, &pair[1], span, clause))
            }
            ExprKind::Between(operands) => self.bind_between(operands, span, clause),
            ExprKind::InList(subject, members) => self.bind_in(subject, members, clause),
            ExprKind::Like { operands, ignores_case } => self
                .bind_spanned(operands, clause)
                .and_then(|operands| patterns::like(operands, *ignores_case, &self.scope.globals.memory)),
            ExprKind::Case { operand, branches, else_result } => {
                self.bind_case(operand.as_deref(), branches, else_result.as_deref(), clause)
            }
        };
        let bound = result?;
        check_expr_size(&bound, span)?;
        if matches!(expr.kind, ExprKind::Call(_) | ExprKind::Concat(_)) {
            self.scope.globals.memory.count_computed_string(&bound, span)?;
        }
        Ok(bound)
    }

    /// Binds an expression that must be a boolean.
    pub fn bind_condition(&mut self, expr: &ast::Expr, clause: Clause) -> BindResult {
        typing::condition(self.bind(expr, clause)?, expr.span)
    }

    pub fn bind_list(&mut self, exprs: &[ast::Expr], clause: Clause) -> Result<Vec<Expr>, Diagnostic> {
        exprs.iter().map(|expr| self.bind(expr, clause)).collect()
    }

    /// Like [`Self::bind_list`], but keeps the position of each expression for later error messages.
    pub fn bind_spanned(&mut self, exprs: &[ast::Expr], clause: Clause) -> Result<Vec<SpannedExpr>, Diagnostic> {
        exprs.iter().map(|expr| Ok(SpannedExpr { expr: self.bind(expr, clause)?, span: expr.span })).collect()
    }

    /// Evaluates an expression that must be a constant, such as the count after LIMIT.
    pub fn evaluate_constant(&self, expr: &ast::Expr) -> Result<Value, Diagnostic> {
        fold_constant(self.scope.globals, self.bind_call, expr)
    }

    /// Binds `qualifier.name`, or a bare `name`.
    pub fn bind_name(&mut self, qualifier: Option<&Ident>, name: &Ident, clause: Clause) -> BindResult {
        match self.scope.resolve(qualifier, name, clause, &self.collected.group_keys)? {
            Resolution::Column(expr) => {
                self.record_column_use(&expr, name, clause);
                Ok(expr)
            }
            Resolution::Alias(expr) => Ok(expr),
            Resolution::UnboundAlias(expr) => {
                // Hide the SELECT list meanwhile, so that `SELECT x + 1 AS x ... GROUP BY x` cannot recurse for ever.
                let select_list = std::mem::take(&mut self.scope.select_list);
                let result = self.bind(expr, clause);
                self.scope.select_list = select_list;
                result
            }
        }
    }

    /// Records where the columns of `expr` are used, if they must be group keys in a query with groups.
    pub fn record_column_use(&mut self, expr: &Expr, name: &Ident, clause: Clause) {
        if clause.is_after_grouping() {
            for column in expr.columns() {
                self.collected.column_uses.push(ColumnUse { column, name: name.clone() });
            }
        }
    }

    /// Binds `USING (name)`, which joins the last visible input to the inputs before it, and returns the equality.
    pub fn bind_using(&mut self, name: &Ident) -> BindResult {
        let inputs = self.scope.inputs;
        let last = inputs.len() - 1;
        let joined = inputs[last].syntax;

        self.scope.inputs = &inputs[..last];
        let left = self.bind_name(None, name, Clause::Where);
        self.scope.inputs = inputs;
        let left = left?;
        let right = self.bind_name(Some(&joined.qualifier), name, Clause::Where)?;

        // The bare name refers to whichever side is present in every row of the join.
        let merged = match joined.join_kind {
            JoinKind::Right => right.clone(),
            JoinKind::Full => {
                let sides = [&left, &right].map(|side| SpannedExpr { expr: side.clone(), span: name.span });
                typing::call_unified(conditional::coalesce(), &sides)?
            }
            JoinKind::Inner | JoinKind::Left | JoinKind::Filter => left.clone(),
        };
        self.scope.using_columns.push(UsingColumn { left: left.clone(), right: right.clone(), merged });
        typing::compare(Comparison::Equal, left, right, name.span)
    }

    fn bind_pair(&mut self, [left, right]: &[ast::Expr; 2], clause: Clause) -> Result<[Expr; 2], Diagnostic> {
        Ok([self.bind(left, clause)?, self.bind(right, clause)?])
    }

    fn bind_arithmetic(&mut self, op: Arithmetic, pair: &[ast::Expr; 2], span: Span, clause: Clause) -> BindResult {
        let [left, right] = self.bind_pair(pair, clause)?;
        let right = if op.is_bitwise() { self.resolve_protocol_name(right, &left, span)? } else { right };
        typing::arithmetic(op, left, right, span)
    }

    /// If `other` is a column such as `protocol`, or a mask of one, replaces a name such as `'udp'` with its number.
    fn resolve_protocol_name(&self, value: Expr, other: &Expr, span: Span) -> BindResult {
        let column = match other.node() {
            ExprNode::Apply(Op::Arithmetic(Arithmetic::And), operands) => &operands[0],
            _ => other,
        };
        let registry =
            self.scope.column_name(column).and_then(Registry::for_column).filter(|_| other.ty() == Type::Integer);
        let Some((registry, name)) = registry.zip(value.as_constant().and_then(Value::as_str)) else {
            return Ok(value);
        };
        registry.parse(name).map(Expr::integer).ok_or_else(|| {
            Diagnostic::new(span, format!("no {} is named `{}`", registry.noun(), name.escape_debug()))
                .with_help(format!("write a number, or one of {}", keyword::names(registry.entries())))
        })
    }

    /// Binds AND, OR or NOT.
    fn bind_logical(&mut self, op: Op, terms: &[ast::Expr], clause: Clause) -> BindResult {
        let conditions = terms.iter().map(|term| self.bind_condition(term, clause)).collect::<Result<Vec<_>, _>>()?;
        Ok(Expr::predicate(op, conditions))
    }

    /// Binds `left op right`. The left operand is already bound, because BETWEEN and CASE use it more than once.
    fn bind_comparison(
        &mut self,
        op: Comparison,
        left: Expr,
        right: &ast::Expr,
        span: Span,
        clause: Clause,
    ) -> BindResult {
        let right = self.bind(right, clause)?;
        let prepared_left = self.prepare_comparand(left.clone(), &right, span)?;
        let prepared_right = self.prepare_comparand(right, &left, span)?;
        typing::compare(op, prepared_left, prepared_right, span)
    }

    /// Prepares `value` for a comparison with `other`.
    ///
    /// This rejects an integer division that is compared with a fraction, even if an earlier query does the division.
    /// It also normalises a MAC address, so that `srcMAC = '00-1A-2B-3C-4D-5E'` matches `00:1a:2b:3c:4d:5e`.
    fn prepare_comparand(&self, value: Expr, other: &Expr, span: Span) -> BindResult {
        typing::check_integer_division(self.scope.definition(other), self.scope.definition(&value), span)?;
        if let Some(column) = self.scope.column_name(other)
            && MAC_FIELDS.iter().any(|field| field.eq_ignore_ascii_case(column))
            && let Some(text) = value.as_constant().and_then(Value::as_str)
        {
            return Ok(Expr::constant(Value::string(&text.to_ascii_lowercase().replace('-', ":"))));
        }
        self.resolve_protocol_name(value, other, span)
    }

    fn bind_between(&mut self, [subject, low, high]: &[ast::Expr; 3], span: Span, clause: Clause) -> BindResult {
        let subject = self.bind(subject, clause)?;
        let at_least_low = self.bind_comparison(Comparison::GreaterOrEqual, subject.clone(), low, span, clause)?;
        let at_most_high = self.bind_comparison(Comparison::LessOrEqual, subject, high, span, clause)?;
        Ok(Expr::predicate(Op::And, [at_least_low, at_most_high]))
    }

    /// Binds `CASE [subject] WHEN ... THEN ... [ELSE else_result] END`.
    fn bind_case(
        &mut self,
        subject: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        else_result: Option<&ast::Expr>,
        clause: Clause,
    ) -> BindResult {
        let subject = subject.map(|subject| self.bind(subject, clause)).transpose()?;
        let mut conditions = Vec::new();
        let mut values = Vec::new();
        for ast::CaseWhen { condition: when, result: then } in branches {
            conditions.push(match &subject {
                Some(subject) => self.bind_comparison(Comparison::Equal, subject.clone(), when, when.span, clause)?,
                None => self.bind_condition(when, clause)?,
            });
            values.push(SpannedExpr { expr: self.bind(then, clause)?, span: then.span });
        }
        if let Some(else_result) = else_result {
            values.push(SpannedExpr { expr: self.bind(else_result, clause)?, span: else_result.span });
        }
        Ok(typing::case(conditions, typing::unify(&values, "CASE")?))
    }

    /// Binds `subject IN (members)`. A member is a value, a table, or a column of a table.
    fn bind_in(&mut self, subject: &ast::Expr, members: &[ast::Expr], clause: Clause) -> BindResult {
        let subject = self.bind(subject, clause)?;
        let mut values = Vec::new();
        let mut table_tests = Vec::new();
        for member in members {
            let span = member.span;
            match self.bind(member, clause) {
                Ok(value) => values.push(SpannedExpr { expr: self.prepare_comparand(value, &subject, span)?, span }),
                // A name refers to a table only if it does not resolve to a column or an alias.
                Err(error) => {
                    let (table_name, column_name) = match &member.kind {
                        ExprKind::Column { qualifier: Some(table), name } => (table, Some(name)),
                        ExprKind::Column { qualifier: None, name } => (name, None),
                        _ => return Err(error),
                    };
                    let table = self.scope.globals.tables.find(table_name).ok_or(error)?;
                    table_tests.push(table.bind_in(subject.clone(), column_name, span)?);
                }
            }
        }
        typing::in_list(subject, values, table_tests)
    }
}
