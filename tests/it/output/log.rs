//! Tests the log on standard error when its reader is slow or has stopped.

use wireql_traffic::packets::{Packet, START, host, pcap};

use crate::support::command::{BINARY, TestDir};

/// With `--dry-run`, this query logs one line for each packet.
const ALERT_PER_PACKET: &str = "ALERT each (to = (noop)): SELECT srcIP FROM IP";
const DRY_RUN_FLAGS: &str = "run q.gsql --program noop=true --dry-run --output /dev/null";
/// More lines than the log queue and a pipe can hold together.
const LINES: u32 = 20_000;

fn packets(sources: std::ops::Range<u32>) -> impl Iterator<Item = Packet> {
    sources.map(|source| Packet::tcp(START, host(source), host(1)))
}

#[test]
fn run_over_a_file_waits_for_a_slow_reader_and_loses_no_line() {
    let dir = TestDir::with_file("q.gsql", ALERT_PER_PACKET);
    dir.write("in", pcap(&Vec::from_iter(packets(0..LINES))));
    let count = dir.shell(&format!("'{BINARY}' {DRY_RUN_FLAGS} -r in 2>&1 | (sleep 2; grep -c 'dry run')"));
    assert_eq!(String::from_utf8(count).unwrap().trim(), LINES.to_string());
}

#[cfg(target_os = "linux")]
#[test]
fn live_alerts_continue_while_standard_error_is_blocked_and_dropped_lines_are_counted() {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use crate::support::command::ChildGuard;
    use crate::support::namespace::Namespace;

    const PACKETS_PER_BURST: u32 = 1000;

    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", ALERT_PER_PACKET);
    let flags = format!("{DRY_RUN_FLAGS} -i tap --threads 1 --shed false --lateness 200ms --events events.jsonl");
    let mut command = Command::new(BINARY);
    command.current_dir(dir.path("")).args(flags.split(' ')).stderr(Stdio::piped());
    let mut wireql = ChildGuard(command.spawn().unwrap());
    let mut log = BufReader::new(wireql.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("listening on")));

    // Nothing reads the log during this loop.
    for start in (0..LINES).step_by(PACKETS_PER_BURST as usize) {
        let end = start + PACKETS_PER_BURST;
        net.send(packets(start..end));
        dir.wait_for_json_lines("events.jsonl", end as usize);
    }

    wireql.signal("TERM");
    let mut written = 0;
    let mut dropped = 0;
    for line in log {
        if line.contains("dry run") {
            written += 1;
        } else if let Some(rest) = line.strip_prefix("wireql: warning: dropped ") {
            dropped += rest.split(' ').next().unwrap().replace(',', "").parse::<u32>().unwrap();
        }
    }
    assert!(dropped > 0);
    // The closing summary may be among the dropped lines.
    assert!((LINES..=LINES + 1).contains(&(written + dropped)), "{written} written, {dropped} dropped");
}
