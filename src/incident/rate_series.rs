//! The rates of an incident over its whole life, in bounded memory.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MAX_POINTS: usize = 600;

/// Numbers of packets and of bytes. The serialised names are stored in `incidents.json`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Volume {
    pub packets: f64,
    pub bytes: f64,
}

impl Volume {
    pub(super) fn max(self, other: Volume) -> Volume {
        Volume { packets: self.packets.max(other.packets), bytes: self.bytes.max(other.bytes) }
    }
}

/// The traffic of the busiest second in each step. The step doubles whenever there are too many points.
#[derive(Clone, Default)]
pub struct RateSeries {
    step_log2: u32,
    /// The points, by their first second divided by the step.
    points: BTreeMap<i64, Volume>,
}

impl RateSeries {
    pub(super) fn add(&mut self, second: i64, volume: Volume) {
        self.add_point(second >> self.step_log2, volume);
        while self.points.len() > MAX_POINTS {
            self.step_log2 += 1;
            std::mem::take(&mut self.points).into_iter().for_each(|(index, volume)| self.add_point(index >> 1, volume));
        }
    }

    fn add_point(&mut self, index: i64, volume: Volume) {
        let point = self.points.entry(index).or_default();
        *point = point.max(volume);
    }

    /// Returns `step` in seconds, and `points`, each of which is a first second, packets and bytes.
    pub fn to_json(&self) -> Value {
        let points =
            self.points.iter().map(|(index, it)| (index << self.step_log2, it.packets.round(), it.bytes.round()));
        json!({"step": 1u64 << self.step_log2, "points": Vec::from_iter(points)})
    }
}
