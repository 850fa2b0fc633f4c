//! The layouts of the IP and transport headers, and parsers that find the end of the IP headers.
//!
//! A constant that is named after a header field, such as [`ipv4::TIME_TO_LIVE`], is the offset of that field in bytes
//! from the start of its header. The names are those of the RFCs. A constant that ends in `_BYTES` is a length.

mod authentication;
pub mod dual_stack;
pub mod ipv4;
pub mod ipv6;
mod payload;
pub mod protocol;
pub mod transport;

pub use payload::{Fragment, IpPayload};
pub use transport::flag;

/// The longest IP packet that any link carries in one frame. A longer packet must have been merged by an offload.
pub const MAX_JUMBO_BYTES: usize = 9216;
