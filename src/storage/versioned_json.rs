//! Reads a JSON object that has a `version` member.

use std::path::Path;
use std::{fs, io};

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Deserialize)]
struct Header {
    version: u64,
}

/// Reads a JSON file. The version is checked first, so that a file in a newer format is not reported as corrupt.
///
/// The error for a corrupt file has the kind [`io::ErrorKind::InvalidData`].
pub fn read_versioned_json<T: DeserializeOwned>(path: &Path, supported_version: u64) -> io::Result<T> {
    let bytes = fs::read(path)?;
    let corrupt = |error| io::Error::new(io::ErrorKind::InvalidData, format!("{} is damaged: {error}", path.display()));
    let Header { version } = serde_json::from_slice(&bytes).map_err(corrupt)?;
    if version != supported_version {
        return Err(io::Error::other(format!(
            "{} has version {version}, but this release of wireql reads only version {supported_version}",
            path.display()
        )));
    }
    serde_json::from_slice(&bytes).map_err(corrupt)
}
