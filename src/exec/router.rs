//! Splits rows among workers or shards by the portable hash of a key.

use super::program::{Operand, Program};
use crate::data::{Column, Quality, hash, mend_negative};
use crate::plan::Expr;

pub struct Router {
    program: Program,
    key: Vec<Operand>,
    start: u64,
    digests: Vec<i64>,
    /// The digests of the key's columns before the present one.
    earlier: Vec<i64>,
    parts: Vec<Vec<u32>>,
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
            parts: vec![Vec::new(); parts],
        }
    }

    /// The given rows of `columns`, which have `len` in all, by the part that each belongs to.
    pub fn split(&mut self, columns: &[&Column], len: usize, rows: &[u32]) -> &[Vec<u32>] {
        if self.digest(columns, len, rows) {
            let digests = rows.iter().map(|&row| (self.digests[row as usize], row));
            scatter(digests, self.start, &mut self.parts);
        }
        &self.parts
    }

    /// Splits all the rows of `columns`, and gives each one's label in place of its number.
    pub fn split_labels(&mut self, columns: &[&Column], labels: &[u32]) -> &mut [Vec<u32>] {
        if self.digest(columns, labels.len(), labels) {
            scatter(self.digests.iter().copied().zip(labels.iter().copied()), self.start, &mut self.parts);
        }
        &mut self.parts
    }

    /// Reduces each row's key to one word. With no key it gives false, and `all` goes to the first part.
    fn digest(&mut self, columns: &[&Column], len: usize, all: &[u32]) -> bool {
        self.parts.iter_mut().for_each(Vec::clear);
        if self.key.is_empty() {
            self.parts[0].extend_from_slice(all);
            return false;
        }
        self.program.run(columns, len, Quality::Exact);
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
        true
    }
}

#[inline(always)]
fn scatter(digests: impl Iterator<Item = (i64, u32)>, start: u64, parts: &mut [Vec<u32>]) {
    for (digest, row) in digests {
        parts[hash::bucket(hash::stir(start, digest as u64), parts.len())].push(row);
    }
}
