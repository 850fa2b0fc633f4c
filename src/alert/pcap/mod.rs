//! Saves the packets that belong to a raised alert.

mod file;
mod recorder;

pub use file::{PcapDirectory, Slab, is_exhibit};
pub use recorder::{RecorderFeed, RecorderHandle};
