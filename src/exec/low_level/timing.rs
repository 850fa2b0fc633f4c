//! Assigns packets to windows, and drops and counts the packets that are late.
//!
//! A packet's *arrival watermark* is the input clock when the packet arrived, minus the allowed lateness. A packet
//! whose time is before its arrival watermark is a *straggler*. A straggler is *late* for an edge only if the packet's
//! window on that edge had ended by the arrival watermark.
//!
//! For example, take a packet from 58.5 s with an arrival watermark of 59.2 s. For windows of one second it is late,
//! because its window ended at 59 s. For windows of one minute it is still counted.

use std::collections::BTreeSet;

use crate::exec::exchange::{EdgeWindows, EventTimePolicy, MAX_PENDING_LOSSES};
use crate::exec::message::EdgeLoss;
use crate::packet::schema::field;
use crate::packet::{Anomaly, AnomalyCounters, Source, layer};
use crate::types::time::{Interval, START};
use crate::types::{Batch, Loss};

/// Counts the packets and records that arrived after their window had ended.
#[derive(Default)]
pub struct LateCounters {
    /// The packets that passed the filter of at least one edge, and were late for that edge.
    pub packets: u64,
    /// How many of `packets` were also undecoded.
    pub undecoded: u64,
    /// The late rows of each edge, by the edge's index.
    pub by_edge: Vec<u64>,
    /// The late rows of sources other than frames. A row is counted once for each edge that dropped it.
    pub records: AnomalyCounters,
    /// How much more lateness would have been needed to admit all late packets.
    pub extra_lateness_ns: i64,
}

/// The [`EventTimePolicy`] for one batch of packets or records.
pub struct PacketTiming<'a> {
    batch: &'a Batch,
    source: Source,
    /// Whether the batch has any straggler. If it has none, no edge needs to look for late packets.
    has_stragglers: bool,
    /// If `batch` is a sample, the index that each of its rows has in the original batch.
    original_rows: Option<&'a [u32]>,
    /// The rows of the original batch that have been counted as late. A packet counts once, however many edges drop it.
    counted_rows: &'a mut BTreeSet<usize>,
    late: &'a mut LateCounters,
}

impl<'a> PacketTiming<'a> {
    #[inline]
    pub fn new(
        batch: &'a Batch,
        source: Source,
        original_rows: Option<&'a [u32]>,
        counted_rows: &'a mut BTreeSet<usize>,
        late: &'a mut LateCounters,
    ) -> Self {
        PacketTiming { batch, source, has_stragglers: has_stragglers(batch), original_rows, counted_rows, late }
    }

    /// Counts a row that an edge has dropped. `extra_lateness_ns` more lateness would have admitted the row.
    fn count_late_row(&mut self, edge_index: usize, row: usize, extra_lateness_ns: i64) {
        self.late.by_edge[edge_index] += 1;
        if self.source != Source::Frames {
            self.late.records.add(self.source, Anomaly::Late, 1);
            return;
        }
        self.late.extra_lateness_ns = self.late.extra_lateness_ns.max(extra_lateness_ns);
        let original_row = self.original_rows.map_or(row, |rows| rows[row] as usize);
        if self.counted_rows.insert(original_row) {
            let layers = self.batch.columns[field::LAYERS].words[row] as u16;
            self.late.packets += 1;
            self.late.undecoded += u64::from(layers & layer::UNDECODED != 0);
        }
    }
}

/// Returns whether any packet's time is before its arrival watermark.
fn has_stragglers(batch: &Batch) -> bool {
    let times = &batch.columns[field::TIME_NS].words;
    let arrival_watermarks = &batch.columns[field::ARRIVAL_WATERMARK].words;
    // Unlike `any`, this fold does not branch, so it can be vectorised.
    times.iter().zip(arrival_watermarks).fold(false, |found, (time, watermark)| found | (time < watermark))
}

/// Records the loss of a late packet, unless a recent loss on the same edge already covers it.
///
/// The loss runs from the arrival watermark back to the end of the packet's window, so its interval is empty or
/// reversed. That window may already have been emitted. But longer windows that are built on it may still be open, and
/// the shard extends the loss to mark them.
fn record_late_loss(losses: &mut Vec<EdgeLoss>, edge_index: usize, window_end: i64, arrival_watermark: i64) {
    let covers_packet = |recent: &EdgeLoss| {
        let times = recent.loss.times;
        recent.edge_index == edge_index && times.to == window_end && times.from <= arrival_watermark
    };
    if !losses.iter().rev().take(MAX_PENDING_LOSSES).any(covers_packet) {
        let loss = Loss::unrecoverable(Interval { from: arrival_watermark, to: window_end });
        losses.push(EdgeLoss { edge_index, loss });
    }
}

impl EventTimePolicy for PacketTiming<'_> {
    fn drop_late_rows(
        &mut self,
        edge_index: usize,
        windows: &EdgeWindows,
        rows: &mut Vec<u32>,
        losses: &mut Vec<EdgeLoss>,
    ) {
        let lateness_window = windows.lateness.as_ref().unwrap_or(&windows.assigned);
        let columns = &self.batch.columns;
        let times = &columns[field::TIME_NS].words;
        let arrival_watermarks = &columns[field::ARRIVAL_WATERMARK].words;
        if lateness_window.is_whole_input() || !self.has_stragglers || columns[field::LAYERS].words.is_empty() {
            return;
        }
        rows.retain(|&row| {
            let row = row as usize;
            let arrival_watermark = arrival_watermarks[row];
            if times[row] >= arrival_watermark {
                return true;
            }
            let window_end = lateness_window.window_end_at(times[row]);
            if window_end > arrival_watermark {
                return true;
            }
            record_late_loss(losses, edge_index, window_end, arrival_watermark);
            self.count_late_row(edge_index, row, arrival_watermark - window_end + 1);
            false
        });
    }

    fn has_late_rows(&self, windows: &EdgeWindows) -> bool {
        let times = &self.batch.columns[field::TIME_NS].words;
        let arrival_watermarks = &self.batch.columns[field::ARRIVAL_WATERMARK].words;
        let is_late =
            |(&time, &watermark): (&i64, &i64)| time < watermark && windows.assigned.window_end_at(time) <= watermark;
        self.has_stragglers && times.iter().zip(arrival_watermarks).any(is_late)
    }

    fn for_each_window(&self, windows: &EdgeWindows, mut rows: &[u32], mut visit: impl FnMut(Option<i64>, &[u32])) {
        let window = &windows.assigned;
        let times = &self.batch.columns[field::TIME_NS].words;
        let arrival_watermarks = &self.batch.columns[field::ARRIVAL_WATERMARK].words;
        // If lateness is judged by a longer window, a packet can be admitted after its own pane has ended. Such a
        // packet is moved to the earliest pane that is still open.
        let moves_stragglers = windows.lateness.is_some() && self.has_stragglers;

        // Usually the entire batch is in one window, and no packet's time has to be read.
        let Interval { from, to } = self.batch.times;
        if to <= window.window_end_at(from) && !moves_stragglers {
            return visit(Some(window.value_at(from)), rows);
        }

        let effective_time = |row: u32| {
            let min_time = if moves_stragglers { arrival_watermarks[row as usize] } else { START };
            times[row as usize].max(min_time)
        };
        while let Some(&first_row) = rows.first() {
            let value = window.value_at(effective_time(first_row));
            let span = window.end_of_value(value.saturating_sub(1))..window.end_of_value(value);
            let run_len = 1 + rows[1..].iter().take_while(|&&row| span.contains(&effective_time(row))).count();
            visit(Some(value), &rows[..run_len]);
            rows = &rows[run_len..];
        }
    }
}
