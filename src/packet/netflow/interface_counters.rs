//! A row of the `COUNTERS` stream: the change in an interface's counters between two sFlow counter samples.

use std::sync::Arc;

use super::record::RecordOrigin;
use crate::packet::schema::{field, record_field};
use crate::types::{Column, ScalarRef, address};

/// The number of counters. Their order is that of the fields from `in_bytes` to `out_discards`.
pub const COUNTERS: usize = record_field::OUT_DISCARDS - record_field::IN_BYTES + 1;

pub struct InterfaceCounters {
    pub origin: RecordOrigin,
    /// The arrival time of the sample.
    pub time: i64,
    pub(super) index: u32,
    pub(super) name: Option<Arc<[u8]>>,
    pub(super) bits_per_second: Option<u64>,
    pub(super) is_up: bool,
    /// The received and the sent bytes since the agent started.
    pub(super) total_bytes: [Option<u64>; 2],
    /// The time since the interface's previous sample, if there was one.
    pub(super) duration_ns: Option<i64>,
    pub(super) increases: [Option<u64>; COUNTERS],
}

impl InterfaceCounters {
    /// Fills the column with the given index, with one value for each row.
    pub fn read_column(index: usize, rows: &[&InterfaceCounters], column: &mut Column) {
        column.reset(field::type_of(index));
        for row in rows {
            match index {
                record_field::EXPORTER => address::push(Some(row.origin.exporter), column),
                record_field::IFACE_NAME => column.push(row.name.as_deref().map_or(ScalarRef::Null, ScalarRef::Bytes)),
                _ => column.push(row.word(index).map_or(ScalarRef::Null, ScalarRef::Inline)),
            }
        }
    }

    fn word(&self, index: usize) -> Option<i64> {
        let value = match index {
            record_field::IFACE_INDEX => self.index.into(),
            record_field::SPEED => self.bits_per_second?,
            record_field::IS_UP => self.is_up.into(),
            record_field::IN_BYTES_TOTAL => self.total_bytes[0]?,
            record_field::OUT_BYTES_TOTAL => self.total_bytes[1]?,
            record_field::IN_BYTES..=record_field::OUT_DISCARDS => self.increases[index - record_field::IN_BYTES]?,
            record_field::ELAPSED => return self.duration_ns,
            _ => return field::time_value(index, self.time),
        };
        value.try_into().ok()
    }
}
