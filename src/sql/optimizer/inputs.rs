//! An index of the edges that lead into each stage, which several passes need.

use crate::sql::physical::{Edge, Stage};

/// Returns, for each stage, the edges into that stage in the order of the plan.
pub fn edges_by_target<'a>(stages: &[Stage], edges: &'a [Edge]) -> Vec<Vec<&'a Edge>> {
    let mut inputs = vec![Vec::new(); stages.len()];
    for edge in edges {
        if let Some(target) = edge.target.stage() {
            inputs[target].push(edge);
        }
    }
    inputs
}
