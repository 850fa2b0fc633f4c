//! Reads several captures as one.
//!
//! Files that follow one another in time are a [`FileSeries`], which the workers read in parallel. `time_probe` decides
//! whether they do. Any other files go through the `merge`, which reads each with a sequential `record_reader`.

mod merge;
mod record_reader;
mod series;
mod time_probe;

pub use merge::PendingFile;
#[cfg(any(test, fuzzing))]
pub use record_reader::RecordReader;
pub use series::FileSeries;
