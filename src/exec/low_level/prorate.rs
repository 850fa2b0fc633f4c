//! Spreads flow records over their durations, so that a long one is no spike.
//!
//! A record is cut only where an aggregation's windows end. Its pieces add up to it exactly, and only the last is final.

use std::collections::BTreeSet;

use crate::packet::schema::field::{self, BYTES, LEN, PACKETS, TIME_NS};
use crate::packet::schema::record_field::{IS_FINAL, START_TIME, WHOLE_BYTES, WHOLE_LEN, WHOLE_PACKETS};
use crate::sql::physical::{Expr, Temporal};
use crate::types::time::Interval;
use crate::types::{Batch, Type};

/// A record that spans more windows than this has pieces in only some of them.
const MAX_PIECES: i64 = 512;

/// What a batch of records must have to be spread.
pub const NEEDS: [usize; 3] = [START_TIME, PACKETS, BYTES];

/// A condition on a record's size holds of the record, however it is cut.
pub fn of_whole_record(condition: &Expr) -> Expr {
    condition.substitute(&|at| {
        let whole = match at {
            PACKETS => WHOLE_PACKETS,
            BYTES => WHOLE_BYTES,
            LEN => WHOLE_LEN,
            other => other,
        };
        Expr::column(whole, field::type_of(at))
    })
}

struct Piece {
    /// The end of its window.
    window: i64,
    row: u32,
    time: i64,
    /// The record's progress before it and after it, of which the whole is the third.
    shares: [u64; 3],
}

/// The edges that have one kind of window.
pub struct Prorate {
    pub window: Temporal,
    pub columns: BTreeSet<usize>,
}

impl Prorate {
    /// Passes on the pieces, with those of one window together.
    pub fn cut(&self, records: &Batch, batch_rows: usize, mut take: impl FnMut(&Batch)) {
        if records.times.to <= self.window.end_at(records.times.from) {
            return take(records);
        }
        let (mut pieces, mut batch) = (self.pieces(records), Batch::default());
        pieces.sort_by_key(|piece| piece.window);
        for pieces in pieces.chunks(batch_rows) {
            let rows: Vec<u32> = pieces.iter().map(|piece| piece.row).collect();
            batch.reset(records.columns.iter().map(|column| column.ty));
            for &at in self.columns.iter().chain(&[TIME_NS, field::HORIZON, field::LAYERS]) {
                let (whole, column) = (&records.columns[at], &mut batch.columns[at]);
                let part = |&Piece { row, shares: [before, after, all], .. }: &Piece| {
                    let upto = |share: u64| {
                        (i128::from(whole.words[row as usize]) * i128::from(share) / i128::from(all)) as i64
                    };
                    if after - before == all { whole.words[row as usize] } else { upto(after) - upto(before) }
                };
                match at {
                    _ if whole.len() == 0 || column.len() > 0 => {}
                    PACKETS | BYTES | LEN => column.words.extend(pieces.iter().map(part)),
                    IS_FINAL => column.fill(
                        Type::Boolean,
                        pieces.iter().map(|piece| Some((piece.shares[1] == piece.shares[2]).into())),
                    ),
                    ..LEN => column.extend(pieces.iter().map(|piece| field::of_time(at, piece.time))),
                    _ => column.append(whole, &rows),
                }
            }
            let span = |all: Interval, piece: &Piece| Interval {
                from: all.from.min(piece.time),
                to: all.to.max(piece.time + 1),
            };
            batch.times = pieces.iter().fold(Interval { from: i64::MAX, to: 0 }, span);
            (batch.len, batch.weight, batch.grade) = (rows.len(), records.weight, records.grade);
            take(&batch);
        }
    }

    fn pieces(&self, records: &Batch) -> Vec<Piece> {
        let [starts, ends, packets] = [START_TIME, TIME_NS, PACKETS].map(|at| &records.columns[at].words);
        let (mut pieces, mut known) = (Vec::with_capacity(records.len), 0..0);
        let mut end_at = |time: i64| {
            if !known.contains(&time) {
                known = self.window.start_at(time)..self.window.end_at(time);
            }
            known.end
        };
        for (row, ((&start, &end), &packets)) in (0..).zip(starts.iter().zip(ends).zip(packets)) {
            // Bytes go with whole packets, where the exporter counts those.
            let (length, mut at, mut before) = (end - start, start, 0);
            let all = if packets > 0 { packets } else { length.max(1) } as u64;
            while let window = end_at(at)
                && window <= end
            {
                let after = (u128::from(all) * (window - start) as u128 / (length + 1) as u128) as u64;
                if after > before {
                    pieces.push(Piece { window, row, time: window - 1, shares: [before, after, all] });
                }
                (at, before) = (window.max(at.saturating_add(length / MAX_PIECES)).min(end), after);
            }
            pieces.push(Piece { window: end_at(end), row, time: end, shares: [before, all, all] });
        }
        pieces
    }
}
