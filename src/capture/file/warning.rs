//! Warnings about the input files.

use std::sync::mpsc::Sender;

use super::cursor::ChunkCursor;
use super::error::{FileError, ReadError};

/// A problem with an input file that the user should know about, but that does not fail the run.
#[derive(Debug, thiserror::Error)]
pub enum InputWarning {
    /// Some of several files were not read. The warning names the first, and `others` counts the rest.
    #[error("{name} was skipped: {reason}{}", describe_other_skipped(*others))]
    Skipped { name: String, reason: FileError, others: usize },
    #[error("{name}: {error}")]
    Truncated { name: String, error: ReadError },
    /// The statistics in a pcapng file show that the capturing program lost packets.
    #[error("{name} records that {packets} packets were dropped while it was captured")]
    RecordedDrops { name: String, packets: u64 },
}

impl InputWarning {
    /// Sends the warnings for a file that has been read as far as possible.
    ///
    /// `error` is the reason why reading stopped early, if it did. Truncation becomes a warning, and any other error is
    /// returned.
    pub fn report_end_of_file(
        name: &str,
        cursor: &ChunkCursor,
        error: Option<ReadError>,
        warnings: &Sender<InputWarning>,
    ) -> Result<(), ReadError> {
        let packets = cursor.format.recorded_drops();
        if packets > 0 {
            let _ = warnings.send(InputWarning::RecordedDrops { name: name.into(), packets });
        }
        match error {
            Some(error) if error.is_truncation() => {
                let _ = warnings.send(InputWarning::Truncated { name: name.into(), error });
                Ok(())
            }
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}

fn describe_other_skipped(count: usize) -> String {
    if count > 0 { format!("; also skipped {count} more") } else { String::new() }
}
