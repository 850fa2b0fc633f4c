//! The worker's part of a FILTER_JOIN, which drops packets that cannot match before they cross the rings.
//!
//! A FILTER_JOIN keeps a left row if the right side has recently had a row with the same key. For each hash bucket of
//! keys, the filter records the latest band value, usually a time, of the right side. It drops a left row if that value
//! is too old to match. Keys share buckets, so the filter passes some rows that the join in the shard will reject, but
//! it never drops a row that has a match.

use std::collections::BTreeMap;

use crate::exec::context::ExecContext;
use crate::packet::Source;
use crate::sql::physical::{JoinKind, JoinSpec, Operation, Plan};
use crate::types::time::START;
use crate::types::{Column, hash, keep_if};

/// The side of the join whose rows are filtered, which is the left. The rows of the other side fill the filter.
pub const PROBE_SIDE: usize = 0;

const BUCKETS: usize = 1 << 17;

/// Builds a worker's runtime filters, by the index of their join's stage.
///
/// A join gets a filter only if all the packets with the same key, on both sides, are certain to reach the same worker.
pub fn build_all(plan: &Plan, context: &ExecContext) -> BTreeMap<usize, RuntimeFilter> {
    let mut filters = BTreeMap::new();
    for (stage_index, stage) in plan.stages.iter().enumerate() {
        let Operation::Join(join) = &stage.operation else { continue };
        let mut input_edges = plan.edges.iter().filter(|edge| edge.target.stage() == Some(stage_index));
        let reads_only_frames = input_edges.all(|edge| edge.source() == Some(Source::Frames));
        let is_colocated = (context.shards == 1 && reads_only_frames) || (stage.is_colocated && context.is_partitioned);
        if is_colocated
            && plan.runs_stage(stage_index)
            && let Some(filter) = RuntimeFilter::for_join(join)
        {
            filters.insert(stage_index, filter);
        }
    }
    filters
}

/// An approximate record of when the right side of a join last had each key.
///
/// The methods take columns in the layout of a join's input: the pane, the keys, the band value, then any others.
pub struct RuntimeFilter {
    key_count: usize,
    /// The lower bound of the join's band. Two rows can match only if `right value >= left value + min_difference`.
    min_difference: i64,
    seed: u64,
    /// For each bucket, the largest band value of the right side's rows. The list is empty until the first rows arrive.
    latest_values: Vec<i64>,
}

impl RuntimeFilter {
    /// Returns `None` unless the join is a FILTER_JOIN with a band.
    fn for_join(join: &JoinSpec) -> Option<RuntimeFilter> {
        if join.kind != JoinKind::Filter {
            return None;
        }
        Some(RuntimeFilter {
            key_count: join.keys.len(),
            min_difference: join.band?.min_difference,
            seed: hash::random_seed(),
            latest_values: Vec::new(),
        })
    }

    /// Records rows of the right side.
    pub fn insert(&mut self, columns: &[&Column], rows: &[u32]) {
        let (key_columns, band_values) = self.split_columns(columns);
        self.allocate_buckets(band_values);
        for &row in rows {
            let latest = &mut self.latest_values[bucket(self.seed, key_columns, row)];
            *latest = band_values[row as usize].max(*latest);
        }
    }

    /// Removes from `rows` the rows of the left side that cannot have a match.
    pub fn retain_possible_matches(&mut self, columns: &[&Column], rows: &mut Vec<u32>) {
        let (key_columns, band_values) = self.split_columns(columns);
        self.allocate_buckets(band_values);
        keep_if(rows, |row| {
            let latest = self.latest_values[bucket(self.seed, key_columns, row)];
            latest >= band_values[row as usize].saturating_add(self.min_difference)
        });
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.latest_values)
    }

    /// Returns the key columns and the band values.
    fn split_columns<'a>(&self, columns: &'a [&'a Column]) -> (&'a [&'a Column], &'a [i64]) {
        (&columns[1..=self.key_count], &columns[1 + self.key_count].words)
    }

    /// Allocates the buckets when the first batch arrives, as if every key had just been seen.
    ///
    /// After a reload, the join in the shard still holds earlier rows of the right side that this filter has not seen.
    fn allocate_buckets(&mut self, band_values: &[i64]) {
        if self.latest_values.is_empty() {
            let latest = band_values.iter().copied().max().unwrap_or(START);
            self.latest_values = vec![latest; BUCKETS];
        }
    }
}

/// Returns the bucket of a row's key.
#[inline]
fn bucket(seed: u64, key_columns: &[&Column], row: u32) -> usize {
    let key_hash = key_columns.iter().fold(seed, |hash, column| hash::hash_scalar(hash, column.scalar(row as usize)));
    hash::bucket(key_hash, BUCKETS)
}
