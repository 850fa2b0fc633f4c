//! The delivery counters of one receiver, which is a syslog destination or an action.

use serde::Serialize;

use crate::storage::Spool;

/// Counts the messages for one receiver by outcome. The serialised field names appear in `--stats`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct DeliveryStats {
    /// The URL of the syslog receiver without its options, or the name of the action.
    pub receiver: String,
    /// Messages that were delivered. Syslog has no acknowledgements, so a syslog message counts once the kernel has
    /// accepted it.
    pub sent: u64,
    /// Messages that were refused over UDP, ran out of retries, or were left at exit in a spool that is not on disk.
    pub failed: u64,
    /// Messages that were dropped because the spool was full.
    pub overflowed: u64,
    /// Messages that were left in the spool file for the next run.
    pub spooled: u64,
    /// Messages that are in the spool at present.
    #[serde(skip)]
    pub waiting: u64,
    /// Whether the syslog receiver has been unreachable since the last message that was sent.
    #[serde(skip)]
    pub is_failing: bool,
}

impl DeliveryStats {
    pub(super) fn new(receiver: String) -> DeliveryStats {
        DeliveryStats { receiver, ..DeliveryStats::default() }
    }

    /// Returns the final counters of a run that ends with undelivered messages in `spool`.
    pub(super) fn at_exit(&self, spool: &Spool) -> DeliveryStats {
        let mut stats = self.clone();
        if spool.is_on_disk() {
            stats.spooled += spool.len() as u64;
        } else {
            stats.failed += spool.len() as u64;
        }
        stats
    }
}
