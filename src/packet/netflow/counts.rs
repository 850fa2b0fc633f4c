//! Chooses a record's packet and byte counts among the elements that exporters use for them.

use super::element::Element;
use super::values::{ElementValues, SlotSet, slot_set};

/// The index in [`Counts::values`] of the first count of the reverse direction.
const REVERSE_PACKETS: usize = 2;

// The values of `firewallEvent`.
const FLOW_DELETED: u64 = 2;
const FLOW_UPDATE: u64 = 5;
/// The value of `flowEndReason` in the record of a flow that continues.
const ACTIVE_TIMEOUT: u64 = 2;

/// The elements for each count, in order of preference: a delta, a firewall's count, and a running total.
const COUNT_ELEMENTS: [[Element; 3]; 4] = [
    [Element::Packets, Element::InitiatorPackets, Element::TotalPackets],
    [Element::Bytes, Element::InitiatorBytes, Element::TotalBytes],
    [Element::ReversePackets, Element::ResponderPackets, Element::ReverseTotalPackets],
    [Element::ReverseBytes, Element::ResponderBytes, Element::ReverseTotalBytes],
];

/// The elements of the counts other than the forward deltas.
const OTHER_COUNTS: SlotSet = (slot_set(COUNT_ELEMENTS.as_flattened())
    | slot_set(&[Element::PostPackets, Element::PostBytes]))
    & !slot_set(&[Element::Packets, Element::Bytes]);

/// The unscaled counts of one record.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// The packets and the bytes, followed by the packets and the bytes of the reverse direction.
    pub values: [u64; 4],
    /// For each count, whether it includes the traffic of the flow's earlier records.
    pub is_total: [bool; 4],
    /// Whether this is a firewall's update, whose counts will be repeated in the totals of the teardown.
    pub is_firewall_update: bool,
}

impl Counts {
    /// `are_post_counts_replies` means that the exporter puts the reverse direction in elements 23 and 24.
    #[inline(always)]
    pub fn read(values: &ElementValues, are_post_counts_replies: bool) -> Counts {
        if values.has_any(OTHER_COUNTS) {
            return Counts::read_any(values, are_post_counts_replies);
        }
        let delta = |element| values.get(element).unwrap_or(0);
        Counts { values: [delta(Element::Packets), delta(Element::Bytes), 0, 0], ..Counts::default() }
    }

    fn read_any(values: &ElementValues, are_post_counts_replies: bool) -> Counts {
        let event = values.get(Element::FirewallEvent);
        let post_counts = [values.get(Element::PostPackets), values.get(Element::PostBytes)];
        let mut counts = Counts::default();
        for (index, [delta, firewall, total]) in COUNT_ELEMENTS.into_iter().enumerate() {
            let is_reverse = index >= REVERSE_PACKETS;
            let post = post_counts[index % 2].filter(|_| is_reverse == are_post_counts_replies);
            let delta = values.get(delta);
            counts.values[index] = if let Some(count) = delta.filter(|&count| count > 0).or(post).or(delta) {
                count
            } else if let Some(count) = values.get(firewall) {
                counts.is_total[index] = event == Some(FLOW_DELETED);
                counts.is_firewall_update |= event == Some(FLOW_UPDATE);
                count
            } else {
                counts.is_total[index] = values.get(total).is_some();
                values.get(total).unwrap_or(0)
            };
        }
        counts
    }

    #[inline(always)]
    pub fn has_replies(&self) -> bool {
        self.values[REVERSE_PACKETS] | self.values[REVERSE_PACKETS + 1] != 0
    }

    /// Whether the counts can be understood only together with the flow's other records.
    #[inline(always)]
    pub fn needs_history(&self) -> bool {
        self.is_firewall_update || self.is_total != [false; 4]
    }
}

/// Whether a record has traffic in both `IN_BYTES` and `OUT_BYTES`, and different amounts of it.
///
/// Meraki and nProbe put the replies in the second count. FortiGate repeats the first count there.
#[inline(always)]
pub fn has_different_post_counts(values: &ElementValues) -> bool {
    let differ = |first, second| {
        values
            .get(first)
            .zip(values.get(second))
            .is_some_and(|(first, second)| first != second && first.min(second) > 0)
    };
    differ(Element::Bytes, Element::PostBytes) || differ(Element::Packets, Element::PostPackets)
}

/// Whether the exporter says that it will send no more records for the flow.
pub fn is_last_record(values: &ElementValues) -> bool {
    values.get(Element::FirewallEvent) == Some(FLOW_DELETED)
        || values.get(Element::EndReason).is_some_and(|reason| reason != 0 && reason != ACTIVE_TIMEOUT)
}
