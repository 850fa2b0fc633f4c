//! Extracts the application messages that have their own streams: DNS messages, TLS ClientHellos and HTTP requests.
//!
//! A message becomes a row in two steps:
//!
//! 1. Find the message's bytes. Over TCP, the [`PacketClassifier`] picks out the segments that matter, and passes them to
//!    a [`Reassembler`]. The reassembler needs to see packets in order, and it calls
//!    each protocol's `framing` function to learn where messages begin and end. Over UDP, [`dns_datagram`] needs no
//!    state.
//! 2. Parse the bytes. The [`Dissector`] parses one message, and appends the fields that queries use to their columns.
//!    It keeps no state between messages, so any worker can run it.

mod classifier;
mod dissector;
mod dns;
mod http;
mod message;
mod reassembled;
mod reassembly;
mod stream_buffer;
mod text;
mod tls;

pub use classifier::{FLOW_PARTITIONS, PacketClassifier};
pub use dissector::Dissector;
pub use dns::dns_datagram;
pub use reassembled::{MessageSample, ReassembledMessages};
pub use reassembly::Reassembler;
