//! Tests `wireql tune` and the groups of detectors.

use wireql_traffic::packets::{Packet, host, pcap};

use super::attacks::*;
use crate::alerts::detectors::at_rate;
use crate::support::command::{BINARY, TestDir};

#[test]
fn suggested_limits_allow_the_measured_traffic_and_catch_four_times_as_much() {
    let traffic = |rate| at_rate(0..3, rate, |n| Packet::tcp(0, host(9000 + n % 9), host(7)));
    let dir = with_config("");
    dir.write("in", pcap(&traffic(9900)));
    dir.write("customers", "prefix,name\n127.0.0.0/28,Shop\n!127.0.0.12/30,Lab");
    dir.shell(&format!("if '{BINARY}' tune -c c.toml -r in -o ./customers; then exit 1; fi"));
    dir.shell(&format!("'{BINARY}' tune -c c.toml -r in -o new; mv new customers"));
    let table = String::from_utf8(dir.shell("cat customers")).unwrap();
    assert!(table.contains("\n127.0.0.0/28,Shop,30000,") && table.contains("\n!127.0.0.12/30,"), "{table}");
    let limits_exceeded = |rate| describe(&replay(&dir, "", &[traffic(rate)]), "host_flood", &["max_pps"]);
    assert_eq!(limits_exceeded(9900), [""; 0]);
    assert_eq!(limits_exceeded(40_000), ["30000"]);
}

#[test]
fn without_removes_a_set_from_its_group() {
    let dir = TestDir::new();
    let explain = |names: &str| String::from_utf8(dir.shell(&format!("'{BINARY}' explain {names}"))).unwrap();
    assert!(explain("ddos").contains("icmp_flood"));
    let plan = explain("ddos --without icmp_flood");
    assert!(plan.contains("outbound_flood") && !plan.contains("icmp_flood"));
    assert!(!explain("detectors").contains("outbound_flood"));
}
