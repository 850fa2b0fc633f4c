//! Restores checkpoints that the released binary wrote, and compares the rows that result.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;
use wireql_traffic::packets::{ICMP, Packet, Random, UDP, host, host6};

use super::fixtures::{assert_same_as_released, fixture, sorted, stored_text};
use super::live_run::{send_and_wait, set_clock_in_2023, start_live};
use crate::support::command::TestDir;
use crate::support::namespace::Namespace;

const RUN: &str = "run q.gsql --state state";

/// Returns one round of the traffic for `operators.gsql`. Successive rounds share some of their keys and values.
pub fn traffic_round(round: u32) -> Vec<Packet> {
    let mut packets = Vec::new();

    // TCP feeds the aggregates.
    let mut random = Random(round.into());
    for index in 0..24 {
        let address = if index % 2 == 0 { host } else { host6 };
        let text = random.pick(&["", "short", "a string that is longer than a word"]);
        packets.push(Packet {
            tags: if index % 3 == 0 { vec![7] } else { Vec::new() },
            ttl: 10 * round as u8 + random.below(40) as u8,
            flags: random.pick(&[0x10, 0x12, 0x18, 0x30]),
            sequence: 100 * round + index,
            payload: text.into(),
            ..Packet::tcp(0, address(round + random.below(5) as u32), address(99))
        });
    }

    // UDP feeds the operators with one-second panes. Each source sends one datagram in a round, so the rows do not
    // depend on where the second boundaries fall. The third source sends in this round only.
    for (source, ttl) in [(host(1), 10), (host6(2), 20), (host(10 + round), 30)] {
        let destination = if source.is_ipv4() { host(99) } else { host6(99) };
        packets.push(Packet {
            protocol: UDP,
            ttl: ttl + (round * round) as u8,
            payload: format!("the datagram of round {round}").into(),
            ..Packet::tcp(0, source, destination)
        });
    }

    // ICMP has enough sources to turn HyperLogLog and Count-Min from their sparse form into their dense form.
    for source in 300 * round..300 * round + 1100 {
        packets.push(Packet { protocol: ICMP, ..Packet::tcp(0, host(source), host(99)) });
    }
    packets
}

/// Stores the checkpoint compressed, because the dense sketches are large and mostly zeros.
fn store_checkpoint(directory: &TestDir, path: &Path) {
    let checkpoint = std::fs::read(directory.path("state/checkpoint")).unwrap();
    std::fs::write(path, zstd::encode_all(&checkpoint[..], 19).unwrap()).unwrap();
}

/// Restores a checkpoint, sends `packets`, and returns all rows up to the end of the run.
fn rows_after_restore(namespace: &Namespace, queries: &str, checkpoint: &Path, packets: Vec<Packet>) -> Vec<Value> {
    let directory = TestDir::with_file("q.gsql", queries);
    std::fs::create_dir(directory.path("state")).unwrap();
    directory.write("state/checkpoint", zstd::decode_all(&std::fs::read(checkpoint).unwrap()[..]).unwrap());
    // The checkpoints have two shards, so three threads also test that the state is sharded again by its keys.
    let running = start_live(namespace, &directory, RUN, &["--threads", "3"]);
    send_and_wait(namespace, packets);
    running.stop("TERM").rows()
}

/// Writes a checkpoint in which rounds 0 and 1 are in closed panes and round 2 is in open panes. A restart after
/// round 0 leaves a data gap in the checkpoint.
fn write_operators_checkpoint(namespace: &Namespace, queries: &str, path: &Path) {
    let mut directory = TestDir::with_file("q.gsql", queries);
    let flags = ["--threads", "2", "--lateness", "2s"];

    set_clock_in_2023(&mut directory, "22:14:00");
    let running = start_live(namespace, &directory, RUN, &flags);
    send_and_wait(namespace, traffic_round(0));
    running.stop("TERM");

    set_clock_in_2023(&mut directory, "22:14:10");
    let running = start_live(namespace, &directory, RUN, &flags);
    send_and_wait(namespace, traffic_round(1));
    sleep(Duration::from_secs(5));
    send_and_wait(namespace, traffic_round(2));
    running.stop("TERM");
    store_checkpoint(&directory, path);
}

#[test]
fn every_operator_and_aggregate_resumes_from_a_released_checkpoint() {
    let Some(namespace) = Namespace::enter() else { return };
    let queries = stored_text("operators.gsql");
    let checkpoint =
        fixture("checkpoints/operators.zst", |path| write_operators_checkpoint(&namespace, &queries, path));

    let mut rows = rows_after_restore(&namespace, &queries, &checkpoint, traffic_round(3));
    // The quality of a row of the last round depends on whether its window also holds the start of the run. The
    // release did not mark the rows that a stop cuts short.
    for row in &mut rows {
        row.as_object_mut().unwrap().retain(|name, _| name != "quality" && name != "provisional");
    }
    assert_same_as_released("checkpoints/operators.rows", &sorted(rows));
}

/// Writes a checkpoint of an overloaded run. The run stops after the hour has ended but before the hour's window has
/// closed, so the downtime does not touch that window, and the quality of its rows comes from the checkpoint alone.
fn write_overload_checkpoint(namespace: &Namespace, queries: &str, limit: &str, path: &Path) {
    let mut directory = TestDir::with_file("q.gsql", queries);
    set_clock_in_2023(&mut directory, "22:59:50");
    let running = start_live(namespace, &directory, &format!("{RUN} {limit} --threads 2 --lateness 1m"), &[]);
    let packet = |sequence| Packet { sequence, ..Packet::tcp(0, host(sequence % 40), host(99)) };
    for burst in 0..10 {
        send_and_wait(namespace, (5000 * burst..5000 * (burst + 1)).map(packet).collect());
    }
    sleep(Duration::from_secs(10));
    send_and_wait(namespace, vec![Packet { protocol: ICMP, ..packet(0) }]);
    running.stop("TERM");
    store_checkpoint(&directory, path);
}

/// Restores the checkpoint `name`, which the released binary wrote with the flag `limit`.
fn check_overload_checkpoint(name: &str, limit: &str) {
    let Some(namespace) = Namespace::enter() else { return };
    let queries = stored_text(&format!("checkpoints/{name}.gsql"));
    let checkpoint = fixture(&format!("checkpoints/{name}.zst"), |path| {
        write_overload_checkpoint(&namespace, &queries, limit, path);
    });
    let rows = rows_after_restore(&namespace, &queries, &checkpoint, Vec::new());
    assert_same_as_released(&format!("checkpoints/{name}.rows"), &sorted(rows));
}

#[test]
fn sampled_state_keeps_its_quality_and_margins() {
    check_overload_checkpoint("sampled", "--budget 2000");
}

#[test]
fn a_distinct_count_that_became_a_sketch_is_restored() {
    check_overload_checkpoint("low-memory", "--memory 1MiB");
}
