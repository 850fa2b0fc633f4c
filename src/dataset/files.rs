//! Opens the Parquet, CSV and JSON-lines files of `--read` as datasets, and finds their time columns.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tracing::warn;

use super::catalog::{Dataset, Location};
use super::text_import::{TypeEvidence, import_csv, import_json_lines};
use crate::packet::FileSchema;
use crate::packet::schema::field;
use crate::parquet_file::{ColumnDecoder, ParquetFile};
use crate::sql::physical::StoreSpec;
use crate::types::time::{MILLISECOND, SECOND, greatest_common_divisor};
use crate::types::{Column, Type};

/// The stream that has the rows of all the files.
const ALL_FILES: &str = "input";
/// The usual names of a time column, in order of preference.
const TIME_NAMES: [&str; 8] = ["timestamp", "@timestamp", "time", "ts", "time_ns", "time_ms", "datetime", "date"];
/// Directories are searched this deep, which is enough for a store and for Hive partitions.
const MAX_DIRECTORY_DEPTH: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileFormat {
    Parquet,
    Csv,
    JsonLines,
}

impl FileFormat {
    /// Returns the format that a file's extension stands for. A text file may end with `.gz` as well.
    pub fn of(path: &Path) -> Option<FileFormat> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        match name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.')?.1 {
            "parquet" | "pq" => Some(FileFormat::Parquet),
            "csv" | "tsv" => Some(FileFormat::Csv),
            "jsonl" | "ndjson" | "json" => Some(FileFormat::JsonLines),
            _ => None,
        }
    }

    /// Returns whether a path is a file of rows, or a directory that has nothing but such files, and so is not a capture.
    pub fn holds_rows(path: &Path) -> bool {
        let files = FileFormat::files_in(path);
        !files.is_empty() && files.iter().all(|file| FileFormat::of(file).is_some())
    }

    /// Returns the files that would be read for a path, or nothing if the path cannot be listed.
    pub fn files_in(path: &Path) -> Vec<PathBuf> {
        list_files(path, MAX_DIRECTORY_DEPTH).unwrap_or_default()
    }
}

/// Returns the files in or below `path`, without those whose names start with `.` or `_`.
fn list_files(path: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() || depth == 0 {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir()? {
        let entry = entry?;
        if !matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..]) {
            files.extend(list_files(&entry.path(), depth - 1)?);
        }
    }
    files.sort();
    Ok(files)
}

/// Some files, and what is known about their columns.
#[derive(Clone, Default)]
struct FileGroup {
    files: Vec<Arc<ParquetFile>>,
    columns: Vec<(String, TypeEvidence)>,
}

impl FileGroup {
    fn add(&mut self, other: FileGroup) {
        self.files.extend(other.files);
        for (name, evidence) in other.columns {
            match self.columns.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(&name)) {
                Some((_, known)) => known.merge(evidence),
                None => self.columns.push((name, evidence)),
            }
        }
    }
}

/// Returns a dataset for each distinct name among `paths`, without its extension, and the dataset `input` of all their rows.
pub fn open_files(paths: &[PathBuf], time_column: Option<&str>) -> Result<Vec<Dataset>, String> {
    let bytes_read = Arc::new(AtomicU64::new(0));
    let (mut named, mut all): (BTreeMap<String, FileGroup>, FileGroup) = Default::default();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let group = named.entry(name.split('.').next().unwrap_or_default().into()).or_default();
        for file in list_files(path, MAX_DIRECTORY_DEPTH).map_err(|error| cannot_read(path, error))? {
            let opened = open_file(&file, &bytes_read)?;
            all.add(opened.clone());
            group.add(opened);
        }
    }
    named.remove(ALL_FILES);
    let mut datasets = Vec::new();
    for (name, group) in &named {
        datasets.push(describe(name, group, time_column, &bytes_read)?);
    }
    // Files with different names may have different time columns. They can then be read only by their names.
    match describe(ALL_FILES, &all, time_column, &bytes_read) {
        Ok(dataset) => datasets.push(Dataset { is_traffic: true, ..dataset }),
        Err(error) if named.len() < 2 => return Err(error),
        Err(_) => {}
    }
    Ok(datasets)
}

fn cannot_read(path: &Path, error: impl std::fmt::Display) -> String {
    format!("cannot read {}: {error}", path.display())
}

fn open_file(path: &Path, bytes_read: &Arc<AtomicU64>) -> Result<FileGroup, String> {
    let open = |file: File| ParquetFile::open(path.into(), file, bytes_read).map(Arc::new);
    let imported = match FileFormat::of(path) {
        Some(FileFormat::Csv) => import_csv(path),
        Some(FileFormat::JsonLines) => import_json_lines(path),
        _ => {
            let file = open(File::open(path).map_err(|error| cannot_read(path, error))?)?;
            if !file.unreadable_columns.is_empty() {
                warn!(
                    "{}: no GSQL type can hold these columns: {}",
                    path.display(),
                    file.unreadable_columns.join(", ")
                );
            }
            // Other programs drop wireql's types when they copy a file, so the usual names of addresses restore them.
            let is_address = |name: &str| field::find(name).is_some_and(|index| field::type_of(index) == Type::Address);
            let columns = file.columns.iter().map(|column| {
                let is_text_address = file.layout.is_none() && column.ty == Type::String && is_address(&column.name);
                (column.name.clone(), TypeEvidence::of_type(if is_text_address { Type::Address } else { column.ty }))
            });
            return Ok(FileGroup { columns: columns.collect(), files: vec![file] });
        }
    };
    let (files, columns) = imported.map_err(|error| cannot_read(path, error))?;
    for (name, evidence) in &columns {
        if let Some(text) = evidence.text_among_numbers() {
            warn!("{}: `{name}` is read as text and not as numbers, because it has {text}", path.display());
        }
    }
    Ok(FileGroup { files: files.into_iter().map(open).collect::<Result<_, _>>()?, columns })
}

fn describe(
    name: &str,
    group: &FileGroup,
    time_name: Option<&str>,
    bytes_read: &Arc<AtomicU64>,
) -> Result<Dataset, String> {
    let mut columns: Vec<(String, Type)> =
        group.columns.iter().map(|(name, evidence)| (name.clone(), evidence.ty())).collect();
    let path = group.files.first().map_or(Path::new(name), |file| &file.path);
    let time_column = find_time_column(group, &columns, time_name).map_err(|reason| cannot_read(path, reason))?;
    let time_type = if group.columns[time_column].1.has_values() { columns[time_column].1 } else { Type::Timestamp };
    let unit_ns = if time_type == Type::Timestamp {
        1
    } else {
        let first = first_number(group, &columns[time_column])?;
        // Such a number may be a time since the start of a capture, but it may also be a spreadsheet's count of days.
        if let Some(first) = first.filter(|&first| first < 1e8 && name == ALL_FILES) {
            let column = &columns[time_column].0;
            warn!("{}: `{column}` starts at {first}, which is read as seconds since 1970", path.display());
        }
        first.map_or(SECOND, unit_of_unix_time)
    };
    columns[time_column].1 = if time_type == Type::Integer { Type::Integer } else { Type::Timestamp };

    let period_of = |file: &Arc<ParquetFile>| match (&file.layout, file.time_column()) {
        (Some(layout), Some(column)) if column.name.eq_ignore_ascii_case(&columns[time_column].0) => {
            layout.period_ns.max(1)
        }
        _ => 1,
    };
    let schema = FileSchema {
        name: name.into(),
        time_column,
        time_unit_ns: unit_ns,
        period_ns: group.files.iter().map(period_of).fold(0, greatest_common_divisor).max(1),
        // If the query had a column named `quality`, then the column that wireql added is `quality_2`.
        quality_column: columns.iter().rposition(|(name, _)| {
            name.trim_end_matches("_2") == StoreSpec::QUALITY_COLUMN
                && group.files.iter().all(|file| file.time_column().is_some())
        }),
        columns,
    };
    let location = Location::Files(group.files.clone(), bytes_read.clone());
    Ok(Dataset { schema, is_traffic: false, time_format: (time_type, unit_ns), location })
}

fn find_time_column(group: &FileGroup, columns: &[(String, Type)], chosen: Option<&str>) -> Result<usize, String> {
    let position = |name: &str| columns.iter().position(|(column, _)| column.eq_ignore_ascii_case(name));
    let is_usable = |&index: &usize| {
        let is_in_every_file =
            group.files.iter().all(|file| file.row_group_count() == 0 || file.column(&columns[index].0).is_some());
        let ty = columns[index].1;
        is_in_every_file && (ty == Type::Timestamp || ty.is_number() || !group.columns[index].1.has_values())
    };
    let names = |indexes: &[usize]| Vec::from_iter(indexes.iter().map(|&index| &*columns[index].0)).join(", ");
    let all = Vec::from_iter(0..columns.len());
    let unusable = |index: usize| {
        let example =
            group.columns[index].1.first_text.as_ref().map(|text| format!(", as it has {text}")).unwrap_or_default();
        format!(
            "`{}` cannot be the time column{example}; every row needs a time such as 2024-05-01T12:00:00Z, or a Unix time",
            columns[index].0
        )
    };
    if let Some(name) = chosen {
        let index =
            position(name).ok_or_else(|| format!("no column is named `{name}`; the columns are {}", names(&all)))?;
        return if is_usable(&index) { Ok(index) } else { Err(unusable(index)) };
    }
    let recorded = group.files.first().and_then(|file| position(&file.time_column()?.name));
    let usual: Vec<usize> = recorded.into_iter().chain(TIME_NAMES.into_iter().filter_map(position)).collect();
    let timestamps: Vec<usize> =
        all.iter().copied().filter(|index| columns[*index].1 == Type::Timestamp && is_usable(index)).collect();
    match (usual.iter().copied().find(is_usable), &timestamps[..], usual.first()) {
        (Some(index), ..) | (None, &[index], None) => Ok(index),
        (None, _, Some(&index)) => Err(unusable(index) + "; or choose another column with --time-column"),
        (None, [], None) => Err(format!("it has no time column; choose one of {} with --time-column", names(&all))),
        (None, _, None) => {
            Err(format!("it has several time columns; choose one of {} with --time-column", names(&timestamps)))
        }
    }
}

/// Judges the unit of a Unix time by its size. The ranges do not overlap between 1974 and 2105.
fn unit_of_unix_time(time: f64) -> i64 {
    let limits = [(1e11, SECOND), (1e14, MILLISECOND), (1e17, 1000)];
    limits.into_iter().find(|&(limit, _)| time < limit).map_or(1, |(_, unit_ns)| unit_ns)
}

fn first_number(group: &FileGroup, (name, ty): &(String, Type)) -> Result<Option<f64>, String> {
    let mut first = Column::default();
    for file in &group.files {
        if let Some(row_group) = (0..file.row_group_count()).find(|&row_group| file.rows_in(row_group) > 0) {
            ColumnDecoder::new(file, row_group, file.column(name), *ty)?.read(1, &mut first)?;
            return Ok(Some(first.f64_at(0)));
        }
    }
    Ok(None)
}
