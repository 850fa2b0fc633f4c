//! Sheds load by taking a separate sample of each batch for each sampling class.
//!
//! A sampling class is a set of edges that keep the same packets. Classes differ in priority and cost, and so in their
//! sampling rates. A class samples either individual packets or entire keys. In both cases a row has a 64-bit *sample
//! hash*, and a 1-in-N sample keeps the rows whose hash is in the lowest Nth of the range.

use crate::exec::expr::{EvalContext, Operand, Program};
use crate::packet::schema::field;
use crate::packet::{Source, layer};
use crate::sql::physical::{SamplingClass, SheddingPlan};
use crate::types::hash::sample_predicate;
use crate::types::time::Interval;
use crate::types::{Batch, Column, Completeness, hash, keep_if};

/// Returns the sample hash of a row's key.
///
/// The hash is the same in every window and in every query, and does not depend on the order of the key's columns.
#[inline]
pub fn key_sample_hash<'a>(seed: u64, key: impl Iterator<Item = &'a Column>, row: u32) -> u64 {
    let hash_start = hash::initial_state(seed.rotate_left(32) ^ 1);
    let column_hash = |column: &Column| hash::hash_scalar(hash_start, column.canonical_scalar(row as usize));
    hash::finish(key.map(column_hash).fold(0, u64::wrapping_add))
}

/// Counts the packets that were shed after they had been decoded.
#[derive(Default)]
pub struct ShedCounters {
    /// The packets that no class kept.
    pub packets: u64,
    /// How many of `packets` were also undecoded.
    pub undecoded: u64,
    /// The rows that each class did not keep, by the index of the class.
    pub by_class: Vec<u64>,
}

impl ShedCounters {
    /// Counts the packets of a batch of frames that no class kept.
    fn count_unkept_packets(&mut self, batch: &Batch, is_kept: &[bool]) {
        for (&is_kept, &layers) in is_kept.iter().zip(&batch.columns[field::LAYERS].words) {
            if !is_kept {
                self.packets += 1;
                self.undecoded += u64::from(layers as u16 & layer::UNDECODED != 0);
            }
        }
    }
}

/// Takes the sample of one class.
struct ClassSampler {
    /// Computes the columns of the key.
    program: Program,
    /// The key by which the class is sampled. If it is empty, individual packets are sampled.
    key: Vec<Operand>,
}

impl ClassSampler {
    fn new(class: &SamplingClass) -> ClassSampler {
        let mut program = Program::default();
        let key = program.add_all(&class.key);
        ClassSampler { program, key }
    }

    /// Returns the rows of `batch` that are in a sample of one in `weight`. `inputs` are the columns of `batch`.
    fn select_rows(&mut self, batch: &Batch, inputs: &[&Column], weight: u64, seed: u64) -> Vec<u32> {
        let mut rows = batch.all_rows();
        let is_in_sample = sample_predicate(weight);
        if self.key.is_empty() {
            keep_if(&mut rows, |row| is_in_sample(batch.columns[field::SAMPLE_HASH].words[row as usize] as u64));
        } else if weight > 1 {
            self.program.run(inputs, EvalContext::for_batch(batch, Interval::ALWAYS));
            let key: Vec<&Column> = self.key.iter().map(|&operand| self.program.column(inputs, operand)).collect();
            keep_if(&mut rows, |row| is_in_sample(key_sample_hash(seed, key.iter().copied(), row)));
        }
        rows
    }
}

/// Takes the samples of all classes.
pub struct Sampler {
    shedding: SheddingPlan,
    /// One entry for each of the plan's sampling classes.
    classes: Vec<ClassSampler>,
    seed: u64,
    /// The mirror port passes on one packet in this many.
    mirror_weight: u64,
    /// Scratch space for the current sample.
    sample: Batch,
    counters: ShedCounters,
}

impl Sampler {
    pub fn new(shedding: &SheddingPlan, seed: u64, mirror_weight: u64) -> Sampler {
        Sampler {
            shedding: shedding.clone(),
            classes: shedding.classes.iter().map(ClassSampler::new).collect(),
            seed,
            mirror_weight,
            sample: Batch::default(),
            counters: ShedCounters { by_class: vec![0; shedding.classes.len()], ..ShedCounters::default() },
        }
    }

    pub fn counters(&self) -> &ShedCounters {
        &self.counters
    }

    /// Returns whether the classes need samples of their own, beyond the common sample that the decoder takes.
    pub fn is_needed(&self, shed_factor: u64) -> bool {
        shed_factor > 1 && !self.shedding.is_uniform()
    }

    /// Samples `batch` for each class that reads `source`.
    ///
    /// Classes that keep the same packets get one sample together, so that their edges still share their conditions and
    /// their tables. For each sample that is not empty, `consume` receives the indexes of the classes, the sample, and
    /// the index that each of the sample's rows has in `batch`.
    pub fn sample_by_class(
        &mut self,
        source: Source,
        batch: &Batch,
        shed_factor: u64,
        mut consume: impl FnMut(&[usize], &Batch, &[u32]),
    ) {
        let inputs = batch.column_refs();
        let mut is_kept_by_any_class = vec![false; batch.len];
        // A mirror port's sampling does not apply to the traffic that flow records describe.
        let mirror_weight = if source.is_exported() { 1 } else { self.mirror_weight };

        let weights = self.shedding.class_weights(shed_factor);
        let classes = &self.shedding.classes;
        let sample_id =
            |index: usize| (weights[index], (weights[index] > 1 && !classes[index].key.is_empty()).then_some(index));
        let mut class_indexes: Vec<usize> =
            (0..classes.len()).filter(|&index| classes[index].source == source).collect();
        class_indexes.sort_by_key(|&index| sample_id(index));

        for class_indexes in class_indexes.chunk_by(|&a, &b| sample_id(a) == sample_id(b)) {
            let (weight, keyed_class) = sample_id(class_indexes[0]);
            let rows = self.classes[class_indexes[0]].select_rows(batch, &inputs, weight, self.seed);
            for &class_index in class_indexes {
                self.counters.by_class[class_index] += (batch.len - rows.len()) as u64;
            }
            for &row in &rows {
                is_kept_by_any_class[row as usize] = true;
            }
            if keyed_class.is_none() && batch.weight == mirror_weight * weight {
                // The decoder has already taken this sample.
                consume(class_indexes, batch, &rows);
            } else if !rows.is_empty() {
                let sample = &mut self.sample;
                sample.gather(&inputs, &rows);
                sample.times = batch.times;
                // A sampled key keeps all of its packets, so its packets are not scaled up.
                sample.weight = mirror_weight * if keyed_class.is_some() { 1 } else { weight };
                sample.completeness = Completeness::for_packet_sample(mirror_weight * weight).worst(batch.completeness);
                consume(class_indexes, sample, &rows);
            }
        }

        if source == Source::Frames {
            self.counters.count_unkept_packets(batch, &is_kept_by_any_class);
        }
    }
}
