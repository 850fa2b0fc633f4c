//! Types and single values.
//!
//! A value is one signed 64-bit *word* whose integer order is the value's own order, or a *long*
//! run of bytes (a string, an IPv6 address or prefix). Comparing, sorting, hashing and grouping
//! therefore never need to know a type.

use std::fmt;
use std::sync::Arc;

use super::{address, time};

/// The order of these is stored in a cluster's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Type {
    Boolean,
    #[default]
    Integer,
    Float,
    String,
    Address,
    Prefix,
    Timestamp,
    Duration,
    /// What `kmv` gives, and what `count_min` gives.
    SetSketch,
    FrequencySketch,
}

impl Type {
    pub fn may_be_long(self) -> bool {
        matches!(self, Type::String | Type::Address | Type::Prefix) || self.is_sketch()
    }

    pub fn is_sketch(self) -> bool {
        matches!(self, Type::SetSketch | Type::FrequencySketch)
    }

    pub fn is_number(self) -> bool {
        matches!(self, Type::Integer | Type::Float)
    }

    /// The name with its article, for messages.
    pub fn described(self) -> String {
        let article = if matches!(self, Type::Integer | Type::Address) { "an" } else { "a" };
        format!("{article} {self}")
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Type::Boolean => "boolean",
            Type::Integer => "integer",
            Type::Float => "float",
            Type::String => "string",
            Type::Address => "address",
            Type::Prefix => "prefix",
            Type::Timestamp => "timestamp",
            Type::Duration => "duration",
            Type::SetSketch => "kmv sketch",
            Type::FrequencySketch => "count_min sketch",
        })
    }
}

/// A borrowed value. The derived order puts IPv4 before IPv6, and NULL last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ScalarRef<'a> {
    Word(i64),
    Long(&'a [u8]),
    Null,
}

impl<'a> ScalarRef<'a> {
    /// The value as text, with nothing that a terminal or a log would act on. NULL is empty.
    pub fn display(self, ty: Type) -> impl fmt::Display + 'a {
        Shown(ty, self)
    }

    #[inline]
    pub fn word(self) -> Option<i64> {
        if let ScalarRef::Word(word) = self { Some(word) } else { None }
    }

    /// The bytes of a long value. Any other has none.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        if let ScalarRef::Long(bytes) = self { bytes } else { &[] }
    }

    /// Appends its portable form, which tells where it ends.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        let (tag, word) = match self {
            ScalarRef::Null => return out.push(0),
            ScalarRef::Word(word) => (1, word),
            ScalarRef::Long(bytes) => (2, bytes.len() as i64),
        };
        out.push(tag);
        out.extend(word.to_le_bytes());
        out.extend(self.bytes());
    }

    /// The cells that were written one after another.
    pub fn read_all(mut written: &'a [u8]) -> impl Iterator<Item = ScalarRef<'a>> {
        std::iter::from_fn(move || {
            let tag = *written.split_off_first()?;
            if tag == 0 {
                return Some(ScalarRef::Null);
            }
            let word = i64::from_le_bytes(*written.split_off(..8)?.first_chunk()?);
            Some(if tag == 1 { ScalarRef::Word(word) } else { ScalarRef::Long(written.split_off(..word as usize)?) })
        })
    }
}

struct Shown<'a>(Type, ScalarRef<'a>);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.0, self.1) {
            (_, ScalarRef::Null) => Ok(()),
            (Type::Address | Type::Prefix, cell) => address::write(f, self.0, cell),
            (Type::SetSketch | Type::FrequencySketch, _) => write!(f, "<{}>", self.0),
            (_, ScalarRef::Long(bytes)) => write_inert(f, bytes),
            (Type::Boolean, ScalarRef::Word(word)) => write!(f, "{}", word != 0),
            (Type::Float, ScalarRef::Word(word)) => write!(f, "{:?}", word_to_float(word)),
            (Type::Timestamp, ScalarRef::Word(ns)) => write!(f, "{}", time::timestamp(ns)),
            (Type::Duration, ScalarRef::Word(ns)) => f.write_str(&time::format_duration(ns)),
            (Type::Integer | Type::String, ScalarRef::Word(word)) => write!(f, "{word}"),
        }
    }
}

/// Spells out as `\xNN` the bytes of controls, line separators, direction marks and invalid UTF-8.
fn write_inert(f: &mut fmt::Formatter, bytes: &[u8]) -> fmt::Result {
    let escape = |f: &mut fmt::Formatter, bytes: &[u8]| bytes.iter().try_for_each(|b| write!(f, "\\x{b:02x}"));
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                escape(f, c.encode_utf8(&mut [0; 4]).as_bytes())?;
            } else {
                fmt::Write::write_char(f, c)?;
            }
        }
        escape(f, chunk.invalid())?;
    }
    Ok(())
}

/// The word that sorts as `x` does. Infinities and NaN are NULL, and the two zeros are one.
#[inline]
pub fn float_to_word(x: f64) -> Option<i64> {
    x.is_finite().then(|| flip_negative((x + 0.0).to_bits() as i64))
}

#[inline]
pub fn word_to_float(word: i64) -> f64 {
    f64::from_bits(flip_negative(word) as u64)
}

#[inline]
fn flip_negative(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

/// The word of `true` or `false`, in any case.
pub fn parse_truth(text: &str) -> Option<i64> {
    ["false", "true"].iter().position(|word| text.eq_ignore_ascii_case(word)).map(|at| at as i64)
}

/// An owned value with its type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub ty: Type,
    stored: Stored,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Stored {
    Word(i64),
    Long(Arc<[u8]>),
    Null,
}

impl Value {
    pub fn new(ty: Type, cell: ScalarRef) -> Self {
        let stored = match cell {
            ScalarRef::Word(word) => Stored::Word(word),
            ScalarRef::Long(bytes) => Stored::Long(bytes.into()),
            ScalarRef::Null => Stored::Null,
        };
        Value { ty, stored }
    }

    pub fn from_word(ty: Type, word: Option<i64>) -> Self {
        Value::new(ty, word.map_or(ScalarRef::Null, ScalarRef::Word))
    }

    pub fn integer(n: i64) -> Self {
        Value::from_word(Type::Integer, Some(n))
    }

    pub fn boolean(truth: bool) -> Self {
        Value::from_word(Type::Boolean, Some(truth.into()))
    }

    pub fn duration(ns: i64) -> Self {
        Value::from_word(Type::Duration, Some(ns))
    }

    pub fn float(x: f64) -> Self {
        Value::from_word(Type::Float, float_to_word(x))
    }

    pub fn string(text: &str) -> Self {
        Value::new(Type::String, ScalarRef::Long(text.as_bytes()))
    }

    pub fn cell(&self) -> ScalarRef<'_> {
        match &self.stored {
            Stored::Word(word) => ScalarRef::Word(*word),
            Stored::Long(bytes) => ScalarRef::Long(bytes),
            Stored::Null => ScalarRef::Null,
        }
    }

    pub fn word(&self) -> Option<i64> {
        if let Stored::Word(word) = self.stored { Some(word) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        match (self.ty, &self.stored) {
            (Type::String, Stored::Long(bytes)) => std::str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        self.stored == Stored::Null
    }
}

/// Written as a query would write it.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = self.cell().display(self.ty);
        match self.ty {
            _ if self.is_null() => f.write_str("NULL"),
            Type::String | Type::Timestamp => write!(f, "'{}'", shown.to_string().replace('\'', "''")),
            _ => shown.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn float_words_sort_as_floats() {
        let floats = [f64::MIN, -1.5, -f64::MIN_POSITIVE, 0.0, 5e-324, 2.0, f64::MAX];
        let words = floats.map(|x| float_to_word(x).unwrap());
        assert!(words.is_sorted_by(|a, b| a < b));
        assert_eq!(words.map(word_to_float), floats);
        assert_eq!(float_to_word(-0.0), Some(0));
        assert_eq!(float_to_word(f64::NAN), None);
    }

    #[test]
    fn text_is_inert() {
        let shown = ScalarRef::Long(b"a\n\x1b[2J\xff\xc3\xa9\xe2\x80\xae").display(Type::String).to_string();
        assert_eq!(shown, r"a\x0a\x1b[2J\xffé\xe2\x80\xae");
    }
}
