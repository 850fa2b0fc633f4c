//! Defines values and expressions, and evaluates an expression for one row or one group.

use std::cmp::Ordering;
use std::fmt;
use std::net::IpAddr;

use wireql_traffic::packets::SECOND;

use super::Row;
use super::aggregate::Aggregate;

/// A GSQL value. The derived order puts IPv4 before IPv6, and NULL last.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Value {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Address(IpAddr),
    Null,
}

use Value::{Address, Boolean, Float, Integer, Null};

impl Value {
    pub fn finite_or_null(x: f64) -> Value {
        if x.is_finite() { Float(x) } else { Null }
    }

    pub fn is_true(self) -> bool {
        self == Boolean(true)
    }

    pub fn as_integer(self) -> i64 {
        let Integer(n) = self else { panic!("{self:?} is not an integer") };
        n
    }

    pub fn as_float(self) -> f64 {
        match self {
            Integer(n) => n as f64,
            Float(x) => x,
            _ => panic!("{self:?} is not a number"),
        }
    }

    /// Compares two values for an ascending sort, with NULL last.
    pub fn ascending(self, other: Value) -> Ordering {
        self.partial_cmp(&other).unwrap()
    }

    /// Compares two values for a descending sort, also with NULL last.
    pub fn descending(self, other: Value) -> Ordering {
        if self == Null || other == Null { self.ascending(other) } else { other.ascending(self) }
    }

    pub fn to_json(self) -> serde_json::Value {
        match self {
            Boolean(boolean) => boolean.into(),
            Integer(n) => n.into(),
            Float(x) => x.into(),
            Address(address) => address.to_string().into(),
            Null => serde_json::Value::Null,
        }
    }
}

/// A GSQL expression. `Display` prints it as GSQL.
#[derive(Clone, Debug)]
pub enum Expr {
    Column(String),
    Literal(Value),
    Binary(&'static str, Box<Expr>, Box<Expr>),
    /// Any other operator or scalar function: its GSQL text with `{}` in place of each operand, and the operands.
    Template(&'static str, Vec<Expr>),
    Aggregate(Box<Aggregate>),
}

/// The template that tests whether an address belongs to one of the lowest-numbered hosts.
pub const IN_PREFIXES: &str = "({} IN (127.0.0.0/29, 2001:db8::/124))";

/// The template that converts a float to an integer, to hide rounding errors that depend on the order of evaluation.
/// The arbitrary constants keep common values, such as integers, away from the steps of `floor`.
pub const QUANTISE: &str = "CAST(floor({} * 7.654321 + 0.31337) AS integer)";

/// `expr AS name`, in a SELECT list or in GROUP BY.
#[derive(Clone, Debug)]
pub struct NamedExpr {
    pub expr: Expr,
    pub name: String,
}

impl NamedExpr {
    pub fn new(expr: Expr, name: impl Into<String>) -> NamedExpr {
        NamedExpr { expr, name: name.into() }
    }
}

impl fmt::Display for NamedExpr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} AS {}", self.expr, self.name)
    }
}

/// The input of the aggregates of one group in one window.
#[derive(Clone, Default)]
pub struct Group {
    pub rows: Vec<Row>,
    /// The group's rows in this window and all earlier windows, for `running()`.
    pub running_rows: Vec<Row>,
    /// The duration that `rate()` divides by.
    pub duration_secs: f64,
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Expr::Column(name) => f.write_str(name),
            Expr::Literal(Address(address)) => write!(f, "{address}"),
            Expr::Literal(value) => write!(f, "{}", value.to_json()),
            Expr::Binary(op, a, b) => write!(f, "({a} {op} {b})"),
            Expr::Template(template, operands) => {
                let mut text = template.to_string();
                for operand in operands {
                    text = text.replacen("{}", &operand.to_string(), 1);
                }
                f.write_str(&text)
            }
            Expr::Aggregate(aggregate) => aggregate.fmt(f),
        }
    }
}

impl Expr {
    /// Evaluates an expression that has no aggregate.
    pub fn evaluate(&self, row: &Row) -> Value {
        self.evaluate_in_group(row, &Group::default())
    }

    pub fn is_true(&self, row: &Row) -> bool {
        self.evaluate(row).is_true()
    }

    /// Evaluates the expression, reading columns from `row` and computing aggregates over `group`.
    pub fn evaluate_in_group(&self, row: &Row, group: &Group) -> Value {
        let evaluate = |operand: &Expr| operand.evaluate_in_group(row, group);
        match self {
            Expr::Column(name) => row.values[name],
            Expr::Literal(value) => *value,
            Expr::Binary(op, a, b) => apply_binary(op, evaluate(a), evaluate(b)),
            Expr::Template(template, operands) => {
                let values: Vec<Value> = operands.iter().map(evaluate).collect();
                apply_template(template, &values, group)
            }
            Expr::Aggregate(aggregate) if aggregate.is_running => aggregate.evaluate(&group.running_rows),
            Expr::Aggregate(aggregate) => aggregate.evaluate(&group.rows),
        }
    }
}

/// Applies a binary operator with SQL's three-valued logic. Overflow and division by zero produce NULL.
fn apply_binary(op: &str, a: Value, b: Value) -> Value {
    let comparison = |test: fn(Ordering) -> bool| match (a, b) {
        (Float(_), _) | (_, Float(_)) => Boolean(test(a.as_float().partial_cmp(&b.as_float()).unwrap())),
        _ => Boolean(test(a.ascending(b))),
    };
    let arithmetic = |integer_op: fn(i64, i64) -> Option<i64>, float_op: fn(f64, f64) -> f64| match (a, b) {
        (Integer(a), Integer(b)) => integer_op(a, b).map_or(Null, Integer),
        // Adding zero turns -0.0 into 0.0.
        _ => Value::finite_or_null(float_op(a.as_float(), b.as_float()) + 0.0),
    };
    match op {
        "AND" if a == Boolean(false) || b == Boolean(false) => Boolean(false),
        "OR" if a == Boolean(true) || b == Boolean(true) => Boolean(true),
        _ if a == Null || b == Null => Null,
        "AND" | "OR" => a,
        "=" => comparison(Ordering::is_eq),
        "<>" => comparison(Ordering::is_ne),
        "<" => comparison(Ordering::is_lt),
        ">=" => comparison(Ordering::is_ge),
        "+" => arithmetic(i64::checked_add, |a, b| a + b),
        "-" => arithmetic(i64::checked_sub, |a, b| a - b),
        "*" => arithmetic(i64::checked_mul, |a, b| a * b),
        "/" => arithmetic(i64::checked_div, |a, b| a / b),
        "%" => arithmetic(i64::checked_rem, |a, b| a % b),
        "&" => arithmetic(|a, b| Some(a & b), |_, _| unreachable!()),
        _ => panic!("unknown operator {op}"),
    }
}

/// Applies the operator or function of an `Expr::Template` to the values of its operands.
fn apply_template(template: &str, values: &[Value], group: &Group) -> Value {
    let mut non_null = values.iter().copied().filter(|value| *value != Null);
    match (template, values) {
        ("({} IS NULL)", [a]) => Boolean(*a == Null),
        ("({} IS DISTINCT FROM {})", [a, b]) => Boolean(a != b),
        ("CASE WHEN {} THEN {} ELSE {} END", &[Boolean(true), then, _]) => then,
        ("CASE WHEN {} THEN {} ELSE {} END", &[_, _, otherwise]) => otherwise,
        ("CASE {} WHEN {} THEN {} END", &[a, b, then]) if a == b && a != Null => then,
        ("CASE {} WHEN {} THEN {} END", [_, _, _]) => Null,
        ("nullif({}, {})", [a, b]) if a == b => Null,
        ("nullif({}, {})", &[a, _]) => a,
        ("coalesce({}, {})", _) => non_null.next().unwrap_or(Null),
        ("greatest({}, {})", _) => non_null.max_by(|a, b| a.ascending(*b)).unwrap_or(Null),
        ("({} BETWEEN {} AND {})", &[a, low, high]) => {
            apply_binary("AND", apply_binary(">=", a, low), apply_binary(">=", high, a))
        }
        ("({} IN ({}, {}))", &[a, b, c]) => apply_binary("OR", apply_binary("=", a, b), apply_binary("=", a, c)),
        // The remaining templates have one operand, and return NULL if it is NULL.
        (_, [Null]) => Null,
        ("(NOT {})", &[a]) => Boolean(a == Boolean(false)),
        ("abs({})", &[Integer(n)]) => n.checked_abs().map_or(Null, Integer),
        ("epoch({})", &[Integer(ns)]) => Integer(ns.div_euclid(SECOND)),
        ("rate({})", &[a]) => apply_binary("/", a, Float(group.duration_secs)),
        ("length(CAST({} AS string))", [Address(address)]) => Integer(address.to_string().len() as i64),
        ("(CAST({} AS string) LIKE '%1_')", [Integer(n)]) => Boolean(n.to_string().chars().rev().nth(1) == Some('1')),
        (IN_PREFIXES, [Address(IpAddr::V4(v4))]) => Boolean(v4.to_bits() >> 3 == 0x7f00_0000 >> 3),
        (IN_PREFIXES, [Address(IpAddr::V6(v6))]) => Boolean(v6.to_bits() >> 4 == 0x2001_0db8 << 92),
        (QUANTISE, [a]) => Integer((a.as_float() * 7.654321 + 0.31337).floor() as i64),
        _ => panic!("cannot apply {template} to {values:?}"),
    }
}
