//! Under load, gives each class of the packets' edges its own sample of a batch.

use std::collections::BTreeSet;

use crate::exec::expr::{EvalContext, Operand, Program};
use crate::packet::schema::field;
use crate::packet::{Source, layer};
use crate::sql::physical::{SamplingClass, Shedding};
use crate::types::time::Interval;
use crate::types::{Batch, Column, Completeness, hash, keep_if};

/// Whether a draw is among the one in `weight` that are kept. What one weight keeps, every lesser one does.
#[inline(always)]
pub fn keeps(weight: u64) -> impl Fn(u64) -> bool {
    let most = u64::MAX / weight;
    move |draw| draw <= most
}

/// A key's draw is the same in every window and every query, whatever the order of its parts.
#[inline]
pub fn draw_of_key<'a>(seed: u64, key: impl Iterator<Item = &'a Column>, row: u32) -> u64 {
    let start = hash::start(seed.rotate_left(32) ^ 1);
    hash::finish(key.fold(0, |sum: u64, part| sum.wrapping_add(hash::of_cell(start, part.cell_by_value(row as usize)))))
}

/// The packets that were left out after their fields had been read.
#[derive(Default)]
pub struct Shed {
    /// For every class, and how many of those are also undecoded.
    pub packets: u64,
    pub undecoded: u64,
    pub by_class: Vec<u64>,
}

pub struct Sampler {
    shedding: Shedding,
    /// Each class's key with what computes it, and the columns that its edges read.
    classes: Vec<(Vec<Operand>, Program, BTreeSet<usize>)>,
    seed: u64,
    mirror_weight: u64,
    sample: Batch,
    pub shed: Shed,
}

impl Sampler {
    pub fn new(shedding: &Shedding, columns: Vec<BTreeSet<usize>>, seed: u64, mirror_weight: u64) -> Sampler {
        let of_class = |(class, columns): (&SamplingClass, _)| {
            let mut program = Program::default();
            (program.add_all(&class.key), program, columns)
        };
        let classes = shedding.classes.iter().zip(columns).map(of_class).collect();
        let shed = Shed { by_class: vec![0; shedding.classes.len()], ..Shed::default() };
        Sampler { shedding: shedding.clone(), classes, seed, mirror_weight, sample: Batch::default(), shed }
    }

    pub fn is_needed(&self, pressure: u64) -> bool {
        pressure > 1 && !self.shedding.is_uniform()
    }

    /// Passes each class's number to `take`, with its sample and the rows of `batch` that this has.
    pub fn split(&mut self, source: Source, batch: &Batch, pressure: u64, mut take: impl FnMut(usize, &Batch, &[u32])) {
        let (inputs, mut is_kept) = (batch.borrowed(), vec![false; batch.len]);
        let mirror_weight = if source == Source::Flows { 1 } else { self.mirror_weight };
        let classes = self.classes.iter_mut().zip(self.shedding.weights(pressure)).enumerate();
        for (class, ((key, program, columns), weight)) in
            classes.filter(|(at, _)| self.shedding.classes[*at].source == source)
        {
            let (mut rows, keeps) = (batch.rows(), keeps(weight));
            if key.is_empty() {
                keep_if(&mut rows, |row| keeps(batch.columns[field::DRAW].words[row as usize] as u64));
            } else if weight > 1 {
                program.run(&inputs, EvalContext::of(batch, Interval::ALWAYS));
                let parts: Vec<&Column> = key.iter().map(|&part| program.column(&inputs, part)).collect();
                keep_if(&mut rows, |row| keeps(draw_of_key(self.seed, parts.iter().copied(), row)));
            }
            self.shed.by_class[class] += (batch.len - rows.len()) as u64;
            rows.iter().for_each(|&row| is_kept[row as usize] = true);
            let sample = &mut self.sample;
            sample.reset(inputs.iter().map(|column| column.ty));
            let is_read =
                |at: &usize| columns.contains(at) || [field::TIME_NS, field::HORIZON, field::LAYERS].contains(at);
            for at in (0..inputs.len()).filter(|&at| inputs[at].len() > 0).filter(is_read) {
                sample.columns[at].append(inputs[at], &rows);
            }
            (sample.len, sample.times) = (rows.len(), batch.times);
            sample.weight = mirror_weight * if key.is_empty() { weight } else { 1 };
            sample.grade = Completeness::of_packets(mirror_weight * weight).worst(batch.grade);
            if sample.len > 0 {
                take(class, sample, &rows);
            }
        }
        if source != Source::Frames {
            return;
        }
        for (_, &layers) in is_kept.iter().zip(&batch.columns[field::LAYERS].words).filter(|(is_kept, _)| !**is_kept) {
            self.shed.packets += 1;
            self.shed.undecoded += u64::from(layers as u16 & layer::UNDECODED != 0);
        }
    }
}
