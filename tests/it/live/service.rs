//! Tests wireql as a service: dropping privileges, metrics, the health check, reloads and systemd notifications.

use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use wireql_traffic::packets::{Packet, host};

use crate::support::command::{TIMEOUT, TestDir, has_program, uninterrupted, wait_until};
use crate::support::http::{get, metric, send_request};
use crate::support::namespace::Namespace;

const COUNT: &str = "SELECT count(*) AS n FROM IP GROUP BY time";

fn packets(count: u32) -> impl Iterator<Item = Packet> {
    (0..count).map(|n| Packet::tcp(0, host(n % 200), host(1)))
}

/// Returns a field of the `status` file in a process's or thread's directory under `/proc`, with tabs as spaces.
fn proc_status_field(proc_dir: impl std::fmt::Display, name: &str) -> String {
    let status = std::fs::read_to_string(format!("{proc_dir}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap().trim().replace('\t', " ")
}

#[test]
fn user_flag_drops_all_privileges_and_capture_resumes_on_a_recreated_interface() {
    let Some(net) = Namespace::enter() else { return };
    // The privilege-separation helper keeps CAP_NET_RAW. For AF_XDP it also keeps CAP_NET_ADMIN and CAP_BPF.
    for (method, helper_capabilities) in [("af_packet", "0000000000002000"), ("af_xdp", "0000008000003000")] {
        let dir = TestDir::with_file("q.gsql", COUNT);
        dir.shell("chmod 777 .");
        let flags =
            format!("run q.gsql -i tap --threads 2 --user nobody --state state --buffer 1MiB --capture {method}");
        let mut wireql = net.listen(&dir, &flags, &[]);
        let pid = wireql.process.0.id();
        net.send(packets(50));
        wireql.stdout.next_line();
        for thread in std::fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
            let thread = thread.unwrap().path();
            let found = ["Uid", "Groups", "CapPrm", "CapBnd", "NoNewPrivs"]
                .map(|name| proc_status_field(thread.display(), name));
            assert_eq!(found, ["65534 65534 65534 65534", "65534", "0000000000000000", "0000000000000000", "1"]);
        }
        let helper_pid = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        let helper_proc_dir = format!("/proc/{}", helper_pid.trim());
        assert_eq!(
            ["Name", "Uid", "CapPrm"].map(|name| proc_status_field(&helper_proc_dir, name)),
            ["wireql-opener", "65534 65534 65534 65534", helper_capabilities]
        );

        net.ip("link del tap");
        wireql.stderr.wait_for("has gone");
        net.add_veth_pair();
        wireql.stderr.wait_for("being captured again");
        net.send(packets(70));
        assert_eq!(wireql.stop("TERM").column_sum("n"), 120);
        assert!(!std::path::Path::new(&helper_proc_dir).exists());
        assert_eq!(dir.shell("stat -c %U state/alerts.json"), b"nobody\n");
    }
    let output = TestDir::with_file("q.gsql", COUNT).start("run q.gsql -i tap --user no-such-user", &[]).finish();
    assert!(output.code == Some(2) && output.stderr.contains("no such user"), "{}", output.stderr);
}

#[test]
fn metrics_and_health_check_track_the_run_and_pass_promtool() {
    let Some(net) = Namespace::enter().filter(|_| has_program("promtool")) else { return };
    // The query takes its name from the file, so the quote and the backslash test the escaping of labels.
    let dir = TestDir::with_file(
        "q\"\\.gsql",
        format!("{COUNT}; ALERT a (key = (destIP)): SELECT destIP FROM IP GROUP BY time, destIP"),
    );
    let flags =
        "run q\"\\.gsql -i tap --threads 2 --lateness 200ms --listen 9477 --syslog tcp://127.0.0.1 --program p=true";
    let wireql = net.listen(&dir, flags, &[]);
    net.send(packets(300));
    let expected_values = [
        (r#"wireql_packets_total{fate="processed"}"#, 300.0),
        (r#"wireql_open_alerts{alert="a"}"#, 1.0),
        (r#"wireql_waiting_messages{receiver="tcp://127.0.0.1:514"}"#, 1.0),
        (r#"wireql_interface_up{interface="tap"}"#, 1.0),
    ];
    for (series, value) in expected_values {
        wait_until(series, || metric(series) == Some(value));
    }
    let worker_packets = |worker| metric(&format!("wireql_worker_packets_total{{worker=\"{worker}\"}}")).unwrap();
    assert_eq!(worker_packets(0) + worker_packets(1), 300.0);
    for series in [
        r#"query_rows_total{query="q\"\\"}"#,
        r#"batch_latency_seconds{percentile="99"}"#,
        r#"memory_bytes{kind="peak"}"#,
    ] {
        wait_until(series, || metric(&format!("wireql_{series}")) > Some(0.0));
    }
    dir.write("metrics", get("/metrics").1);
    assert_eq!(dir.shell("promtool check metrics < metrics 2>&1; ! grep -v '^wireql_\\|^# ' metrics"), b"");

    let manual = include_str!("../../../docs/metrics.md");
    for name in get("/metrics").1.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("| `{name}` |")), "{name} is not in the manual");
    }

    // An unreachable syslog receiver is only a warning, but an interface that is down fails the health check.
    assert_eq!(get("/healthz"), (200, "ok\ntcp://127.0.0.1:514 cannot be reached\n".into()));
    net.ip("link set tap down");
    wait_until("the health check to fail", || matches!(get("/healthz"), (503, text) if text.contains("tap is down")));
    net.ip("link set tap up");
    wait_until("the health check to pass", || get("/healthz").0 == 200);
    wireql.stop("TERM");
}

/// The child of a killed process can hold that process's sockets for a moment.
#[test]
fn start_waits_briefly_for_a_port_that_is_still_in_use() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", COUNT);
    let flags = "run q.gsql -i tap --listen 9477";
    let listener = std::net::TcpListener::bind("127.0.0.1:9477").unwrap();
    assert!(dir.start(flags, &[]).finish().stderr.contains("Address already in use"));
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(500));
        drop(listener);
    });
    net.listen(&dir, flags, &[]).stop("TERM");
}

#[test]
fn reading_requires_the_token_unless_listening_on_loopback() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", COUNT);
    let status = |headers: &[&str]| send_request("GET /metrics", headers, "").status;
    let wireql = net.listen(&dir, "run q.gsql -i tap --listen localhost:9477", &[]);
    assert_eq!(status(&[]), 200);
    assert_eq!(status(&["Host: localhost:9477"]), 200);
    assert_eq!(status(&["Host: rebound.example:9477"]), 403);
    wireql.stop("TERM");

    let wireql = net.listen(&dir, "run q.gsql -i tap --listen 9477 --require-token", &[]);
    assert_eq!(["/metrics", "/api/state", "/api/captures/x", "/healthz"].map(|path| get(path).0), [401, 401, 401, 200]);
    assert_eq!(status(&[&format!("Authorization: Bearer {}", wireql.console_token())]), 200);
    wireql.stop("TERM");

    let wireql = net.listen(&dir, "run q.gsql -i tap --listen 0.0.0.0:9477", &[]);
    assert!(wireql.stderr.text_so_far.contains("in the clear"));
    assert_eq!(status(&[]), 401);
    assert_eq!(status(&[&format!("Authorization: Bearer {}", wireql.console_token())]), 200);
    wireql.stop("TERM");

    dir.write("token", "0123456789abcdef\n");
    let wireql = net.listen(&dir, "run q.gsql -i tap --listen 0.0.0.0:9477 --token-file token", &[]);
    let tokens = ["0123456789abcdef", "0123456789abcdeg", "0123456789abcde", ""];
    assert_eq!(tokens.map(|token| status(&[&format!("Authorization: Bearer {token}")])), [200, 401, 401, 401]);
    assert_eq!(status(&[]), 401);
    assert_eq!(get("/healthz"), (200, "ok\n".into()));
    wireql.stop("TERM");
}

#[test]
fn stats_stream_carries_the_metrics_and_stays_exact_when_packets_are_shed_or_lost() {
    let Some(net) = Namespace::enter() else { return };
    let queries = "QUERY raw: SELECT metric FROM STATS WHERE metric = 'wireql_uptime_seconds';
        QUERY fates: SELECT label, sum(increase) AS n FROM STATS WHERE metric = 'wireql_packets_total' GROUP BY label;
        QUERY frames: SELECT count(*) AS all_frames FROM IP";
    let dir = TestDir::with_file("q.gsql", queries);
    let mut wireql = net.listen(&dir, "run q.gsql -i tap --threads 2 --budget 100 --duration 1m --listen 9477", &[]);
    net.send(packets(3000));
    net.ip("link set tap down");
    wireql.stderr.wait_for("tap is down");
    let packets_with_fate = |fate: &str| metric(&format!("wireql_packets_total{{fate=\"{fate}\"}}")).unwrap();
    wait_until("the packets", || packets_with_fate("shed") + packets_with_fate("processed") == 3000.0);
    let rows_so_far = metric(r#"wireql_query_rows_total{query="raw"}"#).unwrap_or(0.0);
    wait_until("more STATS rows", || metric(r#"wireql_query_rows_total{query="raw"}"#) > Some(rows_so_far + 2.0));
    let output = wireql.stop("TERM");
    let rows = output.rows();
    assert!(output.packets("shed") > 0, "{rows:?}");
    // Only the query over packets is inexact.
    assert!(rows.iter().all(|row| row.get("quality").is_some() == (row["query"] == "frames")), "{rows:?}");
    for fate in ["shed", "processed", "dropped"] {
        assert!(rows.iter().any(|row| row["label"] == fate && row["n"] == output.packets(fate) as f64), "{rows:?}");
    }
}

#[test]
fn systemd_is_notified_of_each_state_and_reloads_under_traffic_lose_no_packet() {
    let Some(net) = Namespace::enter() else { return };
    let mut dir = TestDir::with_file("q.gsql", COUNT);
    let socket = UnixDatagram::bind(dir.path("notify")).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    dir.environment = vec![("NOTIFY_SOCKET", dir.path("notify"))];
    let next_notification = || {
        let mut buffer = [0; 256];
        let length = uninterrupted(|| socket.recv(&mut buffer)).unwrap();
        String::from_utf8_lossy(&buffer[..length]).into_owned()
    };
    let wireql = net.listen(&dir, "run q.gsql -i tap --threads 2", &[]);
    assert!(next_notification().starts_with("READY=1"));

    let reloads = [
        ("SELECT len FROM UDP", "capturing\n"),
        ("SELECT wrong", "refused"),
        ("SELECT payload FROM ICMP", "capturing\n"),
    ];
    let should_stop = AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        // A second thread sends packets for as long as the reloads take, and counts them.
        let sender = scope.spawn(|| {
            let mut sent = 0;
            let paced_packets = packets(500_000)
                .inspect(|_| std::thread::sleep(Duration::from_micros(50)))
                .take_while(|_| !should_stop.load(Ordering::SeqCst))
                .inspect(|_| sent += 1);
            net.send(paced_packets);
            sent
        });
        for (added_query, expected_status) in reloads.repeat(3) {
            dir.write("q.gsql", format!("{COUNT}; {added_query}"));
            wireql.process.signal("HUP");
            assert!(next_notification().starts_with("RELOADING=1"));
            let ready = next_notification();
            assert!(ready.starts_with("READY=1") && ready.contains(expected_status), "{ready}");
        }
        should_stop.store(true, Ordering::SeqCst);
        sender.join().unwrap()
    });

    let output = wireql.stop("TERM");
    assert!(next_notification().starts_with("STOPPING=1"));
    assert!(sent > 100, "only {sent} packets were sent");
    assert!(!output.stdout.contains("quality"), "{}", output.stdout);
    assert_eq!(output.column_sum("n"), sent);
    assert_eq!(output.packets("processed"), sent);
    assert_eq!(output.stats["refused_reloads"], 3);
}

#[test]
fn reload_applies_queries_and_params_from_the_config_file_and_warns_of_other_changes() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("old.gsql", "SELECT len FROM IP WHERE false");
    dir.write("new.gsql", "PARAM n = 1; SELECT $n AS n FROM IP");
    dir.write("w.toml", "queries = 'old.gsql'");
    let mut wireql = net.listen(&dir, "run -c w.toml -i tap", &[]);
    dir.write("w.toml", "queries = ['old.gsql', 'new.gsql']\nbudget = 5\n[param]\nn = 7");
    wireql.process.signal("HUP");
    wireql.stderr.wait_for("only a restart applies the change to budget in");
    wireql.stderr.wait_for("reloaded the queries");
    net.send(packets(2));
    assert_eq!(wireql.stop("TERM").column_sum("n"), 14);
}
