//! Counts the bytes of query state that all the threads of a run hold.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The total size of a run's query state and its limit, in bytes. The pool only counts, and does not enforce the limit.
pub struct MemoryPool {
    limit: usize,
    used: AtomicUsize,
    peak: AtomicUsize,
}

impl MemoryPool {
    pub fn new(limit_bytes: usize) -> Arc<MemoryPool> {
        Arc::new(MemoryPool { limit: limit_bytes, used: AtomicUsize::new(0), peak: AtomicUsize::new(0) })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Returns the highest value that [`Self::used`] has had.
    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// Returns the sum of all reservations.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn is_over_limit(&self) -> bool {
        self.used() > self.limit
    }
}

/// The bytes that one holder of state has registered with a [`MemoryPool`]. Dropping the reservation releases them.
pub struct MemoryReservation {
    pool: Arc<MemoryPool>,
    bytes: usize,
}

impl MemoryReservation {
    /// Creates a reservation of zero bytes.
    pub fn new(pool: &Arc<MemoryPool>) -> MemoryReservation {
        MemoryReservation { pool: pool.clone(), bytes: 0 }
    }

    /// Sets the size of the reservation. This always succeeds, even if the pool then exceeds its limit.
    pub fn resize(&mut self, bytes: usize) {
        // Tables grow by doubling, so most calls change nothing and do not touch the shared counters.
        if bytes != self.bytes {
            // A decrease wraps around to a very large number, and the wrapping addition then subtracts it.
            let change = bytes.wrapping_sub(self.bytes);
            let used = self.pool.used.fetch_add(change, Relaxed).wrapping_add(change);
            self.pool.peak.fetch_max(used, Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
