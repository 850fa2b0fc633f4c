//! The descriptions of the two sampling operations: SAMPLE, and Gigascope's operator with SUPERGROUP and CLEANING_WHEN.

use super::aggregate::Aggregate;
use crate::sql::physical::expr::Expr;

/// SAMPLE: keeps a random sample of a fixed size for each window and key.
///
/// - Input: the window, the keys, the columns that are needed later, and then three more columns. They hold the row's
///   weight, a hash that identifies the row, and the number of input rows that it stands for.
/// - Results: the same columns. The last column holds the value of `sample_weight()` instead.
#[derive(Clone, Copy, Debug)]
pub struct RowSample {
    pub key_count: usize,
    pub size: usize,
    /// Whether the query has `BY weight`. Otherwise every weight is 1.
    pub is_weighted: bool,
}

/// Gigascope's sampling operator: an aggregation that takes its rows in order of arrival, and may remove groups meanwhile.
///
/// - Input: the window, the supergroup's keys, the other group keys, the row's position in the order of arrival, and the
///   values that the row expressions need.
/// - Results: the window, the same keys, the aggregates, the superaggregates, and the number of groups in the supergroup.
///
/// A *row expression* is evaluated for one row at a time. Its columns are those of the input, followed by the current value
/// of each superaggregate, and by the current number of groups.
#[derive(Clone, Debug)]
pub struct GroupSample {
    pub supergroup_key_count: usize,
    /// The number of group keys other than the window and the supergroup's keys.
    pub group_key_count: usize,
    pub input_width: usize,
    pub aggregates: Vec<SampledAggregate>,
    /// Each argument of a superaggregate is a plain input column.
    pub superaggregates: Vec<SampledAggregate>,
    /// The terms of WHERE that use superaggregates, as a row expression.
    pub admission: Option<Expr>,
    pub cleaning: Option<Cleaning>,
}

impl GroupSample {
    /// Returns the number of columns before the aggregates, which is also the index of the input's order column.
    pub fn key_width(&self) -> usize {
        1 + self.supergroup_key_count + self.group_key_count
    }
}

#[derive(Clone, Debug)]
pub struct SampledAggregate {
    pub aggregate: Aggregate,
    /// Row expressions.
    pub arguments: Vec<Expr>,
}

#[derive(Clone, Debug)]
pub struct Cleaning {
    /// CLEANING_WHEN, as a row expression.
    pub trigger: Expr,
    /// CLEANING_BY, over the result columns.
    pub keeps: Expr,
}
