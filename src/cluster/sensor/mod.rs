//! The sensor's side: encodes partial results and appends them to the log.

mod encoder;
mod sender;

pub use encoder::FrameEncoder;
pub use sender::{Backlog, FrameSender};
