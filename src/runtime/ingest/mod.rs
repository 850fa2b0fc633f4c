//! Turns captured frames into batches of rows.

mod decoder;
mod partitioning;
mod reassembly;
mod record_decoder;

pub use decoder::{Decoder, Sampled, Share, Stretch};
pub use partitioning::{Chooser, Partitioning};
pub use reassembly::{Extractor, Found};

