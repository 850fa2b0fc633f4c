//! Picks the key that packets are partitioned by, and from it where each stage's state lives.
//!
//! A stage *suits* a key that is a function of its own keys: its groups then never span two workers,
//! and if its input suits the key too, its rows need no exchange.

use crate::packet::schema::field;
use crate::packet::{STREAMS, Source};
use crate::sql::physical::{
    Edge, Expr, Operation, Origin, Partition, Stage, Target, column_name, field_bits, position_or_push, usual_bits,
};
use crate::types::Type;

/// A key with fewer bits has too few common values to spread the load.
const MIN_KEY_BITS: u8 = 16;
const MAX_CANDIDATES: usize = 64;
const MAX_CANDIDATE_SIZE: usize = 32;

/// Where one stage's state lives under a candidate key.
struct Placement {
    shard_key: Vec<Expr>,
    /// The shard key over the stage's results. A join has it twice, once from each side.
    spread: Vec<Vec<Expr>>,
    /// Whether each input is already spread by the shard key.
    aligned: Vec<bool>,
    suits: bool,
}

struct Shape<'a> {
    stages: &'a [Stage],
    /// The edges into each stage, with the left's before the right's.
    inputs: Vec<Vec<&'a Edge>>,
}

/// Chooses the key, unless one is asked for, and fills in each stage's shard key and how each edge travels.
pub fn choose(stages: &mut [Stage], edges: &mut [Edge], asked: Option<&str>) -> Result<Partition, String> {
    let mut inputs = vec![Vec::new(); stages.len()];
    for edge in edges.iter() {
        if let Target::Stage { stage, .. } = edge.target {
            inputs[stage].push(edge);
        }
    }
    let shape = Shape { stages, inputs };
    let mut tried: Vec<_> = shape.candidates().into_iter().map(|key| (shape.place(&key), key)).collect();
    // A stage that no key could suit has no say.
    let voters: Vec<usize> =
        (0..stages.len()).filter(|&stage| tried.iter().any(|(placed, _)| placed[stage].suits)).collect();
    let suits_all = |placed: &[Placement]| voters.iter().all(|&stage| placed[stage].suits);
    let name_of = |key: &Expr| key.show(&|index| column_name(&[], Origin::Packets(&STREAMS[0]), index));
    let is_named = |key: &Expr, name: &str| name_of(key).replace(' ', "").eq_ignore_ascii_case(&name.replace(' ', ""));
    let chosen = match asked {
        None => tried.iter().position(|(placed, _)| suits_all(placed)).unwrap_or(0),
        Some(name) => tried.iter().position(|(_, key)| is_named(key, name)).ok_or_else(|| {
            let known = Vec::from_iter(tried.iter().map(|(_, key)| name_of(key)));
            format!("--split-by {name} is no key of these queries; they have {}", known.join(", "))
        })?,
    };
    let (placed, key) = tried.swap_remove(chosen);

    let queries = |suited: bool| {
        let mut names = Vec::new();
        for &stage in voters.iter().filter(|&&stage| placed[stage].suits == suited) {
            position_or_push(&mut names, stages[stage].query.as_str());
        }
        names.join(", ")
    };
    let reason = if asked.is_some() {
        "the taps split traffic by it".into()
    } else if voters.is_empty() {
        "it is the default, and no query has a key with enough values to spread the load".into()
    } else if suits_all(&placed) {
        format!("it is a function of the keys of {}, so no group spans two workers", queries(true))
    } else {
        format!(
            "it is the default, as no key suits every query; the groups of {} are merged across workers",
            queries(false)
        )
    };

    let mut aligned: Vec<_> = placed.iter().map(|placement| placement.aligned.iter()).collect();
    // Only frames are partitioned. The rows that are found in them stay with the worker that found them.
    let mut has_frames_alone = vec![true; stages.len()];
    for edge in edges {
        if let Target::Stage { stage, .. } = edge.target {
            has_frames_alone[stage] &= edge.source() == Some(Source::Frames);
            let operation = &stages[stage].operation;
            // Steering may err, so what leaves the packets is routed by our own hash in any case. And a loss
            // that only one key's history has must reach every shard, or the marks would depend on their number.
            let may_stay = edge.origin.stage().is_some_and(|origin| !stages[origin].operation.has_history());
            edge.is_local = aligned[stage].next() == Some(&true) && may_stay;
            edge.combines = !edge.is_local && operation.combines();
        }
    }
    for ((stage, placement), has_frames_alone) in stages.iter_mut().zip(placed).zip(has_frames_alone) {
        stage.suits_key = placement.suits;
        (stage.shard_key, stage.is_colocated) = (placement.shard_key, placement.suits && has_frames_alone);
    }
    Ok(Partition { name: name_of(&key), key, reason })
}

impl Shape<'_> {
    /// The places in a stage's input of the keys that it could be sharded by.
    fn key_columns(&self, stage: usize) -> impl Iterator<Item = usize> {
        (1..=self.stages[stage].operation.key_count()).filter(move |&at| {
            self.stages[stage].columns[at].temporal.is_none()
                && self.inputs[stage].iter().any(|edge| !edge.columns[at].columns().is_empty())
        })
    }

    /// Every key of a stage that is a function of one packet's fields: srcIP first, then the widest.
    fn candidates(&self) -> Vec<Expr> {
        let mut candidates = vec![Expr::column(field::SOURCE_ADDRESS, Type::Address)];
        let mut lineages: Vec<Vec<Option<Expr>>> = Vec::new();
        for (stage, inputs) in self.inputs.iter().enumerate() {
            let of_edge = |edge: &&Edge| {
                let of_column = |expr: &Expr| match edge.origin.stage().map(|origin| &lineages[origin]) {
                    _ if expr.size() > MAX_CANDIDATE_SIZE => None,
                    None => Some(expr.clone()),
                    Some(known) => {
                        let traced = |index: usize| known.get(index).cloned().flatten();
                        let all_traced = expr.columns().into_iter().all(|index| traced(index).is_some());
                        all_traced.then(|| expr.substitute(&|index| traced(index).unwrap_or_else(|| expr.clone())))
                    }
                };
                let small = |expr: &Expr| of_column(expr).filter(|expr| expr.size() <= MAX_CANDIDATE_SIZE);
                edge.columns.iter().map(small).collect::<Vec<_>>()
            };
            // A union's column comes from one field only if it does in every branch.
            let agreed = |a: Vec<Option<Expr>>, b: Vec<Option<Expr>>| {
                a.into_iter().zip(b).map(|(a, b)| a.filter(|a| Some(a) == b.as_ref())).collect()
            };
            let of_side = |edges: &[&Edge]| edges.iter().map(of_edge).reduce(agreed).unwrap_or_default();
            let mut lineage: Vec<_> = inputs.chunk_by(|a, b| a.target == b.target).flat_map(of_side).collect();
            if let operation @ (Operation::Aggregate(_) | Operation::Connections(_)) = &self.stages[stage].operation {
                lineage.truncate(1 + operation.key_count());
            }
            let keys = self.key_columns(stage).filter_map(|at| lineage[at].clone());
            for key in keys.filter(|key| usual_bits(key, &field_bits) >= MIN_KEY_BITS) {
                if candidates.len() < MAX_CANDIDATES && key.columns().iter().all(|&index| index < field::LAYERS) {
                    position_or_push(&mut candidates, key);
                }
            }
            lineages.push(lineage);
        }
        candidates[1..].sort_by_key(|key| (std::cmp::Reverse(usual_bits(key, &field_bits)), key.size()));
        candidates
    }

    fn place(&self, candidate: &Expr) -> Vec<Placement> {
        let of_packets = [vec![candidate.clone()]];
        let mut placed: Vec<Placement> = Vec::new();
        for (stage, inputs) in self.inputs.iter().enumerate() {
            let own_key = |at: usize| Expr::column(at, inputs[0].columns[at].ty());
            // For each input, the ways in which its spread is a function of this stage's keys.
            let inherited = |edge: &&Edge| {
                let keys: Vec<_> = self.key_columns(stage).map(|at| (edge.columns[at].clone(), own_key(at))).collect();
                let spreads = edge.origin.stage().map_or(&of_packets[..], |origin| &placed[origin].spread);
                let over_keys = |spread: &Vec<Expr>| spread.iter().map(|expr| expr.in_terms_of(&keys).ok()).collect();
                spreads.iter().filter_map(over_keys).collect::<Vec<Vec<Expr>>>()
            };
            let inherited: Vec<_> = inputs.iter().map(inherited).collect();
            let sharing = |key: &&Vec<Expr>| (inherited.iter().filter(|ways| ways.contains(key)).count(), key.len());
            let shard_key: Vec<Expr> = match inherited.iter().flatten().max_by_key(sharing) {
                Some(key) => key.clone(),
                None => self.key_columns(stage).map(own_key).collect(),
            };
            let aligned: Vec<bool> = inherited.iter().map(|ways| ways.contains(&shard_key)).collect();
            let input_suits = |edge: &&Edge| edge.origin.stage().is_none_or(|origin| placed[origin].suits);
            let suits = !aligned.contains(&false) && inputs.iter().all(input_suits);

            let mut spread = vec![shard_key.clone()];
            if let Operation::Join(joining) = &self.stages[stage].operation {
                let on_right = |at: usize| Expr::column(joining.left_width + at, own_key(at).ty());
                spread.push(shard_key.iter().map(|expr| expr.substitute(&on_right)).collect());
                // A side that may be missing has NULL keys in every shard.
                let mut is_always_there = (0..2).map(|side| !joining.kind.keeps(1 - side));
                spread.retain(|_| is_always_there.next() == Some(true));
            }
            placed.push(Placement { shard_key, spread, aligned, suits });
        }
        placed
    }
}
