//! The streams that a query can read.

use super::field::{self, *};
use super::record_field::*;
use crate::packet::decode::layer;

/// What makes a stream's rows. A batch has those of just one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Frames,
    Dns,
    Tls,
    Http,
    Flows,
    /// The monitor itself, whose rows are never shed and lack nothing when packets are lost.
    Monitor,
}

impl Source {
    /// Those whose rows are found in packets.
    pub const DERIVED: [Source; 4] = [Source::Dns, Source::Tls, Source::Http, Source::Flows];

    pub fn stream(self) -> &'static Stream {
        STREAMS.iter().find(|stream| stream.source == self).unwrap_or(&STREAMS[0])
    }

    /// The layers of the captured packets that carry its messages, if it has any.
    pub fn carriers(self) -> u16 {
        match self {
            Source::Dns => layer::TCP | layer::UDP,
            Source::Tls | Source::Http => layer::TCP,
            _ => 0,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Stream {
    pub name: &'static str,
    pub source: Source,
    /// A frame belongs if it has any of these.
    pub layers: u16,
    /// The columns that follow the times, after all of a packet's fields if it has those.
    has_all_fields: bool,
    fields: &'static [&'static [usize]],
    pub doc: &'static str,
}

const fn of_frames(name: &'static str, layers: u16, doc: &'static str) -> Stream {
    Stream { name, source: Source::Frames, layers, has_all_fields: true, fields: &[], doc }
}

const fn of_records(
    name: &'static str,
    source: Source,
    fields: &'static [&'static [usize]],
    doc: &'static str,
) -> Stream {
    Stream { name, source, layers: layer::FRAME, has_all_fields: false, fields, doc }
}

const ENDS: &[usize] = &[IP_VERSION, SOURCE_ADDRESS, DESTINATION_ADDRESS, PROTOCOL, SOURCE_PORT, DESTINATION_PORT];
/// Those of the packet that completes a message.
const CARRIER: &[usize] = &[LEN, PACKETS, BYTES, SENSOR, INTERFACE, SOURCE_MAC, DESTINATION_MAC, VLAN, TTL];
const OF_EXPORTERS: &[usize] = &[EXPORTER, IN_IFACE, OUT_IFACE, NEXT_HOP, SRC_AS, DEST_AS];

/// The planner makes the rows of these two, from those of others.
pub const CONN: &str = "CONN";
pub const TRAFFIC: &str = "TRAFFIC";

#[rustfmt::skip]
pub static STREAMS: [Stream; 14] = [
    of_frames("PKT", layer::FRAME, "Every frame"),
    of_frames("IP", layer::IP, "Frames with an IP header of either version"),
    of_frames("IPV4", layer::IPV4, "Frames with an IPv4 header"),
    of_frames("IPV6", layer::IPV6, "Frames with an IPv6 header"),
    of_frames("TCP", layer::TCP, "Packets with a TCP header, so no later fragments"),
    of_frames("UDP", layer::UDP, "Packets with a UDP header"),
    of_frames("ICMP", layer::ICMP, "Packets with an ICMP or ICMPv6 header"),
    of_records(CONN, Source::Frames, &[ENDS, &[PACKETS, BYTES, START_TIME, DURATION, IS_FINAL, OUTCOME, HANDSHAKE,
        SRC_PACKETS, DEST_PACKETS, SRC_BYTES, DEST_BYTES, SRC_FLAGS, DEST_FLAGS]], "TCP and UDP connections; srcIP is the opener"),
    of_records("DNS", Source::Dns, &[CARRIER, ENDS, &[QNAME, QTYPE, QCLASS, QUERY_ID, IS_RESPONSE, OPCODE, RCODE, AUTHORITATIVE, TRUNCATED,
        RECURSION_DESIRED, RECURSION_AVAILABLE, DNS_FLAGS, ANSWER_COUNT, AUTHORITY_COUNT, ADDITIONAL_COUNT, ANSWER_IP, ANSWER_IPS,
        ANSWER_TTL, MESSAGE_LENGTH]], "DNS messages, over UDP and TCP"),
    of_records("TLS", Source::Tls, &[CARRIER, ENDS, &[SNI, ALPN, TLS_VERSION]], "ClientHellos over TCP, on any port"),
    of_records("HTTP", Source::Http, &[CARRIER, ENDS, &[METHOD, HOST, PATH, USER_AGENT, REFERER, CONTENT_LENGTH, HTTP_VERSION]],
        "HTTP/1 requests, on any port"),
    of_records("FLOW", Source::Flows, &[&[LEN, PACKETS, BYTES, SENSOR, SOURCE_MAC, DESTINATION_MAC, VLAN, TTL], ENDS,
        &[IS_FRAGMENT, DSCP, FLAGS, FIN, FIN + 1, FIN + 2, FIN + 3, FIN + 4, URG, ICMP_TYPE, ICMP_CODE], OF_EXPORTERS,
        &[SAMPLING, EXPORT_FORMAT, START_TIME, DURATION, IS_FINAL]], "NetFlow, IPFIX and sFlow records"),
    Stream { fields: &[OF_EXPORTERS], ..of_frames(TRAFFIC, layer::IP, "IP and FLOW together; a field that a row lacks is NULL") },
    of_records("STATS", Source::Monitor, &[&[SENSOR, METRIC, LABEL, VALUE, INCREASE]], "Live, each of the monitor's metrics once a second"),
];

/// What CONN is made of, and the flows of TRAFFIC. No query can name these.
pub static TCP_AND_UDP: Stream = of_frames("TCP and UDP", layer::TCP | layer::UDP, "");
pub static EXPORTED_TRAFFIC: Stream = of_records("FLOW, for TRAFFIC", Source::Flows, &[], "");

impl Stream {
    /// The places of its fields in a batch.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        (0..if self.has_all_fields { FIELDS.len() } else { field::LEN }).chain(self.own_columns())
    }

    /// Those beyond the times, or beyond all of a packet's.
    pub fn own_columns(&self) -> impl Iterator<Item = usize> {
        self.fields.iter().copied().flatten().copied()
    }

    pub fn has_all_fields(&self) -> bool {
        self.has_all_fields
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_numbered_fields_have_the_names_that_their_constants_promise() {
        let names = |name: &str| {
            let columns = STREAMS.iter().find(|stream| stream.name == name).unwrap().own_columns();
            columns.filter_map(|at| Some(FIELDS.get(at)?.name)).collect::<Vec<_>>().join(" ")
        };
        let ends = "ipversion srcIP destIP protocol srcPort destPort";
        assert_eq!(names("TLS"), format!("len packets bytes sensor iface srcMAC destMAC vlan ttl {ends}"));
        assert!(names("FLOW").ends_with("is_fragment dscp flags fin syn rst psh ack urg icmp_type icmp_code"));
        assert_eq!(FIELDS[SEQUENCE_NUMBER].name, "sequence_number");
    }
}
