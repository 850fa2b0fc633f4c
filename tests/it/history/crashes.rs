//! Kills wireql at each system call with which it commits or compacts, and checks what is left.

use std::process::Command;

use wireql_traffic::packets::pcap;

use super::setup::{COUNTS, csv, parquet_files, query, steady, store};
use crate::support::command::{BINARY, TestDir, has_program};

/// A name with a question mark may be missing from the architecture.
const CALLS: [&str; 7] =
    ["write", "fsync", "?rename,?renameat", "renameat2", "linkat", "?mkdir,mkdirat", "?unlink,unlinkat"];
const PER_MINUTE: &str = "SELECT sum(n) FROM counts GROUP BY tumble(1m)";

/// Runs wireql, and kills it when any of its threads enters a call for the `nth` time. Returns whether that happened.
fn run_until(dir: &TestDir, call: &str, nth: usize) -> bool {
    let mut strace = Command::new("strace");
    strace.args(["-f", "-o", "/dev/null", &format!("--inject={call}:signal=KILL:when={nth}"), BINARY]);
    let output = dir.start_command(strace, "killed.json", "run q.gsql -r in --history h --threads 1", &[]).finish();
    assert!(output.code.is_none_or(|code| code == 0), "{}", output.stderr);
    output.code.is_none()
}

/// Crashes a run over `in` at every call, each time from the present history. `minutes` is the length of the complete history.
fn crash_everywhere(dir: &TestDir, minutes: usize) -> usize {
    dir.shell("cp -r h before");
    let minutes_before = query(dir, PER_MINUTE).len();
    let mut crashes = 0;
    for call in CALLS {
        for nth in 1.. {
            dir.shell("rm -r h; cp -r before h");
            if !run_until(dir, call, nth) {
                break;
            }
            crashes += 1;
            // Another program knows nothing of the manifest, and reads every file.
            let as_files = csv(dir, "query -r h/counts", &[&PER_MINUTE.replace("counts", "input")]);
            let as_store = dir.run("query --history h", &[PER_MINUTE]).column_sum("sum(n)") as usize;
            assert!(as_files.iter().all(|sum| sum == "60"), "{call} {nth}: {as_files:?}");
            assert!(as_files.len() >= minutes_before, "{call} {nth}: {as_files:?}");
            // wireql sees all the files of a commit, or none.
            assert!([minutes_before, as_files.len()].contains(&(as_store / 60)), "{call} {nth}: {as_store}");

            dir.run("run q.gsql -r in --history h", &[]);
            assert_eq!(query(dir, PER_MINUTE), vec!["60"; minutes], "{call} {nth}");
            assert!(dir.shell("ls -A h/.work").is_empty(), "{call} {nth}");
        }
    }
    crashes
}

#[test]
fn a_crash_during_a_commit_loses_and_repeats_nothing() {
    if !has_program("strace") {
        return;
    }
    let dir = TestDir::with_file("q.gsql", COUNTS);
    store(&dir, &steady(6180..6240), "");
    // These minutes span midnight, so one commit has two files.
    dir.write("in", pcap(&steady(6240..6480)));
    assert!(crash_everywhere(&dir, 5) >= 10);
}

#[test]
fn a_crash_during_compaction_loses_and_repeats_nothing() {
    if !has_program("strace") {
        return;
    }
    let dir = TestDir::with_file("q.gsql", COUNTS);
    for minute in 0..16 {
        store(&dir, &steady(minute * 60..minute * 60 + 60), "");
    }
    // This run commits its minute, so that the later runs have only the compaction to do.
    dir.write("in", pcap(&steady(960..1020)));
    assert!(run_until(&dir, "renameat2", 1));
    assert_eq!(parquet_files(&dir).iter().filter(|file| file.starts_with("h/counts")).count(), 17);
    assert!(crash_everywhere(&dir, 17) >= 25);
    assert_eq!(parquet_files(&dir).len(), 2);
}
