//! Looks up fields by column index, and names the indexes that other modules need.

use std::ops::{Range, RangeInclusive};

pub use super::definition::Field;
pub use super::hidden_column::{
    ARRIVAL_WATERMARK, CAPTURED_BYTES, LAYERS, LINK_NUMBER, ORDINAL, PACKET_COLUMNS, SAMPLE_HASH, UNUSED,
};
use super::packet_field::FIELDS;
use super::readers::{interface_of, read_strings, read_words};
use super::record_field::RECORD_FIELDS;
use crate::packet::decode::Frames;
use crate::types::{Column, Type};

pub const TIME: usize = index_of("time");
pub const TIME_NS: usize = index_of("time_ns");
pub const TIMESTAMP: usize = index_of("timestamp");
pub const LEN: usize = index_of("len");
const CAPLEN: usize = index_of("caplen");
pub const PACKETS: usize = index_of("packets");
pub const BYTES: usize = index_of("bytes");
pub const INTERFACE: usize = index_of("iface");
pub const SOURCE_MAC: usize = index_of("srcMAC");
pub const DESTINATION_MAC: usize = index_of("destMAC");
pub const VLAN: usize = index_of("vlan");
pub const IP_VERSION: usize = index_of("ipversion");
pub const SOURCE_ADDRESS: usize = index_of("srcIP");
pub const DESTINATION_ADDRESS: usize = index_of("destIP");
pub const TTL: usize = index_of("ttl");
pub const PROTOCOL: usize = index_of("protocol");
pub const IS_FRAGMENT: usize = index_of("is_fragment");
pub const DSCP: usize = index_of("dscp");
pub const SOURCE_PORT: usize = index_of("srcPort");
pub const DESTINATION_PORT: usize = index_of("destPort");
pub const FLAGS: usize = index_of("flags");
pub(in crate::packet) const FIN: usize = index_of("fin");
pub(in crate::packet) const SYN: usize = index_of("syn");
pub(in crate::packet) const RST: usize = index_of("rst");
pub(in crate::packet) const PSH: usize = index_of("psh");
pub(in crate::packet) const ACK: usize = index_of("ack");
pub(in crate::packet) const URG: usize = index_of("urg");
pub const SEQUENCE_NUMBER: usize = index_of("sequence_number");
pub const ICMP_TYPE: usize = index_of("icmp_type");
pub const ICMP_CODE: usize = index_of("icmp_code");
const MSS: usize = index_of("mss");
pub const DATA_LENGTH: usize = index_of("data_length");
const PAYLOAD: usize = index_of("payload");
pub const SENSOR: usize = index_of("sensor");

/// The fields that are never NULL or negative: `len`, `caplen` and `packets`.
pub const ALWAYS_NON_NEGATIVE: RangeInclusive<usize> = LEN..=PACKETS;

/// The columns whose values change if the kernel truncates frames after their headers. A live capture keeps whole
/// frames if any query uses one of these columns.
pub const NEED_WHOLE_FRAME: [usize; 4] = [CAPLEN, MSS, PAYLOAD, CAPTURED_BYTES];

/// The packet fields that were added after the first release, and that `SELECT *` therefore leaves out.
pub const NAMED_ONLY: [usize; 2] = [index_of("dont_fragment"), MSS];

/// The fields that are always NULL without `--decap`.
pub const TUNNEL_FIELDS: Range<usize> = index_of("tunnel")..index_of("outer_destIP") + 1;

/// The number of columns in a batch that has record fields. A batch of frames has only [`PACKET_COLUMNS`] columns.
pub const COLUMNS: usize = PACKET_COLUMNS + RECORD_FIELDS.len();

// Other code depends on the following properties of the order of `FIELDS`.
const _: () = {
    // The columns before `LEN` are exactly the time fields, which every stream has.
    assert!(is_sequence(0, &["time", "time_ms", "time_ns", "timestamp", "len"]));
    // These two groups are used as ranges of indexes.
    assert!(is_sequence(LEN, &["len", "caplen", "packets"]));
    assert!(is_sequence(index_of("tunnel"), &["tunnel", "tunnel_id", "outer_srcIP", "outer_destIP"]));
    // The distance of a flag's column from `FIN` is the number of its bit.
    assert!(is_sequence(FIN, &["fin", "syn", "rst", "psh", "ack", "urg"]));
    // `sensor` must be the last entry of `FIELDS`, so add a new field before it.
    // A flow record takes the columns from `SENSOR` to the last hidden column from the frame that carried it.
    assert!(SENSOR == FIELDS.len() - 1);
};

/// The field in a column, or `None` if the column is hidden.
pub fn get(column: usize) -> Option<&'static Field> {
    FIELDS.get(column).or_else(|| RECORD_FIELDS.get(column.checked_sub(PACKET_COLUMNS)?))
}

/// The column of the first field that has this main name, ignoring case.
pub fn find(name: &str) -> Option<usize> {
    (0..COLUMNS).find(|&column| get(column).is_some_and(|field| field.name.eq_ignore_ascii_case(name)))
}

/// The type of any column, including a hidden column.
pub fn type_of(column: usize) -> Type {
    match get(column) {
        Some(field) => field.ty,
        None if column == CAPTURED_BYTES => Type::String,
        None => Type::Integer,
    }
}

/// Returns the bit of `flags` that a field such as `syn` tests, or `None` for any other field.
pub fn tcp_flag_mask(column: usize) -> Option<i64> {
    (FIN..=URG).contains(&column).then(|| 1 << (column - FIN))
}

/// Converts a time to the unit of a time field. Returns `None` if the column is not a time field.
#[inline]
pub fn time_value(column: usize, time_ns: i64) -> Option<i64> {
    Some(time_ns / FIELDS.get(column)?.time_unit_ns?)
}

/// Fills the column with the given index from the frames in `rows`.
///
/// The column is left unchanged if its values cannot be read from frames, as with `ORDINAL` or a record field.
pub fn read(index: usize, frames: &Frames, rows: &[u32], column: &mut Column) {
    match index {
        LAYERS => read_words(frames, rows, column, Type::Integer, |packet| Some(packet.frame.layers.into())),
        CAPTURED_BYTES => read_strings(frames, rows, column, |packet| Some(packet.bytes())),
        LINK_NUMBER => read_words(frames, rows, column, Type::Integer, |packet| {
            Some(interface_of(frames, packet)?.link_number.into())
        }),
        _ => {
            if let Some(field) = get(index) {
                (field.read)(frames, rows, column);
            }
        }
    }
}

/// The index of the packet field with the given main name. In a constant, an unknown name is a compile error.
const fn index_of(name: &str) -> usize {
    let mut index = 0;
    while index < FIELDS.len() {
        // `==` on strings is not available in a `const fn`. No two names differ only in case.
        if FIELDS[index].name.eq_ignore_ascii_case(name) {
            return index;
        }
        index += 1;
    }
    panic!("no packet field has this name");
}

/// Whether the named fields occupy consecutive columns, starting at `first_index`.
const fn is_sequence(first_index: usize, names: &[&str]) -> bool {
    let mut position = 0;
    while position < names.len() {
        if index_of(names[position]) != first_index + position {
            return false;
        }
        position += 1;
    }
    true
}
