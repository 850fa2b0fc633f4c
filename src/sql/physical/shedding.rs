//! How each query is sampled under load.

use std::collections::BTreeSet;

use super::expr::Expr;
use crate::packet::Source;
use crate::types::{Completeness, Quality};

/// Low enough that no weighted sum can overflow its 128 bits.
pub const MAX_WEIGHT: u64 = 1 << 20;
/// A class that should keep nearly all is left exact, as the next whole weight would halve it.
const MIN_WEIGHT_TO_SHED: f64 = 1.1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
    Critical,
}

impl Priority {
    pub const NAMES: [(&str, Priority); 4] = [
        ("low", Priority::Low),
        ("normal", Priority::Normal),
        ("high", Priority::High),
        ("critical", Priority::Critical),
    ];
}

/// Edges from the packets that keep the same ones.
#[derive(Clone, PartialEq)]
pub struct SamplingClass {
    pub source: Source,
    pub priority: Priority,
    pub is_costly: bool,
    /// What is hashed. With none, each packet has its own draw.
    pub key: Vec<Expr>,
}

/// What sampling means for one edge.
#[derive(Clone, Default)]
pub struct EdgeSampling {
    pub class: Option<usize>,
    /// Its target has whole keys of the same sample as its origin, and so applies no weight.
    pub keeps_keys: bool,
    /// Its target counts or scales rows in a way that makes up for a sample of them.
    pub scales: bool,
    /// Its target gives estimates still, if some of its rows are estimates and others missing.
    pub bears_gaps: [bool; 2],
    /// The outputs that its rows go to make.
    pub outputs: BTreeSet<usize>,
}

#[derive(Clone, Default)]
pub struct Shedding {
    pub classes: Vec<SamplingClass>,
    /// For each class, its cost, and how much longer than the first to give way it holds out.
    pub stakes: Vec<[f64; 2]>,
    pub passages: Vec<EdgeSampling>,
    /// For each stage, the places of the keys by which it is sampled.
    pub keys: Vec<Vec<usize>>,
}

impl Shedding {
    /// Each class keeps one in so many, for all of them together to do one part in `pressure` of their work.
    pub fn weights(&self, pressure: u64) -> Vec<u64> {
        if pressure == 1 || self.stakes.iter().all(|&[_, patience]| patience == 1.0) {
            return vec![pressure; self.classes.len()];
        }
        let work =
            |level: f64| self.stakes.iter().map(|[cost, patience]| cost / (level / patience).max(1.0)).sum::<f64>();
        let (allowed, mut low, mut high) = (work(1.0) / pressure as f64, 1.0, 1e15f64);
        for _ in 0..32 {
            let middle = (low * high).sqrt();
            if work(middle) > allowed { low = middle } else { high = middle }
        }
        let whole = |weight: f64| if weight < MIN_WEIGHT_TO_SHED { 1 } else { (weight.ceil() as u64).min(MAX_WEIGHT) };
        self.stakes.iter().map(|[_, patience]| whole(low / patience)).collect()
    }

    /// The weight at which packets can be sampled for all classes, before any field is read.
    pub fn common_weight(&self, pressure: u64) -> u64 {
        let is_by_key = self.classes.iter().any(|class| !class.key.is_empty());
        self.weights(pressure).into_iter().min().filter(|_| !is_by_key).unwrap_or(1)
    }

    /// Whether that is all the sampling there is.
    pub fn is_uniform(&self) -> bool {
        matches!(&self.classes[..], [only] if only.key.is_empty())
    }
}

impl EdgeSampling {
    /// What it means for the target that its class keeps one in `weight`.
    pub fn sampled(&self, weight: u64) -> Completeness {
        if self.keeps_keys { Completeness::of_keys(weight) } else { Completeness::of_packets(weight) }
    }

    /// The grade that rows of this grade give the target's.
    pub fn pass(&self, mut grade: Completeness) -> Completeness {
        let loses_keys = grade.keys_one_in > 1 && !self.keeps_keys;
        let is_weighted = loses_keys || (grade.hides_rows && self.class.is_some());
        if (is_weighted && !self.scales) || (grade.hides_rows && !self.bears_gaps[usize::from(grade.one_in == 1)]) {
            grade.quality = Quality::LowerBound;
        }
        if loses_keys { Completeness { keys_one_in: 1, hides_rows: true, ..grade } } else { grade }
    }
}

