//! Tests live runs that receive flow exports.

use std::net::UdpSocket;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;
use wireql_traffic::packets::{Packet, host};
use wireql_traffic::payloads::{Flow, netflow5};

use super::exporter::*;
use crate::support::command::TestDir;
use crate::support::namespace::Namespace;

const COLLECTOR: &str = "127.0.0.1:2055";

/// The source port is fixed, because templates belong to it.
fn send(datagram: &[u8]) {
    UdpSocket::bind("127.0.0.1:50000").unwrap().send_to(datagram, COLLECTOR).unwrap();
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

/// The seconds from now until the first line is in the file `events`, and that line.
fn first_event(dir: &TestDir) -> (u64, Value) {
    let sent = now();
    let event = dir.wait_for_json_lines("events", 1).remove(0);
    ((now() - sent).as_secs(), event)
}

#[test]
fn a_flood_that_the_records_prove_is_raised_at_once_with_default_settings() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", "QUERY total: SELECT sum(packets) AS n FROM FLOW GROUP BY time / 10");
    let running = net.listen(&dir, &format!("run host_flood q.gsql --flows {COLLECTOR} --events events"), &[]);
    let calm = Flow { destination: 8, packets: 100, age_ms: 0, duration_ms: 10_000 };
    let flood = Flow { destination: 7, packets: 5000, ..calm };
    send(&netflow5(0, 1000, &[calm, flood]));
    let (seconds, event) = first_event(&dir);
    assert!(seconds < 5, "raised after {seconds} s");
    assert_eq!((&event["state"], &event["destIP"]), (&"raised".into(), &"127.0.0.7".into()), "{event}");

    // A record of the same windows still counts, and no window is reported twice.
    send(&netflow5(2, 1000, &[calm]));
    std::thread::sleep(Duration::from_millis(500));
    let output = running.stop("TERM");
    assert_eq!(output.column_sum("n"), 5_200_000, "{}", output.stdout);
    assert_eq!(dir.json_lines("events").iter().filter(|event| event["state"] == "raised").count(), 1);
}

#[test]
fn a_condition_that_later_records_could_undo_waits_for_them() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file(
        "q.gsql",
        "ALERT quiet (key = (destIP)): SELECT t, destIP FROM FLOW GROUP BY tumble(1s) AS t, destIP HAVING sum(packets) < 5;
         ALERT busy (key = (destIP)): SELECT t, destIP FROM FLOW GROUP BY tumble(1s) AS t, destIP HAVING sum(packets) > 2",
    );
    let running = net.listen(&dir, &format!("run q.gsql --flows {COLLECTOR} --events events"), &[]);
    send(&netflow5(0, 1, &[Flow { destination: 7, packets: 3, age_ms: 5000, duration_ms: 0 }]));
    first_event(&dir);
    std::thread::sleep(Duration::from_secs(1));
    let alerts: Vec<Value> = dir.json_lines("events").iter().map(|event| event["alert"].clone()).collect();
    assert_eq!(alerts, ["busy"]);
    running.stop("TERM");
}

#[test]
fn queries_on_packets_do_not_wait_for_flows() {
    let Some(net) = Namespace::enter() else { return };
    let queries = "QUERY flows: SELECT sum(packets) FROM TRAFFIC GROUP BY time;
                   QUERY packets: SELECT count(*) AS n FROM TCP GROUP BY time";
    let dir = TestDir::with_file("q.gsql", queries);
    let mut running = net.listen(&dir, &format!("run q.gsql -i tap --flows {COLLECTOR} --flow-timeout 1h"), &[]);
    net.send([Packet::tcp(0, host(1), host(2))]);
    let row: Value = serde_json::from_str(&running.stdout.next_line()).unwrap();
    assert_eq!(row["n"], 1, "{row}");
    running.stop("TERM");
}

/// Starts a collector with the state directory `state`, sends it a record without templates, and returns its row.
fn decode_with_saved_templates(net: &Namespace, dir: &TestDir) -> Value {
    dir.write("q.gsql", "SELECT packets, in_iface_name FROM FLOW");
    let running = net.listen(dir, &format!("run q.gsql --flows {COLLECTOR} --state state --flow-timeout 0s"), &[]);
    let mut exporter = Exporter::ipfix();
    exporter.sends_templates = false;
    send(
        &exporter
            .record(256, &flow(3, &[number(SAMPLER_ID, 2), number(INGRESS_INTERFACE, 5)]))
            .datagram(now().as_secs()),
    );
    let mut running = running;
    let row = serde_json::from_str(&running.stdout.next_line()).unwrap();
    running.stop("TERM");
    row
}

#[test]
fn templates_rates_and_names_survive_a_kill() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", "SELECT packets FROM FLOW");
    let running = net.listen(&dir, &format!("run q.gsql --flows {COLLECTOR} --state state"), &[]);
    let mut exporter = Exporter::ipfix();
    exporter.options(number(SAMPLER_ID, 2), &[number(SAMPLING_INTERVAL, 512)]);
    exporter.options(number(INGRESS_INTERFACE, 5), &[(82, b"et-1".into())]);
    exporter.record(256, &flow(1, &[number(SAMPLER_ID, 2), number(INGRESS_INTERFACE, 5)]));
    send(&exporter.datagram(now().as_secs()));
    crate::support::command::wait_until("the saved templates", || {
        // The file can first be written before the datagram has been decoded.
        std::fs::read_to_string(dir.path("state/templates.json")).is_ok_and(|text| text.contains("et-1"))
    });
    running.finish_with_signal("KILL");

    let row = decode_with_saved_templates(&net, &dir);
    assert_eq!((&row["packets"], &row["in_iface_name"]), (&1536.into(), &"et-1".into()), "{row}");
}

#[test]
fn version_1_of_the_template_file_opens() {
    let Some(net) = Namespace::enter() else { return };
    // An exporter that has been silent for long is not restored, so the stored time is replaced.
    let mut stored: Value = serde_json::from_str(include_str!("../../stored/templates-1.json")).unwrap();
    stored["ports"]["2055"][0]["last_seen_ns"] = (now().as_nanos() as u64).into();
    let dir = TestDir::new();
    std::fs::create_dir(dir.path("state")).unwrap();
    dir.write("state/templates.json", stored.to_string());
    let row = decode_with_saved_templates(&net, &dir);
    assert_eq!((&row["packets"], &row["in_iface_name"]), (&1536.into(), &"et-1".into()), "{row}");
}
