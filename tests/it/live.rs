//! Live capture on a veth pair.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::command::{BINARY, Folder, Running};
use crate::namespace::Namespace;
use crate::traffic::{Packet, UDP, host, host6};

pub const BY_SOURCE: &str = "SELECT tb, srcIP, count(*) AS frames FROM IP GROUP BY time AS tb, srcIP";

/// `each` frames from every one of `sources`, to many loopback addresses and ports.
pub fn frames(sources: u32, each: u32) -> impl Iterator<Item = Packet> {
    (0..sources * each)
        .map(move |n| Packet { ports: (n as u16, 80), ..Packet::tcp(0, host(1 + n % sources), host(n / 7)) })
}

/// Reads rows until they account for `total` frames, and gives each source's count.
pub fn await_frames(running: &mut Running, total: u64) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    while counts.values().sum::<u64>() < total {
        let row: Value = serde_json::from_str(&running.stdout.next()).unwrap();
        *counts.entry(row["srcIP"].as_str().unwrap().to_owned()).or_default() += row["frames"].as_u64().unwrap();
    }
    counts
}

#[test]
fn every_frame_is_counted_and_a_heartbeat_closes_the_last_window() {
    let Some(net) = Namespace::enter() else { return };
    let folder = Folder::new();
    let mut running = net.listen(&folder, "query -i tap --threads 2 --partitioning key", &[BY_SOURCE]);
    net.send(frames(100, 1000));
    // Nothing more is sent and the process is not stopped, so only a heartbeat can bring the last rows.
    let counts = await_frames(&mut running, 100_000);
    assert_eq!(counts, (1..=100).map(|source| (host(source).to_string(), 1000)).collect());

    let done = running.stop("INT");
    assert_eq!([done.packets("seen"), done.packets("processed"), done.total("frames")], [100_000; 3]);
    assert_eq!(done.stats["partition"], "srcIP");
    assert!(done.rows().iter().all(|row| row.get("quality").is_none()));
    // Whole thousands show that no source was split between the two.
    let workers = done.by_worker();
    assert!(
        workers.len() == 2 && workers.iter().all(|packets| packets % 1000 == 0 && *packets >= 20_000),
        "{workers:?}"
    );
    assert!(done.stats["latency_ns"]["batch"]["count"].as_u64() > Some(0));
    assert!(done.stats["latency_ns"]["window_close"]["count"].as_u64() > Some(0));
}

#[test]
fn the_kernel_steers_ipv6_and_tagged_frames_by_source() {
    let Some(net) = Namespace::enter() else { return };
    for (is_v6, tags) in [(true, vec![]), (false, vec![5]), (false, vec![5, 6]), (true, vec![5, 6, 7])] {
        let folder = Folder::new();
        let running = net.listen(&folder, "query -i tap --threads 2", &[BY_SOURCE]);
        let packet = |n: u32| match is_v6 {
            true => Packet::tcp(0, host6(n % 64), std::net::Ipv6Addr::LOCALHOST.into()),
            false => Packet::tcp(0, host(n % 64), host(n)),
        };
        net.send((0..6400).map(|n| Packet { tags: tags.clone(), ports: (n as u16, 80), ..packet(n) }));
        let done = running.stop("TERM");
        let workers = done.by_worker();
        assert_eq!(done.total("frames"), 6400);
        assert!(workers.iter().all(|packets| packets % 100 == 0 && *packets > 0), "{is_v6} {tags:?}: {workers:?}");
    }
}

#[test]
fn workers_are_pinned_to_the_cores_in_the_counters() {
    let Some(net) = Namespace::enter() else { return };
    let folder = Folder::new();
    let mut running = net.listen(&folder, "query -i tap --threads 3 --lateness 1s", &[BY_SOURCE]);
    // A row needs every worker's watermark, so by then all have started.
    net.send(frames(1, 1));
    await_frames(&mut running, 1);
    let tasks = std::fs::read_dir(format!("/proc/{}/task", running.process.0.id())).unwrap();
    let statuses: Vec<_> =
        tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("status")).unwrap()).collect();
    let done = running.stop("INT");
    for (number, worker) in done.stats["workers"].as_array().unwrap().iter().enumerate() {
        let status = statuses.iter().find(|status| status.contains(&format!("worker-{number}\n"))).unwrap();
        assert!(status.contains(&format!("Cpus_allowed_list:\t{}\n", worker["core"])), "{status}");
    }
}

#[test]
fn two_interfaces_are_merged_and_loopback_counts_once() {
    let Some(net) = Namespace::enter() else { return };
    let folder = Folder::new();
    let query = "SELECT iface, count(*) AS frames FROM UDP GROUP BY iface";
    let running = net.listen(&folder, "query -i tap -i lo --duration 1m", &[query]);
    net.send(frames(5, 20).map(|packet| Packet { protocol: UDP, ..packet }));
    let mut loopback = net.wire("lo");
    frames(3, 10).for_each(|packet| loopback.sendpacket(Packet { protocol: UDP, ..packet }.frame()).unwrap());
    let row = |iface, frames| json!({"query": "query", "iface": iface, "frames": frames});
    assert_eq!(running.stop("INT").rows(), [row("lo", 30), row("tap", 100)]);

    let running = net.listen(&folder, "query -i tap -i lo --threads 1", &["SELECT srcPort FROM UDP"]);
    let (mut wires, packets) = (["wire", "lo"].map(|name| net.wire(name)), frames(5, 40).enumerate());
    packets.for_each(|(n, packet)| wires[n % 2].sendpacket(Packet { protocol: UDP, ..packet }.frame()).unwrap());
    assert!(running.stop("INT").rows().iter().map(|row| row["srcPort"].as_u64().unwrap()).eq(0..200));
}

#[test]
fn it_stops_by_itself_at_a_count_a_duration_or_a_limit() {
    let Some(net) = Namespace::enter() else { return };
    let folder = Folder::new();
    let running = net.listen(&folder, "query -i tap --threads 2 --count 777", &["SELECT count(*) AS frames FROM PKT"]);
    net.send(frames(50, 100));
    let done = running.finish().succeeded();
    assert_eq!([done.total("frames"), done.packets("seen")], [777; 2]);

    let done = folder.run("query -i tap --duration 200ms", &["SELECT count(*) AS frames FROM PKT"]);
    assert_eq!(done.rows(), [json!({"query": "query", "frames": 0})]);

    let running = net.listen(&folder, "query -i tap --threads 2 --format csv", &["SELECT srcPort FROM TCP LIMIT 500"]);
    net.send(frames(50, 100));
    let in_order: String = (0..500).map(|port| format!("{port}\n")).collect();
    assert_eq!(running.finish().succeeded().stdout, format!("srcPort\n{in_order}"));
}

#[test]
fn kernel_drops_are_counted_and_make_a_lower_bound() {
    let Some(net) = Namespace::enter() else { return };
    let folder = Folder::new();
    let query = "SELECT count(*) AS frames FROM PKT";
    let running = net.listen(&folder, "query -i tap --threads 2 --buffer 512KiB --duration 1m", &[query]);
    running.process.signal("STOP");
    net.send(frames(100, 300));
    running.process.signal("CONT");
    let done = running.stop("INT");
    assert_eq!(done.packets("seen"), 30_000);
    assert!(done.packets("dropped") > 10_000 && done.stderr.contains("dropped by the kernel"), "{}", done.stderr);
    assert_eq!(done.rows(), [json!({"query": "query", "frames": done.packets("processed"), "quality": "lower_bound"})]);
}

#[test]
fn a_flood_past_the_memory_limit_spares_the_heavy_flow_and_the_windows_after_it() {
    let Some(net) = Namespace::enter() else { return };
    let folder = Folder::new();
    let queries = "
        QUERY flows: SELECT tb, srcIP, count(*) AS n FROM IP GROUP BY time/2 AS tb, srcIP;
        QUERY heavy: SELECT tb, max(n) AS frames, sum(n) AS total FROM flows GROUP BY tb;";
    let mut running = net.listen(&folder, "query -i tap --threads 2 --memory 1MiB --lateness 500ms", &[queries]);
    let heavy_or_spoofed = |n: u32| Packet::tcp(0, host(if n.is_multiple_of(10) { 0 } else { n }), host(1));
    net.send((0..100_000).map(heavy_or_spoofed));
    running.stderr.wait_for("over --memory");
    let (mut heavy, mut next_row) = (0, || serde_json::from_str::<Value>(&running.stdout.next()).unwrap());
    while heavy < 9500 {
        heavy += next_row()["frames"].as_u64().unwrap();
    }
    net.send(frames(30, 1));
    let done = running.stop("INT");
    let rows = done.rows();
    assert!(
        rows.iter().any(|row| row["quality"].is_string()) && rows.last().unwrap().get("quality").is_none(),
        "{rows:?}"
    );
    assert!(done.total("total") + done.stats["rows"]["given_up"].as_u64().unwrap() <= 100_030);
}

#[test]
fn a_worker_that_cannot_keep_up_sheds_and_is_exact_again_afterwards() {
    let Some(net) = Namespace::enter() else { return };
    let costly = |n| {
        format!(
            "QUERY c{n}: SELECT count(*) FROM TCP WHERE length(upper(concat(payload, '{n}'))) = 0 GROUP BY time/60;"
        )
    };
    let queries =
        (0..200).map(costly).collect::<String>() + "QUERY total: SELECT count(*) AS frames FROM TCP GROUP BY time";
    let folder = Folder::new();
    let mut running = net.listen(&folder, "query -i tap --threads 1 --shed true --lateness 200ms", &[&queries]);
    net.send(frames(100, 400).map(|packet| Packet { payload: vec![b'a'; 1000], ..packet }));
    running.stderr.wait_for("shedding started, as the traffic is more than");
    // The pressure is off a second after the load is.
    running.stderr.wait_for("shedding stopped");
    net.send(frames(7, 1));
    let done = running.stop("INT");
    let last = done.rows().into_iter().rfind(|row| row["query"] == "total").unwrap();
    assert_eq!(last, json!({"query": "total", "frames": 7}));
    assert!(
        done.stats["queries"]["c0"]["shed"].as_u64() > done.stats["queries"]["total"]["shed"].as_u64(),
        "{}",
        done.stats
    );
}

#[test]
fn over_budget_it_samples_and_scales() {
    let Some(net) = Namespace::enter() else { return };
    let folder = Folder::new();
    let query = "SELECT count(*) AS frames, margin(count(*)) AS margin FROM PKT";
    let running = net.listen(&folder, "query -i tap --threads 2 --budget 2000 --duration 1m", &[query]);
    net.send(frames(100, 600));
    let done = running.stop("INT");
    let row = &done.rows()[0];
    assert!(
        done.packets("seen") == 60_000 && done.packets("shed") > 0 && row["quality"] == "estimated",
        "{}",
        done.stats
    );
    // Three margins are six standard deviations.
    assert!((done.total("frames") as f64 - 60_000.0).abs() < 3.0 * row["margin"].as_f64().unwrap(), "{row}");
}

#[test]
fn a_reload_keeps_the_state_of_unchanged_queries_and_loses_no_frame() {
    let Some(net) = Namespace::enter() else { return };
    let kept = "
        QUERY pairs: SELECT srcIP, destIP, count(*) AS n FROM IP GROUP BY srcIP, destIP;
        QUERY total: SELECT sum(n) AS frames, count(*) AS flows FROM pairs;
        QUERY first: SELECT srcPort FROM TCP ORDER BY time_ns LIMIT 1;
        QUERY twins: SELECT count(*) AS matches FROM TCP a, TCP b WHERE a.time/9999999999 = b.time/9999999999 AND a.srcPort = b.srcPort
                     AND a.srcIP = b.srcIP AND a.destIP = b.destIP;";
    let folder = Folder::with("q.gsql", kept);
    let mut running = net.listen(&folder, "run q.gsql -i tap --threads 2 --duration 1m", &[]);
    net.send(frames(100, 100));

    folder.write("q.gsql", "QUERY wrong: SELECT nothing FROM IP");
    running.process.signal("HUP");
    running.stderr.wait_for("not reloaded");

    // The new query moves the partition key to destIP, so the old state must be sharded anew.
    let added = "QUERY victims: SELECT count(*) AS n FROM IP WHERE destIP = 127.0.0.1 GROUP BY destIP;";
    folder.write("q.gsql", kept.replace("QUERY twins", "QUERY renamed") + added);
    running.process.signal("HUP");
    net.send(frames(100, 100));
    running.stderr.wait_for("reloaded the queries");
    net.send(frames(100, 100));

    let done = running.stop("INT");
    let rows = done.rows();
    assert_eq!(rows[0], json!({"query": "first", "srcPort": 0}));
    assert_eq!(rows[1], json!({"query": "renamed", "matches": 90_000}));
    assert_eq!(rows[2], json!({"query": "total", "frames": 30_000, "flows": 10_000}));
    assert_eq!([&rows[3]["query"], &rows[3]["quality"]], ["victims", "lower_bound"]);
    assert_eq!((&done.stats["plan_version"], &done.stats["partition"]), (&json!(2), &json!("destIP")));
}

#[test]
fn an_interface_that_is_made_anew_is_captured_again() {
    let Some(net) = Namespace::enter() else { return };
    let folder = Folder::new();
    let mut running = net.listen(&folder, "query -i tap --threads 2", &[BY_SOURCE]);
    net.send(frames(10, 10));
    net.ip("link del tap");
    running.stderr.wait_for("capture resumes when it is back");
    net.add_pair();
    running.stderr.wait_for("tap was made anew");
    net.send(frames(10, 10));
    await_frames(&mut running, 200);
    assert_eq!(running.stop("INT").packets("processed"), 200);
}

#[test]
fn what_stands_in_the_way_of_capture_is_named_with_its_fix() {
    let Some(net) = Namespace::enter() else { return };
    let folder = Folder::new();
    let done = folder.start("run heavy_flows -i eth9", &[]).finish();
    assert_eq!(done.code, Some(2));
    assert!(
        done.stderr.starts_with("error: cannot capture on eth9: there is no such interface")
            && done.stderr.contains("tap")
    );

    std::fs::copy(BINARY, folder.path("wireql")).unwrap();
    std::fs::set_permissions(folder.path(""), std::fs::Permissions::from_mode(0o755)).unwrap();
    for method in ["af_packet", "libpcap"] {
        let mut as_nobody = Command::new(folder.path("wireql"));
        as_nobody.args(["run", "heavy_flows", "-i", "tap", "--capture", method]).uid(65534).gid(65534);
        // Another test's child may hold the fresh copy open for a moment.
        let mut output = None;
        crate::command::wait_until("the copy to run", || output.insert(as_nobody.output()).is_ok());
        let output = output.unwrap().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("sudo setcap cap_net_raw+ep /"), "{output:?}");
        let mut doctor = Command::new(folder.path("wireql"));
        let output = doctor.args(["doctor", "-i", "tap", "--capture", method]).uid(65534).gid(65534).output().unwrap();
        crate::doctor::assert_findings(&String::from_utf8_lossy(&output.stdout), &["sudo setcap cap_net_raw+ep /"]);
    }

    net.ip("link set tap down");
    let done = folder.start("run heavy_flows -i tap", &[]).finish();
    assert!(done.code == Some(1) && done.stderr.contains("the interface is down"), "{}", done.stderr);
}
