//! The metrics in Prometheus's text format.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::definitions::{Metric, metrics};
use super::stats::Stats;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Debug)]
struct Snapshot(Vec<Metric>);

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for metric in self.0.iter().filter(|metric| !metric.series.is_empty()) {
            let counter = metric.name.strip_suffix("_total");
            let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let write = |value: f64, encoder: MetricEncoder| match counter {
                Some(_) => ConstCounter::new(value).encode(encoder),
                None => ConstGauge::new(value).encode(encoder),
            };
            let mut family = encoder.encode_descriptor(counter.unwrap_or(metric.name), metric.help, None, kind)?;
            if metric.label.is_empty() {
                write(metric.series[0].1, family)?;
                continue;
            }
            for (label, value) in &metric.series {
                write(*value, family.encode_family(&[(metric.label, label.as_str())])?)?;
            }
        }
        Ok(())
    }
}

pub fn text(stats: &Stats) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Snapshot(metrics(stats))));
    let _ = prometheus_text::encode(&mut text, &registry);
    text
}
