//! Derives a predicate on packets that is simple enough to run as a filter in the kernel.
//!
//! The predicate is conservative. A condition that it cannot express counts as true, so the predicate may accept
//! packets that no query needs, but it never rejects a packet that a query needs.

use crate::packet::{PushdownPredicate, Source, layer};
use crate::sql::physical::{Edge, Expr, ExprNode, Op, Origin, Plan, position_or_push};
use crate::types::arithmetic::Comparison;
use crate::types::{RangeTest, Type, Value};

/// An IN list with more ranges than this is not pushed down, because it would leave no room in the kernel's filter for
/// the other conditions.
const MAX_RANGES: usize = 64;

/// The predicate that accepts every packet.
const ALWAYS: PushdownPredicate = PushdownPredicate::All(Vec::new());
/// The mask of a [`RangeTest`] that tests the complete value.
const ALL_BITS: i64 = !0;

/// Returns a predicate that is true for every packet that any query of the plan reads.
pub fn pushdown_predicate(plan: &Plan) -> PushdownPredicate {
    let mut alternatives = Vec::new();
    for predicate in plan.edges.iter().filter_map(edge_predicate) {
        position_or_push(&mut alternatives, predicate);
    }
    PushdownPredicate::Any(alternatives)
}

/// Returns a predicate for the packets that an edge needs, or `None` if the edge does not depend on captured packets.
fn edge_predicate(edge: &Edge) -> Option<PushdownPredicate> {
    let Origin::Stream(stream) = edge.origin else { return None };
    let carrier_layers = stream.source.carrier_layers();
    if carrier_layers != 0 {
        // The filter applies to reassembled messages, so every packet that could carry a message is needed.
        return Some(PushdownPredicate::Layers(carrier_layers));
    }
    if stream.source != Source::Frames {
        return None;
    }
    let mut terms = vec![PushdownPredicate::Layers(stream.layers)];
    terms.extend(edge.filter.iter().map(|condition| translate_condition(condition, true)));
    Some(PushdownPredicate::All(terms))
}

/// Returns a predicate that is true for every packet for which `condition` has the value `expected`.
///
/// NOT is handled by flipping `expected`. Negating the predicate would be wrong, because the predicate may accept too
/// much, and because a NULL condition is neither true nor false.
fn translate_condition(condition: &Expr, expected: bool) -> PushdownPredicate {
    if let Some((subject, test)) = condition.as_range_test() {
        return translate_range_test(subject, test, expected);
    }
    match condition.node() {
        ExprNode::Column(_) => {
            let is_true = RangeTest { mask: ALL_BITS, low: 1, high: 1, is_within: true };
            translate_range_test(condition, is_true, expected)
        }
        ExprNode::Apply(Op::Not, operands) => translate_condition(&operands[0], !expected),
        ExprNode::Apply(op @ (Op::And | Op::Or), terms) => {
            let terms = terms.iter().map(|term| translate_condition(term, expected)).collect();
            // By De Morgan's laws, a false OR needs all its terms to be false, and a false AND needs any of them.
            let needs_all_terms = (*op == Op::And) == expected;
            if needs_all_terms { PushdownPredicate::All(terms) } else { PushdownPredicate::Any(terms) }
        }
        ExprNode::Apply(Op::In(ranges), operands) => translate_membership(&operands[0], ranges, expected),
        // A comparison of addresses is not a range test, because an address may not fit in a word.
        ExprNode::Apply(Op::Compare(op @ (Comparison::Equal | Comparison::NotEqual)), operands) => {
            let (subject, constant) = match (operands[0].as_constant(), operands[1].as_constant()) {
                (Some(constant), _) => (&operands[1], constant),
                (None, Some(constant)) => (&operands[0], constant),
                (None, None) => return ALWAYS,
            };
            let must_be_equal = (*op == Comparison::Equal) == expected;
            translate_membership(subject, &[(constant.clone(), constant.clone())], must_be_equal)
        }
        _ => ALWAYS,
    }
}

/// Returns a predicate that is true whenever `test` on `subject` has the result `expected`.
fn translate_range_test(subject: &Expr, test: RangeTest, expected: bool) -> PushdownPredicate {
    let &ExprNode::Column(field) = subject.node() else { return ALWAYS };
    PushdownPredicate::Field(field, RangeTest { is_within: test.is_within == expected, ..test })
}

/// Returns a predicate that is true whenever `subject` is inside one of the inclusive `ranges`. If `is_within` is
/// false, the predicate is instead true whenever `subject` is outside all of them.
fn translate_membership(subject: &Expr, ranges: &[(Value, Value)], is_within: bool) -> PushdownPredicate {
    let (&ExprNode::Column(field), Type::Integer | Type::Address) = (subject.node(), subject.ty()) else {
        return ALWAYS;
    };
    if ranges.len() > MAX_RANGES {
        return ALWAYS;
    }
    let translate_range = |(low, high): &(Value, Value)| match (low.as_word(), high.as_word()) {
        (Some(low), Some(high)) => PushdownPredicate::Field(field, RangeTest { mask: ALL_BITS, low, high, is_within }),
        // The predicate cannot compare IPv6 addresses, but only an IPv6 packet can be inside a range of them.
        (None, None) if is_within && subject.ty() == Type::Address => PushdownPredicate::Layers(layer::IPV6),
        _ => ALWAYS,
    };
    let terms = ranges.iter().map(translate_range).collect();
    if is_within { PushdownPredicate::Any(terms) } else { PushdownPredicate::All(terms) }
}
