//! The table of packet fields. Each entry has a field's name, type, usual width in bits, description and reader.
//!
//! The documentation of the parent module explains how to add a field.

use super::definition::Field;
use super::readers::{read_address, read_interface_name, read_mac, read_outer_address, read_strings, read_words};
use crate::packet::ip::transport::{self, icmp, tcp};
use crate::packet::ip::{dual_stack, flag, ipv4, ipv6};
use crate::packet::layer::{ICMP, IP, IPV6, PORTS, TCP};
use crate::packet::tunnel::outermost_tunnel;
use crate::types::Type;
use crate::types::time::{MILLISECOND, SECOND};

/// Defines a field whose values fit in 64 bits. `$read` takes a `PacketView`, and returns `None` for NULL.
///
/// This is a macro so that each field gets its own copy of the loop over the batch, with `$read` inlined.
macro_rules! inline_field {
    ($name:literal, $ty:ident, $usual_bits:literal, $doc:literal, $read:expr) => {
        Field::new($name, Type::$ty, $usual_bits, $doc, |frames, rows, column| {
            read_words(frames, rows, column, Type::$ty, $read)
        })
    };
}

/// Defines a string field. `$read` takes a `PacketView`, and returns bytes, or `None` for NULL.
macro_rules! string_field {
    ($name:literal, $doc:literal, $read:expr) => {
        Field::new($name, Type::String, 0, $doc, |frames, rows, column| read_strings(frames, rows, column, $read))
    };
}

/// Defines a boolean field for one of TCP's flags.
macro_rules! tcp_flag_field {
    ($name:literal, $flag:path, $doc:literal) => {
        inline_field!($name, Boolean, 1, $doc, |packet| Some(packet.tcp_flags()? >> const { $flag.ilog2() } & 1))
    };
}

/// The fields of a packet. The index of a field in this table is the index of its column in a batch.
///
/// Add a new field beside the other fields of its header. `sensor` must stay last.
#[rustfmt::skip]
pub static FIELDS: [Field; 50] = [
    // Time. Every stream has these four fields.
    inline_field!("time", Integer, 32, "Unix time in seconds",
        |packet| Some(packet.frame.time / SECOND))
        .with_time_unit(SECOND),
    inline_field!("time_ms", Integer, 42, "Unix time in milliseconds",
        |packet| Some(packet.frame.time / MILLISECOND))
        .with_time_unit(MILLISECOND)
        .with_aliases(&["timestamp_ms"]),
    inline_field!("time_ns", Integer, 64, "Unix time in nanoseconds",
        |packet| Some(packet.frame.time))
        .with_time_unit(1),
    inline_field!("timestamp", Timestamp, 64, "The same time as time_ns, as a date and time",
        |packet| Some(packet.frame.time))
        .with_time_unit(1),

    // The frame.
    inline_field!("len", Integer, 16,
        "The length of the frame on the wire in bytes, including link headers and VLAN tags",
        |packet| Some(packet.frame.len.into())),
    inline_field!("caplen", Integer, 16, "The number of bytes of the frame that were captured",
        |packet| Some(packet.frame.caplen.into())),
    inline_field!("packets", Integer, 1,
        "Always 1 for a packet; in CONN and FLOW, the number of packets that the row covers",
        |_| Some(1)),
    inline_field!("bytes", Integer, 16, "The length of the IP packet in bytes; in CONN and FLOW, the total for the row",
        |packet| packet.total_length()),
    Field::new("iface", Type::String, 0, "The name of the capture interface, if the capture records a name",
        read_interface_name),

    // The link layer.
    Field::new("srcMAC", Type::String, 0, "The source MAC address, such as '02:00:5e:10:00:01'", read_mac::<true>),
    Field::new("destMAC", Type::String, 0, "The destination MAC address", read_mac::<false>),
    inline_field!("ethertype", Integer, 16, "The EtherType that follows any VLAN tags",
        |packet| packet.encapsulation().ethertype.map(i64::from)),
    inline_field!("vlan", Integer, 12, "The VLAN ID in the outermost VLAN tag",
        |packet| packet.encapsulation().vlan_ids[0].map(i64::from)),
    inline_field!("inner_vlan", Integer, 12, "The VLAN ID in the second VLAN tag",
        |packet| packet.encapsulation().vlan_ids[1].map(i64::from)),
    inline_field!("mpls_label", Integer, 20, "The outermost MPLS label",
        |packet| packet.encapsulation().mpls_label.map(i64::from)),
    inline_field!("pppoe_session", Integer, 16, "The PPPoE session ID",
        |packet| packet.encapsulation().pppoe_session.map(i64::from)),

    // IP.
    inline_field!("ipversion", Integer, 3, "The IP version: 4 or 6",
        |packet| packet.has(IP).then_some(if packet.has(IPV6) { 6 } else { 4 })),
    Field::new("srcIP", Type::Address, 32, "The source IP address",
        read_address::<{ ipv4::SOURCE_ADDRESS }, { ipv6::SOURCE_ADDRESS }>)
        .with_aliases(&["sourceIP"]),
    Field::new("destIP", Type::Address, 32, "The destination IP address",
        read_address::<{ ipv4::DESTINATION_ADDRESS }, { ipv6::DESTINATION_ADDRESS }>)
        .with_aliases(&["dstIP"]),
    inline_field!("ttl", Integer, 8, "The IPv4 time to live, or the IPv6 hop limit",
        |packet| packet.ip_field::<1>(dual_stack::HOP_LIMIT)),
    inline_field!("protocol", Integer, 8,
        "The IP protocol number after any extension and authentication headers, such as 6 for TCP",
        |packet| packet.protocol()),
    inline_field!("total_length", Integer, 16,
        "The length of the IP packet, including its header; derived from len if an offload left it as 0",
        |packet| packet.total_length()),
    inline_field!("hdr_length", Integer, 8,
        "The length of the IP header in bytes, including options and extension headers",
        |packet| packet.ip_header_length()),
    inline_field!("id", Integer, 32, "The identification in the IPv4 header, or in an IPv6 fragment header",
        |packet| packet.fragment()?.identification.map(i64::from)),
    inline_field!("offset", Integer, 16, "The fragment offset in bytes; 0 if the packet is not a fragment",
        |packet| Some(packet.fragment()?.offset_bytes.into())),
    inline_field!("is_fragment", Boolean, 1, "True for every fragment of a fragmented packet, including the first",
        |packet| packet.fragment().map(|fragment| fragment.is_fragmented().into())),
    inline_field!("dont_fragment", Boolean, 1, "The DF (don't fragment) flag of an IPv4 packet",
        |packet| packet.dont_fragment().map(i64::from))
    .with_aliases(&["df", "do_not_fragment"]),
    inline_field!("dscp", Integer, 6, "The differentiated services code point (DSCP)",
        |packet| packet.dscp()),

    // The transport layer.
    inline_field!("srcPort", Integer, 16, "The TCP, UDP or SCTP source port",
        |packet| packet.transport_field::<2>(PORTS, transport::SOURCE_PORT))
        .with_aliases(&["source_port"]),
    inline_field!("destPort", Integer, 16, "The TCP, UDP or SCTP destination port",
        |packet| packet.transport_field::<2>(PORTS, transport::DESTINATION_PORT))
        .with_aliases(&["dest_port", "dstPort"]),
    inline_field!("flags", Integer, 8, "The TCP flags as a bit mask: FIN 1, SYN 2, RST 4, PSH 8, ACK 16, URG 32",
        |packet| packet.tcp_flags()),
    tcp_flag_field!("fin", flag::FIN, "The TCP FIN flag"),
    tcp_flag_field!("syn", flag::SYN, "The TCP SYN flag"),
    tcp_flag_field!("rst", flag::RST, "The TCP RST flag"),
    tcp_flag_field!("psh", flag::PSH, "The TCP PSH flag"),
    tcp_flag_field!("ack", flag::ACK, "The TCP ACK flag"),
    tcp_flag_field!("urg", flag::URG, "The TCP URG flag"),
    inline_field!("sequence_number", Integer, 32, "The TCP sequence number",
        |packet| packet.transport_field::<4>(TCP, tcp::SEQUENCE_NUMBER)),
    inline_field!("ack_number", Integer, 32, "The TCP acknowledgment number",
        |packet| packet.transport_field::<4>(TCP, tcp::ACKNOWLEDGMENT_NUMBER)),
    inline_field!("window", Integer, 16, "The TCP window size, before any window scaling",
        |packet| packet.transport_field::<2>(TCP, tcp::WINDOW)),
    inline_field!("mss", Integer, 16, "The maximum segment size in the options of a TCP SYN",
        |packet| packet.maximum_segment_size()),
    inline_field!("icmp_type", Integer, 8, "The ICMP or ICMPv6 type",
        |packet| packet.transport_field::<1>(ICMP, icmp::TYPE)),
    inline_field!("icmp_code", Integer, 8, "The ICMP or ICMPv6 code",
        |packet| packet.transport_field::<1>(ICMP, icmp::CODE)),
    inline_field!("data_length", Integer, 16,
        "The number of bytes after the transport header, whether or not they were captured",
        |packet| packet.payload_length()),
    string_field!("payload", "The captured bytes after the transport header",
        |packet| packet.payload())
        .with_aliases(&["TCP_data"]),

    // Tunnels.
    string_field!("tunnel", "With --decap, the type of the outermost tunnel: erspan, geneve, gre, gtp, ipip or vxlan",
        |packet| Some(outermost_tunnel(packet)?.name)),
    inline_field!("tunnel_id", Integer, 32,
        "With --decap, the VNI, TEID, GRE key or ERSPAN session ID of the outermost tunnel",
        |packet| outermost_tunnel(packet)?.id.map(i64::from)),
    Field::new("outer_srcIP", Type::Address, 32, "With --decap, the source IP address of the outermost tunnel",
        read_outer_address::<{ ipv4::SOURCE_ADDRESS }, { ipv6::SOURCE_ADDRESS }>),
    Field::new("outer_destIP", Type::Address, 32, "With --decap, the destination IP address of the outermost tunnel",
        read_outer_address::<{ ipv4::DESTINATION_ADDRESS }, { ipv6::DESTINATION_ADDRESS }>),

    // A frame does not record its sensor, so the runtime fills this column and does not call the reader.
    string_field!("sensor", "The name of the sensor that captured the packet; on a single host, the value of --sensor",
        |_| None::<&str>),
];
