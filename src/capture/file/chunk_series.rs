//! The interface through which the workers read several files one after another.

use std::io;
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};

use super::compression::ByteSource;
use super::cursor::ChunkCursor;
use super::error::ReadError;
use super::regular_file::RegularFile;
use super::warning::InputWarning;

/// Holds the error of the first file that changed while it was mapped.
pub type MappingError = Arc<OnceLock<ReadError>>;

/// The chunks of several regular files, in order.
pub trait ChunkSeries: Send {
    /// Returns the next chunk, or `None` after the last. Opens the next file if necessary.
    fn next_chunk(&mut self, chunk_bytes: usize) -> io::Result<Option<SeriesChunk>>;

    /// Returns the receiver of the warnings about each file's end.
    fn warnings(&self) -> &Sender<InputWarning>;

    /// Returns an error if the bytes that were read from any file may not have been its real content. All chunks must
    /// have been dropped.
    fn finish(self: Box<Self>) -> Option<ReadError>;

    /// Returns the same packets as one pcapng stream.
    fn into_reader(self: Box<Self>) -> ByteSource;
}

/// One open file of a series.
pub struct SeriesFile {
    pub name: String,
    pub file: RegularFile,
    /// The cursor after the file's header.
    pub first_cursor: ChunkCursor,
    /// The time at which the next file starts, or `i64::MAX` for the last file.
    pub next_start_ns: i64,
    pub(super) mapping_error: MappingError,
}

impl Drop for SeriesFile {
    /// The last worker has finished with the file, so no later fault can affect any packet.
    fn drop(&mut self) {
        if let Some(error) = self.file.mapping_error() {
            let _ =
                self.mapping_error.set(ReadError::InMergedFile { name: self.name.clone(), reason: error.to_string() });
        }
    }
}

/// A chunk of one file of a series.
pub struct SeriesChunk {
    pub file: Arc<SeriesFile>,
    /// The index of the chunk in its file.
    pub index: u64,
}
