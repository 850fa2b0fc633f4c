//! Tests the console's HTTP behaviour: methods, headers, unknown paths, the order of the checks, and slow clients.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::Value;
use wireql_traffic::packets::{Packet, START, host, pcap};

use crate::support::command::{RunningCommand, TIMEOUT, TestDir, wait_until};
use crate::support::http::{Response, get, send_request};
use crate::support::namespace::Namespace;

const AUTH_HEADER: &str = "Authorization: Bearer 0123456789abcdef";
const FOREIGN_ORIGIN: &str = "Origin: http://other.example";
const COUNT: &str = "SELECT count(*) AS n FROM IP";
const SAVED_CAPTURE: &str = "00000000000000aa.pcapng";
const MAX_BODY_BYTES: usize = 64 << 10;

/// Creates a directory with a query, a token, a capture of three packets, and two files among the alert pcaps.
fn console_dir() -> TestDir {
    let dir = TestDir::with_file("q.gsql", COUNT);
    dir.write("token", AUTH_HEADER.rsplit(' ').next().unwrap());
    dir.write("in", pcap(&[1, 2, 3].map(|source| Packet::tcp(START, host(source), host(9)))));
    std::fs::create_dir(dir.path("captures")).unwrap();
    dir.write(&format!("captures/{SAVED_CAPTURE}"), "saved packets");
    dir.write("captures/other.pcapng", "not an alert pcap");
    dir
}

/// Reads the capture file with the console on `address`, and waits for the end of the file.
fn serve_file(_net: &Namespace, dir: &TestDir, address: &str) -> RunningCommand {
    let mut wireql = dir.start("run q.gsql -r in --token-file token --captures captures --listen", &[address]);
    wireql.stderr.wait_for("the console stays up");
    wireql
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

fn status(request_line: &str, headers: &[&str]) -> u16 {
    send_request(request_line, headers, "").status
}

/// Opens a connection and sends `text`, which need not be a complete request.
fn connect(text: &str) -> TcpStream {
    let mut stream = TcpStream::connect("127.0.0.1:9477").unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn read_until_closed(mut stream: TcpStream) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// Returns the head of an authorised `POST /api/ask`.
fn query_head(content_length: usize) -> String {
    format!("POST /api/ask HTTP/1.1\r\nHost: localhost\r\n{AUTH_HEADER}\r\nContent-Length: {content_length}\r\n\r\n")
}

#[test]
fn head_returns_the_headers_of_get_and_no_body() {
    let Some(net) = Namespace::enter() else { return };
    let dir = console_dir();
    let wireql = serve_file(&net, &dir, "9477");
    for (path, content_type) in [
        ("/", "text/html; charset=utf-8"),
        ("/index.html", "text/html; charset=utf-8"),
        ("/console.css", "text/css; charset=utf-8"),
        ("/icon.svg", "image/svg+xml"),
        ("/main.js?ignored=%zz", "text/javascript; charset=utf-8"),
        ("/healthz", "text/plain; charset=utf-8"),
        ("/api/plan", "application/json"),
        ("/api/rows/0", "application/json"),
        (&format!("/api/captures/{SAVED_CAPTURE}"), "application/x-pcapng"),
    ] {
        let get = send_request(&format!("GET {path}"), &[], "");
        let head = send_request(&format!("HEAD {path}"), &[], "");
        for response in [&get, &head] {
            assert_eq!(response.status, 200, "{path}");
            assert_eq!(header(response, "content-type"), Some(content_type), "{path}");
            assert_eq!(header(response, "content-length"), Some(&*get.body.len().to_string()), "{path}");
        }
        assert_eq!(head.body, "", "{path}");
    }

    // The event stream has no end, so it has no length.
    let events = send_request("HEAD /api/events", &[], "");
    assert_eq!(header(&events, "content-type"), Some("text/event-stream"));
    assert_eq!(header(&events, "content-length"), None);
    assert_eq!(events.body, "");
    wireql.stop("TERM");
}

#[test]
fn every_response_has_the_security_headers_and_every_error_is_json() {
    let Some(net) = Namespace::enter() else { return };
    let dir = console_dir();
    let wireql = serve_file(&net, &dir, "9477");
    for (expected_status, response) in [
        (200, send_request("GET /", &[], "")),
        (200, send_request("GET /metrics", &[], "")),
        (200, send_request("POST /api/ask", &[AUTH_HEADER], COUNT)),
        (400, send_request("POST /api/ask", &[AUTH_HEADER], "SELECT")),
        (401, send_request("POST /api/ask", &[], "")),
        (403, send_request("GET /", &[FOREIGN_ORIGIN], "")),
        (404, send_request("GET /nothing", &[], "")),
        (405, send_request("DELETE /api/state", &[], "")),
    ] {
        let head = &response.head;
        assert_eq!(response.status, expected_status, "{head}");
        assert_eq!(header(&response, "cache-control"), Some("no-store"), "{head}");
        assert!(head.contains("content-security-policy: default-src 'none'"), "{head}");
        assert_eq!(header(&response, "cross-origin-resource-policy"), Some("same-origin"), "{head}");
        assert_eq!(header(&response, "referrer-policy"), Some("same-origin"), "{head}");
        assert_eq!(header(&response, "x-content-type-options"), Some("nosniff"), "{head}");
        assert_eq!(header(&response, "www-authenticate"), (expected_status == 401).then_some("bearer"), "{head}");
        if expected_status != 200 {
            assert_eq!(header(&response, "content-type"), Some("application/json"), "{head}");
            assert!(serde_json::from_str::<Value>(&response.body).unwrap()["error"].is_string(), "{}", response.body);
        }
    }
    wireql.stop("TERM");
}

#[test]
fn paths_must_match_exactly_and_only_alert_pcaps_are_served() {
    let Some(net) = Namespace::enter() else { return };
    let dir = console_dir();
    let wireql = serve_file(&net, &dir, "9477");
    assert_eq!(get(&format!("/api/captures/{SAVED_CAPTURE}")), (200, "saved packets".into()));
    for path in [
        "*",
        "//",
        "/API/state",
        "/api/state/",
        "/api/rows/",
        "/api/rows/0/",
        "/api/rows/x",
        "/api/rows/%30",
        "/api/rows/%ff",
        "/api/alerts/none",
        "/api/captures/other.pcapng",
        "/api/captures/00000000000000bb.pcapng",
        "/api/captures/00000000000000aa%2Epcapng",
    ] {
        assert_eq!(get(path).0, 404, "{path}");
    }
    wireql.stop("TERM");
}

#[test]
fn origin_method_token_and_path_are_checked_in_that_order() {
    let Some(net) = Namespace::enter() else { return };
    let dir = console_dir();
    let wireql = serve_file(&net, &dir, "0.0.0.0:9477");
    for path in ["/nothing", "*", "/api/rows/9"] {
        assert_eq!(status(&format!("POST {path}"), &[FOREIGN_ORIGIN]), 403, "{path}");
        assert_eq!(status(&format!("POST {path}"), &[]), 405, "{path}");
        assert_eq!(status(&format!("GET {path}"), &[]), 401, "{path}");
        assert_eq!(status(&format!("GET {path}"), &[AUTH_HEADER]), 404, "{path}");
    }
    assert_eq!(status("PUT /api/ask", &[AUTH_HEADER]), 405);
    assert_eq!(status("GET /api/ask", &[]), 401);
    assert_eq!(status("GET /api/ask", &[AUTH_HEADER]), 404);

    let capture = format!("/api/captures/{SAVED_CAPTURE}");
    for path in ["/metrics", "/api/state", "/api/events", "/api/plan", "/api/rows/0", "/api/alerts/1", &capture] {
        assert_eq!(status(&format!("GET {path}"), &[]), 401, "{path}");
        assert_eq!(status(&format!("HEAD {path}"), &[]), 401, "{path}");
    }
    for path in ["/", "/main.js", "/healthz"] {
        assert_eq!(status(&format!("GET {path}"), &[]), 200, "{path}");
    }
    wireql.stop("TERM");
}

#[test]
fn links_from_other_sites_and_other_host_names_with_the_token_are_allowed() {
    let Some(net) = Namespace::enter() else { return };
    let dir = console_dir();
    let wireql = serve_file(&net, &dir, "9477");
    assert_eq!(status("GET /", &["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"]), 200);
    assert_eq!(status("GET /", &["Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: iframe"]), 403);
    assert_eq!(status("GET /api/plan", &["Host: proxy.example", AUTH_HEADER]), 200);
    assert_eq!(status("GET /api/plan", &["Host: proxy.example"]), 403);
    assert_eq!(status("GET /api/plan", &["Host: [::1]:9477"]), 200);
    wireql.stop("TERM");
}

#[test]
fn query_of_the_maximum_size_streams_rows_and_then_an_end_event() {
    let Some(net) = Namespace::enter() else { return };
    let dir = console_dir();
    let wireql = serve_file(&net, &dir, "9477");
    let padded_query = COUNT.to_owned() + &" ".repeat(MAX_BODY_BYTES - COUNT.len());
    let response = send_request("POST /api/ask", &[AUTH_HEADER], &padded_query);
    assert_eq!(header(&response, "content-type"), Some("text/event-stream"));
    assert!(response.body.starts_with("event: rows\ndata: {"), "{}", response.body);
    assert!(response.body.contains(r#""cells":[3]"#), "{}", response.body);
    assert!(response.body.ends_with("}\n\nevent: end\ndata: {\"cut_short\":null}\n\n"), "{}", response.body);
    wireql.stop("TERM");
}

#[test]
fn capture_from_a_pipe_cannot_be_queried() {
    let Some(_net) = Namespace::enter() else { return };
    let dir = console_dir();
    let mut wireql = dir.start("run q.gsql -r - --token-file token --listen 9477", &[]);
    wireql.process.0.stdin.take().unwrap().write_all(&std::fs::read(dir.path("in")).unwrap()).unwrap();
    wireql.stderr.wait_for("the console stays up");
    assert_eq!(send_request("POST /api/ask", &[AUTH_HEADER], COUNT).status, 409);
    wireql.stop("TERM");
}

#[test]
fn ad_hoc_query_is_cancelled_when_its_client_disconnects() {
    let Some(net) = Namespace::enter() else { return };
    let dir = console_dir();
    dir.write("live.gsql", "SELECT count(*) AS n FROM IP GROUP BY time");
    let wireql = net.listen(&dir, "run live.gsql -i tap --token-file token --listen 9477", &[]);
    let is_query_running = || {
        let thread_names = dir.shell(&format!("cat /proc/{}/task/*/comm || true", wireql.process.0.id()));
        String::from_utf8(thread_names).unwrap().contains("question")
    };
    let query = "SELECT count(*) AS n FROM IP GROUP BY time";
    let client = connect(&(query_head(query.len()) + query));
    wait_until("the query to start", is_query_running);
    drop(client);
    wait_until("the query to end", || !is_query_running());
    wireql.stop("TERM");
}

#[test]
fn slow_requests_time_out_and_release_their_connection_slots() {
    const MAX_CONNECTIONS: usize = 128;
    const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

    let Some(net) = Namespace::enter() else { return };
    let dir = console_dir();
    let wireql = serve_file(&net, &dir, "9477");
    let started = Instant::now();
    let unfinished_body = connect(&(query_head(COUNT.len()) + "SELECT"));
    let unfinished_heads: Vec<_> = (1..MAX_CONNECTIONS).map(|_| connect("GET / HTTP/1.1\r\n")).collect();

    // Every slot is in use, so this request is not answered until another request times out.
    assert_eq!(get("/healthz").0, 200);
    assert!(started.elapsed() >= REQUEST_TIMEOUT);
    assert!(read_until_closed(unfinished_body).starts_with("HTTP/1.1 408"));
    for stream in unfinished_heads {
        assert_eq!(read_until_closed(stream), "");
    }
    wireql.stop("TERM");
}
