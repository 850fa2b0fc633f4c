//! OVER. When a pane ends, its rows are sorted and each partition's are answered.
//!
//! A partition that goes on keeps only what later rows can ask for: a tail of rows, and each function's memory.

mod ewma;
mod frame;
mod function;
mod rows;

use function::{Function, Memory};
use rows::Rows;

use crate::exec::ExecContext;
use crate::exec::hash_table::{KeyedState, StateSize, push_key};
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::sort::compare_rows;
use crate::exec::window::PaneBuffer;
use crate::sql::physical::{SortKey, Stage, Temporal, WindowFunctions};
use crate::types::time::{END, START};
use crate::types::{Batch, Column, Quality, ScalarRef, Type};

/// The side under which the partitions are saved.
const PARTITIONS: usize = 1;

struct Partition {
    /// How many rows it has had.
    rows: i64,
    /// Their counts added up, if they have any, or else their number.
    heft: u64,
    /// The last of them, as the cells of the columns that functions read.
    tail: Vec<u8>,
    memories: Vec<Memory>,
    /// When its last pane ended.
    last_end: i64,
    /// Two moments that leapfrog, so that the older is before every row that still has a say, and
    /// how many rows there had been at the newer.
    since: [i64; 2],
    rows_at_newer: i64,
}

impl StateSize for Partition {
    fn heft(&self) -> u64 {
        self.heft
    }

    fn bytes(&self) -> usize {
        self.tail.capacity() + self.memories.iter().map(Memory::bytes).sum::<usize>()
    }
}

pub struct Over {
    waiting: PaneBuffer,
    keys: Vec<SortKey>,
    order: Vec<SortKey>,
    functions: Vec<Function>,
    /// The types of the input, and of the functions.
    types: [Vec<Type>; 2],
    /// The columns that a tail has.
    kept: Vec<usize>,
    heft: Option<usize>,
    expire_ns: Option<i64>,
    closes: Temporal,
    /// The panes' own times.
    undelayed: Temporal,
    partitions: KeyedState<Partition>,
    swept: i64,
    /// The results of a pane, and how many of them have been emitted.
    answered: Batch,
    emitted: usize,
    batch_rows: usize,
}

impl Over {
    pub fn new(stage: &Stage, analysis: &WindowFunctions, context: &ExecContext) -> Over {
        let (keys, order): (Vec<_>, _) =
            ((1..=analysis.keys).map(SortKey::ascending).collect(), analysis.order.clone());
        let full_order =
            keys.iter().chain(&order).copied().chain((1..analysis.width).map(SortKey::ascending)).collect();
        let (input, results) = stage.columns.split_at(analysis.width);
        let is_read = |at: &usize| {
            order.first().is_some_and(|key| key.column == *at)
                || analysis.functions.iter().any(|function| function.arguments.contains(at))
        };
        Over {
            waiting: PaneBuffer::new(stage.closes.clone(), full_order, stage.heft[0]),
            kept: (0..analysis.width).filter(is_read).collect(),
            heft: stage.heft[0],
            keys,
            order,
            functions: analysis.functions.iter().map(|analytic| Function::new(analytic, context.seed)).collect(),
            types: [input, results].map(|columns| columns.iter().map(|column| column.key.ty).collect()),
            expire_ns: analysis.expire_ns,
            closes: stage.closes.clone(),
            undelayed: stage.closes.undelayed(),
            partitions: KeyedState::default(),
            swept: START,
            answered: Batch::default(),
            emitted: 0,
            batch_rows: context.batch_rows,
        }
    }

    fn bytes_per_waiting_byte(&self) -> usize {
        if self.expire_ns.is_some() { 6 } else { 2 }
    }

    fn new_partition(&self, start: i64) -> Partition {
        let memories = self.functions.iter().map(Function::new_memory).collect();
        // It may have had rows that were lost, as far back as it would have been remembered.
        let since = start.saturating_sub(self.expire_ns.unwrap_or(0));
        Partition { rows: 0, heft: 0, tail: Vec::new(), memories, last_end: start, since: [since; 2], rows_at_newer: 0 }
    }

    /// Adds to a sorted pane a column for each function, and one for the time from which each row's history runs.
    fn answer(&mut self, pane: &mut Batch) {
        let value = pane.columns[0].words[0];
        let (start, end) = (self.undelayed.end_of(value.saturating_sub(1)), self.undelayed.end_of(value));
        let expire_ns = self.expire_ns.unwrap_or(END);
        let is_remembered = |partition: &Partition| start.saturating_sub(partition.last_end) < expire_ns;
        let mut results: Vec<Column> = self.types[1].iter().copied().map(Column::new).collect();
        let (mut since, mut extended, columns) = (Column::new(Type::Integer), Batch::default(), pane.borrowed());
        for own in pane.rows().chunk_by(|&a, &b| compare_rows(pane, &self.keys, a, b).is_eq()) {
            let key = self.expire_ns.map(|_| self.partitions.find(&columns[1..=self.keys.len()], own[0] as usize).0);
            let known = key.as_ref().and_then(|key| self.partitions.remove(key)).filter(is_remembered);
            let mut partition = known.unwrap_or_else(|| self.new_partition(start));
            self.extend(&partition.tail, &columns, own, &mut extended);
            let rows = Rows::new(&extended, own.len(), partition.rows, &self.order);
            let functions = self.functions.iter_mut().zip(&mut partition.memories).zip(&mut results);
            let first_kept = functions
                .map(|((function, memory), out)| function.answer(&rows, memory, out))
                .min()
                .unwrap_or(extended.len);
            since.extend(own.iter().map(|_| Some(if key.is_some() { partition.since[0] } else { END })));
            if let Some(key) = key {
                let heft = |&row: &u32| self.heft.map_or(1, |at| columns[at].words[row as usize].max(0) as u64);
                partition.heft = own.iter().map(heft).fold(partition.heft, u64::saturating_add).min(u64::MAX - 1);
                partition.last_end = end;
                self.keep_tail(&mut partition, &extended, first_kept, own.len(), start);
                self.partitions.insert(key, partition);
            }
        }
        pane.columns.extend(results.into_iter().chain([since]));
    }

    /// Puts a partition's tail and then its new rows together, with only the columns that are read of old rows filled in.
    fn extend(&self, tail: &[u8], columns: &[&Column], rows: &[u32], out: &mut Batch) {
        out.reset(self.types[0].iter().copied());
        ScalarRef::read_all(tail).zip(self.kept.iter().cycle()).for_each(|(cell, &at)| out.columns[at].push(cell));
        let old = self.kept.first().map_or(0, |&at| out.columns[at].len());
        for (at, column) in out.columns.iter_mut().enumerate() {
            if self.kept.contains(&at) || self.order.iter().any(|key| key.column == at) {
                (column.len()..old).for_each(|_| column.push(ScalarRef::Null));
                column.append(columns[at], rows);
            }
        }
        out.len = old + rows.len();
    }

    fn keep_tail(&self, partition: &mut Partition, rows: &Batch, first_kept: usize, added: usize, start: i64) {
        partition.tail.clear();
        (first_kept..rows.len)
            .for_each(|row| self.kept.iter().for_each(|&at| rows.columns[at].cell(row).write(&mut partition.tail)));
        partition.tail.shrink_to(2 * partition.tail.len());
        let reach =
            self.functions.iter().map(|function| function.reach((rows.len - first_kept) as i64)).max().unwrap_or(0);
        if added as i64 >= reach {
            (partition.since, partition.rows_at_newer) = ([start; 2], partition.rows);
        } else if partition.rows + added as i64 - partition.rows_at_newer >= reach {
            (partition.since, partition.rows_at_newer) = ([partition.since[1], start], partition.rows);
        }
        partition.rows += added as i64;
    }

    /// Now and then forgets the partitions that no pane still to come can continue.
    fn sweep(&mut self, watermark: i64) {
        if let Some(expire_ns) = self.expire_ns.filter(|&ns| watermark.abs_diff(self.swept) > ns as u64 / 4) {
            let last_pane =
                |partition: &Partition| self.undelayed.value_at(partition.last_end.saturating_add(expire_ns));
            // After the last watermark the clock may have gone back, and old rows must not pass for new.
            self.partitions
                .retain(|partition| watermark < END - 1 && self.closes.end_of(last_pane(partition)) > watermark);
            self.swept = watermark;
        }
    }

    fn restore(&mut self, input: OperatorInput) {
        let (keys, written) = input.columns[1..].split_at(self.keys.len());
        for row in input.rows.iter().map(|&row| row as usize) {
            let [rows, heft, last_end, older, newer, rows_at_newer] = input.last_words(row);
            let mut cells = ScalarRef::read_all(written[1].cell(row).bytes());
            let memories = self.functions.iter().map(|function| function.read_memory(&mut cells)).collect();
            let (tail, (key, _)) = (written[0].cell(row).bytes().into(), self.partitions.find(keys, row));
            self.partitions.insert(
                key,
                Partition { rows, heft: heft as u64, tail, memories, last_end, since: [older, newer], rows_at_newer },
            );
        }
    }
}

impl Operator for Over {
    fn accept(&mut self, input: OperatorInput) {
        if input.side == PARTITIONS { self.restore(input) } else { self.waiting.accept(input) }
    }

    fn emit(&mut self, outlook: EmitContext, out: &mut Batch) -> bool {
        if self.emitted == self.answered.len {
            let mut pane = Batch::default();
            if self.waiting.emit(outlook, &mut pane) {
                self.answer(&mut pane);
            } else {
                self.sweep(outlook.watermark);
            }
            (self.answered, self.emitted) = (pane, 0);
        }
        let rows: Vec<u32> = (self.emitted..self.answered.len).take(self.batch_rows).map(|row| row as u32).collect();
        self.emitted += rows.len();
        out.gather(&self.answered.borrowed(), &rows);
        out.times = self.answered.times;
        !rows.is_empty()
    }

    fn save(&mut self) -> Vec<(usize, Batch)> {
        let (mut saved, keys) = (Batch::default(), self.keys.len());
        saved.reset([&self.types[0][..=keys], &[Type::String; 2], &[Type::Integer; 6]].concat().into_iter());
        for (key, Partition { rows, heft, tail, memories, last_end, since: [older, newer], rows_at_newer }) in
            self.partitions.drain()
        {
            let mut written = Vec::new();
            self.functions
                .iter()
                .zip(&memories)
                .for_each(|(function, memory)| function.write_memory(memory, &mut written));
            saved.columns[0].push(ScalarRef::Word(0));
            push_key(&key, &mut saved.columns[1..]);
            let cells = [ScalarRef::Long(&tail), ScalarRef::Long(&written)]
                .into_iter()
                .chain([rows, heft as i64, last_end, older, newer, rows_at_newer].map(ScalarRef::Word));
            saved.columns[1 + keys..].iter_mut().zip(cells).for_each(|(column, cell)| column.push(cell));
            saved.len += 1;
        }
        self.waiting.save().into_iter().chain([(PARTITIONS, saved)]).collect()
    }

    fn bytes(&self) -> usize {
        self.waiting.bytes() + self.partitions.bytes() + self.answered.bytes()
    }

    /// A pane is copied to be sorted, and each of its rows may start a partition.
    fn peak_bytes(&self, _coming: usize) -> usize {
        self.bytes() + (self.bytes_per_waiting_byte() - 1) * self.waiting.bytes()
    }

    fn give_up(&mut self, most: usize, coming: usize, shortfalls: &mut Vec<Eviction>) {
        shortfalls.extend(self.partitions.give_up(most / 2, |_| Quality::Exact));
        let room = most.saturating_sub(self.partitions.bytes() + self.answered.bytes()).max(most / 4);
        self.waiting.give_up(room / self.bytes_per_waiting_byte(), coming, shortfalls);
    }
}
