//! A file of lines that may grow for months: it is rotated, follows a move, and takes a full disk in its stride.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tracing::{info, warn};

use crate::storage::identity;
use crate::types::time::{timestamp, wall_clock};

/// What is added to the name of a file that is set aside, which puts them in order of time.
const STAMP: &str = ".%Y%m%dT%H%M%S%.6fZ";

#[derive(Clone, Copy, Default)]
pub struct Rotation {
    pub most_bytes: Option<u64>,
    /// A file has what is written between two multiples of this, on the wall clock.
    pub period_ns: Option<i64>,
    /// How many older files are kept.
    pub kept: usize,
}

pub struct LogFile {
    path: PathBuf,
    file: File,
    /// What each file begins with.
    header: String,
    rotation: Rotation,
    written_at: i64,
    is_failing: bool,
    cannot_rotate: bool,
    /// The lines that could not be written.
    pub unwritten: Arc<AtomicU64>,
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

impl LogFile {
    /// A file that begins with another header is set aside.
    pub fn open(path: &Path, header: String, rotation: Rotation) -> io::Result<LogFile> {
        let file = append_to(path)?;
        let found = file.metadata()?;
        let written_at = jiff::Timestamp::try_from(found.modified()?).map_or(0, |time| time.as_nanosecond() as i64);
        // It is the file that is rotated, and not a link to it.
        let path = &if path.is_symlink() && found.is_file() { fs::canonicalize(path)? } else { path.into() };
        let unwritten = Arc::default();
        let mut log = LogFile {
            path: path.into(),
            file,
            header,
            rotation,
            written_at,
            is_failing: false,
            cannot_rotate: false,
            unwritten,
        };
        // A crash may have cut the last line short, and the next must not be joined to it.
        let mut last = *b"\n";
        if found.is_file() && found.len() > 0 {
            let _ = File::open(path).and_then(|file| file.read_exact_at(&mut last, found.len() - 1));
        }
        if last != *b"\n" {
            let _ = log.file.write_all(b"\n");
        }
        if !log.header.is_empty() && found.is_file() && found.len() > 0 {
            let mut first = Vec::new();
            BufReader::new(File::open(path)?).read_until(b'\n', &mut first)?;
            if first != log.header.as_bytes() {
                log.rotate()?;
            }
        }
        if log.file.metadata()?.len() == 0 {
            let header = log.header.clone();
            log.note(&header, |log| log.append_whole(header.as_bytes()));
        }
        Ok(log)
    }

    /// Takes whole lines. A full disk costs those that come meanwhile, and leaves no half of one.
    pub fn write(&mut self, lines: &str) {
        self.note(lines, |log| {
            log.prepare(lines.len() as u64)?;
            log.append_whole(lines.as_bytes())
        });
    }

    fn note(&mut self, lines: &str, write: impl FnOnce(&mut LogFile) -> io::Result<()>) {
        let error = write(self).err();
        self.unwritten.fetch_add(error.as_ref().map_or(0, |_| lines.matches('\n').count() as u64), Relaxed);
        match (std::mem::replace(&mut self.is_failing, error.is_some()), error) {
            (false, Some(error)) => warn!("cannot write to {}: {error}", self.path.display()),
            (true, None) => info!("{} is being written again", self.path.display()),
            _ => {}
        }
    }

    fn append_whole(&mut self, bytes: &[u8]) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        self.file.write_all(bytes).inspect_err(|_| drop(self.file.set_len(length)))
    }

    /// Makes the open file the right one for so many more bytes.
    fn prepare(&mut self, coming: u64) -> io::Result<()> {
        let (own, now) = (self.file.metadata()?, wall_clock());
        if !own.is_file() {
            return Ok(());
        }
        let Rotation { most_bytes, period_ns, .. } = self.rotation;
        let is_due = most_bytes.is_some_and(|most| own.len() + coming > most)
            || period_ns.is_some_and(|period| self.written_at / period != now / period);
        if fs::metadata(&self.path).map_or(true, |found| identity(&found) != identity(&own)) {
            // Another program has moved it away.
            self.file = append_to(&self.path)?;
        } else if is_due && own.len() > self.header.len() as u64 {
            let error = self.rotate().err();
            if let Some(error) = error.as_ref().filter(|_| !self.cannot_rotate) {
                warn!("cannot rotate {}, so it goes on growing: {error}", self.path.display());
            }
            self.cannot_rotate = error.is_some();
        }
        self.written_at = now;
        if self.file.metadata()?.len() == 0 { self.append_whole(self.header.clone().as_bytes()) } else { Ok(()) }
    }

    fn rotate(&mut self) -> io::Result<()> {
        let mut older = self.path.clone().into_os_string();
        older.push(timestamp(wall_clock()).strftime(STAMP).to_string());
        fs::rename(&self.path, older)?;
        self.file = append_to(&self.path)?;
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let is_older = |path: &PathBuf| {
            let stamp = path.file_name().and_then(|own| own.to_str()?.strip_prefix(&*name));
            stamp.is_some_and(|stamp| jiff::fmt::strtime::parse(STAMP, stamp).is_ok())
        };
        let folder = std::path::absolute(&self.path)?.with_file_name("");
        let mut all: Vec<_> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(is_older).collect();
        all.sort();
        all.iter().rev().skip(self.rotation.kept).try_for_each(fs::remove_file)
    }
}
