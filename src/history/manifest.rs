//! `_store.json`, which describes a store. The serialised names must not change.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::data_file::DataFile;
use super::interval_set::IntervalSet;
use crate::parquet_file::{ColumnLayout, FileColumn, FileLayout, ParquetFile};
use crate::storage::{read_versioned_json, replace_file};
use crate::types::time::{Interval, SECOND, START, greatest_common_divisor};
use crate::types::{Quality, Type};

/// Spark and DuckDB take no notice of a file whose name starts with an underscore.
const FILE_NAME: &str = "_store.json";
const VERSION: u64 = 1;
/// Beyond this number of inexact intervals, the oldest are merged, together with the exact times between them.
const MAX_INEXACT_INTERVALS: usize = 4096;

/// Two captures that follow each other never meet exactly. A hole or an overlap of up to this length is therefore ignored.
pub const BOUNDARY_TOLERANCE_NS: i64 = SECOND;

/// A time whose stored rows are not exact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inexact {
    pub times: Interval,
    pub quality: Quality,
    /// If this list is not empty, the quality applies only to a query that reads one of these columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folded_columns: Vec<String>,
}

/// A time between a store's first and last window for which nothing is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub times: Interval,
    pub reason: String,
}

/// The last window of a run, which the end of the input has cut short. A later run that has more of it replaces it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CutWindow {
    pub covered: Interval,
    pub sequence: u64,
    pub files: Vec<DataFile>,
}

/// The part of the latest commit that may not have happened yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PendingRenames {
    pub added: Vec<DataFile>,
    pub removed: Vec<DataFile>,
    /// The times that only `added` covers.
    pub covered: IntervalSet,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    version: u64,
    /// The number of commits so far.
    pub(super) sequence: u64,
    pub keep_ns: i64,
    /// The current columns, followed by the columns that only older files have.
    pub columns: Vec<ColumnLayout>,
    pub time_column: String,
    /// Every row's time is a multiple of this length.
    pub period_ns: i64,
    /// The times whose rows have been stored.
    pub covered: IntervalSet,
    /// The times that the files span. A reader notices by them that someone has removed a file.
    #[serde(default)]
    pub(super) with_files: IntervalSet,
    pub inexact: Vec<Inexact>,
    /// The gaps whose cause is known.
    pub(super) explained_gaps: Vec<Gap>,
    pub(super) cut_window: Option<CutWindow>,
    pub(super) pending: Option<PendingRenames>,
}

impl Manifest {
    pub(super) fn empty() -> Manifest {
        Manifest {
            version: VERSION,
            sequence: 0,
            keep_ns: 0,
            columns: Vec::new(),
            time_column: String::new(),
            period_ns: 0,
            covered: IntervalSet::default(),
            with_files: IntervalSet::default(),
            inexact: Vec::new(),
            explained_gaps: Vec::new(),
            cut_window: None,
            pending: None,
        }
    }

    pub fn has_rows(&self) -> bool {
        self.with_files.hull().is_some()
    }

    /// Reads the manifest in a store's directory. Returns `None` if there is none.
    pub fn load(store: &Path) -> io::Result<Option<Manifest>> {
        let manifest: Manifest = match read_versioned_json(&store.join(FILE_NAME), VERSION) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            result => result?,
        };
        if manifest.period_ns < 1
            || !manifest.columns.contains(&ColumnLayout::new(&manifest.time_column, Type::Timestamp))
        {
            return Err(io::Error::other(format!(
                "{} is damaged: it has no time column",
                store.join(FILE_NAME).display()
            )));
        }
        Ok(Some(manifest))
    }

    pub(super) fn save(&self, store: &Path) -> io::Result<()> {
        std::fs::create_dir_all(store)?;
        replace_file(&store.join(FILE_NAME), &serde_json::to_vec(self)?).map(drop)
    }

    /// Adopts the columns of new files. A column may be added or dropped, and may change between integer and float.
    pub fn merge_layout(&mut self, layout: &FileLayout) -> Result<(), String> {
        let mut columns = layout.columns.clone();
        for old in self.columns.iter().filter(|old| !old.is_named(&self.time_column)) {
            match columns.iter_mut().find(|new| new.is_named(&old.name)) {
                None => columns.push(old.clone()),
                Some(new) if new.ty == old.ty => {}
                Some(new) if new.ty.is_number() && old.ty.is_number() => new.ty = Type::Float,
                Some(new) => {
                    let (name, old_type, new_type) = (&new.name, old.ty.with_article(), new.ty.with_article());
                    return Err(format!(
                        "the column `{name}` is stored as {old_type}, and is now {new_type}; give it a new name"
                    ));
                }
            }
        }
        self.columns = columns;
        self.time_column = layout.time_column.clone().unwrap_or_default();
        let period_ns = greatest_common_divisor(self.period_ns, layout.period_ns);
        if std::mem::replace(&mut self.period_ns, period_ns) != period_ns {
            // The old files now appear to span less time.
            self.with_files = IntervalSet::default();
        }
        Ok(())
    }

    /// Finds a column in one of the store's files. The time column of an older file may have another name.
    pub fn column_in<'a>(&self, file: &'a ParquetFile, name: &str) -> Option<&'a FileColumn> {
        if name == self.time_column { file.time_column() } else { file.column(name) }
    }

    pub(super) fn add_inexact(&mut self, new: Inexact) {
        let can_merge = |old: &&mut Inexact| {
            (old.quality, &old.folded_columns) == (new.quality, &new.folded_columns)
                && old.times.from <= new.times.to
                && new.times.from <= old.times.to
        };
        match self.inexact.iter_mut().rfind(can_merge) {
            Some(old) => old.times = old.times.hull(new.times),
            None => self.inexact.push(new),
        }
        if self.inexact.len() > MAX_INEXACT_INTERVALS {
            let oldest = self.inexact.remove(0);
            let next = &mut self.inexact[0];
            (next.times, next.quality) = (next.times.hull(oldest.times), next.quality.max(oldest.quality));
            next.folded_columns.clear();
        }
    }

    /// Forgets the times before `time`, whose rows have been deleted.
    pub(super) fn expire_before(&mut self, time: i64) {
        self.covered.remove(Interval { from: START, to: time });
        self.inexact.retain(|inexact| inexact.times.to > time);
        self.explained_gaps.retain(|gap| gap.times.to > time);
    }

    /// Turns the times whose files are not among `present` into gaps.
    pub(super) fn note_missing_files(&mut self, present: impl Iterator<Item = DataFile>) {
        let mut missing = self.with_files.clone();
        present.for_each(|file| missing.remove(file.windows(self.period_ns)));
        for times in missing.iter() {
            self.covered.remove(times);
            self.explained_gaps.insert(0, Gap { times, reason: "its file has been removed".into() });
        }
    }

    pub fn gaps(&self) -> Vec<Gap> {
        let explain = |times: Interval| {
            let explained = self.explained_gaps.iter().find(|gap| gap.times.overlaps(times));
            Gap { times, reason: explained.map_or("wireql was not storing", |gap| &gap.reason).into() }
        };
        self.covered.holes().filter(|hole| hole.length_ns() > BOUNDARY_TOLERANCE_NS).map(explain).collect()
    }
}
