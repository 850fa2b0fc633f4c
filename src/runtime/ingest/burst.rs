//! The input of the decoder: a sequence of frames, with everything that depends on the frames before it.

use super::export_reader::Reassembled;
use crate::incident::TrafficSampler;
use crate::packet::Frames;
use crate::packet::netflow::FlowRecord;
use crate::runtime::input_clock::{InputClock, TimeExtent};
use crate::runtime::shedding::ShedSpan;
use crate::types::time::{Interval, SECOND};

/// Consecutive frames of one input: a chunk of a file, or a block from a socket.
pub struct Burst<'a> {
    pub frames: Frames<'a>,
    /// The times of the frames.
    pub extent: TimeExtent,
    /// The input clock before the first frame.
    pub clock_before: InputClock,
    /// The packet number of the first frame. The other frames are numbered consecutively from it.
    ///
    /// A frame's sample hash is the hash of its number. On a file, the number is also the frame's default ordinal.
    pub first_packet_number: u64,
    /// The shed factors of the frames. The spans are in order, and cover every frame.
    pub shed_spans: &'a [ShedSpan],
    /// The messages and flow records that these frames have completed.
    pub reassembled: &'a Reassembled,
    /// The name of this sensor, as queries see it.
    pub sensor: Option<&'a str>,
    /// Whether the frames stand for datagrams from a `--flows` socket. Queries see the flow records in such frames, but
    /// do not see the frames as packets.
    pub is_from_flow_socket: bool,
}

impl Burst<'_> {
    /// Returns the smallest interval that contains the times of all the frames.
    pub fn times(&self) -> Interval {
        Interval { from: self.extent.earliest, to: self.extent.latest + 1 }
    }

    /// Offers the packets and the flow records to the sampler of the incidents, before any are shed.
    ///
    /// A live run learns of a flow when its record arrives. A run on a file has waited for the record by the time that it
    /// reaches the start of the flow.
    pub fn offer_to(&self, sampler: &TrafficSampler, mirror_weight: u64, is_live: bool) {
        if !sampler.is_enabled() || self.extent.is_empty() {
            return;
        }
        if !self.is_from_flow_socket {
            sampler.add_frames(self.frames, self.first_packet_number, self.times(), mirror_weight);
        }
        let exports = &self.reassembled.exports;
        for records in exports.records.chunk_by(|a, b| a.origin.row == b.origin.row) {
            let row = records[0].origin.row;
            let arrival = self.frames.list[row as usize].time;
            let second_of = |record: &FlowRecord| if is_live { arrival / SECOND } else { record.start / SECOND };
            sampler.add_flows(records, self.first_packet_number + u64::from(row), second_of);
        }
    }
}
