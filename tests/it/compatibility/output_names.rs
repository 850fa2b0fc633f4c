//! Checks the released names that other programs read: `--stats` fields, event and syslog fields, metrics and the API.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;

use serde_json::Value;
use wireql_traffic::packets::{Packet, SECOND, START, heavy_flow_traffic, host, pcap};
use wireql_traffic::payloads::{
    DNS_QUERY, Flow, IPFIX, NETFLOW9, client_hello, data_set, dns_message, export_packet, flow_datagram, netflow5,
    template_sets, udp_packet,
};

use super::fixtures::{run, start, stored_text};
use super::live_run::{send_and_wait, start_live, wait_for_console};
use super::names::Names;
use crate::support::command::{TIMEOUT, TestDir, wait_until};
use crate::support::http::{Response, get, send_request};
use crate::support::namespace::Namespace;

const TOKEN: &str = "a-token-for-the-tests";
/// Replays the capture that [`replay_directory`] writes.
const REPLAY: &str = "run q.gsql -r in.pcap --threads 1 --events events --captures captures --flow-allow 127.0.0.100";

/// Returns packets that give every derived stream a row, and that cause its parser anomalies.
fn stream_packets() -> Vec<Packet> {
    let segment =
        |port, payload: Vec<u8>| Packet { ports: (port, 443), payload, ..Packet::tcp(START, host(1), host(2)) };
    let hello = client_hello("example.com", 32, 1000);
    let flow = Flow { destination: 2, packets: 1, age_ms: 0, duration_ms: 0 };
    vec![
        udp_packet(host(1), host(2), (40_000, 53), dns_message(DNS_QUERY, "example.com", &[])),
        udp_packet(host(1), host(2), (40_000, 53), vec![0xff; 30]),
        segment(1, hello.clone()),
        segment(2, hello[..60].into()),
        segment(3, b"GET / HTTP/1.1\r\nHost: example.com\r\n\r\n".into()),
        export_packet(0, netflow5(0, 1, &[flow])),
        // The sequence number skips ahead.
        export_packet(0, netflow5(9, 1, &[flow])),
        // The first record comes before its template. The second has no sampling rate and is an hour old.
        export_packet(0, flow_datagram(NETFLOW9, 1, 0, &[data_set(NETFLOW9, 1, 0, &[flow])])),
        export_packet(0, flow_datagram(IPFIX, 1, 0, &template_sets(IPFIX))),
        export_packet(0, flow_datagram(IPFIX, 1, 0, &[data_set(IPFIX, 1, 0, &[Flow { age_ms: 3_600_000, ..flow }])])),
        // This exporter is outside `--flow-allow`.
        udp_packet(host(102), host(101), (50_000, 2055), netflow5(0, 1, &[flow])),
    ]
}

fn replay_directory() -> TestDir {
    let directory = TestDir::with_file("q.gsql", stored_text("names/replay.gsql"));
    let mut packets = stream_packets();
    packets.extend(heavy_flow_traffic());
    // This DNS message is four minutes late.
    packets.push(packets[0].clone());
    directory.write("in.pcap", pcap(&packets));
    directory
}

/// Adds the fields of the events in the file `events`, each under the name of its alert.
fn add_events(names: &mut Names, directory: &TestDir) {
    for mut event in directory.json_lines("events") {
        let alert = event["alert"].as_str().unwrap().to_owned();
        // The reason for a failed action is an error message, and not one of a fixed set.
        if alert == "wireql_action_failed"
            && let Some(reason) = event.get_mut("reason")
        {
            *reason = Value::Null;
        }
        names.add_json(&format!("event {alert}"), &event);
    }
}

/// Adds the type of every metric, and every series with its label.
fn add_metrics(names: &mut Names) {
    for line in get("/metrics").1.lines() {
        if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
            names.add(format!("metric {name_and_type}"));
        } else if !line.starts_with('#') {
            names.add(format!("metric {}", line.rsplit_once(' ').unwrap().0));
        }
    }
}

#[test]
fn stats_fields_and_event_fields_are_kept() {
    let directory = replay_directory();
    let mut names = Names::default();
    names.add_json("--stats", &run(&directory, REPLAY, &[]).stats);
    add_events(&mut names, &directory);

    // The next two runs shed load and run short of memory, which gives system events and inexact rows.
    let mut packets = heavy_flow_traffic();
    packets.extend((0..60_000).map(|source| Packet::tcp(START + 240 * SECOND, host(source), host(2))));
    packets.extend((0..60).map(|second| Packet::tcp(START + (300 + second) * SECOND, host(1), host(2))));
    directory.write("overload.pcap", pcap(&packets));
    let alert = "ALERT sources: SELECT srcIP, count(*) AS n FROM TCP GROUP BY time/10, srcIP ORDER BY n DESC LIMIT 1";
    for limit in ["--budget 50", "--memory 1MiB"] {
        let done = run(&directory, &format!("query -r overload.pcap --threads 1 --events events {limit}"), &[alert]);
        names.add_json("rows", &Value::Array(done.rows()));
        add_events(&mut names, &directory);
    }
    names.assert_contains_released("stats-and-events.txt");
}

/// Adds the names in a syslog message: the SD-IDs, the `name=value` pairs, and the fields of a JSON body.
fn add_syslog_fields(names: &mut Names, origin: &str, message: &str) {
    if let Some(body_start) = message.find("{\"") {
        names.add_json(origin, &serde_json::from_str(&message[body_start..]).unwrap());
    }
    for element in message.split('[').skip(1).filter(|element| element.starts_with(char::is_alphabetic)) {
        names.add(format!("{origin} [{}]", element.split(' ').next().unwrap()));
    }
    for word in message.split([' ', '|']) {
        if let Some((name, _)) = word.split_once('=') {
            names.add(format!("{origin} {name}"));
        }
    }
}

#[test]
fn syslog_fields_are_kept() {
    // The run gives two messages, which fit in the socket's queue. The payload does not fit in a message.
    let alert = "ALERT sample (key = (srcIP), clear = 1s, message = '{srcIP} was seen'):
        SELECT srcIP, destIP, srcPort, destPort, payload FROM UDP";
    let packets =
        [udp_packet(host(1), host(2), (1, 2), vec![b'x'; 3000]), Packet::tcp(START + 9 * SECOND, host(1), host(2))];
    let mut names = Names::default();
    for options in ["body=text", "format=rfc5424", "format=rfc3164", "format=rfc5424&body=json", "body=cef"] {
        let directory = TestDir::with_file("in.pcap", pcap(&packets));
        let socket = UnixDatagram::bind(directory.path("log")).unwrap();
        let done = run(&directory, &format!("query -r in.pcap --threads 1 --syslog unix://log?{options}"), &[alert]);
        names.add_json("--stats", &serde_json::json!({"syslog": done.stats["syslog"]}));

        socket.set_nonblocking(true).unwrap();
        let mut buffer = [0; 4096];
        while let Ok(length) = socket.recv(&mut buffer) {
            add_syslog_fields(&mut names, options, std::str::from_utf8(&buffer[..length]).unwrap());
        }
    }
    names.assert_contains_released("syslog.txt");
}

/// Adds a route's status and the fields of its JSON response, and returns that response.
fn add_route(names: &mut Names, route: &str, path: &str) -> Value {
    let (status, body) = get(path);
    names.add(format!("GET {route} {status}"));
    let response = serde_json::from_str(&body).unwrap_or_default();
    names.add_json(&format!("GET {route}"), &response);
    response
}

/// Adds the names and the fields of the server-sent events in `body`.
fn add_server_sent_events(names: &mut Names, route: &str, body: &str) {
    let mut event = "";
    for line in body.lines() {
        if let Some(name) = line.strip_prefix("event: ") {
            event = name;
        } else if let Some(data) = line.strip_prefix("data: ") {
            names.add_json(&format!("{route} event {event}"), &serde_json::from_str(data).unwrap());
        }
    }
}

/// Returns the response of `/api/events` up to the end of its first event. The stream itself does not end.
fn first_state_event() -> String {
    let mut stream = TcpStream::connect("127.0.0.1:9477").unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(b"GET /api/events HTTP/1.0\r\nHost: 127.0.0.1:9477\r\n\r\n").unwrap();
    let mut reader = BufReader::new(stream);
    let mut response = String::new();
    while !response.ends_with("\n\n") && reader.read_line(&mut response).unwrap() > 0 {}
    response
}

#[test]
fn routes_and_their_json_fields_are_kept() {
    let Some(_namespace) = Namespace::enter() else { return };
    let directory = replay_directory();
    directory.write("token", TOKEN);
    let _running = start(&directory, REPLAY, &["--listen", "9477", "--token-file", "token"]);
    wait_for_console();
    wait_until("the end of the capture", || get("/api/state").1.contains(r#""has_ended":true"#));

    let mut names = Names::default();
    add_metrics(&mut names);
    for path in ["/", "/healthz", "/metrics", "/api/no-such-route"] {
        add_route(&mut names, path, path);
    }
    let plan = add_route(&mut names, "/api/plan", "/api/plan");
    for index in 0..plan["outputs"].as_array().map_or(0, Vec::len) {
        add_route(&mut names, "/api/rows/N", &format!("/api/rows/{index}"));
    }
    let state = add_route(&mut names, "/api/state", "/api/state");
    for alert in state["alerts"].as_array().into_iter().flatten() {
        add_route(&mut names, "/api/alerts/ID", &format!("/api/alerts/{}", alert["id"].as_str().unwrap_or_default()));
        if let Some(capture) = alert["facts"]["capture"].as_str() {
            wait_until("the alert's pcap", || directory.path("captures").join(capture).exists());
            // The body is not text, so only the head is requested.
            let Response { status, .. } = send_request(&format!("HEAD /api/captures/{capture}"), &[], "");
            names.add(format!("HEAD /api/captures/NAME {status}"));
        }
    }
    add_server_sent_events(&mut names, "GET /api/events", &first_state_event());

    let authorization = format!("Authorization: Bearer {TOKEN}");
    let Response { status, body, .. } = send_request("POST /api/ask", &[&authorization], "SELECT count(*) FROM IP");
    names.add(format!("POST /api/ask {status}"));
    add_server_sent_events(&mut names, "POST /api/ask", &body);
    let Response { status, body, .. } =
        send_request("POST /api/ask", &[&authorization], "SELECT no_such_field FROM IP");
    names.add_json(&format!("POST /api/ask {status}"), &serde_json::from_str(&body).unwrap_or_default());
    names.assert_contains_released("api-and-metrics.txt");
}

#[test]
fn names_of_a_live_run_are_kept() {
    let Some(namespace) = Namespace::enter() else { return };
    let directory = TestDir::with_file("q.gsql", "ALERT seen (key = (destIP), to = (hook)): SELECT destIP FROM TCP");
    directory.write("protected", "127.0.0.9\n");
    let flags = "run q.gsql --threads 1 --lateness 200ms --events events --never-act-on protected \
                 --program hook=false --action-retries 0";
    let running = start_live(&namespace, &directory, flags, &[]);
    send_and_wait(&namespace, vec![Packet::tcp(0, host(1), host(2)), Packet::tcp(0, host(1), host(9))]);
    // The events are the two raises and the action's failure.
    directory.wait_for_json_lines("events", 3);
    // The metrics are published periodically, so they can lag behind the events.
    wait_until("the action's metrics", || get("/metrics").1.contains(r#""hook""#));

    let mut names = Names::default();
    add_metrics(&mut names);
    add_events(&mut names, &directory);
    names.add_json("--stats", &running.stop("TERM").stats);
    names.assert_contains_released("live.txt");
}

#[cfg(feature = "cluster")]
#[test]
fn names_of_a_cluster_are_kept() {
    let Some(namespace) = Namespace::enter() else { return };
    let Some(_nats) = crate::cluster::nats::Nats::start(&namespace, "") else { return };
    let directory = TestDir::with_file("q.gsql", "ALERT counted: SELECT count(*) AS n FROM TCP GROUP BY time");
    // `west` never starts, so windows are sealed without it. `north` is not in `--sensors`, so it is refused.
    directory.write("in.pcap", pcap(&[Packet::tcp(START, host(1), host(2))]));
    for sensor in ["north", "east"] {
        run(&directory, "sensor q.gsql -r in.pcap --threads 1 --sensor", &[sensor]);
    }
    let flags = "aggregate q.gsql --threads 1 --sensors east,west --events events";

    // With a long grace period, the aggregator keeps running and serving its metrics.
    let mut names = Names::default();
    let running = start(&directory, flags, &["--grace", "1h", "--listen", "9477"]);
    wait_for_console();
    wait_until("the sensors' metrics", || get("/metrics").1.contains(r#""west""#));
    add_metrics(&mut names);
    running.stop("TERM");

    let done = run(&directory, flags, &["--grace", "200ms"]);
    names.add_json("--stats", &done.stats);
    names.add_json("rows", &Value::Array(done.rows()));
    add_events(&mut names, &directory);
    names.assert_contains_released("cluster.txt");
}
