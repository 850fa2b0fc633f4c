//! Tests that the result of reading a file does not depend on how the file is divided into chunks.

use proptest::prelude::*;

use super::chunk::Chunk;
use super::format::FILE_HEADER_BYTES;
use super::open::detect_format;
use crate::capture::filter::{PcapFilter, Preprocessor};

// These values are written out, so that the tests do not depend on the parser's constants.
const SECTION_HEADER: u32 = 0x0a0d_0d0a;
const INTERFACE_DESCRIPTION: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const ENHANCED_PACKET: u32 = 6;
const IF_TSRESOL: u32 = 9;
const IF_TSOFFSET: u32 = 14;
const ETHERNET: u32 = 1;

/// The result of reading a file.
#[derive(Debug, PartialEq)]
struct ReadOutcome {
    /// The time, the length on the wire and the captured bytes of each frame.
    frames: Vec<(i64, u32, Vec<u8>)>,
    /// The error that stopped the reading, or else the final offset and the end-of-file error.
    ending: String,
}

/// Reads `file` in chunks of `chunk_bytes`. Returns `None` if its header is invalid.
///
/// Each chunk speculates with the format from two chunks earlier, as a worker that lags behind the others would.
fn read_in_chunks(file: &[u8], chunk_bytes: usize, preprocessor: &Preprocessor) -> Option<ReadOutcome> {
    let (header, body) = file.split_at_checked(FILE_HEADER_BYTES)?;
    let mut cursor = detect_format(header.into()).ok()?;
    let mut chunk = Chunk::default();
    let mut frames = Vec::new();
    let mut stale_format = cursor.format.clone();
    // An empty chunk ends the input.
    for bytes in body.chunks(chunk_bytes).chain([&[][..]]) {
        chunk.load(bytes.len(), |buffer| {
            buffer.copy_from_slice(bytes);
            (bytes.len(), None)
        });
        chunk.speculate(&stale_format, preprocessor);
        stale_format = cursor.format.clone();
        let error = chunk.resolve(&mut cursor, preprocessor).read_error;
        frames.extend(chunk.frames.iter().map(|frame| (frame.time, frame.len, frame.bytes(chunk.buffer()).to_vec())));
        if let Some(error) = error {
            return Some(ReadOutcome { frames, ending: error.to_string() });
        }
    }
    Some(ReadOutcome { frames, ending: format!("at {}: {:?}", cursor.offset, cursor.end_of_file_error()) })
}

/// Encodes the parts of capture files in one byte order.
#[derive(Clone, Copy)]
pub struct TestEncoder {
    pub is_big_endian: bool,
}

impl TestEncoder {
    fn words(self, words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| if self.is_big_endian { word.to_be_bytes() } else { word.to_le_bytes() }).collect()
    }

    /// Returns the word that is encoded as these two 16-bit numbers, in this order.
    fn u16_pair(self, first: u32, second: u32) -> u32 {
        if self.is_big_endian { first << 16 | second } else { second << 16 | first }
    }

    fn block(self, block_type: u32, fields: &[u32], data: &[u8]) -> Vec<u8> {
        let padding = vec![0; data.len().next_multiple_of(4) - data.len()];
        let length = (12 + 4 * fields.len() + data.len() + padding.len()) as u32;
        [&self.words(&[block_type, length]), &self.words(fields), data, &padding, &self.words(&[length])].concat()
    }

    /// Encodes a pcapng section header, and one Ethernet interface with these options.
    fn section(self, interface_options: &[u32]) -> Vec<u8> {
        let version = self.u16_pair(1, 0);
        let interface = [&[self.u16_pair(ETHERNET, 0), 0], interface_options].concat();
        let section_header = self.block(SECTION_HEADER, &[0x1a2b_3c4d, version, 0, 0], &[]);
        [section_header, self.block(INTERFACE_DESCRIPTION, &interface, &[])].concat()
    }

    /// Encodes a complete file. Frame N has a timestamp of N microseconds, and was one byte longer on the wire.
    pub fn file(self, is_pcapng: bool, frames: &[Vec<u8>]) -> Vec<u8> {
        let mut file = if is_pcapng {
            self.section(&[])
        } else {
            self.words(&[0xa1b2_c3d4, self.u16_pair(2, 4), 0, 0, 96, ETHERNET])
        };
        for (time_us, frame) in (0..).zip(frames) {
            let caplen = frame.len() as u32;
            if is_pcapng {
                file.extend(self.block(ENHANCED_PACKET, &[0, 0, time_us, caplen, caplen + 1], frame));
            } else {
                file.extend(self.words(&[0, time_us, caplen, caplen + 1]));
                file.extend(frame);
            }
        }
        file
    }
}

/// Generates a short list of frames that consist of random bytes.
pub fn arbitrary_frames() -> impl Strategy<Value = Vec<Vec<u8>>> {
    prop::collection::vec(prop::collection::vec(any::<u8>(), 0..90), 0..30)
}

proptest! {
    #[test]
    fn a_payload_that_looks_like_records_does_not_change_the_result(
        is_pcapng: bool,
        is_big_endian: bool,
        mut frames in arbitrary_frames(),
        repeats in 1..40usize,
        chunk_bytes in 1..3000usize,
    ) {
        let encoder = TestEncoder { is_big_endian };
        // One frame contains capture files, as when a file transfer is captured. That frame may be longer than a chunk
        // and its headroom together.
        let nested_captures = encoder.file(is_pcapng, &frames).repeat(repeats);
        frames.insert(frames.len() / 2, nested_captures);
        let file = encoder.file(is_pcapng, &frames);

        let expected = ReadOutcome {
            frames: (0..).zip(&frames).map(|(n, frame)| (n * 1000, frame.len() as u32 + 1, frame.clone())).collect(),
            ending: format!("at {}: None", file.len()),
        };
        prop_assert_eq!(read_in_chunks(&file, chunk_bytes, &Preprocessor::default()), Some(expected));
    }

    #[test]
    fn a_corrupt_file_gives_the_same_result_for_any_chunk_size(
        is_pcapng: bool,
        is_big_endian: bool,
        frames in arbitrary_frames(),
        chunk_bytes in 1..700usize,
        has_filter: bool,
        corruptions in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        removed_bytes in 0..40usize,
    ) {
        let mut file = TestEncoder { is_big_endian }.file(is_pcapng, &frames);
        file.extend(TestEncoder { is_big_endian: !is_big_endian }.file(is_pcapng, &frames));
        for (position, byte) in corruptions {
            *position.get_mut(&mut file) = byte;
        }
        file.truncate(file.len() - removed_bytes);

        let preprocessor = decapsulating_preprocessor(has_filter);
        let in_one_chunk = read_in_chunks(&file, usize::MAX, &preprocessor);
        prop_assert_eq!(read_in_chunks(&file, chunk_bytes, &preprocessor), in_one_chunk);
    }
}

fn decapsulating_preprocessor(has_filter: bool) -> Preprocessor {
    Preprocessor { filter: has_filter.then(|| PcapFilter::compile("ether[3] > 99").unwrap()), decapsulates: true }
}

#[test]
fn each_section_has_its_own_byte_order_resolution_and_offset() {
    let little = TestEncoder { is_big_endian: false };
    let big = TestEncoder { is_big_endian: true };
    let milliseconds = [little.u16_pair(IF_TSRESOL, 1), 3];
    // Ticks of 2^-10 seconds, and an offset of 100 seconds.
    let binary_ticks_and_offset = [big.u16_pair(IF_TSRESOL, 1), 0x8a00_0000, big.u16_pair(IF_TSOFFSET, 8), 0, 100];
    let file = [
        little.section(&milliseconds),
        little.block(ENHANCED_PACKET, &[0, 0, 1500, 1, 60], b"a"),
        little.block(0xbad, &[1, 2, 3], b"unknown"),
        big.section(&binary_ticks_and_offset),
        big.block(OBSOLETE_PACKET, &[big.u16_pair(0, 7), 0, 512, 1, 61], b"b"),
        big.block(SIMPLE_PACKET, &[1], b"c"),
    ];
    let frames = read_in_chunks(&file.concat(), 50, &Preprocessor::default()).unwrap().frames;
    assert_eq!(frames, [(1_500_000_000, 60, b"a".into()), (100_500_000_000, 61, b"b".into()), (0, 1, b"c".into())]);
}

#[test]
fn only_files_that_follow_one_another_are_read_as_a_series() {
    use wireql_traffic::packets::{Packet, SECOND, START, host, pcap};

    // A file of 10,000 packets is large enough to be examined by samples.
    for packets in [10, 10_000] {
        for (second_start, is_series) in [(packets, true), (packets - 1, true), (packets - 2, false)] {
            let directory = tempfile::tempdir().unwrap();
            for start in [0, second_start] {
                let file: Vec<_> = (start..start + packets)
                    .map(|second| Packet::tcp(START + second * SECOND, host(1), host(2)))
                    .collect();
                std::fs::write(directory.path().join(start.to_string()), pcap(&file)).unwrap();
            }
            let capture = super::inputs::open(&[directory.path().into()], None, &std::sync::mpsc::channel().0).unwrap();
            assert_eq!(
                matches!(capture.input, super::CaptureInput::Series(_)),
                is_series,
                "{packets} packets, {second_start}"
            );
        }
    }
}
