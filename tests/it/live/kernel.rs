//! Tests the kernel's part in a live capture: the snap length, the prefilter, load balancing and AF_XDP.

use serde_json::json;
use wireql_traffic::encapsulation::{mpls, pcap_from_frames};
use wireql_traffic::packets::{Packet, Random, START, host};

use super::capture::{BY_SOURCE, await_frames, packets_from_sources};
use crate::support::command::{RunOutput, RunningCommand, TestDir};
use crate::support::namespace::Namespace;

/// The offsets of the bytes that `fuzzed_frames` may corrupt. In an IPv4 frame they are the header length, the total
/// length, the id, the fragment fields and the protocol. The addresses are left alone so that they stay the test's own.
const CORRUPTIBLE_OFFSETS: [usize; 8] = [14, 16, 17, 18, 19, 20, 21, 23];

/// Builds random frames. About a quarter of them are truncated or have a corrupt header byte.
fn fuzzed_frames(count: usize) -> Vec<Vec<u8>> {
    let random = &mut Random(4);
    let mut frames = Vec::new();
    for _ in 0..count {
        let packet = Packet::random(random, 0, 12);
        let mut frame = if packet.addresses.is_some() && random.one_in(20) { mpls(&packet, 1) } else { packet.frame() };
        match random.below(8) {
            // Only untagged frames are corrupted, because the kernel drops a frame whose VLAN tags are invalid.
            0 if packet.tags.is_empty() => {
                let byte = random.below(256) as u8;
                frame[random.pick(&CORRUPTIBLE_OFFSETS)] = byte;
            }
            1 => frame.truncate(26 + random.below(50) as usize),
            _ => {}
        }
        frames.push(frame);
    }
    frames
}

/// Builds a pcap file of complete Ethernet frames that all have the same timestamp.
fn ethernet_pcap(frames: &[Vec<u8>]) -> Vec<u8> {
    pcap_from_frames(1, 9999, frames.iter().map(|frame| (START, frame.clone())))
}

/// Builds a random WHERE condition with at most `depth` levels of NOT, AND and OR.
fn random_condition(random: &mut Random, depth: u32) -> String {
    let operand_pairs = [
        ("destPort", "53"),
        ("srcPort", "1026"),
        ("ttl", "64"),
        ("len", "64"),
        ("len", "88"),
        ("protocol", "17"),
        ("ipversion", "4"),
        ("flags & 18", "2"),
        ("icmp_type", "8"),
        ("window", "-1"),
        ("srcIP", "127.0.0.2"),
        ("srcIP", "2001:db8::5"),
        ("data_length", "30"),
    ];
    let predicates = [
        "syn",
        "ack",
        "is_fragment",
        "destPort IN (22, 443)",
        "destPort IS NULL",
        "vlan = 7",
        "srcIP IN 127.0.0.0/30",
        "srcIP IN (127.0.0.3, 2001:db8::/64)",
        "destIP IN 2001:db8::/32",
    ];
    match random.below(if depth == 0 { 2 } else { 6 }) {
        0 => random.pick(&predicates).into(),
        1 => {
            let (subject, value) = random.pick(&operand_pairs);
            let op = random.pick(&["=", "=", "<>", "<", ">", "<=", ">="]);
            if random.one_in(4) { format!("{value} {op} ({subject})") } else { format!("({subject}) {op} {value}") }
        }
        2 => format!("NOT ({})", random_condition(random, depth - 1)),
        _ => {
            let op = random.pick(&["AND", "AND", "OR"]);
            format!("({} {op} {})", random_condition(random, depth - 1), random_condition(random, depth - 1))
        }
    }
}

/// Builds a query that counts the packets of a random stream under a random condition.
fn random_count_query(random: &mut Random, name: &str) -> String {
    let stream = random.pick(&["PKT", "IP", "IP", "IPV4", "IPV6", "TCP", "UDP", "ICMP"]);
    format!("QUERY {name}: SELECT count(*), sum(len) FROM {stream} WHERE {};", random_condition(random, 2))
}

#[test]
fn prefilter_accepts_every_packet_that_the_queries_match() {
    let Some(net) = Namespace::enter() else { return };
    let frames = fuzzed_frames(1500);
    let random = &mut Random(1);
    let file_dir = TestDir::with_file("in", ethernet_pcap(&frames));
    let mut selective_filters = 0;
    for _ in 0..4 {
        // Twenty processes with different queries capture the same frames.
        let mut runs = Vec::new();
        for _ in 0..20 {
            let queries = random_count_query(random, "a") + &random_count_query(random, "b");
            let dir = TestDir::new();
            let wireql =
                net.listen(&dir, "query -i tap --threads 1 --buffer 8MiB --prefilter --duration 1m", &[&queries]);
            runs.push((queries, dir, wireql));
        }
        net.send_frames(frames.clone());
        for (_, _, wireql) in &runs {
            wireql.process.signal("INT");
        }
        for (queries, _dir, wireql) in runs {
            let output = wireql.finish().assert_success();
            assert_eq!(output.stdout, file_dir.run("query -r in", &[&queries]).stdout, "{queries}");
            if output.packets("seen") < 1500 {
                selective_filters += 1;
            }
        }
    }
    assert!(selective_filters > 50, "only {selective_filters} of the prefilters rejected any frame");
}

#[test]
fn automatic_snap_length_changes_no_field_and_saves_ring_space() {
    let Some(net) = Namespace::enter() else { return };
    let frames = fuzzed_frames(3000);
    let dir = TestDir::new();
    dir.write("in", ethernet_pcap(&frames));
    let header_columns =
        "len, bytes, srcMAC, vlan, srcIP, destIP, hdr_length, id, destPort, flags, window, icmp_code, data_length";
    for columns in [header_columns, "caplen", "length(payload)"] {
        let query = format!("SELECT {columns} FROM PKT");
        let wireql = net.listen(&dir, "query -i tap --threads 1", &[&query]);
        net.send_frames(frames.clone());
        assert!(wireql.stop("INT").stdout == dir.run("query -r in", &[&query]).stdout, "{columns}");
    }

    // This ring has room for only 1,400 complete frames, so a higher count shows that the kernel truncated them.
    let wireql =
        net.listen(&dir, "query -i tap --threads 1 --buffer 2MiB --duration 1m", &["SELECT count(*) FROM TCP"]);
    wireql.process.signal("STOP");
    net.send((0..3000).map(|_| Packet { payload: vec![0; 1400], ..Packet::tcp(0, host(1), host(2)) }));
    wireql.process.signal("CONT");
    assert!(wireql.stop("INT").packets("processed") > 1500);
}

#[test]
fn reload_updates_the_prefilter_and_the_snap_length() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", "SELECT count(*) FROM TCP WHERE destPort = 22");
    let mut wireql = net.listen(&dir, "run q.gsql -i tap --threads 2 --prefilter --duration 1m", &[]);
    let packets = |port| {
        (0..100).map(move |n| Packet { ports: (1, port), payload: vec![7; 500], ..Packet::tcp(0, host(n), host(2)) })
    };
    net.send(packets(80));
    dir.write("q.gsql", "SELECT length(payload) AS body FROM TCP WHERE destPort = 80");
    wireql.process.signal("HUP");
    wireql.stderr.wait_for("reloaded");
    net.send(packets(80).chain(packets(22)));
    let output = wireql.stop("INT");
    assert_eq!([output.column_sum("body"), output.packets("seen")], [50_000, 100]);
}

#[test]
fn partitioning_mode_controls_how_a_heavy_source_is_distributed() {
    let Some(net) = Namespace::enter() else { return };
    // Sends 50,000 frames from one source to two workers, and returns the count of the less busy worker.
    let min_worker_packets = |partitioning: &str| {
        let dir = TestDir::new();
        let flags = format!("query -i tap --threads 2 --lateness 500ms --partitioning {partitioning}");
        let mut wireql = net.listen(&dir, &flags, &[BY_SOURCE]);
        // By the time a window closes, wireql has compared the load of the workers.
        net.send(packets_from_sources(1, 10_000));
        await_frames(&mut wireql, 10_000);
        net.send(packets_from_sources(1, 40_000));
        let output = wireql.stop("INT");
        assert_eq!(output.column_sum("frames"), 50_000);
        assert_eq!(output.stats["partitioning"], json!(partitioning));
        output.packets_per_worker().into_iter().min().unwrap()
    };
    assert_eq!(min_worker_packets("key"), 0);
    assert_eq!(min_worker_packets("round-robin"), 25_000);
    assert!((15_000..=25_000).contains(&min_worker_packets("partial-key")));
}

fn listen_with_af_xdp(net: &Namespace, dir: &TestDir, flags: &str, query: &str) -> RunningCommand {
    net.listen(dir, &format!("query -i tap --capture af_xdp --duration 1m {flags}"), &[query])
}

fn sorted_lines(output: &RunOutput) -> Vec<&str> {
    let mut lines: Vec<_> = output.stdout.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn af_xdp_matches_a_file_and_diverts_frames_from_the_host() {
    let Some(net) = Namespace::enter() else { return };
    net.ip("link del tap");
    net.ip("link add tap numrxqueues 3 numtxqueues 3 type veth peer name wire numrxqueues 3 numtxqueues 3");
    net.ip("link set wire up");
    net.ip("link set tap up");
    net.wait_for_link_up();
    let frames = fuzzed_frames(3000);
    let dir = TestDir::new();
    let host_dir = TestDir::new();
    dir.write("in", ethernet_pcap(&frames));
    let query = "SELECT len, vlan, srcIP, destPort, length(payload) FROM PKT";
    let host_capture = net.listen(&host_dir, "query -i tap --duration 1m", &["SELECT count(*) AS n FROM PKT"]);
    let wireql = listen_with_af_xdp(&net, &dir, "--threads 2", query);
    // The veth pair forwards frames synchronously only while its queue keeps up, so send short bursts.
    for burst in frames.chunks(200) {
        net.send_frames(burst.to_vec());
    }
    let second = host_dir.start("query -i tap --capture af_xdp", &[query]).finish();
    assert!(second.code == Some(1) && second.stderr.contains("another XDP program"), "{}", second.stderr);
    let output = wireql.stop("INT");
    assert!(sorted_lines(&output) == sorted_lines(&dir.run("query -r in", &[query])));
    assert!(output.packets_per_worker().iter().all(|&packets| packets > 0), "{}", output.stats);

    // The host receives only the frames that are sent after the AF_XDP capture has stopped.
    net.send_frames(frames[..10].to_vec());
    assert_eq!(host_capture.stop("INT").column_sum("n"), 10);
}

#[test]
fn af_xdp_reports_its_mode_and_warns_if_the_host_uses_the_interface() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let log = || listen_with_af_xdp(&net, &dir, "--threads 1", "SELECT len FROM PKT").stop("INT").stderr;
    let unused = log();
    assert!(unused.contains("AF_XDP on tap is in native mode") && !unused.contains("has an address"), "{unused}");
    for object in ["address add 192.0.2.1/24", "route add 198.51.100.0/24"] {
        net.ip("address flush tap");
        net.ip(&format!("{object} dev tap"));
        assert!(log().contains("tap has an address or a route"), "{object}");
    }
}

#[test]
fn af_xdp_counts_drops_handles_jumbo_frames_and_resumes_on_a_recreated_interface() {
    let Some(net) = Namespace::enter() else { return };
    net.ip("link set wire mtu 9000");
    net.ip("link set tap mtu 9000");
    let dir = TestDir::new();
    let query = "SELECT count(*) AS n, max(len) AS longest FROM PKT";
    let mut wireql = listen_with_af_xdp(&net, &dir, "--threads 2 --buffer 512KiB", query);
    wireql.process.signal("STOP");
    net.send([Packet { payload: vec![0; 8000], ..Packet::tcp(0, host(1), host(2)) }]);
    for _ in 0..10 {
        net.send(packets_from_sources(10, 10));
    }
    wireql.process.signal("CONT");
    net.ip("link del tap");
    wireql.stderr.wait_for("capture resumes when it is back");
    net.add_veth_pair();
    wireql.stderr.wait_for("tap was recreated");
    net.send(packets_from_sources(10, 10));
    let output = wireql.stop("INT");
    assert!(output.packets("seen") == 1101 && output.packets("dropped") > 500, "{}", output.stats);
    let row = json!({"query": "query", "n": output.packets("processed"), "longest": 8054, "quality": "lower_bound"});
    assert_eq!(output.rows(), [row]);
}
