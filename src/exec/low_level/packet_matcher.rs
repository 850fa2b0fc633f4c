//! Finds the packets that count for an alert, and marks each with a hash of the key that it counts for.

use std::collections::BTreeSet;

use crate::exec::expr::{EvalContext, Operand, Program, select};
use crate::packet::schema::field;
use crate::sql::physical::KeyLineage;
use crate::types::Batch;
use crate::types::hash::mark_of_part;
use crate::types::time::Interval;

struct Way {
    layers: u16,
    filter: Vec<Operand>,
    parts: Vec<(usize, Operand)>,
}

pub struct PacketMatcher {
    program: Program,
    ways: Vec<Way>,
    /// Those that a batch must have.
    pub columns: BTreeSet<usize>,
}

impl PacketMatcher {
    pub fn new(trails: &[KeyLineage]) -> PacketMatcher {
        let (mut program, mut columns) = (Program::default(), BTreeSet::from([field::LAYERS]));
        let mut add = |expr: &crate::sql::physical::Expr| {
            columns.extend(expr.columns());
            program.add(expr)
        };
        let way = |trail: &KeyLineage| Way {
            layers: trail.layers,
            filter: trail.filter.iter().map(&mut add).collect(),
            parts: trail.parts.iter().map(|(place, part)| (*place, add(part))).collect(),
        };
        let ways = trails.iter().map(way).collect();
        PacketMatcher { program, ways, columns }
    }

    /// The marks that the packets of a key can have, given those of its parts.
    pub fn marks_of(&self, parts: &[u64]) -> Vec<u64> {
        let part = |(place, _): &(usize, Operand)| parts.get(*place).copied().unwrap_or(0);
        self.ways.iter().map(|way| way.parts.iter().map(part).fold(0, u64::wrapping_add)).collect()
    }

    /// The rows that count, in order, each with its mark. A row may have several.
    pub fn trace(&mut self, batch: &Batch) -> Vec<(u32, u64)> {
        let (inputs, mut rows, mut found) = (batch.borrowed(), Vec::new(), Vec::new());
        self.program.run(&inputs, EvalContext::of(batch, Interval::ALWAYS));
        let column = |operand: &Operand| self.program.column(&inputs, *operand);
        for way in &self.ways {
            select(batch.len, way.filter.iter().map(column), &mut rows);
            rows.retain(|&row| inputs[field::LAYERS].words[row as usize] as u16 & way.layers != 0);
            let mark = |row: u32| {
                let parts = way.parts.iter().map(|(place, part)| mark_of_part(*place, column(part).cell(row as usize)));
                parts.fold(0, u64::wrapping_add)
            };
            found.extend(rows.iter().map(|&row| (row, mark(row))));
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}
