//! Converts between the engine's columns and Parquet files, through the `parquet` crate.
//!
//! | GSQL type | Parquet type |
//! |---|---|
//! | Boolean, integer, float | `BOOLEAN`, `INT64`, `DOUBLE` |
//! | String, address, prefix | `STRING` |
//! | Timestamp | `TIMESTAMP` in microseconds and UTC, because Spark refuses nanoseconds |
//! | Duration | `DOUBLE`, in seconds |
//! | A sketch | `BYTE_ARRAY` |
//!
//! The footer records the GSQL types in a [`FileLayout`], so that wireql reads its own files back unchanged.

mod decoder;
mod dictionary;
mod layout;
mod reader;
mod statistics;
#[cfg(test)]
mod tests;
mod writer;

pub use decoder::ColumnDecoder;
pub use layout::{ColumnLayout, FileLayout};
pub use reader::{FileColumn, ParquetFile};
pub use writer::ParquetWriter;
