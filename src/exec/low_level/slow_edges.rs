//! Keeps one very expensive expression from stalling a live worker.
//!
//! Load shedding samples the packets of all queries by their estimated costs, and reacts only between two batches. An
//! expression that takes milliseconds for each packet would delay every query for seconds before that. The edges that
//! process long strings are therefore run separately, in timed slices. If such an edge turns out to be slow, it gets a
//! fixed share of the worker's time, and loses the rows that do not fit.

use std::ops::Range;

use crate::exec::profiler::Stopwatch;
use crate::types::time::MILLISECOND;

/// An edge is slow if it takes longer than this for each row.
const MAX_NS_PER_ROW: i64 = 20_000;
/// The slow edges together may use the worker's time divided by this number.
const TIME_PER_SLOW_EDGE_NS: i64 = 2;
/// An edge can save up this much unused time, so that a burst of rows loses nothing.
const MAX_CREDIT_NS: i64 = 100 * MILLISECOND;
const TARGET_SLICE_NS: i64 = 5 * MILLISECOND;
/// A longer slice is charged only this much, because the thread may have been descheduled.
const MAX_CHARGE_NS: i64 = 50 * MILLISECOND;
const FIRST_SLICE_ROWS: usize = 8;

struct TimedEdge {
    index: usize,
    is_slow: bool,
    slice_rows: usize,
    credit_ns: i64,
    credited_at_ns: i64,
}

pub struct SlowEdgeControl {
    clock: Stopwatch,
    edges: Vec<TimedEdge>,
}

impl SlowEdgeControl {
    pub fn new(edge_indexes: impl Iterator<Item = usize>, clock: Stopwatch) -> SlowEdgeControl {
        let credited_at_ns = clock() as i64;
        let edge = |index| TimedEdge {
            index,
            is_slow: false,
            slice_rows: FIRST_SLICE_ROWS,
            credit_ns: MAX_CREDIT_NS,
            credited_at_ns,
        };
        SlowEdgeControl { edges: edge_indexes.map(edge).collect(), clock }
    }

    /// Calls `push(edge, rows)` with consecutive slices of a batch of `len` rows, for each edge that `is_selected`. Returns
    /// the edges that have run out of time, each with the number of rows that it has not received.
    pub fn push_in_slices(
        &mut self,
        len: usize,
        is_selected: impl Fn(usize) -> bool,
        mut push: impl FnMut(usize, Range<usize>),
    ) -> Vec<(usize, usize)> {
        let slow_edges = self.edges.iter().filter(|edge| edge.is_slow).count().max(1) as i64;
        let mut unfinished = Vec::new();
        for edge in self.edges.iter_mut().filter(|edge| is_selected(edge.index)) {
            let mut now_ns = (self.clock)() as i64;
            let earned_ns =
                (now_ns - std::mem::replace(&mut edge.credited_at_ns, now_ns)) / TIME_PER_SLOW_EDGE_NS / slow_edges;
            edge.credit_ns = (edge.credit_ns + earned_ns).min(MAX_CREDIT_NS);

            let mut start = 0;
            while start < len && (edge.credit_ns > 0 || !edge.is_slow) {
                let rows = edge.slice_rows.min(len - start);
                push(edge.index, start..start + rows);
                start += rows;

                let started_ns = std::mem::replace(&mut now_ns, (self.clock)() as i64);
                let elapsed_ns = (now_ns - started_ns).max(1);
                edge.is_slow = elapsed_ns > MAX_NS_PER_ROW * rows as i64;
                edge.credit_ns -= if edge.is_slow { elapsed_ns.min(MAX_CHARGE_NS) } else { 0 };
                let fitting_rows = (TARGET_SLICE_NS * rows as i64 / elapsed_ns) as usize;
                edge.slice_rows = fitting_rows.clamp(1, edge.slice_rows.max(2 * rows));
            }
            if start < len {
                unfinished.push((edge.index, len - start));
            }
        }
        unfinished
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn only_the_slow_edge_loses_rows_and_it_takes_at_most_half_of_the_time() {
        const NS_PER_ROW: [u64; 2] = [1_000, 3_000_000];
        let now_ns = Arc::new(AtomicU64::new(0));
        let clock = now_ns.clone();
        let mut control = SlowEdgeControl::new(0..2, Box::new(move || clock.load(SeqCst)));
        let mut received = [0; 2];
        for _ in 0..1000 {
            let started_ns = now_ns.fetch_add(10_000_000, SeqCst);
            let unfinished = control.push_in_slices(
                1000,
                |_| true,
                |edge, rows| {
                    received[edge] += rows.len() as u64;
                    now_ns.fetch_add(NS_PER_ROW[edge] * rows.len() as u64, SeqCst);
                },
            );
            assert!(matches!(unfinished[..], [(1, _)]), "{unfinished:?}");
            assert!(now_ns.load(SeqCst) - started_ns < 150_000_000);
        }
        assert_eq!(received[0], 1_000_000);
        let share = (received[1] * NS_PER_ROW[1]) as f64 / now_ns.load(SeqCst) as f64;
        assert!((0.45..0.52).contains(&share), "{share}");
    }
}
