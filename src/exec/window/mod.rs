//! Groups that span several panes: hopping windows, sessions, counts of rows, early firing and running groups.
//!
//! The panes are aggregated like any window, at both levels. A *sequel* then takes each finished pane
//! in order, so its work is for each group of a pane, and not for each packet.

mod early;
mod hop;
mod pane_buffer;
mod running;
mod session;

pub use pane_buffer::PaneBuffer;

use super::ExecContext;
use super::aggregate::{Aggregates, Aggregation};
use super::hash_table::push_key;
use super::memory::Eviction;
use super::operator::{EmitContext, Operator, OperatorInput};
use crate::sql::physical::{Grouping, SortKey, Stage, Temporal, Trigger};
use crate::types::{Batch, Column, ScalarRef, Type};

/// A pane's groups take more room once they have been absorbed.
const BYTES_PER_PANE_BYTE: usize = 2;

trait WindowOperator: Send {
    /// Takes some of a pane's partials. All that was due before that pane has been emitted.
    fn absorb(&mut self, pane: i64, partials: &Batch);

    /// Like [`Operator::emit`]. Every pane that has ended has been absorbed, up to `next_pane` if there is one.
    fn emit(&mut self, outlook: EmitContext, next_pane: Option<i64>, out: &mut Batch) -> bool;

    /// Gives up its state, as rows with the keys where the input has them.
    fn save(&mut self) -> Vec<Batch>;

    fn restore(&mut self, input: OperatorInput);

    fn bytes(&self) -> usize;

    /// Like [`Operator::give_up`].
    fn give_up(&mut self, most: usize, shortfalls: &mut Vec<Eviction>);
}

/// What every sequel knows of its stage.
struct Layout {
    /// The types of the window and the keys.
    head: Vec<Type>,
    aggregates: Aggregates,
    closes: Temporal,
    batch_rows: usize,
}

impl Layout {
    fn new(stage: &Stage, grouping: &Grouping, context: &ExecContext) -> Layout {
        Layout {
            head: stage.columns[..=grouping.keys.len()].iter().map(|column| column.key.ty).collect(),
            aggregates: Aggregates::new(&grouping.aggregates, context.seed),
            closes: stage.closes.clone(),
            batch_rows: context.batch_rows,
        }
    }

    /// The end of a window, if its rows are due.
    fn due(&self, window: i64, outlook: EmitContext, next_pane: Option<i64>) -> Option<i64> {
        Some(self.closes.end_of(window))
            .filter(|&end| end <= outlook.watermark && next_pane.is_none_or(|pane| window < pane))
    }

    /// Empties a batch for the stage's results, and then the time from which each row's history runs.
    fn begin_results(&self, out: &mut Batch) {
        let types: Vec<Type> =
            self.head.iter().copied().chain(self.aggregates.result_types()).chain([Type::Integer]).collect();
        out.reset(types.into_iter());
    }

    /// The keys of an input, and what follows them.
    fn split<'a, 'c>(&self, columns: &'a [&'c Column]) -> (&'a [&'c Column], &'a [&'c Column]) {
        columns[1..].split_at(self.head.len() - 1)
    }

    /// Adds a row that ends with these integers. Gives the columns between, for the caller to fill.
    fn push_row<'a>(&self, window: i64, key: &[u8], integers: &[i64], out: &'a mut Batch) -> &'a mut [Column] {
        out.len += 1;
        let (head, rest) = out.columns.split_at_mut(self.head.len());
        head[0].push(ScalarRef::Word(window));
        push_key(key, &mut head[1..]);
        let (between, last) = rest.split_at_mut(rest.len() - integers.len());
        last.iter_mut().zip(integers).for_each(|(column, &word)| column.push(ScalarRef::Word(word)));
        between
    }

    /// An empty batch for partials, and then this many integers.
    fn saved(&self, integers: usize) -> Batch {
        let mut batch = Batch::default();
        batch.reset(
            [&self.head[..], &self.aggregates.partial_types, &vec![Type::Integer; integers]].concat().into_iter(),
        );
        batch
    }
}

/// An operator's panes, followed by a sequel.
struct Sequenced<S> {
    panes: Box<dyn Operator>,
    sequel: S,
    /// The side under which the sequel's state is saved.
    side: usize,
    /// A batch of a pane, which waits until all that comes before it has been emitted.
    held: Batch,
}

/// The final operator of an aggregation.
pub fn build(stage: &Stage, grouping: &Grouping, shard: usize, context: &ExecContext) -> Box<dyn Operator> {
    fn then(panes: Box<dyn Operator>, side: usize, sequel: impl WindowOperator + 'static) -> Box<dyn Operator> {
        Box::new(Sequenced { panes, sequel, side, held: Batch::default() })
    }
    let (layout, ends_here) = (|| Layout::new(stage, grouping, context), matches!(grouping.life, Trigger::Window));
    let aggregation = |closes: &Temporal, gives_partials| {
        Aggregation::new(stage.columns[0].key.ty, grouping, closes.clone(), gives_partials, context).of_stage(stage)
    };
    let mut panes: Box<dyn Operator> = match (&grouping.life, grouping.hop) {
        (Trigger::Window, None) => return Box::new(aggregation(&stage.closes, false).in_shard(shard)),
        (Trigger::Run { rows: Some(_), .. }, _) => {
            // By time, then by arrival, and whatever is still equal by all its columns.
            let arrival = 1
                + grouping.keys.len()
                + grouping.aggregates.iter().map(|aggregate| aggregate.kind.arguments()).sum::<usize>();
            Box::new(PaneBuffer::new(
                grouping.pane.clone(),
                [arrival - 1, arrival].into_iter().chain(1..arrival).map(SortKey::ascending).collect(),
                None,
            ))
        }
        _ => Box::new(aggregation(&grouping.pane, true)),
    };
    if let Some(hop) = grouping.hop {
        panes = then(
            panes,
            1,
            hop::Hopping::new(
                hop,
                1 + grouping.keys.len(),
                stage.closes.clone(),
                aggregation(&stage.closes, !ends_here),
            ),
        );
    }
    match &grouping.life {
        Trigger::Window => panes,
        &Trigger::Run { gap, pane_ns, rows } => then(panes, 2, session::Runs::new(layout(), gap, pane_ns, rows)),
        Trigger::Early { condition, window } => then(panes, 2, early::Early::new(layout(), condition, window.clone())),
        Trigger::Running { closing, most_empty, grid } => then(
            panes,
            2,
            running::Running::new(layout(), grouping, closing.as_ref(), *most_empty, grid.clone(), shard, context.seed),
        ),
    }
}

impl<S: WindowOperator> Operator for Sequenced<S> {
    fn accept(&mut self, input: OperatorInput) {
        if input.side == self.side { self.sequel.restore(input) } else { self.panes.accept(input) }
    }

    fn emit(&mut self, outlook: EmitContext, out: &mut Batch) -> bool {
        loop {
            let is_holding = self.held.len > 0 || self.panes.emit(outlook, &mut self.held);
            let next_pane = is_holding.then(|| self.held.columns[0].words[0]);
            if self.sequel.emit(outlook, next_pane, out) {
                return true;
            }
            let Some(pane) = next_pane else { return false };
            self.sequel.absorb(pane, &self.held);
            self.held.len = 0;
        }
    }

    fn save(&mut self) -> Vec<(usize, Batch)> {
        let own = self.sequel.save().into_iter().map(|batch| (self.side, batch));
        self.panes.save().into_iter().chain(own).collect()
    }

    fn bytes(&self) -> usize {
        self.panes.bytes() + self.sequel.bytes() + self.held.bytes()
    }

    fn peak_bytes(&self, coming: usize) -> usize {
        BYTES_PER_PANE_BYTE * self.panes.peak_bytes(coming) + self.sequel.bytes() + self.held.bytes()
    }

    fn give_up(&mut self, most: usize, coming: usize, shortfalls: &mut Vec<Eviction>) {
        self.sequel.give_up(most - (BYTES_PER_PANE_BYTE * self.panes.peak_bytes(coming)).min(most / 2), shortfalls);
        let room = most.saturating_sub(self.sequel.bytes() + self.held.bytes()).max(most / 4);
        self.panes.give_up(room / BYTES_PER_PANE_BYTE, coming, shortfalls);
    }
}
