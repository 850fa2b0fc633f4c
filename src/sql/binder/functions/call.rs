//! The definition of a function, and the interface through which it binds a call.

use std::ops::RangeInclusive;

use crate::sql::binder::expression::Binder;
use crate::sql::binder::scope::Clause;
use crate::sql::binder::typing::{self, BindResult, SpannedExpr};
use crate::sql::logical::{AggregateCall, OrderKey, OverCall, placeholder};
use crate::sql::parser::ast::{self, FunctionCall};
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{Aggregate, AggregateKind, Expr, WindowFrame, WindowFunctionKind, position_or_push};
use crate::types::time::DAY;
use crate::types::{Type, Value};

/// The maximum distance in rows for a frame, `lag` or `lead`.
pub const MAX_FRAME_ROWS: i64 = 1_000_000;
/// The maximum size, step or gap of a window.
const MAX_WINDOW_DAYS: i64 = 366;

/// A GSQL function that needs more than a fixed signature.
pub struct Function {
    /// The main name, followed by the aliases.
    pub names: &'static [&'static str],
    /// The form of a call, for `wireql fields` and for error messages.
    pub usage: &'static str,
    /// The description in `wireql fields`.
    pub doc: &'static str,
    /// Checks the arguments of a call and returns the expression for its result.
    pub bind: fn(&mut CallBinder) -> BindResult,
}

/// One call while it is being bound.
///
/// A function first binds its arguments with [`Self::arguments`] or a similar method, and checks them with the
/// `expect_` methods. A scalar function then builds an expression directly. Other functions return the placeholder from
/// [`Self::add_aggregate`] or [`Self::add_over_call`].
pub struct CallBinder<'c, 'a> {
    pub binder: &'c mut Binder<'a>,
    /// The function's main name, and the form of a call.
    name: &'static str,
    usage: String,
    pub syntax: &'c FunctionCall,
    pub span: Span,
    /// The clause in which the arguments are bound.
    pub clause: Clause,
    /// Whether the function has handled DISTINCT. It is an error if the call has a modifier that is not handled.
    has_handled_distinct: bool,
    /// Whether the function has handled the ORDER BY inside the call's parentheses.
    has_handled_order_by: bool,
}

pub fn nested_over_error(span: Span) -> Diagnostic {
    Diagnostic::new(span, "a function with OVER cannot use the result of another function with OVER")
        .with_help("select the inner result in this query, and apply the outer function in a second query")
}

/// Arguments and modifiers.
impl<'c, 'a> CallBinder<'c, 'a> {
    pub fn new(
        binder: &'c mut Binder<'a>,
        name: &'static str,
        usage: String,
        syntax: &'c FunctionCall,
        span: Span,
        clause: Clause,
    ) -> Self {
        CallBinder {
            binder,
            name,
            usage,
            syntax,
            span,
            clause,
            has_handled_distinct: false,
            has_handled_order_by: false,
        }
    }

    /// The function's main name, even if the call uses an alias.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The general error for wrong arguments. Its help shows the function's usage.
    pub fn usage_error(&self) -> Diagnostic {
        Diagnostic::new(self.span, format!("wrong arguments to {}", self.name()))
            .with_help(format!("write {}", self.usage))
    }

    /// Like [`Self::usage_error`], for an argument that is not the constant which `expected` describes.
    fn constant_error(&self, expected: &str) -> Diagnostic {
        self.usage_error().with_help(format!("write {}, with {expected}", self.usage))
    }

    pub fn type_error(&self, expected: &str, found: &Expr) -> Diagnostic {
        Diagnostic::new(self.span, format!("{} needs {expected}, not {}", self.name(), found.ty().with_article()))
    }

    /// Binds the arguments, whose number must be within `count`.
    pub fn argument_list(&mut self, count: RangeInclusive<usize>) -> Result<Vec<SpannedExpr>, Diagnostic> {
        if !count.contains(&self.syntax.arguments.len()) {
            return Err(self.usage_error());
        }
        self.binder.bind_spanned(&self.syntax.arguments, self.clause)
    }

    /// Binds one or more arguments.
    pub fn variadic_arguments(&mut self) -> Result<Vec<SpannedExpr>, Diagnostic> {
        self.argument_list(1..=usize::MAX)
    }

    /// Binds exactly `N` arguments. `N` is usually inferred from a pattern, as in `let [x, y] = call.arguments()?`.
    pub fn arguments<const N: usize>(&mut self) -> Result<[Expr; N], Diagnostic> {
        let (required, []) = self.arguments_with_optional()?;
        Ok(required)
    }

    /// Binds `N` required arguments, followed by up to `M` optional arguments.
    pub fn arguments_with_optional<const N: usize, const M: usize>(
        &mut self,
    ) -> Result<([Expr; N], [Option<Expr>; M]), Diagnostic> {
        let arguments = self.argument_list(N..=N + M)?;
        let required = std::array::from_fn(|index| arguments[index].expr.clone());
        let optional = std::array::from_fn(|index| arguments.get(N + index).map(|argument| argument.expr.clone()));
        Ok((required, optional))
    }

    /// Converts an argument to type `ty`, or fails if that would need a CAST.
    pub fn expect_type(&self, argument: Expr, ty: Type) -> BindResult {
        typing::try_coerce(argument.clone(), ty).ok_or_else(|| self.type_error(&ty.with_article(), &argument))
    }

    /// Checks that an argument is an integer or a float.
    pub fn expect_number(&self, argument: Expr) -> BindResult {
        if argument.ty().is_number() { Ok(argument) } else { Err(self.type_error("a number", &argument)) }
    }

    /// The value of an argument that must be an integer constant within `range`.
    pub fn expect_integer(&self, argument: &Expr, range: RangeInclusive<i64>) -> Result<i64, Diagnostic> {
        match argument.as_integer_constant() {
            Some(value) if argument.ty() == Type::Integer && range.contains(&value) => Ok(value),
            _ => Err(self.constant_error(&format!("a constant from {} to {}", range.start(), range.end()))),
        }
    }

    /// The value, in nanoseconds, of an argument that must be a constant duration suitable for a window.
    pub fn expect_duration_ns(&self, argument: &Expr) -> Result<i64, Diagnostic> {
        match argument.as_integer_constant() {
            Some(ns) if argument.ty() == Type::Duration && (1..=MAX_WINDOW_DAYS * DAY).contains(&ns) => Ok(ns),
            _ => Err(self.constant_error(&format!("a constant duration such as 10s, of at most {MAX_WINDOW_DAYS}d"))),
        }
    }

    /// The value of an argument that must be a constant from 0 to 1.
    pub fn expect_fraction(&self, argument: &Expr) -> Result<f64, Diagnostic> {
        typing::try_coerce(argument.clone(), Type::Float)
            .and_then(|float| typing::float_constant(&float))
            .filter(|value| (0.0..=1.0).contains(value))
            .ok_or_else(|| self.constant_error("a constant from 0 to 1"))
    }

    /// The value of an argument that must be a string constant.
    pub fn expect_string(&self, argument: &Expr) -> Result<String, Diagnostic> {
        let text = argument.as_constant().and_then(Value::as_str);
        text.map(String::from).ok_or_else(|| self.constant_error("a constant string in quotes"))
    }

    /// Marks DISTINCT as handled, and returns whether the call has it.
    pub fn accept_distinct(&mut self) -> bool {
        self.has_handled_distinct = true;
        self.syntax.is_distinct
    }

    /// If the call has an ORDER BY or WITHIN GROUP with exactly one key, marks it as handled and binds the key.
    pub fn accept_order_by(&mut self) -> Result<Option<OrderKey>, Diagnostic> {
        let [item] = &self.syntax.order_by[..] else { return Ok(None) };
        self.has_handled_order_by = true;
        self.bind_order_key(item).map(Some)
    }

    fn bind_order_key(&mut self, item: &ast::OrderByExpr) -> Result<OrderKey, Diagnostic> {
        let expr = self.binder.bind(&item.expr, self.clause)?;
        Ok(OrderKey { expr, descending: item.descending, nulls_first: item.nulls_first })
    }

    /// Fails if the call has a DISTINCT or an ORDER BY that the function has not handled.
    pub fn check_modifiers_were_used(&self) -> Result<(), Diagnostic> {
        let modifier = if self.syntax.is_distinct && !self.has_handled_distinct {
            "DISTINCT"
        } else if !self.syntax.order_by.is_empty() && !self.has_handled_order_by {
            "this ORDER BY"
        } else {
            return Ok(());
        };
        Err(Diagnostic::new(self.span, format!("{} does not take {modifier}", self.name())))
    }
}

/// Groups and aggregates.
impl CallBinder<'_, '_> {
    /// For a function that describes a group, checks that the clause is evaluated after grouping. The planner checks
    /// later that the query has groups.
    pub fn require_group(&mut self) -> Result<(), Diagnostic> {
        if !self.clause.is_after_grouping() {
            return Err(Diagnostic::new(self.span, format!("{} cannot be used here", self.name()))
                .with_help("this function describes a group, so use it in SELECT or HAVING, outside any aggregate"));
        }
        self.binder.collected.group_function_span = Some(self.span);
        Ok(())
    }

    /// Adds the call to the query as an aggregate, applying its FILTER and OVER clauses, and returns its placeholder.
    pub fn add_aggregate(
        &mut self,
        mut kind: AggregateKind,
        mut arguments: Vec<Expr>,
        result_type: Type,
    ) -> BindResult {
        if let Some(filter) = &self.syntax.filter {
            // An aggregate skips a row whose first argument is NULL, so FILTER sets that argument to NULL in the rows
            // that it rejects. `count(*)` has no argument, and becomes `count(1)` for this purpose.
            let passes_filter = self.binder.bind_condition(filter, self.clause)?;
            if kind == AggregateKind::CountRows {
                kind = AggregateKind::Count;
                arguments = vec![Expr::integer(1)];
            }
            arguments[0] = typing::null_unless(passes_filter, arguments[0].clone());
        }
        let aggregate = Aggregate {
            name: self.name(),
            kind,
            argument_type: arguments.first().map_or(Type::Integer, Expr::ty),
            result_type,
            is_running: self.binder.is_in_running,
            is_natural: false,
        };
        if self.syntax.over.is_some() {
            let frame = self.frame()?;
            return self.add_over_call(WindowFunctionKind::FrameAggregate(aggregate, frame), arguments, result_type);
        }
        Ok(self.collect_aggregate(AggregateCall { aggregate, arguments }))
    }

    /// Adds an aggregate to the query, unless the query has it already, and returns its placeholder.
    pub fn collect_aggregate(&mut self, call: AggregateCall) -> Expr {
        let result_type = call.aggregate.result_type;
        if self.binder.is_in_superaggregate {
            let index = position_or_push(&mut self.binder.collected.superaggregates, call);
            return Expr::column(placeholder::FIRST_SUPERAGGREGATE + index, result_type);
        }
        let index = position_or_push(&mut self.binder.collected.aggregates, call);
        Expr::column(placeholder::FIRST_AGGREGATE + index, result_type)
    }

    /// The aggregate that `column` is the placeholder for, if any.
    pub fn aggregate_for_column(&self, column: usize) -> Option<&AggregateCall> {
        self.binder.collected.aggregates.get(column.checked_sub(placeholder::FIRST_AGGREGATE)?)
    }
}

/// The OVER clause.
impl<'c, 'a: 'c> CallBinder<'c, 'a> {
    /// Adds the call to the query as a call with OVER, and returns its placeholder.
    pub fn add_over_call(&mut self, kind: WindowFunctionKind, arguments: Vec<Expr>, result_type: Type) -> BindResult {
        let partition_by = self.over_partition_by()?;
        let order_by = self.over_order_by()?;
        let written = self.syntax.arguments.iter().filter(|_| matches!(kind, WindowFunctionKind::Model(..)));
        let argument_texts = written.map(|argument| argument.span.single_line(self.binder.sources)).collect();
        let call = OverCall { name: self.name(), kind, result_type, arguments, argument_texts, partition_by, order_by };
        // An alias from SELECT can bring in the result of another call with OVER.
        if call.exprs().any(placeholder::uses_over_call) {
            return Err(nested_over_error(self.span));
        }
        if call.order_by.is_empty() && matches!(kind, WindowFunctionKind::Ewma(_)) {
            return Err(Diagnostic::new(self.span, format!("{} needs an ORDER BY in its OVER clause", self.name()))
                .with_help("sort the rows by time, as in `OVER (ORDER BY tb)`"));
        }
        let index = position_or_push(&mut self.binder.collected.over_calls, call);
        Ok(Expr::column(placeholder::FIRST_OVER_CALL + index, result_type))
    }

    /// The call's OVER clause, followed by the chain of named windows that it is based on. PARTITION BY, ORDER BY and
    /// the frame each come from the first entry that has them.
    fn over_chain(&self) -> Result<Vec<&'c ast::WindowSpec>, Diagnostic> {
        let mut chain: Vec<&ast::WindowSpec> = self.syntax.over.iter().collect();
        let mut candidates = self.binder.named_windows;
        while let Some(base) = chain.last().and_then(|over| over.base_window.as_ref()) {
            let Some(index) = candidates.iter().rposition(|candidate| base.matches(&candidate.name.text)) else {
                return Err(Diagnostic::new(base.span, format!("no window is named `{}`", base.text)).with_help(
                    format!("define it with `WINDOW {} AS (...)`, before any window that uses it", base.text),
                ));
            };
            chain.push(&candidates[index].window);
            // A named window can be based only on an earlier window, so the chain cannot loop.
            candidates = &candidates[..index];
        }
        Ok(chain)
    }

    fn over_partition_by(&mut self) -> Result<Vec<Expr>, Diagnostic> {
        match self.over_chain()?.into_iter().find(|over| !over.partition_by.is_empty()) {
            Some(over) => self.binder.bind_list(&over.partition_by, self.clause),
            None => Ok(Vec::new()),
        }
    }

    pub fn over_order_by(&mut self) -> Result<Vec<OrderKey>, Diagnostic> {
        match self.over_chain()?.into_iter().find(|over| !over.order_by.is_empty()) {
            Some(over) => over.order_by.iter().map(|item| self.bind_order_key(item)).collect(),
            None => Ok(Vec::new()),
        }
    }

    /// Returns the time of a row, for a function that needs its rows in order of time.
    pub fn over_time(&mut self) -> BindResult {
        let first_key = self.over_order_by()?.into_iter().next().filter(|key| !key.descending);
        let time = first_key.and_then(|key| Some(self.binder.scope.temporal(&key.expr)?.timestamp_expr(key.expr)));
        time.ok_or_else(|| {
            Diagnostic::new(self.span, format!("{} needs its rows in order of time", self.name())).with_help(
                "start the OVER clause's ORDER BY with a tumbling window or a time, as in `OVER (ORDER BY tb)`",
            )
        })
    }

    /// The frame of the call's OVER clause.
    ///
    /// As in SQL, the default frame runs from the start of the partition to the last row that ties with the current
    /// row. Without ORDER BY, the default frame is the whole partition.
    pub fn frame(&mut self) -> Result<WindowFrame, Diagnostic> {
        let order_by = self.over_order_by()?;
        let Some(frame) = self.over_chain()?.into_iter().find_map(|over| over.frame.as_ref()) else {
            let end = if order_by.is_empty() { None } else { Some(0) };
            return Ok(WindowFrame { is_range: true, bounds: [None, end] });
        };

        // Each bound becomes an offset from the current row, or `None` if it is unbounded.
        let reversed_error = || Diagnostic::new(frame.span, "this frame ends before it begins");
        let offset_of = |bound: &ast::WindowFrameBound| match bound {
            ast::WindowFrameBound::CurrentRow => Ok(0),
            ast::WindowFrameBound::Preceding(Some(expr)) => {
                self.frame_distance(frame, expr, &order_by).map(|distance| -distance)
            }
            ast::WindowFrameBound::Following(Some(expr)) => self.frame_distance(frame, expr, &order_by),
            ast::WindowFrameBound::Preceding(None) | ast::WindowFrameBound::Following(None) => Err(reversed_error()),
        };
        let start = match &frame.start_bound {
            ast::WindowFrameBound::Preceding(None) => None,
            bound => Some(offset_of(bound)?),
        };
        let end = match &frame.end_bound {
            ast::WindowFrameBound::Following(None) => None,
            bound => Some(offset_of(bound)?),
        };
        if let (Some(start), Some(end)) = (start, end)
            && start > end
        {
            return Err(reversed_error());
        }
        Ok(WindowFrame { is_range: frame.is_range, bounds: [start, end] })
    }

    /// Evaluates the `n` in `n PRECEDING` or `n FOLLOWING`. The result is in rows for ROWS, and in the units of the
    /// sort key for RANGE.
    fn frame_distance(
        &self,
        frame: &ast::WindowFrame,
        expr: &ast::Expr,
        order_by: &[OrderKey],
    ) -> Result<i64, Diagnostic> {
        let value = self.binder.evaluate_constant(expr)?;
        if !frame.is_range {
            return match (value.ty, value.as_word()) {
                (Type::Integer, Some(rows @ 0..=MAX_FRAME_ROWS)) => Ok(rows),
                _ => Err(Diagnostic::new(expr.span, format!("expected 0 to {MAX_FRAME_ROWS} rows"))),
            };
        }
        let distance_type = match order_by {
            [key] if key.expr.ty() == Type::Integer => Type::Integer,
            [key] if matches!(key.expr.ty(), Type::Timestamp | Type::Duration) => Type::Duration,
            _ => {
                let message =
                    "RANGE with a distance needs an ORDER BY with a single integer, timestamp or duration key";
                return Err(Diagnostic::new(frame.span, message));
            }
        };
        match value.as_word() {
            Some(distance @ 0..) if value.ty == distance_type => Ok(distance),
            _ => Err(Diagnostic::new(
                expr.span,
                format!("expected {} that is not negative", distance_type.with_article()),
            )),
        }
    }
}
