//! What an exporter has revealed about its interfaces: their names, their counters, and which are metered on ingress.

use std::net::IpAddr;
use std::sync::Arc;

use super::budget::{BoundedMap, StateBudget};
use crate::packet::netflow::interface_counters::COUNTERS;
use crate::types::time::{MILLISECOND, SECOND};

/// A longer name or description is truncated.
const MAX_LABEL_BYTES: usize = 256;
/// An interface no longer counts as metered on ingress when it has had no ingress record for this long, in addition to
/// the flow timeout.
const INGRESS_TIMEOUT_NS: i64 = 300 * SECOND;

/// The address in the field `exporter`, and the index of the interface. One source can relay several sFlow agents.
type InterfaceKey = (IpAddr, u32);

#[derive(Clone, Default, PartialEq, Eq)]
pub struct InterfaceLabels {
    pub name: Option<Arc<[u8]>>,
    pub description: Option<Arc<[u8]>>,
}

/// The cumulative counters of one direction of an interface. A counter that the agent does not have is `None`.
#[derive(Clone, Copy)]
pub struct DirectionReading {
    pub bytes: Option<u64>,
    /// The unicast, multicast and broadcast packets.
    pub packets: [Option<u32>; 3],
    pub discards: Option<u32>,
    pub errors: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct CounterReading {
    pub arrival_ns: i64,
    pub uptime_ms: u32,
    /// The received and the sent traffic.
    pub directions: [DirectionReading; 2],
}

impl CounterReading {
    /// Returns the time since `earlier` and the increase of each counter, or `None` if the counters have been reset.
    pub fn increases_since(&self, earlier: &CounterReading) -> Option<(i64, [Option<u64>; COUNTERS])> {
        let uptime_ns =
            i64::from(u32::try_from(self.uptime_ms.wrapping_sub(earlier.uptime_ms) as i32).ok()?) * MILLISECOND;
        let mut increases = [None; COUNTERS];
        for ((now, before), out) in
            self.directions.iter().zip(&earlier.directions).zip(increases.chunks_mut(COUNTERS / 2))
        {
            let bytes = match now.bytes.zip(before.bytes) {
                Some((now, before)) => Some(now.checked_sub(before)?),
                None => None,
            };
            // The other counters have 32 bits, and wrap within minutes on a fast link.
            let increase = |now: Option<u32>, before: Option<u32>| Some(u64::from(now?.wrapping_sub(before?)));
            let packets =
                (0..3).filter_map(|kind| increase(now.packets[kind], before.packets[kind])).reduce(|a, b| a + b);
            out.copy_from_slice(&[
                bytes,
                packets,
                increase(now.errors, before.errors),
                increase(now.discards, before.discards),
            ]);
        }
        // The agent's clock is free of network delay, but some agents do not set it.
        Some((if uptime_ns > 0 { uptime_ns } else { (self.arrival_ns - earlier.arrival_ns).max(0) }, increases))
    }
}

#[derive(Default)]
pub struct Interfaces {
    pub(super) labels: BoundedMap<InterfaceKey, InterfaceLabels>,
    counters: BoundedMap<InterfaceKey, CounterReading>,
    /// The arrival time of each interface's latest ingress record.
    last_ingress_ns: BoundedMap<InterfaceKey, i64>,
}

impl Interfaces {
    pub(super) fn budgeted_bytes(&self) -> usize {
        self.labels.bytes + self.counters.bytes + self.last_ingress_ns.bytes
    }

    pub fn labels(&self, agent: IpAddr, index: u32) -> Option<InterfaceLabels> {
        self.labels.get(&(agent, index)).cloned()
    }

    /// Stores the labels that are given, and returns whether they are new.
    pub fn store_labels(
        &mut self,
        agent: IpAddr,
        index: u32,
        name: Option<&[u8]>,
        description: Option<&[u8]>,
        budget: &mut StateBudget,
    ) -> bool {
        let known = self.labels(agent, index).unwrap_or_default();
        let labels = InterfaceLabels {
            name: name.map_or_else(|| known.name.clone(), to_label),
            description: description.map_or_else(|| known.description.clone(), to_label),
        };
        let heap_bytes = labels.name.iter().chain(&labels.description).map(|label| label.len() + 32).sum();
        labels != known && self.labels.insert((agent, index), labels, heap_bytes, budget)
    }

    /// Stores an interface's counters, and returns its previous ones.
    pub fn replace_counters(
        &mut self,
        agent: IpAddr,
        index: u32,
        reading: CounterReading,
        budget: &mut StateBudget,
    ) -> Option<CounterReading> {
        self.counters.replace((agent, index), reading, budget)
    }

    #[inline]
    pub fn record_ingress(&mut self, agent: IpAddr, index: u32, now_ns: i64, budget: &mut StateBudget) {
        self.last_ingress_ns.replace((agent, index), now_ns, budget);
    }

    /// Whether an interface has had ingress records recently.
    pub fn exports_ingress(&self, agent: IpAddr, index: u32, now_ns: i64, flow_timeout_ns: i64) -> bool {
        self.last_ingress_ns
            .get(&(agent, index))
            .is_some_and(|last_ns| now_ns - last_ns <= flow_timeout_ns + INGRESS_TIMEOUT_NS)
    }
}

/// Removes the zeros with which a field of fixed length is padded. An empty label is `None`.
fn to_label(field: &[u8]) -> Option<Arc<[u8]>> {
    let length = memchr::memchr(0, field).unwrap_or(field.len()).min(MAX_LABEL_BYTES);
    Some(field[..length].trim_ascii()).filter(|label| !label.is_empty()).map(Arc::from)
}
