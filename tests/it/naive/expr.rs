//! Values, and expressions over one row or one group.

use std::cmp::Ordering;
use std::fmt;
use std::net::IpAddr;

use super::Row;
use super::aggregate::Aggregate;
use crate::traffic::SECOND;

/// The derived order has IPv4 before IPv6, and NULL last.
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
    pub fn whole(self) -> i64 {
        let Integer(n) = self else { panic!("{self:?} is no integer") };
        n
    }

    /// NULL comes last either way.
    pub fn order(self, other: Value, descends: bool) -> Ordering {
        let order = self.partial_cmp(&other).unwrap();
        if descends && self != Null && other != Null { order.reverse() } else { order }
    }

    pub fn float(self) -> f64 {
        match self {
            Integer(n) => n as f64,
            Float(x) => x,
            _ => panic!("{self:?} is no number"),
        }
    }

    pub fn json(self) -> serde_json::Value {
        match self {
            Boolean(truth) => truth.into(),
            Integer(n) => n.into(),
            Float(x) => x.into(),
            Address(address) => address.to_string().into(),
            Null => serde_json::Value::Null,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Expr {
    Column(String),
    Literal(Value),
    Binary(&'static str, Box<Expr>, Box<Expr>),
    /// Its text, with `{}` for each operand, and the operands.
    Form(&'static str, Vec<Expr>),
    Aggregate(Box<Aggregate>),
}

pub const IS_NEAR: &str = "({} IN (127.0.0.0/29, 2001:db8::/124))";
/// It makes a float that was rounded along the way fit to be compared and used.
pub const ROUGHLY: &str = "CAST(floor({} * 7.654321 + 0.31337) AS integer)";

/// What an aggregate is taken over.
#[derive(Clone, Default)]
pub struct Group {
    pub rows: Vec<Row>,
    /// Those of all the windows of a running group.
    pub running: Vec<Row>,
    pub seconds: f64,
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Expr::Column(name) => f.write_str(name),
            Expr::Literal(Address(address)) => write!(f, "{address}"),
            Expr::Literal(value) => write!(f, "{}", value.json()),
            Expr::Binary(op, a, b) => write!(f, "({a} {op} {b})"),
            Expr::Form(form, operands) => f.write_str(
                &operands.iter().fold(form.to_string(), |text, operand| text.replacen("{}", &operand.to_string(), 1)),
            ),
            Expr::Aggregate(aggregate) => aggregate.fmt(f),
        }
    }
}

fn binary(op: &str, a: Value, b: Value) -> Value {
    let ordered = |wanted: fn(Ordering) -> bool| match (a, b) {
        (Float(_), _) | (_, Float(_)) => Boolean(wanted(a.float().partial_cmp(&b.float()).unwrap())),
        _ => Boolean(wanted(a.partial_cmp(&b).unwrap())),
    };
    let arithmetic = |whole: fn(i64, i64) -> Option<i64>, real: fn(f64, f64) -> f64| match (a, b) {
        (Integer(a), Integer(b)) => whole(a, b).map_or(Null, Integer),
        _ => Some(real(a.float(), b.float()) + 0.0).filter(|x| x.is_finite()).map_or(Null, Float),
    };
    match op {
        "AND" if a == Boolean(false) || b == Boolean(false) => Boolean(false),
        "OR" if a == Boolean(true) || b == Boolean(true) => Boolean(true),
        _ if a == Null || b == Null => Null,
        "AND" | "OR" => a,
        "=" => ordered(Ordering::is_eq),
        "<>" => ordered(Ordering::is_ne),
        "<" => ordered(Ordering::is_lt),
        ">=" => ordered(Ordering::is_ge),
        "+" => arithmetic(i64::checked_add, |a, b| a + b),
        "-" => arithmetic(i64::checked_sub, |a, b| a - b),
        "*" => arithmetic(i64::checked_mul, |a, b| a * b),
        "/" => arithmetic(i64::checked_div, |a, b| a / b),
        "%" => arithmetic(i64::checked_rem, |a, b| a % b),
        "&" => arithmetic(|a, b| Some(a & b), |_, _| unreachable!()),
        _ => panic!("no operator {op}"),
    }
}

fn form(form: &str, values: &[Value], group: &Group) -> Value {
    let present = values.iter().copied().filter(|value| *value != Null);
    match (form, values) {
        ("({} IS NULL)", [a]) => Boolean(*a == Null),
        ("({} IS DISTINCT FROM {})", [a, b]) => Boolean(a != b),
        ("CASE WHEN {} THEN {} ELSE {} END", &[when, a, b]) => {
            if when == Boolean(true) {
                a
            } else {
                b
            }
        }
        ("CASE {} WHEN {} THEN {} END", &[a, b, then]) => {
            if a == b && a != Null {
                then
            } else {
                Null
            }
        }
        ("nullif({}, {})", &[a, b]) => {
            if a == b {
                Null
            } else {
                a
            }
        }
        ("coalesce({}, {})", _) => present.into_iter().next().unwrap_or(Null),
        ("greatest({}, {})", _) => present.max_by(|a, b| a.order(*b, false)).unwrap_or(Null),
        ("({} BETWEEN {} AND {})", &[a, low, high]) => binary("AND", binary(">=", a, low), binary(">=", high, a)),
        ("({} IN ({}, {}))", &[a, b, c]) => binary("OR", binary("=", a, b), binary("=", a, c)),
        (_, [Null]) => Null,
        ("(NOT {})", &[a]) => Boolean(a == Boolean(false)),
        ("abs({})", &[Integer(n)]) => n.checked_abs().map_or(Null, Integer),
        ("epoch({})", &[Integer(ns)]) => Integer(ns.div_euclid(SECOND)),
        ("rate({})", &[a]) => binary("/", a, Float(group.seconds)),
        ("length(CAST({} AS string))", [Address(address)]) => Integer(address.to_string().len() as i64),
        ("(CAST({} AS string) LIKE '%1_')", [Integer(n)]) => Boolean(n.to_string().chars().rev().nth(1) == Some('1')),
        (IS_NEAR, [Address(IpAddr::V4(v4))]) => Boolean(v4.to_bits() >> 3 == 0x7f00_0000 >> 3),
        (IS_NEAR, [Address(IpAddr::V6(v6))]) => Boolean(v6.to_bits() >> 4 == 0x2001_0db8 << 92),
        (ROUGHLY, [a]) => Integer((a.float() * 7.654321 + 0.31337).floor() as i64),
        _ => panic!("no {form} of {values:?}"),
    }
}

impl Expr {
    /// Its value for a row, which may stand for a group of others.
    pub fn evaluate(&self, row: &Row, group: &Group) -> Value {
        match self {
            Expr::Column(name) => row.values[name],
            Expr::Literal(value) => *value,
            Expr::Binary(op, a, b) => binary(op, a.evaluate(row, group), b.evaluate(row, group)),
            Expr::Form(text, operands) => {
                form(text, &operands.iter().map(|operand| operand.evaluate(row, group)).collect::<Vec<_>>(), group)
            }
            Expr::Aggregate(aggregate) => aggregate.of(if aggregate.is_running { &group.running } else { &group.rows }),
        }
    }

    pub fn of(&self, row: &Row) -> Value {
        self.evaluate(row, &Group::default())
    }

    pub fn holds(&self, row: &Row, group: &Group) -> bool {
        self.evaluate(row, group) == Boolean(true)
    }
}
