//! Reads the records of one capture in order, on one thread, with a lookahead of two records.

use std::collections::VecDeque;

use crate::capture::file::compression::ByteSource;
use crate::capture::file::cursor::ChunkCursor;
use crate::capture::file::error::ReadError;
use crate::capture::file::open::CaptureFile;
use crate::packet::{CaptureRecord, Interface};
use crate::storage::retry_on_interrupt;

const READ_BYTES: usize = 64 << 10;
const LOOKAHEAD_RECORDS: usize = 2;

/// A sequential reader of packet records.
pub struct RecordReader {
    /// The name to use in messages.
    pub name: String,
    source: ByteSource,
    pub cursor: ChunkCursor,
    /// The bytes of the queued records, followed by the start of an incomplete record.
    buffer: Vec<u8>,
    /// The position in `buffer` at which the incomplete record starts.
    parsed_bytes: usize,
    /// The records that have been parsed but not yet returned.
    queue: VecDeque<CaptureRecord>,
    /// Whether the source has ended or failed. Some records may still be queued.
    has_ended: bool,
    /// The error after the last record, if the file did not end properly.
    pub error: Option<ReadError>,
}

/// The timestamps of the next two records.
pub struct Lookahead {
    pub next_time_ns: i64,
    /// `None` if the next record is the last.
    pub following_time_ns: Option<i64>,
}

/// A record from a [`RecordReader`], with the data that it refers to.
pub struct BorrowedRecord<'a> {
    pub record: CaptureRecord,
    /// The captured bytes of the packet.
    pub bytes: &'a [u8],
    /// The list that `record.interface` indexes.
    pub interfaces: &'a [Interface],
}

impl RecordReader {
    pub fn new(file: CaptureFile) -> RecordReader {
        let CaptureFile { name, input, mut cursor, .. } = file;
        let buffer = std::mem::take(&mut cursor.partial_record);
        RecordReader {
            name,
            source: input.into_reader(),
            cursor,
            buffer,
            parsed_bytes: 0,
            queue: VecDeque::new(),
            has_ended: false,
            error: None,
        }
    }

    /// Returns whether the next call to [`Self::peek`] or [`Self::next_record`] has to read, and so may block.
    #[inline]
    pub fn needs_read(&self) -> bool {
        self.queue.len() < LOOKAHEAD_RECORDS && !self.has_ended
    }

    /// Returns the timestamps of the next two records, or `None` if there are no more records.
    #[inline]
    pub fn peek(&mut self) -> Option<Lookahead> {
        self.fill_lookahead();
        Some(Lookahead {
            next_time_ns: self.queue.front()?.time,
            following_time_ns: self.queue.get(1).map(|record| record.time),
        })
    }

    /// Returns the next record. After this has returned `None`, `self.error` shows whether the file ended properly.
    #[inline]
    pub fn next_record(&mut self) -> Option<BorrowedRecord<'_>> {
        self.fill_lookahead();
        let record = self.queue.pop_front()?;
        let bytes = &self.buffer[record.start as usize..][..record.caplen as usize];
        Some(BorrowedRecord { record, bytes, interfaces: self.cursor.format.interfaces() })
    }

    #[inline]
    fn fill_lookahead(&mut self) {
        while self.needs_read() {
            self.read_more();
        }
    }

    /// Reads once from the source, and queues the records that this completes.
    fn read_more(&mut self) {
        let unparsed_start = self.compact_buffer();
        let old_len = self.buffer.len();
        self.buffer.resize(old_len + READ_BYTES, 0);
        let result = retry_on_interrupt(|| self.source.read(&mut self.buffer[old_len..]));
        let bytes_read = result.as_ref().map_or(0, |length| *length);
        self.buffer.truncate(old_len + bytes_read);

        // The range of buffer offsets at which a record may start.
        let starts = unparsed_start..self.buffer.len();
        let walk_end = self.cursor.format.walk(&self.buffer, starts, |record| self.queue.push_back(record));
        self.cursor.offset += (walk_end.offset - unparsed_start) as u64;
        self.parsed_bytes = walk_end.offset;

        self.has_ended = walk_end.corruption.is_some() || bytes_read == 0;
        if self.has_ended {
            self.cursor.partial_record = self.buffer.split_off(walk_end.offset);
            self.error =
                self.cursor.read_error(walk_end.corruption, result.err()).or_else(|| self.cursor.end_of_file_error());
        }
    }

    /// Removes the bytes that are no longer needed, and returns the new position of the incomplete record.
    ///
    /// At most one record is queued at this point. Its captured bytes move to the start of the buffer, and the
    /// incomplete record moves to just after them.
    fn compact_buffer(&mut self) -> usize {
        let mut kept_bytes = 0;
        if let Some(record) = self.queue.front_mut() {
            let start = record.start as usize;
            kept_bytes = record.caplen as usize;
            if start > 0 {
                self.buffer.copy_within(start..start + kept_bytes, 0);
                record.start = 0;
            }
        }
        self.buffer.drain(kept_bytes..self.parsed_bytes);
        kept_bytes
    }
}
