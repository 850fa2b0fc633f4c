//! Tests the history, and the queries over Parquet, CSV and JSON-lines files.

#[cfg(target_os = "linux")]
mod crashes;
mod files;
#[cfg(target_os = "linux")]
mod live;
mod reports;
pub mod setup;
mod storing;
