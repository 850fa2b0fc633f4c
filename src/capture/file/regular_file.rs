//! Reads a regular file, either in order or as independent chunks.
//!
//! Only the bytes that existed when the file was opened are read, even if the file is still growing.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::chunk::Chunk;
use super::error::FileChanged;
use super::format::FILE_HEADER_BYTES;
use super::mmap::FileMapping;
use crate::storage::{FileId, file_id, retry_on_interrupt};

/// The pages of a mapping are released in steps of this size, so that a large file does not fill resident memory.
const RELEASE_STEP_BYTES: usize = 8 << 20;

/// A shared count of the bytes that have been read from the input files, before decompression.
#[derive(Clone, Default)]
pub struct ReadProgress(Arc<AtomicU64>);

impl ReadProgress {
    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn add(&self, bytes: u64) {
        self.0.fetch_add(bytes, Relaxed);
    }
}

/// A regular file, which several threads can read at once.
pub struct RegularFile {
    /// If this is `None`, the file is opened again for each read, so that it does not hold a descriptor.
    file: Option<File>,
    path: PathBuf,
    /// Used to detect that `path` has come to refer to another file.
    id: FileId,
    /// The size of the file when it was opened.
    size: u64,
    /// The offset from which the [`Read`] implementation continues.
    position: u64,
    progress: ReadProgress,
    mapping: Option<Arc<FileMapping>>,
}

impl RegularFile {
    /// Creates a reader for a file whose first `position` bytes have already been read.
    pub fn new(file: Option<File>, path: &Path, metadata: &Metadata, position: u64, progress: ReadProgress) -> Self {
        let id = file_id(metadata);
        RegularFile { file, path: path.into(), id, size: metadata.len(), position, progress, mapping: None }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Maps the file into memory if possible, so that later chunks are loaded without copying.
    pub fn try_map(&mut self) {
        self.mapping = self.file.as_ref().and_then(|file| FileMapping::new(file, self.size));
    }

    /// Returns an error if the bytes that were read from the mapping may not have been the file's real content.
    pub fn mapping_error(&self) -> Option<io::Error> {
        let mapping = self.mapping.as_ref()?;
        // If the file has shrunk, the rest of its last page reads as zeros without causing a fault.
        if self.file.as_ref()?.metadata().is_ok_and(|metadata| metadata.len() < self.size) {
            return Some(FileChanged::Shrank.into());
        }
        mapping.has_faulted().then(|| FileChanged::MappingFaulted.into())
    }

    /// Returns the number of chunks in the file. There is always at least one, because the last chunk ends the input.
    pub fn chunk_count(&self, chunk_bytes: usize) -> u64 {
        self.size.div_ceil(chunk_bytes as u64).max(1)
    }

    /// Loads the chunk with this index into `chunk`.
    ///
    /// Chunks start at multiples of `chunk_bytes`, so that reads are aligned with the pages of the page cache. The
    /// first chunk excludes the file header, which has already been read.
    pub fn load_chunk(&self, index: u64, chunk_bytes: usize, chunk: &mut Chunk) {
        let chunk_start = |index: u64| (index * chunk_bytes as u64).min(self.size).max(FILE_HEADER_BYTES as u64);
        let start = chunk_start(index);
        let end = chunk_start(index + 1);
        if let Some(mapping) = &self.mapping
            && !mapping.has_faulted()
            && end <= self.size
        {
            release_earlier_pages(mapping, start as usize, end as usize);
            self.progress.add(end - start);
            chunk.load_mapped(mapping, start as usize..end as usize);
        } else {
            chunk.load((end - start) as usize, |buffer| self.fill_at(buffer, start));
        }
    }

    /// Fills `buffer` from `offset`. Returns the number of bytes read, and the error if that is less than requested.
    pub fn fill_at(&self, buffer: &mut [u8], offset: u64) -> (usize, Option<io::Error>) {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(length) => filled += length,
                Err(error) => return (filled, Some(error)),
            }
        }
        (filled, None)
    }

    /// Reads at least one byte at `offset`. The offset must be less than `self.size`, so reaching the end of the file
    /// means that the file has shrunk.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let file = match &self.file {
            Some(file) => file,
            None => &self.reopen()?,
        };
        let length = retry_on_interrupt(|| file.read_at(buffer, offset))?;
        self.progress.add(length as u64);
        if length == 0 { Err(FileChanged::Shrank.into()) } else { Ok(length) }
    }

    fn reopen(&self) -> io::Result<File> {
        let file = File::open(&self.path)?;
        if file_id(&file.metadata()?) == self.id { Ok(file) } else { Err(FileChanged::Replaced.into()) }
    }
}

impl Read for RegularFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let max_length = self.size.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        if max_length == 0 {
            return Ok(0);
        }
        let length = self.read_at(&mut buffer[..max_length], self.position)?;
        self.position += length as u64;
        Ok(length)
    }
}

/// Releases pages behind the chunk at `start..end`, if the chunk reaches a new multiple of [`RELEASE_STEP_BYTES`].
///
/// The latest step stays resident, because other workers may still be reading it. For example, the chunk that reaches
/// 32 MiB releases the pages from 8 MiB to 24 MiB. Each step is thus released twice, which also covers any pages that a
/// slow worker accessed after the first release.
fn release_earlier_pages(mapping: &FileMapping, start: usize, end: usize) {
    let release_limit = |offset: usize| (offset / RELEASE_STEP_BYTES).saturating_sub(1) * RELEASE_STEP_BYTES;
    let old_limit = release_limit(start);
    let new_limit = release_limit(end);
    if old_limit < new_limit {
        mapping.release(old_limit.saturating_sub(RELEASE_STEP_BYTES)..new_limit);
    }
}
