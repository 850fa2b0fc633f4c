//! The windows of a temporal column: where they start and end, how long they are, and expressions that compute them.

use super::function::{Temporal, TemporalNode, saturate};
use crate::sql::physical::expr::Expr;
use crate::types::arithmetic::Arithmetic;
use crate::types::calendar::Calendar;
use crate::types::time::{END, SECOND, START};
use crate::types::{Type, Value};

/// An arbitrary, realistic time (in November 2023) at which the length and the alignment of windows are measured.
const REFERENCE_TIME: i64 = 1_700_000_000 * SECOND;

/// Windows of equal length, in which the value at a time is `floor((time + shift_ns) / length_ns) * stride + base`.
#[derive(Clone, Copy)]
struct WindowGrid {
    length_ns: i128,
    shift_ns: i128,
    stride: i128,
    base: i128,
}

impl WindowGrid {
    /// Returns the grid whose values are this grid's values divided by `divisor`. Returns `None` if the new windows
    /// would not start and end on whole nanoseconds.
    fn divided_by(self, divisor: i128) -> Option<WindowGrid> {
        // Each window still has a value of its own, so the windows do not change.
        if self.stride % divisor == 0 {
            return Some(WindowGrid { stride: self.stride / divisor, base: self.base.div_euclid(divisor), ..self });
        }
        // Otherwise a new window lasts for the time that the old value needs to grow by `divisor`.
        Some(WindowGrid {
            length_ns: self.time_to_grow_by(divisor)?,
            shift_ns: self.shift_ns.checked_add(self.time_to_grow_by(self.base)?)?,
            stride: 1,
            base: 0,
        })
    }

    /// Returns the number of nanoseconds in which the value grows by `amount` on average, if that is a whole number.
    fn time_to_grow_by(self, amount: i128) -> Option<i128> {
        let scaled = amount.checked_mul(self.length_ns)?;
        (scaled % self.stride == 0).then(|| scaled / self.stride)
    }
}

/// The positions and lengths of windows.
impl Temporal {
    /// Returns the end of the window that contains `time`.
    pub fn window_end_at(&self, time: i64) -> i64 {
        self.end_of_value(self.value_at(time))
    }

    /// Returns the start of the window that contains `time`, which is the end of the previous window.
    pub fn window_start_at(&self, time: i64) -> i64 {
        if self.is_whole_input() { START } else { self.end_of_value(self.value_at(time).saturating_sub(1)) }
    }

    /// Returns the typical length of a window, or [`END`] if the window is the whole input.
    pub fn window_ns(&self) -> i64 {
        let undelayed = self.undelayed();
        let start = undelayed.window_end_at(REFERENCE_TIME);
        if start == END { END } else { undelayed.window_end_at(start).saturating_sub(start) }
    }

    /// Returns the calendar whose periods the windows are, if the column is the start of such a period.
    pub fn calendar(&self) -> Option<Calendar> {
        if let TemporalNode::Calendar(_, calendar) = self.undelayed().node() { Some(calendar.clone()) } else { None }
    }

    /// Returns whether a group's window can be computed from the column. That is not so after arithmetic on the start of a
    /// calendar's period.
    pub fn has_known_windows(&self) -> bool {
        fn uses_calendar(temporal: &Temporal) -> bool {
            match temporal.node() {
                TemporalNode::Calendar(..) => true,
                TemporalNode::Add(inner, _)
                | TemporalNode::Multiply(inner, _)
                | TemporalNode::Divide(inner, _)
                | TemporalNode::FloorDivide(inner, _) => uses_calendar(inner),
                _ => false,
            }
        }
        self.calendar().is_some() || !uses_calendar(&self.undelayed())
    }

    /// Whether every window ends at a multiple of `period_ns`.
    pub fn ends_on_multiples_of(&self, period_ns: i64) -> bool {
        let regular = self.to_regular_grid();
        regular.window_end_at(REFERENCE_TIME) % period_ns == 0 && regular.window_ns() % period_ns == 0
    }

    /// Returns the length of the windows if they all have the same length, and start at its multiples.
    pub fn aligned_period_ns(&self) -> Option<i64> {
        let period_ns = i64::try_from(self.as_grid()?.length_ns).ok()?;
        self.has_exact_grid().then_some(period_ns)
    }

    /// Returns whether each division merges a whole number of windows, counted from time 0.
    fn has_exact_grid(&self) -> bool {
        match self.node() {
            TemporalNode::EventTime => true,
            TemporalNode::Add(inner, _) | TemporalNode::Multiply(inner, _) => inner.has_exact_grid(),
            TemporalNode::Divide(inner, divisor) | TemporalNode::FloorDivide(inner, divisor) => {
                inner.has_exact_grid()
                    && inner.as_grid().is_some_and(|grid| divisor % grid.stride == 0 && grid.base == 0)
            }
            _ => false,
        }
    }

    /// Describes windows of `length_ns`, in which consecutive windows have values that are `stride` apart. The window
    /// with the value 0 starts `shift_ns` before the Unix epoch.
    pub fn grid(length_ns: i128, shift_ns: i128, stride: i128) -> Temporal {
        let window_index = Temporal::new(TemporalNode::FloorDivide(Temporal::event_time(1).plus(shift_ns), length_ns));
        Temporal::new(TemporalNode::Multiply(window_index, stride))
    }

    /// Returns the evenly spaced windows that this column would have if its input had rows at every moment.
    ///
    /// The real windows differ when the column divides the windows of its input unevenly. For example, `tumble(90s)` on
    /// one-minute windows takes two input windows and then one, but its regular windows all last 90 s.
    pub fn to_regular_grid(&self) -> Temporal {
        let undelayed = self.undelayed();
        match undelayed.as_grid() {
            Some(grid) => Temporal::grid(grid.length_ns, grid.shift_ns, grid.stride).plus(grid.base),
            None => undelayed,
        }
    }

    /// Reduces a chain of arithmetic on the event time to a single grid, if possible.
    fn as_grid(&self) -> Option<WindowGrid> {
        match self.node() {
            TemporalNode::EventTime => Some(WindowGrid { length_ns: 1, shift_ns: 0, stride: 1, base: 0 }),
            TemporalNode::Add(inner, term) => {
                let grid = inner.as_grid()?;
                Some(WindowGrid { base: grid.base.checked_add(*term)?, ..grid })
            }
            TemporalNode::Multiply(inner, factor) => {
                let grid = inner.as_grid()?;
                let stride = grid.stride.checked_mul(*factor)?;
                Some(WindowGrid { stride, base: grid.base.checked_mul(*factor)?, ..grid })
            }
            TemporalNode::Divide(inner, divisor) | TemporalNode::FloorDivide(inner, divisor) => {
                inner.as_grid()?.divided_by(*divisor)
            }
            _ => None,
        }
    }
}

/// Expressions that compute windows. In each method, `column` is the expression that `self` describes.
impl Temporal {
    /// Builds an expression for the timestamp at which the window of a row starts. For `time / 60 AS tb`, the result is
    /// `tb * 60s`.
    pub fn window_start_expr(&self, column: Expr) -> Expr {
        if self.calendar().is_some() {
            return column;
        }
        // The windows are regular, so one window is enough to find how values relate to times.
        let regular = self.to_regular_grid();
        let reference_value = regular.value_at(REFERENCE_TIME);
        let reference_end = regular.window_end_at(REFERENCE_TIME);
        let length_ns = regular.window_ns();
        let stride = regular.value_at(reference_end).saturating_sub(reference_value).max(1);
        let remainder = reference_value.rem_euclid(stride);
        let reference_index = i128::from(reference_value.div_euclid(stride));

        let mut window_index = column;
        if remainder != 0 {
            window_index = window_index.with_arithmetic(Arithmetic::Subtract, Value::integer(remainder), Type::Integer);
        }
        if stride != 1 {
            window_index = window_index.with_arithmetic(Arithmetic::FloorDivide, Value::integer(stride), Type::Integer);
        }
        let start_of_window_zero = i128::from(reference_end) - i128::from(length_ns) * (reference_index + 1);
        window_index
            .with_arithmetic(Arithmetic::Multiply, Value::duration(length_ns), Type::Timestamp)
            .plus_ns(saturate(start_of_window_zero))
    }

    /// Builds an expression for the time of a row: the column itself if it is a timestamp, and otherwise the start of
    /// its window.
    pub fn timestamp_expr(&self, column: Expr) -> Expr {
        if column.ty() == Type::Timestamp { column } else { self.window_start_expr(column) }
    }

    /// Builds an expression that assigns rows to panes of at least one second. For `time_ms`, the expression is
    /// `time_ms / 1000`.
    pub fn pane_expr(&self, column: Expr) -> Expr {
        match self.pane_width() {
            1 => column,
            width => column.with_arithmetic(Arithmetic::FloorDivide, Value::integer(width), Type::Integer),
        }
    }

    /// Returns the width of the panes of [`Self::pane_expr`] in the column's units, such as 1000 for `time_ms`.
    pub fn pane_width(&self) -> i64 {
        let units_per_second = (self.rate_per_ns() * SECOND as f64).round() as i64;
        units_per_second.max(1)
    }
}
