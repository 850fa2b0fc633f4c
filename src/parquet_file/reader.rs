//! Opens a Parquet file from any writer, and maps its columns to GSQL types.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as PhysicalType};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::ColumnDescriptor;

use super::layout::FileLayout;
use crate::threads::catch_panic;
use crate::types::Type;
use crate::types::time::{DAY, MILLISECOND};

/// A page header is usually shorter than this.
const HEADER_BUFFER_BYTES: usize = 128;

/// A file that several threads read at their own offsets.
#[derive(Clone)]
pub(super) struct SharedFile {
    file: Arc<File>,
    size: u64,
    position: u64,
    bytes_read: Arc<AtomicU64>,
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        self.bytes_read.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<SharedFile>;

    fn get_read(&self, position: u64) -> Result<Self::T> {
        Ok(BufReader::with_capacity(HEADER_BUFFER_BYTES, SharedFile { position, ..self.clone() }))
    }

    fn get_bytes(&self, position: u64, length: usize) -> Result<Bytes> {
        if position.saturating_add(length as u64) > self.size {
            return Err(ParquetError::EOF("the file is shorter than its footer says".into()));
        }
        let mut bytes = vec![0; length];
        SharedFile { position, ..self.clone() }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// What the numbers in a column stand for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Plain,
    Unsigned,
    /// Times in units of this many nanoseconds.
    Time(i64),
    /// Decimals with this many digits after the point.
    Decimal(i32),
    /// Durations in seconds.
    Seconds,
    Uuid,
}

/// A column that wireql can read.
#[derive(Clone)]
pub struct FileColumn {
    pub name: String,
    /// The type that wireql wrote, or else the closest GSQL type.
    pub ty: Type,
    /// The position among the leaf columns of the file.
    pub(super) index: usize,
    pub(super) meaning: Meaning,
}

impl FileColumn {
    /// The type of the values before any text is parsed.
    pub(super) fn stored_type(&self) -> Type {
        if matches!(self.ty, Type::Address | Type::Prefix) { Type::String } else { self.ty }
    }
}

pub struct ParquetFile {
    /// The name for messages.
    pub path: PathBuf,
    pub columns: Vec<FileColumn>,
    /// The names of the lists, maps and other columns that no GSQL type can hold.
    pub unreadable_columns: Vec<String>,
    /// The layout, if wireql has written the file.
    pub layout: Option<FileLayout>,
    pub(super) contents: Arc<SharedFile>,
    pub(super) metadata: ParquetMetaData,
}

impl ParquetFile {
    /// Reads the footer. Every read of the file, now or later, is added to `bytes_read`.
    pub fn open(path: PathBuf, file: File, bytes_read: &Arc<AtomicU64>) -> Result<ParquetFile, String> {
        let (contents, metadata, layout) = guard(&path, || {
            let size = file.metadata()?.len();
            let contents = SharedFile { file: Arc::new(file), size, position: 0, bytes_read: bytes_read.clone() };
            let metadata = ParquetMetaDataReader::new().parse_and_finish(&contents)?;
            let layout = read_layout(&metadata)?;
            Ok((Arc::new(contents), metadata, layout))
        })?;

        let (mut columns, mut unreadable_columns) = (Vec::new(), Vec::new());
        for (index, descriptor) in metadata.file_metadata().schema_descr().columns().iter().enumerate() {
            let name = descriptor.path().string();
            let declared = layout.iter().flat_map(|layout| &layout.columns).find(|column| column.name == name);
            let (ty, meaning) = match (natural_type(descriptor), declared.map(|column| column.ty)) {
                (Some((Type::Float, Meaning::Plain)), Some(Type::Duration)) => (Type::Duration, Meaning::Seconds),
                (Some((Type::String, Meaning::Plain)), Some(ty)) if ty.may_hold_bytes() => (ty, Meaning::Plain),
                (Some(natural), _) => natural,
                (None, _) => {
                    unreadable_columns.extend(descriptor.path().parts().first().cloned());
                    continue;
                }
            };
            columns.push(FileColumn { name, ty, index, meaning });
        }
        unreadable_columns.dedup();
        Ok(ParquetFile { path, columns, unreadable_columns, layout, contents, metadata })
    }

    pub fn column(&self, name: &str) -> Option<&FileColumn> {
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name)))
    }

    /// Returns the column that wireql has recorded as the time of the rows.
    pub fn time_column(&self) -> Option<&FileColumn> {
        self.column(self.layout.as_ref()?.time_column.as_ref()?)
    }

    pub fn size(&self) -> u64 {
        self.contents.size
    }

    pub fn row_group_count(&self) -> usize {
        self.metadata.num_row_groups()
    }

    pub fn rows_in(&self, row_group: usize) -> usize {
        self.metadata.row_group(row_group).num_rows().try_into().unwrap_or(0)
    }
}

/// Calls `read`, and returns an error that names the file. The `parquet` crate panics on some damaged files.
pub(super) fn guard<T>(path: &std::path::Path, read: impl FnOnce() -> Result<T>) -> Result<T, String> {
    let reason = match catch_panic(read) {
        Some(Ok(value)) => return Ok(value),
        Some(Err(ParquetError::General(reason) | ParquetError::EOF(reason))) => reason,
        Some(Err(error)) => error.to_string(),
        None => "the file is damaged".into(),
    };
    Err(format!("cannot read {}: {reason}", path.display()))
}

fn read_layout(metadata: &ParquetMetaData) -> Result<Option<FileLayout>> {
    let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
    let Some(text) = pairs.find(|pair| pair.key == FileLayout::METADATA_KEY).and_then(|pair| pair.value.as_ref())
    else {
        return Ok(None);
    };
    let value: serde_json::Value = serde_json::from_str(text).map_err(io::Error::from)?;
    if value["version"] != FileLayout::VERSION {
        let (found, supported) = (&value["version"], FileLayout::VERSION);
        let reason = format!("it has version {found}, but this release of wireql reads only version {supported}");
        return Err(ParquetError::General(reason));
    }
    Ok(Some(serde_json::from_value(value).map_err(io::Error::from)?))
}

/// Returns the GSQL type that is closest to a column's type, if there is one.
fn natural_type(column: &ColumnDescriptor) -> Option<(Type, Meaning)> {
    use ConvertedType::{DATE, DECIMAL, TIMESTAMP_MICROS, TIMESTAMP_MILLIS, UINT_32, UINT_64};
    if column.max_rep_level() > 0 {
        return None;
    }
    let unit_ns = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => MILLISECOND,
        TimeUnit::MICROS => 1000,
        TimeUnit::NANOS => 1,
    };
    Some(match (column.physical_type(), column.converted_type(), column.logical_type_ref()) {
        (_, DECIMAL, _) => (Type::Float, Meaning::Decimal(column.type_scale())),
        (PhysicalType::INT64, _, Some(LogicalType::Timestamp(time))) => {
            (Type::Timestamp, Meaning::Time(unit_ns(&time.unit)))
        }
        (PhysicalType::INT64, TIMESTAMP_MILLIS, _) => (Type::Timestamp, Meaning::Time(MILLISECOND)),
        (PhysicalType::INT64, TIMESTAMP_MICROS, _) => (Type::Timestamp, Meaning::Time(1000)),
        (PhysicalType::INT96, ..) => (Type::Timestamp, Meaning::Time(1)),
        (PhysicalType::INT32, DATE, _) => (Type::Timestamp, Meaning::Time(DAY)),
        (PhysicalType::INT32, UINT_32, _) | (PhysicalType::INT64, UINT_64, _) => (Type::Integer, Meaning::Unsigned),
        (PhysicalType::INT32 | PhysicalType::INT64, ..) => (Type::Integer, Meaning::Plain),
        (PhysicalType::FLOAT | PhysicalType::DOUBLE, ..) => (Type::Float, Meaning::Plain),
        (PhysicalType::BOOLEAN, ..) => (Type::Boolean, Meaning::Plain),
        (PhysicalType::BYTE_ARRAY, ..) => (Type::String, Meaning::Plain),
        (PhysicalType::FIXED_LEN_BYTE_ARRAY, _, Some(LogicalType::Uuid)) => (Type::String, Meaning::Uuid),
        (PhysicalType::FIXED_LEN_BYTE_ARRAY, ConvertedType::NONE, None) => (Type::String, Meaning::Plain),
        (PhysicalType::FIXED_LEN_BYTE_ARRAY, ..) => return None,
    })
}
