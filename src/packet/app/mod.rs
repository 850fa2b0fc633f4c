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
//!
//! `QUIC`, `HTTP_RESPONSE` and the streams of users implement the public [`StreamDecoder`](crate::StreamDecoder) instead.
//! `decoder_driver` runs them during the first step, and the second step only copies the values that they have written.

mod classifier;
mod decoder_driver;
mod dissector;
mod dns;
mod http;
mod http_response;
mod ja4;
mod message;
mod quic;
mod quic_initial;
mod reassembled;
mod reassembly;
mod stream_buffer;
mod text;
mod tls;

pub use classifier::{FLOW_PARTITIONS, PacketClassifier};
pub use decoder_driver::{ActiveDecoder, DecoderStates, PacketSelector};
pub use dissector::Dissector;
pub use dns::dns_datagram;
pub use http_response::HttpResponseDecoder;
pub use quic::QuicDecoder;
#[cfg(any(test, fuzzing))]
pub use quic::fuzz_quic_frames;
pub use reassembled::{EvictedMessage, MessageSample, ReassembledMessages};
pub use reassembly::Reassembler;
