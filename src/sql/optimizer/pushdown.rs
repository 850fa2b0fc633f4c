//! A test that every packet passes if any query wants it, simple enough for a filter in the kernel.
//!
//! What it cannot express counts as true, so it may pass more than is wanted, and never less.

use crate::packet::{PushdownPredicate, Source, layer};
use crate::sql::physical::{Expr, Kind, Op, Origin, Plan};
use crate::types::arithmetic::Comparison;
use crate::types::{RangeTest, Type, Value};

/// A longer list would crowd the rest out of the kernel's filter.
const MAX_RANGES: usize = 64;

const ALWAYS: PushdownPredicate = PushdownPredicate::All(Vec::new());

impl PushdownPredicate {
    pub fn by(plan: &Plan) -> PushdownPredicate {
        let mut terms = Vec::new();
        for edge in &plan.edges {
            if let Some(layers @ 1..) = edge.source().map(Source::carriers) {
                crate::sql::physical::position_or_push(&mut terms, PushdownPredicate::Layers(layers));
            } else if let Origin::Packets(stream) = edge.origin
                && stream.source == Source::Frames
            {
                let conditions = edge.filter.iter().map(|condition| PushdownPredicate::where_is(true, condition));
                crate::sql::physical::position_or_push(
                    &mut terms,
                    PushdownPredicate::All(
                        [PushdownPredicate::Layers(stream.layers)].into_iter().chain(conditions).collect(),
                    ),
                );
            }
        }
        PushdownPredicate::Any(terms)
    }

    /// It holds wherever the condition has this value, and so is not NULL.
    fn where_is(value: bool, condition: &Expr) -> PushdownPredicate {
        let of_field = |subject: &Expr, test: RangeTest| match subject.kind() {
            Kind::Column(field) => {
                PushdownPredicate::Field(*field, RangeTest { is_within: test.is_within == value, ..test })
            }
            _ => ALWAYS,
        };
        if let Some((subject, test)) = condition.as_range_test() {
            return of_field(subject, test);
        }
        match condition.kind() {
            Kind::Column(_) => of_field(condition, RangeTest { mask: -1, low: 1, high: 1, is_within: true }),
            Kind::Apply(Op::Not, operands) => PushdownPredicate::where_is(!value, &operands[0]),
            Kind::Apply(op @ (Op::And | Op::Or), terms) => {
                let terms = terms.iter().map(|term| PushdownPredicate::where_is(value, term)).collect();
                if (*op == Op::And) == value { PushdownPredicate::All(terms) } else { PushdownPredicate::Any(terms) }
            }
            Kind::Apply(Op::In(ranges), operands) => PushdownPredicate::among(value, &operands[0], ranges),
            Kind::Apply(Op::Compare(op @ (Comparison::Equal | Comparison::NotEqual)), operands) => {
                let constant = |at: usize| Some((&operands[1 - at], operands[at].value()?.clone()));
                constant(0).or(constant(1)).map_or(ALWAYS, |(subject, constant)| {
                    PushdownPredicate::among(
                        value == (*op == Comparison::Equal),
                        subject,
                        &[(constant.clone(), constant)],
                    )
                })
            }
            _ => ALWAYS,
        }
    }

    fn among(is_within: bool, subject: &Expr, ranges: &[(Value, Value)]) -> PushdownPredicate {
        let (Kind::Column(field), Type::Integer | Type::Address) = (subject.kind(), subject.ty()) else {
            return ALWAYS;
        };
        if ranges.len() > MAX_RANGES {
            return ALWAYS;
        }
        let term = |(low, high): &(Value, Value)| match (low.word(), high.word()) {
            (Some(low), Some(high)) => PushdownPredicate::Field(*field, RangeTest { mask: -1, low, high, is_within }),
            (None, None) if is_within && subject.ty() == Type::Address => PushdownPredicate::Layers(layer::IPV6),
            _ => ALWAYS,
        };
        let terms = ranges.iter().map(term).collect();
        if is_within { PushdownPredicate::Any(terms) } else { PushdownPredicate::All(terms) }
    }
}
