//! Reads capture files and pipes.

mod chunk;
mod compression;
#[cfg(any(test, fuzzing))]
mod differential;
mod format;
pub mod inputs;
#[cfg(test)]
mod malformed_tests;
mod merge;
mod mmap;
mod open;
mod pcap;
mod pcapng;
mod record_reader;
mod regular_file;
#[cfg(test)]
mod tests;

pub use chunk::{Chunk, ChunkCursor, ReadError};
pub use compression::ByteSource;
#[cfg(any(test, fuzzing))]
pub use differential::read_both_ways;
pub use format::CaptureFormat;
pub use inputs::InputWarning;
pub use open::{CaptureFile, CaptureInput};
pub use regular_file::RegularFile;
