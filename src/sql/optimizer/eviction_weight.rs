//! Finds what tells each stage's heavy keys from its light ones, for when it can keep only some.
//!
//! Among packets that is a key's number of rows. Later it is a count or a sum that an earlier stage gave.

use crate::sql::physical::{AggregateKind, Edge, Kind, Operation, Stage, Target};
use crate::types::Type;

/// Fills in [`Stage::heft`].
pub fn find(stages: &mut [Stage], edges: &[Edge]) {
    // For each stage, which columns of each side's input are such counts, and which of its results.
    let mut inputs: Vec<[Vec<bool>; 2]> = vec![Default::default(); stages.len()];
    let mut results: Vec<Vec<bool>> = vec![Vec::new(); stages.len()];
    for edge in edges {
        let Target::Stage { stage: number, side } = edge.target else { continue };
        let of_origin = edge.origin.stage().map_or(&[][..], |origin| &results[origin]);
        let is_count = |kind: &Kind| matches!(kind, Kind::Column(at) if of_origin.get(*at) == Some(&true));
        inputs[number][side] = edge.columns.iter().map(|column| is_count(column.kind())).collect();
        let (stage, sides) = (&mut stages[number], &inputs[number]);
        let Operation::Aggregate(grouping) = &stage.operation else {
            stage.heft = sides.each_ref().map(|columns| columns.iter().position(|&is_count| is_count));
            results[number] = sides.concat();
            continue;
        };
        let (mut own, mut argument) = (vec![false; 1 + grouping.keys.len()], 1 + grouping.keys.len());
        stage.of_counts.clear();
        for (at, aggregate) in grouping.aggregates.iter().enumerate() {
            let is_of_counts = matches!(aggregate.kind, AggregateKind::Sum | AggregateKind::Max) && sides[0][argument];
            stage.heft[0] = stage.heft[0].or(is_of_counts.then_some(at));
            stage.of_counts.push(is_of_counts);
            let adds = matches!(aggregate.kind, AggregateKind::Rows | AggregateKind::Count | AggregateKind::Sum);
            own.push(
                is_of_counts
                    || (adds
                        && aggregate.result == Type::Integer
                        && edge.origin.stage().is_none_or(|_| aggregate.kind != AggregateKind::Sum)),
            );
            argument += aggregate.kind.arguments();
        }
        results[number] = own;
    }
}
