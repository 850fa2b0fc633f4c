//! The fields that packets do not have. They belong to the streams `STATS`, `DNS`, `TLS`, `HTTP`, `CONN`, `FLOW`
//! and `COUNTERS`.
//!
//! In a batch, these columns follow the hidden columns. The code that produces a stream's rows fills them.

use super::definition::Field;
use super::hidden_column::PACKET_COLUMNS;
use crate::types::Type;

/// Defines `RECORD_FIELDS`, and a constant with the column index of each field. Each entry has the form
/// `CONSTANT: "name", Type, usual width in bits, "description";`.
macro_rules! record_fields {
    ($($constant:ident: $name:literal, $ty:ident, $usual_bits:literal, $doc:literal;)*) => {
        /// Numbers the entries from 0.
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum RecordFieldIndex { $($constant),* }

        $(pub const $constant: usize = PACKET_COLUMNS + RecordFieldIndex::$constant as usize;)*

        pub static RECORD_FIELDS: [Field; [$($name),*].len()] =
            [$(Field::without_reader($name, Type::$ty, $usual_bits, $doc)),*];
    };
}

record_fields! {
    // STATS.
    METRIC: "metric", String, 0, "The name of the metric, as it appears in /metrics";
    LABEL: "label", String, 0,
        "The value of the metric's label, if it has a label: a packet fate, a worker, a query or a receiver";
    VALUE: "value", Float, 64, "The current value of the metric";
    INCREASE: "increase", Float, 64, "The change in the value since the previous row for this metric and label";

    // DNS.
    QNAME: "qname", String, 0, "The name in the first question, in lower case and without a final dot; the root is '.'";
    QTYPE: "qtype", Integer, 16,
        "The type in the first question: A 1, NS 2, CNAME 5, NULL 10, PTR 12, MX 15, TXT 16, AAAA 28, ANY 255";
    QCLASS: "qclass", Integer, 16, "The class in the first question, such as 1 for IN";
    QUERY_ID: "query_id", Integer, 16, "The transaction ID, which matches a response to its query";
    IS_RESPONSE: "is_response", Boolean, 1, "True for a response, and false for a query (the QR flag)";
    OPCODE: "opcode", Integer, 4, "The kind of message: 0 for a standard query, 4 for NOTIFY, 5 for UPDATE";
    RCODE: "rcode", Integer, 12,
        "The response code, with any EDNS extension: NOERROR 0, SERVFAIL 2, NXDOMAIN 3, REFUSED 5; NULL in a query";
    AUTHORITATIVE: "authoritative", Boolean, 1, "The AA (authoritative answer) flag";
    TRUNCATED: "truncated", Boolean, 1, "The TC (truncated) flag";
    RECURSION_DESIRED: "recursion_desired", Boolean, 1, "The RD (recursion desired) flag";
    RECURSION_AVAILABLE: "recursion_available", Boolean, 1, "The RA (recursion available) flag";
    DNS_FLAGS: "dns_flags", Integer, 16,
        "The 16 bits of the header that hold the flags, the opcode and the response code";
    ANSWER_COUNT: "answer_count", Integer, 8, "The number of records in the answer section";
    AUTHORITY_COUNT: "authority_count", Integer, 8, "The number of records in the authority section";
    ADDITIONAL_COUNT: "additional_count", Integer, 8, "The number of records in the additional section";
    ANSWER_IP: "answer_ip", Address, 32, "The address in the first A or AAAA record of the answer section";
    ANSWER_IPS: "answer_ips", String, 0,
        "The addresses in all A and AAAA records of the answer section, separated by commas";
    ANSWER_TTL: "answer_ttl", Integer, 32, "The lowest TTL in the answer section, in seconds";
    MESSAGE_LENGTH: "message_length", Integer, 16, "The length of the DNS message in bytes";

    // TLS.
    SNI: "sni", String, 0, "The server name that the client requests, in lower case and without a final dot";
    ALPN: "alpn", String, 0,
        "The application protocols that the client offers, separated by commas, such as 'h2,http/1.1'";
    TLS_VERSION: "version", String, 0, "The highest version that the client offers: '1.0' to '1.3', or 'SSL 3.0'";

    JA4: "ja4", String, 0, "The JA4 fingerprint of the client; NULL if the ClientHello is truncated";

    // HTTP.
    METHOD: "method", String, 0, "The request method, such as 'GET'";
    HOST: "host", String, 0, "The Host header, including any port, in lower case and without a final dot";
    PATH: "path", String, 0, "The request target exactly as it was sent, including any query string";
    USER_AGENT: "user_agent", String, 0, "The User-Agent header";
    REFERER: "referer", String, 0, "The Referer header";
    CONTENT_LENGTH: "content_length", Integer, 32, "The Content-Length header";
    HTTP_VERSION: "version", String, 0, "The HTTP version: '1.0' or '1.1'";

    // CONN and FLOW.
    START_TIME: "start_time", Timestamp, 64, "The time of the first packet of the connection or flow";
    DURATION: "duration", Duration, 64, "The time from start_time to the latest packet";
    IS_FINAL: "is_final", Boolean, 1, "True in exactly one row of each connection or flow record: the last";

    // CONN. Each `DEST_` counter must directly follow its `SRC_` counter, because the pair is indexed by direction.
    OUTCOME: "outcome", String, 0, "How the server responded: 'established', 'refused', 'unanswered' or 'reset'";
    HANDSHAKE: "handshake", Duration, 64, "The time from the client's last SYN to its ACK, if both were captured";
    SRC_PACKETS: "src_packets", Integer, 32,
        "The number of packets from the client since the connection's previous row";
    DEST_PACKETS: "dest_packets", Integer, 32,
        "The number of packets from the server since the connection's previous row";
    SRC_BYTES: "src_bytes", Integer, 32, "The number of IP bytes from the client since the connection's previous row";
    DEST_BYTES: "dest_bytes", Integer, 32, "The number of IP bytes from the server since the connection's previous row";
    SRC_FLAGS: "src_flags", Integer, 8, "All TCP flags that the client has sent, as a bit mask";
    DEST_FLAGS: "dest_flags", Integer, 8, "All TCP flags that the server has sent, as a bit mask";

    SRC_RETRANSMISSIONS: "src_retransmissions", Integer, 16,
        "The number of TCP segments that the client has sent again since the connection's previous row";
    DEST_RETRANSMISSIONS: "dest_retransmissions", Integer, 16,
        "The number of TCP segments that the server has sent again since the connection's previous row";
    CLIENT_RTT: "client_rtt", Duration, 64,
        "The round-trip time between the capture point and the client: from the SYN-ACK to the client's ACK";
    SERVER_RTT: "server_rtt", Duration, 64,
        "The round-trip time between the capture point and the server: from the SYN to the SYN-ACK";

    // FLOW.
    EXPORTER: "exporter", Address, 32, "The address of the router that sent the record; for sFlow, the agent address";
    IN_IFACE: "in_iface", Integer, 16, "The SNMP index of the interface on which the flow entered the exporter";
    OUT_IFACE: "out_iface", Integer, 16, "The SNMP index of the interface on which the flow left the exporter";
    NEXT_HOP: "next_hop", Address, 32, "The address of the next-hop router";
    SRC_AS: "src_as", Integer, 32, "The autonomous system number of the source, according to the exporter";
    DEST_AS: "dest_as", Integer, 32, "The autonomous system number of the destination, according to the exporter";
    SAMPLING: "sampling", Integer, 16,
        "The N of 1-in-N sampling; packets, bytes and len have already been multiplied by N";
    EXPORT_FORMAT: "export_format", String, 0, "The format of the export: 'netflow5', 'netflow9', 'ipfix' or 'sflow'";

    DIRECTION: "direction", String, 0, "Where the exporter observed the flow: 'ingress' or 'egress'";
    IN_IFACE_NAME: "in_iface_name", String, 0, "The name of in_iface, if the exporter has sent it";
    OUT_IFACE_NAME: "out_iface_name", String, 0, "The name of out_iface, if the exporter has sent it";
    IN_IFACE_DESCRIPTION: "in_iface_description", String, 0, "The description of in_iface, if the exporter has sent it";
    OUT_IFACE_DESCRIPTION: "out_iface_description", String, 0,
        "The description of out_iface, if the exporter has sent it";

    // COUNTERS. The fields from `IN_BYTES` to `OUT_DISCARDS` must stay in this order.
    IFACE_INDEX: "iface_index", Integer, 16, "The SNMP index of the interface, as in in_iface and out_iface";
    IFACE_NAME: "iface_name", String, 0, "The name of the interface, if the agent has sent it";
    SPEED: "speed", Integer, 40, "The speed of the interface in bits per second";
    IS_UP: "is_up", Boolean, 1, "Whether the interface is operationally up";
    ELAPSED: "elapsed", Duration, 64,
        "The time since the interface's previous row; NULL, like the eight counts below, in its first row";
    IN_BYTES: "in_bytes", Integer, 40, "The bytes that the interface received during elapsed";
    IN_PACKETS: "in_packets", Integer, 32, "The packets that the interface received during elapsed";
    IN_ERRORS: "in_errors", Integer, 32, "The received packets that had errors";
    IN_DISCARDS: "in_discards", Integer, 32, "The received packets that were discarded";
    OUT_BYTES: "out_bytes", Integer, 40, "The bytes that the interface sent during elapsed";
    OUT_PACKETS: "out_packets", Integer, 32, "The packets that the interface sent during elapsed";
    OUT_ERRORS: "out_errors", Integer, 32, "The packets that could not be sent because of errors";
    OUT_DISCARDS: "out_discards", Integer, 32, "The outgoing packets that were discarded";
    IN_BYTES_TOTAL: "in_bytes_total", Integer, 64, "The agent's running total of received bytes";
    OUT_BYTES_TOTAL: "out_bytes_total", Integer, 64, "The agent's running total of sent bytes";

    // No stream lists these columns. When a flow record is prorated over several windows, they keep the counts of the
    // whole record, and `WHERE` reads them in place of the counts of the piece.
    WHOLE_PACKETS: "packets", Integer, 32, "The number of packets in the whole flow record";
    WHOLE_BYTES: "bytes", Integer, 32, "The number of IP bytes in the whole flow record";
    WHOLE_LEN: "len", Integer, 32, "The number of frame bytes in the whole flow record";
}
