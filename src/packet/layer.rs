//! The bits of `Frame::layers`, which record the headers that the decoder found in a frame.
//!
//! A mask of several bits means "any of these". For example, a frame belongs to the stream `IP` if
//! `frame.layers & layer::IP != 0`.

/// Set in every frame, so that a mask can select all frames.
pub const FRAME: u16 = 1;
pub const IPV4: u16 = 1 << 1;
pub const IPV6: u16 = 1 << 2;
/// The decoder reached the end of the chain of IP headers, so the frame's `protocol` and `transport_offset` are valid.
pub const PROTOCOL: u16 = 1 << 3;
pub const TCP: u16 = 1 << 4;
pub const UDP: u16 = 1 << 5;
/// ICMP or ICMPv6.
pub const ICMP: u16 = 1 << 6;
pub const SCTP: u16 = 1 << 7;
/// Decoding stopped at an error. The bits of the headers before the error are still set.
pub const UNDECODED: u16 = 1 << 8;
/// The packet is IPv4, and both of its addresses were captured and copied to the frame's `ipv4_addresses`.
pub const IPV4_ADDRESSES: u16 = 1 << 9;
/// A segmentation or receive offload (TSO, GRO, LRO) presented several packets on the wire as this one frame.
pub const MERGED: u16 = 1 << 10;
/// The frame was decapsulated, so its offsets point to the IP and transport headers inside a tunnel.
pub const TUNNELLED: u16 = 1 << 11;

/// Either version of IP.
pub const IP: u16 = IPV4 | IPV6;
/// The transport protocols that have port numbers.
pub const PORTS: u16 = TCP | UDP | SCTP;
