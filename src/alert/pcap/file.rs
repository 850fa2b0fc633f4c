//! Collects the packets of one raised alert instance, and encodes them as a pcapng file.

use std::collections::VecDeque;

use super::frame_block::FrameBlock;
use crate::packet::{Frame, Interface};
use crate::storage::PcapngWriter;
use crate::types::time::SECOND;

/// The maximum time that a pcap covers before the raise.
const MAX_BEFORE_NS: i64 = 60 * SECOND;
/// The maximum time that a pcap covers after the raise.
const MAX_AFTER_NS: i64 = 10 * SECOND;
/// How much longer a live run waits for the last packets to arrive.
const GRACE_NS: i64 = SECOND;
/// The limit on the bytes of packets before the raise, and separately on those after the raise.
const MAX_SIDE_BYTES: usize = 2 << 20;

/// Frames that one rule reads, with the key hash of each. A frame that has several key hashes is repeated for each.
pub struct HashedFrames {
    pub block: FrameBlock,
    pub key_hashes: Vec<u64>,
}

struct RecordedPacket {
    frame: Frame,
    interface: Interface,
    bytes: Vec<u8>,
}

/// The packets on one side of the raise, in order of arrival.
#[derive(Default)]
struct RecordedPackets {
    packets: VecDeque<RecordedPacket>,
    /// The total captured length of the packets.
    bytes: usize,
}

impl RecordedPackets {
    fn len(&self) -> usize {
        self.packets.len()
    }

    fn push(&mut self, packet: RecordedPacket) {
        self.bytes += packet.bytes.len();
        self.packets.push_back(packet);
    }

    fn remove_oldest(&mut self) {
        if let Some(oldest) = self.packets.pop_front() {
            self.bytes -= oldest.bytes.len();
        }
    }
}

/// A pcap that is being collected in memory.
///
/// Up to half of `max_packets` is for the last packets before the raise, and the rest is for the first packets after
/// the raise.
pub struct AlertPcap {
    pub file_name: String,
    raised_at: i64,
    /// A packet belongs to the instance if it has any of these key hashes.
    key_hashes: Vec<u64>,
    max_packets: usize,
    /// The packets whose times are at or before `raised_at`.
    before: RecordedPackets,
    after: RecordedPackets,
    /// Whether a packet of the instance has exceeded one of the limits after the raise.
    has_reached_limit: bool,
}

impl AlertPcap {
    pub fn new(file_name: String, raised_at: i64, key_hashes: Vec<u64>, max_packets: usize) -> AlertPcap {
        AlertPcap {
            file_name,
            raised_at,
            key_hashes,
            max_packets,
            before: RecordedPackets::default(),
            after: RecordedPackets::default(),
            has_reached_limit: false,
        }
    }

    /// Adds the frames that belong to the instance.
    pub fn collect(&mut self, hashed: &HashedFrames) {
        let frames = hashed.block.as_frames();
        let mut previous = None;
        for (frame, key_hash) in frames.list.iter().zip(&hashed.key_hashes) {
            if !self.key_hashes.contains(key_hash) {
                continue;
            }
            let offset_ns = frame.time - self.raised_at;
            self.has_reached_limit |= offset_ns > MAX_AFTER_NS || (offset_ns > 0 && self.is_full());
            if self.has_reached_limit {
                return;
            }

            // If the instance has several key hashes, consecutive copies of one frame can match.
            let bytes = frame.bytes(frames.buffer);
            let is_copy = self.key_hashes.len() > 1 && previous == Some((frame.time, bytes));
            previous = Some((frame.time, bytes));
            if is_copy || offset_ns < -MAX_BEFORE_NS {
                continue;
            }
            if let Some(interface) = frames.interfaces.get(usize::from(frame.interface)) {
                self.push(RecordedPacket { frame: *frame, interface: interface.clone(), bytes: bytes.into() });
            }
        }
    }

    /// Returns whether there is no space for another packet after the raise.
    fn is_full(&self) -> bool {
        self.before.len() + self.after.len() >= self.max_packets || self.after.bytes >= MAX_SIDE_BYTES
    }

    /// Adds a packet, and then drops the oldest packets before the raise if they exceed their limits.
    fn push(&mut self, packet: RecordedPacket) {
        if packet.frame.time > self.raised_at {
            self.after.push(packet);
        } else {
            self.before.push(packet);
        }
        let max_before = self.max_packets.div_ceil(2).min(self.max_packets - self.after.len());
        while self.before.len() > max_before || self.before.bytes > MAX_SIDE_BYTES {
            self.before.remove_oldest();
        }
    }

    /// Returns whether no more packets will be added, so that the pcap can be saved.
    pub fn is_complete(&self, now: i64) -> bool {
        self.has_reached_limit || now > self.raised_at.saturating_add(MAX_AFTER_NS + GRACE_NS)
    }

    /// Returns the content of the file, with the packets in order of time.
    pub fn into_pcapng(self) -> Vec<u8> {
        let mut packets: Vec<RecordedPacket> = self.before.packets.into_iter().chain(self.after.packets).collect();
        packets.sort_by_key(|packet| packet.frame.time);

        let mut writer = PcapngWriter::default();
        let mut content = Vec::new();
        for RecordedPacket { frame, interface, bytes } in packets {
            let interface_id = writer.interface_id(&interface, &mut content);
            PcapngWriter::write_packet(interface_id, frame.time, frame.len, &bytes, &mut content);
        }
        writer.end_section(&mut content);
        content
    }
}
