//! Chooses the stages that run on the sensors of a cluster.
//!
//! By default, the sensors run only the low level. If the network taps split the traffic by a known key (`--split-by`),
//! each sensor sees every packet of its share of the keys. A sensor can then run the stages that are compatible with
//! that key, and ship their finished rows in place of partials.

use crate::packet::Source;
use crate::sql::physical::{Edge, Stage};

/// Sets [`Stage::is_on_sensors`], and updates the edges that lead from those stages to the aggregators.
///
/// The partition key must be the key by which the taps split the traffic.
pub fn move_to_sensors(stages: &mut [Stage], edges: &mut [Edge]) {
    // A stage with a history stays on the aggregators, where its state survives a restart.
    for stage in stages.iter_mut() {
        stage.is_on_sensors = stage.is_partition_compatible && !stage.operation.has_history();
    }

    // Rows never travel back from the aggregators to a sensor, and the rows of STATS are not split by the key.
    for edge in edges.iter() {
        let Some(target) = edge.target.stage() else { continue };
        let is_from_sensors = edge.origin.stage().is_none_or(|origin| stages[origin].is_on_sensors);
        if !is_from_sensors || edge.source() == Some(Source::Stats) {
            stages[target].is_on_sensors = false;
        }
    }

    // An edge that crosses the network cannot be local, and should carry partials where possible.
    for edge in edges {
        if let (Some(origin), Some(target)) = (edge.origin.stage(), edge.target.stage())
            && stages[origin].is_on_sensors
            && !stages[target].is_on_sensors
        {
            edge.is_local = false;
            edge.sends_partials = stages[target].operation.accepts_partials();
        }
    }
}
