//! Builds application payloads: DNS messages, TLS ClientHellos, and NetFlow, IPFIX and sFlow exports.

use std::net::IpAddr;

use crate::packets::{Packet, SECOND, START, SYN, TCP, UDP, host};

/// Encodes `(width in bytes, value)` pairs as big-endian integers.
pub fn big_endian(fields: &[(usize, u64)]) -> Vec<u8> {
    fields.iter().flat_map(|&(width, value)| value.to_be_bytes()[8 - width..].to_vec()).collect()
}

/// Encodes each value as a big-endian 16-bit integer.
fn u16s(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|&value| big_endian(&[(2, value)])).collect()
}

/// Encodes each value as a big-endian 32-bit integer.
fn u32s(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|&value| big_endian(&[(4, value)])).collect()
}

/// Prefixes `content` with its length, as a big-endian integer of `width` bytes.
pub fn length_prefixed(width: usize, content: &[u8]) -> Vec<u8> {
    [big_endian(&[(width, content.len() as u64)]), content.into()].concat()
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(v4) => v4.octets().into(),
        IpAddr::V6(v6) => v6.octets().into(),
    }
}

/// A UDP packet at time `START`.
pub fn udp_packet(source: IpAddr, destination: IpAddr, ports: (u16, u16), payload: Vec<u8>) -> Packet {
    Packet { protocol: UDP, ports, payload, ..Packet::tcp(START, source, destination) }
}

// Common values of the flags in a DNS header.
pub const DNS_QUERY: u16 = 0x0100;
pub const DNS_ANSWER: u16 = 0x8180;
pub const DNS_NXDOMAIN: u16 = 0x8183;
pub const DNS_AUTHORITATIVE_ANSWER: u16 = 0x8580;

/// A DNS message with one question of type A. The answers have TTLs from 60 up, and their names are compression
/// pointers to the question.
pub fn dns_message(flags: u16, name: &str, answers: &[IpAddr]) -> Vec<u8> {
    const ID: u64 = 7;
    const TYPE_A: u64 = 1;
    const TYPE_AAAA: u64 = 28;
    const CLASS_IN: u64 = 1;
    const POINTER_TO_QUESTION: u64 = 0xc00c;

    let mut message = u16s(&[ID, flags.into(), 1, answers.len() as u64, 0, 0]);
    for label in name.split('.').filter(|label| !label.is_empty()) {
        message.extend(length_prefixed(1, label.as_bytes()));
    }
    message.push(0);
    message.extend(u16s(&[TYPE_A, CLASS_IN]));
    for (ttl, &answer) in (60..).zip(answers) {
        let record_type = if answer.is_ipv4() { TYPE_A } else { TYPE_AAAA };
        message.extend(u16s(&[POINTER_TO_QUESTION, record_type, CLASS_IN]));
        message.extend(u32s(&[ttl]));
        message.extend(length_prefixed(2, &octets(answer)));
    }
    message
}

/// A TLS 1.3 ClientHello, split into records of at most `record_bytes`.
///
/// The key share comes before the server name, so a large `key_share_bytes` pushes the name into a later segment.
pub fn client_hello(server_name: &str, key_share_bytes: usize, record_bytes: usize) -> Vec<u8> {
    const SERVER_NAME: u64 = 0;
    const ALPN: u64 = 16;
    const SUPPORTED_VERSIONS: u64 = 43;
    const KEY_SHARE: u64 = 51;
    const CLIENT_HELLO: u8 = 1;
    const HANDSHAKE_RECORD: u8 = 22;

    let extension = |kind, data: Vec<u8>| [u16s(&[kind]), length_prefixed(2, &data)].concat();
    let host_name = [vec![0], length_prefixed(2, server_name.as_bytes())].concat();
    let extensions = [
        extension(KEY_SHARE, vec![0x5a; key_share_bytes]),
        extension(SERVER_NAME, length_prefixed(2, &host_name)),
        extension(ALPN, length_prefixed(2, b"\x02h2\x08http/1.1")),
        // A GREASE value, TLS 1.3 and TLS 1.2.
        extension(SUPPORTED_VERSIONS, length_prefixed(1, &[0x1a, 0x1a, 3, 4, 3, 3])),
    ];
    let body = [
        vec![3, 3],                     // Legacy version
        vec![9; 32],                    // Random
        vec![0],                        // Session ID
        length_prefixed(2, &[0x13, 1]), // Cipher suites
        vec![1, 0],                     // Compression methods
        length_prefixed(2, &extensions.concat()),
    ];
    let handshake = [vec![CLIENT_HELLO], length_prefixed(3, &body.concat())].concat();
    let record = |fragment| [vec![HANDSHAKE_RECORD, 3, 1], length_prefixed(2, fragment)].concat();
    handshake.chunks(record_bytes).flat_map(record).collect()
}

/// The version number of NetFlow v9.
pub const NETFLOW9: u64 = 9;
/// The version number of IPFIX.
pub const IPFIX: u64 = 10;

/// The exporter's uptime. It is small, so that the 32-bit start time of an older flow wraps around.
const UPTIME_MS: u64 = 5000;
const FLOW_TEMPLATE_ID: u64 = 256;
const SAMPLER_TEMPLATE_ID: u64 = 257;

/// The description of a flow record. Each of the flow's packets has 100 bytes.
#[derive(Clone, Copy)]
pub struct Flow {
    /// The host number of the destination.
    pub destination: u32,
    pub packets: u64,
    /// The time from the end of the flow to its export.
    pub age_ms: u64,
    pub duration_ms: u64,
}

impl Flow {
    fn bytes(&self) -> u64 {
        100 * self.packets
    }

    /// Encodes the start and end of the flow as values of the exporter's uptime.
    fn uptimes(&self) -> Vec<u8> {
        u32s(&[UPTIME_MS.wrapping_sub(self.age_ms + self.duration_ms), UPTIME_MS.wrapping_sub(self.age_ms)])
    }
}

/// A NetFlow v5 datagram. Every flow consists of SYNs from port 4000 of host 9 to port 80.
pub fn netflow5(sequence: u64, sampling_rate: u64, flows: &[Flow]) -> Vec<u8> {
    let mut datagram = big_endian(&[
        (2, 5), // Version
        (2, flows.len() as u64),
        (4, UPTIME_MS),
        (8, 0), // Export time
        (4, sequence),
        (2, 0),                       // Engine type and ID
        (2, 1 << 14 | sampling_rate), // Sampling mode and interval
    ]);
    for flow in flows {
        datagram.extend(octets(host(9)));
        datagram.extend(octets(host(flow.destination)));
        datagram.extend(u32s(&[0])); // Next hop
        datagram.extend(u16s(&[3, 4])); // Input and output interfaces
        datagram.extend(u32s(&[flow.packets, flow.bytes()]));
        datagram.extend(flow.uptimes());
        datagram.extend(u16s(&[4000, 80]));
        datagram.extend([0, SYN, TCP, 0]); // Padding, flags, protocol and type of service
        datagram.extend(u16s(&[64500, 64501])); // Source and destination AS
        datagram.extend([0; 4]); // Masks and padding
    }
    datagram
}

/// A NetFlow v9 FlowSet or an IPFIX Set. The two have the same header.
pub fn flow_set(id: u64, content: &[u8]) -> Vec<u8> {
    [u16s(&[id, content.len() as u64 + 4]), content.into()].concat()
}

/// A NetFlow v9 or IPFIX datagram of an observation domain. The exporter's clock reads `second` seconds after `START`.
pub fn flow_datagram(version: u64, domain: u64, second: i64, sets: &[Vec<u8>]) -> Vec<u8> {
    let body = sets.concat();
    let mut datagram = if version == NETFLOW9 {
        big_endian(&[(2, version), (2, 1), (4, UPTIME_MS)])
    } else {
        u16s(&[version, 16 + body.len() as u64])
    };
    let export_time = (START / SECOND + second) as u64;
    let sequence = 0;
    datagram.extend(u32s(&[export_time, sequence, domain]));
    datagram.extend(body);
    datagram
}

/// The sets that define the template of `data_set` and the options template of `sampler_set`.
///
/// Each template has an ID, its field counts or lengths, and then an `(element ID, length)` pair for each field.
/// The IPFIX flow template ends with an enterprise field of variable length.
pub fn template_sets(version: u64) -> Vec<Vec<u8>> {
    if version == NETFLOW9 {
        vec![
            flow_set(0, &u16s(&[FLOW_TEMPLATE_ID, 6, 12, 4, 2, 4, 1, 8, 48, 1, 22, 4, 21, 4])),
            flow_set(1, &u16s(&[SAMPLER_TEMPLATE_ID, 4, 8, 1, 4, 48, 1, 50, 4, 0])),
        ]
    } else {
        vec![
            flow_set(2, &u16s(&[FLOW_TEMPLATE_ID, 7, 12, 4, 2, 4, 1, 8, 302, 1, 152, 8, 153, 8, 0x8001, 0xffff, 0, 9])),
            flow_set(3, &u16s(&[SAMPLER_TEMPLATE_ID, 3, 1, 302, 1, 305, 4, 306, 4])),
        ]
    }
}

/// An options data set, which announces that a sampler selects one packet in `rate`.
pub fn sampler_set(version: u64, sampler_id: u64, rate: u64) -> Vec<u8> {
    let record = if version == NETFLOW9 {
        big_endian(&[(4, 0), (1, sampler_id), (4, rate)])
    } else {
        // IPFIX gives the number of packets selected and the number then skipped.
        big_endian(&[(1, sampler_id), (4, 2), (4, 2 * rate - 2)])
    };
    flow_set(SAMPLER_TEMPLATE_ID, &record)
}

/// A data set of flow records, for a datagram that is exported `second` seconds after `START`.
pub fn data_set(version: u64, sampler_id: u64, second: i64, flows: &[Flow]) -> Vec<u8> {
    let mut records = Vec::new();
    for flow in flows {
        records.extend(octets(host(flow.destination)));
        records.extend(big_endian(&[(4, flow.packets), (8, flow.bytes()), (1, sampler_id)]));
        if version == NETFLOW9 {
            records.extend(flow.uptimes());
        } else {
            let end_ms = (START / SECOND + second) as u64 * 1000 - flow.age_ms;
            records.extend(big_endian(&[(8, end_ms - flow.duration_ms), (8, end_ms)]));
            records.extend(length_prefixed(1, b"vendor"));
        }
    }
    flow_set(FLOW_TEMPLATE_ID, &records)
}

/// A self-contained NetFlow v9 or IPFIX datagram: the templates, a sampler that selects one packet in 50, and `flows`.
pub fn sampled_flow_datagram(version: u64, second: i64, flows: &[Flow]) -> Vec<u8> {
    const SAMPLER_ID: u64 = 3;
    let mut sets = template_sets(version);
    sets.push(sampler_set(version, SAMPLER_ID, 50));
    sets.push(data_set(version, SAMPLER_ID, second, flows));
    flow_datagram(version, 1, second, &sets)
}

/// An sFlow v5 datagram from the agent at host 200, with one counter sample and then a flow sample for each packet.
pub fn sflow(sampling_rate: u64, packets: &[Packet]) -> Vec<u8> {
    const FLOW_SAMPLE: u64 = 1;
    const COUNTER_SAMPLE: u64 = 2;
    const RAW_PACKET_HEADER: u64 = 1;
    const ETHERNET: u64 = 1;
    const FCS_BYTES: u64 = 4;
    const MAX_HEADER_BYTES: usize = 126;

    let mut datagram = u32s(&[5, 1]); // Version and the agent's address type
    datagram.extend(octets(host(200)));
    datagram.extend(u32s(&[0, 0, UPTIME_MS, 1 + packets.len() as u64])); // Sub-agent, sequence, uptime and samples
    datagram.extend(u32s(&[COUNTER_SAMPLE, 12, 0, 0, 0]));
    for packet in packets {
        let frame = packet.frame();
        let mut record = u32s(&[ETHERNET, frame.len() as u64 + FCS_BYTES, FCS_BYTES]);
        record.extend(length_prefixed(4, &frame[..frame.len().min(MAX_HEADER_BYTES)]));
        record.resize(record.len().next_multiple_of(4), 0);

        let mut sample = u32s(&[0, 0, sampling_rate, 0, 0]); // Sequence, source, rate, pool and drops
        sample.extend(u32s(&[3, 4, 1])); // Input interface, output interface and number of records
        sample.extend(u32s(&[RAW_PACKET_HEADER]));
        sample.extend(length_prefixed(4, &record));

        datagram.extend(u32s(&[FLOW_SAMPLE]));
        datagram.extend(length_prefixed(4, &sample));
    }
    datagram
}

/// The packet that carries a datagram from the exporter at host 100 to the collector, `second` seconds after `START`.
pub fn export_packet(second: i64, datagram: Vec<u8>) -> Packet {
    Packet { time: START + second * SECOND, ..udp_packet(host(100), host(101), (50_000, 2055), datagram) }
}
