//! Files and pipes: partitioning, lateness, damage, signals, and readers that stall or leave.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::command::{BINARY, Folder, Process};
use crate::traffic::{Packet, SECOND, START, host, host6, pcap, pcapng, planted};

const COUNT: &str = "SELECT count(*) AS n FROM PKT";
pub const BY_SECOND: &str = "SELECT time, count(*) AS n FROM PKT GROUP BY time";

pub fn at_seconds(seconds: impl IntoIterator<Item = i64>) -> Vec<Packet> {
    seconds.into_iter().map(|second| Packet::tcp(START + second * SECOND, host(1), host(2))).collect()
}

#[test]
fn packets_are_partitioned_by_the_planned_key() {
    // Each source has 1000 packets and each destination 61, spread all over the file.
    let packet = |n: u32| {
        let address = if n % 61 < 10 { host6 } else { host };
        Packet::tcp(START, address(n % 61), address(n))
    };
    let by_source: Vec<_> = (0..61_000).map(packet).collect();
    let by_destination: Vec<_> =
        by_source.iter().map(|p| Packet { addresses: p.addresses.map(|(a, b)| (b, a)), ..p.clone() }).collect();
    let victims = "SELECT destIP, count(*) FROM IP GROUP BY destIP, srcIP";
    let narrowed = format!("QUERY a: {victims}; QUERY b: SELECT count(*) FROM a GROUP BY destIP");
    for (packets, queries, key) in [(by_source, victims, "srcIP"), (by_destination, &narrowed, "destIP")] {
        let done = Folder::with("in.pcap", pcap(&packets)).run("query -r in.pcap --threads 3", &[queries]);
        assert_eq!(done.stats["partition"], key);
        assert!(done.by_worker().iter().all(|packets| packets % 1000 == 0 && *packets > 0), "{}", done.stats);
    }
}

#[test]
fn late_packets_are_counted_with_the_lateness_that_would_admit_them() {
    let folder = Folder::with("in.pcap", pcap(&at_seconds([0, 1, 10, 10, 8, 7, 3, 1_000_000, 11, 9])));
    let done = folder.run("query -r in.pcap", &[BY_SECOND]);
    assert_eq!([done.packets("late"), done.total("n")], [2, 8]);
    assert_eq!(done.stats["queries"]["query"]["late"], 2);
    assert!(done.stderr.contains("--lateness 7s would admit them"), "{}", done.stderr);
    assert_eq!(folder.run("query -r in.pcap --lateness 7s", &[BY_SECOND]).packets("late"), 0);
    assert_eq!(folder.run("query -r in.pcap", &["SELECT time FROM PKT"]).rows().len(), 10);
}

#[test]
fn a_late_packet_marks_the_open_windows_that_are_built_on_its_own() {
    let queries = "
        QUERY a: SELECT time, count(*) AS n FROM PKT GROUP BY time;
        QUERY built: SELECT tb, sum(n) AS n FROM a GROUP BY time/20 AS tb;
        QUERY direct: SELECT tb, count(*) AS n FROM PKT GROUP BY time/20 AS tb;";
    let rows =
        Folder::with("in.pcap", pcap(&at_seconds([0, 10, 10, 3, 30]))).run("query -r in.pcap", &[queries]).rows();
    let marked: Vec<_> = rows.iter().map(|row| (row["n"].as_u64().unwrap(), row["quality"].as_str())).collect();
    assert_eq!(marked, [(3, Some("lower_bound")), (4, None), (1, None), (1, None)]);
}

#[test]
fn a_cut_file_is_ordinary_and_a_damaged_one_is_not() {
    for (write, header, record, length) in [(pcap as fn(&[Packet]) -> Vec<u8>, 24, 76, 8), (pcapng, 68, 92, 4)] {
        let file = write(&at_seconds(0..5000));
        let offset = header + 3000 * record;
        for threads in ["1", "4"] {
            let flags = "query -r in --chunk-size 10kB --threads";
            let done = Folder::with("in", &file[..offset + 30]).run(flags, &[threads, COUNT]);
            assert!(done.total("n") == 3000 && done.stderr.contains(&format!("middle of the record at byte {offset}")));
        }
        // A header of garbage; a length that reaches into later records; one that reaches past the end.
        for (from, to, byte) in [(0, 16, 0xff), (length + 1, length + 2, 1), (length + 2, length + 3, 3)] {
            let mut file = file.clone();
            file[offset + from..offset + to].fill(byte);
            for threads in ["1", "4"] {
                let done = Folder::with("in", &file)
                    .start("query -r in --chunk-size 10kB --threads", &[threads, COUNT])
                    .finish();
                assert_eq!((done.code, done.total("n")), (Some(1), 3000));
                assert!(done.stderr.contains(&format!("damaged at byte {offset}")), "{}", done.stderr);
            }
            assert_eq!(
                Folder::with("in", &file).run("query -r in --threads 4", &["SELECT len FROM PKT LIMIT 5"]).rows().len(),
                5
            );
        }
    }
}

#[test]
fn a_pipe_gives_rows_as_windows_close_and_a_signal_flushes_the_rest() {
    for signal in ["INT", "TERM"] {
        let folder = Folder::new();
        let mut running = folder.start("query -r - --threads 2", &[BY_SECOND]);
        running.process.0.stdin.as_mut().unwrap().write_all(&pcapng(&at_seconds([0, 0, 3, 3, 3]))).unwrap();
        running.stdout.wait_for("\"n\":2");
        assert_eq!(running.stop(signal).rows()[1], json!({"query": "query", "time": START / SECOND + 3, "n": 3}));
    }
}

#[test]
fn a_reader_that_stalls_loses_nothing_and_one_that_leaves_ends_the_run_quietly() {
    let packets: Vec<_> =
        (0..200_000).map(|n| Packet::tcp(START + i64::from(n) * 1_000_000, host(n), host(2))).collect();
    let folder = Folder::with("in.pcap", pcap(&packets));
    let start = || {
        let mut command = Command::new(BINARY);
        command.args(["query", "--threads", "3", "--batch-size", "16", "-r"]).arg(folder.path("in.pcap"));
        command.arg("QUERY a: SELECT srcIP FROM IP; QUERY b: SELECT time, count(*) FROM IP GROUP BY time, srcIP");
        Process(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    };
    let read_all = |stream: &mut dyn Read| std::io::read_to_string(stream).unwrap();

    let mut stalled = start();
    // Long enough for every ring and queue to fill.
    std::thread::sleep(std::time::Duration::from_millis(700));
    assert_eq!(read_all(stalled.0.stdout.as_mut().unwrap()).lines().count(), 400_000);

    let mut left = start();
    left.0.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    assert_eq!(read_all(left.0.stderr.as_mut().unwrap()), "");
    assert!(left.0.wait().unwrap().success());
}

#[test]
fn a_count_or_a_duration_cuts_a_file_at_the_same_packet_for_any_workers() {
    let mut packets = planted();
    packets.insert(5, Packet::tcp(2 * START, host(1), host(2)));
    let folder = Folder::with("in.pcap", pcap(&packets));
    for threads in ["1", "3"] {
        let run = |limit: &str| {
            folder.run(&format!("query -r in.pcap --chunk-size 9kB --threads {threads} {limit}"), &[COUNT])
        };
        assert_eq!([run("--count 4321"), run("--duration 30s")].map(|done| done.total("n")), [4321, 600]);
    }
}

#[test]
fn a_link_that_is_unknown_or_does_not_suit_the_filter_is_told() {
    let mut file = pcapng(&at_seconds(0..10));
    const LINK_TYPE: usize = 36;
    file[LINK_TYPE] = 187;
    let folder = Folder::with("in", &file);
    let done = folder.start("query -r in", &[COUNT]).finish();
    assert!(done.code == Some(1) && done.stderr.contains("its link type, 187, is not supported"), "{}", done.stderr);

    folder.write("in", [file, pcapng(&at_seconds(10..15))].concat());
    let done = folder.run("query -r in", &[COUNT]);
    assert!(done.packets("undecoded") == 10 && done.stderr.contains("10 unknown link type"), "{}", done.stderr);
    let done = folder.run("query -r in --filter tcp", &[COUNT]);
    assert!(done.total("n") == 5 && done.stderr.contains("--filter does not apply"), "{}", done.stderr);
}
