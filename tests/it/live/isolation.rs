//! Tests that a slow query or a console query cannot harm the other queries of a live run.

use wireql_traffic::packets::{Packet, UDP, host};

use super::capture::packets_from_sources;
use crate::support::command::{TestDir, wait_until};
use crate::support::http::{get, metric, send_request};
use crate::support::namespace::Namespace;

const CRITICAL_ALERT: &str = "ALERT flood (priority = critical, key = (destIP)):
    SELECT destIP, count(*) AS n FROM UDP GROUP BY time, destIP;";
const FLAGS: &str = "run q.gsql -i tap --threads 2 --lateness 200ms --listen 9477 --events events";

/// Sends one datagram, and checks that it raises the critical alert with an exact row.
fn assert_raises_exactly(net: &Namespace, dir: &TestDir) {
    net.send([Packet { protocol: UDP, ..Packet::tcp(0, host(1), host(2)) }]);
    let find_raise = || dir.json_lines("events").into_iter().find(|event| event["alert"] == "flood");
    wait_until("the critical alert", || find_raise().is_some());
    let raise = find_raise().unwrap();
    assert!(raise["n"] == 1 && raise["quality"].is_null(), "{raise}");
}

#[test]
fn an_endless_join_delays_neither_a_critical_alert_nor_a_stop() {
    let Some(net) = Namespace::enter() else { return };
    // The join would have to compare billions of pairs.
    let join = "QUERY pairs (priority = low): SELECT a.len FROM TCP a JOIN TCP b
        ON a.time = b.time AND a.ttl = b.ttl WHERE a.srcPort + b.srcPort < a.len - b.len";
    let dir = TestDir::with_file("q.gsql", format!("{CRITICAL_ALERT}{join}"));
    let mut wireql = net.listen(&dir, FLAGS, &[]);
    net.send(packets_from_sources(1000, 100));
    assert_raises_exactly(&net, &dir);
    wireql.stderr.wait_for("the query pairs");
    net.send(packets_from_sources(1000, 100));
    wireql.stop("TERM");
}

#[test]
fn a_query_with_endless_output_neither_delays_nor_marks_a_critical_alert() {
    let Some(net) = Namespace::enter() else { return };
    let join = "QUERY pairs (priority = low): SELECT a.srcIP, b.srcIP FROM TCP a JOIN TCP b ON a.time = b.time";
    let dir = TestDir::with_file("q.gsql", format!("{CRITICAL_ALERT}{join}"));
    let mut wireql = net.listen(&dir, FLAGS, &["--memory", "64MiB", "--output", "/dev/null"]);
    net.send(packets_from_sources(1000, 10));
    wireql.stderr.wait_for("pairs");
    assert_raises_exactly(&net, &dir);
    wireql.stop("TERM");
}

#[test]
fn a_very_slow_expression_loses_only_its_own_rows() {
    let Some(net) = Namespace::enter() else { return };
    let slow = "QUERY slow: SELECT count(*) FROM TCP
        WHERE regexp_like(upper(lpad(CAST(time_ns AS string), 1000000, 'x')), 'Y') GROUP BY time";
    let dir = TestDir::with_file("q.gsql", format!("{CRITICAL_ALERT}{slow}"));
    let mut wireql = net.listen(&dir, &format!("{FLAGS} --shed true"), &[]);
    net.send(packets_from_sources(1000, 2));
    assert_raises_exactly(&net, &dir);
    wireql.stderr.wait_for("the query slow");
    wireql.stop("TERM");
}

#[test]
fn a_console_query_keeps_to_its_memory_or_is_refused() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", CRITICAL_ALERT);
    let wireql = net.listen(&dir, FLAGS, &["--ask-memory", "16MiB", "--ask-time", "3s", "--buffer", "4MiB"]);
    let authorization = format!("Authorization: Bearer {}", wireql.console_token());
    let ask = |query: &str| send_request("POST /api/ask", &[&authorization], query);

    let patterns = Vec::from_iter((0..200).map(|n| format!("regexp_like(payload, '(a{{200}}){{200}}{n}')")));
    let response = ask(&format!("SELECT len FROM IP WHERE {}", patterns.join(" OR ")));
    assert!(response.status == 400 && response.body.contains("--ask-memory"), "{}", response.body);

    // Each key has 500 kB, so the keys of 1,000 packets would take 500 MB.
    let long_keys = "SELECT count(*) FROM IP GROUP BY time, lpad(CAST(time_ns AS string), 500000, 'x')";
    std::thread::scope(|scope| {
        let asking = scope.spawn(|| ask(long_keys));
        while !asking.is_finished() {
            net.send(packets_from_sources(100, 10));
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
        let body = asking.join().unwrap().body;
        assert!(body.contains("count(*)") && body.contains("--ask-time"), "{body}");
    });
    let status = std::fs::read_to_string(format!("/proc/{}/status", wireql.process.0.id())).unwrap();
    let peak_kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    assert!(peak_kib.unwrap().parse::<u64>().unwrap() < 300 << 10, "{status}");
    assert_raises_exactly(&net, &dir);
    wireql.stop("TERM");
}

#[test]
fn selected_packets_do_not_wait_for_flow_exports() {
    let Some(net) = Namespace::enter() else { return };
    let queries = "QUERY selected: SELECT len FROM TCP; SELECT time, sum(bytes) FROM TRAFFIC GROUP BY time";
    let dir = TestDir::with_file("q.gsql", queries);
    let wireql = net.listen(&dir, FLAGS, &["--flows", "udp://127.0.0.1:2055", "--flow-timeout", "10m"]);
    net.send(packets_from_sources(10, 10));
    wait_until("the rows", || metric(r#"wireql_query_rows_total{query="selected"}"#) == Some(100.0));
    assert_eq!(get("/healthz").0, 200);
    wireql.stop("TERM");
}
