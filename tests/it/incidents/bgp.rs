//! Tests the BGP sessions and `wireql mitigate` against a real GoBGP. `scripts/mitigation-demo` does the same with BIRD.

use std::net::UdpSocket;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use wireql_traffic::packets::{Packet, host};

use super::attacks::*;
use super::policy::bgp_config;
use crate::flows::exporter::*;
use crate::support::command::{BINARY, ChildGuard, RunningCommand, TestDir, has_program, wait_until};
use crate::support::namespace::Namespace;

const FAMILIES: [&str; 4] = ["ipv4", "ipv6", "ipv4-flowspec", "ipv6-flowspec"];

pub fn start_router(dir: &TestDir) -> ChildGuard {
    let mut config = String::from(
        "[global.config]\nas = 64513\nrouter-id = '192.0.2.254'\nport = 1790\nlocal-address-list = ['127.0.0.1']\n\
         [[neighbors]]\nconfig = { neighbor-address = '127.0.0.2', peer-as = 64512 }\n\
         transport.config.passive-mode = true\ngraceful-restart.config.enabled = true\n",
    );
    for name in ["ipv4-unicast", "ipv6-unicast", "ipv4-flowspec", "ipv6-flowspec"] {
        config += &format!(
            "[[neighbors.afi-safis]]\nconfig.afi-safi-name = '{name}'\nmp-graceful-restart.config.enabled = true\n"
        );
    }
    dir.write("gobgp.toml", config);
    let mut command = Command::new("gobgpd");
    command.args(["--api-hosts", "127.0.0.1:50051", "--pprof-disable", "-f"]).arg(dir.path("gobgp.toml"));
    ChildGuard(command.stdout(Stdio::null()).spawn().unwrap())
}

/// The routes that GoBGP has from wireql, with single spaces between their columns.
pub fn routes(dir: &TestDir) -> Vec<String> {
    let script = FAMILIES.map(|family| format!("gobgp global rib -a {family} || true")).join("\n");
    let listing = String::from_utf8(dir.shell(&script)).unwrap();
    let lines = listing.lines().filter(|line| line.contains(" 64512 "));
    lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

pub fn wait_for_routes(dir: &TestDir, count: usize) -> Vec<String> {
    wait_until(&format!("{count} routes"), || routes(dir).len() == count);
    routes(dir)
}

/// Returns what `wireql mitigate` prints, whether or not it succeeds.
fn mitigate(dir: &TestDir, arguments: &str) -> String {
    String::from_utf8(dir.shell(&format!("'{BINARY}' mitigate -c c.toml {arguments} 2>&1 || true"))).unwrap()
}

fn start_service(net: &Namespace, dir: &TestDir) -> RunningCommand {
    net.listen(dir, "run -c c.toml -i tap --threads 1", &[])
}

pub fn with_state(keys: &str) -> TestDir {
    with_config(&format!("state = 'state'\n{}", bgp_config(keys)))
}

#[test]
pub fn routes_of_every_kind_reach_the_router_and_return_after_either_side_restarts() {
    let Some(net) = Namespace::enter().filter(|_| has_program("gobgpd")) else { return };
    let dir = with_state("divert = { next-hop = '192.0.2.9', communities = ['64512:7', '64512:1:2'] }");
    let router = start_router(&dir);
    let wireql = start_service(&net, &dir);
    let cases: [(&str, &[&str]); 5] = [
        ("blackhole 203.0.113.7", &["203.0.113.7/32 192.0.2.1", "blackhole"]),
        ("divert 203.0.113.8", &["203.0.113.0/24 192.0.2.9", "64512:7", "64512:1:2"]),
        ("blackhole 2001:db8::7", &["2001:db8::7/128 100::1", "blackhole"]),
        (
            "flowspec 203.0.113.9 protocol=tcp destination-port=80,443 flags=SYN length=40-60",
            &["[destination: 203.0.113.9/32][protocol: ==tcp][destination-port: ==80 ==443]", ">=40&<=60", "discard"],
        ),
        (
            "flowspec 2001:db8::9 protocol=udp source-port=123 source=2001:db8:1::/48",
            &["[destination: 2001:db8::9/128/0][source: 2001:db8:1::/48/0][protocol: ==udp][source-port: ==123]"],
        ),
    ];
    for (arguments, _) in cases {
        assert!(mitigate(&dir, &format!("add {arguments}")).contains("is announced"), "{arguments}");
    }
    let received = wait_for_routes(&dir, cases.len());
    for (_, parts) in cases {
        assert!(received.iter().any(|route| parts.iter().all(|part| route.contains(part))), "{parts:?}: {received:#?}");
    }
    assert!(mitigate(&dir, "add flowspec 2001:db8::9 protocol=icmp").contains("write protocol=icmpv6"));
    assert!(mitigate(&dir, "add blackhole 198.51.100.1").contains("is not within `allow`"));
    assert!(mitigate(&dir, "add blackhole 203.0.113.0/25").contains("is wider than /32"));

    drop(router);
    let _router = start_router(&dir);
    wait_for_routes(&dir, cases.len());
    wireql.finish_with_signal("KILL");
    let wireql = start_service(&net, &dir);
    assert!(mitigate(&dir, "withdraw 203.0.113.7").contains("is withdrawn"));
    assert!(wait_for_routes(&dir, cases.len() - 1).iter().all(|route| !route.contains("203.0.113.7")));
    wireql.stop("TERM");
    let changes = describe(&dir.json_lines("state/audit.jsonl"), "wireql_mitigation", &["change"]);
    assert_eq!(changes[..8], [vec!["announced"; 5], vec!["refused"; 2], vec!["withdrawn"]].concat());
}

#[test]
fn a_route_waits_for_approval_and_does_not_outlive_a_dead_service() {
    let Some(net) = Namespace::enter().filter(|_| has_program("gobgpd")) else { return };
    let dir = with_state("approval = true\nrestart-time = '2s'");
    let config = std::fs::read_to_string(dir.path("c.toml")).unwrap();
    // The alert must stay open until the approval.
    dir.write("c.toml", config.replace("'2s'\n[bgp]", "'1h'\n[bgp]").replace("'flowspec', ", ""));
    dir.write("home", "203.0.113.0/24");
    let _router = start_router(&dir);
    let wireql = start_service(&net, &dir);
    wait_until("a proposal", || {
        net.send((0..1000).map(|_| Packet::tcp(0, host(9), [203, 0, 113, 7].into())));
        let listing = mitigate(&dir, "list");
        listing.contains("pending") && listing.contains("is up")
    });
    assert_eq!(routes(&dir), [""; 0]);
    mitigate(&dir, "approve 203.0.113.7");
    wait_for_routes(&dir, 1);
    wireql.finish_with_signal("KILL");
    wait_for_routes(&dir, 0);
}

#[test]
fn an_attack_in_flow_records_gets_its_own_rule_beside_a_manual_one_that_misses_it() {
    let Some(net) = Namespace::enter().filter(|_| has_program("gobgpd")) else { return };
    let dir = with_state("rate-limit = '8kbps'");
    dir.write("home", "203.0.113.0/24");
    let _router = start_router(&dir);
    let wireql = net.listen(&dir, "run -c c.toml --flows 127.0.0.1:2055 --flow-allow 127.0.0.1 --threads 1", &[]);
    mitigate(&dir, "add flowspec 203.0.113.7 protocol=udp source-port=19");
    let (socket, mut exporter) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Exporter::ipfix());
    let mut export = |packets, protocol, port| {
        const SOURCE_PORT: u16 = 7;
        const DESTINATION_PORT: u16 = 11;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        let record = [
            address(SOURCE_IPV4, "127.0.0.9"),
            address(DESTINATION_IPV4, "203.0.113.7"),
            number(PACKETS, packets),
            number(BYTES, 400 * packets),
            number(PROTOCOL, protocol),
            number(SOURCE_PORT, port),
            number(DESTINATION_PORT, 443),
            number(START_MILLISECONDS, now.as_millis() as u64 - 200),
            number(END_MILLISECONDS, now.as_millis() as u64),
        ];
        socket.send_to(&exporter.rate(1).record(256, &record).datagram(now.as_secs()), "127.0.0.1:2055").unwrap();
    };
    let started = Instant::now();
    wait_until("a second rule", || {
        export(5, 6, 40_000);
        if started.elapsed().as_secs() >= 4 {
            export(50_000, 17, 123);
        }
        std::thread::sleep(Duration::from_millis(200));
        routes(&dir).len() >= 2
    });
    let received = routes(&dir);
    assert!(received.iter().any(|route| route.contains("[source-port: ==123]")), "{received:#?}");
    assert!(received.iter().all(|route| route.contains("==udp") && route.contains("rate: 1000")), "{received:#?}");
    wireql.stop("TERM");
}

#[test]
fn version_1_of_the_stored_incidents_opens() {
    let dir = with_state("");
    dir.shell(concat!(
        "mkdir -p state/requests; cp '",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/stored/incidents-1.json' state/incidents.json"
    ));
    let listing = mitigate(&dir, "list");
    assert!(
        listing.contains("flowspec 203.0.113.7/32 protocol=udp source-port=123 length=468 is announced"),
        "{listing}"
    );
    assert!(listing.contains("blackhole 198.51.100.80/32 is announced"), "{listing}");
    let alerts = String::from_utf8(dir.shell(&format!("'{BINARY}' alerts -c c.toml"))).unwrap();
    assert!(alerts.contains("NTP reflection against 203.0.113.7"), "{alerts}");
}
