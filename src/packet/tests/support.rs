//! Builds frames from hexadecimal text, and reads their fields as text.

use crate::packet::schema::field::Field;
use crate::packet::{CaptureRecord, FIELDS, Frame, Frames, LinkType};
use crate::types::Column;

/// Converts pairs of hexadecimal digits to bytes. Spaces and line breaks are ignored.
pub fn from_hex(hex: &str) -> Vec<u8> {
    let digits = hex.replace([' ', '\n'], "");
    (0..digits.len()).step_by(2).map(|offset| u8::from_str_radix(&digits[offset..offset + 2], 16).unwrap()).collect()
}

/// The record for a frame at the start of its buffer.
pub fn capture_record(link: LinkType, caplen: usize, len: usize) -> CaptureRecord {
    CaptureRecord { time: 5, caplen: caplen as u32, len: len as u32, link, ..CaptureRecord::default() }
}

/// Decodes a frame as a capture source would, using the fast path if possible.
pub fn decode(record: CaptureRecord, buffer: &[u8]) -> Frame {
    // The fast path is used only if the vector has spare capacity.
    let mut frames = Vec::with_capacity(1);
    Frame::decode(record, buffer, &mut frames);
    frames[0]
}

/// The value of every packet field in one frame, as text. NULL is the empty string.
#[derive(Debug, PartialEq)]
pub struct FieldTexts(Vec<String>);

impl FieldTexts {
    /// Reads the fields of a decoded frame. The buffer may continue beyond the frame.
    pub fn read(frame: Frame, buffer: &[u8]) -> FieldTexts {
        let read_field = |field: &Field| {
            let mut column = Column::default();
            (field.read)(&Frames { list: &[frame], buffer, interfaces: &[] }, &[0], &mut column);
            assert_eq!(column.ty, field.ty);
            column.scalar(0).display(field.ty).to_string()
        };
        FieldTexts(FIELDS.iter().map(read_field).collect())
    }

    pub fn get(&self, name: &str) -> &str {
        &self.0[FIELDS.iter().position(|field| field.name == name).unwrap()]
    }

    /// Checks a list of values such as `"srcPort=53 vlan="`, in which `vlan` must be NULL.
    #[track_caller]
    pub fn assert(&self, expected: &str) {
        for pair in expected.split(' ') {
            let (name, value) = pair.split_once('=').unwrap();
            assert_eq!(self.get(name), value, "{name}");
        }
    }
}
