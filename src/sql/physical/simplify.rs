//! Rewrites the expressions of an edge into equivalent ones that are cheaper to evaluate, and finds the conditions that
//! can never be true.
//!
//! The plan keeps the original expressions, because fingerprints are computed from them, and must not depend on the
//! contents of a lookup table.

use super::edge::Edge;
use super::expr::{Expr, ExprNode, Op};
use crate::packet::Source;
use crate::packet::schema::field;
use crate::sql::scalar::conditional::{self, CASE, COALESCE};
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Type, Value};

/// The results that an expression may have. A value other than a boolean counts as both true and false.
#[derive(Clone, Copy)]
struct Outcomes {
    is_true: bool,
    is_false: bool,
    is_null: bool,
}

impl Outcomes {
    const ANY: Outcomes = Outcomes { is_true: true, is_false: true, is_null: true };
    const NONE: Outcomes = Outcomes { is_true: false, is_false: false, is_null: false };
    const NULL: Outcomes = Outcomes { is_null: true, ..Outcomes::NONE };

    fn exactly(is_true: bool) -> Outcomes {
        Outcomes { is_true, is_false: !is_true, is_null: false }
    }

    fn has_value(self) -> bool {
        self.is_true || self.is_false
    }

    fn negated(self) -> Outcomes {
        Outcomes { is_true: self.is_false, is_false: self.is_true, ..self }
    }

    fn union(self, other: Outcomes) -> Outcomes {
        Outcomes {
            is_true: self.is_true || other.is_true,
            is_false: self.is_false || other.is_false,
            is_null: self.is_null || other.is_null,
        }
    }

    fn and(self, other: Outcomes) -> Outcomes {
        Outcomes { is_true: self.is_true && other.is_true, ..self.union(other) }
    }
}

/// Returns at least the results that an expression can have, whatever its columns hold.
fn outcomes(expr: &Expr) -> Outcomes {
    let (op, operands) = match expr.node() {
        ExprNode::Column(_) => return Outcomes::ANY,
        ExprNode::Constant(value) if value.is_null() => return Outcomes::NULL,
        ExprNode::Constant(value) if value.ty == Type::Boolean => return Outcomes::exactly(value.as_word() == Some(1)),
        ExprNode::Constant(_) => return Outcomes { is_null: false, ..Outcomes::ANY },
        ExprNode::Apply(op, operands) => (op, operands),
    };
    let terms: Vec<Outcomes> = operands.iter().map(outcomes).collect();
    let constants: Vec<_> = operands.iter().filter_map(Expr::as_constant).map(Value::as_scalar).collect();
    match (op, &constants[..]) {
        (Op::And, _) => terms.into_iter().fold(Outcomes::exactly(true), Outcomes::and),
        (Op::Or, _) => terms.into_iter().map(Outcomes::negated).fold(Outcomes::exactly(true), Outcomes::and).negated(),
        (Op::Not, _) => terms[0].negated(),
        (Op::IsNull, _) => Outcomes { is_true: terms[0].is_null, is_false: terms[0].has_value(), is_null: false },
        (Op::Compare(_) | Op::Arithmetic(_) | Op::In(_), _) if !terms.iter().all(|term| term.has_value()) => {
            Outcomes::NULL
        }
        (Op::Compare(op), [left, right]) => Outcomes::exactly(op.holds(left, right)),
        (Op::In(ranges), [value]) => {
            Outcomes::exactly(ranges.iter().any(|(low, high)| low.as_scalar() <= *value && *value <= high.as_scalar()))
        }
        (Op::In(ranges), _) => Outcomes { is_true: !ranges.is_empty(), ..Outcomes::ANY },
        // The results of a CASE are its odd operands and its last operand.
        _ if expr.as_call_of(CASE).is_some() => {
            terms.chunks(2).map(|branch| branch[branch.len() - 1]).fold(Outcomes::NONE, Outcomes::union)
        }
        _ if expr.as_call_of(COALESCE).is_some() => Outcomes {
            is_null: terms.iter().all(|term| term.is_null),
            ..terms.into_iter().fold(Outcomes::NONE, Outcomes::union)
        },
        _ => Outcomes::ANY,
    }
}

impl Expr {
    /// Returns false if the condition is certain to be false or NULL for every row.
    pub fn may_be_true(&self) -> bool {
        outcomes(&self.simplified()).is_true
    }

    /// Returns an expression with the same values that is cheaper to evaluate.
    ///
    /// A test of whether a small table has a key becomes an `IN` with the table's ranges. An empty table and a table
    /// that covers every address then cost no lookup.
    pub fn simplified(&self) -> Expr {
        let ExprNode::Apply(op, operands) = self.node() else { return self.clone() };
        let operands: Vec<Expr> = operands.iter().map(Expr::simplified).collect();
        match (op, &operands[..]) {
            (Op::IsNull, [search]) => {
                if let ExprNode::Apply(Op::Call(call), key) = search.node()
                    && let Some(ranges) = &call.matching_keys
                {
                    let is_found = vec![
                        Expr::predicate(Op::In(ranges.clone()), key.clone()),
                        Expr::constant(Value::boolean(false)),
                    ];
                    return Expr::predicate(Op::Not, [Expr::call(conditional::coalesce(), is_found, Type::Boolean)]);
                }
            }
            // A field that only flow records have is a constant NULL for packets.
            (Op::Call(call), [first, second])
                if *call.name == *COALESCE && first.as_constant().is_some_and(Value::is_null) =>
            {
                return second.clone();
            }
            // Addresses are compared as ranges, which needs no column of constants.
            (Op::Compare(Comparison::Equal), [subject, other]) if subject.ty() == Type::Address => {
                if let Some(address) = other.as_constant().filter(|address| !address.is_null()) {
                    return Expr::predicate(Op::In([(address.clone(), address.clone())].into()), [subject.clone()]);
                }
            }
            _ => {}
        }
        Expr::apply(op.clone(), operands, self.ty())
    }
}

/// Returns an expression for a field of a captured packet that avoids reading a column, if there is one.
fn packet_field(index: usize, ty: Type) -> Expr {
    if index == field::PACKETS {
        return Expr::integer(1);
    }
    let Some(flag) = field::tcp_flag_mask(index) else { return Expr::column(index, ty) };
    let flags = Expr::column(field::FLAGS, Type::Integer);
    let masked = flags.with_arithmetic(Arithmetic::And, Value::integer(flag), Type::Integer);
    Expr::predicate(Op::Compare(Comparison::NotEqual), [masked, Expr::integer(0)])
}

/// Replaces each column with its [`packet_field`].
fn for_packets(expr: &Expr) -> Expr {
    match expr.node() {
        ExprNode::Column(index) => packet_field(*index, expr.ty()),
        ExprNode::Constant(_) => expr.clone(),
        ExprNode::Apply(op, operands) => Expr::apply(op.clone(), operands.iter().map(for_packets).collect(), expr.ty()),
    }
}

impl Edge {
    /// Returns the cheapest known form of an expression over the columns of the edge's origin.
    pub fn simplify(&self, expr: &Expr) -> Expr {
        if self.source() == Some(Source::Frames) { for_packets(expr).simplified() } else { expr.simplified() }
    }

    /// Returns the simplified conditions that a row must satisfy, including those that were pushed down to the edge.
    pub fn simplified_filter(&self) -> Vec<Expr> {
        self.filter.iter().chain(&self.pushed_filter).map(|condition| self.simplify(condition)).collect()
    }

    /// Returns whether no row can pass the edge's filter, as when the filter searches an empty table.
    pub fn is_always_empty(&self) -> bool {
        !self.filter.iter().chain(&self.pushed_filter).all(Expr::may_be_true)
    }
}
