//! Reads the same captures in two ways, by [`Chunk`] and with a [`RecordReader`], so that the tests and the fuzzer can
//! compare the results.

use std::io::Read;
use std::sync::mpsc;

use super::chunk::Chunk;
use super::inputs;
use super::multiple::RecordReader;
use super::open::CaptureFile;
use crate::capture::filter::Preprocessor;

/// Small chunks make many records straddle a boundary.
const CHUNK_BYTES: usize = 500;
/// A few compressed bytes can expand to any size, so reading stops after this many chunks.
const MAX_CHUNKS: usize = 10_000;

/// The time and the captured bytes of a frame.
type TimedFrame = (i64, Vec<u8>);

/// Writes `files` to a directory, and reads that directory twice: in chunks, and one record at a time.
///
/// Returns the two lists of frames, which should be equal. Both are empty if the files cannot be opened.
pub fn read_with_both_readers(files: &[Vec<u8>]) -> [Vec<TimedFrame>; 2] {
    let directory = tempfile::tempdir().unwrap();
    for (index, content) in files.iter().enumerate() {
        std::fs::write(directory.path().join(index.to_string()), content).unwrap();
    }
    let open = || inputs::open(&[directory.path().into()], None, &mpsc::channel().0).ok();
    let Some((first, second)) = open().zip(open()) else { return Default::default() };

    let mut from_chunks = Vec::new();
    let reached_end = read_in_chunks(first, &mut from_chunks);
    let max_frames = if reached_end { usize::MAX } else { from_chunks.len() };
    [from_chunks, read_by_record(second, max_frames)]
}

/// Appends the frames of `file` to `frames`. Returns `false` if reading stopped at [`MAX_CHUNKS`].
fn read_in_chunks(file: CaptureFile, frames: &mut Vec<TimedFrame>) -> bool {
    let mut source = file.input.into_reader();
    let mut cursor = file.cursor;
    let mut chunk = Chunk::default();
    let preprocessor = Preprocessor::default();
    for _ in 0..MAX_CHUNKS {
        let mut bytes_read = 0;
        chunk.load(CHUNK_BYTES, |buffer| {
            bytes_read = source.read(buffer).unwrap_or(0);
            (bytes_read, None)
        });
        chunk.speculate(&cursor.format, &preprocessor);
        let error = chunk.resolve(&mut cursor, &preprocessor).read_error;
        frames.extend(chunk.frames.iter().map(|frame| (frame.time, frame.bytes(chunk.buffer()).to_vec())));
        if bytes_read == 0 || error.is_some() {
            return true;
        }
    }
    false
}

fn read_by_record(file: CaptureFile, max_frames: usize) -> Vec<TimedFrame> {
    let mut reader = RecordReader::new(file);
    let next_frame = || reader.next_record().map(|next| (next.record.time, next.bytes.to_vec()));
    std::iter::from_fn(next_frame).take(max_frames).collect()
}
