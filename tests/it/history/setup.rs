//! Generates steady traffic, stores it, and reads it back with wireql and with DuckDB.

use std::ops::Range;
use std::process::Command;

use wireql_traffic::packets::{Packet, SECOND, START, host, pcap};

use crate::support::command::{BINARY, TestDir, skip};

pub const COUNTS: &str =
    "STORE counts: SELECT minute, srcIP, count(*) AS n FROM IP GROUP BY tumble(1m) AS minute, srcIP;";

/// One packet a second, from three sources in turn. The seconds count from 2023-11-14 22:14:00.
pub fn steady(seconds: Range<i64>) -> Vec<Packet> {
    seconds.map(|second| Packet::tcp(START + second * SECOND, host(second as u32 % 3), host(9))).collect()
}

/// Runs `q.gsql` over the packets, with the history `h`, and returns the standard error.
pub fn store(dir: &TestDir, packets: &[Packet], flags: &str) -> String {
    dir.write("in", pcap(packets));
    dir.run(&format!("run q.gsql -r in --history h {flags}"), &[]).stderr
}

/// Runs wireql, and returns the lines of its CSV without the header.
pub fn csv(dir: &TestDir, flags: &str, arguments: &[&str]) -> Vec<String> {
    dir.run(&format!("{flags} --format csv"), arguments).stdout.lines().skip(1).map(String::from).collect()
}

pub fn query(dir: &TestDir, text: &str) -> Vec<String> {
    csv(dir, "query --history h", &[text])
}

/// Returns the output of `wireql history`.
pub fn describe(dir: &TestDir) -> String {
    String::from_utf8(dir.shell(&format!("'{BINARY}' history --history h"))).unwrap()
}

pub fn parquet_files(dir: &TestDir) -> Vec<String> {
    String::from_utf8(dir.shell("find h -name '*.parquet' | sort")).unwrap().lines().map(String::from).collect()
}

/// Runs a statement in DuckDB, and returns each row's values joined by commas. Returns `None` if the test must be skipped.
pub fn duckdb(dir: &TestDir, statement: &str) -> Option<Vec<String>> {
    const SCRIPT: &str = "import duckdb, sys\nfor row in duckdb.execute(sys.argv[1]).fetchall():\n \
        print(','.join('' if value is None else str(value) for value in row))";
    let output = Command::new("python3").args(["-c", SCRIPT, statement]).current_dir(dir.path("")).output().ok();
    let Some(output) = output.filter(|output| !String::from_utf8_lossy(&output.stderr).contains("No module named"))
    else {
        skip("DuckDB's Python package is not installed");
        return None;
    };
    assert!(output.status.success(), "{statement}: {}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect())
}
