//! The volume of the monitored traffic. The serialised names are keys of `--stats`.

use std::ops::AddAssign;

use serde::Serialize;

use crate::packet::{FlowExports, Frame};

/// The counts include what the queries then shed, and are scaled up for a sampling mirror port or exporter.
#[derive(Clone, Copy, Default, Serialize)]
pub struct TrafficTotals {
    pub frames: u64,
    pub frame_bytes: u64,
    pub flow_packets: u64,
    pub flow_bytes: u64,
}

impl TrafficTotals {
    /// Counts a burst. The datagrams on a `--flows` socket describe traffic, and are not traffic themselves.
    #[inline]
    pub fn add(&mut self, frames: &[Frame], exports: &FlowExports, is_from_flow_socket: bool, mirror_weight: u64) {
        if !is_from_flow_socket {
            let bytes: u64 = frames.iter().map(|frame| u64::from(frame.len)).sum();
            self.frames = self.frames.wrapping_add(frames.len() as u64 * mirror_weight);
            self.frame_bytes = self.frame_bytes.wrapping_add(bytes.wrapping_mul(mirror_weight));
        }
        for record in &exports.records {
            self.flow_packets = self.flow_packets.wrapping_add_signed(record.packets);
            self.flow_bytes = self.flow_bytes.wrapping_add_signed(record.ip_bytes);
        }
    }
}

impl AddAssign for TrafficTotals {
    fn add_assign(&mut self, other: TrafficTotals) {
        self.frames = self.frames.wrapping_add(other.frames);
        self.frame_bytes = self.frame_bytes.wrapping_add(other.frame_bytes);
        self.flow_packets = self.flow_packets.wrapping_add(other.flow_packets);
        self.flow_bytes = self.flow_bytes.wrapping_add(other.flow_bytes);
    }
}
