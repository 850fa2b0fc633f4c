//! Chooses the stages that run on the sensors of a cluster.

use crate::packet::Source;
use crate::sql::physical::{Edge, Stage};

/// Moves to the sensors the stages that suit the key by which the taps split traffic. What has a history stays behind,
/// where it is kept across restarts.
pub fn move_to_sensors(stages: &mut [Stage], edges: &mut [Edge]) {
    stages.iter_mut().for_each(|stage| stage.is_on_sensors = stage.suits_key && !stage.operation.has_history());
    for edge in edges.iter() {
        let is_from_sensors = edge.origin.stage().is_none_or(|origin| stages[origin].is_on_sensors);
        if let Some(stage) = edge.target.stage() {
            stages[stage].is_on_sensors &= is_from_sensors && edge.source() != Some(Source::Monitor);
        }
    }
    for edge in edges.iter_mut().filter(|edge| edge.origin.stage().is_some_and(|origin| stages[origin].is_on_sensors)) {
        if let Some(stage) = edge.target.stage().filter(|&stage| !stages[stage].is_on_sensors) {
            (edge.is_local, edge.combines) = (false, stages[stage].operation.combines());
        }
    }
}

