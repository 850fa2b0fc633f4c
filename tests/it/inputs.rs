//! Compressed files, several files and folders, and files that change while they are read.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::command::{BINARY, Folder, Process, has_program, wait_until};
use crate::files::{BY_SECOND, at_seconds};
use crate::traffic::{Packet, SECOND, START, host, pcap, pcapng, planted};
use crate::wrapping::{bare, capture};

const ROWS: &str = "SELECT time_ns, srcIP, destPort, bytes FROM PKT";

#[test]
fn compression_is_told_by_content_and_may_be_joined_cut_or_damaged() {
    let programs = ["gzip", "zstd", "xz", "lz4", "bzip2"];
    if !programs.into_iter().all(has_program) {
        return;
    }
    // Large enough for several of lz4's and bzip2's blocks.
    let file = pcapng(&planted());
    let folder = Folder::with("plain", &file);
    let expected = folder.run("query -r plain", &[ROWS]).stdout;
    folder.write("head", &file[..1001]);
    folder.write("tail", &file[1001..]);
    for program in programs {
        let small_blocks = if program == "lz4" { "-B4" } else { "-1" };
        let packed = folder.shell(&format!("for part in head tail; do {program} {small_blocks} -c < $part; done"));
        folder.write("in.pcap", &packed);
        for threads in ["1", "3"] {
            assert!(folder.run("query -r in.pcap --threads", &[threads, ROWS]).stdout == expected, "{program}");
        }
        assert!(folder.shell(&format!("cat in.pcap | '{BINARY}' query -q -r - '{ROWS}'")) == expected.as_bytes());

        if program == "gzip" {
            folder.write("padded", [&packed[..], &[0; 200_000]].concat());
            assert!(folder.run("query -r padded", &[ROWS]).stdout == expected);
        }
        folder.write("cut", &packed[..packed.len() * 3 / 4]);
        let done = folder.run("query -r cut", &[ROWS]);
        assert!(expected.starts_with(&done.stdout) && done.packets("seen") > 1000, "{program}");
        assert!(done.stderr.contains("cut off"), "{program}: {}", done.stderr);

        let mut damaged = packed.clone();
        damaged[packed.len() / 2..][..64].fill(0x55);
        folder.write("damaged", damaged);
        let done = folder.start("query -r damaged", &[ROWS]).finish();
        assert!(done.code == Some(1) && done.stderr.contains("at byte"), "{program}: {}", done.stderr);
    }
}

#[test]
fn files_of_any_format_and_link_merge_by_time() {
    let packets: Vec<_> = planted().into_iter().filter(|packet| packet.addresses.is_some()).collect();
    let packets: Vec<_> = (0..).zip(packets).map(|(n, packet)| Packet { time: packet.time + n, ..packet }).collect();
    let third = |first: usize| packets[first..].iter().step_by(3).cloned().collect::<Vec<_>>();
    let folder = Folder::with("all", pcap(&packets));
    folder.write("a", pcap(&third(0)));
    folder.write("b", pcapng(&third(1)));
    folder.write("c", capture(101, 999, third(2).iter().map(|packet| (packet.time, bare(packet)))));
    let expected = folder.run("query -r all", &[ROWS]).stdout;
    for threads in ["1", "4"] {
        assert!(folder.run("query -r c -r a -r b --chunk-size 5kB --threads", &[threads, ROWS]).stdout == expected);
    }
    assert!(folder.shell(&format!("cat b | '{BINARY}' query -q -r c -r - -r a '{ROWS}'")) == expected.as_bytes());
    let named = folder.run("query -r a -r b -r c", &["SELECT count(iface) AS n FROM PKT WHERE iface = 'tap0'"]);
    assert_eq!(named.total("n"), third(1).len() as u64);
}

#[test]
fn a_folder_of_more_files_than_may_be_open_is_read_whether_or_not_they_overlap() {
    let folder = Folder::new();
    folder.shell(
        "mkdir -p rotated/older overlapping; echo notes > rotated/README; : > rotated/newest; echo > rotated/.hidden",
    );
    for n in 0..300 {
        // Their names are not in order of time.
        folder.write(
            &format!("rotated/{}{n}", if n < 20 { "older/" } else { "" }),
            pcap(&at_seconds(n * 10..n * 10 + 10)),
        );
        folder.write(&format!("overlapping/{n}"), pcap(&at_seconds((0..1000).map(|lap| lap * 300 + n))));
    }
    folder.shell("ln -s 299 rotated/current; ln -s .. rotated/older/loop");
    for (name, seconds) in [("rotated", 3000), ("overlapping", 300_000)] {
        let script =
            format!("ulimit -n 32; '{BINARY}' query -q -r {name} --format csv 'SELECT time FROM PKT' 2> errors");
        let expected: String = (0..seconds).map(|second| format!("{}\n", START / SECOND + second)).collect();
        assert!(folder.shell(&script) == format!("time\n{expected}").as_bytes(), "{name}");
    }
    let said = folder.run("query -r rotated", &[BY_SECOND]).stderr;
    assert!(said.contains("rotated/README was passed over") && said.contains("so were 1 more"), "{said}");
}

#[test]
fn one_wild_time_does_not_hold_up_its_file_in_a_merge() {
    let folder = Folder::with("even", pcap(&at_seconds([9_999_999, 0, 2, 4, 9_999_999, 6, 8, 10, 12, 14])));
    folder.write("odd", pcap(&at_seconds([1, 3, 5, 7, 9, 11, 13, 15])));
    let done = folder.run("query -r even -r odd", &[BY_SECOND]);
    assert_eq!([done.packets("late"), done.total("n")], [0, 18]);
}

#[test]
fn among_several_files_a_cut_one_is_named_and_a_damaged_one_ends_the_run() {
    let (mut second, folder) = (pcap(&at_seconds(10..20)), Folder::with("first", pcap(&at_seconds(0..10))));
    folder.write("third", pcap(&at_seconds(20..30)));
    folder.write("second", &second[..second.len() - 5]);
    let done = folder.run("query -r third -r second -r first", &[BY_SECOND]);
    assert!(done.total("n") == 29 && done.stderr.contains("second: the file ends in the middle"), "{}", done.stderr);
    second[24 + 5 * 76..][..16].fill(0xff);
    folder.write("second", second);
    let done = folder.start("query -r third -r second -r first", &[BY_SECOND]).finish();
    assert_eq!((done.code, done.total("n")), (Some(1), 15));
    assert!(done.stderr.contains("error: second: the file is damaged at byte 404"), "{}", done.stderr);
    // As after a power cut.
    folder.write("second", [pcap(&[]), vec![0; 4096]].concat());
    let done = folder.start("query -r third -r second -r first", &[BY_SECOND]).finish();
    assert_eq!((done.code, done.total("n")), (Some(1), 20));
}

#[test]
fn a_file_that_is_rotated_before_its_turn_is_an_error() {
    for (rotate, words) in
        [("truncate -s 404 later", "shrank"), ("mv newer later", "was replaced"), ("cat newer > later", "was replaced")]
    {
        let folder = Folder::with("later", pcap(&at_seconds(100..110)));
        folder.write("newer", pcap(&at_seconds(200..210)));
        let mut running = folder.start("query -r later -r -", &[BY_SECOND]);
        running.process.0.stdin.as_mut().unwrap().write_all(&pcap(&at_seconds([0, 5, 5, 5]))).unwrap();
        running.stdout.next();
        folder.shell(rotate);
        let done = running.finish();
        assert!(done.code == Some(1) && done.stderr.contains(&format!("later: the file {words}")), "{}", done.stderr);
    }
}

#[test]
fn a_file_that_shrinks_is_an_error() {
    let packets: Vec<_> = (0..1_000_000).map(|n| Packet::tcp(START + n * 1000, host(1), host(2))).collect();
    let file = pcap(&packets);
    for others in [&[][..], &["-r", "small"]] {
        let folder = Folder::with("in", &file);
        folder.write("small", pcap(&packets[..1]));
        let mut command = Command::new(BINARY);
        command.current_dir(folder.path("")).args(["query", "-r", "in", "SELECT * FROM PKT"]).args(others);
        let mut process = Process(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        // With nobody taking its rows, it cannot have read far.
        let mut rows = process.0.stdout.take().unwrap();
        rows.read_exact(&mut [0]).unwrap();
        std::fs::File::options().write(true).open(folder.path("in")).unwrap().set_len(1000).unwrap();
        std::io::copy(&mut rows, &mut std::io::sink()).unwrap();
        let said = std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap();
        assert!(process.0.wait().unwrap().code() == Some(1) && said.contains("the file shrank"), "{said}");
    }
}

#[test]
fn a_merge_with_a_pipe_gives_rows_while_the_pipe_is_open() {
    let folder = Folder::with("file", pcap(&at_seconds([0, 1])));
    let mut running = folder.start("query -r file -r -", &[BY_SECOND]);
    running.process.0.stdin.as_mut().unwrap().write_all(&pcap(&at_seconds([0, 5, 5, 5]))).unwrap();
    running.stdout.wait_for("\"n\":2");
    assert_eq!(running.finish().succeeded().total("n"), 6);
}

#[test]
#[cfg(target_os = "linux")]
fn a_signal_before_a_pipes_header_ends_the_run_like_any_other() {
    let folder = Folder::new();
    let running = folder.start("query -r - --format csv", &[BY_SECOND]);
    let tasks = format!("/proc/{}/task", running.process.0.id());
    wait_until("its thread for signals", || std::fs::read_dir(&tasks).unwrap().count() > 1);
    assert_eq!(running.stop("TERM").stdout, "time,n\n");
}

#[test]
fn a_pcapng_file_passes_on_the_drops_that_it_records() {
    let statistics = [5, 40, 0, 0, 0, 0x0008_0005, 77, 0, 0, 40u32].map(u32::to_le_bytes).concat();
    let folder = Folder::with("in", [pcapng(&at_seconds(0..5)), statistics.clone(), statistics].concat());
    folder.write("other", pcap(&at_seconds(0..5)));
    for inputs in ["query -r in", "query -r in -r other"] {
        assert!(folder.run(inputs, &[BY_SECOND]).stderr.contains("in records that 77 packets were dropped"));
    }
}
