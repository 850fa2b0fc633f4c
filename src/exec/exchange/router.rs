//! Splits rows among workers or shards by the portable hash of a key.

use super::hot_keys::HotKeySplitter;
use crate::exec::expr::{EvalContext, Operand, Program};
use crate::sql::physical::Expr;
use crate::types::time::Interval;
use crate::types::{Column, Completeness, hash, mend_negative};

pub struct Router {
    program: Program,
    key: Vec<Operand>,
    start: u64,
    digests: Vec<i64>,
    /// The digests of the key's columns before the present one.
    earlier: Vec<i64>,
    parts: Vec<Part>,
    balance: Option<HotKeySplitter>,
}

/// The rows that belong to one worker or shard.
#[derive(Clone, Default)]
pub struct Part {
    /// As long as any batch yet, so that a row can be written before it is known to be wanted.
    room: Vec<u32>,
    len: usize,
    /// Its rows, those that were not wanted included.
    pub offered: usize,
}

impl Part {
    pub fn rows(&self) -> &[u32] {
        &self.room[..self.len]
    }

    #[inline(always)]
    fn offer(&mut self, row: u32, is_wanted: bool) {
        self.room[self.len] = row;
        self.len += usize::from(is_wanted);
        self.offered += 1;
    }
}

impl Router {
    /// With an empty key, every row goes to the first part.
    pub fn new(key: &[Expr], parts: usize, seed: u64) -> Router {
        let mut program = Program::default();
        let key = if parts > 1 { program.add_all(key) } else { Vec::new() };
        Router {
            program,
            key,
            start: hash::start(seed),
            digests: Vec::new(),
            balance: None,
            earlier: Vec::new(),
            parts: vec![Part::default(); parts],
        }
    }

    /// The given rows of `columns`, which have `len` in all, by the part that each belongs to.
    pub fn split(&mut self, columns: &[&Column], len: usize, rows: &[u32]) -> impl Iterator<Item = &[u32]> + use<'_> {
        if self.key.is_empty() {
            self.keep_labels(rows, |_| true);
        } else {
            self.digest(columns, len, Some(rows));
            let count = self.parts.len();
            self.scatter(rows, |hash| hash::bucket(hash, count), |_| true);
        }
        self.parts.iter().map(Part::rows)
    }

    /// Splits all the rows of `columns`. The parts get each wanted one's label in place of its number.
    #[inline(always)]
    pub fn split_labels(
        &mut self,
        columns: &[&Column],
        labels: &[u32],
        splits_heavy_keys: bool,
        is_wanted: impl FnMut(u32) -> bool,
    ) -> &[Part] {
        self.digest(columns, labels.len(), None);
        let count = self.parts.len();
        if splits_heavy_keys {
            let mut balance = self.balance.take().unwrap_or_else(|| HotKeySplitter::new(count));
            balance.prepare(self.digests.iter().map(|&digest| hash::stir(self.start, digest as u64)));
            self.scatter(labels, |hash| balance.part(hash), is_wanted);
            balance.note(self.parts.iter().map(|part| part.offered));
            self.balance = Some(balance);
        } else {
            self.scatter(labels, |hash| hash::bucket(hash, count), is_wanted);
        }
        &self.parts
    }

    /// Gives all the wanted labels to the first part.
    #[inline(always)]
    pub fn keep_labels(&mut self, labels: &[u32], mut is_wanted: impl FnMut(u32) -> bool) -> &[Part] {
        self.empty_parts(labels.len());
        let (room, mut len) = (&mut self.parts[0].room[..], 0);
        for &label in labels {
            room[len] = label;
            len += usize::from(is_wanted(label));
        }
        (self.parts[0].len, self.parts[0].offered) = (len, labels.len());
        &self.parts
    }

    fn empty_parts(&mut self, rows: usize) {
        for part in &mut self.parts {
            part.room.resize(part.room.len().max(rows), 0);
            (part.len, part.offered) = (0, 0);
        }
    }

    /// There is a digest for each label.
    #[inline(always)]
    fn scatter(&mut self, labels: &[u32], part_of: impl Fn(u64) -> usize, mut is_wanted: impl FnMut(u32) -> bool) {
        self.empty_parts(labels.len());
        let (parts, start) = (&mut self.parts[..], self.start);
        for (&label, &digest) in labels.iter().zip(&self.digests) {
            parts[part_of(hash::stir(start, digest as u64))].offer(label, is_wanted(label));
        }
    }

    /// Reduces the key of each of these rows, or of all, to one word.
    fn digest(&mut self, columns: &[&Column], len: usize, rows: Option<&[u32]>) {
        self.program.run(columns, EvalContext { len, grade: Completeness::EXACT, end: 0, observed: Interval::ALWAYS });
        for (at, &operand) in self.key.iter().enumerate() {
            let column = self.program.column(columns, operand);
            std::mem::swap(&mut self.digests, &mut self.earlier);
            self.digests.clear();
            match rows {
                Some(rows) => self.digests.extend(rows.iter().map(|&row| column.words[row as usize])),
                None => self.digests.extend(&column.words),
            }
            if column.ty.may_be_long() {
                mend_negative(&mut self.digests, |_, word| hash::stir_bytes(self.start, column.long(word)) as i64);
            }
            if at > 0 {
                let pairs = self.digests.iter_mut().zip(&self.earlier);
                pairs.for_each(|(digest, &earlier)| *digest ^= hash::stir(self.start, earlier as u64) as i64);
            }
        }
    }
}
