//! The kernels, which implement each operator of an expression as a loop over whole columns.
//!
//! The kernels rely on two properties of a [`Column`]:
//!
//! - The word of a NULL is 0, and the word of a boolean is 0 or 1. A kernel can therefore compute every row without
//!   testing for NULL, and apply the NULL flags afterwards.
//! - A byte string, such as an IPv6 address, is a negative word that refers to the column's heap. A kernel first treats
//!   every row as an inline value, in a vectorised loop, and then recomputes the few rows that are byte strings.

use crate::sql::physical::Op;
use crate::types::address::IPV6_BYTES;
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::time::{END, Interval, SECOND};
use crate::types::{Batch, Column, Completeness, ScalarRef, Type, float_to_word, simd, word_to_float};

/// Expands to a `match` that repeats `$body` for each listed variant, with `$op` bound to that variant as a constant.
/// The compiler can then inline the operator into each copy of the loop.
macro_rules! specialise {
    ($op:ident: $kind:ident [$($variant:ident),*] => $body:expr) => {
        match $op {
            $($kind::$variant => {
                let $op = $kind::$variant;
                $body
            })*
        }
    };
}

/// The properties of a batch that expressions read in addition to its columns.
#[derive(Clone, Copy)]
pub struct EvalContext {
    /// The number of rows.
    pub len: usize,
    pub completeness: Completeness,
    /// The end of the window in which the rows were emitted.
    pub window_end: i64,
    /// The span of event time that the input covers.
    pub observed: Interval,
}

impl EvalContext {
    pub fn for_batch(batch: &Batch, observed: Interval) -> EvalContext {
        EvalContext { len: batch.len, completeness: batch.completeness, window_end: batch.times.to, observed }
    }
}

/// Applies `op` to the operand columns, and replaces the content of `out` with the results, which have the type `ty`.
pub fn apply<'a>(
    op: &Op,
    ty: Type,
    mut operands: impl Iterator<Item = &'a Column>,
    context: EvalContext,
    out: &mut Column,
) {
    let Some(first) = operands.next() else {
        out.fill_constant(ty, batch_property(op, context), context.len);
        return;
    };
    match op {
        // A unary operator runs as a binary operator that ignores its second operand.
        Op::ToFloat => map_words_or_null(ty, first, first, out, |word, _| float_to_word(word as f64)),
        Op::Arithmetic(op) => arithmetic(*op, ty, first, operands.next().unwrap_or(first), out),
        Op::Compare(op) => compare(*op, first, operands.next().unwrap_or(first), out),
        Op::Mask => mask_addresses(first, operands.next().unwrap_or(first), out),
        Op::ObservedSeconds => {
            let window_ends = operands.next().unwrap_or(first);
            map_words_or_null(ty, first, window_ends, out, |from, to| {
                observed_seconds(Interval { from, to }, context.observed)
            });
        }
        Op::Call(call) => {
            let arguments: Vec<&Column> = std::iter::once(first).chain(operands).collect();
            call.evaluate(&arguments, ty, out);
        }
        Op::SampleRate => sample_rates(ty, first, context.completeness, out),
        // These operators never have operands.
        Op::Quality | Op::WindowEnd => {}
        // These operators are computed as bitmasks, by condition steps.
        Op::And | Op::Or | Op::Not | Op::IsNull | Op::In(_) => {}
    }
}

/// Returns the value of an operator that has no operands, which is the same for every row of a batch.
fn batch_property(op: &Op, context: EvalContext) -> ScalarRef<'static> {
    match op {
        Op::Quality => ScalarRef::Bytes(context.completeness.quality.name().as_bytes()),
        Op::SampleRate => sampled_fraction(1.0, context.completeness.one_in).map_or(ScalarRef::Null, ScalarRef::Inline),
        _ => ScalarRef::Inline(context.window_end),
    }
}

/// Computes `sample_rate()` from the fraction of each group's packets that sampling kept.
///
/// A row whose fraction is NULL gets the lowest rate that applied to the batch.
fn sample_rates(ty: Type, kept_fractions: &Column, completeness: Completeness, out: &mut Column) {
    let rate = |row: usize| {
        if kept_fractions.is_null(row) {
            sampled_fraction(1.0, completeness.one_in)
        } else {
            sampled_fraction(kept_fractions.f64_at(row), completeness.keys_one_in)
        }
    };
    out.fill(ty, (0..kept_fractions.len()).map(rate));
}

/// Returns, as the word of a float, what remains of `fraction` in a sample of 1 in `one_in`.
fn sampled_fraction(fraction: f64, one_in: u32) -> Option<i64> {
    float_to_word(fraction / f64::from(one_in))
}

/// Returns, as the word of a float, the number of seconds of `window` that the input covered.
///
/// A window that lies outside `observed`, which only a stray timestamp can produce, counts with its full length. The
/// result is NULL if the span is empty or has no end.
fn observed_seconds(window: Interval, observed: Interval) -> Option<i64> {
    let overlap = window.intersection(observed);
    let span = if overlap.from <= overlap.to { overlap } else { window };
    let length_ns = span.to.checked_sub(span.from)?;
    if length_ns > 0 && span.to < END { float_to_word(length_ns as f64 / SECOND as f64) } else { None }
}

/// Divides integers by a positive constant, with [`Arithmetic::Divide`] or [`Arithmetic::FloorDivide`].
///
/// The dividends are usually times that all lie in the same window, and one division is then enough.
pub fn divide_by_constant(op: Arithmetic, ty: Type, dividends: &Column, divisor: i64, out: &mut Column) {
    let words = &dividends.words[..];
    let first_quotient = words.first().map_or(0, |first| first.max(&0) / divisor);
    let (low, high) = (first_quotient * divisor, (first_quotient * divisor).saturating_add(divisor - 1));
    let is_one_quotient = simd::dispatch(
        #[inline(always)]
        || words.iter().fold(true, |all, &word| all & (low <= word) & (word <= high)),
    );
    let results = out.resize_for_overwrite(ty, words.len());
    if is_one_quotient {
        results.fill(first_quotient);
    } else {
        for (result, &word) in results.iter_mut().zip(words) {
            *result = if op == Arithmetic::Divide { word / divisor } else { word.div_euclid(divisor) };
        }
    }
    out.propagate_nulls_from(dividends);
}

/// Applies a function that is defined for every pair of words, in a loop that has no branch and is vectorised.
/// The result is NULL where either operand is NULL.
#[inline(always)]
fn map_words(ty: Type, left: &Column, right: &Column, out: &mut Column, function: impl Fn(i64, i64) -> i64) {
    simd::dispatch(
        #[inline(always)]
        || {
            let results = out.resize_for_overwrite(ty, left.len());
            // Slices of equal length let the compiler remove the bounds checks.
            let left_words = &left.words[..results.len()];
            let right_words = &right.words[..results.len()];
            for row in 0..results.len() {
                results[row] = function(left_words[row], right_words[row]);
            }
            out.propagate_nulls_from(left);
            out.propagate_nulls_from(right);
        },
    );
}

/// Applies a function that may have no result, as on overflow. The result is NULL where the function returns `None` and
/// where either operand is NULL.
#[inline(always)]
fn map_words_or_null(
    ty: Type,
    left: &Column,
    right: &Column,
    out: &mut Column,
    function: impl Fn(i64, i64) -> Option<i64>,
) {
    let len = left.len();
    simd::dispatch(
        #[inline(always)]
        || {
            let (left, right) = (&left.words[..len], &right.words[..len]);
            out.fill_computed(
                ty,
                len,
                #[inline(always)]
                |row| function(left[row], right[row]),
            );
        },
    );
    out.propagate_nulls_from(left);
    out.propagate_nulls_from(right);
}

fn arithmetic(op: Arithmetic, ty: Type, left: &Column, right: &Column, out: &mut Column) {
    if ty == Type::Float {
        let apply =
            |op: Arithmetic, x: i64, y: i64| float_to_word(op.apply_to_floats(word_to_float(x), word_to_float(y)));
        return match op {
            Arithmetic::Multiply => map_words_or_null(ty, left, right, out, |x, y| apply(Arithmetic::Multiply, x, y)),
            Arithmetic::Divide => map_words_or_null(ty, left, right, out, |x, y| apply(Arithmetic::Divide, x, y)),
            _ => map_words_or_null(ty, left, right, out, |x, y| apply(op, x, y)),
        };
    }
    specialise!(
        op: Arithmetic [Add, Subtract, Multiply, Divide, FloorDivide, Remainder, And, Or, Xor, ShiftLeft, ShiftRight]
        => match op {
            // A bitwise operator always has a result.
            Arithmetic::And | Arithmetic::Or | Arithmetic::Xor => {
                map_words(ty, left, right, out, |x, y| op.apply_to_integers(x, y).unwrap_or(0))
            }
            _ => map_words_or_null(ty, left, right, out, |x, y| op.apply_to_integers(x, y)),
        }
    );
}

/// Calls `visit` once for each row in which either column has a byte string.
#[inline(always)]
fn for_each_bytes_row(left: &Column, right: &Column, mut visit: impl FnMut(usize)) {
    left.for_each_heap_row(&mut visit);
    right.for_each_heap_row(|row| {
        // A row with a negative word on the left has already been visited.
        if left.words[row] >= 0 {
            visit(row);
        }
    });
}

fn compare(op: Comparison, left: &Column, right: &Column, out: &mut Column) {
    specialise!(
        op: Comparison [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual]
        => map_words(Type::Boolean, left, right, out, |x, y| op.holds(x, y).into())
    );
    for_each_bytes_row(left, right, |row| {
        out.words[row] = (!out.is_null(row) && op.holds(left.scalar(row), right.scalar(row))).into();
    });
}

/// Computes the bitwise AND of addresses and masks. The result is NULL where one is IPv4 and the other is IPv6.
fn mask_addresses(addresses: &Column, masks: &Column, out: &mut Column) {
    map_words(Type::Address, addresses, masks, out, |address, mask| address & mask);
    if masks.heap.is_empty() {
        // Every mask is IPv4, so every IPv6 address gives NULL.
        if !addresses.heap.is_empty() {
            out.nulls.resize(addresses.len(), false);
            addresses.for_each_heap_row(|row| (out.words[row], out.nulls[row]) = (0, true));
        }
        return;
    }
    for_each_bytes_row(addresses, masks, |row| match (addresses.scalar(row), masks.scalar(row)) {
        (ScalarRef::Bytes(address), ScalarRef::Bytes(mask)) => {
            let masked: [u8; IPV6_BYTES] = std::array::from_fn(|index| address[index] & mask[index]);
            out.set(row, ScalarRef::Bytes(&masked));
        }
        _ => out.set(row, ScalarRef::Null),
    });
}
