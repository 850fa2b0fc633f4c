//! An append-only file of lines, for a service that runs for months.
//!
//! - The file is rotated by size or by time. A rotated file has a name such as `rows.csv.20231114T221520.000000Z`.
//! - If another program, such as logrotate, moves or deletes the file, the next write creates a new file.
//! - If the disk is full, lines are dropped and counted until there is space again. No partial line is left behind.
//!
//! A path that is not a regular file, such as a pipe or `/dev/stdout`, is written without rotation.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tracing::{info, warn};

use crate::storage::file_id;
use crate::types::time::{timestamp, wall_clock};

/// The format of the suffix of a rotated file. With this format, the names sort in order of time.
const ROTATED_SUFFIX_FORMAT: &str = ".%Y%m%dT%H%M%S%.6fZ";

/// When to rotate a file, and how many rotated files to keep.
#[derive(Clone, Copy, Default)]
pub struct Rotation {
    /// The file is rotated before a write that would make it larger than this (`--rotate-size`).
    pub max_bytes: Option<u64>,
    /// The file is rotated at the first write after each multiple of this period on the wall clock (`--rotate-every`).
    pub period_ns: Option<i64>,
    /// The number of rotated files to keep (`--rotate-keep`).
    pub max_rotated_files: usize,
}

/// An open file of `--output` or `--events`.
pub struct LogFile {
    path: PathBuf,
    file: File,
    /// The text at the start of every file, such as a CSV header. The header may be empty.
    header: String,
    rotation: Rotation,
    /// The time of the last write on the wall clock, which starts as the file's modification time.
    last_write_ns: i64,
    /// Whether the last write failed. A failure is logged once, and so is the recovery.
    is_write_failing: bool,
    /// Whether the last rotation failed. Consecutive failures are logged once.
    is_rotation_failing: bool,
    /// The number of lines that could not be written.
    pub dropped_lines: Arc<AtomicU64>,
}

impl LogFile {
    /// Opens a file for appending. An existing file that begins with a different header is rotated first.
    pub fn open(path: &Path, header: String, rotation: Rotation) -> io::Result<LogFile> {
        let file = open_for_append(path)?;
        let metadata = file.metadata()?;
        let modified = jiff::Timestamp::try_from(metadata.modified()?);
        // Rotation must rename the file itself, and not a symbolic link to the file.
        let path = if path.is_symlink() && metadata.is_file() { fs::canonicalize(path)? } else { path.into() };
        let mut log = LogFile {
            path,
            file,
            header,
            rotation,
            last_write_ns: modified.map_or(0, |time| time.as_nanosecond() as i64),
            is_write_failing: false,
            is_rotation_failing: false,
            dropped_lines: Arc::default(),
        };
        if metadata.is_file() && metadata.len() > 0 {
            log.terminate_last_line(metadata.len());
            if !log.header.is_empty() && read_first_line(&log.path)? != log.header.as_bytes() {
                log.rotate()?;
            }
        }
        if log.file.metadata()?.len() == 0 {
            let result = append_all_or_nothing(&log.file, &log.header);
            log.record_result(result, &log.header.clone());
        }
        Ok(log)
    }

    /// Appends complete lines. If the write fails, all of these lines are dropped and counted.
    pub fn write(&mut self, lines: &str) {
        let result = self.prepare_file(lines.len() as u64).and_then(|()| append_all_or_nothing(&self.file, lines));
        self.record_result(result, lines);
    }

    /// Appends a newline if a crash has truncated the last line, so that the next line is not joined to that line.
    fn terminate_last_line(&mut self, file_len: u64) {
        let mut last_byte = [0];
        let result = File::open(&self.path).and_then(|file| file.read_exact_at(&mut last_byte, file_len - 1));
        if result.is_ok() && last_byte != *b"\n" {
            let _ = self.file.write_all(b"\n");
        }
    }

    /// Counts the lines of a failed write, and logs when writes begin to fail or succeed again.
    fn record_result(&mut self, result: io::Result<()>, lines: &str) {
        match &result {
            Ok(()) if self.is_write_failing => info!("{} is being written again", self.path.display()),
            Ok(()) => {}
            Err(error) => {
                self.dropped_lines.fetch_add(lines.matches('\n').count() as u64, Relaxed);
                if !self.is_write_failing {
                    warn!("cannot write to {}: {error}", self.path.display());
                }
            }
        }
        self.is_write_failing = result.is_err();
    }

    /// Reopens or rotates the file if necessary before a write of `new_bytes`, and writes the header of a new file.
    fn prepare_file(&mut self, new_bytes: u64) -> io::Result<()> {
        let metadata = self.file.metadata()?;
        if !metadata.is_file() {
            return Ok(());
        }
        let now = wall_clock();
        let is_at_path = fs::metadata(&self.path).is_ok_and(|at_path| file_id(&at_path) == file_id(&metadata));
        let has_lines = metadata.len() > self.header.len() as u64;
        if !is_at_path {
            // Another program has moved or deleted the file.
            self.file = open_for_append(&self.path)?;
        } else if has_lines && self.is_rotation_due(metadata.len() + new_bytes, now) {
            self.rotate_or_warn();
        }
        self.last_write_ns = now;
        if self.file.metadata()?.len() == 0 {
            append_all_or_nothing(&self.file, &self.header)?;
        }
        Ok(())
    }

    fn is_rotation_due(&self, len_after_write: u64, now: i64) -> bool {
        let is_too_large = self.rotation.max_bytes.is_some_and(|max_bytes| len_after_write > max_bytes);
        let is_new_period = self.rotation.period_ns.is_some_and(|period| self.last_write_ns / period != now / period);
        is_too_large || is_new_period
    }

    /// Rotates the file. After a failure, writing continues, because an oversized file is better than lost lines.
    fn rotate_or_warn(&mut self) {
        let result = self.rotate();
        if let Err(error) = &result
            && !self.is_rotation_failing
        {
            warn!("cannot rotate {}, so the file will continue to grow: {error}", self.path.display());
        }
        self.is_rotation_failing = result.is_err();
    }

    /// Renames the file, opens an empty file in its place, and deletes the oldest rotated files.
    fn rotate(&mut self) -> io::Result<()> {
        let mut rotated_path = self.path.clone().into_os_string();
        rotated_path.push(timestamp(wall_clock()).strftime(ROTATED_SUFFIX_FORMAT).to_string());
        fs::rename(&self.path, rotated_path)?;
        self.file = open_for_append(&self.path)?;
        for expired in self.rotated_files()?.iter().rev().skip(self.rotation.max_rotated_files) {
            fs::remove_file(expired)?;
        }
        Ok(())
    }

    /// Returns the paths of this file's rotated files, oldest first.
    fn rotated_files(&self) -> io::Result<Vec<PathBuf>> {
        let base_name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let is_rotated = |path: &PathBuf| {
            let suffix = path.file_name().and_then(|name| name.to_str()?.strip_prefix(&*base_name));
            suffix.is_some_and(|suffix| jiff::fmt::strtime::parse(ROTATED_SUFFIX_FORMAT, suffix).is_ok())
        };
        let directory = std::path::absolute(&self.path)?.with_file_name("");
        let mut paths: Vec<PathBuf> =
            fs::read_dir(directory)?.flatten().map(|entry| entry.path()).filter(is_rotated).collect();
        paths.sort();
        Ok(paths)
    }
}

fn open_for_append(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// Returns the first line of a file, including its newline.
fn read_first_line(path: &Path) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    BufReader::new(File::open(path)?).read_until(b'\n', &mut line)?;
    Ok(line)
}

/// Appends `text`. If the write fails partway, truncates the file to its previous length.
fn append_all_or_nothing(mut file: &File, text: &str) -> io::Result<()> {
    let previous_len = file.metadata()?.len();
    let result = file.write_all(text.as_bytes());
    if result.is_err() {
        let _ = file.set_len(previous_len);
    }
    result
}
