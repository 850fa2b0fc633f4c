//! One function with OVER, and what it remembers of a partition.

use super::ewma::EwmaState;
use super::frame::Framed;
use super::rows::Rows;
use crate::exec::aggregate::AggregateState;
use crate::sql::physical::{WindowFrame, WindowFunction, WindowFunctionKind};
use crate::types::{Column, ScalarRef, Type, Value, float_to_word};

pub struct Function {
    kind: WindowFunctionKind,
    arguments: Vec<usize>,
    framed: Option<Framed>,
}

#[derive(Default)]
pub struct Memory {
    /// The ranks given so far, or the rows that `state` has yet to take.
    count: i64,
    /// The value in the partition's first row.
    first: Option<Value>,
    state: Option<AggregateState>,
    learned: EwmaState,
}

impl Memory {
    pub fn bytes(&self) -> usize {
        size_of::<Memory>()
            + self.first.as_ref().map_or(0, |first| first.cell().bytes().len())
            + self.state.as_ref().map_or(0, AggregateState::bytes)
    }
}

impl Function {
    pub fn new(analytic: &WindowFunction, seed: u64) -> Function {
        let framed = if let WindowFunctionKind::Framed(aggregate, frame) = analytic.kind {
            Some(Framed::new(aggregate, frame, seed))
        } else {
            None
        };
        Function { kind: analytic.kind, arguments: analytic.arguments.clone(), framed }
    }

    fn cumulative(&self) -> Option<&Framed> {
        self.framed.as_ref().filter(|framed| framed.is_cumulative())
    }

    pub fn new_memory(&self) -> Memory {
        Memory { state: self.cumulative().map(|framed| AggregateState::new(&framed.aggregates)), ..Memory::default() }
    }

    pub fn write_memory(&self, Memory { count, first, state, learned }: &Memory, out: &mut Vec<u8>) {
        let words = [*count, learned.values as i64, learned.mean.to_bits() as i64, learned.variance.to_bits() as i64];
        words
            .map(ScalarRef::Word)
            .into_iter()
            .chain([first.as_ref().map_or(ScalarRef::Null, Value::cell)])
            .for_each(|cell| cell.write(out));
        self.cumulative().zip(state.as_ref()).inspect(|(framed, state)| framed.write(state, out));
    }

    pub fn read_memory<'a>(&self, cells: &mut impl Iterator<Item = ScalarRef<'a>>) -> Memory {
        let [count, values, mean, variance] =
            [(); 4].map(|()| cells.next().and_then(ScalarRef::word).unwrap_or(0) as u64);
        let learned = EwmaState { values, mean: f64::from_bits(mean), variance: f64::from_bits(variance) };
        // Only its cell is ever read.
        let first = cells.next().map(|cell| Value::new(Type::Integer, cell));
        Memory { count: count as i64, first, state: self.cumulative().map(|framed| framed.read(cells)), learned }
    }

    /// How many rows back a loss could change an answer, given how many are in the tail.
    pub fn reach(&self, tail: i64) -> i64 {
        match self.kind {
            WindowFunctionKind::Learned(learning) => learning.rows as i64,
            WindowFunctionKind::Shift(_) => tail,
            WindowFunctionKind::Edge { is_last: true, frame } => tail + i64::from(frame.is_range),
            WindowFunctionKind::Framed(_, frame) | WindowFunctionKind::Edge { frame, .. }
                if frame.bounds[0].is_some() =>
            {
                tail + i64::from(frame.is_range)
            }
            _ => i64::MAX,
        }
    }

    /// Appends the answer for each new row. Gives the first row that later ones may still need.
    pub fn answer(&mut self, rows: &Rows, memory: &mut Memory, out: &mut Column) -> usize {
        let arguments: Vec<&Column> = self.arguments.iter().map(|&at| &rows.batch.columns[at]).collect();
        let (len, all) = (rows.batch.len, rows.new.len() as i64);
        match (self.kind, &mut self.framed, &mut memory.state) {
            (_, Some(framed), Some(state)) => {
                let reached = framed.accumulate(rows, &arguments, state, memory.count as usize, out);
                memory.count = (len - reached) as i64;
                return reached;
            }
            (_, Some(framed), None) => return framed.slide(rows, &arguments, out),
            (WindowFunctionKind::Edge { is_last, frame }, ..) => {
                return edge(rows, arguments[0], is_last, frame, memory, out);
            }
            (WindowFunctionKind::Shift(distance), ..) => {
                let other = |row: usize| row.checked_add_signed(distance as isize).filter(|&other| other < len);
                rows.new.clone().for_each(|row| {
                    out.push(other(row).map_or(arguments[1].cell(row), |other| arguments[0].cell(other)))
                });
                return len.saturating_sub(distance.unsigned_abs() as usize);
            }
            (WindowFunctionKind::Learned(learning), ..) => {
                rows.new.clone().for_each(|row| out.push(memory.learned.step(learning, arguments[0], row)))
            }
            (WindowFunctionKind::Rank, ..) => {
                out.extend(rows.with_peers().map(|(_, peers)| Some(rows.place(peers.start) + 1)))
            }
            (WindowFunctionKind::DenseRank, ..) => rows.with_peers().for_each(|(row, peers)| {
                memory.count += i64::from(row == peers.start);
                out.push(ScalarRef::Word(memory.count));
            }),
            // These three see the whole partition at once.
            (WindowFunctionKind::PercentRank, ..) => out.extend(
                rows.with_peers().map(|(_, peers)| float_to_word(peers.start as f64 / (all - 1).max(1) as f64)),
            ),
            (WindowFunctionKind::CumulativeShare, ..) => {
                out.extend(rows.with_peers().map(|(_, peers)| float_to_word(peers.end as f64 / all as f64)))
            }
            (WindowFunctionKind::Tile(parts), ..) => out.extend((0..all).map(|place| Some(tile(place, all, parts)))),
            (WindowFunctionKind::RowNumber | WindowFunctionKind::Framed(..), ..) => {
                out.extend(rows.new.clone().map(|row| Some(rows.place(row) + 1)))
            }
        }
        len
    }
}

/// The first parts have a row more than the others.
fn tile(place: i64, rows: i64, parts: i64) -> i64 {
    let (size, larger) = (rows / parts, rows % parts);
    1 + if place < larger * (size + 1) { place / (size + 1) } else { (place - larger) / size }
}

fn edge(
    rows: &Rows,
    values: &Column,
    is_last: bool,
    frame: WindowFrame,
    memory: &mut Memory,
    out: &mut Column,
) -> usize {
    let is_from_start = frame.bounds[0].is_none();
    let first = &*memory.first.get_or_insert_with(|| Value::new(values.ty, values.cell(0)));
    let mut needed = 0;
    for frame in rows.frames(frame) {
        out.push(match (is_last, is_from_start) {
            _ if frame.is_empty() => ScalarRef::Null,
            (true, _) => values.cell(frame.end - 1),
            (false, true) => first.cell(),
            (false, false) => values.cell(frame.start),
        });
        // A frame's last row tells that it is not empty.
        needed = if is_from_start { frame.end.saturating_sub(1) } else { frame.start };
    }
    needed
}
