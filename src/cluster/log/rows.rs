//! Batches as they are packed into a frame's body. The layout of each operator's partials is part of the log's version.

use serde::{Deserialize, Serialize};

use super::entry;
use super::entry::{Listed, MAX_ROWS_BYTES};
use crate::exec;
use crate::sql::physical::Plan;
use crate::types::{Batch, Column, Completeness, ScalarRef, Type, address};

#[derive(Serialize, Deserialize)]
struct Packed {
    weight: u64,
    grade: Completeness,
    is_partial: bool,
    columns: Vec<PackedColumn>,
}

#[derive(Serialize, Deserialize)]
struct PackedColumn {
    ty: Type,
    nulls: Vec<bool>,
    /// A long value's word is -1 less its length, and its bytes are the next of `longs`.
    words: Vec<i64>,
    longs: Vec<u8>,
}

/// Appends a batch to those of a chunk, which are then compressed together.
pub fn pack(batch: &Batch, out: &mut Vec<u8>) {
    let column = |column: &Column| {
        let (mut words, mut longs) = (column.words.clone(), Vec::new());
        for word in words.iter_mut().filter(|word| column.ty.may_be_long() && **word < 0) {
            let bytes = column.long(*word);
            longs.extend_from_slice(bytes);
            *word = -1 - bytes.len() as i64;
        }
        PackedColumn { ty: column.ty, nulls: column.nulls.clone(), words, longs }
    };
    let Batch { weight, grade, is_partial, .. } = *batch;
    let packed = Packed { weight, grade, is_partial, columns: batch.columns.iter().map(column).collect() };
    *out = postcard::to_extend(&packed, std::mem::take(out)).unwrap_or_default();
}

/// `None` unless the body has just the listed batches, each laid out as its edge's rows are.
pub fn unpack(body: &[u8], listed: &[Listed], plan: &Plan) -> Option<Vec<Batch>> {
    let bytes = entry::expand(body, MAX_ROWS_BYTES)?;
    let mut rest = &bytes[..];
    let next = |&Listed { edge, times, rows }: &Listed| {
        let (Packed { weight, grade, is_partial, columns }, later) = postcard::take_from_bytes(rest).ok()?;
        rest = later;
        let types = exec::types_on(plan, edge, is_partial)?;
        let is_alike = |(column, ty): (&PackedColumn, &Type)| {
            column.words.len() == rows as usize && (column.ty == *ty || !(column.ty.may_be_long() || ty.may_be_long()))
        };
        let is_sound =
            rows > 0 && weight > 0 && columns.len() == types.len() && columns.iter().zip(&types).all(is_alike);
        let columns = is_sound.then(|| columns.iter().map(column).collect::<Option<_>>())??;
        Some(Batch { len: rows as usize, columns, times, weight, grade, is_partial })
    };
    listed.iter().map(next).collect()
}

fn column(PackedColumn { ty, nulls, words, longs }: &PackedColumn) -> Option<Column> {
    let (mut column, mut longs) = (Column::new(*ty), &longs[..]);
    column.words.reserve(words.len());
    for (row, &word) in words.iter().enumerate() {
        let cell = match word {
            _ if nulls.get(row) == Some(&true) => ScalarRef::Null,
            ..0 if ty.may_be_long() => ScalarRef::Long(longs.split_off(..!word as usize)?),
            _ => ScalarRef::Word(word),
        };
        let fits = match (ty, cell) {
            (Type::Address, ScalarRef::Long(bytes)) => bytes.len() == address::IPV6_BYTES,
            (Type::Prefix, ScalarRef::Long(bytes)) => bytes.len() == address::IPV6_BYTES + 1,
            _ => true,
        };
        fits.then(|| column.push(cell))?;
    }
    Some(column)
}
