//! Typed expressions over the columns of one input.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::sql::scalar::ScalarCall;
use crate::sql::scalar::conditional::CASE;
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Column, RangeTest, Type, Value, float_to_word, word_to_float};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// On words, or on floats if that is the result's type.
    Arithmetic(Arithmetic),
    Compare(Comparison),
    And,
    Or,
    Not,
    IsNull,
    ToFloat,
    /// An address and a mask.
    Mask,
    /// Membership in closed ranges, which are sorted and disjoint.
    In(Arc<[(Value, Value)]>),
    /// The name of the input's quality.
    Quality,
    /// The share of the packets that the input's rows were made from: given what was kept of each, or else at the least.
    SampleRate,
    /// The end of the window that the input's rows came in.
    Closing,
    /// How many seconds of the time between two timestamps the input covered.
    Seconds,
    Call(ScalarCall),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Column(usize),
    Constant(Value),
    Apply(Op, Vec<Expr>),
}

#[derive(Clone, PartialEq, Eq)]
pub struct Expr(Arc<Node>);

#[derive(Debug, PartialEq, Eq)]
struct Node {
    /// First, so that unequal trees are told apart without a walk.
    hash: u64,
    ty: Type,
    size: usize,
    depth: usize,
    kind: Kind,
}

impl std::fmt::Debug for Expr {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.ty(), self.show(&|index| format!("#{index}")))
    }
}

impl Hash for Expr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl Expr {
    fn new(ty: Type, kind: Kind) -> Expr {
        let mut hasher = DefaultHasher::new();
        kind.hash(&mut hasher);
        let operands = if let Kind::Apply(_, operands) = &kind { operands.as_slice() } else { &[] };
        let size = operands.iter().fold(1, |size: usize, operand| size.saturating_add(operand.size()));
        let depth = 1 + operands.iter().map(Expr::depth).max().unwrap_or(0);
        Expr(Arc::new(Node { hash: hasher.finish(), ty, size, depth, kind }))
    }

    pub fn column(index: usize, ty: Type) -> Expr {
        Expr::new(ty, Kind::Column(index))
    }

    pub fn constant(value: Value) -> Expr {
        Expr::new(value.ty, Kind::Constant(value))
    }

    pub fn integer(n: i64) -> Expr {
        Expr::constant(Value::integer(n))
    }

    pub fn null(ty: Type) -> Expr {
        Expr::constant(Value::from_word(ty, None))
    }

    pub fn call(call: ScalarCall, operands: Vec<Expr>, ty: Type) -> Expr {
        Expr::apply(Op::Call(call), operands, ty)
    }

    /// A timestamp with a constant added.
    pub fn later_by(&self, ns: i64) -> Expr {
        if ns == 0 { self.clone() } else { self.with(Arithmetic::Add, Value::duration(ns), Type::Timestamp) }
    }

    /// The last multiple of `ns` at or before a timestamp.
    pub fn floored_to(&self, ns: i64) -> Expr {
        self.with(Arithmetic::FloorDivide, Value::duration(ns), Type::Integer).with(
            Arithmetic::Multiply,
            Value::duration(ns),
            Type::Timestamp,
        )
    }

    /// Arithmetic with a constant on its word, whatever the types.
    pub fn with(&self, op: Arithmetic, constant: Value, ty: Type) -> Expr {
        Expr::apply(Op::Arithmetic(op), vec![self.clone(), Expr::constant(constant)], ty)
    }

    /// Applies an operator. Arithmetic and calls on constants are done at once, so that `time/(5*60)` is a window.
    pub fn apply(op: Op, operands: Vec<Expr>, ty: Type) -> Expr {
        let values: Option<Vec<_>> = operands.iter().map(|operand| operand.value().map(Value::word)).collect();
        let word = match (&op, values.as_deref()) {
            (Op::ToFloat, Some(&[a])) => a.and_then(|a| float_to_word(a as f64)),
            (Op::Arithmetic(op), Some(&[a, b])) => a.zip(b).and_then(|(a, b)| match ty {
                Type::Float => float_to_word(op.on_floats(word_to_float(a), word_to_float(b))),
                _ => op.on_integers(a, b),
            }),
            (Op::Call(call), Some(_)) => {
                let column = |value: &Value| {
                    let mut column = Column::new(value.ty);
                    column.push(value.cell());
                    column
                };
                let (columns, mut result) =
                    (operands.iter().filter_map(Expr::value).map(column).collect::<Vec<_>>(), Column::default());
                call.run(&columns.iter().collect::<Vec<_>>(), ty, &mut result);
                return Expr::constant(Value::new(ty, result.cell(0)));
            }
            _ => return Expr::new(ty, Kind::Apply(op, operands)),
        };
        Expr::constant(Value::from_word(ty, word))
    }

    /// Applies an operator that gives a boolean.
    pub fn test(op: Op, operands: impl Into<Vec<Expr>>) -> Expr {
        Expr::apply(op, operands.into(), Type::Boolean)
    }

    pub fn ty(&self) -> Type {
        self.0.ty
    }

    pub fn kind(&self) -> &Kind {
        &self.0.kind
    }

    /// The number of nodes, were shared parts written out.
    pub fn size(&self) -> usize {
        self.0.size
    }

    pub fn depth(&self) -> usize {
        self.0.depth
    }

    pub fn value(&self) -> Option<&Value> {
        if let Kind::Constant(value) = self.kind() { Some(value) } else { None }
    }

    /// The word of a constant that is no float.
    pub fn whole(&self) -> Option<i64> {
        self.value().filter(|value| value.ty != Type::Float)?.word()
    }

    pub fn as_arithmetic(&self) -> Option<(Arithmetic, &Expr, &Expr)> {
        match self.kind() {
            Kind::Apply(Op::Arithmetic(op), operands) => Some((*op, operands.first()?, operands.get(1)?)),
            _ => None,
        }
    }

    /// Reads a comparison of a word, perhaps masked, with a constant.
    pub fn as_range_test(&self) -> Option<(&Expr, RangeTest)> {
        let Kind::Apply(Op::Compare(op), operands) = self.kind() else { return None };
        let is_turned = operands[0].value().is_some();
        let (subject, constant) =
            (&operands[usize::from(is_turned)], operands[usize::from(!is_turned)].value()?.word()?);
        let (subject, mask) = match subject.as_arithmetic() {
            Some((Arithmetic::And, masked, mask)) if mask.whole().is_some() => (masked, mask.whole()?),
            _ => (subject, -1),
        };
        let (low, high, is_within) = match (op, is_turned) {
            (Comparison::Equal | Comparison::NotEqual, _) => (constant, constant, *op == Comparison::Equal),
            (Comparison::LessOrEqual, false) | (Comparison::GreaterOrEqual, true) => (i64::MIN, constant, true),
            (Comparison::Greater, false) | (Comparison::Less, true) => (i64::MIN, constant, false),
            (Comparison::GreaterOrEqual, false) | (Comparison::LessOrEqual, true) => (constant, i64::MAX, true),
            (Comparison::Less, false) | (Comparison::Greater, true) => (constant, i64::MAX, false),
        };
        (!subject.ty().may_be_long()).then_some((subject, RangeTest { mask, low, high, is_within }))
    }

    /// Its operands, if it is a call of this name.
    pub fn operands_of(&self, name: &str) -> Option<&[Expr]> {
        match self.kind() {
            Kind::Apply(Op::Call(call), operands) if *call.name == *name => Some(operands),
            _ => None,
        }
    }

    /// The columns that it reads, with repeats.
    pub fn columns(&self) -> Vec<usize> {
        match self.kind() {
            Kind::Column(index) => vec![*index],
            Kind::Constant(_) => Vec::new(),
            Kind::Apply(_, operands) => operands.iter().flat_map(Expr::columns).collect(),
        }
    }

    /// The terms that must all be true for it to be.
    pub fn conjuncts(&self) -> Vec<Expr> {
        match self.kind() {
            Kind::Apply(Op::And, terms) => terms.iter().flat_map(Expr::conjuncts).collect(),
            _ => vec![self.clone()],
        }
    }

    /// Replaces each column by an expression.
    pub fn substitute(&self, column: &impl Fn(usize) -> Expr) -> Expr {
        match self.kind() {
            Kind::Column(index) => column(*index),
            Kind::Constant(_) => self.clone(),
            Kind::Apply(op, operands) => {
                Expr::apply(op.clone(), operands.iter().map(|operand| operand.substitute(column)).collect(), self.ty())
            }
        }
    }

    /// Rewrites it as a function of known expressions, each paired with what stands for it.
    /// The error is a column that none of them accounts for.
    pub fn in_terms_of(&self, known: &[(Expr, Expr)]) -> Result<Expr, usize> {
        if let Some((_, stand_in)) = known.iter().find(|(expr, _)| expr == self && self.value().is_none()) {
            return Ok(stand_in.clone());
        }
        match self.kind() {
            Kind::Column(index) => Err(*index),
            Kind::Constant(_) => Ok(self.clone()),
            Kind::Apply(op, operands) => {
                let operands = operands.iter().map(|operand| operand.in_terms_of(known)).collect::<Result<_, _>>()?;
                Ok(Expr::apply(op.clone(), operands, self.ty()))
            }
        }
    }

    /// Writes it as GSQL, given its columns' names.
    pub fn show(&self, name: &impl Fn(usize) -> String) -> String {
        let (op, operands) = match self.kind() {
            Kind::Column(index) => return name(*index),
            Kind::Constant(value) => return value.to_string(),
            Kind::Apply(op, operands) => (op, operands),
        };
        let bracketed = |operand: &Expr| match operand.kind() {
            Kind::Apply(Op::Call(_), _) => operand.show(name),
            Kind::Apply(..) => format!("({})", operand.show(name)),
            _ => operand.show(name),
        };
        let joined = |word: &str| operands.iter().map(bracketed).collect::<Vec<_>>().join(&format!(" {word} "));
        let shown = || operands.iter().map(|operand| operand.show(name)).collect::<Vec<_>>();
        match op {
            Op::Arithmetic(op) => joined(op.symbol()),
            Op::Compare(op) => joined(op.symbol()),
            Op::And => joined("AND"),
            Op::Or => joined("OR"),
            Op::Mask => joined("&"),
            Op::Not => format!("NOT {}", joined("")),
            Op::IsNull => format!("{} IS NULL", joined("")),
            Op::ToFloat => format!("1.0 * {}", joined("")),
            Op::Quality => "quality()".into(),
            Op::SampleRate => "sample_rate()".into(),
            Op::Closing => "window".into(),
            Op::Seconds => format!("seconds({})", shown().join(", ")),
            Op::Call(call) if *call.name == *CASE => {
                let shown = shown();
                let (pairs, otherwise) = shown.as_chunks::<2>();
                let branches: String = pairs.iter().map(|[when, then]| format!("WHEN {when} THEN {then} ")).collect();
                format!("CASE {branches}ELSE {} END", otherwise.concat())
            }
            Op::Call(call) => format!("{}({})", call.name, shown().join(", ")),
            Op::In(ranges) => {
                let range = |(low, high): &(Value, Value)| {
                    if low == high { low.to_string() } else { format!("{low} to {high}") }
                };
                format!("{} IN ({})", joined(""), ranges.iter().map(range).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// The place of `item` in `list`, at whose end it is put if it is new.
pub fn position_or_push<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
