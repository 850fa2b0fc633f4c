//! Decodes the flow records that routers export as NetFlow v5, NetFlow v9, IPFIX or sFlow v5.
//!
//! An export datagram passes through these steps:
//!
//! 1. The [`FlowCollector`] checks that the datagram is a valid export from an allowed address, and looks up the state
//!    of its exporter (`exporter.rs`): templates, sampling rates and sequence numbers.
//! 2. The parser for the datagram's format (`netflow5.rs`, `ipfix.rs` or `sflow.rs`) reads each record into
//!    `ElementValues`, a flat form that all formats share.
//! 3. `DatagramContext::emit_record` checks the record's times against its arrival time, and applies the sampling rate.
//!    The result is a [`FlowRecord`].
//! 4. [`FlowRecord::read_column`] fills a column from a slice of records.
//!
//! Nothing is allocated for an individual record or field. Exports are not authenticated, so all state that a sender
//! can create has a limit.

mod collector;
mod context;
mod element;
mod exporter;
mod format;
mod ipfix;
mod netflow5;
mod record;
mod settings;
mod sflow;
mod template;
mod times;

pub use collector::FlowCollector;
pub use context::{FlowExports, UndercountedExport};
pub use record::FlowRecord;
pub use settings::FlowSettings;
