//! Fills the columns of a batch from the frames of a burst.
//!
//! Most fields come from a frame's bytes, and [`field::read`] reads them. This file adds the four fields that depend on
//! the frame's context: the sample hash, the arrival watermark, the sensor's name and the ordinal.

use super::burst::Burst;
use crate::packet::decode::HeaderWords;
use crate::packet::schema::field;
use crate::packet::schema::header_readers::{HEADER_FIELDS, read_address_pair, read_from_headers};
use crate::runtime::settings::Settings;
use crate::types::{Batch, ScalarRef, Type, hash};

/// Copying the header words pays if at least this many fields can be read from them.
const MIN_FIELDS_TO_COPY_HEADERS: usize = 4;

/// Reads the fields of frames into columns.
pub struct FieldReader {
    /// A live packet has no position in a single input, so its time serves as its ordinal.
    is_live: bool,
    /// The initial state of the sample hash. It differs from that of the partitioning hash.
    pub sample_hash_start: u64,
    /// The arrival watermark of each frame of the current burst. This is empty if the exact values make no difference.
    pub arrival_watermarks: Vec<i64>,
    /// The buffer for the header words of the frames that are being read.
    headers: HeaderWords,
}

impl FieldReader {
    pub fn new(settings: &Settings, is_live: bool) -> FieldReader {
        FieldReader {
            is_live,
            sample_hash_start: hash::initial_state(!settings.seed),
            arrival_watermarks: Vec::new(),
            headers: HeaderWords::default(),
        }
    }

    /// Fills the columns of `fields`, each with one value for each frame in `rows`, which must be distinct and ascending.
    pub fn read_all(&mut self, burst: &Burst, fields: &[usize], rows: &[u32], batch: &mut Batch) {
        let (Some(&first), Some(&last)) = (rows.first(), rows.last()) else { return };
        let is_header_field = |index: &&usize| HEADER_FIELDS.contains(index);
        let headers = if burst.reassembled.headers.len() > 0 && (last - first) as usize + 1 == rows.len() {
            Some(burst.reassembled.headers.slice(first as usize, rows.len()))
        } else if fields.iter().filter(is_header_field).count() >= MIN_FIELDS_TO_COPY_HEADERS {
            self.headers.load(burst.frames, rows.iter().map(|&row| &burst.frames.list[row as usize]));
            Some(self.headers.slice(0, rows.len()))
        } else {
            None
        };
        let addresses = [field::SOURCE_ADDRESS, field::DESTINATION_ADDRESS];
        let reads_address_pair = headers.is_none() && addresses.iter().all(|address| fields.contains(address));
        if reads_address_pair && let Ok(columns) = batch.columns.get_disjoint_mut(addresses) {
            read_address_pair(burst.frames, rows, columns);
        }
        for index in fields.iter().filter(|index| !(reads_address_pair && addresses.contains(index))) {
            match headers.filter(|_| is_header_field(&index)) {
                Some(headers) => read_from_headers(*index, headers, &burst.frames, rows, &mut batch.columns[*index]),
                None => self.read(burst, *index, rows, batch),
            }
        }
    }

    /// Fills the column of the field `field_index` with one value for each frame in `rows`.
    pub fn read(&self, burst: &Burst, field_index: usize, rows: &[u32], batch: &mut Batch) {
        let column = &mut batch.columns[field_index];
        match field_index {
            field::SAMPLE_HASH => {
                let hash_start = self.sample_hash_start;
                column.words.extend(rows.iter().map(|&row| sample_hash(burst, hash_start, row) as i64));
            }
            // No frame is a straggler, so any watermark that is not after a frame's time has the same effect.
            field::ARRIVAL_WATERMARK if self.arrival_watermarks.is_empty() => {
                column.words.resize(rows.len(), burst.extent.earliest)
            }
            field::ARRIVAL_WATERMARK => {
                let arrival_watermarks = &self.arrival_watermarks[..];
                column.words.extend(rows.iter().map(|&row| arrival_watermarks[row as usize]));
            }
            field::SENSOR => {
                let name = burst.sensor.map_or(ScalarRef::Null, |name| ScalarRef::Bytes(name.as_bytes()));
                column.fill_constant(Type::String, name, rows.len());
            }
            field::ORDINAL if !burst.reassembled.ordinals.is_empty() => {
                column.words.extend(rows.iter().map(|&row| burst.reassembled.ordinals[row as usize]));
            }
            field::ORDINAL if self.is_live => {
                column.words.extend(rows.iter().map(|&row| burst.frames.list[row as usize].time));
            }
            field::ORDINAL => {
                column.words.extend(rows.iter().map(|&row| burst.first_packet_number as i64 + i64::from(row)))
            }
            _ => field::read(field_index, &burst.frames, rows, column),
        }
    }
}

/// Returns the sample hash of a frame. The hash depends on the frame's packet number, and not on its contents.
#[inline(always)]
pub fn sample_hash(burst: &Burst, hash_start: u64, row: u32) -> u64 {
    let packet_number = burst.first_packet_number + u64::from(row);
    hash::finish(hash::mix(hash::mix(hash_start, packet_number), hash_start))
}
