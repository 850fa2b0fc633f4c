//! Opens a consistent view of a store for a query, without a lock, while another process may be writing.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::data_file::DataFile;
use super::manifest::Manifest;
use crate::types::time::Interval;

const MAX_ATTEMPTS: usize = 200;
const RETRY_DELAY: Duration = Duration::from_millis(10);

/// Returns the name and the manifest of each store in a history directory, in order of name.
pub fn list_stores(root: &Path) -> io::Result<Vec<(String, Manifest)>> {
    let mut stores = Vec::new();
    for entry in root.read_dir()? {
        let entry = entry?;
        // A file system's root has a `lost+found` that only root can read.
        let name = entry
            .file_name()
            .into_string()
            .ok()
            .filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
        if let Some(name) = name
            && let Some(manifest) = Manifest::load(&entry.path())?
        {
            stores.push((name, manifest));
        }
    }
    stores.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(stores)
}

/// One open file of a store. It stays readable even if a compaction or the retention deletes it.
pub struct OpenFile {
    pub path: PathBuf,
    pub file: File,
    pub times: Interval,
    pub bytes: u64,
}

pub struct StoreSnapshot {
    pub manifest: Manifest,
    /// The files that overlap the requested times, in order of time.
    pub files: Vec<OpenFile>,
}

impl StoreSnapshot {
    pub fn open(store: &Path, times: Interval) -> io::Result<StoreSnapshot> {
        // A year of history can have more files than the usual soft limit allows.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        for _ in 0..MAX_ATTEMPTS {
            match StoreSnapshot::try_open(store, times) {
                Ok(Some(snapshot)) => return Ok(snapshot),
                Err(error) if error.kind() != io::ErrorKind::NotFound || !store.exists() => return Err(error),
                _ => std::thread::sleep(RETRY_DELAY),
            }
        }
        Err(io::Error::other("its files keep changing"))
    }

    /// Returns `None` if the store has changed in the meantime.
    fn try_open(store: &Path, times: Interval) -> io::Result<Option<StoreSnapshot>> {
        let directories = day_directories(store)?;
        let Some(mut manifest) = Manifest::load(store)? else { return Ok(None) };
        let mut listed = DataFile::list(store)?;
        let arriving = manifest.pending.as_ref().map(|renames| renames.added.clone()).unwrap_or_default();
        manifest.note_missing_files(listed.iter().copied().chain(arriving));
        if let Some(renames) = &manifest.pending {
            if renames.added.iter().all(|file| listed.contains(file)) {
                listed.retain(|file| renames.added.contains(file) || !renames.removed.contains(file));
            } else {
                listed.retain(|file| !renames.added.contains(file) || renames.removed.contains(file));
                renames.covered.iter().for_each(|times| manifest.covered.remove(times));
            }
        }
        let mut files = Vec::new();
        for data_file in listed.into_iter().filter(|file| file.times().overlaps(times)) {
            let path = data_file.path(store);
            let file = File::open(&path)?;
            files.push(OpenFile { bytes: file.metadata()?.len(), path, file, times: data_file.times() });
        }
        let is_unchanged = Manifest::load(store)?.is_some_and(|later| later.sequence == manifest.sequence)
            && day_directories(store)? == directories;
        Ok(is_unchanged.then_some(StoreSnapshot { manifest, files }))
    }
}

/// Returns the identity and the time of the last change of each day's directory, which a compaction replaces.
fn day_directories(store: &Path) -> io::Result<Vec<(u64, SystemTime)>> {
    let mut directories = Vec::new();
    for entry in store.read_dir()? {
        let metadata = entry?.metadata()?;
        if metadata.is_dir() {
            directories.push((metadata.ino(), metadata.modified()?));
        }
    }
    directories.sort();
    Ok(directories)
}
