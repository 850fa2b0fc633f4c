//! Tests the history and the gauges of a live run.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;
use wireql_traffic::packets::{Packet, host};

use super::setup::describe;
use crate::support::command::{TestDir, wait_until};
use crate::support::http::{get, metric};
use crate::support::namespace::Namespace;

const FLAGS: &str = "run q.gsql -i tap --history h --listen 9477 --events events --threads 2";
const QUERIES: &str = "STORE counts: SELECT t, srcIP, count(*) AS n FROM IP GROUP BY tumble(1s) AS t, srcIP;
    ALERT seen: SELECT t, destIP FROM IP GROUP BY tumble(1s) AS t, destIP;";

fn packets(count: u32, victim: u32) -> impl Iterator<Item = Packet> {
    (0..count).map(move |source| Packet::tcp(0, host(source), host(victim)))
}

fn wait_for_total(dir: &TestDir, total: u64) {
    wait_until("the stored rows", || {
        dir.start("query --history h", &["SELECT sum(n) AS n FROM counts"]).finish().column_sum("n") == total
    });
}

#[test]
fn rows_are_queried_while_the_service_writes_and_a_kill_leaves_a_recorded_gap() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", QUERIES);
    let wireql = net.listen(&dir, FLAGS, &[]);
    net.send(packets(100, 1));
    wait_for_total(&dir, 100);
    let second = dir.start("run q.gsql -i tap --history h", &[]).finish();
    assert!(second.code == Some(2) && second.stderr.contains("--history"), "{}", second.stderr);
    wireql.finish_with_signal("KILL");

    std::thread::sleep(Duration::from_secs(2));
    let wireql = net.listen(&dir, FLAGS, &[]);
    net.send(packets(50, 2));
    wait_for_total(&dir, 150);
    wireql.stop("TERM");
    assert!(describe(&dir).contains("  gap "), "{}", describe(&dir));
}

#[test]
fn a_window_that_ended_just_before_a_stop_is_not_stored_again() {
    let Some(net) = Namespace::enter() else { return };
    let now = || UNIX_EPOCH.elapsed().unwrap();
    // The window must be long enough for a checkpoint, and must end soon.
    let length_ending_at = |end: u64| (60..9000).find(|length| end.is_multiple_of(*length));
    let (end, length) = (now().as_secs() + 2..).find_map(|end| Some((end, length_ending_at(end)?))).unwrap();
    let dir = TestDir::with_file(
        "q.gsql",
        format!("STORE w: SELECT t, count(*) AS n FROM IP GROUP BY tumble({length}s) AS t"),
    );
    let sleep_until = |time: Duration| std::thread::sleep(time.saturating_sub(now()));

    sleep_until(Duration::from_millis(end * 1000 - 800));
    for _ in 0..2 {
        let wireql = net.listen(&dir, "run q.gsql -i tap --history h --state state --listen 9477", &[]);
        net.send(packets(100, 1));
        wait_until("the packets", || metric(r#"wireql_packets_total{fate="processed"}"#) == Some(100.0));
        sleep_until(Duration::from_millis(end * 1000 + 50));
        wireql.stop("TERM");
    }
    assert_eq!(dir.run("query --history h", &["SELECT sum(n) AS n FROM w"]).column_sum("n"), 200);
}

#[test]
fn a_restart_loses_nothing_of_a_rollup_or_of_the_window_that_feeds_it() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file(
        "q.gsql",
        "STORE minutes: SELECT t, count(*) AS n FROM IP GROUP BY tumble(1m) AS t;
         STORE days: SELECT day, sum(n) AS n FROM minutes GROUP BY tumble(1d) AS day;",
    );
    for total in [100, 200, 300] {
        let wireql = net.listen(&dir, "run q.gsql -i tap --history h --state state --listen 9477", &[]);
        net.send(packets(100, 1));
        wait_until("the packets", || metric(r#"wireql_packets_total{fate="processed"}"#) == Some(100.0));
        wireql.stop("TERM");
        for store in ["minutes", "days"] {
            let stored = dir.run("query --history h", &[&format!("SELECT sum(n) AS n FROM {store}")]);
            assert_eq!(stored.column_sum("n"), total, "{store}");
        }
    }
}

#[test]
fn a_full_disk_is_reported_and_holds_back_no_alert() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", QUERIES);
    let _mount = net.mount_tmpfs(&dir, "h", "2m");
    let wireql = net.listen(&dir, FLAGS, &[]);
    net.send(packets(100, 1));
    wait_for_total(&dir, 100);

    dir.shell("cat /dev/zero >h/filler || true");
    net.send(packets(2000, 2));
    wait_until("the failure", || metric("wireql_history_failing") == Some(1.0));
    let has_event = |field: &str, value: &str| dir.json_lines("events").iter().any(|event| event[field] == value);
    wait_until("the events", || has_event("state", "failing"));
    wait_until("the alert", || String::from_utf8(dir.shell("cat events")).unwrap().contains("127.0.0.2"));

    dir.shell("rm h/filler");
    wait_for_total(&dir, 2100);
    wait_until("the recovery", || has_event("state", "recovered"));
    wireql.stop("TERM");
}

#[test]
fn a_query_publishes_its_first_rows_as_gauges() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file(
        "q.gsql",
        r#"QUERY busy (gauges = 2, labels = (destIP, note)): SELECT t, destIP, 'a"b\' AS note, count(*) > 0 AS up
           FROM IP GROUP BY tumble(1s) AS t, destIP ORDER BY destIP;"#,
    );
    let wireql = net.listen(&dir, "run q.gsql -i tap --listen 9477", &[]);
    let series = |victim: u32| metric(&format!(r#"wireql_result_busy_up{{destIP="127.0.0.{victim}",note="a\"b\\"}}"#));
    let mut sent = 0.0;
    wait_until("the gauges", || {
        net.send((1..=3).flat_map(|victim| packets(1, victim)));
        sent += 3.0;
        (series(1), series(2), series(3)) == (Some(1.0), Some(1.0), None)
            && metric(r#"wireql_unpublished_rows{query="busy"}"#) == Some(1.0)
    });
    wait_until("the series of an empty window to go", || series(1).is_none());
    assert_eq!(metric(r#"wireql_traffic_bytes_total{source="packets"}"#), Some(60.0 * sent));
    wireql.stop("TERM");
}

#[test]
fn the_dashboard_uses_only_metrics_that_exist() {
    let Some(net) = Namespace::enter() else { return };
    let dashboard = include_str!("../../../packaging/grafana-dashboard.json");
    assert!(serde_json::from_str::<Value>(dashboard).unwrap()["panels"].is_array());
    let words = dashboard.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let (gauges, others): (BTreeSet<&str>, _) =
        words.filter(|word| word.starts_with("wireql_")).partition(|name| name.starts_with("wireql_result_"));
    assert!(gauges.len() >= 4 && others.len() >= 10);
    for name in others {
        assert!(include_str!("../../../docs/metrics.md").contains(&format!("`{name}`")), "{name}");
    }

    let dir = TestDir::new();
    let wireql = net.listen(&dir, "run gauges -i tap --listen 9477 --param gauge_window=1s", &[]);
    wait_until("the gauges", || {
        net.send(packets(1, 1));
        let (_, text) = get("/metrics");
        gauges.iter().all(|name| text.contains(&format!("\n{name}{{")))
    });
    wireql.stop("TERM");
}
