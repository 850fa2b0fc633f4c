//! `hll` and `quantile_sketch`, whose results can be stored and merged later, even by another run.
//!
//! If the argument is a sketch of the same kind, the aggregate merges the sketches.

use super::heap::{Arguments, HeapAggregate};
use super::sketches::push_saved;
use crate::sketch::{HyperLogLog, ValueCounts};
use crate::types::{Column, Type, hash};

pub struct DistinctSketch {
    /// The type of the argument.
    pub ty: Type,
}

impl HeapAggregate for DistinctSketch {
    type State = HyperLogLog;

    fn new_state(&self) -> HyperLogLog {
        HyperLogLog::default()
    }

    #[inline]
    fn update(&self, sketch: &mut HyperLogLog, [value, _]: Arguments, _weight: u64) {
        match self.ty {
            Type::DistinctSketch => sketch.merge_encoded(value.as_bytes()),
            // The run's seed is not used, because the sketches of different runs must agree on each value's hash.
            ty => sketch.add(hash::hash_scalar(hash::initial_state(0), value.canonical(ty))),
        }
    }

    fn merge(&self, sketch: &mut HyperLogLog, saved: &[u8]) {
        sketch.merge_encoded(saved);
    }

    fn save(&self, sketch: &HyperLogLog, out: &mut Vec<u8>) {
        sketch.encode(out);
    }

    fn finish(&self, sketch: &HyperLogLog, _value_count: u64, out: &mut Column) {
        push_saved(self, sketch, out);
    }
}

pub struct QuantileSketch {
    /// The type of the argument, which is a sketch or a float that has already been rounded.
    pub ty: Type,
}

impl HeapAggregate for QuantileSketch {
    type State = ValueCounts;

    fn new_state(&self) -> ValueCounts {
        ValueCounts::default()
    }

    #[inline]
    fn update(&self, counts: &mut ValueCounts, [value, _]: Arguments, weight: u64) {
        match self.ty {
            Type::QuantileSketch => counts.merge_quantiles(value.as_bytes()),
            _ => counts.add(value, weight),
        }
    }

    fn merge(&self, counts: &mut ValueCounts, saved: &[u8]) {
        counts.merge_quantiles(saved);
    }

    fn save(&self, counts: &ValueCounts, out: &mut Vec<u8>) {
        counts.encode_quantiles(out);
    }

    fn finish(&self, counts: &ValueCounts, _value_count: u64, out: &mut Column) {
        push_saved(self, counts, out);
    }
}
