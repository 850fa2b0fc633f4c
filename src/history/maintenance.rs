//! Deletes the files that are too old or that exceed the size limit, and merges small files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tracing::warn;

use super::data_file::DataFile;
use super::directory::StoreDirectory;
use super::manifest::Manifest;
use crate::parquet_file::{ColumnDecoder, ColumnLayout, FileLayout, ParquetFile, ParquetWriter};
use crate::threads::Unpoisoned;
use crate::types::time::{DAY, HOUR, START, format_duration, timestamp, wall_clock};
use crate::types::{Batch, Type};

/// This many files of one level are merged into one file of the next level.
const FILES_PER_MERGE: usize = 16;
const MAX_MERGED_BYTES: u64 = 128 << 20;
/// Files are deleted whole, so one file holds at most this fraction of the size limit, and of the time that is kept.
const MIN_FILES_WITHIN_LIMITS: u64 = 8;
const BATCH_ROWS: usize = 8192;

/// All the stores in the history directory, by name.
pub type Stores = Mutex<BTreeMap<String, StoreDirectory>>;

pub struct Maintenance {
    pub stores: Arc<Stores>,
    pub max_bytes: u64,
    pub is_live: bool,
    pub has_warned_about_size: bool,
}

/// Returns the time from which ages are counted. This is the end of the newest window, so that the history of an old capture
/// is kept, and so that a stopped link deletes nothing.
fn newest_time(stores: &BTreeMap<String, StoreDirectory>) -> i64 {
    let ends = stores.values().filter_map(|store| Some(store.manifest.covered.hull()?.to));
    ends.max().unwrap_or(START).min(wall_clock())
}

impl Maintenance {
    /// Applies each store's `keep`, and then the size limit.
    pub fn delete_old_files(&mut self) -> io::Result<()> {
        let mut stores = self.stores.lock().unpoisoned();
        let now = newest_time(&stores);
        for store in stores.values_mut().filter(|store| store.manifest.keep_ns > 0) {
            // The times of a capture or a file say nothing about the age of the stores that the run does not write.
            let own_end = store.manifest.covered.hull().map_or(START, |covered| covered.to);
            let now = if self.is_live { now } else { now.min(own_end) };
            let cutoff = now.saturating_sub(store.manifest.keep_ns);
            // A file is kept until the window of its last row has expired.
            let has_expired = |file: &DataFile| file.times().to.saturating_add(store.manifest.period_ns) <= cutoff;
            let (expired, kept): (Vec<DataFile>, Vec<DataFile>) = store.files.keys().copied().partition(has_expired);
            if !expired.is_empty() {
                if !self.is_live {
                    let (name, keep) = (&store.name, format_duration(store.manifest.keep_ns));
                    warn!(
                        "deleting the rows of {name} from before {:.0}, because it keeps only {keep}",
                        timestamp(cutoff)
                    );
                }
                store.expire(&expired, kept.first().map_or(cutoff, |file| file.times().from.min(cutoff)))?;
            }
        }

        // The largest store pays, so that a flow log cannot displace the small rollups that are kept for years.
        while stores.values().map(StoreDirectory::bytes).sum::<u64>() > self.max_bytes
            && let Some(store) = stores.values_mut().max_by_key(|store| store.bytes())
            && let Some(&oldest) = store.files.keys().next()
        {
            let period_ns = store.manifest.period_ns.max(1);
            let end = ((oldest.times().to - 1) / period_ns + 1).saturating_mul(period_ns);
            store.expire(&[oldest], end)?;
            if !std::mem::replace(&mut self.has_warned_about_size, true) {
                let (name, start) = (&store.name, timestamp(end));
                warn!(
                    "the history has reached --history-size, so {name} now starts at {start:.0}, and not at the limit of its `keep`"
                );
            }
        }
        Ok(())
    }

    /// Merges one group of files. Returns false if no group is due. The lock is not held while the rows are copied.
    pub fn merge_next_group(&self, is_cancelled: impl Fn() -> bool) -> io::Result<bool> {
        let stores = self.stores.lock().unpoisoned();
        let now = newest_time(&stores);
        let with_inputs = |store| Some((store, self.choose_inputs(store, now)?));
        let Some((store, inputs)) = stores.values().find_map(with_inputs) else { return Ok(false) };
        let merged = inputs.iter().fold(inputs[0], |merged, file| DataFile {
            from: merged.from.min(file.from),
            to: merged.to.max(file.to),
            level: merged.level.max(file.level.saturating_add(1)),
            sequence: merged.sequence.max(file.sequence),
        });
        let (name, path, manifest, work_path) =
            (store.name.clone(), store.path.clone(), store.manifest.clone(), store.work_path(merged));
        drop(stores);

        let copied = copy_rows(&path, &manifest, &inputs, &work_path, is_cancelled);
        let mut stores = self.stores.lock().unpoisoned();
        let Some(store) = stores.get_mut(&name) else { return Ok(false) };
        let result = match copied {
            Ok(true) => store.replace_files(&inputs, merged).map(|()| true),
            not_copied => not_copied,
        };
        if !matches!(result, Ok(true)) {
            let _ = fs::remove_file(work_path);
            // An operator may have removed a file.
            store.list_files()?;
        }
        result
    }

    /// Returns small files of one day that should become one file.
    fn choose_inputs(&self, store: &StoreDirectory, now: i64) -> Option<Vec<DataFile>> {
        let max_bytes = MAX_MERGED_BYTES.min(self.max_bytes / MIN_FILES_WITHIN_LIMITS);
        let max_span_ns = store.manifest.keep_ns / MIN_FILES_WITHIN_LIMITS as i64;
        let is_replaceable =
            |file: &DataFile| store.manifest.cut_window.iter().any(|window| window.files.contains(file));

        // Once a day is over, its files are merged whatever their levels are.
        let mut groups: BTreeMap<_, Vec<(DataFile, u64)>> = BTreeMap::new();
        for (&file, &bytes) in
            store.files.iter().filter(|&(file, &bytes)| bytes < max_bytes / 4 && !is_replaceable(file))
        {
            let is_day_over = (file.day() + 1) * DAY + HOUR <= now;
            groups.entry((file.day(), (!is_day_over).then_some(file.level))).or_default().push((file, bytes));
        }
        for ((_, level), files) in groups {
            let (mut inputs, mut total_bytes): (Vec<DataFile>, u64) = (Vec::new(), 0);
            for (file, bytes) in files {
                let is_too_long =
                    inputs.first().is_some_and(|first| first.times().hull(file.times()).length_ns() > max_span_ns);
                if total_bytes + bytes > max_bytes || is_too_long || inputs.len() == FILES_PER_MERGE.pow(2) {
                    if inputs.len() > 1 {
                        return Some(inputs);
                    }
                    (inputs, total_bytes) = (Vec::new(), 0);
                }
                inputs.push(file);
                total_bytes += bytes;
            }
            if inputs.len() >= if level.is_some() { FILES_PER_MERGE } else { 2 } {
                return Some(inputs);
            }
        }
        None
    }
}

/// Writes the rows of `inputs` to one file, which has every column that any of them has. Returns false if it is cancelled.
fn copy_rows(
    store: &Path,
    manifest: &Manifest,
    inputs: &[DataFile],
    destination: &Path,
    is_cancelled: impl Fn() -> bool,
) -> io::Result<bool> {
    let mut files = Vec::new();
    for path in inputs.iter().map(|input| input.path(store)) {
        files.push(Arc::new(
            ParquetFile::open(path.clone(), File::open(path)?, &Arc::default()).map_err(io::Error::other)?,
        ));
    }
    // A column stays an integer unless one of these files has it as a float.
    let describe = |column: &ColumnLayout| {
        let types: Vec<Type> =
            files.iter().filter_map(|file| Some(manifest.column_in(file, &column.name)?.ty)).collect();
        Some(ColumnLayout::new(&column.name, if types.contains(&column.ty) { column.ty } else { *types.first()? }))
    };
    let columns = manifest.columns.iter().filter_map(describe).collect();
    let layout = FileLayout::new(columns, Some(manifest.time_column.clone()), manifest.period_ns);

    let mut writer = ParquetWriter::new(File::create(destination)?, &layout)?;
    let mut batch = Batch::default();
    batch.reset(layout.columns.iter().map(|column| column.ty));
    for (file, row_group) in files.iter().flat_map(|file| (0..file.row_group_count()).map(move |group| (file, group))) {
        let open = |column: &ColumnLayout| {
            ColumnDecoder::new(file, row_group, manifest.column_in(file, &column.name), column.ty)
        };
        let mut decoders: Vec<ColumnDecoder> =
            layout.columns.iter().map(open).collect::<Result<_, _>>().map_err(io::Error::other)?;
        for first_row in (0..file.rows_in(row_group)).step_by(BATCH_ROWS) {
            if is_cancelled() {
                return Ok(false);
            }
            batch.len = BATCH_ROWS.min(file.rows_in(row_group) - first_row);
            for (decoder, column) in decoders.iter_mut().zip(&mut batch.columns) {
                decoder.read(batch.len, column).map_err(io::Error::other)?;
            }
            writer.append(&batch.column_refs(), &batch.all_rows())?;
        }
    }
    writer.finish()?.sync_all().map(|()| true)
}
