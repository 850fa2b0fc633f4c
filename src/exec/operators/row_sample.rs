//! `SAMPLE`: keeps a random sample of a fixed size for each window and key.
//!
//! This is the priority sampling of Duffield, Lund and Thorup. A row's *priority* is its weight divided by a random number
//! between 0 and 1, and the sample has the rows with the highest priorities. The highest priority outside the sample is the
//! *threshold*. A row that is lighter than the threshold stands for `threshold / weight` rows, which makes every sum
//! unbiased. With equal weights, the sample is a uniform reservoir sample.
//!
//! The random number is a hash of the row and the seed. Partial samples can therefore be merged, and the result does not
//! depend on the number of workers. The input, the partials, the saved state and the results all have the layout that
//! [`RowSample`] describes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::exec::context::ExecContext;
use crate::exec::memory::{Eviction, EvictionScope};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::{SavedPart, side};
use crate::sql::physical::{RowSample, Stage, Temporal};
use crate::types::time::Interval;
use crate::types::{Batch, Quality, ScalarRef, SeededHashMap, Type, float_to_word, hash};

/// The estimated memory of a row and of a reservoir, in addition to their encoded values.
const ROW_OVERHEAD_BYTES: usize = 80;
const RESERVOIR_OVERHEAD_BYTES: usize = 128;

/// A row that may be in the sample. The floats are not negative, so their bits have the same order as their values.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    priority_bits: u64,
    weight_bits: u64,
    /// The values of all columns but the last.
    encoded: Box<[u8]>,
}

impl Candidate {
    fn bytes(&self) -> usize {
        ROW_OVERHEAD_BYTES + self.encoded.len()
    }
}

/// The rows of one window and key.
#[derive(Default)]
struct Reservoir {
    /// The rows with the highest priorities. There is one more than the sample's size, which supplies the threshold.
    candidates: BinaryHeap<Reverse<Candidate>>,
    /// The number of input rows so far.
    row_count: f64,
}

#[derive(Default)]
struct Window {
    /// The key is the encoded values of the key columns.
    reservoirs: SeededHashMap<Box<[u8]>, Reservoir>,
    bytes: usize,
}

/// The operator of SAMPLE. It runs both as a stage and as the partial operator of an edge into that stage.
pub struct RowSampler {
    spec: RowSample,
    column_types: Vec<Type>,
    window_ends: Temporal,
    hash_start: u64,
    batch_rows: usize,
    /// Set for a partial operator, which emits its oldest window early when it holds more than this.
    max_partial_bytes: Option<usize>,
    windows: BTreeMap<i64, Window>,
    bytes: usize,
    /// The rows of the window that is being emitted, and how many of them have been emitted.
    results: Batch,
    emitted_rows: usize,
    summarised: Vec<Eviction>,
}

impl RowSampler {
    pub fn new(stage: &Stage, spec: RowSample, context: &ExecContext) -> RowSampler {
        RowSampler {
            spec,
            column_types: stage.columns.iter().map(|column| column.key.ty).collect(),
            window_ends: stage.output_window.clone(),
            hash_start: hash::initial_state(context.seed),
            batch_rows: context.batch_rows,
            max_partial_bytes: None,
            windows: BTreeMap::new(),
            bytes: 0,
            results: Batch::default(),
            emitted_rows: 0,
            summarised: Vec::new(),
        }
    }

    pub fn new_partial(stage: &Stage, spec: RowSample, context: &ExecContext) -> RowSampler {
        RowSampler { max_partial_bytes: Some(context.max_partial_bytes / 2), ..RowSampler::new(stage, spec, context) }
    }

    fn new_batch(&self, window: i64) -> Batch {
        let mut batch =
            Batch { times: Interval::at_window_end(self.window_ends.end_of_value(window)), ..Batch::default() };
        batch.reset(self.column_types.iter().copied());
        batch
    }

    /// Returns all the candidates of a window. The first row of each reservoir also stands for its rows that were dropped.
    fn to_partials(&self, value: i64, window: &Window) -> Batch {
        let mut batch = self.new_batch(value);
        for reservoir in window.reservoirs.values() {
            let mut dropped_rows = reservoir.row_count - reservoir.candidates.len() as f64;
            for Reverse(candidate) in &reservoir.candidates {
                push_row(candidate, 1.0 + std::mem::take(&mut dropped_rows), &mut batch);
            }
        }
        batch
    }

    fn finish_window(&mut self, value: i64, window: Window) -> Batch {
        let mut batch = self.new_batch(value);
        let mut has_dropped_rows = false;
        for Reservoir { mut candidates, row_count } in window.reservoirs.into_values() {
            let first_outside = if candidates.len() > self.spec.size { candidates.pop() } else { None };
            has_dropped_rows |= first_outside.is_some();
            let threshold = first_outside.map_or(0.0, |Reverse(candidate)| f64::from_bits(candidate.priority_bits));
            for Reverse(candidate) in &candidates {
                // `max` ignores the NaN of 0 / 0.
                let sample_weight = if self.spec.is_weighted {
                    (threshold / f64::from_bits(candidate.weight_bits)).max(1.0)
                } else {
                    row_count / candidates.len() as f64
                };
                push_row(candidate, sample_weight, &mut batch);
            }
        }
        if has_dropped_rows {
            // The weights make up for the missing rows, so a later sum is an estimate and not a lower bound.
            self.summarised.push(Eviction { scope: EvictionScope::Pane(value), quality: Quality::Estimated, rows: 0 });
        }
        batch
    }
}

fn push_row(candidate: &Candidate, last_value: f64, batch: &mut Batch) {
    let last = float_to_word(last_value).map_or(ScalarRef::Null, ScalarRef::Inline);
    for (column, value) in batch.columns.iter_mut().zip(ScalarRef::decode_all(&candidate.encoded).chain([last])) {
        column.push(value);
    }
    batch.len += 1;
}

impl Operator for RowSampler {
    fn accept(&mut self, input: OperatorInput) {
        let [encoded_columns @ .., row_counts] = input.columns else { return };
        let [.., weights, identities] = encoded_columns else { return };
        let mut encoded = Vec::new();
        input.for_each_window(|value, rows| {
            let window = self.windows.entry(value).or_default();
            self.bytes -= window.bytes;
            for row in rows.iter().map(|&row| row as usize) {
                encoded.clear();
                input.columns[1..=self.spec.key_count]
                    .iter()
                    .for_each(|column| column.scalar(row).encode(&mut encoded));
                if !window.reservoirs.contains_key(&encoded[..]) {
                    window.bytes += RESERVOIR_OVERHEAD_BYTES + encoded.len();
                    window.reservoirs.insert(encoded[..].into(), Reservoir::default());
                }
                let Some(Reservoir { candidates, row_count }) = window.reservoirs.get_mut(&encoded[..]) else {
                    continue;
                };
                *row_count += row_counts.f64_at(row);

                let random_bits = hash::hash_scalar(self.hash_start, identities.scalar(row)) >> 11;
                let weight = weights.f64_at(row).max(0.0);
                let priority_bits = (weight / ((random_bits + 1) as f64 / (1u64 << 53) as f64)).min(f64::MAX).to_bits();
                let is_full = candidates.len() > self.spec.size;
                if is_full && candidates.peek().is_some_and(|Reverse(lowest)| priority_bits < lowest.priority_bits) {
                    continue;
                }

                encoded.clear();
                encoded_columns.iter().for_each(|column| column.scalar(row).encode(&mut encoded));
                let candidate = Candidate { priority_bits, weight_bits: weight.to_bits(), encoded: encoded[..].into() };
                window.bytes += candidate.bytes();
                candidates.push(Reverse(candidate));
                if is_full && let Some(Reverse(lowest)) = candidates.pop() {
                    window.bytes -= lowest.bytes();
                }
            }
            self.bytes += window.bytes;
        });
    }

    fn emit(&mut self, context: EmitContext, out: &mut Batch) -> bool {
        while self.emitted_rows == self.results.len {
            (self.results, self.emitted_rows) = (Batch::default(), 0);
            let is_over_limit = self.max_partial_bytes.is_some_and(|max_bytes| self.bytes > max_bytes);
            let is_due = |value: i64| is_over_limit || self.window_ends.end_of_value(value) <= context.watermark;
            let Some(oldest) = self.windows.first_entry().filter(|oldest| is_due(*oldest.key())) else { return false };
            let (value, window) = oldest.remove_entry();
            self.bytes -= window.bytes;
            self.results = if self.max_partial_bytes.is_some() {
                self.to_partials(value, &window)
            } else {
                self.finish_window(value, window)
            };
        }

        let rows = Vec::from_iter((self.emitted_rows as u32..self.results.len as u32).take(self.batch_rows));
        self.emitted_rows += rows.len();
        out.gather(&self.results.column_refs(), &rows);
        out.times = self.results.times;
        true
    }

    fn saved_parts(&self) -> Vec<SavedPart> {
        self.windows.keys().map(|&pane| SavedPart { side: side::INPUT, pane, items: 0..1 }).collect()
    }

    fn save_part(&self, part: &SavedPart) -> Batch {
        self.to_partials(part.pane, &self.windows[&part.pane])
    }

    fn bytes(&self) -> usize {
        self.bytes + self.results.allocated_bytes()
    }

    /// A window is copied when it is emitted.
    fn peak_bytes(&self, _incoming_rows: usize) -> usize {
        self.bytes() + self.bytes / 2
    }

    /// Drops the half of the largest window's rows that has the lowest priorities.
    fn evict(&mut self, max_bytes: usize, _incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        while self.bytes > max_bytes / 2
            && let Some((&value, window)) = self.windows.iter_mut().max_by_key(|(_, window)| window.bytes)
        {
            let all_candidates = window.reservoirs.values().flat_map(|reservoir| &reservoir.candidates);
            let mut priorities = Vec::from_iter(all_candidates.map(|Reverse(candidate)| candidate.priority_bits));
            let old_count = priorities.len();
            let median = if old_count > 0 { *priorities.select_nth_unstable(old_count / 2).1 } else { 0 };

            let (mut bytes, mut count) = (0, 0);
            window.reservoirs.retain(|key, Reservoir { candidates, .. }| {
                candidates.retain(|Reverse(candidate)| candidate.priority_bits > median);
                candidates.shrink_to_fit();
                count += candidates.len();
                bytes += candidates.iter().map(|Reverse(candidate)| candidate.bytes()).sum::<usize>();
                bytes += if candidates.is_empty() { 0 } else { RESERVOIR_OVERHEAD_BYTES + key.len() };
                !candidates.is_empty()
            });
            self.bytes -= std::mem::replace(&mut window.bytes, bytes) - bytes;
            evictions.push(Eviction::dropped(EvictionScope::Pane(value), old_count - count));
        }
    }

    fn take_summarised_windows(&mut self) -> Vec<Eviction> {
        std::mem::take(&mut self.summarised)
    }

    fn is_backlogged(&self) -> bool {
        self.max_partial_bytes.is_some_and(|max_bytes| self.bytes / 2 > max_bytes)
    }
}
