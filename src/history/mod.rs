//! Keeps the rows of STORE statements as Parquet files, and opens those files for queries.
//!
//! ```text
//! DIR/.lock                                          held by the one process that writes
//! DIR/.work/                                         files that are being written
//! DIR/flow_log/_store.json                           the manifest
//! DIR/flow_log/date=2024-05-01/FROM_TO_LEVEL_N.parquet
//! ```
//!
//! The list of a store's files is its directory listing, so other programs need nothing but a glob. The [`Manifest`] adds
//! what the files cannot say: which times are covered, and which of those are not exact.
//!
//! # Surviving a crash
//!
//! - **A commit** writes and syncs its files in `.work`, replaces the manifest, and then renames the files into place. The
//!   new manifest is the commit point. It names the files, so the next run completes the renames after a crash.
//! - **A compaction** builds a copy of the day's directory from hard links and the merged file, and exchanges the two
//!   directories in one system call. No reader ever sees a row twice.
//! - **A gap** is a time that the manifest does not cover, so a gap needs no write in order to be recorded.
//!
//! # Threads
//!
//! The output thread passes batches to [`HistoryWriter`], which never waits in a live run. The `history` thread collects
//! windows and commits them. The `compaction` thread merges small files and deletes old files.

mod data_file;
mod directory;
mod interval_set;
mod maintenance;
mod manifest;
mod service;
mod snapshot;
mod stats;
mod store_writer;
mod window;

pub use interval_set::IntervalSet;
pub use manifest::{BOUNDARY_TOLERANCE_NS, Gap, Manifest};
pub use service::{HistorySettings, HistoryWriter};
pub use snapshot::{StoreSnapshot, list_stores};
pub use stats::{HistoryStats, StoreStats};
pub use window::StoreDefinition;
