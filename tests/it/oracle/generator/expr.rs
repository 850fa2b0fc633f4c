//! Generates well-typed expressions and aggregate calls.

use wireql_traffic::packets::{host, host6};

use super::{Generator, Type, TypedExpr};
use crate::oracle::evaluator::aggregate::Aggregate;
use crate::oracle::evaluator::expr::{Expr, IN_PREFIXES, QUANTISE, Value};

pub fn column(name: &str) -> Expr {
    Expr::Column(name.into())
}

pub fn integer(n: i64) -> Expr {
    Expr::Literal(Value::Integer(n))
}

pub fn binary(a: Expr, op: &'static str, b: Expr) -> Expr {
    Expr::Binary(op, a.into(), b.into())
}

pub fn aggregate(template: &'static str, arguments: impl Into<Vec<Expr>>) -> Expr {
    Expr::Aggregate(Aggregate { template, arguments: arguments.into(), ..Aggregate::default() }.into())
}

pub fn template(text: &'static str, operands: impl Into<Vec<Expr>>) -> Expr {
    Expr::Template(text, operands.into())
}

/// The type of the result of an aggregate or a window function.
#[derive(Clone, Copy)]
pub(super) enum ResultType {
    Exact(Type),
    /// A float whose last bits may differ between the engine and the naive evaluator.
    InexactFloat,
}

use ResultType::{Exact, InexactFloat};

/// Returns an output column that can be compared exactly. An inexact float is quantised to an integer.
pub(super) fn comparable(expr: Expr, result_type: ResultType) -> TypedExpr {
    match result_type {
        Exact(ty) => TypedExpr { expr, ty },
        InexactFloat => TypedExpr { expr: template(QUANTISE, [expr]), ty: Type::Integer },
    }
}

impl Generator<'_> {
    /// Picks a column of this type, if there is one.
    pub(super) fn column_of_type(&mut self, ty: Type) -> Option<Expr> {
        let candidates: Vec<_> = self.columns.iter().filter(|candidate| candidate.ty == ty).collect();
        if candidates.is_empty() { None } else { Some(column(&self.random.pick(&candidates).name)) }
    }

    /// Generates an integer expression. `depth` limits its nesting.
    pub(super) fn number(&mut self, depth: u32) -> Expr {
        if depth == 0 || !self.random.one_in(3) {
            return self.column_of_type(Type::Integer).unwrap_or(integer(3));
        }
        let constant = integer(self.random.pick(&[0, 2, 7, 64, 500, 1 << 50]));
        let a = self.number(depth - 1);
        let b = if self.random.one_in(3) { self.number(depth - 1) } else { constant };
        match (self.random.below(12), self.column_of_type(Type::Address)) {
            (0, _) => template("CASE WHEN {} THEN {} ELSE {} END", [self.condition(0), a, b]),
            (1, _) => template("CASE {} WHEN {} THEN {} END", [a, b, self.number(0)]),
            (2 | 3, _) => {
                template(self.random.pick(&["coalesce({}, {})", "nullif({}, {})", "greatest({}, {})"]), [a, b])
            }
            (4, _) => template("abs({})", [binary(a, "-", b)]),
            (5, Some(address)) => template("length(CAST({} AS string))", [address]),
            _ => binary(a, self.random.pick(&["+", "-", "*", "/", "%", "&"]), b),
        }
    }

    /// Generates an integer expression whose magnitude is below 1000, so that a float holds its powers accurately.
    pub(super) fn small_number(&mut self) -> Expr {
        binary(self.number(1), "%", integer(1000))
    }

    /// Generates a boolean expression. `depth` limits its nesting.
    pub(super) fn condition(&mut self, depth: u32) -> Expr {
        let comparison = self.random.pick(&["<>", "<>", "<", ">=", ">=", "="]);
        let constant = integer(self.random.pick(&[2, 6, 64, 80]));
        match (self.random.below(12), self.column_of_type(Type::Address), self.column_of_type(Type::Boolean)) {
            (0 | 1, ..) if depth > 0 => {
                binary(self.condition(depth - 1), self.random.pick(&["AND", "OR", "OR"]), self.condition(depth - 1))
            }
            (2, ..) if depth > 0 => template("(NOT {})", [self.condition(depth - 1)]),
            (3, Some(address), _) => template(IN_PREFIXES, [address]),
            (4, Some(address), _) => {
                let literal = Value::Address(self.random.pick(&[host(4), host6(5)]));
                binary(address, comparison, Expr::Literal(literal))
            }
            (5, _, Some(boolean)) => boolean,
            (6, ..) => template("(NOT {})", [template("({} IS NULL)", [self.number(depth)])]),
            (7, ..) => {
                let text = self.random.pick(&["({} BETWEEN {} AND {})", "({} IN ({}, {}))"]);
                template(text, [self.number(depth), constant, self.number(0)])
            }
            (8, ..) if self.random.one_in(3) => template("(CAST({} AS string) LIKE '%1_')", [self.number(depth)]),
            (8, ..) => template("({} IS DISTINCT FROM {})", [self.number(depth), self.number(0)]),
            _ => binary(self.number(depth), comparison, constant),
        }
    }

    /// Generates an expression of any type. Most are plain columns.
    pub(super) fn value(&mut self) -> TypedExpr {
        match self.random.below(8) {
            0 => TypedExpr { expr: self.condition(1), ty: Type::Boolean },
            1 => TypedExpr { expr: self.number(2), ty: Type::Integer },
            2 => {
                let numerator = binary(self.number(0), "%", integer(1000));
                TypedExpr { expr: binary(numerator, "/", Expr::Literal(Value::Float(8.0))), ty: Type::Eighths }
            }
            _ if self.columns.is_empty() => TypedExpr { expr: integer(1), ty: Type::Integer },
            _ => {
                let picked = self.random.pick(&self.columns);
                TypedExpr { expr: column(&picked.name), ty: picked.ty }
            }
        }
    }

    /// Generates an aggregate call. `first(x)` and `last(x)` are used only if the rows have an arrival order.
    pub(super) fn aggregate(&mut self, has_arrival_order: bool) -> (Aggregate, ResultType) {
        let TypedExpr { expr, ty } = self.value();
        let is_summable = matches!(ty, Type::Integer | Type::Eighths);
        let (templates, arguments, result_type): (&[&str], _, _) = match self.random.below(12) {
            0 => (&["count({})", "count(DISTINCT {})", "approx_count_distinct({})"], vec![expr], Exact(Type::Integer)),
            1 if is_summable => (&["avg({})", "avg({})", "avg(DISTINCT {})"], vec![expr], Exact(Type::Float)),
            2 | 3 if is_summable => (&["sum({})", "sum({})", "sum(DISTINCT {})"], vec![expr], Exact(ty)),
            4 => (&["min({})", "max({})"], vec![expr], Exact(ty)),
            5 => (&["mode({})", "approx_mode({})", "percentile_disc({}, 0.7)"], vec![expr], Exact(ty)),
            6 => (&["bit_or({})", "bit_and({})", "bit_xor({})"], vec![self.number(1)], Exact(Type::Integer)),
            7 => (&["arg_max({}, {})", "first({} ORDER BY {})"], vec![expr, self.value().expr], Exact(ty)),
            8 if has_arrival_order => (&["first({})", "last({})"], vec![expr], Exact(ty)),
            9 => (
                &["median({})", "entropy({})", "variance({})", "stddev_pop({})", "skewness({})", "kurtosis({})"],
                vec![self.small_number()],
                InexactFloat,
            ),
            _ => (&["count(*)"], Vec::new(), Exact(Type::Integer)),
        };
        let filter = self.random.one_in(5).then(|| self.condition(1));
        (Aggregate { template: self.random.pick(templates), arguments, filter, is_running: false }, result_type)
    }
}
