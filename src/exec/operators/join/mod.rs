//! The symmetric hash join, within a window or within a band of time.
//!
//! When a pane ends, each side's new rows probe the other's, a batch at a time, so however many
//! match, none wait in memory. Rows then stay for as many panes as the band can reach. A join within
//! a window is the case in which none stay.

mod side;

use std::ops::Range;

use side::{NONE, Side};

use crate::exec::ExecContext;
use crate::exec::expr::Condition;
use crate::exec::hash_table::{GroupTable, Prober};
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::window::PaneBuffer;
use crate::sql::physical::{Band, JoinKind, JoinSpec, SortKey, Stage, Temporal};
use crate::types::time::Interval;
use crate::types::{Batch, Column, ScalarRef, Type, keep_if};

/// A key's state is its count of rows, then its number.
const KEY_NUMBER: usize = 1;
/// Added to a side under which the rows that have been joined already are saved.
const JOINED: usize = 2;

/// What a pane's rows come to take, with their keys' numbers and links.
const BYTES_PER_WAITING_BYTE: usize = 2;

/// What is left to do for a pane that has ended.
struct Work {
    pane: i64,
    /// Each side's rows that have yet to probe, and how many of the other's they can meet.
    probing: [Range<usize>; 2],
    available: [usize; 2],
    /// Rows of one side that have probed, each with a link to the next that it may match.
    side: usize,
    pending: Vec<(u32, u32)>,
}

pub struct Join {
    kind: JoinKind,
    band: Band,
    condition: Option<Condition>,
    closes: Temporal,
    types: [Vec<Type>; 2],
    batch_rows: usize,
    sides: [Side; 2],
    prober: Prober,
    key_count: usize,
    numbers: GroupTable,
    work: Option<Work>,
    /// Saved rows, which are put back once they have all come, with whether each had matched as their last column.
    restored: [PaneBuffer; 2],
}

impl Join {
    pub fn new(stage: &Stage, joining: &JoinSpec, context: &ExecContext) -> Join {
        let (prober, value_column) = (Prober::new(&joining.keys), joining.band.map_or(0, |_| 1 + joining.keys.len()));
        let waiting = |side: usize| {
            PaneBuffer::new(
                stage.closes.clone(),
                joining.band.iter().map(|_| SortKey::ascending(value_column)).collect(),
                stage.heft[side],
            )
        };
        let (left, right) = stage.columns.split_at(joining.left_width);
        Join {
            kind: joining.kind,
            band: joining.band.unwrap_or(Band { least: 0, most: 0, kept_panes: [0; 2] }),
            condition: joining.condition.as_ref().map(Condition::new),
            closes: stage.closes.clone(),
            types: [left, right].map(|columns| columns.iter().map(|column| column.key.ty).collect()),
            batch_rows: context.batch_rows,
            sides: [0, 1].map(|side| Side::new(waiting(side), value_column)),
            numbers: prober.table(KEY_NUMBER + 1),
            prober,
            key_count: joining.keys.len(),
            work: None,
            restored: [0, 1].map(waiting),
        }
    }

    /// Numbers the keys of a side's rows that have none yet.
    fn number_keys(&mut self, side: usize) {
        let (Side { rows, keys: numbers, .. }, mut known) = (&mut self.sides[side], self.numbers.len() as u64);
        let (columns, mut new): (_, Vec<u32>) = (rows.borrowed(), (numbers.len() as u32..rows.len as u32).collect());
        let Some(keys) = columns.get(1..=self.key_count) else { return };
        keys.iter().filter(|key| key.has_nulls()).for_each(|key| keep_if(&mut new, |row| !key.is_null(row as usize)));
        numbers.resize(rows.len, NONE);
        // Rows that nothing will probe need no number for a key that the other side lacks.
        if side == 0 && self.band.kept_panes[0] == 0 {
            let mut found = |row: u32, state: &[u64]| numbers[row as usize] = state[KEY_NUMBER] as u32;
            return new
                .chunks(self.batch_rows)
                .for_each(|rows| self.prober.find(&mut self.numbers, keys, rows, &mut found));
        }
        let known_before = known;
        for (done, rows) in new.chunks(self.batch_rows).enumerate() {
            if done == 1 && 4 * (known - known_before) > 3 * self.batch_rows as u64 {
                // Most keys are new, so it grows once and not by doubling.
                self.numbers.reserve(new.len() - self.batch_rows);
            }
            self.prober.insert(&mut self.numbers, keys, rows, 1, |mut hits| {
                hits.each(KEY_NUMBER, |row, [number]| {
                    if *number == 0 {
                        known += 1;
                        *number = known;
                    }
                    numbers[row] = *number as u32;
                });
            });
        }
    }

    fn put_back_restored(&mut self) {
        for (side, restored) in self.sides.iter_mut().zip(&mut self.restored) {
            while let Some(mut pane) = restored.first().map(|value| restored.take(value)) {
                let matched = pane.columns.pop().unwrap_or_default();
                let rows = side.admit(pane);
                side.matched[rows].iter_mut().zip(matched.words).for_each(|(flag, word)| *flag = word != 0);
            }
        }
    }

    /// Begins on the next pane in which rows come or leave, if it has ended.
    fn begin(&mut self, watermark: i64) -> Option<Work> {
        self.put_back_restored();
        let leaving =
            |side: usize| self.sides[side].first_pane().map(|pane| pane.saturating_add(self.band.kept_panes[side]));
        let panes = (0..2).flat_map(|side| [self.sides[side].waiting.first(), leaving(side)]);
        let pane = panes.flatten().min().filter(|&pane| self.closes.end_of(pane) <= watermark)?;
        let [left, right] = self.sides.each_mut().map(|side| {
            let rows = side.waiting.take(pane);
            side.admit(rows)
        });
        (0..2).rev().for_each(|side| self.number_keys(side));
        // The left finds the pairs within the pane, so the right looks only at earlier ones.
        let available = [right.end, left.start];
        let right = if self.sides[0].first_live < left.start { right } else { 0..0 };
        Some(Work { pane, probing: [left, right], available, side: 0, pending: Vec::new() })
    }

    /// The least and the most that the other side's value may be.
    fn reach(&self, side: usize, row: usize) -> [i64; 2] {
        let Band { least, most, .. } = self.band;
        [[least, most], [-most, -least]][side].map(|distance| self.sides[side].value(row).saturating_add(distance))
    }

    /// The next pairs of left and right rows; none once the pane has no more.
    fn next_pairs(&mut self, work: &mut Work) -> [Vec<u32>; 2] {
        let mut pairs = [Vec::new(), Vec::new()];
        while pairs[0].len() < self.batch_rows {
            if work.pending.is_empty() {
                work.side = usize::from(work.probing[0].is_empty());
                if work.probing[work.side].is_empty() {
                    break;
                }
                for row in work.probing[work.side].by_ref().take(self.batch_rows) {
                    let key = self.sides[work.side].keys[row];
                    if key != NONE {
                        let [_, most] = self.reach(work.side, row);
                        work.pending.push((
                            row as u32,
                            self.sides[1 - work.side].last_with(key, most, work.available[work.side]),
                        ));
                    }
                }
            }
            // Each takes one step, so that a row that needs only one match is not given thousands.
            let side = work.side;
            work.pending.retain_mut(|(row, link)| {
                let is_done = self.kind == JoinKind::Filter && side == 0 && self.sides[0].matched[*row as usize];
                let next = self.sides[1 - side].follow(*link, self.reach(side, *row as usize)[0]).filter(|_| !is_done);
                let Some((other, next)) = next else { return false };
                pairs[side].push(*row);
                pairs[1 - side].push(other);
                *link = next;
                true
            });
            if self.kind == JoinKind::Filter && !pairs[0].is_empty() {
                break;
            }
        }
        pairs
    }

    /// Fills `out` with these rows of each side, or with NULLs for a side that has none.
    fn gather(&self, rows: [&[u32]; 2], pane: i64, out: &mut Batch) {
        out.reset(self.types.concat().into_iter());
        (out.len, out.times) = (rows[0].len().max(rows[1].len()), Interval::closing(self.closes.end_of(pane)));
        let (left, right) = out.columns.split_at_mut(self.types[0].len());
        for ((columns, rows), side) in [left, right].into_iter().zip(rows).zip(&self.sides) {
            for (at, column) in columns.iter_mut().enumerate() {
                if rows.is_empty() {
                    column.repeat(column.ty, ScalarRef::Null, out.len)
                } else {
                    column.append(&side.rows.columns[at], rows)
                }
            }
        }
    }

    /// Gives the pane's next pairs that pass the condition. False once there are no more.
    fn emit_pairs(&mut self, work: &mut Work, outlook: EmitContext, out: &mut Batch) -> bool {
        loop {
            let mut pairs = self.next_pairs(work);
            if pairs[0].is_empty() {
                return false;
            }
            self.gather([&pairs[0], &pairs[1]], work.pane, out);
            if let Some(passed) = self.condition.as_mut().map(|condition| condition.passing(out, outlook)) {
                pairs = pairs.map(|rows| passed.iter().map(|&at| rows[at as usize]).collect());
                self.gather([&pairs[0], &pairs[1]], work.pane, out);
            }
            for (side, rows) in self.sides.iter_mut().zip(&pairs) {
                rows.iter().for_each(|&row| side.matched[row as usize] = true);
            }
            if out.len > 0 && self.kind != JoinKind::Filter {
                return true;
            }
        }
    }

    /// Lets go of the rows that no later pane can match, and gives those of them that stand alone. False once there are no more.
    fn emit_leaving(&mut self, pane: i64, out: &mut Batch) -> bool {
        for number in 0..2 {
            let side = &mut self.sides[number];
            let end = side.end_of(pane.saturating_sub(self.band.kept_panes[number]));
            let wanted = if self.kind == JoinKind::Filter && number == 0 {
                Some(true)
            } else {
                self.kind.keeps(number).then_some(false)
            };
            let leaving =
                wanted.into_iter().flat_map(|_| side.first_live..end).filter(|&row| Some(side.matched[row]) == wanted);
            let rows: Vec<u32> = leaving.take(self.batch_rows).map(|row| row as u32).collect();
            side.first_live = rows.last().map_or(end.max(side.first_live), |&row| row as usize + 1);
            if !rows.is_empty() {
                self.gather(if number == 0 { [&rows, &[]] } else { [&[], &rows] }, pane, out);
                return true;
            }
        }
        if self.sides.iter().map(|side| 2 * side.first_live).sum::<usize>()
            >= self.sides.iter().map(|side| side.rows.len).sum()
        {
            self.sides.iter_mut().for_each(Side::compact);
            // A table that a burst made large gives its memory back.
            if self.numbers.capacity() <= 8 * self.numbers.len() {
                self.numbers.clear()
            } else {
                self.numbers = self.prober.table(KEY_NUMBER + 1)
            }
        }
        false
    }
}

impl Operator for Join {
    fn accept(&mut self, input: OperatorInput) {
        match input.side.checked_sub(JOINED) {
            Some(side) => self.restored[side].accept(input),
            None => self.sides[input.side].waiting.accept(input),
        }
    }

    fn emit(&mut self, outlook: EmitContext, out: &mut Batch) -> bool {
        while let Some(mut work) = self.work.take().or_else(|| self.begin(outlook.watermark)) {
            if self.emit_pairs(&mut work, outlook, out) || self.emit_leaving(work.pane, out) {
                self.work = Some(work);
                return true;
            }
        }
        false
    }

    fn save(&mut self) -> Vec<(usize, Batch)> {
        self.put_back_restored();
        let mut saved = Vec::new();
        for (number, side) in self.sides.iter_mut().enumerate() {
            side.compact();
            let mut joined = std::mem::take(&mut side.rows);
            joined
                .columns
                .push_mut(Column::new(Type::Boolean))
                .extend(side.matched.iter().map(|&flag| Some(flag.into())));
            saved.extend(
                side.waiting.save().into_iter().map(|(_, rows)| (number, rows)).chain([(JOINED + number, joined)]),
            );
        }
        saved
    }

    fn peak_bytes(&self, _coming: usize) -> usize {
        self.bytes() + self.sides.iter().map(|side| (BYTES_PER_WAITING_BYTE - 1) * side.waiting.bytes()).sum::<usize>()
    }

    /// Rows that have been joined stay their time, so it is those that wait that must fit.
    fn give_up(&mut self, most: usize, coming: usize, shortfalls: &mut Vec<Eviction>) {
        let joined = self.numbers.bytes() + self.sides.iter().map(Side::bytes).sum::<usize>();
        for (side, kept_panes) in self.sides.iter_mut().zip(self.band.kept_panes) {
            let room = most.saturating_sub(joined).max(most / 2 / kept_panes.saturating_add(1) as usize);
            side.waiting.give_up(room / 2 / BYTES_PER_WAITING_BYTE, coming, shortfalls);
        }
    }

    fn bytes(&self) -> usize {
        self.numbers.bytes() + self.sides.iter().map(|side| side.bytes() + side.waiting.bytes()).sum::<usize>()
    }
}
