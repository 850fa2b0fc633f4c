//! Generates attacks on test hosts, and replays them with a config file.

use std::ops::Range;

use serde_json::Value;
use wireql_traffic::packets::{Packet, Random, SYN, UDP, host, pcap};

use crate::alerts::detectors::at_rate;
use crate::support::command::TestDir;

/// The limits are low, so that the captures can be small.
pub const DETECTOR_CONFIG: &str = "queries = 'ddos'\nwithout = 'spoofing'\nincidents = true\nevents = 'events'\n\
    param = { host_pps = 300, syn_pps = 200, reflection_mbps = 1, subnet_pps = 20000, out_pps = 300 }\n\
    table = { home = 'home', customers = 'customers' }\n";

/// 100 packets a second from the clients of a web server.
pub fn web_traffic(seconds: Range<i64>, server: u32) -> Vec<Packet> {
    at_rate(seconds, 100, |n| Packet {
        payload: vec![0; n as usize % 500],
        ..Packet::tcp(0, host(9000 + n % 20), host(server))
    })
}

/// 1000 packets a second, of 468 bytes each, from 50 amplifiers.
pub fn reflection(seconds: Range<i64>, victim: u32, port: u16) -> Vec<Packet> {
    at_rate(seconds, 1000, |n| Packet {
        protocol: UDP,
        ports: (port, 1024 + n as u16 % 5000),
        payload: vec![0; 440],
        ..Packet::tcp(0, host((n % 50 + 1) << 16), host(victim))
    })
}

/// 3000 SYNs a second from random sources.
pub fn syn_flood(seconds: Range<i64>, victim: u32) -> Vec<Packet> {
    at_rate(seconds, 3000, |n| {
        let source = host(0x1_0000 + Random(n.into()).below(0xfe_0000) as u32);
        Packet { flags: SYN, ports: (1024 + n as u16 % 60_000, 443), ..Packet::tcp(0, source, host(victim)) }
    })
}

/// A directory with the tables, and with `DETECTOR_CONFIG` and then `config` in `c.toml`.
pub fn with_config(config: &str) -> TestDir {
    let dir = TestDir::with_file("c.toml", format!("{DETECTOR_CONFIG}{config}"));
    dir.write("home", "127.0.0.0/22");
    dir.write("customers", "prefix,name\n127.0.0.0/28,Shop");
    dir
}

/// Replays the traffic, and returns the events.
pub fn replay(dir: &TestDir, flags: &str, traffic: &[Vec<Packet>]) -> Vec<Value> {
    let mut packets = traffic.concat();
    packets.sort_by_key(|packet| packet.time);
    dir.write("in", pcap(&packets));
    dir.write("events", "");
    dir.run(&format!("run -c c.toml -r in {flags}"), &[]);
    dir.json_lines("events")
}

/// Describes each event of this name by the values of some of its fields.
pub fn describe(events: &[Value], name: &str, fields: &[&str]) -> Vec<String> {
    let values = |event: &Value| Vec::from_iter(fields.iter().map(|field| event[field].to_string().replace('"', "")));
    events.iter().filter(|event| event["alert"] == name).map(|event| values(event).join(" / ")).collect()
}
