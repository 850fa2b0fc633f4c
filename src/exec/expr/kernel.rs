//! The operators of expressions, each as a loop over whole columns.

use crate::sql::physical::Op;
use crate::types::address::IPV6_BYTES;
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::time::{END, Interval, SECOND};
use crate::types::{
    Batch, Column, Completeness, RangeTest, ScalarRef, Type, Value, float_to_word, simd, word_to_float,
};

/// Up to here, testing every range costs less than a search.
const FEW_RANGES: usize = 16;

/// Repeats `$body` for each listed variant, so that each copy has its operator inlined.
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

/// What is known of a batch besides its rows.
#[derive(Clone, Copy)]
pub struct EvalContext {
    pub len: usize,
    pub grade: Completeness,
    /// The end of the window that its rows came in.
    pub end: i64,
    pub observed: Interval,
}

impl EvalContext {
    pub fn of(batch: &Batch, observed: Interval) -> EvalContext {
        EvalContext { len: batch.len, grade: batch.grade, end: batch.times.to, observed }
    }
}

pub fn apply<'a>(
    op: &Op,
    ty: Type,
    mut operands: impl Iterator<Item = &'a Column>,
    facts: EvalContext,
    out: &mut Column,
) {
    let Some(a) = operands.next() else {
        let cell = match op {
            Op::Quality => ScalarRef::Long(facts.grade.quality.name().as_bytes()),
            Op::SampleRate => share(1.0, facts.grade.one_in).map_or(ScalarRef::Null, ScalarRef::Word),
            _ => ScalarRef::Word(facts.end),
        };
        return out.repeat(ty, cell, facts.len);
    };
    match op {
        Op::And | Op::Or => logic(*op == Op::Or, a, operands, out),
        Op::Not => total(ty, a, a, out, |word, _| word ^ 1),
        Op::ToFloat => binary(ty, a, a, out, |word, _| float_to_word(word as f64)),
        Op::IsNull if a.has_nulls() => out.fill(ty, a.nulls.iter().map(|&null| Some(null.into()))),
        Op::IsNull => out.repeat(ty, ScalarRef::Word(0), a.len()),
        Op::In(ranges) => membership(ranges, a, out),
        Op::Arithmetic(op) => arithmetic(*op, ty, a, operands.next().unwrap_or(a), out),
        Op::Compare(op) => compare(*op, a, operands.next().unwrap_or(a), out),
        Op::Mask => mask(a, operands.next().unwrap_or(a), out),
        Op::Seconds => {
            binary(ty, a, operands.next().unwrap_or(a), out, |from, to| seconds(Interval { from, to }, facts.observed))
        }
        Op::Call(call) => call.run(&std::iter::once(a).chain(operands).collect::<Vec<_>>(), ty, out),
        Op::SampleRate => {
            let Completeness { one_in, keys_one_in, .. } = facts.grade;
            out.fill(
                ty,
                (0..a.len())
                    .map(|row| if a.is_null(row) { share(1.0, one_in) } else { share(a.number(row), keys_one_in) }),
            )
        }
        Op::Quality | Op::Closing => {}
    }
}

fn share(of: f64, one_in: u32) -> Option<i64> {
    float_to_word(of / f64::from(one_in))
}

/// How much of a window the input covered. One that only a stray time falls in has its own length.
fn seconds(window: Interval, observed: Interval) -> Option<i64> {
    let Interval { from, to } = Some(window.within(observed)).filter(|both| both.from <= both.to).unwrap_or(window);
    float_to_word(to.checked_sub(from).filter(|&ns| ns > 0 && to < END)? as f64 / SECOND as f64)
}

/// The usual test of a field, in one pass: whether its masked word is in a range, or is not.
pub fn test(subject: &Column, RangeTest { mask, low, high, is_within }: RangeTest, out: &mut Column) {
    simd::widened(
        #[inline(always)]
        || {
            let words = out.overwritten(Type::Boolean, subject.len());
            let (values, passes) =
                (&subject.words[..words.len()], |word: i64| ((low <= word) & (word <= high)) == is_within);
            for row in 0..words.len() {
                words[row] = passes(values[row] & mask).into();
            }
            // NULL's word is 0, and most tests fail on that anyway.
            if passes(0) { out.take_nulls_of(subject) } else { out.nulls.extend_from_slice(&subject.nulls) }
        },
    );
}

/// An operator that has an answer for any words, so that its loop has no branch and is vectorised.
#[inline(always)]
fn total(ty: Type, a: &Column, b: &Column, out: &mut Column, f: impl Fn(i64, i64) -> i64) {
    simd::widened(
        #[inline(always)]
        || {
            let words = out.overwritten(ty, a.len());
            let (x, y) = (&a.words[..words.len()], &b.words[..words.len()]);
            for row in 0..words.len() {
                words[row] = f(x[row], y[row]);
            }
            out.take_nulls_of(a);
            out.take_nulls_of(b);
        },
    );
}

#[inline(always)]
fn binary(ty: Type, a: &Column, b: &Column, out: &mut Column, f: impl Fn(i64, i64) -> Option<i64>) {
    out.fill_masked(
        ty,
        a.words.iter().zip(&b.words).map(|(&x, &y)| f(x, y)).map(|word| (word.unwrap_or(0), word.is_some())),
    );
    out.take_nulls_of(a);
    out.take_nulls_of(b);
}

fn arithmetic(op: Arithmetic, ty: Type, a: &Column, b: &Column, out: &mut Column) {
    if ty == Type::Float {
        return binary(ty, a, b, out, |x, y| float_to_word(op.on_floats(word_to_float(x), word_to_float(y))));
    }
    specialise!(op: Arithmetic [Add, Subtract, Multiply, Divide, FloorDivide, Remainder, And, Or, Xor, ShiftLeft, ShiftRight] => match op {
        Arithmetic::And | Arithmetic::Or | Arithmetic::Xor => total(ty, a, b, out, |x, y| op.on_integers(x, y).unwrap_or(0)),
        _ => binary(ty, a, b, out, |x, y| op.on_integers(x, y)),
    });
}

/// Visits the rows in which either has a long value.
#[inline(always)]
fn each_long(a: &Column, b: &Column, mut visit: impl FnMut(usize)) {
    a.each_long(&mut visit);
    b.each_long(|row| {
        if a.words[row] >= 0 {
            visit(row);
        }
    });
}

fn compare(op: Comparison, a: &Column, b: &Column, out: &mut Column) {
    specialise!(op: Comparison [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual] =>
        total(Type::Boolean, a, b, out, |x, y| op.holds(x, y).into()));
    each_long(a, b, |row| out.words[row] = (!out.is_null(row) && op.holds(a.cell(row), b.cell(row))).into());
}

/// AND or OR, in SQL's three-valued logic: one `deciding` term settles it even beside a NULL.
fn logic<'a>(deciding: bool, first: &'a Column, rest: impl Iterator<Item = &'a Column>, out: &mut Column) {
    out.reset(Type::Boolean);
    out.words.extend_from_slice(&first.words);
    out.nulls.extend_from_slice(&first.nulls);
    for term in rest {
        if term.has_nulls() || out.has_nulls() {
            out.nulls.resize(out.words.len(), false);
            for (row, (&word, null)) in out.words.iter().zip(&mut out.nulls).enumerate() {
                let decides = |word: i64, null: bool| !null & ((word != 0) == deciding);
                *null =
                    (*null | term.is_null(row)) & !decides(word, *null) & !decides(term.words[row], term.is_null(row));
            }
        }
        // NULL's word is 0, so these give 1 exactly where the result is true.
        let pairs = out.words.iter_mut().zip(&term.words);
        if deciding { pairs.for_each(|(x, y)| *x |= y) } else { pairs.for_each(|(x, y)| *x &= y) }
    }
}

fn membership(ranges: &[(Value, Value)], subject: &Column, out: &mut Column) {
    let contains = |row: usize| {
        let after = ranges.partition_point(|(low, _)| low.cell() <= subject.cell(row));
        i64::from(ranges[..after].last().is_some_and(|(_, high)| subject.cell(row) <= high.cell()))
    };
    // Words come before long values.
    let of_words = ranges.iter().map_while(|(low, high)| Some([low.word()?, high.word().unwrap_or(i64::MAX)]));
    if of_words.clone().nth(FEW_RANGES).is_some() {
        return out.fill(Type::Boolean, (0..subject.len()).map(|row| (!subject.is_null(row)).then(|| contains(row))));
    }
    simd::widened(
        #[inline(always)]
        || {
            out.repeat(Type::Boolean, ScalarRef::Word(0), subject.len());
            for [low, high] in of_words {
                out.words
                    .iter_mut()
                    .zip(&subject.words)
                    .for_each(|(found, &word)| *found |= i64::from((low <= word) & (word <= high)));
            }
            // A long value's word is negative, and so has been in none of those.
            if ranges.last().is_some_and(|(_, high)| high.word().is_none()) {
                subject.each_long(|row| out.words[row] = contains(row));
            }
            out.take_nulls_of(subject);
        },
    );
}

fn mask(a: &Column, b: &Column, out: &mut Column) {
    total(Type::Address, a, b, out, |x, y| x & y);
    each_long(a, b, |row| match (a.cell(row), b.cell(row)) {
        (ScalarRef::Long(x), ScalarRef::Long(y)) => {
            out.set(row, ScalarRef::Long(&std::array::from_fn::<_, IPV6_BYTES, _>(|at| x[at] & y[at])))
        }
        _ => out.set(row, ScalarRef::Null),
    });
}
