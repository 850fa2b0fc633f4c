//! Tests that the worst keys go first when an alert's keys compete for its `cap` or for room.

use std::iter::repeat_n;

use wireql_traffic::packets::{Packet, SECOND, START, host, pcap};

use crate::support::command::TestDir;

/// Runs an alert over `(second, victim, packets)` triples, and returns the victims in the order of their raises.
fn raised_victims(options: &str, condition: &str, traffic: impl IntoIterator<Item = (i64, u32, usize)>) -> Vec<String> {
    let packets =
        |(second, victim, count)| repeat_n(Packet::tcp(START + second * SECOND, host(9), host(victim)), count);
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter(traffic.into_iter().flat_map(packets))));
    let alert = format!(
        "ALERT a (key = (destIP), {options}):
         SELECT destIP, max(ttl) AS ttl, count(*) AS n FROM IP GROUP BY time, destIP HAVING {condition}"
    );
    dir.run("query -r in --events events --output /dev/null", &[&alert]);
    let raises = dir.json_lines("events").into_iter().filter(|event| event["state"] == "raised");
    raises.map(|event| event["destIP"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_cap_goes_to_the_keys_that_are_furthest_past_the_threshold() {
    let traffic = [(0, 1, 4), (0, 2, 3), (0, 3, 6), (0, 4, 5)];
    assert_eq!(raised_victims("cap = 2", "n > 1", traffic), ["127.0.0.3", "127.0.0.4"]);
    assert_eq!(raised_victims("cap = 2", "n < 9", traffic), ["127.0.0.2", "127.0.0.1"]);
}

#[test]
fn a_far_worse_key_is_raised_although_light_keys_have_used_the_cap() {
    let traffic = [(0, 1, 2), (0, 2, 2), (5, 3, 9), (9, 4, 50)];
    assert_eq!(raised_victims("cap = 2", "n > 1", traffic), ["127.0.0.1", "127.0.0.2", "127.0.0.4"]);
}

#[test]
fn a_heavy_key_finds_room_behind_more_light_keys_than_an_alert_can_track() {
    let second = |second| (1..60_000).map(move |victim| (second, victim, 1)).chain([(second, 70_000, 100)]);
    let raised = raised_victims("after = 2", "n > 0", (0..3).flat_map(second));
    assert_eq!(raised[0], host(70_000).to_string());
}
