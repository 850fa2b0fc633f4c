//! Runs the `wireql` binary in a temporary directory and collects its output.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_wireql");

/// The limit on any single wait. It can be generous, because only a failing test reaches it.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Reports why the current test cannot run on this machine. CI can run every test, so a skip there is a failure.
pub fn skip(reason: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    assert!(std::env::var_os("CI").is_none(), "{test} cannot be skipped in CI: {reason}");
    // The test harness captures `eprintln!`, so write to standard error directly.
    std::io::stderr().write_all(format!("skipped {test}: {reason}\n").as_bytes()).unwrap();
}

/// Returns whether the program is on `PATH`, and reports the test as skipped if it is not.
pub fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap();
    let is_found = std::env::split_paths(&path).any(|dir| dir.join(name).is_file());
    if !is_found {
        skip(&format!("{name} is not installed"));
    }
    is_found
}

/// Returns the program that `examples/NAME.rs` builds, and reports the test as skipped if it has not been built.
pub fn example_program(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(BINARY).with_file_name("examples").join(name);
    if !path.is_file() {
        skip("the examples are built only by a `cargo test` that selects no target");
    }
    path.is_file().then_some(path)
}

/// Repeats a read that a signal interrupted. A socket with a timeout is not restarted after another test's child exits.
pub fn uninterrupted<T>(mut read: impl FnMut() -> std::io::Result<T>) -> std::io::Result<T> {
    loop {
        match read() {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Polls `condition` until it is true. Panics with `description` after `TIMEOUT`.
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A temporary directory that holds a test's files and is the working directory of its commands.
pub struct TestDir {
    directory: TempDir,
    /// Extra environment variables for every `wireql` process started in this directory.
    pub environment: Vec<(&'static str, PathBuf)>,
}

impl TestDir {
    pub fn new() -> TestDir {
        TestDir { directory: TempDir::new().unwrap(), environment: Vec::new() }
    }

    /// Creates a directory that contains one file.
    pub fn with_file(name: &str, content: impl AsRef<[u8]>) -> TestDir {
        let dir = TestDir::new();
        dir.write(name, content);
        dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Parses the complete lines of a JSON Lines file. The file may be missing or still being written.
    pub fn json_lines(&self, name: &str) -> Vec<Value> {
        let text = std::fs::read_to_string(self.path(name)).unwrap_or_default();
        let complete_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        complete_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits until a JSON Lines file has at least `count` lines, and returns all of its lines.
    pub fn wait_for_json_lines(&self, name: &str, count: usize) -> Vec<Value> {
        wait_until(&format!("{count} lines in {name}"), || self.json_lines(name).len() >= count);
        self.json_lines(name)
    }

    /// Starts `wireql` with `--stats`. `flags` is split at whitespace, and `arguments` follow it unsplit.
    pub fn start(&self, flags: &str, arguments: &[&str]) -> RunningCommand {
        self.start_command(Command::new(BINARY), "stats.json", flags, arguments)
    }

    /// Like `start`, but runs `command`, whose last word must be the binary, and writes `--stats` to `stats_file`.
    pub fn start_command(
        &self,
        mut command: Command,
        stats_file: &str,
        flags: &str,
        arguments: &[&str],
    ) -> RunningCommand {
        command
            .current_dir(self.directory.path())
            .args(flags.split_whitespace())
            .args(arguments)
            .envs(self.environment.clone())
            .args(["--stats", stats_file])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut process = ChildGuard(command.spawn().unwrap());
        let stdout = LineReader::spawn(process.0.stdout.take().unwrap());
        let stderr = LineReader::spawn(process.0.stderr.take().unwrap());
        RunningCommand { process, stdout, stderr, stats_path: self.path(stats_file) }
    }

    /// Runs `wireql` to completion and asserts that it succeeded.
    pub fn run(&self, flags: &str, arguments: &[&str]) -> RunOutput {
        self.start(flags, arguments).finish().assert_success()
    }

    /// Runs a shell script, asserts that it succeeded, and returns its standard output.
    pub fn shell(&self, script: &str) -> Vec<u8> {
        let output = Command::new("sh").args(["-ec", script]).current_dir(self.directory.path()).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// Runs a query over the capture file `in` under three tunings, and asserts that the results are identical.
    pub fn query_csv(&self, query: &str) -> CsvResult {
        let tunings = [
            "--threads 1",
            "--threads 3 --chunk-size 2000 --batch-size 7 --partitioning key",
            "--threads 2 --chunk-size 9000",
        ];
        let [output, others @ ..] =
            tunings.map(|tuning| self.run(&format!("query -r in --format csv {tuning}"), &[query]));
        for other in others {
            assert!(other.stdout == output.stdout, "the rows differ between tunings: {query}");
            assert_eq!(other.stats["streams"], output.stats["streams"], "{query}");
        }
        let rows = output.stdout.lines().skip(1).map(String::from).collect();
        CsvResult { rows, output }
    }
}

/// The result of `TestDir::query_csv`.
pub struct CsvResult {
    /// The lines of CSV, without the header.
    pub rows: Vec<String>,
    /// The output of the single-threaded run.
    pub output: RunOutput,
}

/// A child process that is killed on drop, so that it cannot outlive its test.
pub struct ChildGuard(pub Child);

impl ChildGuard {
    /// Sends the named signal, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -s {name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Reads a child's output line by line. A background thread drains the pipe, so the child never blocks on it.
pub struct LineReader {
    receiver: Receiver<String>,
    /// The lines that the test has read so far.
    pub text_so_far: String,
}

impl LineReader {
    fn spawn(stream: impl Read + Send + 'static) -> LineReader {
        let (sender, receiver) = channel();
        std::thread::spawn(move || {
            for line in BufReader::new(stream).lines().map_while(Result::ok) {
                if sender.send(line).is_err() {
                    break;
                }
            }
        });
        LineReader { receiver, text_so_far: String::new() }
    }

    /// Waits for the next line. Panics after `TIMEOUT`, or if the stream ends.
    pub fn next_line(&mut self) -> String {
        let Ok(line) = self.receiver.recv_timeout(TIMEOUT) else {
            panic!("expected another line after:\n{}", self.text_so_far);
        };
        self.text_so_far += &format!("{line}\n");
        line
    }

    /// Reads up to and including the next line that contains `text`.
    pub fn wait_for(&mut self, text: &str) {
        while !self.next_line().contains(text) {}
    }

    /// Reads to the end of the stream and returns all of its text, including the lines already read.
    fn into_text(self) -> String {
        let mut text = self.text_so_far;
        for line in self.receiver {
            text.push_str(&line);
            text.push('\n');
        }
        text
    }
}

/// A `wireql` process that has been started and not yet waited for.
pub struct RunningCommand {
    pub process: ChildGuard,
    pub stdout: LineReader,
    pub stderr: LineReader,
    stats_path: PathBuf,
}

impl RunningCommand {
    /// The access token that the process generated for its console. The line that logs it must have been read.
    pub fn console_token(&self) -> &str {
        let (_, rest) = self.stderr.text_so_far.split_once("#token=").unwrap();
        rest.lines().next().unwrap()
    }

    /// Closes standard input and waits for the process to exit, with any exit code.
    pub fn finish(mut self) -> RunOutput {
        drop(self.process.0.stdin.take());
        wait_until("wireql to exit", || self.process.0.try_wait().unwrap().is_some());
        let stats = match std::fs::read(self.stats_path) {
            Ok(bytes) => serde_json::from_slice(&bytes).unwrap_or_default(),
            Err(_) => Value::Null,
        };
        RunOutput {
            code: self.process.0.wait().unwrap().code(),
            stdout: self.stdout.into_text(),
            stderr: self.stderr.into_text(),
            stats,
        }
    }

    /// Sends a signal and waits for the process to exit, with any exit code.
    pub fn finish_with_signal(mut self, signal: &str) -> RunOutput {
        self.process.signal(signal);
        // Keep standard input open until the process has exited, so that only the signal can end the run.
        let _stdin = self.process.0.stdin.take();
        self.finish()
    }

    /// Sends a signal and asserts that the process exits successfully.
    pub fn stop(self, signal: &str) -> RunOutput {
        self.finish_with_signal(signal).assert_success()
    }
}

/// The exit code and output of a finished `wireql` process.
pub struct RunOutput {
    /// `None` if a signal killed the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The contents of the `--stats` file, or null if the process wrote none.
    pub stats: Value,
}

impl RunOutput {
    /// Asserts that the exit code is 0 and that the counters account for every packet.
    pub fn assert_success(self) -> RunOutput {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        let [seen, dropped, shed, late, processed] =
            ["seen", "dropped", "shed", "late", "processed"].map(|counter| self.packets(counter));
        assert_eq!(seen, dropped + shed + late + processed, "{}", self.stats);
        assert_eq!(self.packets_per_worker().iter().sum::<u64>(), processed);
        assert!(self.packets("undecoded") <= processed);
        self
    }

    /// A packet counter from `--stats`, such as `seen` or `late`.
    pub fn packets(&self, counter: &str) -> u64 {
        self.stats["packets"][counter].as_u64().unwrap()
    }

    /// The number of packets that each worker processed.
    pub fn packets_per_worker(&self) -> Vec<u64> {
        let workers = self.stats["workers"].as_array().unwrap();
        workers.iter().map(|worker| worker["packets"].as_u64().unwrap()).collect()
    }

    /// Parses standard output as JSON Lines.
    pub fn rows(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The sum of an integer column over the rows that have it.
    pub fn column_sum(&self, column: &str) -> u64 {
        self.rows().iter().filter_map(|row| row[column].as_u64()).sum()
    }
}
