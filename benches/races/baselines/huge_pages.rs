//! Memory allocation for the detector baseline, tuned so that its large tables cause few page faults.

use std::alloc::{GlobalAlloc, Layout, System};

const PAGE_SIZE: usize = 4096;
const HUGE_PAGE_SIZE: usize = 2 << 20;
const MADV_HUGEPAGE: i32 = 14;
const M_TRIM_THRESHOLD: i32 = -1;
const M_MMAP_MAX: i32 = -4;

unsafe extern "C" {
    fn madvise(address: *mut u8, length: usize, advice: i32) -> i32;
    fn mallopt(parameter: i32, value: i32) -> i32;
}

/// The system allocator, with a request for transparent huge pages on each large allocation.
pub struct HugePageAllocator;

// SAFETY: The system allocator does the work, and the advice does not change the contents of memory.
unsafe impl GlobalAlloc for HugePageAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller upholds the contract of `alloc`.
        let memory = unsafe { System.alloc(layout) };
        if layout.size() >= HUGE_PAGE_SIZE {
            let page_start = (memory as usize & !(PAGE_SIZE - 1)) as *mut u8;
            // SAFETY: This advice affects only the size of the pages that back the range.
            unsafe { madvise(page_start, layout.size(), MADV_HUGEPAGE) };
        }
        memory
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: The memory came from `System.alloc` with this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Stops glibc from returning memory to the kernel, so that reusing a freed table causes no new page faults.
pub fn retain_freed_memory() {
    // SAFETY: These calls only set tuning parameters.
    unsafe {
        mallopt(M_MMAP_MAX, 0);
        mallopt(M_TRIM_THRESHOLD, i32::MAX);
    }
}
