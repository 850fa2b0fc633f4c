//! The messages that wait for one receiver: in memory, and in a file from which a later run can take them up.
//!
//! The file is four little-endian words of 64 bits: [`MAGIC`], its version, where the first unsent record begins,
//! and the next sequence number as of then. Each record is a word of sequence number, one of length, and the message.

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
const HEAD_BYTES: u64 = 32;
const RECORD_HEAD_BYTES: usize = 16;

#[derive(Default)]
pub struct Spool {
    waiting: VecDeque<(u64, Vec<u8>)>,
    bytes: usize,
    most_bytes: usize,
    /// The number of the next message, from 1.
    pub sequence: u64,
    path: Option<PathBuf>,
    /// It has all that is waiting. There is none while it cannot be written.
    on_disk: Option<SpoolFile>,
    has_failed: bool,
}

struct SpoolFile {
    file: File,
    first: u64,
    end: u64,
}

fn words<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    Some(bytes.as_chunks().0.first_chunk::<N>()?.map(u64::from_le_bytes))
}

fn record((sequence, message): &(u64, Vec<u8>)) -> Vec<u8> {
    [[*sequence, message.len() as u64].map(u64::to_le_bytes).as_flattened(), message].concat()
}

impl Spool {
    /// The spool of the receiver with this name, which is a file in `folder` if there is one.
    pub fn of(receiver: &str, folder: Option<&Path>, most_bytes: usize) -> io::Result<Spool> {
        let name = format!("{:016x}.spool", hash::finish(hash::stir_bytes(hash::start(0), receiver.as_bytes())));
        Spool::open(folder.map(|folder| folder.join(name)), most_bytes)
    }

    fn open(path: Option<PathBuf>, most_bytes: usize) -> io::Result<Spool> {
        let mut spool = Spool { most_bytes, sequence: 1, path: path.clone(), ..Spool::default() };
        match path.as_deref().map(|path| (path, fs::read(path))) {
            Some((_, Err(error))) if error.kind() == io::ErrorKind::NotFound => {}
            Some((path, read)) => spool.take_up(path, &read?)?,
            None => {}
        }
        spool.rewrite();
        Ok(spool)
    }

    /// A last record that a crash cut short was never whole, and is left out.
    fn take_up(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let Some([MAGIC, VERSION, first, sequence]) = words(bytes) else {
            return Err(io::Error::other(format!("{} is not a spool of version {VERSION}", path.display())));
        };
        let mut rest = bytes.get(first.max(HEAD_BYTES) as usize..).unwrap_or_default();
        self.sequence = sequence;
        while let Some([sequence, length]) = words(rest)
            && let Some((message, later)) = rest[RECORD_HEAD_BYTES..].split_at_checked(length as usize)
        {
            self.waiting.push_back((sequence, message.into()));
            (self.bytes, self.sequence, rest) = (self.bytes + message.len(), sequence.saturating_add(1), later);
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.bytes + bytes <= self.most_bytes
    }

    /// Whether what is waiting would outlast the process.
    pub fn is_on_disk(&self) -> bool {
        self.on_disk.is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.waiting.iter().map(|(_, message)| &message[..])
    }

    /// Takes the message with the next number.
    pub fn push(&mut self, message: Vec<u8>) {
        let entry = (self.sequence, message);
        (self.bytes, self.sequence) = (self.bytes + entry.1.len(), self.sequence.saturating_add(1));
        let written = self.on_disk.as_mut().map(|on_disk| {
            let record = record(&entry);
            on_disk.file.write_all_at(&record, on_disk.end).map(|()| on_disk.end += record.len() as u64)
        });
        self.waiting.push_back(entry);
        written.and_then(Result::err).into_iter().for_each(|error| self.fail(error));
    }

    pub fn pop(&mut self) {
        let Some((_, message)) = self.waiting.pop_front() else { return };
        self.bytes -= message.len();
        match &mut self.on_disk {
            Some(on_disk) if on_disk.first < self.most_bytes as u64 => {
                on_disk.first += (RECORD_HEAD_BYTES + message.len()) as u64;
                let written = on_disk
                    .file
                    .write_all_at([on_disk.first, self.sequence].map(u64::to_le_bytes).as_flattened(), HEAD_BYTES / 2);
                written.unwrap_or_else(|error| self.fail(error));
            }
            None if !self.waiting.is_empty() => {}
            _ => self.rewrite(),
        }
    }

    /// Drops the messages at some places. The file has them until it is rewritten.
    pub fn retain(&mut self, mut keeps: impl Iterator<Item = bool>) {
        self.waiting.retain(|_| keeps.next() != Some(false));
        self.bytes = self.iter().map(<[u8]>::len).sum();
    }

    /// Replaces the file with one of just what is waiting.
    pub fn rewrite(&mut self) {
        let Some(path) = &self.path else { return };
        let head = [MAGIC, VERSION, HEAD_BYTES, self.sequence].map(u64::to_le_bytes).concat();
        let content: Vec<u8> = head.into_iter().chain(self.waiting.iter().flat_map(record)).collect();
        match replace_file(path, &content) {
            Ok(file) => {
                (self.on_disk, self.has_failed) =
                    (Some(SpoolFile { file, first: HEAD_BYTES, end: content.len() as u64 }), false)
            }
            Err(error) => self.fail(error),
        }
    }

    fn fail(&mut self, error: io::Error) {
        self.on_disk = None;
        if let Some(path) = self.path.as_ref().filter(|_| !std::mem::replace(&mut self.has_failed, true)) {
            warn!("cannot write {}, so its alerts wait only in memory: {error}", path.display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_that_is_cut_anywhere_gives_its_whole_records_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Spool::open(Some(folder.path().join("spool")), 60);
        let mut spool = open().unwrap();
        for n in 0..9 {
            spool.push(vec![n; 10]);
            (0..u8::from(n < 6)).for_each(|_| spool.pop());
        }
        let whole = fs::read(folder.path().join("spool")).unwrap();
        assert!(whole.len() < 9 * 26, "what has been sent is never dropped");
        for cut in 0..=3 * 26 {
            fs::write(folder.path().join("spool"), &whole[..whole.len() - cut]).unwrap();
            let expected = (6..9 - cut.div_ceil(26) as u8).map(|n| (u64::from(n) + 1, vec![n; 10]));
            assert!(open().unwrap().waiting.into_iter().eq(expected), "{cut} bytes cut");
        }
        fs::write(folder.path().join("spool"), "something else").unwrap();
        assert!(open().is_err());
    }
}
