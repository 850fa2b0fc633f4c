//! The functions that read a sketch, and the internal functions that prepare values for a sketch.

use super::function::{ScalarCall, ScalarFunction, overload};
use super::row_loops::{map_floats, map_to_word};
use crate::sketch::{CountMin, Kmv, SetOverlap, coarsen};
use crate::types::Type::{Float, Integer, SetSketch};
use crate::types::{Column, ScalarRef, float_to_word};

pub const FUNCTIONS: &[ScalarFunction] = &[
    overload(&["cardinality"], &[SetSketch], Integer, |args, out| {
        map_to_word(args, out, |[sketch]| Some(Kmv::decode(sketch.as_bytes()).cardinality().round() as i64))
    })
    .with_doc("cardinality(s)", "Estimated number of distinct values in the kmv sketch s"),
    overload(&["jaccard"], &[SetSketch, SetSketch], Float, |args, out| {
        compare_sets(args, out, |_, jaccard| float_to_word(jaccard))
    })
    .with_doc(
        "jaccard(s1, s2)",
        "Similarity of two kmv sketches, from 0 to 1: their overlap divided by their union_size",
    ),
    overload(&["overlap"], &[SetSketch, SetSketch], Integer, |args, out| {
        compare_sets(args, out, |union_size, jaccard| Some((union_size * jaccard).round() as i64))
    })
    .with_doc("overlap(s1, s2)", "Estimated number of distinct values that are in both kmv sketches"),
    overload(&["union_size"], &[SetSketch, SetSketch], Integer, |args, out| {
        compare_sets(args, out, |union_size, _| Some(union_size.round() as i64))
    })
    .with_doc("union_size(s1, s2)", "Estimated number of distinct values that are in at least one of two kmv sketches"),
];

/// Compares two KMV sketches in each row. `compute` receives the size of their union and their Jaccard index.
fn compare_sets(args: &[&Column], out: &mut Column, compute: fn(f64, f64) -> Option<i64>) {
    map_to_word(args, out, |[first, second]| {
        let SetOverlap { union_size, jaccard } = Kmv::compare(first.as_bytes(), second.as_bytes());
        compute(union_size, jaccard)
    });
}

/// Implements `frequency(sketch, value)`, the estimated count of a value in a count-min sketch.
pub fn frequency() -> ScalarCall {
    ScalarCall::new("frequency", |args, out| {
        let sketches = args[0];
        let values = args[1];
        for row in 0..values.len() {
            let count = CountMin::frequency(sketches.scalar(row).as_bytes(), values.canonical_scalar(row))
                .filter(|_| !values.is_null(row))
                .and_then(|count| i64::try_from(count).ok());
            out.push(count.map_or(ScalarRef::Null, ScalarRef::Inline));
        }
    })
}

/// A call that rounds a float to 7 significant bits. An approximate quantile counts the rounded values, which limits
/// the number of distinct values that it stores.
pub fn round_for_quantiles() -> ScalarCall {
    ScalarCall::new("coarse", |args, out| map_floats(args, out, |[x]| coarsen(x)))
}

/// A call that encodes all its arguments as one byte string, so that an aggregate can count distinct combinations of
/// them, as in `count(DISTINCT srcIP, destPort)`.
pub fn pack_values() -> ScalarCall {
    ScalarCall::new("pack", |args, out| {
        let mut buffer = Vec::new();
        for row in 0..args[0].len() {
            buffer.clear();
            for column in args {
                column.scalar(row).encode(&mut buffer);
            }
            out.push(ScalarRef::Bytes(&buffer));
        }
    })
}
