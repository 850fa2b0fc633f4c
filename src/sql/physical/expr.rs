//! Typed expressions over the columns of one input.
//!
//! An [`Expr`] is an immutable tree whose subtrees are shared, so it is cheap to clone. Each node caches its hash, size
//! and depth, because the planner compares and substitutes expressions constantly. The binder has already checked the
//! types and inserted the conversions, so nothing in this file can fail on a type.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::sql::scalar::ScalarCall;
use crate::sql::scalar::conditional::CASE;
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Column, RangeTest, Type, Value, float_to_word, word_to_float};

/// An operator that is applied to the operands of an expression.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// Floating-point arithmetic if the result is a float, and otherwise integer arithmetic on the operands' words.
    Arithmetic(Arithmetic),
    Compare(Comparison),
    /// The conjunction of one or more operands.
    And,
    /// The disjunction of one or more operands.
    Or,
    Not,
    IsNull,
    /// Converts an integer to a float.
    ToFloat,
    /// The bitwise AND of an address and a netmask.
    Mask,
    /// Tests whether the operand lies in one of these inclusive ranges, which are sorted and do not overlap.
    In(Arc<[(Value, Value)]>),
    /// `quality()`: the name of the quality of the input rows. It has no operands.
    Quality,
    /// `sample_rate()`: the fraction of the packets from which the input rows were computed.
    ///
    /// The optional operand is the fraction that was measured for each row. Without it, the result is the lowest rate
    /// that applied to any of the rows.
    SampleRate,
    /// The end of the window in which the input rows were emitted. It has no operands.
    WindowEnd,
    /// How many seconds of the interval between two timestamps the input covered. Rates are divided by this value.
    ObservedSeconds,
    /// A call of a scalar function.
    Call(ScalarCall),
}

/// The root of an expression.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum ExprNode {
    /// The input column with this index.
    Column(usize),
    Constant(Value),
    /// An operator and its operands.
    Apply(Op, Vec<Expr>),
}

/// A typed expression. Two expressions are equal if they have the same structure.
#[derive(Clone, PartialEq, Eq)]
pub struct Expr(Arc<ExprData>);

#[derive(Debug, PartialEq, Eq)]
struct ExprData {
    /// The hash of `node`. This field comes first so that the derived comparison rejects unequal trees without walking
    /// them.
    hash: u64,
    ty: Type,
    size: usize,
    depth: usize,
    node: ExprNode,
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.ty(), self.to_gsql(&|index| format!("#{index}")))
    }
}

impl Hash for Expr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

/// Building expressions.
impl Expr {
    fn new(ty: Type, node: ExprNode) -> Expr {
        let mut hasher = DefaultHasher::new();
        node.hash(&mut hasher);
        let operands = if let ExprNode::Apply(_, operands) = &node { operands.as_slice() } else { &[] };
        let size = operands.iter().map(Expr::size).fold(1, usize::saturating_add);
        let depth = 1 + operands.iter().map(Expr::depth).max().unwrap_or(0);
        Expr(Arc::new(ExprData { hash: hasher.finish(), ty, size, depth, node }))
    }

    pub fn column(index: usize, ty: Type) -> Expr {
        Expr::new(ty, ExprNode::Column(index))
    }

    pub fn constant(value: Value) -> Expr {
        Expr::new(value.ty, ExprNode::Constant(value))
    }

    pub fn integer(value: i64) -> Expr {
        Expr::constant(Value::integer(value))
    }

    pub fn null(ty: Type) -> Expr {
        Expr::constant(Value::from_word(ty, None))
    }

    pub fn call(call: ScalarCall, operands: Vec<Expr>, ty: Type) -> Expr {
        Expr::apply(Op::Call(call), operands, ty)
    }

    /// Applies an operator whose result has the type `ty`.
    ///
    /// Arithmetic and calls on constants are evaluated immediately. This turns `time/(5*60)` into `time/300`, which the
    /// planner can recognise as a window.
    pub fn apply(op: Op, operands: Vec<Expr>, ty: Type) -> Expr {
        match fold_constants(&op, &operands, ty) {
            Some(value) => Expr::constant(value),
            None => Expr::new(ty, ExprNode::Apply(op, operands)),
        }
    }

    /// Applies an operator whose result is a boolean.
    pub fn predicate(op: Op, operands: impl Into<Vec<Expr>>) -> Expr {
        Expr::apply(op, operands.into(), Type::Boolean)
    }

    /// Builds `self op constant` with the result type `ty`. The arithmetic is done on the operands' words, so their
    /// types need not match.
    pub fn with_arithmetic(&self, op: Arithmetic, constant: Value, ty: Type) -> Expr {
        Expr::apply(Op::Arithmetic(op), vec![self.clone(), Expr::constant(constant)], ty)
    }

    /// Adds `offset_ns` to this timestamp.
    pub fn plus_ns(&self, offset_ns: i64) -> Expr {
        if offset_ns == 0 {
            return self.clone();
        }
        self.with_arithmetic(Arithmetic::Add, Value::duration(offset_ns), Type::Timestamp)
    }

    /// Rounds this timestamp down to a multiple of `period_ns`.
    pub fn floor_to_ns(&self, period_ns: i64) -> Expr {
        let periods = self.with_arithmetic(Arithmetic::FloorDivide, Value::duration(period_ns), Type::Integer);
        periods.with_arithmetic(Arithmetic::Multiply, Value::duration(period_ns), Type::Timestamp)
    }
}

/// Evaluates a conversion, an arithmetic operator or a call if all its operands are constants.
fn fold_constants(op: &Op, operands: &[Expr], ty: Type) -> Option<Value> {
    let constants: Vec<&Value> = operands.iter().map(Expr::as_constant).collect::<Option<_>>()?;
    match (op, constants.as_slice()) {
        (Op::ToFloat, [integer]) => {
            let word = integer.as_word().and_then(|integer| float_to_word(integer as f64));
            Some(Value::from_word(ty, word))
        }
        (Op::Arithmetic(op), [left, right]) => {
            let word = left.as_word().zip(right.as_word()).and_then(|(left, right)| match ty {
                Type::Float => float_to_word(op.apply_to_floats(word_to_float(left), word_to_float(right))),
                _ => op.apply_to_integers(left, right),
            });
            Some(Value::from_word(ty, word))
        }
        (Op::Call(call), arguments) if call.error.is_none() => Some(evaluate_call(call, arguments, ty)),
        _ => None,
    }
}

/// Calls a scalar function on constants. Scalar functions work on columns, so each argument becomes a one-row column.
fn evaluate_call(call: &ScalarCall, arguments: &[&Value], ty: Type) -> Value {
    let mut columns = Vec::new();
    for argument in arguments {
        let mut column = Column::new(argument.ty);
        column.push(argument.as_scalar());
        columns.push(column);
    }
    let mut result = Column::default();
    call.evaluate(&columns.iter().collect::<Vec<_>>(), ty, &mut result);
    Value::new(ty, result.scalar(0))
}

/// Inspecting expressions.
impl Expr {
    pub fn ty(&self) -> Type {
        self.0.ty
    }

    pub fn node(&self) -> &ExprNode {
        &self.0.node
    }

    /// Returns the number of nodes in the tree. A shared subtree counts once for each use, so the size can grow
    /// exponentially with the length of the query.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Returns the height of the tree, which is 1 for a column or a constant.
    pub fn depth(&self) -> usize {
        self.0.depth
    }

    pub fn as_constant(&self) -> Option<&Value> {
        if let ExprNode::Constant(value) = self.node() { Some(value) } else { None }
    }

    /// If the expression is a constant that is stored as an integer, returns that integer. This includes durations and
    /// timestamps, but not floats or NULL.
    pub fn as_integer_constant(&self) -> Option<i64> {
        self.as_constant().filter(|value| value.ty != Type::Float)?.as_word()
    }

    /// If the expression is arithmetic, returns the operator and its left and right operands.
    pub fn as_arithmetic(&self) -> Option<(Arithmetic, &Expr, &Expr)> {
        match self.node() {
            ExprNode::Apply(Op::Arithmetic(op), operands) => Some((*op, operands.first()?, operands.get(1)?)),
            _ => None,
        }
    }

    /// If the expression compares an inline value with a constant, returns the value and the equivalent [`RangeTest`].
    ///
    /// The value may be masked with a constant. For example, `flags & 18 = 2` is a test of `flags` with the mask 18 and
    /// the range `2..=2`, and `len > 100` tests that `len` is outside `i64::MIN..=100`.
    pub fn as_range_test(&self) -> Option<(&Expr, RangeTest)> {
        let ExprNode::Apply(Op::Compare(op), operands) = self.node() else { return None };
        let is_constant_first = operands[0].as_constant().is_some();
        let (subject, constant) =
            if is_constant_first { (&operands[1], &operands[0]) } else { (&operands[0], &operands[1]) };
        let constant = constant.as_constant()?.as_word()?;
        let (subject, mask) = subject.split_mask();
        if subject.ty().may_hold_bytes() {
            return None;
        }
        let (low, high, is_within) = match (op, is_constant_first) {
            (Comparison::Equal, _) => (constant, constant, true),
            (Comparison::NotEqual, _) => (constant, constant, false),
            (Comparison::LessOrEqual, false) | (Comparison::GreaterOrEqual, true) => (i64::MIN, constant, true),
            (Comparison::Greater, false) | (Comparison::Less, true) => (i64::MIN, constant, false),
            (Comparison::GreaterOrEqual, false) | (Comparison::LessOrEqual, true) => (constant, i64::MAX, true),
            (Comparison::Less, false) | (Comparison::Greater, true) => (constant, i64::MAX, false),
        };
        Some((subject, RangeTest { mask, low, high, is_within }))
    }

    /// Splits `x & constant` into `x` and the constant. Any other expression has a mask with every bit set.
    fn split_mask(&self) -> (&Expr, i64) {
        if let Some((Arithmetic::And, masked, mask)) = self.as_arithmetic()
            && let Some(mask) = mask.as_integer_constant()
        {
            return (masked, mask);
        }
        (self, !0)
    }

    /// If the expression is a call of the scalar function `name`, returns its arguments.
    pub fn as_call_of(&self, name: &str) -> Option<&[Expr]> {
        match self.node() {
            ExprNode::Apply(Op::Call(call), operands) if *call.name == *name => Some(operands),
            _ => None,
        }
    }

    /// Returns the indexes of the columns that the expression reads. A column appears once for each use.
    pub fn columns(&self) -> Vec<usize> {
        match self.node() {
            ExprNode::Column(index) => vec![*index],
            ExprNode::Constant(_) => Vec::new(),
            ExprNode::Apply(_, operands) => operands.iter().flat_map(Expr::columns).collect(),
        }
    }

    /// Splits nested ANDs into the conditions that must all be true.
    pub fn conjuncts(&self) -> Vec<Expr> {
        match self.node() {
            ExprNode::Apply(Op::And, terms) => terms.iter().flat_map(Expr::conjuncts).collect(),
            _ => vec![self.clone()],
        }
    }
}

/// Rewriting expressions.
impl Expr {
    /// Replaces each column with the expression that `replacement` returns for the column's index.
    pub fn substitute(&self, replacement: &impl Fn(usize) -> Expr) -> Expr {
        match self.node() {
            ExprNode::Column(index) => replacement(*index),
            ExprNode::Constant(_) => self.clone(),
            ExprNode::Apply(op, operands) => {
                let operands = operands.iter().map(|operand| operand.substitute(replacement)).collect();
                Expr::apply(op.clone(), operands, self.ty())
            }
        }
    }

    /// Rewrites the expression as a function of some known expressions, such as the keys of a GROUP BY.
    ///
    /// Each pair in `known` is an expression and its replacement. For example, with the pair `(time/60, #0)`, the
    /// expression `time/60 * 60` becomes `#0 * 60`. The error is the index of a column that is used outside all the
    /// known expressions.
    pub fn in_terms_of(&self, known: &[(Expr, Expr)]) -> Result<Expr, usize> {
        let replacement = || known.iter().find(|(expr, _)| expr == self).map(|(_, replacement)| replacement.clone());
        match self.node() {
            // A constant stays a constant, even if it equals a known expression.
            ExprNode::Constant(_) => Ok(self.clone()),
            ExprNode::Column(index) => replacement().ok_or(*index),
            ExprNode::Apply(op, operands) => {
                if let Some(replacement) = replacement() {
                    return Ok(replacement);
                }
                let operands = operands.iter().map(|operand| operand.in_terms_of(known)).collect::<Result<_, _>>()?;
                Ok(Expr::apply(op.clone(), operands, self.ty()))
            }
        }
    }
}

/// Printing expressions.
impl Expr {
    /// Writes the expression in GSQL syntax. `column_name` returns the name of the column with a given index.
    pub fn to_gsql(&self, column_name: &impl Fn(usize) -> String) -> String {
        let (op, operands) = match self.node() {
            ExprNode::Column(index) => return column_name(*index),
            ExprNode::Constant(value) => return value.to_string(),
            ExprNode::Apply(op, operands) => (op, operands),
        };
        let terms = || operands.iter().map(|operand| operand.to_gsql_operand(column_name)).collect::<Vec<_>>();
        let arguments = || operands.iter().map(|operand| operand.to_gsql(column_name)).collect::<Vec<_>>();
        let infix = |symbol: &str| terms().join(&format!(" {symbol} "));
        let only_operand = || operands[0].to_gsql_operand(column_name);
        match op {
            Op::Arithmetic(op) => infix(op.symbol()),
            Op::Compare(op) => infix(op.symbol()),
            Op::And => infix("AND"),
            Op::Or => infix("OR"),
            Op::Mask => infix("&"),
            Op::Not => format!("NOT {}", only_operand()),
            Op::IsNull => format!("{} IS NULL", only_operand()),
            Op::ToFloat => format!("1.0 * {}", only_operand()),
            Op::In(ranges) => format!("{} IN ({})", only_operand(), format_ranges(ranges)),
            Op::Quality => "quality()".into(),
            Op::SampleRate => "sample_rate()".into(),
            Op::WindowEnd => "window".into(),
            Op::ObservedSeconds => format!("seconds({})", arguments().join(", ")),
            Op::Call(call) if *call.name == *CASE => format_case(&arguments()),
            Op::Call(call) => format!("{}({})", call.name, arguments().join(", ")),
        }
    }

    /// Writes the expression as the operand of an operator, in parentheses if it is an operator itself.
    fn to_gsql_operand(&self, column_name: &impl Fn(usize) -> String) -> String {
        let text = self.to_gsql(column_name);
        match self.node() {
            ExprNode::Column(_) | ExprNode::Constant(_) | ExprNode::Apply(Op::Call(_), _) => text,
            ExprNode::Apply(..) => format!("({text})"),
        }
    }
}

/// Writes a CASE, whose arguments are pairs of a condition and a result, followed by the ELSE result.
fn format_case(arguments: &[String]) -> String {
    let (pairs, otherwise) = arguments.as_chunks::<2>();
    let branches: String = pairs.iter().map(|[condition, result]| format!("WHEN {condition} THEN {result} ")).collect();
    format!("CASE {branches}ELSE {} END", otherwise.concat())
}

fn format_ranges(ranges: &[(Value, Value)]) -> String {
    let format_range =
        |(low, high): &(Value, Value)| if low == high { low.to_string() } else { format!("{low} to {high}") };
    ranges.iter().map(format_range).collect::<Vec<_>>().join(", ")
}
