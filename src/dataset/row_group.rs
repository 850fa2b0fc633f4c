//! Reads one row group as batches for the low level.

use std::sync::Arc;

use super::replay;
use super::target::ScanTarget;
use crate::exec::Watermark;
use crate::packet::schema::field;
use crate::packet::{FileSchema, Source};
use crate::parquet_file::{ColumnDecoder, ParquetFile};
use crate::sql::physical::StoreSpec;
use crate::types::time::Interval;
use crate::types::{Batch, Column, Completeness, Quality, ScalarRef, Type};

/// A row group that a scan has found.
pub struct RowGroup {
    /// The index of the scan's target.
    pub target: usize,
    pub file: Arc<ParquetFile>,
    pub index: usize,
    pub times: Interval,
}

impl RowGroup {
    /// Opens the column of the rows' quality, unless the statistics show that every row is exact.
    pub fn quality_decoder(&self, schema: &FileSchema) -> Result<Option<ColumnDecoder>, String> {
        let name = schema.quality_column.map_or(StoreSpec::QUALITY_COLUMN, |position| &schema.columns[position].0);
        let exact = Quality::Exact.name().as_bytes();
        let column = self.file.column(name).filter(|column| {
            let has_values = self.file.null_count(self.index, column) != Some(self.file.rows_in(self.index) as u64);
            column.ty == Type::String && has_values && self.file.text_bounds(self.index, column) != Some([exact; 2])
        });
        column.map(|column| ColumnDecoder::new(&self.file, self.index, Some(column), Type::String)).transpose()
    }
}

pub fn quality_at(column: &Column, row: usize) -> Quality {
    Quality::from_name(column.scalar(row).as_bytes())
}

pub struct RowGroupReader<'a> {
    target: &'a ScanTarget<'a>,
    group: RowGroup,
    /// The position of the row group in the order of the scan.
    pub sequence: u64,
    observed: Interval,
    rows_read: usize,
    /// The time column is read only if the rows need their own times.
    time_decoder: Option<ColumnDecoder>,
    quality_decoder: Option<ColumnDecoder>,
    /// The decoder of each column, with the column's index in the batch.
    decoders: Vec<(usize, ColumnDecoder)>,
    batch: Batch,
}

impl<'a> RowGroupReader<'a> {
    pub(super) fn new(
        target: &'a ScanTarget<'a>,
        group: RowGroup,
        sequence: u64,
        observed: Interval,
    ) -> Result<RowGroupReader<'a>, String> {
        let ScanTarget { dataset, needs, .. } = target;
        let needs_times = target.source == Source::Flows
            || needs.columns.range(..field::LEN).next().is_some()
            || needs.straddles_window_end(group.times)
            || target.requested_times.intersection(group.times) != group.times;
        let open = |position: usize| dataset.decoder(&group.file, group.index, position);
        let mut batch = Batch::default();
        batch.columns.resize_with(field::COLUMNS + dataset.schema.columns.len(), Column::default);
        Ok(RowGroupReader {
            target,
            sequence,
            observed,
            rows_read: 0,
            time_decoder: needs_times.then(|| open(dataset.schema.time_column)).transpose()?,
            quality_decoder: if target.has_selection { group.quality_decoder(&dataset.schema)? } else { None },
            decoders: target
                .columns
                .iter()
                .map(|&position| Ok((field::COLUMNS + position, open(position)?)))
                .collect::<Result<_, String>>()?,
            batch,
            group,
        })
    }

    /// Returns the watermark that holds for the rest of this row group, and for every row group that is claimed later.
    pub fn watermark(&self) -> Watermark {
        let ordinal = (self.sequence << 32) as i64 + self.rows_read as i64;
        Watermark { time: self.group.times.from, ordinal, is_last: false, observed: self.observed }
    }

    pub fn is_done(&self) -> bool {
        self.rows_read == self.group.file.rows_in(self.group.index)
    }

    /// Reads up to `max_rows` rows, and passes them to `consume` in one or more batches. Returns the number of rows.
    pub fn read(&mut self, max_rows: usize, mut consume: impl FnMut(Source, &Batch)) -> Result<usize, String> {
        let ScanTarget { dataset, needs, source, requested_times, .. } = self.target;
        let (first_ordinal, RowGroup { file, times, .. }) = (self.watermark().ordinal, &self.group);
        let batch = &mut self.batch;
        batch.len = max_rows.min(file.rows_in(self.group.index) - self.rows_read);
        batch.times = *times;
        self.rows_read += batch.len;

        for (index, decoder) in &mut self.decoders {
            decoder.read(batch.len, &mut batch.columns[*index])?;
        }
        if let Some(decoder) = &mut self.time_decoder {
            batch.times = dataset.read_times(file, decoder, batch.len, &mut batch.columns[field::TIME_NS])?;
            if times.hull(batch.times) != *times {
                return Err(format!("cannot read {}: its times contradict its statistics", file.path.display()));
            }
        }
        for &index in
            needs.columns.range(..field::COLUMNS).filter(|&&index| index != field::TIME_NS && index != field::UNUSED)
        {
            let mut column = std::mem::take(&mut batch.columns[index]);
            let (ty, times_ns) = (field::type_of(index), &batch.columns[field::TIME_NS].words);
            match index {
                field::ORDINAL => column.fill(ty, (first_ordinal..).take(batch.len).map(Some)),
                field::ARRIVAL_WATERMARK => column.fill_constant(ty, ScalarRef::Inline(times.from), batch.len),
                _ if *source == Source::Flows => {}
                field::TIMESTAMP => column.fill(ty, times_ns.iter().copied().map(Some)),
                ..field::LEN => column.fill(ty, times_ns.iter().map(|&time| field::time_value(index, time))),
                _ => column.fill_constant(ty, ScalarRef::Null, batch.len),
            }
            batch.columns[index] = column;
        }

        let mut deliver = |batch: &Batch| match source {
            Source::Flows => consume(*source, &replay::to_flow_records(dataset, needs, batch)),
            _ => consume(*source, batch),
        };
        if self.quality_decoder.is_none() && requested_times.intersection(batch.times) == batch.times {
            deliver(batch);
            return Ok(batch.len);
        }

        // A batch has one quality, so the requested rows are split into runs that have the same quality.
        let mut qualities = Column::default();
        qualities.fill_constant(Type::String, ScalarRef::Null, batch.len);
        self.quality_decoder.iter_mut().try_for_each(|decoder| decoder.read(batch.len, &mut qualities))?;
        let mut rows = batch.all_rows();
        let times_ns = &batch.columns[field::TIME_NS].words;
        rows.retain(|&row| {
            times_ns.get(row as usize).is_none_or(|time| (requested_times.from..requested_times.to).contains(time))
        });
        let mut part = Batch::default();
        for run in rows.chunk_by(|&a, &b| quality_at(&qualities, a as usize) == quality_at(&qualities, b as usize)) {
            part.gather(&batch.column_refs(), run);
            part.times = batch.times.intersection(*requested_times);
            part.completeness =
                Completeness { quality: quality_at(&qualities, run[0] as usize), ..Completeness::EXACT };
            deliver(&part);
        }
        Ok(rows.len())
    }
}
