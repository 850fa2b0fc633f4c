//! The sensor's side: encodes partial results and appends them to the log.

mod encoder;
mod sender;

pub use encoder::Packer;
pub use sender::{Backlog, Sender};

