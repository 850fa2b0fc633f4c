//! Reads and writes `incidents.json`, the file in `--state` that holds the open incidents and their mitigations.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use super::mitigation_state::Mitigation;
use super::record::Incident;
use crate::storage::{read_versioned_json, replace_file};

const FILE_NAME: &str = "incidents.json";
const FORMAT_VERSION: u64 = 1;

#[derive(Default, Deserialize)]
pub struct StoredIncidents {
    pub incidents: Vec<Incident>,
    pub mitigations: Vec<Mitigation>,
    /// Whether the session with each BGP peer was up. This is only for `wireql mitigate`.
    pub sessions: BTreeMap<String, bool>,
}

impl StoredIncidents {
    /// A missing file is the same as a file with no incidents.
    pub fn load(directory: &Path) -> io::Result<StoredIncidents> {
        match read_versioned_json(&directory.join(FILE_NAME), FORMAT_VERSION) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(StoredIncidents::default()),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(io::Error::other(format!(
                "{error}. To start without it, move the file away. The open alerts will then open new incidents, and any \
                 other routes will be withdrawn"
            ))),
            result => result,
        }
    }
}

pub fn save<'a>(
    directory: &Path,
    incidents: impl Iterator<Item = &'a Incident>,
    mitigations: &[Mitigation],
    sessions: BTreeMap<String, bool>,
) -> io::Result<()> {
    let incidents: Vec<&Incident> = incidents.collect();
    let content =
        json!({ "version": FORMAT_VERSION, "incidents": incidents, "mitigations": mitigations, "sessions": sessions });
    replace_file(&directory.join(FILE_NAME), &serde_json::to_vec(&content)?)?;
    Ok(())
}
