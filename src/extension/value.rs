//! The typed values that extensions exchange with the engine, and their conversion to and from columns.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;

use crate::types::{Column, ScalarRef, Type, address, float_to_word, hash, word_to_float};

/// The type of a parameter, a result or a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DataType {
    Boolean,
    Integer,
    Float,
    String,
    Address,
    Prefix,
    Timestamp,
    Duration,
    /// Bytes that only functions read, such as a sketch.
    Binary,
}

impl DataType {
    pub(crate) fn to_type(self) -> Type {
        match self {
            DataType::Boolean => Type::Boolean,
            DataType::Integer => Type::Integer,
            DataType::Float => Type::Float,
            DataType::String => Type::String,
            DataType::Address => Type::Address,
            DataType::Prefix => Type::Prefix,
            DataType::Timestamp => Type::Timestamp,
            DataType::Duration => Type::Duration,
            DataType::Binary => Type::Binary,
        }
    }

    pub(crate) fn from_type(ty: Type) -> DataType {
        match ty {
            Type::Boolean => DataType::Boolean,
            Type::Integer => DataType::Integer,
            Type::Float => DataType::Float,
            Type::String => DataType::String,
            Type::Address => DataType::Address,
            Type::Prefix => DataType::Prefix,
            Type::Timestamp => DataType::Timestamp,
            Type::Duration => DataType::Duration,
            Type::SetSketch | Type::FrequencySketch | Type::DistinctSketch | Type::QuantileSketch | Type::Binary => {
                DataType::Binary
            }
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_type().fmt(f)
    }
}

/// A GSQL value. `Display` prints it as wireql does, with control characters escaped.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    /// The engine turns NaN and the infinities into NULL.
    Float(f64),
    /// Text from a packet need not be valid UTF-8.
    String(Cow<'a, [u8]>),
    Address(IpAddr),
    /// A network address and the length of its prefix.
    Prefix(IpAddr, u8),
    /// Nanoseconds since 1970.
    Timestamp(i64),
    /// Nanoseconds.
    Duration(i64),
    Binary(Cow<'a, [u8]>),
}

impl<'a> Value<'a> {
    /// Returns the same value without a borrow.
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Null => Value::Null,
            Value::Boolean(boolean) => Value::Boolean(boolean),
            Value::Integer(integer) => Value::Integer(integer),
            Value::Float(float) => Value::Float(float),
            Value::String(bytes) => Value::String(bytes.into_owned().into()),
            Value::Address(address) => Value::Address(address),
            Value::Prefix(address, length) => Value::Prefix(address, length),
            Value::Timestamp(ns) => Value::Timestamp(ns),
            Value::Duration(ns) => Value::Duration(ns),
            Value::Binary(bytes) => Value::Binary(bytes.into_owned().into()),
        }
    }

    #[inline]
    pub(crate) fn from_scalar(ty: Type, scalar: ScalarRef<'a>) -> Value<'a> {
        match (ty, scalar) {
            (_, ScalarRef::Null) => Value::Null,
            (Type::Address, _) => address::to_ip(scalar).map_or(Value::Null, Value::Address),
            (Type::Prefix, _) => {
                address::split_prefix(scalar).map_or(Value::Null, |(network, length)| Value::Prefix(network, length))
            }
            (Type::String, ScalarRef::Bytes(bytes)) => Value::String(bytes.into()),
            (_, ScalarRef::Bytes(bytes)) => Value::Binary(bytes.into()),
            (Type::Boolean, ScalarRef::Inline(word)) => Value::Boolean(word != 0),
            (Type::Float, ScalarRef::Inline(word)) => Value::Float(word_to_float(word)),
            (Type::Timestamp, ScalarRef::Inline(word)) => Value::Timestamp(word),
            (Type::Duration, ScalarRef::Inline(word)) => Value::Duration(word),
            (_, ScalarRef::Inline(word)) => Value::Integer(word),
        }
    }

    /// Returns the value's type, or `None` for NULL.
    #[inline]
    fn ty(&self) -> Option<Type> {
        Some(match self {
            Value::Null => return None,
            Value::Boolean(_) => Type::Boolean,
            Value::Integer(_) => Type::Integer,
            Value::Float(_) => Type::Float,
            Value::String(_) => Type::String,
            Value::Address(_) => Type::Address,
            Value::Prefix(..) => Type::Prefix,
            Value::Timestamp(_) => Type::Timestamp,
            Value::Duration(_) => Type::Duration,
            Value::Binary(_) => Type::Binary,
        })
    }

    /// Returns whether a column of the type `ty` can hold the value.
    #[inline]
    pub(crate) fn fits(&self, ty: Type) -> bool {
        self.ty().is_none_or(|own| own == ty)
    }

    /// Calls `use_scalar` with the value as a column stores it. A prefix with an impossible length is NULL.
    #[inline]
    pub(crate) fn with_scalar<T>(&self, mut use_scalar: impl FnMut(ScalarRef) -> T) -> T {
        match *self {
            Value::Null => use_scalar(ScalarRef::Null),
            Value::Boolean(boolean) => use_scalar(ScalarRef::Inline(boolean.into())),
            Value::Integer(word) | Value::Timestamp(word) | Value::Duration(word) => {
                use_scalar(ScalarRef::Inline(word))
            }
            Value::Float(float) => use_scalar(float_to_word(float).map_or(ScalarRef::Null, ScalarRef::Inline)),
            Value::String(ref bytes) | Value::Binary(ref bytes) => use_scalar(ScalarRef::Bytes(bytes)),
            Value::Address(IpAddr::V4(address)) => use_scalar(ScalarRef::Inline(address.to_bits().into())),
            Value::Address(IpAddr::V6(address)) => use_scalar(ScalarRef::Bytes(&address.octets())),
            Value::Prefix(network, length) => {
                address::with_prefix(network, length, &mut use_scalar).unwrap_or_else(|| use_scalar(ScalarRef::Null))
            }
        }
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Value::String(text.as_bytes().into())
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Value::String(text.into_bytes().into())
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.ty() {
            Some(ty) => f.pad(&self.with_scalar(|scalar| scalar.display(ty).to_string())),
            None => f.pad("NULL"),
        }
    }
}

/// The arguments of one call. None of them is NULL, and each has the type of its parameter.
///
/// Each method takes the position of a parameter in the [`Signature`](super::Signature), and panics if there is no such
/// parameter. A debug build also panics if the method does not suit the parameter's type.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    columns: &'a [&'a Column],
    row: usize,
}

impl<'a> Arguments<'a> {
    /// Returns the arguments in one row of `columns`. The caller must have checked that none is NULL.
    #[inline(always)]
    pub(crate) fn new(columns: &'a [&'a Column], row: usize) -> Arguments<'a> {
        Arguments { columns, row }
    }

    /// Like [`Self::new`], but returns `None` if any argument is NULL.
    #[inline(always)]
    pub(crate) fn unless_null(columns: &'a [&'a Column], row: usize) -> Option<Arguments<'a>> {
        columns.iter().all(|column| !column.is_null(row)).then_some(Arguments { columns, row })
    }

    /// Returns an argument of any type.
    #[inline]
    pub fn get(self, position: usize) -> Value<'a> {
        let column = self.columns[position];
        Value::from_scalar(column.ty, column.scalar(self.row))
    }

    /// Returns an integer argument, or the nanoseconds of a timestamp or a duration.
    #[inline(always)]
    pub fn integer(self, position: usize) -> i64 {
        let column = self.columns[position];
        debug_assert!(
            [Type::Integer, Type::Timestamp, Type::Duration].contains(&column.ty),
            "the argument is {}",
            column.ty.with_article()
        );
        column.words[self.row]
    }

    /// Returns a float or an integer argument as a float.
    #[inline(always)]
    pub fn float(self, position: usize) -> f64 {
        let column = self.columns[position];
        debug_assert!(column.ty.is_number(), "the argument is {}", column.ty.with_article());
        column.f64_at(self.row)
    }

    /// Returns the bytes of a string or a binary argument.
    #[inline]
    pub fn bytes(self, position: usize) -> &'a [u8] {
        self.columns[position].scalar(self.row).as_bytes()
    }

    /// Returns a 64-bit hash of an argument, which is the same on every host and in every release.
    #[inline]
    pub fn hash(self, position: usize) -> u64 {
        hash::hash_scalar(hash::initial_state(0), self.columns[position].canonical_scalar(self.row))
    }
}
