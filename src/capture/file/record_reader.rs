//! Reads one capture's records in order, on one thread, and can look a record ahead.

use std::collections::VecDeque;

use super::chunk::{ChunkCursor, ReadError};
use super::compression::ByteSource;
use super::open::CaptureFile;
use crate::packet::{CaptureRecord, Interface};
use crate::storage::uninterrupted;

const READ_BYTES: usize = 64 << 10;

pub struct RecordReader {
    pub name: String,
    bytes: ByteSource,
    pub cursor: ChunkCursor,
    /// The bytes of the records that are ready, and then some that have not been walked.
    buffer: Vec<u8>,
    walked: usize,
    ready: VecDeque<CaptureRecord>,
    has_ended: bool,
    /// What was wrong with the file after the last of its records.
    pub error: Option<ReadError>,
}

impl RecordReader {
    pub fn new(CaptureFile { name, input, mut cursor, .. }: CaptureFile) -> RecordReader {
        let (bytes, buffer) = (input.into_bytes(), std::mem::take(&mut cursor.carry));
        RecordReader { name, bytes, cursor, buffer, walked: 0, ready: VecDeque::new(), has_ended: false, error: None }
    }

    /// Whether [`Self::peek`] has to read, and so may have to wait.
    #[inline]
    pub fn is_dry(&self) -> bool {
        self.ready.len() < 2 && !self.has_ended
    }

    /// The times of the next record and of the one after it.
    #[inline]
    pub fn peek(&mut self) -> Option<(i64, Option<i64>)> {
        while self.is_dry() {
            self.read();
        }
        Some((self.ready.front()?.time, self.ready.get(1).map(|record| record.time)))
    }

    /// The next record, with the buffer that it points into and the interfaces that it numbers.
    #[inline]
    pub fn take(&mut self) -> Option<(CaptureRecord, &[u8], &[Interface])> {
        self.peek();
        Some((self.ready.pop_front()?, &self.buffer, self.cursor.format.interfaces()))
    }

    fn read(&mut self) {
        // Whatever lies between the one record that may be ready and the unwalked bytes is let go.
        let mut kept = 0;
        if let Some(record) = self.ready.front_mut() {
            let start = std::mem::take(&mut record.start) as usize;
            kept = record.caplen as usize;
            if start > 0 {
                self.buffer.copy_within(start..start + kept, 0);
            }
        }
        self.buffer.drain(kept..self.walked);
        let filled = self.buffer.len();
        self.buffer.resize(filled + READ_BYTES, 0);
        let read = uninterrupted(|| self.bytes.read(&mut self.buffer[filled..]));
        self.buffer.truncate(filled + read.as_ref().map_or(0, |length| *length));
        let walked =
            self.cursor.format.walk(&self.buffer, kept..self.buffer.len(), |record| self.ready.push_back(record));
        self.cursor.offset += (walked.end - kept) as u64;
        self.walked = walked.end;
        self.has_ended = walked.damage.is_some() || self.buffer.len() == filled;
        if self.has_ended {
            self.cursor.carry = self.buffer.split_off(walked.end);
            self.error = self.cursor.error(walked.damage, read.err()).or_else(|| self.cursor.at_end());
        }
    }
}
