//! The input of the decoder: a sequence of frames, with everything that depends on the frames before it.

use super::reassembly::Reassembled;
use crate::packet::Frames;
use crate::runtime::input_clock::{Extent, InputClock};
use crate::runtime::shedding::Run;
use crate::types::time::Interval;

/// Consecutive frames of one input: a chunk of a file, or a block from a socket.
pub struct Burst<'a> {
    pub frames: Frames<'a>,
    /// The times of the frames.
    pub extent: Extent,
    /// The input clock before the first frame.
    // @rename clock clock_before
    pub clock: InputClock,
    /// The packet number of the first frame. The other frames are numbered consecutively from it.
    ///
    /// A frame's sample hash is the hash of its number. On a file, the number is also the frame's default ordinal.
    // @rename first_number first_packet_number
    pub first_number: u64,
    /// The shed factors of the frames. The spans are in order, and cover every frame.
    // @rename runs shed_spans
    pub runs: &'a [Run],
    /// The messages and flow records that these frames have completed.
    // @rename found reassembled
    pub found: &'a Reassembled,
    /// The name of this sensor, as queries see it.
    pub sensor: Option<&'a str>,
    /// Whether the frames stand for datagrams from a `--flows` socket. Queries see the flow records in such frames, but
    /// do not see the frames as packets.
    // @rename is_of_exports is_from_flow_socket
    pub is_of_exports: bool,
}

impl Burst<'_> {
    /// Returns the smallest interval that contains the times of all the frames.
    pub fn times(&self) -> Interval {
        Interval { from: self.extent.earliest, to: self.extent.latest + 1 }
    }
}
