//! Writes columns to a Parquet file, with zstd, dictionaries, statistics and Bloom filters.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as PhysicalType, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, Type as SchemaType};

use super::dictionary::{Dictionary, ZSTD_LEVEL, to_int64};
use super::layout::{ColumnLayout, FileLayout};
use crate::types::time::SECOND;
use crate::types::{Batch, Column, Type, word_to_float};

const MAX_ROW_GROUP_ROWS: usize = 1 << 19;
/// The limit on the memory of the rows that [`ParquetWriter::append`] collects for a row group.
const MAX_BUFFERED_BYTES: usize = 32 << 20;
/// The values of a column are converted this many at a time.
const SLICE_ROWS: usize = 8192;

pub struct ParquetWriter<W: Write + Send> {
    writer: SerializedFileWriter<W>,
    buffer: Batch,
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(destination: W, layout: &FileLayout) -> io::Result<ParquetWriter<W>> {
        let create = || {
            let fields =
                layout.columns.iter().map(|column| parquet_field(column).map(Arc::new)).collect::<Result<_>>()?;
            let schema = SchemaType::group_type_builder("schema").with_fields(fields).build()?;
            SerializedFileWriter::new(destination, Arc::new(schema), Arc::new(properties(layout)?))
        };
        Ok(ParquetWriter { writer: create().map_err(to_io_error)?, buffer: Batch::default() })
    }

    /// Adds rows to the row group that is being collected.
    pub fn append(&mut self, columns: &[&Column], rows: &[u32]) -> io::Result<()> {
        self.buffer.append(columns, rows);
        let bytes: usize =
            self.buffer.columns.iter().map(|column| size_of_val(&column.words[..]) + column.heap.len()).sum();
        if self.buffer.len + rows.len() > MAX_ROW_GROUP_ROWS || bytes > MAX_BUFFERED_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let buffer = std::mem::take(&mut self.buffer);
        self.write_row_groups(&buffer.column_refs(), &buffer.all_rows())
    }

    /// Writes the rows in the given order, as row groups of equal size, without copying them first.
    pub fn write_row_groups(&mut self, columns: &[&Column], rows: &[u32]) -> io::Result<()> {
        let group_rows = rows.len().div_ceil(rows.len().div_ceil(MAX_ROW_GROUP_ROWS).max(1)).max(1);
        rows.chunks(group_rows).try_for_each(|rows| self.write_row_group(columns, rows)).map_err(to_io_error)
    }

    fn write_row_group(&mut self, columns: &[&Column], rows: &[u32]) -> Result<()> {
        let descriptors = self.writer.schema_descr().columns().to_vec();
        let mut group = self.writer.next_row_group()?;
        for (column, descriptor) in columns.iter().zip(descriptors) {
            if let Some(dictionary) = Dictionary::build(column, rows) {
                let (pages, description) = dictionary.encode(descriptor)?;
                group.append_column(&pages, description)?;
                continue;
            }
            let Some(mut writer) = group.next_column()? else { break };
            for rows in rows.chunks(SLICE_ROWS) {
                write_values(writer.untyped(), column, rows)?;
            }
            writer.close()?;
        }
        group.close().map(drop)
    }

    /// Writes the remaining rows and the footer, and returns the destination.
    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        self.writer.into_inner().map_err(to_io_error)
    }
}

/// Keeps the kind and the message of an error that the destination has returned, such as a full disk.
fn to_io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause: Box<io::Error>| *cause),
        error => io::Error::other(error),
    }
}

fn parquet_field(column: &ColumnLayout) -> Result<SchemaType> {
    let (physical, logical) = match column.ty {
        Type::Boolean => (PhysicalType::BOOLEAN, None),
        Type::Integer => (PhysicalType::INT64, None),
        Type::Float | Type::Duration => (PhysicalType::DOUBLE, None),
        Type::Timestamp => (PhysicalType::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
        Type::String | Type::Address | Type::Prefix => (PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
        _ => (PhysicalType::BYTE_ARRAY, None),
    };
    let builder = SchemaType::primitive_type_builder(&column.name, physical);
    builder.with_logical_type(logical).with_repetition(Repetition::OPTIONAL).build()
}

fn properties(layout: &FileLayout) -> Result<WriterProperties> {
    let description = serde_json::to_string(layout).map_err(io::Error::from)?;
    let mut builder = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        .set_dictionary_enabled(false)
        .set_data_page_row_count_limit(MAX_ROW_GROUP_ROWS)
        .set_write_batch_size(SLICE_ROWS)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_key_value_metadata(Some(vec![KeyValue::new(FileLayout::METADATA_KEY.into(), description)]));
    for column in layout.columns.iter().filter(|column| column.ty.is_sketch()) {
        builder =
            builder.set_column_statistics_enabled(ColumnPath::new(vec![column.name.clone()]), EnabledStatistics::None);
    }
    Ok(builder.build())
}

/// Writes values that have no dictionary. A column of text comes here only if all its rows are NULL.
fn write_values(writer: &mut ColumnWriter, column: &Column, rows: &[u32]) -> Result<usize> {
    let levels: Vec<i16> = rows.iter().map(|&row| i16::from(!column.is_null(row as usize))).collect();
    let present_rows = rows.iter().map(|&row| row as usize).filter(|&row| !column.is_null(row));
    let words = present_rows.clone().map(|row| column.words[row]);
    let levels = Some(&levels[..]);
    match writer {
        ColumnWriter::BoolColumnWriter(writer) => {
            writer.write_batch(&Vec::from_iter(words.map(|word| word != 0)), levels, None)
        }
        ColumnWriter::Int64ColumnWriter(writer) => {
            writer.write_batch(&Vec::from_iter(words.map(|word| to_int64(column.ty, word))), levels, None)
        }
        ColumnWriter::DoubleColumnWriter(writer) if column.ty == Type::Duration => {
            writer.write_batch(&Vec::from_iter(words.map(|ns| ns as f64 / SECOND as f64)), levels, None)
        }
        ColumnWriter::DoubleColumnWriter(writer) => {
            writer.write_batch(&Vec::from_iter(words.map(word_to_float)), levels, None)
        }
        ColumnWriter::ByteArrayColumnWriter(writer) => writer.write_batch(
            &Vec::from_iter(present_rows.map(|row| ByteArray::from(column.scalar(row).as_bytes()))),
            levels,
            None,
        ),
        _ => Err(ParquetError::General(format!("{} cannot be written", column.ty.with_article()))),
    }
}
