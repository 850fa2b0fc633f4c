//! Recognises the half-open connections that belong to a flood, by the network of their server.
//!
//! When the table of half-open connections is full, it may hold only a few milliseconds of a flood. Ending every connection
//! at that age would cut ordinary handshakes in two, and make each busy client look like a scanner.

use super::connection::Connection;
use super::packet::ConnectionKey;
use crate::types::hash;

const BUCKETS: usize = 256;
/// All counts are halved after this many connections, so that they follow a flood that moves.
const MAX_TOTAL: u32 = 8192;
/// A network is flooded if it has more than one in this many of the recent connections, and more than [`MIN_COUNT`].
const TOTAL_PER_FLOODED_COUNT: u32 = 16;
const MIN_COUNT: u32 = 8;

/// Approximate counts of the recently examined connections, by their server's subnet and by its wider network.
pub struct FloodTargets {
    counts: [[u32; BUCKETS]; 2],
    total: u32,
    seed: u64,
}

impl FloodTargets {
    pub fn new(seed: u64) -> FloodTargets {
        FloodTargets { counts: [[0; BUCKETS]; 2], total: 0, seed }
    }

    /// Counts a connection, and returns whether it should keep its full timeout. The other subnets of a flooded network are
    /// spared only if `is_room_plentiful`, because the flood may be spread over all of them.
    #[inline(always)]
    pub fn is_spared(&mut self, key: &ConnectionKey, connection: &Connection, is_room_plentiful: bool) -> bool {
        if self.total == MAX_TOTAL {
            self.total /= 2;
            self.counts.as_flattened_mut().iter_mut().for_each(|count| *count /= 2);
        }
        self.total += 1;
        // The prefixes are /24 and /16 in IPv4, and /48 and /32 in IPv6.
        let [high, low] = key.addresses[usize::from(connection.client_endpoint == 0)];
        let prefixes = if key.ip_version == 6 { [high >> 16, high >> 32] } else { [low >> 8, low >> 16] };
        let [is_subnet_flooded, is_network_flooded] = [0, 1].map(|level| {
            let count = &mut self.counts[level][hash::bucket(hash::mix(self.seed, prefixes[level]), BUCKETS)];
            *count += 1;
            *count > MIN_COUNT.max(self.total / TOTAL_PER_FLOODED_COUNT)
        });
        !is_subnet_flooded && (!is_network_flooded || is_room_plentiful)
    }
}
