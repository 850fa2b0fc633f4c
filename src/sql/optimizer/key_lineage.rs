//! Follows an alert's key back through the plan, to tell which packets are that key's.

use std::collections::HashSet;

use crate::packet::Source;
use crate::packet::schema::field;
use crate::sql::physical::{Edge, Expr, KeyLineage, Operation, Origin, Stage, TRACKED, Target, connection_columns};

/// A plan with more ways from the packets to one alert has only these followed.
const MAX_STEPS: usize = 4096;
const MAX_KEY_SIZE: usize = 256;

/// Parts of a key, each with its place in it.
type Parts = Vec<(usize, Expr)>;

/// `key` has places among the output's columns. There is no trail if none of them follows from a packet.
pub fn follow(stages: &[Stage], edges: &[Edge], output: usize, key: &[usize]) -> Vec<KeyLineage> {
    let of_output = |(number, edge): (usize, &Edge)| {
        let parts = key.iter().map(|&at| edge.columns[at].clone()).enumerate();
        (edge.target == Target::Output(output)).then(|| (number, parts.collect()))
    };
    let mut waiting: Vec<(usize, Parts)> = edges.iter().enumerate().filter_map(of_output).collect();
    let (mut trails, mut seen) = (Vec::new(), HashSet::new());
    while let Some((number, mut parts)) = waiting.pop().filter(|_| seen.len() < MAX_STEPS) {
        if !seen.insert((number, parts.clone())) {
            continue;
        }
        match edges[number].origin {
            Origin::Stage(stage) => {
                let inputs = edges.iter().enumerate().filter(|(_, edge)| edge.target.stage() == Some(stage));
                // A connection's packets go both ways.
                let ways = if matches!(stages[stage].operation, Operation::Connections(_)) { 2 } else { 1 };
                for (number, edge) in inputs {
                    waiting.extend((0..ways).map(|way| (number, before(&stages[stage], edge, &parts, way))));
                }
            }
            Origin::Packets(stream) => {
                let is_of_fields = |expr: &Expr| expr.columns().iter().all(|&index| index < field::LAYERS);
                parts.retain(|(_, part)| is_of_fields(part));
                let filter = edges[number].filter.iter().filter(|condition| is_of_fields(condition)).cloned();
                let layers = if stream.source == Source::Frames { stream.layers } else { stream.source.carriers() };
                if layers != 0 && parts.is_empty() == key.is_empty() {
                    crate::sql::physical::position_or_push(
                        &mut trails,
                        KeyLineage { layers, filter: filter.collect(), parts },
                    );
                }
            }
        }
    }
    trails
}

/// Those of some parts over a stage's results that pass through it from this edge, over the edge's origin.
fn before(stage: &Stage, edge: &Edge, parts: &Parts, way: usize) -> Parts {
    let Target::Stage { side, .. } = edge.target else { return Vec::new() };
    let is_key = |at: usize| (1..=stage.operation.key_count()).contains(&at);
    let place = |at: usize| match &stage.operation {
        Operation::Aggregate(_) => is_key(at).then_some(at),
        Operation::Join(joining) => {
            let (own_side, at) = at.checked_sub(joining.left_width).map_or((0, at), |at| (1, at));
            (own_side == side || is_key(at)).then_some(at)
        }
        Operation::Connections(_) => {
            let field = connection_columns().nth(at.checked_sub(2)?)?;
            TRACKED[..5].iter().position(|&own| own == field).map(|at| 2 + if at < 4 { at ^ way } else { at })
        }
        _ => (at < edge.columns.len()).then_some(at),
    };
    let passes = |part: &Expr| part.size() <= MAX_KEY_SIZE && part.columns().into_iter().all(|at| place(at).is_some());
    let moved = |part: &Expr| part.substitute(&|at| edge.columns[place(at).unwrap_or(0)].clone());
    parts.iter().filter(|(_, part)| passes(part)).map(|(at, part)| (*at, moved(part))).collect()
}
