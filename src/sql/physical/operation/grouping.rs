//! The description of an aggregation: its keys, its windows, and when a group emits its row.

use super::aggregate::Aggregate;
use super::keys::KeyShape;
use crate::sql::physical::expr::Expr;
use crate::sql::physical::temporal::Temporal;

/// An aggregation.
///
/// - Input: the pane, the keys, and then the arguments of each aggregate in turn.
/// - Results: the window, the keys, and then one column for each aggregate.
///
/// Rows are first aggregated in short tumbling *panes*, which can be done in any order and on any worker. For a plain
/// tumbling window, the pane is the window. For the other kinds of window, the shard merges each finished pane into
/// longer-lived groups. For example, hopping windows of 60 s with a step of 10 s are built from panes of 10 s.
#[derive(Clone, Debug)]
pub struct Grouping {
    /// The group keys, without the pane.
    pub keys: Vec<KeyShape>,
    pub aggregates: Vec<Aggregate>,
    /// Whether the query has no GROUP BY, in which case even an empty input produces one row.
    pub is_scalar: bool,
    /// How the pane column grows with time.
    pub pane: Temporal,
    /// Set if the windows are hopping windows.
    pub hop: Option<Hop>,
    pub trigger: Trigger,
    pub fold: Option<Fold>,
}

impl Grouping {
    /// Returns the aggregates without the one that holds the flags of a [`Fold`].
    pub fn query_aggregates(&self) -> &[Aggregate] {
        &self.aggregates[..self.aggregates.len() - usize::from(self.fold.is_some())]
    }
}

/// A limit on the groups of a window. Beyond the limit, light groups are merged into *remainder rows*, in which some of
/// the keys are NULL.
///
/// The last aggregate holds each group's *fold flags*. In a remainder row, bit `i` is set if `columns[i]` was folded.
#[derive(Clone, Debug)]
pub struct Fold {
    /// The keys that may be folded, as indexes of the stage's columns.
    pub columns: Vec<usize>,
    pub max_rows: usize,
}

impl Fold {
    /// Every subset of the columns is tried, so their number must be small.
    pub const MAX_COLUMNS: usize = 6;
    /// The flags that stand for columns.
    pub const COLUMN_FLAGS: i64 = (1 << Fold::MAX_COLUMNS) - 1;
    /// The flag of a group that was kept, but some of whose earlier rows may be in a remainder row.
    pub const PARTLY_FOLDED: i64 = 1 << 32;
    /// The flag of a group for which [`Fold::PARTLY_FOLDED`] has been decided.
    pub const CHECKED: i64 = 1 << 33;
}

/// Hopping windows: a window of length `size_ns` starts at each multiple of `step_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    pub size_ns: i64,
    pub step_ns: i64,
}

/// When a group emits its row, and when the group ends.
#[derive(Clone, Debug)]
pub enum Trigger {
    /// The group emits its row and ends when its window ends.
    WindowEnd,
    /// A session window or, if `max_rows` is set, a count window.
    ///
    /// The planner appends two aggregates, which compute the times of the group's first and last rows. The window
    /// column of the results holds the pane in which the group ended.
    Session {
        /// The group ends when it has had no row for longer than this.
        gap_ns: i64,
        /// The length of a pane.
        pane_ns: i64,
        /// The group also ends when it has this many rows.
        max_rows: Option<u64>,
    },
    /// Early firing: the group emits its row at the end of the first pane after which `condition` is true.
    ///
    /// Column 0 holds the pane, so the query's real window is the first key.
    Early {
        /// The query's HAVING clause, over the stage's result columns.
        condition: Expr,
        /// The query's real windows.
        window: Temporal,
    },
    /// A running group, which emits a row for every window and continues into the next window.
    Running {
        /// The CLOSING_WHEN clause, over the stage's result columns. The group ends when it is true.
        closing_condition: Option<Expr>,
        /// The group also ends when it has had no rows for this many consecutive windows.
        max_empty_windows: u64,
        /// All the windows, including any in which the input can never have a row.
        grid: Temporal,
    },
}
