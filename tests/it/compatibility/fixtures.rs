//! Finds the stored fixtures, and has the released binary write the missing ones.
//!
//! The tests normally run the binary that Cargo built. When `WIREQL_RELEASED_BINARY` names the released binary, they
//! run that binary instead and write every fixture that does not exist yet. An existing fixture is never overwritten.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use crate::support::command::{BINARY, RunOutput, RunningCommand, TestDir};

const RELEASE: &str = "0.1.0";
const RELEASED_BINARY_VARIABLE: &str = "WIREQL_RELEASED_BINARY";

/// Returns the path of a file in the release's directory.
pub fn stored_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(RELEASE).join(name)
}

pub fn stored_text(name: &str) -> String {
    std::fs::read_to_string(stored_path(name)).unwrap()
}

/// Returns the path of a fixture. If the fixture is missing and the released binary is being run, `generate` is called
/// first to create that path.
pub fn fixture(name: &str, generate: impl FnOnce(&Path)) -> PathBuf {
    // Several tests can share a fixture, and only one of them may write it.
    static GENERATING: Mutex<()> = Mutex::new(());
    let _guard = GENERATING.lock().unwrap_or_else(PoisonError::into_inner);

    let path = stored_path(name);
    if !path.exists() {
        assert!(std::env::var_os(RELEASED_BINARY_VARIABLE).is_some(), "the fixture {} is missing", path.display());
        let version = wireql().arg("--version").output().unwrap().stdout;
        assert_eq!(String::from_utf8_lossy(&version).trim(), format!("wireql {RELEASE}"));
        generate(&path);
    }
    path
}

/// Returns the lines that the released binary produced in the place of `actual`.
pub fn released_lines(name: &str, actual: &[String]) -> Vec<String> {
    let path = fixture(name, |path| std::fs::write(path, actual.join("\n") + "\n").unwrap());
    let lines: Vec<String> = std::fs::read_to_string(path).unwrap().lines().map(String::from).collect();
    assert!(lines.iter().any(|line| !line.is_empty()), "{name} is empty");
    lines
}

/// Checks that `actual` has the same lines as the released binary produced, in the same order.
pub fn assert_same_as_released(name: &str, actual: &[String]) {
    let expected = released_lines(name, actual);
    let missing: Vec<&str> = expected.iter().filter(|line| !actual.contains(line)).map(String::as_str).collect();
    let extra: Vec<&str> = actual.iter().filter(|line| !expected.contains(line)).map(String::as_str).collect();
    assert!(
        missing.is_empty() && extra.is_empty(),
        "the output differs from {name}\nmissing:\n{}\nunexpected:\n{}",
        missing.join("\n"),
        extra.join("\n")
    );
    assert_eq!(actual, expected, "the order or the number of lines differs from {name}");
}

pub fn sorted(lines: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    let mut lines: Vec<String> = lines.into_iter().map(|line| line.to_string()).collect();
    lines.sort();
    lines
}

/// Returns a command for the binary under test.
pub fn wireql() -> Command {
    Command::new(std::env::var_os(RELEASED_BINARY_VARIABLE).unwrap_or_else(|| BINARY.into()))
}

/// Starts the binary under test in `directory`, with the words of `flags` and then `arguments`.
pub fn start(directory: &TestDir, flags: &str, arguments: &[&str]) -> RunningCommand {
    directory.start_command(wireql(), "stats.json", flags, arguments)
}

/// Runs the binary under test in `directory`, and checks that it succeeds.
pub fn run(directory: &TestDir, flags: &str, arguments: &[&str]) -> RunOutput {
    start(directory, flags, arguments).finish().assert_success()
}
