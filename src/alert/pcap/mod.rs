//! Saves the packets that belong to a raised alert.

mod file;
mod matcher;
mod recorder;

pub use file::{PcapDirectory, Slab, is_exhibit};
pub use matcher::KeyMatcher;
pub use recorder::{RecorderFeed, RecorderHandle};
