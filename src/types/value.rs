//! The data types of GSQL, and the representation of a single value.
//!
//! A value that is not NULL is either *inline*, in one signed 64-bit *word*, or a string of *bytes*:
//!
//! | Type | Inline word | Bytes |
//! |---|---|---|
//! | Boolean | 0 or 1 | |
//! | Integer | The integer | |
//! | Float | The result of [`float_to_word`] | |
//! | Timestamp | Nanoseconds since 1970 | |
//! | Duration | Nanoseconds | |
//! | Address | An IPv4 address | An IPv6 address (16 bytes) |
//! | Prefix | An IPv4 address and a length | An IPv6 address and a length (17 bytes) |
//! | String | | The text, which need not be valid UTF-8 |
//! | The sketches | | The encoded sketch |
//!
//! Words are chosen so that comparing them as integers gives the order of their values. Code that compares, sorts,
//! hashes or groups values therefore never needs to know their type.

use std::fmt;
use std::sync::Arc;

/// The type of a column or an expression.
///
/// The cluster log stores a type as the position of its variant, so the variants must not be reordered.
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
    /// The result of the `kmv` aggregate.
    SetSketch,
    /// The result of the `count_min` aggregate.
    FrequencySketch,
    /// The result of the `hll` aggregate.
    DistinctSketch,
    /// The result of the `quantile_sketch` aggregate.
    QuantileSketch,
    /// Bytes that only functions read, such as the result of `bloom`.
    Binary,
}

impl Type {
    /// Estimates how many bits a typical value needs. A typical address is an IPv4 address. The result is 0 for the types
    /// whose values are always byte strings.
    pub fn typical_bits(self) -> u8 {
        match self {
            Type::Boolean => 1,
            Type::Integer | Type::Address => 32,
            Type::Prefix => 40,
            Type::Float | Type::Timestamp | Type::Duration => 64,
            _ => 0,
        }
    }
    /// Returns whether a value of this type can be a [`ScalarRef::Bytes`].
    pub fn may_hold_bytes(self) -> bool {
        matches!(self, Type::String | Type::Address | Type::Prefix) || self.is_sketch()
    }

    pub fn is_sketch(self) -> bool {
        matches!(
            self,
            Type::SetSketch | Type::FrequencySketch | Type::DistinctSketch | Type::QuantileSketch | Type::Binary
        )
    }

    pub fn is_number(self) -> bool {
        matches!(self, Type::Integer | Type::Float)
    }

    /// Returns the type's name with an indefinite article, such as "an integer", for use in messages.
    pub fn with_article(self) -> String {
        let article = if matches!(self, Type::Integer | Type::Address | Type::DistinctSketch) { "an" } else { "a" };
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
            Type::DistinctSketch => "hll sketch",
            Type::QuantileSketch => "quantile sketch",
            Type::Binary => "binary",
        })
    }
}

/// A borrowed value, without its type.
///
/// The order of the variants is the sort order: IPv4 (inline) sorts before IPv6 (bytes), and NULL sorts last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ScalarRef<'a> {
    /// A value that fits in one word.
    Inline(i64),
    /// A string, an IPv6 address, an IPv6 prefix or a sketch.
    Bytes(&'a [u8]),
    Null,
}

// The first byte of an encoded value.
const NULL_TAG: u8 = 0;
const INLINE_TAG: u8 = 1;
const BYTES_TAG: u8 = 2;

impl<'a> ScalarRef<'a> {
    /// Returns the word of an inline value, or `None` for any other value.
    #[inline]
    pub fn as_word(self) -> Option<i64> {
        if let ScalarRef::Inline(word) = self { Some(word) } else { None }
    }

    /// Returns the bytes of the value. The slice is empty for an inline value and for NULL.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        if let ScalarRef::Bytes(bytes) = self { bytes } else { &[] }
    }

    /// Returns a value of the type `ty` in a form in which equal numbers hash alike: a float such as 3.0 becomes the
    /// integer 3. All other values are returned unchanged.
    #[inline]
    pub fn canonical(self, ty: Type) -> ScalarRef<'a> {
        if let (Type::Float, ScalarRef::Inline(word)) = (ty, self) {
            let float = word_to_float(word);
            // The cast saturates, so 2^63 passes the first test although it is not an `i64`.
            if float == float as i64 as f64 && float < i64::MAX as f64 {
                return ScalarRef::Inline(float as i64);
            }
        }
        self
    }

    /// Appends the value to `out` in a portable, self-delimiting encoding, which checkpoints also store.
    ///
    /// | Value | Encoding |
    /// |---|---|
    /// | NULL | The byte 0 |
    /// | Inline | The byte 1, then the word as 8 little-endian bytes |
    /// | Bytes | The byte 2, then the length as 8 little-endian bytes, then the bytes |
    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        let (tag, word) = match self {
            ScalarRef::Null => return out.push(NULL_TAG),
            ScalarRef::Inline(word) => (INLINE_TAG, word),
            ScalarRef::Bytes(bytes) => (BYTES_TAG, bytes.len() as i64),
        };
        out.push(tag);
        out.extend(word.to_le_bytes());
        out.extend(self.as_bytes());
    }

    /// Iterates over a sequence of values that [`Self::encode`] wrote. The iteration ends early at a truncated value.
    pub fn decode_all(mut encoded: &'a [u8]) -> impl Iterator<Item = ScalarRef<'a>> {
        std::iter::from_fn(move || {
            let tag = *encoded.split_off_first()?;
            if tag == NULL_TAG {
                return Some(ScalarRef::Null);
            }
            let word = i64::from_le_bytes(*encoded.split_off(..8)?.first_chunk()?);
            if tag == INLINE_TAG {
                return Some(ScalarRef::Inline(word));
            }
            let length = word as usize;
            Some(ScalarRef::Bytes(encoded.split_off(..length)?))
        })
    }
}

/// Converts a float to a word, such that words compare as integers in the same order as their floats.
///
/// Returns `None`, which means NULL, for NaN and the infinities. Both 0.0 and -0.0 become the word 0.
#[inline]
pub fn float_to_word(float: f64) -> Option<i64> {
    // Adding 0.0 turns -0.0 into 0.0, and changes no other float.
    float.is_finite().then(|| invert_if_negative((float + 0.0).to_bits() as i64))
}

/// The inverse of [`float_to_word`].
#[inline]
pub fn word_to_float(word: i64) -> f64 {
    f64::from_bits(invert_if_negative(word) as u64)
}

/// Inverts all bits except the sign if the sign is set.
///
/// A float is stored as a sign and a magnitude, so the bits of negative floats sort backwards. Inverting the magnitude
/// corrects the order. The function is its own inverse.
#[inline]
fn invert_if_negative(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

/// Parses `true` or `false`, ignoring case, and returns the boolean's word.
pub fn parse_boolean(text: &str) -> Option<i64> {
    if text.eq_ignore_ascii_case("false") {
        Some(0)
    } else if text.eq_ignore_ascii_case("true") {
        Some(1)
    } else {
        None
    }
}

/// An owned value with its type, such as a constant in a query. Cloning it does not copy its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub ty: Type,
    scalar: OwnedScalar,
}

/// The owned counterpart of [`ScalarRef`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum OwnedScalar {
    Inline(i64),
    Bytes(Arc<[u8]>),
    Null,
}

impl Value {
    pub fn new(ty: Type, scalar: ScalarRef) -> Self {
        let scalar = match scalar {
            ScalarRef::Inline(word) => OwnedScalar::Inline(word),
            ScalarRef::Bytes(bytes) => OwnedScalar::Bytes(bytes.into()),
            ScalarRef::Null => OwnedScalar::Null,
        };
        Value { ty, scalar }
    }

    /// Creates an inline value, or NULL if `word` is `None`.
    pub fn from_word(ty: Type, word: Option<i64>) -> Self {
        Value::new(ty, word.map_or(ScalarRef::Null, ScalarRef::Inline))
    }

    pub fn integer(integer: i64) -> Self {
        Value::from_word(Type::Integer, Some(integer))
    }

    pub fn boolean(boolean: bool) -> Self {
        Value::from_word(Type::Boolean, Some(boolean.into()))
    }

    pub fn duration(ns: i64) -> Self {
        Value::from_word(Type::Duration, Some(ns))
    }

    /// Creates a float, or NULL if `float` is not finite.
    pub fn float(float: f64) -> Self {
        Value::from_word(Type::Float, float_to_word(float))
    }

    pub fn string(text: &str) -> Self {
        Value::new(Type::String, ScalarRef::Bytes(text.as_bytes()))
    }

    pub fn as_scalar(&self) -> ScalarRef<'_> {
        match &self.scalar {
            OwnedScalar::Inline(word) => ScalarRef::Inline(*word),
            OwnedScalar::Bytes(bytes) => ScalarRef::Bytes(bytes),
            OwnedScalar::Null => ScalarRef::Null,
        }
    }

    /// Returns the word of an inline value, or `None` for any other value.
    pub fn as_word(&self) -> Option<i64> {
        if let OwnedScalar::Inline(word) = self.scalar { Some(word) } else { None }
    }

    /// Returns the text if the value is a string of valid UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        match (self.ty, &self.scalar) {
            (Type::String, OwnedScalar::Bytes(bytes)) => std::str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        self.scalar == OwnedScalar::Null
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn float_words_sort_as_floats() {
        let floats = [f64::MIN, -1.5, -f64::MIN_POSITIVE, 0.0, 5e-324, 2.0, f64::MAX];
        let words = floats.map(|float| float_to_word(float).unwrap());
        assert!(words.is_sorted_by(|a, b| a < b));
        assert_eq!(words.map(word_to_float), floats);
        assert_eq!(float_to_word(-0.0), Some(0));
        assert_eq!(float_to_word(f64::NAN), None);
    }
}
