//! Compiles expressions into the steps of a [`Program`](super::Program).
//!
//! A subexpression that occurs more than once becomes a single step. For example, the two expressions `len * 8` and
//! `len * 8 + ttl` compile to three steps:
//!
//! ```text
//! step 0   the constant 8
//! step 1   len * step 0
//! step 2   step 1 + ttl
//! ```
//!
//! A *value step* computes a column. A *condition step* computes a boolean expression as two bitmasks. A boolean is
//! converted from one form to the other only where a step needs the other form.

use std::collections::HashMap;

use super::range_set::RangeSet;
use crate::sql::physical::{Expr, ExprNode, Op};
use crate::sql::scalar::conditional::{CASE, COALESCE};
use crate::types::arithmetic::Arithmetic;
use crate::types::{RangeTest, Type, Value};

/// Identifies the column that holds the values of an expression.
#[derive(Clone, Copy)]
pub enum Operand {
    /// The input column with this index.
    Input(usize),
    /// The result of the value step with this index.
    Step(usize),
}

/// Identifies a condition step.
#[derive(Clone, Copy)]
pub struct ConditionId(pub(super) usize);

pub enum ValueStep {
    Constant(Value),
    /// One of two inline constants: the first where the condition is true, and otherwise the second.
    Choice {
        condition: ConditionId,
        ty: Type,
        words: [i64; 2],
    },
    /// The boolean column of a condition.
    FromCondition(ConditionId),
    /// A division of integers by a positive constant, such as the one that finds a time's window.
    Quotient {
        op: Arithmetic,
        dividend: Operand,
        divisor: i64,
        ty: Type,
    },
    Apply {
        op: Op,
        operands: Vec<Operand>,
        ty: Type,
    },
}

pub enum ConditionStep {
    /// The condition that a boolean column is true.
    FromColumn(Operand),
    /// A comparison with a constant, such as `destPort = 80` or `flags & 2 != 0`, fused into a single pass.
    RangeTest {
        subject: Operand,
        test: RangeTest,
    },
    In {
        subject: Operand,
        set: Box<RangeSet>,
    },
    Constant(Option<bool>),
    IsNull(Operand),
    IsUnknown(ConditionId),
    Not(ConditionId),
    /// The OR of the terms if `is_or` is set, and otherwise their AND.
    Connective {
        is_or: bool,
        terms: Vec<ConditionId>,
    },
    Coalesce(Vec<ConditionId>),
    /// Pairs of a condition and a result, followed by the ELSE result.
    Case(Vec<ConditionId>),
}

/// A step, and what is known about its cost.
pub struct Step<T> {
    pub kind: T,
    /// Whether the step or one of its operands calls a function, and so should see as few rows as possible.
    pub has_call: bool,
    /// Whether several expressions use the step.
    pub is_shared: bool,
}

/// The steps of a program. A step reads only input columns and the results of steps that were added before it.
#[derive(Default)]
pub struct Steps {
    pub values: Vec<Step<ValueStep>>,
    pub conditions: Vec<Step<ConditionStep>>,
    /// The expressions that already have a step.
    value_indexes: HashMap<Expr, usize>,
    condition_indexes: HashMap<Expr, usize>,
}

/// Returns whether a boolean expression is computed by a condition step of its own, and not from a column.
fn is_native_condition(expr: &Expr) -> bool {
    let ExprNode::Apply(op, _) = expr.node() else { return false };
    let is_conditional = expr.as_call_of(CASE).or(expr.as_call_of(COALESCE)).is_some();
    matches!(op, Op::And | Op::Or | Op::Not | Op::IsNull | Op::In(_))
        || expr.as_range_test().is_some()
        || (is_conditional && expr.ty() == Type::Boolean)
}

/// Returns the condition and the two results of a CASE that chooses between two inline constants.
fn as_choice(expr: &Expr) -> Option<(&Expr, [i64; 2])> {
    let [condition, first, second] = expr.as_call_of(CASE)? else { return None };
    Some((condition, [first.as_constant()?.as_word()?, second.as_constant()?.as_word()?]))
}

impl Steps {
    fn has_call(&self, operand: Operand) -> bool {
        matches!(operand, Operand::Step(index) if self.values[index].has_call)
    }

    fn any_has_call(&self, conditions: &[ConditionId]) -> bool {
        conditions.iter().any(|condition| self.conditions[condition.0].has_call)
    }

    pub fn add_value(&mut self, expr: &Expr) -> Operand {
        if let Some(&index) = self.value_indexes.get(expr) {
            self.values[index].is_shared = true;
            return Operand::Step(index);
        }
        let ty = expr.ty();
        let kind = match expr.node() {
            ExprNode::Column(index) => return Operand::Input(*index),
            ExprNode::Constant(value) => ValueStep::Constant(value.clone()),
            _ if is_native_condition(expr) => ValueStep::FromCondition(self.add_condition(expr)),
            ExprNode::Apply(op, operands) => {
                match (as_choice(expr), op, operands.get(1).and_then(Expr::as_integer_constant)) {
                    (Some((condition, words)), ..) => {
                        ValueStep::Choice { condition: self.add_condition(condition), ty, words }
                    }
                    (_, &Op::Arithmetic(op @ (Arithmetic::Divide | Arithmetic::FloorDivide)), Some(divisor @ 1..))
                        if ty != Type::Float =>
                    {
                        ValueStep::Quotient { op, dividend: self.add_value(&operands[0]), divisor, ty }
                    }
                    _ => ValueStep::Apply {
                        op: op.clone(),
                        operands: operands.iter().map(|operand| self.add_value(operand)).collect(),
                        ty,
                    },
                }
            }
        };
        let has_call = match &kind {
            ValueStep::Constant(_) => false,
            ValueStep::Choice { condition, .. } | ValueStep::FromCondition(condition) => {
                self.any_has_call(&[*condition])
            }
            ValueStep::Quotient { dividend, .. } => self.has_call(*dividend),
            ValueStep::Apply { op, operands, .. } => {
                matches!(op, Op::Call(_)) || operands.iter().any(|&operand| self.has_call(operand))
            }
        };
        self.values.push(Step { kind, has_call, is_shared: false });
        self.value_indexes.insert(expr.clone(), self.values.len() - 1);
        Operand::Step(self.values.len() - 1)
    }

    pub fn add_condition(&mut self, expr: &Expr) -> ConditionId {
        if let Some(&index) = self.condition_indexes.get(expr) {
            self.conditions[index].is_shared = true;
            return ConditionId(index);
        }
        let kind = self.compile_condition(expr);
        let has_call = match &kind {
            ConditionStep::Constant(_) => false,
            ConditionStep::FromColumn(subject)
            | ConditionStep::RangeTest { subject, .. }
            | ConditionStep::In { subject, .. }
            | ConditionStep::IsNull(subject) => self.has_call(*subject),
            ConditionStep::IsUnknown(term) | ConditionStep::Not(term) => self.any_has_call(&[*term]),
            ConditionStep::Connective { terms, .. } | ConditionStep::Coalesce(terms) | ConditionStep::Case(terms) => {
                self.any_has_call(terms)
            }
        };
        self.conditions.push(Step { kind, has_call, is_shared: false });
        self.condition_indexes.insert(expr.clone(), self.conditions.len() - 1);
        ConditionId(self.conditions.len() - 1)
    }

    fn add_conditions(&mut self, exprs: &[Expr]) -> Vec<ConditionId> {
        exprs.iter().map(|expr| self.add_condition(expr)).collect()
    }

    /// Adds the terms of an AND or an OR, with those that call no function first, so that calls see the fewest rows.
    pub fn add_terms(&mut self, exprs: &[Expr]) -> Vec<ConditionId> {
        let mut terms = self.add_conditions(exprs);
        terms.sort_by_key(|term| self.conditions[term.0].has_call);
        terms
    }

    fn compile_condition(&mut self, expr: &Expr) -> ConditionStep {
        if let Some((subject, test)) = expr.as_range_test() {
            return ConditionStep::RangeTest { subject: self.add_value(subject), test };
        }
        match expr.node() {
            ExprNode::Constant(value) => ConditionStep::Constant(value.as_word().map(|word| word != 0)),
            ExprNode::Apply(op, operands) if is_native_condition(expr) => match op {
                Op::And | Op::Or => ConditionStep::Connective { is_or: *op == Op::Or, terms: self.add_terms(operands) },
                Op::Not => ConditionStep::Not(self.add_condition(&operands[0])),
                Op::IsNull if is_native_condition(&operands[0]) => {
                    ConditionStep::IsUnknown(self.add_condition(&operands[0]))
                }
                Op::IsNull => ConditionStep::IsNull(self.add_value(&operands[0])),
                Op::In(ranges) => {
                    ConditionStep::In { subject: self.add_value(&operands[0]), set: Box::new(RangeSet::new(ranges)) }
                }
                _ if expr.as_call_of(CASE).is_some() => ConditionStep::Case(self.add_conditions(operands)),
                _ => ConditionStep::Coalesce(self.add_conditions(operands)),
            },
            _ => ConditionStep::FromColumn(self.add_value(expr)),
        }
    }
}
