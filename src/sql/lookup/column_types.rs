//! Infers the type of a table's column, and converts its cells to that type.
//!
//! The type follows the majority of the cells, and a cell that does not fit the type is an error. One mistyped address
//! is therefore reported, instead of turning the whole column into strings that no address would match.

use super::cell_text::{is_missing_value, looks_like_address, looks_like_number, normalise_number};
use super::layout::TextRows;
use crate::types::{Column, ScalarRef, Type, address, float_to_word, parse_boolean};

/// The type is inferred from this many cells at the top of the column, not counting missing values.
const SAMPLE_CELLS: usize = 1000;

/// An error message quotes at most this many characters of a cell.
const MAX_QUOTED_CHARS: usize = 60;

/// A float represents every integer whose magnitude is below this limit.
const EXACT_INTEGER_LIMIT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Converts column `index` of `rows`. `name` is used only in error messages.
pub fn parse_column(rows: &TextRows, index: usize, name: Option<&str>, delimiter: char) -> Result<Column, String> {
    let mut parser = ColumnParser::new(infer_type(rows, index), delimiter);
    for (text, line_number) in rows.column_cells(index).zip(&rows.line_numbers) {
        if let Err(problem) = parser.push(text) {
            let column = name.map_or(String::new(), |name| format!(", column {name}"));
            return Err(format!("line {line_number}{column}: `{}` {problem}", printable_excerpt(text)));
        }
    }
    Ok(parser.finish())
}

/// Returns the first type that fits at least half of the sampled cells. For numbers the result is always `Float`,
/// and [`ColumnParser`] narrows the column to integers if it can.
fn infer_type(rows: &TextRows, index: usize) -> Type {
    let values = || rows.column_cells(index).filter(|text| !is_missing_value(text));
    let sample: Vec<&str> = values().take(SAMPLE_CELLS).collect();
    if sample.is_empty() {
        // The first column of an empty table holds prefixes, so that `srcIP IN table` still compiles.
        return if index == 0 && rows.is_empty() { Type::Prefix } else { Type::Integer };
    }

    let at_least_half =
        |predicate: fn(&str) -> bool| sample.iter().filter(|text| predicate(text)).count() * 2 >= sample.len();
    if at_least_half(looks_like_address) {
        if values().any(|text| text.contains('/')) { Type::Prefix } else { Type::Address }
    } else if at_least_half(looks_like_number) {
        Type::Float
    } else if at_least_half(|text| parse_boolean(text).is_some()) {
        Type::Boolean
    } else {
        Type::String
    }
}

/// The start of a cell for an error message, with control characters escaped.
fn printable_excerpt(text: &str) -> String {
    let escaped = ScalarRef::Bytes(text.as_bytes()).display(Type::String).to_string();
    escaped.chars().take(MAX_QUOTED_CHARS).collect()
}

/// Builds a column from the text of its cells.
struct ColumnParser {
    column: Column,
    /// For a column of numbers, the same values as integers. This becomes `None` at the first value that is not an
    /// integer. The values are parsed separately, because a float cannot represent every 64-bit integer.
    integers: Option<Column>,
    /// The file's delimiter, which indicates the locale of its numbers.
    delimiter: char,
}

impl ColumnParser {
    fn new(ty: Type, delimiter: char) -> ColumnParser {
        let integers = (ty == Type::Float).then(|| Column::new(Type::Integer));
        ColumnParser { column: Column::new(ty), integers, delimiter }
    }

    /// Appends a cell. The error describes the problem, and is worded to follow the quoted cell.
    fn push(&mut self, text: &str) -> Result<(), String> {
        let is_null = if self.column.ty == Type::String { text.is_empty() } else { is_missing_value(text) };
        if is_null {
            self.push_null();
            return Ok(());
        }
        match self.column.ty {
            Type::Address | Type::Prefix => self.push_address(text)?,
            Type::Float => self.push_number(text)?,
            Type::Boolean => {
                let word = parse_boolean(text).ok_or("is not true or false, but this column holds booleans")?;
                self.column.push(ScalarRef::Inline(word));
            }
            _ => self.column.push(ScalarRef::Bytes(text.as_bytes())),
        }
        Ok(())
    }

    fn push_null(&mut self) {
        self.column.push(ScalarRef::Null);
        if let Some(integers) = &mut self.integers {
            integers.push(ScalarRef::Null);
        }
    }

    /// In a column of prefixes, a plain address becomes a /32 or a /128.
    fn push_address(&mut self, text: &str) -> Result<(), String> {
        // Spaces are allowed around the slash, as in `10.1.0.0 / 16`.
        let without_spaces = || text.split('/').map(str::trim).collect::<Vec<_>>().join("/");
        let value = address::parse(text)
            .or_else(|| address::parse(&without_spaces()))
            .ok_or("is not an address or a prefix; this column needs values such as 192.0.2.1 or 2001:db8::/32")?;
        if value.ty == self.column.ty {
            self.column.push(value.as_scalar());
        } else {
            address::push_as_prefix(value.as_scalar(), &mut self.column);
        }
        Ok(())
    }

    fn push_number(&mut self, text: &str) -> Result<(), String> {
        let normalised = normalise_number(text, self.delimiter)?;
        let float = match normalised.parse::<f64>() {
            Ok(float) if float.is_finite() => float,
            _ => return Err("is not a number, but this column holds numbers".into()),
        };
        self.column.push(float_to_word(float).map_or(ScalarRef::Null, ScalarRef::Inline));

        // A spreadsheet can write the integer 1000 as `1000.0` or `1E+03`.
        let is_exact_integer = float.fract() == 0.0 && float.abs() < EXACT_INTEGER_LIMIT;
        let integer = normalised.parse::<i64>().ok().or(is_exact_integer.then_some(float as i64));
        match (&mut self.integers, integer) {
            (Some(integers), Some(integer)) => integers.push(ScalarRef::Inline(integer)),
            _ => self.integers = None,
        }
        Ok(())
    }

    fn finish(self) -> Column {
        let mut column = self.integers.unwrap_or(self.column);
        column.words.shrink_to_fit();
        column.nulls.shrink_to_fit();
        column.heap.shrink_to_fit();
        column
    }
}
