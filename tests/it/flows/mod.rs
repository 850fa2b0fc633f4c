//! The streams that come from flow exports: FLOW, TRAFFIC and COUNTERS.

mod counts;
mod diagnosis;
pub mod exporter;
mod layouts;
#[cfg(target_os = "linux")]
mod live;
mod records;
mod sampling;
mod sflow;
