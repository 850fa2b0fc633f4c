//! Conversions between types. A value that has no counterpart becomes NULL.

use std::io::Write;

use super::row_loops::{to_text, to_word, words};
use super::{Kernel, ScalarCall};
use crate::types::{Column, ScalarRef, Type, Value, address, float_to_word, parse_truth, time, word_to_float};

/// `None` if the one type has no conversion to the other.
pub fn between(from: Type, to: Type) -> Option<ScalarCall> {
    use Type::{Address, Boolean, Float, Integer, Prefix, String};
    let run: Kernel = match (from, to) {
        _ if from.is_sketch() || to.is_sketch() => return None,
        (_, String) => |a, out| to_text(a, out, |[x], text| write!(text, "{}", x.display(a[0].ty)).ok()),
        (String, _) => from_text,
        (Float, Integer) => |a, out| words(a, out, |[x]| whole(word_to_float(x).round_ties_even())),
        (Integer | Boolean, Float) => |a, out| words(a, out, |[x]| float_to_word(x as f64)),
        (Integer | Float, Boolean) => |a, out| words(a, out, |[x]| Some((x != 0).into())),
        // An IPv4 address is a word, and an IPv6 address is none.
        (Boolean | Address, Integer) => |a, out| to_word(a, out, |[x]| x.word()),
        (Integer, Address) => |a, out| words(a, out, |[x]| u32::try_from(x).ok().map(i64::from)),
        (Address, Prefix) => |a, out| (0..a[0].len()).for_each(|row| address::push_as_prefix(a[0].cell(row), out)),
        _ => return None,
    };
    Some(ScalarCall::new(&format!("to_{to}"), run))
}

fn whole(x: f64) -> Option<i64> {
    (-(2f64.powi(63))..2f64.powi(63)).contains(&x).then_some(x as i64)
}

fn from_text(arguments: &[&Column], out: &mut Column) {
    for row in 0..arguments[0].len() {
        let text = str::from_utf8(arguments[0].cell(row).bytes()).unwrap_or_default().trim();
        let word = match out.ty {
            Type::Integer => text.parse().ok().or_else(|| whole(text.parse::<f64>().ok()?.round())),
            Type::Float => text.parse().ok().and_then(float_to_word),
            Type::Boolean => parse_truth(text),
            Type::Timestamp => time::parse_timestamp(text),
            Type::Duration => time::parse_duration(text),
            _ => None,
        };
        match address::parse(text).filter(|_| out.ty.may_be_long()).unwrap_or(Value::from_word(out.ty, word)) {
            value if value.ty == out.ty => out.push(value.cell()),
            value if value.ty == Type::Address => address::push_as_prefix(value.cell(), out),
            _ => out.push(ScalarRef::Null),
        }
    }
}
