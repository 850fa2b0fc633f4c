//! Reading a file in chunks gives what reading it whole does, whatever is in it.

use proptest::prelude::*;

use super::chunk::Chunk;
use super::open::recognise;
use crate::capture::filter::{PcapFilter, Preprocessor};

/// Each frame's time, length and bytes, and how the reading ended.
type Contents = (Vec<(i64, u32, Vec<u8>)>, String);

/// Every chunk guesses in the format of the file's start, as a worker that lags far behind would.
fn read(file: &[u8], chunk_bytes: usize, intake: &Preprocessor) -> Option<Contents> {
    let (header, body) = file.split_at_checked(24)?;
    let mut cursor = recognise(header.into()).ok()?;
    let (mut chunk, mut frames, mut formats) =
        (Chunk::default(), Vec::new(), [cursor.format.clone(), cursor.format.clone()]);
    for bytes in body.chunks(chunk_bytes).chain([&[][..]]) {
        chunk.load(bytes.len(), |buffer| {
            buffer.copy_from_slice(bytes);
            (bytes.len(), None)
        });
        chunk.speculate(&formats[0], intake);
        let (_, error) = chunk.resolve(&mut cursor, intake);
        formats = [formats[1].clone(), cursor.format.clone()];
        frames.extend(chunk.frames.iter().map(|frame| (frame.time, frame.len, frame.bytes(chunk.buffer()).to_vec())));
        if let Some(error) = error {
            return Some((frames, error.to_string()));
        }
    }
    Some((frames, format!("at {}: {:?}", cursor.offset, cursor.at_end())))
}

fn words(words: &[u32], is_big: bool) -> Vec<u8> {
    words.iter().flat_map(|word| if is_big { word.to_be_bytes() } else { word.to_le_bytes() }).collect()
}

/// Two 16-bit numbers as the word that holds them in this order.
fn halves(first: u32, second: u32, is_big: bool) -> u32 {
    if is_big { first << 16 | second } else { second << 16 | first }
}

fn block(kind: u32, head: &[u32], data: &[u8], is_big: bool) -> Vec<u8> {
    let padding = vec![0; data.len().next_multiple_of(4) - data.len()];
    let length = (12 + 4 * head.len() + data.len() + padding.len()) as u32;
    [&words(&[kind, length], is_big), &words(head, is_big), data, &padding, &words(&[length], is_big)].concat()
}

fn section(is_big: bool, options: &[u32]) -> Vec<u8> {
    let interface = [&[halves(1, 0, is_big), 0], options].concat();
    [block(0x0a0d_0d0a, &[0x1a2b_3c4d, halves(1, 0, is_big), 0, 0], &[], is_big), block(1, &interface, &[], is_big)]
        .concat()
}

/// A file with microsecond times in which frame n has the time n.
pub fn file(is_pcapng: bool, is_big: bool, frames: &[Vec<u8>]) -> Vec<u8> {
    let record = |(time, frame): (u32, &Vec<u8>)| match frame.len() as u32 {
        len if is_pcapng => block(6, &[0, 0, time, len, len + 1], frame, is_big),
        len => [&words(&[0, time, len, len + 1], is_big), &frame[..]].concat(),
    };
    let header =
        if is_pcapng { section(is_big, &[]) } else { words(&[0xa1b2_c3d4, halves(2, 4, is_big), 0, 0, 96, 1], is_big) };
    header.into_iter().chain((0..).zip(frames).flat_map(record)).collect()
}

pub fn some_frames() -> impl Strategy<Value = Vec<Vec<u8>>> {
    prop::collection::vec(prop::collection::vec(any::<u8>(), 0..90), 0..30)
}

proptest! {
    #[test]
    fn payloads_that_look_like_records_mislead_nobody(
        is_pcapng: bool, is_big: bool, mut frames in some_frames(), repeats in 1..40usize, chunk_bytes in 1..3000usize,
    ) {
        // A capture of the transfer of a capture, which may be longer than a chunk and its headroom.
        let decoy = file(is_pcapng, is_big, &frames).repeat(repeats);
        frames.insert(frames.len() / 2, decoy);
        let expected: Vec<_> = (0..).zip(&frames).map(|(n, frame)| (n * 1000, frame.len() as u32 + 1, frame.clone())).collect();
        let file = file(is_pcapng, is_big, &frames);
        prop_assert_eq!(read(&file, chunk_bytes, &Preprocessor::default()), Some((expected, format!("at {}: None", file.len()))));
    }

    #[test]
    fn damage_reads_the_same_in_any_chunks(
        is_pcapng: bool, is_big: bool, frames in some_frames(), chunk_bytes in 1..700usize, filters: bool,
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4), cut in 0..40usize,
    ) {
        let mut file = [file(is_pcapng, is_big, &frames), file(is_pcapng, !is_big, &frames)].concat();
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut file) = byte);
        file.truncate(file.len() - cut);
        let intake = Preprocessor { filter: filters.then(|| PcapFilter::compile("ether[3] > 99").unwrap()), opens_tunnels: true };
        prop_assert_eq!(read(&file, chunk_bytes, &intake), read(&file, usize::MAX, &intake));
    }
}

#[test]
fn each_section_has_its_own_order_resolution_and_offset() {
    let binary_ticks_and_offset = [halves(9, 1, true), 0x8a00_0000, halves(14, 8, true), 0, 100];
    let file = [
        section(false, &[halves(9, 1, false), 3]),
        block(6, &[0, 0, 1500, 1, 60], b"a", false),
        block(0xbad, &[1, 2, 3], b"unknown", false),
        section(true, &binary_ticks_and_offset),
        block(2, &[halves(0, 7, true), 0, 512, 1, 61], b"b", true),
        block(3, &[1], b"c", true),
    ];
    let frames = read(&file.concat(), 50, &Preprocessor::default()).unwrap().0;
    assert_eq!(frames, [(1_500_000_000, 60, b"a".into()), (100_500_000_000, 61, b"b".into()), (0, 1, b"c".into())]);
}
