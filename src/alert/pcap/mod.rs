//! Saves the packets that belong to a raised alert.

mod file;
mod recorder;

pub use file::{Exhibits, Slab, is_exhibit};
pub use recorder::{Feed, Recorder};

