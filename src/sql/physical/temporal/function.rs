//! The representation of a [`Temporal`]: how it is built from expressions and stages, evaluated and inverted.
//!
//! Intermediate values have 128 bits, so that a watermark near the limits of an `i64` can be scaled without overflow.

use std::sync::Arc;

use crate::sql::physical::expr::{Expr, ExprNode, Op};
use crate::sql::physical::unique_list::position_or_push;
use crate::types::Type;
use crate::types::arithmetic::Arithmetic;
use crate::types::calendar::Calendar;
use crate::types::time::{END, MAX_PACKET_TIME, START};

/// A column whose description has more nodes than this is treated as not temporal. The limit bounds the cost of finding
/// the end of a window.
const MAX_NODES: usize = 1024;
/// Two rates whose ratio is this close to 1 are equal, apart from rounding errors.
const RATE_TOLERANCE: f64 = 1e-12;

/// A column, described as a non-decreasing function of event time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Temporal {
    node: Arc<TemporalNode>,
    node_count: usize,
}

/// The outermost step of a [`Temporal`]. Factors and divisors are always positive.
#[derive(Debug, PartialEq, Eq)]
pub enum TemporalNode {
    /// The constant 0, which identifies the single window that covers the whole input.
    WholeInput,
    /// The event time in nanoseconds.
    EventTime,
    Add(Temporal, i128),
    Multiply(Temporal, i128),
    /// Division that rounds towards zero, as `/` does.
    Divide(Temporal, i128),
    /// Division that rounds towards minus infinity, as `>>` does.
    FloorDivide(Temporal, i128),
    /// A timestamp rounded down to the start of its month, or of another period of a calendar.
    Calendar(Temporal, Calendar),
    /// A value that needs rows from two inputs, such as the window of a join. It advances with the slower input.
    Both(Temporal, Temporal),
    /// A column that takes each value from one of two columns, as in a union. It has the values of the faster column,
    /// but a window is complete only when it is complete in both.
    Either(Temporal, Temporal),
    /// A column that has the values of `column`, but whose rows arrive when the same values of `timing` would.
    Delayed {
        column: Temporal,
        timing: Temporal,
    },
    /// A column whose rows pass through a stage. The stage assigns each row to a `pane`, and holds the row until
    /// `release` has passed the value of that pane.
    Held {
        column: Temporal,
        pane: Temporal,
        release: Temporal,
    },
}

/// Describing columns and expressions.
impl Temporal {
    pub(super) fn new(node: TemporalNode) -> Temporal {
        let descendants = match &node {
            TemporalNode::WholeInput | TemporalNode::EventTime => 0,
            TemporalNode::Add(inner, _)
            | TemporalNode::Multiply(inner, _)
            | TemporalNode::Divide(inner, _)
            | TemporalNode::Calendar(inner, _)
            | TemporalNode::FloorDivide(inner, _) => inner.node_count,
            TemporalNode::Both(first, second) | TemporalNode::Either(first, second) => {
                first.node_count + second.node_count
            }
            TemporalNode::Delayed { column, timing } => column.node_count + timing.node_count,
            TemporalNode::Held { column, pane, release } => column.node_count + pane.node_count + release.node_count,
        };
        Temporal { node: Arc::new(node), node_count: 1 + descendants }
    }

    pub(in crate::sql::physical) fn node(&self) -> &TemporalNode {
        &self.node
    }

    /// Describes the absence of windows: there is a single window, which ends with the input.
    pub fn whole_input() -> Temporal {
        Temporal::new(TemporalNode::WholeInput)
    }

    pub fn is_whole_input(&self) -> bool {
        *self.node == TemporalNode::WholeInput
    }

    /// Describes the event time, counted in units of `unit_ns` nanoseconds.
    pub fn event_time(unit_ns: i64) -> Temporal {
        let time = Temporal::new(TemporalNode::EventTime);
        if unit_ns == 1 { time } else { Temporal::new(TemporalNode::Divide(time, unit_ns.into())) }
    }

    /// Describes how `expr` grows with time. Returns `None` if the expression is not known to be non-decreasing.
    ///
    /// This function understands integer arithmetic with constants. It calls `describe_leaf` for anything else, such as
    /// a column.
    pub fn from_expr(expr: &Expr, describe_leaf: &impl Fn(&Expr) -> Option<Temporal>) -> Option<Temporal> {
        if let ExprNode::Apply(Op::Call(call), operands) = expr.node()
            && let Some(calendar) = &call.calendar
        {
            let inner = Temporal::from_expr(&operands[0], describe_leaf)?;
            return Some(Temporal::new(TemporalNode::Calendar(inner, calendar.clone())));
        }
        let Some((op, mut left, mut right)) = expr.as_arithmetic().filter(|_| expr.ty() != Type::Float) else {
            return describe_leaf(expr).filter(|temporal| temporal.node_count <= MAX_NODES);
        };
        let is_commutative = matches!(op, Arithmetic::Add | Arithmetic::Multiply);
        if is_commutative && left.as_constant().is_some() {
            std::mem::swap(&mut left, &mut right);
        }
        let inner = Temporal::from_expr(left, describe_leaf)?;
        let result = match (op, right.as_arithmetic()) {
            // `time - time % 60` is the start of the minute, which is the same as `time / 60 * 60`.
            (Arithmetic::Subtract, Some((Arithmetic::Remainder, dividend, divisor))) if dividend == left => {
                let divisor = i128::from(divisor.as_integer_constant().filter(|&divisor| divisor > 0)?);
                let quotient = Temporal::new(TemporalNode::Divide(inner, divisor));
                Temporal::new(TemporalNode::Multiply(quotient, divisor))
            }
            _ => inner.apply_constant(op, right.as_integer_constant()?.into())?,
        };
        // An expression that overflows becomes NULL, and so stops growing.
        (!result.can_overflow()).then_some(result)
    }

    /// Describes `self op constant`, if that operation preserves the order of values.
    fn apply_constant(self, op: Arithmetic, constant: i128) -> Option<Temporal> {
        Some(match (op, constant) {
            (Arithmetic::Add, _) => self.plus(constant),
            (Arithmetic::Subtract, _) => self.plus(-constant),
            (Arithmetic::Multiply, 1..) => Temporal::new(TemporalNode::Multiply(self, constant)),
            (Arithmetic::Divide, 1..) => Temporal::new(TemporalNode::Divide(self, constant)),
            (Arithmetic::FloorDivide, 1..) => Temporal::new(TemporalNode::FloorDivide(self, constant)),
            (Arithmetic::ShiftLeft, 0..63) => Temporal::new(TemporalNode::Multiply(self, 1 << constant)),
            (Arithmetic::ShiftRight, 0..63) => Temporal::new(TemporalNode::FloorDivide(self, 1 << constant)),
            _ => return None,
        })
    }

    /// Whether the value exceeds 64 bits at any time that a packet can have. The function never decreases, so only the
    /// two ends of that range need to be checked.
    fn can_overflow(&self) -> bool {
        [1, i128::from(MAX_PACKET_TIME)].into_iter().any(|time| i64::try_from(self.max_value_before(time + 1)).is_err())
    }

    /// Describes this column with a constant added. Consecutive offsets are merged, so that equal functions compare as
    /// equal.
    pub fn plus(&self, term: i128) -> Temporal {
        let (base, offset) = self.split_offset();
        match offset + term {
            0 => base.clone(),
            total => Temporal::new(TemporalNode::Add(base.clone(), total)),
        }
    }

    /// Splits the function into a base and the constant that is added to the base.
    fn split_offset(&self) -> (&Temporal, i128) {
        if let TemporalNode::Add(base, offset) = self.node() { (base, *offset) } else { (self, 0) }
    }
}

/// Describing the effects of stages and unions.
impl Temporal {
    /// Describes the window of a join that equates this column with `other`. The result has this column's values, and a
    /// value is complete when it is complete on both sides.
    pub fn both(&self, other: &Temporal) -> Temporal {
        let first = self.timing();
        let second = other.timing();
        let (first_base, first_offset) = first.split_offset();
        let (second_base, second_offset) = second.split_offset();
        let slower = if first_base == second_base {
            first_base.plus(first_offset.min(second_offset))
        } else {
            Temporal::new(TemporalNode::Both(first, second))
        };
        self.delayed_to(&slower)
    }

    /// Describes a column whose value in each row comes either from this column or from `other`.
    pub fn either(&self, other: &Temporal) -> Temporal {
        if self == other { self.clone() } else { Temporal::new(TemporalNode::Either(self.clone(), other.clone())) }
    }

    /// Merges the descriptions of several columns with `combine`, which is [`Temporal::both`] or [`Temporal::either`].
    ///
    /// Returns `None` if there are no columns, if any of them is not temporal, or if they grow at different rates.
    pub fn combine_all(
        columns: impl Iterator<Item = Option<Temporal>>,
        combine: fn(&Temporal, &Temporal) -> Temporal,
    ) -> Option<Temporal> {
        let mut distinct: Vec<Temporal> = Vec::new();
        for column in columns {
            let column = column?;
            if let Some(first) = distinct.first()
                && *first != column
                && !first.has_same_rate(&column)
            {
                return None;
            }
            position_or_push(&mut distinct, column);
        }
        let combined = distinct.into_iter().reduce(|combined, next| combine(&combined, &next))?;
        (combined.node_count <= MAX_NODES).then_some(combined)
    }

    /// Describes a column that has this column's values, but whose rows arrive when the same values of `other` would.
    pub fn delayed_to(&self, other: &Temporal) -> Temporal {
        let column = self.undelayed();
        let timing = other.timing();
        if column == timing { column } else { Temporal::new(TemporalNode::Delayed { column, timing }) }
    }

    /// Describes this column after it has passed through a stage. The stage assigns each row to a `pane`, and holds the
    /// row until `release` has passed the value of that pane.
    pub fn held_by_stage(&self, pane: &Temporal, release: &Temporal) -> Temporal {
        Temporal::new(TemporalNode::Held { column: self.clone(), pane: pane.clone(), release: release.clone() })
    }

    /// Returns the function that determines when this column's rows arrive.
    fn timing(&self) -> Temporal {
        match self.node() {
            TemporalNode::Delayed { timing, .. } => timing.clone(),
            TemporalNode::Add(inner, term) => inner.timing().plus(*term),
            _ => self.clone(),
        }
    }

    /// Returns the column's value as a plain function of event time, without the delays that stages have added.
    pub fn undelayed(&self) -> Temporal {
        match self.node() {
            TemporalNode::WholeInput | TemporalNode::EventTime => self.clone(),
            TemporalNode::Both(column, _)
            | TemporalNode::Either(column, _)
            | TemporalNode::Delayed { column, .. }
            | TemporalNode::Held { column, .. } => column.undelayed(),
            TemporalNode::Calendar(inner, calendar) => {
                Temporal::new(TemporalNode::Calendar(inner.undelayed(), calendar.clone()))
            }
            TemporalNode::Add(inner, term) => Temporal::new(TemporalNode::Add(inner.undelayed(), *term)),
            TemporalNode::Multiply(inner, factor) => Temporal::new(TemporalNode::Multiply(inner.undelayed(), *factor)),
            TemporalNode::Divide(inner, divisor) => Temporal::new(TemporalNode::Divide(inner.undelayed(), *divisor)),
            TemporalNode::FloorDivide(inner, divisor) => {
                Temporal::new(TemporalNode::FloorDivide(inner.undelayed(), *divisor))
            }
        }
    }
}

/// Evaluating and inverting the function.
impl Temporal {
    /// Returns the column's value for a packet at `time`. If stages delay the column, this is the greatest value that
    /// any row can have had by that time.
    pub fn value_at(&self, time: i64) -> i64 {
        saturate(self.max_value_before(i128::from(time) + 1))
    }

    /// Returns the watermark at which every row with a value of at most `value` has arrived.
    pub fn end_of_value(&self, value: i64) -> i64 {
        saturate(self.completion_time(value.into()))
    }

    /// Returns the average amount by which the column grows in a nanosecond.
    pub fn rate_per_ns(&self) -> f64 {
        match self.node() {
            TemporalNode::WholeInput => 0.0,
            TemporalNode::EventTime => 1.0,
            TemporalNode::Multiply(inner, factor) => inner.rate_per_ns() * *factor as f64,
            TemporalNode::Divide(inner, divisor) | TemporalNode::FloorDivide(inner, divisor) => {
                inner.rate_per_ns() / *divisor as f64
            }
            TemporalNode::Add(column, _)
            | TemporalNode::Calendar(column, _)
            | TemporalNode::Both(column, _)
            | TemporalNode::Either(column, _)
            | TemporalNode::Delayed { column, .. }
            | TemporalNode::Held { column, .. } => column.rate_per_ns(),
        }
    }

    /// Whether the two columns grow at the same rate. Only then does an equality between them bound the time between
    /// two matching rows.
    pub fn has_same_rate(&self, other: &Temporal) -> bool {
        (self.rate_per_ns() / other.rate_per_ns() - 1.0).abs() < RATE_TOLERANCE
    }

    /// Returns the greatest value among the rows that can have arrived before `watermark`.
    fn max_value_before(&self, watermark: i128) -> i128 {
        match self.node() {
            TemporalNode::WholeInput => 0,
            TemporalNode::EventTime => watermark.saturating_sub(1),
            TemporalNode::Calendar(inner, calendar) => {
                calendar.period_at(saturate(inner.max_value_before(watermark)))[0].into()
            }
            TemporalNode::Add(inner, term) => inner.max_value_before(watermark).saturating_add(*term),
            TemporalNode::Multiply(inner, factor) => inner.max_value_before(watermark).saturating_mul(*factor),
            TemporalNode::Divide(inner, divisor) => inner.max_value_before(watermark) / divisor,
            TemporalNode::FloorDivide(inner, divisor) => inner.max_value_before(watermark).div_euclid(*divisor),
            TemporalNode::Both(first, second) => {
                first.max_value_before(watermark).min(second.max_value_before(watermark))
            }
            TemporalNode::Either(first, second) => {
                first.max_value_before(watermark).max(second.max_value_before(watermark))
            }
            TemporalNode::Delayed { timing, .. } => timing.max_value_before(watermark),
            TemporalNode::Held { column, .. } => column.max_value_before(watermark),
        }
    }

    /// Returns the watermark at which every row with a value of at most `value` has arrived.
    ///
    /// Each arithmetic step finds the greatest inner value whose result is at most `value`. For example, `x / 60` is at
    /// most 2 as long as `x` is at most 2 * 60 + 59.
    fn completion_time(&self, value: i128) -> i128 {
        match self.node() {
            TemporalNode::WholeInput => END.into(),
            TemporalNode::EventTime => value.saturating_add(1),
            TemporalNode::Calendar(inner, calendar) => {
                inner.completion_time(i128::from(calendar.period_at(saturate(value))[1]) - 1)
            }
            TemporalNode::Add(inner, term) => inner.completion_time(value.saturating_sub(*term)),
            TemporalNode::Multiply(inner, factor) => inner.completion_time(value.div_euclid(*factor)),
            // A negative quotient is rounded up, so its greatest dividend is the exact multiple.
            TemporalNode::Divide(inner, divisor) if value < 0 => inner.completion_time(value.saturating_mul(*divisor)),
            TemporalNode::Divide(inner, divisor) | TemporalNode::FloorDivide(inner, divisor) => {
                inner.completion_time(value.saturating_mul(*divisor).saturating_add(divisor - 1))
            }
            TemporalNode::Both(first, second) | TemporalNode::Either(first, second) => {
                first.completion_time(value).max(second.completion_time(value))
            }
            TemporalNode::Delayed { timing, .. } => timing.completion_time(value),
            TemporalNode::Held { column, pane, release } => {
                let last_pane = pane.max_value_before(column.completion_time(value));
                release.completion_time(last_pane)
            }
        }
    }
}

/// Converts a time or a value to 64 bits, limiting it to the range from [`START`] to [`END`].
pub(super) fn saturate(wide: i128) -> i64 {
    wide.clamp(START.into(), END.into()) as i64
}
