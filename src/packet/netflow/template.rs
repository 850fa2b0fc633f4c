//! Templates, which describe the layout of the data records in NetFlow v9 and IPFIX.
//!
//! A template is compiled into a list of loads at fixed offsets, so that reading a record does not interpret its fields.

use super::element::{Element, Meaning, SECTIONS, Section};
use super::values::{ElementValues, INNER, Slot, SlotSet};
use crate::packet::byte_reader::ByteReader;
use crate::packet::bytes::to_uint;

/// A field with this length in a template has a variable length, which precedes its value in each record.
const VARIABLE_LENGTH: u16 = 0xffff;
/// If the one-byte length of a variable-length value is this number, the real length follows in two more bytes.
const LONG_LENGTH_MARKER: u8 = 255;

/// One field of a template, as the exporter declared it. This is part of the format of `templates.json`.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct FieldSpecifier {
    pub id: u16,
    pub length: u16,
    pub enterprise: u32,
    /// Whether `id` is the type of a NetFlow v9 scope, and not an element id.
    pub is_v9_scope: bool,
}

impl FieldSpecifier {
    fn meaning(self) -> Option<Meaning> {
        if self.is_v9_scope {
            Meaning::from_v9_scope(self.id)
        } else {
            Meaning::from_id(self.id, self.enterprise, self.length)
        }
    }
}

/// The byte strings in one record, indexed by [`Section`].
pub type Sections<'a> = [Option<&'a [u8]>; SECTIONS];

/// Copies an integer of at most 8 bytes from a record to a slot.
#[derive(Clone, Copy)]
struct Load {
    offset: u32,
    /// The number of bits by which the integer is shorter than 64 bits.
    unused_bits: u8,
    slot: u8,
}

/// Nearly all segments have at most this many bytes.
const SHORT_SEGMENT_BYTES: usize = 128;

impl Load {
    /// Like [`Self::read`], for a short segment that is followed by enough other bytes.
    #[inline(always)]
    fn read_short(self, window: &[u8; SHORT_SEGMENT_BYTES + 8]) -> u64 {
        let word = window[self.offset as usize % SHORT_SEGMENT_BYTES..].first_chunk().copied().unwrap_or_default();
        u64::from_be_bytes(word) >> self.unused_bits
    }
    /// `bytes` starts with the segment, and may continue beyond it.
    #[inline(always)]
    fn read(self, bytes: &[u8]) -> u64 {
        let offset = self.offset as usize;
        match bytes.get(offset..offset + 8).and_then(<[u8]>::first_chunk) {
            Some(&word) => u64::from_be_bytes(word) >> self.unused_bits,
            None => to_uint(&bytes[offset..][..8 - usize::from(self.unused_bits / 8)]),
        }
    }
}

/// Consecutive fields of fixed length, and the field of variable length or the byte string that follows them.
#[derive(Default)]
struct Segment {
    fixed_bytes: usize,
    loads: Vec<Load>,
    /// The loads that apply only if their slot is zero. A template can have both `udpSourcePort` and `tcpSourcePort`,
    /// for example, and the exporter fills the one that does not apply with zeros.
    alternative_loads: Vec<Load>,
    /// The length and the meaning of the last field.
    tail: Option<(u16, Option<Section>)>,
}

/// The fields of each record in a data set.
pub struct Template {
    pub fields: Vec<FieldSpecifier>,
    /// Whether the records describe the exporter itself, for example its sampling rates, instead of flows.
    pub is_options: bool,
    /// The length of the shortest possible record. It is never 0.
    pub min_record_bytes: usize,
    /// The slots that every record fills.
    pub slots: SlotSet,
    segments: Vec<Segment>,
}

impl Template {
    /// Returns `None` if the template's records would have no bytes.
    pub fn new(fields: Vec<FieldSpecifier>, is_options: bool) -> Option<Template> {
        let mut template =
            Template { fields: Vec::new(), is_options, min_record_bytes: 0, slots: 0, segments: Vec::new() };
        let mut segment = Segment::default();
        // Empty fields are ignored, because they would let a small datagram cause a large amount of work.
        for (index, field) in fields.iter().enumerate().filter(|(_, field)| field.length > 0) {
            let is_variable = field.length == VARIABLE_LENGTH;
            template.min_record_bytes += if is_variable { 1 } else { usize::from(field.length) };
            match field.meaning() {
                Some(Meaning::Section(section)) => segment.tail = Some((field.length, Some(section))),
                _ if is_variable => segment.tail = Some((field.length, None)),
                Some(Meaning::Address(element)) => template.add_address(&mut segment, element, field.length),
                Some(Meaning::Integer(element)) if field.length <= 8 => {
                    let is_same =
                        |earlier: &&FieldSpecifier| earlier.id == field.id && earlier.meaning() == field.meaning();
                    let slot = slot_of_occurrence(element, fields[..index].iter().filter(is_same).count());
                    template.add_load(&mut segment, slot, 0, field.length);
                }
                _ => {}
            }
            if segment.tail.is_some() {
                template.segments.push(std::mem::take(&mut segment));
            } else {
                segment.fixed_bytes += usize::from(field.length);
            }
        }
        if segment.fixed_bytes > 0 {
            template.segments.push(segment);
        }
        (template.min_record_bytes > 0).then_some(Template { fields, ..template })
    }

    /// Adds a load of `length` bytes, which start `offset` bytes into the field that is being added to `segment`.
    fn add_load(&mut self, segment: &mut Segment, slot: Slot, offset: usize, length: u16) {
        let loads = if self.slots >> slot & 1 == 0 { &mut segment.loads } else { &mut segment.alternative_loads };
        let offset = (segment.fixed_bytes + offset) as u32;
        loads.push(Load { offset, unused_bits: 64 - 8 * length as u8, slot: slot as u8 });
        self.slots |= 1 << slot;
    }

    /// Adds the loads of an address. Only the first two addresses with the same meaning are read.
    fn add_address(&mut self, segment: &mut Segment, element: Element, length: u16) {
        let mut slots = [element as Slot, INNER + element as Slot].into_iter();
        match (slots.find(|slot| self.slots >> slot & 1 == 0), length) {
            (Some(slot), 4) => self.add_load(segment, slot, 0, 4),
            (Some(slot), 16) => {
                self.add_load(segment, slot, 8, 8);
                self.add_load(segment, slot + 1, 0, 8);
            }
            _ => {}
        }
    }

    /// An estimate of the memory that this template has allocated.
    pub fn heap_bytes(&self) -> usize {
        size_of::<Template>()
            + self.fields.len() * (size_of::<FieldSpecifier>() + 4 * size_of::<Load>())
            + self.segments.capacity() * size_of::<Segment>()
    }

    /// Whether the bytes of a data set are whole records, followed by nothing but padding.
    pub fn fits(&self, mut set: ByteReader) -> bool {
        let mut values = ElementValues::EMPTY;
        while set.remaining().len() >= self.min_record_bytes {
            if self.read_record(&mut set, &mut values, &mut Sections::default()).is_none() {
                return false;
            }
        }
        set.is_only_padding()
    }

    /// Replaces `values` and `sections` with those of the next record in a data set. Returns `None` if the record is
    /// incomplete.
    #[inline(always)]
    pub fn read_record<'a>(
        &self,
        set: &mut ByteReader<'a>,
        values: &mut ElementValues,
        sections: &mut Sections<'a>,
    ) -> Option<()> {
        values.present = self.slots;
        for segment in &self.segments {
            let bytes = set.remaining();
            set.read_bytes(segment.fixed_bytes)?;
            // One check of the length here saves one for each field.
            match bytes
                .first_chunk::<{ SHORT_SEGMENT_BYTES + 8 }>()
                .filter(|_| segment.fixed_bytes <= SHORT_SEGMENT_BYTES)
            {
                Some(window) => {
                    segment.loads.iter().for_each(|load| *values.slot_mut(load.slot) = load.read_short(window))
                }
                None => segment.loads.iter().for_each(|load| *values.slot_mut(load.slot) = load.read(bytes)),
            }
            for load in &segment.alternative_loads {
                let value = values.slot_mut(load.slot);
                if *value == 0 {
                    *value = load.read(bytes);
                }
            }
            if let Some((length, section)) = segment.tail {
                let length = match length {
                    VARIABLE_LENGTH => match set.read_u8()? {
                        LONG_LENGTH_MARKER => set.read_u16()?,
                        short_length => short_length.into(),
                    },
                    fixed_length => fixed_length,
                };
                let bytes = set.read_bytes(length.into())?;
                if let Some(section) = section {
                    sections[section as usize] = Some(bytes);
                }
            }
        }
        Some(())
    }
}

/// The slot for a field whose element id has appeared `earlier` times in the template.
fn slot_of_occurrence(element: Element, earlier: usize) -> Slot {
    match (element, earlier) {
        (_, 0) => element as Slot,
        (Element::SamplerId, 1) => Element::SecondSamplerId as Slot,
        (Element::SamplerId, _) => Element::ThirdSamplerId as Slot,
        _ if Element::HEADER.contains(&element) => INNER + element as Slot,
        _ => element as Slot,
    }
}
