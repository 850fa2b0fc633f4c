//! Builds NetFlow v9 and IPFIX datagrams from lists of fields, so that a test shows only the elements that it is about.

use std::net::IpAddr;

use wireql_traffic::packets::{Packet, SECOND, START, pcap};
use wireql_traffic::payloads::{IPFIX, NETFLOW9, big_endian, export_packet, flow_set};

use crate::support::command::TestDir;

// The ids of the information elements that several tests use.
pub const BYTES: u16 = 1;
pub const PACKETS: u16 = 2;
pub const PROTOCOL: u16 = 4;
pub const SOURCE_IPV4: u16 = 8;
pub const INGRESS_INTERFACE: u16 = 10;
pub const DESTINATION_IPV4: u16 = 12;
pub const EGRESS_INTERFACE: u16 = 14;
pub const SAMPLING_INTERVAL: u16 = 34;
pub const SAMPLER_ID: u16 = 48;
pub const DIRECTION: u16 = 61;
pub const EXPORTING_PROCESS: u16 = 144;
pub const START_MILLISECONDS: u16 = 152;
pub const END_MILLISECONDS: u16 = 153;

/// An element id and its value.
pub type Field = (u16, Vec<u8>);

pub fn number(id: u16, value: u64) -> Field {
    (id, big_endian(&[(if value > u32::MAX.into() { 8 } else { 4 }, value)]))
}

pub fn address(id: u16, text: &str) -> Field {
    match text.parse().unwrap() {
        IpAddr::V4(v4) => (id, v4.octets().into()),
        IpAddr::V6(v6) => (id, v6.octets().into()),
    }
}

/// The start and the end of a flow, in seconds after `START`.
pub fn times(start: i64, end: i64) -> Vec<Field> {
    let milliseconds = |second| (START / SECOND + second) as u64 * 1000;
    vec![number(START_MILLISECONDS, milliseconds(start)), number(END_MILLISECONDS, milliseconds(end))]
}

/// A record of `packets` packets of 100 bytes to 127.0.0.7, followed by the fields in `more`.
pub fn flow(packets: u64, more: &[Field]) -> Vec<Field> {
    [&[address(DESTINATION_IPV4, "127.0.0.7"), number(PACKETS, packets), number(BYTES, 100 * packets)], more].concat()
}

/// One observation domain of an exporter. It numbers its datagrams correctly.
pub struct Exporter {
    version: u64,
    domain: u64,
    sequence: u64,
    sets: Vec<u8>,
    records: u64,
    /// Whether each record is preceded by its template.
    pub sends_templates: bool,
}

impl Exporter {
    pub fn new(version: u64, domain: u64) -> Exporter {
        Exporter { version, domain, sequence: 0, sets: Vec::new(), records: 0, sends_templates: true }
    }

    pub fn ipfix() -> Exporter {
        Exporter::new(IPFIX, 1)
    }

    /// Adds a flow record to the next datagram.
    pub fn record(&mut self, template_id: u64, fields: &[Field]) -> &mut Exporter {
        let set_id = if self.version == IPFIX { 2 } else { 0 };
        self.add(set_id, template_id, &[fields.len() as u64], fields)
    }

    /// Adds an options record to the next datagram.
    pub fn options(&mut self, scope: Field, fields: &[Field]) -> &mut Exporter {
        let count = fields.len() as u64;
        let (set_id, counts) = if self.version == IPFIX { (3, [1 + count, 1]) } else { (1, [4, 4 * count]) };
        self.add(set_id, 999, &counts, &[&[scope], fields].concat())
    }

    /// Announces one sampling rate for all of the exporter's records.
    pub fn rate(&mut self, rate: u64) -> &mut Exporter {
        const V9_SYSTEM_SCOPE: u16 = 1;
        let scope = if self.version == IPFIX { EXPORTING_PROCESS } else { V9_SYSTEM_SCOPE };
        self.options(number(scope, 0), &[number(SAMPLING_INTERVAL, rate)])
    }

    fn add(&mut self, set_id: u64, template_id: u64, counts: &[u64], fields: &[Field]) -> &mut Exporter {
        let specifiers = fields.iter().flat_map(|(id, value)| [u64::from(*id), value.len() as u64]);
        let words = [template_id].into_iter().chain(counts.iter().copied()).chain(specifiers);
        if self.sends_templates {
            self.sets.extend(flow_set(set_id, &big_endian(&Vec::from_iter(words.map(|word| (2, word))))));
        }
        self.sets.extend(flow_set(template_id, &Vec::from_iter(fields.iter().flat_map(|(_, value)| value.clone()))));
        self.records += 1;
        self
    }

    /// Finishes the datagram. The exporter's clock reads `unix_seconds`.
    pub fn datagram(&mut self, unix_seconds: u64) -> Vec<u8> {
        let sets = std::mem::take(&mut self.sets);
        let records = std::mem::take(&mut self.records);
        let is_netflow9 = self.version == NETFLOW9;
        let first: &[(usize, u64)] =
            if is_netflow9 { &[(2, records), (4, 1_000_000)] } else { &[(2, 16 + sets.len() as u64)] };
        let header = [&[(2, self.version)], first, &[(4, unix_seconds), (4, self.sequence), (4, self.domain)]].concat();
        self.sequence += if is_netflow9 { 1 } else { records };
        [big_endian(&header), sets].concat()
    }

    /// Finishes the datagram, and sends it `second` seconds after `START`.
    pub fn send(&mut self, second: i64) -> Packet {
        export_packet(second, self.datagram((START / SECOND + second) as u64))
    }
}

/// A directory in which the packets are the file `in`.
pub fn capture(packets: &[Packet]) -> TestDir {
    TestDir::with_file("in", pcap(packets))
}

/// The CSV rows of a query over the file `in`, with more flags.
pub fn rows_with(dir: &TestDir, flags: &str, query: &str) -> Vec<String> {
    let output = dir.run(&format!("query -r in --format csv {flags}"), &[query]);
    output.stdout.lines().skip(1).map(String::from).collect()
}
