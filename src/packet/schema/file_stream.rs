//! Describes the streams whose rows come from a history store, or from a Parquet, CSV or JSON-lines file.
//!
//! A batch of such a stream has the usual time fields. The file's own columns start at [`field::COLUMNS`].

use std::sync::Mutex;

use super::definition::Field;
use super::field;
use super::stream::{Source, Stream};
use crate::threads::Unpoisoned;
use crate::types::Type;

/// Plans refer to streams by `'static` references. Each distinct description is therefore kept here and reused, so that
/// repeated queries allocate nothing more.
static DESCRIBED_STREAMS: Mutex<Vec<&'static Stream>> = Mutex::new(Vec::new());

/// The schema of a stream that is read from files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileSchema {
    pub name: String,
    pub columns: Vec<(String, Type)>,
    /// The index of the column that has each row's time. The column is a timestamp or an integer.
    pub time_column: usize,
    /// The nanoseconds in one unit of the time column.
    pub time_unit_ns: i64,
    /// Every row's time is a multiple of this length, which is that of the windows that were stored.
    pub period_ns: i64,
    /// The index of the column that has each row's quality, which `SELECT *` leaves out.
    pub quality_column: Option<usize>,
}

impl FileSchema {
    /// Returns the stream whose batches have the source `Source::File(index)`.
    pub fn stream(&self, index: usize) -> &'static Stream {
        let source = Source::File(index);
        let mut streams = DESCRIBED_STREAMS.lock().unpoisoned();
        let is_same = |stream: &&&Stream| {
            let columns = stream.own_fields.iter().map(|field| (field.name, field.ty));
            (stream.source, stream.name) == (source, &self.name)
                && columns.eq(self.columns.iter().map(|(name, ty)| (name.as_str(), *ty)))
        };
        if let Some(stream) = streams.iter().find(is_same) {
            return stream;
        }
        let fields: Vec<Field> = self.columns.iter().map(|(name, ty)| describe_column(name, *ty)).collect();
        let stream = Box::leak(Box::new(Stream::for_file(self.name.clone().leak(), source, fields.leak())));
        streams.push(stream);
        stream
    }
}

/// A column that has the name and the type of a built-in field is assumed to have the same usual width.
fn describe_column(name: &str, ty: Type) -> Field {
    let usual_bits =
        field::find(name).and_then(field::get).filter(|field| field.ty == ty).map(|field| field.usual_bits);
    Field::without_reader(name.to_owned().leak(), ty, usual_bits.unwrap_or(ty.typical_bits()), "")
}
