//! The folder of `--state`: the open alerts and the silences, and the requests that operators leave for the service.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::rule::{AlertInstance, AlertKey};
use crate::sql::physical::SEVERITIES;
use crate::storage::replace_file;
use crate::types::hash;

const VERSION: u64 = 1;
const FILE: &str = "alerts.json";
const REQUESTS: &str = "requests";

#[derive(Default, Serialize, Deserialize)]
pub struct StoredAlerts {
    pub open: Vec<StoredAlert>,
    pub silences: Vec<Silence>,
    /// The time of the latest raise or clear.
    #[serde(default)]
    pub told_until: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredAlert {
    pub alert: String,
    pub severity: usize,
    pub key: AlertKey,
    pub case: AlertInstance,
}

/// It covers the keys of one alert that have all of these values.
#[derive(Clone, Serialize, Deserialize)]
pub struct Silence {
    pub alert: String,
    pub values: Vec<String>,
    pub until: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperatorRequest {
    Clear { id: String },
    Silence(Silence),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

pub struct AlertStore {
    folder: PathBuf,
    /// Held by the one service that may write.
    _lock: Option<File>,
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> io::Result<T> {
    let bytes = fs::read(path)?;
    let damaged = |error| io::Error::other(format!("{} is damaged: {error}", path.display()));
    match serde_json::from_slice::<Versioned<serde::de::IgnoredAny>>(&bytes).map_err(damaged)?.version {
        VERSION => Ok(serde_json::from_slice::<Versioned<T>>(&bytes).map_err(damaged)?.content),
        version => {
            Err(io::Error::other(format!("{} has version {version}, and this wireql reads {VERSION}", path.display())))
        }
    }
}

fn replace(path: &Path, content: impl Serialize) -> io::Result<()> {
    replace_file(path, &serde_json::to_vec(&Versioned { version: VERSION, content })?).map(drop)
}

impl AlertStore {
    /// For looking, and for leaving requests.
    pub fn at(folder: &Path) -> io::Result<AlertStore> {
        fs::read_dir(folder.join(REQUESTS)).map(|_| AlertStore { folder: folder.into(), _lock: None })
    }

    pub fn own(folder: &Path) -> io::Result<AlertStore> {
        fs::create_dir_all(folder.join(REQUESTS))?;
        let lock = File::create(folder.join("lock"))?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Err(io::Error::other("another wireql is using it")),
            locked => Ok(locked.map(|()| AlertStore { folder: folder.into(), _lock: Some(lock) })?),
        }
    }

    pub fn load(&self) -> io::Result<StoredAlerts> {
        match read::<StoredAlerts>(&self.folder.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(StoredAlerts::default()),
            Ok(stored) if stored.open.iter().any(|open| open.severity >= SEVERITIES.len()) => {
                Err(io::Error::other(format!("{FILE} is damaged: it has an unknown severity")))
            }
            read => read,
        }
    }

    pub fn save(&self, stored: &StoredAlerts) -> io::Result<()> {
        replace(&self.folder.join(FILE), stored)
    }

    /// Their names put requests in order of time.
    pub fn leave(&self, request: &OperatorRequest, now: i64) -> io::Result<()> {
        replace(&self.folder.join(REQUESTS).join(format!("{now:020}-{:016x}.json", hash::random_seed())), request)
    }

    /// Each is given only once, even if it cannot be read.
    pub fn take_requests(&self) -> Vec<io::Result<OperatorRequest>> {
        let entries =
            fs::read_dir(self.folder.join(REQUESTS)).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut paths: Vec<_> =
            entries.filter(|path| path.extension().is_some_and(|ending| ending == "json")).collect();
        paths.sort();
        paths.iter().filter_map(|path| Some(read(path)).filter(|_| fs::remove_file(path).is_ok())).collect()
    }
}

impl Silence {
    pub fn covers(&self, alert: &str, key: &AlertKey, time: i64) -> bool {
        time < self.until
            && self.alert.eq_ignore_ascii_case(alert)
            && self.values.iter().all(|value| key.contains(value))
    }
}
