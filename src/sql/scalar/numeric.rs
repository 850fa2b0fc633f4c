//! The functions of numbers.

use super::row_loops::{floats, words};
use super::{ScalarFunction, scalar};
use crate::types::Type::{Duration, Float, Integer};
use crate::types::{float_to_word, word_to_float};

#[rustfmt::skip]
pub const ALL: &[ScalarFunction] = &[
    scalar(&["abs"], &[Integer], Integer, |a, out| words(a, out, |[x]| x.checked_abs()))
        .doc("abs(x)", "The magnitude of a number or a duration"),
    scalar(&["abs"], &[Duration], Duration, |a, out| words(a, out, |[x]| x.checked_abs())),
    scalar(&["abs"], &[Float], Float, |a, out| floats(a, out, |[x]| x.abs())),
    // A float's word has its sign.
    scalar(&["sign"], &[Float], Integer, |a, out| words(a, out, |[x]| Some(x.signum()))).doc("sign(x)", "-1, 0 or 1"),
    scalar(&["round"], &[Integer], Integer, |a, out| words(a, out, |[x]| Some(x)))
        .doc("round(x [, digits])", "The nearest number with so many decimals, halves away from 0"),
    scalar(&["round"], &[Float], Float, |a, out| floats(a, out, |[x]| x.round())),
    scalar(&["round"], &[Integer, Integer], Integer, |a, out| words(a, out, |[x, digits]| round_integer(x, digits))),
    scalar(&["round"], &[Float, Integer], Float, |a, out| words(a, out, |[x, digits]| float_to_word(round(word_to_float(x), digits)))),
    scalar(&["floor"], &[Integer], Integer, |a, out| words(a, out, |[x]| Some(x))).doc("floor(x)", "Rounded down"),
    scalar(&["floor"], &[Float], Float, |a, out| floats(a, out, |[x]| x.floor())),
    scalar(&["ceil", "ceiling"], &[Integer], Integer, |a, out| words(a, out, |[x]| Some(x))).doc("ceil(x)", "Rounded up"),
    scalar(&["ceil", "ceiling"], &[Float], Float, |a, out| floats(a, out, |[x]| x.ceil())),
    scalar(&["trunc"], &[Integer], Integer, |a, out| words(a, out, |[x]| Some(x))).doc("trunc(x)", "Rounded towards 0"),
    scalar(&["trunc"], &[Float], Float, |a, out| floats(a, out, |[x]| x.trunc())),
    scalar(&["mod"], &[Integer, Integer], Integer, |a, out| words(a, out, |[x, y]| (y != 0).then(|| x.wrapping_rem(y))))
        .doc("mod(x, y)", "x % y"),
    scalar(&["mod"], &[Float, Float], Float, |a, out| floats(a, out, |[x, y]| x % y)),
    scalar(&["sqrt"], &[Float], Float, |a, out| floats(a, out, |[x]| x.sqrt())).doc("sqrt(x)", "The square root"),
    scalar(&["cbrt"], &[Float], Float, |a, out| floats(a, out, |[x]| x.cbrt())).doc("cbrt(x)", "The cube root"),
    scalar(&["pow", "power"], &[Float, Float], Float, |a, out| floats(a, out, |[x, y]| x.powf(y))).doc("pow(x, y)", "x to the power y"),
    scalar(&["exp"], &[Float], Float, |a, out| floats(a, out, |[x]| x.exp())).doc("exp(x)", "e to the power x"),
    scalar(&["ln"], &[Float], Float, |a, out| floats(a, out, |[x]| x.ln())).doc("ln(x)", "The natural logarithm"),
    scalar(&["log2"], &[Float], Float, |a, out| floats(a, out, |[x]| x.log2())).doc("log2(x)", "The logarithm to base 2"),
    scalar(&["log", "log10"], &[Float], Float, |a, out| floats(a, out, |[x]| x.log10()))
        .doc("log([base,] x)", "The logarithm, to base 10 unless one is given"),
    scalar(&["log"], &[Float, Float], Float, |a, out| floats(a, out, |[base, x]| x.log10() / base.log10())),
    scalar(&["sin"], &[Float], Float, |a, out| floats(a, out, |[x]| x.sin())).doc("sin(x)", "The sine, of radians"),
    scalar(&["cos"], &[Float], Float, |a, out| floats(a, out, |[x]| x.cos())).doc("cos(x)", "The cosine"),
    scalar(&["bit_count"], &[Integer], Integer, |a, out| words(a, out, |[x]| Some(x.count_ones().into())))
        .doc("bit_count(n)", "How many of its 64 bits are set"),
];

fn round(x: f64, digits: i64) -> f64 {
    let scale = 10f64.powi(digits.unsigned_abs().min(308) as i32);
    let rounded = if digits < 0 { (x / scale).round() * scale } else { (x * scale).round() / scale };
    if rounded.is_finite() { rounded } else { x }
}

fn round_integer(x: i64, digits: i64) -> Option<i64> {
    let scale = 10i128.pow(digits.clamp(-20, 0).unsigned_abs() as u32);
    ((i128::from(x) + scale / 2 * i128::from(x.signum())) / scale * scale).try_into().ok()
}
