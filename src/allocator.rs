//! The system's allocator, with large blocks on huge pages: a fault for every 4 KiB costs more than filling them.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

/// The C library maps a block this large by itself, or soon reuses it.
const LARGE_BYTES: usize = 4 << 20;

pub struct Allocator;

#[inline(always)]
fn advised(block: *mut u8, _bytes: usize) -> *mut u8 {
    #[cfg(target_os = "linux")]
    if _bytes >= LARGE_BYTES && !block.is_null() {
        // From the start of its page, so that the mapping is not split and can still grow in place.
        let before = block.addr() % 4096;
        // SAFETY: this advice changes no content, and a range that does not suit it is only refused.
        unsafe { libc::madvise(block.wrapping_sub(before).cast(), before + _bytes, libc::MADV_HUGEPAGE) };
    }
    block
}

// SAFETY: every call goes to the system's allocator with the same arguments, and gives its result.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
