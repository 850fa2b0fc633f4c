//! What the collector remembers from one datagram to the next.

mod budget;
mod domain;
mod exporter;
mod flow_history;
mod interfaces;
mod sampling;
mod sampling_rates;
mod saved;
mod sflow_sources;

pub use budget::StateBudget;
pub use domain::{ObservationDomain, TemplateKey};
pub use exporter::{Exporter, ExporterProfile};
pub use flow_history::{FlowHistory, FlowKey};
pub use interfaces::{CounterReading, DirectionReading, InterfaceLabels};
pub use sampling::Sampling;
pub use sampling_rates::SamplingSelector;
pub use saved::SavedExporter;
pub use sflow_sources::SamplerCounters;
