//! The string functions.
//!
//! A string can hold any bytes, because it often comes from a packet. Functions that count characters decode the string
//! as UTF-8, and count each invalid byte as one character.
//!
//! A helper that builds a new string appends it to `buffer`, and returns `None` if the result is NULL.

use std::io::Write;

use memchr::memmem;

use super::function::{ScalarFunction, overload};
use super::row_loops::{MAX_STRING_BYTES, map_strings_to_bool, map_to_string, map_to_substring, map_to_word};
use crate::types::Type::{Boolean, Float, Integer, String};
use crate::types::float_to_word;

pub const FUNCTIONS: &[ScalarFunction] = &[
    overload(&["length", "char_length"], &[String], Integer, |args, out| {
        map_to_word(args, out, |[text]| Some(char_count(text.as_bytes())))
    })
    .with_doc("length(s)", "Number of characters in s"),
    overload(&["octet_length", "strlen"], &[String], Integer, |args, out| {
        map_to_word(args, out, |[text]| Some(text.as_bytes().len() as i64))
    })
    .with_doc("octet_length(s)", "Number of bytes in s"),
    overload(&["lower"], &[String], String, |args, out| {
        map_to_string(args, out, |[text], buffer| convert_case(text.as_bytes(), str::to_lowercase, buffer))
    })
    .with_doc("lower(s)", "s converted to lower case"),
    overload(&["upper"], &[String], String, |args, out| {
        map_to_string(args, out, |[text], buffer| convert_case(text.as_bytes(), str::to_uppercase, buffer))
    })
    .with_doc("upper(s)", "s converted to upper case"),
    overload(&["trim"], &[String], String, |args, out| {
        map_to_substring(args, out, |[text]| Some(trim(text.as_bytes(), b" ", TrimSide::Both)))
    })
    .with_doc("trim(s [, characters])", "s with spaces, or any of the given characters, removed from both ends"),
    overload(&["trim"], &[String, String], String, |args, out| {
        map_to_substring(args, out, |[text, unwanted]| Some(trim(text.as_bytes(), unwanted.as_bytes(), TrimSide::Both)))
    }),
    overload(&["ltrim"], &[String], String, |args, out| {
        map_to_substring(args, out, |[text]| Some(trim(text.as_bytes(), b" ", TrimSide::Start)))
    })
    .with_doc("ltrim(s [, characters])", "s with spaces, or any of the given characters, removed from the start"),
    overload(&["ltrim"], &[String, String], String, |args, out| {
        map_to_substring(args, out, |[text, unwanted]| {
            Some(trim(text.as_bytes(), unwanted.as_bytes(), TrimSide::Start))
        })
    }),
    overload(&["rtrim"], &[String], String, |args, out| {
        map_to_substring(args, out, |[text]| Some(trim(text.as_bytes(), b" ", TrimSide::End)))
    })
    .with_doc("rtrim(s [, characters])", "s with spaces, or any of the given characters, removed from the end"),
    overload(&["rtrim"], &[String, String], String, |args, out| {
        map_to_substring(args, out, |[text, unwanted]| Some(trim(text.as_bytes(), unwanted.as_bytes(), TrimSide::End)))
    }),
    overload(&["substr", "substring"], &[String, Integer], String, |args, out| {
        map_to_substring(args, out, |[text, start]| Some(substring(text.as_bytes(), start.as_word()?, i64::MAX)))
    })
    .with_doc(
        "substr(s, start [, length])",
        "Part of s that begins at character start, counting from 1. A negative start counts from the end",
    ),
    overload(&["substr", "substring"], &[String, Integer, Integer], String, |args, out| {
        map_to_substring(args, out, |[text, start, count]| {
            Some(substring(text.as_bytes(), start.as_word()?, count.as_word()?))
        })
    }),
    overload(&["left"], &[String, Integer], String, |args, out| {
        map_to_substring(args, out, |[text, count]| Some(left(text.as_bytes(), count.as_word()?)))
    })
    .with_doc("left(s, n)", "First n characters of s. If n is negative, all except the last -n characters"),
    overload(&["right"], &[String, Integer], String, |args, out| {
        map_to_substring(args, out, |[text, count]| Some(right(text.as_bytes(), count.as_word()?)))
    })
    .with_doc("right(s, n)", "Last n characters of s. If n is negative, all except the first -n characters"),
    overload(&["split_part"], &[String, String, Integer], String, |args, out| {
        map_to_substring(args, out, |[text, separator, n]| {
            Some(split_part(text.as_bytes(), separator.as_bytes(), n.as_word()?))
        })
    })
    .with_doc(
        "split_part(s, separator, n)",
        "Part n of s, split at each separator. 1 is the first part and -1 the last. Returns '' if there is no part n",
    ),
    overload(&["registered_domain"], &[String], String, |args, out| {
        map_to_string(args, out, |[host], buffer| registered_domain(host.as_bytes(), buffer))
    })
    .with_doc(
        "registered_domain(name)",
        "Public suffix plus one label, such as example.co.uk for www.example.co.uk:8080. NULL if there is none",
    ),
    overload(&["strpos", "instr"], &[String, String], Integer, |args, out| {
        map_to_word(args, out, |[text, part]| Some(char_position(text.as_bytes(), part.as_bytes())))
    })
    .with_doc("strpos(s, part)", "Position of the first occurrence of part in s, counting from 1, or 0 if not found"),
    overload(&["contains", "str_exists_substr"], &[String, String], Boolean, |args, out| {
        map_strings_to_bool(args, out, |[text, part]| memmem::find(text, part).is_some())
    })
    .with_doc("contains(s, part)", "True if s contains part"),
    overload(&["starts_with", "str_match_start"], &[String, String], Boolean, |args, out| {
        map_strings_to_bool(args, out, |[text, part]| text.starts_with(part))
    })
    .with_doc("starts_with(s, part)", "True if s starts with part"),
    overload(&["ends_with"], &[String, String], Boolean, |args, out| {
        map_strings_to_bool(args, out, |[text, part]| text.ends_with(part))
    })
    .with_doc("ends_with(s, part)", "True if s ends with part"),
    overload(&["str_match_offset"], &[Integer, String, String], Boolean, |args, out| {
        map_to_word(args, out, |[offset, part, text]| {
            let tail = skip_bytes(text.as_bytes(), offset.as_word()?);
            Some(tail.is_some_and(|tail| tail.starts_with(part.as_bytes())).into())
        })
    })
    .with_doc("str_match_offset(offset, part, s)", "True if part occurs in s at the byte offset, counting from 0"),
    overload(&["replace"], &[String, String, String], String, |args, out| {
        map_to_string(args, out, |[text, old, new], buffer| {
            replace(text.as_bytes(), old.as_bytes(), new.as_bytes(), buffer)
        })
    })
    .with_doc("replace(s, old, new)", "s with every occurrence of old replaced by new"),
    overload(&["reverse"], &[String], String, |args, out| {
        map_to_string(args, out, |[text], buffer| reverse(text.as_bytes(), buffer))
    })
    .with_doc("reverse(s)", "The characters of s in reverse order"),
    overload(&["lpad"], &[String, Integer, String], String, |args, out| {
        map_to_string(args, out, |[text, width, fill], buffer| {
            pad(text.as_bytes(), width.as_word()?, fill.as_bytes(), PadSide::Start, buffer)
        })
    })
    .with_doc("lpad(s, n, fill)", "s padded on the left with fill to n characters. A longer s is truncated to n"),
    overload(&["rpad"], &[String, Integer, String], String, |args, out| {
        map_to_string(args, out, |[text, width, fill], buffer| {
            pad(text.as_bytes(), width.as_word()?, fill.as_bytes(), PadSide::End, buffer)
        })
    })
    .with_doc("rpad(s, n, fill)", "s padded on the right with fill to n characters. A longer s is truncated to n"),
    overload(&["hex", "to_hex"], &[String], String, |args, out| {
        map_to_string(args, out, |[text], buffer| encode_hex(text.as_bytes(), buffer))
    })
    .with_doc("hex(x)", "An integer, or the bytes of a string, in upper-case hexadecimal"),
    overload(&["hex", "to_hex"], &[Integer], String, |args, out| {
        map_to_string(args, out, |[n], buffer| write!(buffer, "{:X}", n.as_word()?).ok())
    }),
    overload(&["unhex", "from_hex"], &[String], String, |args, out| {
        map_to_string(args, out, |[digits], buffer| decode_hex(digits.as_bytes(), buffer))
    })
    .with_doc("unhex(s)", "Bytes decoded from the pairs of hexadecimal digits in s. NULL if s is not valid"),
    overload(&["get_byte"], &[String, Integer], Integer, |args, out| {
        map_to_word(args, out, |[text, offset]| {
            skip_bytes(text.as_bytes(), offset.as_word()?)?.first().map(|&byte| byte.into())
        })
    })
    .with_doc("get_byte(s, offset)", "Value of the byte at the offset, counting from 0. NULL if s is too short"),
    overload(&["byte_entropy"], &[String], Float, |args, out| {
        map_to_word(args, out, |[text]| float_to_word(byte_entropy(text.as_bytes())))
    })
    .with_doc("byte_entropy(s)", "Shannon entropy of the bytes of s, from 0 to 8 bits per byte"),
];

#[derive(Clone, Copy)]
enum TrimSide {
    Start,
    End,
    Both,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PadSide {
    Start,
    End,
}

/// The bytes of each character of `text`.
fn characters(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.utf8_chunks().flat_map(|chunk| {
        let valid = chunk.valid();
        let valid_characters =
            valid.char_indices().map(move |(offset, c)| &valid.as_bytes()[offset..offset + c.len_utf8()]);
        valid_characters.chain(chunk.invalid().chunks(1))
    })
}

fn char_count(text: &[u8]) -> i64 {
    let count = if text.is_ascii() { text.len() } else { characters(text).count() };
    count as i64
}

/// The position of the first occurrence of `part`, in characters from 1. Returns 0 if `text` does not contain `part`.
fn char_position(text: &[u8], part: &[u8]) -> i64 {
    memmem::find(text, part).map_or(0, |offset| char_count(&text[..offset]) + 1)
}

/// The bytes from `offset` onwards, or `None` if the offset is negative or beyond the end.
fn skip_bytes(text: &[u8], offset: i64) -> Option<&[u8]> {
    text.get(usize::try_from(offset).ok()?..)
}

/// The first `count` characters. A negative count returns all except the last `-count` characters.
fn left(text: &[u8], count: i64) -> &[u8] {
    let count = if count < 0 { (char_count(text) + count).max(0) } else { count };
    let byte_count: usize = characters(text).take(count as usize).map(<[u8]>::len).sum();
    &text[..byte_count]
}

/// The last `count` characters. A negative count returns all except the first `-count` characters.
fn right(text: &[u8], count: i64) -> &[u8] {
    if count == 0 {
        return &[];
    }
    let skipped = left(text, count.saturating_neg());
    &text[skipped.len()..]
}

/// Returns `count` characters from position `start`, where 1 is the first character and -1 is the last.
///
/// A negative count selects the characters before `start`. Positions outside the string are ignored, so
/// `substr('abc', 0, 2)` is `'a'`.
fn substring(text: &[u8], start: i64, count: i64) -> &[u8] {
    let anchor = if start < 0 { char_count(text) + start } else { start - 1 };
    let other_end = anchor.saturating_add(count);
    let start_index = anchor.min(other_end).max(0);
    let end_index = anchor.max(other_end).max(0);
    let up_to_end = left(text, end_index);
    let skipped = left(up_to_end, start_index);
    &up_to_end[skipped.len()..]
}

/// Applies `convert` to the valid UTF-8 in `text`, and copies invalid bytes unchanged.
fn convert_case(text: &[u8], convert: fn(&str) -> std::string::String, buffer: &mut Vec<u8>) -> Option<()> {
    for chunk in text.utf8_chunks() {
        buffer.extend(convert(chunk.valid()).as_bytes());
        buffer.extend(chunk.invalid());
    }
    Some(())
}

/// Removes the characters that occur in `unwanted` from one or both ends of `text`.
fn trim<'a>(text: &'a [u8], unwanted: &[u8], side: TrimSide) -> &'a [u8] {
    // Find the byte range from the first character that is kept to the last.
    let mut kept_start = None;
    let mut kept_end = 0;
    let mut offset = 0;
    for character in characters(text) {
        if characters(unwanted).all(|candidate| candidate != character) {
            kept_start.get_or_insert(offset);
            kept_end = offset + character.len();
        }
        offset += character.len();
    }
    let Some(kept_start) = kept_start else { return &[] };
    match side {
        TrimSide::Start => &text[kept_start..],
        TrimSide::End => &text[..kept_end],
        TrimSide::Both => &text[kept_start..kept_end],
    }
}

/// Splits `text` at each occurrence of `separator`. An empty separator does not split the text.
fn split<'a>(text: &'a [u8], separator: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    let part_ends = memmem::find_iter(text, separator).filter(|_| !separator.is_empty()).chain([text.len()]);
    let mut part_start = 0;
    part_ends.map(move |part_end| {
        let part = &text[part_start..part_end];
        part_start = part_end + separator.len();
        part
    })
}

/// Part `n` of `text`, where 1 is the first part and -1 is the last. The result is empty if there is no such part.
fn split_part<'a>(text: &'a [u8], separator: &[u8], n: i64) -> &'a [u8] {
    let index = if n < 0 { split(text, separator).count() as i64 + n } else { n - 1 };
    usize::try_from(index).ok().and_then(|index| split(text, separator).nth(index)).unwrap_or_default()
}

fn replace(text: &[u8], old: &[u8], new: &[u8], buffer: &mut Vec<u8>) -> Option<()> {
    for (index, part) in split(text, old).enumerate() {
        if index > 0 {
            buffer.extend(new);
        }
        buffer.extend(part);
        // Stop early, because the complete result could be far larger than the limit.
        if buffer.len() > MAX_STRING_BYTES {
            return None;
        }
    }
    Some(())
}

fn reverse(text: &[u8], buffer: &mut Vec<u8>) -> Option<()> {
    let forwards: Vec<&[u8]> = characters(text).collect();
    for &character in forwards.iter().rev() {
        buffer.extend(character);
    }
    Some(())
}

/// Truncates `text` to `width` characters, or extends it by repeating `fill`. An empty `fill` adds nothing.
fn pad(text: &[u8], width: i64, fill: &[u8], side: PadSide, buffer: &mut Vec<u8>) -> Option<()> {
    let width = width.max(0);
    if width > MAX_STRING_BYTES as i64 {
        return None;
    }
    let text = left(text, width);
    let padding_width = (width - char_count(text)) as usize;
    let fill_characters: Vec<&[u8]> = characters(fill).collect();

    if side == PadSide::End {
        buffer.extend(text);
    }
    for &character in fill_characters.iter().cycle().take(padding_width) {
        buffer.extend(character);
    }
    if side == PadSide::Start {
        buffer.extend(text);
    }
    Some(())
}

fn encode_hex(bytes: &[u8], buffer: &mut Vec<u8>) -> Option<()> {
    for byte in bytes {
        write!(buffer, "{byte:02X}").ok()?;
    }
    Some(())
}

/// Returns `None` if the number of digits is odd, or if a character is not a hexadecimal digit.
fn decode_hex(digits: &[u8], buffer: &mut Vec<u8>) -> Option<()> {
    let (pairs, []) = digits.as_chunks::<2>() else { return None };
    let digit_value = |digit: u8| char::from(digit).to_digit(16);
    for &[high, low] in pairs {
        buffer.push(((digit_value(high)? << 4) | digit_value(low)?) as u8);
    }
    Some(())
}

/// The Shannon entropy of the byte values, in bits per byte.
fn byte_entropy(bytes: &[u8]) -> f64 {
    let mut counts = [0u32; 256];
    for &byte in bytes {
        counts[usize::from(byte)] += 1;
    }
    let total = bytes.len() as f64;
    let nonzero_counts = counts.into_iter().filter(|&count| count > 0).map(f64::from);
    nonzero_counts.map(|count| count / total * (total / count).log2()).sum()
}

/// Writes the registered domain of `host` in lower case, according to the Public Suffix List. The host can have a port,
/// as in an HTTP Host header, or a trailing dot.
fn registered_domain(host: &[u8], buffer: &mut Vec<u8>) -> Option<()> {
    let without_port = host.split(|&byte| byte == b':').next()?;
    let name = without_port.strip_suffix(b".").unwrap_or(without_port);
    // No top-level domain is numeric, so this check rejects an IPv4 address.
    let last_label = name.rsplit(|&byte| byte == b'.').next()?;
    if last_label.iter().all(u8::is_ascii_digit) {
        return None;
    }
    buffer.extend(name.iter().map(u8::to_ascii_lowercase));
    let domain_length = psl::domain(buffer)?.as_bytes().len();
    buffer.drain(..buffer.len() - domain_length);
    Some(())
}
