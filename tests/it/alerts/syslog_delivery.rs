//! Tests the syslog transports, the message formats and the spool against a real rsyslog.

use serde_json::{Value, json};
use wireql_traffic::packets::{Packet, START, host, pcap};

use crate::support::command::{BINARY, TestDir, wait_until};
use crate::support::namespace::Namespace;
use crate::support::rsyslog::Rsyslog;

/// Contains the delimiters of every message format, a forged frame header and invalid UTF-8.
const HOSTILE_PAYLOAD: &[u8] = b"a\"] x=\"|\\\n7 <1>\xff";
/// `HOSTILE_PAYLOAD` as wireql prints it, before any escaping that the message format adds.
const HOSTILE_AS_TEXT: &str = r#"a"] x="|\\x0a7 <1>\xff"#;
const PAYLOAD_ALERT: &str = "ALERT odd (severity = critical): SELECT srcIP, payload, len FROM TCP";
const PER_PACKET_ALERT: &str = "ALERT each: SELECT srcPort FROM TCP";

fn dir_with_hostile_packet() -> TestDir {
    TestDir::with_file(
        "in",
        pcap(&[Packet { payload: HOSTILE_PAYLOAD.into(), ..Packet::tcp(START, host(1), host(2)) }]),
    )
}

/// Builds one packet for each source port. The port identifies the packet in the resulting alert.
fn packets_from_ports(ports: std::ops::Range<u16>) -> impl Iterator<Item = Packet> {
    ports.map(|port| Packet { ports: (port, 80), ..Packet::tcp(0, host(1), host(2)) })
}

/// Returns the numeric value of a structured data parameter from every message that has it.
fn numeric_params(messages: &[Value], element: &str, name: &str) -> Vec<u64> {
    messages.iter().filter_map(|message| message["data"][element][name].as_str()?.parse().ok()).collect()
}

/// Checks the message that `PAYLOAD_ALERT` produces for `HOSTILE_PAYLOAD` in the given format and body.
fn assert_payload_alert(message: &Value, format: &str, body: &str, label: &str) {
    assert_eq!([&message["app"], &message["facility"], &message["severity"]], ["wireql", "local0", "crit"], "{label}");
    let text = message["text"].as_str().unwrap().trim();
    match (body, format) {
        ("text", "format=rfc5424") => {
            let expected = json!({"srcIP": "127.0.0.1", "payload": HOSTILE_AS_TEXT, "len": "70"});
            assert_eq!(message["data"]["wireql@32473"], expected, "{label}");
        }
        ("text", _) => {
            let expected = r#"alert="odd" event_time="2023-11-14T22:14:00.000000Z" sequence="1" srcIP="127.0.0.1" payload="a\"] x=\"|\\\\x0a7 <1>\\xff" len="70""#;
            assert_eq!(text, expected, "{label}");
        }
        ("json", _) => {
            let object: Value = serde_json::from_str(text).unwrap();
            let fields = ["alert", "payload", "len", "sequence"].map(|name| object[name].clone());
            assert_eq!(fields, [json!("odd"), json!(HOSTILE_AS_TEXT), json!(70), json!(1)], "{label}");
        }
        _ => {
            let fields = r#"|odd|odd|8|rt=1700000040000 sequence=1 src=127.0.0.1 payload=a"] x\="|\\\\x0a7 <1>\\xff len=70 msg=odd"#;
            assert!(text.starts_with("CEF:0|wireql|wireql|") && text.contains(fields), "{label}: {text}");
        }
    }
}

#[test]
fn every_transport_and_format_delivers_the_fields_with_correct_escaping() {
    let Some(rsyslog) = Namespace::enter().and_then(|net| Rsyslog::start(&net)) else { return };
    let dir = dir_with_hostile_packet();
    let tls_url = format!("tls://127.0.0.1?{}", rsyslog.tls_options("ca.pem"));
    let unix_url = format!("unix://{}?", rsyslog.dir.path("log").display());
    let mut sent = 0;
    for url in ["udp://127.0.0.1?", "tcp://127.0.0.1?", "tcp://127.0.0.1?framing=octets", &tls_url, &unix_url] {
        let formats = if url == unix_url { &[""][..] } else { &["format=rfc5424", "format=rfc3164"] };
        for format in formats {
            for body in ["text", "json", "cef"] {
                dir.run("query -r in --syslog", &[&format!("{url}&{format}&body={body}"), PAYLOAD_ALERT]);
                sent += 1;
                let messages = rsyslog.messages(sent);
                let label = format!("{url} {format} {body}");
                assert_eq!(messages.len(), sent, "{label}");
                assert_payload_alert(&messages[sent - 1], format, body, &label);
            }
        }
    }
}

#[test]
fn oversized_message_omits_entire_fields_to_fit_the_size_limit() {
    let Some(_net) = Namespace::enter() else { return };
    let receiver = std::net::UdpSocket::bind("127.0.0.1:514").unwrap();
    let dir =
        TestDir::with_file("in", pcap(&[Packet { payload: vec![b'"'; 300], ..Packet::tcp(START, host(1), host(2)) }]));
    for options in ["", "format=rfc3164", "body=json", "body=cef"] {
        dir.run("query -r in --syslog", &[&format!("udp://127.0.0.1?size=480&{options}"), PAYLOAD_ALERT]);
        let mut buffer = [0; 4096];
        let length = receiver.recv(&mut buffer).unwrap();
        let text = std::str::from_utf8(&buffer[..length]).unwrap();
        assert!(length <= 480, "{text}");
        // The field `len`, whose value is 354, follows the omitted payload and must still be present.
        assert!(text.contains("354"), "{text}");
        assert!(text.contains("omitted_fields") && !text.contains("payload"), "{text}");
    }
}

#[test]
fn client_and_server_each_reject_an_invalid_certificate() {
    let Some(rsyslog) = Namespace::enter().and_then(|net| Rsyslog::start(&net)) else { return };
    let without_client_cert = format!("ca={}", rsyslog.dir.path("ca.pem").display());
    for (host, options, expected_error) in [
        ("127.0.0.1", rsyslog.tls_options("other.pem"), "UnknownIssuer"),
        ("localhost", rsyslog.tls_options("ca.pem"), "not valid for name"),
        ("127.0.0.1", rsyslog.tls_options("conf"), "no certificate in PEM form"),
        // The server rejects this client. The last assertion checks that the alert did not arrive.
        ("127.0.0.1", without_client_cert, ""),
    ] {
        let output = dir_with_hostile_packet()
            .start("query -r in --syslog", &[&format!("tls://{host}?{options}"), PAYLOAD_ALERT])
            .finish();
        assert!(
            expected_error.is_empty() || (output.code == Some(2) && output.stderr.contains(expected_error)),
            "{}",
            output.stderr
        );
    }
    dir_with_hostile_packet().run("query -r in --syslog udp://127.0.0.1", &[PER_PACKET_ALERT]);
    assert!(rsyslog.messages(1).iter().all(|message| message["id"] == "each"));
}

#[test]
fn spooled_alerts_are_delivered_in_order_after_an_outage_and_a_kill() {
    let Some(net) = Namespace::enter() else { return };
    for is_tls in [false, true] {
        let Some(mut rsyslog) = Rsyslog::start(&net) else { return };
        let url = if is_tls {
            format!("tls://127.0.0.1?{}", rsyslog.tls_options("ca.pem"))
        } else {
            "tcp://127.0.0.1".into()
        };
        let dir = TestDir::new();
        let flags = format!("query -i tap --threads 1 --state state --syslog {url}");
        let mut wireql = net.listen(&dir, &flags, &[PER_PACKET_ALERT]);
        net.send(packets_from_ports(0..10));
        rsyslog.messages(10);
        rsyslog.stop();
        net.send(packets_from_ports(10..200));
        wireql.stderr.wait_for("alerts for it will wait");
        rsyslog.resume();
        rsyslog.messages(200);

        // During a second outage, wireql is killed once and stopped once.
        rsyslog.stop();
        net.send(packets_from_ports(200..300));
        wireql.stdout.wait_for("\"srcPort\":299");
        wireql.process.signal("KILL");
        wireql.finish();
        let wireql = net.listen(&dir, &flags, &[PER_PACKET_ALERT]);
        net.send(packets_from_ports(300..310));
        assert_eq!(wireql.stop("TERM").stats["syslog"][0]["spooled"], 110);
        rsyslog.resume();
        let _running = net.listen(&dir, &flags, &[PER_PACKET_ALERT]);
        let messages = rsyslog.messages(310);
        assert_eq!(numeric_params(&messages, "wireql@32473", "srcPort"), Vec::from_iter(0..310));
        assert_eq!(numeric_params(&messages, "meta", "sequenceId"), Vec::from_iter(1..=310));
    }
}

#[test]
fn alerts_written_while_the_receivers_host_has_vanished_are_sent_again() {
    let Some(net) = Namespace::enter() else { return };
    for is_tls in [false, true] {
        let Some(mut rsyslog) = Rsyslog::start(&net) else { return };
        let tls_url = format!("tls://127.0.0.1?{}", rsyslog.tls_options("ca.pem"));
        let dir = TestDir::new();
        let url = if is_tls { &tls_url } else { "tcp://127.0.0.1" };
        let mut wireql = net.listen(&dir, "query -i tap --threads 1 --syslog", &[url, PER_PACKET_ALERT]);
        net.send(packets_from_ports(0..10));
        rsyslog.messages(10);

        // Without the loopback interface, wireql learns neither of the receiver's exit nor of its return.
        net.ip("link set lo down");
        net.send(packets_from_ports(10..50));
        wireql.stderr.wait_for("has stopped acknowledging");
        rsyslog.stop();
        net.ip("link set lo up");
        rsyslog.resume();
        let mut ports = numeric_params(&rsyslog.messages(50), "wireql@32473", "srcPort");
        wait_until("the last alert", || {
            ports = numeric_params(&rsyslog.messages(50), "wireql@32473", "srcPort");
            ports.last() == Some(&49)
        });
        // A message is repeated if the outage has swallowed its acknowledgment.
        ports.sort();
        ports.dedup();
        assert_eq!(ports, Vec::from_iter(0..50));
        assert_eq!(wireql.stop("TERM").stats["syslog"][0]["sent"], 50);
    }
}

#[test]
fn damaged_spool_loses_one_message_and_reports_it() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let flags = "query -i tap --threads 1 --state state --syslog tcp://127.0.0.1";
    let mut wireql = net.listen(&dir, flags, &[PER_PACKET_ALERT]);
    net.send(packets_from_ports(100..150));
    wireql.stdout.wait_for("\"srcPort\":149");
    wireql.stop("TERM");
    dir.shell("sed -i 's/srcPort=\"120\"/srcPort=\"121\"/' state/*.spool");

    let Some(rsyslog) = Rsyslog::start(&net) else { return };
    let wireql = net.listen(&dir, flags, &[PER_PACKET_ALERT]);
    let messages = rsyslog.messages(50);
    assert_eq!(numeric_params(&messages, "wireql@32473", "srcPort"), Vec::from_iter((100..120).chain(121..150)));
    assert_eq!(numeric_params(&messages, "wireql@32473", "lost"), [1]);
    assert!(wireql.stop("TERM").stderr.contains("49 messages recovered"));
    dir.shell("test -s state/*.damaged");
}

/// The stored state directory comes from a run that raised two alerts while its receiver was unreachable. A third key
/// was silenced in that run.
#[test]
fn version_1_alert_state_and_spool_are_fully_restored() {
    let Some(net) = Namespace::enter() else { return };
    let Some(rsyslog) = Rsyslog::start(&net) else { return };
    let alert = "ALERT flood (key = (destIP), clear = 1s, remind = false):
        SELECT destIP, count(*) AS n FROM IP GROUP BY time, destIP";
    let dir = TestDir::new();
    dir.shell(concat!("cp -r '", env!("CARGO_MANIFEST_DIR"), "/tests/stored/state-1' state; chmod -R u+w state"));
    let wireql = net.listen(&dir, "query -i tap --lateness 200ms --state state --syslog tcp://127.0.0.1", &[alert]);
    let messages = rsyslog.messages(4);
    wireql.stop("TERM");
    let key_fields = |message: &Value| ["state", "id", "n"].map(|name| message["data"]["wireql@32473"][name].clone());
    let both_alerts = |state| [[state, "e826d1df2a955a5e", "1"], [state, "038cba0cd99101b2", "2"]];
    assert_eq!(
        Vec::from_iter(messages.iter().map(key_fields)),
        [both_alerts("raised"), both_alerts("cleared")].concat()
    );
    assert_eq!(numeric_params(&messages, "meta", "sequenceId"), [1, 2, 3, 4]);
    let listing = String::from_utf8(dir.shell(&format!("'{BINARY}' alerts --state state"))).unwrap();
    assert!(listing.contains("until 2072-08-13T22:05:37Z  127.0.0.6"), "{listing}");
}

#[test]
fn alerts_lost_to_a_full_spool_or_disk_are_counted_and_reported() {
    let Some(net) = Namespace::enter() else { return };
    let Some(mut rsyslog) = Rsyslog::start(&net) else { return };
    rsyslog.stop();
    let dir = TestDir::new();
    let _disk = net.mount_tmpfs(&dir, "state", "16k");
    let flags = "query -i tap --threads 1 --state state --events state/events --spool 256KiB --syslog tcp://127.0.0.1";
    let mut wireql = net.listen(&dir, flags, &[PER_PACKET_ALERT]);
    net.send(packets_from_ports(0..3000));
    wireql.stdout.wait_for("\"srcPort\":2999");
    rsyslog.resume();
    wait_until("the loss report", || rsyslog.messages(1).iter().any(|message| message["id"] == "wireql_loss"));
    let output = wireql.stop("TERM");

    // The spool keeps the oldest alerts, and one message reports how many later alerts were lost.
    let messages = rsyslog.messages(1);
    let ports = numeric_params(&messages, "wireql@32473", "srcPort");
    let lost = numeric_params(&messages, "wireql@32473", "lost");
    let delivered = ports.len() as u64;
    assert!(delivered > 1000, "only {delivered} alerts were delivered");
    assert!(ports.iter().copied().eq(0..delivered), "{ports:?}");
    assert_eq!(lost, [3000 - delivered]);
    assert_eq!(output.stats["syslog"][0]["overflowed"], lost[0]);
    for warning in ["wait only in memory", "is full, so", "cannot write to state/events"] {
        assert!(output.stderr.contains(warning), "{}", output.stderr);
    }

    // The event log has no partial line, and every alert that is not in it is counted.
    let logged = String::from_utf8(dir.shell("cat state/events")).unwrap();
    assert!(logged.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    assert_eq!(logged.lines().count() as u64 + output.stats["alerts"]["unlogged"].as_u64().unwrap(), 3000);
}
