//! Gives the system back the memory that a burst has left free in the heap.

#![allow(unsafe_code)]

use crate::exec::MemoryPool;

const MIN_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct HeapTrimmer {
    /// The most that the queries have held since the last one.
    most: usize,
}

impl HeapTrimmer {
    /// Each reload's threads take other heaps of the C library, and it would leave up to 64 MiB free at the top of each for good.
    pub fn for_a_long_run() -> HeapTrimmer {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: these take no pointer, and only set thresholds.
        unsafe {
            libc::mallopt(libc::M_TRIM_THRESHOLD, MIN_BYTES as i32);
            // Setting the first stops this one from rising by itself, so it is given the most that it would reach.
            libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        }
        HeapTrimmer::default()
    }

    /// Large tables are unmapped as they are dropped, but the C library keeps small blocks until it is asked.
    pub fn consider(&mut self, account: &MemoryPool) {
        let used = account.used();
        self.most = self.most.max(used);
        if used < self.most / 4 && self.most - used > MIN_BYTES {
            self.most = used;
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            // SAFETY: it takes no pointer, and releases only memory that is free.
            unsafe {
                libc::malloc_trim(0);
            }
        }
    }
}
