//! The description of a dataset, and how its columns and times are found in each of its files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::history::{Manifest, list_stores};
use crate::packet::FileSchema;
use crate::parquet_file::{ColumnDecoder, FileColumn, ParquetFile};
use crate::sql::physical::StoreSpec;
use crate::types::time::{Interval, MAX_PACKET_TIME};
use crate::types::{Column, Type, Value, word_to_float};

const TIME_BATCH_ROWS: usize = 8192;

#[derive(Clone)]
pub(super) enum Location {
    /// The directory of a store. Its files are listed when a scan starts.
    Store(PathBuf, Box<Manifest>),
    /// Open files, and the count of the bytes that have been read from them.
    Files(Vec<Arc<ParquetFile>>, Arc<AtomicU64>),
}

/// A history store, or files with the same columns.
#[derive(Clone)]
pub struct Dataset {
    pub schema: FileSchema,
    /// Whether the rows also serve as the flow records of `TRAFFIC` and `FLOW`.
    pub(super) is_traffic: bool,
    /// The type of the time column in the files, and the nanoseconds in its unit.
    pub(super) time_format: (Type, i64),
    pub(super) location: Location,
}

impl Dataset {
    /// The store over which detectors are replayed.
    pub(super) const FLOW_LOG: &str = "flow_log";

    /// Returns a dataset for each store in a history directory.
    pub fn list_history(root: &Path) -> io::Result<Vec<Dataset>> {
        let describe = |(name, manifest): (String, Manifest)| {
            let position = |name: &str| manifest.columns.iter().position(|column| column.is_named(name));
            let schema = FileSchema {
                name: name.clone(),
                columns: manifest.columns.iter().map(|column| (column.name.clone(), column.ty)).collect(),
                time_column: position(&manifest.time_column).unwrap_or(0),
                time_unit_ns: 1,
                period_ns: manifest.period_ns,
                quality_column: position(StoreSpec::QUALITY_COLUMN),
            };
            let location = Location::Store(root.join(&name), Box::new(manifest));
            Dataset { schema, is_traffic: name == Dataset::FLOW_LOG, time_format: (Type::Timestamp, 1), location }
        };
        Ok(list_stores(root)?.into_iter().map(describe).collect())
    }

    /// Returns the manifest, if the dataset is a store.
    pub fn manifest(&self) -> Option<&Manifest> {
        if let Location::Store(_, manifest) = &self.location { Some(manifest) } else { None }
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.schema.columns.iter().position(|(column, _)| column.eq_ignore_ascii_case(name))
    }

    pub(super) fn column_in<'a>(&self, file: &'a ParquetFile, position: usize) -> Option<&'a FileColumn> {
        let (name, _) = &self.schema.columns[position];
        match &self.location {
            Location::Store(_, manifest) => manifest.column_in(file, name),
            Location::Files(..) => file.column(name),
        }
    }

    /// Opens the column at `position` of the schema. The time column is decoded in the form that [`Self::read_times`] needs.
    pub(super) fn decoder(
        &self,
        file: &Arc<ParquetFile>,
        row_group: usize,
        position: usize,
    ) -> Result<ColumnDecoder, String> {
        let ty = if position == self.schema.time_column { self.time_format.0 } else { self.schema.columns[position].1 };
        ColumnDecoder::new(file, row_group, self.column_in(file, position), ty)
    }

    /// Reads the next `rows` times as nanoseconds, and returns the interval that they span.
    pub(super) fn read_times(
        &self,
        file: &ParquetFile,
        decoder: &mut ColumnDecoder,
        rows: usize,
        out: &mut Column,
    ) -> Result<Interval, String> {
        decoder.read(rows, out)?;
        let (ty, unit_ns) = self.time_format;
        let problem = |problem: String| {
            format!(
                "cannot read {}: its time column, `{}`, {problem}",
                file.path.display(),
                self.schema.columns[self.schema.time_column].0
            )
        };
        if out.nulls.contains(&true) {
            return Err(problem("is empty in some rows".into()));
        }
        let to_ns = |word: i64| match ty {
            // A float of seconds is precise to less than a microsecond, and its further digits are noise.
            Type::Float => ((word_to_float(word) * unit_ns as f64 / 1e3).round() as i64).saturating_mul(1000),
            _ => word.saturating_mul(unit_ns),
        };
        let (low, high) =
            out.words.iter().fold((i64::MAX, i64::MIN), |(low, high), &word| (low.min(word), high.max(word)));
        if let Some(word) = [low, high].into_iter().find(|&word| !(0..MAX_PACKET_TIME).contains(&to_ns(word))) {
            return Err(problem(format!(
                "has {}, which is not a time from 1970 to 2105",
                Value::from_word(ty, Some(word))
            )));
        }
        if ty != Type::Timestamp {
            out.words.iter_mut().for_each(|word| *word = to_ns(*word));
        }
        out.ty = Type::Integer;
        Ok(Interval { from: to_ns(low), to: to_ns(high) + 1 })
    }

    /// Returns the times of a row group that has rows. The column is read if its statistics do not tell.
    pub(super) fn times_of(&self, file: &Arc<ParquetFile>, row_group: usize) -> Result<Interval, String> {
        let (ty, unit_ns) = self.time_format;
        if let Some(column) = self.column_in(file, self.schema.time_column)
            && column.ty == ty
            && file.null_count(row_group, column) == Some(0)
            && let Some([low, high]) =
                file.word_bounds(row_group, column).map(|bounds| bounds.map(|word| word.saturating_mul(unit_ns)))
            && (0..=high).contains(&low)
            && high < MAX_PACKET_TIME
        {
            return Ok(Interval { from: low, to: high + 1 });
        }
        let mut decoder = self.decoder(file, row_group, self.schema.time_column)?;
        let (mut times, mut column) = (Interval { from: i64::MAX, to: 0 }, Column::default());
        for first_row in (0..file.rows_in(row_group)).step_by(TIME_BATCH_ROWS) {
            let rows = TIME_BATCH_ROWS.min(file.rows_in(row_group) - first_row);
            times = times.hull(self.read_times(file, &mut decoder, rows, &mut column)?);
        }
        Ok(times)
    }
}
