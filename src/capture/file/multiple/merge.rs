//! Merges several captures in time order into one pcapng stream, which the workers read like any other stream.
//!
//! This is a k-way merge with a heap. A file is *pending* until the merge reaches its first packet, and is closed after
//! its last packet. Of a series of rotated files, only one or two are therefore open at a time.
//!
//! # Ordering
//!
//! Files are compared by their *due time*: the lesser of the timestamps of their next two packets. The input clock uses
//! the same rule. If only the next timestamp were used, a single timestamp far in the future would delay the rest of
//! its file until all the other files had ended. For example, a file with the timestamps 10, 9000 and 11 is due at 10,
//! at 11, and at 11 again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::Metadata;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;

use super::record_reader::{BorrowedRecord, Lookahead, RecordReader};
use super::time_probe::latest_due_time;
use crate::capture::file::error::{FileChanged, FileError, ReadError};
use crate::capture::file::format::CaptureFormat;
use crate::capture::file::open::{CaptureFile, CaptureInput, DescriptorUse, display_name};
use crate::capture::file::regular_file::ReadProgress;
use crate::capture::file::warning::InputWarning;
use crate::storage::{PcapngWriter, file_id};

/// If more files than this overlap in time, the additional files are reopened for each read.
const MAX_OPEN_FILES: usize = 8;

/// The due time of a file that has no packets. Such a file is merged last, so that if it turns out to be corrupt, the
/// packets of all the other files have already been delivered.
const DUE_LAST: i64 = i64::MAX;

/// An input whose first packet the merge has not yet reached.
pub struct PendingFile {
    pub first_due_ns: i64,
    /// For an uncompressed regular file, the state of its format after its first packets.
    seekable_format: Option<CaptureFormat>,
    source: PendingSource,
}

enum PendingSource {
    /// A regular file, which stays closed until it is due. `metadata` is from the time when it was first opened.
    Closed { path: PathBuf, metadata: Metadata },
    /// A pipe or standard input, which cannot be opened a second time.
    Pipe(Box<RecordReader>),
}

impl PendingFile {
    /// Reads the first packets of `file` to find its due time. If it is a regular file, closes it again.
    pub fn new(path: PathBuf, file: CaptureFile) -> PendingFile {
        let can_reopen = file.size.is_some() && path != Path::new("-");
        let metadata = path.metadata().ok().filter(|_| can_reopen);
        let is_seekable = metadata.is_some() && matches!(file.input, CaptureInput::Seekable(_));
        let mut reader = Box::new(RecordReader::new(file));
        let first_due_ns = due_time(&mut reader).unwrap_or(DUE_LAST);
        let seekable_format = is_seekable.then(|| reader.cursor.format.clone());
        let source = match metadata {
            Some(metadata) => PendingSource::Closed { path, metadata },
            None => PendingSource::Pipe(reader),
        };
        PendingFile { first_due_ns, seekable_format, source }
    }

    pub fn is_seekable(&self) -> bool {
        self.seekable_format.is_some()
    }

    /// Returns whether the file is seekable, and appears to have no packet that is due after `time_ns`.
    pub fn ends_by(&self, time_ns: i64) -> bool {
        let (PendingSource::Closed { path, .. }, Some(format)) = (&self.source, &self.seekable_format) else {
            return false;
        };
        match CaptureFile::open(path, &ReadProgress::default(), DescriptorUse::KeepOpen) {
            _ if time_ns == DUE_LAST => true,
            Ok(CaptureFile { input: CaptureInput::Seekable(file), cursor, .. }) => {
                latest_due_time(&file, &cursor, format).is_some_and(|latest| latest <= time_ns)
            }
            _ => false,
        }
    }

    /// Opens a [seekable](Self::is_seekable) file again, at its start.
    pub fn reopen_seekable(&self, progress: &ReadProgress) -> io::Result<CaptureFile> {
        let PendingSource::Closed { path, metadata } = &self.source else { return Err(FileChanged::Replaced.into()) };
        // The file is checked after it has been opened, so that it cannot be replaced unnoticed between the two.
        let file = CaptureFile::open(path, progress, DescriptorUse::KeepOpen);
        let checked = reopen(path, metadata, self.first_due_ns, &ReadProgress::default(), DescriptorUse::KeepOpen);
        checked.and(file).map_err(|error| error_in_file(display_name(path), &error))
    }
}

/// An input that is being merged.
struct ActiveFile {
    reader: Box<RecordReader>,
    is_pipe: bool,
    /// For each of the file's interfaces, its ID in the merged stream.
    output_interface_ids: Vec<u32>,
}

/// An active file's position in the merge order. Of two files with the same due time, the first to start comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FileOrderKey {
    due_ns: i64,
    /// The file's index in [`MergeReader::active`].
    file_index: usize,
}

/// A reader that yields the packets of several captures as one pcapng stream.
pub struct MergeReader {
    /// Sorted by descending due time, so that the next file to start is at the end.
    pending: Vec<PendingFile>,
    /// The files that have started, in the order in which they did. An entry becomes `None` when its file ends.
    active: Vec<Option<ActiveFile>>,
    /// The keys of all the active files except `current`.
    heap: BinaryHeap<Reverse<FileOrderKey>>,
    /// The index of the file that supplied the latest packet. The file stays out of the heap while it remains the
    /// earliest, so consecutive packets from one file need no heap operations.
    current: Option<usize>,
    writer: PcapngWriter,
    /// The encoded packets, and how much of them has been returned.
    output: io::Cursor<Vec<u8>>,
    /// An error to return after the packets in `output`.
    deferred_error: Option<io::Error>,
    progress: ReadProgress,
    warnings: Sender<InputWarning>,
}

impl MergeReader {
    /// `pending` must be sorted by descending due time.
    pub fn new(pending: Vec<PendingFile>, progress: ReadProgress, warnings: Sender<InputWarning>) -> MergeReader {
        MergeReader {
            pending,
            active: Vec::new(),
            heap: BinaryHeap::new(),
            current: None,
            writer: PcapngWriter::default(),
            output: io::Cursor::default(),
            deferred_error: None,
            progress,
            warnings,
        }
    }

    /// Encodes packets until `output` has at least `target_bytes` bytes, or all the files have ended.
    fn fill_output(&mut self, target_bytes: usize) -> io::Result<()> {
        while self.output.get_ref().len() < target_bytes {
            // Deliver the packets that are ready before waiting on a pipe.
            if self.may_block_on_pipe() && !self.output.get_ref().is_empty() {
                break;
            }
            let Some(file) = self.select_file()?.and_then(|index| self.active[index].as_mut()) else { break };
            let Some(BorrowedRecord { record, bytes, interfaces }) = file.reader.next_record() else { continue };
            let output = self.output.get_mut();
            for new_interface in &interfaces[file.output_interface_ids.len()..] {
                file.output_interface_ids.push(self.writer.interface_id(new_interface, output));
            }
            let interface_id = file.output_interface_ids[usize::from(record.interface)];
            PcapngWriter::write_packet(interface_id, record.time, record.len, bytes, output);
        }
        Ok(())
    }

    #[inline]
    fn may_block_on_pipe(&self) -> bool {
        let current = self.current.and_then(|index| self.active[index].as_ref());
        current.is_some_and(|file| file.is_pipe && file.reader.needs_read())
    }

    /// Returns the index of the file that has the next packet, and makes that file current. Starts any pending file
    /// that has become due. Returns `None` when all the files have ended.
    #[inline]
    fn select_file(&mut self) -> io::Result<Option<usize>> {
        loop {
            let current_key = match self.current.take() {
                Some(index) => self.key_or_close(index)?,
                None => None,
            };
            let heap_key = self.heap.peek().map(|&Reverse(key)| key);
            let earliest = current_key.into_iter().chain(heap_key).min();

            let is_due = |file: &mut PendingFile| earliest.is_none_or(|key| file.first_due_ns < key.due_ns);
            if let Some(file) = self.pending.pop_if(is_due) {
                self.heap.extend(current_key.map(Reverse));
                self.start_file(file)?;
                continue;
            }
            if current_key != earliest {
                // The file at the top of the heap takes over.
                self.heap.extend(current_key.map(Reverse));
                self.heap.pop();
            }
            self.current = earliest.map(|key| key.file_index);
            return Ok(self.current);
        }
    }

    /// Returns the key of an active file. If the file has no more packets, closes it and returns `None`.
    #[inline]
    fn key_or_close(&mut self, file_index: usize) -> io::Result<Option<FileOrderKey>> {
        if let Some(due_ns) = self.active[file_index].as_mut().and_then(|file| due_time(&mut file.reader)) {
            return Ok(Some(FileOrderKey { due_ns, file_index }));
        }
        if let Some(file) = self.active[file_index].take() {
            let RecordReader { name, cursor, error, .. } = *file.reader;
            InputWarning::report_end_of_file(&name, &cursor, error, &self.warnings)
                .map_err(|error| error_in_file(name, &error))?;
        }
        Ok(None)
    }

    /// Makes a pending file active and current.
    fn start_file(&mut self, file: PendingFile) -> io::Result<()> {
        let is_pipe = matches!(file.source, PendingSource::Pipe(_));
        let reader = match file.source {
            PendingSource::Pipe(reader) => reader,
            PendingSource::Closed { path, metadata } => {
                let descriptor_use = if self.heap.len() < MAX_OPEN_FILES {
                    DescriptorUse::KeepOpen
                } else {
                    DescriptorUse::ReopenForEachRead
                };
                let reopened = reopen(&path, &metadata, file.first_due_ns, &self.progress, descriptor_use);
                Box::new(reopened.map_err(|error| error_in_file(display_name(&path), &error))?)
            }
        };
        self.current = Some(self.active.len());
        self.active.push(Some(ActiveFile { reader, is_pipe, output_interface_ids: Vec::new() }));
        Ok(())
    }
}

/// Opens a pending file again, and checks that it is still the same capture.
///
/// A program that rotates captures may have reused the file's name in the meantime, or overwritten the file in
/// place. The first case changes the file's ID, and the second changes its size or its first timestamps.
fn reopen(
    path: &Path,
    original: &Metadata,
    first_due_ns: i64,
    progress: &ReadProgress,
    descriptor_use: DescriptorUse,
) -> Result<RecordReader, FileError> {
    let metadata = path.metadata()?;
    let has_same_id = file_id(&metadata) == file_id(original);
    if has_same_id && metadata.len() < original.len() {
        return Err(FileError::Io(FileChanged::Shrank.into()));
    }
    let mut reader = RecordReader::new(CaptureFile::open(path, progress, descriptor_use)?);
    if has_same_id && (first_due_ns == DUE_LAST || due_time(&mut reader) == Some(first_due_ns)) {
        Ok(reader)
    } else {
        Err(FileError::Io(FileChanged::Replaced.into()))
    }
}

impl Read for MergeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_output_consumed = self.output.position() == self.output.get_ref().len() as u64;
        if is_output_consumed && self.deferred_error.is_none() {
            self.output.get_mut().clear();
            self.output.set_position(0);
            // Aim for slightly less than the buffer's size, so that the last packet rarely needs a read of its own.
            self.deferred_error = self.fill_output(buffer.len() - buffer.len() / 16).err();
        }
        match self.output.read(buffer)? {
            0 => self.deferred_error.take().map_or(Ok(0), Err),
            length => Ok(length),
        }
    }
}

/// Returns the due time of a file's next packet, or `None` if the file has no more packets.
#[inline]
fn due_time(reader: &mut RecordReader) -> Option<i64> {
    let Lookahead { next_time_ns, following_time_ns } = reader.peek()?;
    Some(following_time_ns.map_or(next_time_ns, |following| following.min(next_time_ns)))
}

/// Wraps an error in one of the merged files, so that it can pass through [`Read`] with the file's name.
pub fn error_in_file(name: String, error: &dyn std::error::Error) -> io::Error {
    io::Error::other(ReadError::InMergedFile { name, reason: error.to_string() })
}
