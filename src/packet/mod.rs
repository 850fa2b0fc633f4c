//! Turns captured bytes into the columns that queries read.
//!
//! Decoding a packet has two steps:
//!
//! 1. [`Frame::decode`] runs once for each frame. It finds the offsets of the IP and transport headers, and sets a
//!    [`layer`] bit for each header that is present.
//! 2. Each entry of [`FIELDS`] that a query uses then reads its own bytes from a whole batch of frames into one
//!    column. A field that no query uses costs nothing.
//!
//! Each module below uses only the modules that are listed before it.
//!
//! | Module | Job |
//! |---|---|
//! | [`ip`] | The layouts of the IPv4, IPv6 and transport headers |
//! | [`link`] | Parsers for the headers before the IP header: Ethernet, VLAN, MPLS, PPP, 802.11 and others |
//! | [`decode`] | [`Frame`], its fast and general decoders, and access to the fields of its headers |
//! | [`tunnel`] | Finds the packet inside a tunnel, for `--decap` |
//! | [`schema`] | The streams and fields that a query can name. Start there to add a field. |
//! | [`app`] | DNS, TLS and HTTP messages, and the TCP reassembly that finds them |
//! | [`netflow`] | The flow records that routers export as NetFlow, IPFIX or sFlow |
//!
//! All input is untrusted and may have been truncated by the snap length. No parser may panic on any input, and no
//! result may depend on bytes that were not captured. A frame that cannot be decoded gets a [`DecodeError`]. A message
//! or flow record that cannot be used is counted as an [`Anomaly`].

mod anomaly;
pub mod app;
mod byte_reader;
mod bytes;
pub mod decode;
mod error;
pub mod ip;
pub mod layer;
pub mod link;
pub mod netflow;
pub mod schema;
#[cfg(test)]
mod tests;
pub mod tunnel;

pub use anomaly::{Anomaly, AnomalyCounters};
pub use app::{ReassembledMessages, Reassembler};
pub use decode::{CaptureRecord, Frame, Frames, PacketDigest};
pub use error::DecodeError;
pub use ip::flag;
pub use link::{Interface, LinkType};
pub use netflow::{FlowCollector, FlowExports};
pub use schema::{
    CONN, EXPORTED_TRAFFIC, FIELDS, FileSchema, PushdownPredicate, STREAMS, Source, Stream, TCP_AND_UDP, TRAFFIC,
};
#[cfg(target_os = "linux")]
pub use schema::{FieldLocation, SimpleFrame};
pub use tunnel::MAX_TUNNEL_DEPTH;
