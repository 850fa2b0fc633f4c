//! Tests sFlow's lost samples, short headers and interface counters.

use wireql_traffic::packets::{Packet, SYN, host};
use wireql_traffic::payloads::{big_endian, export_packet, length_prefixed};

use super::exporter::capture;

fn words(values: &[u64]) -> Vec<u8> {
    big_endian(&Vec::from_iter(values.iter().map(|&value| (4, value))))
}

/// Bytes with their length, padded to whole words.
fn opaque(bytes: &[u8]) -> Vec<u8> {
    let mut encoded = length_prefixed(4, bytes);
    encoded.resize(encoded.len().next_multiple_of(4), 0);
    encoded
}

/// A sample or a record.
fn block(kind: u64, parts: &[Vec<u8>]) -> Vec<u8> {
    [words(&[kind]), opaque(&parts.concat())].concat()
}

/// The datagram that the agent 127.0.0.200 sends `second` seconds after it has started. It sends one in each second.
fn datagram(second: u64, samples: &[Vec<u8>]) -> Packet {
    let header = words(&[5, 1, 0x7f00_00c8, 0, second, 1000 * second, samples.len() as u64]);
    export_packet(second as i64, [header, samples.concat()].concat())
}

/// A sample at the rate of 1 in 100 from the interface 3.
fn flow_sample(sequence: u64, pool: u64, drops: u64, records: &[Vec<u8>]) -> Vec<u8> {
    block(1, &[words(&[sequence, 3, 100, pool, drops, 3, 4, records.len() as u64]), records.concat()])
}

/// The first `length` bytes of a SYN of 240 bytes.
fn sampled_header(length: usize) -> Vec<u8> {
    let frame = Packet { flags: SYN, payload: vec![0; 200], ..Packet::tcp(0, host(9), host(7)) }.frame();
    block(1, &[words(&[1, frame.len() as u64, 0]), opaque(&frame[..length])])
}

#[test]
fn samples_stand_for_those_that_the_agent_has_lost() {
    // The agent loses four samples for each one that it sends, and may or may not say so.
    for (drops_per_sample, tolerance) in [(4, 400), (0, 2000)] {
        let export = |n| datagram(n, &[flow_sample(n, 500 * n, drops_per_sample * n, &[sampled_header(64)])]);
        let result = capture(&Vec::from_iter((1..=200).map(export))).query_csv("SELECT sum(packets) FROM FLOW");
        assert!(result.rows[0].parse::<u64>().unwrap().abs_diff(100_000) <= tolerance, "{:?}", result.rows);
        assert!(result.output.stderr.contains("samples that the sFlow agent lost"), "{}", result.output.stderr);
    }
}

#[test]
fn the_random_variation_of_the_pool_changes_no_count() {
    let export = |n| datagram(n, &[flow_sample(n, 100 * n + 90 * (n % 2), 0, &[sampled_header(64)])]);
    let dir = capture(&Vec::from_iter((1..=200).map(export)));
    assert_eq!(dir.query_csv("SELECT sum(packets), direction FROM FLOW GROUP BY direction").rows, ["20000,ingress"]);
}

#[test]
fn a_short_header_gives_the_fields_that_it_has_and_a_sampled_ip_record_the_rest() {
    let sampled_ip = block(3, &[words(&[240, 6, 0x7f00_0009, 0x7f00_0007, 40_000, 443, SYN.into(), 0])]);
    let samples = [
        flow_sample(1, 0, 0, &[sampled_header(38)]),
        flow_sample(2, 0, 0, &[sampled_header(48)]),
        flow_sample(3, 0, 0, &[sampled_ip, sampled_header(20)]),
    ];
    let rows = capture(&[datagram(1, &samples)]).query_csv("SELECT destIP, destPort, syn, bytes FROM FLOW").rows;
    assert_eq!(rows, ["127.0.0.7,443,,24000", "127.0.0.7,443,true,24000", "127.0.0.7,443,true,24000"]);
}

#[test]
fn counters_give_increases_across_a_wrap_but_not_across_a_reset() {
    let counters = |bytes: u64, packets: u64| {
        let direction = |bytes| [big_endian(&[(8, bytes)]), words(&[packets, 0, 0, 0, 0])].concat();
        let interface = [words(&[3, 6]), big_endian(&[(8, 10_000_000_000)]), words(&[1, 3])].concat();
        let generic = block(1, &[interface, direction(bytes), words(&[0]), direction(2 * bytes), words(&[0])]);
        block(2, &[words(&[0, 3, 2]), generic, block(1005, &[opaque(b"swp3")])])
    };
    let dir = capture(&[
        datagram(1, &[counters(5000, (1 << 32) - 10)]),
        datagram(2, &[counters(9000, 30), flow_sample(1, 0, 0, &[sampled_header(64)])]),
        datagram(3, &[counters(100, 1)]),
    ]);
    let query = "SELECT iface_index, iface_name, speed, is_up, elapsed, in_bytes, in_packets, out_bytes, in_bytes_total
                 FROM COUNTERS";
    let expected =
        [",,,,5000", "1s,4000,40,8000,9000", ",,,,100"].map(|rest| format!("3,swp3,10000000000,true,{rest}"));
    assert_eq!(dir.query_csv(query).rows, expected);
    assert_eq!(dir.query_csv("SELECT in_iface_name FROM FLOW").rows, ["swp3"]);
}
