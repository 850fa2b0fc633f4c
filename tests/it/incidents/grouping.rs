//! Tests which alerts form one incident, and what the incident says about the attack.

use wireql_traffic::packets::{Packet, UDP, host};

use super::attacks::*;
use crate::alerts::detectors::at_rate;

const INCIDENT: &str = "wireql_incident";

#[test]
fn the_alerts_on_one_victim_are_one_incident_that_describes_the_attack() {
    let (dir, traffic) = (with_config(""), [web_traffic(0..150, 7), reflection(10..30, 7, 123)]);
    let events = replay(&dir, "--threads 1", &traffic);
    assert_eq!(
        describe(&events, INCIDENT, &["state", "kind", "target", "customer", "direction", "spoofed"]),
        ["raised", "cleared"].map(|state| format!("{state} / NTP reflection / 127.0.0.7 / Shop / incoming / unlikely"))
    );
    let closed = events.iter().rfind(|event| event["alert"] == INCIDENT).unwrap();
    assert_eq!(closed["alerts"], "host_flood, reflection");
    assert_eq!(closed["peak_pps"], 1100);
    assert_eq!(closed["source_ports"], "123 91%, 40000 9%");
    assert_eq!(
        describe(&events, INCIDENT, &["first_seen", "last_seen"])[1],
        "2023-11-14T22:14:10.000000Z / 2023-11-14T22:14:30.000000Z"
    );
    assert_eq!(replay(&dir, "--threads 3 --chunk-size 20000", &traffic), events);
}

#[test]
fn a_subnet_attack_is_one_incident_although_its_hosts_are_raised_first() {
    let carpet = |seconds, hosts: u32| {
        at_rate(seconds, 400 * i64::from(hosts), |n| Packet {
            protocol: UDP,
            ..Packet::tcp(0, host(9000), host(256 + n % hosts))
        })
    };
    let events = replay(&with_config(""), "", &[carpet(0..3, 3), carpet(3..6, 100), web_traffic(0..90, 7)]);
    assert!(describe(&events, "host_flood", &["destIP"]).len() >= 100);
    assert_eq!(
        describe(&events, INCIDENT, &["state", "kind", "target"]),
        [
            "raised / UDP flood / 127.0.1.0/30",
            "ongoing / carpet bombing / 127.0.1.0/24",
            "cleared / carpet bombing / 127.0.1.0/24"
        ]
    );
}

#[test]
fn separate_attacks_are_separate_incidents() {
    let outbound = at_rate(0..5, 500, |_| Packet { protocol: UDP, ..Packet::tcp(0, host(7), host(9000)) });
    let events = replay(&with_config(""), "", &[syn_flood(0..5, 7), reflection(0..5, 600, 53), outbound]);
    let mut incidents = describe(&events, INCIDENT, &["kind", "target", "direction", "spoofed"]);
    incidents.sort();
    assert_eq!(
        incidents,
        [
            "DNS reflection / 127.0.2.88 / incoming / unlikely",
            "SYN flood / 127.0.0.7 / incoming / likely",
            "outbound flood / 127.0.0.7 / outgoing / null"
        ]
    );
}

#[test]
fn an_alert_route_overrides_the_options_of_only_the_alerts_that_it_matches() {
    let dir = with_config("[[alert-route]]\nname = 'reflection'\ncustomer = 'shop'\nhold = '10m'");
    let events = replay(&dir, "", &[reflection(0..5, 7, 123), reflection(0..5, 600, 123), web_traffic(0..90, 7)]);
    let cleared = |name| describe(&events, name, &["state"]).iter().filter(|state| *state == "cleared").count();
    assert_eq!([cleared("reflection"), cleared("host_flood")], [1, 2]);
    assert!(describe(&events, "reflection", &["state", "destIP"]).contains(&"cleared / 127.0.2.88".into()));
}
