//! The mathematical functions. A result that overflows, or is infinite or NaN, becomes NULL.

use super::function::{ScalarFunction, overload};
use super::row_loops::{map_floats, map_words};
use crate::types::Type::{Duration, Float, Integer};
use crate::types::{Column, float_to_word, word_to_float};

/// Rounding an `i64` to this many digits before the decimal point always returns 0.
const MAX_INTEGER_DIGITS: i64 = 20;

pub const FUNCTIONS: &[ScalarFunction] = &[
    overload(&["abs"], &[Integer], Integer, |args, out| map_words(args, out, |[x]| x.checked_abs()))
        .with_doc("abs(x)", "Absolute value of a number or a duration"),
    overload(&["abs"], &[Duration], Duration, |args, out| map_words(args, out, |[x]| x.checked_abs())),
    overload(&["abs"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.abs())),
    // The word of a float has the same sign as the float, so it does not need to be decoded.
    overload(&["sign"], &[Float], Integer, |args, out| map_words(args, out, |[word]| Some(word.signum())))
        .with_doc("sign(x)", "-1 if x is negative, 0 if x is zero, or 1 if x is positive"),
    overload(&["round"], &[Integer], Integer, identity).with_doc(
        "round(x [, digits])",
        "x rounded to the given number of decimal places (default 0). Halves are rounded away from zero",
    ),
    overload(&["round"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.round())),
    overload(&["round"], &[Integer, Integer], Integer, |args, out| {
        map_words(args, out, |[x, digits]| round_integer(x, digits))
    }),
    overload(&["round"], &[Float, Integer], Float, |args, out| {
        map_words(args, out, |[word, digits]| float_to_word(round_float(word_to_float(word), digits)))
    }),
    overload(&["floor"], &[Integer], Integer, identity).with_doc("floor(x)", "x rounded down to a whole number"),
    overload(&["floor"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.floor())),
    overload(&["ceil", "ceiling"], &[Integer], Integer, identity).with_doc("ceil(x)", "x rounded up to a whole number"),
    overload(&["ceil", "ceiling"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.ceil())),
    overload(&["trunc"], &[Integer], Integer, identity)
        .with_doc("trunc(x)", "x rounded towards zero to a whole number"),
    overload(&["trunc"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.trunc())),
    overload(&["mod"], &[Integer, Integer], Integer, |args, out| {
        map_words(args, out, |[x, y]| (y != 0).then(|| x.wrapping_rem(y)))
    })
    .with_doc("mod(x, y)", "Remainder of x divided by y, the same as x % y"),
    overload(&["mod"], &[Float, Float], Float, |args, out| map_floats(args, out, |[x, y]| x % y)),
    overload(&["sqrt"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.sqrt()))
        .with_doc("sqrt(x)", "Square root of x"),
    overload(&["cbrt"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.cbrt()))
        .with_doc("cbrt(x)", "Cube root of x"),
    overload(&["pow", "power"], &[Float, Float], Float, |args, out| map_floats(args, out, |[x, y]| x.powf(y)))
        .with_doc("pow(x, y)", "x raised to the power y"),
    overload(&["exp"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.exp()))
        .with_doc("exp(x)", "e raised to the power x"),
    overload(&["ln"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.ln()))
        .with_doc("ln(x)", "Natural logarithm of x"),
    overload(&["log2"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.log2()))
        .with_doc("log2(x)", "Base-2 logarithm of x"),
    overload(&["log", "log10"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.log10()))
        .with_doc("log([base,] x)", "Logarithm of x to the given base (default 10)"),
    overload(&["log"], &[Float, Float], Float, |args, out| map_floats(args, out, |[base, x]| x.log10() / base.log10())),
    overload(&["sin"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.sin()))
        .with_doc("sin(x)", "Sine of x, which is in radians"),
    overload(&["cos"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.cos()))
        .with_doc("cos(x)", "Cosine of x, which is in radians"),
    overload(&["bit_count"], &[Integer], Integer, |args, out| map_words(args, out, |[n]| Some(n.count_ones().into())))
        .with_doc("bit_count(n)", "Number of bits that are set in the 64-bit integer n"),
];

/// The kernel for rounding an integer to a whole number. Having an integer overload keeps the result an integer.
fn identity(args: &[&Column], out: &mut Column) {
    map_words(args, out, |[x]| Some(x));
}

/// Rounds to `digits` decimal places. If `digits` is negative, rounds to tens, hundreds and so on. If scaling `x`
/// overflows, `x` is returned unchanged.
fn round_float(x: f64, digits: i64) -> f64 {
    let scale = 10f64.powi(digits.unsigned_abs().min(f64::MAX_10_EXP as u64) as i32);
    let rounded = if digits < 0 { (x / scale).round() * scale } else { (x * scale).round() / scale };
    if rounded.is_finite() { rounded } else { x }
}

/// Rounds to `digits` decimal places, which changes an integer only if `digits` is negative. For example,
/// `round(1250, -2)` is 1300.
fn round_integer(x: i64, digits: i64) -> Option<i64> {
    let scale = 10i128.pow(digits.clamp(-MAX_INTEGER_DIGITS, 0).unsigned_abs() as u32);
    let half_away_from_zero = scale / 2 * i128::from(x.signum());
    ((i128::from(x) + half_away_from_zero) / scale * scale).try_into().ok()
}
