//! A queue of the messages that have not yet been delivered to one receiver.
//!
//! The queue is in memory. If the spool has a directory, the queue is also kept in a file, so that the next run can
//! deliver the messages that this run could not. `format` describes the file.
//!
//! Pushing a message appends a record. Removing a message only marks its record as sent. When the sent records take up
//! as much space as the spool's size limit, the file is rewritten without them.

mod format;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use tracing::warn;

use self::format::{HEADER_BYTES, NewerVersion, RECORD_HEADER_BYTES, SENT, STATUS_OFFSET};
use super::atomic_write::replace_file;
use crate::types::{hash, plural};

/// A queue of messages, optionally backed by a file.
///
/// A failure to write the file is not an error for the caller. The spool logs a warning, continues in memory, and tries
/// the file again when the queue becomes empty, or at the next [`Self::sync`] or [`Self::rewrite_file`].
#[derive(Default)]
pub struct Spool {
    queue: VecDeque<SpoolRecord>,
    /// The total size of the messages in `queue`.
    queued_bytes: usize,
    max_bytes: usize,
    /// The sequence number of the next message. The first message has the number 1.
    pub next_sequence: u64,
    /// The estimated number of messages that were lost because the file of the previous run was damaged.
    pub damaged_messages: u64,
    /// `None` if the spool is only in memory.
    path: Option<PathBuf>,
    /// The open file, which holds every message in `queue`. This is `None` while the file cannot be written.
    on_disk: Option<SpoolFile>,
    /// Whether the current write failure has been logged.
    has_warned: bool,
}

struct SpoolRecord {
    sequence: u64,
    message: Vec<u8>,
    /// The position of the record in the file, if the spool is on disk.
    offset: u64,
    /// When the message was pushed, or was loaded from the file.
    queued_at: Instant,
}

struct SpoolFile {
    file: File,
    len: u64,
    /// The size of the records that are marked as sent.
    sent_bytes: usize,
    /// Whether records have been appended since the file was last synced.
    needs_sync: bool,
}

impl Spool {
    /// Opens the spool of the named receiver, and loads any messages that an earlier run left in it.
    ///
    /// The file in `directory` is named after a hash of `receiver`. Without a directory, the spool is only in memory.
    pub fn for_receiver(receiver: &str, directory: Option<&Path>, max_bytes: usize) -> io::Result<Spool> {
        let receiver_hash = hash::finish(hash::mix_bytes(hash::initial_state(0), receiver.as_bytes()));
        let path = directory.map(|directory| directory.join(format!("{receiver_hash:016x}.spool")));
        let mut spool = Spool { max_bytes, next_sequence: 1, path: path.clone(), ..Spool::default() };
        if let Some(path) = &path {
            match fs::read(path) {
                Ok(file) => spool.load(receiver, path, &file)?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        spool.rewrite_file();
        Ok(spool)
    }

    /// Queues the unsent records of an existing file. A damaged file is reported, and a copy of it is kept.
    fn load(&mut self, receiver: &str, path: &Path, file: &[u8]) -> io::Result<()> {
        let contents = format::decode(file).map_err(|NewerVersion(version)| {
            io::Error::other(format!(
                "{} is a spool of version {version}, which is newer than this release",
                path.display()
            ))
        })?;
        for &(sequence, message) in &contents.unsent {
            self.queue.push_back(SpoolRecord {
                sequence,
                message: message.into(),
                offset: 0,
                queued_at: Instant::now(),
            });
            self.queued_bytes += message.len();
        }
        self.next_sequence = contents.next_sequence;
        self.damaged_messages = contents.damaged_messages;
        if self.damaged_messages > 0 {
            let copy_path = path.with_extension("damaged");
            let copy_note = match fs::write(&copy_path, file) {
                Ok(()) => format!("the file was copied to {}", copy_path.display()),
                Err(error) => format!("the file could not be copied: {error}"),
            };
            warn!(
                "the spool for {receiver} is damaged: {} recovered, and about {} lost; {copy_note}",
                plural(self.queue.len() as u64, "message"),
                self.damaged_messages
            );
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

    /// Returns when the oldest message was queued, if there is a message.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.queue.front().map(|record| record.queued_at)
    }

    /// Appends a message, and assigns it the next sequence number.
    pub fn push(&mut self, message: Vec<u8>) {
        let offset = self.on_disk.as_ref().map_or(0, |on_disk| on_disk.len);
        let record = SpoolRecord { sequence: self.next_sequence, message, offset, queued_at: Instant::now() };
        self.queued_bytes += record.message.len();
        self.next_sequence = self.next_sequence.saturating_add(1);
        if let Some(on_disk) = &mut self.on_disk
            && let Err(error) = on_disk.append(&record, self.next_sequence)
        {
            self.fall_back_to_memory(error);
        }
        self.queue.push_back(record);
    }

    /// Removes the oldest message, if there is one.
    pub fn pop(&mut self) {
        self.remove(0);
    }

    /// Removes the message that has `index` older messages, if there is one.
    pub fn remove(&mut self, index: usize) {
        let Some(record) = self.queue.remove(index) else { return };
        self.queued_bytes -= record.message.len();
        match &mut self.on_disk {
            Some(on_disk) if on_disk.sent_bytes < self.max_bytes => {
                if let Err(error) = on_disk.mark_sent(&record) {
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

    /// Waits until the queued messages would survive a power failure, if the spool has a file.
    pub fn sync(&mut self) {
        match &mut self.on_disk {
            _ if self.queue.is_empty() => {}
            Some(on_disk) if on_disk.needs_sync => {
                on_disk.needs_sync = false;
                if let Err(error) = on_disk.file.sync_data() {
                    self.fall_back_to_memory(error);
                }
            }
            Some(_) => {}
            None => self.rewrite_file(),
        }
    }

    /// Atomically replaces the file with a file that holds only the queued messages.
    pub fn rewrite_file(&mut self) {
        let Some(path) = &self.path else { return };
        let mut content = vec![0; HEADER_BYTES];
        for record in &mut self.queue {
            record.offset = content.len() as u64;
            content.extend(format::encode_record(record.sequence, &record.message));
        }
        let len = content.len() as u64;
        content[..HEADER_BYTES].copy_from_slice(&format::encode_header(self.next_sequence, len));
        match replace_file(path, &content) {
            Ok(file) => {
                self.on_disk = Some(SpoolFile { file, len, sent_bytes: 0, needs_sync: false });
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

impl SpoolFile {
    fn append(&mut self, record: &SpoolRecord, next_sequence: u64) -> io::Result<()> {
        let encoded = format::encode_record(record.sequence, &record.message);
        self.file.write_all_at(&encoded, self.len)?;
        self.len += encoded.len() as u64;
        self.needs_sync = true;
        self.file.write_all_at(&format::encode_header(next_sequence, self.len), 0)
    }

    fn mark_sent(&mut self, record: &SpoolRecord) -> io::Result<()> {
        self.sent_bytes += RECORD_HEADER_BYTES + record.message.len();
        self.file.write_all_at(&SENT.to_le_bytes(), record.offset + STATUS_OFFSET)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_holds_the_unsent_messages_at_every_moment_and_stays_small() {
        let directory = tempfile::tempdir().unwrap();
        let open = |name: &str| Spool::for_receiver("test", Some(&directory.path().join(name)), 200).unwrap();
        for name in ["live", "crashed"] {
            fs::create_dir(directory.path().join(name)).unwrap();
        }
        let mut spool = open("live");
        let (path, copy_path) = (spool.path.clone().unwrap(), open("crashed").path.unwrap());

        for n in 0..40 {
            spool.push(vec![n; 10]);
            // The oldest message stays, as a clear does whose action is failing.
            if spool.len() > 3 {
                spool.remove(1 + usize::from(n % 2));
            }
            assert!(fs::copy(&path, &copy_path).unwrap() < 500);
            let reopened = open("crashed");
            assert!(reopened.iter().eq(spool.iter()));
            assert_eq!((reopened.next_sequence, reopened.damaged_messages), (spool.next_sequence, 0));
        }
    }
}
