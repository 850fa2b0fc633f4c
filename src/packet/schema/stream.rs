//! The streams that a query can read, and the fields that each stream has.

use std::fmt;

use super::definition::Field;
use super::packet_field::FIELDS;
use super::{field, record_field};
use crate::extension::{DecoderDefinition, SchemaField, Transport};
use crate::packet::layer;

/// The producer of a stream's rows. All rows in a batch have the same source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// Captured frames.
    Frames,
    Dns,
    Tls,
    Http,
    /// Flow records from NetFlow, IPFIX or sFlow.
    Flows,
    /// The interface counters in sFlow.
    Counters,
    /// wireql's own metrics. These rows are never shed, and packet loss does not make them incomplete.
    Stats,
    /// The history store or the file with this index among the run's [`FileSchema`](super::FileSchema)s.
    File(usize),
    /// A registered stream decoder.
    Decoder(&'static DecoderDefinition),
}

impl Source {
    /// Whether the rows are extracted from the payloads of packets.
    pub fn is_derived(self) -> bool {
        self.carrier_layers() != 0 || self.is_exported()
    }

    /// Whether the rows come from the datagrams of flow exporters, and so not from the monitored link.
    pub fn is_exported(self) -> bool {
        matches!(self, Source::Flows | Source::Counters)
    }

    /// The first stream in [`STREAMS`] that has this source.
    pub fn stream(self) -> &'static Stream {
        STREAMS.iter().find(|stream| stream.source == self).unwrap_or(&STREAMS[0])
    }

    /// The name under which the source's rows are counted.
    pub fn name(self) -> &'static str {
        if let Source::Decoder(definition) = self { definition.schema.name } else { self.stream().name }
    }

    /// For a stream of messages, such as DNS, the [`layer`] bits of the packets that can carry the messages. Otherwise 0.
    pub fn carrier_layers(self) -> u16 {
        match self {
            Source::Dns => layer::TCP | layer::UDP,
            Source::Tls | Source::Http => layer::TCP,
            Source::Decoder(definition) if definition.schema.transport == Transport::Tcp => layer::TCP,
            Source::Decoder(_) => layer::UDP,
            Source::Frames | Source::Flows | Source::Counters | Source::Stats | Source::File(_) => 0,
        }
    }
}

/// Lists of column indexes. A stream's columns are given in groups, so that streams can share a group.
type ColumnGroups = &'static [&'static [usize]];

/// A named set of rows and their fields, as a query reads it in `FROM`.
pub struct Stream {
    /// Stage fingerprints depend on the name, so it must not change.
    pub name: &'static str,
    pub source: Source,
    /// A frame belongs to the stream if it has at least one of these [`layer`] bits.
    pub layers: u16,
    /// If true, the stream starts with every packet field. If false, it starts with only the time fields.
    has_all_packet_fields: bool,
    /// The columns that follow those first fields.
    extra_column_groups: ColumnGroups,
    /// The description for operators, in `wireql fields` and `docs/reference.md`.
    pub doc: &'static str,
    /// The columns that a file or a registered decoder defines. They start at [`field::COLUMNS`].
    pub own_fields: &'static [Field],
}

impl PartialEq for Stream {
    fn eq(&self, other: &Stream) -> bool {
        (self.name, self.source) == (other.name, other.source)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Stream {
    pub(super) fn for_file(name: &'static str, source: Source, own_fields: &'static [Field]) -> Stream {
        Stream { own_fields, ..Stream::for_records(name, source, &[], "") }
    }

    /// Defines the stream of a registered decoder. The descriptions of its fields are never freed.
    pub fn for_decoder(definition: &'static DecoderDefinition) -> Stream {
        let schema = &definition.schema;
        let describe = |&SchemaField { name, ty, description }: &SchemaField| {
            Field::without_reader(name, ty.to_type(), ty.to_type().typical_bits(), description)
        };
        Stream {
            own_fields: Vec::from_iter(schema.fields.iter().map(describe)).leak(),
            ..Stream::for_records(
                schema.name,
                Source::Decoder(definition),
                &[CARRIER_PACKET, ENDPOINTS],
                schema.description,
            )
        }
    }

    /// The names and aliases of the fields that a decoder's stream takes from the packet.
    pub fn carrier_field_names() -> impl Iterator<Item = &'static str> {
        let columns = (0..field::LEN).chain(CARRIER_PACKET.iter().chain(ENDPOINTS).copied());
        columns.flat_map(|column| FIELDS[column].aliases.iter().copied().chain([FIELDS[column].name]))
    }

    /// The name that identifies the stream in stage fingerprints.
    pub fn qualified_name(&self) -> String {
        if let Source::Decoder(definition) = self.source {
            definition.provider.qualify(self.name)
        } else {
            self.name.into()
        }
    }

    /// The field in a column of the stream's batches, or `None` if the column is hidden.
    pub fn field(&self, column: usize) -> Option<&'static Field> {
        field::get(column).or_else(|| self.own_fields.get(column.checked_sub(field::COLUMNS)?))
    }
    /// Defines a stream of the frames that have any of the given layers.
    const fn for_frames(name: &'static str, layers: u16, doc: &'static str) -> Stream {
        Stream {
            name,
            source: Source::Frames,
            layers,
            has_all_packet_fields: true,
            extra_column_groups: &[],
            doc,
            own_fields: &[],
        }
    }

    /// Defines a stream whose rows are not frames.
    const fn for_records(name: &'static str, source: Source, columns: ColumnGroups, doc: &'static str) -> Stream {
        Stream {
            name,
            source,
            layers: layer::FRAME,
            has_all_packet_fields: false,
            extra_column_groups: columns,
            doc,
            own_fields: &[],
        }
    }

    /// The column indexes of all the stream's fields, in the order of `SELECT *`.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        // The time fields are the columns before `len`.
        let leading_columns = if self.has_all_packet_fields { FIELDS.len() } else { field::LEN };
        (0..leading_columns).chain(self.extra_columns())
    }

    /// The column indexes of the stream's fields, apart from the leading time fields or the leading packet fields.
    pub fn extra_columns(&self) -> impl Iterator<Item = usize> {
        self.extra_column_groups
            .iter()
            .copied()
            .flatten()
            .copied()
            .chain((field::COLUMNS..).take(self.own_fields.len()))
    }

    /// Whether a field must be asked for by name. Such a field is not part of `SELECT *`, and any other meaning of its
    /// name takes precedence. A field that is added to a released stream therefore changes no existing query.
    pub fn is_named_only(&self, column: usize) -> bool {
        [FLOW_INTERFACES, TCP_HEALTH, &field::NAMED_ONLY, &[record_field::JA4]]
            .iter()
            .any(|group| group.contains(&column))
            || (self.name == TRAFFIC && column == record_field::START_TIME)
    }

    /// Whether a query with the same name hides this stream, so that adding the stream has broken no existing query.
    pub fn yields_to_queries(&self) -> bool {
        matches!(self.source, Source::Counters | Source::Decoder(_))
    }

    /// Whether the stream has every field in [`FIELDS`].
    pub fn has_all_packet_fields(&self) -> bool {
        self.has_all_packet_fields
    }
}

// The names of the two streams that the planner builds from other streams.
pub const CONN: &str = "CONN";
pub const TRAFFIC: &str = "TRAFFIC";

/// Every stream that a query can name, apart from those of the registered decoders.
pub static STREAMS: [Stream; 15] = [
    Stream::for_frames("PKT", layer::FRAME, "Every captured frame"),
    Stream::for_frames("IP", layer::IP, "IPv4 and IPv6 packets"),
    Stream::for_frames("IPV4", layer::IPV4, "IPv4 packets"),
    Stream::for_frames("IPV6", layer::IPV6, "IPv6 packets"),
    Stream::for_frames("TCP", layer::TCP, "Packets with a TCP header, which excludes fragments after the first"),
    Stream::for_frames("UDP", layer::UDP, "Packets with a UDP header"),
    Stream::for_frames("ICMP", layer::ICMP, "Packets with an ICMP or ICMPv6 header"),
    Stream::for_records(
        CONN,
        Source::Frames,
        &[ENDPOINTS, CONNECTION, TCP_HEALTH],
        "TCP and UDP connections; srcIP is the client, which opened the connection",
    ),
    Stream::for_records(
        "DNS",
        Source::Dns,
        &[CARRIER_PACKET, ENDPOINTS, DNS_MESSAGE],
        "DNS queries and responses, over UDP and TCP",
    ),
    Stream::for_records(
        "TLS",
        Source::Tls,
        &[CARRIER_PACKET, ENDPOINTS, CLIENT_HELLO],
        "TLS ClientHello messages over TCP, on any port",
    ),
    Stream::for_records(
        "HTTP",
        Source::Http,
        &[CARRIER_PACKET, ENDPOINTS, HTTP_REQUEST],
        "HTTP/1 requests, on any port",
    ),
    Stream::for_records(
        "FLOW",
        Source::Flows,
        &[FLOW_COUNTS_AND_LINK, ENDPOINTS, FLOW_HEADERS, FLOW_ROUTING, FLOW_METADATA, FLOW_INTERFACES],
        "Flow records from NetFlow, IPFIX and sFlow exports",
    ),
    Stream {
        extra_column_groups: &[FLOW_ROUTING, FLOW_INTERFACES, &[record_field::START_TIME]],
        ..Stream::for_frames(TRAFFIC, layer::IP, "The rows of IP and FLOW together; a field that a row lacks is NULL")
    },
    Stream::for_records(
        "COUNTERS",
        Source::Counters,
        &[INTERFACE_COUNTERS],
        "The interface counters that sFlow agents send",
    ),
    Stream::for_records(
        "STATS",
        Source::Stats,
        &[MONITOR_METRIC],
        "wireql's own metrics, with one row for each metric every second; only in a live run",
    ),
];

/// The packets from which `CONN` is built. Queries cannot name this stream.
pub static TCP_AND_UDP: Stream = Stream::for_frames("TCP and UDP", layer::TCP | layer::UDP, "");
/// The flow records in `TRAFFIC`. Queries cannot name this stream.
pub static EXPORTED_TRAFFIC: Stream = Stream::for_records("FLOW, for TRAFFIC", Source::Flows, &[], "");

/// The IP version and the 5-tuple.
const ENDPOINTS: &[usize] = &[
    field::IP_VERSION,
    field::SOURCE_ADDRESS,
    field::DESTINATION_ADDRESS,
    field::PROTOCOL,
    field::SOURCE_PORT,
    field::DESTINATION_PORT,
];

/// The fields that a message takes from the packet that completes it.
const CARRIER_PACKET: &[usize] = &[
    field::LEN,
    field::PACKETS,
    field::BYTES,
    field::SENSOR,
    field::INTERFACE,
    field::SOURCE_MAC,
    field::DESTINATION_MAC,
    field::VLAN,
    field::TTL,
];

const CONNECTION: &[usize] = &[
    field::PACKETS,
    field::BYTES,
    record_field::START_TIME,
    record_field::DURATION,
    record_field::IS_FINAL,
    record_field::OUTCOME,
    record_field::HANDSHAKE,
    record_field::SRC_PACKETS,
    record_field::DEST_PACKETS,
    record_field::SRC_BYTES,
    record_field::DEST_BYTES,
    record_field::SRC_FLAGS,
    record_field::DEST_FLAGS,
];

/// The fields of `CONN` that need more state for each connection.
pub const TCP_HEALTH: &[usize] = &[
    record_field::SRC_RETRANSMISSIONS,
    record_field::DEST_RETRANSMISSIONS,
    record_field::CLIENT_RTT,
    record_field::SERVER_RTT,
];

const DNS_MESSAGE: &[usize] = &[
    record_field::QNAME,
    record_field::QTYPE,
    record_field::QCLASS,
    record_field::QUERY_ID,
    record_field::IS_RESPONSE,
    record_field::OPCODE,
    record_field::RCODE,
    record_field::AUTHORITATIVE,
    record_field::TRUNCATED,
    record_field::RECURSION_DESIRED,
    record_field::RECURSION_AVAILABLE,
    record_field::DNS_FLAGS,
    record_field::ANSWER_COUNT,
    record_field::AUTHORITY_COUNT,
    record_field::ADDITIONAL_COUNT,
    record_field::ANSWER_IP,
    record_field::ANSWER_IPS,
    record_field::ANSWER_TTL,
    record_field::MESSAGE_LENGTH,
];

const CLIENT_HELLO: &[usize] = &[record_field::SNI, record_field::ALPN, record_field::TLS_VERSION, record_field::JA4];

const HTTP_REQUEST: &[usize] = &[
    record_field::METHOD,
    record_field::HOST,
    record_field::PATH,
    record_field::USER_AGENT,
    record_field::REFERER,
    record_field::CONTENT_LENGTH,
    record_field::HTTP_VERSION,
];

const FLOW_COUNTS_AND_LINK: &[usize] = &[
    field::LEN,
    field::PACKETS,
    field::BYTES,
    field::SENSOR,
    field::SOURCE_MAC,
    field::DESTINATION_MAC,
    field::VLAN,
    field::TTL,
];

const FLOW_HEADERS: &[usize] = &[
    field::IS_FRAGMENT,
    field::DSCP,
    field::FLAGS,
    field::FIN,
    field::SYN,
    field::RST,
    field::PSH,
    field::ACK,
    field::URG,
    field::ICMP_TYPE,
    field::ICMP_CODE,
];

const FLOW_ROUTING: &[usize] = &[
    record_field::EXPORTER,
    record_field::IN_IFACE,
    record_field::OUT_IFACE,
    record_field::NEXT_HOP,
    record_field::SRC_AS,
    record_field::DEST_AS,
];

const FLOW_METADATA: &[usize] = &[
    record_field::SAMPLING,
    record_field::EXPORT_FORMAT,
    record_field::START_TIME,
    record_field::DURATION,
    record_field::IS_FINAL,
];

const FLOW_INTERFACES: &[usize] = &[
    record_field::DIRECTION,
    record_field::IN_IFACE_NAME,
    record_field::OUT_IFACE_NAME,
    record_field::IN_IFACE_DESCRIPTION,
    record_field::OUT_IFACE_DESCRIPTION,
];

const INTERFACE_COUNTERS: &[usize] = &[
    field::SENSOR,
    record_field::EXPORTER,
    record_field::IFACE_INDEX,
    record_field::IFACE_NAME,
    record_field::SPEED,
    record_field::IS_UP,
    record_field::ELAPSED,
    record_field::IN_BYTES,
    record_field::IN_PACKETS,
    record_field::IN_ERRORS,
    record_field::IN_DISCARDS,
    record_field::OUT_BYTES,
    record_field::OUT_PACKETS,
    record_field::OUT_ERRORS,
    record_field::OUT_DISCARDS,
    record_field::IN_BYTES_TOTAL,
    record_field::OUT_BYTES_TOTAL,
];

const MONITOR_METRIC: &[usize] =
    &[field::SENSOR, record_field::METRIC, record_field::LABEL, record_field::VALUE, record_field::INCREASE];

#[cfg(test)]
mod tests {
    use super::*;

    /// The names of the packet fields among a stream's extra columns, separated by spaces.
    fn packet_field_names(stream_name: &str) -> String {
        let stream = STREAMS.iter().find(|stream| stream.name == stream_name).unwrap();
        let names: Vec<&str> = stream.extra_columns().filter_map(|column| Some(FIELDS.get(column)?.name)).collect();
        names.join(" ")
    }

    #[test]
    fn record_streams_list_the_intended_packet_fields() {
        let endpoints = "ipversion srcIP destIP protocol srcPort destPort";
        assert_eq!(
            packet_field_names("TLS"),
            format!("len packets bytes sensor iface srcMAC destMAC vlan ttl {endpoints}")
        );
        assert!(
            packet_field_names("FLOW").ends_with("is_fragment dscp flags fin syn rst psh ack urg icmp_type icmp_code")
        );
        assert_eq!(FIELDS[field::SEQUENCE_NUMBER].name, "sequence_number");
    }
}
