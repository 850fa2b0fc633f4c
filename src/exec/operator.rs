//! What the stateful operators have in common.

use super::aggregate::Reduction;
use super::memory::Eviction;
use crate::types::time::{END, Interval};
use crate::types::{Batch, Column, Losses};

/// Some rows of a batch, laid out as the stage's [`Operation`] says.
#[derive(Clone, Copy)]
pub struct OperatorInput<'a> {
    pub side: usize,
    pub columns: &'a [&'a Column],
    /// In ascending order.
    pub rows: &'a [u32],
    pub weight: u64,
    pub times: Interval,
    /// The window of all the rows, where the sender knows it; the first column is then not read.
    pub window: Option<i64>,
    /// The rows are what this operator gives as a combiner, or saves.
    pub is_partial: bool,
}

impl<'a> OperatorInput<'a> {
    /// Some rows of `columns`, which are those of `batch` or were computed from it.
    pub fn of(side: usize, batch: &Batch, columns: &'a [&'a Column], rows: &'a [u32], is_partial: bool) -> Self {
        OperatorInput { side, columns, rows, weight: batch.weight, times: batch.times, window: None, is_partial }
    }

    /// A row's words in the last `N` columns.
    pub fn last_words<const N: usize>(&self, row: usize) -> [i64; N] {
        self.columns.last_chunk().map_or([0; N], |columns| columns.map(|column| column.words[row]))
    }

    /// Visits each run of rows that share a window.
    pub fn by_window(&self, mut visit: impl FnMut(i64, &[u32])) {
        if let Some(window) = self.window {
            return visit(window, self.rows);
        }
        let window = |row: &u32| self.columns[0].words[*row as usize];
        self.rows.chunk_by(|a, b| window(a) == window(b)).for_each(|rows| visit(window(&rows[0]), rows));
    }
}

/// How far the input has come, and what is known of it.
#[derive(Clone, Copy)]
pub struct EmitContext<'a> {
    pub watermark: i64,
    /// Every packet before this one has come, for an operator that the workers keep told.
    pub ordinal: i64,
    pub observed: Interval,
    pub losses: &'a Losses,
}

impl EmitContext<'_> {
    /// For an operator that only sorts rows into windows.
    pub fn at(watermark: i64) -> Self {
        EmitContext { watermark, ordinal: END, observed: Interval::ALWAYS, losses: Losses::NONE }
    }
}

pub trait Operator: Send {
    fn accept(&mut self, input: OperatorInput);

    /// Fills `out` with the next rows of a window that has ended by the watermark, or that a combiner
    /// has had to evict. False if there are none.
    ///
    /// Rows that draw on earlier windows have a column beyond the stage's own: the time from which they do.
    fn emit(&mut self, outlook: EmitContext, out: &mut Batch) -> bool;

    /// Gives up all its state, as partial input with its side.
    fn save(&mut self) -> Vec<(usize, Batch)>;

    fn bytes(&self) -> usize;

    /// The most that it may hold, if this many more rows come, before it has emitted what it has.
    fn peak_bytes(&self, _coming: usize) -> usize {
        self.bytes()
    }

    /// Gives up the lightest of its state, until that peak is within `most` or nothing more can go.
    fn give_up(&mut self, most: usize, coming: usize, shortfalls: &mut Vec<Eviction>);

    /// Whether a combiner wants these rows to go past it, as it has lately been reducing nothing.
    fn steps_aside(&mut self, _rows: usize) -> bool {
        false
    }

    fn reduction(&self) -> Reduction {
        Reduction::default()
    }

    /// Whether evicted state is piling up faster than it is taken away.
    fn is_overdue(&self) -> bool {
        false
    }
}

/// Everything that an operator emits at the end of input.
pub fn emit_all(operator: &mut dyn Operator) -> Vec<(usize, Batch)> {
    let next = || {
        let mut batch = Batch::default();
        operator.emit(EmitContext::at(END), &mut batch).then_some((0, batch))
    };
    std::iter::from_fn(next).collect()
}
