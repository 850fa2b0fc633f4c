//! Tests compressed files, merging several files and directories, and files that change while they are read.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use wireql_traffic::encapsulation::{LINKTYPE_RAW, pcap_from_frames, raw_ip};
use wireql_traffic::packets::{Packet, SECOND, START, heavy_flow_traffic, host, pcap, pcapng};

use super::single_file::{COUNT_BY_SECOND, packets_at_seconds};
use crate::support::command::{BINARY, ChildGuard, TestDir, has_program, wait_until};

const EVERY_PACKET: &str = "SELECT time_ns, srcIP, destPort, bytes FROM PKT";

#[test]
fn compression_is_detected_by_content_and_handles_concatenated_truncated_and_corrupt_streams() {
    let programs = ["gzip", "zstd", "xz", "lz4", "bzip2"];
    if !programs.into_iter().all(has_program) {
        return;
    }
    // The file is large enough to fill several lz4 and bzip2 blocks.
    let file = pcapng(&heavy_flow_traffic());
    let dir = TestDir::with_file("plain", &file);
    let expected = dir.run("query -r plain", &[EVERY_PACKET]).stdout;
    dir.write("head", &file[..1001]);
    dir.write("tail", &file[1001..]);
    for program in programs {
        let small_blocks = if program == "lz4" { "-B4" } else { "-1" };
        // Two concatenated streams, in a file whose name does not indicate compression.
        let compressed = dir.shell(&format!("for part in head tail; do {program} {small_blocks} -c < $part; done"));
        dir.write("in.pcap", &compressed);
        for threads in ["1", "3"] {
            assert!(dir.run("query -r in.pcap --threads", &[threads, EVERY_PACKET]).stdout == expected, "{program}");
        }
        assert!(dir.shell(&format!("cat in.pcap | '{BINARY}' query -q -r - '{EVERY_PACKET}'")) == expected.as_bytes());

        if program == "gzip" {
            dir.write("padded", [&compressed[..], &[0; 200_000]].concat());
            assert!(dir.run("query -r padded", &[EVERY_PACKET]).stdout == expected);
        }
        dir.write("truncated", &compressed[..compressed.len() * 3 / 4]);
        let output = dir.run("query -r truncated", &[EVERY_PACKET]);
        assert!(expected.starts_with(&output.stdout) && output.packets("seen") > 1000, "{program}");
        assert!(output.stderr.contains("cut off"), "{program}: {}", output.stderr);

        let mut corrupt = compressed.clone();
        corrupt[compressed.len() / 2..][..64].fill(0x55);
        dir.write("corrupt", corrupt);
        let output = dir.start("query -r corrupt", &[EVERY_PACKET]).finish();
        assert!(output.code == Some(1) && output.stderr.contains("at byte"), "{program}: {}", output.stderr);
    }
}

#[test]
fn files_of_different_formats_and_link_types_merge_by_time() {
    let packets: Vec<_> = heavy_flow_traffic().into_iter().filter(|packet| packet.addresses.is_some()).collect();
    // Make the timestamps unique, so that there is only one correct merged order.
    let packets: Vec<_> = (0..).zip(packets).map(|(n, packet)| Packet { time: packet.time + n, ..packet }).collect();
    let every_third = |first: usize| packets[first..].iter().step_by(3).cloned().collect::<Vec<_>>();
    let dir = TestDir::with_file("all", pcap(&packets));
    dir.write("a", pcap(&every_third(0)));
    dir.write("b", pcapng(&every_third(1)));
    dir.write(
        "c",
        pcap_from_frames(LINKTYPE_RAW, 999, every_third(2).iter().map(|packet| (packet.time, raw_ip(packet)))),
    );
    let expected = dir.run("query -r all", &[EVERY_PACKET]).stdout;
    for threads in ["1", "4"] {
        assert!(
            dir.run("query -r c -r a -r b --chunk-size 5kB --threads", &[threads, EVERY_PACKET]).stdout == expected
        );
    }
    assert!(dir.shell(&format!("cat b | '{BINARY}' query -q -r c -r - -r a '{EVERY_PACKET}'")) == expected.as_bytes());
    let output = dir.run("query -r a -r b -r c", &["SELECT count(iface) AS n FROM PKT WHERE iface = 'tap0'"]);
    assert_eq!(output.column_sum("n"), every_third(1).len() as u64);
}

#[test]
fn directory_with_more_files_than_the_descriptor_limit_is_read_even_if_they_overlap() {
    let dir = TestDir::new();
    dir.shell(
        "mkdir -p rotated/older overlapping; echo notes > rotated/README; : > rotated/newest; echo > rotated/.hidden",
    );
    for n in 0..300 {
        // The alphabetical order of the names differs from the order of time.
        let subdirectory = if n < 20 { "older/" } else { "" };
        dir.write(&format!("rotated/{subdirectory}{n}"), pcap(&packets_at_seconds(n * 10..n * 10 + 10)));
        dir.write(&format!("overlapping/{n}"), pcap(&packets_at_seconds((0..1000).map(|round| round * 300 + n))));
    }
    dir.shell("ln -s 299 rotated/current; ln -s .. rotated/older/loop");
    for (name, seconds) in [("rotated", 3000), ("overlapping", 300_000)] {
        let script =
            format!("ulimit -n 32; '{BINARY}' query -q -r {name} --format csv 'SELECT time FROM PKT' 2> errors");
        let expected: String = (0..seconds).map(|second| format!("{}\n", START / SECOND + second)).collect();
        assert!(dir.shell(&script) == format!("time\n{expected}").as_bytes(), "{name}");
    }
    let stderr = dir.run("query -r rotated", &[COUNT_BY_SECOND]).stderr;
    assert!(stderr.contains("rotated/README was skipped") && stderr.contains("also skipped 1 more"), "{stderr}");
}

#[test]
fn outlying_timestamp_does_not_delay_its_file_in_a_merge() {
    let dir = TestDir::with_file("even", pcap(&packets_at_seconds([9_999_999, 0, 2, 4, 9_999_999, 6, 8, 10, 12, 14])));
    dir.write("odd", pcap(&packets_at_seconds([1, 3, 5, 7, 9, 11, 13, 15])));
    let output = dir.run("query -r even -r odd", &[COUNT_BY_SECOND]);
    assert_eq!(output.packets("late"), 0);
    assert_eq!(output.column_sum("n"), 18);
}

#[test]
fn in_a_merge_a_truncated_file_is_named_and_a_corrupt_file_ends_the_run() {
    let mut second = pcap(&packets_at_seconds(10..20));
    let dir = TestDir::with_file("first", pcap(&packets_at_seconds(0..10)));
    dir.write("third", pcap(&packets_at_seconds(20..30)));
    dir.write("second", &second[..second.len() - 5]);
    let output = dir.run("query -r third -r second -r first", &[COUNT_BY_SECOND]);
    assert!(
        output.column_sum("n") == 29 && output.stderr.contains("second: the file ends in the middle"),
        "{}",
        output.stderr
    );

    // Overwrite the header of the sixth record.
    second[24 + 5 * 76..][..16].fill(0xff);
    dir.write("second", second);
    let output = dir.start("query -r third -r second -r first", &[COUNT_BY_SECOND]).finish();
    assert_eq!(output.code, Some(1));
    assert_eq!(output.column_sum("n"), 15);
    assert!(output.stderr.contains("error: second: the file is damaged at byte 404"), "{}", output.stderr);

    // A power failure can leave a file with a valid header followed by zeros.
    dir.write("second", [pcap(&[]), vec![0; 4096]].concat());
    let output = dir.start("query -r third -r second -r first", &[COUNT_BY_SECOND]).finish();
    assert_eq!(output.code, Some(1));
    assert_eq!(output.column_sum("n"), 20);
}

#[test]
fn file_rotated_before_it_is_read_is_an_error() {
    for (rotate, expected_error) in
        [("truncate -s 404 later", "shrank"), ("mv newer later", "was replaced"), ("cat newer > later", "was replaced")]
    {
        let dir = TestDir::with_file("later", pcap(&packets_at_seconds(100..110)));
        dir.write("newer", pcap(&packets_at_seconds(200..210)));
        let mut running = dir.start("query -r later -r -", &[COUNT_BY_SECOND]);
        running.process.0.stdin.as_mut().unwrap().write_all(&pcap(&packets_at_seconds([0, 5, 5, 5]))).unwrap();
        running.stdout.next_line();
        dir.shell(rotate);
        let output = running.finish();
        assert!(
            output.code == Some(1) && output.stderr.contains(&format!("later: the file {expected_error}")),
            "{}",
            output.stderr
        );
    }
}

#[test]
fn file_that_shrinks_while_it_is_read_is_an_error() {
    let packets: Vec<_> = (0..1_000_000).map(|n| Packet::tcp(START + n * 1000, host(1), host(2))).collect();
    let file = pcap(&packets);
    for other_inputs in [&[][..], &["-r", "small"]] {
        let dir = TestDir::with_file("in", &file);
        dir.write("small", pcap(&packets[..1]));
        let mut command = Command::new(BINARY);
        command.current_dir(dir.path("")).args(["query", "-r", "in", "SELECT * FROM PKT"]).args(other_inputs);
        let mut process = ChildGuard(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        // Nothing is draining standard output yet, so the process blocks before it has read much of the file.
        let mut rows = process.0.stdout.take().unwrap();
        rows.read_exact(&mut [0]).unwrap();
        std::fs::File::options().write(true).open(dir.path("in")).unwrap().set_len(1000).unwrap();
        std::io::copy(&mut rows, &mut std::io::sink()).unwrap();
        let stderr = std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap();
        assert!(process.0.wait().unwrap().code() == Some(1) && stderr.contains("the file shrank"), "{stderr}");
    }
}

#[test]
fn merge_with_a_pipe_emits_rows_while_the_pipe_is_open() {
    let dir = TestDir::with_file("file", pcap(&packets_at_seconds([0, 1])));
    let mut running = dir.start("query -r file -r -", &[COUNT_BY_SECOND]);
    running.process.0.stdin.as_mut().unwrap().write_all(&pcap(&packets_at_seconds([0, 5, 5, 5]))).unwrap();
    running.stdout.wait_for("\"n\":2");
    assert_eq!(running.finish().assert_success().column_sum("n"), 6);
}

#[test]
#[cfg(target_os = "linux")]
fn signal_while_waiting_for_a_pipes_header_ends_the_run_normally() {
    let dir = TestDir::new();
    let running = dir.start("query -r - --format csv", &[COUNT_BY_SECOND]);
    let tasks = format!("/proc/{}/task", running.process.0.id());
    wait_until("the signal thread to start", || std::fs::read_dir(&tasks).unwrap().count() > 1);
    assert_eq!(running.stop("TERM").stdout, "time,n\n");
}

#[test]
fn drops_recorded_in_a_pcapng_file_are_reported() {
    // An Interface Statistics Block with 77 drops. The count is cumulative, so repeating the block does not double it.
    let statistics = [5, 40, 0, 0, 0, 0x0008_0005, 77, 0, 0, 40u32].map(u32::to_le_bytes).concat();
    let dir = TestDir::with_file("in", [pcapng(&packets_at_seconds(0..5)), statistics.clone(), statistics].concat());
    dir.write("other", pcap(&packets_at_seconds(0..5)));
    for inputs in ["query -r in", "query -r in -r other"] {
        assert!(dir.run(inputs, &[COUNT_BY_SECOND]).stderr.contains("in records that 77 packets were dropped"));
    }
}

#[test]
fn future_timestamps_in_one_rotated_file_do_not_make_the_next_file_late() {
    let packet = |n: i64| Packet::tcp(START + n * SECOND / 1000, host(1), host(2));
    let mut packets: Vec<_> = (0..40_000).map(packet).collect();
    for packet in &mut packets[19_000..19_002] {
        packet.time += 5 * SECOND;
    }
    let dir = TestDir::new();
    dir.shell("mkdir rotated");
    for (n, part) in packets.chunks(20_000).enumerate() {
        dir.write(&format!("rotated/{n}"), pcap(part));
    }
    let rows = dir.run("query -r rotated", &["SELECT time, count(*) AS n FROM IP GROUP BY time"]).rows();
    assert!(rows.len() == 40 && rows[20..].iter().all(|row| row["n"].as_u64() >= Some(1000)), "{rows:?}");
}

#[test]
fn rotated_files_give_the_same_rows_as_one_file_whether_or_not_they_overlap() {
    let packets: Vec<_> =
        (0..).zip(heavy_flow_traffic()).map(|(n, packet)| Packet { time: packet.time + n, ..packet }).collect();
    let queries = format!("{EVERY_PACKET}; SELECT srcIP, destPort, bytes, duration FROM CONN");
    let dir = TestDir::with_file("all", pcap(&packets));
    let expected = dir.run("query -r all", &[&queries]).stdout;

    for overlaps in [false, true] {
        let mut parts: Vec<_> = packets.chunks(3000).map(<[Packet]>::to_vec).collect();
        if overlaps {
            // The first file now ends after the second file has begun.
            let moved = parts[1].remove(5);
            parts[0].push(moved);
        }
        dir.shell("rm -rf rotated; mkdir rotated");
        dir.write("rotated/empty", pcap(&[]));
        for (n, part) in parts.iter().enumerate() {
            dir.write(&format!("rotated/{}", 9 - n), if n == 2 { pcapng(part) } else { pcap(part) });
        }
        for tuning in ["--threads 1", "--threads 3 --chunk-size 5kB"] {
            assert!(
                dir.run(&format!("query -r rotated {tuning}"), &[&queries]).stdout == expected,
                "{overlaps}: {tuning}"
            );
        }
    }
}
