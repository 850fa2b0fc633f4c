//! Makes well-typed expressions and aggregates.

use super::{Maker, Type};
use crate::naive::aggregate::Aggregate;
use crate::naive::expr::{Expr, IS_NEAR, ROUGHLY, Value};
use crate::traffic::{host, host6};

pub fn column(name: &str) -> Expr {
    Expr::Column(name.into())
}

pub fn integer(n: i64) -> Expr {
    Expr::Literal(Value::Integer(n))
}

pub fn binary(a: Expr, op: &'static str, b: Expr) -> Expr {
    Expr::Binary(op, a.into(), b.into())
}

pub fn aggregate(form: &'static str, arguments: impl Into<Vec<Expr>>) -> Expr {
    Expr::Aggregate(Aggregate { form, arguments: arguments.into(), ..Aggregate::default() }.into())
}

pub fn form(form: &'static str, operands: impl Into<Vec<Expr>>) -> Expr {
    Expr::Form(form, operands.into())
}

/// A result that other queries can use, given one of this type or else a float that is not exact.
pub fn settled(expr: Expr, ty: Option<Type>) -> (Expr, Type) {
    ty.map_or_else(|| (form(ROUGHLY, [expr.clone()]), Type::Integer), |ty| (expr.clone(), ty))
}

impl Maker<'_> {
    pub(super) fn column_of(&mut self, ty: Type) -> Option<Expr> {
        let names: Vec<_> =
            self.columns.iter().filter(|(_, known)| *known == ty).map(|(name, _)| column(name)).collect();
        (!names.is_empty()).then(|| self.random.pick(&names))
    }

    pub(super) fn number(&mut self, depth: u32) -> Expr {
        if depth == 0 || !self.random.one_in(3) {
            return self.column_of(Type::Integer).unwrap_or(integer(3));
        }
        let constant = integer(self.random.pick(&[0, 2, 7, 64, 500, 1 << 50]));
        let (a, b) = (self.number(depth - 1), if self.random.one_in(3) { self.number(depth - 1) } else { constant });
        match (self.random.below(12), self.column_of(Type::Address)) {
            (0, _) => form("CASE WHEN {} THEN {} ELSE {} END", [self.condition(0), a, b]),
            (1, _) => form("CASE {} WHEN {} THEN {} END", [a, b, self.number(0)]),
            (2 | 3, _) => form(self.random.pick(&["coalesce({}, {})", "nullif({}, {})", "greatest({}, {})"]), [a, b]),
            (4, _) => form("abs({})", [binary(a, "-", b)]),
            (5, Some(address)) => form("length(CAST({} AS string))", [address]),
            _ => binary(a, self.random.pick(&["+", "-", "*", "/", "%", "&"]), b),
        }
    }

    /// One whose powers a float holds well.
    pub(super) fn small_number(&mut self) -> Expr {
        binary(self.number(1), "%", integer(1000))
    }

    pub(super) fn condition(&mut self, depth: u32) -> Expr {
        let (op, constant) =
            (self.random.pick(&["<>", "<>", "<", ">=", ">=", "="]), integer(self.random.pick(&[2, 6, 64, 80])));
        match (self.random.below(12), self.column_of(Type::Address), self.column_of(Type::Boolean)) {
            (0 | 1, ..) if depth > 0 => {
                binary(self.condition(depth - 1), self.random.pick(&["AND", "OR", "OR"]), self.condition(depth - 1))
            }
            (2, ..) if depth > 0 => form("(NOT {})", [self.condition(depth - 1)]),
            (3, Some(address), _) => form(IS_NEAR, [address]),
            (4, Some(address), _) => {
                binary(address, op, Expr::Literal(Value::Address(self.random.pick(&[host(4), host6(5)]))))
            }
            (5, _, Some(truth)) => truth,
            (6, ..) => form("(NOT {})", [form("({} IS NULL)", [self.number(depth)])]),
            (7, ..) => form(
                self.random.pick(&["({} BETWEEN {} AND {})", "({} IN ({}, {}))"]),
                [self.number(depth), constant, self.number(0)],
            ),
            (8, ..) if self.random.one_in(3) => form("(CAST({} AS string) LIKE '%1_')", [self.number(depth)]),
            (8, ..) => form("({} IS DISTINCT FROM {})", [self.number(depth), self.number(0)]),
            _ => binary(self.number(depth), op, constant),
        }
    }

    pub(super) fn value(&mut self) -> (Expr, Type) {
        match self.random.below(8) {
            0 => (self.condition(1), Type::Boolean),
            1 => (self.number(2), Type::Integer),
            2 => (
                binary(binary(self.number(0), "%", integer(1000)), "/", Expr::Literal(Value::Float(8.0))),
                Type::Eighths,
            ),
            _ if self.columns.is_empty() => (integer(1), Type::Integer),
            _ => {
                let (name, ty) = self.random.pick(&self.columns);
                (column(&name), ty)
            }
        }
    }

    /// With its type, unless it is a float that is not exact.
    pub(super) fn aggregate(&mut self, takes_order: bool) -> (Aggregate, Option<Type>) {
        let (x, ty) = self.value();
        let can_add = matches!(ty, Type::Integer | Type::Eighths);
        let (forms, arguments, result): (&[&str], _, _) = match self.random.below(12) {
            0 => (&["count({})", "count(DISTINCT {})", "approx_count_distinct({})"], vec![x], Some(Type::Integer)),
            1 if can_add => (&["avg({})", "avg({})", "avg(DISTINCT {})"], vec![x], Some(Type::Float)),
            2 | 3 if can_add => (&["sum({})", "sum({})", "sum(DISTINCT {})"], vec![x], Some(ty)),
            4 => (&["min({})", "max({})"], vec![x], Some(ty)),
            5 => (&["mode({})", "approx_mode({})", "percentile_disc({}, 0.7)"], vec![x], Some(ty)),
            6 => (&["bit_or({})", "bit_and({})", "bit_xor({})"], vec![self.number(1)], Some(Type::Integer)),
            7 => (&["arg_max({}, {})", "first({} ORDER BY {})"], vec![x, self.value().0], Some(ty)),
            8 if takes_order => (&["first({})", "last({})"], vec![x], Some(ty)),
            9 => (
                &["median({})", "entropy({})", "variance({})", "stddev_pop({})", "skewness({})", "kurtosis({})"],
                vec![self.small_number()],
                None,
            ),
            _ => (&["count(*)"], Vec::new(), Some(Type::Integer)),
        };
        let filter = self.random.one_in(5).then(|| self.condition(1));
        (Aggregate { form: self.random.pick(forms), arguments, filter, is_running: false }, result)
    }
}
