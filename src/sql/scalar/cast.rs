//! The conversions that CAST performs. A value that cannot be converted becomes NULL.

use std::io::Write;

use super::function::{Kernel, ScalarCall};
use super::row_loops::{map_to_string, map_to_word, map_words};
use crate::types::{Column, ScalarRef, Type, address, float_to_word, parse_boolean, time, word_to_float};

/// Returns the call that converts values of type `from` to type `to`, or `None` if there is no such conversion.
pub fn conversion(from: Type, to: Type) -> Option<ScalarCall> {
    use Type::{Address, Boolean, Float, Integer, Prefix, String};
    let kernel: Kernel = match (from, to) {
        _ if from.is_sketch() || to.is_sketch() => return None,
        (_, String) => format_values,
        (String, _) => parse_strings,
        (Float, Integer) => |args, out| map_words(args, out, |[x]| checked_integer(word_to_float(x).round_ties_even())),
        (Integer | Boolean, Float) => |args, out| map_words(args, out, |[n]| float_to_word(n as f64)),
        // The word of a float is 0 only for 0.0.
        (Integer | Float, Boolean) => |args, out| map_words(args, out, |[word]| Some((word != 0).into())),
        // The word of an IPv4 address is its 32-bit value. An IPv6 address is not stored inline, so it becomes NULL.
        (Boolean | Address, Integer) => |args, out| map_to_word(args, out, |[value]| value.as_word()),
        (Integer, Address) => |args, out| map_words(args, out, |[n]| u32::try_from(n).ok().map(i64::from)),
        (Address, Prefix) => addresses_to_host_prefixes,
        _ => return None,
    };
    Some(ScalarCall::new(&format!("to_{to}"), kernel))
}

/// Converts a float that has already been rounded. Returns `None` if the value is outside the range of an `i64`.
fn checked_integer(rounded: f64) -> Option<i64> {
    let limit = 2f64.powi(63);
    (-limit..limit).contains(&rounded).then_some(rounded as i64)
}

fn format_values(args: &[&Column], out: &mut Column) {
    let ty = args[0].ty;
    map_to_string(args, out, |[value], buffer| write!(buffer, "{}", value.display(ty)).ok());
}

/// Converts each address to a /32 or a /128.
fn addresses_to_host_prefixes(args: &[&Column], out: &mut Column) {
    let addresses = args[0];
    for row in 0..addresses.len() {
        address::push_as_prefix(addresses.scalar(row), out);
    }
}

/// Parses each string as a value of the output column's type, ignoring whitespace around it.
fn parse_strings(args: &[&Column], out: &mut Column) {
    let strings = args[0];
    for row in 0..strings.len() {
        // NULL and invalid UTF-8 are treated as the empty string, which is not a valid value of any type.
        let text = str::from_utf8(strings.scalar(row).as_bytes()).unwrap_or_default().trim();
        match out.ty {
            Type::Address | Type::Prefix => push_parsed_address(text, out),
            ty => out.push(parse_word(text, ty).map_or(ScalarRef::Null, ScalarRef::Inline)),
        }
    }
}

/// Parses a value of a type that is always stored inline.
fn parse_word(text: &str, ty: Type) -> Option<i64> {
    match ty {
        Type::Integer => text.parse().ok().or_else(|| checked_integer(text.parse::<f64>().ok()?.round())),
        Type::Float => text.parse().ok().and_then(float_to_word),
        Type::Boolean => parse_boolean(text),
        Type::Timestamp => time::parse_timestamp(text),
        Type::Duration => time::parse_duration(text),
        _ => None,
    }
}

/// Appends to a column of addresses or prefixes. An address is accepted as a prefix, but a prefix is not an address.
fn push_parsed_address(text: &str, out: &mut Column) {
    match address::parse(text) {
        Some(value) if value.ty == out.ty => out.push(value.as_scalar()),
        Some(value) if value.ty == Type::Address => address::push_as_prefix(value.as_scalar(), out),
        _ => out.push(ScalarRef::Null),
    }
}
