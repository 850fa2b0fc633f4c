//! The names and typical widths of columns, and the layout of the connection-tracking stage.

use super::edge::Origin;
use super::expr::{Expr, ExprNode};
use super::stage::Stage;
use crate::packet::schema::field;
use crate::packet::{CONN, STREAMS, Stream};
use crate::types::arithmetic::Arithmetic;
use crate::types::{ScalarRef, Type, hash};

/// Returns the name of the column of `origin` that has this index. `stages` may be empty if the origin is a stream.
pub fn column_name(stages: &[Stage], origin: Origin, index: usize) -> String {
    match origin {
        Origin::Stage(stage) => stages[stage].columns[index].name.clone(),
        Origin::Stream(stream) => stream.field(index).map_or(stream_column_name(index), |field| field.name).into(),
    }
}

/// Returns the name of a field, or of one of the hidden columns that every stream has.
///
/// These names are hashed into stage fingerprints, so they are part of a stored format and must not change.
pub fn stream_column_name(index: usize) -> &'static str {
    match index {
        field::ORDINAL => "ordinal",
        field::ARRIVAL_WATERMARK => "horizon",
        field::CAPTURED_BYTES => "frame",
        field::LINK_NUMBER => "link",
        _ => field::get(index).map_or("", |field| field.name),
    }
}

/// Estimates how many bits a typical value of `expr` needs. `column_bits` provides the estimate for each column.
///
/// For example, `destPort` needs 16 bits, `destPort / 256` needs 8 and `destPort & 15` needs 4.
pub fn typical_bits(expr: &Expr, column_bits: &impl Fn(usize) -> u8) -> u8 {
    if let ExprNode::Column(index) = expr.node() {
        return column_bits(*index);
    }
    let (Type::Integer, Some((op, left, right))) = (expr.ty(), expr.as_arithmetic()) else {
        return expr.ty().typical_bits();
    };
    let bit_length = |value: i64| (i64::BITS - value.leading_zeros()) as u8;
    let left_bits = typical_bits(left, column_bits);
    let positive_constant = right.as_integer_constant().filter(|&constant| constant > 0);
    match (op, positive_constant) {
        (Arithmetic::And | Arithmetic::Remainder, Some(bound)) => left_bits.min(bit_length(bound)),
        (Arithmetic::Divide, Some(divisor)) => left_bits.saturating_sub(bit_length(divisor) - 1).max(1),
        (Arithmetic::ShiftRight, Some(shift)) => left_bits.saturating_sub(shift.min(64) as u8).max(1),
        _ => left_bits.max(Type::Integer.typical_bits()),
    }
}

/// Returns how many bits a typical value of a stream's column needs. A hidden column counts as 64 bits.
pub fn typical_field_bits(index: usize) -> u8 {
    field::get(index).map_or(64, |field| field.usual_bits)
}

/// The packet fields that the connection-tracking stage takes, after its pane and its key.
///
/// The order matters. The first five fields identify a connection, and each source field is directly followed by the
/// corresponding destination field.
pub const CONNECTION_INPUT_FIELDS: [usize; 11] = [
    field::SOURCE_ADDRESS,
    field::DESTINATION_ADDRESS,
    field::SOURCE_PORT,
    field::DESTINATION_PORT,
    field::PROTOCOL,
    field::BYTES,
    field::FLAGS,
    field::SEQUENCE_NUMBER,
    field::TIME_NS,
    field::ARRIVAL_WATERMARK,
    field::ORDINAL,
];

/// Returns the key of the connection-tracking stage: a hash of two endpoints that does not depend on their order. Saved
/// connections are routed by this hash, so it must not change.
#[inline(always)]
pub fn connection_hash(addresses: [ScalarRef; 2], ports: [i64; 2]) -> i64 {
    hash::hash_scalar(ports[0] as u64, addresses[0]).wrapping_add(hash::hash_scalar(ports[1] as u64, addresses[1]))
        as i64
}

/// Returns the fields that the connection-tracking stage emits after its pane and its key, which are those of `CONN`.
pub fn connection_output_fields() -> impl Iterator<Item = usize> {
    STREAMS.iter().filter(|stream| stream.name == CONN).flat_map(Stream::columns)
}
