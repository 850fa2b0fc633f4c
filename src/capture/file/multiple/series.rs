//! Reads a series of rotated files one after another, so that the workers can decode each file in parallel.
//!
//! A [`merge`](super::merge) of files that do not overlap in time yields all of the first file, then all of the second,
//! and so on. Such files need no merge.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use super::merge::{MergeReader, PendingFile, error_in_file};
use crate::capture::file::chunk_series::{ChunkSeries, MappingError, SeriesChunk, SeriesFile};
use crate::capture::file::compression::ByteSource;
use crate::capture::file::error::{FileChanged, ReadError};
use crate::capture::file::open::{CaptureFile, CaptureInput};
use crate::capture::file::regular_file::ReadProgress;
use crate::capture::file::warning::InputWarning;

/// Uncompressed regular files that follow one another in time.
pub struct FileSeries {
    /// The files that have not been opened, with the next file last.
    pending: Vec<PendingFile>,
    next_chunk: Option<SeriesChunk>,
    mapping_error: MappingError,
    progress: ReadProgress,
    warnings: Sender<InputWarning>,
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
        let series = Box::new(FileSeries {
            pending: files,
            next_chunk: None,
            mapping_error: Arc::default(),
            progress,
            warnings,
        });
        if is_series { CaptureInput::Series(series) } else { CaptureInput::Stream(series.into_reader()) }
    }

    fn open(&self, pending: &PendingFile) -> io::Result<SeriesFile> {
        let CaptureFile { name, input, cursor, .. } = pending.reopen_seekable(&self.progress)?;
        let CaptureInput::Seekable(mut file) = input else { return Err(error_in_file(name, &FileChanged::Replaced)) };
        file.try_map();
        let next_start_ns = self.pending.last().map_or(i64::MAX, |next| next.first_due_ns);
        Ok(SeriesFile { name, file, first_cursor: cursor, next_start_ns, mapping_error: self.mapping_error.clone() })
    }
}

impl ChunkSeries for FileSeries {
    fn next_chunk(&mut self, chunk_bytes: usize) -> io::Result<Option<SeriesChunk>> {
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

    fn warnings(&self) -> &Sender<InputWarning> {
        &self.warnings
    }

    fn finish(mut self: Box<Self>) -> Option<ReadError> {
        self.next_chunk = None;
        Arc::into_inner(self.mapping_error)?.into_inner()
    }

    fn into_reader(self: Box<Self>) -> ByteSource {
        Box::new(MergeReader::new(self.pending, self.progress, self.warnings))
    }
}
