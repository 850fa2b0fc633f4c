//! The built-in aggregate functions.
//!
//! | Module | Functions | State |
//! |---|---|---|
//! | `count` | `count`, `sample_rate`, and `margin` of integers | Counters in the group |
//! | `sum` | `sum` and `avg` of integers | One word, until the sum needs more than 63 bits |
//! | `fold` | `min`, `max` and the bitwise aggregates of inline values | One word |
//! | `distinct` | Approximate and exact distinct counts | The first values in the group, then a heap state |
//! | `extreme` | `arg_min`, `arg_max`, and `min` and `max` of values that may be bytes | An inline value in the group, or a heap state |
//! | `statistics` | Sums of floats, variance, skewness and kurtosis | A heap state |
//! | `value_counts` | Percentiles, entropy, modes and heavy hitters | A heap state |
//! | `sketches`, `rollups` | `count_min` and `kmv`; `hll` and `quantile_sketch` | A heap state |
//! | `registered` | The aggregates of the public interface, such as `bloom` and `spanner` | Words in the group, or a heap state |
//!
//! A function with a heap state implements the simpler, row-at-a-time trait in `heap`.

mod count;
mod distinct;
mod extreme;
mod fold;
mod heap;
mod null_count;
mod registered;
mod rollups;
mod sketches;
mod statistics;
mod sum;
mod value_counts;

pub use self::fold::Fold;
use self::heap::OnHeap;
pub use self::registered::AggregateFactory;
use super::function::{AggregateFunction, FunctionOptions};
use crate::sql::physical::{Aggregate, AggregateKind, CountsOutput};
use crate::types::Type;

/// Returns the implementation of an aggregate.
pub fn build(aggregate: &Aggregate, options: FunctionOptions) -> Box<dyn AggregateFunction> {
    use AggregateKind::*;
    let is_float = aggregate.argument_type == Type::Float;
    let hash_start = options.hash_start;
    match aggregate.kind {
        CountRows | Count => Box::new(count::Count::new(aggregate)),
        SampleRate => Box::new(count::SampleRate),
        Registered(definition) => registered::build(definition),
        Sum | Average | Margin(_) if is_float => OnHeap::boxed(aggregate, statistics::FloatSum(aggregate.kind)),
        Margin(_) => Box::new(count::Margin),
        Sum | Average => Box::new(sum::IntegerSum::new(aggregate, options)),
        Min | Max if !aggregate.argument_type.may_hold_bytes() => Box::new(Fold::new(aggregate)),
        Bitwise(_) => Box::new(Fold::new(aggregate)),
        Min | Max | ArgMinMax { .. } => OnHeap::boxed(aggregate, extreme::Extreme::new(aggregate.kind)),
        Moment(moment) => OnHeap::boxed(aggregate, statistics::Statistic { moment, is_float }),
        HyperLogLog => Box::new(distinct::ApproximateDistinct::new(aggregate, hash_start)),
        ValueCounts(CountsOutput::DistinctCount) => OnHeap::boxed(aggregate, distinct::ExactDistinct { hash_start }),
        ValueCounts(output) => OnHeap::boxed(aggregate, value_counts::ExactCounts { aggregate: *aggregate, output }),
        FrequentValues(hitters) => OnHeap::boxed(aggregate, value_counts::Frequent::new(aggregate, hitters)),
        DistinctSketch => OnHeap::boxed(aggregate, rollups::DistinctSketch { ty: aggregate.argument_type }),
        QuantileSketch => OnHeap::boxed(aggregate, rollups::QuantileSketch { ty: aggregate.argument_type }),
        CountMin => OnHeap::boxed(aggregate, sketches::CountMinSketch { ty: aggregate.argument_type, hash_start }),
        Kmv => OnHeap::boxed(aggregate, sketches::KmvSketch { ty: aggregate.argument_type, hash_start }),
    }
}
