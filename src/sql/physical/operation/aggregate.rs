//! The aggregate functions, as the engine sees them. Several GSQL functions can map to one [`AggregateKind`].

use crate::extension::AggregateDefinition;
use crate::types::Type;
use crate::types::arithmetic::Arithmetic;

/// One aggregate function of a stage. Its arguments are columns of the stage's input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Aggregate {
    /// The function's name in GSQL, which is used only to name the result column.
    pub name: &'static str,
    pub kind: AggregateKind,
    /// The type of the first argument. The aggregate ignores a row in which that argument is NULL.
    pub argument_type: Type,
    pub result_type: Type,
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
    CountRows,
    /// `count(x)`.
    Count,
    Sum,
    Average,
    Min,
    Max,
    /// `margin()`: the half-width of the 95% confidence interval of the sum of the argument.
    Margin(MarginOf),
    /// `sample_rate()`: the number of rows that were actually seen, as a fraction of their total sampling weight.
    SampleRate,
    /// The bitwise AND, OR or XOR of the values.
    Bitwise(Arithmetic),
    /// The second argument in the row where the first argument is greatest or least. If several rows tie, the result is
    /// the least of their second arguments.
    ArgMinMax {
        is_max: bool,
    },
    Moment(Moment),
    /// A result that is derived from an exact count of each distinct value.
    ValueCounts(CountsOutput),
    /// The most frequent values, from a bounded number of counters. The arguments are a value and its weight.
    FrequentValues(HeavyHitters),
    /// A count-min sketch. The arguments are a value and its weight.
    CountMin,
    /// An approximate distinct count.
    HyperLogLog,
    /// A k-minimum-values sketch of the set of values.
    Kmv,
    /// A HyperLogLog sketch that does not depend on the run's seed.
    DistinctSketch,
    /// The counts of rounded floats, from which any percentile can be read.
    QuantileSketch,
    /// An aggregate that was registered through the public interface.
    Registered(&'static AggregateDefinition),
}

/// The kind of aggregate whose margin is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarginOf {
    Count,
    Sum,
}

/// A statistic that is computed from the sums of the values' powers.
///
/// `is_sample` selects the estimator for a sample, in place of the formula for a complete population.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Variance { is_sample: bool },
    StandardDeviation { is_sample: bool },
    Skewness,
    Kurtosis { is_sample: bool },
}

/// The result that [`AggregateKind::ValueCounts`] derives from the count of each value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CountsOutput {
    /// `count(DISTINCT x)`.
    DistinctCount,
    /// `sum(DISTINCT x)`.
    DistinctSum,
    /// `avg(DISTINCT x)`.
    DistinctAverage,
    /// The counts themselves, from which a scalar function computes `string_agg`.
    Encoded,
    Entropy,
    Mode,
    Percentile {
        /// The position in the sorted values, from 0 to 1.
        fraction: f64,
        /// Whether the result may lie between two values, as in `percentile_cont`.
        interpolates: bool,
        /// Whether the values are sorted in descending order.
        descending: bool,
    },
}

/// The values that [`AggregateKind::FrequentValues`] reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeavyHitters {
    /// The given number of values with the greatest weights.
    TopK(usize),
    /// The values that have at least the given fraction of the total weight.
    MinShare(f64),
    /// The single value with the greatest weight.
    Mode,
}

impl Aggregate {
    /// Whether the aggregate's state is a few words that are stored in the slot of a hash table. Any other state lives
    /// on the heap.
    pub fn has_inline_state(&self) -> bool {
        use AggregateKind::{Average, Bitwise, Count, CountRows, Margin, Max, Min, SampleRate, Sum};
        match self.kind {
            CountRows | Count | SampleRate | Bitwise(_) => true,
            // A sum of floats is exact, which needs a large accumulator.
            Sum | Average | Margin(_) => self.argument_type != Type::Float,
            Min | Max => !self.argument_type.may_hold_bytes(),
            _ => false,
        }
    }
}

impl AggregateKind {
    /// Returns whether the aggregate has one argument, and its state does not depend on how often each value occurs.
    pub fn ignores_duplicates(self) -> bool {
        use AggregateKind::{DistinctSketch, HyperLogLog, Kmv, Max, Min, ValueCounts};
        matches!(self, Min | Max | HyperLogLog | DistinctSketch | Kmv | ValueCounts(CountsOutput::DistinctCount))
    }
    /// Returns the number of input columns that the aggregate takes.
    pub fn argument_count(self) -> usize {
        match self {
            AggregateKind::CountRows | AggregateKind::SampleRate => 0,
            AggregateKind::ArgMinMax { .. } | AggregateKind::FrequentValues(_) | AggregateKind::CountMin => 2,
            AggregateKind::Registered(definition) => definition.signature.parameters.len(),
            _ => 1,
        }
    }
}
