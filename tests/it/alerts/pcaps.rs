//! Tests alert pcaps: the packets that an alert with the `capture` option saves for its key.

use wireql_traffic::packets::{Packet, SECOND, START, TCP, UDP, host, pcap};

use crate::support::command::TestDir;

/// A capture of 100 s in which hosts 1 to 4 each receive ten packets a second, one of them UDP.
/// From 40 s to 60 s, host 3 receives three times as many.
fn burst_capture() -> TestDir {
    let mut packets = Vec::new();
    for n in 0..1000 {
        let destinations: &[u32] = if (400..600).contains(&n) { &[1, 2, 3, 3, 3, 4] } else { &[1, 2, 3, 4] };
        for &destination in destinations {
            packets.push(Packet {
                protocol: if n % 10 == 0 { UDP } else { TCP },
                payload: format!("packet {n}").into(),
                ..Packet::tcp(START + n * SECOND / 10, host(9), host(destination))
            });
        }
    }
    TestDir::with_file("in", pcap(&packets))
}

/// Describes the pcap of an alert event in one CSV row: the number of packets, and the minimum and maximum of their
/// destination, protocol and second. A packet counts only if its payload was saved.
fn summarise_pcap(dir: &TestDir, event: &serde_json::Value) -> String {
    let start = START / SECOND;
    let query = format!(
        "SELECT count(*), min(destIP), max(destIP), min(protocol), max(protocol),
                min(time) - {start}, max(time) - {start}
         FROM IP WHERE payload LIKE 'packet%'"
    );
    let output = dir.run(&format!("query --format csv -r out/{}", event["capture"].as_str().unwrap()), &[&query]);
    output.stdout.lines().nth(1).unwrap().into()
}

#[test]
fn alert_pcap_has_the_keys_packets_around_the_trigger_for_any_worker_count() {
    let dir = burst_capture();
    let queries = "QUERY counts: SELECT tb, destIP, count(*) AS n FROM TCP GROUP BY time/10 AS tb, destIP;
        ALERT flood (key = (victim), capture = 108): SELECT a.n, b.destIP AS victim FROM counts a, counts b
        WHERE a.tb = b.tb + 1 AND a.destIP = b.destIP AND a.n > 2 * b.n";
    let [single_threaded, parallel] = ["--threads 1", "--threads 3 --chunk-size 900"].map(|tuning| {
        dir.shell("rm -rf out events");
        let output = dir.run(&format!("query -r in --events events --captures out {tuning}"), &[queries]);
        assert_eq!(output.stats["alerts"]["captures"]["written"], 1);
        assert_eq!(summarise_pcap(&dir, &dir.json_lines("events")[0]), "108,127.0.0.3,127.0.0.3,6,6,48,51");
        dir.shell("cat out/*")
    });
    assert!(single_threaded == parallel, "the saved files differ between tunings");
}

#[test]
fn alert_pcap_ends_ten_seconds_after_the_trigger_and_the_directory_stays_within_its_size() {
    let dir = burst_capture();
    // Only the first of these files has a name that `wireql` could have written, so only the first may be deleted.
    dir.shell("mkdir out; truncate -s 8M out/0123456789abcdef.pcapng out/mine.pcapng");
    let query = "ALERT sweep (key = (net), capture = true):
        SELECT prefix(destIP, 31, 64) AS net FROM UDP GROUP BY time/10, net HAVING count(*) > 30";
    dir.run("query -r in --events events --captures out --captures-size 8MiB", &[query]);
    assert_eq!(summarise_pcap(&dir, &dir.json_lines("events")[0]), "162,127.0.0.2,127.0.0.3,17,17,0,60");
    assert!(!dir.path("out/0123456789abcdef.pcapng").exists());
    assert!(dir.path("out/mine.pcapng").exists());

    // A key that does not come from a packet field cannot select packets.
    let query = "ALERT a (key = (n), capture = true): SELECT count(*) AS n FROM IP GROUP BY time";
    let output = dir.start("query -r in", &[query]).finish();
    assert!(output.code == Some(2) && output.stderr.contains("no part of this alert's key"), "{}", output.stderr);
}

#[cfg(target_os = "linux")]
#[test]
fn live_alert_is_sent_before_its_pcap_and_the_pcap_has_complete_packets() {
    let Some(net) = crate::support::namespace::Namespace::enter() else { return };
    let dir = TestDir::with_file(
        "q.gsql",
        "ALERT flood (key = (destIP), capture = 20): SELECT destIP FROM IP GROUP BY time, destIP HAVING count(*) > 2",
    );
    let running =
        net.listen(&dir, "run q.gsql -i tap --threads 2 --lateness 200ms --events events --captures out", &[]);
    let packets_to = |destination, count| {
        vec![Packet { payload: "packet".into(), ..Packet::tcp(0, host(9), host(destination)) }; count]
    };
    net.send([packets_to(7, 6), packets_to(8, 1)].concat());
    let raised = dir.wait_for_json_lines("events", 1).remove(0);
    net.send([packets_to(8, 1), packets_to(7, 30)].concat());
    let pcap_path = dir.path("out").join(raised["capture"].as_str().unwrap());
    crate::support::command::wait_until("the alert's pcap", || pcap_path.exists());
    running.stop("TERM");
    assert!(summarise_pcap(&dir, &raised).starts_with("20,127.0.0.7,127.0.0.7,"));
}
