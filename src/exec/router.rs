//! Splits rows among workers or shards by the portable hash of a key.

use super::kernel::Facts;
use super::program::{Operand, Program};
use crate::data::time::Interval;
use crate::data::{Column, Quality, hash, mend_negative};
use crate::plan::Expr;

pub struct Router {
    program: Program,
    key: Vec<Operand>,
    start: u64,
    digests: Vec<i64>,
    /// The digests of the key's columns before the present one.
    earlier: Vec<i64>,
    parts: Vec<Part>,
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
            earlier: Vec::new(),
            parts: vec![Part::default(); parts],
        }
    }

    /// The given rows of `columns`, which have `len` in all, by the part that each belongs to.
    pub fn split(&mut self, columns: &[&Column], len: usize, rows: &[u32]) -> impl Iterator<Item = &[u32]> + use<'_> {
        self.digest(columns, len);
        self.scatter(rows, |_, row| row as usize, |_| true);
        self.parts.iter().map(Part::rows)
    }

    /// Splits all the rows of `columns`. The parts get each wanted one's label in place of its number.
    #[inline(always)]
    pub fn split_labels(&mut self, columns: &[&Column], labels: &[u32], is_wanted: impl FnMut(u32) -> bool) -> &[Part] {
        self.digest(columns, labels.len());
        self.scatter(labels, |at, _| at, is_wanted);
        &self.parts
    }

    #[inline(always)]
    fn scatter(&mut self, labels: &[u32], row: impl Fn(usize, u32) -> usize, mut is_wanted: impl FnMut(u32) -> bool) {
        let (parts, digests, start) = (&mut self.parts[..], &self.digests[..], self.start);
        for part in parts.iter_mut() {
            part.room.resize(part.room.len().max(labels.len()), 0);
            (part.len, part.offered) = (0, 0);
        }
        if self.key.is_empty() {
            let mut only = std::mem::take(&mut parts[0]);
            labels.iter().for_each(|&label| only.offer(label, is_wanted(label)));
            parts[0] = only;
            return;
        }
        for (at, &label) in labels.iter().enumerate() {
            let hash = hash::stir(start, digests[row(at, label)] as u64);
            parts[hash::bucket(hash, parts.len())].offer(label, is_wanted(label));
        }
    }

    /// Reduces each row's key to one word.
    fn digest(&mut self, columns: &[&Column], len: usize) {
        self.program.run(columns, Facts { len, quality: Quality::Exact, end: 0, observed: Interval::ALWAYS });
        for (at, &operand) in self.key.iter().enumerate() {
            let column = self.program.column(columns, operand);
            std::mem::swap(&mut self.digests, &mut self.earlier);
            self.digests.clone_from(&column.words);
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
