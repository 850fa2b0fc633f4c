//! Splits rows among workers or shards by the portable hash of a key.

use super::program::{Operand, Program};
use crate::data::{Column, Quality, hash};
use crate::plan::Expr;

pub struct Router {
    program: Program,
    key: Vec<Operand>,
    start: u64,
    hashes: Vec<u64>,
    parts: Vec<Vec<u32>>,
}

impl Router {
    /// With an empty key, every row goes to the first part.
    pub fn new(key: &[Expr], parts: usize, seed: u64) -> Router {
        let mut program = Program::default();
        let key = if parts > 1 { program.add_all(key) } else { Vec::new() };
        Router { program, key, start: hash::start(seed), hashes: Vec::new(), parts: vec![Vec::new(); parts] }
    }

    /// The given rows of `columns`, which have `len` in all, by the part that each belongs to.
    pub fn split(&mut self, columns: &[&Column], len: usize, rows: &[u32]) -> &[Vec<u32>] {
        self.parts.iter_mut().for_each(Vec::clear);
        if self.key.is_empty() {
            self.parts[0].extend_from_slice(rows);
            return &self.parts;
        }
        self.program.run(columns, len, Quality::Exact);
        self.hashes.clear();
        self.hashes.resize(len, self.start);
        for &operand in &self.key {
            stir_column(&mut self.hashes, self.program.column(columns, operand));
        }
        let count = self.parts.len();
        for &row in rows {
            self.parts[hash::bucket(self.hashes[row as usize], count)].push(row);
        }
        &self.parts
    }
}

fn stir_column(hashes: &mut [u64], column: &Column) {
    let may_be_long = column.ty.may_be_long();
    // The long values of each block are left for a second pass, which spares a branch on each row.
    for (hashes, words) in hashes.chunks_mut(64).zip(column.words.chunks(64)) {
        let mut longs = 0u64;
        for (hash, &word) in hashes.iter_mut().zip(words).rev() {
            let is_long = may_be_long & (word < 0);
            *hash = std::hint::select_unpredictable(is_long, *hash, hash::stir(*hash, word as u64));
            longs = longs * 2 + u64::from(is_long);
        }
        while longs != 0 {
            let at = longs.trailing_zeros() as usize;
            longs &= longs - 1;
            hashes[at] = hash::stir_bytes(hashes[at], column.long(words[at]));
        }
    }
}
