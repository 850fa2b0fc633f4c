//! Templates, which describe the layout of the data records in NetFlow v9 and IPFIX.

use super::element::{Element, ElementValues};
use crate::packet::byte_reader::ByteReader;

/// A field with this length in a template has a variable length, which precedes its value in each record.
const VARIABLE_LENGTH: u16 = 0xffff;
/// If the one-byte length of a variable-length value is this number, the real length follows in two more bytes.
const LONG_LENGTH_MARKER: u8 = 255;

/// One field of a template.
pub struct FieldSpecifier {
    pub length: u16,
    /// The meaning of the field, or `None` if wireql skips the field.
    pub element: Option<Element>,
}

/// The fields of each record in a data set, in the order in which they appear.
pub struct Template {
    fields: Vec<FieldSpecifier>,
    /// Whether the records describe the exporter itself, for example its sampling rates, instead of flows.
    pub is_options: bool,
    /// The length of the shortest possible record. It is never 0.
    pub min_record_bytes: usize,
}

impl Template {
    /// Returns `None` if the template's records would have no bytes.
    pub fn new(mut fields: Vec<FieldSpecifier>, is_options: bool) -> Option<Template> {
        // Empty fields are removed, because they would let a small datagram cause a large amount of work.
        fields.retain(|field| field.length > 0);
        let min_record_bytes = fields
            .iter()
            .map(|field| if field.length == VARIABLE_LENGTH { 1 } else { usize::from(field.length) })
            .sum();
        (min_record_bytes > 0).then_some(Template { fields, is_options, min_record_bytes })
    }

    /// An estimate of the memory for storing this template, with an allowance for its key and its allocations.
    pub fn memory_bytes(&self) -> usize {
        4 * size_of::<Template>() + size_of_val(&self.fields[..])
    }

    /// Replaces `values` with those of the next record in a data set. Returns `None` if the record is incomplete.
    pub fn read_record(&self, set: &mut ByteReader, values: &mut ElementValues) -> Option<()> {
        values.clear();
        for field in &self.fields {
            let length = match field.length {
                VARIABLE_LENGTH => match set.read_u8()? {
                    LONG_LENGTH_MARKER => set.read_u16()?,
                    short_length => short_length.into(),
                },
                fixed_length => fixed_length,
            };
            let bytes = set.read_bytes(length.into())?;
            if let Some(element) = field.element {
                values.set_from_bytes(element, bytes);
            }
        }
        Some(())
    }
}
