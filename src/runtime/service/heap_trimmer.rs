//! Returns free heap memory to the system after a burst of traffic. This has an effect only with glibc.

#![allow(unsafe_code)]

use crate::exec::MemoryPool;

/// The minimum amount of free memory that is worth returning.
const MIN_TRIM_BYTES: usize = 4 << 20;

/// Trims the heap when the queries' state has shrunk far below its peak.
///
/// A large table is unmapped as soon as it is dropped, but glibc keeps small blocks until `malloc_trim` is called.
#[derive(Default)]
pub struct HeapTrimmer {
    /// The peak size of the queries' state since the last trim.
    peak_bytes: usize,
}

impl HeapTrimmer {
    /// Creates a trimmer, and also lowers glibc's own trim threshold for the whole process.
    ///
    /// The threads that start after each reload use different glibc arenas. With the default threshold, glibc would
    /// keep up to 64 MiB free at the top of each arena permanently.
    pub fn for_live_run() -> HeapTrimmer {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: these calls take no pointer, and only set thresholds.
        unsafe {
            libc::mallopt(libc::M_TRIM_THRESHOLD, MIN_TRIM_BYTES as i32);
            // Setting the trim threshold stops glibc from raising the mmap threshold as needed, so the mmap threshold
            // is set to the maximum that it would have reached.
            libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        }
        HeapTrimmer::default()
    }

    /// Trims the heap if the memory in use has fallen below a quarter of its peak. Call this periodically.
    pub fn trim_if_shrunk(&mut self, memory_pool: &MemoryPool) {
        let used_bytes = memory_pool.used();
        self.peak_bytes = self.peak_bytes.max(used_bytes);
        if used_bytes < self.peak_bytes / 4 && self.peak_bytes - used_bytes > MIN_TRIM_BYTES {
            self.peak_bytes = used_bytes;
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            // SAFETY: the call takes no pointer, and releases only memory that is free.
            unsafe {
                libc::malloc_trim(0);
            }
        }
    }
}
