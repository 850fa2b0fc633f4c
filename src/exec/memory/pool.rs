//! The one account, in bytes, to which all query state is charged.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

// @rename Account MemoryPool
pub struct Account {
    limit: usize,
    used: AtomicUsize,
    peak: AtomicUsize,
}

impl Account {
    pub fn new(limit: usize) -> Arc<Account> {
        Arc::new(Account { limit, used: AtomicUsize::new(0), peak: AtomicUsize::new(0) })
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
// @rename Charge MemoryReservation
pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    pub fn new(account: &Arc<Account>) -> Charge {
        Charge { account: account.clone(), bytes: 0 }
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

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
