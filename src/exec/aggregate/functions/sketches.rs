//! `count_min` and `kmv`, whose result is the sketch itself.
//!
//! If the argument is a sketch of the same kind, the aggregate computes the union of the sketches.

use super::heap::{Arguments, HeapAggregate};
use super::value_counts::occurrences;
use crate::exec::aggregate::state_arena::HeapState;
use crate::sketch::{CountMin, Kmv};
use crate::types::{Column, ScalarRef, Type, hash};

pub fn push_saved<A: HeapAggregate>(aggregate: &A, sketch: &A::State, out: &mut Column) {
    let mut bytes = Vec::new();
    aggregate.save(sketch, &mut bytes);
    out.push(ScalarRef::Bytes(&bytes));
}

impl HeapState for CountMin {
    fn owned_bytes(&self) -> usize {
        self.allocated_bytes()
    }
}

pub struct CountMinSketch {
    /// The type of the first argument.
    pub ty: Type,
    pub hash_start: u64,
}

impl HeapAggregate for CountMinSketch {
    type State = CountMin;

    fn new_state(&self) -> CountMin {
        CountMin::new(self.hash_start)
    }

    #[inline]
    fn update(&self, sketch: &mut CountMin, [value, count]: Arguments, weight: u64) {
        match self.ty {
            Type::FrequencySketch => sketch.merge_encoded(value.as_bytes()),
            ty => sketch.add(value.canonical(ty), occurrences(count, weight)),
        }
    }

    fn merge(&self, sketch: &mut CountMin, saved: &[u8]) {
        sketch.merge_encoded(saved);
    }

    fn save(&self, sketch: &CountMin, out: &mut Vec<u8>) {
        sketch.encode(out);
    }

    fn finish(&self, sketch: &CountMin, _value_count: u64, out: &mut Column) {
        push_saved(self, sketch, out);
    }
}

impl HeapState for Kmv {
    fn owned_bytes(&self) -> usize {
        self.allocated_bytes()
    }
}

pub struct KmvSketch {
    /// The type of the argument.
    pub ty: Type,
    pub hash_start: u64,
}

impl HeapAggregate for KmvSketch {
    type State = Kmv;

    fn new_state(&self) -> Kmv {
        Kmv::default()
    }

    #[inline]
    fn update(&self, sketch: &mut Kmv, [value, _]: Arguments, _weight: u64) {
        match self.ty {
            Type::SetSketch => sketch.merge_encoded(value.as_bytes()),
            ty => sketch.add(hash::hash_scalar(self.hash_start, value.canonical(ty))),
        }
    }

    fn merge(&self, sketch: &mut Kmv, saved: &[u8]) {
        sketch.merge_encoded(saved);
    }

    fn save(&self, sketch: &Kmv, out: &mut Vec<u8>) {
        sketch.encode(out);
    }

    fn finish(&self, sketch: &Kmv, _value_count: u64, out: &mut Column) {
        push_saved(self, sketch, out);
    }
}
