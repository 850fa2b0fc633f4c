//! The sensor's side of a cluster: encodes the output of the low level as frames, and appends the frames to the log.
//!
//! ```text
//! output thread                        sender thread
//! FrameEncoder  ──▶  FrameSpool  ──▶   FrameSender  ──▶  the log
//! ```
//!
//! The spool separates the two threads, so a slow or unreachable log never blocks a live capture.

mod encoder;
mod sender;
mod spool;

pub use encoder::FrameEncoder;
pub use sender::FrameSender;
pub use spool::FrameSpool;
