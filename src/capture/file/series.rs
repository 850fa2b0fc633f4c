//! Reads a series of rotated files one after another, so that the workers can decode each file in parallel.
//!
//! A [`merge`](super::merge) of files that do not overlap in time yields all of the first file, then all of the second,
//! and so on. Such files need no merge. [`latest_due_time`] finds out whether a file overlaps the next one, without
//! reading all of a large file.

use std::io;
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};

use super::cursor::ChunkCursor;
use super::error::{FileChanged, ReadError};
use super::format::CaptureFormat;
use super::merge::{MergeReader, PendingFile, error_in_file};
use super::open::{CaptureFile, CaptureInput};
use super::regular_file::{ReadProgress, RegularFile};
use super::warning::InputWarning;

/// A file is examined in this many evenly spaced samples, of which the last is its end.
const SAMPLES: u64 = 8;
const SAMPLE_BYTES: u64 = 32 << 10;

/// Returns the latest due time in the samples of a file, or `None` if the records at its end cannot be found. `format`
/// is the state of the format after the file's first packets.
pub fn latest_due_time(file: &RegularFile, first_cursor: &ChunkCursor, format: &CaptureFormat) -> Option<i64> {
    let is_small = file.size() <= SAMPLES * SAMPLE_BYTES;
    let (sample_count, sample_bytes) =
        if is_small { (1, file.size() - first_cursor.offset) } else { (SAMPLES, SAMPLE_BYTES) };
    let mut buffer = vec![0; sample_bytes as usize];
    let mut latest = i64::MIN;
    for sample in 1..=sample_count {
        let offset = file.size() - file.size() / sample_count * (sample_count - sample) - sample_bytes;
        if file.fill_at(&mut buffer, offset).1.is_some() {
            return None;
        }
        let mut format = if is_small { &first_cursor.format } else { format }.clone();
        let start = if is_small { 0 } else { format.guess_record_start(&buffer, 0)? };
        let mut previous_time = i64::MIN;
        let walk_end = format.walk(&buffer, start..buffer.len(), |record| {
            latest = latest.max(previous_time.min(record.time));
            previous_time = record.time;
        });
        if walk_end.corruption.is_some() || (sample == sample_count && walk_end.offset != buffer.len()) {
            return None;
        }
        // The last packet of a file is due at its own time.
        latest = latest.max(if sample == sample_count { previous_time } else { i64::MIN });
    }
    Some(latest)
}

/// One open file of a series.
pub struct SeriesFile {
    pub name: String,
    pub file: RegularFile,
    /// The cursor after the file's header.
    pub first_cursor: ChunkCursor,
    mapping_error: Arc<OnceLock<(String, String)>>,
}

impl Drop for SeriesFile {
    /// The last worker has finished with the file, so no later fault can affect any packet.
    fn drop(&mut self) {
        if let Some(error) = self.file.mapping_error() {
            let _ = self.mapping_error.set((self.name.clone(), error.to_string()));
        }
    }
}

/// A chunk of one file of a series.
pub struct SeriesChunk {
    pub file: Arc<SeriesFile>,
    /// The index of the chunk in its file.
    pub index: u64,
}

/// Uncompressed regular files that follow one another in time.
pub struct FileSeries {
    /// The files that have not been opened, with the next file last.
    pending: Vec<PendingFile>,
    next_chunk: Option<SeriesChunk>,
    /// The name of the first file that changed while it was mapped, and the reason.
    mapping_error: Arc<OnceLock<(String, String)>>,
    progress: ReadProgress,
    pub warnings: Sender<InputWarning>,
}

impl FileSeries {
    /// Returns the cheapest input that yields the packets of `files` in the order of their merge.
    pub fn or_merge(
        mut files: Vec<PendingFile>,
        progress: ReadProgress,
        warnings: Sender<InputWarning>,
    ) -> CaptureInput {
        // The sort is stable, so files with the same due time start in the order in which they were listed.
        files.sort_by_key(|file| file.first_due_ns);
        let is_series = files.iter().all(PendingFile::is_seekable)
            && files.windows(2).all(|pair| pair[0].ends_by(pair[1].first_due_ns));
        files.reverse();
        let series = FileSeries { pending: files, next_chunk: None, mapping_error: Arc::default(), progress, warnings };
        if is_series { CaptureInput::Series(series) } else { CaptureInput::Stream(Box::new(series.into_merge())) }
    }

    pub fn into_merge(self) -> MergeReader {
        MergeReader::new(self.pending, self.progress, self.warnings)
    }

    /// Returns the next chunk, or `None` after the last. Opens the next file if necessary.
    pub fn next_chunk(&mut self, chunk_bytes: usize) -> io::Result<Option<SeriesChunk>> {
        let chunk = match self.next_chunk.take() {
            Some(chunk) => chunk,
            None => {
                let Some(pending) = self.pending.pop() else { return Ok(None) };
                SeriesChunk { file: Arc::new(self.open(&pending)?), index: 0 }
            }
        };
        if chunk.index + 1 < chunk.file.file.chunk_count(chunk_bytes) {
            self.next_chunk = Some(SeriesChunk { file: chunk.file.clone(), index: chunk.index + 1 });
        }
        Ok(Some(chunk))
    }

    fn open(&self, pending: &PendingFile) -> io::Result<SeriesFile> {
        let CaptureFile { name, input, cursor, .. } = pending.reopen_seekable(&self.progress)?;
        let CaptureInput::Seekable(mut file) = input else { return Err(error_in_file(name, &FileChanged::Replaced)) };
        file.try_map();
        Ok(SeriesFile { name, file, first_cursor: cursor, mapping_error: self.mapping_error.clone() })
    }

    /// Returns an error if the bytes that were read from any file may not have been its real content.
    pub fn finish(mut self) -> Option<ReadError> {
        self.next_chunk = None;
        self.mapping_error.get().cloned().map(|(name, reason)| ReadError::InMergedFile { name, reason })
    }
}
