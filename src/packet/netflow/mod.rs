//! Decodes the flow records that routers export as NetFlow v5, NetFlow v9, IPFIX or sFlow v5.
//!
//! An export datagram passes through these steps:
//!
//! 1. The [`FlowCollector`] checks that the datagram is a valid export from an allowed address, and looks up what it
//!    knows about the exporter (`state/`): templates, sampling rates and sequence numbers.
//! 2. The parser for the datagram's format (`formats/`) reads each record into `ElementValues`, a flat form that all
//!    formats share.
//! 3. `DatagramContext::emit_record` reduces the record to the traffic that is new since the flow's previous record,
//!    and applies the sampling rate. The result is a [`FlowRecord`].
//! 4. [`FlowExports::read_column`] fills a column from a slice of records.
//!
//! Nothing is allocated for an individual record or field. Exports are not authenticated, so all state that a sender
//! can create has a limit.

mod collector;
mod context;
mod counts;
mod element;
mod exports;
mod format;
mod formats;
mod fragments;
mod interface_counters;
mod record;
mod settings;
mod state;
mod template;
mod times;
mod values;

pub use collector::FlowCollector;
pub use exports::{FlowExports, RecordRun, UndercountedExport};
pub use interface_counters::InterfaceCounters;
pub use record::FlowRecord;
pub use settings::FlowSettings;
pub use state::{ExporterProfile, SavedExporter};
