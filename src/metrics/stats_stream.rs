//! Makes the rows of the `STATS` stream, which has one row per second for each series of each metric.
//!
//! The supervisor of a live run takes the rows with a [`StatsSampler`]. Worker 0 converts them to a batch, and pushes
//! the batch into its low level.

use std::collections::{BTreeSet, HashMap};

use super::definitions::list_metrics;
use super::stats::Stats;
use crate::packet::schema::field;
use crate::packet::schema::record_field::{INCREASE, LABEL, METRIC, VALUE};
use crate::types::time::Interval;
use crate::types::{Batch, ScalarRef, Type, float_to_word};

/// One row of `STATS`: the value of one series at one time.
pub struct StatsRow {
    metric: &'static str,
    /// The value of the metric's label. This is empty for a metric without a label, and a query then sees `NULL`.
    label: String,
    value: f64,
    /// The change since the previous row of the same series. In the first row of a series, this equals `value`.
    increase: f64,
}

/// Turns successive snapshots of the statistics into rows.
#[derive(Default)]
pub struct StatsSampler {
    /// The value of each series in the previous snapshot, by the name of its metric and the value of its label.
    previous_values: HashMap<(&'static str, String), f64>,
}

impl StatsSampler {
    /// Returns one row for each series, and remembers the values for the next call.
    pub fn sample(&mut self, stats: &Stats) -> Vec<StatsRow> {
        let previous_values = std::mem::take(&mut self.previous_values);
        let mut rows = Vec::new();
        for metric in list_metrics(stats) {
            for (label, value) in metric.series {
                let series_key = (metric.name, label.clone());
                let increase = value - previous_values.get(&series_key).unwrap_or(&0.0);
                rows.push(StatsRow { metric: metric.name, label, value, increase });
                self.previous_values.insert(series_key, value);
            }
        }
        rows
    }
}

/// Converts `rows` to a batch in which only the columns of `fields` are filled. All rows get the same `time` and the
/// same `arrival_watermark`.
pub fn to_batch(
    rows: &[StatsRow],
    fields: &BTreeSet<usize>,
    sensor: Option<&str>,
    time: i64,
    arrival_watermark: i64,
) -> Batch {
    let mut stats_batch = Batch::default();
    stats_batch.reset([Type::Integer; field::COLUMNS].into_iter());
    stats_batch.len = rows.len();
    stats_batch.times = Interval { from: time, to: time + 1 };
    let float_scalar = |value: f64| float_to_word(value).map_or(ScalarRef::Null, ScalarRef::Inline);
    for &field_index in fields {
        let column = &mut stats_batch.columns[field_index];
        column.reset(field::type_of(field_index));
        for row in rows {
            column.push(match field_index {
                METRIC => ScalarRef::Bytes(row.metric.as_bytes()),
                LABEL if !row.label.is_empty() => ScalarRef::Bytes(row.label.as_bytes()),
                VALUE => float_scalar(row.value),
                INCREASE => float_scalar(row.increase),
                field::SENSOR => sensor.map_or(ScalarRef::Null, |name| ScalarRef::Bytes(name.as_bytes())),
                // As for a live packet, the time serves as the ordinal.
                field::ORDINAL => ScalarRef::Inline(time),
                field::ARRIVAL_WATERMARK => ScalarRef::Inline(arrival_watermark),
                // Any other field is either derived from the time, or `NULL`.
                _ => field::time_value(field_index, time).map_or(ScalarRef::Null, ScalarRef::Inline),
            });
        }
    }
    stats_batch
}
