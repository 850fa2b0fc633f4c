//! Small wrappers around file system calls.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;

/// Identifies a file regardless of its path. Two links to the same file have the same ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
}

/// Returns the ID of the file that `metadata` describes.
pub fn file_id(metadata: &Metadata) -> FileId {
    FileId { device: metadata.dev(), inode: metadata.ino() }
}

/// Calls `read`, and calls it again whenever a signal interrupts it (`EINTR`).
pub fn retry_on_interrupt(mut read: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match read() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
