//! A chunk of a capture file, which a worker can decode before it knows where the chunk's records start.
//!
//! Each record's position depends on the length of the previous record, so parsing is inherently sequential. To decode
//! in parallel nevertheless, a worker processes a chunk in two steps:
//!
//! 1. [`Chunk::speculate`] guesses where the first record starts, and decodes from there. Workers do this in parallel.
//! 2. [`Chunk::resolve`] runs in file order, with the [`ChunkCursor`] of the previous chunk. It reads the record that
//!    straddles the two chunks. If that record ends exactly at the guess, the speculative frames are correct.
//!    Otherwise, the chunk is decoded again.
//!
//! ```text
//!        previous chunk | this chunk                       | next chunk
//!   ... [ B ][    C     |   ][ D ][  E  ][   F   ][   G    |    ] ...
//!            ^ cursor        ^ guess              ^ new cursor
//! ```
//!
//! Here, `speculate` decodes D, E and F. `resolve` decodes C, confirms the guess, and leaves the first part of G in the
//! cursor. A wrong guess, such as a payload that resembles records, costs time but never changes the result.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::cursor::ChunkCursor;
use super::error::ReadError;
use super::format::{CaptureFormat, WalkEnd};
use super::mmap::FileMapping;
use crate::capture::filter::Preprocessor;
use crate::packet::Frame;

/// The space before a chunk's bytes for the first part of the straddling record. A longer part forces a copy.
const HEADROOM_BYTES: usize = 16 << 10;
const PAGE_BYTES: usize = 4096;

/// A range of a capture's bytes, and the frames decoded from it. A worker reuses one `Chunk` for all its reads.
#[derive(Default)]
pub struct Chunk {
    buffer: ChunkBuffer,
    /// The chunk's own bytes are at `start..end` in the buffer. The headroom is before `start`.
    start: usize,
    end: usize,
    /// An error that occurred after the chunk's bytes were read.
    io_error: Option<io::Error>,
    speculation: Option<Speculation>,
    /// After [`Self::resolve`], the frames of the records that end in this chunk. They point into [`Self::buffer`].
    pub frames: Vec<Frame>,
    /// The frames that `resolve` finds before the guessed position. The list is kept to reuse its allocation.
    straddling_frames: Vec<Frame>,
}

/// The result of [`Chunk::resolve`].
pub struct ChunkResolution {
    /// The number of frames that `resolve` decoded, which come first in [`Chunk::frames`]. Any frames after them are
    /// the frames that [`Chunk::speculate`] returned.
    pub new_frame_count: usize,
    /// The error that ends the input in this chunk.
    pub read_error: Option<ReadError>,
}

/// The assumptions and the results of [`Chunk::speculate`].
struct Speculation {
    /// The guessed position of the first record.
    start: usize,
    /// The assumed state of the format at `start`.
    format_at_start: CaptureFormat,
    format_at_end: CaptureFormat,
    walk_end: WalkEnd,
}

/// The memory that holds a chunk: either a copy of the bytes, or a part of a mapped file.
#[derive(Default)]
struct ChunkBuffer {
    /// The copy. While `mapped` is set, this is unused but keeps its allocation.
    owned: Vec<u8>,
    mapped: Option<MappedBuffer>,
}

struct MappedBuffer {
    mapping: Arc<FileMapping>,
    /// The offset in the file at which the buffer starts.
    offset: usize,
}

impl ChunkBuffer {
    fn up_to(&self, end: usize) -> &[u8] {
        match &self.mapped {
            Some(MappedBuffer { mapping, offset }) => &mapping.bytes()[*offset..offset + end],
            None => &self.owned[..end],
        }
    }
}

impl Chunk {
    /// Replaces the chunk's bytes with up to `max_bytes` bytes from `read`.
    ///
    /// `read` returns the number of bytes that it wrote, and any error that occurred after those bytes.
    pub fn load(&mut self, max_bytes: usize, read: impl FnOnce(&mut [u8]) -> (usize, Option<io::Error>)) {
        let buffer = &mut self.buffer.owned;
        buffer.resize(buffer.len().max(HEADROOM_BYTES + PAGE_BYTES + max_bytes), 0);
        // Start the bytes in the middle of a page. Some processors copy four times more slowly if the destination's
        // offset within its page is slightly greater than the source's, and allocators put large buffers at just such
        // an offset.
        self.start = HEADROOM_BYTES + (PAGE_BYTES / 2).wrapping_sub(buffer.as_ptr().addr()) % PAGE_BYTES;
        let (length, io_error) = read(&mut buffer[self.start..self.start + max_bytes]);
        self.end = self.start + length;
        self.io_error = io_error;
        self.speculation = None;
        self.buffer.mapped = None;
    }

    /// Replaces the chunk's bytes with a range of a mapped file, without copying them.
    pub fn load_mapped(&mut self, mapping: &Arc<FileMapping>, file_range: Range<usize>) {
        let offset = file_range.start.saturating_sub(HEADROOM_BYTES);
        self.start = file_range.start - offset;
        self.end = file_range.end - offset;
        self.io_error = None;
        self.speculation = None;
        self.buffer.mapped = Some(MappedBuffer { mapping: mapping.clone(), offset });
    }

    /// Returns whether the chunk is in a mapping in which a page has been replaced with zeros. If so, the chunk's bytes
    /// may be wrong, and the caller should load it again.
    pub fn has_mapping_faulted(&self) -> bool {
        self.buffer.mapped.as_ref().is_some_and(|mapped| mapped.mapping.has_faulted())
    }

    /// Returns the buffer that the frames point into.
    pub fn buffer(&self) -> &[u8] {
        self.buffer.up_to(self.end)
    }

    /// Returns the frames for modification, together with the buffer that they point into.
    pub fn frames_and_buffer(&mut self) -> (&mut Vec<Frame>, &[u8]) {
        (&mut self.frames, self.buffer.up_to(self.end))
    }

    /// Guesses where the first record starts, decodes from there, and returns the frames.
    ///
    /// `format` is the state at the end of some earlier chunk. If it is out of date, [`Self::resolve`] decodes again.
    pub fn speculate(&mut self, format: &CaptureFormat, preprocessor: &Preprocessor) -> &[Frame] {
        let buffer = self.buffer.up_to(self.end);
        // Reserve the first slot for the straddling record, so that inserting it does not move the other frames.
        self.frames.clear();
        self.frames.push(Frame::default());
        self.speculation = format.guess_record_start(buffer, self.start).map(|start| {
            let mut format_at_end = format.clone();
            let walk_end = decode(&mut format_at_end, buffer, start..buffer.len(), preprocessor, &mut self.frames);
            Speculation { start, format_at_start: format.clone(), format_at_end, walk_end }
        });
        &self.frames[1..]
    }

    /// Determines the chunk's real frames, and advances the cursor past them. Chunks must be resolved in file order.
    pub fn resolve(&mut self, cursor: &mut ChunkCursor, preprocessor: &Preprocessor) -> ChunkResolution {
        // If the straddling record does not end in this chunk either, only append to it. Otherwise, a record that spans
        // many chunks would be copied in full for each of them.
        let chunk_bytes = &self.buffer.up_to(self.end)[self.start..];
        let available = cursor.partial_record.len() + chunk_bytes.len();
        if cursor.format.stated_length(&cursor.partial_record).is_some_and(|length| length > available) {
            cursor.partial_record.extend_from_slice(chunk_bytes);
            self.frames.clear();
            return ChunkResolution { new_frame_count: 0, read_error: cursor.read_error(None, self.io_error.take()) };
        }

        // Decode from the cursor up to the guess.
        let first_record = self.prepend(&cursor.partial_record);
        let buffer = self.buffer.up_to(self.end);
        let format = &mut cursor.format;
        let speculation = self.speculation.take();
        let guess = speculation.as_ref().map_or(buffer.len(), |speculation| speculation.start);
        self.straddling_frames.clear();
        let mut walk_end = decode(format, buffer, first_record..guess, preprocessor, &mut self.straddling_frames);

        let reached_guess = walk_end.corruption.is_none() && walk_end.offset == guess;
        let new_frame_count = match speculation {
            Some(speculation) if reached_guess && *format == speculation.format_at_start => {
                *format = speculation.format_at_end;
                walk_end = speculation.walk_end;
                self.frames.splice(..1, self.straddling_frames.iter().copied());
                self.straddling_frames.len()
            }
            // There was no guess, or it was wrong. Discard the speculative frames, and decode the rest of the chunk.
            _ => {
                std::mem::swap(&mut self.frames, &mut self.straddling_frames);
                if walk_end.corruption.is_none() {
                    walk_end = decode(format, buffer, walk_end.offset..buffer.len(), preprocessor, &mut self.frames);
                }
                self.frames.len()
            }
        };

        cursor.offset += (walk_end.offset - first_record) as u64;
        cursor.partial_record.clear();
        cursor.partial_record.extend_from_slice(&buffer[walk_end.offset..]);
        ChunkResolution { new_frame_count, read_error: cursor.read_error(walk_end.corruption, self.io_error.take()) }
    }

    /// Puts `partial_record` directly before the chunk's own bytes, and returns its position in the buffer.
    fn prepend(&mut self, partial_record: &[u8]) -> usize {
        if let Some(position) = self.start.checked_sub(partial_record.len()) {
            // In a mapped file, the headroom already holds the preceding bytes.
            if self.buffer.mapped.is_none() {
                self.buffer.owned[position..self.start].copy_from_slice(partial_record);
            }
            return position;
        }
        // The headroom is too small, so the chunk's bytes must move. That invalidates the speculative frames.
        self.speculation = None;
        let owned = [partial_record, &self.buffer.up_to(self.end)[self.start..]].concat();
        self.end = owned.len();
        self.buffer = ChunkBuffer { owned, mapped: None };
        0
    }
}

/// Decodes and preprocesses the complete records that start in `starts`, and appends their frames to `frames`.
fn decode(
    format: &mut CaptureFormat,
    buffer: &[u8],
    starts: Range<usize>,
    preprocessor: &Preprocessor,
    frames: &mut Vec<Frame>,
) -> WalkEnd {
    let first_new_frame = frames.len();
    let walk_end = format.decode(buffer, starts, frames);
    preprocessor.apply(frames, first_new_frame, buffer);
    walk_end
}
