//! The functions that read a sketch, and the internal functions that prepare values for a sketch.

use std::collections::HashSet;

use super::function::{ScalarCall, ScalarFunction, overload};
use super::row_loops::{MAX_STRING_BYTES, map_floats, map_to_string, map_to_word};
use crate::sketch::{CountMin, HyperLogLog, Kmv, SetOverlap, ValueCounts, coarsen};
use crate::types::Type::{DistinctSketch, Float, Integer, SetSketch};
use crate::types::{Column, ScalarRef, float_to_word, word_to_float};

pub const FUNCTIONS: &[ScalarFunction] = &[
    overload(&["cardinality"], &[SetSketch], Integer, |args, out| {
        map_to_word(args, out, |[sketch]| Some(Kmv::decode(sketch.as_bytes()).cardinality().round() as i64))
    })
    .with_doc("cardinality(s)", "Estimated number of distinct values in the kmv or hll sketch s"),
    overload(&["cardinality"], &[DistinctSketch], Integer, |args, out| {
        map_to_word(args, out, |[encoded]| {
            let mut sketch = HyperLogLog::default();
            sketch.merge_encoded(encoded.as_bytes());
            sketch.estimate().try_into().ok()
        })
    }),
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

/// A call that reads the percentile at a fraction from a quantile sketch.
pub fn read_quantile(is_descending: bool) -> ScalarCall {
    ScalarCall::new(if is_descending { "descending_quantile" } else { "quantile" }, move |args, out| {
        map_to_word(args, out, |[sketch, fraction]| {
            let mut counts = ValueCounts::default();
            counts.merge_quantiles(sketch.as_bytes());
            counts.discrete_percentile(word_to_float(fraction.as_word()?), is_descending).as_word()
        })
    })
}

/// The last step of `string_agg`. The operands are encoded [`ValueCounts`] and the separator. Each counted value is a
/// sort key and a string, as [`pack_values`] encodes them.
pub fn join_counted_strings(is_distinct: bool, is_descending: bool) -> ScalarCall {
    let name = ["join", "descending_join", "distinct_join", "descending_distinct_join"];
    ScalarCall::new(name[2 * usize::from(is_distinct) + usize::from(is_descending)], move |args, out| {
        map_to_string(args, out, |[encoded, separator], buffer| {
            let mut counts = ValueCounts::default();
            counts.merge_encoded(encoded.as_bytes());
            let mut entries = Vec::new();
            for (packed, count) in counts.iter() {
                let mut parts = ScalarRef::decode_all(packed.as_bytes());
                entries.push((parts.next()?, parts.next()?.as_bytes(), if is_distinct { 1 } else { count }));
            }
            entries.sort_unstable_by(|a, b| {
                let is_reversed = is_descending && a.0 != ScalarRef::Null && b.0 != ScalarRef::Null;
                (if is_reversed { b.0.cmp(&a.0) } else { a.0.cmp(&b.0) }).then(a.1.cmp(b.1))
            });
            let mut seen = HashSet::new();
            entries.retain(|&(_, text, _)| !is_distinct || seen.insert(text));
            let texts = entries.iter().flat_map(|&(_, text, count)| (0..count).map(move |_| text));
            for (index, text) in texts.enumerate() {
                if buffer.len().max(index) > MAX_STRING_BYTES {
                    return None;
                }
                buffer.extend(if index == 0 { &[] } else { separator.as_bytes() });
                buffer.extend(text);
            }
            Some(())
        })
    })
}
