//! A table of typed columns, loaded from a file or from the DEFAULT rows of a TABLE statement.

use std::path::Path;
use std::sync::Arc;

use super::address_layout::find_column_pair;
use super::binding::{Binding, BoundColumn, bind_columns};
use super::column_types::{ColumnReader, ParsedColumn};
use super::header::read_delimited;
use super::json::{is_json, read_json};
use super::records::WHITESPACE;
use super::schema::{ColumnType, KeptDuplicate, TableSchema};
use super::text_table::{Syntax, TextTable};
use crate::storage::text_file;
use crate::types::{Column, ScalarRef, Type};

const MAX_FILE_MIB: u64 = 512;

pub struct TableColumn {
    /// The name is not necessarily unique.
    pub name: String,
    pub values: Arc<Column>,
    /// The rows whose prefix is excluded from the table, in ascending order.
    pub excluded_rows: Vec<u32>,
    /// Why the column could not be read. Its values are then NULL. This is an error only if a query reads the column.
    pub error: Option<String>,
}

/// A table that has been read from a file. A run passes these to its ad hoc queries, which may not read files themselves.
#[derive(Clone)]
pub struct FileTable {
    pub name: String,
    pub path: std::path::PathBuf,
    pub contents: std::sync::Arc<LookupTable>,
}

/// The contents of a table. There is always at least one column.
pub struct LookupTable {
    pub columns: Vec<TableColumn>,
    /// The line of the file at which each row starts, counting from 1.
    pub line_numbers: Vec<u32>,
    /// The noun for what `line_numbers` counts.
    pub position_noun: &'static str,
    /// The guesses that the user should confirm. Each is a clause in which "it" is the file.
    pub warnings: Vec<String>,
    /// Whether a join may match the first of several different rows with the same key.
    pub allows_duplicates: bool,
}

impl LookupTable {
    /// Reads a table file. See [`LookupTable::parse`].
    pub fn read(path: &Path, schema: &TableSchema) -> Result<LookupTable, String> {
        let text = text_file::read(path, MAX_FILE_MIB).map_err(|error| error.to_string())?;
        let cells = split_into_cells(&text, schema)?;
        drop(text);
        LookupTable::from_cells(cells, schema)
    }

    /// Parses the text of a table file. A row with too few values is padded with NULLs.
    pub fn parse(text: &str, schema: &TableSchema) -> Result<LookupTable, String> {
        LookupTable::from_cells(split_into_cells(text, schema)?, schema)
    }

    /// Returns the memory of the rows.
    pub fn bytes(&self) -> usize {
        let column_bytes: usize = self.columns.iter().map(|column| column.values.allocated_bytes()).sum();
        column_bytes + size_of_val(&self.line_numbers[..])
    }

    pub fn is_empty(&self) -> bool {
        self.line_numbers.is_empty()
    }

    /// Returns the index of the first column of addresses or prefixes, if that column could be read.
    pub fn address_column(&self) -> Result<usize, String> {
        let holds_addresses = |column: &TableColumn| matches!(column.values.ty, Type::Prefix | Type::Address);
        let index = self.columns.iter().position(holds_addresses).ok_or("it has no column of addresses or prefixes")?;
        self.columns[index].error.clone().map_or(Ok(index), Err)
    }

    fn from_cells(mut table: TextTable, schema: &TableSchema) -> Result<LookupTable, String> {
        let pair = find_column_pair(&table, schema);
        let Binding { columns: bound_columns, width } = bind_columns(&mut table, schema, pair)?;
        let overflow_error = overflow_error(&table, width);

        if schema.format.duplicates == Some(KeptDuplicate::Last) {
            table.rows = table.rows.select((0..table.rows.len()).rev(), 0);
        }

        let mut columns = Vec::new();
        // The column whose ranges have added rows, and the file's row for each of its values.
        let mut expansion: Option<(usize, Vec<u32>)> = None;
        for (position, BoundColumn { spec, source }) in bound_columns.into_iter().enumerate() {
            let index = source.unwrap_or(usize::MAX);
            let reader = ColumnReader {
                table: &table,
                index,
                spec: &spec,
                pair: pair.filter(|pair| pair.address_column == index),
            };
            let column_type = reader.column_type();
            let ty = if let ColumnType::Exactly(ty) = column_type { ty } else { Type::Integer };
            // A stray delimiter cannot shift or cut an address at the start of a row.
            let is_unaffected = source.is_none() || (index == 0 && matches!(ty, Type::Address | Type::Prefix));
            let result = match overflow_error.clone().filter(|_| !is_unaffected) {
                Some(error) => Err(error),
                None => reader.parse(column_type, expansion.is_none()),
            };
            let error = result.as_ref().err().cloned();
            let ParsedColumn { values, source_rows, excluded } = result.unwrap_or_else(|_| {
                let mut values = Column::default();
                values.fill_constant(ty, ScalarRef::Null, table.rows.len());
                ParsedColumn { values, ..ParsedColumn::default() }
            });
            expansion = expansion.or(source_rows.map(|rows| (position, rows)));
            let name = if spec.name.is_empty() { default_column_name(position, ty) } else { spec.name };
            columns.push(TableColumn { name, values: Arc::new(values), excluded_rows: excluded, error });
        }

        let mut line_numbers = table.rows.line_numbers;
        if let Some((expanded, source_rows)) = expansion {
            for (_, column) in columns.iter_mut().enumerate().filter(|&(position, _)| position != expanded) {
                column.repeat_rows(&source_rows);
            }
            line_numbers = source_rows.iter().map(|&row| line_numbers[row as usize]).collect();
        }
        Ok(LookupTable {
            columns,
            line_numbers,
            position_noun: table.syntax.position_noun(),
            warnings: table.warnings,
            allows_duplicates: schema.format.duplicates.is_some(),
        })
    }
}

impl TableColumn {
    /// Replaces the rows with the given rows, which may repeat.
    fn repeat_rows(&mut self, rows: &[u32]) {
        let mut values = Column::new(self.values.ty);
        values.append(&self.values, rows);
        self.values = Arc::new(values);
        let is_excluded = |&new_row: &u32| self.excluded_rows.binary_search(&rows[new_row as usize]).is_ok();
        self.excluded_rows = (0..rows.len() as u32).filter(is_excluded).collect();
    }
}

fn split_into_cells(text: &str, schema: &TableSchema) -> Result<TextTable, String> {
    if schema.format.delimiter.is_none() && is_json(text) { read_json(text) } else { read_delimited(text, schema) }
}

/// Returns an error about the first row that has more than `width` cells. Between spaces, an empty cell is invisible, so a
/// row with too few is as doubtful.
fn overflow_error(table: &TextTable, width: usize) -> Option<String> {
    let Syntax::Delimited(delimiter) = table.syntax else { return None };
    let rows = &table.rows;
    let width =
        if delimiter == WHITESPACE && table.header.is_empty() && !rows.is_empty() { rows.width(0) } else { width };
    let row = (0..rows.len())
        .find(|&row| rows.width(row) > width || (delimiter == WHITESPACE && rows.width(row) != width))?;
    let (line_number, value_count) = (rows.line_numbers[row], rows.width(row));
    Some(format!(
        "line {line_number} has {}, but the table has {}; if a value contains `{}`, put it in double quotes, or declare the \
         table with another delimiter, as in `WITH (delimiter = '|')`",
        crate::types::plural(value_count as u64, "value"),
        crate::types::plural(width as u64, "column"),
        delimiter.escape_debug()
    ))
}

/// Unnamed columns are called `c1`, `c2` and so on. A first column of addresses or prefixes is called `prefix`.
fn default_column_name(index: usize, ty: Type) -> String {
    if index == 0 && matches!(ty, Type::Address | Type::Prefix) { "prefix".into() } else { format!("c{}", index + 1) }
}
