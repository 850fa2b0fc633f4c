//! Tables from the user's files, and MaxMind databases: what queries look packets up in.

mod column_types;
mod geoip;
mod index;
mod layout;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use geoip::{GeoIp, GeoIpField};
pub use index::LookupIndex;

use crate::storage::text_file;
use crate::types::Column;

const MAX_MIB: u64 = 512;

pub struct LookupTable {
    pub names: Vec<String>,
    pub columns: Vec<Column>,
    /// Each row's line in the file.
    lines: Vec<u32>,
}

impl LookupTable {
    /// `names`, if there are any, replace those of the file. An error names the line and the cause.
    pub fn read(path: &Path, names: &[String]) -> Result<LookupTable, String> {
        LookupTable::parse(&text_file::read(path, MAX_MIB).map_err(|error| error.to_string())?, names)
    }

    pub fn parse(text: &str, given: &[String]) -> Result<LookupTable, String> {
        let layout::Layout { header, rows, delimiter } = layout::of(text)?;
        let named = if given.is_empty() { &header } else { given };
        let width = if named.is_empty() { rows.width.max(1) } else { named.len() };
        if let Some(row) = (0..rows.lines.len()).find(|&row| rows.cells_in(row) > width) {
            let (line, count) = (rows.lines[row], rows.cells_in(row));
            return Err(format!(
                "line {line} has {count} values, and the table {width} columns; put quotes around a value that holds a `{delimiter}`"
            ));
        }
        let columns = (0..width)
            .map(|at| column_types::column(&rows, at, named.get(at), delimiter))
            .collect::<Result<Vec<_>, _>>()?;
        let name = |at: usize| match named.get(at).filter(|name| !name.is_empty()) {
            Some(name) => name.clone(),
            None if at == 0 && columns[0].ty.may_be_long() && columns[0].ty != crate::types::Type::String => {
                "prefix".into()
            }
            None => format!("c{}", at + 1),
        };
        Ok(LookupTable { names: (0..width).map(name).collect(), columns, lines: rows.lines })
    }
}
