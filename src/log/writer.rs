//! Writes log lines to standard error, either directly or through a queue that never blocks the thread that logs.
//!
//! A live run and an aggregator use the queue, because they must keep working while standard error is blocked. All
//! other commands write directly, so they lose no line and their lines stay in order with their standard output.
//!
//! `tracing-appender` has a similar queue. It is not used because its shutdown abandons the queued lines after one
//! second, and reports a full queue on standard output, where wireql prints rows.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use crate::types::plural;

/// The number of lines that can wait while standard error is blocked. Further lines are dropped and counted.
const MAX_QUEUED_LINES: usize = 16_384;
const BRIEF_FLUSH_TIMEOUT: Duration = Duration::from_millis(500);
const FLUSH_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The terminal sequence that moves the cursor to the start of its line, and erases that line.
const ERASE_LINE: &[u8] = b"\r\x1b[2K";

static QUEUE: OnceLock<SyncSender<Vec<u8>>> = OnceLock::new();
/// The lines that are in the queue or are being written.
static PENDING_LINES: AtomicU64 = AtomicU64::new(0);
/// The dropped lines that have not been reported yet.
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);
static IS_PROGRESS_BAR_VISIBLE: AtomicBool = AtomicBool::new(false);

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

/// Starts the `log` thread, and sends all later lines through its queue. A second call has no effect.
///
/// Call this before starting any capture thread, but after forking the privilege-separation helper and dropping
/// privileges, both of which require a process with a single thread.
pub fn start_writer_thread() -> io::Result<()> {
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_LINES);
    thread::Builder::new().name("log".into()).spawn(move || write_queued_lines(receiver))?;
    // On a second call the sender is dropped here, which ends the spare thread.
    let _ = QUEUE.set(sender);
    Ok(())
}

/// Records whether the terminal shows a progress bar. A log line replaces a visible bar, and the bar's next update
/// draws it again on the following line.
///
/// `ProgressBar::suspend` cannot be used for this. The `rows` thread holds the bar's lock for as long as standard
/// output is blocked, which is just when the messages about a slow exit are needed.
pub fn set_progress_bar_visible(is_visible: bool) {
    IS_PROGRESS_BAR_VISIBLE.store(is_visible, SeqCst);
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
    let prefix = if IS_PROGRESS_BAR_VISIBLE.load(SeqCst) { ERASE_LINE } else { &[] };
    // If standard error is closed, there is nowhere to report that.
    let _ = io::stderr().write_all(&[prefix, line].concat());
}
