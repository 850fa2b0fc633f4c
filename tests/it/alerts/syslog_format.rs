//! Tests that a real rsyslog and a strict RFC 5424 parser read the fields of alerts correctly.

use std::io::Write;
use std::net::UdpSocket;
use std::os::unix::net::UnixDatagram;

use serde_json::json;
use syslog_loose::{SyslogFacility, SyslogSeverity, Variant};
use wireql_traffic::packets::{Packet, START, heavy_flow_traffic, host, pcap};

use crate::support::command::{TIMEOUT, TestDir, uninterrupted};
use crate::support::namespace::Namespace;
use crate::support::rsyslog::Rsyslog;

/// Contains structured data delimiters, a forged message header, a terminal escape and invalid UTF-8.
const HOSTILE_PAYLOAD: &[u8] = b"a\"] [x y=\"\\\n<1>\x1b\xff";
/// `HOSTILE_PAYLOAD` as wireql prints it, before the escaping that RFC 5424 adds.
const HOSTILE_AS_TEXT: &str = r#"a"] [x y="\\x0a<1>\x1b\xff"#;
const PCAP_HEADER_BYTES: usize = 24;

#[test]
fn rsyslog_parses_a_heavy_flow_alert_into_its_fields() {
    let Some(rsyslog) = Namespace::enter().and_then(|net| Rsyslog::start(&net)) else { return };
    let output = TestDir::with_file("in.pcap", pcap(&heavy_flow_traffic()))
        .run("run heavy_flows -r in.pcap --syslog udp://127.0.0.1:514", &[]);
    assert_eq!(
        output.stats["syslog"],
        json!([{"receiver": "udp://127.0.0.1:514", "sent": 1, "failed": 0, "overflowed": 0, "spooled": 0}])
    );
    let expected = json!({
        "app": "wireql",
        "id": "persistent_heavy_flow",
        "facility": "local0",
        "severity": "warning",
        "time": "2023-11-14T22:17:00.000000Z",
        "data": {"wireql@32473": {"tb": "28333336", "srcIP": "127.0.0.66", "now": "2400", "before": "1500"}, "meta": {"sequenceId": "1"}},
        "text": "persistent_heavy_flow: tb is 28333336, srcIP is 127.0.0.66, now is 2400, before is 1500.",
    });
    assert_eq!(rsyslog.messages(1).remove(0), expected);
}

#[test]
fn start_and_end_of_shedding_each_send_one_message() {
    let Some(rsyslog) = Namespace::enter().and_then(|net| Rsyslog::start(&net)) else { return };
    let flags = "query -r in.pcap --budget 50 --syslog udp://127.0.0.1:514";
    let output = TestDir::with_file("in.pcap", pcap(&heavy_flow_traffic()))
        .run(flags, &["ALERT none: SELECT len FROM PKT WHERE len < 0"]);
    assert_eq!(output.stats["syslog"][0]["sent"], 2);
    assert_eq!(["shedding started", "shedding stopped"].map(|text| output.stderr.matches(text).count()), [1, 1]);
    let message = rsyslog.messages(1).remove(0);
    assert_eq!([&message["id"], &message["severity"]], ["wireql_shedding", "warning"]);
    assert_eq!(message["data"]["wireql@32473"], json!({"state": "started", "cause": "budget"}));
    assert!(message["time"].as_str().unwrap().starts_with("2023-11-14T22:15:01"), "{message}");
}

#[test]
fn live_alert_reaches_rsyslog_with_its_payload_escaped() {
    let Some(net) = Namespace::enter() else { return };
    let Some(rsyslog) = Rsyslog::start(&net) else { return };
    let dir = TestDir::new();
    let alert = "ALERT odd (severity = critical): SELECT payload, count(*) AS n FROM TCP GROUP BY time, payload";
    let flags = "query -i tap --syslog udp://127.0.0.1 --syslog-facility auth --syslog-enterprise 99";
    let wireql = net.listen(&dir, flags, &[alert]);
    net.send([Packet { payload: HOSTILE_PAYLOAD.into(), ..Packet::tcp(0, host(1), host(2)) }]);
    let message = rsyslog.messages(1).remove(0);
    assert_eq!([&message["id"], &message["facility"], &message["severity"]], ["odd", "auth", "crit"]);
    assert_eq!(message["data"]["wireql@99"], json!({"payload": HOSTILE_AS_TEXT, "n": "1"}));
    wireql.stop("TERM");
}

#[test]
fn rsyslog_receives_an_alert_on_a_unix_socket() {
    let Some(rsyslog) = Namespace::enter().and_then(|net| Rsyslog::start(&net)) else { return };
    let url = format!("unix://{}", rsyslog.dir.path("log").display());
    TestDir::with_file("in.pcap", pcap(&heavy_flow_traffic())).run("run heavy_flows -r in.pcap --syslog", &[&url]);
    let message = rsyslog.messages(1).remove(0);
    assert_eq!([&message["app"], &message["facility"], &message["severity"]], ["wireql", "local0", "warning"]);
    assert_eq!(
        message["text"].as_str().unwrap().trim(),
        r#"alert="persistent_heavy_flow" event_time="2023-11-14T22:17:00.000000Z" sequence="1" tb="28333336" srcIP="127.0.0.66" now="2400" before="1500""#
    );
}

#[test]
fn long_names_and_values_still_produce_a_valid_rfc_5424_message() {
    let Some(_net) = Namespace::enter() else { return };
    let receiver = UdpSocket::bind("127.0.0.1:514").unwrap();
    receiver.set_read_timeout(Some(TIMEOUT)).unwrap();
    let packet = Packet { payload: vec![b'"'; 1400], ..Packet::tcp(START + 1_234_567_891, host(1), host(2)) };
    let long_name = "a_name_that_is_longer_than_thirty_two_bytes";
    let alert = format!(
        "ALERT {long_name} (severity = info): SELECT srcIP, payload, len + 1, ttl AS {long_name}, len AS {long_name}2, vlan FROM TCP"
    );
    TestDir::with_file("in.pcap", pcap(&[packet])).run("query -r in.pcap --syslog udp://127.0.0.1:514", &[&alert]);

    let mut buffer = [0; 65_536];
    let length = uninterrupted(|| receiver.recv(&mut buffer)).unwrap();
    // 1180 bytes is the default size limit for UDP.
    assert!(length <= 1180, "{length} bytes");
    let text = std::str::from_utf8(&buffer[..length]).unwrap();
    let message = syslog_loose::parse_message_with_year_exact(text, |_| 0, Variant::RFC5424).unwrap();
    assert_eq!(message.facility, Some(SyslogFacility::LOG_LOCAL0));
    assert_eq!(message.severity, Some(SyslogSeverity::SEV_INFO));
    assert_eq!(message.appname, Some("wireql"));
    assert_eq!(message.msgid, Some(&long_name[..32]));
    assert_eq!(message.timestamp.unwrap().timestamp_micros(), START / 1000 + 1_234_567);
    // RFC 5424 limits names to 32 bytes. The two long column names are equal after truncation, so one gets a suffix.
    let disambiguated_name = format!("{}_2", &long_name[..30]);
    let expected = [
        ("srcIP", "127.0.0.1"),
        ("len_+_1", "1455"),
        (&long_name[..32], "64"),
        (&disambiguated_name, "1454"),
        ("vlan", ""),
        ("omitted_fields", "1"),
    ];
    assert_eq!(message.structured_data[0].params, expected);
}

#[test]
fn every_body_format_fits_the_minimum_size_despite_a_long_alert_name() {
    let Some(_net) = Namespace::enter() else { return };
    let receiver = UdpSocket::bind("127.0.0.1:514").unwrap();
    receiver.set_read_timeout(Some(TIMEOUT)).unwrap();
    let dir = TestDir::with_file("in.pcap", pcap(&[Packet::tcp(START, host(1), host(2))]));
    let alert = format!("ALERT {}: SELECT srcIP FROM TCP", "n".repeat(255));
    for body in ["text", "json", "cef"] {
        dir.run(&format!("query -r in.pcap --syslog udp://127.0.0.1:514?size=480&body={body}"), &[&alert]);
        assert!(uninterrupted(|| receiver.recv(&mut [0; 2048])).unwrap() <= 480, "{body}");
    }
}

#[test]
fn undeliverable_alerts_are_counted_and_reported() {
    let Some(_net) = Namespace::enter() else { return };
    let alert = "ALERT each: SELECT srcIP FROM TCP LIMIT 5";
    let output = TestDir::with_file("in.pcap", pcap(&heavy_flow_traffic()))
        .run("query -r in.pcap --syslog udp://127.0.0.1:514", &[alert]);
    assert!(output.stats["syslog"][0]["failed"].as_u64() > Some(0), "{}", output.stats);
    assert!(output.stderr.contains("not delivered to udp://127.0.0.1:514"), "{}", output.stderr);
}

#[test]
fn unix_socket_reconnects_after_the_daemon_restarts() {
    let dir = TestDir::new();
    let bind = || {
        let _ = std::fs::remove_file(dir.path("log"));
        let socket = UnixDatagram::bind(dir.path("log")).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
    };
    let mut daemon = Some(bind());
    // The alert goes to syslog although only the other query is printed.
    let queries = "ALERT each: SELECT srcIP FROM TCP; QUERY other: SELECT len FROM UDP";
    let mut wireql = dir.start("query -r - --select other --syslog unix://log", &[queries]);
    let mut input = wireql.process.0.stdin.take().unwrap();
    for source in [1, 2] {
        let daemon = daemon.take().unwrap_or_else(bind);
        let file = pcap(&[Packet::tcp(START, host(source), host(9))]);
        // The two packets form one pcap stream, so the file header is sent only once.
        let start = if source == 1 { 0 } else { PCAP_HEADER_BYTES };
        input.write_all(&file[start..]).unwrap();
        let mut buffer = [0; 2048];
        let length = uninterrupted(|| daemon.recv(&mut buffer)).unwrap();
        assert!(buffer[..length].ends_with(format!("srcIP=\"127.0.0.{source}\"").as_bytes()));
        // Closing the socket is not enough, because a child of another test holds a copy between fork and exec.
        daemon.shutdown(std::net::Shutdown::Both).unwrap();
    }
    drop(input);
    let output = wireql.finish().assert_success();
    assert_eq!(output.stdout, "");
    assert_eq!(output.stats["syslog"][0]["sent"], json!(2));
}
