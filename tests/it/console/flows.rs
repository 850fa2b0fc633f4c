//! Tests the console of a run that receives flow exports, in a real browser.

use std::net::UdpSocket;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;
use wireql_traffic::packets::{Packet, SECOND, START, UDP, host, pcap};

use super::page::{CONSOLE_URL, TOKEN, go_to, serve_file, sign_in, traffic_table};
use crate::flows::exporter::*;
use crate::support::browser::Browser;
use crate::support::command::{TestDir, wait_until};
use crate::support::namespace::Namespace;

const SOURCE_AS: u16 = 16;

/// A flow of packets of 1000 bytes that lasts for one whole Unix second.
fn one_second_flow(second: u64, source: u32, destination: &str, packets: u64) -> Vec<Field> {
    vec![
        address(SOURCE_IPV4, &host(source).to_string()),
        address(DESTINATION_IPV4, destination),
        number(PACKETS, packets),
        number(BYTES, 1000 * packets),
        number(START_MILLISECONDS, 1000 * second),
        number(END_MILLISECONDS, 1000 * (second + 1)),
    ]
}

#[test]
fn the_overview_shows_the_flows_and_their_victim_and_an_alert_explains_its_missing_capture() {
    let Some(net) = Namespace::enter() else { return };
    let Some(browser) = Browser::start(&net) else { return };
    let alert = "ALERT flood (key = (destIP), capture = true):
        SELECT t, destIP, sum(packets) AS n FROM TRAFFIC GROUP BY tumble(1s) AS t, destIP HAVING n > 100000";
    let dir = TestDir::with_file("q.gsql", alert);
    dir.write("token", TOKEN);
    let flags =
        "run q.gsql --flows 127.0.0.1:2055 --flow-timeout 3s --captures captures --listen 9477 --token-file token";
    let wireql = net.listen(&dir, flags, &[]);
    sign_in(&browser, CONSOLE_URL, "#overview");

    // Each second, 30 new sources send 1.2 Gbit to the victim, and one pair is heavier than any of those sources.
    let (socket, mut exporter) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Exporter::ipfix());
    let mut exported_second = 0;
    wait_until("the flood's rate and alert", || {
        let second = UNIX_EPOCH.elapsed().unwrap().as_secs() - 1;
        if std::mem::replace(&mut exported_second, second) != second {
            exporter.rate(1).record(256, &one_second_flow(second, 5, "203.0.113.9", 10_000));
            for n in 0..30 {
                exporter
                    .record(256, &one_second_flow(second, 1000 + second as u32 % 1000 * 30 + n, "203.0.113.7", 5000));
            }
            socket.send_to(&exporter.datagram(second + 1), "127.0.0.1:2055").unwrap();
        }
        std::thread::sleep(Duration::from_millis(100));
        browser.texts(".tiles b").get(1).is_some_and(|rate| rate == "1.28 Gbit/s")
            && !browser.texts(".alert-item").is_empty()
    });
    browser.wait_for_text(".destinations tbody tr:first-child", "203.0.113.7");
    browser.wait_for_text(".talkers tbody tr:first-child", "203.0.113.9");
    browser.wait_for_text(".legend", "flow records may still arrive");

    browser.click(".alert-item", "203.0.113.7");
    browser.wait_for_text(".capture", "flow records contain no packets");
    assert_eq!(browser.texts(".capture button"), [""; 0]);
    assert_eq!(browser.logged_errors(), Vec::<Value>::new());
    wireql.stop("TERM");
}

#[test]
fn explore_leads_from_an_interface_and_from_an_as_to_their_destinations() {
    let Some(net) = Namespace::enter() else { return };
    let Some(browser) = Browser::start(&net) else { return };
    let mut exporter = Exporter::ipfix();
    let second = (START / SECOND) as u64;
    exporter.rate(1);
    for (interface, asn, destination, packets) in
        [(1, 64500, "203.0.113.7", 900), (1, 64501, "203.0.113.8", 50), (2, 64501, "203.0.113.9", 70)]
    {
        let route = vec![number(INGRESS_INTERFACE, interface), number(SOURCE_AS, asn)];
        exporter.record(256, &[one_second_flow(second, 5, destination, packets), route].concat());
    }
    let payload = exporter.datagram(second + 1);
    let datagram =
        Packet { protocol: UDP, ports: (999, 2055), payload, ..Packet::tcp(START + SECOND, host(1), host(2)) };
    let dir = TestDir::with_file("in", pcap(&[datagram]));
    let wireql = serve_file(&dir, "run archive -r in --flows 2055 --history h");

    sign_in(&browser, CONSOLE_URL, "#explore?by=in_interface");
    browser.wait_for_text(".origin", "from interface_traffic");
    browser.click(".top-table a", "127.0.0.1 #1");
    browser.wait_for_text(".origin", "from routed_traffic");
    assert_eq!(traffic_table(&browser, "main"), ["203.0.113.7,900000,900", "203.0.113.8,50000,50"]);
    go_to(&browser, "#explore?by=src_asn");
    browser.wait_for_text(".origin", "from asn_traffic");
    browser.click(".legend a", "64501");
    browser.wait_for_text(".origin", "from routed_traffic");
    assert_eq!(traffic_table(&browser, "main"), ["203.0.113.9,70000,70", "203.0.113.8,50000,50"]);
    assert_eq!(browser.logged_errors(), Vec::<Value>::new());
    wireql.stop("INT");
}
