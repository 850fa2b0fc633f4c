//! Writes log lines to standard error without blocking the thread that logs.
//!
//! `tracing-appender` has a similar queue. It is not used because its shutdown abandons the queued lines after one
//! second, and reports a full queue on standard output, where wireql prints rows.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use crate::types::plural;

/// The number of lines that can wait while standard error is blocked. Further lines are dropped and counted.
const MAX_QUEUED_LINES: usize = 16_384;
const BRIEF_FLUSH_TIMEOUT: Duration = Duration::from_millis(500);
const FLUSH_POLL_INTERVAL: Duration = Duration::from_millis(1);

static QUEUE: OnceLock<SyncSender<Vec<u8>>> = OnceLock::new();
/// The lines that are in the queue or are being written.
static PENDING_LINES: AtomicU64 = AtomicU64::new(0);
/// The dropped lines that have not been reported yet.
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);
static PROGRESS_BAR: OnceLock<ProgressBar> = OnceLock::new();

/// The destination of the subscriber, which passes one complete line to each `write`.
pub struct LineWriter;

impl Write for LineWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        submit(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Logs text that is already formatted, such as a query diagnostic with its source excerpt.
pub fn write_verbatim(text: &str) {
    submit(format!("{text}\n").as_bytes());
}

/// Makes logging asynchronous. Call this once, before starting any capture or alert thread.
///
/// Until then lines are written directly, because forking the privilege-separation helper and dropping
/// privileges both require a process with a single thread.
pub fn start_writer_thread() -> io::Result<()> {
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_LINES);
    thread::Builder::new().name("log".into()).spawn(move || write_queued_lines(receiver))?;
    // On a second call the sender is dropped here, which ends the spare thread.
    let _ = QUEUE.set(sender);
    Ok(())
}

/// Writes later lines above this progress bar, so that the two do not garble each other on a terminal.
pub fn write_above(bar: &ProgressBar) {
    if !bar.is_hidden() {
        let _ = PROGRESS_BAR.set(bar.clone());
    }
}

/// Waits until every queued line has been written.
pub fn flush() {
    flush_within(Duration::MAX);
}

/// Like [`flush`], for a process that must exit even if standard error is blocked.
pub fn flush_briefly() {
    flush_within(BRIEF_FLUSH_TIMEOUT);
}

fn flush_within(timeout: Duration) {
    let started = Instant::now();
    while PENDING_LINES.load(SeqCst) > 0 && started.elapsed() < timeout {
        thread::sleep(FLUSH_POLL_INTERVAL);
    }
}

fn submit(line: &[u8]) {
    let Some(queue) = QUEUE.get() else { return write_to_stderr(line) };
    PENDING_LINES.fetch_add(1, SeqCst);
    if queue.try_send(line.to_vec()).is_err() {
        DROPPED_LINES.fetch_add(1, SeqCst);
        PENDING_LINES.fetch_sub(1, SeqCst);
    }
}

fn write_queued_lines(queue: Receiver<Vec<u8>>) {
    for line in queue {
        write_to_stderr(&line);
        let dropped = DROPPED_LINES.swap(0, SeqCst);
        if dropped > 0 {
            let lines = plural(dropped, "log line");
            write_to_stderr(format!("wireql: warning: dropped {lines} while standard error was blocked\n").as_bytes());
        }
        PENDING_LINES.fetch_sub(1, SeqCst);
    }
}

fn write_to_stderr(line: &[u8]) {
    // If standard error is closed, there is nowhere to report that.
    let write = || drop(io::stderr().write_all(line));
    match PROGRESS_BAR.get() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}
