//! Finds the packets that contribute to an alert, so that they can be saved in the alert's pcap.
//!
//! The planner traces an alert's key back to expressions over packet fields. Each path from a packet stream to the
//! alert is a [`KeyLineage`]. A path may determine only some parts of the key.
//!
//! Packets are matched to alerts by *key hash*, which is the sum of the hashes of the key parts that a path determines.
//! [`PacketMatcher::match_packets`] computes the key hashes of packets, and [`PacketMatcher::key_hashes`] computes
//! those of an alert. A packet belongs to the alert if they have a key hash in common.

use std::collections::BTreeSet;

use crate::exec::expr::{EvalContext, Operand, Program, select_rows};
use crate::packet::schema::field;
use crate::sql::physical::{Expr, KeyLineage};
use crate::types::Batch;
use crate::types::hash::hash_key_part;
use crate::types::time::Interval;

/// A part of an alert's key that can be computed from a packet.
struct MatchedKeyPart {
    /// The part's position in the key.
    position: usize,
    value: Operand,
}

/// A compiled [`KeyLineage`].
struct MatchPath {
    /// A packet must have one of these layers.
    layers: u16,
    /// A packet must satisfy all of these conditions.
    filter: Vec<Operand>,
    key_parts: Vec<MatchedKeyPart>,
}

/// Matches packets to the keys of one alert rule.
pub struct PacketMatcher {
    /// Computes the filters and key parts of all paths.
    program: Program,
    paths: Vec<MatchPath>,
    /// The columns that a batch must have.
    pub columns: BTreeSet<usize>,
}

impl PacketMatcher {
    pub fn new(lineages: &[KeyLineage]) -> PacketMatcher {
        let mut program = Program::default();
        let mut columns = BTreeSet::from([field::LAYERS]);
        let mut compile = |expr: &Expr| {
            columns.extend(expr.columns());
            program.add(expr)
        };
        let mut paths = Vec::new();
        for lineage in lineages {
            let filter = lineage.filter.iter().map(&mut compile).collect();
            let key_parts = lineage
                .key_parts
                .iter()
                .map(|part| MatchedKeyPart { position: part.position, value: compile(&part.expr) });
            paths.push(MatchPath { layers: lineage.layers, filter, key_parts: key_parts.collect() });
        }
        PacketMatcher { program, paths, columns }
    }

    /// Returns the key hashes that the packets of one alert can have, one for each path.
    ///
    /// `part_hashes` has the hash of each part of the alert's key.
    pub fn key_hashes(&self, part_hashes: &[u64]) -> Vec<u64> {
        let part_hash = |part: &MatchedKeyPart| part_hashes.get(part.position).copied().unwrap_or(0);
        self.paths.iter().map(|path| path.key_parts.iter().map(part_hash).fold(0, u64::wrapping_add)).collect()
    }

    /// Returns a `(row, key hash)` pair for each match in a batch, in order of row.
    ///
    /// A row can appear more than once, with different key hashes, if it matches several paths.
    pub fn match_packets(&mut self, batch: &Batch) -> Vec<(u32, u64)> {
        let inputs = batch.column_refs();
        self.program.run(&inputs, EvalContext::for_batch(batch, Interval::ALWAYS));
        let column = |operand: &Operand| self.program.column(&inputs, *operand);

        let mut rows = Vec::new();
        let mut matches = Vec::new();
        for path in &self.paths {
            select_rows(batch.len, path.filter.iter().map(column), &mut rows);
            rows.retain(|&row| inputs[field::LAYERS].words[row as usize] as u16 & path.layers != 0);
            let key_hash = |row: u32| {
                let part_hash =
                    |part: &MatchedKeyPart| hash_key_part(part.position, column(&part.value).scalar(row as usize));
                path.key_parts.iter().map(part_hash).fold(0, u64::wrapping_add)
            };
            matches.extend(rows.iter().map(|&row| (row, key_hash(row))));
        }
        matches.sort_unstable();
        matches.dedup();
        matches
    }
}
