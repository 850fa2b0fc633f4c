//! The functions that read sketches, and those that prepare values for them.

use super::row_loops::{floats, to_word};
use super::{ScalarCall, ScalarFunction, scalar};
use crate::sketch::{CountMin, Kmv, coarsen};
use crate::types::Type::{Float, Integer, SetSketch};
use crate::types::{Column, ScalarRef, float_to_word};

#[rustfmt::skip]
pub const ALL: &[ScalarFunction] = &[
    scalar(&["cardinality"], &[SetSketch], Integer, |a, out| to_word(a, out, |[set]| Some(Kmv::read(set.bytes()).cardinality().round() as i64)))
        .doc("cardinality(s)", "The distinct values in a kmv sketch"),
    scalar(&["jaccard"], &[SetSketch, SetSketch], Float, |a, out| compare(a, out, |_, share| float_to_word(share)))
        .doc("jaccard(s1, s2)", "The share of the values in either set that are in both"),
    scalar(&["overlap"], &[SetSketch, SetSketch], Integer, |a, out| compare(a, out, |size, share| Some((size * share).round() as i64)))
        .doc("overlap(s1, s2)", "How many values are in both sets"),
    scalar(&["union_size"], &[SetSketch, SetSketch], Integer, |a, out| compare(a, out, |size, _| Some(size.round() as i64)))
        .doc("union_size(s1, s2)", "How many are in either"),
];

fn compare(arguments: &[&Column], out: &mut Column, result: fn(f64, f64) -> Option<i64>) {
    to_word(arguments, out, |[a, b]| {
        let (size, share) = Kmv::compare(a.bytes(), b.bytes());
        result(size, share)
    });
}

pub fn frequency() -> ScalarCall {
    ScalarCall::new("frequency", |arguments, out| {
        let (sketches, values) = (arguments[0], arguments[1]);
        let of_row = |row| {
            CountMin::frequency(sketches.cell(row).bytes(), values.cell_by_value(row)).filter(|_| !values.is_null(row))
        };
        (0..values.len()).for_each(|row| {
            out.push(of_row(row).and_then(|count| count.try_into().ok()).map_or(ScalarRef::Null, ScalarRef::Word))
        });
    })
}

pub fn coarsened() -> ScalarCall {
    ScalarCall::new("coarse", |arguments, out| floats(arguments, out, |[x]| coarsen(x)))
}

/// Several values as one string, so that their combinations can be counted.
pub fn packed() -> ScalarCall {
    ScalarCall::new("pack", |arguments, out| {
        let mut bytes = Vec::new();
        for row in 0..arguments[0].len() {
            bytes.clear();
            arguments.iter().for_each(|column| column.cell(row).write(&mut bytes));
            out.push(ScalarRef::Long(&bytes));
        }
    })
}
