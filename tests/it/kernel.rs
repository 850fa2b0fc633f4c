//! What the kernel does for a live run: cutting frames, the prefilter, spreading the load, and AF_XDP.

use serde_json::json;

use crate::command::{Done, Folder, Running};
use crate::live::{BY_SOURCE, await_frames, frames};
use crate::namespace::Namespace;
use crate::traffic::{Packet, Random, START, host};
use crate::wrapping::{capture, mpls};

/// Random frames, a quarter of them with a byte of their headers changed or their end cut off.
fn odd_frames(count: usize) -> Vec<Vec<u8>> {
    let random = &mut Random(4);
    let frame = |_| {
        let packet = Packet::random(random, 0, 12);
        let mut frame = if packet.addresses.is_some() && random.one_in(20) { mpls(&packet, 1) } else { packet.frame() };
        // The kernel itself drops a frame whose tags are broken, and the addresses must stay the test's own.
        match random.below(8) {
            0 if packet.tags.is_empty() => {
                frame[random.pick(&[14, 16, 17, 18, 19, 20, 21, 23])] = random.below(256) as u8
            }
            1 => frame.truncate(26 + random.below(50) as usize),
            _ => {}
        }
        frame
    };
    (0..count).map(frame).collect()
}

fn condition(random: &mut Random, depth: u32) -> String {
    let compared = [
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
    let whole = [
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
        0 => random.pick(&whole).into(),
        1 => {
            let ((subject, value), op) = (random.pick(&compared), random.pick(&["=", "=", "<>", "<", ">", "<=", ">="]));
            if random.one_in(4) { format!("{value} {op} ({subject})") } else { format!("({subject}) {op} {value}") }
        }
        2 => format!("NOT ({})", condition(random, depth - 1)),
        _ => {
            let op = random.pick(&["AND", "AND", "OR"]);
            format!("({} {op} {})", condition(random, depth - 1), condition(random, depth - 1))
        }
    }
}

#[test]
fn the_prefilter_passes_a_superset_of_what_the_queries_want() {
    let Some(net) = Namespace::enter() else { return };
    let (frames, random, mut hidden) = (odd_frames(1500), &mut Random(1), 0);
    let file = Folder::with("in", capture(1, 9999, frames.iter().map(|frame| (START, frame.clone()))));
    for _ in 0..4 {
        let mut start = |_| {
            let mut query = |name| {
                let stream = random.pick(&["PKT", "IP", "IP", "IPV4", "IPV6", "TCP", "UDP", "ICMP"]);
                format!("QUERY {name}: SELECT count(*), sum(len) FROM {stream} WHERE {};", condition(random, 2))
            };
            let (queries, folder) = (query("a") + &query("b"), Folder::new());
            let running =
                net.listen(&folder, "query -i tap --threads 1 --buffer 8MiB --prefilter --duration 1m", &[&queries]);
            (queries, folder, running)
        };
        let all: Vec<_> = (0..20).map(&mut start).collect();
        net.send_frames(frames.clone());
        all.iter().for_each(|(.., running)| running.process.signal("INT"));
        for (queries, _folder, running) in all {
            let done = running.finish().succeeded();
            assert_eq!(done.stdout, file.run("query -r in", &[&queries]).stdout, "{queries}");
            hidden += usize::from(done.packets("seen") < 1500);
        }
    }
    assert!(hidden > 50, "only {hidden} of the prefilters turned any frame away");
}

#[test]
fn frames_cut_after_their_headers_give_the_fields_of_whole_ones() {
    let Some(net) = Namespace::enter() else { return };
    let (frames, folder) = (odd_frames(3000), Folder::new());
    folder.write("in", capture(1, 9999, frames.iter().map(|frame| (START, frame.clone()))));
    let headers =
        "len, bytes, srcMAC, vlan, srcIP, destIP, hdr_length, id, destPort, flags, window, icmp_code, data_length";
    for columns in [headers, "caplen", "length(payload)"] {
        let query = format!("SELECT {columns} FROM PKT");
        let running = net.listen(&folder, "query -i tap --threads 1", &[&query]);
        net.send_frames(frames.clone());
        assert!(running.stop("INT").stdout == folder.run("query -r in", &[&query]).stdout, "{columns}");
    }

    // A ring that would hold 1,400 whole ones.
    let running =
        net.listen(&folder, "query -i tap --threads 1 --buffer 2MiB --duration 1m", &["SELECT count(*) FROM TCP"]);
    running.process.signal("STOP");
    net.send((0..3000).map(|_| Packet { payload: vec![0; 1400], ..Packet::tcp(0, host(1), host(2)) }));
    running.process.signal("CONT");
    assert!(running.stop("INT").packets("processed") > 1500);
}

#[test]
fn a_reload_widens_what_the_kernel_captures() {
    let Some(net) = Namespace::enter() else { return };
    let folder = Folder::with("q.gsql", "SELECT count(*) FROM TCP WHERE destPort = 22");
    let mut running = net.listen(&folder, "run q.gsql -i tap --threads 2 --prefilter --duration 1m", &[]);
    let packets = |port| {
        (0..100).map(move |n| Packet { ports: (1, port), payload: vec![7; 500], ..Packet::tcp(0, host(n), host(2)) })
    };
    net.send(packets(80));
    folder.write("q.gsql", "SELECT length(payload) AS body FROM TCP WHERE destPort = 80");
    running.process.signal("HUP");
    running.stderr.wait_for("reloaded");
    net.send(packets(80).chain(packets(22)));
    let done = running.stop("INT");
    assert_eq!([done.total("body"), done.packets("seen")], [50_000, 100]);
}

#[test]
fn a_heavy_source_is_spread_over_the_workers_on_request() {
    let Some(net) = Namespace::enter() else { return };
    let run = |way: &str| {
        let folder = Folder::new();
        let flags = format!("query -i tap --threads 2 --lateness 500ms --partitioning {way}");
        let mut running = net.listen(&folder, &flags, &[BY_SOURCE]);
        // The loads have been judged by the time that a window has closed on them.
        net.send(frames(1, 10_000));
        await_frames(&mut running, 10_000);
        net.send(frames(1, 40_000));
        let done = running.stop("INT");
        assert_eq!((done.total("frames"), &done.stats["partitioning"]), (50_000, &json!(way)));
        done.by_worker().into_iter().min().unwrap()
    };
    assert_eq!([run("key"), run("round-robin")], [0, 25_000]);
    assert!((15_000..=25_000).contains(&run("partial-key")));
}

fn listen_by_xdp(net: &Namespace, folder: &Folder, flags: &str, query: &str) -> Running {
    net.listen(folder, &format!("query -i tap --capture af_xdp --duration 1m {flags}"), &[query])
}

fn sorted_lines(done: &Done) -> Vec<&str> {
    let mut lines: Vec<_> = done.stdout.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn af_xdp_gives_the_rows_of_a_file_and_takes_the_frames_from_the_host() {
    let Some(net) = Namespace::enter() else { return };
    net.ip("link del tap");
    net.ip("link add tap numrxqueues 3 numtxqueues 3 type veth peer name wire numrxqueues 3 numtxqueues 3");
    ["wire", "tap"].iter().for_each(|end| net.ip(&format!("link set {end} up")));
    net.await_link();
    let (frames, folder, beside) = (odd_frames(3000), Folder::new(), Folder::new());
    folder.write("in", capture(1, 9999, frames.iter().map(|frame| (START, frame.clone()))));
    let query = "SELECT len, vlan, srcIP, destPort, length(payload) FROM PKT";
    let host_side = net.listen(&beside, "query -i tap --duration 1m", &["SELECT count(*) AS n FROM PKT"]);
    let running = listen_by_xdp(&net, &folder, "--threads 2", query);
    // The pair passes frames on in the sender's own time, unless they come faster than its queue empties.
    for some in frames.chunks(200) {
        net.send_frames(some.to_vec());
    }
    let second = beside.start("query -i tap --capture af_xdp", &[query]).finish();
    assert!(second.code == Some(1) && second.stderr.contains("another XDP program"), "{}", second.stderr);
    let done = running.stop("INT");
    assert!(sorted_lines(&done) == sorted_lines(&folder.run("query -r in", &[query])));
    assert!(done.by_worker().iter().all(|&packets| packets > 0), "{}", done.stats);

    net.send_frames(frames[..10].to_vec());
    assert_eq!(host_side.stop("INT").total("n"), 10);
}

#[test]
fn af_xdp_counts_its_drops_and_long_frames_and_survives_a_new_interface() {
    let Some(net) = Namespace::enter() else { return };
    ["wire", "tap"].iter().for_each(|end| net.ip(&format!("link set {end} mtu 9000")));
    let (folder, query) = (Folder::new(), "SELECT count(*) AS n, max(len) AS longest FROM PKT");
    let mut running = listen_by_xdp(&net, &folder, "--threads 2 --buffer 512KiB", query);
    running.process.signal("STOP");
    net.send([Packet { payload: vec![0; 8000], ..Packet::tcp(0, host(1), host(2)) }]);
    (0..10).for_each(|_| net.send(frames(10, 10)));
    running.process.signal("CONT");
    net.ip("link del tap");
    running.stderr.wait_for("capture resumes when it is back");
    net.add_pair();
    running.stderr.wait_for("tap was made anew");
    net.send(frames(10, 10));
    let done = running.stop("INT");
    assert!(done.packets("seen") == 1101 && done.packets("dropped") > 500, "{}", done.stats);
    let row = json!({"query": "query", "n": done.packets("processed"), "longest": 8054, "quality": "lower_bound"});
    assert_eq!(done.rows(), [row]);
}
