//! The indexes of the columns that the engine uses internally. They follow the packet fields in a batch.

use super::packet_field::FIELDS;

/// The frame's `layer` bits, which decide the streams that it belongs to. This is the first hidden column.
pub const LAYERS: usize = FIELDS.len();
/// The position of the packet in the input, which orders rows that have the same time.
pub const ORDINAL: usize = LAYERS + 1;
/// The input clock when the packet arrived, minus the allowed lateness, in nanoseconds.
pub const ARRIVAL_WATERMARK: usize = LAYERS + 2;
/// A column that is never filled. It is a placeholder in expressions whose value is never read.
pub const UNUSED: usize = LAYERS + 3;
/// The captured bytes of the frame, for saving it to a file.
pub const CAPTURED_BYTES: usize = LAYERS + 4;
/// The `LINKTYPE_*` number of the frame's interface, for saving the frame to a file.
pub const LINK_NUMBER: usize = LAYERS + 5;
/// The hash that decides whether sampling keeps or sheds the packet.
pub const SAMPLE_HASH: usize = LAYERS + 6;

/// The number of packet fields and hidden columns together, which is also the index of the first record field.
pub const PACKET_COLUMNS: usize = LAYERS + 7;
