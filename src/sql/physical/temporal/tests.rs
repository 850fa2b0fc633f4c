//! Checks the analysis of temporal expressions against direct evaluation.

use proptest::prelude::*;

use super::function::Temporal;
use crate::sql::physical::expr::{Expr, Op};
use crate::types::Type;
use crate::types::arithmetic::Arithmetic;
use crate::types::time::SECOND;

/// The operators that keep an expression temporal when the right operand is a positive constant.
const MONOTONIC_OPS: [Arithmetic; 6] = [
    Arithmetic::Add,
    Arithmetic::Subtract,
    Arithmetic::Multiply,
    Arithmetic::Divide,
    Arithmetic::ShiftLeft,
    Arithmetic::ShiftRight,
];

/// Analyses the expression that applies each operator and constant in turn to the time in seconds.
fn analyse(steps: &[(Arithmetic, i64)]) -> Option<Temporal> {
    let mut expr = Expr::column(0, Type::Integer);
    for &(op, constant) in steps {
        expr = Expr::apply(Op::Arithmetic(op), vec![expr, Expr::integer(constant)], Type::Integer);
    }
    Temporal::from_expr(&expr, &|_| Some(Temporal::event_time(SECOND)))
}

/// Evaluates the same expression for a packet at `time`.
fn evaluate(steps: &[(Arithmetic, i64)], time: i64) -> i64 {
    steps.iter().fold(time / SECOND, |value, &(op, constant)| op.apply_to_integers(value, constant).unwrap())
}

proptest! {
    #[test]
    fn a_window_ends_exactly_when_its_expression_next_increases(
        steps in prop::collection::vec((prop::sample::select(&MONOTONIC_OPS[..]), 1..7i64), 0..5),
        time in 0..40 * SECOND,
    ) {
        let temporal = analyse(&steps).unwrap();
        let value = evaluate(&steps, time);
        prop_assert_eq!(temporal.value_at(time), value);
        let end = temporal.window_end_at(time);
        prop_assert_eq!(evaluate(&steps, end - 1), value);
        prop_assert!(evaluate(&steps, end) > value);
    }
}

#[test]
fn an_expression_that_decreases_or_overflows_is_not_temporal() {
    assert!(analyse(&[(Arithmetic::Multiply, -1)]).is_none());
    assert!(analyse(&[(Arithmetic::Remainder, 60)]).is_none());
    assert!(analyse(&[(Arithmetic::Multiply, 1 << 40)]).is_none());
}
