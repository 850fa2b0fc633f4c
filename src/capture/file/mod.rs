//! Reads pcap and pcapng captures from files and pipes.
//!
//! [`inputs::open`] turns the arguments of `-r` into a single [`CaptureFile`]. Its bytes come from one of three sources:
//!
//! - An uncompressed regular file is a [`RegularFile`]. Every worker can read any part of it.
//! - Several such files that do not overlap in time are a [`ChunkSeries`], whose files are read like that in turn.
//! - A pipe, a compressed file, or a merge of several files is a [`ByteSource`], which one thread reads in order.
//!
//! In every case, the bytes are divided into [`Chunk`]s, which the workers decode in parallel. Chunk boundaries do not
//! coincide with record boundaries. The [`chunk`] module explains how a worker decodes a chunk before it knows where
//! the chunk's first record starts.
//!
//! The merge, in [`multiple`], uses a second, sequential reader on each of its files. Both readers parse
//! records through [`CaptureFormat`], and track their position with a [`ChunkCursor`].

mod chunk;
mod chunk_series;
mod compression;
mod cursor;
#[cfg(any(test, fuzzing))]
mod differential;
mod error;
mod format;
pub mod inputs;
#[cfg(test)]
mod malformed_tests;
mod mmap;
mod multiple;
mod open;
mod regular_file;
#[cfg(test)]
mod tests;
mod warning;

pub use chunk::{Chunk, ChunkResolution};
pub use chunk_series::{ChunkSeries, SeriesChunk};
pub use compression::ByteSource;
pub use cursor::ChunkCursor;
#[cfg(any(test, fuzzing))]
pub use differential::read_with_both_readers;
pub use error::ReadError;
pub use format::CaptureFormat;
pub use open::{CaptureFile, CaptureInput};
pub use regular_file::RegularFile;
pub use warning::InputWarning;
