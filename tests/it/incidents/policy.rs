//! Tests the choice of mitigations and the guards. A replay makes the same decisions as a live run, and announces nothing.

use serde_json::Value;
use wireql_traffic::packets::Packet;

use super::attacks::*;

const MITIGATION: &str = "wireql_mitigation";

/// A config with a route that mitigates every incident. `keys` go under `[bgp]`.
pub fn bgp_config(keys: &str) -> String {
    format!(
        "[[incident-route]]\nmitigate = ['flowspec', 'blackhole']\n[[alert-route]]\nclear = '2s'\n\
         [bgp]\nlocal-as = 64512\nrouter-id = '192.0.2.2'\nallow = ['127.0.0.0/23', '203.0.113.0/24', '2001:db8::/32']\n{keys}\n\
         [[bgp.peer]]\naddress = '127.0.0.1'\nport = 1790\nlocal-address = '127.0.0.2'\nremote-as = 64513\n"
    )
}

fn decide(keys: &str, traffic: &[Vec<Packet>]) -> Vec<Value> {
    replay(&with_config(&bgp_config(keys)), "", traffic)
}

#[test]
fn a_further_vector_is_proposed_while_the_first_rule_awaits_approval() {
    let dir = with_config(&format!("state = 'state'\n{}", bgp_config("approval = true")));
    let events = replay(&dir, "", &[web_traffic(0..30, 7), reflection(10..30, 7, 123), reflection(20..30, 7, 1900)]);
    let proposals = describe(&events, "wireql_mitigation", &["change", "routes"]);
    assert_eq!(proposals.len(), 2, "{proposals:?}");
    assert!(proposals[1].starts_with("proposed") && proposals[1].contains("source-port=1900"), "{proposals:?}");
}

#[test]
fn an_attack_whose_alert_is_late_is_not_taken_for_normal_traffic() {
    let dir = with_config(&bgp_config(""));
    dir.write(
        "late.gsql",
        "ALERT late (key = (destIP), victim = destIP, after = 30):
        SELECT t, destIP, count(*) AS n FROM UDP GROUP BY tumble(1s) AS t, destIP HAVING n > 500",
    );
    let events = replay(&dir, "late.gsql", &[web_traffic(0..45, 7), reflection(10..45, 7, 123)]);
    let changes = describe(&events, "wireql_mitigation", &["method", "collateral"]);
    assert_eq!(changes, ["flowspec / 0.0"]);
}

#[test]
fn a_reflection_gets_the_narrowest_rule_and_a_further_vector_gets_another() {
    let events = decide("", &[web_traffic(0..30, 7), reflection(10..30, 7, 123), reflection(20..30, 7, 1900)]);
    let rule = |port| format!("announced / flowspec 127.0.0.7/32 protocol=udp source-port={port} length=468");
    assert_eq!(describe(&events, MITIGATION, &["change", "routes"]), [rule(123), rule(1900)]);
    let first = events.iter().find(|event| event["alert"] == MITIGATION).unwrap();
    assert!(first["coverage"].as_f64().unwrap() > 0.99 && first["collateral"] == 0.0, "{first}");
}

#[test]
fn a_rule_that_would_drop_the_normal_traffic_escalates_to_a_blackhole() {
    let events = decide("", &[web_traffic(0..15, 7), syn_flood(10..15, 7)]);
    assert_eq!(describe(&events, MITIGATION, &["routes"]), ["blackhole 127.0.0.7/32"]);
    assert!(describe(&events, MITIGATION, &["message"])[0].contains("would drop 100% of the normal traffic"));
}

#[test]
fn a_route_is_withdrawn_on_trial_and_held_twice_as_long_if_the_attack_returns() {
    let traffic = [web_traffic(0..120, 7), syn_flood(10..12, 7), syn_flood(35..37, 7)];
    let events = decide("hold = '20s'\ntrial = '10s'", &traffic);
    let changes = describe(&events, MITIGATION, &["change", "time"]).join(", ").replace("/ 2023-11-14T22:", "");
    assert_eq!(
        changes.replace(".000000", ""),
        "announced 14:11Z, withdrawn 14:31Z, announced 14:36Z, withdrawn 15:16Z, ended 15:26Z"
    );
    let states = describe(&events, "wireql_incident", &["state"]);
    assert_eq!(Vec::from_iter(states.iter().filter(|state| *state != "ongoing")), ["raised", "cleared"]);
}

#[test]
fn a_route_on_trial_does_not_return_for_an_alert_whose_policy_lacks_its_method() {
    let config = format!(
        "[[incident-route]]\nname = ['reflection', 'host_flood']\nmitigate = 'flowspec'\n{}",
        bgp_config("hold = '5s'")
    );
    // The SYN flood is too small for `host_flood`.
    let slow_syns = syn_flood(10..13, 7).into_iter().step_by(12).collect();
    let events = replay(
        &with_config(&config),
        "--param host_pps=900",
        &[web_traffic(0..40, 7), slow_syns, reflection(30..40, 7, 123)],
    );
    assert_eq!(
        describe(&events, MITIGATION, &["change", "method"]),
        ["announced / blackhole", "withdrawn / blackhole", "ended / blackhole", "announced / flowspec"]
    );
}

#[test]
fn each_guard_refuses_with_its_reason() {
    let cases = [
        ("", "", 600, "127.0.2.88/32 is not within `allow`"),
        ("", "--never-act-on never", 300, "127.0.1.44/32 has an address in --never-act-on"),
        ("max-routes = 1", "", 300, "`max-routes` allows only 1"),
    ];
    for (keys, flags, victim, reason) in cases {
        let dir = with_config(&bgp_config(keys));
        dir.write("never", "127.0.1.44");
        let events = replay(&dir, flags, &[reflection(0..9, 7, 123), reflection(3..9, victim, 123)]);
        assert_eq!(describe(&events, MITIGATION, &["change"]), ["announced", "refused"], "{reason}");
        assert!(describe(&events, MITIGATION, &["message"])[1].contains(reason), "{events:?}");
    }
}

#[test]
fn an_unsafe_or_incomplete_config_is_rejected() {
    let valid = bgp_config("");
    let cases = [
        (valid.clone(), "--flows 2055", "list your exporters with --flow-allow"),
        (valid.replace("127.0.0.0/23", "0.0.0.0/0"), "-i lo", "`allow` must list your own prefixes"),
        (valid.replace("'flowspec'", "'divert'"), "-i lo", "`divert` needs the scrubber's address"),
        (bgp_config("approval = true"), "-i lo", "approval needs `state`"),
        ("[[incident-route]]\nmitigate = 'blackhole'".into(), "-i lo", "`mitigate` needs a [bgp] table"),
        ("[[incident-route]]\nto = 'pager'".into(), "-i lo", "no webhook or program is named `pager`"),
    ];
    for (config, flags, reason) in cases {
        let output = with_config(&config).start(&format!("check -c c.toml {flags}"), &[]).finish();
        assert!(output.code == Some(2) && output.stderr.contains(reason), "{reason}: {}", output.stderr);
    }
}
