//! Generates packets and capture files for wireql's tests, benchmarks and demos.
//!
//! This package is not part of the product. It has no dependencies, so that the demo's capture takes seconds to
//! produce, and it shares no code with the decoders that it is used to test.

pub mod encapsulation;
pub mod packets;
pub mod payloads;
