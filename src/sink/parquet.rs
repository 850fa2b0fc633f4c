//! Writes the rows of one query as a Parquet file, for `--format parquet`.

use std::fs::File;
use std::io;

use super::queue::{QueuedItems, SinkQueue, WhenFull};
use super::row::OutputRow;
use crate::parquet_file::{ColumnLayout, FileLayout, ParquetWriter};
use crate::sql::binder::make_names_unique;
use crate::sql::physical::{Output, StoreSpec};
use crate::types::{Batch, ScalarRef, Type};

const BATCH_ROWS: usize = 8192;
const QUEUE_CAPACITY: usize = 16;

pub struct ParquetSink {
    queue: SinkQueue<Batch, io::Result<()>>,
    batch: Batch,
}

impl ParquetSink {
    /// Starts the `parquet` thread. The file gets the output's columns, and then each row's quality.
    pub fn start(file: File, output: &Output, on_error: impl FnOnce() + Send + 'static) -> io::Result<ParquetSink> {
        let names = output.columns.iter().map(|(name, _)| name.clone()).chain([StoreSpec::QUALITY_COLUMN.into()]);
        let types = output.columns.iter().map(|&(_, ty)| ty).chain([Type::String]);
        let columns: Vec<ColumnLayout> = make_names_unique(names.collect())
            .iter()
            .zip(types)
            .map(|(name, ty)| ColumnLayout::new(name, ty))
            .collect();
        let is_time = |(column, is_temporal): &(&ColumnLayout, &bool)| **is_temporal && column.ty == Type::Timestamp;
        let time_column = columns.iter().zip(&output.is_temporal).find(is_time).map(|(column, _)| column.name.clone());

        let mut batch = Batch::default();
        batch.reset(columns.iter().map(|column| column.ty));
        let mut writer = ParquetWriter::new(file, &FileLayout::new(columns, time_column, 1))?;
        let write = move |mut batches: QueuedItems<Batch>| {
            let result = batches.try_for_each(|batch| writer.append(&batch.column_refs(), &batch.all_rows()));
            result.and_then(|()| writer.finish().map(drop)).inspect_err(|_| on_error())
        };
        Ok(ParquetSink { queue: SinkQueue::start("parquet", QUEUE_CAPACITY, WhenFull::Wait, write)?, batch })
    }

    pub fn write(&mut self, row: OutputRow) {
        let quality = ScalarRef::Bytes(row.batch.completeness.quality.name().as_bytes());
        for (column, value) in
            self.batch.columns.iter_mut().zip(row.columns().map(|(_, _, value)| value).chain([quality]))
        {
            column.push(value);
        }
        self.batch.len += 1;
        if self.batch.len == BATCH_ROWS {
            let mut empty = Batch::default();
            empty.reset(self.batch.columns.iter().map(|column| column.ty));
            self.queue.push(std::mem::replace(&mut self.batch, empty));
        }
    }

    /// Writes the remaining rows and the footer.
    pub fn finish(self) -> io::Result<()> {
        self.queue.push(self.batch);
        self.queue.finish()
    }
}
