//! Computes what an aggregator adds to each row: an id, and the sensors whose data the row lacks.
//!
//! After a restart, an aggregator may emit a row for a second time. The id depends only on the row's position in the
//! output, or on its values, so the repeat has the same id and a consumer can discard it.

use std::collections::BTreeMap;

use crate::sink::OutputRow;
use crate::sql::physical::Plan;
use crate::types::hash;
use crate::types::time::Interval;

/// The most recent row of an output of selected packets.
#[derive(Default)]
struct LastPacketRow {
    hash: u64,
    /// How many rows directly before this row had the same hash.
    repeats: u64,
}

/// The state from which an aggregator computes the provenance of its rows.
#[derive(Default)]
pub struct ProvenanceTracker {
    /// The name of each sensor, and the intervals for which its data is missing. The entries are in the order of the
    /// sensors' indexes.
    pub sensor_absences: Vec<(String, Vec<Interval>)>,
    /// One entry for each output of selected packets that has had a row, by the index of the output.
    last_packet_rows: BTreeMap<usize, LastPacketRow>,
}

/// Returns the id of the row at `position` in the sorted rows of an output's window.
pub fn window_row_id(output_name: &str, window_end: i64, position: u64) -> u64 {
    let window_hash = hash::mix(hash::mix_bytes(hash::initial_state(0), output_name.as_bytes()), window_end as u64);
    hash::finish(hash::mix(hash::mix(window_hash, position), 1))
}

impl ProvenanceTracker {
    /// Returns the id of a selected packet's row, from its output, sensor, ordinal and values.
    ///
    /// One packet can produce several identical rows. They are numbered, so that their ids differ.
    pub fn packet_row_id(&mut self, output_index: usize, row: OutputRow, sensor_index: usize, ordinal: i64) -> u64 {
        let sensor_name = self.sensor_absences.get(sensor_index).map_or("", |(name, _)| name);
        let packet_hash = hash::mix_bytes(window_row_id(&row.output.name, ordinal, 0), sensor_name.as_bytes());
        let row_hash = row.columns().fold(packet_hash, |state, (.., value)| hash::hash_scalar(state, value));

        let last_row = self.last_packet_rows.entry(output_index).or_default();
        let repeats = if last_row.hash == row_hash { last_row.repeats + 1 } else { 0 };
        *last_row = LastPacketRow { hash: row_hash, repeats };
        hash::finish(hash::mix(row_hash, repeats))
    }

    /// Returns the names of the sensors whose missing data could have contributed to a window of an output.
    pub fn missing_sensors(&self, plan: &Plan, output_index: usize, window_end: i64) -> Vec<String> {
        let reaches_window = |absence: &Interval| {
            let affected = plan.last_affected_windows(|_| Some(absence.to), &[]);
            affected.output_ends[output_index] >= Some(window_end)
        };
        // Of the absences that began before the window ended, the latest reaches furthest.
        let is_missing = |absences: &[Interval]| {
            absences.iter().rfind(|absence| absence.from < window_end).is_some_and(reaches_window)
        };
        self.sensor_absences.iter().filter(|(_, absences)| is_missing(absences)).map(|(name, _)| name.clone()).collect()
    }
}
