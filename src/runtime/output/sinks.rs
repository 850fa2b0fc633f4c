//! Where rows go: standard output or a file, the alerts' receivers and the file of `-w`, each behind its own queue.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use indicatif::ProgressBar;
use tracing::{info, warn};

use super::alert_dispatch::{AlertDispatcher, Report};
use super::uplink::Uplink;
use crate::alert::{AlertEvent, FieldValue, RecorderFeed};
use crate::metrics::Latencies;
use crate::packet::Source;
use crate::runtime::state::{OverloadEvents, RunContext};
use crate::sink::{Items, LogFile, OutputFormat, OutputRow, PacketWriter, Printer, SinkQueue, WhenFull};
use crate::sql::physical::{Edge, NOTICE, Output, Plan, Target, WARNING};
use crate::types::time::END;
use crate::types::{Batch, Quality};

/// Text goes to standard output in pieces of about this size, of which this many may wait.
const PIECE_BYTES: usize = 64 << 10;
const FILE_PIECES: usize = 16;
const LIVE_PIECES: usize = 2048;

pub struct Sinks {
    format: OutputFormat,
    printer: Box<dyn Printer>,
    rows_to: SinkQueue<String, io::Result<()>>,
    pub alerting: AlertDispatcher,
    /// On a sensor, it takes all the rows.
    pub uplink: Option<Box<dyn Uplink>>,
    saver: Option<PacketWriter>,
    bar: ProgressBar,
    has_begun: bool,
    piece: String,
    piece_rows: u64,
    /// By the present plan's outputs.
    rows_now: Vec<u64>,
    totals: Totals,
    pub close_latency: Latencies,
}

#[derive(Default)]
struct Totals {
    rows: BTreeMap<String, u64>,
    estimated_rows: u64,
    lower_bound_rows: u64,
    /// Dropped because the reader or the disk was too slow, and because the disk was full.
    unprinted_rows: u64,
    unwritten: Arc<AtomicU64>,
}

impl Sinks {
    pub fn new(
        format: OutputFormat,
        mut alerting: AlertDispatcher,
        file: Option<LogFile>,
        saved_to: Option<File>,
        when_full: WhenFull,
        control: Arc<RunContext>,
    ) -> io::Result<Sinks> {
        alerting.journal = control.keeps_recent_results.then(|| control.recent_results.clone());
        let bar = ProgressBar::hidden();
        let own_bar = bar.clone();
        let capacity = if when_full == WhenFull::Wait { FILE_PIECES } else { LIVE_PIECES };
        let start_saver = |mut file: File| {
            let control = control.clone();
            let write = move |mut pieces: Items<Vec<u8>>| {
                pieces.try_for_each(|piece| file.write_all(&piece)).inspect_err(|_| control.handle.request_stop())
            };
            SinkQueue::start("saver", capacity, when_full, write).map(PacketWriter::new)
        };
        let saver = saved_to.map(start_saver).transpose()?;
        let totals = Totals {
            unwritten: file.as_ref().map(|file| file.unwritten.clone()).unwrap_or_default(),
            ..Totals::default()
        };
        // A file has its own header.
        let has_begun = file.is_some();
        let rows_to =
            SinkQueue::start("rows", capacity, when_full, move |mut pieces: Items<String>| {
                if let Some(mut file) = file {
                    pieces.for_each(|piece| file.write(&piece));
                    return Ok(());
                }
                let mut stdout = io::stdout();
                let mut write = |piece: String| stdout.write_all(piece.as_bytes()).and_then(|()| stdout.flush());
                // A visible bar stands aside for the rows; a hidden one must not be locked while a write waits.
                let written = pieces.try_for_each(|piece| {
                    if own_bar.is_hidden() { write(piece) } else { own_bar.suspend(|| write(piece)) }
                });
                written.inspect_err(|_| control.handle.request_stop())
            })?;
        let (piece, rows_now) = Default::default();
        let (printer, close_latency) = (format.printer(), Latencies::default());
        Ok(Sinks {
            format,
            printer,
            rows_to,
            alerting,
            uplink: None,
            saver,
            bar,
            has_begun,
            piece,
            piece_rows: 0,
            rows_now,
            totals,
            close_latency,
        })
    }

    /// A bar that stays out of the rows' way. It is hidden until it is given somewhere to draw.
    pub fn progress_bar(&self) -> ProgressBar {
        self.bar.clone()
    }

    pub fn begin(&mut self, plan: &Plan, now: i64) {
        self.alerting.begin(plan, now);
        self.rows_now = vec![0; plan.outputs.len()];
        self.printer.reset();
        if let Some(saver) = &mut self.saver {
            let is_saved = |edge: &&Edge| matches!(edge.target, Target::Output(at) if plan.outputs[at].is_saved);
            saver.shares_frames = plan.edges.iter().filter(is_saved).any(|edge| edge.source() != Some(Source::Frames));
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            self.piece = self.format.header(plan);
        }
        self.flush();
    }

    /// What the workers give their frames to, if captures can be saved.
    pub fn feed(&self) -> Option<Arc<RecorderFeed>> {
        self.alerting.recorder.as_ref().map(|recorder| recorder.feed.clone())
    }

    pub fn preview(&mut self, output: &Output, window: &Batch) {
        if output.is_printed {
            self.printer.preview(output, window);
        }
    }

    /// Sends a row of the output with this number, for an event at `time`.
    pub fn send(&mut self, number: usize, row: OutputRow, time: i64) {
        self.alerting.observe(number, row, time);
        if row.output.sustains.is_some() {
            return;
        }
        self.rows_now[number] += 1;
        self.note_quality(row);
        if let Some(saver) = self.saver.as_mut().filter(|_| row.output.is_saved)
            && saver.save(row, time) >= PIECE_BYTES
        {
            saver.flush();
        }
        if row.output.is_printed {
            self.printer.print(row, &mut self.piece);
            self.piece_rows += 1;
            if self.piece.len() >= PIECE_BYTES {
                self.flush();
            }
        }
    }

    /// Tells standard error and syslog of what has started and stopped.
    pub fn announce(&mut self, episodes: &OverloadEvents) {
        while let Some(notice) = episodes.notices.pop() {
            let [name, state, cause] = notice.fields();
            if notice.has_started {
                warn!("{}", notice.words());
            } else {
                info!("{}", notice.words());
            }
            let severity = if notice.has_started { WARNING } else { NOTICE };
            let news =
                AlertEvent::news(name, severity, notice.time, vec![("cause", FieldValue::Word(cause.into()))], None);
            self.alerting.tell(&AlertEvent { facts: vec![("state", FieldValue::Word(state.into()))], ..news });
        }
    }

    /// A table or CSV has no place for a row's quality, so the first that is not exact is announced.
    fn note_quality(&mut self, row: OutputRow) {
        let (count, meaning) = match row.batch.grade.quality {
            Quality::Exact => return,
            Quality::Estimated => (&mut self.totals.estimated_rows, "estimated from a sample or a summary"),
            Quality::LowerBound => {
                (&mut self.totals.lower_bound_rows, "a lower bound, as some packets are missing from them")
            }
        };
        *count += 1;
        if *count == 1 && self.format != OutputFormat::JsonLines {
            warn!("rows of {} are now {meaning}", row.output.name);
        }
    }

    pub fn flush(&mut self) {
        self.alerting.flush();
        self.saver.iter_mut().for_each(PacketWriter::flush);
        let rows = std::mem::take(&mut self.piece_rows);
        if !self.piece.is_empty() && !self.rows_to.push(std::mem::take(&mut self.piece)) {
            if self.totals.unprinted_rows == 0 {
                warn!("the output is not being taken fast enough, so rows are being dropped");
            }
            self.totals.unprinted_rows += rows;
        }
    }

    /// Waits until the rows and the events so far have been written. False if they cannot be.
    pub fn settle(&mut self) -> bool {
        self.flush();
        self.rows_to.settle() && self.totals.unwritten.load(SeqCst) == 0 && self.alerting.settle()
    }

    pub fn post(&mut self, plan: &Plan, control: &RunContext) {
        for (output, rows) in plan.outputs.iter().zip(&mut self.rows_now) {
            *self.totals.rows.entry(output.name.clone()).or_default() += std::mem::take(rows);
        }
        self.totals.post(&self.close_latency, self.saver.as_ref(), self.alerting.report(), control);
    }

    /// Waits until all that is queued has been written.
    pub fn finish(mut self, control: &RunContext) -> io::Result<()> {
        control.overload.pass(END);
        self.announce(&control.overload);
        let cannot = |what: &'static str| {
            move |error: io::Error| io::Error::new(error.kind(), format!("cannot write {what}: {error}"))
        };
        let of_rows = self.rows_to.finish().map_err(cannot("the rows"));
        self.totals.post(&self.close_latency, self.saver.as_ref(), self.alerting.finish(), control);
        self.saver.map_or(Ok(()), PacketWriter::finish).map_err(cannot("the packets of -w")).and(of_rows)
    }
}

impl Totals {
    fn post(&self, close_latency: &Latencies, saver: Option<&PacketWriter>, report: Report, control: &RunContext) {
        control.metrics.post_output(|stats| {
            let rows = &mut stats.rows;
            (rows.total, rows.estimated, rows.lower_bound) =
                (self.rows.values().sum(), self.estimated_rows, self.lower_bound_rows);
            rows.unprinted = self.unprinted_rows + self.unwritten.load(SeqCst);
            (rows.saved, rows.unsaved) = saver.map_or((0, 0), |saver| (saver.saved, saver.unsaved));
            self.rows.iter().for_each(|(name, rows)| stats.queries.entry(name.clone()).or_default().rows = *rows);
            ((stats.alerts, stats.syslog, stats.actions), stats.close_latency) = (report, close_latency.clone());
        });
    }
}
