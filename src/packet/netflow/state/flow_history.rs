//! Remembers the earlier records of long flows, so that each record adds only the traffic that is new.

use std::net::IpAddr;

use ahash::HashMap;

use crate::packet::netflow::counts::Counts;
use crate::packet::netflow::element::Element;
use crate::packet::netflow::times::FlowTimes;
use crate::packet::netflow::values::ElementValues;
use crate::types::simd::prefetch;
use crate::types::time::{MILLISECOND, SECOND, START};

/// The table of end times uses at most this much memory, and at most the memory limit divided by the next number.
const MAX_END_TABLE_BYTES: usize = 4 << 20;
const MEMORY_PER_END_TABLE_BYTE: usize = 64;
/// The same limits for the table of totals.
const MAX_TOTALS_BYTES: usize = 256 << 20;
const MEMORY_PER_TOTALS_BYTE: usize = 16;
/// Each of the two generations of totals can be half empty.
const TOTALS_BYTES_PER_FLOW: usize = 4 * size_of::<(u64, FlowTotals)>();

/// Identifies a flow across its records.
#[derive(Clone, Copy)]
pub struct FlowKey {
    /// A hash of the flow's exporter, keys and stated start time.
    hash: u64,
    /// Whether the key includes a start time or an id, and so differs from that of a later flow between the same ports.
    is_unique: bool,
}

impl FlowKey {
    #[inline(always)]
    pub fn new(exporter: IpAddr, domain_id: u32, values: &ElementValues, times: FlowTimes) -> FlowKey {
        // The seeds are fixed, so that the results for a file are reproducible.
        const HASHER: ahash::RandomState = ahash::RandomState::with_seeds(1, 2, 3, 4);
        let get = |element| values.get(element).unwrap_or(0);
        let pair = |high: u64, low: u64| u128::from(high) << 64 | u128::from(low);
        let exporter_bits = match exporter {
            IpAddr::V4(v4) => v4.to_bits().into(),
            IpAddr::V6(v6) => v6.to_bits(),
        };
        let transport = get(Element::SourcePort) << 48
            ^ get(Element::DestinationPort) << 32
            ^ get(Element::Vlan) << 16
            ^ get(Element::Protocol) << 8
            ^ get(Element::Direction);
        let hash = HASHER.hash_one((
            exporter_bits,
            pair(get(Element::SourceAddressHigh), get(Element::SourceAddress)),
            pair(get(Element::DestinationAddressHigh), get(Element::DestinationAddress)),
            pair(transport, get(Element::IngressInterface) << 32 ^ u64::from(domain_id)),
            pair(get(Element::FlowId), times.stated_start.unwrap_or(0) as u64),
        ));
        FlowKey { hash, is_unique: times.stated_start.is_some() || get(Element::FlowId) != 0 }
    }
}

/// The hashes and the latest end times of four flows, which fill one cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct EndBucket([(u64, i64); 4]);

/// What has been counted of a flow whose exporter sends totals.
#[derive(Clone, Copy)]
struct FlowTotals {
    counts: [u64; 4],
    end: i64,
    /// Whether the flow was already old at its first update, so that its teardown includes traffic that was never reported.
    has_missed_updates: bool,
}

pub struct FlowHistory {
    /// A cache that is consulted for every long record, so it must cost no more than one memory access. It is allocated
    /// on first use.
    ends: Vec<EndBucket>,
    end_buckets: usize,
    /// The current and the previous generation. When the current one is full, the previous one is forgotten.
    totals: [HashMap<u64, FlowTotals>; 2],
    max_generation_flows: usize,
    /// The latest end time of a flow whose totals have been forgotten.
    forgotten_until_ns: i64,
}

/// Returns the counts of a record. A total of bytes that has fallen while the total of packets has risen is a counter of 32
/// bits that has wrapped.
fn unwrap_byte_totals(counts: &Counts, earlier: [u64; 4]) -> [u64; 4] {
    let mut stated = counts.values;
    for (packets, bytes) in [(0, 1), (2, 3)] {
        let has_more_packets = counts.is_total[packets] && stated[packets] > earlier[packets];
        if let Ok(low_bits) = u32::try_from(stated[bytes])
            && counts.is_total[bytes]
            && has_more_packets
            && stated[bytes] < earlier[bytes]
        {
            stated[bytes] = earlier[bytes].saturating_add(low_bits.wrapping_sub(earlier[bytes] as u32).into());
        }
    }
    stated
}

impl FlowHistory {
    pub fn new(memory_limit: usize) -> FlowHistory {
        let end_table_bytes = MAX_END_TABLE_BYTES.min(memory_limit / MEMORY_PER_END_TABLE_BYTE);
        FlowHistory {
            ends: Vec::new(),
            end_buckets: 1 << (end_table_bytes / size_of::<EndBucket>()).max(1).ilog2(),
            totals: Default::default(),
            max_generation_flows: MAX_TOTALS_BYTES.min(memory_limit / MEMORY_PER_TOTALS_BYTE) / TOTALS_BYTES_PER_FLOW,
            forgotten_until_ns: START,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let flows: usize = self.totals.iter().map(|generation| generation.capacity()).sum();
        size_of_val(&self.ends[..]) + flows * size_of::<(u64, FlowTotals)>()
    }

    /// Prepares for a call of [`Self::replace_end`].
    #[inline(always)]
    pub fn prefetch_end(&self, key: FlowKey) {
        prefetch(self.ends.as_ptr().wrapping_add(key.hash as usize & (self.end_buckets - 1)));
    }

    /// Stores the end time of a flow's latest record, and returns that of its previous record if it is remembered.
    #[inline(always)]
    pub fn replace_end(&mut self, key: FlowKey, end: i64) -> Option<i64> {
        if self.ends.is_empty() {
            self.ends = vec![EndBucket::default(); self.end_buckets];
        }
        let EndBucket(entries) = &mut self.ends[key.hash as usize & (self.end_buckets - 1)];
        if let Some((_, latest_end)) = entries.iter_mut().find(|(hash, _)| *hash == key.hash) {
            let previous_end = *latest_end;
            *latest_end = end.max(previous_end);
            return Some(previous_end).filter(|_| key.is_unique);
        }
        *entries = [(key.hash, end), entries[0], entries[1], entries[2]];
        None
    }

    /// Reduces the totals in `counts` to the traffic since the flow's previous record, and `times` to the time since then.
    ///
    /// Returns false if the previous record may have been forgotten, so that some traffic may be counted twice.
    #[inline(never)]
    pub fn subtract_earlier_records(
        &mut self,
        key: FlowKey,
        counts: &mut Counts,
        times: &mut FlowTimes,
        is_last: bool,
        timeout_ns: i64,
    ) -> bool {
        let earlier = self.totals.iter_mut().find_map(|generation| generation.remove(&key.hash));
        let stated = earlier.map_or(counts.values, |earlier| unwrap_byte_totals(counts, earlier.counts));
        let has_total_below =
            |earlier: &FlowTotals| (0..4).any(|index| counts.is_total[index] && stated[index] < earlier.counts[index]);
        let is_same_flow = |earlier: &FlowTotals| {
            if key.is_unique {
                // A lower total is either an overtaken record or, if it ends later, a counter that has been reset.
                !has_total_below(earlier) || times.end <= earlier.end
            } else {
                counts.is_firewall_update || (!has_total_below(earlier) && (stated != earlier.counts || is_last))
            }
        };
        let earlier = earlier.filter(is_same_flow);
        let is_exact = earlier.is_some() || counts.is_firewall_update || times.start > self.forgotten_until_ns;

        let has_missed_updates =
            earlier.is_none() && counts.is_firewall_update && times.end - times.start > timeout_ns + timeout_ns / 2;
        if has_missed_updates {
            times.start = times.end - timeout_ns + MILLISECOND;
        }
        let mut totals = earlier.unwrap_or(FlowTotals { counts: [0; 4], end: times.end, has_missed_updates });
        for (index, stated) in stated.into_iter().enumerate() {
            if counts.is_total[index] {
                counts.values[index] = stated.saturating_sub(totals.counts[index]);
            }
            totals.counts[index] = totals.counts[index].saturating_add(counts.values[index]);
        }
        if let Some(earlier) = earlier {
            // A firewall sends its last update together with the teardown. Whatever the teardown then adds belongs to
            // updates that were missed, at any time during the connection.
            let adds_missed_updates = is_last && (earlier.has_missed_updates || times.end - earlier.end < SECOND);
            if !adds_missed_updates {
                times.start = (earlier.end + MILLISECOND).min(times.end);
            }
        }
        if !is_last {
            self.store_totals(key, FlowTotals { end: times.end.max(totals.end), ..totals });
        }
        is_exact
    }

    fn store_totals(&mut self, key: FlowKey, totals: FlowTotals) {
        let [current, previous] = &mut self.totals;
        if current.len() >= self.max_generation_flows {
            let ends = previous.drain().map(|(_, forgotten)| forgotten.end);
            self.forgotten_until_ns = ends.fold(self.forgotten_until_ns, i64::max);
            std::mem::swap(current, previous);
        }
        current.insert(key.hash, totals);
    }
}
