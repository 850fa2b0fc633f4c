//! The streams and fields that a query can name.

pub mod field;
mod predicate;
pub mod record_field;
mod stream;

pub use field::FIELDS;
pub use predicate::PushdownPredicate;
pub use stream::{CONN, EXPORTED_TRAFFIC, STREAMS, Source, Stream, TCP_AND_UDP, TRAFFIC};
