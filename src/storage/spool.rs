//! A queue of the messages that have not yet been delivered to one receiver.
//!
//! The queue is in memory. If the spool has a directory, the queue is also kept in a file, so that the next run can
//! deliver the messages that this run could not.
//!
//! # File format
//!
//! This is a stored format: a file written by an earlier release must remain readable. All numbers are little-endian
//! and 64 bits wide. The file starts with a header:
//!
//! | Offset | Content |
//! |---|---|
//! | 0 | [`MAGIC`] |
//! | 8 | [`VERSION`] |
//! | 16 | The offset of the first unsent record |
//! | 24 | The next sequence number, at the time when the header was written |
//!
//! Records follow the header. A record is a sequence number, the length of the message in bytes, and the message.
//!
//! Pushing a message appends a record. Popping a message only advances the offset in the header. When the sent records
//! take up as much space as the spool's size limit, the file is rewritten without them.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tracing::warn;

use super::atomic_write::replace_file;
use crate::types::hash;

const MAGIC: u64 = u64::from_le_bytes(*b"wireqlsp");
const VERSION: u64 = 1;
const HEADER_BYTES: u64 = 32;
/// The offset of the last two header fields, which are updated in place.
const PROGRESS_OFFSET: u64 = 16;
const RECORD_HEADER_BYTES: usize = 16;

/// A first-in, first-out queue of messages, optionally backed by a file.
///
/// A failure to write the file is not an error for the caller. The spool logs a warning, continues in memory, and tries
/// the file again when the queue becomes empty or when [`Self::rewrite_file`] is called.
#[derive(Default)]
pub struct Spool {
    queue: VecDeque<SpoolRecord>,
    /// The total size of the messages in `queue`.
    queued_bytes: usize,
    max_bytes: usize,
    /// The sequence number of the next message. The first message has the number 1.
    pub next_sequence: u64,
    /// `None` if the spool is only in memory.
    path: Option<PathBuf>,
    /// The open file, which holds every message in `queue`. This is `None` while the file cannot be written.
    on_disk: Option<SpoolFile>,
    /// Whether the current write failure has been logged.
    has_warned: bool,
}

/// A message and its sequence number.
#[derive(Debug, PartialEq, Eq)]
struct SpoolRecord {
    sequence: u64,
    message: Vec<u8>,
}

/// A spool's open file, and the range of it that holds unsent records.
struct SpoolFile {
    file: File,
    first_unsent_offset: u64,
    end_offset: u64,
}

impl Spool {
    /// Opens the spool of the named receiver, and loads any messages that an earlier run left in it.
    ///
    /// The file in `directory` is named after a hash of `receiver`. Without a directory, the spool is only in memory.
    pub fn for_receiver(receiver: &str, directory: Option<&Path>, max_bytes: usize) -> io::Result<Spool> {
        let receiver_hash = hash::finish(hash::mix_bytes(hash::initial_state(0), receiver.as_bytes()));
        let file_name = format!("{receiver_hash:016x}.spool");
        Spool::open(directory.map(|directory| directory.join(file_name)), max_bytes)
    }

    fn open(path: Option<PathBuf>, max_bytes: usize) -> io::Result<Spool> {
        let mut spool = Spool { max_bytes, next_sequence: 1, path: path.clone(), ..Spool::default() };
        if let Some(path) = &path {
            match fs::read(path) {
                Ok(content) => spool.load(path, &content)?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        spool.rewrite_file();
        Ok(spool)
    }

    /// Queues the unsent records of an existing file. If a crash truncated the last record, that record is ignored.
    fn load(&mut self, path: &Path, content: &[u8]) -> io::Result<()> {
        let Some([MAGIC, VERSION, first_unsent_offset, next_sequence]) = read_u64s(content) else {
            return Err(io::Error::other(format!("{} is not a spool of version {VERSION}", path.display())));
        };
        self.next_sequence = next_sequence;
        let mut remaining = content.get(first_unsent_offset.max(HEADER_BYTES) as usize..).unwrap_or_default();
        while let Some([sequence, length]) = read_u64s(remaining)
            && let Some((message, rest)) = remaining[RECORD_HEADER_BYTES..].split_at_checked(length as usize)
        {
            self.queue.push_back(SpoolRecord { sequence, message: message.into() });
            self.queued_bytes += message.len();
            self.next_sequence = sequence.saturating_add(1);
            remaining = rest;
        }
        Ok(())
    }

    /// Returns the number of queued messages.
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// Returns whether `bytes` more would fit within the size limit. [`Self::push`] does not enforce the limit.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.queued_bytes + bytes <= self.max_bytes
    }

    /// Returns whether the queued messages would survive the end of the process.
    pub fn is_on_disk(&self) -> bool {
        self.on_disk.is_some()
    }

    /// Iterates over the queued messages, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.queue.iter().map(|record| &record.message[..])
    }

    /// Appends a message, and assigns it the next sequence number.
    pub fn push(&mut self, message: Vec<u8>) {
        let record = SpoolRecord { sequence: self.next_sequence, message };
        self.queued_bytes += record.message.len();
        self.next_sequence = self.next_sequence.saturating_add(1);
        if let Some(on_disk) = &mut self.on_disk
            && let Err(error) = on_disk.append(&record)
        {
            self.fall_back_to_memory(error);
        }
        self.queue.push_back(record);
    }

    /// Removes the oldest message, if there is one.
    pub fn pop(&mut self) {
        let Some(record) = self.queue.pop_front() else { return };
        self.queued_bytes -= record.message.len();
        match &mut self.on_disk {
            Some(on_disk) if on_disk.first_unsent_offset < self.max_bytes as u64 => {
                if let Err(error) = on_disk.mark_sent(&record, self.next_sequence) {
                    self.fall_back_to_memory(error);
                }
            }
            // The sent records have reached the size limit.
            Some(_) => self.rewrite_file(),
            // If writing the file has failed, a retry is cheapest while the queue is empty.
            None if self.queue.is_empty() => self.rewrite_file(),
            None => {}
        }
    }

    /// Removes the messages for which `keep` yields `false`. `keep` has one flag for each message, oldest first.
    ///
    /// The file still holds the removed messages until [`Self::rewrite_file`] is called.
    pub fn retain(&mut self, mut keep: impl Iterator<Item = bool>) {
        self.queue.retain(|_| keep.next() != Some(false));
        self.queued_bytes = self.iter().map(<[u8]>::len).sum();
    }

    /// Atomically replaces the file with a file that holds only the queued messages.
    pub fn rewrite_file(&mut self) {
        let Some(path) = &self.path else { return };
        let mut content = [MAGIC, VERSION, HEADER_BYTES, self.next_sequence].map(u64::to_le_bytes).concat();
        for record in &self.queue {
            content.extend(record.encode());
        }
        match replace_file(path, &content) {
            Ok(file) => {
                let end_offset = content.len() as u64;
                self.on_disk = Some(SpoolFile { file, first_unsent_offset: HEADER_BYTES, end_offset });
                self.has_warned = false;
            }
            Err(error) => self.fall_back_to_memory(error),
        }
    }

    /// Stops using the file after a write error. Only the first of several consecutive errors is logged.
    fn fall_back_to_memory(&mut self, error: io::Error) {
        self.on_disk = None;
        if let Some(path) = &self.path
            && !self.has_warned
        {
            self.has_warned = true;
            warn!("cannot write {}, so its messages wait only in memory: {error}", path.display());
        }
    }
}

impl SpoolRecord {
    fn encode(&self) -> Vec<u8> {
        let header = [self.sequence, self.message.len() as u64].map(u64::to_le_bytes);
        [header.as_flattened(), &self.message].concat()
    }
}

impl SpoolFile {
    fn append(&mut self, record: &SpoolRecord) -> io::Result<()> {
        let encoded = record.encode();
        self.file.write_all_at(&encoded, self.end_offset)?;
        self.end_offset += encoded.len() as u64;
        Ok(())
    }

    /// Updates the header to point past `record`, which must be the first unsent record.
    fn mark_sent(&mut self, record: &SpoolRecord, next_sequence: u64) -> io::Result<()> {
        self.first_unsent_offset += (RECORD_HEADER_BYTES + record.message.len()) as u64;
        let progress = [self.first_unsent_offset, next_sequence].map(u64::to_le_bytes);
        self.file.write_all_at(progress.as_flattened(), PROGRESS_OFFSET)
    }
}

/// Reads `N` little-endian numbers from the start of `bytes`. Returns `None` if `bytes` is too short.
fn read_u64s<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    let (words, _) = bytes.as_chunks();
    Some(words.first_chunk::<N>()?.map(u64::from_le_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_truncated_at_any_byte_yields_its_complete_records_in_order() {
        const MESSAGE_BYTES: usize = 10;
        const RECORD_BYTES: usize = 16 + MESSAGE_BYTES;
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("spool");
        let open = || Spool::open(Some(path.clone()), 60);

        // Messages 0 to 5 are sent, and messages 6 to 8 stay in the queue.
        let mut spool = open().unwrap();
        for n in 0..9 {
            spool.push(vec![n; MESSAGE_BYTES]);
            if n < 6 {
                spool.pop();
            }
        }
        let content = fs::read(&path).unwrap();
        assert!(content.len() < 9 * RECORD_BYTES, "the sent records were never removed from the file");

        for removed_bytes in 0..=3 * RECORD_BYTES {
            fs::write(&path, &content[..content.len() - removed_bytes]).unwrap();
            let lost_records = removed_bytes.div_ceil(RECORD_BYTES) as u8;
            let expected = (6..9 - lost_records)
                .map(|n| SpoolRecord { sequence: u64::from(n) + 1, message: vec![n; MESSAGE_BYTES] });
            assert!(open().unwrap().queue.into_iter().eq(expected), "{removed_bytes} bytes removed");
        }

        fs::write(&path, "something else").unwrap();
        assert!(open().is_err());
    }
}
