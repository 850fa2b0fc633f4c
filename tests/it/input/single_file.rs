//! Tests reading one file or pipe: partitioning, late packets, corruption, signals, and slow or closed output.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use serde_json::json;
use wireql_traffic::packets::{Packet, SECOND, START, heavy_flow_traffic, host, host6, pcap, pcapng};

use crate::support::command::{BINARY, ChildGuard, TestDir};

const COUNT: &str = "SELECT count(*) AS n FROM PKT";
pub const COUNT_BY_SECOND: &str = "SELECT time, count(*) AS n FROM PKT GROUP BY time";

/// One packet at each of these offsets from `START`. In a pcap file, each record has 76 bytes.
pub fn packets_at_seconds(seconds: impl IntoIterator<Item = i64>) -> Vec<Packet> {
    seconds.into_iter().map(|second| Packet::tcp(START + second * SECOND, host(1), host(2))).collect()
}

#[test]
fn packets_are_partitioned_by_the_planned_key() {
    // Each of 61 sources sends 1000 packets, spread over the whole file. If the source is the partition key, each
    // worker's packet count is a multiple of 1000.
    let packet = |n: u32| {
        let address = if n % 61 < 10 { host6 } else { host };
        Packet::tcp(START, address(n % 61), address(n))
    };
    let by_source: Vec<_> = (0..61_000).map(packet).collect();
    let by_destination: Vec<_> =
        by_source.iter().map(|packet| Packet { ports: packet.ports, ..packet.clone().reversed() }).collect();
    let pairs = "SELECT destIP, count(*) FROM IP GROUP BY destIP, srcIP";
    let then_by_destination = format!("QUERY a: {pairs}; QUERY b: SELECT count(*) FROM a GROUP BY destIP");
    for (packets, queries, key) in [(by_source, pairs, "srcIP"), (by_destination, &then_by_destination, "destIP")] {
        let output = TestDir::with_file("in.pcap", pcap(&packets)).run("query -r in.pcap --threads 3", &[queries]);
        assert_eq!(output.stats["partition"], key);
        assert!(
            output.packets_per_worker().iter().all(|packets| packets % 1000 == 0 && *packets > 0),
            "{}",
            output.stats
        );
    }
}

#[test]
fn late_packets_are_counted_and_the_warning_suggests_a_sufficient_lateness() {
    let dir = TestDir::with_file("in.pcap", pcap(&packets_at_seconds([0, 1, 10, 10, 8, 7, 3, 1_000_000, 11, 9])));
    let output = dir.run("query -r in.pcap", &[COUNT_BY_SECOND]);
    assert_eq!(output.packets("late"), 2);
    assert_eq!(output.column_sum("n"), 8);
    assert_eq!(output.stats["queries"]["query"]["late"], 2);
    assert!(output.stderr.contains("--lateness 7s would admit them"), "{}", output.stderr);
    assert_eq!(dir.run("query -r in.pcap --lateness 7s", &[COUNT_BY_SECOND]).packets("late"), 0);
    assert_eq!(dir.run("query -r in.pcap", &["SELECT time FROM PKT"]).rows().len(), 10);
}

#[test]
fn late_packet_makes_open_downstream_windows_lower_bounds() {
    let queries = "
        QUERY a: SELECT time, count(*) AS n FROM PKT GROUP BY time;
        QUERY built: SELECT tb, sum(n) AS n FROM a GROUP BY time/20 AS tb;
        QUERY direct: SELECT tb, count(*) AS n FROM PKT GROUP BY time/20 AS tb;";
    let rows = TestDir::with_file("in.pcap", pcap(&packets_at_seconds([0, 10, 10, 3, 30])))
        .run("query -r in.pcap", &[queries])
        .rows();
    let counts_and_qualities: Vec<_> =
        rows.iter().map(|row| (row["n"].as_u64().unwrap(), row["quality"].as_str())).collect();
    assert_eq!(counts_and_qualities, [(3, Some("lower_bound")), (4, None), (1, None), (1, None)]);
}

/// The layout of a capture file that holds `packets_at_seconds`.
struct FileFormat {
    encode: fn(&[Packet]) -> Vec<u8>,
    header_bytes: usize,
    record_bytes: usize,
    /// The offset of the little-endian length field within a record.
    length_offset: usize,
}

const FILE_FORMATS: [FileFormat; 2] = [
    FileFormat { encode: pcap, header_bytes: 24, record_bytes: 76, length_offset: 8 },
    FileFormat { encode: pcapng, header_bytes: 68, record_bytes: 92, length_offset: 4 },
];

#[test]
fn truncated_file_is_a_warning_and_corrupt_file_is_an_error() {
    let flags = "query -r in --chunk-size 10kB --threads";
    for format in FILE_FORMATS {
        let file = (format.encode)(&packets_at_seconds(0..5000));
        let offset = format.header_bytes + 3000 * format.record_bytes;
        for threads in ["1", "4"] {
            let output = TestDir::with_file("in", &file[..offset + 30]).run(flags, &[threads, COUNT]);
            assert_eq!(output.column_sum("n"), 3000);
            assert!(output.stderr.contains(&format!("middle of the record at byte {offset}")), "{}", output.stderr);
        }

        let length_field = offset + format.length_offset;
        let garbage_header = (offset..offset + 16, 0xff);
        let length_into_later_records = (length_field + 1..length_field + 2, 1);
        let length_past_end_of_file = (length_field + 2..length_field + 3, 3);
        for (range, byte) in [garbage_header, length_into_later_records, length_past_end_of_file] {
            let mut corrupt = file.clone();
            corrupt[range].fill(byte);
            for threads in ["1", "4"] {
                let output = TestDir::with_file("in", &corrupt).start(flags, &[threads, COUNT]).finish();
                assert_eq!(output.code, Some(1));
                assert_eq!(output.column_sum("n"), 3000);
                assert!(output.stderr.contains(&format!("damaged at byte {offset}")), "{}", output.stderr);
            }
            // A query that finishes before the corrupt record succeeds.
            let output =
                TestDir::with_file("in", &corrupt).run("query -r in --threads 4", &["SELECT len FROM PKT LIMIT 5"]);
            assert_eq!(output.rows().len(), 5);
        }
    }
}

#[test]
fn pipe_input_emits_rows_as_windows_close_and_a_signal_flushes_the_rest() {
    for signal in ["INT", "TERM"] {
        let dir = TestDir::new();
        let mut running = dir.start("query -r - --threads 2", &[COUNT_BY_SECOND]);
        running.process.0.stdin.as_mut().unwrap().write_all(&pcapng(&packets_at_seconds([0, 0, 3, 3, 3]))).unwrap();
        running.stdout.wait_for("\"n\":2");
        assert_eq!(running.stop(signal).rows()[1], json!({"query": "query", "time": START / SECOND + 3, "n": 3}));
    }
}

#[test]
fn stalled_stdout_loses_no_rows_and_closed_stdout_ends_the_run_silently() {
    let packets: Vec<_> =
        (0..200_000).map(|n| Packet::tcp(START + i64::from(n) * 1_000_000, host(n), host(2))).collect();
    let dir = TestDir::with_file("in.pcap", pcap(&packets));
    let start = || {
        let mut command = Command::new(BINARY);
        command.args(["query", "--threads", "3", "--batch-size", "16", "-r"]).arg(dir.path("in.pcap"));
        command.arg("QUERY a: SELECT srcIP FROM IP; QUERY b: SELECT time, count(*) FROM IP GROUP BY time, srcIP");
        ChildGuard(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    };
    let read_all = |stream: &mut dyn Read| std::io::read_to_string(stream).unwrap();

    let mut stalled = start();
    // Wait long enough for every ring and queue to fill.
    std::thread::sleep(std::time::Duration::from_millis(700));
    assert_eq!(read_all(stalled.0.stdout.as_mut().unwrap()).lines().count(), 400_000);

    let mut abandoned = start();
    abandoned.0.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    assert_eq!(read_all(abandoned.0.stderr.as_mut().unwrap()), "");
    assert!(abandoned.0.wait().unwrap().success());
}

#[test]
fn count_and_duration_stop_at_the_same_packet_for_any_worker_count() {
    let mut packets = heavy_flow_traffic();
    // A single timestamp far in the future must not end the duration.
    packets.insert(5, Packet::tcp(2 * START, host(1), host(2)));
    let dir = TestDir::with_file("in.pcap", pcap(&packets));
    for threads in ["1", "3"] {
        let run =
            |limit: &str| dir.run(&format!("query -r in.pcap --chunk-size 9kB --threads {threads} {limit}"), &[COUNT]);
        assert_eq!(run("--count 4321").column_sum("n"), 4321);
        assert_eq!(run("--duration 30s").column_sum("n"), 600);
    }
}

#[test]
fn link_type_that_is_unknown_or_cannot_be_filtered_is_reported() {
    const LINK_TYPE_OFFSET: usize = 36;
    let mut file = pcapng(&packets_at_seconds(0..10));
    file[LINK_TYPE_OFFSET] = 187;
    let dir = TestDir::with_file("in", &file);
    let output = dir.start("query -r in", &[COUNT]).finish();
    assert!(
        output.code == Some(1) && output.stderr.contains("its link type, 187, is not supported"),
        "{}",
        output.stderr
    );

    // With a second section that is Ethernet, the file is readable.
    dir.write("in", [file, pcapng(&packets_at_seconds(10..15))].concat());
    let output = dir.run("query -r in", &[COUNT]);
    assert!(output.packets("undecoded") == 10 && output.stderr.contains("10 unknown link type"), "{}", output.stderr);
    let output = dir.run("query -r in --filter tcp", &[COUNT]);
    assert!(output.column_sum("n") == 5 && output.stderr.contains("--filter does not apply"), "{}", output.stderr);
}
