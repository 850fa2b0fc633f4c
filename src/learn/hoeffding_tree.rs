//! A Hoeffding tree that adapts to drift (Domingos and Hulten; Bifet and Gavaldà).
//!
//! A leaf splits when the Hoeffding bound shows that one test is the best. Each node watches the errors of its subtree.
//! When they rise, the node grows an alternate subtree, which replaces the node once it is significantly better.

use std::cell::Cell;
use std::fmt::Write;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::adwin::{Adwin, MAX_BUCKETS};
use super::condition::{Condition, describe_conditions};
use super::statistics::Moments;
use super::tree_leaf::{Distribution, Leaf, Split, Vote};

pub const MAX_CLASSES: usize = 64;
const MAX_DEPTH: usize = 20;
/// The tree stops growing at this size, until drift removes some of its nodes.
const MAX_BYTES: usize = 16 << 20;
/// A node and its alternate are compared once each has had this many examples.
const MIN_COMPARED_EXAMPLES: f64 = 300.0;
const WRONG_REPLACEMENT_PROBABILITY: f64 = 0.05;

#[derive(Serialize, Deserialize)]
pub struct Class {
    /// The label, as an encoded scalar.
    pub label: Vec<u8>,
    pub name: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Node {
    errors: Adwin,
    /// The statistics of a node that has no branches.
    leaf: Leaf,
    /// The test, and the nodes for the examples that fail and that pass it.
    #[serde(deserialize_with = "with_limited_depth")]
    branches: Option<(Condition, Box<[Node; 2]>)>,
    #[serde(deserialize_with = "with_limited_depth")]
    alternate: Option<Box<Node>>,
}

/// Keeps a damaged state from overflowing the stack.
fn with_limited_depth<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
    let depth = DEPTH.get();
    if depth > 2 * MAX_DEPTH {
        return Err(de::Error::custom("the tree is too deep"));
    }
    DEPTH.set(depth + 1);
    let result = T::deserialize(deserializer);
    DEPTH.set(depth);
    result
}

/// One example on its way down the tree.
struct Update<'a> {
    features: &'a [f64],
    class: usize,
    may_grow: bool,
    has_changed_shape: bool,
}

impl Node {
    /// Learns an example, and returns whether the subtree would have predicted its class. An alternate has no alternates
    /// of its own.
    fn learn(&mut self, update: &mut Update, depth: usize, is_alternate: bool) -> bool {
        let was_right = match &mut self.branches {
            Some((condition, children)) => {
                children[usize::from(condition.holds(update.features))].learn(update, depth + 1, is_alternate)
            }
            None => self.learn_in_leaf(update, depth),
        };
        let has_worsened = self.errors.add(f64::from(!was_right));
        if let Some(alternate) = &mut self.alternate {
            alternate.learn(update, depth, true);
            if let Some(is_better) = is_significantly_better(alternate.errors.window(), self.errors.window()) {
                if let Some(alternate) = self.alternate.take().filter(|_| is_better) {
                    *self = *alternate;
                }
                update.has_changed_shape = true;
            }
        }
        if has_worsened && !is_alternate {
            self.alternate = Some(Box::default());
            update.has_changed_shape = true;
        }
        was_right
    }

    fn learn_in_leaf(&mut self, update: &mut Update, depth: usize) -> bool {
        let was_right = self.leaf.learn(update.features, update.class);
        if update.may_grow
            && depth < MAX_DEPTH
            && let Some(Split { condition, children }) = self.leaf.find_split(update.features.len())
        {
            self.branches = Some((condition, Box::new(children.map(|leaf| Node { leaf, ..Node::default() }))));
            self.leaf = Leaf::default();
            update.has_changed_shape = true;
        }
        was_right
    }

    fn count(&self) -> usize {
        let children = self.branches.iter().flat_map(|(_, children)| children.iter());
        1 + children.chain(self.alternate.as_deref()).map(Node::count).sum::<usize>()
    }

    fn visit_leaves(&self, path: &mut Vec<Condition>, visit: &mut impl FnMut(&[Condition], &Leaf)) {
        let Some((condition, children)) = &self.branches else { return visit(path, &self.leaf) };
        for (condition, child) in [condition.negated(), *condition].into_iter().zip(children.iter()) {
            path.push(condition);
            child.visit_leaves(path, visit);
            path.pop();
        }
    }
}

/// Compares two error rates. Returns `None` while the difference could be due to chance.
fn is_significantly_better(alternate: Moments, current: Moments) -> Option<bool> {
    let spread = 2.0 * current.mean * (1.0 - current.mean) * (1.0 / alternate.count + 1.0 / current.count);
    let difference = current.mean - alternate.mean;
    let is_significant = difference.powi(2) > spread * (2.0 / WRONG_REPLACEMENT_PROBABILITY).ln();
    (alternate.count.min(current.count) >= MIN_COMPARED_EXAMPLES && is_significant).then_some(difference > 0.0)
}

#[derive(Default, Serialize, Deserialize)]
pub struct HoeffdingTree {
    root: Node,
    classes: Vec<Class>,
    feature_count: u8,
    /// The number of nodes besides the root.
    node_count: u32,
}

impl HoeffdingTree {
    pub fn class(&self, class: usize) -> Option<&Class> {
        self.classes.get(class)
    }

    /// Returns the prediction, and leaves the tests that led to it in `path`.
    pub fn predict(&self, features: &[f64], path: &mut Vec<Condition>) -> Option<Vote> {
        path.clear();
        let mut node = &self.root;
        while let Some((condition, children)) = &node.branches {
            let holds = condition.holds(features);
            path.push(if holds { *condition } else { condition.negated() });
            node = &children[usize::from(holds)];
        }
        node.leaf.predict(features)
    }

    /// Learns an example. Returns false if its label is new, and the tree has no room for another class.
    pub fn learn(&mut self, features: &[f64], label: &[u8], name: impl FnOnce() -> String) -> bool {
        let class = self.classes.iter().position(|class| class.label == label).unwrap_or(self.classes.len());
        if class >= MAX_CLASSES {
            return false;
        } else if class == self.classes.len() {
            self.classes.push(Class { label: label.into(), name: name() });
        }
        self.feature_count = features.len() as u8;
        let mut update = Update { features, class, may_grow: self.bytes() < MAX_BYTES, has_changed_shape: false };
        self.root.learn(&mut update, 0, false);
        if update.has_changed_shape {
            self.node_count = self.root.count() as u32 - 1;
        }
        true
    }

    /// Returns an upper bound, which assumes that each node has had every class.
    pub fn bytes(&self) -> usize {
        let class_bytes = usize::from(self.feature_count) * size_of::<Distribution>() + 64;
        let node_bytes = size_of::<Node>() + MAX_BUCKETS * size_of::<Moments>() + self.classes.len() * class_bytes;
        let label_bytes: usize = self.classes.iter().map(|class| class.label.len() + class.name.len()).sum();
        (self.node_count as usize + 1) * node_bytes + label_bytes
    }

    /// Appends one rule for each leaf.
    pub fn describe(&self, feature_names: &[String], out: &mut String) {
        self.root.visit_leaves(&mut Vec::new(), &mut |path, leaf| {
            let Some((vote, class)) = leaf.majority().and_then(|vote| Some((vote, self.class(vote.class)?))) else {
                return;
            };
            let _ = writeln!(
                out,
                "  IF {} THEN {} ({:.0}% of {:.0} rows{})",
                describe_conditions(path, feature_names),
                class.name,
                100.0 * vote.probability,
                leaf.total_count(),
                if leaf.uses_bayes() { "; refined by naive Bayes" } else { "" }
            );
        });
    }
}
