//! The functions that choose among their arguments, which have one type, and that look at NULLs.

use std::hint::select_unpredictable;

use super::ScalarCall;
use super::row_loops::MAX_TEXT_BYTES;
use crate::types::{Column, ScalarRef, simd};

pub const CASE: &str = "case";
pub const COALESCE: &str = "coalesce";

fn choose(name: &str, chosen: for<'a> fn(&[&'a Column], usize) -> ScalarRef<'a>) -> ScalarCall {
    ScalarCall::new(name, move |arguments, out| {
        (0..arguments[0].len()).for_each(|row| out.push(chosen(arguments, row)))
    })
}

/// Takes pairs of a condition and a value, and then the value for when none holds.
pub fn case() -> ScalarCall {
    ScalarCall::new(CASE, |arguments, out| {
        let (pairs, [otherwise]) = arguments.as_chunks::<2>() else { return };
        if out.ty.may_be_long() {
            let chosen =
                |row: usize| pairs.iter().find(|[when, _]| when.words[row] != 0).map_or(otherwise, |[_, then]| then);
            return (0..otherwise.len()).for_each(|row| out.push(chosen(row).cell(row)));
        }
        // From the last to the first, with no branch on a condition.
        out.words.clone_from(&otherwise.words);
        out.nulls.clone_from(&otherwise.nulls);
        pairs.iter().rev().for_each(|[when, then]| overlay(then, when.words.iter().map(|&holds| holds != 0), out));
    })
}

/// Copies some rows of a column of words over another's.
#[inline(always)]
fn overlay(values: &Column, taken: impl Iterator<Item = bool> + Clone, out: &mut Column) {
    simd::widened(
        #[inline(always)]
        || {
            let words = out.words.iter_mut().zip(&values.words).zip(taken.clone());
            words.for_each(|((word, &value), is_taken)| *word = select_unpredictable(is_taken, value, *word));
            if values.has_nulls() {
                out.nulls.resize(out.words.len(), false);
                let nulls = out.nulls.iter_mut().zip(&values.nulls).zip(taken);
                nulls.for_each(|((null, &value), is_taken)| *null = select_unpredictable(is_taken, value, *null));
            } else {
                out.nulls.iter_mut().zip(taken).for_each(|(null, is_taken)| *null &= !is_taken);
            }
            // Later kernels are faster for knowing that there is none.
            if !out.nulls.iter().fold(false, |any, null| any | null) {
                out.nulls.clear();
            }
        },
    );
}

fn present<'a>(arguments: &[&'a Column], row: usize) -> impl Iterator<Item = ScalarRef<'a>> {
    arguments.iter().filter(move |column| !column.is_null(row)).map(move |column| column.cell(row))
}

pub fn coalesce() -> ScalarCall {
    ScalarCall::new(COALESCE, |arguments, out| {
        let rows = arguments[0].len();
        if out.ty.may_be_long() {
            return (0..rows).for_each(|row| out.push(present(arguments, row).next().unwrap_or(ScalarRef::Null)));
        }
        out.repeat(out.ty, ScalarRef::Null, rows);
        for values in arguments.iter().rev() {
            if values.has_nulls() {
                overlay(values, values.nulls.iter().map(|null| !null), out);
            } else {
                out.words.clone_from(&values.words);
                out.nulls.clear();
            }
        }
    })
}

pub fn least() -> ScalarCall {
    choose("least", |arguments, row| present(arguments, row).min().unwrap_or(ScalarRef::Null))
}

pub fn greatest() -> ScalarCall {
    choose("greatest", |arguments, row| present(arguments, row).max().unwrap_or(ScalarRef::Null))
}

/// Joins strings. If it `skips_nulls` they count as empty, and otherwise make the result NULL.
pub fn concat(skips_nulls: bool) -> ScalarCall {
    ScalarCall::new(if skips_nulls { "concat" } else { "||" }, move |arguments, out| {
        let mut text = Vec::new();
        for row in 0..arguments[0].len() {
            let is_null = (!skips_nulls && arguments.iter().any(|column| column.is_null(row)))
                || present(arguments, row).map(|cell| cell.bytes().len()).sum::<usize>() > MAX_TEXT_BYTES;
            text.clear();
            present(arguments, row).filter(|_| !is_null).for_each(|cell| text.extend(cell.bytes()));
            out.push(if is_null { ScalarRef::Null } else { ScalarRef::Long(&text) });
        }
    })
}
