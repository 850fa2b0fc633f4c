//! What an aggregator says of each row: an id that a repeat shares, and the sensors that it lacks.

use std::collections::BTreeMap;

use crate::sink::OutputRow;
use crate::sql::physical::Plan;
use crate::types::hash;
use crate::types::time::Interval;

#[derive(Default)]
pub struct Provenance {
    /// Each sensor's name, and the times from which its rows are missing.
    pub sensors: Vec<(String, Vec<Interval>)>,
    /// For each output of selected packets, the last row's hash and how often it has come in a row.
    last: BTreeMap<usize, (u64, u64)>,
}

/// The id of the row in this place of an output's window.
pub fn id_in_window(output: &str, end: i64, place: u64) -> u64 {
    let start = hash::stir(hash::stir_bytes(hash::start(0), output.as_bytes()), end as u64);
    hash::finish(hash::stir(hash::stir(start, place), 1))
}

impl Provenance {
    pub fn id_of_packet(&mut self, number: usize, row: OutputRow, sensor: usize, ordinal: i64) -> u64 {
        let name = self.sensors.get(sensor).map_or("", |(name, _)| name);
        let start = hash::stir_bytes(id_in_window(&row.output.name, ordinal, 0), name.as_bytes());
        let own = row.cells().fold(start, |sum, (.., cell)| hash::of_cell(sum, cell));
        let last = self.last.entry(number).or_default();
        *last = (own, if last.0 == own { last.1 + 1 } else { 0 });
        hash::finish(hash::stir(own, last.1))
    }

    /// The sensors whose missing rows could have been part of an output's window.
    pub fn missing(&self, plan: &Plan, output: usize, end: i64) -> Vec<String> {
        let touches = |times: &Interval| plan.last_touched(|_| Some(times.to), &[])[1][output] >= Some(end);
        let is_missing = |absences: &[Interval]| absences.iter().rfind(|times| times.from < end).is_some_and(touches);
        self.sensors.iter().filter(|(_, absences)| is_missing(absences)).map(|(name, _)| name.clone()).collect()
    }
}
