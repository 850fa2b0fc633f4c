//! Registers functions, aggregates, streams and sinks.
//!
//! [`Extensions`] holds the registrations. wireql's own are made through the same methods, and each of the other files
//! defines one family of them. To add a family, write a `register` function and list it in `built_in.rs`.

mod bloom;
mod built_in;
mod error;
mod evaluation;
mod extensions;
mod graph;
mod protocols;

pub use error::RegistrationError;
pub use extensions::{Extensions, OpenSink};
