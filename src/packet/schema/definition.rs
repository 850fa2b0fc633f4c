//! The definition of a field: its names, its type, its description and the function that reads it.

use crate::packet::decode::Frames;
use crate::types::{Column, Type};

/// Replaces the contents of a column with one value for each of the given rows, which are indexes of frames.
pub type ColumnReader = fn(&Frames, &[u32], &mut Column);

/// A field that queries can name.
pub struct Field {
    /// The main name. Stage fingerprints depend on it, so it must not change.
    pub name: &'static str,
    /// Other names that a query can use for the field.
    pub aliases: &'static [&'static str],
    pub ty: Type,
    /// The number of bits that a typical value needs in a packed group key, or 0 for a string. This affects only
    /// speed: larger values are still handled correctly.
    pub usual_bits: u8,
    /// If the field is the row's time, the number of nanoseconds in its unit.
    pub time_unit_ns: Option<i64>,
    /// The description for operators, in `wireql fields` and `docs/reference.md`.
    pub doc: &'static str,
    pub read: ColumnReader,
}

impl Field {
    pub(super) const fn new(
        name: &'static str,
        ty: Type,
        usual_bits: u8,
        doc: &'static str,
        read: ColumnReader,
    ) -> Field {
        Field { name, aliases: &[], ty, usual_bits, time_unit_ns: None, doc, read }
    }

    /// Defines a field that cannot be read from frames. Its reader leaves the column unchanged.
    pub(super) const fn without_reader(name: &'static str, ty: Type, usual_bits: u8, doc: &'static str) -> Field {
        Field::new(name, ty, usual_bits, doc, |_, _, _| {})
    }

    pub(super) const fn with_aliases(self, aliases: &'static [&'static str]) -> Field {
        Field { aliases, ..self }
    }

    pub(super) const fn with_time_unit(self, unit_ns: i64) -> Field {
        Field { time_unit_ns: Some(unit_ns), ..self }
    }
}
