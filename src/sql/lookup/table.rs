//! A table of typed columns, loaded from a file or from the DEFAULT rows of a TABLE statement.

use std::path::Path;
use std::sync::Arc;

use super::column_types::parse_column;
use super::layout::TableLayout;
use crate::storage::text_file;
use crate::types::{Column, Type};

const MAX_FILE_MIB: u64 = 512;

/// The contents of a table. There is always at least one column.
pub struct LookupTable {
    /// The name of each column. The names are not necessarily unique.
    pub names: Vec<String>,
    pub columns: Vec<Arc<Column>>,
    /// The line of the file at which each row starts, counting from 1.
    pub(super) line_numbers: Vec<u32>,
}

impl LookupTable {
    /// Reads a table file. See [`LookupTable::parse`].
    pub fn read(path: &Path, declared_names: &[String]) -> Result<LookupTable, String> {
        let text = text_file::read(path, MAX_FILE_MIB).map_err(|error| error.to_string())?;
        let layout = TableLayout::detect(&text)?;
        drop(text);
        LookupTable::from_layout(layout, declared_names)
    }

    /// Parses the text of a table file. If `declared_names` is not empty, it replaces the file's header.
    ///
    /// A row with too few values is padded with NULLs, but a row with too many is an error. An error message starts
    /// with the line number.
    pub fn parse(text: &str, declared_names: &[String]) -> Result<LookupTable, String> {
        LookupTable::from_layout(TableLayout::detect(text)?, declared_names)
    }

    /// Returns the memory of the rows.
    pub fn bytes(&self) -> usize {
        let column_bytes: usize = self.columns.iter().map(|column| column.allocated_bytes()).sum();
        column_bytes + size_of_val(&self.line_numbers[..])
    }

    fn from_layout(layout: TableLayout, declared_names: &[String]) -> Result<LookupTable, String> {
        let TableLayout { header, rows, delimiter } = layout;
        let known_names = if declared_names.is_empty() { &header } else { declared_names };
        let column_count = if known_names.is_empty() { rows.max_width.max(1) } else { known_names.len() };
        if let Some(row) = (0..rows.len()).find(|&row| rows.width(row) > column_count) {
            let line_number = rows.line_numbers[row];
            let value_count = rows.width(row);
            let columns = if column_count == 1 { "column" } else { "columns" };
            return Err(format!(
                "line {line_number} has {value_count} values, but the table has only {column_count} {columns}; \
                 if a value contains `{delimiter}`, put it in double quotes"
            ));
        }

        let mut names = Vec::new();
        let mut columns = Vec::new();
        for index in 0..column_count {
            let known_name = known_names.get(index).map(String::as_str);
            let column = parse_column(&rows, index, known_name, delimiter)?;
            names.push(match known_name {
                Some(name) if !name.is_empty() => name.to_owned(),
                _ => default_column_name(index, column.ty),
            });
            columns.push(Arc::new(column));
        }
        Ok(LookupTable { names, columns, line_numbers: rows.line_numbers })
    }
}

/// Unnamed columns are called `c1`, `c2` and so on. A first column of addresses or prefixes is called `prefix`.
fn default_column_name(index: usize, ty: Type) -> String {
    if index == 0 && matches!(ty, Type::Address | Type::Prefix) { "prefix".into() } else { format!("c{}", index + 1) }
}
