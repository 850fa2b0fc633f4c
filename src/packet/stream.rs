//! The streams of packets that a query can read.

use super::layer;

#[derive(Debug, PartialEq, Eq)]
pub struct Stream {
    pub name: &'static str,
    /// A frame belongs if it has any of these.
    pub layers: u16,
    pub doc: &'static str,
}

pub static STREAMS: [Stream; 7] = [
    Stream { name: "PKT", layers: layer::FRAME, doc: "Every frame" },
    Stream { name: "IP", layers: layer::IP, doc: "Frames with an IP header of either version" },
    Stream { name: "IPV4", layers: layer::IPV4, doc: "Frames with an IPv4 header" },
    Stream { name: "IPV6", layers: layer::IPV6, doc: "Frames with an IPv6 header" },
    Stream { name: "TCP", layers: layer::TCP, doc: "Packets with a TCP header, so no later fragments" },
    Stream { name: "UDP", layers: layer::UDP, doc: "Packets with a UDP header" },
    Stream { name: "ICMP", layers: layer::ICMP, doc: "Packets with an ICMP or ICMPv6 header" },
];
