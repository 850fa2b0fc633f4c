//! Prorates flow records over their durations, so that a long flow does not appear as a spike when it is exported.
//!
//! A record is split into *pieces* at the ends of an aggregation's windows. The pieces add up to the record exactly,
//! and only the last piece is final. For example, with windows of one minute, a record of 100 packets and 10,000 bytes
//! that lasts from 50 s to 130 s has three pieces:
//!
//! ```text
//! window    time of the piece  packets  bytes  final
//! 0..60     just before 60 s        12  1,200  no
//! 60..120   just before 120 s       75  7,500  no
//! 120..180  130 s                   13  1,300  yes
//! ```

use std::collections::BTreeSet;
use std::ops::Range;

use crate::packet::Source;
use crate::packet::schema::field::{self, BYTES, LEN, PACKETS, TIME_NS};
use crate::packet::schema::record_field::{IS_FINAL, START_TIME, WHOLE_BYTES, WHOLE_LEN, WHOLE_PACKETS};
use crate::sql::physical::{Edge, Expr, Plan, Temporal};
use crate::types::time::Interval;
use crate::types::{Batch, Column, Type};

/// Bounds the work for one record. A record that spans more windows than this has pieces in only some of them.
const MAX_PIECES: i64 = 512;
const CACHED_WINDOWS: usize = 512;

/// The columns that window assignment and lateness read. The pieces must have them, even if no edge reads them.
const TIMING_COLUMNS: [usize; 3] = [TIME_NS, field::ARRIVAL_WATERMARK, field::LAYERS];

/// The columns that a batch of records must have to be prorated.
pub const REQUIRED_COLUMNS: [usize; 3] = [START_TIME, PACKETS, BYTES];

/// Returns whether an edge's records are prorated, which is so if it leads from flow records to a windowed aggregation.
/// Any other edge receives each record in one piece, at the record's end time.
pub fn is_prorated(plan: &Plan, edge: &Edge) -> bool {
    let is_aggregated =
        edge.target.stage().is_some_and(|stage_index| plan.stages[stage_index].operation.is_mergeable_aggregation());
    edge.source() == Some(Source::Flows) && is_aggregated && !edge.window.is_whole_input()
}

/// Rewrites a condition to test the size of the original record instead of the size of a piece.
///
/// `WHERE bytes > 5000` then selects either all pieces of a record or none of them.
pub fn apply_to_original_record(condition: &Expr) -> Expr {
    condition.substitute(&|index| {
        let original_index = match index {
            PACKETS => WHOLE_PACKETS,
            BYTES => WHOLE_BYTES,
            LEN => WHOLE_LEN,
            other => other,
        };
        Expr::column(original_index, field::type_of(index))
    })
}

/// The part of a flow record that falls in one window.
///
/// A record is divided into `total_units` equal units, and the piece has the units `start_unit..end_unit`.
#[derive(Clone, Copy)]
struct RecordPiece {
    /// The record's row in its batch.
    row: u32,
    /// The piece's event time: the last instant of its window, or the record's end time for the last piece.
    time: i64,
    start_unit: u64,
    end_unit: u64,
    total_units: u64,
}

impl RecordPiece {
    /// Returns the piece's share of one of the record's counters.
    ///
    /// The share is the difference of two rounded running totals, so the shares of all pieces add up to `counter`.
    #[inline]
    fn share_of(&self, counter: i64) -> i64 {
        if self.end_unit - self.start_unit == self.total_units {
            return counter;
        }
        let total_at = |unit: u64| multiply_and_divide(counter as u64, unit, self.total_units) as i64;
        total_at(self.end_unit) - total_at(self.start_unit)
    }

    #[inline]
    fn is_last(&self) -> bool {
        self.end_unit == self.total_units
    }
}

/// Returns `a * b / divisor`, which must fit. A division of 128 bits is slow, and is rarely needed.
#[inline]
fn multiply_and_divide(a: u64, b: u64, divisor: u64) -> u64 {
    match a.checked_mul(b) {
        Some(product) => product / divisor,
        None => (u128::from(a) * u128::from(b) / u128::from(divisor)) as u64,
    }
}

/// Collects pieces in one list for each window.
struct PiecesByWindow<'a> {
    window: &'a Temporal,
    /// The earliest window, whose length is taken to be that of all windows when a slot of the cache is chosen.
    first_window: Range<i64>,
    /// The times of recent windows, with the index of each window's list. Finding a window is slow.
    cache: Vec<(Range<i64>, usize)>,
    /// The end of a window, and its pieces. A window has several lists if it has been evicted from the cache.
    lists: Vec<(i64, Vec<RecordPiece>)>,
}

impl PiecesByWindow<'_> {
    fn new(window: &Temporal, earliest_time: i64) -> PiecesByWindow<'_> {
        let first_window = window.window_start_at(earliest_time)..window.window_end_at(earliest_time);
        PiecesByWindow { window, first_window, cache: vec![(0..0, 0); CACHED_WINDOWS], lists: Vec::new() }
    }

    /// Returns the end and the list of the window that contains `time`.
    #[inline(always)]
    fn window_at(&mut self, time: i64) -> &mut (i64, Vec<RecordPiece>) {
        let Range { start, end } = self.first_window;
        let slot = (time.abs_diff(start) / end.abs_diff(start).max(1)) as usize % CACHED_WINDOWS;
        if !self.cache[slot].0.contains(&time) {
            let times = self.window.window_start_at(time)..self.window.window_end_at(time);
            self.lists.push((times.end, Vec::new()));
            self.cache[slot] = (times, self.lists.len() - 1);
        }
        &mut self.lists[self.cache[slot].1]
    }

    fn into_sorted(mut self) -> Vec<RecordPiece> {
        self.lists.sort_by_key(|&(window_end, _)| window_end);
        Vec::from_iter(self.lists.iter().map(|(_, pieces)| &pieces[..])).concat()
    }
}

/// Prorates flow records for all the edges that have the same window.
pub struct Prorate {
    pub window: Temporal,
    /// The columns that those edges read.
    pub columns: BTreeSet<usize>,
}

impl Prorate {
    /// Splits the records into pieces, and passes them to `consume` in batches of up to `batch_rows`, in window order.
    pub fn split(&self, records: &Batch, batch_rows: usize, mut consume: impl FnMut(&Batch)) {
        let is_in_one_window = records.times.to <= self.window.window_end_at(records.times.from);
        if is_in_one_window {
            return consume(records);
        }
        let pieces = self.compute_pieces(records);
        let mut batch = Batch::default();
        for chunk in pieces.chunks(batch_rows) {
            self.write_pieces(records, chunk, &mut batch);
            consume(&batch);
        }
    }

    /// Returns the pieces of all records, window by window.
    fn compute_pieces(&self, records: &Batch) -> Vec<RecordPiece> {
        let start_times = &records.columns[START_TIME].words;
        let end_times = &records.columns[TIME_NS].words;
        let packet_counts = &records.columns[PACKETS].words;

        let mut windows = PiecesByWindow::new(&self.window, records.times.from);
        for (row, ((&start, &end), &packets)) in (0..).zip(start_times.iter().zip(end_times).zip(packet_counts)) {
            let duration_ns = end - start;
            // The unit is a packet, so that bytes stay with their packets. If the exporter does not count packets, the
            // unit is a nanosecond.
            let total_units = if packets > 0 { packets } else { duration_ns.max(1) } as u64;
            let mut position = start;
            let mut start_unit = 0;
            loop {
                let (window_end, pieces) = windows.window_at(position);
                if *window_end > end {
                    pieces.push(RecordPiece { row, time: end, start_unit, end_unit: total_units, total_units });
                    break;
                }
                let end_unit = multiply_and_divide(total_units, (*window_end - start) as u64, duration_ns as u64 + 1);
                if end_unit > start_unit {
                    pieces.push(RecordPiece { row, time: *window_end - 1, start_unit, end_unit, total_units });
                }
                // Move to the next window, or skip windows if the record would have too many pieces.
                position = position.saturating_add(duration_ns / MAX_PIECES).max(*window_end).min(end);
                start_unit = end_unit;
            }
        }
        windows.into_sorted()
    }

    /// Fills `out` with one row for each piece.
    fn write_pieces(&self, records: &Batch, pieces: &[RecordPiece], out: &mut Batch) {
        let rows: Vec<u32> = pieces.iter().map(|piece| piece.row).collect();
        out.reset(records.columns.iter().map(|column| column.ty));
        for &index in self.columns.iter().chain(&TIMING_COLUMNS) {
            let source = &records.columns[index];
            let column = &mut out.columns[index];
            // Skip a column that was not decoded, or that has been written already.
            if source.len() > 0 && column.len() == 0 {
                write_column(index, source, pieces, &rows, column);
            }
        }

        let mut times = Interval { from: i64::MAX, to: 0 };
        for piece in pieces {
            times.from = times.from.min(piece.time);
            times.to = times.to.max(piece.time + 1);
        }
        out.times = times;
        out.len = rows.len();
        out.weight = records.weight;
        out.completeness = records.completeness;
    }
}

/// Writes the pieces' values of one field. `source` is the field's column in the records, and `rows` has each piece's
/// row.
fn write_column(field_index: usize, source: &Column, pieces: &[RecordPiece], rows: &[u32], out: &mut Column) {
    match field_index {
        PACKETS | BYTES | LEN => {
            out.words.extend(pieces.iter().map(|piece| piece.share_of(source.words[piece.row as usize])));
        }
        IS_FINAL => out.fill(Type::Boolean, pieces.iter().map(|piece| Some(piece.is_last().into()))),
        // The fields before `LEN` are the time in various units.
        ..LEN => out.extend(pieces.iter().map(|piece| field::time_value(field_index, piece.time))),
        _ => out.append(source, rows),
    }
}
