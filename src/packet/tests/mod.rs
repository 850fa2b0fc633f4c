//! Tests of frame decoding, from captured bytes to the values of fields.

mod encapsulations;
mod fields;
mod header_readers;
mod support;
