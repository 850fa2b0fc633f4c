//! What is done to frames between their source and the queries, where their order does not matter.

use super::pcap_filter::PcapFilter;
use crate::packet::Frame;

#[derive(Default)]
pub struct Preprocessor {
    pub filter: Option<PcapFilter>,
    pub opens_tunnels: bool,
}

impl Preprocessor {
    /// Filters the frames from `first` on, and then opens their tunnels.
    pub fn apply(&self, frames: &mut Vec<Frame>, first: usize, buffer: &[u8]) {
        if let Some(filter) = &self.filter {
            filter.retain(frames, first, buffer);
        }
        if self.opens_tunnels {
            frames[first..].iter_mut().for_each(|frame| frame.decapsulate(buffer));
        }
    }
}
