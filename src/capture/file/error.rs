//! The errors that can occur while a capture file is opened or read.

use std::io;

use crate::packet::LinkType;

/// A failure to open a capture file. The message follows a prefix such as "cannot read demo.pcap:".
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is a terminal; pipe a capture in, as in `tcpdump -w - | wireql ... -r -`")]
    Terminal,
    #[error("it is empty")]
    Empty,
    #[error("it ends inside its header")]
    TruncatedHeader,
    #[error("its compressed data is cut off before any of it can be unpacked")]
    TruncatedCompression,
    #[error("it is not a pcap or pcapng capture")]
    NotCapture,
    /// The file has a format that is often mistaken for pcap. The text names the format and the tool that converts it.
    #[error("it is {0}")]
    OtherFormat(&'static str),
    /// A directory contains no capture files.
    #[error("it holds no capture file")]
    NoCaptures,
    #[error("its link type, {0}, is not supported; the supported ones are {all}", all = LinkType::SUPPORTED)]
    UnsupportedLinkType(u16),
    #[error("--filter does not apply to its link type: {0}")]
    Filter(String),
}

/// The reason why reading stopped before the proper end of a capture. In a compressed file, offsets refer to the
/// decompressed data.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the file ends in the middle of the record at byte {offset}")]
    TruncatedRecord { offset: u64 },
    #[error("the compressed data is cut off after byte {offset}")]
    TruncatedCompression { offset: u64 },
    #[error("the file is damaged at byte {offset}: {reason}")]
    Corrupt { offset: u64, reason: &'static str },
    #[error("reading failed at byte {offset}: {error}")]
    Io { offset: u64, error: io::Error },
    /// An error in one of several files that are being merged.
    #[error("{name}: {reason}")]
    InMergedFile { name: String, reason: String },
}

impl ReadError {
    /// Returns whether the file is merely truncated. Truncation is normal when the program that wrote the file was
    /// killed, so it causes a warning and does not fail the run.
    pub fn is_truncation(&self) -> bool {
        matches!(self, ReadError::TruncatedRecord { .. } | ReadError::TruncatedCompression { .. })
    }
}

/// A regular file changed after it was opened. This error travels inside an [`io::Error`].
#[derive(Debug, thiserror::Error)]
pub enum FileChanged {
    #[error("the file shrank while it was being read")]
    Shrank,
    #[error("the file was replaced while it was being read")]
    Replaced,
    /// Accessing the file's memory mapping raised SIGBUS, but the file is not shorter than before.
    #[error("a part of the file could not be read, or the file was replaced while it was being read")]
    MappingFaulted,
}

impl From<FileChanged> for io::Error {
    fn from(change: FileChanged) -> io::Error {
        io::Error::other(change)
    }
}
