//! Generates the traces of the detector race: four minutes at the edge of an access network, at about 50,000 packets a
//! second.
//!
//! ```sh
//! rustc -O --edition 2024 edgegen.rs
//! ./edgegen edge|siege OUT.pcap [SEED]
//! ```
//!
//! - `edge` has complete TCP connections with TLS and HTTP requests, DNS, UDP on port 443, pings and stray probes. It
//!   also has three harmless patterns that resemble attacks: a flash crowd at one server, a crawler and big downloads.
//! - `siege` adds eleven attacks, which double the number of packets. The generator prints a line for each attack, in
//!   the form `alert,address,first second`.
//!
//! Requests and DNS messages are captured in full, and other packets are truncated to 96 bytes. The UDP packets on port
//! 443 have the sizes of QUIC but do not contain QUIC. The home network is 127.64.0.0/16 and 2001:db8:64::/48. Every
//! address is in 127.0.0.0/8 or 2001:db8::/32, so a trace names no real host.

mod edge_payloads;
mod edge_sessions;
mod edge_sources;
mod pcap_writer;
mod protocol;
mod random;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::Ipv4Addr;

use edge_sessions::{Session, random_fraction};
use edge_sources::{Source, TRACE_SECONDS};
use pcap_writer::PcapWriter;
use random::{Rng, mix};

/// The Unix time of the first packet, which is the start of a five-minute window.
const START_SECONDS: u64 = 1_700_000_100;
const NANOS_PER_SECOND: u64 = 1_000_000_000;
const NANOS_PER_MICRO: u64 = 1000;
const SNAP_LENGTH: u32 = 65_535;

/// A step of the simulation. Events that are due at the same time run in the order of this type.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    StartSession { source_index: usize },
    SendPacket { slot: usize },
}

/// The sessions in progress. The slot of a finished session is reused.
#[derive(Default)]
struct SessionSlab {
    sessions: Vec<Session>,
    free_slots: Vec<usize>,
}

impl SessionSlab {
    /// Stores a session and returns its slot.
    fn insert(&mut self, session: Session) -> usize {
        if let Some(slot) = self.free_slots.pop() {
            self.sessions[slot] = session;
            return slot;
        }
        self.sessions.push(session);
        self.sessions.len() - 1
    }
}

/// Simulates the sources, and writes their packets in time order.
fn write_trace(sources: &[Source], seed: u64, path: &str) -> std::io::Result<()> {
    let mut writer = PcapWriter::create(path, SNAP_LENGTH, START_SECONDS)?;
    // Each source has its own generator, so that `siege` contains exactly the packets of `edge` as its background.
    let mut rngs: Vec<Rng> = (0..sources.len() as u64).map(|index| Rng::new(mix(seed ^ index))).collect();
    let mut queue = BinaryHeap::new();
    for (source_index, source) in sources.iter().enumerate() {
        queue.push(Reverse((source.active_seconds.start * NANOS_PER_SECOND, Event::StartSession { source_index })));
    }

    let mut slab = SessionSlab::default();
    let mut frame = Vec::new();
    while let Some(Reverse((now_ns, event))) = queue.pop() {
        if now_ns >= TRACE_SECONDS * NANOS_PER_SECOND {
            break;
        }
        match event {
            Event::StartSession { source_index } => {
                let source = &sources[source_index];
                let rng = &mut rngs[source_index];
                let slot = slab.insert((source.new_session)(rng));
                queue.push(Reverse((now_ns, Event::SendPacket { slot })));
                // Sessions arrive as a Poisson process, so the intervals are exponentially distributed.
                let next_ns = now_ns + (-random_fraction(rng).ln() / source.sessions_per_second * 1e9) as u64;
                if next_ns < source.active_seconds.end * NANOS_PER_SECOND {
                    queue.push(Reverse((next_ns, event)));
                }
            }
            Event::SendPacket { slot } => {
                let session = &mut slab.sessions[slot];
                let built = session.build_next_frame(&mut frame);
                writer.write(now_ns / NANOS_PER_MICRO, &frame, built.wire_length)?;
                if built.is_last {
                    slab.free_slots.push(slot);
                } else {
                    queue.push(Reverse((now_ns + u64::from(session.packet_gap_us) * NANOS_PER_MICRO, event)));
                }
            }
        }
    }
    writer.finish()
}

fn exit_with_usage() -> ! {
    eprintln!("usage: edgegen edge|siege OUT.pcap [SEED]");
    std::process::exit(2);
}

fn main() -> std::io::Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let [_, kind, path, optional @ ..] = args.as_slice() else { exit_with_usage() };
    let has_attacks = match kind.as_str() {
        "edge" => false,
        "siege" => true,
        _ => exit_with_usage(),
    };
    let seed = mix(optional.first().map_or(1, |seed| seed.parse().expect("SEED must be a number")));

    let mut sources = edge_sources::background(seed);
    if has_attacks {
        sources.extend(edge_sources::attacks(seed));
    }
    for source in &sources {
        if let Some(expected) = &source.expected_alert {
            let first_second = START_SECONDS + source.active_seconds.start;
            println!("{},{},{first_second}", expected.name, Ipv4Addr::from(expected.address));
        }
    }
    write_trace(&sources, seed, path)
}
