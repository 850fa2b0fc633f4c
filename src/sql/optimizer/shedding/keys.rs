//! Chooses the stages that are sampled by key, and the keys by which they are sampled.
//!
//! Sampling happens only in the low level, so a later stage gets complete groups only if all the stages before it are
//! sampled by the same keys. The choice therefore takes two passes:
//!
//! 1. From the outputs to the streams, each stage requests the keys that it needs from the stages that it reads. A
//!    stage adopts a request only if all its consumers make the same request.
//! 2. From the streams to the outputs, each stage inherits the keys by which its input is really sampled.
//!
//! A list of keys holds column indexes in ascending order. An empty list means that the stage is not sampled by key.

use std::collections::BTreeSet;

use crate::sql::optimizer::inputs::edges_by_target;
use crate::sql::physical::{
    Aggregate, AggregateKind, Edge, Expr, ExprNode, Grouping, JoinKind, Operation, Output, Stage, Target, Trigger,
};
use crate::types::Type;

/// Keys with fewer bits than this in total may have too few distinct values to sample.
const MIN_KEY_BITS: u32 = 32;
/// The width that is assumed for a string, so that a single string is not enough.
const STRING_KEY_BITS: u32 = MIN_KEY_BITS / 2;

/// Returns, for each stage, whether it only lists the distinct keys of each window for an alert.
///
/// Such a stage is sampled by packet. Every key in the sample is real, and a sample of keys could miss the heaviest key
/// for as long as an attack lasts.
pub fn find_distinct_alert_stages(stages: &[Stage], edges: &[Edge], outputs: &[Output]) -> Vec<bool> {
    let mut is_distinct_alert = vec![false; stages.len()];
    for edge in edges {
        if let (Some(origin), Target::Output(output)) = (edge.origin.stage(), edge.target)
            && let Operation::Aggregate(grouping) = &stages[origin].operation
        {
            is_distinct_alert[origin] |=
                outputs[output].feeds_alert() && grouping.aggregates.is_empty() && !lifetime_depends_on_rows(grouping);
        }
    }
    is_distinct_alert
}

/// Returns, for each stage, the key columns by which it is sampled.
pub fn choose_sampling_keys(stages: &[Stage], edges: &[Edge], is_distinct_alert: &[bool]) -> Vec<Vec<usize>> {
    let inputs = edges_by_target(stages, edges);
    let mut stage_keys = request_keys_upstream(stages, edges, &inputs, is_distinct_alert);
    for (stage, input_edges) in inputs.iter().enumerate() {
        let inherited =
            input_edges.iter().find_map(|edge| inherited_keys(stages, edge, &stage_keys[edge.origin.stage()?]));
        match inherited {
            Some(keys) => stage_keys[stage] = keys,
            // The stage can apply its own choice to the stream.
            None if reads_stream(input_edges) => {}
            None => stage_keys[stage].clear(),
        }
    }
    stage_keys
}

/// Runs the first pass, and returns the keys by which each stage should be sampled if possible.
fn request_keys_upstream(
    stages: &[Stage],
    edges: &[Edge],
    inputs: &[Vec<&Edge>],
    is_distinct_alert: &[bool],
) -> Vec<Vec<usize>> {
    // For each stage, the distinct requests of its consumers. An output requests no sampling by key.
    let mut requests: Vec<BTreeSet<Vec<usize>>> = vec![BTreeSet::new(); stages.len()];
    for edge in edges {
        if let (Some(origin), None) = (edge.origin.stage(), edge.target.stage()) {
            requests[origin].insert(Vec::new());
        }
    }

    let mut stage_keys = vec![Vec::new(); stages.len()];
    for (stage_index, stage) in stages.iter().enumerate().rev() {
        let input_edges = &inputs[stage_index];
        let keys = match requests[stage_index].first() {
            Some(request) if requests[stage_index].len() == 1 && !request.is_empty() => request.clone(),
            _ if !is_distinct_alert[stage_index]
                && needs_complete_groups(&stage.operation, reads_stream(input_edges)) =>
            {
                stage.operation.key_columns().filter(|&column| stage.columns[column].temporal.is_none()).collect()
            }
            _ => Vec::new(),
        };
        if total_bits(stage, &keys) >= MIN_KEY_BITS {
            stage_keys[stage_index] = keys;
        }

        for edge in input_edges {
            let Some(origin) = edge.origin.stage() else { continue };
            let origin_keys: Option<BTreeSet<usize>> = stage_keys[stage_index]
                .iter()
                .map(|&column| as_key_column(&stages[origin], &edge.columns[column]))
                .collect();
            // If any of the keys is not a key of the origin, the origin cannot be sampled by them.
            requests[origin].insert(origin_keys.unwrap_or_default().into_iter().collect());
        }
    }
    stage_keys
}

fn reads_stream(input_edges: &[&Edge]) -> bool {
    input_edges.iter().any(|edge| edge.origin.stage().is_none())
}

/// Returns the total typical width of some key columns of a stage.
fn total_bits(stage: &Stage, keys: &[usize]) -> u32 {
    let column_bits = |&column: &usize| match stage.columns[column].key.bits {
        0 => STRING_KEY_BITS,
        bits => u32::from(bits),
    };
    keys.iter().map(column_bits).sum()
}

/// If `expr`, which refers to the results of `stage`, is simply one of that stage's keys, returns the key's column in
/// the stage's input.
///
/// Either side's copy of a join key counts, unless an outer join can replace it with NULL.
fn as_key_column(stage: &Stage, expr: &Expr) -> Option<usize> {
    let &ExprNode::Column(result_column) = expr.node() else { return None };
    let input_column = match &stage.operation {
        Operation::Join(join) if result_column >= join.left_width => result_column - join.left_width,
        _ => result_column,
    };
    let is_key = stage.operation.key_columns().contains(&input_column);
    (is_key && stage.columns[result_column].optional_side.is_none()).then_some(input_column)
}

/// Translates the sampling keys of an edge's origin into key columns of the edge's target.
///
/// Returns `None` if the origin is not sampled by key, or if the target does not group by all of those keys.
pub fn inherited_keys(stages: &[Stage], edge: &Edge, origin_keys: &[usize]) -> Option<Vec<usize>> {
    let origin = &stages[edge.origin.stage()?];
    let target = &stages[edge.target.stage()?];
    let mut target_keys = BTreeSet::new();
    for &origin_key in origin_keys {
        let carries_key = |&column: &usize| as_key_column(origin, &edge.columns[column]) == Some(origin_key);
        target_keys.insert(target.operation.key_columns().find(carries_key)?);
    }
    (!target_keys.is_empty()).then(|| target_keys.into_iter().collect())
}

/// Whether an operation would produce wrong rows, and not just imprecise rows, from a sample of a group's rows.
pub fn needs_complete_groups(operation: &Operation, reads_stream: bool) -> bool {
    match operation {
        Operation::Aggregate(grouping) => {
            let is_distinct = grouping.aggregates.is_empty();
            is_distinct || lifetime_depends_on_rows(grouping) || grouping.query_aggregates().iter().any(combines_flags)
        }
        // An outer join would report a row as unmatched if its partner had been shed.
        Operation::Join(join) => reads_stream || join.kind != JoinKind::Inner,
        Operation::Over(_) => reads_stream,
        Operation::Connections(_) | Operation::GroupSample(_) => true,
        Operation::TopN { .. } | Operation::RowSample(_) => false,
    }
}

/// Whether a single row can determine when a group starts or ends.
fn lifetime_depends_on_rows(grouping: &Grouping) -> bool {
    match &grouping.trigger {
        Trigger::Session { .. } => true,
        Trigger::Running { closing_condition, .. } => closing_condition.is_some() || !grouping.keys.is_empty(),
        Trigger::WindowEnd | Trigger::Early { .. } => false,
    }
}

/// Whether an aggregate combines bits or booleans, so that a single row can change its result.
fn combines_flags(aggregate: &Aggregate) -> bool {
    match aggregate.kind {
        AggregateKind::Bitwise(_) => true,
        // `bool_and` and `bool_or` are the minimum and the maximum of booleans.
        AggregateKind::Min | AggregateKind::Max => aggregate.argument_type == Type::Boolean,
        _ => false,
    }
}
