//! Temporal columns: how a column grows with time, and so when its windows end.

use std::sync::Arc;

use super::expr::{Expr, position_or_push};
use super::signature::{Signature, Signed};
use crate::types::arithmetic::Arithmetic;
use crate::types::time::{END, LATEST, SECOND, START};
use crate::types::{Type, Value};

/// Beyond this many steps a column is taken not to be temporal, which bounds the cost of a window.
const MAX_STEPS: usize = 1024;
const USUAL_TIME: i64 = 1_700_000_000 * SECOND;

/// A column as a function of event time that never decreases.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Temporal {
    shape: Arc<Shape>,
    steps: usize,
}

#[derive(Debug, PartialEq, Eq)]
enum Shape {
    /// Always 0: the key of the window that is the whole input.
    Never,
    Time,
    Add(Temporal, i128),
    Multiply(Temporal, i128),
    /// Towards zero, as `/` is.
    Divide(Temporal, i128),
    /// Towards minus infinity, as `>>` is.
    FloorDivide(Temporal, i128),
    /// The key of a join, whose window ends when it has on both sides.
    Both(Temporal, Temporal),
    /// A column that is now the one and now the other.
    Either(Temporal, Temporal),
    /// A column that is the first, and whose rows come only when they would for the second.
    Delayed(Temporal, Temporal),
    /// A column whose rows a stage holds, filed under `key`, until `closes` says that key has ended.
    Held {
        column: Temporal,
        key: Temporal,
        closes: Temporal,
    },
}

impl Signed for Temporal {
    fn sign(&self, out: &mut Signature) {
        match &*self.shape {
            Shape::Never => out.add(&[&"never"]),
            Shape::Time => out.add(&[&"time"]),
            Shape::Add(inner, term) => out.add(&[&"add", inner, term]),
            Shape::Multiply(inner, factor) => out.add(&[&"multiply", inner, factor]),
            Shape::Divide(inner, divisor) => out.add(&[&"divide", inner, divisor]),
            Shape::FloorDivide(inner, divisor) => out.add(&[&"floor divide", inner, divisor]),
            Shape::Both(a, b) => out.add(&[&"both", a, b]),
            Shape::Either(a, b) => out.add(&[&"either", a, b]),
            Shape::Delayed(a, b) => out.add(&[&"delayed", a, b]),
            Shape::Held { column, key, closes } => out.add(&[&"held", column, key, closes]),
        }
    }
}

impl Temporal {
    fn new(shape: Shape) -> Temporal {
        let steps = 1 + match &shape {
            Shape::Never | Shape::Time => 0,
            Shape::Add(inner, _)
            | Shape::Multiply(inner, _)
            | Shape::Divide(inner, _)
            | Shape::FloorDivide(inner, _) => inner.steps,
            Shape::Both(a, b) | Shape::Either(a, b) | Shape::Delayed(a, b) => a.steps + b.steps,
            Shape::Held { column, key, closes } => column.steps + key.steps + closes.steps,
        };
        Temporal { shape: Arc::new(shape), steps }
    }

    pub fn never() -> Temporal {
        Temporal::new(Shape::Never)
    }

    pub fn is_never(&self) -> bool {
        *self.shape == Shape::Never
    }

    /// The packet's time in units of this many nanoseconds.
    pub fn time(unit: i64) -> Temporal {
        let time = Temporal::new(Shape::Time);
        if unit == 1 { time } else { Temporal::new(Shape::Divide(time, unit.into())) }
    }

    /// How `expr` grows with time, if it does, given how its parts that are no arithmetic do.
    pub fn of(expr: &Expr, leaf: &impl Fn(&Expr) -> Option<Temporal>) -> Option<Temporal> {
        let Some((op, mut left, mut right)) = expr.as_arithmetic().filter(|_| expr.ty() != Type::Float) else {
            return leaf(expr).filter(|temporal| temporal.steps <= MAX_STEPS);
        };
        if matches!(op, Arithmetic::Add | Arithmetic::Multiply) && left.value().is_some() {
            (left, right) = (right, left);
        }
        let inner = Temporal::of(left, leaf)?;
        let result = match (op, right.as_arithmetic()) {
            // `time - time % 60` is the start of the minute.
            (Arithmetic::Subtract, Some((Arithmetic::Remainder, same, size))) if same == left => {
                let size = size.whole().filter(|&size| size > 0)?.into();
                Temporal::new(Shape::Multiply(Temporal::new(Shape::Divide(inner, size)), size))
            }
            _ => match (op, i128::from(right.whole()?)) {
                (Arithmetic::Add, n) => inner.plus(n),
                (Arithmetic::Subtract, n) => inner.plus(-n),
                (Arithmetic::Multiply, n @ 1..) => Temporal::new(Shape::Multiply(inner, n)),
                (Arithmetic::Divide, n @ 1..) => Temporal::new(Shape::Divide(inner, n)),
                (Arithmetic::FloorDivide, n @ 1..) => Temporal::new(Shape::FloorDivide(inner, n)),
                (Arithmetic::ShiftLeft, n @ 0..63) => Temporal::new(Shape::Multiply(inner, 1 << n)),
                (Arithmetic::ShiftRight, n @ 0..63) => Temporal::new(Shape::FloorDivide(inner, 1 << n)),
                _ => return None,
            },
        };
        // An expression that could overflow would turn NULL, and stop growing.
        [1, LATEST.into()].iter().all(|&time| i64::try_from(result.peak(time + 1)).is_ok()).then_some(result)
    }

    fn split_offset(&self) -> (&Temporal, i128) {
        if let Shape::Add(inner, offset) = &*self.shape { (inner, *offset) } else { (self, 0) }
    }

    pub fn plus(&self, n: i128) -> Temporal {
        match self.split_offset() {
            (inner, offset) if offset + n == 0 => inner.clone(),
            (inner, offset) => Temporal::new(Shape::Add(inner.clone(), offset + n)),
        }
    }

    /// The key of a join that equates the two.
    pub fn both(&self, other: &Temporal) -> Temporal {
        let (own, other) = (self.timing(), other.timing());
        self.delayed_to(&match (own.split_offset(), other.split_offset()) {
            ((a, x), (b, y)) if a == b => a.plus(x.min(y)),
            _ => Temporal::new(Shape::Both(own, other)),
        })
    }

    /// This column, with its rows coming when those of the other would.
    pub fn delayed_to(&self, other: &Temporal) -> Temporal {
        let (own, timing) = (self.undelayed(), other.timing());
        if own == timing { own } else { Temporal::new(Shape::Delayed(own, timing)) }
    }

    /// What tells when its rows come.
    fn timing(&self) -> Temporal {
        match &*self.shape {
            Shape::Delayed(_, timing) => timing.clone(),
            Shape::Add(inner, n) => inner.timing().plus(*n),
            _ => self.clone(),
        }
    }

    pub fn either(&self, other: &Temporal) -> Temporal {
        if self == other { self.clone() } else { Temporal::new(Shape::Either(self.clone(), other.clone())) }
    }

    /// Joins them all, if there are some, and all are temporal and of one pace.
    pub fn of_all(
        all: impl Iterator<Item = Option<Temporal>>,
        join: fn(&Temporal, &Temporal) -> Temporal,
    ) -> Option<Temporal> {
        let mut distinct: Vec<Temporal> = Vec::new();
        for temporal in all {
            let temporal =
                temporal.filter(|own| distinct.first().is_none_or(|first| first == own || first.has_pace_of(own)))?;
            position_or_push(&mut distinct, temporal);
        }
        distinct.into_iter().reduce(|all, next| join(&all, &next)).filter(|all| all.steps <= MAX_STEPS)
    }

    /// The same with none of the delays of the stages that it has passed.
    pub fn undelayed(&self) -> Temporal {
        Temporal::new(match &*self.shape {
            Shape::Never | Shape::Time => return self.clone(),
            Shape::Both(first, _)
            | Shape::Either(first, _)
            | Shape::Delayed(first, _)
            | Shape::Held { column: first, .. } => {
                return first.undelayed();
            }
            Shape::Add(inner, n) => Shape::Add(inner.undelayed(), *n),
            Shape::Multiply(inner, n) => Shape::Multiply(inner.undelayed(), *n),
            Shape::Divide(inner, n) => Shape::Divide(inner.undelayed(), *n),
            Shape::FloorDivide(inner, n) => Shape::FloorDivide(inner.undelayed(), *n),
        })
    }

    /// Windows of one length, whose values are `stride` apart, and of which one begins `shift` before 1970.
    pub fn grid(length: i128, shift: i128, stride: i128) -> Temporal {
        let numbered = Temporal::new(Shape::FloorDivide(Temporal::time(1).plus(shift), length));
        Temporal::new(Shape::Multiply(numbered, stride))
    }

    /// The column's windows as they would be if rows came at every moment. They differ from its own
    /// where it cuts up longer windows unevenly, as `tumble(90s)` does those of a minute.
    pub fn regular(&self) -> Temporal {
        let own = self.undelayed();
        own.as_grid().map_or(own, |[length, shift, stride, base]| Temporal::grid(length, shift, stride).plus(base))
    }

    /// The arguments of [`Temporal::grid`], and what is added to it.
    fn as_grid(&self) -> Option<[i128; 4]> {
        let (inner, n) = match &*self.shape {
            Shape::Time => return Some([1, 0, 1, 0]),
            Shape::Add(inner, n)
            | Shape::Multiply(inner, n)
            | Shape::Divide(inner, n)
            | Shape::FloorDivide(inner, n) => (inner, *n),
            _ => return None,
        };
        let [length, shift, stride, base] = inner.as_grid()?;
        let in_ns =
            |units: i128| units.checked_mul(length).filter(|scaled| scaled % stride == 0).map(|scaled| scaled / stride);
        Some(match &*self.shape {
            Shape::Add(..) => [length, shift, stride, base.checked_add(n)?],
            Shape::Multiply(..) => [length, shift, stride.checked_mul(n)?, base.checked_mul(n)?],
            _ if stride % n == 0 => [length, shift, stride / n, base.div_euclid(n)],
            _ => [in_ns(n)?, shift.checked_add(in_ns(base)?)?, 1, 0],
        })
    }

    /// When the window of a column's value began, as a timestamp.
    pub fn start_of(&self, column: Expr) -> Expr {
        let own = self.regular();
        let (value, end, length) = (own.value_at(USUAL_TIME), own.end_at(USUAL_TIME), own.length());
        let stride = own.value_at(end).saturating_sub(value).max(1);
        let mut number = column;
        if value.rem_euclid(stride) != 0 {
            number = number.with(Arithmetic::Subtract, Value::integer(value.rem_euclid(stride)), Type::Integer);
        }
        if stride != 1 {
            number = number.with(Arithmetic::FloorDivide, Value::integer(stride), Type::Integer);
        }
        let origin = i128::from(end) - i128::from(length) * (i128::from(value.div_euclid(stride)) + 1);
        number.with(Arithmetic::Multiply, Value::duration(length), Type::Timestamp).later_by(clamp(origin))
    }

    /// A column as a timestamp.
    pub fn as_timestamp(&self, column: Expr) -> Expr {
        if column.ty() == Type::Timestamp { column } else { self.start_of(column) }
    }

    pub fn ends_on_multiples_of(&self, ns: i64) -> bool {
        let own = self.regular();
        own.end_at(USUAL_TIME) % ns == 0 && own.length() % ns == 0
    }

    /// What to file a column's rows under, so that windows last at least a second, and how many of its units that spans.
    pub fn pane_of(&self, column: Expr) -> (Expr, i64) {
        let width = ((self.pace() * SECOND as f64).round() as i64).max(1);
        (
            if width == 1 {
                column
            } else {
                column.with(Arithmetic::FloorDivide, Value::integer(width), Type::Integer)
            },
            width,
        )
    }

    /// This column after a stage that files rows under `key` and releases them by `closes`.
    pub fn held(&self, key: &Temporal, closes: &Temporal) -> Temporal {
        Temporal::new(Shape::Held { column: self.clone(), key: key.clone(), closes: closes.clone() })
    }

    /// The value for a packet of this time; in general, the most that a row has by then.
    pub fn value_at(&self, time: i64) -> i64 {
        clamp(self.peak(i128::from(time) + 1))
    }

    /// The watermark at which every row with at most this value has come.
    pub fn end_of(&self, value: i64) -> i64 {
        clamp(self.end(value.into()))
    }

    /// The end of the window that holds this time.
    pub fn end_at(&self, time: i64) -> i64 {
        self.end_of(self.value_at(time))
    }

    /// The end of the window before that.
    pub fn start_at(&self, time: i64) -> i64 {
        if self.is_never() { i64::MIN } else { self.end_of(self.value_at(time).saturating_sub(1)) }
    }

    /// A window's usual length in nanoseconds.
    pub fn length(&self) -> i64 {
        let own = self.undelayed();
        let first = own.end_at(USUAL_TIME);
        if first == END { END } else { own.end_at(first).saturating_sub(first) }
    }

    /// Whether the two grow at one pace, so that equating them bounds the time between rows.
    pub fn has_pace_of(&self, other: &Temporal) -> bool {
        (self.pace() / other.pace() - 1.0).abs() < 1e-12
    }

    /// How much it grows in a nanosecond.
    pub fn pace(&self) -> f64 {
        match &*self.shape {
            Shape::Never => 0.0,
            Shape::Time => 1.0,
            Shape::Multiply(inner, n) => inner.pace() * *n as f64,
            Shape::Divide(inner, n) | Shape::FloorDivide(inner, n) => inner.pace() / *n as f64,
            Shape::Add(inner, _)
            | Shape::Both(inner, _)
            | Shape::Either(inner, _)
            | Shape::Delayed(inner, _)
            | Shape::Held { column: inner, .. } => inner.pace(),
        }
    }

    /// The greatest value in the rows that have come by a watermark.
    fn peak(&self, watermark: i128) -> i128 {
        match &*self.shape {
            Shape::Never => 0,
            Shape::Time => watermark.saturating_sub(1),
            Shape::Add(inner, n) => inner.peak(watermark).saturating_add(*n),
            Shape::Multiply(inner, n) => inner.peak(watermark).saturating_mul(*n),
            Shape::Divide(inner, n) => inner.peak(watermark) / n,
            Shape::FloorDivide(inner, n) => inner.peak(watermark).div_euclid(*n),
            Shape::Both(a, b) => a.peak(watermark).min(b.peak(watermark)),
            Shape::Either(a, b) => a.peak(watermark).max(b.peak(watermark)),
            Shape::Delayed(_, column) | Shape::Held { column, .. } => column.peak(watermark),
        }
    }

    fn end(&self, value: i128) -> i128 {
        match &*self.shape {
            Shape::Never => END.into(),
            Shape::Time => value.saturating_add(1),
            Shape::Add(inner, n) => inner.end(value.saturating_sub(*n)),
            Shape::Multiply(inner, n) => inner.end(value.div_euclid(*n)),
            Shape::Divide(inner, n) if value < 0 => inner.end(value.saturating_mul(*n)),
            Shape::Divide(inner, n) | Shape::FloorDivide(inner, n) => {
                inner.end(value.saturating_mul(*n).saturating_add(n - 1))
            }
            Shape::Both(a, b) | Shape::Either(a, b) => a.end(value).max(b.end(value)),
            Shape::Delayed(_, timing) => timing.end(value),
            Shape::Held { column, key, closes } => closes.end(key.peak(column.end(value))),
        }
    }
}

fn clamp(wide: i128) -> i64 {
    wide.clamp(START.into(), END.into()) as i64
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::sql::physical::Op;

    const OPS: [Arithmetic; 6] = [
        Arithmetic::Add,
        Arithmetic::Subtract,
        Arithmetic::Multiply,
        Arithmetic::Divide,
        Arithmetic::ShiftLeft,
        Arithmetic::ShiftRight,
    ];

    fn temporal(steps: &[(Arithmetic, i64)]) -> Option<Temporal> {
        let expr = steps.iter().fold(Expr::column(0, Type::Integer), |expr, &(op, n)| {
            Expr::apply(Op::Arithmetic(op), vec![expr, Expr::integer(n)], Type::Integer)
        });
        Temporal::of(&expr, &|_| Some(Temporal::time(SECOND)))
    }

    proptest! {
        #[test]
        fn a_window_ends_exactly_where_its_expression_next_grows(
            steps in prop::collection::vec((prop::sample::select(&OPS[..]), 1..7i64), 0..5),
            time in 0..40 * SECOND,
        ) {
            let evaluate = |time: i64| steps.iter().fold(time / SECOND, |x, &(op, n)| op.on_integers(x, n).unwrap());
            let temporal = temporal(&steps).unwrap();
            prop_assert_eq!(temporal.value_at(time), evaluate(time));
            let end = temporal.end_at(time);
            prop_assert_eq!(evaluate(end - 1), evaluate(time));
            prop_assert!(evaluate(end) > evaluate(time));
        }
    }

    #[test]
    fn what_shrinks_or_overflows_is_not_temporal() {
        assert!(temporal(&[(Arithmetic::Multiply, -1)]).is_none());
        assert!(temporal(&[(Arithmetic::Remainder, 60)]).is_none());
        assert!(temporal(&[(Arithmetic::Multiply, 1 << 40)]).is_none());
    }
}
