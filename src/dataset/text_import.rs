//! Copies a CSV or JSON-lines file to temporary Parquet files of strings, and finds each column's type on the way.
//!
//! The types are judged from every value, so no later row can fail to fit its column.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};

use crate::parquet_file::{ColumnLayout, FileLayout, ParquetWriter};
use crate::sql::binder::make_names_unique;
use crate::sql::lookup::is_missing_value;
use crate::storage::text_file;
use crate::types::{Batch, Column, ScalarRef, Type, Value, address, parse_boolean, time};

const BATCH_ROWS: usize = 4096;
const MAX_COLUMNS: usize = 1024;
const MAX_LINE_BYTES: u64 = 16 << 20;
const DELIMITERS: [u8; 4] = *b"|;\t,";
/// The types that a column of text can have, in order of preference.
const CANDIDATES: [Type; 7] =
    [Type::Integer, Type::Float, Type::Boolean, Type::Address, Type::Prefix, Type::Timestamp, Type::Duration];

/// What the values of a column so far allow its type to be.
#[derive(Clone, Default)]
pub struct TypeEvidence {
    /// The types that fit all the values, or `None` before the first value. A column that nothing fits is a string.
    candidates: Option<Vec<Type>>,
    /// The value that made the column a string, as a literal.
    pub first_text: Option<String>,
    /// The number of values that look like numbers, minus the number of other values.
    excess_of_numbers: i64,
}

impl TypeEvidence {
    pub fn of_type(ty: Type) -> TypeEvidence {
        let wider = match ty {
            Type::Integer => Some(Type::Float),
            Type::Address => Some(Type::Prefix),
            _ => None,
        };
        TypeEvidence { candidates: Some([ty].into_iter().chain(wider).collect()), ..TypeEvidence::default() }
    }

    pub fn has_values(&self) -> bool {
        self.candidates.is_some()
    }

    pub fn ty(&self) -> Type {
        self.candidates.iter().flatten().next().copied().unwrap_or(Type::String)
    }

    /// Returns the value that made a string of a column whose values are mostly numbers.
    pub fn text_among_numbers(&self) -> Option<&str> {
        self.first_text.as_deref().filter(|_| self.excess_of_numbers > 0)
    }

    pub fn merge(&mut self, other: TypeEvidence) {
        self.excess_of_numbers += other.excess_of_numbers;
        match (&mut self.candidates, other.candidates) {
            (Some(own), Some(others)) => own.retain(|ty| others.contains(ty)),
            (own @ None, others) => *own = others,
            (Some(_), None) => {}
        }
        self.first_text = self.first_text.take().or(other.first_text);
    }

    /// `is_quoted` is set for a JSON string, which is never a number or a boolean.
    fn observe(&mut self, value: &[u8], is_quoted: bool) {
        let text = String::from_utf8_lossy(value);
        let text = text.trim();
        if text.is_empty() || is_missing_value(text) {
            return;
        }
        self.excess_of_numbers += if fits(text, Type::Float) { 1 } else { -1 };
        if self.first_text.is_none() {
            let candidates = self.candidates.get_or_insert_with(|| CANDIDATES.into());
            candidates.retain(|&ty| fits(text, ty) && !(is_quoted && (ty.is_number() || ty == Type::Boolean)));
            self.first_text = candidates.is_empty().then(|| Value::string(text).to_string());
        }
    }
}

fn fits(text: &str, ty: Type) -> bool {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let is_digits = digits.bytes().all(|byte| byte.is_ascii_digit());
    // Digits with a leading zero, or too many for an integer, are an identifier that a number would change.
    let is_integer = is_digits && !(digits.len() > 1 && digits.starts_with('0')) && text.parse::<i64>().is_ok();
    match ty {
        Type::Integer => is_integer,
        Type::Float => is_integer || (!is_digits && text.parse().is_ok_and(f64::is_finite)),
        Type::Boolean => parse_boolean(text).is_some(),
        Type::Address => text.parse::<std::net::IpAddr>().is_ok(),
        Type::Prefix => address::parse(text).is_some(),
        Type::Timestamp => !is_digits && time::parse_timestamp(text).is_some(),
        _ => time::parse_duration(text).is_some(),
    }
}

/// The temporary files, and the name and the evidence of each column.
pub type Imported = (Vec<File>, Vec<(String, TypeEvidence)>);

#[derive(Default)]
struct Importer {
    columns: Vec<(String, TypeEvidence)>,
    batch: Batch,
    /// The open file, and its number of columns.
    writer: Option<(ParquetWriter<File>, usize)>,
    files: Vec<File>,
}

impl Importer {
    fn add_column(&mut self, name: String) -> io::Result<usize> {
        if self.columns.len() == MAX_COLUMNS {
            return Err(io::Error::other(format!("it has more than {MAX_COLUMNS} columns")));
        }
        let mut column = Column::default();
        column.fill_constant(Type::String, ScalarRef::Null, self.batch.len);
        self.batch.columns.push(column);
        self.columns.push((name, TypeEvidence::default()));
        Ok(self.columns.len() - 1)
    }

    /// Sets a value of the current row. A repeated JSON key keeps its last value.
    fn set(&mut self, column: usize, value: &[u8], is_quoted: bool) {
        self.columns[column].1.observe(value, is_quoted);
        match &mut self.batch.columns[column] {
            values if values.len() > self.batch.len => values.set(self.batch.len, ScalarRef::Bytes(value)),
            values => values.push(ScalarRef::Bytes(value)),
        }
    }

    fn end_row(&mut self) -> io::Result<()> {
        for column in self.batch.columns.iter_mut().filter(|column| column.len() == self.batch.len) {
            column.push(ScalarRef::Null);
        }
        self.batch.len += 1;
        if self.batch.len == BATCH_ROWS { self.flush() } else { Ok(()) }
    }

    /// Writes the batch. A new file starts whenever new columns have appeared.
    fn flush(&mut self) -> io::Result<()> {
        if let Some((writer, _)) = self.writer.take_if(|(_, width)| *width != self.columns.len()) {
            self.files.push(writer.finish()?);
        }
        let (writer, _) = match &mut self.writer {
            Some(open) => open,
            closed => {
                let columns = self.columns.iter().map(|(name, _)| ColumnLayout::new(name, Type::String)).collect();
                closed.insert((
                    ParquetWriter::new(tempfile::tempfile()?, &FileLayout::new(columns, None, 1))?,
                    self.columns.len(),
                ))
            }
        };
        writer.append(&self.batch.column_refs(), &self.batch.all_rows())?;
        self.batch.reset(self.columns.iter().map(|_| Type::String));
        Ok(())
    }

    fn finish(mut self) -> io::Result<Imported> {
        if self.columns.is_empty() {
            return Err(io::Error::other("it is empty"));
        }
        self.flush()?;
        if let Some((writer, _)) = self.writer {
            self.files.push(writer.finish()?);
        }
        Ok((self.files, self.columns))
    }
}

/// Imports a file whose first line names its columns. The delimiter is the one that is most frequent in that line.
pub fn import_csv(path: &Path) -> io::Result<Imported> {
    let mut text = BufReader::new(text_file::open(path)?);
    let mut header = Vec::new();
    let mut skipped_lines = 0;
    while header.trim_ascii().is_empty() {
        skipped_lines += u64::from(!header.is_empty());
        header.clear();
        if text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut header)? == 0 {
            break;
        }
    }
    if header.contains(&0) {
        return Err(io::Error::other(text_file::TextError::Binary));
    }
    let first_line = header.split(|&byte| byte == b'\r').next().unwrap_or_default();
    let unquoted = Vec::from_iter(first_line.split(|&byte| byte == b'"').step_by(2)).concat();
    let delimiter =
        DELIMITERS.into_iter().max_by_key(|delimiter| unquoted.iter().filter(|&byte| byte == delimiter).count());
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter.unwrap_or(b',')).flexible(true).trim(csv::Trim::All);
    let mut reader = builder.from_reader(io::Cursor::new(header).chain(text));

    let mut importer = Importer::default();
    let name_of = |(index, name): (usize, &[u8])| match String::from_utf8_lossy(name).trim_start_matches('\u{feff}') {
        "" => format!("column{}", index + 1),
        name => name.replace(char::is_control, " "),
    };
    for name in make_names_unique(reader.byte_headers()?.iter().enumerate().map(name_of).collect()) {
        importer.add_column(name)?;
    }
    let mut record = csv::ByteRecord::new();
    while reader.read_byte_record(&mut record)? {
        let (width, filled) =
            (importer.columns.len(), Vec::from_iter(record.iter()).iter().rposition(|cell| !cell.is_empty()));
        let Some(last_filled) = filled else { continue };
        if last_filled >= width || record.len() < width {
            let line = record.position().map_or(0, csv::Position::line) + skipped_lines;
            return Err(io::Error::other(format!(
                "line {line} has {} fields, but the header has {width}",
                record.len()
            )));
        }
        for (column, cell) in record.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            importer.set(column, cell, false);
        }
        importer.end_row()?;
    }
    importer.finish()
}

/// Reads the members of a JSON object in their order, which a `serde_json::Map` would not keep.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, serde_json::Value)>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("one JSON object on each line")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// Imports a file with one object on each line. A nested object or array becomes a string of JSON.
pub fn import_json_lines(path: &Path) -> io::Result<Imported> {
    let mut text = BufReader::new(text_file::open(path)?);
    let (mut importer, mut positions, mut line) = (Importer::default(), HashMap::new(), Vec::new());
    for number in 1u64.. {
        line.clear();
        if text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        // A file whose lines end with CR alone has several objects before each LF.
        for object in line.split(|&byte| byte == b'\r').filter(|object| !object.trim_ascii().is_empty()) {
            let mut parser = serde_json::Deserializer::from_slice(object.trim_ascii_end());
            let members = parser.deserialize_map(Members).and_then(|members| parser.end().map(|()| members));
            let at_line =
                |error: serde_json::Error| error.to_string().replace("at line 1 ", &format!("at line {number} "));
            for (name, value) in members.map_err(|error| io::Error::other(at_line(error)))? {
                let column = match positions.get(&name) {
                    Some(&column) => column,
                    None => {
                        let names = importer
                            .columns
                            .iter()
                            .map(|(name, _)| name.clone())
                            .chain([name.replace(char::is_control, " ")]);
                        let column =
                            importer.add_column(make_names_unique(names.collect()).pop().unwrap_or_default())?;
                        *positions.entry(name).or_insert(column)
                    }
                };
                match value {
                    serde_json::Value::Null => {}
                    serde_json::Value::String(text) => importer.set(column, text.as_bytes(), true),
                    value => importer.set(column, value.to_string().as_bytes(), false),
                }
            }
            importer.end_row()?;
        }
    }
    importer.finish()
}
