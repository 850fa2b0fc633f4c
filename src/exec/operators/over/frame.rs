//! An aggregate over each row's frame, at a cost that does not grow with the frame unless its state does.

use std::ops::Range;

use super::rows::Rows;
use crate::exec::aggregate::{AggregateState, Aggregates};
use crate::sql::physical::{Aggregate, AggregateKind, WindowFrame};
use crate::types::{Batch, Column, ScalarRef};

/// A frame of up to this many rows is simply added up again.
const SHORT_ROWS: usize = 8;

pub struct Framed {
    pub aggregates: Aggregates,
    frame: WindowFrame,
    /// Its state has a bounded size, so that there can be one for each row of a frame.
    is_small: bool,
    result: Column,
}

impl Framed {
    pub fn new(aggregate: Aggregate, frame: WindowFrame, seed: u64) -> Framed {
        use AggregateKind::{CountMin, Counted, Heavy, HyperLogLog, Kmv};
        let is_small = !matches!(aggregate.kind, Counted(_) | Heavy(_) | CountMin | HyperLogLog | Kmv);
        Framed {
            aggregates: Aggregates::new(&[aggregate], seed),
            frame,
            is_small,
            result: Column::new(aggregate.result),
        }
    }

    pub fn is_cumulative(&self) -> bool {
        self.frame.bounds[0].is_none()
    }

    pub fn new_partials(&self) -> Batch {
        let mut partials = Batch::default();
        partials.reset(self.aggregates.partial_types.iter().copied());
        partials
    }

    pub fn write(&self, state: &AggregateState, out: &mut Vec<u8>) {
        let mut partial = self.new_partials();
        state.write_partial(&self.aggregates, &mut partial.columns);
        partial.columns.iter().for_each(|column| column.cell(0).write(out));
    }

    pub fn read<'a>(&self, cells: impl Iterator<Item = ScalarRef<'a>>) -> AggregateState {
        let (mut partial, mut state) = (self.new_partials(), AggregateState::new(&self.aggregates));
        partial.columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push(cell));
        state.merge(&self.aggregates, &partial.borrowed(), 0);
        state
    }

    fn add(&self, state: &mut AggregateState, arguments: &[&Column], rows: Range<usize>) {
        rows.for_each(|row| state.add(&self.aggregates, arguments, row));
    }

    fn finish(&mut self, state: &AggregateState) {
        self.result.reset(self.result.ty);
        state.finish(&self.aggregates, [&mut self.result]);
    }

    /// For frames that begin with the partition. `state` has had all its rows so far but the last `behind`.
    /// Gives the first row that it has not had.
    pub fn accumulate(
        &mut self,
        rows: &Rows,
        arguments: &[&Column],
        state: &mut AggregateState,
        behind: usize,
        out: &mut Column,
    ) -> usize {
        let mut reached = rows.new.start.saturating_sub(behind);
        for (at, Range { end, .. }) in rows.frames(self.frame).enumerate() {
            if at == 0 || end > reached {
                self.add(state, arguments, reached..end);
                reached = reached.max(end);
                self.finish(state);
            }
            out.push(self.result.cell(0));
        }
        reached
    }

    /// For frames that move. Gives the first row of the last.
    ///
    /// A frame is cut at a pivot. The rows after that are added as they enter. For those before it, the
    /// state of every ending is worked out at once, each time that the frame's start passes the pivot.
    pub fn slide(&mut self, rows: &Rows, arguments: &[&Column], out: &mut Column) -> usize {
        let [mut back, mut whole] = [(); 2].map(|()| AggregateState::new(&self.aggregates));
        let (mut endings, mut partial) = (self.new_partials(), self.new_partials());
        let (mut pivot, mut reached, mut last) = (0, 0, None);
        for frame in rows.frames(self.frame) {
            if last.replace(frame.clone()).is_some_and(|last| last == frame) {
                out.push(self.result.cell(0));
                continue;
            }
            whole.clear();
            if !self.is_small || frame.len() <= SHORT_ROWS || rows.new.len() == 1 {
                self.add(&mut whole, arguments, frame);
            } else {
                if frame.start >= pivot {
                    (pivot, reached, endings) = (frame.end, frame.end, self.new_partials());
                    for row in frame.clone().rev() {
                        whole.add(&self.aggregates, arguments, row);
                        whole.write_partial(&self.aggregates, &mut endings.columns);
                    }
                    [&mut whole, &mut back].into_iter().for_each(AggregateState::clear);
                }
                self.add(&mut back, arguments, std::mem::replace(&mut reached, frame.end)..frame.end);
                partial.reset(self.aggregates.partial_types.iter().copied());
                back.write_partial(&self.aggregates, &mut partial.columns);
                whole.merge(&self.aggregates, &endings.borrowed(), pivot - 1 - frame.start);
                whole.merge(&self.aggregates, &partial.borrowed(), 0);
            }
            self.finish(&whole);
            out.push(self.result.cell(0));
        }
        last.map_or(0, |frame| frame.start)
    }
}
