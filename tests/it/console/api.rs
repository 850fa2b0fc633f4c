//! Tests the console's HTTP API, its access checks and limits, and `wireql top`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use wireql_traffic::packets::{Packet, SECOND, START, host, pcap};

use crate::live::capture::{BY_SOURCE, await_frames, packets_from_sources};
use crate::support::command::{BINARY, RunningCommand, TIMEOUT, TestDir, has_program, wait_until};
use crate::support::http::{get, send_request};
use crate::support::namespace::Namespace;
use crate::support::rsyslog::CERTIFICATES;

const AUTH_HEADER: &str = "Authorization: Bearer 0123456789abcdef";

/// Creates a directory with a query file and a file that holds the token of `AUTH_HEADER`.
fn dir_with_token() -> TestDir {
    let dir = TestDir::with_file("q.gsql", BY_SOURCE);
    dir.write("token", AUTH_HEADER.rsplit(' ').next().unwrap());
    dir
}

/// Starts a live capture with the console on port 9477.
fn start_live(net: &Namespace, dir: &TestDir, flags: &str) -> RunningCommand {
    net.listen(dir, &format!("run q.gsql -i tap --listen 9477 --token-file token {flags}"), &[])
}

/// Sends an authorised request, and returns the status code and a reader for the rest of the response.
fn open_stream(request_line: &str, body: &str) -> (u16, BufReader<TcpStream>) {
    let mut stream = TcpStream::connect("127.0.0.1:9477").unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let length = body.len();
    write!(
        stream,
        "{request_line} HTTP/1.0\r\nHost: localhost\r\n{AUTH_HEADER}\r\nContent-Length: {length}\r\n\r\n{body}"
    )
    .unwrap();
    let mut reader = BufReader::new(stream);
    let mut status_line = String::new();
    reader.read_line(&mut status_line).unwrap();
    (status_line[9..12].parse().unwrap(), reader)
}

/// Parses the JSON data of each server-sent event.
fn parse_events(stream: impl BufRead) -> impl Iterator<Item = Value> {
    stream.lines().filter_map(|line| serde_json::from_str(line.unwrap().strip_prefix("data: ")?).ok())
}

/// The response to `POST /api/ask`.
struct AdHocResult {
    rows: Vec<Value>,
    /// The reason that the query was stopped early, or null if it ran to the end.
    cut_short: Value,
}

fn run_ad_hoc_query(query: &str) -> AdHocResult {
    let (_, stream) = open_stream("POST /api/ask", query);
    let events: Vec<_> = parse_events(stream).collect();
    let rows = events.iter().filter_map(|event| event["sheets"][0]["rows"].as_array()).flatten();
    AdHocResult { rows: rows.cloned().collect(), cut_short: events.last().unwrap()["cut_short"].clone() }
}

#[test]
fn unauthorised_cross_origin_and_invalid_requests_are_rejected() {
    let Some(net) = Namespace::enter() else { return };
    let dir = dir_with_token();
    let wireql = start_live(&net, &dir, "");
    let status = |line: &str, headers: &[&str]| send_request(line, headers, "").status;
    assert_eq!(status("POST /api/ask", &[]), 401);
    assert_eq!(status("POST /api/ask", &["Authorization: Bearer 0123456789abcdeg"]), 401);

    for line in ["GET /", "GET /healthz", "GET /metrics", "GET /api/state", "GET /api/events", "POST /api/ask"] {
        for foreign_header in
            ["Origin: http://evil.example", "Origin: null", "Origin: http://127.0.0.1:80", "Sec-Fetch-Site: cross-site"]
        {
            assert_eq!(status(line, &[AUTH_HEADER, foreign_header]), 403, "{line} {foreign_header}");
        }
        assert_eq!(status(line, &["Host: rebound.example:9477"]), 403, "{line}");
    }
    assert_eq!(status("GET /api/state", &["Origin: http://127.0.0.1:9477"]), 200);

    assert_eq!(status("PUT /", &[]), 405);
    for line in ["GET /api/ask", "GET /api/captures/../token", "GET /api/rows/9"] {
        assert_eq!(status(line, &[]), 404, "{line}");
    }
    assert!(send_request("GET /", &[], "").head.contains("content-security-policy: default-src 'none'"));

    // A body may have at most 64 KiB, and the headers at most 16 KiB.
    assert_eq!(open_stream("POST /api/ask", &" ".repeat((64 << 10) + 1)).0, 413);
    assert_eq!(open_stream(&format!("GET /{}", "x".repeat(17 << 10)), "").0, 431);

    // An ad hoc query may not define an alert or read a table from a file.
    for query in
        ["ALERT a: SELECT srcIP FROM IP", "TABLE t (word) FROM 'token'; SELECT srcIP FROM IP WHERE interface IN t"]
    {
        let response = send_request("POST /api/ask", &[AUTH_HEADER], query);
        assert!(response.status == 400 && response.body.contains("ad hoc query cannot"), "{}", response.body);
    }
    wireql.stop("TERM");
}

#[test]
fn stalled_clients_cause_no_packet_loss_and_ad_hoc_queries_are_limited_in_number_and_time() {
    let Some(net) = Namespace::enter() else { return };
    let dir = dir_with_token();
    let mut wireql = start_live(&net, &dir, "--ask-time 4s");
    let mut idle_client = TcpStream::connect("127.0.0.1:9477").unwrap();
    let _stalled_clients: Vec<_> = (0..20).map(|_| open_stream("GET /api/events", "")).collect();
    let queries: [_; 5] =
        std::array::from_fn(|_| open_stream("POST /api/ask", "SELECT count(*) FROM IP GROUP BY time"));
    assert_eq!(queries.each_ref().map(|(status, _)| *status), [200, 200, 200, 200, 429]);
    net.send(packets_from_sources(100, 300));
    assert_eq!(await_frames(&mut wireql, 30_000).len(), 100);
    let [(_, first_query), ..] = queries;
    assert!(parse_events(first_query).last().unwrap()["cut_short"].as_str().unwrap().contains("--ask-time"));
    // The server must close a connection on which no request arrives.
    idle_client.set_read_timeout(Some(TIMEOUT)).unwrap();
    idle_client.read_to_end(&mut Vec::new()).unwrap();
    let output = wireql.stop("TERM");
    assert_eq!([output.packets("processed"), output.packets("seen")], [30_000; 2]);
}

#[test]
fn api_serves_the_results_of_a_file_and_ad_hoc_queries_have_memory_and_row_limits() {
    let Some(_net) = Namespace::enter() else { return };
    let dir = dir_with_token();
    let packets: Vec<_> =
        (0..200_000).map(|n| Packet::tcp(START + i64::from(n / 100_000) * SECOND, host(n), host(1))).collect();
    dir.write("in", pcap(&packets));
    let mut wireql = dir.start(
        "query -r in --listen 9477 --token-file token --ask-memory 8MiB",
        &["SELECT time, count(*) AS n FROM IP GROUP BY time"],
    );
    wireql.stderr.wait_for("the console stays up");
    let get_json = |path: &str| serde_json::from_str::<Value>(&get(path).1).unwrap();
    let state = get_json("/api/state");
    assert_eq!(state["has_ended"], json!(true));
    assert_eq!(state["metrics"]["wireql_packets_total"]["processed"], json!(2e5));
    let bins = state["traffic"]["bins"].as_array().unwrap();
    assert_eq!(bins.iter().map(|bin| bin[1].as_u64().unwrap()).sum::<u64>(), 200_000);
    assert_eq!(get_json("/api/rows/0")["rows"][1]["cells"], json!([START / SECOND + 1, 100_000]));
    assert_eq!(get_json("/api/plan")["outputs"].as_array().unwrap().len(), 1);

    let small = run_ad_hoc_query("SELECT count(*) FROM IP WHERE srcIP < 127.0.0.10");
    assert_eq!(small.rows[0]["cells"], json!([10]));
    assert_eq!(small.rows[0]["quality"], json!("exact"));
    assert_eq!(small.cut_short, Value::Null);

    let over_memory = run_ad_hoc_query("SELECT srcIP, count(*) AS n FROM IP GROUP BY srcIP ORDER BY n DESC LIMIT 1");
    assert_ne!(over_memory.rows[0]["quality"], "exact");

    let over_row_limit = run_ad_hoc_query("SELECT srcIP FROM IP");
    assert_eq!(over_row_limit.rows.len(), 10_000);
    assert!(over_row_limit.cut_short.as_str().unwrap().contains("10000 rows"), "{}", over_row_limit.cut_short);
    assert_eq!(wireql.stop("TERM").column_sum("n"), 200_000);
}

#[test]
fn top_displays_a_local_interface_and_a_remote_console_over_tls() {
    let Some(net) = Namespace::enter().filter(|_| has_program("tmux") && has_program("openssl")) else { return };
    let dir = dir_with_token();
    dir.shell(CERTIFICATES);
    let wireql = start_live(&net, &dir, "--tls-cert server.pem --tls-key server.key");
    let tmux =
        |arguments: &str| String::from_utf8(dir.shell(&format!("tmux -u -f /dev/null -S socket {arguments}"))).unwrap();
    // Runs `wireql top` in tmux until the screen shows the expected text, then quits it and returns its exit code.
    let run_top = |run_id: usize, flags: &str, expected_text: &str| {
        // The tmux server exits with its only command, and `timeout` ends `top` even if the test fails.
        tmux(&format!(
            "new -d -x 100 -y 30 'timeout --foreground 90 {BINARY} top {flags}; echo $? >code{run_id}; head -c1'"
        ));
        wait_until(expected_text, || {
            net.send((0..100).map(|_| Packet::tcp(0, host(66), host(80))));
            tmux("capture-pane -pJ").contains(expected_text)
        });
        tmux("send-keys q");
        let code = dir.wait_for_json_lines(&format!("code{run_id}"), 1).remove(0);
        tmux("kill-server");
        wait_until("tmux to end", || std::os::unix::net::UnixStream::connect(dir.path("socket")).is_err());
        code
    };
    assert_eq!(run_top(0, "-i tap", "127.0.0.66"), 0);
    assert_eq!(run_top(1, "https://127.0.0.1:9477 --ca ca.pem", "127.0.0.66"), 0);
    assert_eq!(run_top(2, "https://127.0.0.1:9477 --ca other.pem", "certificate"), 1);
    wireql.stop("TERM");
}
