//! The names, widths and layouts of the columns that stages take and emit.

use super::expr::{Expr, Kind};
use super::plan::{Origin, Stage};
use crate::packet::schema::field;
use crate::packet::{CONN, STREAMS, Stream};
use crate::types::Type;
use crate::types::arithmetic::Arithmetic;

/// The name of one of an origin's columns.
pub fn column_name(stages: &[Stage], origin: Origin, index: usize) -> String {
    match (origin, index) {
        (Origin::Stage(stage), _) => stages[stage].columns[index].name.clone(),
        (_, field::ORDINAL) => "ordinal".into(),
        (_, field::HORIZON) => "horizon".into(),
        (_, field::CAPTURED) => "frame".into(),
        (_, field::LINK_NUMBER) => "link".into(),
        _ => field::get(index).map_or("", |field| field.name).into(),
    }
}

/// How many bits a usual value of `expr` takes, given the same for its columns.
pub fn usual_bits(expr: &Expr, column: &impl Fn(usize) -> u8) -> u8 {
    let width = |n: i64| (64 - n.leading_zeros()) as u8;
    match (expr.kind(), expr.ty(), expr.as_arithmetic()) {
        (Kind::Column(index), ..) => column(*index),
        (_, Type::Integer, Some((op, left, right))) => {
            let left = usual_bits(left, column);
            match (op, right.whole().filter(|&n| n > 0)) {
                (Arithmetic::And | Arithmetic::Remainder, Some(n)) => left.min(width(n)),
                (Arithmetic::Divide, Some(n)) => left.saturating_sub(width(n) - 1).max(1),
                (Arithmetic::ShiftRight, Some(n)) => left.saturating_sub(n.min(64) as u8).max(1),
                _ => left.max(32),
            }
        }
        (_, ty, _) => bits_of_type(ty),
    }
}

pub fn bits_of_type(ty: Type) -> u8 {
    match ty {
        Type::String | Type::SetSketch | Type::FrequencySketch => 0,
        Type::Boolean => 1,
        Type::Integer | Type::Address => 32,
        Type::Prefix => 40,
        Type::Float | Type::Timestamp | Type::Duration => 64,
    }
}

pub fn field_bits(index: usize) -> u8 {
    field::get(index).map_or(64, |field| field.bits)
}

/// The packets' columns that the stage takes after its pane and its key.
pub const TRACKED: [usize; 11] = {
    use field::*;
    [
        SOURCE_ADDRESS,
        DESTINATION_ADDRESS,
        SOURCE_PORT,
        DESTINATION_PORT,
        PROTOCOL,
        BYTES,
        FLAGS,
        SEQUENCE_NUMBER,
        TIME_NS,
        HORIZON,
        ORDINAL,
    ]
};

/// The columns that it gives after those two.
pub fn connection_columns() -> impl Iterator<Item = usize> {
    STREAMS.iter().filter(|stream| stream.name == CONN).flat_map(Stream::columns)
}
