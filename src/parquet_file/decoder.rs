//! Decodes one column of one row group, a batch at a time.

use std::sync::Arc;

use parquet::basic::{Encoding, Repetition, Type as PhysicalType};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{DataType, Int32Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{ColumnDescriptor, Type as SchemaType};

use super::reader::{FileColumn, Meaning, ParquetFile, guard};
use crate::sql::lookup::is_missing_value;
use crate::sql::scalar::cast::conversion;
use crate::types::time::SECOND;
use crate::types::{Column, ScalarRef, Type, Value, float_to_word};

enum Values {
    /// The file does not have the column.
    Missing,
    Plain(Box<ColumnReader>),
    /// The reader returns positions in the dictionary, whose strings have been converted once.
    Dictionary(Box<ColumnReaderImpl<Int32Type>>, Column),
}

pub struct ColumnDecoder {
    file: Arc<ParquetFile>,
    column: Option<FileColumn>,
    /// The type to which the values are converted.
    ty: Type,
    values: Values,
    /// The definition level of a value that is not NULL, and the level of each row of the current batch.
    present_level: i16,
    levels: Vec<i16>,
}

impl ColumnDecoder {
    /// Without a `column`, every value is NULL.
    pub fn new(
        file: &Arc<ParquetFile>,
        row_group: usize,
        column: Option<&FileColumn>,
        ty: Type,
    ) -> Result<ColumnDecoder, String> {
        let open = |column| guard(&file.path, || open_values(file, row_group, column, ty));
        let (values, present_level) = column.map(open).transpose()?.unwrap_or((Values::Missing, 0));
        Ok(ColumnDecoder { file: file.clone(), column: column.cloned(), ty, values, present_level, levels: Vec::new() })
    }

    /// Replaces the contents of `out` with the next `rows` values.
    pub fn read(&mut self, rows: usize, out: &mut Column) -> Result<(), String> {
        let ColumnDecoder { file, column, ty, values, present_level, levels } = self;
        guard(&file.path, || {
            levels.clear();
            match (values, column) {
                (Values::Plain(reader), Some(column)) => {
                    read_stored(reader, column, rows, levels, out)?;
                    convert(out, *ty, &column.name)?;
                }
                (Values::Dictionary(reader, dictionary), _) => {
                    out.reset(*ty);
                    out.append(dictionary, bytemuck::cast_slice(&read_values(reader, rows, levels)?));
                }
                _ => out.fill_constant(*ty, ScalarRef::Null, rows),
            }
            if out.len() < rows {
                let present = (0..).zip(&*levels).filter(|(_, level)| *level == present_level).map(|(row, _)| row);
                insert_nulls(out, &Vec::from_iter(present), rows);
            }
            Ok(())
        })
    }
}

/// Spreads the values of `column` over the rows in `present_rows`. The other rows become NULL.
fn insert_nulls(column: &mut Column, present_rows: &[usize], rows: usize) {
    let (mut words, mut nulls) = (vec![0; rows], vec![true; rows]);
    for (index, (&row, &word)) in present_rows.iter().zip(&column.words).enumerate() {
        (words[row], nulls[row]) = (word, column.is_null(index));
    }
    (column.words, column.nulls) = (words, nulls);
}

fn open_values(file: &ParquetFile, row_group: usize, column: &FileColumn, ty: Type) -> Result<(Values, i16)> {
    let chunk = file.metadata.row_group(row_group).column(column.index);
    let descriptor = chunk.column_descr_ptr();
    let present_level = descriptor.max_def_level();
    let mut pages = SerializedPageReader::new(file.contents.clone(), chunk, file.rows_in(row_group), None)?;
    let has_only_dictionary_pages = chunk
        .page_encoding_stats_mask()
        .is_some_and(|mask| mask.is_only(Encoding::RLE_DICTIONARY) || mask.is_only(Encoding::PLAIN_DICTIONARY));
    if !has_only_dictionary_pages
        || descriptor.physical_type() != PhysicalType::BYTE_ARRAY
        || column.meaning != Meaning::Plain
    {
        return Ok((Values::Plain(Box::new(get_column_reader(descriptor, Box::new(pages)))), present_level));
    }

    let Some(Page::DictionaryPage { buf, num_values, .. }) = pages.get_next_page()? else {
        return Err(ParquetError::General(format!("the column `{}` lacks its dictionary", column.name)));
    };
    let mut dictionary = Column::new(column.stored_type());
    let mut remaining = &buf[..];
    for _ in 0..num_values {
        let length =
            remaining.split_off(..4).and_then(|bytes| bytes.first_chunk()).map(|bytes| u32::from_le_bytes(*bytes));
        let value = length.and_then(|length| remaining.split_off(..length as usize));
        dictionary.push(ScalarRef::Bytes(value.ok_or_else(|| ParquetError::EOF("a dictionary is cut short".into()))?));
    }
    convert(&mut dictionary, ty, &column.name)?;

    // The crate returns only values, and no dictionary keys. It therefore gets a dictionary of the integers 0, 1, 2, ...
    let positions = Vec::from_iter((0..num_values).flat_map(u32::to_le_bytes)).into();
    let first_page =
        Some(Page::DictionaryPage { buf: positions, num_values, encoding: Encoding::PLAIN, is_sorted: false });
    let leaf =
        SchemaType::primitive_type_builder("key", PhysicalType::INT32).with_repetition(Repetition::OPTIONAL).build()?;
    let descriptor = ColumnDescriptor::new(Arc::new(leaf), present_level, 0, descriptor.path().clone());
    let reader =
        ColumnReaderImpl::new(Arc::new(descriptor), Box::new(PrefixedPages { first_page, rest: Box::new(pages) }));
    Ok((Values::Dictionary(Box::new(reader), dictionary), present_level))
}

/// One page, followed by the pages of another reader.
struct PrefixedPages {
    first_page: Option<Page>,
    rest: Box<dyn PageReader>,
}

impl Iterator for PrefixedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}

impl PageReader for PrefixedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.first_page.take().map_or_else(|| self.rest.get_next_page(), |page| Ok(Some(page)))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        match self.first_page {
            Some(_) => Ok(Some(PageMetadata { num_rows: None, num_levels: None, is_dict: true })),
            None => self.rest.peek_next_page(),
        }
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.first_page.take().map_or_else(|| self.rest.skip_next_page(), |_| Ok(()))
    }
}

/// Returns the values that are not NULL among the next `rows` rows.
fn read_values<T: DataType>(reader: &mut ColumnReaderImpl<T>, rows: usize, levels: &mut Vec<i16>) -> Result<Vec<T::T>> {
    let mut values = Vec::with_capacity(rows);
    match reader.read_records(rows, Some(levels), None, &mut values)? {
        (count, ..) if count == rows => Ok(values),
        _ => Err(ParquetError::EOF("a column has fewer values than its row group has rows".into())),
    }
}

/// Replaces the contents of `out` with the values that are not NULL, in the column's stored type.
fn read_stored(
    reader: &mut ColumnReader,
    column: &FileColumn,
    rows: usize,
    levels: &mut Vec<i16>,
    out: &mut Column,
) -> Result<()> {
    out.reset(column.stored_type());
    let meaning = column.meaning;
    match reader {
        ColumnReader::BoolColumnReader(reader) => {
            out.words.extend(read_values(reader, rows, levels)?.into_iter().map(i64::from))
        }
        ColumnReader::Int32ColumnReader(reader) => {
            let widen = |value: i32| if meaning == Meaning::Unsigned { i64::from(value as u32) } else { value.into() };
            out.words.extend(read_values(reader, rows, levels)?.into_iter().map(widen));
            return interpret_integers(out, column);
        }
        ColumnReader::Int64ColumnReader(reader) => {
            out.words = read_values(reader, rows, levels)?;
            return interpret_integers(out, column);
        }
        ColumnReader::Int96ColumnReader(reader) => {
            out.words.extend(read_values(reader, rows, levels)?.iter().map(|time| time.to_nanos()))
        }
        ColumnReader::FloatColumnReader(reader) => {
            out.extend(read_values(reader, rows, levels)?.iter().map(|&value| float_to_word(value.into())))
        }
        ColumnReader::DoubleColumnReader(reader) => {
            let to_word = |&value: &f64| {
                if meaning == Meaning::Seconds {
                    Some((value * SECOND as f64).round() as i64)
                } else {
                    float_to_word(value)
                }
            };
            out.extend(read_values(reader, rows, levels)?.iter().map(to_word));
        }
        ColumnReader::ByteArrayColumnReader(reader) => {
            read_values(reader, rows, levels)?.iter().for_each(|value| push_bytes(value.data(), meaning, out));
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            read_values(reader, rows, levels)?.iter().for_each(|value| push_bytes(value.data(), meaning, out));
        }
    }
    Ok(())
}

fn interpret_integers(out: &mut Column, column: &FileColumn) -> Result<()> {
    let mut is_in_range = true;
    match column.meaning {
        Meaning::Time(unit_ns) => out.words.iter_mut().for_each(|word| {
            let (ns, has_overflowed) = word.overflowing_mul(unit_ns);
            (*word, is_in_range) = (ns, is_in_range & !has_overflowed);
        }),
        Meaning::Decimal(scale) => {
            out.words.iter_mut().for_each(|word| *word = float_to_word(*word as f64 / 10f64.powi(scale)).unwrap_or(0));
        }
        Meaning::Unsigned => is_in_range = out.words.iter().all(|&word| word >= 0),
        _ => {}
    }
    if is_in_range {
        return Ok(());
    }
    Err(ParquetError::General(format!(
        "the column `{}` has a value that does not fit in {}",
        column.name,
        out.ty.with_article()
    )))
}

fn push_bytes(bytes: &[u8], meaning: Meaning, out: &mut Column) {
    match meaning {
        // A decimal is a big-endian integer in two's complement.
        Meaning::Decimal(scale) => {
            let sign_extension = if bytes.first().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
            let integer = bytes.iter().fold(sign_extension, |value: i128, &byte| value << 8 | i128::from(byte));
            out.push(float_to_word(integer as f64 / 10f64.powi(scale)).map_or(ScalarRef::Null, ScalarRef::Inline));
        }
        Meaning::Uuid => {
            let dash_before = |index: usize| if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
            let text: String =
                bytes.iter().enumerate().map(|(index, byte)| format!("{}{byte:02x}", dash_before(index))).collect();
            out.push(ScalarRef::Bytes(text.as_bytes()));
        }
        _ => out.push(ScalarRef::Bytes(bytes)),
    }
}

/// Converts a column to the type `ty`. A value that cannot be converted is an error, unless it is a text such as `N/A`.
fn convert(column: &mut Column, ty: Type, name: &str) -> Result<()> {
    if column.ty == ty {
        return Ok(());
    }
    let mismatch = |found: String| {
        ParquetError::General(format!("the column `{name}` has {found}, which is not {}", ty.with_article()))
    };
    let original = std::mem::take(column);
    conversion(original.ty, ty).ok_or_else(|| mismatch(original.ty.with_article()))?.evaluate(&[&original], ty, column);
    let is_lost = |&row: &usize| {
        let text = || String::from_utf8_lossy(original.scalar(row).as_bytes());
        column.is_null(row) && !original.is_null(row) && !text().trim().is_empty() && !is_missing_value(text().trim())
    };
    match (0..column.nulls.len()).find(is_lost) {
        Some(row) => Err(mismatch(Value::new(original.ty, original.scalar(row)).to_string())),
        None => Ok(()),
    }
}
