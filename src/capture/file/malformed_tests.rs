//! No file makes a reader panic, loop, or allocate by a length that the file itself gives.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::compression::Compression;
use super::differential::read_both_ways;
use super::tests::{file, some_frames};

/// The readers' own buffers are smaller than this, and the lengths that a record may claim are not.
const MAX_BYTES: usize = 1 << 20;
/// lz4 and bzip2 files choose among a few block sizes, of which lz4's decoder holds two.
const MAX_BLOCK_BYTES: usize = 17 << 20;

thread_local! {
    static LARGEST: Cell<usize> = const { Cell::new(0) };
}

struct Measuring;

// SAFETY: it passes every request on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Measuring {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Measuring = Measuring;

const COMPRESSIONS: [Option<Compression>; 7] = {
    use Compression::*;
    [None, None, Some(Gzip), Some(Zstd), Some(Xz), Some(Lz4), Some(Bzip2)]
};

fn pack(bytes: &[u8], compression: Option<Compression>) -> Vec<u8> {
    let mut packed = Vec::new();
    match compression {
        None => packed.write_all(bytes),
        Some(Compression::Gzip) => flate2::write::GzEncoder::new(&mut packed, Default::default()).write_all(bytes),
        Some(Compression::Zstd) => zstd::stream::copy_encode(bytes, &mut packed, 1),
        Some(Compression::Xz) => liblzma::copy_encode(bytes, &mut packed, 0),
        Some(Compression::Bzip2) => {
            bzip2::write::BzEncoder::new(&mut packed, bzip2::Compression::fast()).write_all(bytes)
        }
        Some(Compression::Lz4) => lz4_flex::frame::FrameEncoder::new(&mut packed).auto_finish().write_all(bytes),
    }
    .unwrap();
    packed
}

prop_compose! {
    fn damaged_file()(is_pcapng: bool, is_big: bool, frames in some_frames(), compression in prop::sample::select(&COMPRESSIONS[..]),
                      changes in prop::collection::vec((any::<(prop::sample::Index, bool)>(), prop_oneof![any::<u8>(), Just(0x7f)]), 0..4),
                      cut in prop_oneof![Just(0), 0..60usize]) -> (Vec<u8>, Option<Compression>) {
        let change = |mut bytes: Vec<u8>, is_packed: bool| {
            changes.iter().filter(|((_, when), _)| *when == is_packed).for_each(|((at, _), byte)| *at.get_mut(&mut bytes) = *byte);
            bytes
        };
        let mut packed = change(pack(&change(file(is_pcapng, is_big, &frames), false), compression), true);
        packed.truncate(packed.len().saturating_sub(cut));
        (packed, compression)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damaged_files_are_read_alike_and_in_little_memory(files in prop::collection::vec(damaged_file(), 1..4)) {
        let (files, compressions): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        LARGEST.set(0);
        let [chunked, by_record] = read_both_ways(&files);
        let has_blocks = compressions.contains(&Some(Compression::Lz4)) || compressions.contains(&Some(Compression::Bzip2));
        prop_assert!(LARGEST.get() <= if has_blocks { MAX_BLOCK_BYTES } else { MAX_BYTES }, "{} bytes", LARGEST.get());
        prop_assert_eq!(chunked, by_record);
    }

    #[test]
    fn a_merge_has_every_frame_in_order_of_time(
        members in prop::collection::vec((any::<bool>(), some_frames(), prop::sample::select(&COMPRESSIONS[..3])), 2..5),
    ) {
        let files: Vec<_> = members.iter().map(|(is_pcapng, frames, how)| pack(&file(*is_pcapng, false, frames), *how)).collect();
        let timed = members.iter().flat_map(|(_, frames, _)| (0..).step_by(1000).zip(frames.iter().cloned()));
        let mut expected: Vec<(i64, Vec<u8>)> = timed.collect();
        expected.sort_by_key(|(time, _)| *time);
        prop_assert_eq!(&read_both_ways(&files)[0], &expected);
    }
}

#[test]
fn a_file_cannot_ask_its_decompressor_for_gigabytes() {
    let zstd_with_a_window_of_2_gib = [0x28, 0xb5, 0x2f, 0xfd, 0, 21 << 3, 0x09, 0, 0, b'x'];
    let mut xz = pack(b"x", Some(Compression::Xz));
    // The dictionary size in the first block's header, and that header's checksum.
    let header = 12..12 + usize::from(xz[12]) * 4;
    let size = xz[header.clone()].windows(2).position(|pair| pair == [0x21, 1]).unwrap() + header.start + 2;
    xz[size] = 38;
    let mut checksum = flate2::Crc::new();
    checksum.update(&xz[header.clone()]);
    xz[header.end..][..4].copy_from_slice(&checksum.sum().to_le_bytes());
    for (compression, packed) in [(Compression::Zstd, zstd_with_a_window_of_2_gib.to_vec()), (Compression::Xz, xz)] {
        let error = compression.unpack(std::io::Cursor::new(packed)).unwrap().read(&mut [0]).unwrap_err();
        assert!(error.to_string().contains("memory"), "{error}");
    }
}
