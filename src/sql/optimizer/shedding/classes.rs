//! Builds the shedding plan: assigns each low-level edge to a sampling class, and ranks the classes.

use std::collections::BTreeSet;

use super::estimates::{can_scale, find_zero_count_tests, missing_row_tolerance};
use super::keys::{choose_sampling_keys, find_distinct_alert_stages, inherited_keys};
use crate::packet::Source;
use crate::sql::physical::{
    ClassLoad, Edge, EdgeSampling, Expr, ExprNode, MissingRowTolerance, Op, Operation, Output, SamplingClass,
    SheddingPlan, Stage, Target, position_or_push,
};
use crate::types::Type;

/// A class is sampled this many times more heavily than a class of the next higher priority in use.
const PRIORITY_STEP: f64 = 16.0;
/// Within one priority, a costly class is sampled this many times more heavily than a cheap class.
const COST_STEP: f64 = 4.0;

/// The cost of a plain count for one packet, which is the unit of the other costs.
const BASE_COST: u32 = 1;
/// The cost of one call of a function on strings.
const STRING_CALL_COST: u32 = 8;
/// The cost of updating one piece of state that does not fit in the slot of a hash table.
const LARGE_STATE_COST: u32 = 4;
/// An edge whose cost is higher than this is costly. A single large state or string call is enough.
const MAX_CHEAP_COST: u32 = LARGE_STATE_COST;

/// Decides how every edge and stage is sampled. [`Stage::reaggregates_counts`] must already be set.
pub fn plan_shedding(stages: &[Stage], edges: &[Edge], outputs: &[Output]) -> SheddingPlan {
    let is_distinct_alert = find_distinct_alert_stages(stages, edges, outputs);
    let stage_keys = choose_sampling_keys(stages, edges, &is_distinct_alert);
    let has_zero_count_test = find_zero_count_tests(stages, edges);

    let mut shedding = SheddingPlan::default();
    for (edge, dependent_outputs) in edges.iter().zip(find_dependent_outputs(stages.len(), edges)) {
        // These initial values apply to an edge into an output, which emits its rows without changing their quality.
        let mut sampling = EdgeSampling {
            class: None,
            keeps_complete_keys: false,
            can_scale: true,
            tolerates_missing_rows: MissingRowTolerance::ALWAYS,
            priority: dependent_outputs.iter().map(|&output| outputs[output].priority).max().unwrap_or_default(),
            outputs: dependent_outputs,
        };
        let mut sampling_keys: &[usize] = &[];
        if let Some(target) = edge.target.stage() {
            sampling_keys = &stage_keys[target];
            let origin_has_same_keys =
                |origin: usize| inherited_keys(stages, edge, &stage_keys[origin]).as_deref() == Some(sampling_keys);
            sampling.keeps_complete_keys =
                !sampling_keys.is_empty() && edge.origin.stage().is_none_or(origin_has_same_keys);
            sampling.can_scale =
                is_distinct_alert[target] || (can_scale(&stages[target].operation) && !has_zero_count_test[target]);
            sampling.tolerates_missing_rows = missing_row_tolerance(&stages[target], edge);
        }

        // The rows of STATS are never sampled.
        if let Some(source) = edge.source().filter(|&source| source != Source::Stats) {
            let cost = estimate_cost(stages, edge);
            let class = SamplingClass {
                source,
                priority: sampling.priority,
                is_costly: cost > MAX_CHEAP_COST,
                key: sampling_keys.iter().map(|&column| edge.columns[column].clone()).collect(),
            };
            sampling.class = Some(add_to_class(&mut shedding, class, cost));
        }
        shedding.edges.push(sampling);
    }
    shedding.stage_keys = stage_keys;
    assign_priority_weights(&shedding.classes, &mut shedding.class_loads);
    shedding
}

/// Adds the cost of an edge to its class, which is created if it is new. Returns the index of the class.
fn add_to_class(shedding: &mut SheddingPlan, class: SamplingClass, cost: u32) -> usize {
    let index = position_or_push(&mut shedding.classes, class);
    shedding.class_loads.resize(shedding.classes.len(), ClassLoad { cost: 0.0, priority_weight: 1.0 });
    shedding.class_loads[index].cost += f64::from(cost);
    index
}

/// Sets the priority weight of each class.
///
/// The classes are ranked by priority and then by cost, and only the ranks that are in use count. For example, a costly
/// `normal` class, a cheap `normal` class and a `critical` class get the weights 1, 4 and 4 * 16.
fn assign_priority_weights(classes: &[SamplingClass], loads: &mut [ClassLoad]) {
    // A lower rank sheds first.
    let rank = |class: &SamplingClass| (class.priority, !class.is_costly);
    let ranks_in_use: BTreeSet<_> = classes.iter().map(rank).collect();
    for (class, load) in classes.iter().zip(loads) {
        let priorities: Vec<_> = ranks_in_use.range(..=rank(class)).map(|&(priority, _)| priority).collect();
        load.priority_weight =
            priorities.windows(2).map(|pair| if pair[0] == pair[1] { COST_STEP } else { PRIORITY_STEP }).product();
    }
}

/// Returns, for each edge, the indexes of the outputs that depend on its rows.
fn find_dependent_outputs(stage_count: usize, edges: &[Edge]) -> Vec<BTreeSet<usize>> {
    let mut outputs_by_stage = vec![BTreeSet::new(); stage_count];
    let mut outputs_by_edge = Vec::new();
    // In reverse order, every edge that leaves a stage is visited before the edges that enter that stage.
    for edge in edges.iter().rev() {
        let outputs = match edge.target {
            Target::Output(output) => BTreeSet::from([output]),
            Target::Stage { stage, .. } => outputs_by_stage[stage].clone(),
        };
        if let Some(origin) = edge.origin.stage() {
            outputs_by_stage[origin].extend(&outputs);
        }
        outputs_by_edge.push(outputs);
    }
    outputs_by_edge.reverse();
    outputs_by_edge
}

/// Estimates the cost of one packet on an edge.
///
/// The cost is derived from the plan and never measured, so that every run on the same file sheds the same packets.
fn estimate_cost(stages: &[Stage], edge: &Edge) -> u32 {
    let large_states = match edge.target.stage().map(|stage| &stages[stage].operation) {
        Some(operation @ Operation::Aggregate(grouping)) if operation.is_mergeable_aggregation() => {
            grouping.aggregates.iter().filter(|aggregate| !aggregate.has_inline_state()).count() as u32
        }
        Some(Operation::TopN { .. }) | None => 0,
        // Every other operation receives each packet as a row of its own.
        Some(_) => 1,
    };
    let string_calls: u32 = edge.filter.iter().chain(&edge.columns).map(count_string_calls).sum();
    BASE_COST + LARGE_STATE_COST * large_states + STRING_CALL_COST * string_calls
}

/// Counts the calls in an expression that have a string argument.
fn count_string_calls(expr: &Expr) -> u32 {
    let ExprNode::Apply(op, operands) = expr.node() else { return 0 };
    let is_string_call = matches!(op, Op::Call(_)) && operands.iter().any(|operand| operand.ty() == Type::String);
    u32::from(is_string_call) + operands.iter().map(count_string_calls).sum::<u32>()
}
