//! The traffic sources of `edgegen`: the harmless background and the attacks.

use std::ops::Range;

use crate::edge_payloads::DnsName;
use crate::edge_sessions::SessionKind::{Datagram, Dns, Ping, Probe, Tcp, Udp};
use crate::edge_sessions::{CLIENT, Endpoint, HOME_NETWORK, Session, is_home, random_fraction};
use crate::protocol::loopback_address;
use crate::random::{Rng, heavy_tailed_rank, mix};

pub const TRACE_SECONDS: u64 = 240;
const ALWAYS: Range<u64> = 0..TRACE_SECONDS;

/// The alert that an attack must raise.
pub struct ExpectedAlert {
    pub name: &'static str,
    /// The victim or the attacker, whichever the alert reports.
    pub address: u32,
}

/// A stream of similar sessions.
pub struct Source {
    pub sessions_per_second: f64,
    /// The seconds of the trace during which sessions start.
    pub active_seconds: Range<u64>,
    pub new_session: Box<dyn Fn(&mut Rng) -> Session>,
    pub expected_alert: Option<ExpectedAlert>,
}

impl Source {
    fn new(
        sessions_per_second: f64,
        active_seconds: Range<u64>,
        new_session: impl Fn(&mut Rng) -> Session + 'static,
    ) -> Self {
        Source { sessions_per_second, active_seconds, new_session: Box::new(new_session), expected_alert: None }
    }

    fn expect_alert(self, name: &'static str, address: u32) -> Self {
        Source { expected_alert: Some(ExpectedAlert { name, address }), ..self }
    }
}

fn home_address(bits: u64) -> u32 {
    HOME_NETWORK | (bits as u32 & 0xffff)
}

fn external_address(bits: u64) -> u32 {
    let address = loopback_address(bits);
    if is_home(address) { address ^ 0x0080_0000 } else { address }
}

fn random_rank(rng: &mut Rng, ranks: u64) -> u64 {
    heavy_tailed_rank(random_fraction(rng), ranks)
}

/// Switches the session to IPv6 for a fifth of the clients.
fn with_some_ipv6(mut session: Session) -> Session {
    session.is_ipv6 = mix(session.endpoints[CLIENT].address.into()) % 5 == 0;
    session
}

fn with_transfer_packets(mut session: Session, transfer_packets: u32) -> Session {
    session.transfer_packets = transfer_packets;
    session
}

fn dns_session(rng: &mut Rng, name: DnsName, name_id: u64, client: u32, resolver: u32) -> Session {
    let mut session = Session::new(rng, Dns(name), client, resolver, 53);
    session.name_id = name_id;
    session
}

/// Returns the sources of harmless traffic. No detector may raise an alert for them.
pub fn background(seed: u64) -> Vec<Source> {
    let random_subscriber = move |rng: &mut Rng| home_address(mix(rng.below(20_000) ^ seed));
    let random_site = move |rng: &mut Rng| external_address(mix(random_rank(rng, 100_000) ^ !seed));
    let crowded_server = home_address(mix(seed ^ (101 << 40)));
    let crawler = home_address(mix(seed ^ (102 << 40)));
    vec![
        // Subscribers browse over HTTPS and HTTP.
        Source::new(800.0, ALWAYS, move |rng| {
            let client = random_subscriber(rng);
            let server = random_site(rng);
            let port = if rng.below(10) == 0 { 80 } else { 443 };
            with_some_ipv6(Session::new(rng, Tcp, client, server, port))
        }),
        // External clients connect to servers in the home network.
        Source::new(200.0, ALWAYS, move |rng| {
            let client = external_address(rng.next_u64());
            let server = home_address(mix((random_rank(rng, 300) << 20) ^ seed));
            Session::new(rng, Tcp, client, server, 443)
        }),
        // Subscribers download over UDP.
        Source::new(350.0, ALWAYS, move |rng| {
            let client = random_subscriber(rng);
            let server = random_site(rng);
            with_some_ipv6(Session::new(rng, Udp, client, server, 443))
        }),
        // Subscribers look up names at six resolvers.
        Source::new(900.0, ALWAYS, move |rng| {
            let client = random_subscriber(rng);
            let resolver = external_address(mix(rng.below(6) ^ (seed << 1)));
            let name = if rng.below(12) == 0 { DnsName::Missing } else { DnsName::Existing };
            let name_id = random_site(rng).into();
            with_some_ipv6(dns_session(rng, name, name_id, client, resolver))
        }),
        // Subscribers ping sites.
        Source::new(50.0, ALWAYS, move |rng| {
            let client = random_subscriber(rng);
            let server = random_site(rng);
            Session::new(rng, Ping, client, server, 0)
        }),
        // Stray probes arrive from many hosts, each far too slow to count as a scan.
        Source::new(400.0, ALWAYS, move |rng| {
            let prober = external_address(mix(rng.below(50_000)));
            let host = home_address(rng.next_u64());
            let port = random_rank(rng, 9000) as u16 + 1;
            let is_refused = rng.below(4) == 0;
            Session::new(rng, Probe { is_refused }, prober, host, port)
        }),
        // A flash crowd resembles a SYN flood, but its connections complete.
        Source::new(6000.0, 200..210, move |rng| {
            let client = external_address(rng.next_u64());
            with_transfer_packets(Session::new(rng, Tcp, client, crowded_server, 443), 3)
        }),
        // A crawler resembles an address scan, but its connections complete.
        Source::new(20.0, ALWAYS, move |rng| {
            let server = external_address(rng.next_u64());
            Session::new(rng, Tcp, crawler, server, 443)
        }),
        // A few large downloads start in the first minute.
        Source::new(0.05, 0..60, move |rng| {
            let client = random_subscriber(rng);
            let server = random_site(rng);
            let mut session = with_transfer_packets(Session::new(rng, Tcp, client, server, 443), 300_000);
            session.packet_gap_us = 500;
            session
        }),
    ]
}

/// Returns the sources of the eleven attacks.
pub fn attacks(seed: u64) -> Vec<Source> {
    // Each attack has its own id, and so its own pair of hosts.
    let home_host = move |id: u64| home_address(mix(seed ^ (id << 40)));
    let external_host = move |id: u64| external_address(mix(seed ^ (id << 48)));
    let victim_subnet = home_host(3) & !0xff;
    vec![
        Source::new(150_000.0, 30..65, move |rng| {
            let spoofed = external_address(rng.next_u64());
            Session::new(rng, Probe { is_refused: false }, spoofed, home_host(1), 443)
        })
        .expect_alert("syn_flood", home_host(1)),
        Source::new(20_000.0, 80..110, move |rng| {
            let ntp_server = Endpoint { address: external_address(mix(rng.below(3000))), port: 123 };
            let victim = Endpoint { address: home_host(2), port: rng.below(60_000) as u16 + 1024 };
            let mut session = Session::new(rng, Datagram { payload_length: 1200, is_fragment: false }, 0, 0, 0);
            session.endpoints = [ntp_server, victim];
            session
        })
        .expect_alert("reflection", home_host(2)),
        Source::new(250_000.0, 130..152, move |rng| {
            let bot = external_address(mix(rng.below(40_000) ^ 5));
            let victim = victim_subnet | rng.below(256) as u32;
            let port = rng.below(50_000) as u16 + 12_000;
            let mut session = Session::new(rng, Datagram { payload_length: 64, is_fragment: false }, bot, victim, port);
            // A high source port cannot be mistaken for the port of an amplifier.
            session.endpoints[CLIENT].port |= 0x8000;
            session
        })
        .expect_alert("carpet_bombing", victim_subnet),
        Source::new(10_000.0, 160..180, move |rng| {
            let bot = external_address(mix(rng.below(500) ^ 9));
            with_transfer_packets(Session::new(rng, Ping, bot, home_host(4), 0), 0)
        })
        .expect_alert("icmp_flood", home_host(4)),
        Source::new(8000.0, 185..200, move |rng| {
            let bot = external_address(mix(rng.below(500) ^ 11));
            Session::new(rng, Datagram { payload_length: 1400, is_fragment: true }, bot, home_host(5), 9)
        })
        .expect_alert("fragment_flood", home_host(5)),
        // The remaining attacks are slow, and run during the floods, when they are hardest to detect.
        Source::new(15.0, 32..62, move |rng| {
            let host = home_address(rng.next_u64());
            Session::new(rng, Probe { is_refused: false }, external_host(6), host, 445)
        })
        .expect_alert("address_scan", external_host(6)),
        Source::new(8.0, 32..62, move |rng| {
            let port = rng.below(60_000) as u16 + 1;
            Session::new(rng, Probe { is_refused: true }, external_host(7), home_host(7), port)
        })
        .expect_alert("port_scan", external_host(7)),
        Source::new(3.0, 32..62, move |rng| {
            with_transfer_packets(Session::new(rng, Tcp, external_host(8), home_host(8), 22), 5)
        })
        .expect_alert("ssh_guessing", external_host(8)),
        Source::new(10.0, 130..170, move |rng| {
            let name_id = rng.next_u64();
            dns_session(rng, DnsName::Tunnel, name_id, home_host(9), external_host(9))
        })
        .expect_alert("dns_tunnel", home_host(9)),
        Source::new(12.0, 130..170, move |rng| {
            let name_id = rng.next_u64();
            dns_session(rng, DnsName::Missing, name_id, home_host(10), external_host(10))
        })
        .expect_alert("nxdomain_burst", home_host(10)),
        Source::new(1.0, 30..60, move |rng| {
            let client = external_address(rng.next_u64());
            Session::new(rng, Dns(DnsName::Existing), client, home_host(11), 53)
        })
        .expect_alert("open_resolver", home_host(11)),
    ]
}
