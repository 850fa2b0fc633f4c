//! The global allocator: the system's allocator, with transparent huge pages for large blocks.
//!
//! Without huge pages, a new block takes a page fault for every 4 KiB, which costs more than filling the block.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

/// Forwards every call to [`System`], and on Linux requests huge pages for large blocks.
pub struct HugePageAllocator;

// SAFETY: each method passes its arguments unchanged to the system's allocator, and returns that allocator's result.
unsafe impl GlobalAlloc for HugePageAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::alloc`.
        let block = unsafe { System.alloc(layout) };
        request_huge_pages(block, layout.size());
        block
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::alloc_zeroed`.
        let block = unsafe { System.alloc_zeroed(layout) };
        request_huge_pages(block, layout.size());
        block
    }

    unsafe fn realloc(&self, old_block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::realloc`, and `old_block` came from `System`.
        let block = unsafe { System.realloc(old_block, layout, new_size) };
        request_huge_pages(block, new_size);
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::dealloc`, and `block` came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Advises the kernel to back a block with huge pages, if the block is large. The kernel may ignore the advice.
#[cfg(target_os = "linux")]
#[inline(always)]
fn request_huge_pages(block: *mut u8, size: usize) {
    /// The minimum size for which huge pages are requested. The C library either gives a block of this size a mapping
    /// of its own, or soon reuses the block's memory.
    const MIN_BLOCK_BYTES: usize = 4 << 20;
    const PAGE_BYTES: usize = 4096;

    if size >= MIN_BLOCK_BYTES && !block.is_null() {
        // The advice starts at the beginning of the block's first page. Advice on only a part of the mapping would
        // split it, and the block could then no longer grow in place.
        let offset_in_page = block.addr() % PAGE_BYTES;
        let page_start = block.wrapping_sub(offset_in_page);
        // SAFETY: `MADV_HUGEPAGE` does not change the memory's content, and an unsuitable range only makes the call
        // fail.
        unsafe { libc::madvise(page_start.cast(), offset_in_page + size, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
#[inline(always)]
fn request_huge_pages(_block: *mut u8, _size: usize) {}
