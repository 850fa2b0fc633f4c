//! The loops that make a kernel of a function of one row. A NULL argument gives NULL.

use crate::types::{Column, ScalarRef, float_to_word, word_to_float};

/// A longer string is NULL, so that a nest of functions cannot grow one without end.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

#[inline(always)]
pub fn cells<'a, const N: usize>(arguments: &[&'a Column], row: usize) -> Option<[ScalarRef<'a>; N]> {
    let cells = std::array::from_fn(|at| arguments[at].cell(row));
    cells.iter().all(|cell| !matches!(cell, ScalarRef::Null)).then_some(cells)
}

#[inline(always)]
pub fn to_word<const N: usize>(
    arguments: &[&Column],
    out: &mut Column,
    mut f: impl FnMut([ScalarRef; N]) -> Option<i64>,
) {
    (0..arguments[0].len())
        .for_each(|row| out.push(cells(arguments, row).and_then(&mut f).map_or(ScalarRef::Null, ScalarRef::Word)));
}

#[inline(always)]
pub fn words<const N: usize>(arguments: &[&Column], out: &mut Column, f: impl Fn([i64; N]) -> Option<i64>) {
    to_word(arguments, out, |cells: [ScalarRef; N]| f(cells.map(|cell| cell.word().unwrap_or(0))));
}

#[inline(always)]
pub fn floats<const N: usize>(arguments: &[&Column], out: &mut Column, f: impl Fn([f64; N]) -> f64) {
    words(arguments, out, |words: [i64; N]| float_to_word(f(words.map(word_to_float))));
}

#[inline(always)]
pub fn test<const N: usize>(arguments: &[&Column], out: &mut Column, f: impl Fn([&[u8]; N]) -> bool) {
    to_word(arguments, out, |cells: [ScalarRef; N]| Some(f(cells.map(ScalarRef::bytes)).into()));
}

/// `f` appends the result to an empty vector.
#[inline(always)]
pub fn to_text<const N: usize>(
    arguments: &[&Column],
    out: &mut Column,
    f: impl Fn([ScalarRef; N], &mut Vec<u8>) -> Option<()>,
) {
    let mut text = Vec::new();
    for row in 0..arguments[0].len() {
        text.clear();
        let is_made = cells(arguments, row).and_then(|cells| f(cells, &mut text)).is_some();
        out.push(if is_made && text.len() <= MAX_TEXT_BYTES { ScalarRef::Long(&text) } else { ScalarRef::Null });
    }
}

/// The result is a part of an argument.
#[inline(always)]
pub fn to_part<'a, const N: usize>(
    arguments: &[&'a Column],
    out: &mut Column,
    f: impl Fn([ScalarRef<'a>; N]) -> Option<&'a [u8]>,
) {
    (0..arguments[0].len())
        .for_each(|row| out.push(cells(arguments, row).and_then(&f).map_or(ScalarRef::Null, ScalarRef::Long)));
}
