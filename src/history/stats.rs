//! The counters of the history. The serialised names are keys of `--stats`.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Clone, Default, Serialize)]
pub struct HistoryStats {
    pub stores: BTreeMap<String, StoreStats>,
    /// Why rows cannot be stored at present.
    #[serde(skip)]
    pub error: Option<String>,
}

#[derive(Clone, Default, Serialize)]
pub struct StoreStats {
    /// The rows that this run has stored.
    pub stored: u64,
    /// The rows that this run has dropped, because the disk was full or too slow.
    pub lost: u64,
    /// The rows that this run has left out, because an earlier run had stored their window.
    pub skipped: u64,
    /// The size of the store's files.
    pub bytes: u64,
}
