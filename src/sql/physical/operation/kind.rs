//! The kinds of operation that a stage can perform, and the properties that the optimizer needs to know about each.

use std::ops::RangeInclusive;

use super::grouping::{Grouping, Trigger};
use super::join::JoinSpec;
use super::keys::SortKey;
use super::over::WindowFunctions;
use super::sampling::{GroupSample, RowSample};
use crate::types::time::SECOND;

/// The row limit of a query that has no LIMIT.
pub const NO_LIMIT: u64 = u64::MAX;

/// What a stage computes.
#[derive(Clone, Debug)]
pub enum Operation {
    /// GROUP BY or DISTINCT.
    Aggregate(Grouping),
    Join(JoinSpec),
    Over(WindowFunctions),
    RowSample(RowSample),
    GroupSample(GroupSample),
    /// Assembles packets into the rows of the `CONN` stream.
    Connections(ConnectionTracking),
    /// ORDER BY and LIMIT: emits the first `limit` rows of each window. The results have the same columns as the input.
    TopN {
        order: Vec<SortKey>,
        limit: u64,
        /// If the rows of several windows can arrive together, the index of the column that distinguishes the windows.
        window_column: Option<usize>,
    },
}

/// The timeouts of connection tracking.
///
/// - Input: the packet's time in seconds, a hash that is equal for both directions of a connection, and then the
///   [`CONNECTION_INPUT_FIELDS`](crate::sql::physical::CONNECTION_INPUT_FIELDS).
/// - Results: the second and the hash, and then the fields of `CONN`.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionTracking {
    /// The active timeout: a connection that stays open emits a row at this interval.
    pub active_ns: i64,
    /// The idle timeout: a connection ends when it has had no packet for longer than this.
    pub idle_ns: i64,
}

impl Default for ConnectionTracking {
    fn default() -> ConnectionTracking {
        ConnectionTracking { active_ns: 60 * SECOND, idle_ns: 300 * SECOND }
    }
}

impl Operation {
    /// Returns the number of key columns that follow the pane in the input.
    pub fn key_count(&self) -> usize {
        match self {
            Operation::Aggregate(Grouping { keys, .. }) | Operation::Join(JoinSpec { keys, .. }) => keys.len(),
            Operation::Over(over) => over.key_count,
            Operation::RowSample(sample) => sample.key_count,
            Operation::GroupSample(sample) => sample.supergroup_key_count,
            Operation::Connections(_) => 1,
            Operation::TopN { .. } => 0,
        }
    }

    /// Returns the indexes of the key columns. The keys have the same indexes in the input and in the results.
    pub fn key_columns(&self) -> RangeInclusive<usize> {
        1..=self.key_count()
    }

    /// Whether the operation keeps state for each key from one window to the next.
    ///
    /// A row then depends on all the windows since its key first appeared, so two rows that are emitted together can
    /// differ in completeness.
    pub fn has_history(&self) -> bool {
        match self {
            Operation::Aggregate(grouping) => !matches!(grouping.trigger, Trigger::WindowEnd),
            Operation::Over(over) => over.expire_ns.is_some(),
            Operation::Connections(_) => true,
            Operation::Join(_) | Operation::TopN { .. } | Operation::RowSample(_) | Operation::GroupSample(_) => false,
        }
    }

    /// Whether the sender of an edge can run the operation on its own rows first, and send partial results.
    pub fn accepts_partials(&self) -> bool {
        self.is_mergeable_aggregation()
            || matches!(self, Operation::RowSample(_))
            || matches!(self, Operation::TopN { limit, .. } if *limit != NO_LIMIT)
    }

    /// Whether the operation is an aggregation that can take its rows in any order. Such an aggregation can merge
    /// partials and apply sampling weights. Only count windows depend on the order of the rows.
    pub fn is_mergeable_aggregation(&self) -> bool {
        match self {
            Operation::Aggregate(grouping) => !matches!(grouping.trigger, Trigger::Session { max_rows: Some(_), .. }),
            _ => false,
        }
    }
}
