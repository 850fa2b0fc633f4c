//! Reads rows that are at rest as a stream: the stores of a history, and Parquet, CSV and JSON-lines files.
//!
//! A [`Dataset`] is what a query can name in FROM. CSV and JSON lines are first copied to temporary Parquet files, so there
//! is one reader for everything.
//!
//! A [`Scan`] hands out the row groups that a plan needs, in order of their earliest time. The earliest time of the row
//! group that a worker is reading is therefore that worker's watermark. No row is ever late, however a file is ordered.

mod catalog;
mod files;
mod replay;
mod row_filter;
mod row_group;
mod scan;
mod target;
mod text_import;

pub use catalog::Dataset;
pub use files::{FileFormat, open_files};
pub use row_group::RowGroupReader;
pub use scan::{Scan, ScanStats};
