//! The interface that all the models share, and the encoding of their state.

use serde::{Deserialize, Serialize};

use super::amrules::AmRules;
use super::clustream::CluStream;
use super::condition::describe_conditions;
use super::hoeffding_tree::HoeffdingTree;
use super::seasonal_baseline::SeasonalBaseline;
use crate::types::time::HOUR;
use crate::types::{Quality, ScalarRef, Type, float_to_word};

/// The first byte of an encoded model. The rest is the postcard encoding of [`Model`], so the fields of the models and their
/// order are a stored format.
const FORMAT_VERSION: u8 = 1;

/// A model learns from estimated rows once it has had no exact row for this long, as with sampled flow exports.
const ESTIMATES_ACCEPTED_AFTER_NS: i64 = HOUR;

/// The kind of a model, with its constant arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ModelKind {
    SeasonalBaseline,
    HoeffdingTree,
    AmRules,
    CluStream { cluster_count: usize, horizon_ns: i64 },
}

/// One input row of a model.
pub struct Example<'a> {
    pub time_ns: i64,
    /// The quality of the row, or `None` if the query has excluded the row from learning.
    pub quality: Option<Quality>,
    /// The label of a classifier, and its type.
    pub label: (ScalarRef<'a>, Type),
    /// The number that a baseline or a regression learns. NULL is NaN, here and in `features`.
    pub target: f64,
    /// The only feature of a baseline is the peers' highest usual value.
    pub features: &'a [f64],
    /// Whether the row's key is the victim of an open incident. Only a baseline leaves such rows out.
    pub is_under_incident: bool,
}

/// What a model says about a row before it learns from that row. Each kind of model fills only some of the fields.
#[derive(Default)]
pub struct Prediction {
    /// The label, the number or the cluster, as an encoded scalar. It is empty if the model has no answer.
    pub value: Vec<u8>,
    pub confidence: Option<f64>,
    pub distance: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub explanation: Option<String>,
    /// Whether the row's label was not learned, because the model has the most classes that it can have.
    pub has_excess_class: bool,
}

#[derive(Serialize, Deserialize)]
enum Algorithm {
    SeasonalBaseline(SeasonalBaseline),
    HoeffdingTree(Box<HoeffdingTree>),
    AmRules(Box<AmRules>),
    CluStream(CluStream),
}

#[derive(Serialize, Deserialize)]
pub struct Model {
    algorithm: Algorithm,
    /// The time of the first estimated row since the latest exact row.
    estimated_since_ns: Option<i64>,
    /// The number of rows that the model has had, in this run and in earlier ones.
    pub row_count: u64,
}

impl Model {
    pub fn new(kind: ModelKind) -> Model {
        let algorithm = match kind {
            ModelKind::SeasonalBaseline => Algorithm::SeasonalBaseline(SeasonalBaseline::default()),
            ModelKind::HoeffdingTree => Algorithm::HoeffdingTree(Box::default()),
            ModelKind::AmRules => Algorithm::AmRules(Box::default()),
            ModelKind::CluStream { .. } => Algorithm::CluStream(CluStream::default()),
        };
        Model { algorithm, estimated_since_ns: None, row_count: 0 }
    }

    fn may_learn(&mut self, example: &Example) -> bool {
        match example.quality {
            Some(Quality::Exact) => {
                self.estimated_since_ns = None;
                true
            }
            Some(Quality::Estimated) => {
                let since_ns = *self.estimated_since_ns.get_or_insert(example.time_ns);
                example.time_ns.saturating_sub(since_ns) >= ESTIMATES_ACCEPTED_AFTER_NS
            }
            Some(Quality::LowerBound) | None => false,
        }
    }

    /// Predicts a row, and then learns from it. The prediction has an explanation only if `feature_names` is given.
    pub fn predict_and_learn(
        &mut self,
        kind: ModelKind,
        example: &Example,
        feature_names: Option<&[String]>,
    ) -> Prediction {
        self.row_count = self.row_count.saturating_add(1);
        let may_learn = self.may_learn(example);
        let &Example { time_ns, label: (label, label_type), features, .. } = example;
        let target = Some(example.target).filter(|target| may_learn && !target.is_nan());
        let mut prediction = Prediction::default();
        let encode_float =
            |value: f64, out: &mut Vec<u8>| float_to_word(value).map(|word| ScalarRef::Inline(word).encode(out));

        match (&mut self.algorithm, kind) {
            (Algorithm::SeasonalBaseline(baseline), _) => {
                if example.is_under_incident {
                    baseline.hold_for_incident(time_ns);
                }
                let peer_high = features.first().copied().filter(|value| !value.is_nan());
                if let Some(range) = baseline.predict_and_learn(time_ns, target, peer_high) {
                    encode_float(range.mean, &mut prediction.value);
                    (prediction.low, prediction.high) = (Some(range.low), Some(range.high));
                }
            }
            (Algorithm::HoeffdingTree(tree), _) => {
                let mut path = Vec::new();
                if let Some(vote) = tree.predict(features, &mut path) {
                    prediction.value.extend(tree.class(vote.class).map_or(&[][..], |class| &class.label));
                    prediction.confidence = Some(vote.probability);
                    prediction.explanation =
                        feature_names.map(|names| match (describe_conditions(&path, names), vote.is_by_bayes) {
                            (_, true) if path.is_empty() => "naive Bayes over all features".into(),
                            (_, false) if path.is_empty() => "the most common label".into(),
                            (tests, true) => format!("{tests}, then naive Bayes"),
                            (tests, false) => tests,
                        });
                }
                if may_learn && label != ScalarRef::Null {
                    let mut encoded = Vec::new();
                    label.encode(&mut encoded);
                    prediction.has_excess_class =
                        !tree.learn(features, &encoded, || label.display(label_type).to_string());
                }
            }
            (Algorithm::AmRules(rules), _) => {
                if let Some((value, conditions)) = rules.predict(features) {
                    encode_float(value, &mut prediction.value);
                    let describe = |names| {
                        if conditions.is_empty() {
                            "no rule applies".into()
                        } else {
                            describe_conditions(conditions, names)
                        }
                    };
                    prediction.explanation = feature_names.map(describe);
                }
                target.into_iter().for_each(|target| rules.learn(features, target));
            }
            (Algorithm::CluStream(clusters), ModelKind::CluStream { cluster_count, horizon_ns })
                if features.iter().any(|value| !value.is_nan()) =>
            {
                if let Some((index, distance)) = clusters.predict(features) {
                    ScalarRef::Inline(index as i64 + 1).encode(&mut prediction.value);
                    prediction.distance = Some(distance);
                }
                if may_learn {
                    clusters.learn(features, time_ns, cluster_count, horizon_ns);
                }
            }
            (Algorithm::CluStream(_), _) => {}
        }
        prediction
    }

    pub fn bytes(&self) -> usize {
        size_of::<Model>()
            + match &self.algorithm {
                Algorithm::SeasonalBaseline(baseline) => baseline.bytes(),
                Algorithm::HoeffdingTree(tree) => tree.bytes(),
                Algorithm::AmRules(rules) => rules.bytes(),
                Algorithm::CluStream(clusters) => clusters.bytes(),
            }
    }

    /// Returns indented lines of rules, cluster centres or expected values.
    pub fn describe(&self, feature_names: &[String]) -> String {
        let mut out = String::new();
        match &self.algorithm {
            Algorithm::SeasonalBaseline(baseline) => baseline.describe(&mut out),
            Algorithm::HoeffdingTree(tree) => tree.describe(feature_names, &mut out),
            Algorithm::AmRules(rules) => rules.describe(feature_names, &mut out),
            Algorithm::CluStream(clusters) => clusters.describe(feature_names, &mut out),
        }
        out
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT_VERSION]).unwrap_or_default()
    }

    pub fn decode(encoded: &[u8]) -> Option<Model> {
        postcard::from_bytes(encoded.strip_prefix(&[FORMAT_VERSION])?).ok()
    }
}
