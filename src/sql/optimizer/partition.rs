//! Chooses the key by which packets are partitioned over the workers, and derives where each stage's state lives.
//!
//! A stage is *compatible* with a partition key if that key is a function of the stage's own non-temporal keys, and if
//! the stages before it are compatible too. No group of a compatible stage spans two workers, and its rows pass from
//! one stage to the next without an exchange.
//!
//! For example, take a query that groups by `srcIP, destIP` and a second query that regroups its rows by `srcIP`. Both
//! are compatible with `srcIP`, but only the first is compatible with `destIP`, so `srcIP` is chosen.
//!
//! The pass has three steps:
//!
//! 1. It collects the candidates: the keys of stages that can be computed from a single packet.
//! 2. It places all the stages under each candidate.
//! 3. It takes the first candidate that is compatible with every stage that any candidate is compatible with. If there
//!    is no such candidate, it takes `srcIP`.

use std::cmp::Reverse;

use super::inputs::edges_by_target;
use crate::packet::schema::field;
use crate::packet::{STREAMS, Source};
use crate::sql::physical::{
    Edge, Expr, JoinSpec, Operation, Origin, PartitionKey, Stage, column_name, position_or_push, typical_bits,
    typical_field_bits,
};
use crate::types::Type;

/// A key with fewer bits than this has too few common values to spread the load.
const MIN_KEY_BITS: u8 = 16;
/// Every stage is placed under every candidate, so this limit bounds the time that the pass takes.
const MAX_CANDIDATES: usize = 64;
/// The maximum number of nodes in the expression of a candidate.
const MAX_CANDIDATE_SIZE: usize = 32;

/// A list of expressions whose hash determines the worker or the shard of a row.
type DistributionKey = Vec<Expr>;

/// For each column of a stage, the expression over a packet's fields that computes it, if there is one.
type ColumnLineage = Vec<Option<Expr>>;

/// A possible partition key, and where the state of each stage would live under it.
struct KeyCandidate {
    key: Expr,
    placements: Vec<StagePlacement>,
}

/// Where the state of one stage lives under a candidate key.
struct StagePlacement {
    /// The shard key, over the stage's input columns.
    shard_key: DistributionKey,
    /// The ways to express the shard key over the stage's result columns. A join can have one for each side.
    result_distributions: Vec<DistributionKey>,
    /// For each edge into the stage, whether its rows are already distributed by the shard key.
    is_input_aligned: Vec<bool>,
    is_compatible: bool,
}

/// Chooses the partition key. Sets each stage's shard key and compatibility, and how the rows of each edge travel.
///
/// `split_by` is the value of `--split-by`, which overrides the choice. The value must name a candidate.
pub fn choose_partition_key(
    stages: &mut [Stage],
    edges: &mut [Edge],
    split_by: Option<&str>,
) -> Result<PartitionKey, String> {
    let graph = StageGraph::new(stages, edges);
    let mut candidates: Vec<KeyCandidate> = graph
        .candidate_keys()
        .into_iter()
        .map(|key| KeyCandidate { placements: graph.place_stages(&key), key })
        .collect();

    // A stage that is compatible with no candidate does not influence the choice.
    let relevant_stages: Vec<usize> = (0..stages.len())
        .filter(|&stage| candidates.iter().any(|candidate| candidate.placements[stage].is_compatible))
        .collect();
    let chosen_index = match split_by {
        Some(name) => find_by_name(&candidates, name)?,
        None => candidates.iter().position(|candidate| candidate.is_compatible_with_all(&relevant_stages)).unwrap_or(0),
    };
    let chosen = candidates.swap_remove(chosen_index);
    let reason = match split_by {
        Some(_) => "the taps split traffic by it".into(),
        None => explain_choice(&chosen, &relevant_stages, stages),
    };

    annotate_edges(stages, edges, &chosen.placements);
    annotate_stages(stages, edges, chosen.placements);
    Ok(PartitionKey { name: key_name(&chosen.key), key: chosen.key, reason })
}

impl KeyCandidate {
    fn is_compatible_with_all(&self, stages: &[usize]) -> bool {
        stages.iter().all(|&stage| self.placements[stage].is_compatible)
    }
}

/// Writes a partition key as GSQL. A field has the same name in every stream, so any stream can provide the names.
fn key_name(key: &Expr) -> String {
    key.to_gsql(&|index| column_name(&[], Origin::Stream(&STREAMS[0]), index))
}

/// Returns the index of the candidate that `--split-by` names. Case and spaces are ignored.
fn find_by_name(candidates: &[KeyCandidate], name: &str) -> Result<usize, String> {
    let key_names: Vec<String> = candidates.iter().map(|candidate| key_name(&candidate.key)).collect();
    let wanted = name.replace(' ', "");
    key_names.iter().position(|key_name| key_name.replace(' ', "").eq_ignore_ascii_case(&wanted)).ok_or_else(|| {
        format!("--split-by {name} is not a key of these queries; the possible keys are {}", key_names.join(", "))
    })
}

/// Returns the reason for an automatic choice, as `wireql explain` prints it.
fn explain_choice(chosen: &KeyCandidate, relevant_stages: &[usize], stages: &[Stage]) -> String {
    let mut compatible_queries = Vec::new();
    let mut incompatible_queries = Vec::new();
    for &stage in relevant_stages {
        let queries =
            if chosen.placements[stage].is_compatible { &mut compatible_queries } else { &mut incompatible_queries };
        position_or_push(queries, stages[stage].query.as_str());
    }
    if relevant_stages.is_empty() {
        "it is the default, and no query has a key with enough values to spread the load".into()
    } else if incompatible_queries.is_empty() {
        format!("it is a function of the keys of {}, so no group spans two workers", compatible_queries.join(", "))
    } else {
        format!(
            "it is the default, as no key suits every query; the groups of {} are merged across workers",
            incompatible_queries.join(", ")
        )
    }
}

/// Sets [`Edge::is_local`] and [`Edge::sends_partials`] on every edge into a stage.
fn annotate_edges(stages: &[Stage], edges: &mut [Edge], placements: &[StagePlacement]) {
    let mut inputs_seen = vec![0; stages.len()];
    for edge in edges {
        let Some(target) = edge.target.stage() else { continue };
        let is_aligned = placements[target].is_input_aligned[inputs_seen[target]];
        inputs_seen[target] += 1;
        let can_stay_local = match edge.origin {
            // The kernel may steer a packet to the wrong worker, so the low level always routes rows by its own hash.
            Origin::Stream(_) => false,
            // A loss in the history of one key must reach every shard. Otherwise the completeness of the results would
            // depend on the number of shards.
            Origin::Stage(origin) => !stages[origin].operation.has_history(),
        };
        edge.is_local = is_aligned && can_stay_local;
        edge.sends_partials = !edge.is_local && stages[target].operation.accepts_partials();
    }
}

/// Sets [`Stage::shard_key`], [`Stage::is_partition_compatible`] and [`Stage::is_colocated`].
fn annotate_stages(stages: &mut [Stage], edges: &[Edge], placements: Vec<StagePlacement>) {
    for (stage, placement) in stages.iter_mut().zip(placements) {
        stage.shard_key = placement.shard_key;
        stage.is_partition_compatible = placement.is_compatible;
        stage.is_colocated = placement.is_compatible;
    }
    // Only frames are partitioned. A message or a flow record stays on the worker that decoded it.
    for edge in edges {
        if let Some(target) = edge.target.stage()
            && edge.source() != Some(Source::Frames)
        {
            stages[target].is_colocated = false;
        }
    }
}

/// A read-only view of the plan, in which the edges are indexed by the stage that they lead to.
struct StageGraph<'a> {
    stages: &'a [Stage],
    /// The edges into each stage. The edges into a join's left side come before those into its right side.
    inputs: Vec<Vec<&'a Edge>>,
}

impl<'a> StageGraph<'a> {
    fn new(stages: &'a [Stage], edges: &'a [Edge]) -> StageGraph<'a> {
        StageGraph { stages, inputs: edges_by_target(stages, edges) }
    }

    /// Returns the indexes of the key columns by which a stage can be sharded. A temporal key or a constant key would
    /// send all the current rows to the same shard, so those are excluded.
    fn shardable_keys(&self, stage: usize) -> impl Iterator<Item = usize> {
        self.stages[stage].operation.key_columns().filter(move |&column| {
            let is_temporal = self.stages[stage].columns[column].temporal.is_some();
            !is_temporal && self.inputs[stage].iter().any(|edge| !edge.columns[column].columns().is_empty())
        })
    }

    /// Returns a reference to an input column of a stage.
    fn input_column(&self, stage: usize, column: usize) -> Expr {
        Expr::column(column, self.inputs[stage][0].columns[column].ty())
    }

    /// Returns the candidates for the partition key, in order of preference: `srcIP`, and then the widest key first.
    fn candidate_keys(&self) -> Vec<Expr> {
        let key_bits = |key: &Expr| typical_bits(key, &typical_field_bits);
        let mut candidates = vec![Expr::column(field::SOURCE_ADDRESS, Type::Address)];
        let mut lineages: Vec<ColumnLineage> = Vec::new();
        for stage in 0..self.stages.len() {
            let lineage = self.stage_lineage(stage, &lineages);
            for key in self.shardable_keys(stage).filter_map(|column| lineage[column].as_ref()) {
                // The hidden columns, such as the ordinal, start at `field::LAYERS`.
                let reads_only_fields = key.columns().iter().all(|&index| index < field::LAYERS);
                if reads_only_fields && key_bits(key) >= MIN_KEY_BITS && candidates.len() < MAX_CANDIDATES {
                    position_or_push(&mut candidates, key.clone());
                }
            }
            lineages.push(lineage);
        }
        candidates[1..].sort_by_key(|key| (Reverse(key_bits(key)), key.size()));
        candidates
    }

    /// Traces the result columns of a stage back to the fields of a packet, given the lineages of the earlier stages.
    /// The columns that the stage computes itself are left out of the result.
    fn stage_lineage(&self, stage: usize, earlier: &[ColumnLineage]) -> ColumnLineage {
        let mut lineage = ColumnLineage::new();
        for side in self.inputs[stage].chunk_by(|first, second| first.target == second.target) {
            let branches = side.iter().map(|edge| edge_lineage(edge, earlier));
            lineage.extend(branches.reduce(common_lineage).unwrap_or_default());
        }
        // These operations pass on only the pane and the keys of their input.
        let operation = &self.stages[stage].operation;
        if matches!(operation, Operation::Aggregate(_) | Operation::Connections(_) | Operation::GroupSample(_)) {
            lineage.truncate(1 + operation.key_count());
        }
        lineage
    }

    /// Works out where the state of each stage lives if packets are partitioned by `partition_key`.
    fn place_stages(&self, partition_key: &Expr) -> Vec<StagePlacement> {
        let mut placements = Vec::new();
        for stage in 0..self.stages.len() {
            placements.push(self.place_stage(stage, partition_key, &placements));
        }
        placements
    }

    /// Places one stage, given the placements of the stages before it.
    fn place_stage(&self, stage: usize, partition_key: &Expr, earlier: &[StagePlacement]) -> StagePlacement {
        let inputs = &self.inputs[stage];
        let stream_distributions = [vec![partition_key.clone()]];
        // For each input, the shard keys under which its rows could stay where they are.
        let mut options_by_input: Vec<Vec<DistributionKey>> = Vec::new();
        for edge in inputs {
            let distributions = match edge.origin {
                Origin::Stream(_) => &stream_distributions[..],
                Origin::Stage(origin) => &earlier[origin].result_distributions,
            };
            options_by_input.push(self.rewrite_over_keys(stage, edge, distributions));
        }

        // Prefer the option that keeps the most inputs in place, and then the option with the most columns. If every
        // input has to be exchanged in any case, shard by all the keys.
        let aligned_inputs = |key: &DistributionKey| options_by_input.iter().filter(|keys| keys.contains(key)).count();
        let shard_key = match options_by_input.iter().flatten().max_by_key(|key| (aligned_inputs(key), key.len())) {
            Some(key) => key.clone(),
            None => self.shardable_keys(stage).map(|column| self.input_column(stage, column)).collect(),
        };

        let is_input_aligned: Vec<bool> = options_by_input.iter().map(|keys| keys.contains(&shard_key)).collect();
        let are_origins_compatible =
            inputs.iter().filter_map(|edge| edge.origin.stage()).all(|origin| earlier[origin].is_compatible);
        let is_compatible = are_origins_compatible && !is_input_aligned.contains(&false);
        let result_distributions = match &self.stages[stage].operation {
            Operation::Join(join) => self.join_distributions(stage, join, &shard_key),
            _ => vec![shard_key.clone()],
        };
        StagePlacement { shard_key, result_distributions, is_input_aligned, is_compatible }
    }

    /// Rewrites each distribution of an edge's origin as a function of the keys of `stage`, which is the edge's target.
    /// A distribution that is not such a function is dropped.
    fn rewrite_over_keys(&self, stage: usize, edge: &Edge, distributions: &[DistributionKey]) -> Vec<DistributionKey> {
        let keys: Vec<(Expr, Expr)> = self
            .shardable_keys(stage)
            .map(|column| (edge.columns[column].clone(), self.input_column(stage, column)))
            .collect();
        distributions
            .iter()
            .filter_map(|distribution| distribution.iter().map(|expr| expr.in_terms_of(&keys).ok()).collect())
            .collect()
    }

    /// Expresses the shard key of a join over the result columns of each side.
    ///
    /// A side that an outer join can leave empty is skipped, because its keys are NULL in rows on every shard.
    fn join_distributions(&self, stage: usize, join: &JoinSpec, shard_key: &[Expr]) -> Vec<DistributionKey> {
        let is_always_present = |side: usize| !join.kind.keeps_unmatched(1 - side);
        let mut distributions = Vec::new();
        if is_always_present(0) {
            distributions.push(shard_key.to_vec());
        }
        if is_always_present(1) {
            let right_column = |column| Expr::column(join.left_width + column, self.input_column(stage, column).ty());
            distributions.push(shard_key.iter().map(|expr| expr.substitute(&right_column)).collect());
        }
        distributions
    }
}

/// Traces each column of an edge back to the fields of a packet, given the lineages of the stages.
fn edge_lineage(edge: &Edge, stage_lineages: &[ColumnLineage]) -> ColumnLineage {
    let trace = |expr: &Expr| {
        if expr.size() > MAX_CANDIDATE_SIZE {
            return None;
        }
        let Some(origin) = edge.origin.stage() else { return Some(expr.clone()) };
        let traced_column = |column: usize| stage_lineages[origin].get(column).cloned().flatten();
        if expr.columns().into_iter().any(|column| traced_column(column).is_none()) {
            return None;
        }
        let traced = expr.substitute(&|column| traced_column(column).unwrap_or_else(|| expr.clone()));
        (traced.size() <= MAX_CANDIDATE_SIZE).then_some(traced)
    };
    edge.columns.iter().map(trace).collect()
}

/// Merges the lineages of two branches of a union. A column keeps its lineage only if both branches agree on it.
fn common_lineage(first: ColumnLineage, second: ColumnLineage) -> ColumnLineage {
    first.into_iter().zip(second).map(|(first, second)| if first == second { first } else { None }).collect()
}
