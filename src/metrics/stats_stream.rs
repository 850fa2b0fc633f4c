//! The rows of `STATS`: each metric's series, once a second.

use std::collections::{BTreeSet, HashMap};

use super::definitions::metrics;
use super::stats::Stats;
use crate::packet::schema::field;
use crate::packet::schema::record_field::{INCREASE, LABEL, METRIC, VALUE};
use crate::types::time::Interval;
use crate::types::{Batch, ScalarRef, Type, float_to_word};

pub struct Reading {
    metric: &'static str,
    label: String,
    value: f64,
    increase: f64,
}

/// Remembers each series' last value.
#[derive(Default)]
pub struct Readings(HashMap<(&'static str, String), f64>);

impl Readings {
    pub fn take(&mut self, stats: &Stats) -> Vec<Reading> {
        let (before, mut readings) = (std::mem::take(&mut self.0), Vec::new());
        for metric in metrics(stats) {
            for (label, value) in metric.series {
                let key = (metric.name, label.clone());
                readings.push(Reading {
                    metric: metric.name,
                    label,
                    value,
                    increase: value - before.get(&key).unwrap_or(&0.0),
                });
                self.0.insert(key, value);
            }
        }
        readings
    }
}

/// A batch of them with these columns, all of one time, at which the input's horizon is as given.
pub fn batch(readings: &[Reading], columns: &BTreeSet<usize>, sensor: Option<&str>, time: i64, horizon: i64) -> Batch {
    let mut batch = Batch::default();
    batch.reset([Type::Integer; field::COLUMNS].into_iter());
    (batch.len, batch.times) = (readings.len(), Interval { from: time, to: time + 1 });
    let float = |number: f64| float_to_word(number).map_or(ScalarRef::Null, ScalarRef::Word);
    for &at in columns {
        let column = &mut batch.columns[at];
        column.reset(field::type_of(at));
        for reading in readings {
            column.push(match at {
                METRIC => ScalarRef::Long(reading.metric.as_bytes()),
                LABEL if !reading.label.is_empty() => ScalarRef::Long(reading.label.as_bytes()),
                field::SENSOR => sensor.map_or(ScalarRef::Null, |name| ScalarRef::Long(name.as_bytes())),
                VALUE => float(reading.value),
                INCREASE => float(reading.increase),
                field::ORDINAL => ScalarRef::Word(time),
                field::HORIZON => ScalarRef::Word(horizon),
                _ => field::of_time(at, time).map_or(ScalarRef::Null, ScalarRef::Word),
            });
        }
    }
    batch
}
