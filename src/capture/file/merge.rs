//! Merges captures by time into one stream of pcapng, which the workers then read as they read any.
//!
//! A file is opened when the merge reaches its first packet and closed at its last, so rotated
//! files are open one or two at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::Metadata;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;

use super::chunk::ReadError;
use super::inputs::InputWarning;
use super::open::{CaptureFile, FileError};
use super::record_reader::RecordReader;
use super::regular_file::{Changed, ReadProgress};
use crate::storage::{PcapngWriter, identity};

/// Of the files whose times overlap, this many keep their descriptors between reads.
const MAX_OPEN: usize = 8;

pub enum Member {
    /// With what it was when its first packet was read.
    Closed(PathBuf, Metadata),
    /// A pipe, which cannot be opened twice.
    Piped(Box<RecordReader>),
}

struct Open {
    records: Box<RecordReader>,
    is_pipe: bool,
    /// The writer's number for each of its interfaces.
    numbers: Vec<u32>,
}

pub struct Merge {
    /// Each with its first packet's turn, the earliest last.
    waiting: Vec<(i64, Member)>,
    /// In the order in which they began, which settles ties.
    begun: Vec<Option<Open>>,
    turns: BinaryHeap<Reverse<(i64, usize)>>,
    /// The file that gave the last packet, and is not among the `turns`.
    current: Option<usize>,
    writer: PcapngWriter,
    merged: io::Cursor<Vec<u8>>,
    error: Option<io::Error>,
    progress: ReadProgress,
    remarks: Sender<InputWarning>,
}

/// The turn of a file that has no packet. If it is damaged, that should not cost the packets of the others.
pub const LAST_TURN: i64 = i64::MAX;

/// When the next record is due. As for the input clock it is the lesser of two times, since by its
/// own, one wild time would hold up the rest of its file until all the others had ended.
#[inline]
pub fn turn(records: &mut RecordReader) -> Option<i64> {
    records.peek().map(|(time, next)| next.map_or(time, |next| next.min(time)))
}

impl Merge {
    pub fn new(mut waiting: Vec<(i64, Member)>, progress: ReadProgress, remarks: Sender<InputWarning>) -> Merge {
        waiting.sort_by_key(|(turn, _)| *turn);
        waiting.reverse();
        let (begun, turns, writer, merged) = Default::default();
        Merge { waiting, begun, turns, current: None, writer, merged, error: None, progress, remarks }
    }

    /// Writes about `bytes` of packets, or fewer rather than wait on a pipe with them in hand.
    fn fill(&mut self, bytes: usize) -> io::Result<()> {
        while self.merged.get_ref().len() < bytes {
            let open = self.current.and_then(|number| self.begun[number].as_ref());
            if open.is_some_and(|open| open.is_pipe && open.records.is_dry()) && !self.merged.get_ref().is_empty() {
                break;
            }
            let Some(open) = self.choose()?.and_then(|number| self.begun[number].as_mut()) else { break };
            let Some((record, buffer, interfaces)) = open.records.take() else { continue };
            let out = self.merged.get_mut();
            for interface in &interfaces[open.numbers.len()..] {
                open.numbers.push(self.writer.number(interface, out));
            }
            let captured = &buffer[record.start as usize..][..record.caplen as usize];
            PcapngWriter::packet(open.numbers[usize::from(record.interface)], record.time, record.len, captured, out);
        }
        Ok(())
    }

    /// The file whose packet is next.
    #[inline]
    fn choose(&mut self) -> io::Result<Option<usize>> {
        loop {
            let own = self.current.take().map(|number| self.turn_of(number)).transpose()?.flatten();
            let least = own.into_iter().chain(self.turns.peek().map(|top| top.0)).min();
            let due = self.waiting.pop_if(|(first, _)| least.is_none_or(|(turn, _)| *first < turn));
            self.turns.extend(own.filter(|_| due.is_some() || own != least).map(Reverse));
            let Some((first, member)) = due else {
                if own != least {
                    self.turns.pop();
                }
                self.current = least.map(|(_, number)| number);
                return Ok(self.current);
            };
            self.begin(first, member)?;
        }
    }

    fn begin(&mut self, first: i64, member: Member) -> io::Result<()> {
        let is_pipe = matches!(member, Member::Piped(_));
        let records = match member {
            Member::Piped(records) => records,
            Member::Closed(path, before) => Box::new(
                self.reopen(&path, &before, first).map_err(|error| failure(CaptureFile::name_of(&path), &error))?,
            ),
        };
        self.current = Some(self.begun.len());
        self.begun.push(Some(Open { records, is_pipe, numbers: Vec::new() }));
        Ok(())
    }

    /// A rotation may have reused the name or the very file since it was first looked at.
    fn reopen(&self, path: &Path, before: &Metadata, first: i64) -> Result<RecordReader, FileError> {
        let (now, changed) = (path.metadata()?, |how| Err(io::Error::other(Changed(how)).into()));
        if identity(&now) == identity(before) && now.len() < before.len() {
            return changed("shrank");
        }
        let mut records = RecordReader::new(CaptureFile::open(path, &self.progress, self.turns.len() < MAX_OPEN)?);
        let is_same = identity(&now) == identity(before) && (first == LAST_TURN || turn(&mut records) == Some(first));
        if is_same { Ok(records) } else { changed("was replaced") }
    }

    /// Closes a file that has ended.
    #[inline]
    fn turn_of(&mut self, number: usize) -> io::Result<Option<(i64, usize)>> {
        if let Some(turn) = self.begun[number].as_mut().and_then(|open| turn(&mut open.records)) {
            return Ok(Some((turn, number)));
        }
        let Some(RecordReader { name, cursor, error, .. }) = self.begun[number].take().map(|open| *open.records) else {
            return Ok(None);
        };
        InputWarning::at_end(&name, &cursor, error, &self.remarks).map(|()| None).map_err(|error| failure(name, &error))
    }
}

fn failure(name: String, error: &dyn std::error::Error) -> io::Error {
    io::Error::other(ReadError::InMember { name, reason: error.to_string() })
}

impl Read for Merge {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.merged.position() == self.merged.get_ref().len() as u64 && self.error.is_none() {
            self.merged.get_mut().clear();
            self.merged.set_position(0);
            // A little less than fits, so that the last packet seldom makes a read of its own.
            self.error = self.fill(buffer.len() - buffer.len() / 16).err();
        }
        match self.merged.read(buffer)? {
            0 => self.error.take().map_or(Ok(0), Err),
            length => Ok(length),
        }
    }
}
