//! Turns the files and folders of `-r` into one capture.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;

use super::chunk::{ChunkCursor, ReadError};
use super::merge::{self, Member, Merge};
use super::open::{CaptureFile, FileError};
use super::record_reader::RecordReader;
use super::regular_file::ReadProgress;
use crate::capture::filter::PcapFilter;
use crate::storage::identity;

/// What is worth telling about the files, and is no failure.
#[derive(Debug, thiserror::Error)]
pub enum InputWarning {
    #[error("{name} was passed over: {reason}{}", if *others > 0 { format!("; so were {others} more") } else { "".into() })]
    Skipped { name: String, reason: FileError, others: usize },
    #[error("{name}: {cut}")]
    Cut { name: String, cut: ReadError },
    #[error("{name} records that {packets} packets were dropped while it was captured")]
    Drops { name: String, packets: u64 },
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read {name}: {error}")]
pub struct InputError {
    name: String,
    error: FileError,
}

impl InputWarning {
    /// Sends those on a file that has been read as far as it can be. Gives back an error that is a failure.
    pub fn at_end(
        name: &str,
        cursor: &ChunkCursor,
        error: Option<ReadError>,
        to: &Sender<InputWarning>,
    ) -> Result<(), ReadError> {
        if let packets @ 1.. = cursor.format.recorded_drops() {
            let _ = to.send(InputWarning::Drops { name: name.into(), packets });
        }
        match error {
            Some(cut) if cut.is_ordinary() => drop(to.send(InputWarning::Cut { name: name.into(), cut })),
            Some(error) => return Err(error),
            None => {}
        }
        Ok(())
    }
}

/// The files that the arguments name, and for each whether it was only found in a folder.
pub fn list(paths: &[PathBuf]) -> Result<Vec<(PathBuf, bool)>, InputError> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for path in paths {
        if path != "-" && path.is_dir() {
            add_folder(path, &mut files, &mut seen).map_err(|error| unreadable(path, error.into()))?;
        } else {
            files.push((path.clone(), false));
        }
    }
    Ok(files)
}

/// A link such as `current.pcap` names a file a second time, and a link to a folder may make a loop.
fn add_folder(folder: &Path, files: &mut Vec<(PathBuf, bool)>, seen: &mut HashSet<(u64, u64)>) -> io::Result<()> {
    if !seen.insert(identity(&folder.metadata()?)) {
        return Ok(());
    }
    let mut entries = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    // So that `9` comes before `10`, where packets have the same time.
    entries.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    for path in entries {
        match path.metadata().ok() {
            Some(metadata) if metadata.is_dir() => add_folder(&path, files, seen)?,
            Some(metadata) if metadata.is_file() && seen.insert(identity(&metadata)) => files.push((path, true)),
            _ => {}
        }
    }
    Ok(())
}

fn unreadable(path: &Path, error: FileError) -> InputError {
    InputError { name: CaptureFile::name_of(path), error }
}

/// Checks every file, so that a wrong one is found before any packet is read.
pub fn open(
    paths: &[PathBuf],
    filter: Option<&PcapFilter>,
    remarks: &Sender<InputWarning>,
) -> Result<CaptureFile, InputError> {
    let open =
        |path: &Path| CaptureFile::open(path, &ReadProgress::default(), true).and_then(|f| f.check(filter).map(|()| f));
    let files = list(paths)?;
    if let [(path, _)] = &files[..] {
        return open(path).map_err(|error| unreadable(path, error));
    }
    let (mut members, mut size, mut skipped) = (Vec::new(), Some(0), Vec::new());
    for (path, is_found) in files {
        let file = match open(&path) {
            Ok(file) => file,
            // The newest of some rotated files may have nothing in it yet.
            Err(reason @ (FileError::Empty | FileError::CutHeader | FileError::CutPacked)) => {
                skipped.push((path, reason));
                continue;
            }
            Err(reason @ FileError::NotCapture) if is_found => {
                skipped.push((path, reason));
                continue;
            }
            Err(error) => return Err(unreadable(&path, error)),
        };
        size = size.zip(file.size).map(|(sum, size)| sum + size);
        let stored = path.metadata().ok().filter(|_| file.size.is_some() && path != Path::new("-"));
        let mut records = Box::new(RecordReader::new(file));
        let first = merge::turn(&mut records).unwrap_or(merge::LAST_TURN);
        members.push((first, stored.map_or(Member::Piped(records), |metadata| Member::Closed(path, metadata))));
    }
    if members.is_empty() {
        return Err(match skipped.into_iter().next().filter(|_| !paths[0].is_dir()) {
            Some((path, reason)) => unreadable(&path, reason),
            None => unreadable(&paths[0], FileError::NoCaptures),
        });
    }
    let others = skipped.len().saturating_sub(1);
    if let Some((path, reason)) = skipped.into_iter().next() {
        let _ = remarks.send(InputWarning::Skipped { name: CaptureFile::name_of(&path), reason, others });
    }
    let (name, progress) = (format!("the merge of {} files", members.len()), ReadProgress::default());
    Ok(CaptureFile::of_pcapng(name, Box::new(Merge::new(members, progress.clone(), remarks.clone())), size, progress))
}
