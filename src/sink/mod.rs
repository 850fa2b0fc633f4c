//! The building blocks for writing results. The runtime's `Sinks` connects them to a plan's outputs.
//!
//! - A [`Printer`] formats each [`OutputRow`] in one [`OutputFormat`]: a table, CSV or JSON lines.
//! - A [`ParquetSink`] writes the rows as a Parquet file instead.
//! - A [`PacketWriter`] encodes the packets of `-w` as pcapng.
//! - A [`LogFile`] is an append-only file with rotation, for `--output` and `--events`.
//! - A [`SinkQueue`] gives each destination its own thread behind a bounded queue, so that a slow destination delays
//!   no other. [`WhenFull`] decides whether a full queue blocks or drops.

mod csv;
mod format;
mod json_lines;
mod log_file;
mod macros;
mod packet_writer;
mod parquet;
mod printer;
mod queue;
mod registered;
mod row;
mod table;

pub use self::parquet::ParquetSink;
pub use format::OutputFormat;
pub use log_file::{LogFile, Rotation};
pub(crate) use macros::append;
pub use packet_writer::PacketWriter;
pub use printer::Printer;
pub use queue::{QueuedItems, SinkQueue, WhenFull};
pub use registered::RegisteredSinks;
pub use row::{OutputRow, RowProvenance};
