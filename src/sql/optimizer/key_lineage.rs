//! Traces the key of an alert back through the plan, to find which packets belong to a raised key.
//!
//! The search starts with the key's columns at the alert's output, and walks the edges backwards. At each stage it
//! rewrites the parts of the key in terms of the stage's input, and drops the parts that the stage computes, such as
//! aggregates. Whatever reaches a stream is a function of a single packet.
//!
//! For example, take `key = (destIP, n)` on `SELECT destIP, count(*) AS n FROM TCP WHERE syn GROUP BY time, destIP`.
//! The lineage is the TCP packets with `syn` whose `destIP` equals part 0 of the key. Part 1 is dropped.

use std::collections::HashSet;

use crate::packet::schema::field;
use crate::packet::{Source, Stream};
use crate::sql::physical::{
    CONNECTION_INPUT_FIELDS, Edge, Expr, KeyLineage, KeyPart, Operation, Origin, Stage, Target,
    connection_output_fields, position_or_push,
};

/// The search stops after this many steps, because the number of paths through a plan can be exponential.
const MAX_STEPS: usize = 4096;
/// A part of the key is dropped when its expression has more nodes than this.
const MAX_PART_SIZE: usize = 256;

/// The connection-tracking stage has a pane and a key before its fields, both in its input and in its results.
const FIRST_CONNECTION_FIELD: usize = 2;
/// The [`CONNECTION_INPUT_FIELDS`] start with two addresses and two ports.
const ENDPOINT_FIELDS: usize = 4;
/// The protocol follows the endpoint fields, and completes the 5-tuple.
const FIVE_TUPLE_FIELDS: usize = 5;

/// A state of the search: an edge, and the parts of the key as expressions over that edge's origin.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SearchStep {
    edge: usize,
    parts: Vec<KeyPart>,
}

/// The direction of a packet relative to the connection that it belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PacketDirection {
    Forward,
    Reverse,
}

/// Returns the distinct lineages of an alert's key. `key_columns` holds indexes of the columns of `output`.
///
/// The result is empty if no part of the key can be computed from a packet.
pub fn trace_alert_key(stages: &[Stage], edges: &[Edge], output: usize, key_columns: &[usize]) -> Vec<KeyLineage> {
    let mut pending = Vec::new();
    for (edge_index, edge) in edges.iter().enumerate() {
        if edge.target == Target::Output(output) {
            let parts = key_columns
                .iter()
                .enumerate()
                .map(|(position, &column)| KeyPart { position, expr: edge.columns[column].clone() })
                .collect();
            pending.push(SearchStep { edge: edge_index, parts });
        }
    }

    let mut lineages = Vec::new();
    let mut visited = HashSet::new();
    while visited.len() < MAX_STEPS
        && let Some(step) = pending.pop()
    {
        if !visited.insert(step.clone()) {
            continue;
        }
        let edge = &edges[step.edge];
        match edge.origin {
            Origin::Stage(stage) => pending.extend(steps_into_stage(stages, edges, stage, &step.parts)),
            Origin::Stream(stream) => {
                let lineage = lineage_at_stream(stream, edge, step.parts);
                let is_captured = lineage.layers != 0;
                // A lineage without key parts matches the packets of every key, which is right only for an empty key.
                if is_captured && (key_columns.is_empty() || !lineage.key_parts.is_empty()) {
                    position_or_push(&mut lineages, lineage);
                }
            }
        }
    }
    lineages
}

/// Returns the steps that continue the search on each edge into a stage. `parts` refers to the stage's results.
fn steps_into_stage(stages: &[Stage], edges: &[Edge], stage_index: usize, parts: &[KeyPart]) -> Vec<SearchStep> {
    let operation = &stages[stage_index].operation;
    let directions: &[PacketDirection] = match operation {
        Operation::Connections(_) => &[PacketDirection::Forward, PacketDirection::Reverse],
        _ => &[PacketDirection::Forward],
    };
    let mut steps = Vec::new();
    for (edge_index, edge) in edges.iter().enumerate() {
        if edge.target.stage() == Some(stage_index) {
            for &direction in directions {
                steps.push(SearchStep { edge: edge_index, parts: rewrite_parts(operation, edge, parts, direction) });
            }
        }
    }
    steps
}

/// Builds the lineage for an edge that starts at a stream, from the parts and conditions that use only visible fields.
fn lineage_at_stream(stream: &Stream, edge: &Edge, mut parts: Vec<KeyPart>) -> KeyLineage {
    // The hidden columns, such as the ordinal, start at `field::LAYERS`.
    let reads_only_fields = |expr: &Expr| expr.columns().iter().all(|&index| index < field::LAYERS);
    parts.retain(|part| reads_only_fields(&part.expr));
    KeyLineage {
        layers: if stream.source == Source::Frames { stream.layers } else { stream.source.carrier_layers() },
        filter: edge.filter.iter().filter(|condition| reads_only_fields(condition)).cloned().collect(),
        key_parts: parts,
    }
}

/// Rewrites parts over the results of `operation` as parts over the origin of `edge`, which is one of its inputs. A
/// part is dropped if it uses a column that does not come from that edge.
fn rewrite_parts(operation: &Operation, edge: &Edge, parts: &[KeyPart], direction: PacketDirection) -> Vec<KeyPart> {
    let input_of = |result_column: usize| input_column(operation, edge, result_column, direction);
    let mut rewritten = Vec::new();
    for KeyPart { position, expr } in parts {
        if expr.size() <= MAX_PART_SIZE && expr.columns().into_iter().all(|column| input_of(column).is_some()) {
            let over_origin = expr.substitute(&|column| edge.columns[input_of(column).unwrap_or(0)].clone());
            rewritten.push(KeyPart { position: *position, expr: over_origin });
        }
    }
    rewritten
}

/// Returns the index of the column of `edge` that has the same value as a result column of `operation`, or `None` if
/// that result does not come from the edge.
fn input_column(operation: &Operation, edge: &Edge, result_column: usize, direction: PacketDirection) -> Option<usize> {
    let is_key = |column: usize| operation.key_columns().contains(&column);
    match operation {
        Operation::Aggregate(_) => is_key(result_column).then_some(result_column),
        Operation::Join(join) => {
            let (column_side, column) = match result_column.checked_sub(join.left_width) {
                Some(right_column) => (1, right_column),
                None => (0, result_column),
            };
            let is_from_edge = matches!(edge.target, Target::Stage { side, .. } if side == column_side);
            // A join key has the same value on both sides.
            (is_from_edge || is_key(column)).then_some(column)
        }
        Operation::Connections(_) => {
            let result_field = connection_output_fields().nth(result_column.checked_sub(FIRST_CONNECTION_FIELD)?)?;
            let mut position =
                CONNECTION_INPUT_FIELDS[..FIVE_TUPLE_FIELDS].iter().position(|&field| field == result_field)?;
            if direction == PacketDirection::Reverse && position < ENDPOINT_FIELDS {
                // Swap source and destination, which are adjacent.
                position ^= 1;
            }
            Some(FIRST_CONNECTION_FIELD + position)
        }
        Operation::GroupSample(sample) => (result_column < sample.key_width()).then_some(result_column),
        Operation::RowSample(_) => (result_column + 1 < edge.columns.len()).then_some(result_column),
        Operation::Over(_) | Operation::TopN { .. } => (result_column < edge.columns.len()).then_some(result_column),
    }
}
