//! Reads captures a chunk at a time and a record at a time, for the tests and the fuzzer to compare.

use std::io::Read;
use std::sync::mpsc;

use super::chunk::Chunk;
use super::inputs;
use super::record_reader::RecordReader;
use crate::capture::filter::Preprocessor;

/// A few compressed bytes can stand for any number.
const MAX_CHUNKS: usize = 10_000;

/// The times and bytes of the frames in these files.
pub fn read_both_ways(files: &[Vec<u8>]) -> [Vec<(i64, Vec<u8>)>; 2] {
    let folder = tempfile::tempdir().unwrap();
    files.iter().enumerate().for_each(|(n, file)| std::fs::write(folder.path().join(n.to_string()), file).unwrap());
    let open = || inputs::open(&[folder.path().into()], None, &mpsc::channel().0).ok();
    let Some((file, again)) = open().zip(open()) else { return Default::default() };
    let (mut bytes, mut cursor, mut chunk) = (file.input.into_bytes(), file.cursor, Chunk::default());
    let (mut chunked, mut has_ended) = (Vec::new(), false);
    for _ in 0..MAX_CHUNKS {
        if has_ended {
            break;
        }
        chunk.load(500, |buffer| {
            let read = bytes.read(buffer);
            has_ended = !matches!(read, Ok(1..));
            (read.unwrap_or(0), None)
        });
        chunk.speculate(&cursor.format, &Preprocessor::default());
        has_ended |= chunk.resolve(&mut cursor, &Preprocessor::default()).1.is_some();
        chunked.extend(chunk.frames.iter().map(|frame| (frame.time, frame.bytes(chunk.buffer()).to_vec())));
    }
    let mut records = RecordReader::new(again);
    let next =
        || records.take().map(|(r, buffer, _)| (r.time, buffer[r.start as usize..][..r.caplen as usize].to_vec()));
    let by_record = std::iter::from_fn(next).take(if has_ended { usize::MAX } else { chunked.len() }).collect();
    [chunked, by_record]
}
