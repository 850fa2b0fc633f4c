//! Tests that checkpoints preserve baselines and long windows across restarts.

use wireql_traffic::packets::{Packet, UDP, host};

use crate::support::command::{BINARY, TestDir, wait_until};
use crate::support::http::metric;
use crate::support::namespace::Namespace;

const FLAGS: &str = "run q.gsql -i tap --lateness 200ms --state state --listen 9477";

/// The query `long` has a single window that ends in 2096, and `learned` keeps its history for at least as long.
const QUERIES: &str = "
    QUERY long: SELECT destIP, count(*) AS n, count(DISTINCT srcIP) AS sources, approx_count_distinct(srcIP) AS about,
        avg(len) AS mean, max(srcIP) AS last, median(len) AS middle FROM IP GROUP BY time/4000000000, destIP;
    QUERY seconds: SELECT time, count(*) AS n FROM UDP GROUP BY time;
    QUERY learned (expire = 1000000h): SELECT n, sum(n) OVER (ORDER BY time) AS so_far, ewma(n, 0.5) OVER (ORDER BY time) AS usual,
        lag(n) OVER (ORDER BY time) AS previous FROM seconds;";

/// Builds a packet from each source to each of four victims.
fn tcp_packets(sources: std::ops::Range<u32>) -> impl Iterator<Item = Packet> {
    sources.flat_map(|source| (1..=4).map(move |victim| Packet::tcp(0, host(source), host(victim))))
}

fn udp_packet() -> [Packet; 1] {
    [Packet { protocol: UDP, ..Packet::tcp(0, host(9), host(99)) }]
}

/// Starts wireql on a checkpoint that covers `tcp_packets(0..30)` and one UDP packet, and checks that new traffic adds
/// to that state. The new traffic is a second UDP packet and 20 sources, of which 10 are already in the checkpoint.
fn assert_resumes_from_checkpoint(net: &Namespace, dir: &TestDir) {
    let mut wireql = net.listen(dir, FLAGS, &["--threads", "3"]);
    net.send(tcp_packets(20..40).chain(udp_packet()));
    let learned = wireql.stdout.next_line();
    assert!(learned.contains(r#""so_far":2,"usual":1.0,"previous":1"#), "{learned}");
    let rows = wireql.stop("TERM").rows();
    let victim_rows: Vec<_> = rows.iter().filter(|row| row["n"] == 50).collect();
    assert_eq!(victim_rows.len(), 4, "{rows:?}");
    for row in victim_rows {
        assert_eq!(row["sources"], 40, "{row}");
        assert_eq!(row["about"], 40, "{row}");
        assert_eq!(row["mean"], 60.0, "{row}");
        assert_eq!(row["quality"], "lower_bound", "{row}");
    }
}

#[test]
fn baselines_and_long_windows_survive_a_stop_and_a_kill() {
    let Some(net) = Namespace::enter() else { return };
    for (signal, interval) in [("TERM", "1h"), ("KILL", "1s")] {
        let dir = TestDir::with_file("q.gsql", QUERIES);
        let mut wireql = net.listen(&dir, FLAGS, &["--threads", "2", "--checkpoint", interval]);
        net.send(udp_packet());
        wireql.stdout.next_line();
        net.send(tcp_packets(0..30));
        if signal == "KILL" {
            let written = || metric(r#"wireql_checkpoints_total{outcome="written"}"#).unwrap();
            wait_until("the packets", || metric(r#"wireql_packets_total{fate="processed"}"#) == Some(121.0));
            // The next checkpoint may have started before the last packet arrived, so wait for two.
            let before = written();
            wait_until("a checkpoint", || written() >= before + 2.0);
        }
        wireql.process.signal(signal);
        wireql.finish();
        if let Some(path) = std::env::var_os("WIREQL_STORE").filter(|_| signal == "TERM") {
            std::fs::write(path, dir.shell("cat state/checkpoint")).unwrap();
        }
        assert_resumes_from_checkpoint(&net, &dir);
    }
}

/// To write a fixture like `checkpoint-1`, run the test above with `WIREQL_STORE=FILE`.
#[test]
fn version_1_checkpoint_is_fully_restored() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", QUERIES);
    dir.shell("mkdir state");
    dir.write("state/checkpoint", include_bytes!("../../stored/checkpoint-1"));
    assert_resumes_from_checkpoint(&net, &dir);
}

/// If the fingerprint of a stage changed, an upgrade would discard the saved state of that stage.
#[test]
fn stage_fingerprints_are_stable() {
    let dir = TestDir::with_file("q.gsql", include_str!("../../stored/stages-1.gsql"));
    // The windows of the flood detectors are too short to be checkpointed, so only a cluster needs their released stages.
    let cluster_sets = concat!(env!("CARGO_MANIFEST_DIR"), "/queries/cluster");
    let script = format!("'{BINARY}' explain detectors q.gsql; '{BINARY}' explain '{cluster_sets}'");
    let plan = String::from_utf8(dir.shell(&script)).unwrap();
    let released = include_str!("../../stored/fingerprints-1").lines();
    let missing: Vec<_> = released.filter(|fingerprint| !plan.contains(fingerprint)).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn checkpoints_under_traffic_do_not_change_rows_or_delay_a_clear() {
    let Some(net) = Namespace::enter() else { return };
    let alert = "ALERT a (key = (), clear = 3s): SELECT count(*) AS datagrams FROM UDP GROUP BY time;";
    let dir = TestDir::with_file("q.gsql", format!("{QUERIES}{alert}"));
    let wireql = net.listen(&dir, FLAGS, &["--threads", "2", "--checkpoint", "1s", "--events", "events"]);
    net.send(udp_packet());
    let mut rounds = 0;
    wait_until("the clear", || {
        net.send(tcp_packets(0..5));
        rounds += 1;
        dir.json_lines("events").len() == 2
    });
    let output = wireql.stop("TERM");
    assert!(output.stats["checkpoints"]["written"].as_u64() > Some(2), "{}", output.stats);
    assert!(
        output.rows().iter().all(|row| row["quality"].is_null() || row["provisional"] == true),
        "{}",
        output.stdout
    );
    assert_eq!(output.rows().iter().filter(|row| row["n"] == 5 * rounds && row["sources"] == 5).count(), 4);
}

#[test]
fn a_row_that_the_next_run_repeats_is_provisional() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", QUERIES);
    for (flags, is_provisional) in [(FLAGS, true), ("run q.gsql -i tap", false)] {
        let wireql = net.listen(&dir, flags, &[]);
        net.send(tcp_packets(0..1));
        let row = wireql.stop("TERM").rows().remove(0);
        assert_eq!([row["provisional"] == true, row["quality"] == "lower_bound"], [is_provisional; 2], "{row}");
    }
}

#[test]
fn restart_does_not_fill_unobserved_windows_or_raise_an_alert_twice() {
    let Some(net) = Namespace::enter() else { return };
    let queries = "QUERY filled: SELECT count(*) AS n, window_seconds() AS seconds FROM IP GROUP BY time WITH FILL;
        ALERT a (key = (destIP), clear = 1s): SELECT destIP FROM UDP GROUP BY session(2s), destIP";
    let dir = TestDir::with_file("q.gsql", queries);
    let flags = ["--events", "events"];
    let wireql = net.listen(&dir, FLAGS, &flags);
    net.send(udp_packet());
    wireql.stop("TERM");
    dir.shell("cp state/checkpoint early");
    let wireql = net.listen(&dir, FLAGS, &flags);
    dir.wait_for_json_lines("events", 2);
    wireql.process.signal("KILL");
    wireql.finish();

    // Going back to the early checkpoint emits the session's row again, after its alert was raised and cleared.
    dir.shell("cp early state/checkpoint");
    let rows = net.listen(&dir, FLAGS, &["--events", "events", "--duration", "1s"]).finish().assert_success().rows();
    assert!(rows.iter().any(|row| row["query"] == "a"), "{rows:?}");
    assert_eq!(dir.json_lines("events").len(), 2, "{rows:?}");
    assert!(rows.iter().any(|row| row["query"] == "filled"), "{rows:?}");
    assert!(rows.iter().all(|row| row["seconds"] != 0.0), "{rows:?}");
}

#[test]
fn window_seconds_excludes_the_downtime_between_two_runs() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", "SELECT window_seconds() AS seconds FROM IP GROUP BY time/4000000000");
    let mut total_uptime = 0.0;
    let mut window_seconds_after_run = || {
        std::thread::sleep(std::time::Duration::from_secs(2));
        let wireql = net.listen(&dir, FLAGS, &["--duration", "1s"]);
        net.send(udp_packet());
        let output = wireql.finish().assert_success();
        total_uptime += output.stats["seconds"].as_f64().unwrap();
        output.rows()[0]["seconds"].as_f64().unwrap()
    };
    let first = window_seconds_after_run();
    let second = window_seconds_after_run();
    assert!(second > first + 0.9 && second < total_uptime, "{first} s, then {second} s, in {total_uptime} s of uptime");
}

#[test]
fn corrupt_checkpoint_is_renamed_and_full_disk_keeps_the_previous_checkpoint() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", QUERIES);
    let _disk = net.mount_tmpfs(&dir, "state", "64k");
    let stored = include_bytes!("../../stored/checkpoint-1");
    dir.write("state/checkpoint", &stored[..stored.len() - 1]);
    let mut wireql = net.listen(&dir, FLAGS, &["--checkpoint", "1s"]);
    assert!(wireql.stderr.text_so_far.contains("it is damaged"));
    assert!(dir.path("state/checkpoint.unused").exists());
    wait_until("a checkpoint", || dir.path("state/checkpoint").exists());

    // The state for this many sources does not fit on the disk.
    net.send(tcp_packets(0..2000));
    wireql.stderr.wait_for("cannot write state/checkpoint");
    assert_eq!(wireql.stop("TERM").column_sum("n"), 8000);
    assert!(!net.listen(&dir, FLAGS, &[]).stop("TERM").stderr.contains("damaged"));
}
