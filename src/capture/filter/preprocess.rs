//! The steps between a source and the queries that treat each frame independently: `--filter` and `--decap`.

use super::pcap_filter::PcapFilter;
use crate::packet::Frame;

/// Filters and decapsulates frames. The order of the frames does not matter, so all workers can share one preprocessor.
#[derive(Default)]
pub struct Preprocessor {
    /// The expression of `--filter`.
    pub filter: Option<PcapFilter>,
    /// Whether tunnel headers are removed (`--decap`).
    pub decapsulates: bool,
}

impl Preprocessor {
    /// Filters `frames[first_index..]`, and then decapsulates the frames that remain in that range.
    pub fn apply(&self, frames: &mut Vec<Frame>, first_index: usize, buffer: &[u8]) {
        if let Some(filter) = &self.filter {
            filter.retain_matching(frames, first_index, buffer);
        }
        if self.decapsulates {
            for frame in &mut frames[first_index..] {
                frame.decapsulate(buffer);
            }
        }
    }
}
