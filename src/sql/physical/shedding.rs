//! How each query is sampled when wireql sheds load, and what the sampling does to the completeness of its rows.
//!
//! The runtime chooses one *shed factor* N, which means that the queries must do 1/N of their usual work. The
//! [`SheddingPlan`] turns that factor into a *weight* for each [`SamplingClass`]: a class with weight W keeps one
//! packet in W, or one key in W. Classes of a lower priority, and costly classes, get higher weights.
//!
//! `sql::optimizer::shedding` builds the plan, and `docs/overload.md` describes the behaviour for users.

use std::collections::BTreeSet;

use super::expr::Expr;
use crate::packet::Source;
use crate::types::{Completeness, Quality};

/// The maximum sampling weight. It is low enough that a weighted sum cannot overflow its 128 bits.
pub const MAX_SAMPLING_WEIGHT: u64 = 1 << 20;
/// A class whose ideal weight is below this value stays exact. Weights are whole numbers, so rounding the weight up
/// would discard half the packets of a class that should keep nearly all of them.
const MIN_WEIGHT_TO_SHED: f64 = 1.1;
/// The upper bound of the search in [`SheddingPlan::find_base_weight`].
const MAX_BASE_WEIGHT: f64 = 1e15;
/// The number of times that the search halves its interval.
const BISECTION_STEPS: usize = 32;

/// The `priority` option of a query. Queries of a lower priority shed load first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
    Critical,
}

impl Priority {
    /// The spelling of each priority in GSQL, in the order of the variants.
    pub const NAMES: [(&str, Priority); 4] = [
        ("low", Priority::Low),
        ("normal", Priority::Normal),
        ("high", Priority::High),
        ("critical", Priority::Critical),
    ];

    pub fn name(self) -> &'static str {
        let (name, _) = Priority::NAMES[self as usize];
        name
    }
}

/// A set of low-level edges that are sampled together, and therefore keep the same packets.
#[derive(Clone, PartialEq)]
pub struct SamplingClass {
    pub source: Source,
    pub priority: Priority,
    /// Whether the edges are expensive for each packet. Within one priority, costly classes shed load first.
    pub is_costly: bool,
    /// The expressions whose hash decides whether a packet is kept, so that all the packets of a key are kept or shed
    /// together. If there are none, each packet is sampled independently.
    pub key: Vec<Expr>,
}

/// The figures that determine how much of the shedding one class bears.
#[derive(Clone, Copy)]
pub struct ClassLoad {
    /// The estimated cost of one packet for all the edges of the class. The unit is the cost of a plain count.
    pub cost: f64,
    /// The class's ideal weight is the weight of the class that sheds first, divided by this value. The value is 1 for
    /// the class that sheds first, and greater for the classes that shed later.
    pub priority_weight: f64,
}

/// Whether the results of a stage are still estimates, and not just lower bounds, when its input lacks some rows.
#[derive(Clone, Copy)]
pub struct MissingRowTolerance {
    /// The tolerance when the rows are missing because packets or keys were sampled.
    pub after_sampling: bool,
    /// The tolerance when the rows are missing because an earlier stage evicted its lightest keys.
    pub after_eviction: bool,
}

impl MissingRowTolerance {
    pub const ALWAYS: MissingRowTolerance = MissingRowTolerance { after_sampling: true, after_eviction: true };
    pub const NEVER: MissingRowTolerance = MissingRowTolerance { after_sampling: false, after_eviction: false };
}

/// How one edge is sampled, and how sampling affects the edge's target.
#[derive(Clone)]
pub struct EdgeSampling {
    /// The index of the edge's class in [`SheddingPlan::classes`]. It is `None` for the edges that are never sampled
    /// themselves: those that start at a stage, and those that read `STATS`.
    pub class: Option<usize>,
    /// Whether the target is sampled by the same keys as the edge's rows. Every group that the target has is then
    /// complete, so the target applies no weight.
    pub keeps_complete_keys: bool,
    /// Whether the target can compensate for a sample of its input by applying the rows' weights.
    pub can_scale: bool,
    pub tolerates_missing_rows: MissingRowTolerance,
    /// The indexes of the outputs that depend on the edge's rows.
    pub outputs: BTreeSet<usize>,
    /// The highest priority of those outputs.
    pub priority: Priority,
}

impl EdgeSampling {
    /// Returns the completeness of this edge's rows when its class is sampled with `weight`.
    pub fn completeness_at_weight(&self, weight: u64) -> Completeness {
        if self.keeps_complete_keys {
            Completeness::for_key_sample(weight)
        } else {
            Completeness::for_packet_sample(weight)
        }
    }

    /// Returns the completeness of the target's results, given the completeness of the rows on this edge.
    pub fn propagate(&self, input: Completeness) -> Completeness {
        // When the target regroups a sample of keys by other keys, it sees an ordinary sample of rows.
        let regroups_sampled_keys = input.keys_one_in > 1 && !self.keeps_complete_keys;
        let needs_scaling = regroups_sampled_keys || (input.may_omit_rows && self.class.is_some());
        let tolerates_missing_rows = if input.one_in == 1 {
            self.tolerates_missing_rows.after_eviction
        } else {
            self.tolerates_missing_rows.after_sampling
        };

        let mut result = input;
        if (needs_scaling && !self.can_scale) || (input.may_omit_rows && !tolerates_missing_rows) {
            result.quality = Quality::LowerBound;
        }
        if regroups_sampled_keys {
            result.keys_one_in = 1;
            result.may_omit_rows = true;
        }
        result
    }
}

/// The sampling policy of a plan.
#[derive(Clone, Default)]
pub struct SheddingPlan {
    pub classes: Vec<SamplingClass>,
    /// The load of each class, in the order of `classes`.
    pub class_loads: Vec<ClassLoad>,
    /// The sampling of each edge, in the order of [`Plan::edges`](super::Plan::edges).
    pub edges: Vec<EdgeSampling>,
    /// For each stage, the indexes of the key columns by which it is sampled. The list is empty for a stage that is not
    /// sampled by key.
    pub stage_keys: Vec<Vec<usize>>,
}

impl SheddingPlan {
    /// Returns the weight of each class, such that all the classes together do 1/`shed_factor` of their usual work.
    ///
    /// For example, take a `normal` class and a `critical` class of equal cost, whose priority weights are 1 and 16. At
    /// a shed factor of 4, the ideal weights are 34 and 2.125, because (1/34 + 1/2.125) / 2 = 1/4. Each weight is then
    /// rounded up to a whole number.
    pub fn class_weights(&self, shed_factor: u64) -> Vec<u64> {
        if shed_factor == 1 || self.class_loads.iter().all(|load| load.priority_weight == 1.0) {
            return vec![shed_factor; self.classes.len()];
        }
        let base_weight = self.find_base_weight(shed_factor);
        let round_up =
            |weight: f64| if weight < MIN_WEIGHT_TO_SHED { 1 } else { (weight.ceil() as u64).min(MAX_SAMPLING_WEIGHT) };
        self.class_loads.iter().map(|load| round_up(base_weight / load.priority_weight)).collect()
    }

    /// Finds the ideal weight of the class that sheds first, by bisection on a logarithmic scale.
    fn find_base_weight(&self, shed_factor: u64) -> f64 {
        let allowed_work = self.work_at(1.0) / shed_factor as f64;
        let mut low = 1.0;
        let mut high = MAX_BASE_WEIGHT;
        for _ in 0..BISECTION_STEPS {
            let middle = (low * high).sqrt();
            if self.work_at(middle) > allowed_work {
                low = middle;
            } else {
                high = middle;
            }
        }
        low
    }

    /// Returns the total cost of a packet when the class that sheds first has the weight `base_weight`.
    fn work_at(&self, base_weight: f64) -> f64 {
        self.class_loads.iter().map(|load| load.cost / (base_weight / load.priority_weight).max(1.0)).sum()
    }

    /// Returns the weight at which packets can be sampled for all the classes at once, before any field is decoded.
    ///
    /// This is the lowest weight of any class. If a class is sampled by key, the result is 1, because the key of a
    /// packet is not known at that point.
    pub fn common_weight(&self, shed_factor: u64) -> u64 {
        if self.classes.iter().any(|class| !class.key.is_empty()) {
            return 1;
        }
        self.class_weights(shed_factor).into_iter().min().unwrap_or(1)
    }

    /// Returns the weight of the smallest sample of one source's rows that contains the samples of all its classes.
    pub fn source_weight(&self, source: Source, shed_factor: u64) -> u64 {
        let weights =
            self.classes.iter().zip(self.class_weights(shed_factor)).filter(|(class, _)| class.source == source);
        weights.map(|(class, weight)| if class.key.is_empty() { weight } else { 1 }).min().unwrap_or(1)
    }

    /// Whether there is a single class and it is sampled by packet, so that [`Self::common_weight`] does all the
    /// sampling.
    pub fn is_uniform(&self) -> bool {
        matches!(&self.classes[..], [class] if class.key.is_empty())
    }
}
