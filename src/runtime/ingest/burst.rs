//! The input of the decoder: a sequence of frames, with everything that depends on the frames before it.

use super::export_reader::Reassembled;
use crate::packet::Frames;
use crate::runtime::input_clock::{InputClock, TimeExtent};
use crate::runtime::shedding::ShedSpan;
use crate::types::time::Interval;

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
}
