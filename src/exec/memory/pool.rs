//! The one account, in bytes, to which all query state is charged.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub struct MemoryPool {
    limit: usize,
    used: AtomicUsize,
    peak: AtomicUsize,
}

impl MemoryPool {
    pub fn new(limit: usize) -> Arc<MemoryPool> {
        Arc::new(MemoryPool { limit, used: AtomicUsize::new(0), peak: AtomicUsize::new(0) })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn is_over(&self) -> bool {
        self.used() > self.limit
    }
}

/// One holder's share of the account, which is given back when it is dropped.
pub struct MemoryReservation {
    account: Arc<MemoryPool>,
    bytes: usize,
}

impl MemoryReservation {
    pub fn new(account: &Arc<MemoryPool>) -> MemoryReservation {
        MemoryReservation { account: account.clone(), bytes: 0 }
    }

    pub fn set(&mut self, bytes: usize) {
        // Tables grow by doubling, so the shared counter is seldom touched.
        if bytes != self.bytes {
            let change = bytes.wrapping_sub(self.bytes);
            let used = self.account.used.fetch_add(change, Relaxed).wrapping_add(change);
            self.account.peak.fetch_max(used, Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.set(0);
    }
}
