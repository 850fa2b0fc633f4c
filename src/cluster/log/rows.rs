//! Packs batches into the body of a chunk, and unpacks and validates them.
//!
//! Before compression, a chunk is a sequence of [`PackedBatch`] values in postcard's encoding. **This is a stored
//! format.** The order of the fields here, and the columns of each operator's partial results, are both covered by
//! [`entry::FORMAT_VERSION`].

use serde::{Deserialize, Serialize};

use super::entry::{self, BatchHeader, MAX_CHUNK_BYTES};
use crate::exec;
use crate::sql::physical::Plan;
use crate::types::{Batch, Column, Completeness, ScalarRef, Type, address};

/// The parts of a [`Batch`] that are not in its [`BatchHeader`].
#[derive(Serialize, Deserialize)]
struct PackedBatch {
    weight: u64,
    completeness: Completeness,
    is_partial: bool,
    columns: Vec<PackedColumn>,
}

/// A column whose byte strings are stored one after another, in row order.
///
/// The word of a byte string is `-1 - length`. For example, two rows with byte strings of 16 and 20 bytes have the
/// words `[-17, -21]`, and `byte_strings` holds their 36 bytes.
#[derive(Serialize, Deserialize)]
struct PackedColumn {
    ty: Type,
    nulls: Vec<bool>,
    words: Vec<i64>,
    byte_strings: Vec<u8>,
}

/// Appends a batch to an uncompressed chunk.
pub fn pack(batch: &Batch, chunk: &mut Vec<u8>) {
    let packed = PackedBatch {
        weight: batch.weight,
        completeness: batch.completeness,
        is_partial: batch.is_partial,
        columns: batch.columns.iter().map(pack_column).collect(),
    };
    *chunk = postcard::to_extend(&packed, std::mem::take(chunk)).unwrap_or_default();
}

fn pack_column(column: &Column) -> PackedColumn {
    let mut words = column.words.clone();
    let mut byte_strings = Vec::new();
    if column.ty.may_hold_bytes() {
        for word in words.iter_mut().filter(|word| **word < 0) {
            let bytes = column.heap_slice(*word);
            byte_strings.extend_from_slice(bytes);
            *word = -1 - bytes.len() as i64;
        }
    }
    PackedColumn { ty: column.ty, nulls: column.nulls.clone(), words, byte_strings }
}

/// Decompresses a chunk and returns one batch for each header.
///
/// Returns `None` if the chunk is corrupt, or if a batch does not have the columns that the plan gives its edge.
pub fn unpack(compressed: &[u8], headers: &[BatchHeader], plan: &Plan) -> Option<Vec<Batch>> {
    let chunk = entry::decompress(compressed, MAX_CHUNK_BYTES)?;
    let mut remaining = &chunk[..];
    let mut batches = Vec::new();
    for header in headers {
        let (packed, rest) = postcard::take_from_bytes(remaining).ok()?;
        batches.push(unpack_batch(&packed, header, plan)?);
        remaining = rest;
    }
    Some(batches)
}

fn unpack_batch(packed: &PackedBatch, header: &BatchHeader, plan: &Plan) -> Option<Batch> {
    let len = header.row_count as usize;
    let types = exec::edge_column_types(plan, header.edge, packed.is_partial)?;
    let has_expected_columns = packed.columns.len() == types.len()
        && packed.columns.iter().zip(types).all(|(column, ty)| column.words.len() == len && is_readable_as(column, ty));
    if len == 0 || packed.weight == 0 || !has_expected_columns {
        return None;
    }
    Some(Batch {
        len,
        columns: packed.columns.iter().map(unpack_column).collect::<Option<_>>()?,
        times: header.times,
        weight: packed.weight,
        completeness: packed.completeness,
        is_partial: packed.is_partial,
    })
}

/// Types whose values are always inline are interchangeable. Any other type must match exactly, because the engine
/// treats a negative word of such a type as a reference to a byte string.
fn is_readable_as(column: &PackedColumn, expected: Type) -> bool {
    column.ty == expected || !(column.ty.may_hold_bytes() || expected.may_hold_bytes())
}

fn unpack_column(packed: &PackedColumn) -> Option<Column> {
    let mut column = Column::new(packed.ty);
    column.words.reserve(packed.words.len());
    let mut byte_strings = &packed.byte_strings[..];
    for (row, &word) in packed.words.iter().enumerate() {
        let value = if packed.nulls.get(row) == Some(&true) {
            ScalarRef::Null
        } else if word < 0 && packed.ty.may_hold_bytes() {
            let len = (-1 - word) as usize;
            let bytes = byte_strings.split_off(..len)?;
            if !is_valid_byte_length(packed.ty, len) {
                return None;
            }
            ScalarRef::Bytes(bytes)
        } else {
            ScalarRef::Inline(word)
        };
        column.push(value);
    }
    Some(column)
}

/// An address in a byte string is an IPv6 address. A prefix has one more byte, for its length.
fn is_valid_byte_length(ty: Type, len: usize) -> bool {
    match ty {
        Type::Address => len == address::IPV6_BYTES,
        Type::Prefix => len == address::IPV6_BYTES + 1,
        _ => true,
    }
}
