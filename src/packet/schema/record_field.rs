//! The fields that packets do not have, of the streams whose rows are something else.
//!
//! In a batch their columns follow those of the packets. Whatever makes the rows fills them.

use super::field::{Field, PACKET_COLUMNS};
use crate::types::Type;

macro_rules! record_fields {
    ($($place:ident: $name:literal, $ty:ident, $bits:literal, $doc:literal;)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Place { $($place),* }

        $(pub const $place: usize = PACKET_COLUMNS + Place::$place as usize;)*

        pub static RECORD_FIELDS: [Field; [$($name),*].len()] = [$(Field::of_records($name, Type::$ty, $bits, $doc)),*];
    };
}

record_fields! {
    METRIC: "metric", String, 0, "A metric's name, as /metrics has it";
    LABEL: "label", String, 0, "The value of its label, if it has one: a fate, a worker, a query or a receiver";
    VALUE: "value", Float, 64, "Its value now";
    INCREASE: "increase", Float, 64, "How much that is above its value in the row before";

    QNAME: "qname", String, 0, "The first question's name, in lower case and with no final dot; the root is `.`";
    QTYPE: "qtype", Integer, 16, "Its type: A 1, NS 2, CNAME 5, NULL 10, PTR 12, MX 15, TXT 16, AAAA 28, ANY 255";
    QCLASS: "qclass", Integer, 16, "Its class";
    QUERY_ID: "query_id", Integer, 16, "The number that pairs a response with its query";
    IS_RESPONSE: "is_response", Boolean, 1, "The QR flag";
    OPCODE: "opcode", Integer, 4, "0 for a query, 4 for NOTIFY, 5 for UPDATE";
    RCODE: "rcode", Integer, 12, "A response's code, with EDNS's high bits: 0 no error, 2 SERVFAIL, 3 NXDOMAIN, 5 REFUSED";
    AUTHORITATIVE: "authoritative", Boolean, 1, "The AA flag";
    TRUNCATED: "truncated", Boolean, 1, "The TC flag";
    RECURSION_DESIRED: "recursion_desired", Boolean, 1, "The RD flag";
    RECURSION_AVAILABLE: "recursion_available", Boolean, 1, "The RA flag";
    DNS_FLAGS: "dns_flags", Integer, 16, "All 16 bits of flags and codes";
    ANSWER_COUNT: "answer_count", Integer, 8, "The records in the answer section";
    AUTHORITY_COUNT: "authority_count", Integer, 8, "Those in the authority section";
    ADDITIONAL_COUNT: "additional_count", Integer, 8, "Those in the additional section";
    ANSWER_IP: "answer_ip", Address, 32, "The first address among the answers";
    ANSWER_IPS: "answer_ips", String, 0, "All of them, with commas between";
    ANSWER_TTL: "answer_ttl", Integer, 32, "The least time to live among the answers, in seconds";
    MESSAGE_LENGTH: "message_length", Integer, 16, "The message's bytes";

    SNI: "sni", String, 0, "The server's name, in lower case and with no final dot";
    ALPN: "alpn", String, 0, "The protocols that are offered, with commas between, as in 'h2,http/1.1'";
    TLS_VERSION: "version", String, 0, "The highest that is offered: '1.0' to '1.3', or 'SSL 3.0'";

    METHOD: "method", String, 0, "As in 'GET'";
    HOST: "host", String, 0, "The Host header, in lower case and with no final dot; it keeps any port";
    PATH: "path", String, 0, "The request's target as it was sent, with any query";
    USER_AGENT: "user_agent", String, 0, "The User-Agent header";
    REFERER: "referer", String, 0, "The Referer header";
    CONTENT_LENGTH: "content_length", Integer, 32, "The Content-Length header";
    HTTP_VERSION: "version", String, 0, "'1.0' or '1.1'";

    START_TIME: "start_time", Timestamp, 64, "When its first packet came";
    DURATION: "duration", Duration, 64, "From then to its last packet so far";
    IS_FINAL: "is_final", Boolean, 1, "Whether this is its last row; each has just one";
    OUTCOME: "outcome", String, 0, "'established', 'refused', 'unanswered' or 'reset'";
    HANDSHAKE: "handshake", Duration, 64, "From the last SYN to the opener's ACK, if both were seen";
    SRC_PACKETS: "src_packets", Integer, 32, "The packets from the opener since its last row";
    DEST_PACKETS: "dest_packets", Integer, 32, "Those to the opener";
    SRC_BYTES: "src_bytes", Integer, 32, "The IP bytes from the opener since its last row";
    DEST_BYTES: "dest_bytes", Integer, 32, "Those to the opener";
    SRC_FLAGS: "src_flags", Integer, 8, "Every TCP flag that the opener has sent";
    DEST_FLAGS: "dest_flags", Integer, 8, "Every one that it has been sent";

    EXPORTER: "exporter", Address, 32, "The router that sent the record; in sFlow, the agent";
    IN_IFACE: "in_iface", Integer, 16, "Its SNMP index of the interface by which the flow came";
    OUT_IFACE: "out_iface", Integer, 16, "And of that by which it left";
    NEXT_HOP: "next_hop", Address, 32, "The next router";
    SRC_AS: "src_as", Integer, 32, "The source's autonomous system, as the exporter has it";
    DEST_AS: "dest_as", Integer, 32, "The destination's";
    SAMPLING: "sampling", Integer, 16, "The counts have been multiplied by this";
    EXPORT_FORMAT: "export_format", String, 0, "'netflow5', 'netflow9', 'ipfix' or 'sflow'";

    WHOLE_PACKETS: "packets", Integer, 32, "In no stream: what a filter sees of a record that is being spread";
    WHOLE_BYTES: "bytes", Integer, 32, "Likewise";
    WHOLE_LEN: "len", Integer, 32, "Likewise";
}
