//! Formats values as text, for output rows, alerts and query plans.

use std::fmt::{self, Write};

use super::value::{ScalarRef, Type, Value, word_to_float};
use super::{address, time};

impl<'a> ScalarRef<'a> {
    /// Formats the value as the type `ty`. NULL is formatted as an empty string.
    ///
    /// Strings come from packets, so any character that a terminal or a log parser could act on is escaped.
    pub fn display(self, ty: Type) -> impl fmt::Display + 'a {
        ScalarDisplay { ty, value: self }
    }
}

/// The result of [`ScalarRef::display`].
struct ScalarDisplay<'a> {
    ty: Type,
    value: ScalarRef<'a>,
}

impl fmt::Display for ScalarDisplay<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.ty, self.value) {
            (_, ScalarRef::Null) => Ok(()),
            (Type::Address, value) => match address::to_ip(value) {
                Some(address) => write!(f, "{address}"),
                None => Ok(()),
            },
            (Type::Prefix, value) => match address::split_prefix(value) {
                Some((address, length)) => write!(f, "{address}/{length}"),
                None => Ok(()),
            },
            (
                Type::SetSketch | Type::FrequencySketch | Type::DistinctSketch | Type::QuantileSketch | Type::Binary,
                _,
            ) => {
                write!(f, "<{}>", self.ty)
            }
            (_, ScalarRef::Bytes(bytes)) => write_escaped_text(f, bytes),
            (Type::Boolean, ScalarRef::Inline(word)) => write!(f, "{}", word != 0),
            // Unlike `{}`, `{:?}` keeps the `.0` of a whole number, and uses an exponent for extreme values.
            (Type::Float, ScalarRef::Inline(word)) => write!(f, "{:?}", word_to_float(word)),
            (Type::Timestamp, ScalarRef::Inline(ns)) => write!(f, "{}", time::timestamp(ns)),
            (Type::Duration, ScalarRef::Inline(ns)) => f.write_str(&time::format_duration(ns)),
            (Type::Integer | Type::String, ScalarRef::Inline(word)) => write!(f, "{word}"),
        }
    }
}

/// Formats the value as a GSQL literal.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_null() {
            return f.write_str("NULL");
        }
        let text = self.as_scalar().display(self.ty);
        match self.ty {
            Type::String | Type::Timestamp => write!(f, "'{}'", text.to_string().replace('\'', "''")),
            _ => text.fmt(f),
        }
    }
}

/// Writes a string, with each byte of an unsafe character or of invalid UTF-8 as `\xNN`.
fn write_escaped_text(f: &mut fmt::Formatter, bytes: &[u8]) -> fmt::Result {
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if needs_escaping(character) {
                write_hex_escapes(f, character.encode_utf8(&mut [0; 4]).as_bytes())?;
            } else {
                f.write_char(character)?;
            }
        }
        write_hex_escapes(f, chunk.invalid())?;
    }
    Ok(())
}

/// Returns whether the character is a control character, a Unicode line or paragraph separator, or a control that
/// changes the direction of text.
#[inline]
fn needs_escaping(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[inline]
fn write_hex_escapes(f: &mut fmt::Formatter, bytes: &[u8]) -> fmt::Result {
    bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_invalid_utf8_are_escaped() {
        let text = ScalarRef::Bytes(b"a\n\x1b[2J\xff\xc3\xa9\xe2\x80\xae").display(Type::String).to_string();
        assert_eq!(text, r"a\x0a\x1b[2J\xffé\xe2\x80\xae");
    }
}
