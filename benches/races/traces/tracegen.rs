//! Generates the traces of the heavy-flow race. A trace is deterministic, covers four one-minute windows, and has a
//! snap length of 96 bytes.
//!
//! ```sh
//! rustc -O --edition 2024 tracegen.rs
//! ./tracegen backbone|flood|skew PACKETS OUT.pcap [SEED]
//! ```
//!
//! - `backbone` has heavy-tailed TCP, UDP and ICMP flows, with about 25 packets per address pair per minute. A third of
//!   the flows are replaced each minute. A tenth are IPv6, and a twentieth have a VLAN tag.
//! - `flood` is `backbone` with half of the packets replaced by a SYN flood from random sources to one victim.
//! - `skew` is `backbone` with 60% of the packets coming from one source.
//!
//! Every address is in 127.0.0.0/8 or 2001:db8::/32, so a trace names no real host.

mod pcap_writer;
mod protocol;
mod random;

use pcap_writer::PcapWriter;
use protocol::*;
use random::{Rng, heavy_tailed_rank, mix};

/// The Unix time of the first packet, which is the start of a minute.
const START_SECONDS: u64 = 1_700_000_040;
const MINUTES: u64 = 4;
const MICROS_PER_MINUTE: u64 = 60_000_000;
const SNAP_LENGTH: usize = 96;
const PACKETS_PER_FLOW_PER_MINUTE: u64 = 24;
const FLOW_LIFETIME_MINUTES: u64 = 3;
/// A port that is listed several times is chosen that much more often.
const SERVER_PORTS: [u16; 10] = [443, 443, 443, 443, 80, 80, 53, 22, 123, 8080];
const FLOOD_VICTIM: u32 = u32::from_be_bytes([127, 51, 100, 7]);
const SKEW_SOURCE: u32 = u32::from_be_bytes([127, 0, 113, 9]);

const MAC_ADDRESSES: [u8; 12] = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1];
const VLAN_100_TAG: [u8; 4] = [0x81, 0, 0, 100];
const ICMPV6: u8 = 58;
const ICMPV6_ECHO_REQUEST: u8 = 128;

#[derive(Clone, Copy, PartialEq)]
enum TraceKind {
    Backbone,
    Flood,
    Skew,
}

/// The header fields that all packets of a flow share.
struct Flow {
    src_ip: u32,
    dst_ip: u32,
    src_port: u16,
    dst_port: u16,
    protocol: u8,
    is_ipv6: bool,
    has_vlan: bool,
}

/// The parts of a packet that vary within a flow.
struct Segment {
    tcp_flags: u8,
    payload_length: usize,
}

fn random_rank(rng: &mut Rng, ranks: u64) -> u64 {
    let uniform = (rng.next_u64() >> 11) as f64 / (1u64 << 53) as f64;
    heavy_tailed_rank(uniform, ranks)
}

impl Flow {
    /// Derives a flow from its id, so that the generator needs no table of flows.
    fn from_id(id: u64, flow_count: u64, seed: u64) -> Self {
        let mut rng = Rng::new(mix(id ^ seed.rotate_left(32)));
        let client = mix(rng.below(flow_count / 3 + 1) ^ seed);
        let server = mix(!random_rank(&mut rng, flow_count / 8 + 1) ^ seed);
        Flow {
            src_ip: loopback_address(client),
            dst_ip: loopback_address(server),
            src_port: 1024 + rng.below(64_000) as u16,
            dst_port: SERVER_PORTS[rng.below(SERVER_PORTS.len() as u64) as usize],
            protocol: match rng.below(100) {
                0..=84 => TCP,
                85..=98 => UDP,
                _ => ICMP,
            },
            is_ipv6: (client >> 32) % 10 == 0,
            has_vlan: (client >> 48) % 20 == 0,
        }
    }
}

impl Segment {
    fn random(rng: &mut Rng) -> Self {
        let (tcp_flags, payload_length) = match rng.below(100) {
            0..=2 => (SYN, 0),
            3..=4 => (SYN | ACK, 0),
            5..=6 => (FIN | ACK, 0),
            7 => (RST, 0),
            8..=39 => (ACK, 0),
            40..=59 => (PSH | ACK, 1 + rng.below(1200) as usize),
            _ => (ACK, 1420),
        };
        Segment { tcp_flags, payload_length }
    }
}

/// Replaces the contents of `frame` with the captured bytes of a packet, and returns the length on the wire.
/// `noise` fills the IPv4 identification and the TCP sequence and acknowledgement numbers.
fn build_frame(frame: &mut Vec<u8>, flow: &Flow, segment: &Segment, noise: u64) -> usize {
    frame.clear();
    frame.extend(MAC_ADDRESSES);
    if flow.has_vlan {
        frame.extend(VLAN_100_TAG);
    }

    let transport_length = transport_header_length(flow.protocol) + segment.payload_length;
    if flow.is_ipv6 {
        frame.extend(IPV6_START);
        frame.extend((transport_length as u16).to_be_bytes());
        frame.extend([if flow.protocol == ICMP { ICMPV6 } else { flow.protocol }, HOP_LIMIT]);
        for address in [flow.src_ip, flow.dst_ip] {
            frame.extend(IPV6_PREFIX);
            frame.extend(address.to_be_bytes());
            frame.extend(mix(address.into()).to_be_bytes());
        }
    } else {
        frame.extend(IPV4_START);
        frame.extend((transport_length as u16 + IPV4_HEADER_LENGTH).to_be_bytes());
        frame.extend((noise as u16).to_be_bytes());
        frame.extend(DONT_FRAGMENT);
        frame.extend([HOP_LIMIT, flow.protocol, 0, 0]);
        frame.extend(flow.src_ip.to_be_bytes());
        frame.extend(flow.dst_ip.to_be_bytes());
    }
    let wire_length = (frame.len() + transport_length).max(MIN_FRAME_LENGTH);

    if flow.protocol == ICMP {
        frame.extend(icmp_echo_header(if flow.is_ipv6 { ICMPV6_ECHO_REQUEST } else { ICMP_ECHO_REQUEST }));
    } else {
        frame.extend(flow.src_port.to_be_bytes());
        frame.extend(flow.dst_port.to_be_bytes());
        if flow.protocol == TCP {
            frame.extend(noise.to_be_bytes());
            frame.extend(tcp_header_tail(segment.tcp_flags));
        } else {
            frame.extend((transport_length as u16).to_be_bytes());
            frame.extend([0, 0]);
        }
    }
    frame.resize(wire_length.min(SNAP_LENGTH), 0);
    wire_length
}

fn write_trace(kind: TraceKind, packets: u64, seed: u64, path: &str) -> std::io::Result<()> {
    let flow_count = (packets / MINUTES / PACKETS_PER_FLOW_PER_MINUTE).max(8);
    let mut writer = PcapWriter::create(path, SNAP_LENGTH as u32, START_SECONDS)?;
    let mut rng = Rng::new(seed);
    let mut frame = Vec::new();
    for index in 0..packets {
        let elapsed_us = (u128::from(index) * u128::from(MINUTES * MICROS_PER_MINUTE) / u128::from(packets)) as u64;
        let rank = random_rank(&mut rng, flow_count);
        // The rank staggers the flows' lifetimes, so that a third of them are replaced each minute.
        let generation = (elapsed_us / MICROS_PER_MINUTE + rank % FLOW_LIFETIME_MINUTES) / FLOW_LIFETIME_MINUTES;
        let mut flow = Flow::from_id(rank + generation * flow_count, flow_count, seed);
        let mut segment = Segment::random(&mut rng);

        if kind == TraceKind::Flood && rng.below(2) == 0 {
            flow = Flow {
                src_ip: loopback_address(rng.next_u64()),
                dst_ip: FLOOD_VICTIM,
                src_port: flow.src_port,
                dst_port: 80,
                protocol: TCP,
                is_ipv6: false,
                has_vlan: false,
            };
            segment = Segment { tcp_flags: SYN, payload_length: 0 };
        } else if kind == TraceKind::Skew && rng.below(10) < 6 {
            flow.src_ip = SKEW_SOURCE;
            flow.is_ipv6 = false;
        }

        let wire_length = build_frame(&mut frame, &flow, &segment, rng.next_u64());
        writer.write(elapsed_us, &frame, wire_length)?;
    }
    writer.finish()
}

fn exit_with_usage() -> ! {
    eprintln!("usage: tracegen backbone|flood|skew PACKETS OUT.pcap [SEED]");
    std::process::exit(2);
}

fn main() -> std::io::Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let [_, kind, packets, path, optional @ ..] = args.as_slice() else { exit_with_usage() };
    let kind = match kind.as_str() {
        "backbone" => TraceKind::Backbone,
        "flood" => TraceKind::Flood,
        "skew" => TraceKind::Skew,
        _ => exit_with_usage(),
    };
    let packets = packets.parse().expect("PACKETS must be a number");
    let seed = optional.first().map_or(1, |seed| seed.parse().expect("SEED must be a number"));
    write_trace(kind, packets, mix(seed), path)
}
