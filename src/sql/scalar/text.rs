//! The functions of strings. A string is any bytes; those that are not UTF-8 count as a character each.

use std::io::Write;

use memchr::memmem;

use super::row_loops::{MAX_TEXT_BYTES, test, to_part, to_text, to_word};
use super::{ScalarFunction, scalar};
use crate::types::Type::{Boolean, Float, Integer, String};
use crate::types::{ScalarRef, float_to_word};

#[rustfmt::skip]
pub const ALL: &[ScalarFunction] = &[
    scalar(&["length", "char_length"], &[String], Integer, |a, out| to_word(a, out, |[s]| Some(length(s.bytes()))))
        .doc("length(s)", "The characters"),
    scalar(&["octet_length", "strlen"], &[String], Integer, |a, out| to_word(a, out, |[s]| Some(s.bytes().len() as i64)))
        .doc("octet_length(s)", "The bytes"),
    scalar(&["lower"], &[String], String, |a, out| to_text(a, out, |[s], text| recase(s.bytes(), str::to_lowercase, text)))
        .doc("lower(s)", "In lower case"),
    scalar(&["upper"], &[String], String, |a, out| to_text(a, out, |[s], text| recase(s.bytes(), str::to_uppercase, text)))
        .doc("upper(s)", "In upper case"),
    scalar(&["trim"], &[String], String, |a, out| to_part(a, out, |[s]| Some(trim(s.bytes(), b" ", [true, true]))))
        .doc("trim(s [, characters])", "Without spaces, or those characters, at either end"),
    scalar(&["trim"], &[String, String], String, |a, out| to_part(a, out, |[s, set]| Some(trim(s.bytes(), set.bytes(), [true, true])))),
    scalar(&["ltrim"], &[String], String, |a, out| to_part(a, out, |[s]| Some(trim(s.bytes(), b" ", [true, false]))))
        .doc("ltrim(s [, characters])", "Likewise at the start"),
    scalar(&["ltrim"], &[String, String], String, |a, out| to_part(a, out, |[s, set]| Some(trim(s.bytes(), set.bytes(), [true, false])))),
    scalar(&["rtrim"], &[String], String, |a, out| to_part(a, out, |[s]| Some(trim(s.bytes(), b" ", [false, true]))))
        .doc("rtrim(s [, characters])", "Likewise at the end"),
    scalar(&["rtrim"], &[String, String], String, |a, out| to_part(a, out, |[s, set]| Some(trim(s.bytes(), set.bytes(), [false, true])))),
    scalar(&["substr", "substring"], &[String, Integer], String, |a, out| to_part(a, out, |[s, start]| Some(substring(s.bytes(), start.word()?, i64::MAX))))
        .doc("substr(s, start [, length])", "Characters counted from 1, or if start is negative from the end"),
    scalar(&["substr", "substring"], &[String, Integer, Integer], String, |a, out| to_part(a, out, |[s, start, n]| Some(substring(s.bytes(), start.word()?, n.word()?)))),
    scalar(&["left"], &[String, Integer], String, |a, out| to_part(a, out, |[s, n]| Some(split_at(s.bytes(), n.word()?).0)))
        .doc("left(s, n)", "The first n characters, or all but the last -n"),
    scalar(&["right"], &[String, Integer], String, |a, out| to_part(a, out, |[s, n]| Some(match n.word()? { 0 => &[], n => split_at(s.bytes(), n.saturating_neg()).1 })))
        .doc("right(s, n)", "The last n characters, or all but the first -n"),
    scalar(&["split_part"], &[String, String, Integer], String, |a, out| to_part(a, out, |[s, mark, n]| Some(split_part(s.bytes(), mark.bytes(), n.word()?))))
        .doc("split_part(s, separator, n)", "Part n, counted from 1 or from -1 at the end; '' if there is none"),
    scalar(&["registered_domain"], &[String], String, |a, out| to_text(a, out, |[name], text| registered_domain(name.bytes(), text)))
        .doc("registered_domain(name)", "A public suffix and the label before it, as example.co.uk of www.example.co.uk:8080; else NULL"),
    scalar(&["strpos", "instr"], &[String, String], Integer, |a, out| to_word(a, out, |[s, part]| Some(memmem::find(s.bytes(), part.bytes()).map_or(0, |at| length(&s.bytes()[..at]) + 1))))
        .doc("strpos(s, part)", "Where the part first begins, counted from 1; 0 if nowhere"),
    scalar(&["contains", "str_exists_substr"], &[String, String], Boolean, |a, out| test(a, out, |[s, part]| memmem::find(s, part).is_some()))
        .doc("contains(s, part)", "Whether the part is in it"),
    scalar(&["starts_with", "str_match_start"], &[String, String], Boolean, |a, out| test(a, out, |[s, part]| s.starts_with(part)))
        .doc("starts_with(s, part)", "Whether it begins so"),
    scalar(&["ends_with"], &[String, String], Boolean, |a, out| test(a, out, |[s, part]| s.ends_with(part)))
        .doc("ends_with(s, part)", "Whether it ends so"),
    scalar(&["str_match_offset"], &[Integer, String, String], Boolean, |a, out| to_word(a, out, |[at, part, s]| Some(after(s, at).is_some_and(|s| s.starts_with(part.bytes())).into())))
        .doc("str_match_offset(offset, part, s)", "Whether the part is at that byte offset"),
    scalar(&["replace"], &[String, String, String], String, |a, out| to_text(a, out, |[s, old, new], text| replace(s.bytes(), old.bytes(), new.bytes(), text)))
        .doc("replace(s, old, new)", "With every old replaced"),
    scalar(&["reverse"], &[String], String, |a, out| to_text(a, out, |[s], text| characters(s.bytes()).collect::<Vec<_>>().iter().try_rfold((), |(), c| text.write_all(c).ok())))
        .doc("reverse(s)", "Its characters backwards"),
    scalar(&["lpad"], &[String, Integer, String], String, |a, out| to_text(a, out, |[s, n, fill], text| pad(s.bytes(), n.word()?, fill.bytes(), true, text)))
        .doc("lpad(s, n, fill)", "Cut or filled at its start to n characters"),
    scalar(&["rpad"], &[String, Integer, String], String, |a, out| to_text(a, out, |[s, n, fill], text| pad(s.bytes(), n.word()?, fill.bytes(), false, text)))
        .doc("rpad(s, n, fill)", "Likewise at its end"),
    scalar(&["hex", "to_hex"], &[String], String, |a, out| to_text(a, out, |[s], text| s.bytes().iter().try_for_each(|byte| write!(text, "{byte:02X}")).ok()))
        .doc("hex(x)", "A string's bytes, or an integer, in hexadecimal"),
    scalar(&["hex", "to_hex"], &[Integer], String, |a, out| to_text(a, out, |[n], text| write!(text, "{:X}", n.word()?).ok())),
    scalar(&["unhex", "from_hex"], &[String], String, |a, out| to_text(a, out, |[s], text| unhex(s.bytes(), text)))
        .doc("unhex(s)", "The bytes that pairs of hexadecimal digits spell"),
    scalar(&["get_byte"], &[String, Integer], Integer, |a, out| to_word(a, out, |[s, at]| after(s, at)?.first().map(|&byte| byte.into())))
        .doc("get_byte(s, offset)", "The byte at an offset counted from 0"),
    scalar(&["byte_entropy"], &[String], Float, |a, out| to_word(a, out, |[s]| float_to_word(entropy(s.bytes()))))
        .doc("byte_entropy(s)", "The entropy of its bytes, from 0 to 8 bits"),
];

fn characters(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.utf8_chunks().flat_map(|chunk| {
        let valid = chunk.valid();
        valid
            .char_indices()
            .map(move |(at, c)| &valid.as_bytes()[at..at + c.len_utf8()])
            .chain(chunk.invalid().chunks(1))
    })
}

fn length(text: &[u8]) -> i64 {
    (if text.is_ascii() { text.len() } else { characters(text).count() }) as i64
}

fn after<'a>(text: ScalarRef<'a>, offset: ScalarRef) -> Option<&'a [u8]> {
    text.bytes().get(usize::try_from(offset.word()?).ok()?..)
}

/// Splits after `n` characters, or before the last `-n`.
fn split_at(text: &[u8], n: i64) -> (&[u8], &[u8]) {
    let n = if n < 0 { (length(text) + n).max(0) } else { n };
    text.split_at(characters(text).take(n as usize).map(<[u8]>::len).sum())
}

fn substring(text: &[u8], start: i64, count: i64) -> &[u8] {
    let first = if start < 0 { length(text) + start } else { start - 1 };
    let other = first.saturating_add(count);
    split_at(split_at(text, first.max(other).max(0)).0, first.min(other).max(0)).1
}

fn recase(text: &[u8], change: fn(&str) -> std::string::String, out: &mut Vec<u8>) -> Option<()> {
    text.utf8_chunks()
        .try_for_each(|chunk| out.write_all(change(chunk.valid()).as_bytes()).and(out.write_all(chunk.invalid())))
        .ok()
}

fn trim<'a>(text: &'a [u8], set: &[u8], [from_start, from_end]: [bool; 2]) -> &'a [u8] {
    let (mut at, mut first, mut end) = (0, None, 0);
    for character in characters(text) {
        if characters(set).all(|trimmed| trimmed != character) {
            (first, end) = (first.or(Some(at)), at + character.len());
        }
        at += character.len();
    }
    first.map_or(&[], |first| &text[if from_start { first } else { 0 }..if from_end { end } else { at }])
}

fn parts<'a>(text: &'a [u8], separator: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut start = 0;
    let ends = memmem::find_iter(text, separator).filter(|_| !separator.is_empty()).chain([text.len()]);
    ends.map(move |end| &text[std::mem::replace(&mut start, end + separator.len())..end])
}

fn split_part<'a>(text: &'a [u8], separator: &[u8], n: i64) -> &'a [u8] {
    let index = if n < 0 { parts(text, separator).count() as i64 + n } else { n - 1 };
    usize::try_from(index).ok().and_then(|index| parts(text, separator).nth(index)).unwrap_or_default()
}

fn replace(text: &[u8], old: &[u8], new: &[u8], out: &mut Vec<u8>) -> Option<()> {
    parts(text, old).enumerate().try_for_each(|(number, part)| {
        out.extend(if number > 0 { new } else { &[] }.iter().chain(part));
        (out.len() <= MAX_TEXT_BYTES).then_some(())
    })
}

fn pad(text: &[u8], width: i64, fill: &[u8], at_start: bool, out: &mut Vec<u8>) -> Option<()> {
    let kept = split_at(text, Some(width.max(0)).filter(|&width| width <= MAX_TEXT_BYTES as i64)?).0;
    let fill: Vec<_> = characters(fill).collect();
    let padding: Vec<u8> =
        fill.iter().cycle().take((width.max(0) - length(kept)) as usize).copied().flatten().copied().collect();
    out.write_all(&if at_start { [&padding, kept] } else { [kept, &padding] }.concat()).ok()
}

fn unhex(digits: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (pairs, []) = digits.as_chunks::<2>() else { return None };
    let value = |digit: u8| char::from(digit).to_digit(16);
    pairs.iter().try_for_each(|&[high, low]| out.write_all(&[(value(high)? << 4 | value(low)?) as u8]).ok())
}

fn entropy(bytes: &[u8]) -> f64 {
    let (mut counts, total) = ([0u32; 256], bytes.len() as f64);
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    counts
        .into_iter()
        .filter(|&count| count > 0)
        .map(f64::from)
        .map(|count| count / total * (total / count).log2())
        .sum()
}

fn registered_domain(name: &[u8], text: &mut Vec<u8>) -> Option<()> {
    let name = name.split(|&byte| byte == b':').next()?;
    let name = name.strip_suffix(b".").unwrap_or(name);
    // No top-level domain is a number, and the end of an IPv4 address is.
    name.rsplit(|&byte| byte == b'.').next().filter(|last| !last.iter().all(u8::is_ascii_digit))?;
    text.extend(name.iter().map(u8::to_ascii_lowercase));
    let length = psl::domain(text)?.as_bytes().len();
    text.drain(..text.len() - length);
    Some(())
}
