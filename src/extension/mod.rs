//! The public interfaces through which a program adds functions, aggregates, streams and sinks.
//!
//! This module defines only the traits and the values that cross them. [`Extensions`](crate::Extensions) registers
//! implementations, and `docs/library.md` is the manual.
//!
//! Every `pub` item that `lib.rs` exports is a promise to users, so it can gain features but cannot change.

mod aggregate;
mod decoder;
mod row;
mod signature;
mod sink;
mod value;

pub use aggregate::{Aggregate, FixedAggregate, InvalidState};
pub use decoder::{DecodeError, Packet, RowWriter, Selection, StreamDecoder, StreamSchema, Transport};
pub(crate) use decoder::{DecoderDefinition, DecoderState, SchemaField};
pub(crate) use row::RowHeader;
pub use row::{Quality, Row};
pub use signature::Signature;
pub(crate) use signature::{AggregateDefinition, Provider, ScalarDefinition};
pub use sink::Sink;
pub use value::{Arguments, DataType, Value};
