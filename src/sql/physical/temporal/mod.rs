//! Temporal columns: how a column grows with event time, and therefore when its windows end.
//!
//! GSQL has no window clause for tumbling windows. A query groups by an expression that grows with time, and each value
//! of that expression is a window. A [`Temporal`] is the planner's description of such an expression, and it works in
//! both directions. For `time / 60`:
//!
//! - [`Temporal::value_at`] evaluates the expression: a packet at 125 s has the value 2.
//! - [`Temporal::end_of_value`] inverts it: every row with a value up to 2 has arrived when the watermark reaches
//!   180 s.
//!
//! After rows have passed through a stage, a column's value and the time at which its rows arrive can diverge. For
//! example, a join on `a.tb = b.tb + 1` emits the value `b.tb` one window later than the aggregation that computed it.
//! A `Temporal` records these delays too, so that later stages wait long enough.
//!
//! All times are in nanoseconds since the Unix epoch. `function.rs` builds and evaluates the description, and
//! `windows.rs` derives the positions and lengths of windows from it.

mod function;
#[cfg(test)]
mod tests;
mod windows;

pub use function::{Temporal, TemporalNode};
