//! The aggregate functions, as the engine sees them. Several GSQL functions can map to one [`AggregateKind`].

use crate::types::Type;
use crate::types::arithmetic::Arithmetic;

/// One aggregate function of a stage. Its arguments are columns of the stage's input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Aggregate {
    /// The function's name in GSQL, which is used only to name the result column.
    pub name: &'static str,
    pub kind: AggregateKind,
    /// The type of the first argument. The aggregate ignores a row in which that argument is NULL.
    // @rename argument argument_type
    pub argument: Type,
    // @rename result result_type
    pub result: Type,
    /// Whether the aggregate covers all the windows of a running group, and not just the latest window.
    pub is_running: bool,
    /// Whether the first argument is known to be an integer that is never NULL or negative, which allows a smaller
    /// state.
    pub is_natural: bool,
}

/// What an aggregate computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AggregateKind {
    /// `count(*)`.
    // @rename Rows CountRows
    Rows,
    /// `count(x)`.
    Count,
    Sum,
    Average,
    Min,
    Max,
    /// `margin()`: the half-width of the 95% confidence interval of the sum of the argument.
    Margin(Margined),
    /// `sample_rate()`: the number of rows that were actually seen, as a fraction of their total sampling weight.
    // @rename Kept SampleRate
    Kept,
    /// The bitwise AND, OR or XOR of the values.
    // @rename Bits Bitwise
    Bits(Arithmetic),
    /// The second argument in the row where the first argument is greatest or least. If several rows tie, the result is
    /// the least of their second arguments.
    // @rename Pick ArgMinMax
    Pick {
        // @rename wants_greatest is_max
        wants_greatest: bool,
    },
    Moment(Moment),
    /// A result that is derived from an exact count of each distinct value.
    // @rename Counted ValueCounts
    Counted(CountsOutput),
    /// The most frequent values, from a bounded number of counters. The arguments are a value and its weight.
    // @rename Heavy FrequentValues
    Heavy(HeavyHitters),
    /// A count-min sketch. The arguments are a value and its weight.
    CountMin,
    /// An approximate distinct count.
    HyperLogLog,
    /// A k-minimum-values sketch of the set of values.
    Kmv,
}

/// The kind of aggregate whose margin is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// @rename Margined MarginOf
pub enum Margined {
    Count,
    Sum,
}

/// A statistic that is computed from the sums of the values' powers.
///
/// `is_sample` selects the estimator for a sample, in place of the formula for a complete population.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Variance { is_sample: bool },
    // @rename Deviation StandardDeviation
    Deviation { is_sample: bool },
    Skewness,
    Kurtosis { is_sample: bool },
}

/// The result that [`AggregateKind::ValueCounts`] derives from the count of each value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CountsOutput {
    /// `count(DISTINCT x)`.
    // @rename Distinct DistinctCount
    Distinct,
    /// `sum(DISTINCT x)`.
    // @rename Sum DistinctSum
    Sum,
    /// `avg(DISTINCT x)`.
    // @rename Average DistinctAverage
    Average,
    Entropy,
    Mode,
    Percentile {
        /// The position in the sorted values, from 0 to 1.
        fraction: f64,
        /// Whether the result may lie between two values, as in `percentile_cont`.
        interpolates: bool,
        /// Whether the values are sorted in descending order.
        // @rename descends descending
        descends: bool,
    },
}

/// The values that [`AggregateKind::FrequentValues`] reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeavyHitters {
    /// The given number of values with the greatest weights.
    // @rename Top TopK
    Top(usize),
    /// The values that have at least the given fraction of the total weight.
    // @rename Share MinShare
    Share(f64),
    /// The single value with the greatest weight.
    Mode,
}

impl Aggregate {
    /// Whether the aggregate's state is a few words that are stored in the slot of a hash table. Any other state lives
    /// on the heap.
    // @rename is_small has_inline_state
    pub fn is_small(&self) -> bool {
        use AggregateKind::{Average, Bits, Count, Kept, Margin, Max, Min, Rows, Sum};
        match self.kind {
            Rows | Count | Kept | Bits(_) => true,
            // A sum of floats is exact, which needs a large accumulator.
            Sum | Average | Margin(_) => self.argument != Type::Float,
            Min | Max => !self.argument.may_be_long(),
            _ => false,
        }
    }
}

impl AggregateKind {
    /// Returns the number of input columns that the aggregate takes.
    // @rename arguments argument_count
    pub fn arguments(self) -> usize {
        match self {
            AggregateKind::Rows | AggregateKind::Kept => 0,
            AggregateKind::Pick { .. } | AggregateKind::Heavy(_) | AggregateKind::CountMin => 2,
            _ => 1,
        }
    }
}
