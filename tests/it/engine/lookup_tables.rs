//! Tests lookups in TABLE files and MaxMind databases, from reading the files to the query results.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Value, json};
use wireql_traffic::packets::{Packet, Random, START, host, host6, pcap};
use wireql_traffic::payloads::{DNS_QUERY, dns_message, udp_packet};

use crate::support::command::TestDir;

/// Encodes a value for the data section of a MaxMind database. Strings and maps must have a size below 285.
fn encode_value(value: &Value) -> Vec<u8> {
    const STRING: u8 = 2;
    const UINT16: u8 = 5;
    const UINT32: u8 = 6;
    const MAP: u8 = 7;
    // These values have extended types and a size of zero.
    const UINT64_ZERO: [u8; 2] = [0, 2];
    const EMPTY_ARRAY: [u8; 2] = [0, 4];

    // The control byte holds the type and a size below 29. The size 29 means that the next byte holds the excess.
    let header = |data_type: u8, size: usize| {
        if size < 29 { vec![data_type << 5 | size as u8] } else { vec![data_type << 5 | 29, size as u8 - 29] }
    };
    match value {
        Value::String(text) => [header(STRING, text.len()), text.clone().into()].concat(),
        Value::Object(map) => {
            let mut bytes = header(MAP, map.len());
            for (key, value) in map {
                bytes.extend(encode_value(&json!(key)));
                // The format prescribes the types of these metadata fields.
                match key.as_str() {
                    "languages" => bytes.extend(EMPTY_ARRAY),
                    "build_epoch" => bytes.extend(UINT64_ZERO),
                    "record_size" | "ip_version" | "binary_format_major_version" | "binary_format_minor_version" => {
                        bytes.extend(header(UINT16, 1));
                        bytes.push(value.as_u64().unwrap() as u8);
                    }
                    _ => bytes.extend(encode_value(value)),
                }
            }
            bytes
        }
        number => [header(UINT32, 4), (number.as_u64().unwrap() as u32).to_be_bytes().into()].concat(),
    }
}

/// One of the two children of a node in a MaxMind database's binary search tree.
#[derive(Clone, Copy)]
enum Child {
    Empty,
    /// The index of another node.
    Node(usize),
    /// The offset of a record in the data section.
    Data(usize),
}

/// Builds a MaxMind database from `(address, prefix length, record)` entries. The prefixes must not overlap.
pub fn maxmind_database(networks: &[(IpAddr, u32, Value)]) -> Vec<u8> {
    const SEPARATOR_BYTES: usize = 16;

    let mut nodes = vec![[Child::Empty; 2]];
    let mut data = Vec::new();
    for (address, length, record) in networks {
        // The tree is for IPv6, with the IPv4 addresses under ::/96.
        let (bits, length) = match address {
            IpAddr::V4(v4) => (u128::from(v4.to_bits()), 96 + length),
            IpAddr::V6(v6) => (v6.to_bits(), *length),
        };
        let bit_at = |depth: u32| (bits >> (127 - depth) & 1) as usize;
        let mut node = 0;
        for depth in 0..length - 1 {
            if let Child::Node(next) = nodes[node][bit_at(depth)] {
                node = next;
            } else {
                let next = nodes.len();
                nodes.push([Child::Empty; 2]);
                nodes[node][bit_at(depth)] = Child::Node(next);
                node = next;
            }
        }
        nodes[node][bit_at(length - 1)] = Child::Data(data.len());
        data.extend(encode_value(record));
    }

    let node_count = nodes.len();
    let mut file = Vec::new();
    for child in nodes.as_flattened() {
        let pointer = match *child {
            Child::Empty => node_count,
            Child::Node(index) => index,
            Child::Data(offset) => node_count + SEPARATOR_BYTES + offset,
        };
        file.extend((pointer as u32).to_be_bytes());
    }
    file.extend([0; SEPARATOR_BYTES]);
    file.extend(data);
    file.extend(b"\xab\xcd\xefMaxMind.com");
    file.extend(encode_value(&json!({
        "node_count": node_count,
        "record_size": 32,
        "ip_version": 6,
        "database_type": "Test",
        "languages": [],
        "build_epoch": 0,
        "binary_format_major_version": 2,
        "binary_format_minor_version": 0,
        "description": {},
    })));
    file
}

/// A capture with one packet from each of `sources`.
fn capture_from(sources: impl IntoIterator<Item = IpAddr>) -> TestDir {
    let packets: Vec<_> = sources.into_iter().map(|source| Packet::tcp(START, source, source)).collect();
    TestDir::with_file("in.pcap", pcap(&packets))
}

#[test]
fn asn_and_country_are_looked_up_in_the_geoip_databases() {
    let dir = capture_from([host(1), host(300), host6(9), host(70_000)]);
    let as_record =
        |number: u32, name: &str| json!({"autonomous_system_number": number, "autonomous_system_organization": name});
    let networks = [(host(0), 24, as_record(64_500, "Acme")), (host6(0), 32, as_record(64_501, "Bolt\n"))];
    dir.write("asn.mmdb", maxmind_database(&networks));
    dir.write("country.mmdb", maxmind_database(&[(host(0), 16, json!({"country": {"iso_code": "NL"}}))]));
    let query = ["SELECT asn(srcIP) AS n, as_name(srcIP) AS name, country(srcIP) AS country FROM IP"];
    let output = dir.run("query -r in.pcap --format csv --geoip asn.mmdb --geoip country.mmdb", &query);
    assert_eq!(output.stdout, "n,name,country\n64500,Acme,NL\n,,NL\n64501,Bolt\\x0a,\n,,\n");
    for (flags, expected_error) in
        [("--geoip asn.mmdb", "country needs a database"), ("--geoip in.pcap", "not a MaxMind database")]
    {
        let output = dir.start(&format!("query -r in.pcap {flags}"), &query).finish();
        assert!(output.code == Some(2) && output.stderr.contains(expected_error), "{}", output.stderr);
    }
}

/// A prefix of host numbers. The derived order puts the longest prefixes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Prefix {
    host_bits: u32,
    network: u32,
}

impl Prefix {
    fn contains(&self, host_number: u32) -> bool {
        host_number >> self.host_bits == self.network >> self.host_bits
    }
}

#[test]
fn table_join_uses_the_longest_prefix_in_every_text_encoding() {
    let random = &mut Random(4);
    let mut ids = BTreeMap::new();
    for id in 0..400 {
        let host_bits = random.below(12) as u32;
        let network = (random.below(1 << 16) as u32) >> host_bits << host_bits;
        ids.insert(Prefix { host_bits, network }, id);
    }
    let sources: Vec<u32> = (0..2000).map(|_| random.below(1 << 16) as u32).collect();
    let longest_match = |source: &u32| ids.iter().find(|(prefix, _)| prefix.contains(*source)).map(|(_, id)| *id);
    let expected: Vec<Value> = sources
        .iter()
        .map(longest_match)
        .map(|id| json!({"query": "q", "name": id.map(|id| format!("né{id}")), "known": id.is_some()}))
        .collect();
    assert!(sources.iter().any(|source| longest_match(source).is_none()));

    let mut text = String::from("Prefix;Name\r\n");
    for (prefix, id) in &ids {
        text += &format!("{}/{};né{id}\r\n", host(prefix.network), 32 - prefix.host_bits);
    }
    let dir = capture_from(sources.iter().map(|&source| host(source)));
    dir.write(
        "q.gsql",
        "TABLE nets FROM 'nowhere'; SELECT name, srcIP IN nets AS known FROM IP LEFT JOIN nets n ON srcIP IN n.prefix",
    );
    let utf8 = text.clone().into_bytes();
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = text.chars().map(|character| character as u8).collect();
    for bytes in [utf8, utf16, latin1] {
        dir.write("nets.csv", bytes);
        assert_eq!(dir.run("run q.gsql -r in.pcap --table nets=nets.csv", &[]).rows(), expected);
    }

    // A table's file counts as an input, so `-w` must not overwrite it.
    let output =
        dir.start("query -r in.pcap --table nets=nets.csv -w nets.csv", &["TABLE nets; SELECT len FROM IP"]).finish();
    assert!(output.stderr.contains("would overwrite an input"), "{}", output.stderr);
}

/// The vectorised kernels first treat every row as IPv4, and then correct the IPv6 and NULL rows.
#[test]
fn ipv4_ipv6_and_null_addresses_can_share_a_batch() {
    let random = &mut Random(5);
    let hosts = Vec::from_iter((0..500).map(|_| (random.one_in(3), random.below(64) as u32)));
    let address = |is_v6: bool, n: u32| if is_v6 { host6(n) } else { host(n) };
    let dir = capture_from(hosts.iter().map(|&(is_v6, n)| address(is_v6, n)));
    dir.write("nets.csv", "prefix,name\n127.0.0.0/27,four\n2001:db8::/123,six\n");
    let query = "TABLE nets FROM 'nets.csv';
        QUERY some: SELECT CASE WHEN srcIP NOT IN (127.0.0.9, 2001:db8::9) THEN srcIP END AS a FROM IP;
        QUERY q: SELECT a > 127.0.0.20 AS above, a < 2001:db8::14 AS below, a & 255.255.255.240 AS masked,
            a IN (127.0.0.0/28, 2001:db8::30/124) AS listed, prefix(a, 28, 125) AS net, a IN nets AS known, name
        FROM some LEFT JOIN nets n ON a IN n.prefix";
    let expected_row = |&(is_v6, n): &(bool, u32)| {
        let (host_bits, length, name) = if is_v6 { (3, 125, "six") } else { (4, 28, "four") };
        let network = address(is_v6, n >> host_bits << host_bits);
        let mut row = json!({
            "above": is_v6 || n > 20,
            "below": !is_v6 || n < 20,
            "masked": (!is_v6).then(|| host(n & !15)),
            "listed": if is_v6 { n >= 48 } else { n < 16 },
            "net": format!("{network}/{length}"),
            "known": n < 32,
            "name": (n < 32).then_some(name),
        });
        // The query replaces host 9 by NULL, which makes every column NULL.
        if n == 9 {
            for value in row.as_object_mut().unwrap().values_mut() {
                *value = Value::Null;
            }
        }
        row["query"] = json!("q");
        row
    };
    assert_eq!(dir.run("query -r in.pcap", &[query]).rows(), Vec::from_iter(hosts.iter().map(expected_row)));
}

#[test]
fn domain_suffix_finds_the_longest_listed_suffix_at_a_label_boundary() {
    let names = ["example.com", "WWW.Example.COM", "a.cdn.example.com", "notexample.com", "com", "x.video.test"];
    let packets = (0..).zip(names).map(|(index, name)| Packet {
        time: START + index,
        ..udp_packet(host(1), host(2), (4000, 53), dns_message(DNS_QUERY, name, &[]))
    });
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter(packets)));
    dir.write("sites.csv", "domain,owner\nExample.com.,Shop\ncdn.example.com,Cache\n*.video.test,Video\n");
    let query = "TABLE sites (domain string, owner string) FROM 'sites.csv';
        SELECT owner FROM DNS LEFT JOIN sites ON sites.domain = domain_suffix(qname, sites)";
    let rows = dir.run("query -r in", &[query]).rows();
    let owners = Vec::from_iter(rows.iter().map(|row| row["owner"].as_str().unwrap_or("-")));
    assert_eq!(owners, ["Shop", "Shop", "Cache", "-", "-", "Video"]);
}
