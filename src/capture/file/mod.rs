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

pub use chunk::{Chunk, Cursor, ReadError};
pub use compression::Bytes;
#[cfg(any(test, fuzzing))]
pub use differential::read_both_ways;
pub use format::Format;
pub use inputs::Remark;
pub use open::{CaptureFile, Input};
pub use regular_file::Stored;
