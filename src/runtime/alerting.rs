//! The way of an alert's rows to those who are told of it.

use std::fs::File;
use std::io::Write;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use crate::alert::{Delivery, Desk, Event, Syslog};
use crate::data::time::wall_clock;
use crate::output::{Queue, WhenFull, say};

const QUEUED_LINES: usize = 65_536;
const REQUEST_PERIOD: Duration = Duration::from_millis(200);

pub struct Alerting {
    pub desk: Desk,
    syslog: Syslog,
    /// The file of `--events`, which gives the lines that it could not write.
    log: Option<Queue<String, u64>>,
    unlogged: u64,
    looked: Instant,
}

impl Alerting {
    pub fn new(desk: Desk, syslog: Syslog, log: Option<File>, when_full: WhenFull) -> std::io::Result<Alerting> {
        let log = log
            .map(|file| Queue::start("events", QUEUED_LINES, when_full, |lines| write_lines(file, lines)))
            .transpose()?;
        Ok(Alerting { desk, syslog, log, unlogged: 0, looked: Instant::now() })
    }

    /// Whether anything would come of an alert.
    pub(super) fn is_heard(&self) -> bool {
        self.log.is_some() || self.syslog.has_receivers() || self.desk.has_store()
    }

    pub(super) fn tell(&mut self, event: &Event) {
        self.syslog.send(event);
        self.unlogged += u64::from(self.log.as_ref().is_some_and(|log| !log.push(event.json() + "\n")));
    }

    /// Sends what the desk has ready.
    pub(super) fn flush(&mut self) {
        let mut desk = std::mem::take(&mut self.desk);
        desk.send(|event| self.tell(event));
        self.desk = desk;
    }

    /// Every row up to this time has been observed.
    pub(super) fn advance(&mut self, now: i64) {
        if self.desk.has_lives() {
            self.desk.raise();
            self.flush();
            self.desk.run_timers(now);
            self.flush();
        }
    }

    pub(super) fn take_requests(&mut self) {
        if self.looked.elapsed() >= REQUEST_PERIOD {
            self.looked = Instant::now();
            self.desk.take_requests(wall_clock());
            self.flush();
        }
    }

    /// Also gives how many keys were held back, and how many messages did not reach the file.
    pub(super) fn finish(mut self) -> (Vec<Delivery>, [u64; 2]) {
        self.desk.finish();
        self.flush();
        (self.syslog.finish(), [self.desk.held_back, self.unlogged + self.log.map_or(0, Queue::finish)])
    }
}

/// A full disk costs the lines that come meanwhile, and leaves no half of one.
fn write_lines(mut file: File, lines: Receiver<String>) -> u64 {
    let mut unwritten = 0;
    for line in lines {
        let length = file.metadata().map(|found| found.len());
        if let Err(error) = file.write_all(line.as_bytes()) {
            let _ = length.and_then(|length| file.set_len(length));
            unwritten += 1;
            if unwritten == 1 {
                say(format_args!("warning: cannot write to the --events file: {error}"));
            }
        }
    }
    unwritten
}
