//! A chunk of a capture file, which a worker can decode before it knows where its records begin.
//!
//! The worker guesses at the first record and decodes from there. When the chunk before it hands
//! over the [`ChunkCursor`], the record that straddles the two is read. If that ends just at the guess,
//! the work stands; if not, the chunk is decoded again. So a wrong guess costs only time.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::format::{CaptureFormat, Walked};
use super::mmap::Mapping;
use crate::capture::filter::Preprocessor;
use crate::packet::Frame;

/// Room before a chunk's bytes for the start of the record that straddles into it.
const HEADROOM: usize = 16 << 10;
const PAGE_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// As when its writer was killed, which is no failure.
    #[error("the file ends in the middle of the record at byte {offset}")]
    CutShort { offset: u64 },
    #[error("the file is damaged at byte {offset}: {reason}")]
    Damaged { offset: u64, reason: &'static str },
    #[error("reading failed at byte {offset}: {error}")]
    Failed { offset: u64, error: io::Error },
    /// Likewise no failure.
    #[error("the compressed data is cut off after byte {offset}")]
    CutStream { offset: u64 },
    /// In one of several files that are being merged.
    #[error("{name}: {reason}")]
    InMember { name: String, reason: String },
}

impl ReadError {
    pub fn is_ordinary(&self) -> bool {
        matches!(self, ReadError::CutShort { .. } | ReadError::CutStream { .. })
    }
}

/// How far a file has been read for certain.
pub struct ChunkCursor {
    pub format: CaptureFormat,
    /// The start of a record whose end is in a later chunk.
    pub carry: Vec<u8>,
    /// Where `carry` begins in the file.
    pub offset: u64,
}

impl ChunkCursor {
    /// What is amiss here, given what a walk found and what reading ended with.
    pub fn error(&self, damage: Option<&'static str>, error: Option<io::Error>) -> Option<ReadError> {
        let offset = self.offset + self.carry.len() as u64;
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => ReadError::CutStream { offset },
            _ => error.downcast().unwrap_or_else(|error| ReadError::Failed { offset, error }),
        };
        damage.map(|reason| ReadError::Damaged { offset: self.offset, reason }).or(error.map(failed))
    }

    pub fn failure(&self, error: io::Error) -> ReadError {
        ReadError::Failed { offset: self.offset, error }
    }

    /// What is amiss if the file ends here.
    pub fn at_end(&self) -> Option<ReadError> {
        let offset = self.offset;
        (!self.carry.is_empty()).then(|| match self.format.swallows_records(&self.carry) {
            true => ReadError::Damaged { offset, reason: "a record's length runs over those that follow it" },
            false => ReadError::CutShort { offset },
        })
    }
}

struct Guess {
    start: usize,
    before: CaptureFormat,
    after: CaptureFormat,
    walked: Walked,
}

#[derive(Default)]
struct ChunkBuffer {
    own: Vec<u8>,
    /// In place of that, a file's bytes from this offset on.
    mapped: Option<(Arc<Mapping>, usize)>,
}

impl ChunkBuffer {
    fn until(&self, end: usize) -> &[u8] {
        self.mapped
            .as_ref()
            .map_or_else(|| &self.own[..end], |(mapping, offset)| &mapping.bytes()[*offset..offset + end])
    }
}

#[derive(Default)]
pub struct Chunk {
    buffer: ChunkBuffer,
    /// Where the chunk's own bytes are in the buffer.
    start: usize,
    end: usize,
    error: Option<io::Error>,
    guess: Option<Guess>,
    pub frames: Vec<Frame>,
    straddling: Vec<Frame>,
}

impl Chunk {
    /// Takes up to `most` bytes from `read`, which gives how many it wrote and any error after them.
    pub fn load(&mut self, most: usize, read: impl FnOnce(&mut [u8]) -> (usize, Option<io::Error>)) {
        let buffer = &mut self.buffer.own;
        buffer.resize(buffer.len().max(HEADROOM + PAGE_BYTES + most), 0);
        // The bytes go to the middle of a page. Some processors copy four times slower when the target
        // is just past the source within its page, and that is where an allocator puts a large buffer.
        self.start = HEADROOM + (PAGE_BYTES / 2).wrapping_sub(buffer.as_ptr().addr()) % PAGE_BYTES;
        let (length, error) = read(&mut buffer[self.start..self.start + most]);
        (self.end, self.error, self.guess, self.buffer.mapped) = (self.start + length, error, None, None);
    }

    /// Takes these bytes of a file where they lie.
    pub fn view(&mut self, mapping: &Arc<Mapping>, bytes: Range<usize>) {
        let offset = bytes.start.saturating_sub(HEADROOM);
        (self.start, self.end, self.error, self.guess) = (bytes.start - offset, bytes.end - offset, None, None);
        self.buffer.mapped = Some((mapping.clone(), offset));
    }

    /// Whether it lies in a mapping of which some bytes have read as zeros.
    pub fn is_in_doubt(&self) -> bool {
        self.buffer.mapped.as_ref().is_some_and(|(mapping, _)| mapping.has_faulted())
    }

    pub fn buffer(&self) -> &[u8] {
        self.buffer.until(self.end)
    }

    /// Decodes from a guess at the first record, in the format that some earlier chunk ended with.
    pub fn speculate(&mut self, format: &CaptureFormat, intake: &Preprocessor) -> &[Frame] {
        let buffer = self.buffer.until(self.end);
        // The first place is kept for the straddling record, so that the others need not move.
        self.frames.clear();
        self.frames.push(Frame::default());
        self.guess = format.guess(buffer, self.start).map(|start| {
            let mut after = format.clone();
            let walked = walk(&mut after, buffer, start..buffer.len(), intake, &mut self.frames);
            Guess { start, before: format.clone(), after, walked }
        });
        &self.frames[1..]
    }

    /// Settles the chunk's frames and moves the cursor past them. Gives how many of them are new:
    /// the rest, if there are any, are those that were speculated.
    pub fn resolve(&mut self, cursor: &mut ChunkCursor, intake: &Preprocessor) -> (usize, Option<ReadError>) {
        // A record that spans many chunks would otherwise be copied whole for each of them.
        let own = &self.buffer.until(self.end)[self.start..];
        if cursor.format.stated_length(&cursor.carry).is_some_and(|length| length > cursor.carry.len() + own.len()) {
            cursor.carry.extend_from_slice(own);
            self.frames.clear();
            return (0, cursor.error(None, self.error.take()));
        }
        let first = self.prepend(&cursor.carry);
        let buffer = self.buffer.until(self.end);
        let format = &mut cursor.format;
        let guess = self.guess.take();
        let until = guess.as_ref().map_or(buffer.len(), |guess| guess.start);
        self.straddling.clear();
        let mut walked = walk(format, buffer, first..until, intake, &mut self.straddling);
        let new_frames = match guess {
            Some(guess) if walked.damage.is_none() && walked.end == guess.start && *format == guess.before => {
                (*format, walked) = (guess.after, guess.walked);
                self.frames.splice(..1, self.straddling.iter().copied());
                self.straddling.len()
            }
            _ => {
                std::mem::swap(&mut self.frames, &mut self.straddling);
                if walked.damage.is_none() {
                    walked = walk(format, buffer, walked.end..buffer.len(), intake, &mut self.frames);
                }
                self.frames.len()
            }
        };
        cursor.offset += (walked.end - first) as u64;
        cursor.carry.clear();
        cursor.carry.extend_from_slice(&buffer[walked.end..]);
        (new_frames, cursor.error(walked.damage, self.error.take()))
    }

    pub fn frames_and_buffer(&mut self) -> (&mut Vec<Frame>, &[u8]) {
        (&mut self.frames, self.buffer.until(self.end))
    }

    /// Puts bytes before the chunk's own, and gives where they begin.
    fn prepend(&mut self, carry: &[u8]) -> usize {
        if let Some(first) = self.start.checked_sub(carry.len()) {
            // In a mapping they are there already.
            if self.buffer.mapped.is_none() {
                self.buffer.own[first..self.start].copy_from_slice(carry);
            }
            return first;
        }
        // The chunk's own bytes must move, and the speculated frames point at where they were.
        self.guess = None;
        self.buffer = ChunkBuffer { own: [carry, &self.buffer.until(self.end)[self.start..]].concat(), mapped: None };
        self.end = self.buffer.own.len();
        0
    }
}

fn walk(
    format: &mut CaptureFormat,
    buffer: &[u8],
    starts: Range<usize>,
    intake: &Preprocessor,
    frames: &mut Vec<Frame>,
) -> Walked {
    let known = frames.len();
    let walked = format.decode(buffer, starts, frames);
    intake.apply(frames, known, buffer);
    walked
}
