//! Connects the alert pcap recorder to the execution engine, which evaluates an alert's expressions on packets.

use std::collections::BTreeSet;

use crate::alert::KeyMatcher;
use crate::exec::PacketMatcher;
use crate::sql::physical::KeyLineage;
use crate::types::Batch;

/// Compiles the matcher of one alert rule.
pub fn compile_matcher(lineages: &[KeyLineage]) -> Box<dyn KeyMatcher> {
    Box::new(PacketMatcher::new(lineages))
}

impl KeyMatcher for PacketMatcher {
    fn required_columns(&self) -> &BTreeSet<usize> {
        &self.columns
    }

    fn hash_packets(&mut self, batch: &Batch) -> Vec<(u32, u64)> {
        self.match_packets(batch)
    }

    fn hash_key(&self, part_hashes: &[u64]) -> Vec<u64> {
        self.key_hashes(part_hashes)
    }
}
