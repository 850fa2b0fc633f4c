//! The position of a reader in a capture file.

use std::io;

use super::error::ReadError;
use super::format::{CaptureFormat, Corruption};

/// The position up to which a file's records are known for certain, and the state needed to continue from there.
///
/// There is one cursor for each file. It passes from each chunk to the next, in file order.
#[derive(Clone)]
pub struct ChunkCursor {
    /// The state of the format at `offset`.
    pub format: CaptureFormat,
    /// The bytes that have been read after `offset`. They start a record that ends in a later chunk.
    pub partial_record: Vec<u8>,
    /// The offset in the file of the next record.
    pub offset: u64,
}

impl ChunkCursor {
    /// Returns the error at the cursor, if the record there is corrupt or if reading more bytes has failed.
    pub fn read_error(&self, corruption: Option<Corruption>, io_error: Option<io::Error>) -> Option<ReadError> {
        if let Some(reason) = corruption {
            return Some(ReadError::Corrupt { offset: self.offset, reason });
        }
        let error = io_error?;
        let offset = self.offset + self.partial_record.len() as u64;
        if error.kind() == io::ErrorKind::UnexpectedEof {
            return Some(ReadError::TruncatedCompression { offset });
        }
        // A merge reports a `ReadError` of its own, wrapped in an I/O error.
        Some(error.downcast().unwrap_or_else(|error| ReadError::Io { offset, error }))
    }

    /// Attributes an I/O error to the cursor's offset.
    pub fn io_error(&self, error: io::Error) -> ReadError {
        ReadError::Io { offset: self.offset, error }
    }

    /// Returns the error to report if the file has no more bytes, or `None` if it ends on a record boundary.
    pub fn end_of_file_error(&self) -> Option<ReadError> {
        let offset = self.offset;
        if self.partial_record.is_empty() {
            None
        } else if self.format.contains_later_records(&self.partial_record) {
            Some(ReadError::Corrupt { offset, reason: "a record's stated length overlaps the records after it" })
        } else {
            Some(ReadError::TruncatedRecord { offset })
        }
    }
}
