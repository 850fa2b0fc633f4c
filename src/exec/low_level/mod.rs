//! The low level: the part of the plan that runs in each capture worker.

mod packet_matcher;
mod pipeline;
mod prorate;
mod sampler;

pub use packet_matcher::PacketMatcher;
pub use pipeline::{LowLevel, PacketNeeds};
pub use sampler::{draw_of_key, keeps};
