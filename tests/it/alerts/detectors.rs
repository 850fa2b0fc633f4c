//! Tests the shipped detectors with `wireql test`. Each must fire on an attack and not on similar benign traffic.

use std::net::IpAddr;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use wireql_traffic::packets::{
    ACK, FIN, ICMP, Packet, RST, SECOND, START, SYN, TCP, UDP, heavy_flow_traffic, host, host6, pcap,
};
use wireql_traffic::payloads::{
    DNS_ANSWER, DNS_AUTHORITATIVE_ANSWER, DNS_NXDOMAIN, DNS_QUERY, client_hello, dns_message, udp_packet,
};

use crate::support::command::{BINARY, TestDir};

/// The variant of a detector's traffic to generate.
#[derive(Clone, Copy)]
struct Scenario {
    /// Maps a host number to an IPv4 or an IPv6 address.
    address: fn(u32) -> IpAddr,
    is_attack: bool,
}

impl Scenario {
    /// Returns `attack` in an attack scenario, and `benign` otherwise.
    fn choose<T>(self, attack: T, benign: T) -> T {
        if self.is_attack { attack } else { benign }
    }

    fn host(self, number: u32) -> IpAddr {
        (self.address)(number)
    }

    /// A TCP ACK between two numbered hosts.
    fn tcp(self, source: u32, destination: u32) -> Packet {
        Packet::tcp(0, self.host(source), self.host(destination))
    }

    fn syn(self, source: u32, destination: u32, destination_port: u16) -> Packet {
        Packet { flags: SYN, ports: (4000, destination_port), ..self.tcp(source, destination) }
    }

    /// A DNS response from the server at host 7.
    fn dns_response(self, client: u32, flags: u16, answers: &[IpAddr]) -> Packet {
        udp_packet(self.host(7), self.host(client), (53, 4000), dns_message(flags, "a.example", answers))
    }
}

/// Generates `rate` evenly spaced packets a second during `seconds`. `packet` builds each from its number.
pub fn at_rate(seconds: Range<i64>, rate: i64, packet: impl Fn(u32) -> Packet) -> Vec<Packet> {
    let numbers = seconds.start * rate..seconds.end * rate;
    numbers.map(|n| Packet { time: START + n * SECOND / rate, ..packet(n as u32) }).collect()
}

/// Runs `wireql test` on a case file with this content, and returns the exit code and standard output.
fn run_case(dir: &TestDir, case: &str) -> (Option<i32>, String) {
    dir.write("case.toml", case);
    let output = Command::new(BINARY).arg("test").arg(dir.path("case.toml")).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stdout).into())
}

/// The tables that a case can name.
const TABLES: [(&str, &str); 3] = [
    ("home.csv", "127.0.0.0/24\n2001:db8::/120\n"),
    ("blocklist.csv", "127.0.3.0/24\n2001:db8::300/120\n"),
    (
        "customers.csv",
        "prefix,name,max_pps,max_mbps,max_syn_pps,max_icmp_pps,max_fragment_pps,max_out_pps\n\
         127.0.0.7,Shop,50,,100,100,100,100\n2001:db8::7,Shop,50,,100,100,100,100\n",
    ),
];
const HOME: &str = "table.home = 'home.csv'";
const CUSTOMERS: &str = "table.customers = 'customers.csv'";
const SHIPPED_CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/queries/tests");

/// Returns the case file and the capture of a scenario. The case reads the file `capture_name`.
///
/// `config` is added to the case file. In `expected_fields`, `@7` and `@9` stand for the addresses of those hosts.
fn generate_case(
    (name, config, expected_fields): (&str, &str, &str),
    scenario: Scenario,
    capture_name: &str,
    traffic: impl Fn(Scenario) -> Vec<Packet>,
) -> (String, Vec<u8>) {
    let mut packets = traffic(scenario);
    packets.sort_by_key(|packet| packet.time);
    let mut fields = expected_fields.to_owned();
    for number in [7, 9] {
        fields = fields.replace(&format!("@{number}"), &format!("'{}'", scenario.host(number)));
    }
    let expect = scenario.choose(format!("{{ {fields} }}"), String::new());
    let case = format!("queries = '{name}'\nread = '{capture_name}'\nexpect = [{expect}]\n{config}");
    (format!("{}\n", case.trim_end()), pcap(&packets))
}

/// Asserts that a detector raises the expected alert on the attack and none on benign traffic, over IPv4 and IPv6.
fn check_unshipped_case(name: &str, config: &str, expected_fields: &str, traffic: impl Fn(Scenario) -> Vec<Packet>) {
    for address in [host, host6] {
        for is_attack in [true, false] {
            let scenario = Scenario { address, is_attack };
            let (case, capture) = generate_case((name, config, expected_fields), scenario, "in", &traffic);
            let dir = TestDir::with_file("in", capture);
            TABLES.iter().for_each(|(name, content)| dir.write(name, content));
            let (code, stdout) = run_case(&dir, &case);
            assert_eq!(code, Some(0), "{name} on {}, attack {is_attack}: {stdout}", address(0));
        }
    }
}

/// Like `check_unshipped_case`, and also asserts that the detector's files in `queries/tests` are its IPv4 cases.
fn check_detector(name: &str, config: &str, expected_fields: &str, traffic: impl Fn(Scenario) -> Vec<Packet>) {
    check_unshipped_case(name, config, expected_fields, &traffic);
    for (is_attack, suffix) in [(true, "attack"), (false, "benign")] {
        let (scenario, capture_name) = (Scenario { address: host, is_attack }, format!("{name}-{suffix}.pcap.zst"));
        let (case, capture) = generate_case((name, config, expected_fields), scenario, &capture_name, &traffic);
        check_shipped_file(&format!("{name}-{suffix}.toml"), case.as_bytes());
        check_shipped_file(&capture_name, &capture);
    }
}

/// Asserts that a file in `queries/tests` has this content, apart from its compression. `WIREQL_BLESS=1` writes the file.
fn check_shipped_file(name: &str, content: &[u8]) {
    let (path, is_compressed) = (Path::new(SHIPPED_CASES).join(name), name.ends_with(".zst"));
    if std::env::var_os("WIREQL_BLESS").is_some() {
        std::fs::write(&path, if is_compressed { zstd::encode_all(content, 15).unwrap() } else { content.into() })
            .unwrap();
    }
    let stored = std::fs::read(&path).unwrap();
    let stored = if is_compressed { zstd::decode_all(&stored[..]).unwrap() } else { stored };
    assert!(stored == content, "{name} is out of date; run this test with WIREQL_BLESS=1");
}

#[test]
fn every_detector_has_shipped_cases_that_pass() {
    TABLES.iter().for_each(|(name, content)| check_shipped_file(name, content.as_bytes()));
    let output = Command::new(BINARY).args(["test", SHIPPED_CASES]).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}");
    for path in Path::new(SHIPPED_CASES).join("..").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if std::fs::read_to_string(&path).is_ok_and(|text| text.contains("\nALERT ")) {
            let name = path.file_stem().unwrap().display();
            assert!(report.contains(&format!("/{name}-attack.toml")), "{name} has no case");
        }
    }
}

#[test]
fn flood_detectors_fire_only_above_their_thresholds() {
    check_detector("heavy_flows", "", "srcIP = @9", |scenario| {
        at_rate(0..scenario.choose(120, 60), 20, |_| scenario.tcp(9, 7))
    });
    check_detector("host_flood", CUSTOMERS, "destIP = @7, customer = 'Shop'", |scenario| {
        at_rate(0..10, 80, |n| scenario.tcp(n, scenario.choose(7, 8)))
    });
    check_unshipped_case("host_flood", "param.host_pps = 50\ntable.home = 'home.csv'", "destIP = @7", |scenario| {
        at_rate(0..10, 80, |n| scenario.tcp(n, scenario.choose(7, 777)))
    });
    check_detector("carpet_bombing", "param.subnet_pps = 200", "hosts = 100", |scenario| {
        at_rate(0..20, 300, |n| scenario.tcp(999, n % scenario.choose(100, 3)))
    });
    check_unshipped_case("syn_flood", "", "destIP = @7", |scenario| {
        let syns_in_five = scenario.choose(4, 2);
        at_rate(0..5, 16_000, |n| Packet { flags: if n % 5 < syns_in_five { SYN } else { ACK }, ..scenario.tcp(n, 7) })
    });
    check_detector("reflection", "param.reflection_mbps = 2", "destIP = @7, srcPort = 123", |scenario| {
        let reflectors = scenario.choose(50, 2);
        at_rate(0..5, 400, |n| Packet {
            protocol: UDP,
            ports: (123, 4000),
            payload: vec![0; 1200],
            ..scenario.tcp(1000 + n % reflectors, 7)
        })
    });
    check_unshipped_case("icmp_flood", "", "destIP = @7", |scenario| {
        at_rate(0..5, 6000, |_| Packet { protocol: scenario.choose(ICMP, TCP), ..scenario.tcp(9, 7) })
    });
    check_unshipped_case("fragment_flood", "", "destIP = @7", |scenario| {
        at_rate(0..5, 6000, |_| Packet { is_later_fragment: scenario.is_attack, ..scenario.tcp(9, 7) })
    });
}

#[test]
fn flood_detectors_use_the_limits_of_the_customer() {
    // Host 7 has low limits, and host 8 has the defaults.
    let flood = |scenario: Scenario, packet: &dyn Fn(Packet) -> Packet| {
        at_rate(0..4, 150, |_| packet(scenario.tcp(999, scenario.choose(7, 8))))
    };
    check_detector("syn_flood", CUSTOMERS, "destIP = @7", |scenario| {
        flood(scenario, &|tcp| Packet { flags: SYN, ..tcp })
    });
    check_detector("icmp_flood", CUSTOMERS, "destIP = @7", |scenario| {
        flood(scenario, &|tcp| Packet { protocol: ICMP, ..tcp })
    });
    check_detector("fragment_flood", CUSTOMERS, "destIP = @7", |scenario| {
        flood(scenario, &|tcp| Packet { is_later_fragment: true, ..tcp })
    });
    check_detector("outbound_flood", &format!("{HOME}\n{CUSTOMERS}"), "srcIP = @7, customer = 'Shop'", |scenario| {
        flood(scenario, &Packet::reversed)
    });
}

/// Follows each SYN with the rest of a connection attempt. In benign traffic every handshake completes.
/// In an attack, each attempt is unanswered, left half open, or reset in place of the final ACK.
fn connection_attempts(scenario: Scenario, syns: Vec<Packet>) -> Vec<Packet> {
    let mut packets = Vec::new();
    for (n, syn) in syns.into_iter().enumerate() {
        let later_packets = [
            Packet { flags: SYN | ACK, ..syn.clone().reversed() },
            Packet { flags: scenario.choose(RST, ACK), ..syn.clone() },
            Packet { flags: RST, ..syn.clone() },
            // This reset arrives late enough to be tracked as a separate connection.
            Packet { flags: RST | ACK, time: syn.time + 5 * SECOND, ..syn.clone().reversed() },
        ];
        let count = scenario.choose([0, 1, 1, 2][n % 4], later_packets.len());
        packets.push(syn);
        packets.extend(later_packets.into_iter().take(count));
    }
    packets
}

#[test]
fn other_detectors_distinguish_attacks_from_similar_traffic() {
    check_detector("address_scan", "", "srcIP = @9, destPort = 22", |scenario| {
        connection_attempts(scenario, at_rate(0..30, 10, |n| scenario.syn(9, 1000 + n, 22)))
    });
    check_detector("port_scan", "", "srcIP = @9, destIP = @7", |scenario| {
        connection_attempts(scenario, at_rate(0..30, 10, |n| scenario.syn(9, 7, n as u16)))
    });
    check_detector("ssh_guessing", "", "srcIP = @9, attempts = 31", |scenario| {
        let session = |syn: Packet| {
            let data = |bytes| Packet { flags: FIN | ACK, payload: vec![0; bytes], ..syn.clone() };
            [syn.clone(), data(2000), data(scenario.choose(3000, 30_000)).reversed()]
        };
        let syns = at_rate(0..60, 1, |n| Packet { ports: (4000 + n as u16, 22), ..scenario.syn(9, 7, 22) });
        syns.into_iter().flat_map(session).collect()
    });
    check_detector("outbound_spam", HOME, "srcIP = @9", |scenario| {
        at_rate(0..30, 5, |n| scenario.syn(9, 1000 + n % scenario.choose(150, 3), 25))
    });
    check_detector("spoofing", HOME, "packets = 300", |scenario| {
        at_rate(0..30, 10, |n| scenario.tcp(scenario.choose(5000 + n, 9), 999))
    });
    check_detector("blocklist_contact", "table.blocklist = 'blocklist.csv'", "srcIP = @9", |scenario| {
        at_rate(0..3, 1, |_| Packet { flags: scenario.choose(SYN, RST | ACK), ..scenario.tcp(9, 0x301) })
    });
    check_detector("sudden_change", "param.least_change_pps = 10", "protocol = 6, usual = 2", |scenario| {
        let baseline = at_rate(0..2400, 2, |_| scenario.tcp(9, 7));
        let change = at_rate(2400..2520, scenario.choose(40, 3), |_| scenario.tcp(9, 7));
        [baseline, change].concat()
    });
    check_detector("blind_sensor", "", "packets = 0", |scenario| {
        let before_silence = at_rate(0..10, 1, |_| scenario.tcp(9, 7));
        let after_silence = at_rate(scenario.choose(420..430, 180..190), 1, |_| scenario.tcp(9, 7));
        let broadcasts = at_rate(0..190, 1, |_| Packet::tcp(0, host(9), host(255)));
        [before_silence, after_silence, broadcasts].concat()
    });
}

#[test]
fn dns_detectors_distinguish_attacks_from_similar_traffic() {
    check_detector("dns_tunnel", "", "srcIP = @9, domain = 'example.co.uk'", |scenario| {
        at_rate(0..30, 10, |n| {
            // A tunnel has many long names under one domain. The benign names are as long, but each has its own domain.
            let name = scenario.choose(format!("{n:060}.t.example.co.uk"), format!("{:060}.example{n}.co.uk", 0));
            udp_packet(scenario.host(9), scenario.host(7), (4000, 53), dns_message(DNS_QUERY, &name, &[]))
        })
    });
    check_detector("random_subdomains", "", "destIP = @7, domain = 'example.com'", |scenario| {
        at_rate(0..5, 300, |n| {
            let name = format!("x{}.example.com", scenario.choose(n, n % 30));
            udp_packet(scenario.host(9), scenario.host(7), (4000, 53), dns_message(DNS_QUERY, &name, &[]))
        })
    });
    check_detector("nxdomain_burst", "", "destIP = @9, failures = 900", |scenario| {
        at_rate(0..30, 30, |n| {
            let flags = if scenario.is_attack || n % 3 == 0 { DNS_NXDOMAIN } else { DNS_ANSWER };
            scenario.dns_response(9, flags, &[])
        })
    });
    check_detector("open_resolver", HOME, "srcIP = @7", |scenario| {
        let answers = |client, flags| at_rate(0..5, 1, |_| scenario.dns_response(client, flags, &[scenario.host(1)]));
        let to_inside = answers(9, DNS_ANSWER);
        let to_outside = answers(999, scenario.choose(DNS_ANSWER, DNS_AUTHORITATIVE_ANSWER));
        [to_inside, to_outside].concat()
    });
}

#[test]
fn top_server_names_counts_only_tls_hellos_and_http_requests() {
    let segment = |n: u32, payload: Vec<u8>| Packet {
        ports: (4000 + n as u16, 443),
        payload,
        ..Packet::tcp(0, host(n % 2), host(7))
    };
    let request = |name: &str| format!("GET / HTTP/1.1\r\nHost: {name}\r\n\r\n").into_bytes();
    let with_names = at_rate(0..6, 1, |n| match n {
        0 => segment(n, request("b.example")),
        1 | 2 => segment(n, request("a.example")),
        _ => segment(n, client_hello("a.example", 0, 999)),
    });
    let without_names = at_rate(0..6, 1, |n| segment(n, b"a.example".into()));
    for (packets, expected_ending) in [(with_names, ",a.example,5,2\n"), (without_names, "clients\n")] {
        let dir = TestDir::with_file("in", pcap(&packets));
        let output = dir.run("run top_server_names -r in --format csv --param server_names=1", &[]);
        assert!(output.stdout.ends_with(expected_ending), "{}", output.stdout);
    }
}

#[test]
fn lateral_spread_needs_a_chain_of_relays() {
    let accepted = |scenario: Scenario, client, server| Packet {
        flags: SYN | ACK,
        ..scenario.syn(client, server, 445).reversed()
    };
    // In the attack, each infected host infects two more. Otherwise, host 9 is a jump host that reaches them all.
    check_detector("lateral_spread", HOME, "origin = @9, port = 445, hosts = 31, relays = 14, hops = 4", |scenario| {
        at_rate(0..30, 1, |n| accepted(scenario, scenario.choose(9 + n / 2, 9), 10 + n))
    });
    // An inventory server has visited every host before the worm. Otherwise, each of four bastions has its own user.
    check_unshipped_case("lateral_spread", HOME, "port = 445, relays = 15, hops = 5", |scenario| {
        let worm = |n: u32| if n < 31 { (200, 9 + n) } else { (9 + (n - 31) / 2, n - 21) };
        let bastions = |n: u32| if n < 4 { (100 + n, 110 + n) } else { (110 + n % 4, 120 + n / 3) };
        let pair = |n: u32| if scenario.is_attack { worm(n) } else { bastions(n) };
        at_rate(0..61, 1, |n| accepted(scenario, pair(n).0, pair(n).1))
    });
    // The hosts of a cluster all connect to each other.
    check_unshipped_case("lateral_spread", HOME, "origin = @9, hops = 11", |scenario| {
        let pair = |n: u32| scenario.choose((n % 11, n % 11 + 1), (n / 12 % 12, n % 12));
        at_rate(0..150, 1, |n| accepted(scenario, 9 + pair(n).0, 9 + pair(n).1))
    });
}

#[test]
fn unusual_traffic_knows_the_time_of_day() {
    // Host 7 gets 30 packets a minute for an hour each day, and otherwise one. The attack is the busy rate at a quiet hour.
    let config = format!("{HOME}\nparam.unusual_min_mbps = 0");
    check_detector("unusual_traffic", &config, "destIP = @7", |scenario| {
        let is_busy = |minute: i64| {
            (60..120).contains(&(minute % 1440)) || (scenario.is_attack && (1800..1805).contains(&minute))
        };
        let seconds = (0..1810)
            .flat_map(|minute| (0..if is_busy(minute) { 30 } else { 1 }).map(move |second| minute * 60 + second));
        seconds.map(|second| Packet { time: START + second * SECOND, ..scenario.tcp(999, 7) }).collect()
    });
}

#[test]
fn host_groups_reports_a_web_client_that_starts_to_scan() {
    // Hosts 1 to 9 use one web server each, and hosts 10 to 12 are resolvers. Otherwise host 9 only becomes busier.
    let config = format!("{HOME}\nparam.group_packets = 20\nparam.group_count = 3");
    check_detector("host_groups", &config, "host = @9", |scenario| {
        let mut packets = at_rate(0..6000, 1, |n| match 1 + n % 12 {
            resolver @ 10.. => Packet { protocol: UDP, ports: (4000, 53), ..scenario.tcp(resolver, 1000 + n % 97) },
            client => scenario.tcp(client, 1000),
        });
        packets
            .extend(at_rate(5200..6000, 2, |n| scenario.choose(scenario.syn(9, 2000 + n, 23), scenario.tcp(9, 1000))));
        packets
    });
}

#[test]
fn all_detectors_run_together_and_the_top_lists_show_the_heaviest_hosts() {
    let dir = TestDir::with_file("in", pcap(&heavy_flow_traffic()));
    let rows = dir.run("run detectors -r in --param talkers=1 --param destinations=1", &[]).rows();
    let sources_of = |query: &str| {
        rows.iter().filter(|row| row["query"] == query).map(|row| row["srcIP"].as_str().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(sources_of("top_talkers")[1..3], ["127.0.0.77", "127.0.0.66"]);
    assert_eq!(sources_of("persistent_heavy_flow"), ["127.0.0.66"]);
    let destinations = rows.iter().filter(|row| row["query"] == "top_destinations");
    let heaviest = destinations.max_by_key(|row| row["packets"].as_u64()).unwrap();
    assert_eq!(heaviest["destIP"], "127.0.0.99");
    assert_eq!(heaviest["packets"], 4500);
    assert_eq!(rows.len(), 9);
}

#[test]
fn test_command_fails_on_a_missing_or_unexpected_alert() {
    let dir = TestDir::with_file("in", pcap(&heavy_flow_traffic()));
    let (code, stdout) = run_case(&dir, "queries = 'heavy_flows'\nread = 'in'\nexpect = [{ srcIP = '127.0.0.77' }]");
    assert_eq!(code, Some(1), "{stdout}");
    assert!(stdout.contains("missing: {\"srcIP\":\"127.0.0.77\"}"), "{stdout}");
    assert!(stdout.contains("unexpected: {\"alert\""), "{stdout}");

    let (code, stdout) = run_case(&dir, "queries = 'heavy_flows'\nread = 'in'");
    assert!(code == Some(1) && stdout.contains("what to `expect`"), "{stdout}");
}
