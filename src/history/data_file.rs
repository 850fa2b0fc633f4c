//! The names of a store's Parquet files, which say what times each file holds.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::types::time::{DAY, Interval, SECOND, timestamp};

/// A file named `FROM_TO_LEVEL_N.parquet`. The times of its rows lie from `FROM` up to `TO`, in seconds since 1970, and
/// within one day in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DataFile {
    pub from: u32,
    pub to: u32,
    /// How many compactions the rows have been through.
    pub level: u32,
    /// The number of the commit that wrote the newest rows.
    pub sequence: u64,
}

impl DataFile {
    /// Names the file for rows from the time `first` to the time `last`, both included.
    pub fn for_rows(first: i64, last: i64, sequence: u64) -> DataFile {
        let seconds = |time: i64| (time / SECOND).clamp(0, i64::from(u32::MAX - 1)) as u32;
        DataFile { from: seconds(first), to: seconds(last) + 1, level: 0, sequence }
    }

    fn parse(name: &str) -> Option<DataFile> {
        let parts: Vec<&str> = name.strip_suffix(".parquet")?.split('_').collect();
        let [from, to, level, sequence] = parts[..] else { return None };
        Some(DataFile {
            from: from.parse().ok()?,
            to: to.parse().ok()?,
            level: level.parse().ok()?,
            sequence: sequence.parse().ok()?,
        })
    }

    pub fn name(self) -> String {
        format!("{}_{}_{}_{}.parquet", self.from, self.to, self.level, self.sequence)
    }

    /// Returns the times from the start of the first window to the end of the last.
    pub fn windows(self, period_ns: i64) -> Interval {
        let Interval { from, to } = self.times();
        Interval { from, to: to.saturating_add((period_ns - SECOND).max(0)) }
    }

    pub fn times(self) -> Interval {
        Interval { from: i64::from(self.from) * SECOND, to: i64::from(self.to) * SECOND }
    }

    /// Returns the number of the file's day since 1970.
    pub fn day(self) -> i64 {
        self.times().from / DAY
    }

    pub fn day_directory(self, store: &Path) -> PathBuf {
        store.join(timestamp(self.times().from).strftime("date=%Y-%m-%d").to_string())
    }

    pub fn path(self, store: &Path) -> PathBuf {
        self.day_directory(store).join(self.name())
    }

    /// Lists the files of a store in order of time. Files with other names are ignored.
    pub fn list(store: &Path) -> io::Result<Vec<DataFile>> {
        let mut files = Vec::new();
        for day in store.read_dir()? {
            let day = day?;
            if day.file_name().as_encoded_bytes().starts_with(b"date=") {
                for entry in day.path().read_dir()? {
                    let path = entry?.path();
                    let file = path.file_name().and_then(|name| DataFile::parse(name.to_str()?));
                    files.extend(file.filter(|file| file.path(store) == path));
                }
            }
        }
        files.sort();
        Ok(files)
    }
}
