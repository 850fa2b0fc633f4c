//! The loops that turn a closure for one row into a kernel for whole columns.
//!
//! Each loop passes the first `N` arguments of a row to the closure as an array. If any of them is NULL, the result
//! is NULL. The result is also NULL if the closure returns `None`.
//!
//! | Loop | The closure receives | The closure returns |
//! |---|---|---|
//! | [`map_words`] | Words, such as integers and durations | A word |
//! | [`map_floats`] | Floats | A float |
//! | [`map_strings_to_bool`] | Byte strings | A boolean |
//! | [`map_to_word`] | Values of any type | A word |
//! | [`map_to_string`] | Values of any type | A new string, written to a buffer |
//! | [`map_to_substring`] | Values of any type | A slice of an argument |

use crate::types::{Column, ScalarRef, float_to_word, simd, word_to_float};

/// The maximum length of a string that a function builds. A longer result becomes NULL. Without a limit, nested calls
/// of `replace` could grow a string exponentially.
pub const MAX_STRING_BYTES: usize = 1 << 20;

/// The values of the first `N` arguments in `row`, or `None` if any of them is NULL.
#[inline(always)]
pub fn non_null_values<'a, const N: usize>(args: &[&'a Column], row: usize) -> Option<[ScalarRef<'a>; N]> {
    let values = std::array::from_fn(|index| args[index].scalar(row));
    values.iter().all(|value| !matches!(value, ScalarRef::Null)).then_some(values)
}

#[inline(always)]
pub fn map_to_word<const N: usize>(
    args: &[&Column],
    out: &mut Column,
    mut compute: impl FnMut([ScalarRef; N]) -> Option<i64>,
) {
    for row in 0..args[0].len() {
        let result = non_null_values(args, row).and_then(&mut compute);
        out.push(result.map_or(ScalarRef::Null, ScalarRef::Inline));
    }
}

#[inline(always)]
pub fn map_words<const N: usize>(args: &[&Column], out: &mut Column, compute: impl Fn([i64; N]) -> Option<i64>) {
    let len = args[0].len();
    simd::dispatch(
        #[inline(always)]
        || {
            let words: [&[i64]; N] = std::array::from_fn(|index| &args[index].words[..len]);
            out.fill_computed(
                out.ty,
                len,
                #[inline(always)]
                |row| compute(std::array::from_fn(|index| words[index][row])),
            );
        },
    );
    for argument in &args[..N] {
        out.propagate_nulls_from(argument);
    }
}

/// A result that is infinite or NaN becomes NULL.
#[inline(always)]
pub fn map_floats<const N: usize>(args: &[&Column], out: &mut Column, compute: impl Fn([f64; N]) -> f64) {
    map_words(
        args,
        out,
        #[inline(always)]
        |words: [i64; N]| float_to_word(compute(words.map(word_to_float))),
    );
}

#[inline(always)]
pub fn map_strings_to_bool<const N: usize>(args: &[&Column], out: &mut Column, predicate: impl Fn([&[u8]; N]) -> bool) {
    map_to_word(args, out, |values: [ScalarRef; N]| Some(predicate(values.map(ScalarRef::as_bytes)).into()));
}

/// `write_result` appends its result to an empty buffer. A result longer than [`MAX_STRING_BYTES`] becomes NULL.
#[inline(always)]
pub fn map_to_string<const N: usize>(
    args: &[&Column],
    out: &mut Column,
    write_result: impl Fn([ScalarRef; N], &mut Vec<u8>) -> Option<()>,
) {
    let mut buffer = Vec::new();
    for row in 0..args[0].len() {
        buffer.clear();
        let has_result = non_null_values(args, row).and_then(|values| write_result(values, &mut buffer)).is_some();
        let is_valid = has_result && buffer.len() <= MAX_STRING_BYTES;
        out.push(if is_valid { ScalarRef::Bytes(&buffer) } else { ScalarRef::Null });
    }
}

#[inline(always)]
pub fn map_to_substring<'a, const N: usize>(
    args: &[&'a Column],
    out: &mut Column,
    compute: impl Fn([ScalarRef<'a>; N]) -> Option<&'a [u8]>,
) {
    for row in 0..args[0].len() {
        let result = non_null_values(args, row).and_then(&compute);
        out.push(result.map_or(ScalarRef::Null, ScalarRef::Bytes));
    }
}
