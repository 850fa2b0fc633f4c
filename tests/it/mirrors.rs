//! What a mirror port does to traffic, and the options that undo it: on files.

use serde_json::json;

use crate::command::Folder;
use crate::traffic::{Packet, Random, SECOND, START, host, pcap, planted};
use crate::wrapping::{bare, capture, mpls, pppoe, pseudowire, vxlan};

const FLOWS: &str = "SELECT tb, srcIP, destIP, protocol, destPort, count(*) AS n, sum(bytes) AS b
                     FROM IP GROUP BY time/60 AS tb, srcIP, destIP, protocol, destPort";

/// IP packets, no two alike.
fn distinct() -> Vec<Packet> {
    let random = &mut Random(9);
    let packet = |n: u16| Packet {
        payload: n.to_be_bytes().into(),
        ..Packet::random(random, START + i64::from(n) * 100_000, 30)
    };
    (0..5000).map(packet).filter(|packet| packet.addresses.is_some()).collect()
}

#[test]
fn a_filter_matches_the_same_packets_whatever_is_around_them() {
    let packets = distinct();
    let folder =
        Folder::with("plain", pcap(&packets.iter().map(|p| Packet { tags: vec![], ..p.clone() }).collect::<Vec<_>>()));
    type Wrap = fn(&Packet) -> Vec<u8>;
    let wraps: [(u32, Wrap); 7] = [
        (1, Packet::frame),
        (1, |packet| mpls(packet, 3)),
        (1, pppoe),
        (1, pseudowire),
        (101, bare),
        (108, |packet| [vec![0, 0, 0, if bare(packet)[0] >> 4 == 4 { 2 } else { 24 }], bare(packet)].concat()),
        (239, |packet| [vec![2, 0, 0, 0, 200, 0, 9, 0], bare(packet)].concat()),
    ];
    for filter in ["", "tcp port 80", "not udp and ip6", "src net 127.0.0.0/29"] {
        let expected = folder.run("query -r plain", &[FLOWS, "--filter", filter]);
        assert!(expected.total("n") > 100);
        for (link, wrap) in wraps {
            folder.write("in", capture(link, 999, packets.iter().map(|packet| (packet.time, wrap(packet)))));
            assert!(
                folder.run("query -r in", &[FLOWS, "--filter", filter]).stdout == expected.stdout,
                "{link} {filter}"
            );
        }
    }
    folder.write("in", capture(1, 999, packets.iter().map(|packet| (packet.time, mpls(packet, 1)))));
    let untagged = packets.iter().filter(|packet| packet.tags.is_empty()).count() as u64;
    assert_eq!(folder.run("query -r in", &[FLOWS, "--filter", "mpls 16"]).total("n"), untagged);
}

#[test]
fn with_decap_a_tunnel_gives_the_answers_of_what_it_carries() {
    let folder = Folder::with("plain", pcap(&planted()));
    folder.write("in", pcap(&planted().iter().map(|packet| vxlan(&vxlan(packet))).collect::<Vec<_>>()));
    let expected = folder.run("query -r plain", &[FLOWS]).stdout;
    for threads in ["1", "3"] {
        assert!(folder.run("query -r in --decap --threads", &[threads, FLOWS]).stdout == expected);
    }
    let outer = "SELECT tunnel, tunnel_id AS id, outer_srcIP AS a, count(*) AS n FROM PKT GROUP BY 1, 2, 3";
    let done = folder.run("query -r in --decap --filter udp", &[outer]);
    assert_eq!(done.rows(), [json!({"query": "query", "tunnel": "vxlan", "id": 42, "a": "127.0.0.201", "n": 11_700})]);
    assert!(folder.run("query -r in", &[outer]).stderr.contains("without --decap, `tunnel` is always NULL"));
}

#[test]
fn dedup_drops_a_mirrors_copies_whether_switched_or_routed() {
    let packets = distinct();
    let mirrored = |(n, packet): (usize, &Packet)| {
        let routed = Packet { time: packet.time + 20, tags: vec![9], ttl: packet.ttl - 1, ..packet.clone() };
        [packet.clone(), packet.clone(), routed.clone(), routed].into_iter().take(1 + n % 4)
    };
    let copies: Vec<_> = packets.iter().enumerate().flat_map(mirrored).collect();
    let folder = Folder::with("once", pcap(&packets));
    folder.write("in", pcap(&copies));
    let expected = folder.run("query -r once", &[FLOWS]).stdout;
    for threads in ["1", "3"] {
        let done = folder.run("query -r in --dedup --chunk-size 2kB --threads", &[threads, FLOWS]);
        assert!(done.stdout == expected);
        assert_eq!(done.packets("duplicates"), (copies.len() - packets.len()) as u64);
        let done = folder.run("query -r in --dedup --count 101 --threads", &[threads, FLOWS]);
        assert_eq!([done.packets("seen"), done.packets("duplicates")], [101, 150]);
    }
    let long = Packet { payload: vec![0; 100], ..Packet::tcp(START, host(1), host(2)) };
    for snap in [68, 96, 999] {
        folder.write(
            "cut",
            capture(1, snap, [(START, long.frame()), (START, Packet { tags: vec![5, 6], ..long.clone() }.frame())]),
        );
        assert_eq!(folder.run("query -r cut --dedup", &[FLOWS]).packets("duplicates"), 1);
    }
}

#[test]
fn dedup_spares_repeats_that_come_late_and_a_flood_of_one_packet() {
    let repeated =
        |gap: i64| pcap(&(0..1000).map(|n| Packet::tcp(START + n * gap, host(1), host(2))).collect::<Vec<_>>());
    let seen = |gap, flags| Folder::with("in", repeated(gap)).run(flags, &[FLOWS]).total("n");
    assert_eq!(seen(SECOND / 50, "query -r in --dedup"), 1000);
    assert_eq!(seen(SECOND / 50, "query -r in --dedup-window 30ms"), 500);
    assert_eq!(seen(100, "query -r in --dedup"), 500);
}

#[test]
fn dedup_finds_a_copy_that_comes_thousands_of_packets_after_its_original() {
    let packet = |n: u32| Packet::tcp(START + i64::from(n) * 100, host(n % 2000), host(2));
    let folder = Folder::with("in", pcap(&(0..4000).map(packet).collect::<Vec<_>>()));
    assert_eq!(folder.run("query -r in --dedup", &[FLOWS]).packets("duplicates"), 2000);
}

#[test]
fn a_mirror_that_samples_gives_scaled_estimates_also_under_a_budget() {
    let query = "SELECT count(*) AS n, sum(len) AS bytes, margin(count(*)) AS margin FROM PKT";
    let folder = Folder::with("in", pcap(&planted()));
    let (whole, done) =
        (folder.run("query -r in", &[query]), folder.run("query -r in --mirror-sampling 100", &[query]));
    assert_eq!([done.total("n"), done.total("bytes")], [whole.total("n") * 100, whole.total("bytes") * 100]);
    let (row, margin) = (&done.rows()[0], 1.96 * (11_700.0f64 * 100.0 * 99.0).sqrt());
    assert!(row["quality"] == "estimated" && (row["margin"].as_f64().unwrap() / margin - 1.0).abs() < 0.001, "{row}");
    let shed = folder.run("query -r in --mirror-sampling 100 --budget 20", &[query]);
    let (error, margin) = (shed.total("n").abs_diff(1_170_000) as f64, shed.rows()[0]["margin"].as_f64().unwrap());
    assert!(shed.packets("shed") > 0 && error < 3.0 * margin, "{}", shed.stdout);
}

#[test]
fn offloaded_packets_count_their_bytes_and_are_told_once() {
    let mut frame = Packet { payload: vec![0; 100], ..Packet::tcp(START, host(1), host(2)) }.frame();
    frame[16..18].fill(0);
    frame.resize(80_014, 0);
    let done =
        Folder::with("in", capture(1, 128, [(START, frame.clone()), (START, frame)])).run("query -r in", &[FLOWS]);
    assert_eq!([done.total("b"), done.packets("merged")], [160_000, 2]);
    assert_eq!(done.stderr.matches("packet counts read low").count(), 1);
}
