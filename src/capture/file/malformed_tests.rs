//! Tests that no file can make a reader panic, loop forever, or allocate as much memory as a corrupt length states.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::compression::Compression;
use super::differential::read_with_both_readers;
use super::tests::{TestEncoder, arbitrary_frames};

/// The readers' own buffers are smaller than this limit, whereas a record's stated length can be much larger.
const MAX_ALLOCATION_BYTES: usize = 1 << 20;
/// The limit for lz4 and bzip2. Such a file selects one of a few block sizes, and the lz4 decoder holds two blocks.
const MAX_BLOCK_ALLOCATION_BYTES: usize = 17 << 20;

thread_local! {
    static LARGEST_ALLOCATION: Cell<usize> = const { Cell::new(0) };
}

/// Records the size of each thread's largest allocation.
struct MeasuringAllocator;

// SAFETY: every request is passed on to the system allocator unchanged.
unsafe impl GlobalAlloc for MeasuringAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_ALLOCATION.set(LARGEST_ALLOCATION.get().max(layout.size()));
        // SAFETY: the caller upholds the contract of `alloc`, which is the same for `System`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the contract of `dealloc`, and `System` allocated the pointer.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: MeasuringAllocator = MeasuringAllocator;

/// The compressions to choose from. `None` appears twice, in order to choose uncompressed files more often.
const COMPRESSIONS: [Option<Compression>; 7] = {
    use Compression::*;
    [None, None, Some(Gzip), Some(Zstd), Some(Xz), Some(Lz4), Some(Bzip2)]
};

fn compress(bytes: &[u8], compression: Option<Compression>) -> Vec<u8> {
    let mut out = Vec::new();
    match compression {
        None => out.write_all(bytes),
        Some(Compression::Gzip) => flate2::write::GzEncoder::new(&mut out, Default::default()).write_all(bytes),
        Some(Compression::Zstd) => zstd::stream::copy_encode(bytes, &mut out, 1),
        Some(Compression::Xz) => liblzma::copy_encode(bytes, &mut out, 0),
        Some(Compression::Bzip2) => bzip2::write::BzEncoder::new(&mut out, bzip2::Compression::fast()).write_all(bytes),
        Some(Compression::Lz4) => lz4_flex::frame::FrameEncoder::new(&mut out).auto_finish().write_all(bytes),
    }
    .unwrap();
    out
}

prop_compose! {
    /// Generates a file that may be truncated, and in which a few bytes are overwritten before or after compression.
    fn corrupt_file()(
        is_pcapng: bool,
        is_big_endian: bool,
        frames in arbitrary_frames(),
        compression in prop::sample::select(&COMPRESSIONS[..]),
        corruptions in prop::collection::vec(
            (any::<(prop::sample::Index, bool)>(), prop_oneof![any::<u8>(), Just(0x7f)]),
            0..4,
        ),
        removed_bytes in prop_oneof![Just(0), 0..60usize],
    ) -> (Vec<u8>, Option<Compression>) {
        let corrupt = |bytes: &mut [u8], is_compressed: bool| {
            for &((position, is_after_compression), byte) in &corruptions {
                if is_after_compression == is_compressed {
                    *position.get_mut(bytes) = byte;
                }
            }
        };
        let mut content = TestEncoder { is_big_endian }.file(is_pcapng, &frames);
        corrupt(&mut content, false);
        let mut file = compress(&content, compression);
        corrupt(&mut file, true);
        file.truncate(file.len().saturating_sub(removed_bytes));
        (file, compression)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn both_readers_agree_on_corrupt_files_and_allocate_little(files in prop::collection::vec(corrupt_file(), 1..4)) {
        let (files, compressions): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        LARGEST_ALLOCATION.set(0);
        let [from_chunks, by_record] = read_with_both_readers(&files);

        let has_large_blocks =
            compressions.contains(&Some(Compression::Lz4)) || compressions.contains(&Some(Compression::Bzip2));
        let limit = if has_large_blocks { MAX_BLOCK_ALLOCATION_BYTES } else { MAX_ALLOCATION_BYTES };
        prop_assert!(LARGEST_ALLOCATION.get() <= limit, "{} bytes", LARGEST_ALLOCATION.get());
        prop_assert_eq!(from_chunks, by_record);
    }

    #[test]
    fn a_merge_returns_every_frame_in_time_order(
        inputs in prop::collection::vec(
            (any::<bool>(), arbitrary_frames(), prop::sample::select(&COMPRESSIONS[..3])),
            2..5,
        ),
    ) {
        let encoder = TestEncoder { is_big_endian: false };
        let mut files = Vec::new();
        let mut expected: Vec<(i64, Vec<u8>)> = Vec::new();
        for (is_pcapng, frames, compression) in inputs {
            files.push(compress(&encoder.file(is_pcapng, &frames), compression));
            expected.extend((0..).step_by(1000).zip(frames));
        }
        expected.sort_by_key(|(time, _)| *time);
        let [from_chunks, _] = read_with_both_readers(&files);
        prop_assert_eq!(from_chunks, expected);
    }
}

#[test]
fn a_file_cannot_make_its_decompressor_allocate_gigabytes() {
    let zstd_with_2_gib_window = [0x28, 0xb5, 0x2f, 0xfd, 0, 21 << 3, 0x09, 0, 0, b'x'];
    for (compression, file) in
        [(Compression::Zstd, zstd_with_2_gib_window.to_vec()), (Compression::Xz, xz_with_2_gib_dictionary())]
    {
        let error = compression.decompress(std::io::Cursor::new(file)).unwrap().read(&mut [0]).unwrap_err();
        assert!(error.to_string().contains("memory"), "{error}");
    }
}

/// Compresses one byte with xz, and then changes the dictionary size in the header of the first block.
fn xz_with_2_gib_dictionary() -> Vec<u8> {
    /// The ID of the LZMA2 filter and the size of its properties, which precede the dictionary size.
    const LZMA2_FILTER: [u8; 2] = [0x21, 1];
    let mut xz = compress(b"x", Some(Compression::Xz));
    let block_header = 12..12 + usize::from(xz[12]) * 4;
    let filter_offset = xz[block_header.clone()].windows(2).position(|pair| pair == LZMA2_FILTER).unwrap();
    xz[block_header.start + filter_offset + LZMA2_FILTER.len()] = 38;
    // The header is followed by its checksum.
    let mut checksum = flate2::Crc::new();
    checksum.update(&xz[block_header.clone()]);
    xz[block_header.end..][..4].copy_from_slice(&checksum.sum().to_le_bytes());
    xz
}
