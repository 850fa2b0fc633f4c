//! Tests live capture on a veth pair.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};
use wireql_traffic::packets::{Packet, UDP, host, host6};

use crate::support::command::{BINARY, RunningCommand, TestDir};
use crate::support::namespace::Namespace;

/// The user id and group id of the unprivileged user `nobody`.
const NOBODY: u32 = 65534;

/// Counts the frames from each source in one-second windows.
pub const BY_SOURCE: &str = "SELECT tb, srcIP, count(*) AS frames FROM IP GROUP BY time AS tb, srcIP";

/// Builds `per_source` TCP packets from each of `sources` hosts, with varying source ports and loopback destinations.
pub fn packets_from_sources(sources: u32, per_source: u32) -> impl Iterator<Item = Packet> {
    (0..sources * per_source)
        .map(move |n| Packet { ports: (n as u16, 80), ..Packet::tcp(0, host(1 + n % sources), host(n / 7)) })
}

/// Reads rows of `BY_SOURCE` until they add up to `total` frames, and returns the count for each source.
pub fn await_frames(wireql: &mut RunningCommand, total: u64) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    while counts.values().sum::<u64>() < total {
        let row: Value = serde_json::from_str(&wireql.stdout.next_line()).unwrap();
        *counts.entry(row["srcIP"].as_str().unwrap().to_owned()).or_default() += row["frames"].as_u64().unwrap();
    }
    counts
}

#[test]
fn every_frame_is_counted_and_a_heartbeat_closes_the_last_window() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let mut wireql = net.listen(&dir, "query -i tap --threads 2 --partitioning key", &[BY_SOURCE]);
    net.send(packets_from_sources(100, 1000));
    // No further packet arrives and the process keeps running, so only a heartbeat can close the last window.
    let counts = await_frames(&mut wireql, 100_000);
    assert_eq!(counts, (1..=100).map(|source| (host(source).to_string(), 1000)).collect());

    let output = wireql.stop("INT");
    assert_eq!([output.packets("seen"), output.packets("processed"), output.column_sum("frames")], [100_000; 3]);
    assert_eq!(output.stats["partition"], "srcIP");
    assert!(output.rows().iter().all(|row| row.get("quality").is_none()));
    let workers = output.packets_per_worker();
    assert_eq!(workers.len(), 2);
    // Each source sends 1000 frames, so a multiple of 1000 shows that no source was split between the workers.
    assert!(workers.iter().all(|packets| packets % 1000 == 0 && *packets >= 20_000), "{workers:?}");
    assert!(output.stats["latency_ns"]["batch"]["count"].as_u64() > Some(0));
    assert!(output.stats["latency_ns"]["window_close"]["count"].as_u64() > Some(0));
}

#[test]
fn kernel_steers_ipv6_and_vlan_frames_by_source() {
    let Some(net) = Namespace::enter() else { return };
    for (is_v6, tags) in [(true, vec![]), (false, vec![5]), (false, vec![5, 6]), (true, vec![5, 6, 7])] {
        let dir = TestDir::new();
        let wireql = net.listen(&dir, "query -i tap --threads 2", &[BY_SOURCE]);
        let packet = |n: u32| match is_v6 {
            true => Packet::tcp(0, host6(n % 64), std::net::Ipv6Addr::LOCALHOST.into()),
            false => Packet::tcp(0, host(n % 64), host(n)),
        };
        net.send((0..6400).map(|n| Packet { tags: tags.clone(), ports: (n as u16, 80), ..packet(n) }));
        let output = wireql.stop("TERM");
        let workers = output.packets_per_worker();
        assert_eq!(output.column_sum("frames"), 6400);
        assert!(workers.iter().all(|packets| packets % 100 == 0 && *packets > 0), "{is_v6} {tags:?}: {workers:?}");
    }
}

#[test]
fn workers_are_pinned_to_the_cores_that_stats_reports() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let mut wireql = net.listen(&dir, "query -i tap --threads 3 --lateness 1s", &[BY_SOURCE]);
    // A window closes only after every worker has sent a watermark, so the first row shows that all have started.
    net.send(packets_from_sources(1, 1));
    await_frames(&mut wireql, 1);
    let tasks = std::fs::read_dir(format!("/proc/{}/task", wireql.process.0.id())).unwrap();
    let statuses: Vec<_> =
        tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("status")).unwrap()).collect();
    let output = wireql.stop("INT");
    for (index, worker) in output.stats["workers"].as_array().unwrap().iter().enumerate() {
        let status = statuses.iter().find(|status| status.contains(&format!("worker-{index}\n"))).unwrap();
        assert!(status.contains(&format!("Cpus_allowed_list:\t{}\n", worker["core"])), "{status}");
    }
}

#[test]
fn two_interfaces_are_merged_in_order_and_loopback_frames_count_once() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let query = "SELECT iface, count(*) AS frames FROM UDP GROUP BY iface";
    let wireql = net.listen(&dir, "query -i tap -i lo --duration 1m", &[query]);
    net.send(packets_from_sources(5, 20).map(|packet| Packet { protocol: UDP, ..packet }));
    let mut loopback = net.open_sender("lo");
    for packet in packets_from_sources(3, 10) {
        loopback.sendpacket(Packet { protocol: UDP, ..packet }.frame()).unwrap();
    }
    let row = |iface, count| json!({"query": "query", "iface": iface, "frames": count});
    assert_eq!(wireql.stop("INT").rows(), [row("lo", 30), row("tap", 100)]);

    let wireql = net.listen(&dir, "query -i tap -i lo --threads 1", &["SELECT srcPort FROM UDP"]);
    // Packets that alternate between the interfaces must be emitted in the order in which they were sent.
    let mut senders = ["wire", "lo"].map(|name| net.open_sender(name));
    for (index, packet) in packets_from_sources(5, 40).enumerate() {
        senders[index % 2].sendpacket(Packet { protocol: UDP, ..packet }.frame()).unwrap();
    }
    assert!(wireql.stop("INT").rows().iter().map(|row| row["srcPort"].as_u64().unwrap()).eq(0..200));
}

#[test]
fn capture_stops_at_count_duration_or_limit() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let wireql = net.listen(&dir, "query -i tap --threads 2 --count 777", &["SELECT count(*) AS frames FROM PKT"]);
    net.send(packets_from_sources(50, 100));
    let output = wireql.finish().assert_success();
    assert_eq!([output.column_sum("frames"), output.packets("seen")], [777; 2]);

    let output = dir.run("query -i tap --duration 200ms", &["SELECT count(*) AS frames FROM PKT"]);
    assert_eq!(output.rows(), [json!({"query": "query", "frames": 0})]);

    let wireql = net.listen(&dir, "query -i tap --threads 2 --format csv", &["SELECT srcPort FROM TCP LIMIT 500"]);
    net.send(packets_from_sources(50, 100));
    let in_order: String = (0..500).map(|port| format!("{port}\n")).collect();
    assert_eq!(wireql.finish().assert_success().stdout, format!("srcPort\n{in_order}"));
}

#[test]
fn kernel_drops_are_counted_and_make_the_result_a_lower_bound() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let query = "SELECT count(*) AS frames FROM PKT";
    let wireql = net.listen(&dir, "query -i tap --threads 2 --buffer 512KiB --duration 1m", &[query]);
    wireql.process.signal("STOP");
    net.send(packets_from_sources(100, 300));
    wireql.process.signal("CONT");
    let output = wireql.stop("INT");
    assert_eq!(output.packets("seen"), 30_000);
    assert!(output.packets("dropped") > 10_000 && output.stderr.contains("dropped by the kernel"), "{}", output.stderr);
    assert_eq!(
        output.rows(),
        [json!({"query": "query", "frames": output.packets("processed"), "quality": "lower_bound"})]
    );
}

#[test]
fn eviction_at_the_memory_limit_keeps_the_heavy_flow_and_later_windows_are_exact() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let queries = "
        QUERY flows: SELECT tb, srcIP, count(*) AS n FROM IP GROUP BY time/2 AS tb, srcIP;
        QUERY heavy: SELECT tb, max(n) AS frames, sum(n) AS total FROM flows GROUP BY tb;";
    let mut wireql = net.listen(&dir, "query -i tap --threads 2 --memory 1MiB --lateness 500ms", &[queries]);
    let heavy_or_spoofed = |n: u32| Packet::tcp(0, host(if n.is_multiple_of(10) { 0 } else { n }), host(1));
    net.send((0..100_000).map(heavy_or_spoofed));
    wireql.stderr.wait_for("over --memory");
    // The heavy source sent 10,000 frames, and at least 95% of them must be counted.
    let mut heavy_frames = 0;
    while heavy_frames < 9500 {
        let row: Value = serde_json::from_str(&wireql.stdout.next_line()).unwrap();
        heavy_frames += row["frames"].as_u64().unwrap();
    }
    net.send(packets_from_sources(30, 1));
    let output = wireql.stop("INT");
    let rows = output.rows();
    assert!(rows.iter().any(|row| row["quality"].is_string()), "{rows:?}");
    assert!(rows.last().unwrap().get("quality").is_none(), "{rows:?}");
    assert!(output.column_sum("total") + output.stats["rows"]["given_up"].as_u64().unwrap() <= 100_030);
}

#[test]
fn overloaded_worker_sheds_load_and_is_exact_again_afterwards() {
    let Some(net) = Namespace::enter() else { return };
    let costly_query = |n| {
        format!(
            "QUERY c{n}: SELECT count(*) FROM TCP WHERE length(upper(concat(payload, '{n}'))) = 0 GROUP BY time/60;"
        )
    };
    let queries = (0..200).map(costly_query).collect::<String>()
        + "QUERY total: SELECT count(*) AS frames FROM TCP GROUP BY time";
    let dir = TestDir::new();
    let mut wireql = net.listen(&dir, "query -i tap --threads 1 --shed true --lateness 200ms", &[&queries]);
    net.send(packets_from_sources(100, 400).map(|packet| Packet { payload: vec![b'a'; 1000], ..packet }));
    wireql.stderr.wait_for("shedding started, as the traffic is more than");
    // Shedding stops one second after the overload ends.
    wireql.stderr.wait_for("shedding stopped");
    net.send(packets_from_sources(7, 1));
    let output = wireql.stop("INT");
    let last = output.rows().into_iter().rfind(|row| row["query"] == "total").unwrap();
    assert_eq!(last, json!({"query": "total", "frames": 7}));
    let shed_packets = |query: &str| output.stats["queries"][query]["shed"].as_u64();
    assert!(shed_packets("c0") > shed_packets("total"), "{}", output.stats);
}

#[test]
fn traffic_over_the_budget_is_sampled_and_counts_are_scaled() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let query = "SELECT count(*) AS frames, margin(count(*)) AS margin FROM PKT";
    let wireql = net.listen(&dir, "query -i tap --threads 2 --budget 2000 --duration 1m", &[query]);
    net.send(packets_from_sources(100, 600));
    let output = wireql.stop("INT");
    let row = &output.rows()[0];
    assert_eq!(output.packets("seen"), 60_000, "{}", output.stats);
    assert!(output.packets("shed") > 0, "{}", output.stats);
    assert_eq!(row["quality"], "estimated", "{}", output.stats);
    // The tolerance of three margins is about six standard deviations.
    assert!((output.column_sum("frames") as f64 - 60_000.0).abs() < 3.0 * row["margin"].as_f64().unwrap(), "{row}");
}

#[test]
fn reload_keeps_the_state_of_unchanged_queries_and_loses_no_frame() {
    let Some(net) = Namespace::enter() else { return };
    let unchanged_queries = "
        QUERY pairs: SELECT srcIP, destIP, count(*) AS n FROM IP GROUP BY srcIP, destIP;
        QUERY total: SELECT sum(n) AS frames, count(*) AS flows FROM pairs;
        QUERY first: SELECT srcPort FROM TCP ORDER BY time_ns LIMIT 1;
        QUERY twins: SELECT count(*) AS matches FROM TCP a, TCP b WHERE a.time/9999999999 = b.time/9999999999 AND a.srcPort = b.srcPort
                     AND a.srcIP = b.srcIP AND a.destIP = b.destIP;";
    let dir = TestDir::with_file("q.gsql", unchanged_queries);
    let mut wireql = net.listen(&dir, "run q.gsql -i tap --threads 2 --duration 1m", &[]);
    net.send(packets_from_sources(100, 100));

    dir.write("q.gsql", "QUERY wrong: SELECT nothing FROM IP");
    wireql.process.signal("HUP");
    wireql.stderr.wait_for("not reloaded");

    // The new query changes the partition key to destIP, so the existing state must be redistributed among the shards.
    let new_query = "QUERY victims: SELECT count(*) AS n FROM IP WHERE destIP = 127.0.0.1 GROUP BY destIP;";
    dir.write("q.gsql", unchanged_queries.replace("QUERY twins", "QUERY renamed") + new_query);
    wireql.process.signal("HUP");
    net.send(packets_from_sources(100, 100));
    wireql.stderr.wait_for("reloaded the queries");
    net.send(packets_from_sources(100, 100));

    let output = wireql.stop("INT");
    let rows = output.rows();
    assert_eq!(rows[0], json!({"query": "first", "srcPort": 0}));
    assert_eq!(rows[1], json!({"query": "renamed", "matches": 90_000}));
    assert_eq!(rows[2], json!({"query": "total", "frames": 30_000, "flows": 10_000}));
    assert_eq!([&rows[3]["query"], &rows[3]["quality"]], ["victims", "lower_bound"]);
    assert_eq!(output.stats["plan_version"], json!(2));
    assert_eq!(output.stats["partition"], json!("destIP"));
}

#[test]
fn capture_resumes_on_a_recreated_interface() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let mut wireql = net.listen(&dir, "query -i tap --threads 2", &[BY_SOURCE]);
    net.send(packets_from_sources(10, 10));
    net.ip("link del tap");
    wireql.stderr.wait_for("capture resumes when it is back");
    net.add_veth_pair();
    wireql.stderr.wait_for("tap was recreated");
    net.send(packets_from_sources(10, 10));
    await_frames(&mut wireql, 200);
    assert_eq!(wireql.stop("INT").packets("processed"), 200);
}

#[test]
fn capture_errors_name_the_cause_and_the_fix() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let output = dir.start("run heavy_flows -i eth9", &[]).finish();
    assert_eq!(output.code, Some(2));
    assert!(output.stderr.starts_with("error: cannot capture on eth9: there is no such interface"));
    assert!(output.stderr.contains("tap"), "the error does not list the existing interfaces");

    // An unprivileged user may be unable to reach the build directory, so that user runs a copy of the binary.
    std::fs::copy(BINARY, dir.path("wireql")).unwrap();
    std::fs::set_permissions(dir.path(""), std::fs::Permissions::from_mode(0o755)).unwrap();
    for method in ["af_packet", "libpcap"] {
        let mut as_nobody = Command::new(dir.path("wireql"));
        as_nobody.args(["run", "heavy_flows", "-i", "tap", "--capture", method]).uid(NOBODY).gid(NOBODY);
        // A child process of another test may briefly hold the new copy open for writing, which makes exec fail.
        let mut attempt = None;
        crate::support::command::wait_until("the copy to run", || {
            attempt = as_nobody.output().ok();
            attempt.is_some()
        });
        let output = attempt.unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("sudo setcap cap_net_raw+ep /"), "{output:?}");
        let mut doctor = Command::new(dir.path("wireql"));
        let output =
            doctor.args(["doctor", "-i", "tap", "--capture", method]).uid(NOBODY).gid(NOBODY).output().unwrap();
        crate::doctor::assert_findings(&String::from_utf8_lossy(&output.stdout), &["sudo setcap cap_net_raw+ep /"]);
    }

    net.ip("link set tap down");
    let output = dir.start("run heavy_flows -i tap", &[]).finish();
    assert!(output.code == Some(1) && output.stderr.contains("the interface is down"), "{}", output.stderr);
}
