//! The delivery counters of one receiver, which is a syslog destination or an action.

use std::time::Instant;

use serde::Serialize;

use crate::storage::Spool;

/// Counts the messages for one receiver by outcome. The serialised field names appear in `--stats`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct DeliveryStats {
    /// The URL of the syslog receiver without its options, or the name of the action.
    pub receiver: String,
    /// Messages that were delivered. Over TCP and TLS, a syslog message counts once the receiver's TCP has
    /// acknowledged it. Over the other transports, it counts once the kernel has accepted it.
    pub sent: u64,
    /// Messages that were refused over UDP, ran out of retries, were discarded by an operator, were in a damaged spool,
    /// or were left at exit in a spool that is not on disk.
    pub failed: u64,
    /// Messages that were dropped because the spool was full.
    pub overflowed: u64,
    /// Messages that were left in the spool file for the next run.
    pub spooled: u64,
    /// Messages that are in the spool at present.
    #[serde(skip)]
    pub waiting: u64,
    /// When the oldest of the `waiting` messages was queued.
    #[serde(skip)]
    pub waiting_since: Option<Instant>,
    /// How many of an action's `waiting` messages are clears.
    #[serde(skip)]
    pub pending_clears: u64,
    /// Whether the syslog receiver has been unreachable since the last message that was sent.
    #[serde(skip)]
    pub is_failing: bool,
}

impl DeliveryStats {
    pub(super) fn new(receiver: String) -> DeliveryStats {
        DeliveryStats { receiver, ..DeliveryStats::default() }
    }

    /// Returns the counters with the present state of `spool`.
    pub(super) fn while_running(&self, spool: &Spool) -> DeliveryStats {
        DeliveryStats { waiting: spool.len() as u64, waiting_since: spool.waiting_since(), ..self.clone() }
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
