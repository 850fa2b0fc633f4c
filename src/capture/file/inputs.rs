//! Turns the files and directories of `-r` into a single capture.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;

use super::error::FileError;
use super::multiple::{FileSeries, PendingFile};
use super::open::{CaptureFile, DescriptorUse, display_name};
use super::regular_file::ReadProgress;
use super::warning::InputWarning;
use crate::capture::filter::PcapFilter;
use crate::storage::{FileId, file_id};

/// A failure to open one of the inputs.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {name}: {error}")]
pub struct InputError {
    name: String,
    error: FileError,
}

impl InputError {
    fn new(path: &Path, error: FileError) -> InputError {
        InputError { name: display_name(path), error }
    }
}

/// A file to read.
pub struct InputFile {
    pub path: PathBuf,
    /// Whether the file was found in a directory, as opposed to being named by the user.
    is_from_directory: bool,
}

/// Opens the files and directories in `paths` as one capture. Several files are merged in time order.
///
/// Every file is opened and checked here, so that a bad file is reported before any packet is processed.
pub fn open(
    paths: &[PathBuf],
    filter: Option<&PcapFilter>,
    warnings: &Sender<InputWarning>,
) -> Result<CaptureFile, InputError> {
    let files = list(paths)?;
    if let [InputFile { path, .. }] = &files[..] {
        return open_and_check(path, filter).map_err(|error| InputError::new(path, error));
    }

    let mut pending = Vec::new();
    let mut skipped = Vec::new();
    // The total is unknown if any input is a pipe.
    let mut total_size = Some(0);
    for input in files {
        match open_and_check(&input.path, filter) {
            Ok(file) => {
                total_size = total_size.zip(file.size).map(|(total, size)| total + size);
                pending.push(PendingFile::new(input.path, file));
            }
            Err(error) if can_skip(&input, &error) => skipped.push(InputError::new(&input.path, error)),
            Err(error) => return Err(InputError::new(&input.path, error)),
        }
    }

    let other_skipped = skipped.len().saturating_sub(1);
    let first_skipped = skipped.into_iter().next();
    if pending.is_empty() {
        return Err(match first_skipped {
            Some(error) if !paths[0].is_dir() => error,
            _ => InputError::new(&paths[0], FileError::NoCaptures),
        });
    }
    if let Some(InputError { name, error }) = first_skipped {
        let _ = warnings.send(InputWarning::Skipped { name, reason: error, others: other_skipped });
    }

    let name = format!("the merge of {} files", pending.len());
    let progress = ReadProgress::default();
    let input = FileSeries::or_merge(pending, progress.clone(), warnings.clone());
    Ok(CaptureFile::from_pcapng_stream(name, input, total_size, progress))
}

fn open_and_check(path: &Path, filter: Option<&PcapFilter>) -> Result<CaptureFile, FileError> {
    let file = CaptureFile::open(path, &ReadProgress::default(), DescriptorUse::KeepOpen)?;
    if let Some(filter) = filter {
        file.check_filter(filter)?;
    }
    Ok(file)
}

/// Returns whether one of several files can be skipped with a warning after this error.
fn can_skip(input: &InputFile, error: &FileError) -> bool {
    match error {
        // The newest of a series of rotated files may not have been written yet.
        FileError::Empty | FileError::TruncatedHeader | FileError::TruncatedCompression => true,
        FileError::NotCapture => input.is_from_directory,
        _ => false,
    }
}

/// Lists the files that `paths` names. Each directory is replaced by the files in it and in its subdirectories.
pub fn list(paths: &[PathBuf]) -> Result<Vec<InputFile>, InputError> {
    let mut files = Vec::new();
    let mut seen = HashSet::new();
    for path in paths {
        if path != "-" && path.is_dir() {
            add_directory(path, &mut files, &mut seen).map_err(|error| InputError::new(path, error.into()))?;
        } else {
            files.push(InputFile { path: path.clone(), is_from_directory: false });
        }
    }
    Ok(files)
}

/// Appends the regular files under `directory` to `files`. Hidden files and directories are ignored.
///
/// `seen` ensures that each file and directory is visited only once. A link such as `current.pcap` would otherwise add
/// its target a second time, and a link to a directory could form a loop.
fn add_directory(directory: &Path, files: &mut Vec<InputFile>, seen: &mut HashSet<FileId>) -> io::Result<()> {
    if !seen.insert(file_id(&directory.metadata()?)) {
        return Ok(());
    }
    let mut entries = directory.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    // The order of the files breaks ties between equal timestamps. Shorter names come first, so `9` precedes `10`.
    entries.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    for path in entries {
        let Ok(metadata) = path.metadata() else { continue };
        if metadata.is_dir() {
            add_directory(&path, files, seen)?;
        } else if metadata.is_file() && seen.insert(file_id(&metadata)) {
            files.push(InputFile { path, is_from_directory: true });
        }
    }
    Ok(())
}
